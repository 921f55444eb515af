"""A whole `quantgen backtest` process beside a vectorbt script for the same job: first ever, and once compiled."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Row, best_time, vectorbt_engines

# isort: split
import numpy as np

import quantgen as qg

FORMULA = "-ts_mean(returns, 5)"


def run() -> Iterator[Row]:
    compileall.compile_dir(ROOT / "quantgen", quiet=1)  # to bytecode, as pip did for the peer
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prices = folder / "prices.parquet"
        qg.datasets.sp500()["close"].iloc[-2520:].to_parquet(prices)
        options = [f"--formula={FORMULA}", "--rule=top:5", "--bps=10", f"--data={prices}", f"--out={folder / 'ours'}"]
        ours = _first_and_later("-m", "quantgen", "backtest", *options)
        script = ROOT / "benchmarks" / "peers" / "vectorbt_backtest.py"
        theirs = {engine: _first_and_later(script, prices, folder / "theirs", engine) for engine in vectorbt_engines()}
        sharpes = [json.loads((folder / side / "summary.json").read_text())["sharpe"] for side in ("ours", "theirs")]
    np.testing.assert_allclose(*sharpes, atol=0.01)
    for which, work in [
        ("later", "whole `quantgen backtest` process, 20 symbols"),
        ("first", "its first run ever, compilation included"),
    ]:
        seconds, engine = min((times[which], engine) for engine, times in theirs.items())
        yield Row(work, ours[which], f"vectorbt ({engine})", seconds)


def _first_and_later(*arguments: object) -> dict[str, float]:
    """Seconds with no compiled code at all, and with what that run left."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "NUMBA_DEBUG_CACHE": "1"}

        def process() -> str:
            command = [sys.executable, *map(str, arguments)]
            return subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True, text=True).stdout

        start = time.perf_counter()
        log = process()
        first = time.perf_counter() - start
        # Numba logs each file of its cache that it reads or writes.
        files = [line for line in log.splitlines() if line.startswith("[cache]")]
        assert files, "numba's cache was not logged"
        assert all(cache in line for line in files), "the first run used a cache other than the empty one"
        del environment["NUMBA_DEBUG_CACHE"]
        return {"first": first, "later": best_time(process, repeats=3)}
