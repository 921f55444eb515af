"""A matching engine with price-time priority.

The book's table of orders says what rests, and its levels are not kept. Each side has a heap that says who is next. A
cancelled order stays in its heap until it comes to the top.
"""

from typing import NamedTuple

import numpy as np

from quantgen.book.kernels.orders import add_order, bucket_of, find_order, forget_order, ladder_of, look_up
from quantgen.book.kernels.state import (
    ADD,
    CANCEL,
    DELETE,
    EXECUTE,
    LAST,
    MODIFY,
    NO_PRICE,
    STREAM_TYPES,
    TRADE,
    Books,
    Stream,
    new_books,
)
from quantgen.core.jit import kernel
from quantgen.core.scalars import int64

# Columns of a heap: price times side, the priority that the book gave the order, and its id.
_KEY, _PRIORITY, _ORDER = range(3)


class Engine(NamedTuple):
    """The book's clock counts the events on the tape."""

    books: Books
    heaps: np.ndarray  # bids and asks x orders x columns
    heap_sizes: np.ndarray
    tape: Stream


def new_engine(room: int) -> Engine:
    """An empty engine that can publish `room` events."""
    tape = Stream(*(np.zeros(room, dtype) for dtype in STREAM_TYPES))
    return Engine(new_books(np.array([room])), np.empty((2, room, 3), np.int64), np.zeros(2, np.int64), tape)


@kernel(inline=True, allocates=False)
def published(engine: Engine) -> int:
    """How many events are on the tape."""
    return engine.books.shared[0].clock


@kernel(allocates=False)
def publish(engine: Engine, time: int, kind: int, side: int, price: int, size: int, order: int) -> None:
    """Put an event on the tape. An ADD joins the book, and any other takes its size from the order that it names."""
    books, tape, row = engine.books, engine.tape, published(engine)
    tape.time[row], tape.kind[row], tape.side[row] = time, kind, side
    tape.price[row], tape.size[row], tape.order[row] = price, size, order
    bucket = bucket_of(books.shared[0], 0, order)
    if kind == ADD:
        add_order(books, ladder_of(0, side), price * side, size, order, bucket)
    else:
        held = find_order(books, 0, order, bucket)
        books.orders[held].size -= size
        if held != 0 and books.orders[held].size == 0:
            forget_order(books, held, bucket)
    books.shared[0].clock += 1


@kernel(inline=True, allocates=False)
def end_event(engine: Engine) -> None:
    """Mark the tape's last event as the end of what one request caused."""
    if published(engine):
        engine.tape.flags[published(engine) - 1] = LAST


@kernel(allocates=False)
def take(engine: Engine, time: int, side: int, limit: int, size: int) -> int:
    """Trade with the other side, best price first and oldest first, up to `limit` or NO_PRICE. Returns what is left."""
    heap = int(side > 0)
    while size > 0 and engine.heap_sizes[heap]:
        order = engine.heaps[heap, 0, _ORDER]
        _, price, resting, priority = look_up(engine.books, 0, order)
        if priority != engine.heaps[heap, 0, _PRIORITY]:
            _pop(engine, heap)
        elif limit != NO_PRICE and price * side > limit * side:
            break
        else:
            publish(engine, time, EXECUTE, -side, price, min(size, resting), order)
            size -= min(size, resting)
    return size


@kernel(allocates=False)
def submit(engine: Engine, time: int, side: int, price: int, size: int, order: int) -> None:
    """A limit order with an unused id: it trades as far as it crosses, and the rest joins the back of its queue."""
    left = take(engine, time, side, price, size)
    if left > 0:
        _push(engine, int(side < 0), price * side, published(engine), order)
        publish(engine, time, ADD, side, price, left, order)


@kernel(allocates=False)
def cancel(engine: Engine, time: int, order: int, size: int) -> None:
    """Take up to `size` from an order, which keeps its place. An order that has gone is left alone."""
    side, price, resting, _ = look_up(engine.books, 0, order)
    if min(size, resting) > 0:
        publish(engine, time, DELETE if size >= resting else CANCEL, side, price, min(size, resting), order)


@kernel(allocates=False)
def match_all(engine: Engine, requests: Stream, causes: np.ndarray) -> int:
    """Serve requests in turn, where a TRADE is an order that never rests. Needs room for four events each.

    `causes` gets the request behind each event. Returns the first request that reuses a resting order's id, or -1.
    """
    for request in range(len(requests.time)):
        time, kind, side = requests.time[request], requests.kind[request], int64(requests.side[request])
        price, size, order = requests.price[request], requests.size[request], requests.order[request]
        old_side, old_price, resting, _ = look_up(engine.books, 0, order)
        first = published(engine)
        if kind == ADD:
            if resting:
                return request
            submit(engine, time, side, price, size, order)
        elif kind == TRADE:
            take(engine, time, side, price, size)
        elif kind in (CANCEL, DELETE):
            cancel(engine, time, order, size if kind == CANCEL else resting)
        elif kind == MODIFY and resting:
            keeps_place = side == old_side and price == old_price and size <= resting
            cancel(engine, time, order, resting - size if keeps_place else resting)
            if not keeps_place:
                submit(engine, time, side, price, size, order)
        end_event(engine)
        for row in range(first, published(engine)):
            causes[row] = request
    return -1


@kernel(inline=True, allocates=False)
def _push(engine: Engine, heap: int, key: int, priority: int, order: int) -> None:
    entries, hole = engine.heaps[heap], engine.heap_sizes[heap]
    engine.heap_sizes[heap] += 1
    while hole and entries[(hole - 1) // 2, _KEY] < key:  # the newest order passes only worse prices
        _copy(entries, (hole - 1) // 2, hole)
        hole = (hole - 1) // 2
    entries[hole, _KEY], entries[hole, _PRIORITY], entries[hole, _ORDER] = key, priority, order


@kernel(inline=True, allocates=False)
def _pop(engine: Engine, heap: int) -> None:
    engine.heap_sizes[heap] -= 1
    entries, last, hole = engine.heaps[heap], engine.heap_sizes[heap], 0
    while 2 * hole + 1 < last:
        child = 2 * hole + 1
        child += child + 1 < last and _precedes(entries, child + 1, child)
        if _precedes(entries, last, child):
            break
        _copy(entries, child, hole)
        hole = child
    _copy(entries, last, hole)


@kernel(inline=True, allocates=False)
def _precedes(entries: np.ndarray, one: int, other: int) -> bool:
    if entries[one, _KEY] != entries[other, _KEY]:
        return entries[one, _KEY] > entries[other, _KEY]
    return entries[one, _PRIORITY] < entries[other, _PRIORITY]


@kernel(inline=True, allocates=False)
def _copy(entries: np.ndarray, source: int, target: int) -> None:
    for column in range(3):
        entries[target, column] = entries[source, column]
