"""From events to rows of levels."""

import datetime
import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.book.events import Events, Findings, events_at, multipliers_of, zoned
from quantgen.book.feeds.reader import as_events, event_blocks, read
from quantgen.book.kernels import replay as book_replay
from quantgen.book.kernels import state as types
from quantgen.book.kernels.replay import MARK, Memory, Rows
from quantgen.book.microstructure import as_horizon
from quantgen.book.snapshots import opening_stream, snapshot_frame
from quantgen.data.memory import available_bytes
from quantgen.errors import DataError, InputError, check_call, check_number, check_options, listing

Every = str | datetime.timedelta | np.timedelta64
_BLOCK = 1 << 19  # events to a call of a kernel, which bounds the room that it is given
_MOST_LEVELS = 10_000


def replay(
    events: Any,
    *,
    levels: int = 10,
    every: Every = "event",
    opening: pd.DataFrame | pd.Series | None = None,
    strict: bool = False,
) -> pd.DataFrame:
    """Rebuild the book of each symbol and venue, and return its best levels over time.

    Args:
        events: from `read`, or anything that `read` takes.
        levels: how many on each side.
        every: "event" gives the book after each row of the source, in its order. "move" gives it after each finished
            event that changes the mid of a two-sided, uncrossed book, and at each halt. A step such as "1s" gives it
            at each multiple of the step, as the events finished by then left it.
        opening: snapshots to start from, in place of empty books: the last row of each symbol and venue counts.
        strict: raise at the first fault in the feed, with its row. Otherwise faults are counted in a warning and in
            the result's `attrs["issues"]`.

    Returns:
        `time` (when received), `symbol`, `venue`; `bid_price_0`, `bid_size_0`, `ask_price_0`, `ask_size_0` and so on,
        in currency, with NaN and 0 for a missing level; the trades since the book's previous row as `trade_price` (the
        last, or NaN), `trade_size` and `signed_size` (buyers' less sellers', without those of unknown side); `halted`;
        and `complete`, which is False in the middle of one of the venue's events, where no one could act on the book.
    """
    replayer = _Replayer(levels, every, opening, strict)
    events = events if isinstance(events, Events) else as_events(list(event_blocks(events, None, strict=strict)))
    frame = replayer.run(events)
    if (last := replayer.finish()) is not None:
        frame = pd.concat([frame, last])
    return replayer.marked(frame, 0)


def replay_chunks(
    source: Any,
    *,
    rows: int = 100_000,
    levels: int = 10,
    every: Every = "event",
    opening: pd.DataFrame | pd.Series | None = None,
    strict: bool = False,
    **options: Any,
) -> Iterator[pd.DataFrame]:
    """Replay so many `rows` of a source at a time, and yield the frames that together are `replay`'s.

    Vendors' files are read as they are replayed, so memory does not grow with their length. `options` are those of
    `read`. The categories of `symbol` and `venue` are those met so far.
    """
    check_number("rows", rows, at_least=1, whole=True)
    replayer = _Replayer(levels, every, opening, strict)
    if isinstance(source, Events):
        check_call(
            source.select, "Events that have been read can only be chosen from, by symbols= and venue=", **options
        )
        return _chunks(replayer, _pieces(source.select(**options), rows))
    check_options(options, read)
    return _chunks(replayer, (as_events([block]) for block in event_blocks(source, rows, strict=strict, **options)))


def _pieces(events: Events, rows: int) -> Iterator[Events]:
    for part in _whole_rows(events.stream.flags, rows):
        yield replace(events_at(events, part), findings=Findings() if part.start else events.findings)


def _whole_rows(flags: np.ndarray, count: int) -> Iterator[slice]:
    """Runs of about `count` events that split no row of the source."""
    start = 0
    while start < len(flags):
        stop = min(start + count, len(flags))
        while stop < len(flags) and flags[stop - 1] & types.INNER:
            stop += 1
        yield slice(start, stop)
        start = stop


def _chunks(replayer: "_Replayer", pieces: Iterator[Events]) -> Iterator[pd.DataFrame]:
    done = 0
    for events in itertools.chain(pieces, [None]):
        frame = replayer.finish() if events is None else replayer.run(events)
        if frame is not None and len(frame):
            yield replayer.marked(frame, done)
            done += len(frame)


