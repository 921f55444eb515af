"""Caps and neutrality, applied to rows of weights."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.alpha.signals import score_array
from quantgen.backtesting.decisions import rows_at
from quantgen.data import Panel
from quantgen.errors import DataError, listing
from quantgen.kernels.jit import readonly
from quantgen.kernels.weights import balance_betas, balance_groups

NO_SECTOR = "(no sector)"


@dataclass(frozen=True)
class Neutrality:
    """What must net to zero: the weights of each group, or the weights times `betas` (one row per decision)."""

    groups: np.ndarray
    names: pd.Index
    betas: np.ndarray | None = None

    @classmethod
    def of(cls, kind: str, panel: Panel, bars: np.ndarray, window: int) -> "Neutrality":
        """`kind` is "dollar", "sector" or "beta"."""
        if kind == "sector":
            if panel.sectors is None:
                raise DataError("neutral='sector' needs sectors. Pass them as qg.load(..., sectors=).")
            return cls(*pd.factorize(sectors_of(panel), sort=True))
        beta = f"ts_beta(returns, cs_mean(returns), {window}, min_periods={least_history(window)})"
        betas = rows_at(score_array(beta, panel), bars) if kind == "beta" else None
        return cls(np.zeros(len(panel.symbols), np.intp), pd.Index(["all"]), betas)

    def columns(self) -> list[np.ndarray]:
        """The columns of each group."""
        return [np.flatnonzero(self.groups == group) for group in range(len(self.names))]

    def loadings(self, row: int) -> np.ndarray:
        """What a unit of each name adds to its group's net."""
        return np.ones(len(self.groups)) if self.betas is None else np.nan_to_num(self.betas[row])

    def nets(self, weights: np.ndarray, row: int) -> np.ndarray:
        """Each group's net."""
        return np.bincount(self.groups, weights * self.loadings(row), len(self.names))

    def impose(self, weights: np.ndarray, cap: float, gross: float) -> list[tuple[int, str]]:
        """Make each row neutral, in place and within the cap. Returns the fallbacks taken, by row."""
        order = np.argsort(self.groups, kind="stable")
        starts = np.searchsorted(self.groups[order], np.arange(len(self.names) + 1))
        if self.betas is None:
            balance_groups(weights, order, starts, cap, gross)
            return []
        pending = weights.any(axis=1) & ~balance_betas(weights, readonly(self.betas), cap, gross)
        rest = weights[pending]
        balance_groups(rest, order, starts, cap, gross)
        weights[pending] = rest
        failed = np.flatnonzero(pending).tolist()
        return [(row, "The legs' betas could not cancel, so the book is only dollar-neutral.") for row in failed]

    def lone_sectors(self, scores: np.ndarray) -> list[tuple[int, str]]:
        """The rows at which a sector has only one scored name."""
        if len(self.names) < 2:
            return []
        lone = np.column_stack([(~np.isnan(scores[:, columns])).sum(axis=1) == 1 for columns in self.columns()])
        words = "A sector with one scored name cannot be neutral, so it is left out"
        return [
            (row, f"{words}: {listing(self.names[lone[row]])}.") for row in np.flatnonzero(lone.any(axis=1)).tolist()
        ]


def sectors_of(panel: Panel) -> pd.Series:
    """Each symbol's sector as text, with one label for all that have none."""
    known = pd.Series(index=panel.symbols, name="sector") if panel.sectors is None else panel.sectors
    return known.astype(object).fillna(NO_SECTOR).map(str)


def least_history(window: int) -> int:
    """Returns that a risk estimate needs, out of its window."""
    return max((window + 1) // 2, 2)
