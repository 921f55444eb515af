"""Studies of transfer over random baskets. The data is simulated, except in the last test."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import quantgen as qg
from quantgen.errors import InputError
from quantgen.models import TransferPortfolio, transfer_risk, transfer_study

SPLIT = "2019-01-01"
PANEL = qg.datasets.simulate(symbols=24, days=600, sectors=3, start="2017-06-01")
DRIFTS = np.linspace(-0.2, 0.3, 30) / 252


def market(seed, drifts=DRIFTS, *, start="2009", end="2019-12-31", prefix="A"):
    rng, dates = np.random.default_rng(seed), pd.bdate_range(start, end)
    values = drifts + rng.normal(0, 0.004, (len(dates), 1)) + rng.normal(0, 0.01, (len(dates), len(drifts)))
    return pd.DataFrame(values, dates, [f"{prefix}{i}" for i in range(len(drifts))])


def planted(seed):
    """Sources whose assets' means are the target's, then less and less like them."""
    alike = {"twin": 1.0, "cousin": 0.5, "opposite": 0.0}
    return {
        name: market([seed, at], share * DRIFTS + (1 - share) * DRIFTS[::-1])
        for at, (name, share) in enumerate(alike.items())
    }


@pytest.mark.parametrize("seed", range(3))
def test_risk_orders_sources_by_their_planted_similarity(seed):
    ranked = transfer_risk(planted(seed), market(seed + 100, start="2016"))
    assert list(ranked.total.index) == list(ranked.distance.sort_values().index) == ["twin", "cousin", "opposite"]


@pytest.mark.parametrize("months", [3, 6, 12])
def test_transfer_from_a_similar_source_beats_direct_fitting_on_short_histories(months):
    target, model = market(100, start="2018", end="2028"), TransferPortfolio(penalty=5)
    study = transfer_study(planted(0)["twin"], target, split=SPLIT, months=months, model=model)
    summary = study.summary().loc["target"].loc[["direct", "shrunk", "equal", "min_variance"]]
    assert (summary["advantage"] > summary["advantage_margin"]).all()


def test_a_study_finds_that_risk_predicts_the_gain_where_it_does():
    target = market(100, start="2018", end="2028")
    study = transfer_study(planted(0), target, split=SPLIT, model=TransferPortfolio(penalty=5), draws=1000)
    found, safest = study.correlations().loc[("target", "risk", "gain")], study.summary().loc[("target", "safest")]
    assert found["pearson"] < -found["margin"]
    assert safest["advantage"] < -safest["advantage_margin"]
    assert study.matrix()["target"].is_monotonic_decreasing
    draws = study.draws
    for method in ("pearson", "spearman"):
        assert found[method] == pytest.approx(draws["risk"].corr(draws["transfer"] - draws["direct"], method), abs=1e-4)
    picked = draws.loc[draws["risk"].groupby("draw").idxmin(), "transfer"]
    assert safest["sharpe"] == pytest.approx(picked.mean())


@pytest.mark.parametrize(
    "options", [{"objective": "paper"}, {"pairing": "moments", "penalty": "auto", "max_weight": 0.4}], ids=str
)
def test_each_draw_equals_a_fit_of_its_basket(options):
    source, target, model = market(1, prefix="S"), market(2, start="2018"), TransferPortfolio(**options)
    target.iloc[:30, ::3] = np.nan
    study = transfer_study(source, target, split=SPLIT, model=model, assets=5, draws=4)
    for draw, table in study.weights.loc[("source", "target")].groupby("draw"):
        table, row = table.droplevel("draw"), study.draws.loc[("source", "target", draw)]
        alone = model.fit(source[table["partner"]], target[table.index], split=SPLIT)
        assert_allclose(table[alone.portfolios.columns], alone.portfolios, atol=1e-6)
        assert_allclose(row[alone.portfolios.columns], alone.sharpe(target), atol=1e-5)
        assert (row["risk"], row["penalty"]) == pytest.approx((alone.risk.total, alone.summary()["penalty"]))


def test_intervals_allow_for_the_shared_test_period():
    """No asset has a drift, so every true Sharpe ratio and advantage is 0."""
    source, alarms, naive_alarms = market(0, np.zeros(12), start="2017", prefix="S"), [], []
    for seed in range(1, 61):
        study = transfer_study(source, market(seed, np.zeros(12), start="2018-07"), split=SPLIT, assets=5, draws=50)
        summary, draws = study.summary().loc["target"], study.draws
        alarms.append(abs(summary.loc["transfer", "sharpe"]) > summary.loc["transfer", "margin"])
        alarms.append(abs(summary.loc["equal", "advantage"]) > summary.loc["equal", "advantage_margin"])
        naive_alarms.append(abs(draws["transfer"].mean()) > 2 * draws["transfer"].sem())
    assert 0.005 < np.mean(alarms) < 0.1
    assert np.mean(naive_alarms) > 0.5


def test_draws_depend_only_on_the_seed_and_their_number(monkeypatch):
    def draws(threads, count, seed=0):
        monkeypatch.setenv("QUANTGEN_THREADS", str(threads))
        return transfer_study(PANEL, across="sectors", split=SPLIT, assets=4, draws=count, seed=seed).draws

    many = draws(3, 150)
    assert_frame_equal(many, draws(1, 150), check_exact=True)
    assert_frame_equal(many.query("draw < 5"), draws(1, 5))
    assert not np.allclose(many.query("draw < 5")["equal"], draws(1, 5, seed=1)["equal"])


def test_across_sectors_skips_those_that_are_too_small():
    sectors = PANEL.sectors.replace({"Sector 1": "<i>One"})
    sectors.iloc[:2] = "Tiny"
    study = transfer_study(
        qg.Panel({"close": PANEL["close"]}, sectors=sectors), across="sectors", split=SPLIT, assets=4
    )
    assert list(study.matrix("risk").index) == list(study.matrix().columns) == ["<i>One", "Sector 2", "Sector 3"]
    assert np.array_equal(study.matrix().isna(), np.eye(3))
    assert "'Tiny' (2 of 4)" in repr(study)
    figure = study.plot()
    assert [trace.type for trace in figure.data] == ["heatmap"] * 2 + ["scatter"] * 3
    assert "<i>One" not in str(figure.to_dict()) + study._repr_html_()


def test_a_study_of_one_basket_says_that_it_has_no_correlation():
    returns = market(1, DRIFTS[-4:], start="2018")
    assert "too few distinct baskets" in repr(transfer_study(returns, returns, split=SPLIT, assets=4, draws=5))


def test_across_frequencies_pairs_each_stock_with_itself():
    days = pd.bdate_range("2018-11-15", "2019-01-31", tz="Asia/Tokyo")
    times = days.repeat(12) + pd.to_timedelta(np.tile(540 + 30 * np.arange(12), len(days)), "min")
    prices = (1 + market(3)[: len(times)] / 4).cumprod().set_axis(times)
    study = transfer_study(qg.Panel({"close": prices}), across=["30min", "2h", "1d"], split=SPLIT, draws=10)
    assert (study.weights["partner"] == study.weights.index.get_level_values("symbol")).all()
    assert study.matrix("risk").count().sum() == 6
    assert np.isfinite(study.summary()).all().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "a target, across="),
        ({"across": "markets"}, "pass dicts"),
        ({"across": "sectors", "assets": 9}, "too few usable assets"),
        ({"across": "sectors", "split": "2030"}, "too few test days"),
        ({"across": "sectors", "split": "2001"}, "too few bars"),
        ({"across": "sectors", "draws": 0}, "draws"),
        ({"across": "sectors", "model": TransferPortfolio}, "model must be"),
    ],
)
def test_a_study_that_cannot_run_says_why(options, message):
    with pytest.raises(InputError, match=message):
        transfer_study(PANEL, **{"split": SPLIT} | options)


@pytest.mark.filterwarnings("ignore:The data has")
def test_real_markets_with_their_own_calendars_and_gaps(real_data):
    names = {"us": "us-stocknet-88", "de": "de-dax-30", "br": "br-b3-42"}
    panels = {
        name: qg.load(real_data / "bars" / folder, market=name).until("2017-06") for name, folder in names.items()
    }
    study = transfer_study(panels, split="2016-01-01", months=6, draws=30)
    assert len(study.draws) == 6 * 30
    assert np.isfinite(study.summary()).all().all()
    assert_allclose(study.weights.drop(columns="partner").groupby(["from", "to", "draw"]).sum(), 1)
