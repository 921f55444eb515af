"""The default search as a whole: its race, its model, its honesty, and what it leaves behind."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.llm import ModelError
from quantgen.mining.breeding import LARGEST
from quantgen.mining.terms import read_term
from tests.mining.scripts import HOLDOUT, Script, author, kind, market, mine, mine_gain
from tests.mining.test_runs import failing, files, with_noise_from


@pytest.fixture(scope="module")
def panel():
    return market(signal=0.15)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def script(panel):
    return Script(author(panel))


@pytest.fixture(scope="module")
def result(panel, script, folder):
    return mine_gain(panel, folder, llm=script, trials=800, plateaus=0)


def test_by_default_it_calls_no_model_and_joins_the_pool_to_the_default_features(panel, tmp_path, monkeypatch):
    monkeypatch.delenv("QUANTGEN_LLM", raising=False)
    result = qg.mining.mine(panel, holdout=HOLDOUT, out=tmp_path, trials=100, progress=False)
    assert (result.summary()["proposer"], result.summary()["calls"]) == ("genetic", 0)
    assert (
        list(result.signal.features) == [*qg.models.default_features(panel), *result.pool] != list(result.base.features)
    )
    pd.testing.assert_frame_equal(qg.models.load(tmp_path / "model")(panel), result.signal(panel))
    plain = qg.models.Ridge().fit(result.study.seal(panel))
    pd.testing.assert_frame_equal(result.base(panel), plain(panel))
    one_by_one = {f"own {name}": each for name, each in result.signal.features.items()}
    apart = qg.models.Ridge(features=one_by_one).fit(result.study.seal(panel))
    assert result.signal(panel).corrwith(apart(panel), axis=1).min() > 0.999


def test_every_candidate_is_a_trial_and_only_winners_are_scored_in_full(result, panel):
    trials, board = result.trials, result.study.leaderboard()
    assert sorted(trials["trial"]) == sorted(board.index) == list(range(1, 801))
    outrun, scored = trials.query("tier == 'outrun'"), trials.dropna(subset="gain")
    assert len(outrun) > 400 > len(scored) > 50
    assert outrun["rank_ic"].isna().all() and outrun["rejection"].eq("").all()
    assert all(qg.Formula(text).fields for text in outrun["formula"])
    for row in scored.tail(5).itertuples():
        assert qg.alpha.rank_ic(row.formula, panel, end=board["end"].iloc[0]).mean() == pytest.approx(row.rank_ic)


def test_the_race_lets_through_what_adds(panel, tmp_path):
    trials = mine_gain(panel, tmp_path, llm="random", trials=800, plateaus=0).trials.query("generation == 1")
    planted = trials["formula"].str.contains("signal")
    assert trials["gain"].count() < len(trials) / 2
    assert planted[trials["gain"].notna()].mean() > 1.5 * planted.mean()


def test_the_model_gives_ideas_and_cheap_search_tunes_and_combines_them(result, script):
    trials = result.trials
    asked = trials["operation"].isin(["idea", "revision"])
    assert {kind(request) for request in script.requests} <= {"write", "repair"}
    assert len(script.asked("write")) == asked.sum() < len(trials) / 4
    assert set(trials.loc[~asked, "operation"]) == {"fresh", "tuning", "mutation", "crossover", "combination"}
    bred = trials[~asked & trials["parents"].ne("")]
    assert bred["rationale"].tolist() == trials.loc[bred["parents"].str.split().str[0], "rationale"].tolist()
    assert set(bred["rationale"]) == {"Stocks that score well rise.", ""}
    assert max(read_term(text).size for text in trials.loc[~asked, "formula"]) <= 2 * LARGEST + 1


def test_the_model_is_told_what_the_base_covers_where_it_errs_and_what_failed(panel, tmp_path):
    script = Script(["ts_skew(volume, 5)", "ts_kurt(returns, 9)", "signal", *["volume / volume"] * 5])
    mine_gain(panel, tmp_path, llm=script, trials=32, base=["ts_mean(returns, 20)"])
    first, later = script.asked("write")[0], script.asked("write")[8]
    assert re.search(r"The base covers: ts_mean\(returns, 20\)", first)
    assert "The base errs on stocks with a high: signal (underrated)" in first
    assert "signal (underrated)" not in later
    assert re.search(r"Added nothing: .*ts_(skew|kurt)", later)
    assert "Added to the base: alpha = signal" in later
    assert not [request for request in script.requests if re.search(r"SIM\d|20\d\d", request.text)]


def test_turnover_size_and_sectors_are_open_and_their_programs_stand_alone(panel, tmp_path):
    sized = panel.assign(market_cap=panel["close"] * np.arange(1.0, 41), raw_close=2 * panel["close"])
    script = Script(["neutralize(ts_mean(turnover, 5))", "rank(size) * rank(overnight)"])
    trials = mine_gain(sized, tmp_path, llm=script, trials=2).trials
    assert "`turnover` is raw_close * volume / market_cap." in script.requests[0].text
    assert trials["rejection"].tolist() == ["", ""]
    found = trials["sign"].iloc[0] * qg.Formula(trials["formula"].iloc[0])(sized)
    pd.testing.assert_frame_equal(found, qg.Formula("neutralize(ts_mean(raw_close * volume / market_cap, 5))")(sized))


@pytest.mark.parametrize(
    "text",
    [
        "a = SUM(returns, 5, min_periods=2)\nalpha = a if a > 0 and volume >= adv20 else -a ** 2",
        "x = returns\nx = +x - delay(x)\nwhere(not 0 < x < 0.1, field('signal'), (x != 0) | (x == 1))",
        "neutralize(ts_quantile(signal, 2 * 5, 0.3), sector, volume)",
    ],
)
def test_any_program_can_be_taken_apart_and_bred(panel, tmp_path, text):
    pd.testing.assert_frame_equal(qg.Formula(str(read_term(text)))(panel), qg.Formula(text)(panel))
    trials = mine_gain(panel, tmp_path, llm=Script([text]), trials=40).trials
    assert trials.query("parents.str.endswith('_1') and operation != 'revision'")["gain"].count()


def test_a_program_that_would_be_huge_written_out_is_no_parent(panel, tmp_path):
    result = mine_gain(panel, tmp_path, llm=Script(["x = signal\n" + "x = x + x\n" * 70]), trials=24)
    assert len(result.pool) == 1
    assert set(result.trials["operation"]) == {"idea"}


def test_noise_in_the_holdout_leaves_every_prompt_and_choice_byte_for_byte(panel, result, folder, tmp_path):
    mine_gain(with_noise_from(panel, HOLDOUT), tmp_path, llm=Script(author(panel)), trials=800, plateaus=0)
    assert len(files(folder)) > 5
    assert files(tmp_path) == files(folder)


def test_the_validation_dates_reach_no_prompt_or_trial(panel, result, folder, tmp_path):
    changed = with_noise_from(panel, result.summary()["validation"])
    mine_gain(changed, tmp_path, llm=Script(author(panel)), trials=800, plateaus=0)
    here, there = files(tmp_path), files(folder)
    assert [here[name] == there[name] for name in ("calls.jsonl", "trials.csv", "alphas.csv")] == [True, True, False]


def test_the_report_tests_what_the_pool_adds_in_one_opening(panel, result, folder):
    report = result.report()
    assert report.methods.index.tolist() == ["script", "genetic", "random", "base", "Alpha158"]
    joined, alone = (qg.alpha.rank_ic(each, panel, start=HOLDOUT) for each in (result.signal, result.base))
    assert report.methods.loc["base", "lead"] == pytest.approx((joined - alone).mean())
    assert re.match(r"The pool changed the base's RankIC by 0.\d+ ± 0.\d+, which is clear of zero", report.verdict)
    assert report.alphas["significant"].iloc[0] and report.alphas["gain"].iloc[0] > 0.05
    assert "over the base's" in report.plot().layout.annotations[0].text
    again = mine_gain(panel, folder, llm="replay", trials=800, plateaus=0).report()
    pd.testing.assert_frame_equal(again.alphas, report.alphas)
    assert len(result.study.openings) == 1


@pytest.mark.parametrize("seed", range(2))
def test_on_noise_nothing_is_significant(seed, tmp_path):
    result = mine_gain(market(seed=seed), tmp_path, trials=1500, llm="genetic", seed=seed, plateaus=0)
    report = result.report()
    assert len(result.alphas) < 4
    assert not report.alphas["significant"].any() and not report.methods["significant"].any()
    assert "is clear of zero" not in result.verdict + report.verdict


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ModelError("The endpoint is dead.")], ids=["ctrl-c", "dead"])
def test_a_stopped_run_resumes_without_repeating_a_call(panel, result, folder, tmp_path, error):
    first, second = Script(failing(author(panel), 20, error)), Script(author(panel))
    with pytest.raises(type(error)):
        mine_gain(panel, tmp_path, llm=first, trials=800, plateaus=0)
    assert len(pd.read_csv(tmp_path / "trials.csv")) >= 8 + 5 * 34
    resumed = mine_gain(panel, tmp_path, llm=second, trials=800, plateaus=0)
    assert [request for request in second.requests if request in first.requests] == []
    assert files(tmp_path) == files(folder)
    assert len(resumed.study) == 800


def test_another_pool_size_or_combiner_costs_no_call(panel, tmp_path):
    mine_gain(panel, tmp_path, llm=Script(author(panel)), trials=48)
    again = mine_gain(panel, tmp_path, llm="replay", trials=48, pool_size=1, combiner=qg.models.XGBoost(trees=5))
    assert (type(again.signal), type(again.base), len(again.signal.features)) == (qg.models.XGBoost,) * 2 + (3,)


def test_threads_change_nothing(panel, tmp_path, monkeypatch):
    for threads in "13":
        monkeypatch.setenv("QUANTGEN_THREADS", threads)
        mine_gain(panel, tmp_path / threads, llm="genetic", trials=800)
    assert files(tmp_path / "1") == files(tmp_path / "3")


def test_a_folder_keeps_its_kind_of_search_and_refuses_another(panel, result, folder, tmp_path):
    mine(panel, tmp_path, llm="genetic", trials=8)
    assert "gain" not in mine_gain(panel, tmp_path, llm="genetic", trials=8, base=None).trials
    for path, changes, words in [
        (tmp_path, {}, "holds such a run"),
        (folder, {"base": ["volume"]}, "another base"),
        (folder, {"cost_bps": 3}, "cost_bps 10.0, and this one has 3.0"),
        (folder, {"base": None, "fitness": "paper"}, "fitness gain"),
    ]:
        with pytest.raises(qg.QuantgenError, match=words):
            mine_gain(panel, path, llm="random", **changes)
    assert json.loads((folder / "run.json").read_text())["candidates"] == 800


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fitness": "best"}, "gain, paper"),
        ({"trials": 500_001}, "trials must be"),
        ({"pool_size": 201}, "pool_size must be"),
        ({"cost_bps": -1}, "cost_bps must be"),
        ({"base": qg.models.Ridge}, "not its class"),
        ({"base": qg.models.Ridge(horizon=5)}, "Give mine"),
        ({"base": pd.DataFrame()}, "qg.Scores"),
        ({"base": []}, "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options_are_refused_before_anything_is_written(panel, tmp_path, options, words):
    with pytest.raises(qg.QuantgenError, match=words):
        mine_gain(panel, tmp_path / "run", llm="random", **options)
    assert not (tmp_path / "run").exists()


def test_a_base_that_looks_ahead_or_saw_the_holdout_is_refused(panel, result, folder, tmp_path):
    with pytest.raises(qg.LookaheadError):
        mine_gain(panel, tmp_path / "a", llm="random", base={"leak": lambda panel: panel["returns"].shift(-2)})
    saved = qg.models.load(folder / "model").unfitted()
    for base in (result.pool, saved):
        with pytest.raises(qg.QuantgenError, match="was fitted up to 2016-02-29"):
            mine_gain(panel, tmp_path / "b", llm="random", base=base, holdout="2016-01-01")
    assert "in sample" in qg.evaluate(qg.WalkForward(saved, train="6m"), panel).summary()["notes"]


def test_the_real_135m_model_mines_end_to_end(small_llm, panel, tmp_path):
    result = mine_gain(panel, tmp_path, llm=small_llm, trials=8)
    assert result.summary()["parsed"] == 1
    assert "signal" in next(iter(result.pool.values())).fields
    pd.testing.assert_frame_equal(mine_gain(panel, tmp_path, trials=8, llm="replay").trials, result.trials)
