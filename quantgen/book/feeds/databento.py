"""Databento's MBO, MBP-1, MBP-10 and TBBO records, whether they come from CSV, DBN or a DataFrame."""

import datetime
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.book.events import DERIVATIVE_VENUES, Findings, Instrument, as_stream, group_of
from quantgen.book.feeds import columns as cells
from quantgen.book.feeds.columns import Block, Format, faults_in
from quantgen.book.feeds.csv_blocks import Head, read_lines
from quantgen.book.kernels import state as types
from quantgen.book.kernels.reading import record_starts
from quantgen.errors import DataError, listing, require
from quantgen.tables.dates import distinct
from quantgen.tables.table import symbol_text
from quantgen.tables.unpack import Contents

PRICE_SCALE = 1e9
UNDEFINED_PRICE = 2**63 - 1
_LAST, _TOP_OF_BOOK, _SNAPSHOT, _BAD_TIME, _MAYBE_BAD_BOOK = 128, 64, 32, 8, 4
ACTIONS = {
    "a": types.ADD,
    "c": types.CANCEL,
    "m": types.MODIFY,
    "r": types.CLEAR,
    "t": types.TRADE,
    "f": types.FILL,
    "n": types.NOTHING,
}
_SIDES = {"b": types.BID, "a": types.ASK}
_LEVEL_FIELDS = ("bid_px", "bid_sz", "ask_px", "ask_sz")
_NEEDED = ("action", "side", "price", "size")
_CSV_TYPES = {
    r"ts_recv|ts_event|action|side|symbol": pa.string(),
    r"price|(bid|ask)_px_\d\d": pa.float64(),
    r"size|flags|publisher_id|instrument_id|(bid|ask)_sz_\d\d": pa.int64(),
    r"order_id": pa.uint64(),
}
_DAY = 86_400 * 10**9
MAGIC = b"DBN"
# By record type: the vendor's class.
_BOOK_RECORDS = {160: "MBOMsg", 1: "MBP1Msg", 10: "MBP10Msg"}
_SYMBOL_MAPPING = 22
_PRELUDE = 8  # the magic, the version and the length of the metadata
_LETTERS = pa.array([chr(code) for code in range(256)])
_EPOCH = datetime.date(1970, 1, 1)


def vendor_names(names: Iterable[str]) -> list[str]:
    """Names of columns as the vendor spells them: "TS Recv" is ts_recv."""
    return [re.sub(r"\W+", "_", name.strip().lower()) for name in names]


def is_databento(names: Iterable[str]) -> bool:
    """Whether columns have the vendor's names."""
    present = set(vendor_names(names))
    return bool(present & {"ts_recv", "ts_event"}) and bool(present & {"rtype", "publisher_id", "bid_px_00", "flags"})


def csv_blocks(contents: Contents, head: Head, count: int) -> Iterator[Block]:
    """The records of a CSV file, with prices and times either spelled out or as the vendor's integers."""
    names, records = vendor_names(head.first), Records(contents.name)
    wanted = {
        position: dtype
        for position, name in enumerate(names)
        for pattern, dtype in _CSV_TYPES.items()
        if re.fullmatch(pattern, name)
    }
    for lines in read_lines(contents, head.separator, len(names), wanted, header=True, count=count):
        yield records.block(
            {names[position]: each for position, each in lines.columns.items()}, lines.rows, lines.findings
        )


