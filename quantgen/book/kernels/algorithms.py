"""Working parent orders: when to cross the spread, when to join the queue, and when to wait.

A parent has two slots: one for the order that rests, and one for those that cross beside it. All that they may yet
fill never passes the schedule's ceiling, so no race between a fill and a cancel can overfill it.
"""

from typing import Any, NamedTuple

import numpy as np

from quantgen.book.kernels.orders import depth, level, size_at
from quantgen.book.kernels.state import ASK, BID, NIGHT, NO_PRICE, Books
from quantgen.book.kernels.trader import (
    AT_MARKET,
    IMMEDIATE,
    LIMIT,
    MARKET,
    NEVER,
    TAKEN,
    Desk,
    has_mid,
    is_trading,
    record,
    request,
    withdraw,
)
from quantgen.core.jit import kernel

# From its `time`, a parent must have filled `floor`, and may fill up to `ceiling`.
KNOT = record(integers="time floor ceiling")
# It gives up after `stop`. `knot` is the latest of its knots to have come, and `forced` the first whose floor is not
# yet filled. `aim` is the total that its crossing orders would bring it to, until request `aimed` has arrived. `volume`
# is what the market has traded since it began at the mid of `arrival`.
PARENT = record(
    integers="start stop side quantity lot child knot last forced aim aimed filled", floats="arrival volume"
)
# `admitted` counts the parents that have been given slots.
POLICY = record(integers="admitted", flags="rests adapts")
# Sums over the recent past that fade with time, in the book's integer prices, and the values that they last saw. The
# forecast has a weight of its own, as it is missing at times.
RECENT = record(
    integers="time",
    floats="""weight half half_squared imbalance_squared move_squared volume forecast_weight forecast_squared
        last_half last_imbalance last_move last_forecast""",
)
_MEMORY, _LONGEST_STEP = 900e9, 60e9  # nanoseconds
_MINUTE = 60e9
_STRONGEST = 3.0  # times its usual strength that a forecast without a size may count for
# Chosen on the validation data of docs/studies/execution.md.
_GAIN = 0.4  # the half spreads that a forecast of usual strength stands for, if it has no size
_PATIENCE = 0.6  # how many deviations of its cost a child can hope to save, for each log of the minutes left
_SHYNESS = 0.5  # the half spreads that the price may be expected to come its way before it leaves the queue


class Plan(NamedTuple):
    """One book's parents in order of start. `policy` and `recent` have one entry."""

    parents: np.ndarray
    knots: np.ndarray
    policy: np.ndarray
    recent: np.ndarray


@kernel(allocates=False)
def work(plan: Plan, desk: Desk, books: Books, time: int) -> None:
    """Start the parents that are due, send what each live one needs, and set the timer for the next knot."""
    account, policy = desk.account[0], plan.policy[0]
    priced = has_mid(books)
    move = _expected_move(plan, desk, books, time) if priced and policy.adapts else 0.0
    quoted = is_trading(books) and depth(books, MARKET, BID) + depth(books, MARKET, ASK) > 0
    while quoted and policy.admitted < len(plan.parents) and plan.parents[policy.admitted].start <= time:
        if not priced and (account.marks == 0 or time - desk.marks[account.marks - 1].time > NIGHT):
            # At a price limit since the open, the one side's best price is all that there is.
            best = max(level(books, MARKET, BID, 0)[0], level(books, MARKET, ASK, 0)[0])
            account.mid, account.strayed = best / account.price_scale, True
        _admit(plan, desk, time)
    wake = NEVER
    if policy.admitted < len(plan.parents) and plan.parents[policy.admitted].start > time:
        wake = plan.parents[policy.admitted].start
    for slot in range(0, account.slots_used, 2):
        resting, crossing = desk.sent[slot], desk.sent[slot + 1]
        if resting.parent < 0:
            continue
        parent = plan.parents[resting.parent]
        parent.filled, parent.volume = resting.filled + crossing.filled, parent.volume + desk.state[0].trade_size
        if parent.filled == parent.quantity or time > parent.stop:
            _dismiss(desk, slot, time)
            continue
        while parent.knot < parent.last and plan.knots[parent.knot + 1].time <= time:
            parent.knot += 1
        while plan.knots[parent.forced].floor <= parent.filled:
            parent.forced += 1
        wake = min(wake, plan.knots[parent.knot + 1].time if parent.knot < parent.last else parent.stop + 1)
        _send_children(plan, desk, books, slot, move, time)
    account.wake = wake


