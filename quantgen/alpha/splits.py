"""Splits of dates in which no training label overlaps a label that is held out."""

import math

import numpy as np
import pandas as pd

from quantgen.alpha.formula import check_panel
from quantgen.alpha.labels import fill_lag, resolve_fill
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import DataError, check_number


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


def purged_splits(
    panel: Panel,
    *,
    groups: int = 6,
    test_groups: int = 2,
    horizon: int = 1,
    fill: str | None = None,
    embargo: float = 0.01,
) -> list[tuple[pd.DatetimeIndex, pd.DatetimeIndex]]:
    """Training dates and test dates for every way to test on `test_groups` of `groups` equal runs of dates.

    Dates whose labels would overlap a test label are purged from training, on both sides of each test run.

    Args:
        embargo: the share of all dates that is also dropped after each test run's last label ends.
    """
    check_panel(panel)
    check_number("groups", groups, at_least=3, whole=True)
    check_number("test_groups", test_groups, at_least=2, at_most=groups - 1, whole=True)
    check_number("horizon", horizon, at_least=1, whole=True)
    check_number("embargo", embargo, at_least=0, at_most=1)
    bars, reach = len(panel.dates), label_reach(horizon, resolve_fill(panel, fill))
    barred = math.ceil(embargo * bars)
    if bars // groups <= 2 * reach + barred + 1:
        raise DataError(
            f"{bars:,} bars in {groups} groups leave nothing to train on once {reach} bars are purged on each side and "
            f"{barred} are embargoed. Load more history, or use fewer groups, a shorter horizon or a smaller embargo."
        )
    from skfolio.model_selection import CombinatorialPurgedCV

    splitter = CombinatorialPurgedCV(groups, test_groups, purged_size=reach, embargo_size=barred)
    return [
        (panel.dates[train], panel.dates[np.sort(np.concatenate(tests))])
        for train, tests in splitter.split(np.zeros((bars, 1)))
    ]
