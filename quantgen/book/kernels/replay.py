"""Replay a stream into rows of levels: one for each event, for each move of the mid, or for each step of time."""

from typing import Any, NamedTuple

import numpy as np

from quantgen.book.kernels.events import apply
from quantgen.book.kernels.orders import at, is_crossed, level
from quantgen.book.kernels.state import ASK, BID, EXECUTE, INNER, LAST, NO_PRICE, TRADE, Books, Stream
from quantgen.core.jit import kernel
from quantgen.core.scalars import int64

# A row of values has four for each level, and then these, counted from its end.
TRADE_PRICE, TRADE_SIZE, SIGNED_SIZE = -3, -2, -1
# Columns of `Memory.marks`: the next time to sample or the last mid, whether an event is under way, and a halt.
MARK, UNDER_WAY, WAS_HALTED = range(3)
_TILE = 1_024  # ranks that are copied before they are put into currency together, while they are still in the cache
# Keys apart from sizes, or each pair would be read at once, and have to wait for a size that has just been written.
_RANK = np.dtype([(name, "i8") for name in ("bid_key", "ask_key", "bid_size", "ask_size")], align=True)


class Rows(NamedTuple):
    """Where a replay writes. Sampling alone fills `time` and `book`."""

    values: np.ndarray  # columns x rows, in currency and shares
    halted: np.ndarray
    time: np.ndarray
    book: np.ndarray
    price_scale: float
    size_scale: float


class Memory(NamedTuple):
    """What sampling keeps of each book between calls."""

    marks: np.ndarray
    trades: np.ndarray  # books x 2 x (price, size, signed size): of finished events, and of the one under way
    held: np.ndarray  # values x books: the levels before the event under way


def new_memory(books: int, levels: int) -> Memory:
    """The memory of books that have seen nothing."""
    marks, trades = np.zeros((books, 3), np.int64), np.zeros((books, 2, 3), np.int64)
    marks[:, MARK] = trades[:, :, 0] = NO_PRICE
    return Memory(marks, trades, np.zeros((4 * levels + 3, books)))


@kernel(allocates=False)
def advance(books: Books, stream: Stream) -> None:
    """Apply a stream, and write nothing."""
    for event in range(len(stream.time)):
        apply(books, stream, event)


