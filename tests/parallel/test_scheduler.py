"""`--scheduler` on the commands, against a real scheduler on loopback."""

import json
import pickle
import socket
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client

import quantgen as qg
from quantgen.cli import main

pytestmark = [pytest.mark.xdist_group("cluster"), pytest.mark.filterwarnings("always::quantgen.errors.QuantgenWarning")]
PANEL = qg.datasets.simulate(symbols=20, days=500, signal=0.2)
STRATEGY = """
import os, signal
from pathlib import Path
import quantgen as qg

COMMAND, FOLDER = os.getpid(), Path.cwd()

def trend(panel):
    if os.getpid() != COMMAND:
        (FOLDER / f"worked-{os.getpid()}").touch()
        if len(panel.dates) > 300 and (FOLDER / "kill").exists():
            (FOLDER / "kill").rename(FOLDER / "killed")
            os.kill(os.getpid(), signal.SIGKILL)
    return panel["close"].pct_change(5)

def part(train):
    model = qg.models.Ridge(features=["signal", trend])
    return qg.Strategy(qg.WalkForward(model, train=train, retrain="3m"), qg.LongShort(0.2))
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line on bars.parquet, and returns its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    bars = pd.concat({name: PANEL[name].stack() for name in PANEL.fields[:6]}, axis=1)
    bars.reset_index().to_parquet("bars.parquet")
    Path("one.py").write_text(f"{STRATEGY}\nstrategy = part('6m')")
    Path("two.py").write_text(f"{STRATEGY}\nstrategy = qg.Blend([(part('6m'), 0.5), (part('9m'), 0.5)])")

    def run(line):
        with pytest.raises(SystemExit) as exit_:
            main([*line.split(), "--data", "bars.parquet", "--market", "24/5"])
        return exit_.value.code, capsys.readouterr()

    return run


@pytest.fixture
def copies(monkeypatch):
    """Returns a function that counts how often the panel's first closes have left for the scheduler."""
    sent, closes = [], PANEL.array("close")[:50].tobytes()

    def watched(method):
        return lambda client, *given, **options: sent.append(pickle.dumps(given)) or method(client, *given, **options)

    for name in ("register_plugin", "submit"):
        monkeypatch.setattr(Client, name, watched(getattr(Client, name)))
    return lambda: sum(each.count(closes) for each in sent)


def both_ways(command, line, client):
    """What it printed with the cluster and without, but for the folders' names."""
    outcomes = command(f"{line} there --scheduler {client.scheduler.address}"), command(f"{line} here")
    assert [code for code, _ in outcomes] == [0, 0], outcomes
    return outcomes[0][1].out.replace("there", "here"), outcomes[1][1].out.replace("there", "here")


def assert_same_files(*names):
    for name in names:
        assert Path("there", name).read_bytes() == Path("here", name).read_bytes(), name


def test_a_backtest_outlives_a_worker_and_sends_its_panel_once(command, client, copies):
    Path("kill").touch()
    remote, local = both_ways(command, "backtest two.py --out", client)
    assert remote == local and Path("killed").exists() and len([*Path().glob("worked-*")]) > 1
    assert_same_files("equity.csv", "fills.csv")
    assert copies() == 1

    client.wait_for_workers(2, timeout=120)
    deadline = time.monotonic() + 120
    while any(name.startswith("quantgen") for name in client.cluster.scheduler.worker_plugins):
        assert time.monotonic() < deadline, "The panel was never freed."
        time.sleep(0.02)


def test_mining_and_its_controls_share_one_copy(command, client, copies):
    remote, local = both_ways(
        command, "mine --holdout 2016-09-01 --trials 48 --base returns --llm genetic --out", client
    )
    assert remote == local
    assert_same_files("trials.csv", "alphas.csv", "report.csv", "controls/random.csv")
    assert copies() == 2  # the panel and the races' stretch of it, for all three searches


def test_the_daily_job_and_its_reconciliation(command, client):
    for day in PANEL.dates[-2:]:
        line = f"signal one.py --paper --cash 1e6 --asof {day:%Y-%m-%d} --no-check --out"
        remote, local = map(json.loads, both_ways(command, line, client))
        assert remote == local
    for worked in [*Path().glob("worked-*")] or pytest.fail("No worker fitted the fold."):
        worked.unlink()
    remote, local = both_ways(command, "reconcile one.py --no-check --runs", client)
    assert remote == local and any(Path().glob("worked-*"))


def test_a_backtest_says_when_it_had_no_use_for_the_cluster(command, client):
    code, printed = command(f"backtest --formula signal --out out --scheduler {client.scheduler.address[6:]}")
    assert code == 0 and "The cluster had nothing to do" in printed.err


@pytest.mark.parametrize("address", ["8786", "127.0.0.1", "http://127.0.0.1:8787", "127.0.0.1:port", "tcp://[::1"])
def test_what_is_no_address_is_refused(command, address):
    code, printed = command(f"backtest one.py --out out --scheduler {address}")
    assert code == 2 and f"is like tcp://127.0.0.1:8786, not {address!r}" in printed.err


@pytest.mark.parametrize("listens", [False, True])
def test_a_port_without_a_scheduler_is_refused(command, listens, monkeypatch):
    monkeypatch.setattr("quantgen.parallel.connection._SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        code, printed = command(f"signal one.py --cash 1 --out out --scheduler 127.0.0.1:{ours.getsockname()[1]}")
    assert code == 2 and "No Dask scheduler answers at 127.0.0.1:" in printed.err
    assert json.loads(printed.out)["status"] == "refused" and not Path("out").exists()


def test_without_dask_it_names_the_extra(command, client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "distributed", None)
        code, printed = command(f"mine --holdout 2016-09-01 --out out --scheduler {client.scheduler.address}")
    assert code == 2 and 'pip install ".[cluster]"' in printed.err


def test_a_workers_address_is_refused(command, client):
    code, printed = command(f"backtest one.py --out out --scheduler {min(client.nthreads())}")
    assert code == 2 and "it is a Worker" in printed.err
