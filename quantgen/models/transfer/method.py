"""The paper's method, for any number of baskets at once: a single fit is a batch of one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.core.jit import readonly
from quantgen.errors import DataError, InputError, check_choice, listing
from quantgen.models.codec import is_estimator
from quantgen.models.domains import VALIDATION_SHARE, TooLittleDataError
from quantgen.models.transfer.inputs import History
from quantgen.models.transfer.kernels import maximise

_SHRINKERS = {"ledoit_wolf": "LedoitWolf", "oas": "OAS"}
Pairing: TypeAlias = str | Mapping[str, str]
METHODS = ("transfer", "direct", "equal", "shrunk", "min_variance", "source")
RISKLESS = "is almost riskless, so its Sharpe ratio means little: look for cash, or assets that cancel each other."
_RIDGE = 1e-8
_WILD_RETURN = 3.0
_CHUNK = 64
_FEWEST_VALIDATION_BARS = 5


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


def check_pairing(pairing: object) -> None:
    """Refuse anything but a known name or a dict of symbols."""
    if not isinstance(pairing, Mapping):
        check_choice("pairing", pairing, ("auto", "position", "name", "moments", "sector"))


def resolved(pairing: Pairing, source: History, target: History, *, by_position: bool) -> Pairing:
    """What "auto" means for these two. `by_position` says whether they have equal widths and a fixed order."""
    if pairing != "auto":
        return pairing
    if source.named and target.named and target.symbols.isin(source.symbols).all():
        return "name"
    return "position" if by_position else "moments"


def stated_partners(pairing: Pairing, source: History, target: History) -> np.ndarray:
    """The source column that the pairing names for each target column; -1 where it is left to the assignment."""
    if pairing == "position":
        if len(source.symbols) != len(target.symbols):
            raise InputError(
                f"Pairing by position needs equal widths, and {source.name} has {len(source.symbols)} assets where "
                f"{target.name} has {len(target.symbols)}. Use pairing='moments'."
            )
        return np.arange(len(target.symbols))
    if isinstance(pairing, Mapping):
        names = {str(ours): str(theirs) for ours, theirs in pairing.items()}
        for symbols, side in ((names.keys(), target), (names.values(), source)):
            if unknown := [symbol for symbol in symbols if symbol not in side.symbols]:
                raise InputError(
                    f"pairing= names {listing(unknown)}, which {side.name} lacks. It maps target to source symbols."
                )
        return source.symbols.get_indexer([names.get(symbol) for symbol in target.symbols])
    if pairing == "name":
        if not target.symbols.isin(source.symbols).any():
            raise InputError(f"No symbol of {target.name} is in {source.name}. Use pairing='moments'.")
        return source.symbols.get_indexer(target.symbols)
    return np.full(len(target.symbols), -1)


def assign(
    source: History, target: History, offered: np.ndarray, baskets: np.ndarray, stated: np.ndarray, *, by_sector: bool
) -> np.ndarray:
    """A source column for each asset of each basket: the stated one, or else one of those offered to that basket.

    The assignment minimises the summed squared gaps in yearly mean and volatility; `by_sector` first makes as many
    pairs share a sector as it can. Too few source assets are each offered several times, and stated partners are
    offered too, since the few that are left over may be nothing like the assets that lack one.
    """
    if (stated >= 0).all():
        return stated
    from scipy.optimize import linear_sum_assignment

    costs = sum(np.subtract.outer(*pair) ** 2 for pair in zip(marginals(target), marginals(source), strict=True))
    if by_sector:
        costs = costs + (1 + baskets.shape[1] * np.max(costs)) * ~same_sector(source, target)
    partners = stated.copy()
    for chosen, basket, choices in zip(partners, baskets, offered, strict=True):
        lacking = chosen < 0
        copies = np.tile(choices, math.ceil(lacking.sum() / len(choices)))
        chosen[lacking] = copies[linear_sum_assignment(np.asarray(costs)[basket[lacking][:, None], copies])[1]]
    return partners


def same_sector(source: History, target: History) -> np.ndarray:
    """Target assets x source assets."""
    if source.sectors is None or target.sectors is None:
        lacking = source if source.sectors is None else target
        raise InputError(f"pairing='sector' needs the sectors of {lacking.name}. Pass qg.load(..., sectors=...).")
    codes, _ = pd.factorize(np.concatenate([target.sectors, source.sectors]))
    ours, theirs = np.split(codes, [len(target.sectors)])
    same = (ours[:, None] == theirs) & (theirs >= 0)
    if not same.any():
        raise InputError(
            f"No sector of {target.name} is in {source.name}. Name their sectors alike, or use pairing='moments'."
        )
    return same


@dataclass(frozen=True)
class Settings:
    """A portfolio's options, checked. With several penalties, validation bars choose."""

    pairing: Pairing = "auto"
    covariance: Any = "sample"
    penalties: tuple[float, ...] = (0.0,)
    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True, eq=False)
