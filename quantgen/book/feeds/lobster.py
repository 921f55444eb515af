"""LOBSTER's message and order book files, whose rows go together."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.book.events import Instrument, as_stream
from quantgen.book.feeds import columns as cells
from quantgen.book.feeds.columns import Block, Format
from quantgen.book.feeds.csv_blocks import Head, Lines, read_lines
from quantgen.book.kernels import state as types
from quantgen.book.kernels.reading import TOO_LARGE
from quantgen.errors import DataError
from quantgen.tables.sources import neighbours
from quantgen.tables.unpack import Contents, Location

FORMAT = Format("LOBSTER", "orders", price_scale=1e4, timezone="America/New_York")
# By message type. 5 is a hidden order's fill, and 6 an auction's.
KINDS = {
    1: types.ADD,
    2: types.CANCEL,
    3: types.DELETE,
    4: types.EXECUTE,
    5: types.TRADE,
    6: types.TRADE,
    7: types.HALT,
}
_NAME = re.compile(r"(?P<before>.*)(?P<part>message|orderbook)(?P<after>s?(?:_(?P<depth>\d{1,3})(?![-\d]))?)", re.I)
_VENDOR_NAME = re.compile(r"(?P<symbol>.+?)_(?P<date>\d{4}-\d\d-\d\d)_")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"-?\d+\.?\d*(e[-+]?\d+)?", re.I)
_DUMMY_PRICE = 9_999_999_999
_GLANCE = 1000  # rows from which to tell what a name does not


def is_lobster(location: Location, head: Head) -> bool:
    """Whether a file is all numbers in one of the two layouts. Under the vendor's name it may have a header."""
    if _VENDOR_NAME.match(location.name) and _NAME.match(location.name):
        return True
    return all(map(_NUMBER.fullmatch, head.first[:4])) and _part(head) is not None


def pair(location: Location, head: Head) -> tuple[Location | None, Location | None]:
    """The message file and the book file, of which this is one; None for one that is not beside it."""
    named = _NAME.match(location.name)
    part = _part(head)
    if part is None:
        raise _wrong_width(location, head)
    other = None
    if named:
        wanted = f"{named['before']}{'orderbook' if part == 'message' else 'message'}{named['after']}.".lower()
        beside = [each for each in neighbours(location) if f"{each.name}.".lower().startswith(wanted)]
        other = min(beside, key=lambda each: (len(each.name), each.name), default=None)
    if other is not None and _part(its_head := Head.of(Contents(other).head())) in (None, part):
        raise _wrong_width(other, its_head)
    other = other or _renamed_partner(location, part)
    return (location, other) if part == "message" else (other, location)


def _renamed_partner(location: Location, part: str) -> Location | None:
    """The file beside this one whose first rows go with its own."""
    dates, suffix = _DATE.findall(location.name), location.suffix.lower()
    for other in sorted(neighbours(location), key=str):
        named = _NAME.match(other.name)
        if other.suffix.lower() != suffix or (named and named["part"].lower() == part) or not other.is_file():
            continue
        if dates and _DATE.findall(other.name) not in ([], dates):
            continue
        with suppress(DataError):  # a file that was not asked for may be anything
            head = Head.of(Contents(other).head())
            files = (location, other) if part == "message" else (other, location)
            if is_lobster(other, head) and _part(head) not in (None, part) and _go_together(*files):
                return other
    return None


def _go_together(messages: Location, book: Location) -> bool:
    """Whether the first new orders each stand in the book's row of the same number."""
    said, seen = (next(_lines(location, _GLANCE), None) for location in (messages, book))
    if said is None or seen is None:
        return False
    _, kept, pictured = np.intersect1d(said.positions, seen.positions, return_indices=True)
    stream, images = _stream(said, 0).take(kept), _images(seen)[pictured]
    shown = ((images[:, ::2] == stream.price[:, None]) & (images[:, 1::2] >= stream.size[:, None])).any(axis=1)
    added = stream.kind == types.ADD
    return bool(added.any() and shown[added].mean() >= 0.99)


def _wrong_width(location: Location, head: Head) -> DataError:
    return DataError(
        f"{location} has {len(head.first) * any(head.first)} columns in its first row. A LOBSTER message file has 6, "
        "and a book file has 4 for each level. Use the file as it was delivered."
    )


