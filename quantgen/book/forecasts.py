"""Checking anyone's forecast, and lining it up with a book's rows without look-ahead.

A forecast is a DataFrame with the columns `time` and `forecast` (positive means up), and `symbol` or `venue` where the
book has several; or a Series indexed by time. Each value holds from its time until the next, and NaN withdraws it.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from quantgen.book.events import group_of
from quantgen.data.ingest.column_names import CONTINUOUS_SYMBOL
from quantgen.errors import DataError, InputError, listing, warn

KEYS = ("symbol", "venue")


def checked_forecast(forecast: object) -> pd.DataFrame:
    """The columns `time` and `forecast` (float), and whichever of `symbol` and `venue` it has, in the order given."""
    if isinstance(forecast, pd.Series):
        forecast = forecast.to_frame("forecast")
    if not isinstance(forecast, pd.DataFrame):
        raise InputError(
            "A forecast is a DataFrame with the columns time and forecast, or a Series indexed by time, "
            f"not {type(forecast).__name__}."
        )
    table = forecast
    if "time" not in table and isinstance(table.index, pd.DatetimeIndex):
        table = table.rename_axis("time")
    if levels := [name for name in table.index.names if name in ("time", *KEYS) and name not in table]:
        table = table.reset_index(levels)
    for name in ("time", "forecast"):
        if list(table.columns).count(name) != 1:
            raise DataError(f"The forecast needs one column called {name}. It has {listing(table.columns, 8)}.")
    if not pd.api.types.is_datetime64_any_dtype(table["time"]):
        raise DataError(f"The forecast's times are {table['time'].dtype}. Convert them with pd.to_datetime.")
    values = forecast_values(table["forecast"])
    for name in (name for name in ("time", *KEYS) if name in table):
        missing = table[name].isna().to_numpy()
        if missing.any() and (name == "time" or not missing.all()):
            raise DataError(f"Row {missing.argmax()} of the forecast has no {name}. Drop that row, or fill it in.")
    keys = [key for key in KEYS if key in table and table[key].notna().all()]
    return table[["time", *keys]].reset_index(drop=True).assign(forecast=values)


def forecast_values(column: pd.Series) -> np.ndarray:
    """A column of forecasts as floats: finite, or NaN for none."""
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        raise DataError(f"A forecast is a signed number, positive for up, and this one holds {column.dtype} values.")
    values = column.to_numpy(float, na_value=np.nan)
    if (infinite := np.isinf(values)).any():
        raise DataError(f"Row {infinite.argmax()} of the forecast is infinite. Use NaN where there is no forecast.")
    return values


def held_times(made: np.ndarray, stamps: np.ndarray, steady: np.ndarray) -> np.ndarray:
    """When forecasts could be known, on rows whose own `stamps` may run backwards and are held `steady`.

    A forecast may have seen a row that came after ones with later stamps.
    """
    latest = np.searchsorted(np.minimum.accumulate(stamps[::-1])[::-1], made, side="right") - 1
    return np.where(latest >= 0, np.maximum(made, steady[latest]), made)


def signal_columns(signals: object) -> list[pd.DataFrame]:
    """Each column of a table of signals but its `time`, `symbol` and `venue`, as a forecast."""
    table = signals.to_frame() if isinstance(signals, pd.Series) else signals
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"signals is a DataFrame of a time and numbers, not {type(signals).__name__}.")
    is_key, columns = table.columns.isin(["time", *KEYS]), []
    for name, values in table.loc[:, ~is_key].items():
        if not pd.api.types.is_numeric_dtype(values):
            raise DataError(f"The signal {name} holds {values.dtype} values, and a signal is a number.")
        columns.append(table.loc[:, is_key].assign(forecast=values.to_numpy(float, na_value=np.nan)))
    return columns


def forecasts_by_book(
    forecast: object, rows: pd.DataFrame
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """For each book: its rows' positions and times, then its forecasts' strictly rising times and their values.

    Times are int64 nanoseconds, in UTC if they have a zone. A forecast without a venue serves all of its symbol's.
    """
    table = checked_forecast(forecast)
    if "time" not in rows:
        raise DataError("The book has no time column, so a timestamped forecast cannot be lined up with it.")
    if (table["time"].dt.tz is None) != (rows["time"].dt.tz is None):
        raise DataError(
            f"The forecast's times are in zone {table['time'].dt.tz} and the book's in {rows['time'].dt.tz}. "
            "Give both a zone, with .dt.tz_localize(...)."
        )
    row_times, made, values = nanoseconds(rows["time"]), nanoseconds(table["time"]), table["forecast"].to_numpy()
    books, offered = book_positions(rows), book_positions(table)
    # A forecast for ES.c.0 serves each contract that had that name in turn.
    named = {symbol for symbol, _ in offered}
    groups = {symbol: group_of(symbol) for symbol, _ in books if symbol not in named}
    rolled = {symbol: group for symbol, group in groups.items() if re.fullmatch(CONTINUOUS_SYMBOL, group)}
    keys = {book: (rolled.get(book[0], book[0]), book[1]) for book in books}
    wanted = _counterparts(list(dict.fromkeys(keys.values())), list(offered))
    for book, positions in books.items():
        mine = offered.get(wanted[keys[book]], np.empty(0, int))
        mine = mine[np.argsort(made[mine], kind="stable")]
        mine = mine[np.append(np.diff(made[mine]) > 0, True)[: len(mine)]]
        yield positions, row_times[positions], made[mine], values[mine]
    if len(table) and len(rows) and made.min() > row_times.max():
        warn(f"The forecast starts at {table['time'].min()}, after the book ends at {rows['time'].max()}.")


def book_positions(rows: pd.DataFrame) -> dict[tuple[str, str], np.ndarray]:
    """The positions of each book's rows, by symbol and venue as text. Either is "" where the rows do not say."""
    if len(rows) == 1 or (len(rows) and not any(key in rows for key in KEYS)):  # a live row, or a bare forecast
        symbol, venue = (rows[key].iloc[0] if key in rows else None for key in KEYS)
        return {("" if pd.isna(symbol) else str(symbol), "" if pd.isna(venue) else str(venue)): np.arange(len(rows))}
    codes, labels = np.zeros(len(rows), np.int64), []
    for key in KEYS:
        part, found = pd.factorize(rows[key]) if key in rows else (np.full(len(rows), -1), ())
        # As text, since the venue 41 may come back from a file as "41".
        merged, names = pd.factorize(np.array([*map(str, found), ""], object))
        codes = codes * len(names) + merged[part]
        labels.append(names)
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(rows) else []
    symbols, venues = labels
    return {(symbols[codes[each[0]] // len(venues)], venues[codes[each[0]] % len(venues)]): each for each in groups}


def nanoseconds(times: pd.Series) -> np.ndarray:
    """Times as int64 nanoseconds, in UTC if they have a zone."""
    return pd.DatetimeIndex(times).as_unit("ns").asi8


def _counterparts(
    books: list[tuple[str, str]], offered: list[tuple[str, str]]
) -> dict[tuple[str, str], tuple[str, str]]:
    """The key under which the forecast lists each book."""
    if not books or not offered:
        return {book: book for book in books}
    wanted: list[list[str]] = [[] for _ in books]
    for part, key in enumerate(KEYS):
        ours, theirs = (list(dict.fromkeys(each[part] for each in side)) for side in (books, offered))
        if ours == [""] and len(theirs) > 1:
            raise DataError(f"The forecast has several values of {key} ({listing(theirs)}), and the book names none.")
        if key == "symbol" and theirs == [""] and len(ours) > 1:
            raise DataError(f"The book has several symbols ({listing(ours)}), so the forecast needs a symbol column.")
        for names, book in zip(wanted, books, strict=True):
            names.append(theirs[0] if [""] in (ours, theirs) else book[part])
    if not set(map(tuple, wanted)) & set(offered):
        theirs_named, ours_named = (listing(" ".join(each).strip() for each in side) for side in (offered, books))
        raise DataError(f"The forecast is for {theirs_named}, and the book holds {ours_named}.")
    return {book: (symbol, venue) for book, (symbol, venue) in zip(books, wanted, strict=True)}
