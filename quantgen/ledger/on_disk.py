"""The same books over a panel on disk: they go through it a block of bars at a time, with one account throughout."""

from typing import Any

from quantgen.core.scratch import Scratch
from quantgen.ledger.books import Books
from quantgen.ledger.kernels import state
from quantgen.ledger.kernels.state import Plan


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
