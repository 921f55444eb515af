"""A symbol's own bars: those on which it has a close. Operators along time count no others.

Their kernels know nothing of this, since they run on *packed* arrays. There a symbol's own bars follow one another
from the row of its first, and the rows of its gaps come after its last. Packing only reorders each column, so
arithmetic gives the same in either order, and a chain of steps is packed once. A first bar stays on its row, so a
late listing or a delisting needs no packing, and a later gap changes no earlier rounding.
"""

from functools import cached_property

import numpy as np

from quantgen.alpha.kernels import own_bars as kernels
from quantgen.core.jit import readonly
from quantgen.data import Panel

_LEAD = 96  # rows: more than most symbols miss, and few enough to stay in the cache


class OwnBars:
    """The own bars of closes, dates x symbols, of which some are missing.

    Attributes:
        firsts, stops: the rows that each symbol's own bars span once they are packed.
        gapped: the columns that packing changes.
    """

    def __init__(self, close: np.ndarray) -> None:
        self.close = readonly(close)
        self.firsts, lasts, counts = (np.empty(close.shape[1], np.int64) for _ in range(3))
        kernels.spans(self.close, self.firsts, lasts, counts)
        self.stops = self.firsts + counts
        self.gapped = np.flatnonzero(self.stops <= lasts).astype(np.uint32)
        self._blank_fields = {"close": True}

    @cached_property
    def own(self) -> np.ndarray:
        """True on own bars."""
        return ~np.isnan(self.close)

    def is_blank(self, name: str, values: np.ndarray) -> bool:
        """Whether this field has no value but on own bars."""
        if name not in self._blank_fields:
            self._blank_fields[name] = bool((np.isnan(values) | self.own).all())
        return self._blank_fields[name]

    def pack(self, out: np.ndarray, values: np.ndarray) -> None:
        """Fill `out` with `values`, packed."""
        kernels.reorder(out, readonly(values), self.gapped, self._orders[0], _LEAD)

    def unpack(self, out: np.ndarray, values: np.ndarray) -> None:
        """Fill `out` with packed `values`, by date."""
        kernels.reorder(out, readonly(values), self.gapped, self._orders[1], 0)

    def keep(self, out: np.ndarray, values: np.ndarray) -> None:
        """Fill `out` with packed `values` on own bars, and NaN on the others."""
        np.copyto(out, values)
        np.copyto(out, np.nan, where=self._outside)

    def places(self) -> np.ndarray:
        """The row that each cell is packed to."""
        places = np.repeat(np.arange(len(self.close), dtype=np.int32)[:, None], self.close.shape[1], axis=1)
        places[:, self.gapped] = self._orders[1]
        return readonly(places)

    def carry(self, values: np.ndarray, limit: int) -> None:
        """Fill what is missing on up to `limit` bars after an own bar, and before the next, with that bar's value."""
        cells, ages = self._gaps
        flat = values.reshape(-1)
        filled = (ages <= limit) & np.isnan(flat[cells])
        flat[cells[filled]] = flat[(cells - ages * values.shape[1])[filled]]

    def before(self, row: int, bars: int, stop: int) -> int:
        """A row from which every symbol that trades between `row` and `stop` has `bars` own bars before `row`."""
        return max(0, min(row - bars, kernels.reach_back(self.close, self.gapped, self.firsts, row, stop, bars)))

    @cached_property
    def _orders(self) -> np.ndarray:
        columns, orders = self.gapped, np.empty((2, len(self.close), len(self.gapped)), np.uint32)
        kernels.packing(self.close, columns, self.firsts[columns], self.stops[columns], *orders)
        return orders

    @cached_property
    def _outside(self) -> np.ndarray:
        rows = np.arange(len(self.close))[:, None]
        return (rows < self.firsts) | (rows >= self.stops)

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat positions of the missing bars that follow an own one, and by how many rows."""
        rows = np.arange(len(self.close), dtype=np.int32)[:, None]
        latest = np.maximum.accumulate(np.where(self.own, rows, -1))
        cells = np.flatnonzero(~self.own & (latest >= 0))
        return cells, cells // self.close.shape[1] - latest.reshape(-1)[cells]


def own_bars(panel: Panel) -> OwnBars | None:
    """The panel's own bars, or None where every symbol has every bar."""
    if "own bars" not in panel.memo:
        panel.memo["own bars"] = own_bars_in(panel.array("close"))
    return panel.memo["own bars"]


def own_bars_in(close: np.ndarray) -> OwnBars | None:
    """The same, from closes of dates x symbols."""
    return OwnBars(close) if np.isnan(close.min()) else None
