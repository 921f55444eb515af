"""Whether the mean of an autocorrelated series differs from zero."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from quantgen.metrics.intervals import t_margin


class MeanTest(NamedTuple):
    """A mean and its standard error. The p-value is two-sided, from Student's t with `degrees` of freedom."""

    mean: float
    standard_error: float
    t_stat: float
    p_value: float
    degrees: int

    @property
    def margin(self) -> float:
        """Half the width of the mean's 95% interval."""
        return float(t_margin(self.standard_error, self.degrees))

    @property
    def p_value_above(self) -> float:
        """The one-sided p-value of a mean above zero."""
        return self.p_value / 2 if self.mean > 0 else 1 - self.p_value / 2


def mean_test(series: ArrayLike, *, horizon: int = 1) -> MeanTest:
    """Test a mean whose terms overlap, such as daily ICs against returns over `horizon` bars. NaN is left out.

    The long-run variance is the equal-weighted cosine estimator, the mean square of the series' slowest few cosine
    components. Unlike Newey-West, it keeps false alarms near their nominal rate at long horizons. With few degrees of
    freedom a t-statistic of 2 is not significant, so read the p-value.
    """
    from scipy.fft import dct  # slow to import
    from scipy.special import stdtr

    values = np.asarray(series, float)
    values = values[np.isfinite(values)]
    count = len(values)
    mean = float(values.mean()) if count else np.nan
    if count <= max(2, horizon) or values.min() == values.max():
        return MeanTest(mean, np.nan, np.nan, np.nan, 0)

    degrees = max(2, int(min(0.4 * count ** (2 / 3), count / (3 * horizon)) + 1e-9))
    components = dct(values - mean)[1 : degrees + 1] / 2
    error = float(np.sqrt(2 * np.mean(components**2)) / count)
    t_stat = mean / error if error else np.nan
    return MeanTest(mean, error, t_stat, float(2 * stdtr(degrees, -abs(t_stat))), degrees)


def sharpe_terms(returns: ArrayLike, periods_per_year: float) -> np.ndarray:
    """A series whose mean is the yearly Sharpe ratio, and whose noise is that ratio's, by the delta method.

    `mean_test` of it gives the ratio's interval, and of the difference of two a paired one. All NaN for a constant.
    """
    values = np.asarray(returns, float)
    if len(values) < 2 or not (spread := values.std(ddof=1)) > 1e-12:
        return np.full(len(values), np.nan)
    ratio, scores = values.mean() / spread, (values - values.mean()) / spread
    return (ratio + scores - ratio / 2 * (scores**2 - np.mean(scores**2))) * np.sqrt(periods_per_year)


def sharpe_test(returns: ArrayLike, periods_per_year: float) -> MeanTest:
    """The yearly Sharpe ratio of excess returns, with its standard error."""
    return mean_test(sharpe_terms(returns, periods_per_year))