def each_event(books: Books, stream: Stream, rows: Rows, row: int) -> int:
    """Write a row after every event that is not INNER, from `row` on. Returns the next row.

    Trades and halts are written only where there are any, so the rows must start as those of none.
    """
    ranks = len(rows.values) // 4
    return _each_event(books, stream, rows, row, np.empty((max(_TILE // ranks, 16), ranks), _RANK))


@kernel(allocates=False)
def _each_event(books: Books, stream: Stream, rows: Rows, row: int, seen: np.ndarray) -> int:
    for start in range(0, len(stream.time), len(seen)):
        stop = min(start + len(seen), len(stream.time))
        count = _follow(books, stream, start, stop, seen, rows.halted[row:])
        _write_seen(rows, row, seen[:count])
        _write_trades(rows, row, stream, start, stop)
        row += count
    return row


@kernel(allocates=False)
def _follow(books: Books, stream: Stream, start: int, stop: int, seen: np.ndarray, halted: np.ndarray) -> int:
    """Apply some events, and copy the levels after each that is not INNER. Returns how many those were."""
    count = 0
    for event in range(start, stop):
        apply(books, stream, event)
        if stream.flags[at(event)] & INNER:
            continue
        book = int64(stream.book[at(event)])
        bids, asks = books.ladders[at(2 * book)], books.ladders[at(2 * book + 1)]
        # The best level is often all that is asked for, and is quicker without the loop.
        _copy_rank(seen[at(count), 0], books.levels[at(bids.best)], books.levels[at(asks.best)])
        for rank in range(1, seen.shape[1]):
            bid, ask = max(bids.best - rank, bids.floor), max(asks.best - rank, asks.floor)
            _copy_rank(seen[at(count), at(rank)], books.levels[at(bid)], books.levels[at(ask)])
        if books.status[at(book)].halted:
            halted[count] = True
        count += 1
    return count


@kernel(inline=True, allocates=False)
def _copy_rank(copy: Any, bid: Any, ask: Any) -> None:
    copy.bid_key, copy.bid_size, copy.ask_key, copy.ask_size = bid.key, bid.size, ask.key, ask.size


@kernel(allocates=False)
def _write_seen(rows: Rows, first: int, seen: np.ndarray) -> None:
    for rank in range(seen.shape[1]):
        for k in range(len(seen)):
            copy = seen[at(k), at(rank)]
            _write_rank(copy.bid_key, copy.bid_size, copy.ask_key, copy.ask_size, rows.values, rank, first + k)
    _scale_levels(rows, first, first + len(seen))


@kernel(allocates=False)
def _write_trades(rows: Rows, row: int, stream: Stream, start: int, stop: int) -> None:
    trades = False
    for event in range(start, stop):
        trades |= (stream.kind[at(event)] == EXECUTE) | (stream.kind[at(event)] == TRADE)
    for event in range(start, stop if trades else start):
        i = at(event)
        if ((stream.kind[i] == EXECUTE) | (stream.kind[i] == TRADE)) and row < len(rows.halted):
            rows.values[TRADE_PRICE, row] = _in_currency(stream.price[i], rows.price_scale)
            rows.values[TRADE_SIZE, row] += stream.size[i] / rows.size_scale
            rows.values[SIGNED_SIZE, row] += _aggressor(stream, event) * stream.size[i] / rows.size_scale
        row += not stream.flags[i] & INNER


@kernel(allocates=False)
def each_sample(books: Books, stream: Stream, memory: Memory, step: int, rows: Rows) -> int:
    """Write rows at every multiple of `step` that has passed, or with a step of 0 at each move. Returns their count."""
    row = 0
    for event in range(len(stream.time)):
        book, time, ends = int64(stream.book[event]), stream.time[event], stream.flags[event] & LAST
        if step:
            if memory.marks[book, MARK] == NO_PRICE:
                memory.marks[book, MARK] = -(-time // step) * step
            row = _write_steps(books, book, memory, step, time, rows, row)
            if not ends and not memory.marks[book, UNDER_WAY]:
                _write_levels(books, book, memory.held, book)
            memory.marks[book, UNDER_WAY] = not ends
        apply(books, stream, event)
        if stream.kind[event] == EXECUTE or stream.kind[event] == TRADE:
            size = stream.size[event]
            _add_trade(memory, book, 1, stream.price[event], size, _aggressor(stream, event) * size)
        if not ends:
            continue
        _add_trade(memory, book, 0, memory.trades[book, 1, 0], memory.trades[book, 1, 1], memory.trades[book, 1, 2])
        _reset_trades(memory, book, 1)
        halted, was_halted = books.status[book].halted, memory.marks[book, WAS_HALTED]
        memory.marks[book, WAS_HALTED] = halted
        if step:
            continue
        bid, ask = level(books, book, BID, 0)[0], level(books, book, ASK, 0)[0]
        has_mid = not halted and bid != NO_PRICE and ask != NO_PRICE and not is_crossed(books, book)
        if halted > was_halted or (has_mid and bid + ask != memory.marks[book, MARK]):
            memory.marks[book, MARK] = NO_PRICE if halted else bid + ask
            _write_sample(books, book, memory, time, rows, row)
            row += 1
    _scale_levels(rows, 0, row)
    return row


@kernel(allocates=False)
def last_steps(books: Books, memory: Memory, step: int, rows: Rows) -> int:
    """Write the row of each book that its last events fall into. Returns their count."""
    row = 0
    for book in range(len(memory.marks)):
        if memory.marks[book, MARK] != NO_PRICE:
            row = _write_steps(books, book, memory, step, memory.marks[book, MARK] + 1, rows, row)
    _scale_levels(rows, 0, row)
    return row


@kernel(inline=True, allocates=False)
def _aggressor(stream: Stream, event: int) -> int:
    return stream.side[at(event)] * (1 if stream.kind[at(event)] == TRADE else -1)


@kernel(inline=True, allocates=False)
def _in_currency(price: int, scale: float) -> float:
    return np.nan if price == NO_PRICE else price / scale  # a division gives the very float that the decimal spells


@kernel(inline=True, allocates=False)
def _write_levels(books: Books, book: int, values: np.ndarray, row: int) -> None:
    """Write a book's levels in its integer units, for `_scale_levels` to finish."""
    bids, asks = books.ladders[at(2 * book)], books.ladders[at(2 * book + 1)]
    for rank in range(len(values) >> 2):
        bid = books.levels[at(max(bids.best - rank, bids.floor))]
        ask = books.levels[at(max(asks.best - rank, asks.floor))]
        _write_rank(bid.key, bid.size, ask.key, ask.size, values, rank, row)


@kernel(inline=True, allocates=False)
def _write_rank(bid: int, bid_size: int, ask: int, ask_size: int, values: np.ndarray, rank: int, row: int) -> None:
    values[at(4 * rank), at(row)] = np.nan if bid == NO_PRICE else bid
    values[at(4 * rank + 1), at(row)] = bid_size
    values[at(4 * rank + 2), at(row)] = np.nan if ask == NO_PRICE else -ask
    values[at(4 * rank + 3), at(row)] = ask_size


@kernel(allocates=False)
def _scale_levels(rows: Rows, start: int, stop: int) -> None:
    """Put the levels of some rows into currency and shares. Along a column, several are divided at once."""
    for column in range(len(rows.values) + TRADE_PRICE):
        scale = rows.size_scale if column & 1 else rows.price_scale
        if scale != 1:
            for row in range(start, stop):
                rows.values[at(column), at(row)] /= scale


@kernel(inline=True, allocates=False)
def _add_trade(memory: Memory, book: int, part: int, price: int, size: int, signed: int) -> None:
    if price != NO_PRICE:
        memory.trades[book, part, 0] = price
    memory.trades[book, part, 1] += size
    memory.trades[book, part, 2] += signed


@kernel(inline=True, allocates=False)
def _reset_trades(memory: Memory, book: int, part: int) -> None:
    memory.trades[book, part, 0], memory.trades[book, part, 1], memory.trades[book, part, 2] = NO_PRICE, 0, 0


@kernel(inline=True, allocates=False)
def _write_steps(books: Books, book: int, memory: Memory, step: int, before: int, rows: Rows, row: int) -> int:
    while memory.marks[book, MARK] < before:
        _write_sample(books, book, memory, memory.marks[book, MARK], rows, row)
        memory.marks[book, MARK] += step
        row += 1
    return row


@kernel(allocates=False)
def _write_sample(books: Books, book: int, memory: Memory, time: int, rows: Rows, row: int) -> None:
    if memory.marks[book, UNDER_WAY]:
        for column in range(len(rows.values)):
            rows.values[column, row] = memory.held[column, book]
    else:
        _write_levels(books, book, rows.values, row)
    rows.values[TRADE_PRICE, row] = _in_currency(memory.trades[book, 0, 0], rows.price_scale)
    rows.values[TRADE_SIZE, row] = memory.trades[book, 0, 1] / rows.size_scale
    rows.values[SIGNED_SIZE, row] = memory.trades[book, 0, 2] / rows.size_scale
    rows.halted[row], rows.time[row], rows.book[row] = memory.marks[book, WAS_HALTED], time, book
    _reset_trades(memory, book, 0)


@kernel()
def previous_rows(book: np.ndarray, halted: np.ndarray) -> np.ndarray:
    """Each row's predecessor in its book; -1 where there is none, or where either of the two is halted."""
    latest, previous = np.full(len(book), -1), np.full(len(book), -1)
    for row in range(len(book)):
        if not halted[row]:
            previous[row] = latest[book[row]]
        latest[book[row]] = -1 if halted[row] else row
    return previous


@kernel(allocates=False)
def add_flow(price: np.ndarray, size: np.ndarray, previous: np.ndarray, side: int, flow: np.ndarray) -> None:
    """Add one side's part of the order-flow imbalance at one level (Cont, Kukanov and Stoikov) to `flow`.

    A missing level counts as infinitely far away, with no size.
    """
    for row in range(len(price)):
        before = previous[row]
        if before >= 0:
            now = -np.inf if np.isnan(price[row]) else side * price[row]
            then = -np.inf if np.isnan(price[before]) else side * price[before]
            came = size[row] if now >= then and now > -np.inf else 0.0
            left = size[before] if now <= then and then > -np.inf else 0.0
            flow[row] += side * (came - left)
