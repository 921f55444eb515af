"""`python -m benchmarks [NAME ...]` runs benchmarks/bench_NAME.py, or all of them, and prints one table."""

import importlib
import sys
from pathlib import Path

from benchmarks.harness import HEADER

names = sys.argv[1:] or sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
print(HEADER)
for name in names:
    for row in importlib.import_module(f"benchmarks.bench_{name}").run():
        print(row, flush=True)
