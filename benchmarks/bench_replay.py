"""Replay of 2 million simulated order events to the best quotes after each, and how it scales to 20 million."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import ROOT, Row, best_time, peer_python

# isort: split
import databento_dbn
import numba
import numpy as np
import pandas as pd
import pyarrow as pa

import quantgen as qg

EVENTS, RESTING, REPEATS = 2_000_000, 5_000, 10
ACTIONS = ADD, DELETE, MODIFY = ["add", "delete", "modify"]
QUOTES = ["bid_price_0", "bid_size_0", "ask_price_0", "ask_size_0"]
WORK = "replay of 2 million order events, best quotes"
PEAK_MEMORY = """
import resource, sys, quantgen as qg
rows = sum(len(chunk) for chunk in qg.book.replay_chunks(sys.argv[1], levels=10))
peaks = [line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line] if sys.platform == "linux" else []
print(rows, int(peaks[0]) * 1024 if peaks else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def run() -> Iterator[Row]:
    table = order_events()
    events = qg.book.read(table)
    quotes = qg.book.replay(events, levels=1)[QUOTES].to_numpy()
    ours = best_time(lambda: qg.book.replay(events, levels=1), 9)

    columns = [table[name].tolist() for name in ("action", "order_id", "side", "price", "size")]
    np.testing.assert_array_equal(quotes[RESTING:], dict_book(*columns)[RESTING:])
    yield Row(WORK, ours, "Python dict book", best_time(lambda: dict_book(*columns), 2))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "events.npz", **dict(table.items()) | {"action": table["action"].to_numpy("U6")})
        script = ROOT / "benchmarks" / "peers" / "replay_hftbacktest.py"
        subprocess.run([peer_python("hftbacktest", "hftbacktest==2.4.*"), script, folder], check=True)
        with np.load(folder / "quotes.npz") as theirs:
            np.testing.assert_allclose(quotes[RESTING:], theirs["quotes"][RESTING:])
            peer = "hftbacktest (L3)", float(theirs["seconds"])
        yield Row(WORK, ours, *peer)
        for source, frame in (("a DataFrame", table), ("a DataFrame with text and datetimes", spelled_out(table))):
            np.testing.assert_array_equal(qg.book.replay(frame, levels=1)[QUOTES], quotes)
            yield Row(f"the same from {source}", best_time(partial(qg.book.replay, frame, levels=1)), *peer)

        short, long = (write_dbn(table, repeats, folder / f"{repeats}.mbo.dbn.zst") for repeats in (1, REPEATS))
        times = [
            best_time(lambda path=path: sum(map(len, qg.book.replay_chunks(path, levels=1))), 2)
            for path in (short, long)
        ]
        yield Row(
            "20 million events from a DBN file in chunks", times[1], "10 x its first 2 million", REPEATS * times[0]
        )
        peaks = [peak_megabytes(path, repeats * EVENTS) for path, repeats in ((short, 1), (long, REPEATS))]
        yield Row("peak memory of that, at 10 levels", peaks[1], "its first 2 million", peaks[0], "MB")


def order_events() -> pd.DataFrame:
    """A book of about 5,000 orders that never crosses, whose best quotes are thin and keep moving."""
    action, order, side, ticks, size = _simulate(np.random.default_rng(0), EVENTS, RESTING).T
    time = pd.Timestamp("2024-01-08 14:30").value + 10_000 * np.arange(EVENTS)
    actions = pd.Categorical.from_codes(action, ACTIONS)
    return pd.DataFrame(
        {"time": time, "action": actions, "order_id": order, "side": side, "price": ticks / 100, "size": size}
    )


def spelled_out(table: pd.DataFrame) -> pd.DataFrame:
    """The events as a user's table tends to have them."""
    sides = pd.Series(np.where(table["side"] > 0, "buy", "sell"), dtype="str")
    return table.assign(time=pd.to_datetime(table["time"], utc=True), action=table["action"].astype("str"), side=sides)


