"""Fitness as what a candidate adds, and the pool of those that add most. docs/studies/mining.md has the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantgen.metrics.overfitting import luckiest
from quantgen.mining.candidates import Candidate, Gain
from quantgen.mining.cells import Cells
from quantgen.mining.regression import Partials, Regression, partials

PERIODS = 8
LEAST_OWN = 0.25  # of a member's variance. With less it only works as a difference, which a penalised model cannot use
_ERRORS = 2
_USUAL_MOVE = 0.1  # of a combined signal over one horizon, in deviations of the returns that it predicts


class Standard(NamedTuple):
    """How gains are judged.

    Attributes:
        error: the standard error of a gain if returns were independent.
        friction: the cost of trading over that of a signal's error, as the weight of a quadratic penalty.
    """

    error: float
    friction: float

    @classmethod
    def of(cls, cells: Cells, returns: np.ndarray, horizon: int, cost_bps: float) -> "Standard":
        """`returns` are the labels before they were ranked, dates x symbols."""
        spread = float(np.ma.median(np.ma.masked_array(returns, ~cells.wanted).std(axis=1)))
        return cls(math.sqrt(horizon / len(cells)), cost_bps / 1e4 / (_USUAL_MOVE * spread) if spread > 0 else 0.0)

    def fitness(self, found: Partials, turnovers: Sequence[float]) -> np.ndarray:
        """For the last signals: the size of the gain after `discount`, less two standard errors.

        The error grows as the gain varies from period to period.
        """
        last = slice(len(found.gain) - len(turnovers), None)
        spread = found.by_period[:, last].std(axis=0, ddof=1) / math.sqrt(len(found.by_period))
        return np.abs(found.gain[last]) * self.discount(turnovers) - _ERRORS * np.maximum(spread, self.error)

    def discount(self, turnovers: Sequence[float]) -> np.ndarray:
        """What is left of a gain once a signal that moves so fast is held back for its costs."""
        return 1 / np.sqrt(1 + 2 * self.friction * np.array(turnovers))

    def luck(self, trials: int) -> float:
        """The gain of the luckiest of so many useless candidates, each with either sign."""
        return luckiest(2 * trials, 1.0) * self.error

    def bar(self, trials: int) -> float:
        """The fitness that this would be."""
        return max(self.luck(trials) - _ERRORS * self.error, 0.0)


class RefittedPool:
    """Candidates that each add to the base, the user's other alphas, and each other.

    Args:
        known: scores that stay in the regression, after the base's.
        capacity: the most members.

    Attributes:
        members: in the order of the regression's last signals.
    """

    def __init__(self, cells: Cells, known: Sequence[np.ndarray], standard: Standard, capacity: int) -> None:
        self.regression = Regression(cells.label, [cells.base, *known], cells.periods(PERIODS))
        self.members: list[Candidate] = []
        self.standard, self.fixed, self._capacity = standard, 1 + len(known), capacity
        self._turnovers: list[float] = []
        self._alone = self._explained()

    def offer(self, candidate: Candidate, scores: np.ndarray, turnover: float, trials: int) -> tuple[Gain, bool]:
        """Refit with a candidate, and drop the weakest member until all are fit to stay.

        Returns:
            Its gain as it stayed or left, and whether that cleared the bar for so many `trials`.
        """
        self.regression.add(scores)
        self.members.append(candidate)
        self._turnovers.append(turnover)
        outcome = None
        while self.members:
            found = partials(self.regression.products)
            gains = self._gains(found)
            is_clear = np.array([gain.fitness for gain in gains]) > self.standard.bar(trials)
            unfit = ~is_clear | (found.own[self.fixed :] < LEAST_OWN)
            if self.members[-1] is candidate:
                outcome = gains[-1], bool(is_clear[-1])
            if not unfit.any() and len(self.members) <= self._capacity:
                break
            weakest = min(np.flatnonzero(unfit | ~unfit.any()).tolist(), key=lambda position: gains[position].fitness)
            self.regression.remove(self.fixed + weakest)
            del self.members[weakest], self._turnovers[weakest]
        assert outcome is not None
        return outcome

    def gains(self) -> list[Gain]:
        """What each member adds to all the others."""
        return self._gains(partials(self.regression.products))

    def gain_of(self, scores: np.ndarray) -> tuple[float, bool, float]:
        """For scores that are no candidate: their gain, whether it is steady, and their correlation with the base."""
        self.regression.add(scores)
        found, total = partials(self.regression.products), self.regression.products.sum(axis=0)
        self.regression.remove(self.fixed + len(self.members))
        likeness = total[1, -1] / math.sqrt(max(total[1, 1] * total[-1, -1], 1))
        return float(found.gain[-1]), bool(self.standard.fitness(found, [0.0])[0] > 0), float(likeness)

    @property
    def total_gain(self) -> float:
        """What the members add together."""
        return math.sqrt(max(self._explained() - self._alone, 0.0))

    def _explained(self) -> float:
        total = self.regression.products.sum(axis=0)
        correlations = total[0, 1:] / np.sqrt(np.maximum(total[0, 0] * total.diagonal()[1:], 1))
        return float(partials(self.regression.products).weight @ correlations)

    def _gains(self, found: Partials) -> list[Gain]:
        fitness = self.standard.fitness(found, self._turnovers)
        rows = zip(found.gain[self.fixed :].tolist(), self._turnovers, fitness.tolist(), strict=True)
        return [Gain(abs(gain), turnover, fit, -1 if gain < 0 else 1) for gain, turnover, fit in rows]
