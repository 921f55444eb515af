"""When a strategy decides. The answer for a bar never depends on where the data starts or ends."""

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.errors import InputError

_PERIOD_STARTS = {"daily": "D", "weekly": "W", "monthly": "M", "quarterly": "Q", "yearly": "Y"}
_PERIOD_ENDS = {"week_end": "W", "month_end": "M"}
SCHEDULES = ("bar", *_PERIOD_STARTS, *_PERIOD_ENDS)


def decision_mask(panel: Panel, rebalance: str) -> np.ndarray:
    """True at each bar on whose close the schedule decides."""
    if rebalance == "bar":
        return np.ones(len(panel.dates), bool)
    if rebalance in _PERIOD_ENDS:
        return _period_ends(panel, rebalance)
    periods = panel.days.insert(0, _day_before(panel)).to_period(_PERIOD_STARTS[rebalance])
    return np.asarray(periods[1:] != periods[:-1])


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
    sessions = market.sessions(days[0], market.next_session(days[-1]))
    following = sessions[sessions.searchsorted(days, "right")]
    period = _PERIOD_ENDS[rebalance]
    return np.asarray(following.to_period(period) != days.to_period(period))
