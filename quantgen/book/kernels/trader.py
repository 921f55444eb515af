"""One trader's orders in a replayed book, which never holds them and does not react to them.

A strategy sees and writes currency and shares. All else is in the book's integer prices and sizes.
"""

from typing import NamedTuple

import numpy as np

from quantgen.book.kernels.orders import (
    depth,
    find_level,
    grow_level,
    is_crossed,
    ladder_of,
    level,
    shrink_level,
    size_at,
)
from quantgen.book.kernels.state import ASK, BID, LARGEST, NO_PRICE, Books
from quantgen.core.jit import kernel

SLOTS, LEVELS, MEMORY, SIGNALS = 8, 10, 32, 8
# The books hold the market, and beside it the part of its size that the trader has taken.
MARKET, TAKEN = 0, 1

STYLES = ("limit", "post only", "immediate", "market")
LIMIT, POST_ONLY, IMMEDIATE, AT_MARKET = range(4)
STATUSES = ("in flight", "open", "filled", "cancelled", "lapsed", "rejected", "over the limit")
IN_FLIGHT, OPEN, FILLED, CANCELLED, LAPSED, REJECTED, OVER_LIMIT = range(7)
# Why a run stopped early.
RUNNING, OUT_OF_ROOM, BAD_SIZE, BAD_PRICE, NEEDS_QUEUE = range(5)
NEVER = 2**63 - 1


def record(**fields: str) -> np.dtype:
    """A record from the names of its fields by type."""
    kinds = {"integers": "i8", "floats": "f8", "flags": "?"}
    kinds |= {"levels": f"({LEVELS},)f8", "slots": f"({SLOTS},)f8", "memory": f"({MEMORY},)f8"}
    kinds |= {"signals": f"({SIGNALS},)f8"}
    return np.dtype([(name, kinds[kind]) for kind, names in fields.items() for name in names.split()], align=True)


# What a strategy reads, and what it writes. docs/reference/order-fills.md describes both.
STATE = record(
    integers="time wake",
    floats="forecast position position_limit profit tick_size trade_price trade_size signed_size",
    levels="bid_price bid_size ask_price ask_size",
    slots="ahead",
    memory="memory",
    signals="signals",
    flags="woken",
)
SLOT = record(floats="price size", flags="market immediate post_only")

# A request replaces whatever its slot has resting, so one of size 0 is a cancel. `priority` is the book's clock on its
# arrival, `joined` the size then ahead of it, and `noticed` what has traded at its price and not yet left the book.
# `shown` is the mean of the two best queues on its arrival. Unless `since` is -1, the request is for less by
# whatever its slot fills beyond that total before it arrives, as in a venue's cancel-and-replace.
ORDER = record(
    integers="slot parent sent ended side price size left filled style status priority joined ahead noticed shown since"
)
FILL = record(integers="time order position", floats="price size fee mid cash", flags="maker")
MARK = record(integers="time", floats="bid ask")
# For each slot: what it held when last looked at, its latest request, the order that it has resting or -1, the parent
# that it works for or -1, and the sizes that it has filled and that it may yet fill.
SENT = record(floats="price size", integers="style latest resting parent filled working")
ACCOUNT = record(
    integers="""latency limit tick levels position orders delivered next_arrival fills marks slots_used bid ask stop
        stop_slot decisions untradable strays start wake woke signal next_signal""",
    floats="price_scale size_scale multiplier maker_rate taker_rate maker_fee taker_fee cash mid",
    # `settles`: the strategy answers only to best prices, signals and its own orders. `news`: one of those has changed.
    flags="has_queues settles news strayed",
)


class Desk(NamedTuple):
    """The trader's side of a backtest. `state` and `account` have one entry; the last three are logs."""

    state: np.ndarray
    slots: np.ndarray
    sent: np.ndarray
    account: np.ndarray
    orders: np.ndarray
    fills: np.ndarray
    marks: np.ndarray  # the best prices, whenever they change


def new_desk(rows: int, room: int, slots: int, **terms: float) -> Desk:
    """A desk for so many rows of the market, with room for so many requests and fills. `terms` go into its account."""
    desk = Desk(
        *(np.zeros(count, dtype) for count, dtype in [(1, STATE), (slots, SLOT), (slots, SENT), (1, ACCOUNT)]),
        *(np.empty(count, dtype) for count, dtype in [(room, ORDER), (room, FILL), (rows, MARK)]),
    )
    for name, value in {
        "next_arrival": NEVER,
        "wake": NEVER,
        "woke": -NEVER,
        "mid": np.nan,
        "news": True,
        **terms,
    }.items():
        desk.account[name] = value
    desk.sent["resting"] = desk.sent["latest"] = desk.sent["parent"] = -1
    desk.state["forecast"] = desk.state["signals"] = desk.state["trade_price"] = np.nan
    desk.slots["price"] = desk.state["bid_price"] = desk.state["ask_price"] = desk.state["ahead"] = np.nan
    return desk


