"""The loops of reading a feed. Each makes one pass, since a new array costs more than what is computed for it."""

import numpy as np

from quantgen.book.kernels.orders import GOLDEN, at
from quantgen.book.kernels.state import ADD, DELETE, LARGEST, LEVEL, MODIFY, NO_PRICE, NOTHING, TOP, Stream
from quantgen.core.jit import kernel

NO_TIME = np.iinfo(np.int64).min
TOO_LARGE = LARGEST + 1
SLOT_BITS, MOST_DISTINCT = 16, 1 << 14
_SHORTEST_RECORD = 16

_UNSEEN, _ADDED, _DELETED, _DELETED_EARLY = range(4)
# An order's next state, by its state and by what the event does: an ADD, a DELETE, or anything else.
_NEXT = np.array(
    [
        [_ADDED, _DELETED_EARLY, _UNSEEN],
        [_ADDED, _DELETED, _ADDED],
        [_ADDED, _DELETED, _DELETED],
        [_DELETED, _DELETED_EARLY, _DELETED_EARLY],
    ],
    np.uint8,
)
_IS_LATE = np.array([[False] * 3, [False] * 3, [False, True, True], [True] * 3])
_DOES = np.array([0 if kind == ADD else 1 if kind == DELETE else 2 for kind in range(MODIFY + 1)], np.uint8)


