"""A user's own table of order events or level updates, found by the general table reader."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.book.events import Instrument, as_stream
from quantgen.book.feeds import clocks, columns, databento, lobster
from quantgen.book.feeds.columns import Block, Format
from quantgen.book.kernels import state as types
from quantgen.book.kernels.reading import complete_orders, void_late
from quantgen.core.jit import readonly
from quantgen.errors import DataError, listing
from quantgen.tables import Table
from quantgen.tables.dates import distinct
from quantgen.tables.headers import SYMBOL
from quantgen.tables.table import symbol_text

NAMES = {
    "time": "tsrecv receivetime recvtime receivedat localtimestamp localts timestamp ts datetime tsevent timens "
    "timems ms t date",
    "symbol": SYMBOL,
    "venue": "exchange publisherid",
    "action": "event eventtype type kind messagetype msgtype",
    "side": "direction isbuy isbid buysell",
    "price": "px limitprice",
    "size": "quantity qty amount shares volume sz",
    "complete": "islast",
    "snapshot": "issnapshot",
}
# Kept from the table reader, which would read a known column of numbers as floats.
_ORDER = {"order_id": "order oid orderref ordernumber id"}
_WORDS = {
    types.ADD: "new create created order_created insert submit",
    types.CANCEL: "x canceled cancelled reduce partial_cancel",
    types.DELETE: "d deleted order_deleted remove removed",
    types.EXECUTE: "e executed execution",
    types.MODIFY: "modified change changed order_changed update replace amend",
    types.LEVEL: "set",
    types.CLEAR: "reset",
}
_ACTIONS = (
    {word: kind for kind, words in _WORDS.items() for word in words.split()}
    | {word: kind for kind, word in enumerate(types.KINDS)}
    | databento.ACTIONS
    | {str(code): kind for code, kind in lobster.KINDS.items()}
)
_SIDES = dict.fromkeys(["bid", "bids", "buy", "b", "1", "+1", "true"], types.BID)
_SIDES |= dict.fromkeys(["ask", "asks", "sell", "offer", "a", "s", "-1", "false"], types.ASK)
_TRUE = {"true": 1, "1": 1}


@dataclass(frozen=True, eq=False)
class _Reading:
    table: Table
    roles: dict[str, int]
    price: np.ndarray
    size: np.ndarray

    def column(self, role: str) -> pa.Array:
        return self.table.columns[self.roles[role]]

    @cached_property
    def actions(self) -> columns.Words:
        return columns.Words(self.column("action"))


def table_blocks(tables: list[Table]) -> Iterator[Block]:
    """One block for each table, all in the same units. Only its order ids may lie in the table's memory."""
    readings = []
    for table in tables:
        table = replace(table, vocabulary=NAMES | _ORDER)
        try:
            roles = table.roles(required=["side", "price", "size"])
        except DataError as error:
            raise DataError(f"{error} That goes in qg.book.read(qg.data.File(source, columns=...)).") from None
        readings.append(_Reading(table, roles, _numbers(table, roles["price"]), _numbers(table, roles["size"])))
    # Prices get spare decimals, for an opening book or a tick that is finer than any of them.
    price_scale = columns.scale_for([reading.price for reading in readings])
    size_scale = columns.scale_for([reading.size for reading in readings], spare=0)
    for reading in readings:
        yield _block(reading, price_scale, size_scale)


def _numbers(table: Table, position: int) -> np.ndarray:
    cells = table.columns[position]
    return cells.to_numpy() if cells.type == pa.int64() and not cells.null_count else table.numbers(position)


def _block(reading: _Reading, price_scale: float, size_scale: float) -> Block:
    table, roles, count = reading.table, reading.roles, len(reading.table.rows)
    price, size = columns.scaled(reading.price, price_scale), columns.scaled(reading.size, size_scale, missing=-1)
    kind, side = _kinds(reading), columns.coded(reading.column("side"), _SIDES, 0)
    if "order_id" not in roles:
        size[kind == types.DELETE] = 0
        kind[np.isin(kind, (types.ADD, types.MODIFY, types.DELETE))] = types.LEVEL
    unstated = np.isnan(reading.size)
    if (cancels := kind == types.CANCEL).any():
        kind[cancels & (unstated | (size == 0))] = types.DELETE
    if unstated.any():
        size[unstated & ((kind == types.DELETE) | (kind >= types.CLEAR))] = 0
    _check_sides(reading, kind, side)
    instruments, book = _books(reading)
    order = _orders(reading.column("order_id")) if "order_id" in roles else np.zeros(count, np.int64)
    late = _follow_orders(order, book if len(instruments) > 1 else None, kind, side, price)
    flags = (
        columns.coded(reading.column("complete"), _TRUE, 0) if "complete" in roles else np.full(count, types.LAST, "u1")
    )
    time, zone = clocks.stamps(table, roles["time"]) if "time" in roles else (np.arange(count), table.options.timezone)
    feed = "orders" if kind.min() <= types.MODIFY else "levels"
    stream = as_stream([time, kind, side, price, size, order, book, flags])
    block = Block(
        Format("table", feed, price_scale, size_scale, zone or "UTC"), table.file, table.rows, stream, instruments
    )
    block = block.with_fault("late event", late)
    return _with_clears(block, columns.coded(reading.column("snapshot"), _TRUE, 0)) if "snapshot" in roles else block


