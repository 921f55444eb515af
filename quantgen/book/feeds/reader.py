"""Reading feeds: as events, or as the vendor's own rows of the book."""

import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from quantgen.book.events import (
    FEEDS,
    Events,
    Findings,
    Instrument,
    Places,
    as_stream,
    check_chosen,
    chosen,
    multipliers_of,
    symbol_list,
    zoned,
)
from quantgen.book.feeds import databento, generic, lobster, snapshot_tables
from quantgen.book.feeds import databento as dbn
from quantgen.book.feeds.columns import NO_TIME, Block
from quantgen.book.feeds.csv_blocks import Head
from quantgen.book.feeds.definitions import BySymbol, Terms
from quantgen.book.kernels import reading, replay
from quantgen.book.kernels import state as types
from quantgen.book.kernels.events import follow_images
from quantgen.book.snapshots import crossings, snapshot_frame
from quantgen.core.jit import readonly
from quantgen.errors import DataError, check_choice, check_number, warn
from quantgen.tables import File, Table, read_tables
from quantgen.tables.issues import Issues
from quantgen.tables.sources import describe, locations
from quantgen.tables.unpack import Contents, Location


def parts_of(source: Any, count: int, orderbook: str | None) -> Iterator[Block | Table]:
    """Yield a vendor's rows, at most `count` at a time, and the user's own tables whole.

    `orderbook` says what use LOBSTER's events make of the book file; None asks for its rows themselves.
    """
    taken: set[str] = set()
    parts = list(_parts(source))
    for part in parts:
        if isinstance(part, Location):
            if str(part) in taken:
                continue
            if (blocks := _vendor_blocks(part, count, orderbook, taken, alone=len(parts) == 1)) is not None:
                yield from blocks
                continue
        if isinstance(part, zipfile.Path):  # the table reader takes the whole archive
            part = str(part.root.filename)
            taken |= set(map(str, locations(part)))
        for table in read_tables(part if isinstance(part, File) else File(part), generic.NAMES, Issues()):
            if databento.is_databento(table.names):
                columns = dict(zip(databento.vendor_names(table.names), table.columns, strict=True))
                yield from _split(databento.Records(table.file).block(columns, table.rows, Findings()), count)
            else:
                yield table


def blocks_of(parts: Iterable[Block | Table], count: int | None) -> Iterator[Block]:
    """Yield the rows of all parts as events: those of the user's own tables `count` at a time, or with None whole."""
    own: list[Table] = []
    for part in parts:
        if isinstance(part, Block):
            yield part
        elif snapshot_tables.has_levels(part):
            raise DataError(
                f"{part.file} holds snapshots already, not events. Give it to qg.book.read_snapshots alone."
            )
        else:
            own.append(part)
    for block in generic.table_blocks(own) if own else ():
        yield from _split(block, count or len(block.rows))


def _vendor_blocks(
    location: Location, count: int, orderbook: str | None, taken: set[str], alone: bool
) -> Iterator[Block] | None:
    """None for a file in no vendor's format. Files that are read along with this one are added to `taken`."""
    contents = Contents(location)
    start = contents.head()
    head = Head.of(start)
    if not start.strip():
        if alone or contents.cut_short:
            raise DataError(f"{location} is empty{', or cut short at its start' * contents.cut_short}.")
        warn(f"{location} is empty, and is passed over.")
        return iter(())
    if start.startswith(dbn.MAGIC):
        return dbn.dbn_blocks(contents, count)
    if databento.is_databento(head.first):
        return databento.csv_blocks(contents, head, count)
    if not lobster.is_lobster(location, head):
        return None
    messages, book = lobster.pair(location, head)
    taken |= {str(messages), str(book)}
    if orderbook is None:
        return lobster.snapshot_blocks(messages, book, count)
    return lobster.event_blocks(messages, book, count, orderbook)


def _parts(source: Any) -> Iterator[Any]:
    if isinstance(source, list | tuple) and not all(isinstance(part, dict) for part in source):
        for part in source:
            yield from _parts(part)
    elif isinstance(source, str | os.PathLike) and str(source):
        yield from locations(source)
    else:
        yield pd.DataFrame(source) if isinstance(source, list | tuple) else source


def _split(block: Block, count: int) -> Iterator[Block]:
    for start in range(0, len(block.rows), count):
        yield replace(block.take(slice(start, start + count)), findings=Findings() if start else block.findings)


_JITTER = 10**9  # nanoseconds by which one file may overlap the one before


