import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from quantgen import QuantgenWarning
from quantgen.data import Market, append, datasets, load, revisions, store_bars
from quantgen.data.store import read_store
from quantgen.errors import DataError, InputError
from tests.data.samples import DAYS, append_faulty, assert_same_panel, assert_values, bars, closes, load_faulty, write

NAN = np.nan


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_append_after_a_suspension_and_again(store):
    append(store, closes(A=[10, 11], B=[20, 21]))
    later = closes(2, A=[NAN, NAN, 9], B=[22, 23, 24])
    assert append_faulty(store, later).added == 4
    assert_values(load_faulty(store)["close"].T, [[10, 11, NAN, NAN, 9], [20, 21, 22, 23, 24]])
    before = contents(store)
    assert append_faulty(store, later).added == 0
    assert contents(store) == before


def test_tickers_stay_text(store):
    append_faulty(store, closes(**{"NA": [5], "000001": [12], "1": [7], "NULL": [3], "XYZ": [NAN]}))
    assert load_faulty(store)["close"].iloc[0].fillna(-1).to_dict() == {
        "NA": 5,
        "000001": 12,
        "1": 7,
        "NULL": 3,
        "XYZ": -1,
    }


def test_all_that_is_attached_is_kept(store):
    prices = closes(A=[90, 93, 31, 32], B=[5, 6, 5, NAN])
    attached = {
        "market": Market("cn", lot_size=200, holidays=["2030-01-02"]),
        "sectors": {"A": "Oil", "B": "NA"},
        "universe": pd.DataFrame({"date": DAYS[[0, 2]], "symbol": ["A", "B"]}),
        "actions": pd.DataFrame({"date": DAYS[[2, 3]], "symbol": ["A", "B"], "split": [3, 1], "dlret": [NAN, -0.3]}),
        "fundamentals": pd.DataFrame({"published": DAYS[[0, 1]], "symbol": "A", "eps": [1.0, 2.0], "sales": [3, NAN]}),
        "references": closes(VIX=[20, 21, 22, 23]),
    }
    append(store, prices[:2], **attached)
    append(store, prices[2:])
    assert_same_panel(load(store), load(prices, **attached))
    assert load(store).market == attached["market"]
    assert not load(store).rescaled
    assert append(store, prices, **attached).revision == 2
    report = append_faulty(store, fundamentals=attached["fundamentals"].assign(eps=[1.0, 2.5]))
    assert report.revised.to_numpy().tolist() == [[DAYS[1], "A", "eps", 2.0, 2.5]]
    assert load(store)["eps"].iloc[-1, 0] == 2.5


def test_a_panel_can_be_stored(store):
    panel = datasets.simulate(symbols=3, days=20)
    append(store, panel)
    assert_same_panel(load(store), panel)
    assert (load(store).notes, load(store).rescaled) == (panel.notes, False)


def test_one_intraday_bar_joins_an_intraday_store(store):
    series = pd.Series([1, 1.1, 1.2], pd.date_range("2024-03-04 09:30", periods=3, freq="5min"), name="A")
    append(store, series[:2], market="us")
    append(store, series[2:])
    assert_same_panel(load(store), load(series, market="us"))


def test_revised_history_is_reported_and_logged(store):
    append(store, closes(A=[10, 11, 12]))
    with pytest.warns(QuantgenWarning, match=r"revised \(1\)"):
        report = append(store, closes(A=[NAN, 11.5, 12, 13]))
    assert_values(load(store)["close"], [10, 11.5, 12, 13])
    assert report.rebased.empty
    assert revisions(store).to_numpy().tolist() == [[2, DAYS[1], "A", "close", 11, 11.5]]


def test_a_notebook_shows_what_was_added_and_the_issues_and_text_stays_text(store):
    first = append(store, closes(**{"<i>": [10, 11, 12]}))._repr_html_()
    assert "3 new bars" in first and "<table" not in first
    with pytest.warns(QuantgenWarning):
        page = append(store, closes(**{"<i>": [NAN, 11.5, 12, 13]}))._repr_html_()
    assert "Revised: &lt;i&gt;" in page and "<td>close 11 is now 11.5</td>" in page and "<i>" not in page