def _kinds(reading: _Reading) -> np.ndarray:
    table, has_orders = reading.table, "order_id" in reading.roles
    if "action" not in reading.roles:
        if has_orders:
            raise table.lacks("action")
        return np.full(len(table.rows), types.LEVEL, np.int8)
    kind = reading.actions.coded(_ACTIONS, -1)
    if kind.min() < 0 and 2 * np.count_nonzero(kind < 0) > len(kind):
        row = (kind < 0).argmax()
        raise DataError(
            f"{table.file}, row {table.rows[row]}: the action {table.cell(reading.roles['action'], row)[:40]!r} is not "
            f"one of {listing(types.KINDS[:8], 8)}, clear, halt and resume. Map the column to those."
        )
    if not has_orders and np.isin(kind, (types.CANCEL, types.EXECUTE)).any():
        raise table.lacks("order_id")
    halts = reading.actions.rows_of("7")
    kind[halts[reading.price[halts] == 1]] = types.RESUME
    added = reading.price[reading.actions.rows_of("1")]
    if len(added) and (added % 1 == 0).all() and (added % 100 == 0).mean() > 0.9 and np.median(added) >= 10_000:
        raise DataError(
            f"{table.file} has LOBSTER's actions, and prices such as {added[0]:.0f}. A table's prices are taken to be "
            "in currency: divide LOBSTER's by 10,000, or read the vendor's own file. If these are in currency, spell "
            "out the actions."
        )
    return kind


def _check_sides(reading: _Reading, kind: np.ndarray, side: np.ndarray) -> None:
    resting = (kind == types.ADD) | (kind == types.LEVEL)
    if np.count_nonzero(side) < len(side) and (sideless := resting & (side == 0)).any():
        table, row = reading.table, sideless.argmax()
        text = table.cell(reading.roles["side"], row)
        if (text and sideless.sum() > resting.sum() / 2) or (text in ("0", "0.0") and not (side == types.ASK).any()):
            raise DataError(
                f"{table.file}, row {table.rows[row]}: the side {text[:40]!r} is not one of bid and ask, buy and sell, "
                "or 1 and -1. Map the column to those: vendors disagree on what 0 means."
            )
    if "action" in reading.roles:
        side[reading.actions.rows_of("5", "6")] = 0  # as in a LOBSTER file


def _orders(column: pa.Array) -> np.ndarray:
    """Whole numbers as they are, and any other ids by their order of appearance."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return columns.integers(column)
    try:
        column[:1].cast(pa.string()).cast(pa.uint64())  # fails faster
        return columns.integers(column.cast(pa.string()).cast(pa.uint64()))
    except pa.ArrowException:
        # A hash, since the same id must get the same number in the next file.
        positions, names = distinct(column)
        texts = names.cast(pa.string()).fill_null("None").to_numpy(zero_copy_only=False)
        return pd.util.hash_array(texts, categorize=False).view(np.int64)[positions]


def _follow_orders(
    order: np.ndarray, book: np.ndarray | None, kind: np.ndarray, side: np.ndarray, price: np.ndarray
) -> np.ndarray:
    """Void the events that came too late, and return which. Others get the side and price of their order if need be."""
    late = np.zeros(len(kind), bool)
    lacking = np.count_nonzero(side) < len(side) or price.min() == types.NO_PRICE
    lacking = lacking and ((kind <= types.MODIFY) & ((side == 0) | (price == types.NO_PRICE))).any()
    if lacking or (kind == types.DELETE).any():
        numbers, lowest, count = _numbered(order)
        if book is not None:
            numbers, lowest, count = _numbered((numbers - lowest) * (int(book.max()) + 1) + book)
        void_late(late, kind, numbers, lowest, np.zeros(count, np.uint8))
        if lacking:
            complete_orders(side, price, kind, numbers, lowest, np.full(count, -1))
    return late


def _numbered(ids: np.ndarray) -> tuple[np.ndarray, int, int]:
    """A number for each id, the lowest, and how many they span. Ids that were counted out need no hashing."""
    lowest, highest = int(ids.min()), int(ids.max())
    if highest - lowest < 4 * len(ids):
        return readonly(ids), lowest, highest - lowest + 1
    numbers, found = pd.factorize(ids)
    return readonly(numbers), 0, len(found)


def _books(reading: _Reading) -> tuple[list[Instrument], np.ndarray]:
    book, names = np.zeros(len(reading.table.rows), np.int32), [("", "")]
    for place, role in enumerate(("symbol", "venue")):
        if role in reading.roles:
            codes, values = columns.numbered(reading.column(role))
            merged, spellings = pd.factorize(np.array([symbol_text(value) for value in values.to_pylist()], object))
            pairs = [0]
            if len(spellings) > 1 or len(names) > 1:
                book, found = columns.numbered(pa.array(book * np.int64(len(spellings)) + merged[codes]))
                pairs = found.to_pylist()
            parts = (divmod(pair, len(spellings)) for pair in pairs)
            names = [(names[old][0], spellings[new]) if place else (spellings[new], "") for old, new in parts]
    return [Instrument(*name) for name in names], book


def _with_clears(block: Block, in_snapshot: np.ndarray) -> Block:
    """The block with a CLEAR before each of a book's snapshots."""
    before = pd.Series(in_snapshot).groupby(block.stream.book).shift(fill_value=0).to_numpy()
    opens = in_snapshot > before
    block = block.take(np.repeat(np.arange(len(opens)), 1 + opens))
    kind, flags = block.stream.kind.copy(), block.stream.flags.copy()
    added = np.flatnonzero(opens) + np.arange(opens.sum())
    kind[added], flags[added] = types.CLEAR, types.INNER
    return replace(block, stream=as_stream(block.stream._replace(kind=kind, flags=flags)))
