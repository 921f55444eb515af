"""How fast one core moves memory, which no job can beat."""

from benchmarks.harness import Row, best_time  # isort: skip

from collections.abc import Iterator

import numpy as np

CELLS = 12_500_000


def run() -> Iterator[Row]:
    values = np.ones(CELLS)
    yield Row("read 100 MB", best_time(values.max, 9))
    yield Row("write 100 MB of new memory", best_time(lambda: np.ones(CELLS), 9))
