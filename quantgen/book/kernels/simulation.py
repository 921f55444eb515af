"""The queue-reactive traders of Huang, Lehalle and Rosenbaum (2015), who use the matching engine.

The reference price lies between two ticks. The queues on either side of it gain and lose orders of one lot, at rates
that depend on their distance from it and on their length. Queues further out than the rates reach stand still.
"""

from typing import NamedTuple

import numpy as np

from quantgen.book.kernels.matching import Engine, cancel, end_event, publish, published, submit, take
from quantgen.book.kernels.state import ASK, BID, CLEAR, NO_PRICE, TRADE
from quantgen.core.jit import kernel

ADDS, CANCELS, TRADES = range(3)
TICKS_PER_UNIT = 1_000_000  # of the tape's clock, in one unit of the rates' time


class Dynamics(NamedTuple):
    """The law of a book."""

    rates: np.ndarray  # distance x length x (ADDS, CANCELS, TRADES); only the nearest queue trades
    move: float  # the chance that the reference price follows a nearest queue that has emptied
    pressure: float  # market orders come 1 + pressure times as often from one side, and 1 - pressure from the other
    reversal: float  # the rate at which the two sides swap
    lot: int = 1
    # How many lots an event moves: any of a stretch of `bursts`, whose start and length are in `stretches` at the same
    # place as its rate. Without bursts, one.
    stretches: np.ndarray = np.zeros((0, 0, 0, 2), np.int64)
    bursts: np.ndarray = np.zeros(0, np.int64)


class Queues(NamedTuple):
    """The traders' orders at each price, in ticks from the `lowest`."""

    lowest: int
    orders: np.ndarray  # prices x longest queue: ids, oldest first
    lengths: np.ndarray
    unseen: np.ndarray  # the length that a queue starts with when it first comes into reach; then 0
    guests: np.ndarray  # the lots of an outside trader, which are not on the tape
    ahead: np.ndarray  # how many of the traders' lots are ahead of those


@kernel(allocates=False)
def trade_day(
    engine: Engine, dynamics: Dynamics, queues: Queues, bid: int, count: int, close: int, chance: np.ndarray
) -> int:
    """Publish at least `count` events, or those up to `close`, and return the tick just under the reference price.

    Args:
        bid: the tick just under the reference price at the open.
        chance: three uniform numbers for each step.
    """
    time = 0
    open_day(engine, dynamics, queues, time, bid)
    lean = dynamics.pressure if chance[0, 2] < 0.5 else -dynamics.pressure
    for step in range(1, len(chance)):
        if published(engine) >= count or time > close:
            break
        total = total_rate(dynamics, queues, bid, lean)
        time += wait(total, chance[step, 0])
        bid, lean = act(engine, dynamics, queues, time, bid, lean, total, chance[step])
    return bid


@kernel(allocates=False)
def open_day(engine: Engine, dynamics: Dynamics, queues: Queues, time: int, bid: int) -> None:
    """Publish a fresh book."""
    publish(engine, time, CLEAR, 0, NO_PRICE, 0, 0)
    for price in range(bid + 1 - len(dynamics.rates), bid + 1 + len(dynamics.rates)):
        _open_queue(engine, dynamics, queues, time, BID if price <= bid else ASK, price)
    end_event(engine)


@kernel(inline=True, allocates=False)
def total_rate(dynamics: Dynamics, queues: Queues, bid: int, lean: float) -> float:
    """The rate at which anything happens."""
    return _choose(dynamics, queues, bid, lean, np.inf)[3]


@kernel(inline=True, allocates=False)
def wait(total: float, draw: float) -> int:
    """The ticks of the clock until it does."""
    return 1 + int(min(-np.log1p(-draw) / total * TICKS_PER_UNIT, 1e17))