def tidied(
    blocks: Iterable[Block], name: str, symbols: list[str] | None, venue: object, terms: Terms, strict: bool
) -> Iterator[Block]:
    """Yield blocks whose events are all usable and in order of time, and whose books keep their numbers."""
    numbers: dict[Instrument, int] = {}
    instruments: list[Instrument] = []
    latest = np.zeros(0, np.int64)
    first_contracts: dict[tuple[str, str], str] = {}

    def apart(each: Instrument) -> Instrument:
        """Each contract under one symbol is a book of its own, so that no position or horizon spans a roll."""
        is_first = (
            not each.contract or first_contracts.setdefault((each.symbol, each.venue), each.contract) == each.contract
        )
        return each if is_first else replace(each, symbol=f"{each.symbol} ({each.contract})")

    first, rows, last_file = None, 0, None
    for block in blocks:
        first = first or replace(block.take(slice(0)), images=None, stream=as_stream(np.zeros((8, 0))))
        _check_alike(first, block)
        block = replace(block, instruments=[apart(each) for each in block.instruments])
        if block.stream.time.min(initial=0) == NO_TIME:
            timeless = block.stream.time == NO_TIME
            block = block.with_fault("unreadable row", timeless).take(~timeless)
        rows += len(block.rows)
        present = types.room_for(block.stream, len(block.instruments)) > 0
        for instrument, wanted, seen in zip(
            block.instruments, chosen(block.instruments, symbols, venue), present, strict=True
        ):
            if seen and instrument not in numbers:
                numbers[instrument] = len(instruments) if wanted else -1
                instruments += [terms.completed(instrument)] * bool(wanted)
        block = _renumbered(block, np.array([numbers.get(each, -1) for each in block.instruments], np.int32))
        block = _usable(replace(block, instruments=list(instruments)))
        latest = np.pad(latest, (0, len(instruments) - len(latest)), constant_values=NO_TIME)
        if len(block.rows) and block.file != last_file:
            _check_follows(block, latest)
            last_file = block.file
        block = _in_order(block, latest)
        if strict:
            block.findings.refuse()
        yield block
    if not rows:
        raise DataError(f"{name} has no rows that can be read.")
    check_chosen(list(numbers), symbols, venue)


def _renumbered(block: Block, numbers: np.ndarray) -> Block:
    """The block with a new number for each book, and without the events of those that get -1."""
    if np.array_equal(numbers, np.arange(len(numbers))):
        return block
    book = numbers[block.stream.book]
    block = replace(block, stream=as_stream(block.stream._replace(book=book)))
    return block if (book >= 0).all() else block.take(book >= 0)


def _check_alike(first: Block, block: Block) -> None:
    if block.format != first.format:
        kinds = [
            f"{each.file} has {each.format.name} {FEEDS[each.format.feed]}"
            + (f" in {each.format.timezone}" if each.format.timed else " without times")
            for each in (first, block)
        ]
        raise DataError(f"{kinds[0]}, and {kinds[1]}. Read them one at a time.")


def _check_follows(block: Block, latest: np.ndarray) -> None:
    """Refuse a file that goes over old ground, or all its rows would be given the time at which the last one ended."""
    book = block.stream.book[0]
    if (overlap := int(latest[book]) - int(block.stream.time[0])) > _JITTER:
        raise DataError(
            f"{block.file} starts {overlap / 1e9:,.0f} s before the end of an earlier file of "
            f"{block.instruments[book].symbol or 'the same book'}, as a copy or another depth of the same day would. "
            "Choose the files with a glob, or give a list of them in order of time."
        )


def _usable(block: Block) -> Block:
    stream, wrong = as_stream(block.stream), np.empty(len(block.rows), bool)
    reading.mark_unusable(wrong, stream)
    if wrong.any():
        blank = {"kind": types.NOTHING, "side": 0, "price": types.NO_PRICE, "size": 0}
        stream = stream._replace(**{name: np.where(wrong, blank[name], getattr(stream, name)) for name in blank})
    if block.images is not None:
        images = np.array(block.images, order="C")
        wrong |= reading.blank_missing_levels(images)
        block = replace(block, images=readonly(images))
    return replace(block, stream=as_stream(stream)).with_fault("unusable row", wrong)


def _in_order(block: Block, latest: np.ndarray) -> Block:
    found = np.empty((len(block.rows), 2), np.int64)
    rows, times = found[: reading.find_backwards(found, block.stream.time, block.stream.book, latest)].T
    if not len(rows):
        return block
    time, backwards = block.stream.time.copy(), np.zeros(len(block.rows), bool)
    time[rows], backwards[rows] = times, True
    if block.loose_times is not None:
        backwards &= ~block.loose_times
    return replace(block, stream=block.stream._replace(time=readonly(time))).with_fault("time backwards", backwards)


Symbols = str | Iterable[str] | None
_ROWS = 1 << 16


