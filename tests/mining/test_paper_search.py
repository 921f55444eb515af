import itertools
import re

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.mining.agents import GUIDANCE
from quantgen.mining.paper_search import MOST_CORRELATION, MOST_PARENTS
from tests.mining.scripts import HOLDOUT, Script, author, kind, market, mine


@pytest.fixture(scope="module")
def panel():
    return market(signal=0.1)


@pytest.fixture(scope="module")
def script(panel):
    return Script(author(panel))


@pytest.fixture(scope="module")
def result(panel, script, tmp_path_factory):
    return mine(panel, tmp_path_factory.mktemp("run"), llm=script, trials=360, plateaus=0)


def test_every_candidate_is_a_trial_with_the_figures_that_evaluate_gives(result, panel):
    board = result.study.leaderboard()
    assert sorted(result.trials["trial"]) == sorted(board.index) == list(range(1, 361))
    assert board["error"].ne("").sum() == result.summary()["rejected"] > 0
    for row in result.trials.dropna(subset="rank_ic").head(10).itertuples():
        figures = qg.evaluate(row.formula, panel, end=board["end"].iloc[0]).summary()
        assert figures[["ic", "rank_ic", "icir", "rank_icir"]].tolist() == pytest.approx(list(row[4:8]))
        assert board.loc[row.trial, "rank_ic"] == pytest.approx(row.sign * row.rank_ic)
    assert board["end"].iloc[0] < result.summary()["validation"] < HOLDOUT


def test_all_agents_modes_and_operations_take_part(result, script):
    trials, fresh = result.trials, result.trials.query("operation == 'fresh'")
    assert (fresh["agent"].nunique(), fresh["level"].nunique()) == (21, 7)
    assert set(fresh["guidance"]) == set(GUIDANCE)
    assert all(any(words in asked for asked in script.asked("reword")) for words in GUIDANCE.values())
    assert sum("A theme, reworded." in asked for asked in script.asked("write")) == len(fresh)
    counts = trials["parents"].str.split().str.len().groupby(trials["operation"]).unique()
    assert counts.map(list).to_dict() == {"fresh": [0], "mutation": [1], "crossover": [2], "both": [2]}
    assert set(fresh["generation"]) >= {1, 3}
    assert trials.query("generation == 3")["operation"].ne("fresh").any()


def test_children_come_from_earlier_qualified_parents_whose_programs_they_are_shown(result, script):
    programs = {candidate.name: candidate.program for candidate in result.search.candidates}
    for child, asked in zip(result.trials.itertuples(), script.asked("write"), strict=True):
        for name in child.parents.split():
            assert result.trials.loc[name, "tier"] in ("qualified", "elite")
            assert result.trials.loc[name, "generation"] < child.generation
            assert programs[name] in asked


def test_the_two_best_elites_survive_every_generation(result):
    elites = result.trials.query("tier == 'elite'")
    assert len(elites) > 4
    assert result.search.plateaus > 0
    for number, generation in enumerate(result.search.generations, 1):
        best = elites[elites["generation"] <= number].nlargest(2, "rank_icir").index
        assert set(best) <= {parent.name for parent in generation.parents}
        assert len(generation.parents) <= MOST_PARENTS


def test_requests_show_two_effective_alphas_and_the_two_worst(result, script):
    first, asked = result.trials.query("generation == 1"), script.asked("write")
    assert "RankIC" not in asked[0]
    lessons = re.findall(r"^(Worked|Failed).*RankICIR ([\d.]+)\)", asked[len(first)], re.MULTILINE)
    assert [verdict for verdict, _ in lessons] == ["Failed", "Failed", "Worked", "Worked"]
    assert [ratio for _, ratio in lessons[:2]] == [f"{x:.2f}" for x in first["rank_icir"].nsmallest(2)[::-1]]


