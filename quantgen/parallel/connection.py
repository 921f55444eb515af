"""A command's connection to a scheduler, which lasts as long as the command."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from quantgen.errors import InputError, require

if TYPE_CHECKING:
    from distributed import Client

_SECONDS_TO_CONNECT = 5.0


@dataclass(eq=False)
class Connection:
    """A client, and what it has left on the workers.

    Attributes:
        held: the digests of the first call's large arrays, which later calls need not send. None before that call.
    """

    client: "Client"
    held: frozenset[str] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


CONNECTION: ContextVar[Connection | None] = ContextVar("connection", default=None)


def connected_client() -> "Client | None":
    """That of the enclosing `connected` block, for work that a strategy file defines and no command can pass it to."""
    return None if (connection := CONNECTION.get()) is None else connection.client


@contextmanager
def connected(address: str | None) -> Iterator[Connection | None]:
    """A block with a client of the Dask scheduler at this address, if there is one."""
    if address is None:
        yield None
        return
    with _client(address) as client:
        token = CONNECTION.set(connection := Connection(client))
        try:
            yield connection
        finally:
            CONNECTION.reset(token)


def _client(address: str) -> "Client":
    place = _host_and_port(address)
    distributed = require("distributed", extra="cluster")

    async def kind() -> str:
        security = distributed.Security().get_connection_args("client")
        async with asyncio.timeout(_SECONDS_TO_CONNECT), distributed.rpc(address, connection_args=security) as peer:
            return (await peer.identity())["type"]

    # A Client would keep trying a port that is closed, and wait for ever on one that is silent.
    try:
        socket.create_connection(place, _SECONDS_TO_CONNECT).close()
        if (found := asyncio.run(kind())) == "Scheduler":
            return distributed.Client(address, set_as_default=False)
        reason = f"it is a {found}"
    except Exception as error:
        reason = getattr(error, "strerror", None) or type(error).__name__
    raise InputError(
        f"No Dask scheduler answers at {address} ({reason}). Start one with `dask scheduler`, and give the address "
        "that it prints, not its dashboard's."
    )


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme in ("tcp", "tls") and parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"A scheduler's address is like tcp://127.0.0.1:8786, not {address!r}.")
