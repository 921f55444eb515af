"""Figures against the benchmark, and their split among a risk model's factors."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantgen as qg
from quantgen.errors import InputError
from tests.alpha.samples import panel_of

RISK, NAN = qg.RiskModel(), np.nan
BARE = qg.datasets.simulate(symbols=60, days=500, signal=0.03)
PANEL = BARE.assign(cap=BARE["close"] * np.arange(1, 61))
START = PANEL.dates[150]


def test_the_figures_are_those_of_the_active_returns():
    result = qg.backtest(qg.Strategy("signal", qg.TopK(10)), PANEL, benchmark="cap")
    index = PANEL["cap"].sum(axis=1).pct_change().dropna()
    active, lead = result.returns - index, (1 + result.returns).cumprod() / (1 + index).cumprod()
    expected = {
        "excess_return": 252 * active.mean(),
        "tracking_error": 252**0.5 * active.std(),
        "information_ratio": 252**0.5 * active.mean() / active.std(),
        "active_drawdown": (lead / lead.cummax().clip(lower=1) - 1).min(),
    }
    assert result.summary()[list(expected)].to_dict() == pytest.approx(expected)
    assert result.active_drawdown.min() == pytest.approx(expected["active_drawdown"])
    row = qg.sweep(lambda k: qg.Strategy("signal", qg.TopK(k)), PANEL, {"k": [10]}, benchmark="cap").iloc[0]
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_a_suspended_member_stays_in_a_weighted_benchmark():
    close = [[10, 10], [11, NAN], [11, NAN], [11, 5]]
    panel = panel_of(close, cap=np.array(close) * [1, 3])
    result = qg.backtest({"S0": 1}, panel, benchmark="cap", capital=40, fill="same_close")
    assert_allclose(result.benchmark, [40, 41, 41, 26])
    late = panel.assign(cap=panel["cap"].mask(panel["close"] == 10))
    with pytest.raises(InputError, match="No member has a value of cap on 1 of .*2024-01-01"):
        qg.backtest({"S0": 1}, late, benchmark="cap", fill="same_close")


def test_a_study_ranks_long_only_books_by_their_information_ratio(tmp_path):
    rising = qg.Panel({"close": BARE["close"].mul(1.002 ** np.arange(500), axis=0), "signal": BARE["signal"]})
    study, costs = qg.Study(tmp_path / "study.db"), qg.Costs()
    laggard = study.backtest(qg.Strategy("-signal", qg.TopK(30), costs=costs, name="laggard"), rising).summary()
    study.backtest(qg.Strategy("signal", qg.LongShort(0.5), costs=costs, rebalance="monthly", name="neutral"), rising)
    board = study.leaderboard().set_index("name")
    assert board.index.tolist() == ["neutral", "laggard"]
    assert board["sharpe"]["laggard"] > board["sharpe"]["neutral"] and np.isnan(board["information_ratio"]["neutral"])
    figures = ["sharpe", "information_ratio"]
    assert board.loc["laggard", figures].tolist() == pytest.approx(laggard[figures].tolist())
    assert laggard["information_ratio"] < 0 and board["p_value"]["laggard"] > 0.5


def test_a_first_version_of_a_study_is_read_as_it_is_and_migrated_by_a_new_trial(tmp_path):
    path = tmp_path / "study.db"
    qg.Study(path).backtest("signal", BARE)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("ALTER TABLE trials DROP COLUMN sharpe")
        database.executescript("DROP TABLE spans; DROP TABLE details; DROP TABLE series; DROP INDEX trial_names")
        database.execute("PRAGMA user_version = 1")
    stored, before = path.read_bytes(), qg.Study(path).leaderboard()
    assert path.read_bytes() == stored
    qg.Study(path).backtest(qg.Strategy("signal", qg.TopK(5)), BARE)
    after = qg.Study(path).leaderboard()
    assert after["sharpe"][1] == before["sharpe"][1] and after["information_ratio"].count() == 1


TRACKS = qg.MeanVariance(RISK, tracking_error=0.03, benchmark="cap")
BOOKS = {
    "tracking": (qg.Strategy("signal", TRACKS), {}),
    "against a price": (qg.Strategy("signal", TRACKS, rebalance="weekly"), {"benchmark": "SIM0001"}),
    "ranked": (qg.Strategy("signal", qg.TopK(10), fill="same_close", stops=qg.Stops(loss=0.2)), {"start": None}),
    "long-short": (qg.Strategy("signal", costs=qg.Costs(bps=3, borrow_rate=0.02, cash_rate=0.03)), {}),
}


@pytest.mark.parametrize("name", BOOKS)
def test_return_and_risk_add_up_exactly(name):
    strategy, options = BOOKS[name]
    result = qg.backtest(strategy, PANEL, **{"start": START} | options)
    table, summary = result.attribution(RISK), result.summary()
    relative = [summary["excess_return"], summary["tracking_error"]]
    expected = [252 * result.returns.mean(), summary["volatility"]] if name == "long-short" else relative
    assert_allclose(table[["return", "risk"]].sum(), expected, rtol=1e-10)
    assert (("other", "unmodelled") in table.index) == (name == "ranked")
    if name != "against a price":
        assert table["forecast_risk"].sum() == pytest.approx(expected[1], rel=0.2)
        assert abs(table["return"].get(("other", "benchmark"), 0)) < 1e-12


def test_a_tilt_shows_under_its_factor_and_a_planted_signal_as_specific():
    free = {"costs": qg.Costs(), "start": START}
    sector = dict.fromkeys(PANEL.symbols[PANEL.sectors == "Sector 2"], 1 / 12)
    table = qg.backtest(sector, PANEL, **free).attribution(RISK)
    assert table["exposure"]["sector", "Sector 2"] == pytest.approx(0.8, abs=0.01)
    assert table["risk"]["sector"].sum() > 0.7 * table["risk"].sum()
    table = qg.backtest("signal", qg.datasets.simulate(symbols=200, days=500, signal=0.1), **free).attribution(RISK)
    assert table["return"]["specific", "specific"] > 0.8 * table["return"].sum() > 0
    assert (
        qg.backtest(RISK.formulas(PANEL)["momentum"], PANEL, **free).attribution(RISK)["exposure"]["style", "momentum"]
        > 1
    )


def test_the_report_has_them(tmp_path):
    page = qg.backtest(BOOKS["tracking"][0], PANEL, start=START).save(tmp_path).read_text()
    for words in ("Information ratio", "Lead over the benchmark", "Return and risk by factor", "Decided anew"):
        assert words in page
    assert pd.read_json(tmp_path / "summary.json", typ="series")["tracking_error"] == pytest.approx(0.03, rel=0.2)
