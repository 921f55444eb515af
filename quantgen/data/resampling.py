"""Coarser bars from finer ones."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from quantgen.errors import InputError

_CALENDAR_PERIODS = {"d": "D", "w": "W", "mo": "M", "q": "Q", "y": "Y"}
_WORDS = {"daily": "1d", "weekly": "1w", "monthly": "1mo"}
_RULES = {"open": "first", "high": "max", "low": "min", "volume": "sum", "amount": "sum", "trades": "sum"}


def coarser_dates(dates: pd.DatetimeIndex, every: str, stamped: str) -> tuple[np.ndarray, pd.DatetimeIndex]:
    """For each bar, the coarser bar that it belongs to; and the dates of those."""
    size = re.fullmatch(r"(\d*) ?(s|min|h|d|w|mo|q|y)", _WORDS.get(str(every), str(every)).lower())
    count = int(size[1] or 1) if size else 0
    if size is None or count < 1 or (size[2] in _CALENDAR_PERIODS and count > 1):
        raise InputError(f"Cannot resample to {every!r}. Use a size such as '30s', '15min', '1h', '1d', '1w' or '1mo'.")
    # A bar stamped with its end belongs to the period that holds the moment before.
    inside = dates - pd.Timedelta(1, "us") if stamped == "end" and dates.tz is not None else dates
    local = inside.tz_localize(None)
    if size[2] in _CALENDAR_PERIODS:
        groups = pd.factorize(local.to_period(_CALENDAR_PERIODS[size[2]]))[0]
        return groups, local.normalize()[np.diff(groups, append=-1) != 0]
    step = pd.Timedelta(count, size[2])
    if dates.tz is None or step >= pd.Timedelta(days=1) or (len(dates) > 1 and step < (dates[1:] - dates[:-1]).min()):
        raise InputError(f"Cannot resample to {every!r}: it must be under a day, and no finer than the panel's bars.")
    # Counted from local midnight, but subtracted from the instant, which is never ambiguous.
    groups, starts = pd.factorize(inside - (local - local.normalize()) % step, sort=True)
    return groups, starts + step if stamped == "end" else starts


def coarser_fields(fields: Mapping[str, np.ndarray], groups: np.ndarray) -> dict[str, np.ndarray]:
    """Each field over the groups of rows. What is not a price or a volume keeps its last value."""

    def combine(values: np.ndarray, rule: str) -> np.ndarray:
        grouped = pd.DataFrame(values, copy=False).groupby(groups)
        return (grouped.sum(min_count=1) if rule == "sum" else getattr(grouped, rule)()).to_numpy()

    coarse = {name: combine(values, _RULES.get(name, "last")) for name, values in fields.items() if name != "returns"}
    if "vwap" in fields and "volume" in fields:
        weights = np.where(np.isnan(fields["vwap"]), np.nan, fields["volume"])
        with np.errstate(invalid="ignore"):
            coarse["vwap"] = combine(fields["vwap"] * weights, "sum") / combine(weights, "sum")
    return coarse
