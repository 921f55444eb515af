"""The one type that every feed becomes, with its instruments and the faults that were found in it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen.book.kernels import replay
from quantgen.book.kernels import state as types
from quantgen.book.kernels.state import FAULTS, LOGGED_FAULTS, Books, Stream
from quantgen.core.jit import readonly
from quantgen.data.ingest.column_names import CONTINUOUS_SYMBOL, PARENT_SYMBOL
from quantgen.errors import DataError, InputError, check_number, listing, suggestion, warn
from quantgen.tables.issues import Issues

# For each kind: what it is, and what is done about it.
_KINDS = {
    "unknown order": ("the order is not in the book", "a cancel is ignored, and a modify adds the order"),
    "duplicate order": ("the order is in the book already", "replaced"),
    "oversized cancel": ("more is taken from an order than it has", "removed"),
    "crossed book": ("the best bid has reached the best ask", "kept"),
    "crossed level": ("a level update crosses a level of the other side", "the stale level is dropped"),
    "no room": ("the book is full", "ignored"),
    "late event": ("the order was deleted before this arrived", "ignored"),
    "time backwards": ("the time is before that of the book's previous row", "given the previous time"),
    "unusable row": ("the action, side, price or size is missing or impossible", "ignored"),
    "unreadable row": ("the row is not in the file's format", "dropped"),
    "truncated file": ("the file is cut short", "read up to there"),
    "feed gap": ("the vendor marks the book as possibly wrong from here on", "kept"),
}
_UNKNOWN_CAUSE = (
    " Orders are unknown when a feed lacks its opening book, as LOBSTER messages without a book file of their depth "
    "do. The levels then lack that size."
)
FEEDS = {"orders": "order events", "levels": "level updates", "samples": "quotes sampled at trades"}
# Years 1700 to 2200 or so, which leaves room to round a time up to a step.
LATEST = 73 * 10**17
# Databento's publishers of futures and options: CME, the OPRA exchanges, ICE, Eurex, EEX and Cboe Futures.
DERIVATIVE_VENUES = frozenset(map(str, [1, *range(20, 38), 57, 58, 61, 84, 85, *range(97, 107)]))


@dataclass(frozen=True, eq=False)
class Places:
    """Where each event came from. Rows count from 1, and in a text file they are its lines."""

    files: tuple[str, ...] = ("the events",)
    file: np.ndarray | None = None  # None for the first
    row: np.ndarray | None = None  # None for 1, 2, 3, ...

    def take(self, which: slice | np.ndarray, count: int) -> "Places":
        """The places of some of the `count` events."""
        if self.row is not None:
            row = self.row[which]
        else:
            row = (np.arange(*which.indices(count)) if isinstance(which, slice) else which) + 1
        return Places(self.files, None if self.file is None else self.file[which], row)

    def of(self, position: int) -> tuple[str, int]:
        """The file and row of an event."""
        file = self.files[0 if self.file is None else self.file[position]]
        return file, int(position + 1 if self.row is None else self.row[position])


@dataclass(frozen=True, eq=False)
class Findings:
    """How many faults there were of each kind, and the kind, file and row of the first ones."""

    counts: Counter[str] = field(default_factory=Counter)
    first: tuple[tuple[str, str, int], ...] = ()

    @classmethod
    def at(cls, kind: str, places: Places, positions: np.ndarray, count: int | None = None) -> "Findings":
        """Faults of one kind at these events. `count` is their number, if there were more."""
        first = tuple((kind, *places.of(position)) for position in positions[:LOGGED_FAULTS])
        return cls(+Counter({kind: len(positions) if count is None else count}), first)

    @classmethod
    def of_books(cls, books: Books, places: Places, clock: int = 0) -> "Findings":
        """The faults that a kernel counted, where `clock` is the books' at the first of these events."""
        found, shared = cls(), books.shared[0]
        for fault, count in enumerate(shared["fault_counts"].tolist()):
            found += cls.at(FAULTS[fault], places, shared["fault_clocks"][fault, :count] - clock, count)
        return found

    def __add__(self, other: "Findings") -> "Findings":
        if not other.counts:
            return self
        room = {kind: max(LOGGED_FAULTS - self.counts[kind], 0) for kind in other.counts}
        more = [each for kind in room for each in [each for each in other.first if each[0] == kind][: room[kind]]]
        return Findings(self.counts + other.counts, (*self.first, *more))

    def frame(self) -> pd.DataFrame:
        """The first faults, in the columns of `Panel.issues`."""
        issues = Issues()
        if self.first:
            kinds, files, rows = zip(*sorted(self.first, key=lambda each: each[1:]), strict=True)
            details, actions = zip(*(_KINDS[kind] for kind in kinds), strict=True)
            issues.add(kinds, actions, details, file=files, row=rows)  # type: ignore[arg-type]
        return issues.frame().drop(columns=["date", "symbol"])

    def refuse(self) -> None:
        """Raise at the first fault, if there is one."""
        if self.first:
            kind, file, row = min(self.first, key=lambda each: each[1:])
            meaning, action = _KINDS[kind]
            raise DataError(f"{file}, row {row}: {kind}: {meaning}. Without strict=True it is counted ({action}).")

    def warn(self) -> None:
        """Count the faults in one warning, if there are any."""
        if self.counts:
            first = {kind: f"row {row} of {file}" for kind, file, row in reversed(self.first)}
            counts = "; ".join(f"{kind} ({count:,}, first in {first[kind]})" for kind, count in self.counts.items())
            cause = _UNKNOWN_CAUSE * ("unknown order" in self.counts)
            warn(f"The feed has issues: {counts}. See qg.book.read(...).issues.{cause}")


