"""Splits of dates in which no training label overlaps a label that is held out."""

import numpy as np
import pandas as pd

from quantgen.alpha.labels import fill_lag
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp


def label_reach(horizon: int, fill: str) -> int:
    """Bars from a decision to the last price in its label."""
    return horizon + fill_lag(fill)


def bars_before(panel: Panel, date: DateLike, *, inclusive: bool = False) -> int:
    """How many bars lie before `date`, which may be outside the panel. A date without a zone is in local time."""
    stamp = panel._bound(to_timestamp(date, "The date"), "start")
    return int(panel.dates.searchsorted(stamp, "right" if inclusive else "left"))


def purged(rows: np.ndarray, known: int, reach: int) -> np.ndarray:
    """Those of `rows` whose labels are complete within the first `known` bars."""
    return rows[rows + reach < known]


def comparable(times: list[pd.Timestamp]) -> list[pd.Timestamp]:
    """The same times, as local times without a zone if only some have one."""
    return times if all(time.tz is not None for time in times) else [time.tz_localize(None) for time in times]
