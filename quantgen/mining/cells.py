"""The cells on which a candidate can earn anything, and scores on them at one byte each."""

import numpy as np

from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.mining.kernels import pack_ranks
from quantgen.models.labels import z_scores

_MOST_DEVIATIONS = 4


class Cells:
    """The cells that have both a label, which a fill at a price limit or in a halt has not, and a score of the base's.

    Scores on them are int8 arrays in the order of dates and then symbols, about 0 on each date, and 0 where missing.

    Args:
        labels, base: dates x symbols.

    Attributes:
        wanted: true for these cells.
        starts: where each date's cells begin, and then their number.
    """

    def __init__(self, labels: np.ndarray, base: np.ndarray) -> None:
        self.wanted = np.ascontiguousarray(np.isfinite(labels) & np.isfinite(base))
        self.starts = np.append(0, np.cumsum(self.wanted.sum(axis=1)))
        self.label = self.ranked(np.where(self.wanted, labels, np.nan))
        self.base = in_bytes(z_scores(np.where(self.wanted, base, np.nan))[self.wanted])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def ranked(self, scores: np.ndarray) -> np.ndarray:
        """The ranks of scores of dates x symbols."""
        return packed(doubled_ranks(np.ascontiguousarray(scores, np.float64)), self.wanted)

    def periods(self, count: int) -> np.ndarray:
        """The bounds of up to so many runs of dates, with about as many cells each."""
        return np.unique(self.starts[np.searchsorted(self.starts, np.linspace(0, len(self), count + 1))])


def packed(ranks: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The `wanted` cells of `doubled_ranks`."""
    out = np.empty(np.count_nonzero(wanted) + 1, np.int8)
    pack_ranks(out, ranks, wanted)
    return out[:-1]


def in_bytes(standard: np.ndarray) -> np.ndarray:
    """Values with a deviation of about 1 as int8."""
    return np.rint(np.clip(standard, -_MOST_DEVIATIONS, _MOST_DEVIATIONS) * (126 / _MOST_DEVIATIONS)).astype(np.int8)
