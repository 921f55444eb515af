"""Parent orders among simulated traders, who see them: their queues count what rests, and lose what is taken."""

import numpy as np

from quantgen.book.kernels.algorithms import Plan
from quantgen.book.kernels.execution import Signals, Strategy, pass_time, trade_events
from quantgen.book.kernels.matching import Engine, end_event, published
from quantgen.book.kernels.orders import depth, find_level, ladder_of, level, shrink_level
from quantgen.book.kernels.simulation import Dynamics, Queues, act, follow, has_room, leave, open_day, total_rate, wait
from quantgen.book.kernels.state import ASK, BID, Books, Stream
from quantgen.book.kernels.trader import NEVER, TAKEN, Desk
from quantgen.core.jit import kernel


@kernel(allocates=False)
def trade_among(
    strategy: Strategy,
    plan: Plan,
    desk: Desk,
    books: Books,
    signals: Signals,
    tape: Stream,
    engine: Engine,
    dynamics: Dynamics,
    queues: Queues,
    bid: int,
    time: int,
    chance: np.ndarray,
) -> bool:
    """Open a book at a time, and run until the parents are over. False if the tape or the chance ran out first.

    Args:
        tape: a view of the engine's, which the desk reads as it is written.
    """
    account, read = desk.account[0], 0
    open_day(engine, dynamics, queues, time, bid)
    for step in range(len(chance)):
        if not has_room(engine, queues):
            return False
        bid = _give_up_taken(desk, books, engine, dynamics, queues, time, bid, chance[step, 2])
        if read < published(engine):
            trade_events(strategy, plan, desk, books, signals, tape, read, published(engine))
            read = published(engine)
            continue  # a resting order may have taken more
        if account.stop or account.wake == NEVER:
            return True
        _seat(desk, dynamics, queues, bid, 1)
        total = total_rate(dynamics, queues, bid, 0.0)
        following, due = time + wait(total, chance[step, 0]), max(min(account.next_arrival, account.wake), time)
        if due < following:  # the traders' waits have no memory, so they can be drawn again
            _seat(desk, dynamics, queues, bid, 0)
            pass_time(strategy, plan, desk, books, signals, time, due + 1, True)
        else:
            moved = act(engine, dynamics, queues, following, bid, 0.0, total, chance[step])[0]
            _seat(desk, dynamics, queues, bid, 0)
            bid = moved
        time = min(due, following)
    return False


@kernel(inline=True, allocates=False)
def _seat(desk: Desk, dynamics: Dynamics, queues: Queues, bid: int, present: int) -> None:
    """Put the resting orders into the traders' queues as guests, or take them out again."""
    for slot in range(desk.account[0].slots_used):
        if desk.sent[slot].resting < 0:
            continue
        order = desk.orders[desk.sent[slot].resting]
        price, ahead = order.price - queues.lowest, order.ahead // dynamics.lot
        if (price <= bid) == (order.side == BID):
            queues.ahead[price] = min(queues.ahead[price], ahead) if queues.guests[price] else ahead
            queues.guests[price] = present * (queues.guests[price] - -order.left // dynamics.lot)


@kernel(inline=True, allocates=False)
def _give_up_taken(
    desk: Desk, books: Books, engine: Engine, dynamics: Dynamics, queues: Queues, time: int, bid: int, draw: float
) -> int:
    """Remove from the traders' queues the whole lots that the desk has taken. Returns the new `bid`."""
    for side in (BID, ASK):
        ladder, rank, emptied = ladder_of(TAKEN, side), 0, -1
        while rank < depth(books, TAKEN, side) and has_room(engine, queues):
            price, size = level(books, TAKEN, side, rank)
            place = price - queues.lowest
            if size < dynamics.lot or queues.lengths[place] == 0:
                rank += 1
                continue
            shrink_level(books, ladder, find_level(books, ladder, price * side), dynamics.lot)
            leave(engine, dynamics, queues, time, place, 0)
            # As for a trader's own market order: the reference price is pushed to the last queue that it reached.
            for _ in range((bid + (side == ASK) - place) * side):
                if queues.lengths[bid + (side == ASK)] == 0:
                    bid = follow(engine, dynamics, queues, time, bid, side)
            emptied = place if queues.lengths[place] == 0 else -1
        if emptied == bid + (side == ASK) and draw < dynamics.move:
            bid = follow(engine, dynamics, queues, time, bid, side)
    end_event(engine)
    return bid
