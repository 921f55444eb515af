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
import numpy as np
from numba.extending import intrinsic

from quantgen.alpha.kernels.simd import prefetch
from quantgen.book.kernels.orders import (
    add_order,
    at,
    bucket_of,
    depth,
    find_level,
    find_order,
    forget_order,
    grow_level,
    hinted_level,
    is_crossed,
    ladder_of,
    level,
    note,
    shrink_level,
)
from quantgen.book.kernels.state import (
    ADD,
    ASK,
    BID,
    CLEAR,
    CROSSED,
    DELETE,
    DUPLICATE_ORDER,
    HALT,
    IMAGE,
    LAST,
    LEVEL,
    MODIFY,
    NO_PRICE,
    NOTHING,
    OVERSIZED,
    RESTATED,
    RESUME,
    STALE_LEVEL,
    TOP,
    UNKNOWN_ORDER,
    UNSETTLED,
    Books,
    Stream,
)
from quantgen.core.jit import kernel
from quantgen.core.scalars import int64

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
def apply(books: Books, stream: Stream, event: int) -> tuple[int, int, int, int]:
    """Apply one event of a stream. Returns what `apply_event` does."""
    if event + 2 * _AHEAD < len(stream.order):  # an order's bucket, and later its row, are fetched before they are due
        shared, far, near = books.shared[0], at(event + 2 * _AHEAD), at(event + _AHEAD)
        _prefetch(books.buckets, bucket_of(shared, int64(stream.book[far]), stream.order[far]))  # type: ignore[call-arg]
        _prefetch(books.orders, books.buckets[bucket_of(shared, int64(stream.book[near]), stream.order[near])])
    i = at(event)
    book, kind, side, flags = int64(stream.book[i]), int64(stream.kind[i]), int64(stream.side[i]), stream.flags[i]
    return apply_event(books, book, kind, side, stream.price[i], stream.size[i], stream.order[i], int64(flags))


@kernel(inline=True, allocates=False)
def apply_event(
    books: Books, book: int, kind: int, side: int, price: int, size: int, order: int, flags: int
) -> tuple[int, int, int, int]:
    """Apply one event. `book` must be one of the books, and whatever rests needs a side and a price.

    Returns:
        The side and price at which the order that it names was resting, the size that lost its place there, and the
        order's priority. For an unknown order: the event's own side and price, and a priority of -1.
    """
    old_side, old_price, leaves, priority = side, price, 0, -1
    shared, ladder, key = books.shared[0], ladder_of(book, side), price * side
    # The kind is the branch to be mispredicted. What is read before it is under way meanwhile.
    bucket, hinted = bucket_of(shared, book, order), hinted_level(books, ladder, key)
    joins = kind == ADD and find_order(books, book, order, bucket) == 0
    if not joins and kind <= MODIFY:
        row, joins = find_order(books, book, order, bucket), (kind == ADD) | (kind == MODIFY)
        if row != 0:
            held = books.orders[at(row)]
            old_ladder, old_key, priority, leaves = int64(held.ladder), held.key, held.priority, held.size
            old_side = 1 - 2 * (old_ladder & 1)
            old_price = old_key * old_side
            in_place = (old_ladder == ladder) & (old_key == key)
            if kind != DELETE:
                if kind == MODIFY and in_place and size <= held.size:
                    joins, leaves = False, held.size - size
                elif kind == ADD and not flags & RESTATED:
                    note(shared, DUPLICATE_ORDER)
                elif not joins:
                    leaves = min(size, held.size)
                    if size > held.size:
                        note(shared, OVERSIZED)
            held.size -= leaves
            if held.size == 0:
                forget_order(books, row, bucket)
            old_level = hinted if in_place and hinted else find_level(books, old_ladder, old_key)
            shrink_level(books, old_ladder, old_level, leaves)
            hinted = 0  # levels may have moved
        else:
            loose = 0 if joins else _take_loose(books, ladder, key, size)
            leaves = min(size, loose)
            if loose == 0 or size > loose:
                note(shared, UNKNOWN_ORDER)
    elif kind >= LEVEL:
        _apply_to_levels(books, book, kind, side, key, size)
    if joins and size > 0 and add_order(books, ladder, key, size, order, bucket):
        if hinted:
            books.levels[at(hinted)].size += size
        else:
            grow_level(books, ladder, key, size)
    if books.status[at(book)].crossed != 0 and flags & LAST:
        _settle(books, book)
    shared.clock += 1
    return old_side, old_price, leaves, priority


