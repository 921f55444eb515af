"""A feed's books, each as the kernels read it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen.book.events import (
    FEEDS,
    Events,
    Findings,
    Instrument,
    Places,
    as_stream,
    common_step,
    events_at,
    labels,
    names_a_future,
    tick_of,
    zoned,
)
from quantgen.book.feeds.columns import scale_for
from quantgen.book.feeds.reader import read
from quantgen.book.forecasts import forecasts_by_book, held_times
from quantgen.book.kernels import state as types
from quantgen.book.kernels.execution import Pictures, Signals
from quantgen.book.kernels.state import NIGHT, PAUSE, Stream
from quantgen.book.kernels.trader import LEVELS, NEVER
from quantgen.book.microstructure import book_name, check_book, quotes_by_book
from quantgen.book.reconstruction import replay
from quantgen.book.snapshots import levels_in, opening_stream
from quantgen.core.jit import readonly
from quantgen.errors import DataError, InputError, check_choice

NO_REACTION = "The replayed market does not react: nobody sees these orders, and a fill moves no later price."

Timeline = tuple[np.ndarray, np.ndarray]
"""Rising times in nanoseconds, and the value that holds from each."""


class Source(NamedTuple):
    """One book's rows and signals. Integer prices and sizes are currency and shares times the scales."""

    instrument: Instrument
    rows: Stream | Pictures
    signals: Signals
    price_scale: float
    size_scale: float
    tick: int
    no_queues: str | None  # why a resting order's place cannot be followed, if it cannot
    opening: Stream | None = None
    places: Places | None = None
    start: int = -NEVER  # the strategy is not called before

    @property
    def first_forecast(self) -> int:
        """When the forecast first has a value, or NEVER."""
        return int(self.signals.time[np.append(np.isnan(self.signals.values[:, 0]), False).argmin()])

    def take(self, first: int, stop: int) -> "Source":
        """Some of its rows."""
        part = slice(first, stop)
        places = self.places and self.places.take(part, len(self.rows.time))
        return self._replace(rows=self.rows.take(part), opening=None if first else self.opening, places=places)


class Feed(NamedTuple):
    """The books of events or of snapshots, and what is known of them all."""

    sources: list[Source]
    timezone: Any
    findings: Findings
    facts: Mapping[Any, Any]
    waits: bool | None  # on snapshots, whether an order waits for the next row

    def notes(self, findings: Findings) -> list[str]:
        """What any result on this feed must say, given the faults that reading and replaying it found."""
        notes = ["Simulated data: no evidence of profit."] * bool(self.facts.get("simulated")) + [NO_REACTION]
        if self.waits is not None:
            row = "first row after" if self.waits else "last row before"
            notes.append(f"On snapshots, an order meets the {row} it arrives.")
        if issues := findings.counts or self.facts.get("issues"):
            counts = ", ".join(f"{kind} ({count:,})" for kind, count in issues.items())
            notes.append(f"The feed has issues, so prices and queues may be wrong: {counts}.")
        return notes


def feed_of(book: Any, signals: Sequence[object], fill: str, opening: pd.DataFrame | pd.Series | None) -> Feed:
    """The books of events, of a file of them, or of snapshots. `signals` are the forecast or None, and any others."""
    check_choice("fill", fill, ("next_row", "last_row"))
    book = book if isinstance(book, Events | pd.DataFrame) else read(book)
    if not len(book):
        raise DataError("The book has no rows.")
    instruments = book.instruments if isinstance(book, Events) else ()
    # Samples are not the book between them, so they are treated as snapshots. For level-1 messages, replay explains.
    if isinstance(book, Events) and (book.feed == "samples" or (book.feed, book.depth) == ("orders", 1)):
        book, opening = replay(book, levels=book.depth or LEVELS, opening=opening), None
    if isinstance(book, Events):
        sources = list(_event_sources(book, signals, opening))
        return Feed(sources, book.timezone, book.findings, {"simulated": book.simulated}, None)
    _check_snapshots(book, fill, opening)
    sources = list(_snapshot_sources(book, signals, instruments))
    return Feed(sources, book["time"].dt.tz, Findings(), book.attrs, fill == "next_row")


