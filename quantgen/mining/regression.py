"""The regression of the label on the base and the pool, which says what each alpha adds to all the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantgen.mining.cells import in_bytes
from quantgen.mining.kernels import span_products

_JITTER = 1e-6  # so that a copy, or a constant, leaves a matrix that can be inverted


class Partials(NamedTuple):
    """For each of a regression's signals, given all the others.

    Attributes:
        gain: the correlation of the label with the part of it that they leave unexplained.
        by_period: periods x signals, the same in each period.
        own: the share of its variance that they leave unexplained.
        weight: its coefficient, with every signal and the label at variance 1.
    """

    gain: np.ndarray
    by_period: np.ndarray
    own: np.ndarray
    weight: np.ndarray


def partials(products: np.ndarray) -> Partials:
    """From sums of products, periods x (1 + signals) x (1 + signals), with the label first."""
    sizes = np.sqrt(np.maximum(products.sum(axis=0).diagonal(), 1))
    periods = products / np.outer(sizes, sizes)
    total = periods.sum(axis=0)
    inverse = np.linalg.inv(total[1:, 1:] + _JITTER * np.eye(len(total) - 1))
    weight, own = inverse @ total[1:, 0], 1 / inverse.diagonal()
    unexplained = (periods[:, 1:, 0] - periods[:, 1:, 1:] @ weight) @ inverse
    variances = np.einsum("pij,ij->pj", periods[:, 1:, 1:] @ inverse, inverse)
    by_period = (unexplained * own + weight * own**2 * variances) / np.sqrt(own) / periods[:, :1, 0]
    return Partials(weight * np.sqrt(own), by_period, own, weight)


class Regression:
    """Least squares of a label on signals that come and go. All are scores on the same `Cells`.

    Args:
        periods: the bounds of the runs of cells whose sums are kept apart.

    Attributes:
        products: as `partials` takes them.
    """

    def __init__(self, label: np.ndarray, signals: Sequence[np.ndarray], periods: np.ndarray) -> None:
        self.periods, self.products = periods, np.empty((len(periods) - 1, 0, 0))
        self._rows: list[np.ndarray] = []
        for row in (label, *signals):
            self.add(row)

    def add(self, signal: np.ndarray) -> None:
        """Put a signal last."""
        self._rows.append(signal)
        earlier, size = self.products, len(self._rows)
        self.products = np.empty((len(earlier), size, size))
        self.products[:, :-1, :-1] = earlier
        sums = np.column_stack([span_products(row, signal, self.periods) for row in self._rows])
        self.products[:, -1] = self.products[:, :, -1] = sums

    def remove(self, position: int) -> None:
        """Take out the signal at this position, counted from 0."""
        del self._rows[position + 1]
        self.products = without(self.products, position)

    def signal(self, position: int) -> np.ndarray:
        """The scores at this position."""
        return self._rows[position + 1]

    def coefficients(self) -> np.ndarray:
        """What each signal's bytes are multiplied by to predict the label at variance 1."""
        deviations = np.sqrt(np.maximum(self.products.sum(axis=0).diagonal()[1:], 1) / self.periods[-1])
        return partials(self.products).weight / deviations

    def residual(self, cells: slice | np.ndarray) -> np.ndarray:
        """What the signals leave of the label on these cells, as scores."""
        label, *signals = (row[cells] for row in self._rows)
        left = label / np.float32(np.sqrt(self.products[:, 0, 0].sum() / self.periods[-1]))
        for coefficient, signal in zip(self.coefficients(), signals, strict=True):
            left -= np.float32(coefficient) * signal
        return in_bytes(left)


def without(products: np.ndarray, position: int) -> np.ndarray:
    """Sums of products less those of one signal."""
    return np.delete(np.delete(products, position + 1, axis=1), position + 1, axis=2)
