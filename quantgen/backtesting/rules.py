"""Rules that size a whole book from one bar's scores."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from quantgen.backtesting.decisions import Decisions, Rule, candidate_scores, given_weights, rows_at
from quantgen.data import Panel
from quantgen.errors import check_number
from quantgen.kernels.jit import readonly
from quantgen.kernels.selection import fill_slots


@dataclass(frozen=True, kw_only=True)
class _Allocation(Rule):
    gross: float = 1.0

    def __post_init__(self) -> None:
        check_number("gross", self.gross, above=0)

    @abstractmethod
    def _allocate(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Weights of gross exposure 1, or 0, from rows that hold `counts` scores each."""

    def _decide(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        candidates = candidate_scores(scores, panel, bars)
        counts = np.count_nonzero(candidates == candidates, axis=1)
        weights = self._allocate(candidates, counts)
        weights *= self.gross
        return Decisions(bars, weights, counts > 0)


@dataclass(frozen=True)
class TopK(_Allocation):
    """Equal weights in the `k` best names, or in all that have a score if they are fewer.

    Names tied at the cut-off share its weight, and constant scores go flat.
    """

    k: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("k", self.k, at_least=1, whole=True)

    def _allocate(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _unit_gross(_slots(scores, np.minimum(counts, self.k), np.zeros_like(counts)))


@dataclass(frozen=True)
class LongShort(_Allocation):
    """Long the best `quantile` of the scored names and short the worst, with half the gross exposure on each side.

    The count per side is rounded down, to at least one. Names tied at a cut-off share its weight, and constant scores
    go flat.
    """

    quantile: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("quantile", self.quantile, above=0, at_most=0.5)

    def _allocate(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        per_side = np.maximum((counts * self.quantile + 1e-9).astype(counts.dtype), 1) * (counts > 1)
        return _unit_gross(_slots(scores, per_side, per_side))


@dataclass(frozen=True)
class Proportional(_Allocation):
    """Weights in proportion to the scores, so a negative score is a short. Demean the scores for a neutral book."""

    def _allocate(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _unit_gross(np.nan_to_num(scores, copy=False))


@dataclass(frozen=True)
class AsWeights(Rule):
    """The scores are the weights, as in timing one asset: 1 is fully long, 0 is cash and -1 is fully short."""

    def _decide(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        return given_weights(rows_at(scores, bars), panel, bars)


def _slots(scores: np.ndarray, longs: np.ndarray, shorts: np.ndarray) -> np.ndarray:
    slots = np.empty(scores.shape)
    fill_slots(readonly(scores), np.sort(scores, axis=1), longs, shorts, slots)
    return slots


def _unit_gross(weights: np.ndarray) -> np.ndarray:
    gross = np.abs(weights).sum(axis=1, keepdims=True)
    weights /= np.where(gross > 0, gross, 1.0)
    return weights
