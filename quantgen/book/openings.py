"""A snapshot as the events that put it into an empty book."""

import numpy as np
import pandas as pd

from quantgen.book.events import Events, as_stream
from quantgen.book.frames import level_columns, levels_in
from quantgen.errors import DataError
from quantgen.kernels import book_types as types
from quantgen.kernels.book_types import Stream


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
    whole = [_whole(prices, events._price_scale, "price"), _whole(sizes, events._size_scale, "size")]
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