@kernel(inline=True, allocates=False)
def _admit(plan: Plan, desk: Desk, time: int) -> None:
    account, policy = desk.account[0], plan.policy[0]
    parent, slot = plan.parents[policy.admitted], 0
    if time <= parent.stop:
        while desk.sent[slot].parent >= 0:
            slot += 2
        for own in (slot, slot + 1):
            desk.sent[own].parent, desk.sent[own].filled = policy.admitted, 0
        parent.arrival, parent.volume = account.mid, -desk.state[0].trade_size
        account.slots_used = max(account.slots_used, slot + 2)
    policy.admitted += 1


@kernel(inline=True, allocates=False)
def _dismiss(desk: Desk, slot: int, time: int) -> None:
    """Free a parent's slots. What is on its way would meet another session's book, and is void."""
    withdraw(desk, slot, time)
    for row in range(desk.account[0].delivered, desk.account[0].orders):
        order = desk.orders[row]
        if order.parent == desk.sent[slot].parent:
            desk.sent[order.slot].working -= order.left
            order.size, order.left, order.since = 0, 0, -1
    desk.sent[slot].parent = desk.sent[slot + 1].parent = -1


@kernel(inline=True, allocates=False)
def _send_children(plan: Plan, desk: Desk, books: Books, slot: int, move: float, time: int) -> None:
    account, policy, resting, crossing = desk.account[0], plan.policy[0], desk.sent[slot], desk.sent[slot + 1]
    parent = plan.parents[resting.parent]
    knot, side = plan.knots[parent.knot], parent.side
    price, offered = _on_offer(books, -side)
    covered = max(parent.filled, parent.aim if parent.aimed >= account.delivered else 0)
    if knot.floor > covered:
        if offered:
            _cross(desk, slot, parent, knot.ceiling, knot.floor - covered, covered, NO_PRICE, time)
        return
    if not policy.rests or max(resting.latest, crossing.latest) >= account.delivered or not has_mid(books):
        return
    child = min(knot.ceiling - parent.filled, parent.child)
    best, queue = level(books, MARKET, side, 0)
    in_line = resting.resting >= 0 and desk.orders[resting.resting].price * side >= best * side
    joins = child > 0
    if policy.adapts:
        mid = (best + level(books, MARKET, -side, 0)[0]) / 2
        ahead = desk.orders[resting.resting].ahead if in_line else queue
        left = plan.knots[parent.forced].time - time
        size = child if offered >= child else offered - offered % parent.lot
        if size > 0 and side * (price - mid - move) <= _cost_of_waiting(plan, desk, mid, ahead + child, left):
            _cross(desk, slot, parent, knot.ceiling, size, covered, price, time)
            return
        # Without queues a resting order fills only as the price moves through it, when crossing is as cheap.
        joins = joins and account.has_queues and -side * move <= _SHYNESS * side * (mid - best)
    if joins and not in_line:
        request(desk, slot, LIMIT, side, child, best, resting.filled, time)
    elif resting.resting >= 0 and not joins:
        request(desk, slot, LIMIT, side, 0, NO_PRICE, -1, time)


@kernel(allocates=False)
def _cross(desk: Desk, slot: int, parent: Any, ceiling: int, size: int, covered: int, price: int, time: int) -> None:
    """Take so much more: beside the resting order if both could fill within the ceiling, and else in its place."""
    resting, crossing = desk.sent[slot], desk.sent[slot + 1]
    style = AT_MARKET if price == NO_PRICE else IMMEDIATE
    parent.aimed = desk.account[0].orders
    if parent.filled + resting.working + crossing.working + size <= ceiling:
        request(desk, slot + 1, style, parent.side, size, price, -1, time)
    else:
        rest = max(covered + size - parent.filled - crossing.working, 0)
        request(desk, slot, style, parent.side, rest, price, resting.filled, time)
    parent.aim = covered + size


