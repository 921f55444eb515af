import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import quantgen as qg
from quantgen import Study
from quantgen.errors import DataError

PRELUDE = """
import os, signal, sys
import quantgen as qg
from quantgen import Study
panel = qg.datasets.simulate(symbols=12, days=300)
"""


def start(code, *arguments):
    command = [sys.executable, "-c", PRELUDE + code, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def means(windows):
    return [f"ts_mean(returns, {window})" for window in windows]


@pytest.fixture(scope="module")
def panel():
    return qg.datasets.simulate(symbols=12, days=300)


@pytest.fixture
def path(tmp_path, panel):
    study = Study(tmp_path / "new folder" / "a?b#c%20.db", holdout="2016-01-01")
    study.score(means(range(1, 41)), panel)
    return study.path


def edit(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def test_processes_create_and_write_one_file_together(tmp_path):
    code = """
print(flush=True)
sys.stdin.read()
study = Study(sys.argv[1], holdout="2016-01-01")
for window in range(int(sys.argv[2]), int(sys.argv[2]) + 30):
    study.score(f"ts_mean(returns, {window})", panel)
"""
    writers = [start(code, tmp_path / "s.db", first) for first in (1, 11, 21)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    board = Study(tmp_path / "s.db").leaderboard()
    assert sorted(board["name"]) == sorted(means(range(1, 51)))
    assert set(board["trials"]) == {50}


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs kill -9")
def test_a_kill_in_mid_write_loses_only_that_write(path, panel):
    # So many rows that SQLite has begun to overwrite the file itself.
    code = """
file = Study(sys.argv[1]).database
group = file.groups()[1]
def trials(model):
    yield from (model._replace(outcome=str(number)) for number in range(10_000))
    os.kill(os.getpid(), signal.SIGKILL)
file.add(group, trials(file.entries(group)[0].trial))
"""
    before, size = Study(path).leaderboard(), path.stat().st_size
    with start(code, path) as writer:
        assert writer.wait() == -signal.SIGKILL
    assert path.stat().st_size > size
    study = Study(path)
    assert study.leaderboard().equals(before)
    assert study.score(means(range(1, 46)), panel)["trial"].tolist() == list(range(1, 46))


def test_an_interrupt_keeps_what_was_scored(path, panel, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "1")

    def interrupt(panel):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Study(path).score([*means([50, 51, 52]), interrupt], panel)
    assert len(Study(path)) == 43


def test_the_holdout_is_kept_and_cannot_move(path, tmp_path):
    assert str(Study(path).holdout.date()) == str(Study(path, holdout="2016").holdout.date()) == "2016-01-01"
    with pytest.raises(qg.QuantgenError, match="holdout from 2016-01-01, and holdout=2016-02-01"):
        Study(path, holdout="2016-02-01")
    with pytest.raises(qg.QuantgenError, match="no holdout"):
        Study(Study(tmp_path / "open.db").path, holdout="2016-02-01")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("date,close\n" * 50), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8192] + b"\xff" * 8192), "damaged"),
        (lambda path: edit(path, "DROP TABLE trials"), "damaged"),
        (lambda path: edit(path, "DELETE FROM study"), "damaged"),
        (lambda path: edit(path, "UPDATE trials SET blocks = x'00' WHERE id = 3"), "damaged"),
        (lambda path: edit(path, "PRAGMA user_version = 4"), "format version 4.*Upgrade"),
        (lambda path: edit(path, "PRAGMA application_id = 0"), "not a quantgen study"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_by_name_and_left_alone(path, spoil, message):
    spoil(path)
    content = path.read_bytes()
    with pytest.raises(DataError, match=message) as refusal:
        Study(path).leaderboard()
    assert str(path) in str(refusal.value)
    assert path.read_bytes() == content


def test_a_deleted_file_is_not_silently_begun_again(path, panel):
    study = Study(path)
    path.unlink()
    with pytest.raises(qg.QuantgenError, match="Cannot use the study"):
        study.score("returns", panel)
    with pytest.raises(qg.QuantgenError, match="Cannot use the study"):
        Study(path.parent)
