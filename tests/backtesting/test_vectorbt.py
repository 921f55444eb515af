"""Cross-checks against vectorbt's own simulator, and the bridge to it."""

import sys

import numpy as np
import pandas as pd
import pytest
import vectorbt as vbt
from numpy.testing import assert_allclose

import quantgen as qg
from tests.backtesting.bars import real_panel

SHARED_CASH = {"group_by": True, "cash_sharing": True, "freq": "1D"}


@pytest.fixture(scope="module", params=["sp500", "us-stocknet-88"])
def close(request):
    if request.param == "sp500":
        return qg.datasets.sp500().since("2012")["close"]
    return real_panel(request.getfixturevalue("real_data"), request.param)["close"].ffill()


def random_weights(close, net):
    rng = np.random.default_rng(1)
    tilt = pd.DataFrame(rng.normal(0, 1 / close.shape[1], close.shape), close.index, close.columns).where(close.notna())
    weights = tilt.sub(tilt.mean(axis=1), axis=0).add(net / tilt.count(axis=1), axis=0).fillna(0)
    return weights.mask(pd.Series(rng.random(len(close)) < 0.3, close.index), axis=0)


@pytest.mark.parametrize("net", [0, 0.6, 1])
def test_equity_without_fees_equals_vectorbts(close, net):
    weights = random_weights(close, net)
    ours = qg.backtest(weights, qg.Panel({"close": close}), fill="same_close")
    theirs = vbt.Portfolio.from_orders(
        close, weights, size_type="targetpercent", call_seq="auto", init_cash=1e6, **SHARED_CASH
    )
    assert_allclose(ours.equity, theirs.value(), rtol=1e-9)


@pytest.mark.parametrize("net", [1, 1.5])
def test_our_fills_replayed_in_vectorbt_give_our_equity(close, net):
    ours = qg.backtest(random_weights(close, net), qg.Panel({"close": close}), costs=qg.Costs(bps=10, slippage_bps=5))
    size, price = (
        ours.fills.pivot(index="date", columns="symbol", values=name).reindex_like(close)
        for name in ("shares", "price")
    )
    padding = 1e8  # vectorbt cannot borrow
    theirs = vbt.Portfolio.from_orders(close, size, price=price, fees=0.001, init_cash=1e6 + padding, **SHARED_CASH)
    assert_allclose(theirs.value() - padding, ours.equity, rtol=1e-9)


@pytest.mark.parametrize("costs", [qg.Costs(), qg.Costs(bps=5, min_fee=1, impact=0.5, borrow_rate=0.03)], ids=str)
def test_the_bridge_has_the_same_equity_with_leverage_gaps_and_delistings(costs):
    base = qg.datasets.simulate(symbols=10, days=150)
    gaps = np.random.default_rng(0).random(base.shape) < 0.05
    fields = {name: base[name].mask(gaps) for name in ("open", "close", "volume")}
    records = pd.DataFrame({"date": base.dates[90], "symbol": base.symbols[:3], "return": [-1, -0.3, 0.2]})
    panel = qg.Panel(fields | {"raw_close": 2 * fields["close"]}, market="us", delistings=records)
    strategy = qg.Strategy("rank(returns) - 0.3", qg.Proportional(gross=2), costs=costs)
    result = qg.backtest(strategy, panel, start=panel.dates[10])
    portfolio = result.to_vectorbt()
    assert isinstance(portfolio, vbt.Portfolio)
    assert_allclose(portfolio.value(), result.equity, rtol=1e-11)
    assert portfolio.stats()["Total Fees Paid"] == pytest.approx(result.fills["fee"].sum())
    assert portfolio.sharpe_ratio() == pytest.approx(result.summary()["sharpe"], rel=0.01)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "vectorbt", None)
    with pytest.raises(qg.QuantgenError, match=r'pip install ".\[vectorbt\]"'):
        qg.backtest("returns", qg.datasets.simulate(days=10)).to_vectorbt()
