"""`quantgen mine`, with its model behind a loopback endpoint."""

import json
import os
import subprocess
import sys
import threading

import pandas as pd
import pytest

import quantgen as qg
from quantgen.cli import main
from tests.llm.test_endpoint import KEY, completion, error, hang, keyless, server, waits  # noqa: F401
from tests.mining.scripts import HOLDOUT, Script, author, market

pytestmark = pytest.mark.filterwarnings("always::quantgen.errors.QuantgenWarning")
PANEL = market(signal=0.15)


@pytest.fixture
def endpoint(server):  # noqa: F811
    script = Script(author(PANEL))
    server.usual = lambda call: completion(script.answer(qg.llm.Request(call.body["messages"])))
    return server


@pytest.fixture
def arguments(tmp_path):
    bars = pd.concat({name: PANEL[name].stack() for name in PANEL.fields[:6]}, axis=1)
    bars.reset_index().to_parquet(tmp_path / "bars.parquet")
    PANEL.sectors.to_csv(tmp_path / "sectors.csv")
    data = ["--data", tmp_path / "bars.parquet", "--sectors", tmp_path / "sectors.csv"]
    return ["mine", *map(str, [*data, "--holdout", HOLDOUT, "--trials", 24, "--out", tmp_path / "out"])]


@pytest.fixture
def paper(arguments):
    """The search in which the model writes every candidate."""
    arguments += ["--fitness", "paper"]


@pytest.fixture
def command(arguments, capsys):
    def run(*more):
        with pytest.raises(SystemExit) as exit_:
            main([*arguments, *map(str, more)])
        return exit_.value.code, capsys.readouterr()

    return run


@pytest.mark.usefixtures("paper")
def test_it_mines_through_faults_reports_and_replays_offline(command, endpoint, tmp_path):
    endpoint.script += [error(429), error(500), (200, b"{not json")]
    code, printed = command("--llm", f"tiny@{endpoint.url}#TEST_KEY")
    assert code == 0, printed.err
    assert all(words in printed.out for words in ("24 candidates", "Alpha158", "Opening 1", "training cut-off"))
    trials, alphas = (pd.read_csv(tmp_path / "out" / f"{name}.csv") for name in ("trials", "alphas"))
    assert len(trials) == 24 > len(alphas) > 0
    assert all(qg.Formula(text).fields for text in (*trials["formula"], *alphas["formula"]))
    assert not any(KEY.encode() in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())

    calls = len(endpoint.calls)
    recalled = printed.out.replace("Opening 1", "Read from the stored report, with no new opening. It was opening 1")
    assert command("--llm", "replay")[1].out == recalled != printed.out
    assert len(endpoint.calls) == calls


@pytest.mark.usefixtures("paper")
def test_a_wrong_key_stops_with_a_clear_message_and_keeps_what_was_found(command, endpoint, tmp_path):
    endpoint.script, endpoint.usual = [endpoint.usual] * 25, error(401, f"Incorrect API key {KEY}")
    code, printed = command("--llm", f"tiny@{endpoint.url}#TEST_KEY")
    kept = len(pd.read_csv(tmp_path / "out" / "trials.csv"))
    assert (code, kept >= 8) == (2, True)
    assert "TEST_KEY" in printed.err
    assert f"{kept} candidates are kept" in printed.err
    assert KEY not in printed.err
    assert qg.Study(tmp_path / "out" / "study.db").openings.empty


@pytest.mark.usefixtures("paper")
def test_a_killed_run_resumes_without_repeating_an_answered_call(command, arguments, endpoint, tmp_path):
    usual, stuck = endpoint.usual, threading.Event()
    endpoint.script = [*[usual] * 25, lambda call: stuck.set() or hang(call)]
    llm = ["--llm", f"tiny@{endpoint.url}", "--no-report"]
    serial = os.environ | {"QUANTGEN_LLM_CONCURRENCY": "1"}
    with subprocess.Popen([sys.executable, "-m", "quantgen", *arguments, *llm], env=serial) as child:
        assert stuck.wait(300)
        child.kill()
    recorded = (tmp_path / "out" / "calls.jsonl").read_text().count("\n") - 1
    answered = [json.dumps(call.body) for call in endpoint.calls[:recorded]]
    assert recorded >= 24
    assert len(pd.read_csv(tmp_path / "out" / "trials.csv")) >= 8

    assert command(*llm)[0] == 0
    assert not set(answered) & {json.dumps(call.body) for call in endpoint.calls[26:]}
    assert len(pd.read_csv(tmp_path / "out" / "trials.csv")) == 24


