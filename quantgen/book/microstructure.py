"""A book's features, the moves of its mid-price, and horizons to look ahead over."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd

from quantgen.book.forecasts import KEYS, book_positions, nanoseconds
from quantgen.book.kernels.replay import add_flow, previous_rows
from quantgen.book.kernels.state import ASK, BID, PAUSE
from quantgen.book.snapshots import LEVEL_FIELDS, TRADE_COLUMNS, book_numbers, levels_in
from quantgen.core.jit import readonly
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import DataError, InputError, check_number

_DAY = 86_400 * 10**9
_JITTER = 10**9
_LIKE_SYMBOL = ("symbol", "sym", "ticker", "instrument", "instrument_id")
_SAME_PRICE = 1e-12  # relative: 5.89 + 5.91 and 5.88 + 5.92 differ as floats
Span = int | str | timedelta
_LONGEST = 2**60  # so that adding it to a time cannot overflow


def features(snapshots: pd.DataFrame, *, levels: int | None = None) -> pd.DataFrame:
    """Features of each row of snapshots, from that row and the earlier ones of its symbol and venue.

    Args:
        snapshots: from `replay` or `read_snapshots`.
        levels: how many to use; all by default.

    Returns:
        On the same index: `time`, `symbol` and `venue` as given, and
        `mid` and `spread`, in currency;
        `imbalance`, the best bid's size less the best ask's over their sum, and `depth_imbalance`, that of all levels;
        `microprice`, the best prices weighted by each other's size;
        `ofi_0`, `ofi_1`, ..., the order-flow imbalance at each level since the book's previous row, in units of size,
        and `ofi`, their sum. It is 0 in the first row of a session;
        `signed_volume`, buyers' less sellers'. Where the feed does not tell a row's side, it is that of the trade's
        price against the mid before it.
        Prices and `imbalance` are NaN while a side is empty.
    """
    present = levels_in(snapshots)
    if levels is not None:
        check_number("levels", levels, at_least=1, at_most=present, whole=True)

    def column(name: str) -> np.ndarray:
        try:
            return readonly(snapshots[name].to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise DataError(f"The snapshots' column {name} must hold numbers: {error}.") from error

    bid, bid_size, ask, ask_size = (column(f"{name}_0") for name in ("bid_price", "bid_size", "ask_price", "ask_size"))
    previous, mid, flows = _previous(snapshots), (bid + ask) / 2, {}
    depths = {BID: np.zeros(len(bid)), ASK: np.zeros(len(bid))}
    for rank in range(levels or present):
        flow = flows[f"ofi_{rank}"] = np.zeros(len(bid))
        for side, name in ((BID, "bid"), (ASK, "ask")):
            size = column(f"{name}_size_{rank}")
            add_flow(column(f"{name}_price_{rank}"), size, previous, side, flow)
            depths[side] += np.nan_to_num(size)
    with np.errstate(invalid="ignore", divide="ignore"):
        imbalance = np.where(np.isnan(mid), np.nan, (bid_size - ask_size) / (bid_size + ask_size))
        columns = {
            "mid": mid,
            "spread": ask - bid,
            "imbalance": imbalance,
            "depth_imbalance": (depths[BID] - depths[ASK]) / (depths[BID] + depths[ASK]),
            "microprice": mid + imbalance * (ask - bid) / 2,
            **flows,
            "ofi": sum(flows.values()),
        }
    if {"trade_price", "trade_size", "signed_size"} <= set(snapshots.columns):
        # A row of quotes sampled at trades is itself from before its trade.
        feed = snapshots.attrs.get("feed") or ("samples" if column("trade_size").all() else "")
        before = mid if feed == "samples" else np.where(previous >= 0, mid[previous], np.nan)
        above = np.nan_to_num(column("trade_price") - before)
        guess = np.sign(above) * (np.abs(above) > 1e-12 * np.abs(before)) * column("trade_size")
        columns["signed_volume"] = np.where(column("signed_size") != 0, column("signed_size"), guess) + 0.0
    given = {name: snapshots[name].array for name in ("time", "symbol", "venue") if name in snapshots.columns}
    return pd.DataFrame(given | columns, index=snapshots.index)


def _previous(snapshots: pd.DataFrame) -> np.ndarray:
    """Each row's predecessor in its book; -1 in a halt, and for the first row of a book or of a session."""
    halted = snapshots["halted"].to_numpy(bool) if "halted" in snapshots.columns else np.zeros(len(snapshots), bool)
    previous = previous_rows(readonly(book_numbers(snapshots)), readonly(halted))
    if "time" in snapshots.columns and snapshots["time"].dtype.kind == "M":
        dates = snapshots["time"].dt.tz_localize(None).to_numpy().astype("datetime64[D]")
        times = nanoseconds(snapshots["time"])
        previous[(dates != dates[previous]) | (times - times[previous] > PAUSE)] = -1
    return previous


