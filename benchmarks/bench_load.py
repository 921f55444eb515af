"""A long CSV against pandas and polars, and how time and memory grow with its length."""

import json
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Row, best_time

DAYS, SYMBOLS = 2_500, 2_000
FIELDS = ["open", "high", "low", "close", "volume"]
PEERS = {"pandas": "pandas read_csv + pivot", "polars": "polars read_csv + numpy"}


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "prices.csv")
        write_csv(path, SYMBOLS // 10)
        tenth = measure("quantgen", path)
        work = f"load a long CSV of {write_csv(path, SYMBOLS):,} rows"
        ours, peers = compare(path)
        yield from (Row(work, ours["seconds"], peer, theirs["seconds"]) for peer, theirs in peers.items())
        for peer, theirs in peers.items():
            yield Row(f"{work}, peak memory added", ours["megabytes"], peer, theirs["megabytes"], "MB")
        for growth, measured, unit in (("time", "seconds", "s"), ("memory", "megabytes", "MB")):
            yield Row(
                f"{work}, growth of {growth}", ours[measured], "10 x a tenth of the rows", 10 * tenth[measured], unit
            )
        work = f"load a long CSV of {write_csv(path, SYMBOLS, gaps=True):,} rows, by date and with gaps"
        ours, peers = compare(path)
        yield from (Row(work, ours["seconds"], peer, theirs["seconds"]) for peer, theirs in peers.items())


def write_csv(path: Path, symbols: int, *, gaps: bool = False) -> int:
    """Write rows by symbol and count them. With `gaps`, by date: a third list late, a third leave, 0.2% are lost."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    from quantgen.data import datasets

    panel = datasets.simulate(symbols=symbols, days=DAYS)
    columns, rows = np.divmod(np.arange(DAYS * symbols), DAYS)
    if gaps:
        random, days = np.random.default_rng(0), np.arange(DAYS)[:, None]
        first, last = random.integers(-DAYS, DAYS // 2, symbols), random.integers(DAYS // 2, 2 * DAYS, symbols)
        rows, columns = np.nonzero((first <= days) & (days <= last) & (random.random(panel.shape) > 0.002))
    table = {
        "date": pa.array(panel.dates.to_numpy("datetime64[D]")[rows]),
        "symbol": pa.array(list(panel.symbols)).take(columns),
        **{name: panel.array(name)[rows, columns].round(4) for name in FIELDS},
    }
    pyarrow.csv.write_csv(pa.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return len(rows)


def compare(path: Path) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    ours, peers = measure("quantgen", path), {name: measure(reader, path) for reader, name in PEERS.items()}
    for name, theirs in peers.items():
        assert theirs["checksum"] == ours["checksum"], f"{name} gave other arrays"
    return ours, peers


def measure(reader: str, path: Path) -> dict[str, float]:
    """In a process of its own, so that its peak memory is its own."""
    command = [sys.executable, "-m", "benchmarks.bench_load", reader, str(path)]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def with_polars(path: str) -> dict[str, Any]:
    """Its own pivot takes far longer than the reading, so the rows are put in their cells by numpy."""
    import numpy as np
    import polars as pl

    table = pl.read_csv(path, try_parse_dates=True).cast({"symbol": pl.Categorical})
    cells, shape = 0, []
    for axis in ("date", "symbol"):
        labels = table[axis].unique().sort().to_physical().to_numpy()
        places = np.zeros(labels.max() + 1, np.int32)
        places[labels] = np.arange(len(labels))
        cells = cells * len(labels) + places[table[axis].to_physical().to_numpy()]
        shape.append(len(labels))
    arrays = {name: np.full(shape, np.nan) for name in FIELDS}
    for name, values in arrays.items():
        values.ravel()[cells] = table[name].to_numpy()
    return arrays


def _measure_here(reader: str, path: str) -> dict[str, float]:
    import threading
    import warnings

    import numpy as np
    import pandas as pd
    import psutil
    import pyarrow as pa

    import quantgen as qg

    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # no simulated stock is ever delisted

    def read() -> Any:
        if reader == "polars":
            return with_polars(path)
        if reader == "quantgen":
            return qg.data.load(path)
        return pd.read_csv(path, parse_dates=["date"]).pivot(index="date", columns="symbol")

    # Sampled, since the system's own high-water mark is inherited from the parent process.
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        fields = read()
    finally:
        done.set()
        watcher.join()
    checksum = 0
    for name in FIELDS:
        checksum = zlib.crc32(np.nan_to_num(np.array(fields[name], float, order="C"), copy=False, nan=-1), checksum)
    del fields
    return {"seconds": best_time(read, 2), "megabytes": (max(sizes) - sizes[0]) / 1e6, "checksum": checksum}


if __name__ == "__main__":
    print(json.dumps(_measure_here(*sys.argv[1:])))
