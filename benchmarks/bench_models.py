"""Peak memory of a whole process that fits the default tabular models on 500 symbols x 2,520 simulated days."""

import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.harness import ROOT, Row

# isort: split
import psutil

# Memory does not grow with the number of trees, and time does.
MODELS = {"XGBoost": "XGBoost(trees=30, patience=None)", "Ridge": "Ridge()"}


def run() -> Iterator[Row]:
    for name, model in MODELS.items():
        code = f"import quantgen as qg; qg.models.{model}.fit(qg.datasets.simulate(symbols=500, days=2520))"
        yield Row(f"fit {name}, 500 symbols, peak memory", peak_megabytes(code), unit="MB")


def peak_megabytes(code: str) -> float:
    """Sampled from outside, since a child inherits the system's own high-water mark."""
    child, peak = psutil.Popen([sys.executable, "-c", code], cwd=ROOT), 0
    while child.poll() is None:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.01)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, code)
    return peak / 1e6