class Records:
    """Turns the runs of one file's records into blocks.

    Attributes:
        sampled: whether it is TBBO. Where neither metadata nor name says, it is if the first run has only trades.
        symbol_of: the symbol of an instrument's id on a day since 1970, for records without a column of symbols.
    """

    def __init__(self, file: str) -> None:
        self.file = file
        named = re.search(r"\.(tbbo|mbp-10?|mbo)\.[.\w]+$", file)
        self.sampled: bool | None = None if named is None else named[1] == "tbbo"
        self.fixed_point: bool | None = None
        self.symbol_of: Callable[[int, int], str | None] = lambda instrument, day: None
        self._owners: dict[tuple[str, int, int], int] = {}

    def block(self, columns: Mapping[str, pa.Array], rows: np.ndarray, findings: Findings) -> Block:
        """A run of records, as columns under the vendor's names."""
        levels = 0
        while all(f"{name}_{levels:02}" in columns for name in _LEVEL_FIELDS):
            levels += 1
        if missing := [name for name in (*_NEEDED, *["order_id"] * (not levels)) if name not in columns]:
            raise DataError(
                f"{self.file} looks like Databento's, and has no {listing(missing)}. The schemas that hold a book are "
                "mbo, mbp-1, mbp-10 and tbbo."
            )

        def whole(name: str, default: int = 0) -> np.ndarray:
            return cells.integers(columns[name], default) if name in columns else np.full(len(rows), default)

        time = self._times(columns["ts_recv" if "ts_recv" in columns else "ts_event"])
        kind, side = cells.coded(columns["action"], ACTIONS, -1), cells.coded(columns["side"], _SIDES, 0)
        names = ["price", *(f"{side}_px_{level:02}" for level in range(levels) for side in ("bid", "ask"))]
        prices = dict(zip(names, self._prices([columns[name] for name in names]), strict=True))
        price, size, vendor_flags = prices["price"], whole("size", -1), whole("flags", _LAST)
        if self.sampled is None and len(rows):
            self.sampled = levels == 1 and bool(((kind == types.TRADE) | (kind < 0)).all())
        # A TBBO quote is from before its trade, and so is not in the middle of an event, whatever the trade's flags.
        flags = np.where(bool(self.sampled) | (vendor_flags & _LAST > 0), types.LAST, 0)
        images = None
        if levels:
            kind[(kind != types.TRADE) & (kind >= 0)] = types.NOTHING
            fields = [f"{name}_{level:02}" for level in range(levels) for name in _LEVEL_FIELDS]
            images = np.array([prices[name] if name in prices else whole(name) for name in fields]).T
        else:
            flags |= np.where(vendor_flags & _SNAPSHOT, types.RESTATED, 0)
            top = (kind == types.ADD) & (vendor_flags & _TOP_OF_BOOK > 0)
            kind[top], size = types.TOP, np.where(top & (price == types.NO_PRICE), 0, size)
        size = np.where((kind == types.CLEAR) | (kind == types.NOTHING), 0, size)
        instruments, book = self._books(
            whole("instrument_id", -1), whole("publisher_id", -1), time, columns.get("symbol")
        )
        stream = as_stream([time, kind, side, price, size, whole("order_id"), book, flags])
        feed = "samples" if self.sampled else "levels" if levels else "orders"
        loose = vendor_flags & (_BAD_TIME | _SNAPSHOT) > 0
        block = Block(Format("Databento", feed, PRICE_SCALE), self.file, rows, stream, instruments, levels or None)
        block = replace(block, images=images, loose_times=loose, findings=findings)
        return block.with_fault("feed gap", vendor_flags & _MAYBE_BAD_BOOK)

    def _times(self, column: pa.Array) -> np.ndarray:
        time = cells.exact_times(column) if len(column) else np.zeros(0, np.int64)
        if time is None:
            raise DataError(
                f"{self.file} has the time {str(column[0])[:40]!r}. Databento's are nanoseconds, or as in "
                "2024-07-03T13:30:00.000000001Z. Use the file as it was delivered."
            )
        return np.where(time == -1, cells.NO_TIME, time)  # the vendor's mark for none, read as signed

    def _prices(self, columns: list[pa.Array]) -> list[np.ndarray]:
        if self.fixed_point is None:
            seen = np.abs(np.concatenate([cells.floats(column) for column in columns[:3]]))
            if len(seen := seen[(seen > 0) & (seen < 9e18)]):
                self.fixed_point = bool(np.median(seen) >= 1e6 and np.median(seen % 1) == 0)
        prices = []
        for column in columns:
            if self.fixed_point and column.type == pa.int64():
                whole = cells.integers(column, UNDEFINED_PRICE)
                prices.append(np.where(whole == UNDEFINED_PRICE, types.NO_PRICE, whole))
            else:
                values = cells.floats(column)
                undefined = (values == UNDEFINED_PRICE) | (values == UNDEFINED_PRICE / PRICE_SCALE)
                prices.append(cells.scaled(np.where(undefined, np.nan, values), 1 if self.fixed_point else PRICE_SCALE))
        return prices

    def _books(
        self, ids: np.ndarray, publishers: np.ndarray, time: np.ndarray, symbols: pa.Array | None
    ) -> tuple[list[Instrument], np.ndarray]:
        """A book for each symbol and publisher. An id lasts only for a day, so it is not what a book is known by."""
        spelling, spellings = distinct(symbols) if symbols is not None else (np.zeros_like(ids), pa.nulls(1))
        days = time // _DAY
        group = np.zeros(len(ids), np.int64)
        for column in (ids, publishers, days, spelling):
            if len(column) and (column != column[0]).any():
                codes, values = pd.factorize(column)
                group = pd.factorize(group * len(values) + codes)[0]
        instruments = []
        for row in np.searchsorted(np.maximum.accumulate(group), np.arange(group.max(initial=-1) + 1)):
            number, publisher, day = int(ids[row]), int(publishers[row]), int(days[row])
            symbol = symbol_text(spellings[int(spelling[row])].as_py() or self.symbol_of(number, day))
            contract = str(number) if number >= 0 and group_of(symbol) else ""
            if not symbol:
                symbol = "" if number < 0 else str(number)
            elif not contract and self._owners.setdefault((symbol, publisher, day), number) != number:
                symbol = f"{symbol} ({number})"
            venue = "" if publisher < 0 else str(publisher)
            multiplier = None if venue in DERIVATIVE_VENUES else 1.0
            instruments.append(Instrument(symbol, venue, multiplier=multiplier, contract=contract))
        return instruments, group


