"""How each kind of event changes a book.

    books = new_books(room_for(stream, count))
    for event in range(len(stream.time)):  # in a kernel
        apply(books, stream, event)
        if stream.flags[event] & LAST:
            bid, bid_size = level(books, stream.book[event], BID, 0)

No event is an error here: what does not fit the book is counted in `Books.shared`.
"""

from typing import Any

import numba
from numba.extending import intrinsic

from quantgen.kernels.book_levels import (
    at,
    find_level,
    grow_level,
    is_crossed,
    ladder_of,
    note,
    shrink_level,
)
from quantgen.kernels.book_orders import add_order, bucket_of, find_order, forget_order
from quantgen.kernels.book_types import (
    ADD,
    CLEAR,
    CROSSED,
    DELETE,
    DUPLICATE_ORDER,
    HALT,
    LAST,
    LEVEL,
    MODIFY,
    OVERSIZED,
    RESTATED,
    RESUME,
    STALE_LEVEL,
    TOP,
    UNKNOWN_ORDER,
    Books,
    Stream,
)
from quantgen.kernels.integers import int64
from quantgen.kernels.jit import kernel
from quantgen.kernels.lanes import prefetch

_AHEAD = 8


@intrinsic
def _prefetch(typing: Any, array: Any, row: Any) -> Any:
    """Ask the processor for a row of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        held = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(
            context.cast(builder, arguments[1], row, numba.intp), builder.extract_value(held.strides, 0)
        )
        prefetch(builder, held.data, offset)

    return numba.void(array, row), generate


@kernel(inline=True, allocates=False)
def apply(books: Books, stream: Stream, event: int) -> None:
    """Apply one event of a stream."""
    if event + 2 * _AHEAD < len(stream.order):  # an order's bucket, and later its row, are fetched before they are due
        shared, far, near = books.shared[0], at(event + 2 * _AHEAD), at(event + _AHEAD)
        _prefetch(books.buckets, bucket_of(shared, int64(stream.book[far]), stream.order[far]))  # type: ignore[call-arg]
        _prefetch(books.orders, books.buckets[bucket_of(shared, int64(stream.book[near]), stream.order[near])])
    i = at(event)
    book, kind, side, flags = int64(stream.book[i]), int64(stream.kind[i]), int64(stream.side[i]), stream.flags[i]
    apply_event(books, book, kind, side, stream.price[i], stream.size[i], stream.order[i], int64(flags))


@kernel(inline=True, allocates=False)
def apply_event(books: Books, book: int, kind: int, side: int, price: int, size: int, order: int, flags: int) -> None:
    """Apply one event. `book` must be one of the books, and whatever rests needs a side and a price."""
    shared, ladder, key = books.shared[0], ladder_of(book, side), price * side
    bucket = bucket_of(shared, book, order)
    # The kind is tested first, since that branch is the one to be mispredicted, and need not wait for the table.
    joins = kind == ADD and find_order(books, book, order, bucket) == 0
    if not joins and kind <= MODIFY:
        row, joins = find_order(books, book, order, bucket), (kind == ADD) | (kind == MODIFY)
        if row != 0:
            held = books.orders[at(row)]
            leaves = held.size if kind == DELETE else min(size, held.size)
            if joins:
                joins = not (kind == MODIFY and held.ladder == ladder and held.key == key and size <= held.size)
                leaves = held.size if joins else held.size - size
                if kind == ADD and not flags & RESTATED:
                    note(shared, DUPLICATE_ORDER)
            elif kind != DELETE and size > held.size:
                note(shared, OVERSIZED)
            held.size -= leaves
            own = int64(held.ladder)
            shrink_level(books, own, find_level(books, own, held.key), leaves)
            if held.size == 0:
                forget_order(books, row, bucket)
        elif joins or not _take_loose(books, ladder, key, size):
            note(shared, UNKNOWN_ORDER)
    elif kind >= LEVEL:
        _apply_to_levels(books, book, kind, side, key, size)
    if joins and size > 0 and add_order(books, ladder, key, size, order, bucket):
        grow_level(books, ladder, key, size)
    if flags & LAST and (is_crossed(books, book) | (books.status[at(book)].crossed != 0)):
        _settle(books, book)
    shared.clock += 1


@kernel(allocates=False)
def _take_loose(books: Books, ladder: int, key: int, size: int) -> bool:
    """Take an unknown order's size from what a snapshot put at its level. Returns whether that had enough."""
    row = find_level(books, ladder, key)
    loose = min(books.levels[at(row)].loose, books.levels[at(row)].size) if row > 0 else 0
    if loose > 0:
        books.levels[at(row)].loose = loose - min(size, loose)
        shrink_level(books, ladder, row, min(size, loose))
    return loose > 0 and size <= loose


@kernel(allocates=False)
def _apply_to_levels(books: Books, book: int, kind: int, side: int, key: int, size: int) -> None:
    ladder, status = ladder_of(book, side), books.status[at(book)]
    if kind == TOP:
        books.ladders[at(ladder)].best = books.ladders[at(ladder)].floor
    if kind <= TOP and size == 0:
        row = find_level(books, ladder, key)
        shrink_level(books, ladder, row, books.levels[at(abs(row))].size)
    elif kind <= TOP:
        row = grow_level(books, ladder, key, size)
        if row > 0:
            books.levels[at(row)].size = books.levels[at(row)].loose = size
        if key >= -books.levels[at(books.ladders[at(ladder ^ 1)].best)].key:
            status.newer_side = side if kind == LEVEL else 0
            status.crossed |= 2  # has the end of the event look at newer_side
    elif kind == CLEAR:
        bids, asks = books.ladders[at(2 * book)], books.ladders[at(2 * book + 1)]
        bids.best, asks.best = bids.floor, asks.floor
        for row in range(1, books.shared[0].rows_used if status.has_orders else 0):
            if books.orders[at(row)].ladder >> 1 == book:
                forget_order(books, row, bucket_of(books.shared[0], book, books.orders[at(row)].id))
        status.has_orders = 0
    elif kind <= RESUME:
        status.halted = kind == HALT


@kernel(allocates=False)
def _settle(books: Books, book: int) -> None:
    """At the end of an event, drop the levels that a level update crossed, and count a book that has become crossed."""
    status = books.status[at(book)]
    while status.newer_side != 0 and is_crossed(books, book):
        books.ladders[at(ladder_of(book, -status.newer_side))].best -= 1
        note(books.shared[0], STALE_LEVEL)
    crossed = is_crossed(books, book)
    if crossed and not status.crossed & 1 and not status.halted:
        note(books.shared[0], CROSSED)
    status.crossed, status.newer_side = crossed, 0