def joined(timelines: Sequence[Timeline]) -> Signals:
    """A row whenever any of them has one."""
    times = timelines[0][0] if len(timelines) == 1 else np.unique(np.concatenate([each for each, _ in timelines]))
    held = [
        values if len(made) == len(times) else np.append(np.nan, values)[np.searchsorted(made, times, side="right")]
        for made, values in timelines
    ]
    return Signals(readonly(np.append(times, NEVER)), readonly(np.column_stack(held)))


def session_ends(times: np.ndarray, pause: int = PAUSE) -> np.ndarray:
    """The last row of each session."""
    # Rows are many and pauses few, so only the stretches that span one are looked through.
    edges = np.append(np.arange(0, len(times) - 1, 1024), len(times) - 1)
    wide = np.flatnonzero(np.diff(times[edges]) > pause)
    found = [edges[each] + np.flatnonzero(np.diff(times[edges[each] : edges[each + 1] + 1]) > pause) for each in wide]
    return np.concatenate([*found, edges[-1:]])


def days_of(source: Source) -> Iterator[Source]:
    """A book's days, each as a book of its own."""
    for first, stop in itertools.pairwise([0, *(session_ends(source.rows.time, NIGHT) + 1).tolist()]):
        day = source.take(first, stop)
        if first and isinstance(day.rows, Stream) and day.rows.kind[0] != types.CLEAR:
            file, row = (day.places or Places()).of(0)
            raise DataError(
                f"{file}, row {row}: a day of {book_name((source.instrument.symbol, source.instrument.venue))} begins "
                "without clearing the book, so it cannot run alone. Pass qg.book.replay(events), or overnight=True."
            )
        yield day


def _check_snapshots(snapshots: pd.DataFrame, fill: str, opening: object) -> None:
    if "action" in snapshots and "bid_price_0" not in snapshots:
        raise DataError("This table holds events and not snapshots. Pass qg.book.read(table).")
    if opening is not None:
        raise InputError("opening= starts a replay of events. Snapshots need none.")
    if fill == "last_row" and snapshots.attrs.get("feed") == "samples":
        raise InputError(
            f"fill='last_row' would trade on {FEEDS['samples']}, each of which that very trade may have taken. Leave "
            "fill= out."
        )
    check_book(snapshots)
    if "time" not in snapshots:
        raise DataError("The snapshots have no time column, and latency and markouts need one.")


def _timelines(signal: object, rows: pd.DataFrame) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """By each book's first row: its rows' own times, then the signal's times and values."""
    return {} if signal is None else {at[0]: tuple(rest) for at, *rest in forecasts_by_book(signal, rows)}  # type: ignore[misc]


_NONE = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)


def _event_sources(
    events: Events, signals: Sequence[object], opening: pd.DataFrame | pd.Series | None
) -> Iterator[Source]:
    counts = types.room_for(events.stream, len(events.instruments))
    numbers, books = np.flatnonzero(counts), [events]
    if len(counts) > 1:
        positions = np.split(np.argsort(events.stream.book, kind="stable"), np.cumsum(counts))
        books = [events_at(events, positions[book]) for book in numbers]
    ends = zoned([own.stream.time[-1] for own in books], events.timezone)
    last_rows = pd.DataFrame({"time": ends, **labels(events.instruments, numbers)})
    offered = [_timelines(each, last_rows) for each in signals]
    openings = None if opening is None else opening_stream(opening, events)
    for row, (book, own) in enumerate(zip(numbers.tolist(), books, strict=True)):
        if (backwards := own.stream.time[1:] < own.stream.time[:-1]).any():
            file, line = own.places.of(int(backwards.argmax()) + 1)
            raise DataError(f"{file}, row {line}: time runs backwards. qg.book.read repairs and reports that.")
        start = None if openings is None else _as_first_book(openings.take(openings.book == book))
        tick = tick_of(own, book)
        if start is not None and events.instruments[book].tick_size is None:
            tick = math.gcd(tick, *start.price.tolist())
        yield Source(
            events.instruments[book],
            _as_first_book(own.stream) if book else as_stream(own.stream),
            joined([each.get(row, _NONE)[1:] for each in offered]),
            events.price_scale,
            events.size_scale,
            tick,
            _why_no_queues(own),
            start,
            own.places,
        )


