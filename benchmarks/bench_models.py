"""Peak memory of a whole process that fits the tabular models on 2,520 simulated days.

The whole market takes some minutes, and 14 GB of temporary files.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.harness import ROOT, Row

# isort: split
import psutil

# Memory does not grow with the number of trees, and time does.
FITS = {
    "XGBoost, 500 symbols": ("XGBoost(trees=30, patience=None)", 500),
    "Ridge, 500 symbols": ("Ridge()", 500),
    "XGBoost on Alpha158, 5,000 symbols": ("XGBoost(features=qg.alpha.alpha158, trees=3, patience=None)", 5_000),
}


def run() -> Iterator[Row]:
    for name, (model, symbols) in FITS.items():
        code = f"import quantgen as qg; qg.models.{model}.fit(qg.datasets.simulate(symbols={symbols}, days=2520))"
        yield Row(f"fit {name}, peak memory", peak_megabytes(code), unit="MB")


def peak_megabytes(code: str) -> float:
    """Sampled from outside, since a child inherits the system's own high-water mark."""
    # On every core, as users run it: more threads hold more blocks at once.
    environment = {name: value for name, value in os.environ.items() if name != "QUANTGEN_THREADS"}
    child, peak = psutil.Popen([sys.executable, "-W", "ignore", "-c", code], cwd=ROOT, env=environment), 0
    while child.poll() is None:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.01)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, code)
    return peak / 1e6
