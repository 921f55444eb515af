"""Rules that size a whole book from one bar's scores."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from quantgen.alpha.kernels.cross_section import fill_slots
from quantgen.alpha.signals import score_array
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.errors import InputError, check_choice, check_number, listing
from quantgen.ledger.events import listed
from quantgen.ledger.plan import Decisions, candidate_scores, given_weights, rows_at
from quantgen.ledger.view import AccountView
from quantgen.portfolio.constraints import (
    NO_SECTOR,
    TOO_LITTLE_HISTORY,
    Neutrality,
    Proposal,
    RestrainedRule,
    least_history,
)
from quantgen.portfolio.kernels.weights import cap_rows
from quantgen.portfolio.rule import Rule, aligned_weights, forgetful

_MOST_GROSS = 20  # of fixed weights. Above it they are percentages


@dataclass(frozen=True, kw_only=True, repr=False)
class _Allocation(RestrainedRule):
    gross: float = 1.0
    max_weight: float | None = None
    inverse_vol: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("gross", self.gross, above=0)
        if self.max_weight is not None:
            check_number("max_weight", self.max_weight, above=0)
        if self._neutral_to() is not None:
            check_choice("neutral", self._neutral_to(), ("dollar", "sector", "beta"))

    def _neutral_to(self) -> str | None:
        return None

    @abstractmethod
    def _allocate(self, scores: np.ndarray) -> np.ndarray:
        """Relative weights for one group of names, from scores that are NaN for those that may not be held."""

    def propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        candidates, kind = candidate_scores(scores, panel, bars), self._neutral_to()
        neutrality = None if kind is None else Neutrality.of(kind, panel, bars, self.window)
        volatility = self._volatility(panel, bars) if self.inverse_vol or self.target_vol else None
        scored = active = ~np.isnan(candidates).all(axis=1)
        for estimate in (volatility, neutrality.betas if neutrality else None):
            if estimate is not None:
                candidates[np.isnan(estimate)] = np.nan
                active = ~np.isnan(candidates).all(axis=1)
        waiting = np.flatnonzero(scored & ~active).tolist()
        fallbacks = [(row, TOO_LITTLE_HISTORY) for row in waiting]

        if neutrality is not None and kind == "sector":
            weights = np.empty(candidates.shape)
            for rows, columns, _ in neutrality.cells():
                weights[rows, columns] = self._allocate(candidates[rows, columns])
            fallbacks += neutrality.lone_sectors(candidates)
            if NO_SECTOR in neutrality.names:
                words = "Names without a sector count as one more sector."
                fallbacks += [(row, words) for row in np.flatnonzero(active).tolist()]
        else:
            weights = self._allocate(candidates)
        if volatility is not None and self.inverse_vol:
            weights = np.nan_to_num(weights / volatility, copy=False)

        cap = float(self.max_weight or np.inf)
        if neutrality is None:
            cap_rows(weights, cap, float(self.gross))
        else:
            fallbacks += neutrality.impose(weights, cap, float(self.gross))
        if self.max_weight is not None:
            fallbacks += self._short_of_gross(weights)
        decisions = Decisions(bars, weights, active)
        decisions.fall_back(fallbacks)
        return Proposal(decisions, cap, neutrality)

    def _volatility(self, panel: Panel, bars: np.ndarray) -> np.ndarray:
        formula = f"ts_std(returns, {self.window}, min_periods={least_history(self.window)})"
        volatility = rows_at(score_array(formula, panel), bars)
        return np.where(volatility > 1e-12, volatility, np.nan)  # a stale price would take the whole book

    def _short_of_gross(self, weights: np.ndarray) -> list[tuple[int, str]]:
        gross = np.abs(weights).sum(axis=1)
        rows = np.flatnonzero((gross > 0) & (gross < self.gross * (1 - 1e-9))).tolist()
        return [
            (row, f"Too few names for the position cap, so gross exposure is lower: {gross[row]:.3g}.") for row in rows
        ]


@forgetful
@dataclass(frozen=True, repr=False)
class TopK(_Allocation):
    """Equal weights in the `k` best names, or in all that have a score if they are fewer.

    Names tied at the cut-off share its weight, and constant scores go flat.

    Args:
        gross: sum of the weights' sizes. With `target_vol` it is the ceiling.
        max_weight: cap on each position. What it cuts off goes to the other names.
        inverse_vol: size each name by the inverse of its trailing volatility.
        target_vol, band, max_turnover, window: see docs/guide/portfolios.md.
    """

    k: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("k", self.k, at_least=1, whole=True)

    def _allocate(self, scores: np.ndarray) -> np.ndarray:
        counts = _counts(scores)
        return _slots(scores, np.minimum(counts, self.k), np.zeros_like(counts))


@forgetful
@dataclass(frozen=True, repr=False)
class LongShort(_Allocation):
    """Long the best `quantile` of the scored names, and short the worst. It takes the options of `TopK` too.

    The count per side is rounded down, to at least one. Names tied at a cut-off share its weight, and constant scores
    go flat.

    Args:
        neutral: what nets to exactly zero, caps included. "dollar": the legs. "sector": each sector, within which the
            names are then picked. "beta": the legs' trailing betas to the equal-weighted market.
    """

    quantile: float = 0.2
    neutral: str = field(default="dollar", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("quantile", self.quantile, above=0, at_most=0.5)

    def _neutral_to(self) -> str:
        return self.neutral or "dollar"

    def _allocate(self, scores: np.ndarray) -> np.ndarray:
        counts = _counts(scores)
        per_side = np.maximum((counts * self.quantile + 1e-9).astype(counts.dtype), 1) * (counts > 1)
        return _slots(scores, per_side, per_side)


@forgetful
@dataclass(frozen=True, kw_only=True, repr=False)
class Proportional(_Allocation):
    """Weights in proportion to the scores, so a negative score is a short. It takes the options of `TopK` too.

    Args:
        neutral: as in `LongShort`. The scores are then measured from their mean, within each sector for "sector".
    """

    neutral: str | None = None

    def _neutral_to(self) -> str | None:
        return self.neutral

    def _allocate(self, scores: np.ndarray) -> np.ndarray:
        if self.neutral is not None:
            # From the lowest score first, so that equal scores give exactly zero.
            scores = scores - np.fmin.reduce(scores, axis=1, keepdims=True)
            scores -= np.nansum(scores, axis=1, keepdims=True) / np.maximum(_counts(scores), 1)[:, None]
        return np.nan_to_num(scores)


@forgetful
@dataclass(frozen=True, repr=False)
class AsWeights(RestrainedRule):
    """The scores are the weights, as in timing one asset: 1 is fully long, 0 is cash and -1 is fully short.

    It takes `target_vol`, `band`, `max_turnover` and `window`: see docs/guide/portfolios.md.
    """

    def propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        return Proposal(given_weights(rows_at(scores, bars), panel, bars))


@dataclass(frozen=True, repr=False)
class FixedWeights(Rule):
    """The same weights at every decision, from the first bar by which each name has had a price."""

    weights: Mapping[str, float]

    def __post_init__(self) -> None:
        if not self.weights:
            raise InputError('Fixed weights name at least one symbol, as in {"SPY": 0.6, "TLT": 0.4}.')
        for symbol, weight in self.weights.items():
            check_number(f"The weight of {symbol}", weight)
        if (gross := sum(map(abs, self.weights.values()))) > _MOST_GROSS:
            raise InputError(f"These weights hold {gross:g} times the account. They are fractions: 0.6 for 60%.")
        object.__setattr__(self, "weights", {str(symbol): float(weight) for symbol, weight in self.weights.items()})

    def __hash__(self) -> int:
        return hash(frozenset(self.weights.items()))

    def decisions(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        weights = aligned_weights(self.weights, panel, "The dict of weights")
        assert weights is not None
        named = np.flatnonzero(weights)
        started = np.logical_or.accumulate(listed(panel)[:, named])[bars]
        decisions = Decisions(bars, np.tile(weights, (len(bars), 1)), started.all(axis=1))
        if len(bars) and not decisions.active[0]:
            decisions.fall_back([(0, f"Waiting for the first price of: {listing(panel.symbols[named[~started[0]]])}.")])
        return decisions


def _counts(scores: np.ndarray) -> np.ndarray:
    return np.count_nonzero(scores == scores, axis=1)


def _slots(scores: np.ndarray, longs: np.ndarray, shorts: np.ndarray) -> np.ndarray:
    scores, slots = readonly(scores), np.empty(scores.shape)
    fill_slots(scores, np.sort(scores, axis=1), longs, shorts, slots)
    return slots


@forgetful
@dataclass(frozen=True, repr=False)
class TopkDropout(Rule):
    """Hold `k` names, and at each decision swap at most the `n` worst for better ones. The others are not traded.

    Purchases split `invest` of the cash, sale proceeds included, equally. A held name without a score ranks last,
    unless it has no price either: it then waits, so that it cannot use up the day's sales. A tie goes to the name
    already held, then to the first symbol alphabetically. Constant scores go flat.
    """

    k: int = 50
    n: int = 5
    invest: float = 0.95

    def __post_init__(self) -> None:
        check_number("k", self.k, at_least=1, whole=True)
        check_number("n", self.n, at_least=1, at_most=self.k, whole=True)
        check_number("invest", self.invest, above=0, at_most=1)

    def decisions(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        candidates, is_listed = candidate_scores(scores, panel, bars), listed(panel)
        alphabetical = np.argsort(panel.symbols.argsort())

        def step(row: int, account: AccountView) -> np.ndarray:
            return self._step(candidates[row], account.weights, is_listed[bars[row]], alphabetical)

        return Decisions.stepwise(bars, ~np.isnan(candidates).all(axis=1), len(panel.symbols), step)

    def _step(self, scores: np.ndarray, holdings: np.ndarray, priced: np.ndarray, tie_order: np.ndarray) -> np.ndarray:
        scored, held = ~np.isnan(scores), holdings != 0
        if scored.sum() > 1 and np.ptp(scores[scored]) == 0:
            return np.zeros(len(scores))
        best_first = np.lexsort((tie_order, ~held, -scores))
        vacancies = self.k - held.sum()
        newcomers = best_first[(scored & ~held)[best_first]][: max(self.n + vacancies, 0)]

        in_contest = held & priced
        in_contest[newcomers] = True
        contest = best_first[in_contest[best_first]]
        # With few newcomers the bottom n reach into the top k, which are worth keeping.
        safe = min(self.k - (held & ~priced).sum(), scored[contest].sum())
        losers = contest[max(len(contest) - self.n, safe, 0) :]
        sold = losers[held[losers]]
        bought = newcomers[: max(len(sold) + vacancies, 0)]

        targets = holdings.copy()
        targets[sold] = 0.0
        if len(bought):
            targets[bought] = self.invest * max(1.0 - targets.sum(), 0.0) / len(bought)
        return targets
