"""One pass of the kernels, and the pauses that it makes for a rule that needs the account."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numba import typeof
from numba.core.dispatcher import Dispatcher

from quantgen.data import Panel
from quantgen.ledger.costs import Costs
from quantgen.ledger.kernels import state
from quantgen.ledger.kernels.fast_path import advance_plainly
from quantgen.ledger.kernels.loop import advance
from quantgen.ledger.kernels.state import Account, Events, Orders, Plan, Records, StopTerms, Tape, Terms, Watch
from quantgen.ledger.kernels.stops import GROUP_SUMS
from quantgen.ledger.plan import Decisions
from quantgen.ledger.result import fills_table
from quantgen.ledger.stops import StopLevels
from quantgen.ledger.view import AccountView

_MANY_STEPS = 100
NO_RESTING = np.empty((0, state.LIVE + 1))


class Books:
    """It stands before `step`. Step 2t leads up to bar t's close, and 2t + 1 is that."""

    def __init__(
        self,
        tape: Tape,
        terms: Terms,
        step: int,
        account: Account,
        events: Events | None,
        stops: StopTerms | None,
        levels: StopLevels | None,
    ) -> None:
        self.tape, self.terms, self.step, self.account = tape, terms, step, account
        self.events, self.levels, self.watch = events, levels, None
        self.orders = Orders._make(np.zeros((len(Orders._fields), len(account.units))))
        if stops is not None and levels is not None:
            sums = np.empty((stops.groups.max(initial=-1) + 1, GROUP_SUMS))
            self.watch = Watch(terms=stops, sums=sums, **levels._asdict())
        self.ruin = -1  # its bar
        self.fill_width = len(state.FILL_COLUMNS) + (0 if events is None else len(state.FURTHER_FILL_COLUMNS))
        unwritten = np.empty((0, 0))
        self.records = Records(
            journal=np.zeros((len(tape.close), len(state.JOURNAL_COLUMNS))),
            flows=unwritten if events is None else np.zeros((len(tape.close), len(state.FLOW_COLUMNS))),
            counts=np.zeros(state.COUNTS_WIDTH, np.int64),
            fills=unwritten,
            blocked=unwritten,
            values=unwritten,
            prices=unwritten,
            shares=unwritten,
        )

    def make_room(self, *, fills: int, blocked: int) -> None:
        """From here on, write down so many fills and blocked orders, and every position."""
        self.records = self.records._replace(
            fills=np.empty((fills, self.fill_width)),
            blocked=np.empty((blocked, len(state.BLOCKED_COLUMNS))),
            **{name: np.zeros(self.tape.close.shape) for name in ("values", "prices", "shares")},
        )

    def parts(self, plan: Plan) -> tuple:
        """The arguments of the loop, with room for this plan's orders."""
        if self.events is not None and (more := len(plan.orders) - len(self.events.resting)) > 0:
            resting = np.vstack([self.events.resting, np.zeros((more, NO_RESTING.shape[1]))])
            self.events = self.events._replace(resting=resting)
        return self.tape, self.terms, plan, self.account, self.orders, self.events, self.watch, self.records

    def advance(self, stop: int, plan: Plan) -> None:
        """Go on up to this step, unless ruined."""
        if self.ruin < 0 and self.step < stop:
            self.ruin, self.step = advance(self.step, stop, *self.parts(plan)), stop

    def finish(self, bars: slice, plan: Plan) -> None:
        """Go on to the end of these bars, by the fast path for as long as it can."""
        if self.watch is None and self.step == 2 * bars.start:
            self.step = advance_plainly(bars, self.tape, self.terms, plan, self.account, self.orders, self.records)
        self.advance(2 * bars.stop, plan)

    @property
    def resting(self) -> np.ndarray:
        """A row for each order that has been taken up."""
        return NO_RESTING if self.events is None else self.events.resting[: self.events.cursor[0]]

    def open_orders(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of those that are open, and their rows."""
        live = self.resting[: 0 if self.events is None else self.events.cursor[1], state.LIVE].astype(np.intp)
        live = live[self.resting[live, state.STATUS] == state.RESTING]
        return live, self.resting[live]

    def view(self, fills: Callable[[Panel], pd.DataFrame], costs: Costs) -> AccountView:
        """The account for a rule. It follows these books, once it is told the bar."""
        return AccountView(
            account=self.account,
            levels=self.levels,
            close=self.tape.close,
            bar=self.step // 2,
            lag=self.terms.lag,
            whole=self.terms.lot >= 1,
            fills=fills,
            costs=costs,
            resting=self.open_orders,
        )


class Recorder:
    """The fills of a run's latest `span` of steps. Second books follow the first, only as far as they are asked."""

    def __init__(self, books: Books, plan: Plan, counts: np.ndarray) -> None:
        self._books, self.plan, self._counts = books, plan, counts
        self.span, self._fills = (0, 0), np.empty((0, books.fill_width))

    def fills(self, panel: Panel) -> pd.DataFrame:
        (first, stop), books = self.span, self._books
        if books.step < stop:
            books.advance(first, self.plan)
            summary, counts = books.records, books.records.counts
            before, counts[state.FILL_COUNT] = counts[state.FILL_COUNT], 0
            self._fills = np.empty((self._counts[state.FILL_COUNT] - before, books.fill_width))
            books.records = summary._replace(fills=self._fills)
            books.advance(stop, self.plan)
            books.records = summary
            counts[state.FILL_COUNT] += before
        if len(self._fills):
            return fills_table(self._fills, books.terms, panel)
        if "no fills" not in panel.memo:
            panel.memo["no fills"] = fills_table(self._fills, books.terms, panel)
        return panel.memo["no fills"].copy(deep=False)


def take_steps(books: Books, decisions: Decisions, recorder: Recorder, costs: Costs) -> Plan | None:
    """Pause at each decision. Returns the whole plan, or None at the first order if these books cannot work any."""
    view, plan = books.view(recorder.fills, costs), recorder.plan
    # The last step that was taken before ends the span of fills that it saw, even if it held.
    rows = np.flatnonzero(decisions.active | (np.arange(len(decisions.active)) == decisions.steps_taken - 1))
    go, row_at, parts = advance, plan.row, books.parts(plan)
    if len(rows) >= _MANY_STEPS and isinstance(advance, Dispatcher):
        # Numba would look through these tuples' types at each call, which takes ten times as long as a bar.
        go = advance.compile(tuple(map(typeof, (0, 0, *parts))))
    row_at[decisions.bars[rows]] = -1
    # A same-close decision comes before the close's own step.
    pauses = 2 * decisions.bars[rows] + 1 + books.terms.lag
    for row, bar, pause in zip(rows.tolist(), decisions.bars[rows].tolist(), pauses.tolist(), strict=True):
        recorder.span = step, _ = books.step, pause
        if step < pause:
            books.ruin, books.step = go(step, pause, *parts), pause
        if books.ruin >= 0:
            break
        view.bar = bar
        if decisions.take_step(row, view):
            row_at[bar] = row
        if decisions.orders.table is not plan.orders:
            if books.events is None:
                return None
            recorder.plan = plan = plan._replace(orders=decisions.orders.table)
            parts = books.parts(plan)
    return plan


def in_detail(start: Callable[[], Books], bars: slice, plan: Plan, counts: np.ndarray) -> Records:
    """The records of the same run again, with all that its `counts` only counted."""
    books = start()
    books.make_room(fills=counts[state.FILL_COUNT], blocked=counts[state.BLOCKED_COUNT])
    books.finish(bars, plan)
    assert np.array_equal(books.records.counts, counts), "the ledger did not repeat itself"
    return books.records
