"""How much of a result is luck, given all that was tried. docs/studies/overfitting.md has formulas and papers.

Sharpe ratios are yearly, as everywhere else, and kurtosis is raw: 3 for normal returns.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from quantgen.core.jit import readonly
from quantgen.errors import InputError, check_number
from quantgen.metrics.kernels import block_sums, overfit_share, shape_moments

BLOCKS = 16
_NORMAL = NormalDist()


class Track(NamedTuple):
    """All that is kept of one trial's series. `ratio` is its Sharpe ratio per period, and NaN for a constant.

    `blocks` has a row for each equal block of dates: the count, sum and sum of squares of its values.
    """

    periods: float
    mean: float
    ratio: float
    skewness: float
    kurtosis: float
    blocks: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, length: int, blocks: int = BLOCKS) -> "Track":
        """From a series that starts a span of `length` periods. NaN is left out."""
        series, sums = readonly(series), np.empty((blocks, 3))
        block_sums(series, length, sums)
        return cls(*shape_moments(series), sums)


def probabilistic_sharpe(
    sharpe: float,
    *,
    periods: int,
    periods_per_year: float,
    skewness: float = 0.0,
    kurtosis: float = 3.0,
    threshold: float = 0.0,
) -> float:
    """The confidence that the true Sharpe ratio is over `threshold`, from one seen over `periods` independent returns.

    Both ratios are yearly. `skewness` and `kurtosis` are the returns' own; add 3 to the kurtosis that pandas gives.
    """
    check_number("periods", periods, at_least=2)
    ratio, bar = _per_period(sharpe, threshold, periods_per_year, skewness, kurtosis)
    return _confidence(ratio, bar, periods, skewness, kurtosis)


def deflated_sharpe(
    sharpe: float,
    *,
    periods: int,
    periods_per_year: float,
    trials: int,
    variance: float,
    skewness: float = 0.0,
    kurtosis: float = 3.0,
) -> float:
    """`probabilistic_sharpe` against the best that `trials` useless strategies would show by luck.

    `variance` is that of the trials' yearly Sharpe ratios. The result is a probability, and 0.95 is the usual bar.
    """
    check_number("trials", trials, at_least=1, whole=True)
    check_number("variance", variance, at_least=0)
    return probabilistic_sharpe(
        sharpe,
        periods=periods,
        periods_per_year=periods_per_year,
        skewness=skewness,
        kurtosis=kurtosis,
        threshold=luckiest(trials, variance),
    )


def minimum_track_record(
    sharpe: float,
    *,
    periods_per_year: float,
    skewness: float = 0.0,
    kurtosis: float = 3.0,
    threshold: float = 0.0,
    confidence: float = 0.95,
) -> float:
    """The number of returns at which `probabilistic_sharpe` reaches `confidence`; infinite if it never does."""
    check_number("confidence", confidence, above=0.5, at_most=1)
    ratio, bar = _per_period(sharpe, threshold, periods_per_year, skewness, kurtosis)
    if ratio <= bar or confidence == 1:
        return math.inf
    return 1 + _ratio_variance(ratio, skewness, kurtosis) * (_NORMAL.inv_cdf(confidence) / (ratio - bar)) ** 2


def overfitting_probability(returns: ArrayLike, *, blocks: int = BLOCKS) -> float:
    """PBO: how often the trial with the best Sharpe ratio on half the dates is at or under the median on the rest.

    `returns` is periods x trials, and NaN is left out. The dates are cut into `blocks` (an even number), and every
    choice of half of them is tried. About 0.5 means that choosing the best is no better than chance.
    """
    check_number("blocks", blocks, at_least=2, at_most=24, whole=True)
    if blocks % 2:
        raise InputError(f"blocks must be even, not {blocks}.")
    table = np.asarray(returns, float)
    if table.ndim != 2 or table.shape[1] < 2 or len(table) < 2 * blocks:
        raise InputError(f"PBO needs at least {2 * blocks} periods x 2 trials, and got the shape {table.shape}.")
    if np.isinf(table).any():
        raise InputError(f"The trial in column {np.isinf(table).any(axis=0).argmax()} has an infinite return.")
    return _overfitting([Track.of(column, len(table), blocks) for column in table.T])


def q_values(p_values: ArrayLike) -> np.ndarray:
    """Benjamini-Hochberg: of the tests with a q-value up to q, a share of at most q is expected to be false.

    A NaN counts as a test that found nothing, and stays NaN.
    """
    values = np.asarray(p_values, float)
    if values.ndim != 1 or (values < 0).any() or (values > 1).any():
        raise InputError("q_values takes one list of p-values, each from 0 to 1.")
    # scipy.stats has this too, but takes longer to import than a sweep to run.
    order, adjusted = np.argsort(values)[::-1], np.empty(len(values))
    adjusted[order] = np.fmin.accumulate(values[order] * len(values) / np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1.0)


def deflate(tracks: Sequence[Track | None]) -> tuple[np.ndarray, float]:
    """Each trial's deflated Sharpe ratio, and the PBO of them all. None, or a constant, only adds to their number."""
    usable = {row: track for row, track in enumerate(tracks) if track and math.isfinite(track.ratio)}
    ratios = [track.ratio for track in usable.values()]
    threshold = luckiest(len(tracks), float(np.var(ratios, ddof=1))) if len(ratios) > 1 else 0.0
    confidence = np.full(len(tracks), np.nan)
    for row, (periods, _, ratio, skewness, kurtosis, _) in usable.items():
        confidence[row] = _confidence(ratio, threshold, periods, skewness, kurtosis)
    return confidence, _overfitting(list(usable.values()))


