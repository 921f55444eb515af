"""The paper's method, for any number of baskets at once: a single fit is a batch of one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from quantgen.errors import listing
from quantgen.models.domains import VALIDATION_SHARE, TooLittleDataError
from quantgen.models.transfer.inputs import History
from quantgen.models.transfer.moments import (
    RISKLESS,
    Moments,
    best_weights,
    estimate,
    too_short,
    wasserstein,
    wild_notes,
)
from quantgen.models.transfer.pairing import Pairing, assign, resolved, stated_partners

METHODS = ("transfer", "direct", "equal", "shrunk", "min_variance", "source")
_FEWEST_VALIDATION_BARS = 5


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