def read(
    source: Any,
    *,
    symbols: Symbols = None,
    venue: str | int | None = None,
    definitions: Any = None,
    tick_size: BySymbol = None,
    multiplier: BySymbol = None,
    orderbook: str = "follow",
    strict: bool = False,
) -> Events:
    """Read LOBSTER, Databento (MBO, MBP or TBBO; CSV or DBN), or a table of order events or level updates.

    Args:
        source: a path, glob, folder, zip archive or DataFrame, or a list of them. Files are taken in order of name.
            A table has `time`, `side`, `price` and `size`; order events also have `action` and `order_id`.
        symbols: which to keep; all by default.
        venue: the one to keep. Databento's venues are its publisher ids.
        definitions: Databento's instrument definitions, for tick sizes and multipliers.
        tick_size: in currency: one for all, or a dict by symbol.
        multiplier: currency gained on one contract when the price rises by 1: one for all, or a dict by symbol.
        orderbook: what a LOBSTER book file beside the messages is used for. "follow" starts from its first row, and
            takes from it the levels that come into view, of which no message tells. "opening" only starts from it.
            "ignore" starts from an empty book.
        strict: raise at the first row that cannot be used as it is. Otherwise those are counted in a warning.
    """
    options = {"definitions": definitions, "tick_size": tick_size, "multiplier": multiplier, "orderbook": orderbook}
    blocks = list(event_blocks(source, None, symbols=symbols, venue=venue, strict=strict, **options))
    events = as_events(blocks)
    events.findings.warn()
    if len(blocks) > 1:
        return events
    return replace(events, stream=events.stream._replace(order=readonly(events.stream.order.copy())))


def read_snapshots(
    source: Any,
    *,
    levels: int | None = None,
    symbols: Symbols = None,
    venue: str | int | None = None,
    strict: bool = False,
) -> pd.DataFrame:
    """Read rows of the book, in the columns of `replay`: LOBSTER, Databento MBP or TBBO, or a table of your own.

    Either file of a LOBSTER pair will do. A book file without its messages has no times, and so no `time` column.
    A TBBO row has the quotes from just before its trade. A table has a price and a size for each side and level, under
    names such as `bid_price_1`, `BidVolume1` or `asks[0].amount`, and keeps its other columns. Wrap it in
    `qg.data.File` to state its time zone or to rename columns. See docs/reference/feeds.md.

    Args:
        source: a path, glob, folder, zip archive or DataFrame, or a list of them.
        levels: at most this many on each side; all by default.
        symbols: which to keep; all by default.
        venue: the one to keep. Databento's venues are its publisher ids.
        strict: raise at the first fault. Otherwise faults are counted in a warning and in `attrs["issues"]`.
    """
    if levels is not None:
        check_number("levels", levels, at_least=1, whole=True)
    parts = parts_of(source, _ROWS, None)
    first = list(itertools.islice(parts, 1))
    if first and isinstance(first[0], Table) and snapshot_tables.has_levels(first[0]):
        tables = [part for part in (*first, *parts) if isinstance(part, Table) or _refuse_mixture(part)]
        frame, findings = snapshot_tables.table_snapshots(tables, levels, symbol_list(symbols), venue)
        frame.attrs = {"feed": "levels"}
    else:
        blocks, terms = blocks_of(itertools.chain(first, parts), None), Terms(None, None, None)
        tidy = tidied(blocks, describe(source), symbol_list(symbols), venue, terms, strict)
        frame, findings = _vendor_snapshots(tidy, levels)
    if strict:
        findings.refuse()
    findings.warn()
    frame.attrs |= {"issues": dict(findings.counts), "simulated": False}
    return frame


def _refuse_mixture(block: Block) -> NoReturn:
    raise DataError(f"{block.file} is {block.format.name}'s, and follows a table of your own. Read them one at a time.")


def _vendor_snapshots(tidy: Iterable[Block], levels: int | None) -> tuple[pd.DataFrame, Findings]:
    blocks = []
    for block in tidy:
        if block.images is None:
            raise DataError(
                f"{block.file} has events, and no rows of the book"
                f"{' (no orderbook file is beside it)' * (block.format.name == 'LOBSTER')}. "
                "Use qg.book.replay(qg.book.read(path))."
            )
        blocks.append(replace(block, images=np.ascontiguousarray(block.images[:, : levels and 4 * levels])))
    events = as_events(blocks)
    stream, values = events.stream, _values(blocks, events)
    complete, halted = (stream.flags & types.LAST).view(bool), _halted(events)
    crossed = crossings(stream.book, values[0], values[2], complete, halted)
    time = zoned(stream.time.copy(), events.timezone) if blocks[0].format.timed else None
    frame = snapshot_frame(time, events.instruments, stream.book, values, halted, complete)
    frame.attrs = {"feed": events.feed} | multipliers_of(events.instruments)
    return frame, events.findings + Findings.at("crossed book", events.places, crossed)


