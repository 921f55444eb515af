"""Honesty, resuming, and what a run leaves behind."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.llm import ModelError
from quantgen.models.model import MANIFEST
from tests.mining.scripts import HOLDOUT, Script, author, market, mine


@pytest.fixture(scope="module")
def panel():
    return market(signal=0.15)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def result(panel, folder):
    return mine(panel, folder, llm=Script(author(panel)), trials=48)


def files(folder):
    paths = [*folder.glob("*.csv"), *folder.glob("*.jsonl"), *folder.glob("alphas/*"), *folder.glob("model/[!.]*")]
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in paths if path.stem not in ("report", "holdout")
    }


def with_noise_from(panel, date):
    """Other prices from `date` on, and a symbol that first trades then."""
    noise = market(signal=0.5, seed=99, symbols=41)
    fields = {name: noise[name].copy() for name in ("open", "high", "low", "close", "volume", "signal")}
    for name, values in fields.items():
        values.loc[values.index < date] = panel[name].reindex(columns=noise.symbols)
    return qg.Panel(fields, sectors=noise.sectors, notes=panel.notes)


def failing(write, calls, error):
    """Answers so many times, and then raises."""
    left = iter(range(calls))

    def answer(request):
        if next(left, None) is None:
            raise error
        return write(request)

    return answer


def test_noise_in_the_holdout_leaves_every_prompt_and_choice_byte_for_byte(panel, result, folder, tmp_path):
    other = mine(with_noise_from(panel, HOLDOUT), tmp_path, llm=Script(author(panel)), trials=48)
    assert len(files(folder)) > 6
    assert files(tmp_path) == files(folder)
    assert other.report().methods["rank_ic"].iloc[0] != result.report().methods["rank_ic"].iloc[0]
    for name in ("genetic.csv", "random.csv"):
        assert (tmp_path / "controls" / name).read_bytes() == (folder / "controls" / name).read_bytes()


def test_prompts_depend_on_the_search_dates_and_not_on_the_validation_dates(panel, result, folder, tmp_path):
    for date, is_same in [(result.summary()["validation"], True), ("2015-09-01", False)]:
        mine(with_noise_from(panel, date), tmp_path / date, llm=Script(author(panel)), trials=48)
        assert (files(tmp_path / date)["calls.jsonl"] == files(folder)["calls.jsonl"]) is is_same


def test_the_search_is_handed_no_later_bar_even_as_the_base_of_a_view(panel, tmp_path):
    seen = []
    mine(panel, tmp_path, llm="random", trials=4, known=lambda given: seen.append(given) or given["returns"])
    assert seen
    assert all(given.dates[-1] < pd.Timestamp(HOLDOUT) for given in seen)
    assert not any(np.may_share_memory(given.array("close"), panel.array("close")) for given in seen)


def test_a_planted_signal_is_found(result):
    report = result.report()
    assert "signal" in next(iter(result.pool.values())).fields
    assert report.alphas["significant"].iloc[0]
    assert report.methods.loc["script", "significant"]
    assert report.methods.loc["script", "best_deflated_rank_ic"] > 0.03
    assert re.search(r"The search beat [^.]*Alpha158", report.verdict)


@pytest.mark.parametrize("seed", range(3))
def test_on_noise_nothing_is_significant(seed, tmp_path):
    result = mine(market(seed=seed), tmp_path, llm="genetic", trials=120, seed=seed)
    report = result.report()
    flattery = report.alphas["search_rank_ic"] - report.alphas["rank_ic"]
    assert flattery.mean() > 0  # the search does fool itself, on its own dates
    assert not report.alphas["significant"].any()
    assert not report.methods["significant"].any()
    assert "not significant" in report.verdict


def test_the_report_sets_the_search_beside_three_controls_in_one_opening(panel, result, folder):
    report = result.report()
    assert report.methods.index.tolist() == ["script", "genetic", "random", "Alpha158"]
    assert report.methods["trials"].tolist()[:3] == [48, 48, 48]
    daily = qg.alpha.rank_ic(result.signal, panel, start=HOLDOUT)
    alpha158 = dict(list(qg.models.default_features(panel).items())[:158])
    library = qg.alpha.rank_ic(qg.models.Ridge(features=alpha158).fit(result.study.seal(panel)), panel, start=HOLDOUT)
    assert report.methods["rank_ic"].iloc[[0, 3]].tolist() == pytest.approx([daily.mean(), library.mean()])
    assert report.methods.loc["Alpha158", "lead"] == pytest.approx((daily - library).mean())
    assert "training cut-off" in repr(report)
    assert "Simulated data" in report._repr_html_()
    assert pd.read_csv(folder / "report.csv")["method"].tolist() == report.methods.index.tolist()

    again = mine(panel, folder, llm="replay", trials=48).report()
    pd.testing.assert_frame_equal(again.methods, report.methods)
    assert len(result.study.openings) == 1


def test_mining_leaves_the_holdout_sealed_and_a_changed_pool_is_a_second_opening(panel, tmp_path):
    first = mine(panel, tmp_path, llm="genetic", trials=24)
    assert first.study.openings.empty
    first.report()
    second = mine(panel, tmp_path, llm="genetic", trials=24, pool_size=1)
    assert not (tmp_path / "report.csv").exists()
    assert [path.stem for path in (tmp_path / "alphas").iterdir()] == list(second.pool) != list(first.pool)
    with pytest.warns(qg.QuantgenWarning, match="Opening 2"):
        assert "seen before" in repr(second.report())


def test_a_refit_that_differs_by_rounding_is_no_new_opening_and_another_model_is(panel, tmp_path):
    def report_after_scaling(factor):
        stored = json.loads((tmp_path / "report.json").read_text())
        stored["scores"] = [score * factor for score in stored["scores"]]
        (tmp_path / "report.json").write_text(json.dumps(stored))
        mine(panel, tmp_path, llm="genetic", trials=24).report()

    (first := mine(panel, tmp_path, llm="genetic", trials=24)).report()
    report_after_scaling(1 + 1e-6)
    assert len(first.study.openings) == 1
    with pytest.warns(qg.QuantgenWarning, match="Opening 2"):
        report_after_scaling(1.01)


def test_alphas_export_as_text_that_formula_loads(panel, result, folder):
    table = pd.read_csv(folder / "alphas.csv", index_col="name")
    for name, alpha in result.pool.items():
        text = (folder / "alphas" / f"{name}.txt").read_text()
        assert "# Stocks that score well rise." in text
        assert set(result.trials.loc[name, "parents"].split()) <= set(alpha.lineage)
        for form in (text, table.loc[name, "formula"]):
            pd.testing.assert_frame_equal(qg.Formula(form)(panel), alpha(panel))
        assert "in sample" in qg.evaluate(alpha, panel).summary()["notes"]


@pytest.mark.parametrize("combiner", ["ridge", qg.models.XGBoost(trees=20, horizon=9)], ids=["ridge", "xgboost"])
def test_the_combined_signal_is_saved_backtests_and_knows_its_dates(panel, tmp_path, combiner):
    result = mine(panel, tmp_path, llm="genetic", trials=24, combiner=combiner, horizon=2)
    loaded = qg.models.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded(panel), result.signal(panel))
    assert (loaded.horizon, loaded.trained_until) == (2, pd.Timestamp("2016-02-29"))
    strategy = qg.Strategy(loaded, qg.LongShort(0.2))
    assert qg.backtest(strategy, panel).equity.index[0] == loaded.trained_until
    later = qg.backtest(strategy, panel, start=HOLDOUT)
    assert "in sample" not in repr(later)
    assert later.summary()["total_return"] > 0


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ModelError("The endpoint is dead.")], ids=["ctrl-c", "dead"])
def test_a_stopped_run_keeps_what_it_found_and_resumes_without_repeating_a_call(panel, result, folder, tmp_path, error):
    first, second = Script(failing(author(panel), 21, error)), Script(author(panel))
    with pytest.raises(type(error)):
        mine(panel, tmp_path, llm=first, trials=48)
    kept = pd.read_csv(tmp_path / "trials.csv")
    assert len(kept) == (21 if isinstance(error, ModelError) else 16)
    assert (tmp_path / "alphas.csv").exists() is isinstance(error, ModelError)

    resumed = mine(panel, tmp_path, llm=second, trials=48)
    assert first.requests
    assert [request for request in second.requests if request in first.requests] == []
    assert files(tmp_path) == files(folder)
    assert len(resumed.study) == 48


def test_a_replay_that_stops_early_does_not_shorten_the_files(panel, tmp_path):
    mine(panel, tmp_path, llm=Script(author(panel)), trials=24)
    before = files(tmp_path)
    with pytest.raises(ModelError, match="no key") as raised:
        mine(panel, tmp_path, llm=failing(None, 0, ModelError("There is no key.")), trials=24)
    assert "24 candidates are kept" in raised.value.__notes__[0]
    assert files(tmp_path) == before


def test_a_cap_ends_the_run_with_what_it_has_and_a_larger_budget_goes_on_from_there(panel, tmp_path):
    first, second = Script(author(panel)), Script(author(panel))
    with pytest.warns(qg.QuantgenWarning, match="cap of 30 calls"):
        capped = mine(panel, tmp_path, llm=first, trials=48, max_calls=30)
    assert len(first.requests) == capped.summary()["calls"] == 30
    longer = mine(panel, tmp_path, llm=second, trials=150, plateaus=0)
    assert longer.summary()["calls"] == 30 + len(second.requests)
    assert longer.trials.index[: len(capped.trials)].equals(capped.trials.index)


def test_a_folder_refuses_another_run(panel, result, folder):
    for changes, words in [
        ({"seed": 1}, "seed 0, and this one has 1"),
        ({"holdout": "2016-04-01"}, "holdout 2016-03-01"),
    ]:
        with pytest.raises(qg.QuantgenError, match=words):
            mine(panel, folder, llm="random", **changes)
    with pytest.raises(qg.QuantgenError, match="other prices"):
        mine(market(seed=5), folder, llm="random")
    assert json.loads((folder / "run.json").read_text())["candidates"] == 48


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"holdout": "2015-02-01"}, "20 bars before the holdout"),
        ({"holdout": "1999"}, "0 bars before the holdout"),
        ({"holdout": "2016-08-11"}, "holdout has only 2 bars"),
        ({"holdout": "soon"}, "soon"),
        ({"validation": "2016-06-01"}, "0 to validate on"),
        ({"trials": 0}, "trials must be"),
        ({"horizon": 0}, "horizon must be"),
        ({"combiner": "lasso"}, "ridge, xgboost"),
        ({"combiner": qg.models.Ridge}, "such as qg.models.Ridge()"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options_are_refused_before_anything_is_written(panel, tmp_path, options, words):
    with pytest.raises(qg.QuantgenError, match=words):
        mine(panel, tmp_path / "run", llm="random", **options)
    assert not (tmp_path / "run").exists()


def test_too_few_symbols_and_known_alphas_that_saw_the_holdout_are_refused(panel, tmp_path):
    with pytest.raises(qg.QuantgenError, match="at least 3"):
        mine(panel.select(panel.symbols[:2]), tmp_path, llm="random")
    with pytest.raises(qg.QuantgenError, match="was fitted up to"):
        mine(panel, tmp_path, llm="random", known=qg.models.Ridge(features=["returns"]).fit(panel))


def test_a_known_alpha_counts_though_a_candidate_has_its_name(panel, tmp_path):
    script = Script(["Name: mine\nalpha = signal", "Name: near\nalpha = rank(signal) + 2 * rank(ts_skew(volume, 5))"])
    result = mine(panel, tmp_path, llm=script, trials=2, known={"mine_1": "ts_skew(volume, 5)"})
    assert result.trials["rank_ic"].gt(0.03).all()
    assert result.correlations.index.tolist() == ["mine_1", "your mine_1"]
    assert abs(result.correlations.iloc[0, 1]) < 0.1


@pytest.mark.parametrize("name", ["holdout.csv", "report.csv", f"model/{MANIFEST}"])
def test_a_users_own_file_in_the_folder_is_not_lost(panel, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(qg.QuantgenError, match="is not from mining"):
        mine(panel, tmp_path, llm="random", trials=2)
    assert (tmp_path / name).read_text() == "mine"


def test_a_signal_that_reverses_in_the_holdout_is_said_to(panel, tmp_path):
    turned = panel.assign(turned=panel["signal"].mul(np.where(panel.dates < HOLDOUT, 1, -1), axis=0))
    report = mine(turned, tmp_path, llm=Script(["turned"]), trials=1).report()
    assert "which is significantly below zero" in report.verdict
    assert not report.methods.loc["script", "significant"]


def test_a_models_words_stay_text_in_charts_pages_and_files(panel, tmp_path):
    reply = 'Idea: =HYPERLINK("x") <img src=x> %{y}\nName: ../<b>up</b>\nalpha = signal'
    result = mine(panel, tmp_path, llm=Script([reply]), trials=1)
    assert [path.name for path in (tmp_path / "alphas").iterdir()] == ["b_up_b_1.txt"]
    assert pd.read_csv(tmp_path / "trials.csv")["rationale"][0].startswith("'=")
    for figure in (result.plot(), result.plot_lineage("b_up_b_1")):
        hover = "".join(text for trace in figure.data for text in trace.hovertext or ())
        assert "&lt;img src=x&gt; %&#123;y}" in hover
    with pytest.raises(qg.QuantgenError, match="Did you mean 'b_up_b_1'"):
        result.plot_lineage("b_up_b")