def dbn_blocks(contents: Contents, count: int) -> Iterator[Block]:
    """The book records of a file, at most `count` at a time. A live recording's other records are passed over."""
    vendor, pieces = require("databento_dbn", extra="feeds"), iter(contents)
    decoder, metadata, data = _open(vendor, pieces, contents.name)
    schema = None if metadata.schema is None else str(metadata.schema)
    if schema not in (None, "mbo", "mbp-1", "mbp-10", "tbbo"):
        raise DataError(
            f"{contents.name} has the schema {schema}. Those that hold a book are mbo, mbp-1, mbp-10 and tbbo; a file "
            "of definitions goes in definitions=."
        )
    records = Records(contents.name)
    announced: dict[int, str] = {}
    records.fixed_point, records.sampled = True, None if schema is None else schema == "tbbo"
    records.symbol_of = functools.partial(_symbol, _intervals(metadata), announced)
    first_row, record_type, ended = 1, None, False
    while not ended:
        # Reading ahead by the longest record makes sure of `count` of them, and of noticing the end in this round.
        wanted, parts = (count + 1) * (4 * data[0] if data else 56) + 1024, [data]
        size = len(data)
        while size < wanted and (piece := next(pieces, b"")):
            parts.append(piece)
            size += len(piece)
        data = b"".join(parts)
        raw = np.frombuffer(data, np.uint8)
        starts, end = record_starts(raw, count)
        ended = len(starts) < count and size < wanted
        if not len(starts) and not ended:
            raise DataError(f"{contents.name}, record {first_row}: the file is damaged from here. Download it again.")
        types = raw[starts + 1]
        for start in starts[types == _SYMBOL_MAPPING].tolist():
            for mapping in _decoded(vendor, decoder, data[start : start + 4 * data[start]], contents.name):
                announced[mapping.instrument_id] = mapping.stype_out_symbol
        record_type = record_type or next((each for each in types.tolist() if each in _BOOK_RECORDS), None)
        cut = ended and (end < len(data) or contents.cut_short)
        findings = faults_in("truncated file", contents.name, [first_row + len(starts)] * cut)
        if record_type is not None:
            layout = np.dtype(getattr(vendor, _BOOK_RECORDS[record_type])._dtypes)  # noqa: SLF001 (no public layout)
            ours = (types == record_type) & (raw[starts] >= layout.itemsize // 4)
            rows = first_row + np.arange(len(starts))
            # A file of one schema has nothing else, unless it is damaged.
            strays = ~ours if schema else ~ours & np.isin(types, list(_BOOK_RECORDS))
            findings += faults_in("unreadable row", contents.name, rows[strays])
            yield records.block(_columns(raw, starts[ours], layout), rows[ours], findings)
        first_row, data = first_row + len(starts), data[end:]


def decoded_records(contents: Contents) -> list[Any]:
    """All the records of a small file, as the vendor's objects."""
    vendor, pieces = require("databento_dbn", extra="feeds"), iter(contents)
    decoder, _, data = _open(vendor, pieces, contents.name)
    return _decoded(vendor, decoder, b"".join([data, *pieces]), contents.name)


def _open(vendor: ModuleType, pieces: Iterator[bytes], file: str) -> tuple[Any, Any, bytes]:
    """A decoder that has read the metadata, the metadata, and the bytes that were read beyond it."""
    data = bytearray()
    while len(data) < (length := _PRELUDE + int.from_bytes(data[4:_PRELUDE], "little")):
        if not (piece := next(pieces, b"")):
            raise DataError(f"{file} is cut short before its first record. Download it again.")
        data += piece
    decoder = vendor.DBNDecoder()
    decoded = _decoded(vendor, decoder, bytes(data[:length]), file)
    if not decoded:
        raise DataError(f"{file} has no DBN metadata that can be read. Download it again.")
    return decoder, decoded[0], bytes(data[length:])


def _decoded(vendor: ModuleType, decoder: Any, data: bytes, file: str) -> list[Any]:
    try:
        decoder.write(data)
        return decoder.decode()
    except BaseException as error:
        # A panic in the vendor's Rust arrives as a BaseException that cannot be imported.
        if not isinstance(error, vendor.DBNError | ValueError) and type(error).__name__ != "PanicException":
            raise
        raise DataError(f"{file} cannot be decoded: {error}. Download it again, or upgrade databento-dbn.") from error


def _columns(raw: np.ndarray, starts: np.ndarray, layout: np.dtype) -> dict[str, pa.Array]:
    if len(starts) and starts[-1] - starts[0] == (len(starts) - 1) * layout.itemsize:
        records = raw[starts[0] : starts[-1] + layout.itemsize].view(layout)
    else:
        records = raw[starts[:, None] + np.arange(layout.itemsize)].view(layout).ravel()
    columns = {}
    for name in layout.names or ():
        if name in ("action", "side"):
            columns[name] = pa.DictionaryArray.from_arrays(records[name].view(np.uint8).astype(np.int32), _LETTERS)
        elif "_ct_" not in name:
            columns[name] = pa.array(np.ascontiguousarray(records[name]))
    return columns


def _intervals(metadata: Any) -> dict[str, list[tuple[int, int, str]]]:
    """For each instrument id: its symbols, each with its first day and the day after its last."""
    intervals = defaultdict(list)
    asked_by_id = str(metadata.stype_in) == "instrument_id"
    try:
        mappings = metadata.mappings
    except ValueError:  # a date that cannot be
        mappings = {}
    for asked, spans in mappings.items():
        for span in spans:
            number, symbol = (asked, span["symbol"]) if asked_by_id else (span["symbol"], asked)
            intervals[number].append(((span["start_date"] - _EPOCH).days, (span["end_date"] - _EPOCH).days, symbol))
    return intervals


def _symbol(intervals: dict[str, list[tuple[int, int, str]]], announced: dict[int, str], number: int, day: int) -> str:
    spans = intervals.get(str(number), [])
    nearest = min(spans, key=lambda span: max(span[0] - day, day + 1 - span[1], 0), default=(0, 0, ""))
    return announced.get(number) or nearest[2]
