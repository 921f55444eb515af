"""Standard errors and 95% intervals. A margin is half an interval's width.

For the mean of a series whose terms overlap in time, `significance.mean_test` gives the standard error.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

_TAILS = (0.025, 0.975)


def t_margin(error: Any, degrees: int) -> Any:
    """The margin for a standard error, or an array of them, from Student's t."""
    from scipy.special import stdtrit  # slow to import

    return stdtrit(degrees, _TAILS[1]) * error


def jackknife_margin(estimates: np.ndarray, variance: np.ndarray | float = 0.0) -> np.ndarray:
    """The margin from a statistic's estimates without each block in turn, a row for each. NaN for under three blocks.

    `variance` is what other sources of chance add.
    """
    degrees = len(estimates) - 1
    error = np.sqrt(degrees * estimates.var(axis=0) + variance)
    return t_margin(error, degrees) if degrees > 1 else error * np.nan


def percentile_interval(draws: np.ndarray) -> np.ndarray:
    """The low and the high end of the middle 95% of each row's draws. NaN is left out."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a measure that no draw defines, such as AUC without wins
        return np.nanquantile(draws, _TAILS, axis=1)


def block_mean(values: np.ndarray, blocks: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """A mean, and its margin with errors clustered by block. NaN is left out.

    With `groups`, it is the mean of the groups' means, so a busy stock counts no more than a quiet one.
    """
    known = ~np.isnan(values)
    if not known.any():
        return np.nan, np.nan
    values, blocks = values[known], pd.factorize(blocks[known])[0]
    groups = np.zeros(len(values), int) if groups is None else pd.factorize(groups[known])[0]
    counts = np.bincount(groups)
    means = np.bincount(groups, values) / counts
    pulls = np.bincount(blocks, (values - means[groups]) / counts[groups]) / len(counts)
    if len(pulls) < 2:
        return float(means.mean()), np.nan
    error = np.sqrt((pulls**2).sum() * len(pulls) / (len(pulls) - 1))
    return float(means.mean()), float(t_margin(error, len(pulls) - 1))


def with_margins(means: pd.Series, margins: pd.Series, form: str) -> pd.Series:
    """Text such as "61.2 ± 0.4", without what is not known."""
    spreads = margins.map(lambda margin: "" if np.isnan(margin) else f" ± {margin:{form.lstrip('+')}}")
    return (means.map(lambda mean: format(mean, form)) + spreads).where(means.notna(), "")


def overlapping_sum_error(values: np.ndarray, groups: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> float:
    """The standard error of a sum of values that are pure luck, which a group's rows share where they overlap."""
    order = np.lexsort((starts, groups))
    values, following = values[order], np.arange(1, len(order) + 1)
    opens, closes = (np.rec.fromarrays([groups[order], times[order]]) for times in (starts, ends))
    running = np.append(0, np.cumsum(values))
    overlapping = running[np.maximum(np.searchsorted(opens, closes, "right"), following)] - running[following]
    return float(np.sqrt(values @ values + 2 * max(values @ overlapping, 0)))
