"""Replay one book past a trader's desk: from its events, or from rows of its levels.

`strategy` is a pointer to a compiled function, so one compiled loop serves every strategy. A `plan` with
parents is worked in its place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from quantgen.book.kernels.algorithms import Plan, work
from quantgen.book.kernels.events import apply
from quantgen.book.kernels.orders import at, depth, grow_level, ladder_of, level, size_at
from quantgen.book.kernels.state import (
    ASK,
    BID,
    CLEAR,
    EXECUTE,
    LAST,
    LEVEL,
    NO_PRICE,
    PAUSE,
    TRADE,
    Books,
    Stream,
)
from quantgen.book.kernels.trader import (
    AT_MARKET,
    IMMEDIATE,
    LIMIT,
    MARKET,
    NEVER,
    POST_ONLY,
    SLOTS,
    TAKEN,
    Desk,
    crosses,
    deliver,
    has_mid,
    meet_trade,
    next_in_line,
    release,
    send,
    sweep,
    withdraw,
)
from quantgen.core.jit import kernel, readonly
from quantgen.core.scalars import int64

Strategy = Callable[[np.void, np.ndarray], None]

_WIDEST_TICKS = 20  # that a spread may always be, however low the price
SHORTEST_TIMER = 10**6  # nanoseconds from one to the next


class Pictures(NamedTuple):
    """Rows of a book's levels, in integer prices and sizes."""

    time: np.ndarray
    halted: np.ndarray
    price: np.ndarray  # bids and asks x rows x levels
    size: np.ndarray  # 0 for a missing level
    trades: np.ndarray  # rows x (last price or NaN, size, signed size), in currency and shares, since the row before

    def take(self, part: slice) -> "Pictures":
        """Some of the rows."""
        columns = self.time[part], self.halted[part], self.price[:, part], self.size[:, part], self.trades[part]
        return Pictures(*map(readonly, columns))


class Signals(NamedTuple):
    """The forecast, and then any other signals. Each row holds from its time until the next."""

    time: np.ndarray  # rising, and ending with NEVER
    values: np.ndarray


@kernel(allocates=False)
def trade_events(
    strategy: Strategy, plan: Plan, desk: Desk, books: Books, signals: Signals, stream: Stream, first: int, stop: int
) -> None:
    """Run from event `first` up to `stop`, unless the account says stop. Orders arrive only between venue's events."""
    account = desk.account[0]
    between, redrawn = True, False
    for event in range(first, stop):
        i = at(event)
        time, kind = stream.time[i], stream.kind[i]
        if between and account.wake < time and event:
            pass_time(strategy, plan, desk, books, signals, stream.time[event - 1], time, True)
        elif between and account.next_arrival < time:
            deliver(desk, books, time, stream.time[event - 1])
        _apply_beside_orders(desk, books, stream, event)
        redrawn |= kind >= LEVEL
        between = stream.flags[i] & LAST != 0
        if between:
            if redrawn:
                _release_all(books)
                redrawn = False
            _end_of_event(desk, books, time)
            _act(strategy, plan, desk, books, signals, time, event + 1 == stop or stream.time[event + 1] > time)
            if account.stop:
                return


@kernel(allocates=False)
def trade_rows(
    strategy: Strategy, plan: Plan, desk: Desk, books: Books, signals: Signals, rows: Pictures, waits: bool
) -> None:
    """The same on rows. An order meets the first row after its arrival if it `waits`, else the last one before."""
    account, state = desk.account[0], desk.state[0]
    for row in range(len(rows.time)):
        time = rows.time[row]
        if row and min(account.next_arrival, account.wake) < time:
            pass_time(strategy, plan, desk, books, signals, rows.time[row - 1], time, not waits)
        books.status[MARKET].halted = rows.halted[row]
        for side in (BID, ASK):
            ladder = ladder_of(MARKET, side)
            books.ladders[ladder].best = books.ladders[ladder].floor
            for rank in range(rows.price.shape[2] - 1, -1, -1):
                if rows.size[ladder, row, rank] > 0:
                    grow_level(books, ladder, rows.price[ladder, row, rank] * side, rows.size[ladder, row, rank])
        _release_all(books)
        price, size, signed = rows.trades[row, 0], rows.trades[row, 1], rows.trades[row, 2]
        if size > 0:
            _note_trade(state, price, size, signed)
            for side in (BID, ASK):
                meet_trade(desk, time, side, round(price * account.price_scale), int(size * account.size_scale), NEVER)
        _end_of_event(desk, books, time)
        if account.next_arrival < time:
            deliver(desk, books, time, time)
        _act(strategy, plan, desk, books, signals, time, row + 1 == len(rows.time) or rows.time[row + 1] > time)
        if account.stop:
            return


