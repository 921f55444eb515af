"""An ordered map over a Dask cluster, from the caller's side."""

import asyncio
import itertools
import math
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

from distributed import Client, Future, KilledWorker, SchedulerPlugin

from quantgen.errors import InputError, QuantgenError, QuantgenWarning, warn
from quantgen.parallel.connection import CONNECTION
from quantgen.parallel.threads import Item, Outcome
from quantgen.parallel.workers import Cargo, Parcel, Raised, pack, run_batch, unpack

Packed = TypeVar("Packed")

# A task costs Dask some milliseconds, so quick items go in batches.
_BATCH_SECONDS, _BATCH_BYTES, _BATCH_GROWTH = 0.06, 2**22, 4
_TASKS_PER_THREAD = 4
_RECOUNT_SECONDS = 1.0


class ClusterMap(Generic[Item, Outcome]):
    """See `mapper`. Nothing is sent until there is an item."""

    def __init__(self, function: Callable[[Item], Outcome], client: Client) -> None:
        self._function, self._client = function, client
        self._name = f"{_prefix(client.id)}{uuid.uuid4().hex}"
        self._pending: set[Future] = set()
        self._is_sent, self._batch_size = False, 1
        self._threads, self._counted_at = 0, -math.inf
        self._shown_warnings: dict[Any, Any] = {}

    def __enter__(self) -> "ClusterMap[Item, Outcome]":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_sent and self._client.status == "running":
            with suppress(OSError, KeyError, ValueError):  # a worker has just died or joined, or the parcel never left
                self._client.cancel(list(self._pending))
                self._client.unregister_worker_plugin(self._name)

    def __call__(self, items: Iterable[Item]) -> Iterator[Outcome]:
        left = len(items) if isinstance(items, Sized) else math.inf
        # Each is packed as it is drawn, since a generator may hand out one buffer again.
        remaining = (_packed(pack, item) for item in items)
        queue: deque[Future] = deque()
        while True:
            threads = self._thread_count()
            while len(queue) < _TASKS_PER_THREAD * threads:
                # Batches shrink towards the end, so that the workers finish together.
                if not (batch := _take(remaining, max(int(min(self._batch_size, left / threads / 2)), 1))):
                    break
                left -= len(batch)
                queue.append(self._submit(batch))
            if not queue:
                return
            for outcome, error, raised in map(unpack, self._collect(queue.popleft())):
                self._repeat(raised)
                if error is not None:
                    raise error
                yield outcome

    def _thread_count(self) -> int:
        """The cluster's, which may grow or shrink."""
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            with self._explained():
                self._threads, self._counted_at = sum(self._client.nthreads().values()), time.monotonic()
        return max(self._threads, 1)

    def _submit(self, batch: list[bytes]) -> Future:
        if not self._is_sent:
            self._send()
        with self._explained(), ExitStack() as stack:
            if sum(map(len, batch)) > _BATCH_BYTES:  # the scheduler holds it on purpose, so that it outlives a worker
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(run_batch, self._name, batch, key=f"quantgen-{uuid.uuid4().hex}")
        self._pending.add(future)
        return future

    def _send(self) -> None:
        if (connection := CONNECTION.get()) is None or connection.client is not self._client:
            parcel = _packed(Parcel, self._function)
        else:
            with connection.lock:
                cargo = Cargo(f"{_prefix(self._client.id)}cargo", connection.held)
                parcel = _packed(partial(Parcel, cargo=cargo), self._function)
                if connection.held is None:
                    self._deliver(cargo, cargo.name)
                    connection.held = frozenset(cargo.buffers)
        if not self._threads:
            warn("The cluster has no workers. The work waits until one joins.")
        self._is_sent = True
        self._deliver(parcel, self._name)

    def _deliver(self, plugin: Parcel | Cargo, name: str) -> None:
        with self._explained():
            self._client.register_plugin(_Janitor())
            try:
                self._client.register_plugin(plugin, name=name)
            except OSError:  # a worker died during the delivery, which may have left others without it
                self._client.register_plugin(plugin, name=name)

    def _collect(self, future: Future) -> list[bytes]:
        with self._explained():
            replies, seconds = future.result()
        self._pending.discard(future)
        fitting = int(len(replies) * _BATCH_SECONDS / max(seconds, 1e-6))
        self._batch_size = max(min(fitting, _BATCH_GROWTH * len(replies)), 1)
        return replies

    def _repeat(self, raised: list[Raised]) -> None:
        for warning in raised:
            if warning.category is QuantgenWarning:
                warn(warning.message)
            else:
                warnings.warn_explicit(*warning, registry=self._shown_warnings)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise QuantgenError(
                "Each worker that took one of the tasks died, most likely for lack of memory. "
                "Give each more memory or fewer threads, and see their logs."
            ) from error
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise QuantgenError(
                f"The cluster was closed, restarted or lost before the work was done ({type(error).__name__}). "
                "Connect a new Client and run it again."
            ) from error


class _Janitor(SchedulerPlugin):
    """Frees the parcels of a caller that left without a word, as a restarted notebook does."""

    name, idempotent = "quantgen-janitor", True

    def remove_client(self, scheduler: Any, client: str) -> None:
        names = [name for name in scheduler.worker_plugins if name.startswith(_prefix(client))]
        self._freeing = asyncio.gather(
            *(scheduler.unregister_worker_plugin(None, name) for name in names), return_exceptions=True
        )


def _prefix(client_id: str) -> str:
    return f"quantgen-{client_id}-"


def _packed(packer: Callable[[Any], Packed], value: object) -> Packed:
    try:
        return packer(value)
    except Exception as error:
        raise InputError(
            f"The work cannot be sent to the cluster ({type(error).__name__}: {error}). A function may not refer to an "
            "open file, connection or lock: make that inside the function, or leave executor= out."
        ) from error


def _take(items: Iterator[bytes], most: int) -> list[bytes]:
    batch, size = [], 0
    for item in itertools.islice(items, most):
        batch.append(item)
        if (size := size + len(item)) > _BATCH_BYTES:
            break
    return batch
