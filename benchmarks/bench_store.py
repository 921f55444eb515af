"""Appending a day to a store, and a store of minute bars that is four times the memory that its reader may have."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Row

# isort: split
import numpy as np
import pandas as pd

import quantgen as qg
from quantgen.data.on_disk import blocks_of, disk_of

SYMBOLS, DAYS, MINUTES = 1000, 155, 390
SIGNAL = "rank(ema(close, 30) / close) - rank(ts_corr(close, volume, 60))"
STRATEGY = qg.Strategy(SIGNAL, qg.LongShort(0.1), rebalance="30min", stops=qg.Stops(loss=0.02), costs=qg.Costs(bps=0.1))


def names(count: int) -> list[str]:
    return [f"S{number:04}" for number in range(count)]


def bars(close: np.ndarray, dates: pd.DatetimeIndex, **more: np.ndarray) -> pd.DataFrame:
    """A long table, without the bars that have no close."""
    fields = {"open": close * 0.9999, "high": close * 1.001, "low": close * 0.999, "close": close, **more}
    rows, columns = np.nonzero(~np.isnan(close))
    keys = {"date": dates[rows], "symbol": pd.Categorical.from_codes(columns, names(close.shape[1]))}
    return pd.DataFrame(keys | {name: values[rows, columns] for name, values in fields.items()})


def appends(symbols: int, years: int) -> Iterator[Row]:
    """Each append brings one new day and four stored ones. On the second kind, a dividend restates 2% of the names."""
    days, turns = 252 * years, 6
    dates = pd.bdate_range("2005-01-03", periods=days + turns)
    close = 50 * np.exp(np.random.default_rng(0).normal(0, 0.01, (days + turns, symbols)).cumsum(axis=0))
    adjusted, volume, times = 0.9 * close, np.full(close.shape, 1e5), ([], [])
    with tempfile.TemporaryDirectory() as store:
        qg.data.append(store, bars(close[:days], dates[:days], adj_close=adjusted[:days], volume=volume[:days]))
        for turn in range(turns):
            rows, restated = slice(days + turn - 4, days + turn + 1), turn % 2
            adjusted[: days + turn, ::50] *= 0.99 if restated else 1
            table = bars(close[rows], dates[rows], adj_close=adjusted[rows], volume=volume[rows])
            began = time.perf_counter()
            report = qg.data.append(store, table)
            times[restated].append(time.perf_counter() - began)
            assert (report.added, len(report.revised), len(report.rebased)) == (symbols, 0, restated * symbols // 50)
    work = f"append a day to {symbols:,} symbols x {years} year{'s' * (years > 1)}"
    yield Row(work, min(times[0]))
    yield Row("the same, with 2% of them restated", min(times[1]))


def fill(store: Path, days: int) -> None:
    """One bar in 500 is missing, one symbol in 50 is listed late, and one in 20 pays a dividend."""
    rng, sessions = np.random.default_rng(0), qg.Market("us").sessions("2023-01-03", "2025-12-31")[:days]
    level, minutes = np.full(SYMBOLS, np.log(50)), pd.to_timedelta(570 + np.arange(MINUTES), "min")
    for first in range(0, days, 16):
        dates = pd.DatetimeIndex(np.add.outer(sessions[first : first + 16].to_numpy(), minutes.to_numpy()).ravel())
        walk = level + rng.normal(0, 5e-4, (len(dates), SYMBOLS)).cumsum(axis=0)
        level, close = walk[-1], np.where(rng.random(walk.shape) < 0.002, np.nan, np.exp(walk))
        close[:, ::50] *= 1 if first else np.nan
        qg.data.append(store, bars(close, dates, volume=rng.integers(1, 5000, walk.shape) * 1.0), market="us")
    payers = names(SYMBOLS)[::20]
    qg.data.append(
        store, actions=pd.DataFrame({"date": rng.choice(sessions, len(payers)), "symbol": payers, "dividend": 0.2})
    )


def job(store: str, cap: int) -> dict:
    """Open, score and backtest, with this many bytes of private memory, or any number for 0."""
    import resource

    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    began = time.perf_counter()
    panel = qg.data.open_store(store, on_disk=bool(cap))
    opened = time.perf_counter()
    result = qg.backtest(STRATEGY, panel)
    summary, done, scores = result.summary(), time.perf_counter(), 0
    assert bool(cap) == bool(disk_of(panel)) and summary["fill_count"]
    for rows in blocks_of(panel):
        for row in result.setup.scores[rows]:
            scores = zlib.crc32(np.nan_to_num(row, nan=np.inf), scores)
    # ru_maxrss would count the parent's pages from before this process began.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    found = [scores, zlib.crc32(result.equity.to_numpy()), summary.map(repr).tolist()]
    return {"open": opened - began, "backtest": done - opened, "peak": int(peak.split()[1]) * 1024, "found": found}


def in_child(store: Path, cap: int) -> dict:
    # Arrow's own allocator reserves a gigabyte that it never touches, which the cap would count.
    settings = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.bench_store", str(store), str(cap)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=ROOT, env=settings).stdout)


def larger_than_memory() -> Iterator[Row]:
    size = DAYS * MINUTES * SYMBOLS * 5 * 8
    cap = size // 4
    (ROOT / ".peers").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / ".peers") as folder:  # the system's own may be in memory
        fill(small := Path(folder, "small"), 2)
        in_child(small, 100 * cap)  # compiles
        fill(store := Path(folder, "store"), DAYS)
        capped, whole = in_child(store, cap), in_child(store, 0)
    assert capped["found"] == whole["found"], (capped, whole)
    assert capped["peak"] <= cap, "mapped files took it past the cap"
    work = f"{size / 1e9:.1f} GB of minute bars under a cap of {cap / 1e6:,.0f} MB"
    yield Row(f"open {work}", capped["open"], "itself, in memory", whole["open"])
    yield Row("score and backtest them", capped["backtest"], "itself, in memory", whole["backtest"])
    yield Row("peak resident memory", capped["peak"] / 1e6, "itself, in memory", whole["peak"] / 1e6, "MB")


def run() -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):
        for symbols, years in ((300, 10), (3000, 1), (3000, 10)):
            yield from appends(symbols, years)
        if sys.platform == "linux":
            yield from larger_than_memory()


if __name__ == "__main__":
    print(json.dumps(job(sys.argv[1], int(sys.argv[2]))))
