import tracemalloc

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen import Study

HOLDOUT, LAST_OPEN = "2016-07-01", "2016-06-30"


@pytest.fixture(scope="module")
def panel():
    return qg.datasets.simulate(symbols=40, days=500, signal=0.1)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "study.db", holdout=HOLDOUT)


def reversal(window):
    return qg.Strategy(f"-ts_mean(returns, {window})", qg.TopK(5), costs=qg.Costs(bps=5))


def noise(panel, count, memory=1):
    rng = np.random.default_rng(0)
    return (panel.frame(rng.standard_normal(panel.shape)).rolling(memory).mean() for _ in range(count))


def fitted(until):
    def model(panel):
        return panel["signal"]

    model.trained_until = pd.Timestamp(until)
    return model


@pytest.mark.parametrize(("horizon", "memory"), [(1, 1), (10, 40)])
def test_noise_yields_no_discovery_and_a_planted_factor_is_found(study, panel, horizon, memory):
    scored = study.score(noise(panel, 200, memory), panel, horizon=horizon)
    board = study.leaderboard()
    assert len(board) == 200
    assert scored["p_value"].min() < 0.05 < board["q_value"].min()
    assert board["deflated_sharpe"].max() < 0.95

    study.score("signal", panel, horizon=horizon)
    board = study.leaderboard()
    assert board["name"].iloc[0] == "signal"
    assert board["q_value"].iloc[0] <= 0.05
    assert board.loc[board["deflated_sharpe"] >= 0.95, "name"].tolist() == ["signal"]
    assert board["pbo"].iloc[0] < 0.1


def test_a_trial_has_the_figures_of_evaluate_before_the_holdout(study, panel):
    options = {"horizon": 3, "fill": "next_close", "start": "2015-03"}
    summary = qg.evaluate("signal", panel, end=LAST_OPEN, **options).summary()
    scored, row = study.score("signal", panel, **options).iloc[0], study.leaderboard().iloc[0]
    assert [scored["rank_ic"], scored["p_value"]] == pytest.approx(summary[["rank_ic", "p_value"]].tolist())
    names = ["rank_ic", "rank_icir", "p_value", "start", "end", "notes"]
    assert row[names].tolist() == pytest.approx(summary[names].tolist())


def test_replacing_the_holdout_with_noise_changes_no_trial(tmp_path, panel):
    scale = panel.frame(np.random.default_rng(0).lognormal(size=panel.shape))
    scale.loc[:LAST_OPEN] = 1.0
    scrambled = panel.assign(**{name: panel[name] * scale for name in ("open", "high", "low", "close", "signal")})

    def research(name, data):
        study = Study(tmp_path / name, holdout=HOLDOUT)
        signals = ["signal", lambda seen: seen["close"] / seen["close"].mean(), data["volume"] * data["close"]]
        study.score(signals, data, horizon=5, check=False)
        study.backtest(pd.DataFrame(0.1, data.dates, data.symbols[:3]), data)
        qg.sweep(reversal, data, {"window": [3, 9]}, study=study)
        return study

    first, second = research("a.db", panel), research("b.db", scrambled)
    boards = [each.leaderboard().drop(columns="recorded") for each in (first, second)]
    pd.testing.assert_frame_equal(*boards, check_exact=True)
    assert boards[0]["error"].tolist() == [""] * 6
    assert len(research("a.db", scrambled)) == 6


def test_trials_cannot_reach_the_holdout(study, panel):
    assert study.seal(panel).dates[-1] == pd.Timestamp(LAST_OPEN)
    for dates in ({"end": "2016"}, {"start": HOLDOUT}):
        with pytest.raises(qg.QuantgenError, match="holdout from 2016-07-01"):
            study.score("signal", panel, **dates)
        with pytest.raises(qg.QuantgenError, match="holdout from 2016-07-01"):
            qg.sweep(reversal, panel, {"window": [3]}, study=study, **dates)
    assert "study.seal(panel)" in study.score(fitted(HOLDOUT), panel)["error"].item()
    with pytest.raises(qg.QuantgenError, match="study.seal"):
        study.backtest(fitted(HOLDOUT), panel)
    with pytest.raises(qg.QuantgenError, match="study.seal"):
        qg.sweep(fitted, study.seal(panel), {"until": [HOLDOUT]}, study=study)