class _Replayer:
    """Books that last from one chunk of events to the next."""

    def __init__(self, levels: int, every: Every, opening: pd.DataFrame | pd.Series | None, strict: bool) -> None:
        check_number("levels", levels, at_least=1, at_most=_MOST_LEVELS, whole=True)
        self.levels, self.step, self.opening, self.strict = int(levels), _step(every), opening, strict
        self.books = types.new_books(np.zeros(0, np.int64))
        self.memory = book_replay.new_memory(0, self.levels)
        self.findings = Findings()
        self.latest: Events | None = None

    def run(self, events: Events) -> pd.DataFrame:
        """The rows that these events complete."""
        _check_replayable(events)
        self.latest = events
        self._open_books(events)
        stream = events.stream
        rows = self._rows(len(events) if self.step is None else 0, events)
        clock, row, samples = self.books.clock, 0, [rows._replace(values=rows.values[:, :0])]
        for part in _whole_rows(stream.flags, _BLOCK):
            block = stream.take(part)
            self.books = types.with_room(self.books, types.room_for(block, len(events.instruments)))
            if self.step is None:
                row = book_replay.each_event(self.books, block, rows, row)
            else:
                rows = self._rows(self._most_samples(block), events)
                count = book_replay.each_sample(self.books, block, self.memory, self.step, rows)
                samples.append(rows._replace(**{name: getattr(rows, name)[..., :count].copy() for name in _ARRAYS}))
        found = events.findings + Findings.of_books(self.books, events.places, clock)
        self.books.shared["fault_counts"] = 0
        if self.strict:
            found.refuse()
        self.findings += found
        if self.step is not None:
            joined = (np.concatenate([getattr(each, name) for each in samples], axis=-1) for name in _ARRAYS)
            return _sampled(Rows._make([*joined, rows.price_scale, rows.size_scale]), events)
        shown: Any = slice(None) if len(events) == len(stream.time) else (stream.flags & types.INNER) == 0
        time, complete = (
            zoned(stream.time[shown].copy(), events.timezone),
            (stream.flags[shown] & types.LAST).view(bool),
        )
        return snapshot_frame(time, events.instruments, stream.book[shown], rows.values[:, :row], rows.halted, complete)

    def finish(self) -> pd.DataFrame | None:
        """Report the faults, and return the rows of the steps that the last events fall into."""
        self.findings.warn()
        if not self.step or self.latest is None:
            return None
        rows = self._rows(int((self.memory.marks[:, MARK] != types.NO_PRICE).sum()), self.latest)
        book_replay.last_steps(self.books, self.memory, self.step, rows)
        return _sampled(rows, self.latest)

    def marked(self, frame: pd.DataFrame, first_row: int) -> pd.DataFrame:
        """The frame with its rows numbered, the faults so far, and what kind of data it is."""
        assert self.latest is not None
        events, frame.index = self.latest, pd.RangeIndex(first_row, first_row + len(frame))
        frame.attrs = {"issues": dict(self.findings.counts), "feed": events.feed, "simulated": events.simulated}
        frame.attrs |= multipliers_of(events.instruments)
        return frame

    def _open_books(self, events: Events) -> None:
        known, count = len(self.memory.marks), len(events.instruments)
        if count == known:
            return
        new = book_replay.new_memory(count - known, self.levels)
        self.memory = Memory(*map(np.append, self.memory, new, (0, 0, 1)))
        self.books = types.with_room(self.books, np.zeros(count, np.int64))
        if self.opening is not None:
            stream = opening_stream(self.opening, events, first_book=known)
            self.books = types.with_room(self.books, types.room_for(stream, count))
            book_replay.advance(self.books, stream)

    def _most_samples(self, block: types.Stream) -> int:
        if not self.step:
            return len(block.time)
        spans = pd.Series(block.time).groupby(block.book).agg(["min", "max"])
        marks = self.memory.marks[spans.index, MARK]
        starts = np.where(marks == types.NO_PRICE, spans["min"], marks).tolist()
        return sum(
            max(end - start, 0) // self.step + 1 for start, end in zip(starts, spans["max"].tolist(), strict=True)
        )

    def _rows(self, count: int, events: Events) -> Rows:
        width, sampled = 4 * self.levels + 3, count if self.step is not None else 0
        _check_fits(count, width)
        values = np.zeros((width, _padded(count)))
        if self.step is None:
            values[book_replay.TRADE_PRICE] = np.nan
        arrays = (
            values,
            np.zeros(count, bool),
            np.empty(sampled, np.int64),
            np.empty(sampled, np.int32),
        )
        return Rows(*arrays, float(events.price_scale), float(events.size_scale))


_ARRAYS = ("values", "halted", "time", "book")


def _padded(count: int) -> int:
    """An odd number of cache lines, or the columns that are written side by side would evict each other."""
    return (count + 15) // 16 * 16 + 8


def _sampled(rows: Rows, events: Events) -> pd.DataFrame:
    complete = np.ones(len(rows.time), bool)
    return snapshot_frame(
        zoned(rows.time, events.timezone),
        events.instruments,
        rows.book,
        rows.values[:, : len(complete)],
        rows.halted,
        complete,
    )


def _step(every: Every) -> int | None:
    """Nanoseconds between rows; 0 for each move, and None for each event."""
    if isinstance(every, str) and every in ("event", "move"):
        return None if every == "event" else 0
    with suppress(InputError):
        if (step := as_horizon(every, "every")).unit == "ns" and step.count <= 366 * 86_400 * 10**9:
            return step.count
    raise InputError(f"every must be 'event', 'move' or a step of time such as '1s' or '100ms', not {every!r}.")


def _check_replayable(events: Events) -> None:
    if events.feed == "orders" and events.depth == 1:
        raise DataError(
            f"{listing(events.places.files, 2)}: a level-1 LOBSTER file cannot be replayed. It has only the events at "
            "the best prices, so when the best level empties nothing says what lay behind it. Use "
            "qg.book.read_snapshots(path), which reads the vendor's own book rows."
        )


def _check_fits(count: int, width: int) -> None:
    if (needed := 8 * count * width) > 1 << 30 and needed > available_bytes():
        raise InputError(
            f"{count:,} rows of {width // 4} levels would take {needed / 1e9:,.0f} GB. Ask for fewer levels or a "
            "longer step, or use qg.book.replay_chunks. If that is far too many rows, look for a wrong time."
        )