@pytest.mark.parametrize("overlap", [1, 2, 4])
@pytest.mark.parametrize(("price_factor", "adjusted_factor"), [(1, 0.98), (0.5, 0.5), (0.5, None)])
def test_a_vendors_rebasing_is_carried_back(store, overlap, price_factor, adjusted_factor):
    close = np.array([100.0, 102, 101, 104, 103, 105])

    def download(start, stop, factor, adjusted):
        extra = {"adj_close": close[start:stop] * adjusted} if adjusted_factor else {}
        return bars(start, close=close[start:stop] * factor, volume=np.full(stop - start, 10 / factor), **extra)

    old, new = download(0, 4, 1, 1), download(4 - overlap, 6, price_factor, adjusted_factor)
    append(store, old)
    report = append(store, new)
    assert report.revised.empty
    assert_values(report.rebased, adjusted_factor or price_factor)
    assert_values(load(store)["close"], close)
    assert_values(load(store)["raw_close"][:4], close[:4])
    assert_values(load(store)["volume"][:4], [10] * 4)
    assert [append(store, again).revision for again in (new, old)] == [2, 2]


def test_rebasing_is_seen_through_rounding(store):
    close = np.array([10.13, 10.27, 10.41, 10.08, 10.55])
    append(store, closes(A=close[:4]))
    report = append(store, closes(1, A=(close[1:] * 0.97).round(2)))
    assert report.revised.empty
    np.testing.assert_allclose(load(store)["close"]["A"] * 0.97, close * 0.97, atol=0.006)


def test_adjusted_closes_without_overlap_are_flagged(store):
    append(store, bars(close=[10], adj_close=[10]))
    with pytest.warns(QuantgenWarning, match="no overlap"):
        append(store, bars(1, close=[10], adj_close=[10]))


def test_refusals_change_nothing(store, tmp_path):
    append(store, closes(A=[10, 11]), market="us")
    before = contents(store)
    hourly = pd.Series([1.0, 1.1], pd.date_range("2024-03-04 10:00", periods=2, freq="h"))
    for source, options, message in [
        (closes(A=[1]), {"market": "cn"}, "market us"),
        (hourly, {}, "daily bars or intraday"),
        (closes(A=[0.1]), {"returns": "fraction"}, "prices or returns"),
        (None, {"universe": pd.DataFrame({"date": DAYS[:1], "symbol": "Z"})}, "No member"),
    ]:
        with pytest.raises(DataError, match=message):
            append(store, source, **options)
    assert contents(store) == before
    with pytest.raises(InputError, match="not a store"):
        append(write(tmp_path, "mine", "papers/notes.txt").parent, closes(A=[1]))


def test_a_newer_or_damaged_store_is_refused(store):
    append(store, closes(A=[10, 11]))
    next(store.glob("bars-*")).write_bytes(b"PAR1")
    with pytest.raises(DataError, match="damaged"):
        load(store)
    manifest = store / "quantgen-store.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(DataError, match="version 99.*Upgrade"):
        load(store)


def test_a_users_price_limits_are_handed_back(store):
    market = Market("us", price_limit=lambda days, symbols: 0.1)
    append(store, closes(A=[10, 11]), market=market)
    with pytest.raises(DataError, match="market="):
        load(store)
    assert load(store, market=market).market is market


