"""What a study keeps of each trial, and how it goes on as the data grows."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from tests.formats import inputs

PANEL = qg.datasets.simulate(symbols=20, days=300, signal=0.1)
YESTERDAY = PANEL.until(PANEL.dates[-2])


@pytest.fixture
def study(tmp_path):
    return qg.Study(tmp_path / "study.db")


def reversal(window, k=4):
    return qg.Strategy(f"-ts_mean(returns, {window})", qg.TopK(k), costs=qg.Costs(bps=5, cash_rate=0.02))


def test_a_trial_keeps_its_series_parameters_and_tags(study):
    qg.sweep(reversal, PANEL, {"window": np.array([3, 9])}, study=study, tags="grid")
    study.backtest(reversal(9), PANEL, tags=["again", "grid"])
    study.score("signal", PANEL, horizon=2, tags="planted")
    again = qg.Study(study.path)
    board = again.leaderboard().sort_index()
    assert board["parameters"].tolist() == [{"window": 3}, {"window": 9}, {"horizon": 2, "fill": "next_open"}]
    assert board["tags"].tolist() == [("grid",), ("grid", "again"), ("planted",)]

    runs, series = [qg.backtest(reversal(window), PANEL) for window in (3, 9)], again.series([2, 3])
    np.testing.assert_allclose(series[2].loc[runs[1].returns.index], runs[1].returns, rtol=1e-6)
    np.testing.assert_allclose(series[3], qg.alpha.rank_ic("signal", PANEL, horizon=2), rtol=1e-6)
    np.testing.assert_allclose(again.compare([1, 2]).differences(), qg.compare(runs).differences(), rtol=1e-4)
    with pytest.raises(qg.QuantgenError, match="is a signal"):
        again.compare([1, 3])


def test_the_hash_of_the_code_changes_with_an_edit_and_not_with_the_data(study):
    def idea(seen):
        return seen["returns"]

    study.score(idea, PANEL), study.score(idea, PANEL, start="2015-06")

    def idea(seen):
        return -seen["returns"]

    study.score(idea, PANEL)
    first, same, edited = study.leaderboard().sort_index()["code"]
    assert first == same != edited


@pytest.mark.parametrize("horizon", [1, 5])
def test_the_count_goes_on_when_a_day_is_added(study, horizon):
    signals = ["signal", "returns", "rank("]
    study.score(signals, YESTERDAY, horizon=horizon)
    assert study.score([*signals, "volume"], PANEL, horizon=horizon)["trial"].tolist() == [1, 2, 3, 4]
    fresh = qg.Study(study.path.with_name("fresh.db"))
    fresh.score([*signals, "volume"], PANEL, horizon=horizon)
    pd.testing.assert_frame_equal(*(each.leaderboard().drop(columns="recorded") for each in (study, fresh)))
    assert study.series(1).equals(fresh.series(1))


def test_a_sweep_is_judged_with_yesterdays_trials(study):
    qg.sweep(reversal, YESTERDAY, {"window": [2, 3, 4, 5]}, study=study)
    today = qg.sweep(reversal, PANEL, {"window": [5, 6]}, study=study)
    whole = qg.sweep(reversal, PANEL, {"window": [2, 3, 4, 5, 6]})
    assert today["trial"].tolist() == [4, 5] and set(study.leaderboard()["trials"]) == {5}
    np.testing.assert_allclose(today["deflated_sharpe"], whole["deflated_sharpe"][3:], atol=0.02)


def test_trying_ends_keeps_every_look(study):
    for end in ("2015-06", "2015-09", None, "2015-06"):
        study.score("signal", PANEL, end=end)
    assert study.leaderboard()["group"].tolist() == [1, 2, 3]


def test_a_trial_without_a_series_is_never_overwritten(study):
    study.score({"idea": lambda seen: seen["returns"]}, YESTERDAY)
    with closing(sqlite3.connect(study.path, isolation_level=None)) as database:
        database.executescript("DROP TABLE spans; DROP TABLE details; DROP TABLE series; DROP INDEX trial_names")
        database.execute("PRAGMA user_version = 2")
    study.score({"idea": lambda seen: seen["volume"]}, PANEL)
    assert study.leaderboard()["trials"].tolist() == [2, 2]


def test_a_function_edited_overnight_is_a_new_trial(study):
    study.score({"idea": lambda seen: seen["returns"]}, YESTERDAY)
    study.score({"idea": lambda seen: seen["volume"]}, PANEL)
    assert study.leaderboard()["trials"].tolist() == [2, 2]


def test_a_new_listing_continues_the_group_and_other_data_does_not(study):
    close = PANEL["close"].assign(NEW=[np.nan] * 299 + [10.0])
    study.score("returns", qg.Panel({"close": YESTERDAY["close"]}))
    study.score("-returns", qg.Panel({"close": close}))
    study.score("returns", qg.Panel({"close": qg.datasets.simulate(symbols=20, days=301, seed=1)["close"]}))
    assert study.leaderboard().sort_index()["trials"].tolist() == [2, 2, 1]


def test_a_released_trial_gains_its_series_when_it_is_run_again(tmp_path):
    sample = Path(__file__).parents[1] / "formats" / "samples" / "study" / "1" / "study.db"
    study = qg.Study(shutil.copy(sample, tmp_path))
    before = study.leaderboard().query("measure != 'returns'")
    with pytest.raises(qg.QuantgenError, match="no series"):
        study.series(1)
    number = study.score(before["definition"].iloc[0], inputs.panel())["trial"].item()
    assert number == before.index[0] and study.series(number).count().item() > 100


def test_a_heat_map_has_each_points_figure_and_the_median_over_the_rest():
    table = qg.sweep(
        lambda window, k, bps: reversal(window + bps, k), PANEL, {"window": [9, 3], "k": [2, 4, 6], "bps": [0, 1]}
    )
    figure = qg.plot_sweep(table)
    np.testing.assert_allclose(figure.data[0].z, table.pivot_table("sharpe", "k", "window", "median"))
    assert figure.layout.xaxis.ticktext == ("3", "9") and "median over bps" in figure.layout.title.subtitle.text
    assert qg.plot_sweep(table.query("k == 2 and bps == 0"), "cagr").data[0].z.shape == (1, 2)
    np.testing.assert_allclose(qg.plot_sweep(table.set_index(["window", "k"])).data[0].z, figure.data[0].z)
    with pytest.raises(qg.QuantgenError, match="Did you mean 'window'"):
        qg.plot_sweep(table, x="windw")
