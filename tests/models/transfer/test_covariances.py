"""Covariances that sources lend to: as a portfolio, a study and an optimiser's risk. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import quantgen as qg
from quantgen.errors import DataError, InputError
from quantgen.models import TransferCovariance, TransferPortfolio, covariance_study, transfer_risk, transfer_study
from tests.live.desk import follow, simulated
from tests.models.transfer.samples import as_panel
from tests.naive import transfer as naive

NAMES = [f"N{each}" for each in range(18)]
SECTORS = dict(zip(NAMES, np.repeat(["calm", "plain", "wild"], 6), strict=True))
SPREADS = np.repeat([0.008, 0.012, 0.02], 6) * np.resize([0.8, 1.0, 1.25], 18)
TRUTH = (0.15 + 0.45 * np.kron(np.eye(3), np.ones((6, 6))) + 0.4 * np.eye(18)) * np.outer(SPREADS, SPREADS)


def daily(days, seed=0, end="2019-12-31"):
    values = np.random.default_rng(seed).multivariate_normal(np.zeros(18), TRUTH, days)
    return pd.DataFrame(values, pd.bdate_range(end=end, periods=days), NAMES)


def noise(like, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(0, 0.01, like.shape), like.index, like.columns)


def hourly(days, seed=0):
    times = pd.date_range("2024-01-01", periods=24 * days, freq="h", tz="UTC")
    return as_panel((daily(len(times), seed) / 24**0.5).set_axis(times), market="crypto")


def sources(kind, seed):
    """A source, and ten days of the target."""
    if kind == "finer bars":
        return (bars := hourly(11, seed)), bars.resample("1d")
    if kind == "own past":
        return (past := daily(300, seed)), past[-10:]
    peers = as_panel(daily(300, seed + 100).add_prefix("P"), sectors={f"P{name}": SECTORS[name] for name in NAMES})
    return peers, as_panel(daily(11, seed), sectors=SECTORS)


@pytest.mark.parametrize("kind", ["finer bars", "own past", "peers"])
def test_each_kind_of_source_brings_the_book_nearer_the_least_variance(kind):
    least = naive.best_weights(np.ones(18), 252 * TRUTH)
    models = [TransferPortfolio().fit(*sources(kind, seed)) for seed in range(8)]
    books = np.array([each.portfolios.loc[NAMES] for each in models])
    excess = np.einsum("sim,ij,sjm->m", books, TRUTH, books) / 8 - least @ TRUTH @ least
    assert excess[0] < 0.7 * excess[1] < 0.7 * excess[2]
    assert np.mean([each.source_weights["source"] for each in models]) > 0.6


def test_noise_gets_no_weight_and_is_ranked_last():
    shares, gains = [], []
    for seed in range(10):
        past = daily(300, seed)
        offered = {"noise": noise(past, seed).add_prefix("X" * (seed % 2)), "past": past}
        shares.append(TransferPortfolio().fit(offered, past[-21:]).source_weights)
        gains.append(transfer_risk(offered, past[-21:]).gain)
    assert (pd.DataFrame(shares)["noise"] == 0).sum() >= 9 and pd.DataFrame(shares)["past"].min() > 0.5
    assert [each.index[0] for each in gains] == ["past"] * 10
    alone = TransferPortfolio().fit(noise(past), past[-21:])
    assert_series_equal(alone.weights, alone.portfolios["direct"], check_names=False)
    assert alone.summary()["source"] is None and "No source helped" in alone.notes[0]


@pytest.mark.parametrize("objective", ["min_variance", "sharpe"])
def test_test_returns_change_nothing_and_the_fit_is_saved(objective, tmp_path):
    past = daily(300)
    spoiled = past.mul(np.where(past.index >= "2019-11-01", -3, 1), axis=0)
    unfitted = TransferPortfolio(objective=objective, min_weight=0.01, max_weight=0.15)
    one, other = (unfitted.fit(each, each["2019-10":], split="2019-11-01") for each in (past, spoiled))
    assert_frame_equal(one.portfolios, other.portfolios, check_exact=True)
    assert one.weights.between(0.01, 0.15).all() and one.weights.sum() == pytest.approx(1)
    assert one.volatility(past)["transfer"] == pytest.approx((past["2019-11":] @ one.weights).std() * 252**0.5)
    one.save(tmp_path)
    assert_series_equal(qg.models.load(tmp_path).summary(), one.summary())
    assert [trace.name for trace in one.plot().data] == ["transfer", "direct"]


def test_finer_bars_count_up_to_the_targets_close_and_no_further():
    times = pd.date_range("2024-03-04 09:30", "2024-03-15 19:30", freq="30min", tz="America/New_York")
    bars = as_panel(
        daily(len(times)).set_axis(times).between_time("09:30", "19:30").loc[lambda x: x.index.day_of_week < 5]
    )
    bars = qg.Panel({"close": bars["close"]}, market="us")
    target = as_panel(daily(10, end="2024-03-15"), market="us")
    assert "after 2024-03-15 15:30:00-04:00 are cut off" in TransferPortfolio().fit(bars, target).notes[0]


def test_the_sharpe_objective_trusts_means_only_over_years():
    drift = 0.001 * (np.arange(18) == 8)
    for days, least, most in [(21, -0.02, 0.02), (5000, 0.15, 1)]:
        target = daily(days) + drift
        books = [TransferPortfolio(objective=each).fit(target, target).weights for each in ("sharpe", "min_variance")]
        assert least < (books[0] - books[1])["N8"] < most


def test_a_new_listing_is_held_and_dead_or_constant_assets_are_not():
    past = daily(300).assign(N1=0.001)
    past.iloc[:-6, 0] = past.iloc[-30:, 2] = np.nan
    model = TransferPortfolio().fit(past, past[-63:])
    assert model.weights["N0"] > 0 == model.weights[["N1", "N2"]].sum()
    assert "left out: N1, N2." in model.notes[0]
    assert TransferPortfolio().fit(past.to_numpy()[:200, 3:], past.to_numpy()[-3:, 3]).weights.tolist() == [1]


def test_a_price_that_stands_still_is_not_taken_for_a_calm_one():
    target = daily(21).assign(N17=0.0)
    target.iloc[-1, 17] = 0.015
    assert TransferPortfolio().fit(target, target).weights["N17"] < 0.1


def test_a_suspension_that_was_filled_forward_counts_as_a_gap():
    filled, gappy = daily(300), daily(300)
    filled.iloc[-15:, 12:], gappy.iloc[-15:, 12:] = 0.0, np.nan
    one, other = (TransferPortfolio().fit(each, each[-21:]) for each in (filled, gappy))
    assert_frame_equal(one.portfolios, other.portfolios)
    assert one.summary()["volatility"] == other.summary()["volatility"]


def test_a_source_that_has_not_begun_gets_no_weight():
    past = daily(300)
    fitted = TransferPortfolio().fit({"late": past[-9:], "past": past}, past[-42:], split=past.index[-21])
    assert fitted.source_weights["late"] == 0 < fitted.source_weights["past"]


def test_the_rule_decides_as_a_fit_on_the_past_would():
    panel = as_panel(daily(120), market="us")
    rule = qg.Strategy("1", TransferPortfolio(window=21), rebalance="monthly")
    decided = qg.backtest(rule, panel).targets.dropna(how="all")
    assert len(decided) >= 4
    for date, weights in decided[1:].iterrows():
        past = panel.until(date)
        assert_allclose(weights, TransferPortfolio().fit(past, past.since(past.dates[-21])).weights, atol=1e-9)


def test_a_study_measures_each_book_on_the_bars_after_its_fit():
    bars = hourly(70)
    days = bars.resample("1d")
    study = covariance_study(bars, days, window=10, every=2, source_window=240)
    returns, table = days["returns"].iloc[11:], study.summary()
    assert table.loc["equal", "volatility"] == pytest.approx(np.sqrt((returns.mean(axis=1) ** 2).mean() * 365))
    first = TransferPortfolio().fit(bars.since(bars.dates[24]), days.until(days.dates[10])).weights
    assert study.decisions["transfer"].iloc[0] == pytest.approx(((returns[:2] @ first) ** 2).mean() * 365)
    assert table["volatility"].idxmin() == "transfer" and (table["saved"] > table["margin"])[["oas", "equal"]].all()
    assert len(study.gains()) == 5 and len(study.plot().data) == 3
    with pytest.raises(DataError, match="too few decisions"):
        covariance_study(None, days, window=60)


def test_a_covariance_uses_no_later_bar_and_gives_a_new_listing_its_sectors_risk():
    past = daily(300)
    past.iloc[:-44, 17] = np.nan
    past.iloc[-44:-40, 17] = [0.001, -0.001, 0.001, -0.001]  # a quiet start
    panel, risk, date = as_panel(past, sectors=SECTORS), TransferCovariance(window=21), past.index[-41]
    found = risk.covariance(panel, date)
    assert_frame_equal(found, risk.covariance(panel.until(date), date))
    assert found.loc["N17", "N16"] > 2 * found.loc["N17", "N1"] > 0
    assert np.linalg.eigvalsh(found).min() > 0
    scores = risk.bias(panel).scores
    assert (scores**2).mean().groupby("book").mean().between(0.7, 1.5).all()


def test_mean_variance_keeps_to_its_target_and_the_daily_job_agrees(tmp_path):
    panel = simulated(symbols=8, days=200)
    rule = qg.MeanVariance(TransferCovariance(window=30), volatility=0.05, ic=0.3)
    strategy = qg.Strategy("pct_change(close, 20)", rule, rebalance="weekly", costs=qg.Costs(bps=1))
    result = qg.backtest(strategy, panel)
    assert result.returns[30:].std() * 252**0.5 == pytest.approx(0.05, rel=0.25)
    for date in result.targets.dropna(how="all").index[-2:]:
        assert follow(strategy, result, panel.until(date), tmp_path, tolerance=1e-8).manifest["rebalance"]


def test_options_that_do_not_go_together_are_named():
    with pytest.raises(InputError, match="penalty= belongs to objective='paper'"):
        TransferPortfolio(objective="sharpe", penalty=1)
    with pytest.raises(InputError, match="Did you mean 'min_variance'"):
        TransferPortfolio(objective="minvariance")
    with pytest.raises(InputError, match="use covariance_study"):
        transfer_study(daily(99), daily(99), split="2019-11-01", model=TransferPortfolio(objective="sharpe"))
    with pytest.raises(InputError, match="needs dates"):
        TransferCovariance(daily(99).to_numpy())
