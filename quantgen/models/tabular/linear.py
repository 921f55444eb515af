"""Ridge regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.errors import check_number
from quantgen.models.tabular.examples import Examples
from quantgen.models.tabular.inputs import formula_count
from quantgen.models.tabular.model import Candidate, TabularModel

_PENALTIES = (100.0, 10.0, 1.0, 0.1, 0.01, 0.001)  # on a tie the first, and so the simplest, wins
_ROWS_AT_ONCE = 8192
_BYTES_FOR_FITS = 2**32
_BYTES_PER_FEATURE, _BYTES_PER_CELL = 8, 128  # a float32 as computed and as an example; labels and places


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ridge(TabularModel):
    """A linear model of return ranks: it minimises the mean squared error plus `penalty` x the squared coefficients.

    >>> model = Ridge(horizon=5).fit(panel.until("2018-12-31"))
    >>> scores = model(panel)

    The coefficients are then scaled together to fit the labels best, so that the size of the scores does not jump
    with the penalty from one refit to the next. It also takes `horizon`, `fill`, `features`, `scaling` and `target`:
    see docs/models.md.

    Args:
        penalty: by default the power of ten from 0.001 to 100 with the best validation RankIC.
    """

    penalty: float | None = None

    _CHOICES = ("penalty",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty is not None:
            check_number("penalty", self.penalty, above=0)

    @property
    def coefficients(self) -> pd.Series:
        """The change in score for one unit of each scaled feature. Their sizes are the importances."""
        names = pd.Index(self._state["names"], name="feature")
        return pd.Series(self._state["coefficients"], names, name="coefficient")

    def _fits_at_once(self, cells: int) -> int:
        if (features := formula_count(self.features)) is None:
            return 1
        fitting = _BYTES_FOR_FITS // (cells * (features * _BYTES_PER_FEATURE + _BYTES_PER_CELL))
        return max(min(fitting, parallel.NUMPY_AT_ONCE), 1)

    def _choose(self, train: Examples, weights: np.ndarray, validation: Examples) -> Candidate:
        moments = _moments(train, weights)
        states = [_solve(*moments, penalty) for penalty in (_PENALTIES if self.penalty is None else [self.penalty])]
        candidates = [Candidate(state, validation.rank_ic(_scores(state, validation.features))) for state in states]
        return max(candidates, key=lambda each: each.rank_ic)

    def _retrain(self, examples: Examples, weights: np.ndarray, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return _solve(*_moments(examples, weights), chosen["penalty"])

    def _predict(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _scores(self._state, features)


def _moments(examples: Examples, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted means and covariances of the features and, last, the label."""
    products = np.zeros((examples.features.shape[1] + 2,) * 2)
    for first in range(0, len(examples), _ROWS_AT_ONCE):
        part = examples[first : first + _ROWS_AT_ONCE]
        table = np.column_stack([np.ones(len(part)), part.features, part.labels])
        table *= np.sqrt(weights[first : first + _ROWS_AT_ONCE, None], dtype=np.float64)
        products += table.T @ table
    products /= products[0, 0]
    means = products[0, 1:]
    return means, products[1:, 1:] - np.outer(means, means)


def _solve(means: np.ndarray, covariances: np.ndarray, penalty: float) -> dict[str, Any]:
    coefficients = np.linalg.solve(covariances[:-1, :-1] + penalty * np.eye(len(means) - 1), covariances[:-1, -1])
    if variance := coefficients @ covariances[:-1, :-1] @ coefficients:
        coefficients *= coefficients @ covariances[:-1, -1] / variance
    intercept = float(means[-1] - means[:-1] @ coefficients)
    return {"coefficients": coefficients, "intercept": intercept, "penalty": penalty, "importances": abs(coefficients)}


def _scores(state: Mapping[str, Any], features: np.ndarray) -> np.ndarray:
    # Not BLAS, whose rounding of a row depends on the rows around it.
    return np.einsum("ij,j->i", features, state["coefficients"]) + state["intercept"]