def test_a_trial_in_sample_is_no_finding(study, panel):
    study.score(fitted("2015-06-30"), panel)
    study.score(fitted("2015-06-30"), panel, start="2015-07")
    board = study.leaderboard()
    assert board["notes"].str.contains("in sample").tolist() == [True, False]
    assert board[["q_value", "deflated_sharpe"]].isna().to_numpy().tolist() == [[True, True], [False, False]]


def test_a_repeat_counts_once_and_an_edited_function_twice(study, panel):
    spellings = ["-returns", "0 - returns", "rank(-returns)", lambda seen: -seen["returns"], lambda seen: seen["high"]]
    assert study.score(spellings, panel)["trial"].tolist() == [1, 1, 1, 1, 2]
    rescaled = panel.assign(open=panel["open"] * 0.37, close=panel["close"] * 0.37).select(panel.symbols[::-1])
    assert Study(study.path).score("-returns", rescaled)["trial"].item() == 1
    assert len(study) == 2


def test_failures_are_recorded_and_count_against_the_rest(study, panel):
    signals = ["signal", "rank(", "nothing", lambda seen: seen["returns"].shift(-1), 7, "rank("]
    errors = study.score(signals, panel)["error"].str.partition(":")[0]
    assert errors.tolist() == ["", "FormulaError", "FormulaError", "LookaheadError", "InputError", "FormulaError"]
    best = study.leaderboard().iloc[0]
    assert best["trials"] == 5
    assert best["q_value"] / best["p_value"] == pytest.approx(5)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_sweep_that_stops_keeps_its_points(study, threads, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", threads)
    with pytest.raises(qg.QuantgenError, match="'window': -1"):
        qg.sweep(reversal, qg.datasets.simulate(symbols=100, days=500), {"window": [2, 3, -1, 4]}, study=study)
    board = study.leaderboard().sort_index()
    assert board["name"].tolist() == [f"reversal(window={window})" for window in (2, 3, -1)]
    assert board["error"].ne("").tolist() == [False, False, True]


def test_a_sweep_is_judged_with_the_studys_earlier_trials(study, panel):
    study.backtest(reversal(2), panel)
    qg.sweep(reversal, panel, {"window": [2, 3, 4]}, study=study)
    last = qg.sweep(reversal, panel, {"window": [5, 6]}, study=study)
    whole = qg.sweep(reversal, panel, {"window": [2, 3, 4, 5, 6]}, end=LAST_OPEN)
    columns = ["sharpe", "deflated_sharpe", "pbo"]
    assert last["trial"].tolist() == [4, 5]
    np.testing.assert_allclose(last[columns], whole[columns].iloc[3:])
    np.testing.assert_allclose(study.leaderboard().sort_index()[columns], whole[columns])


def test_a_sure_loss_is_no_discovery(study, panel):
    study.backtest(reversal(1), panel, costs=qg.Costs(bps=100))
    assert study.leaderboard()["q_value"].item() > 0.99


def test_only_the_same_data_dates_and_measure_compete(study, panel):
    study.score(["signal", "returns"], panel)
    study.score("signal", panel, horizon=2)
    study.score("signal", panel, start="2016")
    study.score("returns", qg.datasets.simulate(symbols=40, days=500, seed=1))
    study.backtest("signal", panel)
    board = study.leaderboard()
    assert board["group"].tolist() == [1, 1, 2, 3, 4, 5]
    assert board["trials"].tolist() == [2, 2, 1, 1, 1, 1]


def test_openings_are_logged_and_shown(study, panel):
    study.score("signal", panel)
    assert "never opened" in repr(study)
    summary = study.open_holdout("signal", panel, reason="final test").summary()
    assert summary["rank_ic"] == qg.evaluate("signal", panel, start=HOLDOUT).summary()["rank_ic"]
    assert "Opening 1 of the holdout" in summary["notes"]
    with pytest.warns(qg.QuantgenWarning, match="Opening 2"):
        result = study.open_holdout(reversal(3), panel, reason="one more")
    assert "no fair test" in repr(result)
    with pytest.warns(qg.QuantgenWarning), pytest.raises(qg.QuantgenError):
        study.open_holdout(["signal", "nothing"], panel, reason="a look that fails")
    study.score("returns", panel)

    again = Study(study.path)
    assert again.openings["reason"].tolist() == ["final test", "one more", "a look that fails"]
    assert again.openings.loc[1, "rank_ic"] == summary["rank_ic"]
    assert again.openings.loc[2, "sharpe"] == result.summary()["sharpe"]
    assert again.leaderboard()[["holdout_openings", "openings_before"]].to_numpy().tolist() == [[3, 0], [3, 3]]
    assert all("opened 3 times" in view and "one more" in view for view in (repr(again), again._repr_html_()))
    assert len(panel.notes) == 1


def test_an_opening_that_cannot_happen_is_not_logged(study, panel, tmp_path):
    with pytest.raises(qg.QuantgenError, match="No bars"):
        study.open_holdout("signal", study.seal(panel), reason="final test")
    with pytest.raises(qg.QuantgenError, match="reason="):
        study.open_holdout("signal", panel, reason=" ")
    with pytest.raises(qg.QuantgenError, match="no holdout"):
        Study(tmp_path / "other.db").open_holdout("signal", panel, reason="final test")
    assert study.openings.empty
    assert study.leaderboard().empty


def test_text_stays_text(study, panel):
    text = "'); DROP TABLE trials; --<script>x</script>"
    study.score({text: "signal", "\udcff": "returns"}, panel)
    study.open_holdout({text: "signal"}, panel, reason=text)
    assert study.leaderboard()["name"].tolist() == [text, "\\udcff"]
    assert study.openings.loc[1, ["name", "reason"]].tolist() == [text, text]
    assert "<script>" not in study._repr_html_()
    assert "&lt;script&gt;" in study._repr_html_()


def test_an_intraday_holdout_starts_at_local_midnight(tmp_path, panel):
    times = pd.date_range("2024-03-04", periods=500, freq="h", tz="Asia/Tokyo")
    hourly, study = qg.Panel({"close": panel["close"].set_axis(times)}), Study(tmp_path / "s.db", holdout="2024-03-14")
    assert len(study.seal(hourly).dates) == 240
    assert study.open_holdout("returns", hourly, reason="final test").daily.index[0] == times[240]


def test_memory_grows_by_a_small_row_a_trial_and_the_file_by_its_series(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "1")
    long = qg.datasets.simulate(symbols=5, days=2000)

    def peak(count):
        study = Study(tmp_path / f"{count}.db")
        tracemalloc.start()
        try:
            study.score((f"ts_mean(returns, {window + 1})" for window in range(count)), long, progress=False)
            assert len(study.leaderboard()) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Both runs then hold one whole batch of unwritten series at their peaks, however fast they go.
    monkeypatch.setattr("quantgen.validation.study_database._BATCH", 100)
    monkeypatch.setattr("quantgen.validation.study_database._BATCH_SECONDS", float("inf"))
    peak(2)
    assert peak(500) - peak(100) < 400 * 3000  # one daily series is 16,000 bytes
    assert (tmp_path / "500.db").stat().st_size < 500 * (1500 + 4 * 2000)


@pytest.mark.parametrize("step", [1, -1])
def test_a_trial_once_known_to_be_in_sample_stays_so(study, panel, step):
    for signal in [panel["signal"], fitted(LAST_OPEN)][::step]:
        study.score(signal, panel)
    (row,) = study.leaderboard().itertuples()
    assert "in sample" in row.notes and np.isnan([row.q_value, row.deflated_sharpe]).all()