@dataclass(frozen=True)
class Quotes:
    """The rows of one symbol at one venue, in order of arrival. Prices and sizes are rows x levels.

    A missing level has the price NaN and the size 0.

    Attributes:
        rows: positions in the table that they came from.
        times: nanoseconds, never falling. Where the table has no times, the row's number within its book.
        days: the date in the times' own zone, as a number.
        complete: False in the middle of one of the venue's events.
        trade_size, signed_size: traded since the row before: all of it, and buyers' less sellers'.
    """

    rows: np.ndarray
    times: np.ndarray
    days: np.ndarray
    halted: np.ndarray
    complete: np.ndarray
    bid_price: np.ndarray
    bid_size: np.ndarray
    ask_price: np.ndarray
    ask_size: np.ndarray
    trade_price: np.ndarray
    trade_size: np.ndarray
    signed_size: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return type(self)(*(getattr(self, each.name)[part] for each in fields(self)))

    def __add__(self, later: Self) -> Self:
        return type(self)(*(np.concatenate([getattr(part, f.name) for part in (self, later)]) for f in fields(self)))

    @cached_property
    def mid(self) -> np.ndarray:
        """Halfway between the best prices."""
        return (self.bid_price[:, 0] + self.ask_price[:, 0]) / 2

    @cached_property
    def spread(self) -> np.ndarray:
        """The best ask less the best bid."""
        return self.ask_price[:, 0] - self.bid_price[:, 0]

    @cached_property
    def imbalance(self) -> np.ndarray:
        """(bid size - ask size) / their sum, at the best prices; 0 without either."""
        bid, ask = self.bid_size[:, 0], self.ask_size[:, 0]
        return (bid - ask) / np.where(bid + ask > 0, bid + ask, 1)

    @cached_property
    def sessions(self) -> np.ndarray:
        """A number for each row that rises at a new date, after a long pause, and at each end of a halt."""
        breaks = (np.diff(self.days) != 0) | (np.diff(self.times) > PAUSE) | np.diff(self.halted)
        return np.cumsum(np.append(0, breaks))[: len(self)]

    @cached_property
    def priced(self) -> np.ndarray:
        """The rows that have a mid-price: complete, trading, and with a bid above 0 and below the ask."""
        return np.flatnonzero((self.bid_price[:, 0] > 0) & (self.spread > 0) & self.complete & ~self.halted)

    @cached_property
    def moves(self) -> np.ndarray:
        """Each session's first priced row, and every later one whose mid differs from the priced row before."""
        mid, sessions = self.mid[self.priced], self.sessions[self.priced]
        moved = (direction(mid[:-1], mid[1:]) != 0) | (np.diff(sessions) != 0)
        return self.priced[np.append(True, moved)[: len(mid)]]

    @cached_property
    def last_move(self) -> np.ndarray:
        """The direction of each of `moves`: 1, -1, or 0 at the start of a session."""
        mid, sessions = self.mid[self.moves], self.sessions[self.moves]
        return np.append(0.0, direction(mid[:-1], mid[1:]) * (np.diff(sessions) == 0))[: len(mid)]


