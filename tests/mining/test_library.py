import json
import shutil

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from tests.mining.scripts import HOLDOUT, Script, market, mine, mine_gain


@pytest.fixture(scope="module")
def panel():
    """`signal` goes on predicting, and `faded` stops where the holdout starts."""
    panel = market(signal=0.15)
    later = (panel["open"].shift(-2) / panel["open"].shift(-1) - 1).fillna(0)
    noise = np.random.default_rng(11).normal(0, later.std(axis=None), panel.shape)
    return panel.assign(faded=noise + 0.15 * later.mul(panel.dates < "2016-02-24", axis=0))


def run(panel, root, name, programs, **options):
    replies = [f"Idea: =It <b>works</b>.\nName: idea\n{text}" for text in programs]
    return mine_gain(panel, root / name, llm=Script(replies), trials=len(replies), library=root / "library", **options)


@pytest.fixture
def library(panel, tmp_path):
    run(panel, tmp_path, "first", ["signal"])
    run(panel, tmp_path, "second", ["faded", "signal + 0.1 * returns"])
    return qg.mining.Library(tmp_path / "library")


def test_a_later_run_builds_on_the_library_and_adds_only_what_it_lacks(library, panel, tmp_path):
    table = library.summary()
    assert table["formula"].to_dict() == {"idea_1": "alpha = signal", "idea_1_2": "alpha = faded"}
    assert table[["rationale", "found"]].drop_duplicates().to_numpy().tolist() == [["=It <b>works</b>.", "2016-02-29"]]
    assert table["gain"].gt(0.1).all()
    assert "&lt;b&gt;" in library._repr_html_()
    assert "in sample" in qg.evaluate(library.alphas["idea_1"], panel).summary()["notes"]
    features = qg.models.load(tmp_path / "second" / "model").features
    assert [each.fields for each in features.values()][2:] == [("signal",), ("faded",)]


def test_a_run_resumes_from_the_library_that_it_began_with(library, panel, tmp_path):
    assert run(panel, tmp_path, "first", ["signal"]).alphas["formula"].tolist() == ["alpha = signal"]
    assert len(library) == 2


def test_alphas_from_a_runs_holdout_or_of_other_fields_stay_out_of_its_base(library, panel, tmp_path):
    assert len(run(panel, tmp_path, "earlier", ["returns"], holdout="2016-02-01").base.features) == 2
    assert len(run(market(signal=0.15), tmp_path, "other", ["returns"]).base.features) == 3


def test_decay_is_on_later_dates_alone_and_is_logged_as_one_opening(library, panel, tmp_path):
    assert library.decay(panel.until("2016-02-29")).verdict.startswith("No alpha could be tested")
    assert qg.Study(tmp_path / "first" / "study.db").openings.empty
    decay = library.decay(panel)
    assert decay.daily.index[0] == pd.Timestamp(HOLDOUT)
    plain = [qg.alpha.rank_ic(name, panel, start=HOLDOUT).mean() for name in ("signal", "faded")]
    assert decay.alphas["later_gain"].tolist() == pytest.approx(plain, abs=0.01)
    assert decay.alphas["retained"].iloc[0] > 0.5 > 0.2 > decay.alphas["retained"].iloc[1]
    assert "1 clearly still add and 0 clearly harm" in decay.verdict
    assert decay.summary()[2016].tolist() == pytest.approx(decay.alphas["later_gain"].tolist())
    assert len(library.decay(panel).plot().data) == 4
    assert len(qg.Study(tmp_path / "first" / "study.db").openings) == 1


def test_a_removed_alpha_stays_out_and_the_runs_that_began_with_it_resume(library, panel, tmp_path):
    library.remove("idea_1")
    run(panel, tmp_path, "first", ["signal"])
    second = run(panel, tmp_path, "second", ["faded", "signal + 0.1 * returns"])
    assert (list(library.alphas), len(second.base.features)) == (["idea_1_2"], 3)
    assert "chosen on the validation dates" in repr(second)


def test_an_extended_runs_alphas_are_tested_against_each_other(panel, tmp_path):
    panel = panel.assign(copy=panel["signal"] + np.random.default_rng(5).normal(size=panel.shape))
    run(panel, tmp_path, "run", ["copy"])
    run(panel, tmp_path, "run", ["signal", "signal"])
    library = qg.mining.Library(tmp_path / "library")
    copy, signal = library.decay(panel).alphas.itertuples()
    assert abs(copy.later_gain) < copy.margin < signal.later_gain


def test_decay_passes_over_alphas_whose_fields_the_panel_lacks(library):
    decay = library.decay(market(signal=0.15))
    assert decay.alphas["later_gain"].notna().tolist() == [True, False]
    assert "Not tested: idea_1_2" in repr(decay)


def test_it_outlasts_its_runs_and_a_move(library, panel, tmp_path):
    before = library.decay(panel).alphas
    shutil.rmtree(tmp_path / "first")
    moved = qg.mining.Library(shutil.move(library.path, tmp_path / "second" / "moved"))
    pd.testing.assert_frame_equal(moved.decay(panel).alphas, before)
    moved.remove("idea_1")
    assert list(moved.alphas) == ["idea_1_2"]
    with pytest.raises(qg.QuantgenError, match="Did you mean 'idea_1_2'"):
        moved.remove("idea_1")


@pytest.mark.parametrize("change", [{"gain": "high"}, {"base": "../first/model"}, {"text": "close +"}, {"more": 1}])
def test_a_damaged_file_is_named_and_left_as_it_is(panel, tmp_path, change):
    result, path = run(panel, tmp_path, "first", ["signal"]), tmp_path / "library" / "library.json"
    stored = json.loads(path.read_text())
    path.write_text(text := json.dumps(stored | {"alphas": [stored["alphas"][0] | change]}))
    with pytest.raises(qg.QuantgenError, match=r"library\.json is damaged"):
        qg.mining.Library(path.parent).add(result)
    assert path.read_text() == text


def test_what_it_cannot_take_is_refused(panel, tmp_path):
    library = qg.mining.Library(tmp_path / "library")
    assert (len(library), "0 alphas" in repr(library), library.path.exists()) == (0, True, False)
    for call, words in [
        (lambda: library.decay(panel), "has no alphas"),
        (lambda: library.add(["returns"]), "not a list"),
        (lambda: library.add(mine(panel, tmp_path / "paper", llm="random", trials=2)), "no gain for a library"),
        (lambda: qg.mining.Library(tmp_path / "paper" / "run.json"), "is a file"),
    ]:
        with pytest.raises(qg.QuantgenError, match=words):
            call()