def event_blocks(messages: Location | None, book: Location | None, count: int, orderbook: str) -> Iterator[Block]:
    """The messages, after the events that open the day. `orderbook` says what use is made of the book file."""
    if messages is None:
        raise DataError(f"{book} is a LOBSTER book file without its message file. Use qg.book.read_snapshots(path).")
    if book is not None and (orderbook == "ignore" or _levels(book) < (_named_depth(messages) or 0)):
        book = None
    for position, block in enumerate(snapshot_blocks(messages, book, count)):
        if position == 0 and len(block.rows):
            yield _opening(block)
        if block.images is not None and orderbook == "follow":
            # The order may have shrunk while it was out of view, so the message's size is the one that counts.
            kind = np.where(block.stream.kind == types.DELETE, types.CANCEL, block.stream.kind)
            yield replace(block, stream=as_stream(block.stream._replace(kind=kind)))
        else:
            yield replace(block, images=None)


def snapshot_blocks(messages: Location | None, book: Location | None, count: int) -> Iterator[Block]:
    """The rows of either file, or of both side by side."""
    blocks = _side_by_side(messages, book, count)
    if messages is None:
        yield from blocks
        return
    # The fills of one marketable order, and the two halves of a replacement, share their time: the last ends the event.
    for block, following in itertools.pairwise(itertools.chain(blocks, [None])):
        assert block is not None
        time = block.stream.time
        later = following.stream.time[:1] if following is not None and len(following.rows) else [cells.NO_TIME]
        flags = (time != np.append(time[1:], later)) * types.LAST
        yield replace(block, stream=as_stream(block.stream._replace(flags=flags)))


def _side_by_side(messages: Location | None, book: Location | None, count: int) -> Iterator[Block]:
    source = messages or book
    assert source is not None
    named = _VENDOR_NAME.match(source.name)
    instruments = [Instrument(named["symbol"] if named else "", "nasdaq")]
    midnight = _midnight([*_DATE.findall(source.name), "1970-01-01"][0], source)
    depth = _levels(book) if book is not None else _named_depth(source) or _apparent_depth(source)
    for said, seen in _in_step(messages, book, count):
        first = said or seen
        assert first is not None
        if said is None:
            stream = as_stream(np.full(len(first.rows), each) for each in (0, types.NOTHING, 0, 0, 0, 0, 0, types.LAST))
        else:
            stream = _stream(said, midnight)
        block = Block(replace(FORMAT, timed=said is not None), str(source), first.rows, stream, instruments, depth)
        block = replace(block, findings=first.findings)
        if seen is not None:
            # A row that is unreadable in one file is dropped from both.
            _, kept, pictured = np.intersect1d(first.positions, seen.positions, assume_unique=True, return_indices=True)
            findings = first.findings + seen.findings if said else first.findings
            block = replace(block.take(kept), images=_images(seen)[pictured], findings=findings)
        yield block


def _in_step(messages: Location | None, book: Location | None, count: int) -> Iterator[tuple[Lines | None, ...]]:
    readers = [iter(()) if location is None else _lines(location, count) for location in (messages, book)]
    totals = [0, 0]
    for runs in itertools.zip_longest(*readers):
        totals = [total + (run.count if run else 0) for total, run in zip(totals, runs, strict=True)]
        if messages is not None and book is not None and totals[0] != totals[1]:
            totals = [total + sum(run.count for run in reader) for total, reader in zip(totals, readers, strict=True)]
            raise DataError(
                f"{messages} has {totals[0]:,} rows and {book} has {totals[1]:,}. Each message has one row of the "
                "book, so one file is cut short or they are not a pair. Download them again."
            )
        yield runs


def _lines(location: Location, count: int) -> Iterator[Lines]:
    contents = Contents(location)
    head = Head.of(contents.head())
    width = len(head.first)
    wanted = dict.fromkeys(range(width if _part(head) == "orderbook" else 6), pa.int64())
    if _part(head) == "message":
        wanted[0] = pa.float64()  # exact to the nanosecond for a day's seconds
    return read_lines(contents, head.separator, width, wanted, header=_has_header(head), count=count)