@kernel(allocates=False)
def act(
    engine: Engine,
    dynamics: Dynamics,
    queues: Queues,
    time: int,
    bid: int,
    lean: float,
    total: float,
    draws: np.ndarray,
) -> tuple[int, float]:
    """Publish one trader's event, and return the new `bid` and `lean`."""
    side, price, action, _ = _choose(dynamics, queues, bid, lean, draws[1] * total)
    if side == 0:
        return bid, -lean
    lots = 1
    if len(dynamics.bursts):
        stretch = dynamics.stretches[(bid + (side == ASK) - price) * side, _length(queues, price), action]
        lots = dynamics.bursts[stretch[0] + int(draws[0] * 2**24 % 1 * stretch[1])]  # the wait hardly uses those digits
    for _ in range(lots):
        if action == TRADES and _length(queues, price) == 0:  # it goes on to the next queue
            bid = follow(engine, dynamics, queues, time, bid, side)
            price = bid + (side == ASK)
        if not has_room(engine, queues):
            break
        if action == ADDS:
            _join(engine, dynamics, queues, time, side, price)
        elif action == CANCELS:
            leave(engine, dynamics, queues, time, price, int(draws[2] * (queues.lengths[price] + queues.guests[price])))
        elif queues.guests[price] and queues.ahead[price] == 0:
            publish(engine, time, TRADE, -side, queues.lowest + price, dynamics.lot, -1)
            queues.guests[price] -= 1
        elif queues.lengths[price]:
            take(engine, time, -side, NO_PRICE, dynamics.lot)
            _close_up(queues, price, 0)
    emptied = lots > 0 and _length(queues, price) == 0 and price == bid + (side == ASK)
    if emptied and draws[2] < dynamics.move:
        bid = follow(engine, dynamics, queues, time, bid, side)
    end_event(engine)
    return bid, lean


@kernel(inline=True, allocates=False)
def has_room(engine: Engine, queues: Queues) -> bool:
    """Whether the tape can take an event, and then a queue that comes into reach."""
    return published(engine) + queues.orders.shape[1] + 1 < len(engine.tape.time)


@kernel(allocates=False)
def follow(engine: Engine, dynamics: Dynamics, queues: Queues, time: int, bid: int, side: int) -> int:
    """Move the reference price past a side's nearest queue, which is empty. Returns the new `bid`."""
    outermost = bid + (side == ASK) - side * len(dynamics.rates)
    if not (0 <= outermost < len(queues.lengths) and has_room(engine, queues)):
        return bid
    _open_queue(engine, dynamics, queues, time, side, outermost)
    return bid - side


@kernel(allocates=False)
def leave(engine: Engine, dynamics: Dynamics, queues: Queues, time: int, price: int, place: int) -> None:
    """Cancel the lot at a place in a queue, if the traders have one there."""
    if place < queues.lengths[price]:
        cancel(engine, time, queues.orders[price, place], dynamics.lot)
        _close_up(queues, price, place)


@kernel(inline=True, allocates=False)
def _length(queues: Queues, price: int) -> int:
    return min(queues.lengths[price] + queues.guests[price], queues.orders.shape[1] - 1)


@kernel(inline=True, allocates=False)
def _choose(dynamics: Dynamics, queues: Queues, bid: int, lean: float, draw: float) -> tuple[int, int, int, float]:
    """The side, price and action at which the summed rates pass `draw`, and that sum. Side 0 is a reversal."""
    total = 0.0
    for distance in range(len(dynamics.rates)):
        for side in (BID, ASK):
            price = bid + (side == ASK) - side * distance
            for action in range(2 if distance else 3):
                rate = dynamics.rates[distance, _length(queues, price), action]
                total += rate * (1 - side * lean) if action == TRADES else rate
                if total > draw:
                    return side, price, action, total
    return 0, 0, 0, total + dynamics.reversal


@kernel(allocates=False)
def _open_queue(engine: Engine, dynamics: Dynamics, queues: Queues, time: int, side: int, price: int) -> None:
    for _ in range(queues.unseen[price]):
        _join(engine, dynamics, queues, time, side, price)
    queues.unseen[price] = 0


@kernel(allocates=False)
def _join(engine: Engine, dynamics: Dynamics, queues: Queues, time: int, side: int, price: int) -> None:
    if queues.lengths[price] < queues.orders.shape[1] - 1:
        order = published(engine)
        queues.orders[price, queues.lengths[price]] = order
        queues.lengths[price] += 1
        submit(engine, time, side, queues.lowest + price, dynamics.lot, order)


@kernel(inline=True, allocates=False)
def _close_up(queues: Queues, price: int, place: int) -> None:
    queues.lengths[price] -= 1
    queues.ahead[price] = max(queues.ahead[price] - 1, 0)
    for behind in range(place, queues.lengths[price]):
        queues.orders[price, behind] = queues.orders[price, behind + 1]