def direction(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """1 where a price rose, -1 where it fell, and 0 where it is the same but for rounding."""
    return np.sign(after - before) * (np.abs(after - before) > _SAME_PRICE * np.abs(before))


def check_book(book: pd.DataFrame) -> None:
    """Refuse anything but rows with best quotes."""
    levels_in(book)
    if book.columns.has_duplicates:
        raise DataError(f"The book has two columns called {book.columns[book.columns.duplicated()][0]}.")
    indexed = ["time"] * isinstance(book.index, pd.DatetimeIndex) + list(book.index.names)
    if hidden := [name for name in ("time", *KEYS) if name in indexed and name not in book]:
        raise DataError(f"The book's index holds its {hidden[0]}. Make that a column, with book.reset_index().")
    for name in () if "symbol" in book else book.columns:
        if str(name).lower() in _LIKE_SYMBOL and book[name].nunique() > 1:
            raise DataError(f"The book has several values of {name}. Rename that column to symbol to keep them apart.")
    if "time" in book and not pd.api.types.is_datetime64_any_dtype(book["time"]):
        raise DataError(f"The book's times are {book['time'].dtype}. Convert them with pd.to_datetime.")
    if "time" in book and (missing := book["time"].isna().to_numpy()).any():
        raise DataError(f"Row {missing.argmax()} of the book has no time. Drop such rows, or the time column.")


def is_sampled(book: pd.DataFrame) -> bool:
    """Whether each row is the quote just before a trade. Joining tables can lose the reader's word for it."""
    feed = book.attrs.get("feed")
    return feed == "samples" if feed else bool((_numbers(book, "trade_size") > 0).all())


def quotes_by_book(book: pd.DataFrame, levels: int = 1) -> Iterator[tuple[tuple[str, str], Quotes]]:
    """The symbol and venue of each book in a checked table, with its first `levels` levels."""
    timed = "time" in book
    times = nanoseconds(book["time"]) if timed else np.zeros(len(book), np.int64)
    days = nanoseconds(book["time"].dt.tz_localize(None)) // _DAY if timed else times
    depth = [[_numbers(book, f"{name}_{level}") for level in range(levels)] for name in LEVEL_FIELDS]
    halted, complete = _numbers(book, "halted") > 0, _numbers(book, "complete") != 0
    trades = [_numbers(book, name) for name in TRADE_COLUMNS]
    for key, rows in book_positions(book).items():
        bid_price, bid_size, ask_price, ask_size = (np.column_stack([each[rows] for each in part]) for part in depth)
        bid_size, ask_size = _held(bid_size, bid_price), _held(ask_size, ask_price)
        bid_price[bid_size == 0] = ask_price[ask_size == 0] = np.nan  # a vendor's dummy prices
        price, size, signed = (each[rows] for each in trades)
        clock = steady_times(times[rows], rows, key) if timed else np.arange(len(rows))
        depths, trade = (bid_price, bid_size, ask_price, ask_size), (price, _held(size, price), np.nan_to_num(signed))
        yield key, Quotes(rows, clock, np.maximum.accumulate(days[rows]), halted[rows], complete[rows], *depths, *trade)


def steady_times(times: np.ndarray, rows: np.ndarray, key: tuple[str, str]) -> np.ndarray:
    """Times that never fall, since a row cannot be known before the one above it. More than jitter is refused."""
    steady = np.maximum.accumulate(times)
    if (late := steady - times > _JITTER).any():
        at = late.argmax()
        raise DataError(
            f"Time runs backwards by {pd.Timedelta(int(steady[at] - times[at]))} at row {rows[at]} of the book "
            f"{book_name(key)}. Put the rows in order: book.sort_values('time', kind='stable')."
        )
    return steady


def moment(value: DateLike, role: str, book: pd.DataFrame, *, inclusive: bool = False) -> int:
    """An option as nanoseconds on the book's clock. If `inclusive`, a bare date stands for the end of that day."""
    stamp = to_timestamp(value, role)
    if "time" not in book:
        raise DataError(f"The book has no time column, so {role}={value!r} cannot be found in it.")
    if inclusive and stamp.tz is None and stamp == stamp.normalize():
        stamp += pd.Timedelta(_DAY - 1)
    zone = book["time"].dt.tz
    try:
        return (stamp.tz_localize(zone) if stamp.tz is None or zone is None else stamp).as_unit("ns").value
    except (ValueError, OverflowError) as error:
        raise InputError(f"{role}={value!r} is not a time in the book's zone, {zone}: {error}") from error


def book_name(key: tuple[str, str]) -> str:
    """A symbol and venue for a message."""
    return " at ".join(part for part in key if part) or "(unnamed)"


def _held(size: np.ndarray, price: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(price) & (size > 0), size, 0.0)


def _numbers(book: pd.DataFrame, name: str) -> np.ndarray:
    """A column as floats, NaN where it is infinite or absent."""
    if name not in book:
        return np.broadcast_to(np.nan, len(book))
    column = book[name]
    try:
        values = column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"The book's column {name} must hold numbers: {error}.") from error
    if column.dtype == np.float32:  # back to the decimals meant, or rounding errors would pass for moves
        codes, distinct = pd.factorize(column.to_numpy(), use_na_sentinel=False)
        values = distinct.astype(str).astype(float)[codes]
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


