"""`python -m benchmarks [NAME ...]` runs benchmarks/bench_NAME.py, or all, and prints docs/benchmarks.md's tables."""

import importlib
import sys
import traceback

from benchmarks.harness import HEADER
from benchmarks.sections import SECTIONS

known = [name for names in SECTIONS.values() for name in names]
wanted, failed = sys.argv[1:] or known, []
if unknown := [name for name in wanted if name not in known]:
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {' '.join(known)}.")

for title, names in SECTIONS.items():
    if chosen := [name for name in names if name in wanted]:
        print(f"\n## {title}\n\n{HEADER}", flush=True)
    for name in chosen:
        try:
            for row in importlib.import_module(f"benchmarks.bench_{name}").run():
                print(row, flush=True)
        except Exception:  # a peer that will not install should not cost the other rows
            traceback.print_exc()
            failed.append(name)
if failed:
    sys.exit(f"These benchmarks did not finish: {' '.join(failed)}.")