@kernel(inline=True, allocates=False)
def _on_offer(books: Books, side: int) -> tuple[int, int]:
    """The best price of a side at which the trader has left some size, and that size."""
    for rank in range(depth(books, MARKET, side) if is_trading(books) else 0):
        price, size = level(books, MARKET, side, rank)
        size -= size_at(books, TAKEN, side, price)
        if size > 0:
            return price, size
    return NO_PRICE, 0


@kernel(inline=True, allocates=False)
def _expected_move(plan: Plan, desk: Desk, books: Books, time: int) -> float:
    """The mid's expected change in integer prices. A forecast without a size counts by how unusual it is."""
    recent, state = plan.recent[0], desk.state[0]
    (bid, bid_size), (ask, ask_size) = level(books, MARKET, BID, 0), level(books, MARKET, ASK, 0)
    half, imbalance = (ask - bid) / 2, (bid_size - ask_size) / (bid_size + ask_size)
    step = min(time - recent.time, _LONGEST_STEP) if recent.weight else 1.0
    if not recent.weight:
        recent.last_half, recent.last_imbalance, recent.last_forecast = half, imbalance, np.nan
    kept = _MEMORY / (_MEMORY + step)
    recent.weight = kept * recent.weight + step
    recent.half = kept * recent.half + step * recent.last_half
    recent.half_squared = kept * recent.half_squared + step * recent.last_half**2
    recent.imbalance_squared = kept * recent.imbalance_squared + step * recent.last_imbalance**2
    recent.move_squared = kept * recent.move_squared + step * recent.last_move**2
    recent.volume = kept * recent.volume + state.trade_size * desk.account[0].size_scale
    if not np.isnan(recent.last_forecast):
        recent.forecast_weight = kept * recent.forecast_weight + step
        recent.forecast_squared = kept * recent.forecast_squared + step * recent.last_forecast**2
    move = state.signals[0] * 1e-4 * (bid + half)
    if np.isnan(move):
        lean, usual = imbalance, recent.imbalance_squared / recent.weight
        if not np.isnan(state.forecast):
            lean = state.forecast
            usual = recent.forecast_squared / recent.forecast_weight if recent.forecast_weight else lean**2
        strength = min(max(lean / np.sqrt(usual), -_STRONGEST), _STRONGEST) if lean else 0.0
        move = _GAIN * strength * recent.half / recent.weight
    recent.time, recent.last_half, recent.last_move = time, half, move
    recent.last_imbalance, recent.last_forecast = imbalance, state.forecast
    return move


@kernel(inline=True, allocates=False)
def _cost_of_waiting(plan: Plan, desk: Desk, mid: float, queue: int, left: int) -> float:
    """What a child should cost against the mid, less a taker's fee, if it has so many nanoseconds for a better chance.

    It may cross at a better moment, which is the likelier the more that cost varies. Or the trades may reach it in the
    queue, and then it loses to the next move about what it saved of the spread.
    """
    account, recent = desk.account[0], plan.recent[0]
    usual = recent.half / recent.weight
    variance = max(recent.half_squared / recent.weight - usual**2, 0.0) + recent.move_squared / recent.weight
    later = usual - np.sqrt(variance) * _PATIENCE * np.log1p(left / _MINUTE)
    if not account.has_queues:
        return later
    by_unit = (account.taker_fee - account.maker_fee) * account.price_scale / account.multiplier
    fee_saved = (account.taker_rate - account.maker_rate) * abs(mid) + by_unit
    missed = np.exp(-recent.volume / 2 / recent.weight * left / queue)
    return min(later, missed * later - (1 - missed) * fee_saved)
