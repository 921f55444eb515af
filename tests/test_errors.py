import os
import subprocess
import sys

import pytest

import quantgen as qg
from quantgen.errors import check_number, listing
from tests.mistakes import MISTAKES, PRELUDE


@pytest.mark.parametrize(
    "value", [True, "3", None, float("nan"), float("inf"), pytest.param(10**400, id="huge"), 0, 11]
)
def test_only_numbers_within_the_bounds_pass(value):
    with pytest.raises(qg.QuantgenError, match="size must be a finite number above 0 and at most 10, not"):
        check_number("size", value, above=0, at_most=10)


def test_a_long_list_is_cut_short():
    assert listing(range(8), 3) == "0, 1, 2 and 5 more"


def test_a_warning_points_at_the_users_line():
    with pytest.warns(qg.QuantgenWarning) as caught:
        qg.Market("cn").sessions("2100-01-01", "2100-01-08")
    assert caught[0].filename == __file__


def traceback_of(program, folder, **variables):
    (folder / "prices.csv").touch()
    (folder / "mine.py").write_text(f"{PRELUDE}\n{program}\n")
    run = subprocess.run([sys.executable, "mine.py"], cwd=folder, capture_output=True, env=os.environ | variables)
    assert run.returncode == 1
    return run.stderr.decode()


@pytest.mark.parametrize(("mistake", "words"), MISTAKES.items())
def test_a_scripts_mistake_takes_ten_lines_at_most(mistake, words, tmp_path):
    shown = traceback_of(mistake, tmp_path)
    assert len(shown.splitlines()) <= 10 and words in shown
    assert shown.count('File "') == 1 and 'mine.py", line 3' in shown


def test_the_users_own_frames_stay_and_the_whole_can_be_had(tmp_path):
    program = 'def own(seen):\n    return seen["Closing"]\nqg.sweep(lambda k: own, panel, {"k": [1]})'
    shown = traceback_of(program, tmp_path)
    assert shown.count('File "') == 2 and "in own" in shown and "At the grid point" in shown
    assert "sweeps.py" in traceback_of(program, tmp_path, QUANTGEN_TRACEBACK="1")


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("prices/APPL.csv", "prices. Did you mean 'AAPL.csv'?"),
        ("prcies/*.csv", "work. Did you mean 'prices' for 'prcies'?"),
        ("prices/*.parquet", "prices. It holds AAPL.csv."),
        ("data/all.csv", "work. Did you mean '../data/all.csv'?"),
    ],
)
def test_a_missing_file_says_where_it_was_looked_for(source, hint, tmp_path, monkeypatch):
    for file in ("work/prices/AAPL.csv", "data/all.csv"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    monkeypatch.chdir(tmp_path / "work")
    with pytest.raises(qg.QuantgenError) as caught:
        qg.load(source)
    assert f"Looked in {tmp_path}" in str(caught.value) and str(caught.value).endswith(hint)
