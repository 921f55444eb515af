"""The resting orders of all books, and their price levels. Rows count from 1, and 0 stands for none."""

from typing import Any

import numpy as np

from quantgen.book.kernels.state import HINT_BITS, LOGGED_FAULTS, NO_PRICE, NO_ROOM, UNSETTLED, Books
from quantgen.core.jit import kernel
from quantgen.core.scalars import int64

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NEAR = 2
# Numba checks a signed index for being negative at every use, and an unsigned one never.
at = np.uint64


@kernel(inline=True, allocates=False)
def ladder_of(book: int, side: int) -> int:
    """The number of one side of a book."""
    return 2 * book + (side < 0)


@kernel(inline=True, allocates=False)
def depth(books: Books, book: int, side: int) -> int:
    """How many levels a side has."""
    ends = books.ladders[at(ladder_of(book, side))]
    return ends.best - ends.floor


@kernel(inline=True, allocates=False)
def level(books: Books, book: int, side: int, rank: int) -> tuple[int, int]:
    """The price and size of a side's level, 0 being the best; NO_PRICE and 0 where it has none."""
    ends = books.ladders[at(ladder_of(book, side))]
    if ends.best - rank <= ends.floor or rank < 0:
        return NO_PRICE, 0
    found = books.levels[at(ends.best - rank)]
    return found.key * side, found.size


@kernel(inline=True, allocates=False)
def size_at(books: Books, book: int, side: int, price: int) -> int:
    """The size that rests at a price."""
    row = find_level(books, ladder_of(book, side), price * side)
    return books.levels[at(row)].size if row > 0 else 0


@kernel(inline=True, allocates=False)
def is_crossed(books: Books, book: int) -> bool:
    """Whether the best bid is at or above the best ask."""
    bids, asks = books.ladders[at(2 * book)], books.ladders[at(2 * book + 1)]
    return books.levels[at(bids.best)].key >= -books.levels[at(asks.best)].key


@kernel(inline=True, allocates=False)
def _slot(ladder: int, key: int) -> np.uint64:
    """Where a level's hint is. With a single product, half of all prices a cent apart would share theirs."""
    product = at(key + ladder) * GOLDEN
    return ((product ^ (product >> at(32))) * GOLDEN) >> at(64 - HINT_BITS)


@kernel(inline=True, allocates=False)
def hinted_level(books: Books, ladder: int, key: int) -> int:
    """The row of a level if it is where it was last seen, and else 0."""
    ends, hint = books.ladders[at(ladder)], int64(books.shared[0].hints[_slot(ladder, key)])
    return hint if ends.floor < hint <= ends.best and books.levels[at(hint)].key == key else 0


@kernel(inline=True, allocates=False)
def find_level(books: Books, ladder: int, key: int) -> int:
    """The row of a level, which is positive. If there is none: minus the row of the next worse one."""
    levels, ends, hints = books.levels, books.ladders[at(ladder)], books.shared[0].hints
    floor, best, slot = ends.floor, ends.best, _slot(ladder, key)
    hint = hinted_level(books, ladder, key)
    if hint:
        return hint
    if key > levels[at(best)].key:
        return -best
    # A level mostly comes back near where it was, and a price that has not been seen is mostly near the best.
    hint = min(max(hints[slot], floor), best)
    row, last = max(hint - _NEAR, floor), min(hint + _NEAR - 1, best)
    if levels[at(row)].key > key:
        row = floor
    if levels[at(last)].key < key:
        last = best
    span = last - row + 1
    while span > 1:
        half = span >> 1
        # All ones where the level is better. A comparison, or a shift by 63, would be compiled to a branch.
        row += half & ~((key - levels[at(row + half)].key) >> 62)
        span -= half
    hints[slot] = row
    return row if row > floor and levels[at(row)].key == key else -row


@kernel(inline=True, allocates=False)
def grow_level(books: Books, ladder: int, key: int, size: int) -> int:
    """Add a positive size at a price, and return the level's row, or 0 if all rows are taken."""
    row = find_level(books, ladder, key)
    if row > 0:
        books.levels[at(row)].size += size
        return row
    # The shorter part of the ladder makes way.
    below, ends, shared = -row, books.ladders[at(ladder)], books.shared[0]
    fits_above = ends.best < ends.ceiling
    if ends.floor > ends.cellar and (below - ends.floor < ends.best - below or not fits_above):
        ends.floor -= 1
        row, free = below, ends.floor
    elif fits_above:
        ends.best += 1
        row, free = below + 1, ends.best
    else:
        note(shared, NO_ROOM)
        return 0
    if row != free:
        _move_gap(books.levels, shared, ladder, free, row)
    opened = books.levels[at(row)]
    opened.key, opened.size, opened.loose = key, size, 0
    shared.hints[_slot(ladder, key)] = row
    if key >= -books.levels[at(books.ladders[at(ladder ^ 1)].best)].key:  # only a new level can cross the book
        books.status[at(ladder >> 1)].crossed |= UNSETTLED
    return row


@kernel(inline=True, allocates=False)
def shrink_level(books: Books, ladder: int, row: int, size: int) -> None:
    """Take a size from the level in a row, if the row is positive. An empty level goes."""
    if row <= 0:
        return
    books.levels[at(row)].size -= size
    if books.levels[at(row)].size <= 0:
        ends = books.ladders[at(ladder)]
        if row - ends.floor < ends.best - row:
            freed = ends.floor
            ends.floor += 1
        else:
            freed = ends.best
            ends.best -= 1
        if row != freed:
            _move_gap(books.levels, books.shared[0], ladder, row, freed)


@kernel(allocates=False)
def _move_gap(levels: np.ndarray, shared: Any, ladder: int, gap: int, target: int) -> None:
    """Bring an unused row to another place, by moving each level between them. Their hints go with them."""
    step = 1 if target > gap else -1
    while gap != target:
        shared.hints[_slot(ladder, levels[at(gap + step)].key)] = gap
        levels[at(gap)] = levels[at(gap + step)]
        gap += step


@kernel(allocates=False)
def note(shared: Any, fault: int) -> None:
    """Count a fault of the current event."""
    count = shared.fault_counts[fault]
    if count < LOGGED_FAULTS:
        shared.fault_clocks[fault, count] = shared.clock
    shared.fault_counts[fault] = count + 1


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
