"""An ordered map over threads.

Kernels release the GIL, so threads scale. A pool lives for one call, which keeps forked children safe.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

from quantgen.errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

NUMPY_AT_ONCE = 4  # work that is mostly numpy holds the GIL for a quarter of its time, so more threads would only queue
_WORKER_NAME = "quantgen-worker"
_this_thread = threading.local()


def on_cluster() -> bool:
    """Whether this thread is running a task that was sent to a cluster, where the caller's disk may be out of reach."""
    return getattr(_this_thread, "on_cluster", False)


@contextmanager
def cluster_task() -> Iterator[None]:
    """Mark this thread as running a cluster's task."""
    _this_thread.on_cluster = True
    try:
        yield
    finally:
        _this_thread.on_cluster = False


def thread_count() -> int:
    """Threads that a map started here would use: `QUANTGEN_THREADS`, else the usable cores; 1 inside a map."""
    if threading.current_thread().name.startswith(_WORKER_NAME) or on_cluster():
        return 1
    setting = os.environ.get("QUANTGEN_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"QUANTGEN_THREADS must be a whole number of at least 1, not {setting!r}.")
    return int(setting)


def imap(function: Callable[[Item], Outcome], items: Iterable[Item], at_once: int | None = None) -> Iterator[Outcome]:
    """Yield `function(item)` in order, with only a few items in flight, so memory does not grow with their number.

    Args:
        at_once: the most items to run side by side. With 1 they run in this thread, and may use the others themselves.
    """
    threads = thread_count() if at_once is None else min(thread_count(), at_once)
    remaining = iter(items)
    first = list(itertools.islice(remaining, 2))
    if threads == 1 or len(first) < 2:
        yield from (function(item) for item in itertools.chain(first, remaining))
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix=_WORKER_NAME)

    def submit(item: Item) -> Future[Outcome]:
        return pool.submit(copy_context().run, function, item)

    try:
        pending = deque(submit(item) for item in itertools.islice(itertools.chain(first, remaining), 2 * threads))
        while pending:
            outcome = pending.popleft().result()
            pending.extend(submit(item) for item in itertools.islice(remaining, 1))
            yield outcome
    finally:
        pool.shutdown(cancel_futures=True)


def map(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Return `[function(item) for item in items]`, computed on threads. A nested map runs inline."""
    return list(imap(function, items))