class Baskets:
    """Baskets of target assets, each with its source assets. Everything is worked out when it is first asked for.

    Attributes:
        source: already cut to what the target's last bar could know.
        columns: baskets x assets, as columns of the target.
        offered: for each basket, the source columns that an assignment may use.
        stated: baskets x assets: the source column of each, or -1 to have it assigned.
    """

    source: History
    target: History
    columns: np.ndarray
    offered: np.ndarray
    stated: np.ndarray
    settings: Settings

    @classmethod
    def whole(cls, source: History, target: History, settings: Settings, *, by_position: bool = True) -> "Baskets":
        """One basket of all that the target can hold."""
        for side, usable in ((source, source.usable), (target, target.holdable)):
            if not usable.any():
                raise TooLittleDataError(f"No asset of {side.name} has 3 or more returns that vary.")
        by_position &= len(source.symbols) == len(target.symbols)
        settings = replace(settings, pairing=resolved(settings.pairing, source, target, by_position=by_position))
        stated = stated_partners(settings.pairing, source, target)
        stated = np.where(source.usable[stated], stated, -1)[target.holdable]
        columns, offered = np.flatnonzero(target.holdable), np.flatnonzero(source.usable)
        return cls(source, target, columns[None], offered[None], stated[None], settings)

    @cached_property
    def partners(self) -> np.ndarray:
        """The source column of each asset."""
        by_sector = self.settings.pairing == "sector"
        return assign(self.source, self.target, self.offered, self.columns, self.stated, by_sector=by_sector)

    @cached_property
    def source_moments(self) -> Moments:
        return estimate(self.source, self.partners, self.settings.covariance)

    @cached_property
    def target_moments(self) -> Moments:
        return estimate(self.target, self.columns, self.settings.covariance)

    @cached_property
    def quality(self) -> np.ndarray:
        """One over the source's best Sharpe ratio. Infinite without a positive one: a negative would look safest."""
        sharpe = self.source_moments.sharpe(self.pretrained)
        return np.divide(1, sharpe, out=np.full(len(sharpe), np.inf), where=sharpe > 0)

    @cached_property
    def distance(self) -> np.ndarray:
        return wasserstein(self.source_moments, self.target_moments)

    @cached_property
    def equal(self) -> np.ndarray:
        return np.full(self.columns.shape, 1 / self.columns.shape[1])

    @cached_property
    def pretrained(self) -> np.ndarray:
        return self._solve(self.source_moments, self.equal, 0.0, [self.equal])

    @cached_property
    def direct(self) -> np.ndarray:
        return self._solve(self.target_moments, self.equal, 0.0, [self.equal])

    @cached_property
    def transfer(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights that are pulled towards the source's, and each basket's penalty."""
        return self._tuned("pretrained")

    @cached_property
    def shrunk(self) -> tuple[np.ndarray, np.ndarray]:
        """The same towards equal weights."""
        return self._tuned("equal")

    @cached_property
    def unconverged(self) -> set[int]:
        """Baskets for which a search has so far run out of steps."""
        return set()

    def portfolios(self) -> np.ndarray:
        """Baskets x `METHODS` x assets."""
        same_means = self.target_moments._replace(mean=np.ones(self.columns.shape))
        calmest = self._solve(same_means, self.equal, 0.0, [self.equal])
        return np.stack([self.transfer[0], self.direct, self.equal, self.shrunk[0], calmest, self.pretrained], axis=1)

    def earned(self, weights: np.ndarray, later: History) -> np.ndarray:
        """Bars x baskets: the returns of weights that are restored at every bar. A missing return counts as 0."""
        spread = np.zeros((len(later.symbols), len(weights)))
        spread[self.columns, np.arange(len(weights))[:, None]] = weights
        return np.nan_to_num(later.values) @ spread

    def notes(self) -> list[str]:
        """What was done about awkward data in a single basket, each as "what: details"."""
        source, target, found = self.source, self.target, []
        for side, kept in ((source, source.usable), (target, target.holdable)):
            if not kept.all():
                what = f"Assets of {side.name} with too few, constant or no recent returns are left out"
                found.append(f"{what}: {listing(side.symbols[~kept])}.")
        for side, used in ((source, self.partners[0]), (target, self.columns[0])):
            if too_short(side, len(used), self.settings.covariance):
                found.append(f"The covariance of {side.name} is shrunk (OAS): {len(side)} bars for {len(used)} assets.")
            if len(gappy := np.unique(used[side.counts[used] < len(side)])):
                found.append(f"Missing returns in {side.name} are left out: {listing(side.symbols[gappy])}.")
            found += wild_notes(side, used)
        unpaired = self.columns[0, self.stated[0] < 0]
        if len(unpaired) and self.settings.pairing not in ("moments", "sector"):
            found.append(f"Assets without a usable partner are paired by moments: {listing(target.symbols[unpaired])}.")
        if (distinct := len(np.unique(self.partners))) < self.partners.size:
            found.append(f"Source assets stand for several target assets: {distinct} for {self.partners.size}.")
        if self.settings.pairing == "position" and source.named and target.named:
            ours = target.symbols[self.columns[0]]
            if len(strays := ours[ours.isin(source.symbols) & (ours != source.symbols[self.partners[0]])]):
                found.append(f"Symbols on both sides are paired with others, unless pairing='name': {listing(strays)}.")
        if self.source_moments.riskless(self.pretrained)[0]:
            found.append(f"The best portfolio of {source.name} {RISKLESS}")
        if np.isinf(self.quality[0]):
            found.append(f"No portfolio of {source.name} has a positive mean, so its risk is infinite.")
        return found

    def _tuned(self, anchor: str) -> tuple[np.ndarray, np.ndarray]:
        choices = np.sort(self.settings.penalties)[::-1]  # of equals, the strongest wins
        penalties = np.full(len(self.columns), choices[0])
        if len(choices) > 1:
            early, held_out = self._validation
            scores = []
            for penalty in choices:
                returns = early.earned(early.pulled(anchor, penalty), held_out)
                scores.append(returns.mean(axis=0) / np.maximum(returns.std(axis=0), 1e-12))
            penalties = choices[np.argmax(np.round(scores, 7), axis=0)]
        return self.pulled(anchor, penalties), penalties

    @cached_property
    def _validation(self) -> tuple["Baskets", History]:
        """The same baskets without the target's last bars, or the source's of that time; and those bars."""
        count = round(VALIDATION_SHARE * len(self.target))
        if count < _FEWEST_VALIDATION_BARS:
            raise TooLittleDataError(
                f"Choosing a penalty takes {_FEWEST_VALIDATION_BARS / VALIDATION_SHARE:.0f} bars or so, and "
                f"{self.target.name} has {len(self.target)}. Give one number as penalty=."
            )
        early = self.target.rows(0, -count)
        return replace(self, source=self.source.known_to(early), target=early), self.target.rows(-count, None)

    def pulled(self, anchor: str, penalty: np.ndarray | float) -> np.ndarray:
        """The target's weights, pulled by `penalty` towards the portfolio that `anchor` names."""
        if not np.any(penalty):
            return self.direct
        starts = [self.direct, self.equal, *([self.pretrained] if anchor == "pretrained" else [])]
        return self._solve(self.target_moments, getattr(self, anchor), penalty, starts)

    def _solve(
        self, moments: Moments, anchor: np.ndarray, penalty: np.ndarray | float, starts: list[np.ndarray]
    ) -> np.ndarray:
        weights, converged = best_weights(moments, anchor, penalty, starts, self.settings.low, self.settings.high)
        self.unconverged.update(np.flatnonzero(~converged).tolist())
        return weights