@kernel(inline=True, allocates=False)
def is_trading(books: Books) -> bool:
    """Whether an order could trade now: there is no halt, and no crossed book as before an auction."""
    return books.status[MARKET].halted == 0 and not is_crossed(books, MARKET)


@kernel(inline=True, allocates=False)
def has_mid(books: Books) -> bool:
    """Whether it is trading, with a bid and an ask."""
    return is_trading(books) and depth(books, MARKET, BID) > 0 and depth(books, MARKET, ASK) > 0


@kernel(inline=True, allocates=False)
def send(desk: Desk, slot: int, style: int, time: int) -> None:
    """Send what a slot now holds on its way. A limit between ticks is rounded to the trader's advantage."""
    account, wanted, sent = desk.account[0], desk.slots[slot], desk.sent[slot]
    side = 1 if wanted.size > 0 else -1
    size, ticks = abs(wanted.size) * account.size_scale, side * wanted.price * account.price_scale / account.tick
    priced = size >= 0.5 and style != AT_MARKET
    if not (size <= LARGEST and abs(size - np.rint(size)) <= 1e-6 * max(size, 1)):
        account.stop = BAD_SIZE
    elif priced and not abs(ticks) * account.tick <= LARGEST:
        account.stop = BAD_PRICE
    elif priced and style < IMMEDIATE and not account.has_queues:
        account.stop = NEEDS_QUEUE
    if account.stop:
        account.stop_slot = slot
        return
    price = side * account.tick * int(np.floor(ticks + 1e-6 + 1e-15 * abs(ticks))) if priced else NO_PRICE
    sent.price, sent.size, sent.style = wanted.price, wanted.size, style
    request(desk, slot, style, side, int(np.rint(size)), price, -1, time)


@kernel(inline=True, allocates=False)
def request(desk: Desk, slot: int, style: int, side: int, size: int, price: int, since: int, time: int) -> None:
    """Send an order, or with a size of 0 a cancel."""
    account, sent = desk.account[0], desk.sent[slot]
    if account.orders == len(desk.orders):
        account.stop = OUT_OF_ROOM
        return
    order = desk.orders[account.orders]
    order.slot, order.sent, order.ended, order.style, order.status = slot, time, NEVER, style, IN_FLIGHT
    order.side, order.size, order.left, order.filled, order.joined = side, size, size, 0, -1
    order.price, order.since, order.parent, order.shown = price, since, sent.parent, 0
    sent.latest, sent.working = account.orders, sent.working + size
    account.orders += 1
    account.next_arrival = min(account.next_arrival, time + account.latency)
    account.slots_used = max(account.slots_used, slot + 1)


@kernel(allocates=False)
def deliver(desk: Desk, books: Books, before: int, earliest: int) -> None:
    """Let the requests that arrive before a time meet the book as it is, which it has been since `earliest`."""
    account = desk.account[0]
    while account.next_arrival < before:
        row, time = account.delivered, max(account.next_arrival, earliest)
        account.delivered += 1
        account.next_arrival = desk.orders[row + 1].sent + account.latency if row + 1 < account.orders else NEVER
        order = desk.orders[row]
        own = desk.sent[order.slot]
        withdraw(desk, order.slot, time)
        if order.since >= 0:
            order.size = max(order.size - (own.filled - order.since), 0)

        # The limit holds even if all that rests on this side fills too.
        room = account.limit - order.side * account.position
        for slot in range(account.slots_used):
            sent = desk.sent[slot]
            if sent.resting >= 0 and desk.orders[sent.resting].side == order.side:
                room -= desk.orders[sent.resting].left
        left = max(min(order.size, room), 0)
        own.working, order.left, order.status = own.working - order.left + left, left, OPEN
        takes = order.style == AT_MARKET or (left > 0 and crosses(books, order.side, order.price))
        order.shown = (level(books, MARKET, BID, 0)[1] + level(books, MARKET, ASK, 0)[1] + 1) // 2
        if order.left == 0:
            _end(desk, row, OVER_LIMIT, time)
        elif order.style == POST_ONLY and takes:
            _end(desk, row, REJECTED, time)
        elif takes:
            sweep(desk, books, row, time)
        if order.status == OPEN and order.style >= IMMEDIATE:
            _end(desk, row, LAPSED, time)
        elif order.status == OPEN:
            order.joined = order.ahead = size_at(books, MARKET, order.side, order.price)
            order.priority, order.noticed = books.shared[0].clock, 0
            own.resting = row
            _show_left(desk, row)


@kernel(inline=True, allocates=False)
def withdraw(desk: Desk, slot: int, time: int) -> None:
    """Cancel what a slot has resting, if anything."""
    if desk.sent[slot].resting >= 0:
        _end(desk, desk.sent[slot].resting, CANCELLED, time)