@dataclass(frozen=True)
class Instrument:
    """What one book trades, and where.

    Attributes:
        tick_size: in currency; None where neither a definition nor an option gives it.
        multiplier: currency gained on one unit of size when the price rises by 1. None where it is unknown for a
            future or an option.
        contract: the vendor's id of the contract behind a symbol such as ES.c.0 or ES.FUT.
    """

    symbol: str
    venue: str = ""
    tick_size: float | None = None
    multiplier: float | None = 1.0
    contract: str = ""

    def __post_init__(self) -> None:
        if self.tick_size is not None:
            check_number("tick_size", self.tick_size, above=0)
        if self.multiplier is not None:
            check_number("multiplier", self.multiplier, above=0)


def group_of(symbol: str) -> str:
    """The continuous or parent symbol that a book came under: ES.c.0 for "ES.c.0 (118)". Empty for any other."""
    found = re.fullmatch(rf"({CONTINUOUS_SYMBOL}|{PARENT_SYMBOL})(?: \(\d+\))?", symbol)
    return found[1] if found else ""


def multipliers_of(instruments: Iterable[Instrument]) -> dict[str, Any]:
    """The entry of a frame's `attrs` that keeps, by symbol, the multipliers which its columns would not imply."""
    kept = {
        each.symbol: each.multiplier
        for each in instruments
        if each.multiplier != 1 or names_a_future(each.symbol, each.venue)
    }
    return {"multipliers": kept} if kept else {}


def names_a_future(symbol: str, venue: str) -> bool:
    """Whether a symbol is like ES.c.0 or ESH4. MESH4 needs its venue, since Brazil's shares have that form too."""
    root = "{2,3}" if venue in DERIVATIVE_VENUES else "{2}"
    return bool(group_of(symbol) or re.fullmatch(rf"[A-Z\d]{root}[FGHJKMNQUVXZ]\d\d?", symbol))


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """The events of one or more books in the order received, from `read`, `simulate` or `match`.

    `len(events)` is the number of rows in the source, and in a replay.

    Attributes:
        instruments: one for each book.
        feed: "orders", "levels", or "samples" for quotes that are seen only at trades.
        depth: how many levels the source covers; None for all.
        timezone: in which times are shown.
        stream, price_scale, size_scale: the events as the kernels read them, and the scales of their integers.
        places, findings: where each event came from, and the faults that reading met.
    """

    # Longer than the source where one row takes several events, as a vendor's picture of the book does: all but the
    # last of those are flagged INNER.
    stream: Stream
    instruments: tuple[Instrument, ...]
    _: KW_ONLY
    feed: str = "orders"
    depth: int | None = None
    timezone: str = "UTC"
    simulated: bool = False
    price_scale: float = 1.0  # integer prices are currency times this
    size_scale: float = 1.0  # integer sizes are shares, contracts or coins times this
    places: Places = field(default_factory=Places)
    findings: Findings = field(default_factory=Findings)

    def __post_init__(self) -> None:
        # What kernels index by, however the events were made.
        book = self.stream.book
        if any(len(column) != len(book) for column in self.stream):
            raise InputError("The arrays of events must have one length.")
        if len(book) and not 0 <= book.min() <= book.max() < len(self.instruments):
            strays = (book < 0) | (book >= len(self.instruments))
            raise DataError(f"The event at position {strays.argmax()} has a book without an instrument.")

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _length(self) -> int:
        return len(self.stream.flags) - int(np.count_nonzero(self.stream.flags & types.INNER))

    def __repr__(self) -> str:
        names = listing(" on ".join(filter(None, (each.symbol, each.venue))) or "unnamed" for each in self.instruments)
        time = self.stream.time
        span = ", {} to {}".format(*zoned([time.min(), time.max()], self.timezone)) if self else ""
        return f"<Events: {len(self):,} {'simulated ' * self.simulated}{FEEDS[self.feed]} of {names}{span}>"

    def select(self, symbols: str | Iterable[str] | None = None, *, venue: str | int | None = None) -> "Events":
        """The events of some symbols, or of one venue. Books are numbered anew."""
        symbols = symbol_list(symbols)
        kept = chosen(self.instruments, symbols, venue)
        check_chosen(self.instruments, symbols, venue)
        if kept.all():
            return self
        events = events_at(self, np.flatnonzero(kept[self.stream.book]))
        book = readonly((np.cumsum(kept, dtype=np.int32) - 1)[events.stream.book])
        instruments = tuple(each for each, keep in zip(self.instruments, kept, strict=True) if keep)
        return replace(events, stream=events.stream._replace(book=book), instruments=instruments)

    @cached_property
    def issues(self) -> pd.DataFrame:
        """What was wrong in the source or does not fit the book, with its row: the first thousand of each kind."""
        books = types.new_books(types.room_for(self.stream, len(self.instruments)))
        replay.advance(books, self.stream)
        return (self.findings + Findings.of_books(books, self.places)).frame()

    def to_frame(self) -> pd.DataFrame:
        """The whole stream, in currency and in the columns that `read` takes."""
        stream = self.stream
        return pd.DataFrame(
            {
                "time": zoned(stream.time, self.timezone),
                **labels(self.instruments, stream.book),
                "action": pd.Categorical.from_codes(stream.kind, types.KINDS),
                "side": pd.Categorical.from_codes(stream.side + 1, ["ask", "none", "bid"]),
                "price": np.where(stream.price == types.NO_PRICE, np.nan, stream.price / self.price_scale),
                "size": stream.size / self.size_scale,
                "order_id": stream.order,
                "complete": (stream.flags & types.LAST).astype(bool),
            }
        )