def deflate_either_sign(tracks: Sequence[Track | None]) -> tuple[np.ndarray, np.ndarray]:
    """For trials whose sign is chosen from their results, which doubles their number: two figures for each.

    The first is the size of its mean, less what the luckiest of so many useless trials would show with its standard
    error. The second is its deflated Sharpe ratio, with the variance of the trials' ratios taken about zero.
    """
    usable = {row: track for row, track in enumerate(tracks) if track and math.isfinite(track.ratio) and track.ratio}
    means, confidence = np.full((2, len(tracks)), np.nan)
    if usable:
        luck = luckiest(2 * len(tracks), 1.0)
        threshold = luck * math.sqrt(np.mean([track.ratio**2 for track in usable.values()]))
        for row, (periods, mean, ratio, skewness, kurtosis, _) in usable.items():
            means[row] = abs(mean) - luck * mean / ratio / math.sqrt(periods)
            confidence[row] = _confidence(abs(ratio), threshold, periods, np.sign(ratio) * skewness, kurtosis)
    return means, confidence


def _overfitting(tracks: list[Track]) -> float:
    """NaN for under two tracks, or under two periods a block."""
    if len(tracks) < 2:
        return math.nan
    sums = np.stack([track.blocks for track in tracks], axis=-1)
    return overfit_share(readonly(sums)) if sums[:, 0].sum(axis=0).max() >= 2 * len(sums) else math.nan


def _per_period(
    sharpe: float, threshold: float, periods_per_year: float, skewness: float, kurtosis: float
) -> tuple[float, float]:
    for name, value in {"sharpe": sharpe, "threshold": threshold, "skewness": skewness, "kurtosis": kurtosis}.items():
        check_number(name, value)
    check_number("periods_per_year", periods_per_year, above=0)
    if kurtosis < 1 + skewness**2 - 1e-9:
        raise InputError(
            f"No returns have skewness {skewness:g} and kurtosis {kurtosis:g}. If that is excess kurtosis, add 3."
        )
    return sharpe / math.sqrt(periods_per_year), threshold / math.sqrt(periods_per_year)


def _ratio_variance(ratio: float, skewness: float, kurtosis: float) -> float:
    return 1 - skewness * ratio + (kurtosis - 1) / 4 * ratio**2


def _confidence(ratio: float, threshold: float, periods: float, skewness: float, kurtosis: float) -> float:
    variance = _ratio_variance(ratio, skewness, kurtosis)
    if not (variance > 0 and periods > 1):
        return math.nan
    return _NORMAL.cdf((ratio - threshold) * math.sqrt((periods - 1) / variance))


def luckiest(trials: int, variance: float) -> float:
    """The expected highest of so many independent normal draws around zero."""
    if trials == 1:
        return 0.0
    near, far = (-_NORMAL.inv_cdf(1 / (trials * factor)) for factor in (1, math.e))
    return math.sqrt(variance) * ((1 - np.euler_gamma) * near + np.euler_gamma * far)
