"""Spending more on what has paid."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

Arm = TypeVar("Arm")

_PRIOR_WINS, _MEMORY = 1.0, 0.85  # the share of a record that outlasts a generation, since what paid gets used up


class Bandit(Generic[Arm]):
    """Thompson sampling of each arm's rate of wins. One that is untried is taken to win as often as all have."""

    def __init__(self, arms: Iterable[Arm], rng: np.random.Generator) -> None:
        self._arms, self._rng = list(arms), rng
        self._places = {arm: place for place, arm in enumerate(self._arms)}
        self._wins, self._tries = np.zeros((2, len(self._arms)))

    def draw(self, count: int) -> list[Arm]:
        """So many arms, with repeats."""
        usual = (self._wins.sum() + 1) / (self._tries.sum() + 2)
        shape, rate = self._wins + _PRIOR_WINS, self._tries + _PRIOR_WINS / usual
        return [self._arms[place] for place in self._rng.gamma(shape, 1 / rate, (count, len(shape))).argmax(axis=1)]

    def learn(self, outcomes: Iterable[tuple[Arm, bool]]) -> None:
        """Take in a generation's tries, and whether each won. Those of other arms are passed over."""
        self._wins *= _MEMORY
        self._tries *= _MEMORY
        for arm, won in outcomes:
            if arm in self._places:
                self._wins[self._places[arm]] += won
                self._tries[self._places[arm]] += 1