def events_at(events: Events, which: slice | np.ndarray) -> Events:
    """The events at some positions of the stream."""
    places = events.places.take(which, len(events.stream.time))
    return replace(events, stream=events.stream.take(which), places=places)


def zoned(nanoseconds: Any, timezone: str) -> pd.DatetimeIndex:
    """Integer times as zone-aware ones. Nothing is copied."""
    return pd.DatetimeIndex(np.asarray(nanoseconds, np.int64), dtype=pd.DatetimeTZDtype("ns", timezone), copy=False)


def tick_of(events: Events, book: int = 0) -> int:
    """A book's tick in integer prices: its instrument's, or else the largest step that all its quotes are on."""
    if (tick_size := events.instruments[book].tick_size) is not None:
        return max(round(tick_size * events.price_scale), 1)
    return common_step(events.stream.price[(events.stream.book == book) & rests(events.stream)])


def as_stream(columns: Iterable[np.ndarray]) -> Stream:
    """Columns in the one form that kernels are compiled for."""
    typed = zip(columns, types.STREAM_TYPES, strict=True)
    return Stream(*(readonly(np.asarray(column).astype(dtype, copy=False)) for column, dtype in typed))


def common_step(prices: np.ndarray) -> int:
    """The largest step that all these integer prices are on."""
    return max(int(np.gcd.reduce(pd.unique(prices.ravel()), initial=0)), 1)


def rests(stream: Stream) -> np.ndarray:
    """Which events put size into a book."""
    puts = np.isin(np.arange(256), (types.ADD, types.MODIFY, types.LEVEL, types.IMAGE, types.TOP))
    return puts[stream.kind.astype(np.uint8)] & (stream.size > 0)


def labels(instruments: Sequence[Instrument], book: np.ndarray) -> dict[str, pd.Categorical]:
    """The columns `symbol` and `venue` of rows with these book numbers."""
    columns = {}
    for name in ("symbol", "venue"):
        names, each = np.unique(np.array([getattr(one, name) for one in instruments], object), return_inverse=True)
        codes = np.zeros(len(book), np.int8) if len(names) == 1 else each.astype(np.min_scalar_type(-len(names)))[book]
        columns[name] = pd.Categorical.from_codes(codes, pd.Index(names, dtype="str"), validate=False)
    return columns


def symbol_list(symbols: str | Iterable[str] | None) -> list[str] | None:
    """One symbol or several, as a list."""
    if symbols is None:
        return None
    return (
        [str(each) for each in symbols]
        if isinstance(symbols, Iterable) and not isinstance(symbols, str)
        else [str(symbols)]
    )


def chosen(instruments: Sequence[Instrument], symbols: str | Iterable[str] | None, venue: object) -> np.ndarray:
    """Which books have one of the symbols and are on the venue. None chooses all."""
    names = symbol_list(symbols)
    on_venue = [venue is None or each.venue == str(venue) for each in instruments]
    named = [names is None or each.symbol in names or (group_of(each.symbol) or None) in names for each in instruments]
    return np.array(on_venue, bool) & np.array(named, bool)


def check_chosen(instruments: Sequence[Instrument], symbols: str | Iterable[str] | None, venue: object) -> None:
    """Refuse a venue, or a symbol on it, that has no book."""
    venues = sorted({each.venue for each in instruments})
    if venue is not None and str(venue) not in venues:
        raise InputError(f"There is no venue {venue!r}. The venues are: {listing(map(repr, venues), 12)}.")
    known = sorted({each.symbol for each in instruments if venue is None or each.venue == str(venue)})
    for name in symbol_list(symbols) or ():
        if name not in known:
            raise InputError(f"There is no symbol {name!r}.{suggestion(name, known)} There are: {listing(known, 12)}.")
