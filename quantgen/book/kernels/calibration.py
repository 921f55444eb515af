"""What a book's queues did, as the queue-reactive model counts it."""

import numpy as np

from quantgen.book.kernels.events import apply
from quantgen.book.kernels.orders import is_crossed, level, size_at
from quantgen.book.kernels.simulation import ADDS, CANCELS, TRADES
from quantgen.book.kernels.state import ASK, BID, EXECUTE, LAST, NO_PRICE, PAUSE, TRADE, Books, Stream
from quantgen.core.jit import kernel

_NOTICE = 10**6  # nanoseconds within which a trade's size leaves the book


@kernel()
def queue_history(
    books: Books, stream: Stream, tick: int, reach: int, start: int, end: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow the nearest queues of one book between two times, from the end of each venue's event to the next.

    Returns:
        Changes x (distance, the queue's size before, action, size); spells x (distance, size, nanoseconds); and how
        often an empty nearest queue was refilled from its own side, and from the other.
    """
    changes, spells = [(0, 0, 0, 0)][:0], [(0, 0, 0)][:0]  # empty, and of a known type
    sizes, since = np.zeros((2, reach), np.int64), np.zeros((2, reach), np.int64)
    traded, refills = np.zeros(2, np.int64), np.zeros(2, np.int64)
    under, clock, before, noticed = NO_PRICE, 0, 0, 0  # `under` is the price just under the reference price
    for event in range(len(stream.time)):
        time, kind = stream.time[event], stream.kind[event]
        if time > end:
            break
        apply(books, stream, event)
        if time > noticed + _NOTICE:
            traded[:] = 0
        if (kind == EXECUTE) | (kind == TRADE) and stream.side[event]:
            traded[1 if (stream.side[event] == ASK) == (kind == EXECUTE) else 0] += stream.size[event]
            noticed = time
        if not stream.flags[event] & LAST or time < start:
            continue
        bid, ask = level(books, 0, BID, 0)[0], level(books, 0, ASK, 0)[0]
        priced = bid != NO_PRICE and ask != NO_PRICE and not is_crossed(books, 0) and not books.status[0].halted
        followed = priced and under != NO_PRICE and time - before <= PAUSE
        clock, before = clock + (time - before) * followed, time
        for half, side in enumerate((BID, ASK)):
            taken = 0
            for distance in range(reach if followed else 0):
                price, was = under + tick * (half - side * distance), sizes[half, distance]
                change = size_at(books, 0, side, price) - was
                hit = min(max(-change, 0), traded[half] - taken)
                taken += hit
                if change + hit:
                    changes.append((distance, was, ADDS if change > 0 else CANCELS, abs(change + hit)))
                opposed = size_at(books, 0, -side, price)
                if distance == 0 and opposed:
                    changes.append((0, 0, ADDS, opposed))
                    refills[1] += 1
                elif distance == 0 and was == 0 and change:
                    refills[0] += 1
            if taken:
                changes.append((0, sizes[half, 0], TRADES, taken))
                traded[half] -= taken
        if priced:
            # With an even spread the mid is on a tick, and the reference price stays on the side that it was.
            low = bid + ((ask - bid) // tick - 1) // 2 * tick
            under = low + tick if (ask - bid) // tick % 2 == 0 and under > low else low
        for half, side in enumerate((BID, ASK)):
            for distance in range(reach):
                size = size_at(books, 0, side, under + tick * (half - side * distance)) if priced else 0
                if size != sizes[half, distance]:
                    spells.append((distance, sizes[half, distance], clock - since[half, distance]))
                    sizes[half, distance], since[half, distance] = size, clock
        under = under if priced else NO_PRICE
    for half in range(2):
        for distance in range(reach):
            spells.append((distance, sizes[half, distance], clock - since[half, distance]))
    return np.array(changes), np.array(spells), refills
