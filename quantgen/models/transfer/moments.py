"""Yearly means and covariances of baskets, the distance between two sets of them, and their best weights."""

from typing import Any, NamedTuple

import numpy as np

from quantgen import parallel
from quantgen.core.jit import readonly
from quantgen.errors import DataError, InputError, check_choice, listing
from quantgen.models.codec import is_estimator
from quantgen.models.transfer.inputs import History
from quantgen.models.transfer.kernels import maximise

_SHRINKERS = {"ledoit_wolf": "LedoitWolf", "oas": "OAS"}
RISKLESS = "is almost riskless, so its Sharpe ratio means little: look for cash, or assets that cancel each other."
_RIDGE = 1e-8
_WILD_RETURN = 3.0
_CHUNK = 64


class Moments(NamedTuple):
    """Baskets x assets, and baskets x assets x assets."""

    mean: np.ndarray
    covariance: np.ndarray

    def sharpe(self, weights: np.ndarray) -> np.ndarray:
        """The Sharpe ratio of each basket's weights."""
        variance = np.einsum("bi,bij,bj->b", weights, self.covariance, weights)
        return (self.mean * weights).sum(axis=1) / np.sqrt(np.maximum(variance, 1e-30))

    def riskless(self, weights: np.ndarray) -> np.ndarray:
        """Whether each basket's weights have under a hundredth of its median asset's volatility."""
        variance = np.einsum("bi,bij,bj->b", weights, self.covariance, weights)
        return variance < 1e-4 * np.median(np.diagonal(self.covariance, axis1=1, axis2=2), axis=1)


def check_covariance(covariance: object) -> None:
    """Refuse anything but a known name or an estimator."""
    if not is_estimator(covariance):
        check_choice("covariance", covariance, ("sample", *_SHRINKERS))


def too_short(history: History, assets: int, covariance: Any) -> bool:
    """Whether the sample covariance would show riskless portfolios that are not there, and so gives way to OAS."""
    return covariance == "sample" and len(history) <= assets


def marginals(history: History) -> tuple[np.ndarray, np.ndarray]:
    """Each asset's yearly mean and volatility."""
    mean, _, spread = _centred(history.values)
    return mean * history.periods_per_year, spread * np.sqrt(history.periods_per_year)


def estimate(history: History, baskets: np.ndarray, covariance: Any) -> Moments:
    """The moments of baskets x assets, given as columns of `history`. Missing returns are left out."""
    used, inverse = np.unique(baskets, return_inverse=True)
    assets = baskets.shape[1]
    baskets, values = inverse.reshape(baskets.shape), history.values[:, used]
    mean, deviations, spread = _centred(values)
    if too_short(history, assets, covariance):
        covariance = "oas"  # Ledoit-Wolf can fail to shrink at all on a handful of bars
    if covariance == "sample":
        correlation = _correlation(deviations, ~np.isnan(values))[baskets[:, :, None], baskets[:, None, :]]
        if np.isnan(values).any():
            correlation = _repaired(correlation)
        matrices = correlation * spread[baskets][:, :, None] * spread[baskets][:, None, :]
    else:
        # Estimators take no gaps. These count as average returns, and each asset keeps the variance of its own bars.
        filled = deviations.std(axis=0, ddof=1)
        complete = mean + deviations * np.divide(spread, filled, out=np.ones(len(used)), where=filled > 0)
        matrices = np.array(parallel.map(lambda basket: _fitted(covariance, complete[:, basket]), baskets))
    return Moments(mean[baskets] * history.periods_per_year, matrices * history.periods_per_year)


def wasserstein(first: Moments, second: Moments) -> np.ndarray:
    """The 2-Wasserstein distance between each pair of Gaussians.

    The trace formula cancels badly for close pairs. It equals the gap between the two roots, once one is rotated onto
    the other.
    """
    one, other = _root(first.covariance), _root(second.covariance)
    left, _, right = np.linalg.svd(other @ one)
    gap = one - other @ left @ right
    return np.sqrt(((first.mean - second.mean) ** 2).sum(axis=1) + (gap**2).sum(axis=(1, 2)))


