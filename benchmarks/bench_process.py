"""A whole `quantgen backtest` process on its second run, beside a vectorbt script that does the same job."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Row, best_time, vectorbt_engines

# isort: split
import numpy as np

import quantgen as qg

FORMULA = "-ts_mean(returns, 5)"


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prices = folder / "prices.parquet"
        qg.datasets.sp500()["close"].iloc[-2520:].to_parquet(prices)
        options = [f"--formula={FORMULA}", "--rule=top:5", "--bps=10", f"--data={prices}", f"--out={folder / 'ours'}"]
        ours = _process("-m", "quantgen", "backtest", *options)
        script = ROOT / "benchmarks" / "peers" / "vectorbt_backtest.py"
        times = {engine: _process(script, prices, folder / "theirs", engine) for engine in vectorbt_engines()}
        sharpes = [json.loads((folder / side / "summary.json").read_text())["sharpe"] for side in ("ours", "theirs")]
    np.testing.assert_allclose(*sharpes, atol=0.01)
    engine = min(times, key=times.__getitem__)
    yield Row("whole `quantgen backtest` process, 20 symbols", ours, f"vectorbt ({engine})", times[engine], 2)


def _process(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return best_time(lambda: subprocess.run(command, cwd=ROOT, check=True, capture_output=True), repeats=3)
