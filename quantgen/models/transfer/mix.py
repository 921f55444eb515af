"""The target's covariance as a mix of its own and its sources', weighted by forward validation.

The idea of such weights is Wang, Zhang and Zhang's (arXiv 2511.21221).
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from quantgen.models.domains import TooLittleDataError
from quantgen.models.transfer.covariances import lent_covariance, mean_correlation, own_covariance, traded
from quantgen.models.transfer.inputs import FEWEST_BARS, History

_HALF_LIVES = (10 / 252, 126 / 252)  # of a source's bars, in years
_FOLDS, _MOST_ASSETS = 8, 64
_LEAST_EVIDENCE = 1.0  # in log-likelihood
_LEAST_OWN = 1e-3  # keeps every mix positive definite
Fold = tuple[np.ndarray, np.ndarray]
"""Parts x assets x assets, and the bars x assets that followed."""


class Mix(NamedTuple):
    """Weights on the parts of a covariance: the target's own, and then each named source's at each half-life."""

    names: tuple[str, ...] = ()
    weights: tuple[float, ...] = (1.0,)

    def share(self, name: str) -> float:
        """A source's weight, which is 0 for one that did not help."""
        return sum(self.weights[at] for at in _places(self.names.index(name))) if name in self.names else 0.0

    def covariance(self, sources: Mapping[str, History], target: History) -> np.ndarray:
        """A bar's. Sources give its shape, and the target's own returns its level."""
        mixed = np.tensordot(self.weights, _parts({name: sources[name] for name in self.names}, target), 1)
        squares = traded(target.values) ** 2 / mixed.diagonal()
        return mixed * max(np.nansum(squares) / max(np.count_nonzero(~np.isnan(squares)), 1), 1e-24)


def validated_mix(sources: Mapping[str, History], target: History) -> Mix:
    """The mix that best foretold the target's later bars from its earlier ones and the sources as they then were.

    Any matrix helps a noisy one by diluting it, so a source counts only if it adds to three that know nothing.
    """
    spread = np.unique(np.linspace(0, len(target.symbols) - 1, _MOST_ASSETS).round().astype(int))
    if not sources or not (folds := list(_folds(sources, target.columns(spread)))):
        return Mix()
    ignorant = [0, -3, -2, -1]
    bar = _fitted(folds, ignorant)[1] + _LEAST_EVIDENCE
    useful = {name: _places(at) for at, name in enumerate(sources) if _fitted(folds, ignorant + _places(at))[1] >= bar}
    if not useful:
        return Mix()
    weights, _ = _fitted(folds, [0, *(at for places in useful.values() for at in places)])
    return Mix(tuple(useful), tuple(weights.tolist()))


def _places(source: int) -> list[int]:
    return [1 + len(_HALF_LIVES) * source + each for each in range(len(_HALF_LIVES))]


def _parts(sources: Mapping[str, History], target: History) -> np.ndarray:
    """Parts x assets x assets, each with a typical variance of 1."""
    parts = [own := own_covariance(target.values)]
    for source in sources.values():
        try:
            known = source.known_to(target, cautious=True)
            parts += [lent_covariance(known, target, life) for life in _HALF_LIVES]
        except TooLittleDataError:  # it has not begun
            parts += [own] * len(_HALF_LIVES)
    return np.array([each / np.exp(np.log(each.diagonal()).mean()) for each in parts])


def _folds(sources: Mapping[str, History], target: History) -> Iterator[Fold]:
    """At each cut, for the assets that have every bar up to the next. The last three parts know nothing new."""
    values, first = traded(target.values), max(min(len(target) // 2, len(target) - _FOLDS), FEWEST_BARS)
    for cut, stop in pairwise(np.unique(np.linspace(first, max(len(target), first), _FOLDS + 1).astype(int))):
        present = ~np.isnan(values[cut:stop])
        # Where gaps are scattered, a few bars are dropped in place of most assets.
        kept = np.flatnonzero(present.mean(axis=0) >= 0.9)
        later = target.values[cut:stop, kept]
        later = later[present[:, kept].all(axis=1) & later.any(axis=1)]
        if len(kept) > 1 and len(later):
            parts = _parts(sources, target.rows(0, cut))[:, kept[:, None], kept]
            together, apart = mean_correlation(parts[0]), np.eye(len(kept))
            yield np.concatenate([parts, [together + (1 - together) * apart, apart, apart * parts[0]]]), later


def _fitted(folds: list[Fold], places: list[int]) -> tuple[np.ndarray, float]:
    """The weights on some parts with the most likelihood, and its log.

    It is the likelihood of each bar's direction alone (Tyler's), so that neither a wild day nor the level counts.
    """
    from scipy.optimize import minimize

    chosen, returns = [(parts[places], later) for parts, later in folds], sum(later.size for _, later in folds)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, slopes = 0.0, np.zeros(len(weights))
        for parts, later in chosen:
            (bars, assets), flat = later.shape, parts.reshape(len(parts), -1)
            mixed = (weights @ flat).reshape(assets, assets)
            inverse = np.linalg.inv(mixed)
            solved = later @ inverse
            distances = (solved * later).sum(axis=1)
            total += bars * np.linalg.slogdet(mixed)[1] + assets * np.log(distances).sum()
            slopes += flat @ (bars * inverse - assets * (solved.T / distances) @ solved).ravel()
        return total / 2 / returns, slopes / 2 / returns

    bounds = [(_LEAST_OWN, 1)] + [(0, 1)] * (len(places) - 1)
    best = minimize(loss, np.full(len(places), 1 / len(places)), jac=True, bounds=bounds, options={"gtol": 1e-3})
    return best.x / best.x.sum(), -best.fun * returns
