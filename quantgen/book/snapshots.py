"""The shape of a frame of snapshots, which `replay` and `read_snapshots` both give."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from quantgen.book.events import Events, Instrument, as_stream, labels
from quantgen.book.kernels import state as types
from quantgen.book.kernels.state import Stream
from quantgen.errors import DataError, InputError

LEVEL_FIELDS = ("bid_price", "bid_size", "ask_price", "ask_size")
TRADE_COLUMNS = ("trade_price", "trade_size", "signed_size")


def level_columns(levels: int) -> list[str]:
    """The names of the first levels' columns, in order."""
    return [f"{name}_{rank}" for rank in range(levels) for name in LEVEL_FIELDS]


def snapshot_frame(
    time: pd.DatetimeIndex | None,
    instruments: Sequence[Instrument],
    book: np.ndarray,
    values: np.ndarray,
    halted: np.ndarray,
    complete: np.ndarray,
) -> pd.DataFrame:
    """A frame on `values`, whose rows are the levels' columns and then the trades'. Nothing is copied."""
    names = [*level_columns(len(values) // 4), *TRADE_COLUMNS]
    before = ({} if time is None else {"time": time}) | labels(instruments, book)
    parts = [before, pd.DataFrame(values.T, columns=names, copy=False), {"halted": halted, "complete": complete}]
    return pd.concat([pd.DataFrame(part, copy=False) for part in parts], axis=1)


def levels_in(snapshots: object) -> int:
    """How many levels a frame of snapshots has. Anything else is refused."""
    if not isinstance(snapshots, pd.DataFrame):
        raise InputError(f"Expected a DataFrame from qg.book.replay or read_snapshots, not {type(snapshots).__name__}.")
    levels = 0
    while all(f"{name}_{levels}" in snapshots.columns for name in LEVEL_FIELDS):
        levels += 1
    if not levels:
        raise DataError(
            f"Snapshots need the columns {', '.join(level_columns(1))}, as qg.book.replay gives them. "
            "qg.book.read_snapshots converts a table of your own."
        )
    return levels


def book_numbers(snapshots: pd.DataFrame) -> np.ndarray:
    """For each row, a number from 0 for its symbol and venue."""
    keys = [name for name in ("symbol", "venue") if name in snapshots.columns]
    if not keys:
        return np.zeros(len(snapshots), np.int64)
    return snapshots.groupby(keys, observed=True, sort=False, dropna=False).ngroup().to_numpy()


def crossings(
    book: np.ndarray, bid: np.ndarray, ask: np.ndarray, complete: np.ndarray, halted: np.ndarray
) -> np.ndarray:
    """The rows in which a book becomes crossed."""
    rows = np.flatnonzero(complete)
    crossed = bid[rows] >= ask[rows]
    if not crossed.any():
        return rows[:0]
    before = pd.Series(crossed).groupby(book[rows]).shift(fill_value=False).to_numpy()
    return rows[crossed & ~before & ~halted[rows]]


def opening_stream(opening: pd.DataFrame | pd.Series, events: Events, *, first_book: int = 0) -> Stream:
    """Events for the books from `first_book` on, from the last row that has each one's symbol and venue.

    A book without a name takes any row, and so does any book if the snapshots have no names.
    """
    frame = opening.to_frame().T if isinstance(opening, pd.Series) else opening
    levels = levels_in(frame)
    parts = [np.zeros((0, 4))]
    for book, instrument in list(enumerate(events.instruments))[first_book:]:
        rows = frame
        for name in ("symbol", "venue"):
            if name in rows.columns and (wanted := getattr(instrument, name)):
                rows = rows[rows[name].astype("str").isin([wanted, ""])]
        if len(rows):
            prices, sizes = rows[level_columns(levels)].iloc[-1].to_numpy(float, na_value=np.nan).reshape(-1, 2).T
            parts.append(np.column_stack([np.full(2 * levels, book), [types.BID, types.ASK] * levels, prices, sizes]))
    if len(parts) == 1 and not first_book:
        raise DataError("The opening book has no row for any symbol and venue of the events.")
    table = np.concatenate(parts)
    book_numbers, sides, prices, sizes = table[~np.isnan(table[:, 2]) & (table[:, 3] > 0)].T
    whole = [_whole(prices, events.price_scale, "price"), _whole(sizes, events.size_scale, "size")]
    zeros = np.zeros(len(sides), np.int64)
    return as_stream([zeros, zeros + types.IMAGE, sides, *whole, zeros, book_numbers, zeros + types.INNER])


def _whole(values: np.ndarray, scale: float, name: str) -> np.ndarray:
    scaled = values * scale
    wrong = ~(np.abs(scaled) <= types.LARGEST) | ~np.isclose(scaled, np.rint(scaled), rtol=1e-12, atol=1e-3)
    if wrong.any():
        raise DataError(
            f"The opening book's {name} {values[wrong][0]} is not a multiple of the events' unit, {1 / scale:g}."
        )
    return np.rint(scaled).astype(np.int64)