def _stream(lines: Lines, midnight: int) -> types.Stream:
    seconds = cells.floats(lines.columns[0])
    code, order, size, price, direction = (
        cells.integers(lines.columns[position], missing)
        for position, missing in enumerate((0, 0, -1, types.NO_PRICE, 0), start=1)
    )
    time = np.where((seconds >= 0) & (seconds < 2 * 86_400), midnight + cells.scaled(seconds, 1e9), cells.NO_TIME)
    kind = np.array([KINDS.get(each, -1) for each in range(9)])[code.clip(0, 8)]
    kind[(code == 7) & (price == 1)] = types.RESUME  # with a price of 0, quoting resumes but trading does not
    # Nasdaq does not tell a hidden order's side.
    side = np.where((code <= 4) & (np.abs(direction) == 1), direction, 0)
    price = np.where((code == 7) | (np.abs(price) == _DUMMY_PRICE), types.NO_PRICE, price)
    zeros = np.zeros(len(code), np.int32)
    return as_stream([time, kind, side, price, size, order, zeros, zeros])


def _images(lines: Lines) -> np.ndarray:
    # The vendor puts each level's ask before its bid.
    columns = [lines.columns[position ^ 2] for position in range(len(lines.columns))]
    images = np.array([cells.integers(column, TOO_LARGE) for column in columns]).T
    prices, sizes = images[:, ::2], images[:, 1::2]
    # Two empty cells are a missing level. One alone stays TOO_LARGE, and so is reported.
    sizes[(np.abs(prices) == _DUMMY_PRICE) | ((prices == TOO_LARGE) & (sizes == TOO_LARGE))] = 0
    return images


def _opening(block: Block) -> Block:
    """Events that empty the book, and then fill it as it was before the block's first message."""
    _, kind, side, price, size = (int(column[0]) for column in block.stream[:5])
    sizes = {}
    if block.images is not None:
        pairs = block.images[0].reshape(-1, 2).tolist()
        sizes = {((types.BID, types.ASK)[position % 2], at): held for position, (at, held) in enumerate(pairs)}
        if types.ADD <= kind <= types.EXECUTE and side and 0 < size <= types.LARGEST:
            sizes[side, price] = min(sizes.get((side, price), 0), types.LARGEST) + (
                -size if kind == types.ADD else size
            )
    events = [(types.CLEAR, 0, types.NO_PRICE, 0), (types.RESUME, 0, types.NO_PRICE, 0)]
    events += [(types.IMAGE, *place, held) for place, held in sizes.items() if held > 0]
    zeros = np.zeros(len(events), np.int64)
    stream = as_stream([zeros + block.stream.time[0], *np.array(events).T, zeros, zeros, zeros + types.INNER])
    return Block(block.format, block.file, zeros + block.rows[0], stream, block.instruments, block.depth)


def _midnight(date: str, source: Location) -> int:
    try:
        noon = pd.Timestamp(f"{date} 12:00", tz=FORMAT.timezone).as_unit("ns")
    except ValueError:
        raise DataError(f"{date} in the name of {source} is not a date.") from None
    return noon.value - 12 * 3600 * 10**9


def _has_header(head: Head) -> bool:
    """Names, or the numbers that pandas gives columns. A damaged first row is not taken for one."""
    return not any(map(_NUMBER.fullmatch, head.first)) or head.first == list(map(str, range(len(head.first))))


def _part(head: Head) -> str | None:
    """Which of the two files has so many columns. Later message files add the market maker's name."""
    width = len(head.first)
    return "message" if width in (6, 7) else "orderbook" if width % 4 == 0 else None


def _levels(book: Location) -> int:
    return len(Head.of(Contents(book).head()).first) // 4


def _named_depth(location: Location) -> int | None:
    named = _NAME.match(location.name)
    return int(named["depth"]) if named and named["depth"] else None


def _apparent_depth(messages: Location) -> int | None:
    """1 for a level-1 file, where a new order is the best, so its side's next message is never at a worse price."""
    if (lines := next(_lines(messages, _GLANCE), None)) is None:
        return None
    stream, steps = _stream(lines, 0), []
    for side in (types.BID, types.ASK):
        own = stream.take(stream.side == side)
        steps.append(np.diff(own.price * side)[own.kind[:-1] == types.ADD])
    step, added = np.concatenate(steps), stream.kind == types.ADD
    has_unseen_orders = not np.isin(stream.order[~added & (stream.side != 0)], stream.order[added]).all()
    return 1 if len(step) >= 50 and step.min() >= 0 and has_unseen_orders else None
