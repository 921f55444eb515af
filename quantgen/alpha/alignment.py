"""Where a user's dates and symbols lie in a panel. What does not line up is refused, never dropped."""

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, listing, suggestion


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


def bar_positions(labels: pd.Index, panel: Panel, source: str, advice: str) -> np.ndarray:
    """The panel's row for each label. `advice` says what to do about dates that it lacks."""
    if labels.empty or labels.equals(panel.dates):
        return np.arange(len(labels))
    dates = as_dates(labels, source)
    if (dates.tz is None) != (panel.dates.tz is None):
        zones = f"time zone {dates.tz}, and the panel's have {panel.dates.tz}"
        raise InputError(f"{source} has dates with {zones}. Use tz_localize to make them agree.")
    bars = panel.dates.get_indexer(dates)
    if (bars < 0).any():
        unknown = listing(map(describe_time, dates[bars < 0]))
        raise InputError(f"{source} has dates that are not bars of the panel: {unknown}. {advice}")
    return bars


def symbol_positions(labels: pd.Index, panel: Panel, source: str) -> np.ndarray:
    """The panel's column for each label."""
    if labels.equals(panel.symbols):
        return np.arange(len(labels))
    names = pd.Index([str(label) for label in labels], dtype="str")
    columns = panel.symbols.get_indexer(names)
    if (columns < 0).any():
        unknown = names[columns < 0]
        hint = suggestion(unknown[0], panel.symbols)
        raise InputError(f"{source} names symbols that the panel lacks: {listing(unknown)}.{hint}")
    if names.has_duplicates:
        raise InputError(f"{source} names symbols twice: {listing(names[names.duplicated()])}.")
    return columns
