"""The queue-reactive model of Huang, Lehalle and Rosenbaum (2015), as traders who send orders to the matching engine.

The reference price lies between two ticks. The queues on either side of it gain and lose one order at a time, at
rates that depend on their distance from it and on their length. Queues further out than the rates reach stand still.
"""

from typing import NamedTuple

import numpy as np

from quantgen.kernels.book_types import ASK, BID, CLEAR, NO_PRICE
from quantgen.kernels.jit import kernel
from quantgen.kernels.matching import Engine, cancel, end_event, publish, published, submit, take

ADDS, CANCELS, TRADES = range(3)
TICKS_PER_UNIT = 1_000_000  # of the tape's clock, in one unit of the rates' time
_LOT = 1


class Dynamics(NamedTuple):
    """What all stocks share."""

    rates: np.ndarray  # distance x length x (ADDS, CANCELS, TRADES); only the nearest queue trades
    move: float  # the chance that the reference price follows a nearest queue that has emptied
    pressure: float  # market orders come 1 + pressure times as often from one side, and 1 - pressure from the other
    reversal: float  # the rate at which the two sides swap


class Queues(NamedTuple):
    """The traders' orders at each price, in ticks from the lowest."""

    orders: np.ndarray  # prices x longest queue: ids, oldest first
    lengths: np.ndarray
    unseen: np.ndarray  # the length that a queue starts with when it first comes into reach; then 0


@kernel(allocates=False)
def trade_day(engine: Engine, dynamics: Dynamics, queues: Queues, bid: int, count: int, chance: np.ndarray) -> int:
    """Publish at least `count` events of one lot each, and return the tick just under the reference price.

    Args:
        bid: the tick just under the reference price at the open.
        chance: `count` x 3 uniform numbers.
    """
    reach, time = len(dynamics.rates), 0
    publish(engine, time, CLEAR, 0, NO_PRICE, 0, 0)
    for price in range(bid + 1 - reach, bid + 1 + reach):
        _open_queue(engine, queues, time, BID if price <= bid else ASK, price)
    end_event(engine)

    lean = dynamics.pressure if chance[0, 2] < 0.5 else -dynamics.pressure
    for step in range(1, len(chance)):
        if published(engine) >= count:
            break
        total = _choose(dynamics, queues, bid, lean, np.inf)[3]
        time += 1 + int(-np.log1p(-chance[step, 0]) / total * TICKS_PER_UNIT)
        side, price, action, _ = _choose(dynamics, queues, bid, lean, chance[step, 1] * total)
        if side == 0:
            lean = -lean
        elif action == ADDS:
            _join(engine, queues, time, side, price)
        else:
            _leave(engine, queues, time, side, price, action, chance[step, 2])
            emptied = queues.lengths[price] == 0 and price == bid + (side == ASK)
            outermost = price - side * reach
            if emptied and chance[step, 2] < dynamics.move and 0 <= outermost < len(queues.lengths):
                bid -= side
                _open_queue(engine, queues, time, side, outermost)
        end_event(engine)
    return bid


@kernel(inline=True, allocates=False)
def _choose(dynamics: Dynamics, queues: Queues, bid: int, lean: float, draw: float) -> tuple[int, int, int, float]:
    """The side, price and action at which the summed rates pass `draw`, and that sum. Side 0 is a reversal."""
    total = 0.0
    for distance in range(len(dynamics.rates)):
        for side in (BID, ASK):
            price = bid + (side == ASK) - side * distance
            for action in range(2 if distance else 3):
                rate = dynamics.rates[distance, queues.lengths[price], action]
                total += rate * (1 - side * lean) if action == TRADES else rate
                if total > draw:
                    return side, price, action, total
    return 0, 0, 0, total + dynamics.reversal


@kernel(allocates=False)
def _open_queue(engine: Engine, queues: Queues, time: int, side: int, price: int) -> None:
    for _ in range(queues.unseen[price]):
        _join(engine, queues, time, side, price)
    queues.unseen[price] = 0


@kernel(allocates=False)
def _join(engine: Engine, queues: Queues, time: int, side: int, price: int) -> None:
    order = published(engine)
    queues.orders[price, queues.lengths[price]] = order
    queues.lengths[price] += 1
    submit(engine, time, side, price, _LOT, order)


@kernel(inline=True, allocates=False)
def _leave(engine: Engine, queues: Queues, time: int, side: int, price: int, action: int, draw: float) -> None:
    place = 0
    if action == TRADES:
        take(engine, time, -side, NO_PRICE, _LOT)
    else:
        place = int(draw * queues.lengths[price])
        cancel(engine, time, queues.orders[price, place], _LOT)
    queues.lengths[price] -= 1
    for behind in range(place, queues.lengths[price]):
        queues.orders[price, behind] = queues.orders[price, behind + 1]
