"""Trading days from exchange-calendars, which is imported only when a calendar is needed."""

import functools
from typing import Any

import pandas as pd

from quantgen.errors import warn


def calendar_code(name: str) -> str | None:
    """The canonical code for a calendar's name or alias, or None if there is no such calendar."""
    import exchange_calendars

    return exchange_calendars.resolve_alias(name) if name in exchange_calendars.get_calendar_names() else None


def calendar_timezone(code: str) -> str:
    """The exchange's IANA time zone."""
    return str(_calendar_class(code).tz)


def exchange_sessions(code: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DatetimeIndex:
    """Trading days from `start` to `end` inclusive, with weekdays standing in outside the calendar's range."""
    calendar = _calendar_class(code)
    first, last = calendar.bound_min() or start, calendar.bound_max() or end
    days = pd.date_range(start, end, name="date", unit="ns")
    known = (days >= first) & (days <= last)
    is_open = (days.dayofweek < 5) & ~known
    if known.any():
        is_open |= days.isin(_sessions_of_years(code, days[known][0].year, days[known][-1].year))
    if (is_open & ~known).any():
        edge = f"ends on {last:%Y-%m-%d}" if end > last else f"starts on {first:%Y-%m-%d}"
        warn(
            f"The installed {code} calendar {edge}, so every weekday beyond it counts as a trading day. "
            "Pass the closed days as Market(..., holidays=[...]), or upgrade exchange-calendars."
        )
    return days[is_open]


def _calendar_class(code: str) -> Any:
    # The public route builds twenty years of schedule just to tell a time zone or a bound.
    from exchange_calendars.calendar_utils import global_calendar_dispatcher

    return global_calendar_dispatcher._calendar_factories[code]


@functools.lru_cache(maxsize=32)
def _sessions_of_years(code: str, first_year: int, last_year: int) -> pd.DatetimeIndex:
    calendar = _calendar_class(code)
    start, end = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
    return calendar(start=max(start, calendar.bound_min() or start), end=min(end, calendar.bound_max() or end)).sessions