@pytest.mark.usefixtures("paper")
def test_a_cap_leaves_the_holdout_sealed(command, endpoint, tmp_path):
    code, printed = command("--llm", f"tiny@{endpoint.url}", "--max-calls", 20)
    assert (code, len(endpoint.calls)) == (0, 20)
    assert "stays sealed" in printed.out
    assert qg.Study(tmp_path / "out" / "study.db").openings.empty


def test_an_empty_pool_leaves_its_files_and_the_holdout_sealed(command, endpoint, tmp_path):
    endpoint.usual = lambda call: completion("I have no idea.")
    code, printed = command("--llm", f"tiny@{endpoint.url}", "--trials", 3)
    assert (code, "stays sealed" in printed.out) == (0, True)
    assert [len(pd.read_csv(tmp_path / "out" / name)["formula"]) for name in ("trials.csv", "alphas.csv")] == [3, 0]
    assert qg.Study(tmp_path / "out" / "study.db").openings.empty


@pytest.mark.usefixtures("paper")
def test_known_alphas_that_were_chosen_on_the_holdout_are_refused(command, tmp_path):
    assert command("--llm", "genetic", "--no-report", "--holdout", "2016-06-01")[0] == 0
    code, printed = command("--llm", "genetic", "--known", tmp_path / "out" / "alphas", "--out", tmp_path / "next")
    assert (code, "was fitted up to 2016-05-31" in printed.err) == (2, True)


@pytest.mark.usefixtures("paper")
def test_an_earlier_runs_alphas_can_be_known(command, tmp_path):
    assert command("--llm", "genetic", "--no-report")[0] == 0
    known = ["--known", tmp_path / "out" / "alphas", "--known", "-returns"]
    assert command("--llm", "genetic", "--no-report", *known, "--out", tmp_path / "next")[0] == 0
    first, second = (set(pd.read_csv(tmp_path / name / "alphas.csv")["formula"]) for name in ("out", "next"))
    assert first
    assert not first & second


def test_the_combined_signal_feeds_the_daily_job(command, tmp_path, capsys):
    assert command("--llm", "genetic", "--no-report")[0] == 0
    strategy = tmp_path / "mined.py"
    model = "qg.models.load(Path(__file__).parent / 'out/model')"
    strategy.write_text(f"from pathlib import Path\nimport quantgen as qg\nstrategy = qg.Strategy({model}, qg.TopK(5))")
    data = ["--data", tmp_path / "bars.parquet", "--sectors", tmp_path / "sectors.csv", "--market", "us"]
    day = ["--cash", 1e6, "--asof", "2016-08-10", "--out", tmp_path / "orders"]
    with pytest.raises(SystemExit) as exit_:
        main(["signal", *map(str, [strategy, *data, *day])])
    assert exit_.value.code == 0, capsys.readouterr().err
    best = qg.models.load(tmp_path / "out" / "model")(PANEL).loc["2016-08-10"].nlargest(5).index
    assert set(pd.read_csv(next((tmp_path / "orders").rglob("orders.csv")))["symbol"]) == set(best)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--holdout", "2031-01-01"], "--no-report"),
        (["--known", "missing.txt"], "--known missing.txt"),
        (["--llm", "no such model"], "is not a folder, or the name of a model"),
    ],
    ids=["holdout", "known", "llm"],
)
def test_a_bad_option_is_one_message(command, more, words):
    code, printed = command(*more)
    assert code == 2
    assert words in printed.err


def test_a_servers_own_options_reach_it(command, endpoint):
    name = f"tiny@{endpoint.url}"
    code, printed = command("--llm", name, "--llm-options", '{"reasoning_effort": "low"}', "--trials", 8, "--no-report")
    assert code == 0, printed.err
    assert {call.body["reasoning_effort"] for call in endpoint.calls} == {"low"}
    for llm, options, message in [(name, "effort=low", "must be JSON"), ("genetic", "{}", "for a server")]:
        code, printed = command("--llm", llm, "--llm-options", options)
        assert (code, message in printed.err) == (2, True)


def test_a_base_and_a_library_are_given_as_options(command, tmp_path):
    options = ["--base", "Alpha158", "--base", "ts_skew(volume, 5)", "--library", tmp_path / "library", "--no-report"]
    code, printed = command(*options, "--trials", 100)
    assert code == 0, printed.err
    features, library = qg.models.load(tmp_path / "out" / "model").features, qg.mining.Library(tmp_path / "library")
    assert list(features)[157:] == ["VSUMD60", "ts_skew(volume, 5)", *library.alphas]
    assert len(library)