# Each append adds one symbol with its sector, so a store that has one without the other is torn.
WRITER = """
import itertools, os, signal, sys, time
import numpy as np, pandas as pd
from quantgen.data import append, load

def add(name):
    append(sys.argv[1], pd.DataFrame({name: [1.0, 1.1]}, pd.bdate_range("2024-03-04", periods=2)), sectors={name: "S"})

if sys.argv[2] != "killed":
    print("ready", flush=True)
    sys.stdin.read()
    for number in range(10):
        add(f"{sys.argv[2]}{number}")
    sys.exit()
add("S")
began = time.perf_counter()
add("T")
# A kill lands anywhere in the append after a child's first.
for turn, delay in enumerate(np.random.default_rng(0).uniform(0, 1.5 * (time.perf_counter() - began), 25)):
    ready, tell = os.pipe()
    child = os.fork()
    if not child:
        for number in itertools.count():
            add(f"{turn}-{number}")
            os.write(tell, b".")
    os.close(tell)
    done = os.read(ready, 1)
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    done += os.read(ready, 1000)
    panel = load(sys.argv[1])
    count = panel.symbols.str.startswith(f"{turn}-").sum()
    assert done and count in (len(done), len(done) + 1), (count, done)
    assert panel.sectors.notna().all() and (panel["close"].iloc[1] == 1.1).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_kill_9_leaves_the_old_store_or_the_new(store):
    subprocess.run([sys.executable, "-W", "ignore", "-c", WRITER, store, "killed"], check=True, timeout=300)
    append(store, closes(Z=[1, 1.1]))
    assert sorted(path.name.split("-")[0] for path in store.iterdir() if path.name != ".lock") == [
        "bars",
        "quantgen",
        "sectors",
        "symbols",
    ]


def test_appends_at_once_lose_nothing_and_readers_see_whole_stores(store):
    append(store, closes(S=[1, 1.1]), sectors={"S": "S"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, store, name], **pipes) for name in "AB"]
    assert [writer.stdout.readline().strip() for writer in writers] == [b"ready"] * 2
    for writer in writers:
        writer.stdin.close()
        writer.stdout.close()
    while any(writer.poll() is None for writer in writers):
        assert load(store).sectors.notna().all()
        time.sleep(0.05)
    assert [writer.returncode for writer in writers] == [0, 0]
    assert len(load(store).symbols) == 21


def test_a_misspelt_option_is_refused_with_the_nearest(store):
    with pytest.raises(InputError, match="no option markt=.*Did you mean 'market'.*date_format"):
        append(store, closes(A=[1, 1.1]), markt="us")
    assert not store.exists()


def small_parts(monkeypatch, days):
    monkeypatch.setattr(store_bars, "PART_CELLS", 0)
    monkeypatch.setattr(store_bars, "LEAST_DAYS", days)


@pytest.mark.parametrize("seed", range(3))
def test_a_store_in_many_parts_is_the_store_in_one(tmp_path, monkeypatch, seed):
    """A vendor restates its history at each dividend. One name pauses, one is listed late, and one has bare closes."""
    rng, days = np.random.default_rng(seed), pd.bdate_range("2024-01-01", periods=60, unit="us")
    close = pd.DataFrame(50 * np.exp(rng.normal(0, 0.01, (60, 5)).cumsum(axis=0)), days, list("ABCDE"))
    steps = pd.DataFrame(np.where(rng.random((60, 5)) < 0.06, 1.02, 1.0), days, close.columns)
    close.iloc[18:42, 1] = close.iloc[:25, 2] = NAN
    steps.iloc[15:48, 1] = steps.iloc[:26, 2] = steps.iloc[:33, 3] = 1.0
    total = close * steps.cumprod()

    def download(start, stop, today):
        adjusted = total / steps[:today].prod()
        adjusted["D"] *= NAN if today < 35 else 1
        return {"close": close[start:stop], "adj_close": adjusted[start:stop]}

    appends = [download(6, 20, 20), *(download(stop - 9, stop, stop) for stop in range(25, 61, 5))]
    appends += [download(0, 10, 20), download(20, 30, 30)]  # older downloads: an earlier start, and a repeat
    found = []
    for size in (100, 4):
        small_parts(monkeypatch, size)
        reports = [append_faulty(tmp_path / str(size), each) for each in appends]
        found.append((load_faulty(tmp_path / str(size)), [(each.added, len(each.rebased)) for each in reports]))
        assert revisions(tmp_path / str(size))["field"].eq("basis").all()
    assert found[0][1] == found[1][1]
    for panel, _ in found:
        assert_values(panel["close"], total / (total / close).bfill().iloc[0])
        assert_values(panel["raw_close"], close)


def with_stray_closes(days, stray):
    """All bars but the last, and the last. At the `stray` ones the close is a quarter above the range."""
    close = pd.DataFrame({"A": 100 + np.arange(days) / 10}, pd.bdate_range("2024-01-01", periods=days))
    level = close.mul(np.where(np.isin(np.arange(days), stray), 0.8, 1), axis=0)
    fields = {"close": close, "high": level * 1.01, "low": level * 0.99}
    return [{name: each[rows] for name, each in fields.items()} for rows in (slice(-1), slice(-1, None))]


def test_an_append_is_not_refused_for_what_only_the_latest_parts_would_be(store, monkeypatch):
    small_parts(monkeypatch, 30)
    history, today = with_stray_closes(301, range(275, 300))
    append_faulty(store, history)
    assert append_faulty(store, today).added == 1
    assert len(load_faulty(store).dates) == 301


def test_an_append_that_would_stop_the_whole_store_from_loading_is_refused(store, monkeypatch):
    small_parts(monkeypatch, 30)
    history, today = with_stray_closes(97, [*range(19), 96])
    append_faulty(store, history)
    before = contents(store)
    with pytest.raises(DataError, match="outside the bar's low and high on 20 bars"):
        append_faulty(store, today)
    ended = pd.DataFrame({"symbol": ["AA"], "start": ["2024-01-01"], "end": ["2024-01-10"]})
    with pytest.raises(DataError, match="No member of the universe has prices"):
        append_faulty(store, universe=ended)
    assert contents(store) == before


def test_a_store_that_does_not_fit_in_memory_is_judged_by_its_latest_parts(store, monkeypatch):
    small_parts(monkeypatch, 30)
    history, today = with_stray_closes(301, [300])
    append_faulty(store, history)
    monkeypatch.setattr("quantgen.data.memory._ALWAYS_FITS", 0)
    monkeypatch.setattr("quantgen.data.memory.available_bytes", lambda: 12_000)
    assert append_faulty(store, today).added == 1
    restated = {name: each[-40:] for name, each in with_stray_closes(301, range(301))[0].items()}
    with pytest.raises(DataError, match="outside the bar's low and high"):
        append_faulty(store, restated)


def test_an_append_opens_and_replaces_only_the_latest_parts_even_for_a_rebasing(store, monkeypatch):
    small_parts(monkeypatch, 3)
    close = np.arange(100.0, 118)
    append(store, bars(close=close[:17], adj_close=close[:17]))
    files = [store / part[0] for part in json.loads((store / "quantgen-store.json").read_text())["bars"]]
    early = {path: path.read_bytes() for path in files[:3]}
    for path in early:
        path.write_bytes(b"")
    assert_values(append(store, bars(14, close=close[14:], adj_close=close[14:] * 0.98)).rebased, 0.98)
    for path, content in early.items():
        path.write_bytes(content)
    assert_values(load(store)["close"], close)


def test_earlier_closes_join_an_adjusted_store_without_a_false_return(store):
    append(store, bars(2, close=[100, 101], adj_close=[80, 80.8]))
    append_faulty(store, bars(close=[98, 99]))
    assert_values(load(store)["close"], [98, 99, 100, 101])


def test_adjusted_closes_that_start_late_gain_no_false_return_from_an_append(store):
    append_faulty(store, bars(close=[98, 99, 100], adj_close=[NAN, 79.2, 80]))
    append_faulty(store, bars(2, close=[100, 101], adj_close=[80, 80.8]))
    assert_values(load_faulty(store)["close"], [98, 99, 100, 101])


@pytest.mark.parametrize("rows", [slice(9, 11), slice(15, 17)])
def test_bare_closes_in_a_hole_of_the_adjusted_ones_keep_the_factor_before_it(store, monkeypatch, rows):
    small_parts(monkeypatch, 3)
    close = np.arange(100.0, 118)
    append_faulty(store, bars(close=close, adj_close=close * np.r_[0.8, 0.8, [NAN] * 15, 0.88]))
    before = load_faulty(store)
    append_faulty(store, bars(rows.start, close=close[rows]))
    assert_values(load_faulty(store)["close"], before["close"].squeeze())


def test_undated_sectors_count_from_the_stores_last_bar_even_with_earlier_prices(store, monkeypatch):
    small_parts(monkeypatch, 3)
    dated = pd.DataFrame({"date": DAYS[:1], "symbol": "A", "sector": "Old"})
    append(store, closes(A=np.arange(100.0, 118)), sectors=dated)
    append_faulty(store, closes(B=[10, 11]), sectors={"A": "New", "B": "New"})
    sectors = read_store(store).sectors
    assert set(sectors["date"][sectors["sector"] == "New"]) == {DAYS[17]}
