"""Statistics of simple returns. Every function takes returns, never prices: 0.01 is 1%, and NaNs are left out."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from quantgen.core.jit import readonly
from quantgen.errors import InputError, check_number
from quantgen.metrics.kernels import compound, moments, regress


class AlphaBeta(NamedTuple):
    """A regression on a benchmark: `alpha` a year, `beta`, and the plain least-squares t-statistic of alpha."""

    alpha: float
    beta: float
    t_stat: float


def total_return(returns: ArrayLike) -> float:
    """Compounded return over the whole series."""
    return compound(_known(returns))[0] - 1.0


def cagr(returns: ArrayLike, *, periods_per_year: float) -> float:
    """Compound growth a year; -1 if everything was lost."""
    check_number("periods_per_year", periods_per_year, above=0)
    known = _known(returns)
    return yearly_growth(compound(known)[0], len(known) / periods_per_year)


def max_drawdown(returns: ArrayLike) -> float:
    """Deepest fall from a peak, as a negative fraction. The starting capital is the first peak."""
    return compound(_known(returns))[1]


def sharpe(returns: ArrayLike, *, periods_per_year: float, risk_free: float = 0.0) -> float:
    """Mean excess return over its sample deviation, a year; NaN for constant returns.

    `risk_free` is a yearly rate, spread evenly over the periods: 0.06 is 0.5% a month.
    """
    check_number("periods_per_year", periods_per_year, above=0)
    check_number("risk_free", risk_free)
    mean, spread, _ = moments(_known(returns))
    return yearly_ratio(mean - risk_free / periods_per_year, spread, periods_per_year)


def sortino(returns: ArrayLike, *, periods_per_year: float) -> float:
    """Mean return over the root mean square of losses (target 0, over all periods), a year; NaN without a loss."""
    check_number("periods_per_year", periods_per_year, above=0)
    mean, _, downside = moments(_known(returns))
    return yearly_ratio(mean, downside, periods_per_year)


def alpha_beta(returns: ArrayLike, benchmark: ArrayLike, *, periods_per_year: float) -> AlphaBeta:
    """Regress returns on the benchmark's over the periods that both have. Two Series are matched by date."""
    check_number("periods_per_year", periods_per_year, above=0)
    if isinstance(returns, pd.Series) and isinstance(benchmark, pd.Series):
        steps = [each.index.sort_values().to_series().diff().median() for each in (returns, benchmark) if _dated(each)]
        if len(steps) == 2 and max(steps) > 3 * min(steps):
            raise InputError(
                f"The returns are {steps[0]} apart and the benchmark's {steps[1]}. Compound both over the same periods."
            )
        returns, benchmark = returns.align(benchmark, join="inner")
    y, x = _vector(returns), _vector(benchmark)
    if len(y) != len(x):
        raise InputError(f"There are {len(y)} returns and {len(x)} benchmark returns. Give one of each per period.")
    both = ~np.isnan(y + x)
    intercept, slope, t_stat = regress(readonly(y[both]), readonly(x[both]))
    return AlphaBeta(intercept * periods_per_year, slope, t_stat)


def yearly_growth(growth: float, years: float) -> float:
    """The yearly rate that turns 1 into `growth`."""
    if not years > 0:
        return math.nan
    exponent = math.log(growth) / years if growth > 0 else -math.inf
    return math.expm1(exponent) if exponent < 700 else math.inf


def money_weighted_return(paid: np.ndarray, years: np.ndarray, final: float) -> float:
    """The yearly rate at which amounts `paid` in so many `years` before the end come to `final`; NaN if none does."""
    paid, years, span = paid[paid != 0], years[paid != 0], float(years.max())
    if not span > 0:
        return math.nan

    def surplus(growth: float) -> float:  # the log of what 1 becomes over the whole span
        return float(paid @ np.exp(growth * years / span)) - final

    low, high = -40.0, 40.0
    if surplus(low) >= 0 or surplus(high) <= 0:
        return -1.0 if final <= 0 and (paid > 0).all() else math.nan
    for _ in range(70):
        low, high = (low, middle) if surplus(middle := (low + high) / 2) > 0 else (middle, high)
    return yearly_growth(math.exp(low), span)


def yearly_ratio(mean: float, spread: float, periods_per_year: float) -> float:
    """A per-period mean over a per-period spread, scaled to a year."""
    return mean / spread * math.sqrt(periods_per_year) if spread > 0 else math.nan


def _dated(returns: pd.Series) -> bool:
    return isinstance(returns.index, pd.DatetimeIndex) and len(returns) > 2


def _vector(returns: ArrayLike) -> np.ndarray:
    values = np.asarray(returns, dtype=float)
    if values.ndim != 1:
        raise InputError(f"Expected one series of returns, and got an array of shape {values.shape}.")
    if np.isinf(values).any():
        raise InputError(f"The return at position {np.isinf(values).argmax()} is infinite.")
    return values


def _known(returns: ArrayLike) -> np.ndarray:
    values = _vector(returns)
    return readonly(values[~np.isnan(values)])