@kernel(allocates=False)
def pass_time(
    strategy: Strategy, plan: Plan, desk: Desk, books: Books, signals: Signals, since: int, until: int, delivers: bool
) -> None:
    """Fire the timers, and if it `delivers` let orders arrive, that are due while the book stands still."""
    account, state = desk.account[0], desk.state[0]
    if account.wake < until and until - since > PAUSE and not len(plan.parents):
        account.wake = until  # a closed market's last book is nothing to trade on
    while not account.stop:
        if delivers and account.next_arrival < until and account.next_arrival <= account.wake:
            deliver(desk, books, min(until - 1, account.wake) + 1, since)
        elif account.wake < until:
            since = account.woke = max(account.wake, since)
            if len(plan.parents) or has_mid(books):
                account.wake, state.wake, state.woken = NEVER, 0, True
                _act(strategy, plan, desk, books, signals, since, True)
                state.woken = False
            else:
                account.wake = until
        else:
            return


@kernel(inline=True, allocates=False)
def _act(strategy: Strategy, plan: Plan, desk: Desk, books: Books, signals: Signals, time: int, is_last: bool) -> None:
    """Let the trader decide. A signal may come from any row with its time, so only the last such row sees it."""
    account, state = desk.account[0], desk.state[0]
    if account.next_signal < time + is_last:
        while signals.time[account.signal] < time + is_last:
            account.signal += 1
        account.next_signal, account.news = signals.time[account.signal], True
        state.forecast = signals.values[account.signal - 1, 0]
        for column in range(1, signals.values.shape[1]):
            state.signals[column - 1] = signals.values[account.signal - 1, column]
    if len(plan.parents):
        if not is_last:
            return
        work(plan, desk, books, time)
    elif time >= account.start:
        if not has_mid(books):
            account.untradable += 1
            return
        account.decisions += 1
        if account.news:
            account.news = not account.settles
            _decide(strategy, desk, books, time)
    state.trade_price, state.trade_size, state.signed_size = np.nan, 0.0, 0.0


@kernel(inline=True, allocates=False)
def _note_trade(state: Any, price: float, size: float, signed: float) -> None:
    state.trade_price, state.trade_size, state.signed_size = price, state.trade_size + size, state.signed_size + signed


@kernel(inline=True, allocates=False)
def _apply_beside_orders(desk: Desk, books: Books, stream: Stream, event: int) -> None:
    """Apply an event, and follow what it does to the trader's orders and to the queues ahead of them."""
    i, account = at(event), desk.account[0]
    time, kind, traded, held = stream.time[i], stream.kind[i], stream.size[i], 0
    if kind >= LEVEL:
        held = size_at(books, MARKET, int64(stream.side[i]), stream.price[i])
        for slot in range(account.slots_used if kind == CLEAR else 0):
            withdraw(desk, slot, time)
    side, price, gone, priority = apply(books, stream, event)
    if kind >= LEVEL:  # size that belongs to no known order came from a snapshot, and counts as ahead of all
        gone = held - size_at(books, MARKET, side, price)
    elif (kind == EXECUTE) | (kind == TRADE):
        if kind == TRADE:
            side, priority = -side, NEVER
        size = traded / account.size_scale
        _note_trade(desk.state[0], np.nan if price == NO_PRICE else price / account.price_scale, size, -side * size)
        if price != NO_PRICE:
            meet_trade(desk, time, side, price, traded, priority)
    if depth(books, TAKEN, BID) | depth(books, TAKEN, ASK) and kind <= TRADE and side != 0 and price != NO_PRICE:
        release(books, side, price)
    for slot in range(account.slots_used):
        row = desk.sent[at(slot)].resting
        if row >= 0:
            # Without a branch on whether it is this order's queue, which no processor can foresee.
            order = desk.orders[at(row)]
            shares = (order.price == price) & (order.side == side)
            passed = gone * (shares & (priority < order.priority))
            order.ahead = max(order.ahead - passed, 0)
            order.noticed = max(order.noticed - max(passed, 0), 0) + traded * (shares & (kind == TRADE))


