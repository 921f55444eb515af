"""The loops of reading a feed."""

import numpy as np

from quantgen.kernels.book_events import apply_event
from quantgen.kernels.book_levels import depth, level
from quantgen.kernels.book_types import (
    ADD,
    ASK,
    BID,
    DELETE,
    IMAGE,
    LARGEST,
    MODIFY,
    NO_PRICE,
    NOTHING,
    Books,
    Stream,
)
from quantgen.kernels.integers import int64
from quantgen.kernels.jit import kernel

_SHORTEST_RECORD = 16
_UNSEEN, _ADDED, _DELETED, _DELETED_EARLY = range(4)


@kernel()
def record_starts(data: np.ndarray, most: int) -> tuple[np.ndarray, int]:
    """Where the first whole DBN records start, and where they end. Each begins with its length in 4-byte words."""
    starts = np.empty(min(most, len(data) // _SHORTEST_RECORD), np.int64)
    count = end = 0
    while count < len(starts) and end < len(data) and _SHORTEST_RECORD <= 4 * data[end] <= len(data) - end:
        starts[count] = end
        count, end = count + 1, end + 4 * data[end]
    return starts[:count], end


@kernel()
def never_backwards(time: np.ndarray, book: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Each time, or its book's latest if that is later. `latest` is brought up to date."""
    held = np.empty(len(time), np.int64)
    for row in range(len(time)):
        held[row] = latest[book[row]] = max(time[row], latest[book[row]])
    return held


@kernel()
def blank_missing_levels(images: np.ndarray) -> np.ndarray:
    """Give every level without a usable price and size NO_PRICE and 0. Returns which rows had an impossible one."""
    wrong = np.zeros(len(images), np.bool_)
    for row in range(len(images)):
        for column in range(0, images.shape[1], 2):
            price, size = images[row, column], images[row, column + 1]
            if not (-LARGEST <= price <= LARGEST and 0 < size <= LARGEST):
                wrong[row] |= price != NO_PRICE and size != 0
                images[row, column], images[row, column + 1] = NO_PRICE, 0
    return wrong


@kernel()
def complete_orders(
    number: np.ndarray, previous: np.ndarray, kind: np.ndarray, side: np.ndarray, price: np.ndarray, late: np.ndarray
) -> None:
    """Give events the side and price of their order where they have none, and void those that came too late.

    An event is late if its order has been deleted. An ADD may use the id again, unless the DELETE overtook it.
    `number` counts the orders from 0, and `previous` has -1 for each.
    """
    state = np.zeros(len(previous), np.int8)
    for row in range(len(number)):
        order = number[row]
        if not ADD <= kind[row] <= MODIFY:
            continue
        if state[order] == _DELETED_EARLY or (state[order] == _DELETED and kind[row] != ADD):
            if kind[row] == ADD:
                state[order] = _DELETED
            late[row], kind[row] = True, NOTHING
            continue
        if kind[row] == ADD:
            state[order] = _ADDED
        elif previous[order] >= 0:
            if side[row] == 0:
                side[row] = side[previous[order]]
            if price[row] == NO_PRICE:
                price[row] = price[previous[order]]
        if kind[row] == DELETE:
            state[order] = _DELETED if state[order] == _ADDED else _DELETED_EARLY
        elif kind[row] == ADD or kind[row] == MODIFY:
            previous[order] = row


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