@kernel(allocates=False)
def _take_loose(books: Books, ladder: int, key: int, size: int) -> int:
    """Take an unknown order's size from what a snapshot put at its level. Returns how much of that there was."""
    row = find_level(books, ladder, key)
    loose = min(books.levels[at(row)].loose, books.levels[at(row)].size) if row > 0 else 0
    if loose > 0:
        books.levels[at(row)].loose = loose - min(size, loose)
        shrink_level(books, ladder, row, min(size, loose))
    return loose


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
            status.crossed |= UNSETTLED  # has the end of the event look at newer_side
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


@kernel(allocates=False)
def follow_images(
    books: Books, stream: Stream, images: np.ndarray, quotes_first: bool, start: int, changes: np.ndarray
) -> tuple[int, int]:
    """Write each row's event, and the IMAGE events that make its book equal to the row's image.

    `changes` takes the row, kind, side, price and size of each. With `quotes_first` the image is from before the row's
    event, which must then leave the book as it is. Returns the row at which `changes` was full, and its length.
    """
    count = 0
    for row in range(start, len(images)):
        book, kind = int64(stream.book[row]), int64(stream.kind[row])
        if count + depth(books, book, BID) + depth(books, book, ASK) + images.shape[1] + 2 > len(changes):
            return row, count
        first = count
        if not quotes_first:
            count = _write(changes, count, row, kind, int64(stream.side[row]), stream.price[row], stream.size[row])
            _apply(books, stream, changes, first, count)
        differences = count
        for side in (BID, ASK):
            count = _write_differences(books, book, side, images, row, changes, count)
        _apply(books, stream, changes, differences, count)
        if quotes_first and (kind != NOTHING or count == first):
            count = _write(changes, count, row, kind, int64(stream.side[row]), stream.price[row], stream.size[row])
    return len(images), count


@kernel(allocates=False)
def _apply(books: Books, stream: Stream, changes: np.ndarray, start: int, stop: int) -> None:
    for change in range(start, stop):
        row, kind, side = changes[change, 0], changes[change, 1], changes[change, 2]
        price, size = changes[change, 3], changes[change, 4]
        apply_event(books, int64(stream.book[row]), kind, side, price, size, stream.order[row], 0)


@kernel(inline=True, allocates=False)
def _write_differences(
    books: Books, book: int, side: int, images: np.ndarray, row: int, changes: np.ndarray, count: int
) -> int:
    """Walk down the book's side and the image's together, both being sorted."""
    rank, column = 0, 0 if side == BID else 2
    while True:
        while column < images.shape[1] and images[row, column + 1] == 0:
            column += 4
        held_price, held = level(books, book, side, rank)
        price, size = (images[row, column], images[row, column + 1]) if column < images.shape[1] else (NO_PRICE, 0)
        if held_price == NO_PRICE and size == 0:
            return count
        if held_price != NO_PRICE and (size == 0 or held_price * side > price * side):
            count = _write(changes, count, row, IMAGE, side, held_price, 0)
            rank += 1
            continue
        if held_price != price or held != size:
            count = _write(changes, count, row, IMAGE, side, price, size)
        rank, column = rank + (held_price == price), column + 4


@kernel(inline=True, allocates=False)
def _write(changes: np.ndarray, count: int, row: int, kind: int, side: int, price: int, size: int) -> int:
    changes[count, 0], changes[count, 1], changes[count, 2] = row, kind, side
    changes[count, 3], changes[count, 4] = price, size
    return count + 1