@kernel(inline=True, allocates=False)
def _end_of_event(desk: Desk, books: Books, time: int) -> None:
    reached = False
    for slot in range(desk.account[0].slots_used):
        row = desk.sent[at(slot)].resting
        if row >= 0:
            order = desk.orders[at(row)]
            order.noticed = 0
            reached |= crosses(books, order.side, order.price)
    if reached:
        for side in (BID, ASK):
            row = next_in_line(desk, side, -1)
            while row >= 0:
                sweep(desk, books, row, time)
                row = next_in_line(desk, side, row)
    _mark(desk, books, time)


@kernel(allocates=False)
def _release_all(books: Books) -> None:
    for side in (BID, ASK):
        for rank in range(depth(books, TAKEN, side) - 1, -1, -1):
            release(books, side, level(books, TAKEN, side, rank)[0])


@kernel(inline=True, allocates=False)
def _mark(desk: Desk, books: Books, time: int) -> None:
    account = desk.account[0]
    bid, ask = level(books, MARKET, BID, 0)[0], level(books, MARKET, ASK, 0)[0]
    if (bid == account.bid and ask == account.ask and not account.strayed) or not has_mid(books):
        return
    account.news, account.strayed = True, False
    # Halfway to a stray order at an absurd price is no value for a position, so the last mark stays.
    if account.marks and bid > 0 and ask - bid > max(bid, _WIDEST_TICKS * account.tick):
        account.strays += 1
        account.strayed = True
    else:
        mark = desk.marks[account.marks]
        mark.time, mark.bid, mark.ask = time, bid / account.price_scale, ask / account.price_scale
        account.bid, account.ask, account.mid = bid, ask, (mark.bid + mark.ask) / 2
        account.marks += 1


@kernel(allocates=False)
def _decide(strategy: Strategy, desk: Desk, books: Books, time: int) -> None:
    """Show the strategy the book, and send the slots that it changes."""
    account, state = desk.account[0], desk.state[0]
    state.time, state.position = time, account.position / account.size_scale
    state.profit = account.cash + state.position * account.mid * account.multiplier
    for rank in range(account.levels):
        bid, bid_size = level(books, MARKET, BID, rank)
        ask, ask_size = level(books, MARKET, ASK, rank)
        state.bid_price[rank] = bid / account.price_scale if bid_size else np.nan
        state.ask_price[rank] = ask / account.price_scale if ask_size else np.nan
        state.bid_size[rank], state.ask_size[rank] = bid_size / account.size_scale, ask_size / account.size_scale
    for slot in range(account.slots_used):
        sent = desk.sent[slot]
        state.ahead[slot] = (
            desk.orders[sent.latest].ahead / account.size_scale if sent.resting == sent.latest >= 0 else np.nan
        )

    strategy(state, desk.slots)

    account.wake = max(state.wake, time, account.woke + SHORTEST_TIMER) if state.wake else NEVER
    for slot in range(SLOTS):
        wanted, sent = desk.slots[slot], desk.sent[slot]
        if wanted.size == 0 and sent.size == 0:
            continue
        style = (
            AT_MARKET if wanted.market else IMMEDIATE if wanted.immediate else POST_ONLY if wanted.post_only else LIMIT
        )
        if wanted.size != sent.size or style != sent.style or (wanted.price != sent.price and not wanted.market):
            send(desk, slot, style, time)
