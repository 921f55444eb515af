"""The resting orders of all books, in one hash table. Rows count from 1, and 0 stands for none."""

from typing import Any

import numpy as np

from quantgen.kernels.book_levels import GOLDEN, at, note
from quantgen.kernels.book_types import NO_PRICE, NO_ROOM, Books
from quantgen.kernels.integers import int64
from quantgen.kernels.jit import kernel


@kernel(inline=True, allocates=False)
def look_up(books: Books, book: int, order: int) -> tuple[int, int, int, int]:
    """An order's side, price, size and priority; 0, NO_PRICE, 0 and -1 if it is unknown.

    The priority is the books' clock when it joined its queue, so whatever came from a snapshot is ahead of all.
    """
    row = find_order(books, book, order, bucket_of(books.shared[0], book, order))
    if row == 0:
        return 0, NO_PRICE, 0, -1
    found = books.orders[at(row)]
    side = 1 - 2 * (found.ladder & 1)
    return side, found.key * side, found.size, found.priority


@kernel(inline=True, allocates=False)
def bucket_of(shared: Any, book: int, order: int) -> int:
    """An order's bucket. Close ids stay close, so that those of the young orders, the busiest, are in the cache."""
    offset = (at((order >> 6) + (book << 20)) * GOLDEN) >> at(36)
    return (at(order) + offset) & at(shared.mask)  # type: ignore[return-value]


@kernel(inline=True, allocates=False)
def find_order(books: Books, book: int, order: int, bucket: int) -> int:
    """An order's row, from its bucket."""
    row = int64(books.buckets[bucket])
    while row != 0 and (books.orders[at(row)].id != order or books.orders[at(row)].ladder >> 1 != book):
        row = int64(books.orders[at(row)].next)
    return row


@kernel(inline=True, allocates=False)
def add_order(books: Books, ladder: int, key: int, size: int, order: int, bucket: int) -> bool:
    """Put an unknown order at the back of its queue, leaving the levels alone. Returns whether there was room."""
    shared = books.shared[0]
    row = shared.free_row
    if row != 0:
        shared.free_row = books.orders[at(row)].next
    else:
        row = shared.rows_used
        if row == len(books.orders):
            note(shared, NO_ROOM)
            return False
        if 8 * row > shared.mask + 1:  # a sparse table, since a collision is a mispredicted branch
            _double_buckets(books.orders, books.buckets, shared)
            bucket = bucket_of(shared, ladder >> 1, order)
        shared.rows_used = row + 1
    new = books.orders[at(row)]
    new.id, new.key, new.size, new.priority, new.ladder = order, key, size, shared.clock, ladder
    new.next, books.buckets[bucket] = books.buckets[bucket], row
    books.status[at(ladder >> 1)].has_orders = 1
    return True


@kernel(allocates=False)
def _double_buckets(orders: np.ndarray, buckets: np.ndarray, shared: Any) -> None:
    shared.mask += shared.mask + 1
    for bucket in range(shared.mask + 1):
        buckets[at(bucket)] = 0
    for row in range(1, shared.rows_used):  # none is free, or there would be no need to grow
        held = orders[at(row)]
        bucket = bucket_of(shared, held.ladder >> 1, held.id)
        held.next, buckets[bucket] = buckets[bucket], row


@kernel(inline=True, allocates=False)
def forget_order(books: Books, row: int, bucket: int) -> None:
    """Free an order's row, leaving the levels alone."""
    gone, before = books.orders[at(row)], books.buckets[bucket]
    if before == row:
        books.buckets[bucket] = gone.next
    else:
        while books.orders[before].next != row:
            before = books.orders[before].next
        books.orders[before].next = gone.next
    gone.ladder, gone.next, books.shared[0].free_row = -1, books.shared[0].free_row, row
