"""The `executor=` argument: None for this machine, or a dask.distributed Client. Dask is imported only for a Client."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from quantgen.errors import InputError
from quantgen.parallel.threads import Item, Outcome, imap, on_cluster

if TYPE_CHECKING:
    from distributed import Client

Executor: TypeAlias = "Client | None"
Mapper: TypeAlias = Callable[[Iterable[Item]], Iterator[Outcome]]


def check_executor(executor: Any) -> None:
    """Refuse anything but None or a running, blocking Client."""
    if executor is None:
        return
    distributed = sys.modules.get("distributed")
    if distributed is None or not isinstance(executor, distributed.Client):
        raise InputError(
            f"executor= is None for this machine's threads, or a dask.distributed Client, not "
            f"{type(executor).__name__}. Pass Client(cluster) or Client(address), or set QUANTGEN_THREADS."
        )
    if executor.status != "running":
        raise InputError(f"The executor's status is {executor.status!r}. Connect a new Client, or leave executor= out.")
    if executor.asynchronous:
        raise InputError("The executor is asynchronous. Pass a Client that was made without asynchronous=True.")


def mapper(
    function: Callable[[Item], Outcome], executor: Executor, *, at_once: int | None = None
) -> AbstractContextManager[Mapper[Item, Outcome]]:
    """For the length of a block, a function from items to an iterator of `function(item)`, in order.

    On a cluster, `function` and all that it refers to go to each worker once, however often the block maps, so large
    inputs belong in it and not in the items. It may run twice for an item, and the caller sees nothing that it changes.
    Leaving the block cancels what is unfinished.

    Args:
        at_once: without an executor, the most items to run side by side, as in `imap`.
    """
    if executor is None or on_cluster():
        return nullcontext(partial(imap, function, at_once=at_once))
    check_executor(executor)
    from quantgen.parallel.cluster import ClusterMap

    return ClusterMap(function, executor)
