import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import quantgen as qg
from quantgen import metrics

MONTHS = [0.03, -0.01, 0.02, 0.0]


def test_returns_compound():
    assert metrics.cagr([0.5, -0.5], periods_per_year=1) == approx(-0.1340, abs=5e-5)
    assert metrics.total_return([0.5, np.nan, -0.5]) == -0.25
    assert metrics.cagr([0.5, -1.0], periods_per_year=1) == -1


def test_drawdown_counts_from_the_start_and_never_takes_returns_for_prices():
    assert metrics.max_drawdown([-0.2, 0.1, -0.05]) == approx(-0.2)
    assert metrics.max_drawdown([3.0, 2.0, 1.0]) == 0


def test_sharpe_and_sortino():
    assert metrics.sharpe(MONTHS, periods_per_year=12, risk_free=0.06) == approx(0.9487, abs=5e-5)
    assert metrics.sortino(MONTHS, periods_per_year=12) == approx(6.9282, abs=5e-5)


@pytest.mark.parametrize("returns", [[0.1] * 7, pd.Series(1.01 ** np.arange(50)).pct_change(), [0.1], []])
def test_ratios_without_a_spread_are_nan(returns):
    assert math.isnan(metrics.sharpe(returns, periods_per_year=12))
    assert math.isnan(metrics.sortino(returns, periods_per_year=12))


@given(st.lists(st.sampled_from([np.nan, 0.0, 0.01, 1e6, -1.0]) | st.floats(-0.5, 0.5, width=16), max_size=30))
def test_statistics_agree_with_pandas(values):
    returns = pd.Series([0.02, -0.01, *values]).dropna()
    levels = (1 + returns).cumprod()
    assert metrics.sharpe([0.02, -0.01, *values], periods_per_year=4) == approx(2 * returns.mean() / returns.std())
    downside = (returns.clip(upper=0) ** 2).mean() ** 0.5
    assert metrics.sortino(returns, periods_per_year=4) == approx(2 * returns.mean() / downside)
    assert metrics.max_drawdown(returns) == approx((levels / levels.cummax().clip(lower=1) - 1).min())


def test_alpha_and_beta_agree_with_statsmodels_on_shared_dates():
    rng = np.random.default_rng(0)
    market = pd.Series(rng.normal(0, 0.01, 300), pd.bdate_range("2020", periods=300))
    returns = (0.001 + 0.7 * market + rng.normal(0, 0.005, 300)).mask(rng.random(300) < 0.1).iloc[20:]
    fit = sm.OLS(returns, sm.add_constant(market.iloc[20:]), missing="drop").fit()
    expected = (252 * fit.params.iloc[0], fit.params.iloc[1], fit.tvalues.iloc[0])
    assert metrics.alpha_beta(returns, market, periods_per_year=252) == approx(expected, rel=1e-10)


@pytest.mark.parametrize(("returns", "message"), [([0.1, np.inf], "position 1"), ([[0.1]], "one series")])
def test_bad_returns_are_refused(returns, message):
    with pytest.raises(qg.QuantgenError, match=message):
        metrics.total_return(returns)