@kernel(inline=True, allocates=False)
def crosses(books: Books, side: int, price: int) -> bool:
    """Whether a limit reaches the other side's best price."""
    best = level(books, MARKET, -side, 0)[0]
    return best != NO_PRICE and best * side <= price * side


@kernel(allocates=False)
def sweep(desk: Desk, books: Books, row: int, time: int) -> None:
    """Fill an order from the other side's levels up to its limit, but not from size that the trader has taken before.

    An arriving order pays their prices. A resting one is what they would have met, and gets its own.
    """
    order = desk.orders[row]
    side, rests = -order.side, desk.sent[order.slot].resting == row
    for rank in range(depth(books, MARKET, side) if is_trading(books) else 0):
        price, size = level(books, MARKET, side, rank)
        if order.left == 0 or (order.price != NO_PRICE and price * order.side > order.price * order.side):
            return
        size = min(size - size_at(books, TAKEN, side, price), order.left)
        if size > 0:
            grow_level(books, ladder_of(TAKEN, side), price * side, size)
            _fill(desk, row, time, order.price if rests else price, size)


@kernel(allocates=False)
def release(books: Books, side: int, price: int) -> None:
    """Forget what the trader took at a price, as far as the market no longer shows that much."""
    excess = size_at(books, TAKEN, side, price) - size_at(books, MARKET, side, price)
    if excess > 0:
        ladder = ladder_of(TAKEN, side)
        shrink_level(books, ladder, find_level(books, ladder, price * side), excess)


@kernel(inline=True, allocates=False)
def next_in_line(desk: Desk, side: int, after: int) -> int:
    """The trader's resting order that follows another in price and then time; with -1, the first. -1 for none."""
    best = -1
    for slot in range(desk.account[0].slots_used):
        row = desk.sent[slot].resting
        follows = row >= 0 and desk.orders[row].side == side and (after < 0 or _precedes(desk, after, row))
        if follows and (best < 0 or _precedes(desk, row, best)):
            best = row
    return best


@kernel(inline=True, allocates=False)
def meet_trade(desk: Desk, time: int, side: int, price: int, size: int, priority: int) -> None:
    """Give the trader's orders on a side their share of a trade against it.

    Args:
        priority: of the order that traded; -1 if it is older than any known, and NEVER if the feed names none.
    """
    row = next_in_line(desk, side, -1)
    while row >= 0 and desk.orders[row].price * side >= price * side:
        order, reaching = desk.orders[row], size
        if order.price == price and not desk.account[0].has_queues:
            reaching = 0  # nothing says that the queue ahead of it has gone
        elif order.price == price and priority == NEVER:
            reaching -= max(order.ahead - order.noticed, 0)
        elif order.price == price and priority < order.priority:
            reaching = 0
        share = min(reaching, order.left)
        if share > 0:
            _fill(desk, row, time, order.price, share)
            size -= share
        row = next_in_line(desk, side, row)


@kernel(inline=True, allocates=False)
def _precedes(desk: Desk, one: int, other: int) -> bool:
    first, second = desk.orders[one], desk.orders[other]
    return one < other if first.price == second.price else first.price * first.side > second.price * second.side


@kernel(allocates=False)
def _fill(desk: Desk, row: int, time: int, price: int, size: int) -> None:
    account, order = desk.account[0], desk.orders[row]
    if account.fills == len(desk.fills):
        account.stop = OUT_OF_ROOM
        return
    fill = desk.fills[account.fills]
    account.fills += 1
    fill.time, fill.order, fill.mid, fill.maker = time, row, account.mid, desk.sent[order.slot].resting == row
    fill.price, fill.size = price / account.price_scale, order.side * size / account.size_scale
    value = fill.size * fill.price * account.multiplier
    rate, fee = (account.maker_rate, account.maker_fee) if fill.maker else (account.taker_rate, account.taker_fee)
    fill.fee = abs(value) * rate + abs(fill.size) * fee
    account.position += order.side * size
    account.cash -= value + fill.fee
    fill.position, fill.cash = account.position, account.cash
    order.left -= size
    order.filled += size
    desk.sent[order.slot].filled += size
    desk.sent[order.slot].working -= size
    if order.left:
        _show_left(desk, row)
    else:
        _end(desk, row, FILLED if order.filled == order.size else OVER_LIMIT, time)


@kernel(inline=True, allocates=False)
def _end(desk: Desk, row: int, status: int, time: int) -> None:
    order = desk.orders[row]
    desk.sent[order.slot].working -= order.left
    order.status, order.ended, order.left = status, time, 0
    desk.sent[order.slot].resting = -1
    _show_left(desk, row)


@kernel(inline=True, allocates=False)
def _show_left(desk: Desk, row: int) -> None:
    """Tell the strategy what is left of an order, unless it has asked for something else in that slot since."""
    order = desk.orders[row]
    desk.account[0].news = True
    if desk.sent[order.slot].latest == row:
        desk.sent[order.slot].size = desk.slots[order.slot].size = order.side * order.left / desk.account[0].size_scale