@kernel()
def record_starts(data: np.ndarray, most: int) -> tuple[np.ndarray, int]:
    """Where the first whole DBN records start, and where they end. Each begins with its length in 4-byte words."""
    starts = np.empty(min(most, len(data) // _SHORTEST_RECORD), np.int64)
    count = end = 0
    while count < len(starts) and end < len(data) and _SHORTEST_RECORD <= 4 * data[end] <= len(data) - end:
        starts[count] = end
        count, end = count + 1, end + 4 * data[end]
    return starts[:count], end


@kernel(allocates=False)
def number_values(codes: np.ndarray, values: np.ndarray, slots: np.ndarray, seen: np.ndarray) -> int:
    """Number 64-bit values in order of appearance. Returns how many there are, or -1 if `seen` is too short.

    `slots` is a hash table of zeros, and `seen` takes each value's first row and two words that tell it apart.
    """
    count = 0
    for row in range(len(codes)):
        code = _code(slots, seen, count, row, at(values[row]), at(0))
        if code == len(seen):
            return -1
        codes[row], count = code, max(count, code + 1)
    return count


@kernel(allocates=False)
def number_texts(codes: np.ndarray, offsets: np.ndarray, words: np.ndarray, slots: np.ndarray, seen: np.ndarray) -> int:
    """The same for Arrow's texts, or -1 if one has over 15 bytes. `words` has the eight bytes from each byte on."""
    count = 0
    for row in range(len(codes)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        head, tail = _leading(words, start, min(length, 7)), at(0)
        if length > 7:
            if length > 15:
                return -1
            tail = words[at(start + length - 8)]
        code = _code(slots, seen, count, row, head | at(length) << at(56), tail)
        if code == len(seen):
            return -1
        codes[row], count = code, max(count, code + 1)
    return count


@kernel(inline=True, allocates=False)
def _leading(words: np.ndarray, start: int, length: int) -> np.uint64:
    inside = min(start, len(words) - 1)
    return (words[at(inside)] >> at(8 * (start - inside) & 63)) & ((at(1) << at(8 * length)) - at(1))


@kernel(inline=True, allocates=False)
def _slot(word: np.uint64) -> np.uint64:
    return ((word ^ (word >> at(32))) * GOLDEN) >> at(64 - SLOT_BITS)


@kernel(inline=True, allocates=False)
def _code(slots: np.ndarray, seen: np.ndarray, count: int, row: int, head: np.uint64, tail: np.uint64) -> int:
    slot = _slot(head + tail * GOLDEN)
    while slots[slot]:
        code = at(slots[slot] - 1)
        if (seen[code, 1] == head) & (seen[code, 2] == tail):
            return int(slots[slot]) - 1
        slot = (slot + at(1)) & at(len(slots) - 1)
    if count < len(seen):
        slots[slot], seen[count, 0], seen[count, 1], seen[count, 2] = count + 1, row, head, tail
    return count


@kernel(allocates=False)
def drop_repeats(out: np.ndarray, words: np.ndarray, recent: np.ndarray) -> int:
    """Copy the words but for most repeats and zeros, and return how many are left. `recent` is a table of zeros."""
    count = 0
    for word in words:
        if recent[_slot(word)] != word:
            recent[_slot(word)] = out[count] = word
            count += 1
    return count


@kernel(allocates=False)
def look_up_codes(out: np.ndarray, table: np.ndarray, positions: np.ndarray) -> None:
    """`table[positions]`, for which numpy would first widen the positions."""
    for row in range(len(out)):
        out[row] = table[at(positions[row])]


@kernel(allocates=False)
def scale_to_integers(out: np.ndarray, values: np.ndarray, scale: float, missing: int) -> None:
    """Numbers times a scale, rounded: `missing` for NaN, and TOO_LARGE for what no event can hold."""
    for row in range(len(out)):
        exact = np.rint(values[row] * scale)
        out[row] = np.int64(exact) if abs(exact) <= LARGEST else missing if np.isnan(exact) else TOO_LARGE


@kernel(allocates=False)
def scale_times(out: np.ndarray, counts: np.ndarray, per_unit: int, latest: int) -> None:
    """Counts of a unit as nanoseconds, with NO_TIME for those further than `latest` from 1970."""
    least, most = -latest // per_unit, latest // per_unit
    for row in range(len(out)):
        out[row] = counts[row] * per_unit if least <= counts[row] <= most else NO_TIME


@kernel(allocates=False)
def mark_unusable(wrong: np.ndarray, stream: Stream) -> None:
    """Mark the events whose kind, side, price or size is impossible, or missing where the book needs it."""
    for row in range(len(wrong)):
        kind, side, price, size = stream.kind[row], stream.side[row], stream.price[row], stream.size[row]
        priced, puts = price != NO_PRICE, (kind == ADD) | (kind == MODIFY) | ((kind >= LEVEL) & (kind <= TOP))
        impossible = (kind < 0) | (side < -1) | (side > 1) | (size < 0) | (size > LARGEST)
        impossible |= priced & ((price < -LARGEST) | (price > LARGEST))
        wrong[row] = impossible | (((puts & (size > 0)) | (kind == LEVEL)) & ((price == NO_PRICE) | (side == 0)))


@kernel(allocates=False)
def find_backwards(found: np.ndarray, time: np.ndarray, book: np.ndarray, latest: np.ndarray) -> int:
    """Write each row whose time is before its book's latest, and that time. `latest` is brought up to date."""
    count = 0
    for row in range(len(time)):
        own = at(book[row])
        if time[row] < latest[own]:
            found[count, 0], found[count, 1] = row, latest[own]
            count += 1
        else:
            latest[own] = time[row]
    return count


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


@kernel(allocates=False)
def void_late(late: np.ndarray, kind: np.ndarray, number: np.ndarray, lowest: int, states: np.ndarray) -> None:
    """Mark and void the events of orders that have been deleted. An ADD may use the id again, unless it was overtaken.

    `number` counts the orders from `lowest`, and `states` has a zero for each.
    """
    for row in range(len(number)):
        if ADD <= kind[row] <= MODIFY:
            order, does = at(number[row] - lowest), _DOES[at(kind[row])]
            if _IS_LATE[states[order], does]:
                late[row], kind[row] = True, NOTHING
            states[order] = _NEXT[states[order], does]


@kernel(allocates=False)
def complete_orders(
    side: np.ndarray, price: np.ndarray, kind: np.ndarray, number: np.ndarray, lowest: int, previous: np.ndarray
) -> None:
    """Give events the side and price of their order where they have none. `previous` has -1 for each order."""
    for row in range(len(number)):
        order = at(number[row] - lowest)
        if ADD < kind[row] <= MODIFY and previous[order] >= 0:
            if side[row] == 0:
                side[row] = side[previous[order]]
            if price[row] == NO_PRICE:
                price[row] = price[previous[order]]
        if kind[row] == ADD or kind[row] == MODIFY:
            previous[order] = row