def best_weights(
    moments: Moments, anchor: np.ndarray, penalty: np.ndarray | float, starts: list[np.ndarray], low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """By basket: the weights with most Sharpe ratio less `penalty` x the squared gap to `anchor`; and if reached."""
    count, assets = anchor.shape
    if not assets * low - 1e-12 <= 1 <= assets * high + 1e-12:
        raise DataError(
            f"The weights of {assets} assets cannot sum to 1 from min_weight={low:g} to max_weight={high:g}. "
            "Widen the bounds."
        )
    # A share of each asset's own variance: one of the trace would let a single bad tick swamp the other assets.
    covariance = moments.covariance + np.maximum(_RIDGE * moments.covariance, 1e-30) * np.eye(assets)
    arrays = (moments.mean, covariance, anchor, np.zeros(count) + penalty, np.stack(starts, axis=1))

    def solve(first: int) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance, anchor, penalty, starts = (readonly(each[first : first + _CHUNK]) for each in arrays)
        return maximise(mean, covariance, anchor, penalty, starts, float(low), float(high))

    weights, converged = map(np.concatenate, zip(*parallel.map(solve, range(0, count, _CHUNK)), strict=True))
    return np.where(weights > 1e-12, weights, 0.0), converged


def wild_notes(side: History, used: np.ndarray) -> list[str]:
    """Names the columns among `used` that may have bad prices."""
    wild = np.unique(used[(side.values[:, used] > _WILD_RETURN).any(axis=0)])
    what = f"Returns of over {_WILD_RETURN:.0%} in {side.name} are kept, and may be bad prices"
    return [f"{what}: {listing(side.symbols[wild])}."] if len(wild) else []


def _centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means, deviations from them (0 in gaps) and sample spreads. An asset that shows no spread gets the largest."""
    missing = np.isnan(values)
    counts = len(values) - np.count_nonzero(missing, axis=0)
    deviations = np.where(missing, 0.0, values)
    mean = deviations.sum(axis=0) / np.maximum(counts, 1)
    deviations -= mean
    deviations[missing] = 0.0
    spread = np.sqrt(np.einsum("ti,ti->i", deviations, deviations) / np.maximum(counts - 1, 1))
    return mean, deviations, np.where(spread > 1e-14, spread, spread.max() or 1.0)


def _correlation(deviations: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Over the bars that each pair shares; 0 without any."""
    products = deviations.T @ deviations
    squares = np.diag(products)[:, None] if present.all() else (deviations**2).T @ present.astype(float)
    scale = np.sqrt(squares * squares.T)
    correlation = np.divide(products, scale, out=np.zeros_like(products), where=scale > 0)
    np.fill_diagonal(correlation, 1.0)
    return correlation


def _repaired(correlations: np.ndarray) -> np.ndarray:
    """Pairs that were measured on different bars can contradict each other, which shows as a negative eigenvalue.

    Its size tells how far off they are, so it is turned positive: clipping it would invent a riskless portfolio.
    """
    broken = np.linalg.eigvalsh(correlations)[:, 0] < -1e-12
    values, vectors = np.linalg.eigh(correlations[broken])
    mended = (vectors * np.abs(values)[:, None, :]) @ vectors.mT
    scale = np.sqrt(np.diagonal(mended, axis1=1, axis2=2))
    correlations[broken] = mended / scale[:, :, None] / scale[:, None, :]
    return correlations


def _fitted(covariance: Any, returns: np.ndarray) -> np.ndarray:
    import sklearn.base
    import sklearn.covariance

    if isinstance(covariance, str):
        estimator = getattr(sklearn.covariance, _SHRINKERS[covariance])(store_precision=False)
    else:
        estimator = sklearn.base.clone(covariance)
    try:
        estimator.fit(returns)
    except (TypeError, ValueError) as error:
        raise InputError(f"covariance={covariance!r} cannot be fitted on {len(returns)} bars: {error}") from error
    matrix = np.asarray(getattr(estimator, "covariance_", np.nan), float)
    if matrix.shape != (returns.shape[1],) * 2 or not np.isfinite(matrix).all():
        raise InputError(f"covariance={covariance!r} gave no finite covariance_. Pass one such as LedoitWolf().")
    return matrix


def _root(matrices: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None, :]) @ vectors.mT
