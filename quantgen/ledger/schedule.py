"""When a strategy decides. Within its market's calendar, the answer for a bar never depends on later data."""

import re

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.calendars import calendar_span
from quantgen.errors import InputError, suggestion

_PERIOD_STARTS = {"daily": "D", "weekly": "W", "monthly": "M", "quarterly": "Q", "yearly": "Y"}
_PERIOD_ENDS = {"week_end": "W", "month_end": "M"}
SCHEDULES = ("bar", *_PERIOD_STARTS, *_PERIOD_ENDS)
_INTERVAL = re.compile(r"([1-9]\d{0,4}) ?(s|min|h)")
_DAY = pd.Timedelta(days=1)


def check_schedule(rebalance: object) -> None:
    """Refuse anything but one of `SCHEDULES`, or a part of a day."""
    if isinstance(rebalance, str) and _INTERVAL.fullmatch(rebalance):
        if _DAY % pd.Timedelta(rebalance):
            raise InputError(f"rebalance={rebalance!r} does not divide a day, as '30min' and '8h' do.")
    elif not isinstance(rebalance, str) or rebalance not in SCHEDULES:
        raise InputError(
            f"rebalance={rebalance!r} is not one of {', '.join(SCHEDULES)}, nor a part of a day such as '30min' or "
            f"'8h'.{suggestion(rebalance, SCHEDULES)}"
        )


def decision_mask(panel: Panel, rebalance: str) -> np.ndarray:
    """True at each bar on whose close the schedule decides."""
    if rebalance == "bar":
        return np.ones(len(panel.dates), bool)
    if rebalance in _PERIOD_ENDS:
        return _period_ends(panel, rebalance)
    if rebalance not in _PERIOD_STARTS:
        return _interval_ends(panel, rebalance)
    periods = panel.days.insert(0, _day_before(panel)).to_period(_PERIOD_STARTS[rebalance])
    return np.asarray(periods[1:] != periods[:-1])


def _interval_ends(panel: Panel, rebalance: str) -> np.ndarray:
    """The first close at or after each multiple of the interval, counted from local midnight."""
    if panel.dates.tz is None:
        raise InputError(f"rebalance={rebalance!r} needs intraday bars. With daily ones use 'bar' or 'daily'.")
    ends = panel.ends.tz_localize(None)
    periods = ends.floor(pd.Timedelta(rebalance))
    return np.append(periods[0] == ends[0], periods[1:] != periods[:-1])


def _day_before(panel: Panel) -> pd.Timestamp:
    """The latest day that an earlier bar could lie on: the first bar decides only if it surely opens a period."""
    first, per_year = panel.days[0], panel.periods_per_year
    if panel.days.has_duplicates:
        return first
    if per_year < 100:
        return first - (pd.DateOffset(months=round(12 / per_year)) if per_year < 13 else pd.Timedelta(weeks=1))
    return first - (pd.Timedelta(days=1) if per_year > 300 else pd.offsets.BDay())


def _period_ends(panel: Panel, rebalance: str) -> np.ndarray:
    market, days = panel.market, panel.days
    if market is None:
        raise InputError(
            f"rebalance={rebalance!r} needs a calendar to know a period's last day in advance. "
            "Load the data with market=, or use 'weekly' or 'monthly'."
        )
    if days.has_duplicates:
        raise InputError(f"rebalance={rebalance!r} needs daily bars. With intraday bars use 'weekly' or 'monthly'.")
    span = pd.date_range(days[0], market.next_session(days[-1]))
    sessions = span[market.is_open(span)]
    following = sessions[sessions.searchsorted(days, "right")]
    # Outside the calendar, only the data can say which days were holidays.
    first, last = calendar_span(market.calendar, days[-1])
    guessed = np.append(((days < first) | (days > last))[:-1], False)
    following = following.where(~guessed, days[1:].append(days[:1]))
    periods = days.to_period(_PERIOD_ENDS[rebalance])
    ends = np.asarray(following.to_period(periods.freq) != periods)
    # A period whose last session has no bar, as after a sudden closure, is decided late and not skipped.
    return ends | np.append(False, (periods[1:] != periods[:-1]) & ~ends[:-1])
