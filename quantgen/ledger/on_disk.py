"""The same books over a panel on disk: they go through it a block of bars at a time, with one account throughout."""

from typing import Any

import numpy as np

from quantgen.core.scratch import Scratch
from quantgen.data.on_disk import blocks_of, by_rows
from quantgen.ledger.books import Books
from quantgen.ledger.kernels import state
from quantgen.ledger.kernels.state import Plan
from quantgen.ledger.result import Run
from quantgen.ledger.view import whole_where_near


class BooksInBlocks(Books):
    """The pauses change nothing. They let go of the bars that have been passed."""

    def __init__(self, scratch: Scratch, *parts: Any) -> None:
        super().__init__(*parts)
        self._scratch, self._is_plain = scratch, True

    def make_room(self, *, fills: int, blocked: int) -> None:
        shapes = {"fills": (fills, self.fill_width), "blocked": (blocked, len(state.BLOCKED_COLUMNS))}
        shapes |= dict.fromkeys(("values", "prices", "shares"), self.tape.close.shape)
        self.records = self.records._replace(**{name: self._scratch.zeros(shape) for name, shape in shapes.items()})

    def advance(self, stop: int, plan: Plan) -> None:
        self._is_plain &= self.step >= stop  # a run that has left the fast path never goes back to it
        for steps in self._scratch.blocks(self.step, stop, max(len(self.account.units) // 2, 1)):
            super().advance(steps.stop, plan)

    def finish(self, bars: slice, plan: Plan) -> None:
        self._is_plain &= self.step == 2 * bars.start
        for rows in self._scratch.blocks(bars.start, bars.stop, len(self.account.units)):
            if self._is_plain:
                super().finish(rows, plan)
        self.advance(2 * bars.stop, plan)


class RunOnDisk(Run):
    """Its tables of bars x symbols are made in blocks too, and kept in files."""

    @property
    def weights(self) -> np.ndarray:
        values, equity = self.values, self.solvent_equity[:, None]
        return by_rows(self.panel, len(values), lambda rows: values[rows] / equity[rows])

    def shares(self, bars: int | slice) -> np.ndarray:
        if not isinstance(bars, slice) or self.terms.lot < 1:
            return super().shares(bars)
        shares = self.details.shares[bars]
        return by_rows(self.panel, len(shares), lambda rows: whole_where_near(shares[rows]))

    @property
    def borrow_paid(self) -> np.ndarray:
        paid, nights, values = np.zeros(len(self.account.units)), self.tape.nights[self.bars][1:], self.values[:-1]
        for rows in blocks_of(self.panel) if len(self.terms.borrow) else ():
            paid -= nights[rows] @ np.minimum(values[rows], 0) * self.terms.borrow
        return paid
