"""What a second core gains: each job on two threads and on two Dask workers of one thread, beside one thread.

`python -m benchmarks.bench_cores NAME ...` runs some of the jobs.
"""

from benchmarks.harness import Row  # isort: skip

import gc
import itertools
import logging
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, LocalCluster

import quantgen as qg
from quantgen.core.hashing import digest_of

DAYS = 2_520
REPEATS = 2  # in a row, since the first also loads modules and kernels, and pays for new memory
BASE = ["returns", "ts_mean(returns, 20)", "ts_std(returns, 20)"]  # as in bench_mining


class Job(NamedTuple):
    """`work(panel, executor)` is timed, and `numbers` of its result must be the same every way."""

    title: str
    symbols: int
    work: Callable[[qg.Panel, Client | None], Any]
    numbers: Callable[[Any], Iterable[np.ndarray]] = lambda table: [table.select_dtypes("number").to_numpy(float)]


def alpha158(panel: qg.Panel, executor: Client | None) -> Any:
    with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):  # simulated bars have no vwap
        return qg.alpha.alpha158(panel, executor=executor)


def sweep(panel: qg.Panel, executor: Client | None) -> Any:
    def reversal(mean: int, risk: int) -> qg.Strategy:
        return qg.Strategy(f"-ts_mean(returns, {mean}) / ts_std(returns, {risk})", qg.LongShort(0.2))

    return qg.sweep(
        reversal, panel, {"mean": range(2, 22), "risk": range(20, 120, 10)}, progress=False, executor=executor
    )


def walk_forward(panel: qg.Panel, executor: Client | None) -> Any:
    return qg.WalkForward(qg.models.Ridge(), executor=executor)(panel)


def mining(panel: qg.Panel, executor: Client | None) -> Any:
    with tempfile.TemporaryDirectory() as out:
        options = {"base": BASE, "llm": "genetic", "trials": 3_000, "plateaus": 0, "progress": False}
        return qg.mining.mine(panel, holdout=panel.dates[-252], out=out, executor=executor, **options).trials


JOBS = {
    "alpha158": Job("Alpha158", 1_000, alpha158, lambda features: (each.to_numpy() for each in features.values())),
    "sweep": Job("a sweep of 200 points", 500, sweep),
    "walk_forward": Job("a walk-forward of Ridge, 14 fits", 100, walk_forward),
    "mining": Job("mining 3,000 candidates", 500, mining),
}


def run(names: Iterable[str] = JOBS) -> Iterator[Row]:
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None, "silence_logs": logging.ERROR}
    options |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        for job in map(JOBS.__getitem__, names):
            panel = qg.datasets.simulate(symbols=job.symbols, days=DAYS, signal=0.05)
            ways = {"one thread": (1, None), "two threads": (2, None), "two Dask workers": (1, client)}
            seconds, digests = dict.fromkeys(ways, np.inf), set()
            for way, _ in itertools.product(ways, range(REPEATS)):
                os.environ["QUANTGEN_THREADS"] = str(ways[way][0])
                taken, digest = timed(partial(job.work, panel, ways[way][1]), job.numbers)
                seconds[way] = min(seconds[way], taken)
                digests.add(digest)
            assert len(digests) == 1, f"The results of {job.title} differ."
            alone = seconds.pop("one thread")
            for way, taken in seconds.items():
                yield Row(f"{job.title}, {job.symbols:,} symbols, {way}", taken, "one thread", alone)


def timed(call: Callable[[], Any], numbers: Callable[[Any], Iterable[np.ndarray]]) -> tuple[float, str]:
    gc.collect()
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, digest_of(numbers(result))


if __name__ == "__main__":
    for row in run(sys.argv[1:] or JOBS):
        print(row, flush=True)