def event_blocks(
    source: Any,
    rows: int | None,
    *,
    symbols: Symbols = None,
    venue: str | int | None = None,
    definitions: Any = None,
    tick_size: BySymbol = None,
    multiplier: BySymbol = None,
    orderbook: str = "follow",
    strict: bool = False,
) -> Iterator[Block]:
    """Yield the events of so many rows at a time, with a vendor's pictures of the book turned into events too.

    With None, they come in the blocks that are quickest to read and join.
    """
    check_choice("orderbook", orderbook, ("follow", "opening", "ignore"))
    terms, books = Terms(definitions, tick_size, multiplier), types.new_books(np.zeros(0, np.int64))
    blocks = blocks_of(parts_of(source, rows or _ROWS, orderbook), rows)
    for block in tidied(blocks, describe(source), symbol_list(symbols), venue, terms, strict):
        if block.images is not None:
            books, block = _with_images_as_events(books, block)
        elif block.depth and orderbook == "follow":
            books = types.with_room(books, types.room_for(block.stream, len(block.instruments)))
            replay.advance(books, block.stream)
        yield block


def as_events(blocks: list[Block]) -> Events:
    """Tidied blocks of one source, joined. The order ids of a single table stay where they are, in the user's hands."""
    form, files = (
        blocks[0].format,
        {file: code for code, file in enumerate(dict.fromkeys(each.file for each in blocks))},
    )
    counts = [len(block.rows) for block in blocks]
    file = np.repeat(np.array([files[block.file] for block in blocks], np.int32), counts) if len(files) > 1 else None
    # A vendor's arrays may lie in the user's table, and so are copied even if there is nothing to join.
    join = itemgetter(0) if len(blocks) == 1 and form.name == "table" else np.concatenate
    return Events(
        as_stream(map(join, zip(*(block.stream for block in blocks), strict=True))),
        tuple(blocks[-1].instruments),
        feed=form.feed,
        depth=min((block.depth for block in blocks if block.depth), default=None),
        timezone=form.timezone,
        price_scale=form.price_scale,
        size_scale=form.size_scale,
        places=Places(tuple(files), file, join([block.rows for block in blocks])),
        findings=sum((block.findings for block in blocks), Findings()),
    )


def _with_images_as_events(books: types.Books, block: Block) -> tuple[types.Books, Block]:
    assert block.images is not None
    # A side never holds more than its image and one message's level, or twice that while it changes.
    room = types.room_for(block.stream, len(block.instruments)) + block.images.shape[1]
    books = types.with_room(books, room)
    parts: list[np.ndarray] = []
    done = 0
    while done < len(block.rows) or not parts:
        deepest = int((books.ladders["best"] - books.ladders["floor"]).max(initial=0))
        changes = np.empty((2 * len(block.rows) + 4 * (deepest + block.images.shape[1]), 5), np.int64)
        quotes_first = block.format.name != "LOBSTER"
        done, count = follow_images(books, block.stream, block.images, quotes_first, done, changes)
        parts.append(changes[:count])
    row, kind, side, price, size = np.concatenate(parts).T
    block = replace(block, images=None).take(row)
    flags = np.where(row == np.append(row[1:], -1), types.INNER, block.stream.flags)
    order = np.where(kind == types.IMAGE, 0, block.stream.order)
    stream = block.stream._replace(kind=kind, side=side, price=price, size=size, order=order, flags=flags)
    return books, replace(block, stream=as_stream(stream))


def _values(blocks: list[Block], events: Events) -> np.ndarray:
    stream, images = events.stream, [block.images for block in blocks if block.images is not None]
    values, start = np.zeros((max(each.shape[1] for each in images) + 3, len(stream.time))), 0
    values[:-3:2] = np.nan
    for each in images:
        part = values[: each.shape[1], start : start + len(each)]
        np.divide(each.T[::2], events.price_scale, out=part[::2], where=each.T[1::2] > 0)
        part[1::2] = each.T[1::2] / events.size_scale
        start += len(each)
    traded = (stream.kind == types.TRADE) | (stream.kind == types.EXECUTE)
    values[-3] = np.where(traded & (stream.price != types.NO_PRICE), stream.price / events.price_scale, np.nan)
    values[-2] = stream.size * traded / events.size_scale
    values[-1] = (
        stream.size * traded * np.where(stream.kind == types.TRADE, stream.side, -stream.side) / events.size_scale
    )
    return values


def _halted(events: Events) -> np.ndarray:
    """Only LOBSTER tells of halts, and each of its files is one book's day."""
    kind, file = events.stream.kind, events.places.file
    changes = (kind == types.HALT) | (kind == types.RESUME)
    if file is not None:
        changes[1:] |= file[1:] != file[:-1]
    return kind[np.maximum.accumulate(np.arange(len(kind)) * changes)] == types.HALT