def test_no_prompt_holds_a_symbol_or_a_date_even_if_the_model_writes_them(panel, tmp_path):
    leak = "Buy SIM0003, as on 2015-06-12 and in 2015."
    script = Script([f"Idea: {leak}\nts_mean(returns, 5)", f"Idea: {leak}\nSIM0003 + 1"], reword=[leak])
    mine(panel, tmp_path, llm=script, trials=16)
    assert {kind(request) for request in script.requests} == {"reword", "write", "judge", "repair"}
    assert [request.text for request in script.requests if re.search(r"SIM\d|20\d\d", request.text)] == []


def test_a_plateau_starts_afresh_and_then_ends_the_run(panel, tmp_path):
    result = mine(panel, tmp_path, llm=Script(["signal"]), trials=96, plateaus=2)
    assert len(result.generations) == 8
    assert "stopped improving" in result.ending
    assert result.trials.groupby("generation")["operation"].agg(lambda x: (x == "fresh").all()).loc[
        [4, 5]
    ].tolist() == [False, True]


def test_the_pool_is_decorrelated_and_keeps_its_sign_on_the_validation_dates(result, panel):
    facts = result.summary()
    search = panel.until(pd.Timestamp(facts["validation"]) - pd.Timedelta(days=1))
    scores = {name: alpha(search) for name, alpha in list(result.pool.items())[:4]}
    for one, other in itertools.combinations(scores, 2):
        daily = scores[one].corrwith(scores[other], axis=1, method="spearman")
        assert result.correlations.loc[one, other] == pytest.approx(daily.mean())
    assert np.abs(result.correlations - np.eye(len(result.pool))).max(axis=None) <= MOST_CORRELATION
    for name, alpha in result.pool.items():
        later = qg.alpha.rank_ic(alpha, panel, start=facts["validation"], end=facts["trained_until"]).mean()
        assert result.alphas.loc[name, "validation_rank_ic"] == pytest.approx(later)
        assert later > 0


@pytest.mark.parametrize("form", ["formula", "function", "table"])
def test_the_pool_differs_from_alphas_that_the_user_has(panel, tmp_path, form):
    known = {"formula": "signal", "function": lambda panel: panel["signal"], "table": panel["signal"]}[form]
    replies = ["ema(signal, 5)", "delta(signal, 3)"]
    alone = mine(panel, tmp_path / "alone", llm=Script(replies), trials=2)
    beside = mine(panel, tmp_path / "beside", llm=Script(replies), trials=2, known={"mine": known})
    assert beside.trials["rejection"].tolist() == ["", ""]
    assert "alpha = ema(signal, 5)" in alone.alphas["formula"].tolist()
    assert beside.alphas["formula"].tolist() == ["alpha = delta(signal, 3)"]
    assert 0.1 < beside.correlations["mine"].iloc[0] < MOST_CORRELATION


def test_the_genetic_search_breeds_and_improves_on_random_programs(panel, tmp_path):
    runs = {name: mine(panel, tmp_path / name, llm=name, trials=240, plateaus=0) for name in ("genetic", "random")}
    assert set(runs["random"].trials["operation"]) == {"fresh"}
    genetic, random = (run.trials.query("generation > 1")["rank_icir"].median() for run in runs.values())
    assert genetic > 1.5 * random
    assert all(run.summary()["parsed"] == 1 for run in runs.values())


def test_threads_change_nothing(panel, tmp_path, monkeypatch):
    for threads in "13":
        monkeypatch.setenv("QUANTGEN_THREADS", threads)
        mine(panel, tmp_path / threads, llm="genetic", trials=40)
    assert (tmp_path / "1" / "trials.csv").read_bytes() == (tmp_path / "3" / "trials.csv").read_bytes()


def test_the_real_135m_model_mines_end_to_end(small_llm, panel, tmp_path):
    result = mine(panel, tmp_path, llm=small_llm, trials=12)
    assert result.summary()["parsed"] >= 0.95
    assert result.trials["rank_ic"].count() >= 4
    assert result.trials["operation"].ne("fresh").any()
    assert result.trials["rationale"].str.startswith("Stocks ").all()
    assert "training cut-off" in repr(result.report())
    pd.testing.assert_frame_equal(mine(panel, tmp_path, llm="replay", trials=12).trials, result.trials)
