"""A user's table of weights, lined up with a panel. What does not line up is refused, never dropped."""

import numpy as np
import pandas as pd

from quantgen.alpha.signals import symbol_positions
from quantgen.backtesting.decisions import Decisions, given_weights
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, listing
from quantgen.kernels.jit import readonly
from quantgen.kernels.selection import copy_in_tiles


def frame_decisions(weights: pd.DataFrame | pd.Series, panel: Panel, span: slice) -> Decisions:
    """Decisions from target weights by date and symbol, at the bars within `span`."""
    if weights.size and weights.iloc[:1].to_numpy().dtype == bool:
        raise InputError(
            "The table of weights holds True and False. For entries and exits use qg.Strategy.from_signals; "
            "for weights of 1 and 0, multiply it by 1.0."
        )
    bars, values = placed(weights, panel, "The table of weights", np.float64, np.nan)
    decisions = given_weights(values, panel, bars)
    decisions.active &= (bars >= span.start) & (bars < span.stop)
    return decisions


def placed(
    table: pd.DataFrame | pd.Series, panel: Panel, source: str, dtype: type, absent: float
) -> tuple[np.ndarray, np.ndarray]:
    """The bars that a table names, in order, and a C-ordered copy of its rows with the panel's columns."""
    if isinstance(table, pd.Series):
        if len(panel.symbols) > 1:
            raise InputError(f"{source} is one Series for {len(panel.symbols)} symbols. Give a DataFrame by symbol.")
        table = table.to_frame(panel.symbols[0])
    if table.empty:
        raise InputError(f"{source} is empty.")
    bars, columns = _bar_positions(table.index, panel, source), symbol_positions(table.columns, panel, source)
    try:
        values = table.to_numpy(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} holds a value that is not a number: {error}") from error
    if (np.diff(bars) < 0).any():
        order = np.argsort(bars)
        bars, values = bars[order], values[order]
    if not np.array_equal(columns, np.arange(len(panel.symbols))):
        aligned: np.ndarray = np.full((len(bars), len(panel.symbols)), absent, dtype)
        aligned[:, columns] = values
        return bars, aligned
    if values.flags.f_contiguous and not values.flags.c_contiguous:  # as pandas usually stores a table
        return bars, copy_in_tiles(readonly(values.T))
    return bars, np.array(values, order="C")


def _bar_positions(index: pd.Index, panel: Panel, source: str) -> np.ndarray:
    if index.equals(panel.dates):
        return np.arange(len(index))
    dates = as_dates(index, source)
    if (dates.tz is None) != (panel.dates.tz is None):
        zones = f"time zone {dates.tz}, and the panel's have {panel.dates.tz}"
        raise InputError(f"{source} has dates with {zones}. Use tz_localize to make them agree.")
    bars = panel.dates.get_indexer(dates)
    if (bars < 0).any():
        raise InputError(
            f"{source} has dates that are not bars of the panel: {listing(map(describe_time, dates[bars < 0]))}. "
            "Move each to the bar on whose close it is decided."
        )
    return bars


def as_dates(index: pd.Index, source: str) -> pd.DatetimeIndex:
    """An index of distinct dates, from dates or their ISO spellings."""
    if index.empty:
        raise InputError(f"{source} is empty.")
    dates = None if pd.api.types.is_numeric_dtype(index) else pd.to_datetime(index, format="ISO8601", errors="coerce")
    if dates is None or dates.hasnans:
        label = index[0] if dates is None else index[dates.isna()][0]
        raise InputError(f"{source} must be indexed by date, and {label!r} is not one.")
    if dates.has_duplicates:
        raise InputError(f"{source} has a date twice: {listing(map(describe_time, dates[dates.duplicated()]))}.")
    return dates