def _snapshot_sources(
    snapshots: pd.DataFrame, signals: Sequence[object], known: Sequence[Instrument]
) -> Iterator[Source]:
    """The books of a frame, without its rows from the middle of an event. `known` instruments keep their terms."""
    instruments = {(each.symbol, each.venue): each for each in known}
    offered = [_timelines(each, snapshots) for each in signals]
    no_queues = (
        "A place in a queue cannot be simulated on snapshots, which do not say whether the size that leaves a level "
        "was ahead of an order or behind it. Pass order events from qg.book.read, or send only market and immediate "
        "orders."
    )
    for (symbol, venue), whole in quotes_by_book(snapshots, levels_in(snapshots)):
        if not len(quotes := whole if whole.complete.all() else whole[whole.complete]):
            continue
        timelines = []
        for stamps, made, values in (each.get(whole.rows[0], _NONE) for each in offered):
            made = held_times(made, stamps, whole.times)
            # One that was made in the middle of an event is not known at the last whole row before.
            last = np.searchsorted(whole.times, made, side="right") - 1
            timelines.append((made + ((whole.times[last] == made) & ~whole.complete[last]), values))
        size = np.stack([quotes.bid_size, quotes.ask_size])
        price = np.where(size > 0, np.stack([quotes.bid_price, quotes.ask_price]), 0)
        price_scale, size_scale = scale_for([price.ravel()]), scale_for([size.ravel()])
        price, size = _integers(price, price_scale), _integers(size, size_scale)
        multiplier = snapshots.attrs.get("multipliers", {}).get(symbol, None if names_a_future(symbol, venue) else 1.0)
        instrument = instruments.get((symbol, venue), Instrument(symbol, venue, multiplier=multiplier))
        trades = _trades_since(whole.trade_price, whole.trade_size, whole.signed_size, np.flatnonzero(whole.complete))
        yield Source(
            instrument,
            Pictures(*map(readonly, (quotes.times, quotes.halted, price, size, trades))),
            joined(timelines),
            price_scale,
            size_scale,
            max(round(instrument.tick_size * price_scale), 1) if instrument.tick_size else common_step(price),
            no_queues,
        )


def _trades_since(price: np.ndarray, size: np.ndarray, signed: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """For each kept row: the last price, and the sizes traded, since the kept row before."""
    latest = np.maximum.accumulate(np.arange(len(size)) * (size > 0))[kept]
    totals = [np.add.reduceat(each[: kept[-1] + 1], np.append(0, kept[:-1] + 1)) for each in (size, signed)]
    return np.column_stack([price[latest], *totals])


def _as_first_book(stream: Stream) -> Stream:
    return as_stream(stream._replace(book=np.zeros(len(stream.book), np.int32)))


def _why_no_queues(events: Events) -> str | None:
    if events.feed != "orders":
        return (
            f"A place in a queue cannot be simulated on {FEEDS[events.feed]}, which do not say whether the size that "
            "leaves a level was ahead of an order or behind it. Use order events (Databento MBO, or LOBSTER with "
            "several levels), or trade with market orders alone."
        )
    kind = events.stream.kind
    if (kind == types.EXECUTE).any() or ((kind == types.TRADE) & (events.stream.side != 0)).any():
        return None
    return (
        "A place in a queue cannot be simulated on events without an execution or a trade with a side, as nothing says "
        "when the queue is served. Add the trades, or send only market and immediate orders."
    )


def _integers(values: np.ndarray, scale: float) -> np.ndarray:
    return np.rint(np.clip(values, -types.LARGEST / scale, types.LARGEST / scale) * scale).astype(np.int64)
