"""Options that hold a rule back: a volatility target, a no-trade band and a turnover cap."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from quantgen.backtesting.decisions import Decisions, Rule
from quantgen.backtesting.neutrality import Neutrality
from quantgen.data import Panel
from quantgen.errors import check_number
from quantgen.kernels.jit import readonly
from quantgen.kernels.weights import trailing_volatility

TOO_LITTLE_HISTORY = "Too little history to measure risk, so nothing is traded."
# Beyond this, repairing what the band did would distort the traded names more than trading the others costs.
_LARGEST_REPAIR = 0.25


@dataclass(frozen=True)
class Proposal:
    """A rule's own decisions, and the limits that they respect."""

    decisions: Decisions
    cap: float = np.inf
    neutrality: Neutrality | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class RestrainedRule(Rule):
    """A rule with the options below, applied in this order. docs/portfolios.md says how they meet caps and neutrality.

    Args:
        target_vol: scale the book down until its volatility over the last `window` bars is at most this, a year.
        band: leave a position untraded while it is within this weight of its target. Entries and exits always trade.
        max_turnover: trade only part of the way where half the sum of the weight changes would be more than this.
        window: bars behind every estimate of risk. A name needs returns on half of them.
    """

    target_vol: float | None = None
    band: float | None = None
    max_turnover: float | None = None
    window: int = 126

    def __post_init__(self) -> None:
        for name in ("target_vol", "band", "max_turnover"):
            if (value := getattr(self, name)) is not None:
                check_number(name, value, above=0, at_most=None if name == "max_turnover" else 1)
        check_number("window", self.window, at_least=3, whole=True)

    @abstractmethod
    def _propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        """The decisions before these options."""

    def _decide(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        proposal = self._propose(scores, panel, bars)
        own = proposal.decisions
        if own.step is None and self.target_vol is not None:
            own.weights = self._within_volatility(own.weights, panel, np.arange(len(bars)), own)
        if own.step is None and self.band is None and self.max_turnover is None:
            return own

        def step(row: int, holdings: np.ndarray) -> np.ndarray | None:
            targets = np.nan_to_num(own.weights[row]) if own.step is None else own.step(row, holdings)
            if targets is not None and own.step is not None and self.target_vol is not None:
                targets = self._within_volatility(targets[None], panel, np.array([row]), own)[0]
            if targets is None or not own.active[row]:
                return None
            if self.band is not None:
                targets = _outside_band(targets, holdings, self.band, proposal, row)
            if self.max_turnover is not None:
                targets = _within_turnover(targets, holdings, self.max_turnover, proposal, row)
            return targets

        return replace(Decisions.stepwise(bars, own.active, len(panel.symbols), step), fallbacks=own.fallbacks)

    def _within_volatility(self, weights: np.ndarray, panel: Panel, rows: np.ndarray, own: Decisions) -> np.ndarray:
        weights = np.nan_to_num(weights)
        spread = trailing_volatility(readonly(weights), panel.array("returns"), own.bars[rows], self.window)
        unknown = rows[np.isnan(spread) & weights.any(axis=1)]
        own.active[unknown] = False
        own.fall_back((row, TOO_LITTLE_HISTORY) for row in unknown)
        yearly = np.nan_to_num(spread) * np.sqrt(panel.periods_per_year)
        return weights / np.maximum(yearly / self.target_vol, 1.0)[:, None]


def _outside_band(targets: np.ndarray, holdings: np.ndarray, band: float, proposal: Proposal, row: int) -> np.ndarray:
    kept = (np.abs(targets - holdings) <= band) & (targets * holdings > 0) & (np.abs(holdings) <= proposal.cap)
    banded = np.where(kept, holdings, targets)
    if (neutrality := proposal.neutrality) is not None:
        groups, loadings, excess = neutrality.groups, neutrality.loadings(row), neutrality.nets(banded, row)
    else:  # drift alone must not start borrowing
        groups, loadings = np.zeros(len(targets), np.intp), np.ones(len(targets))
        excess = np.array([max(banded.sum() - max(targets.sum(), 1.0), 0.0)])
    # The excess comes out of the traded names that add to it. Shrinking them cannot break a cap.
    heavy = ~kept & (banded * loadings * excess[groups] > 0)
    available = np.bincount(groups, np.where(heavy, np.abs(banded * loadings), 0.0), len(excess))
    excess = np.where(np.abs(excess) > 1e-12, np.abs(excess), 0.0)
    repairable = excess <= _LARGEST_REPAIR * available
    shrink = np.where(heavy, (excess / np.maximum(available, 1e-300))[groups], 0.0)
    return np.where(repairable[groups], banded * (1.0 - np.minimum(shrink, 1.0)), targets)


def _within_turnover(
    targets: np.ndarray, holdings: np.ndarray, most: float, proposal: Proposal, row: int
) -> np.ndarray:
    turnover = 0.5 * np.abs(targets - holdings).sum()
    if turnover <= most:
        return targets
    partial = holdings + (targets - holdings) * (most / turnover)
    broken = {
        "the position cap": np.abs(partial).max() > proposal.cap + 1e-12,
        "neutrality": proposal.neutrality is not None and np.abs(proposal.neutrality.nets(partial, row)).max() > 1e-9,
    }
    proposal.decisions.fall_back(
        (row, f"The turnover cap came first, so drift still breaks {limit}.") for limit in broken if broken[limit]
    )
    return partial