@numba.njit
def _simulate(rng: np.random.Generator, count: int, usual: int) -> np.ndarray:
    events, resting, held = np.empty((count, 5), np.int64), np.empty((4 * usual, 4), np.int64), 0
    orders_at, bid, ask = np.zeros(200_000, np.int64), 99_999, 100_001
    orders_at[bid - 5_000] = orders_at[ask + 5_000] = 1  # where the search for a best price ends
    for row in range(count):
        draw = rng.random()
        if held < usual // 2 or draw < 0.475 + (usual - held) / usual:
            side = 1 if rng.random() < 0.5 else -1
            ticks = (ask if side > 0 else bid) - side * (
                1 + int(rng.gamma(2.0, 40.0) if rng.random() < 0.8 else rng.exponential(3.0))
            )
            resting[held] = row + 1, side, ticks, rng.integers(1, 500)
            action, pick, held = 0, held, held + 1
            orders_at[ticks] += 1
            bid, ask = (max(bid, ticks), ask) if side > 0 else (bid, min(ask, ticks))
        elif draw > 0.9:  # a sale or purchase takes an order at the best price
            action, pick = 1, _last_at(resting, held, bid if rng.random() < 0.5 else ask)
        else:
            # Half of the changes are to young orders, as in a real market.
            pick = held - 1 - min(rng.geometric(0.05), held - 1) if rng.random() < 0.5 else rng.integers(0, held)
            action = 2 if draw > 0.85 and resting[pick, 3] > 1 else 1
            resting[pick, 3] //= action
        events[row, 0], events[row, 1:] = action, resting[pick]
        if action == 1:
            orders_at[resting[pick, 2]] -= 1
            held -= 1
            resting[pick] = resting[held]
            while orders_at[bid] == 0:
                bid -= 1
            while orders_at[ask] == 0:
                ask += 1
    return events


@numba.njit
def _last_at(resting: np.ndarray, held: int, ticks: int) -> int:
    while resting[held - 1, 2] != ticks:
        held -= 1
    return held - 1


def dict_book(actions: list, ids: list, sides: list, prices: list, sizes: list) -> np.ndarray:
    """Orders and levels in dicts, with each best price searched for only when its level empties."""
    orders, bids, asks, quotes = {}, {}, {}, []
    bid, ask = -np.inf, np.inf
    for action, order, side, price, size in zip(actions, ids, sides, prices, sizes, strict=True):
        levels = bids if side > 0 else asks
        if action == ADD:
            orders[order] = size
            levels[price] = levels.get(price, 0) + size
            if side > 0 and price > bid:
                bid = price
            elif side < 0 and price < ask:
                ask = price
        elif action == MODIFY:
            levels[price] += size - orders[order]
            orders[order] = size
        elif left := levels[price] - orders.pop(order):
            levels[price] = left
        else:
            del levels[price]
            if price == bid:
                bid = max(bids, default=-np.inf)
            elif price == ask:
                ask = min(asks, default=np.inf)
        quotes += bid, bids.get(bid, 0), ask, asks.get(ask, 0)
    return np.array(quotes).reshape(-1, 4)


def write_dbn(table: pd.DataFrame, repeats: int, path: Path) -> Path:
    """The events as Databento's MBO, so many days running, each day from an empty book."""
    records = np.zeros(len(table), databento_dbn.MBOMsg._dtypes)
    records["length"], records["rtype"], records["flags"] = records.itemsize // 4, 160, databento_dbn.F_LAST
    records["action"] = np.array([b"A", b"C", b"M"])[table["action"].cat.codes]
    records["side"], records["price"] = np.where(table["side"] > 0, b"B", b"A"), (table["price"] * 1e9).round()
    records["order_id"], records["size"], records["ts_recv"] = table["order_id"], table["size"], table["time"]
    clear = records[:1].copy()
    clear["action"] = b"R"
    symbology = {"stype_in": databento_dbn.SType.RAW_SYMBOL, "stype_out": databento_dbn.SType.INSTRUMENT_ID}
    with pa.CompressedOutputStream(str(path), "zstd") as file:
        file.write(databento_dbn.Metadata("SIMULATED", start=0, schema=databento_dbn.Schema.MBO, **symbology).encode())
        for day in range(repeats):
            clear["ts_recv"] = records["ts_recv"][0]
            file.write(clear.tobytes() * bool(day) + records.tobytes())
            records["ts_recv"] += 86_400 * 10**9
    return path


def peak_megabytes(path: Path, events: int) -> float:
    """Of a process of its own that replays the file in chunks."""
    output = subprocess.run([sys.executable, "-c", PEAK_MEMORY, path], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    rows, peak = map(int, output.stdout.split())
    assert rows == events + events // EVENTS - 1
    return peak / 1e6