@dataclass(frozen=True)
class Horizon:
    """`count` of `unit`: "event", "move" or "ns"."""

    count: int
    unit: str
    name: str

    def reach(self, quotes: Quotes, rows: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The priced rows, and the times, this far after `rows` at `times`. -1 where the session ends first."""
        if self.count == 0:
            return rows, times
        if self.unit == "ns":
            times = times + self.count
            ends = quotes.priced[np.searchsorted(quotes.times[quotes.priced], times, side="right") - 1]
            closes = np.searchsorted(quotes.sessions, quotes.sessions[rows], side="right") - 1
            inside = times <= quotes.times[closes]
        else:
            counted = quotes.moves if self.unit == "move" else quotes.priced
            at = np.searchsorted(counted, rows, side="right") - 1 + self.count
            ends, inside = counted[np.minimum(at, len(counted) - 1)], at < len(counted)
            times = quotes.times[ends]
        return np.where(inside & (rows >= 0) & (quotes.sessions[ends] == quotes.sessions[rows]), ends, -1), times


def as_horizon(value: object, role: str, *, at_least: int = 1) -> Horizon:
    """Read 100, "100 events" or "100 rows", "5 moves", or a duration such as "250ms"."""
    text = f"{value} events" if isinstance(value, Integral) and not isinstance(value, bool) else value
    horizon = None
    if isinstance(text, str) and (found := re.fullmatch(r"\s*(\d{1,15})\s*(event|row|move)s?\s*", text)):
        count, unit = int(found[1]), found[2]
        horizon = Horizon(count, unit.replace("row", "event"), f"{count} {unit}{'s' * (count != 1)}")
    # pandas would take "10" for nanoseconds.
    elif isinstance(text, timedelta | np.timedelta64) or (isinstance(text, str) and re.search(r"\d\s*[a-zA-Z]", text)):
        try:
            span = pd.Timedelta(text).as_unit("ns")
            horizon = Horizon(span.value, "ns", text if isinstance(text, str) else f"{span.total_seconds():g}s")
        except (ValueError, OverflowError, AttributeError):
            pass
    if horizon is None or not at_least <= horizon.count < _LONGEST:
        raise InputError(f"{role} {value!r} is not a number of events (100), of moves ('5 moves') or a time ('250ms').")
    return horizon


def as_duration(value: object, role: str) -> Horizon:
    """A time with a unit, or 0."""
    try:
        span = as_horizon(value, role, at_least=0)
        if span.unit == "ns" or span.count == 0:
            return span if span.count else Horizon(0, "ns", "0s")
    except InputError:
        pass
    raise InputError(f"{role} must be a time with its unit, such as '250us' or '1s', not {value!r}.")
