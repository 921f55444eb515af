"""The ledger: the one door to the kernels that keep the books."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.data.instruments import applied_actions, exchange_rates, has_instruments, mixes_markets, priced
from quantgen.data.on_disk import disk_of
from quantgen.ledger.account import Opening, Preview
from quantgen.ledger.books import NO_RESTING, Books, Recorder, in_detail, take_steps
from quantgen.ledger.costs import NO_COSTS, Costs
from quantgen.ledger.deposits import deposits_by_bar
from quantgen.ledger.events import day_ends, timetable
from quantgen.ledger.kernels import state
from quantgen.ledger.kernels.state import Account, Events, Plan, StopTerms, Tape, Terms
from quantgen.ledger.kernels.stops import arm_stop, learn_distances, stop_groups
from quantgen.ledger.market import NOTHING, Venue
from quantgen.ledger.on_disk import BooksInBlocks
from quantgen.ledger.plan import Decisions
from quantgen.ledger.result import BLOCK_REASONS, Run
from quantgen.ledger.specs import specs_of
from quantgen.ledger.stops import StopLevels, Stops
from quantgen.ledger.view import whole_where_near

_NO_DAY_ENDS = readonly(np.empty((0, 0), bool))


@dataclass(frozen=True, eq=False)
class Ledger:
    """A venue, and the terms on which it is traded. It keeps no account, so it serves any number of runs and threads.

    Attributes:
        dividends: "reinvest" or "cash". None leaves splits and dividends to the adjusted prices, for shorts too.
        deposits: amounts by date.
        delay: bars by which every fill is later than `fill` says.
        borrows: whether an order may overdraw the cash, as target weights may.
        on_paper: bound by no lots, no margin and no ban on selling, and free. A rule still weighs the costs.
    """

    venue: Venue
    fill: str
    costs: Costs
    stops: Stops | None = None
    _: KW_ONLY
    dividends: str | None = "reinvest"
    deposits: pd.Series | None = None
    delay: int = 0
    borrows: bool = False
    on_paper: bool = False

    @cached_property
    def terms(self) -> Terms:
        terms = self.venue.terms(self.fill, self._charged)
        if self.on_paper:
            terms = terms._replace(no_shorts=False, no_overnight_shorts=False, no_same_day_sales=False)
            terms = terms._replace(lot=0.0, order_sizes=terms.order_sizes[:0])
        return terms._replace(lag=terms.lag + self.delay) if self.delay else terms

    @cached_property
    def tape(self) -> Tape:
        """The venue's bars. A preview needs none of them."""
        return self.venue.tape(self.fill, self._charged)

    def specs(self, bar: int) -> np.ndarray | None:
        """`Account.specs` at this bar's close; None if the symbols are plain shares at one commission."""
        is_plain = not has_instruments(self.venue.panel) and not isinstance(self._charged.bps, Mapping)
        return None if is_plain else self._specs(bar)

    def run(
        self, decisions: Decisions | Plan, capital: float, *, first: int | None = None, opening: Opening | None = None
    ) -> Run:
        """Trade new decisions, or the plan of an earlier run, from bar `first` (by default the venue's) to its last.

        It starts with `capital` in cash, or from an `opening` account of that equity at the first close.
        """
        bars = self.venue.bars if first is None else slice(first, self.venue.bars.stop)
        plan = decisions if isinstance(decisions, Plan) else decisions.plan(len(self.tape.close))
        start = partial(self._start, bars.start, capital, opening, len(plan.orders) > 0)
        books = start()
        if isinstance(decisions, Decisions) and decisions.step:
            whole = take_steps(books, decisions, Recorder(start(), plan, books.records.counts), self.costs)
            if whole is None:  # the steps so far are remembered
                return self.run(decisions, capital, first=first, opening=opening)
            plan = whole
        books.finish(bars, plan)
        return Run(
            panel=self.venue.panel,
            tape=self.tape,
            terms=self.terms,
            capital=capital,
            bars=slice(bars.start, books.ruin + 1) if books.ruin >= 0 else bars,
            plan=plan,
            ruined=books.ruin >= 0,
            account=books.account,
            levels=books.levels,
            resting=books.resting,
            records=books.records,
            repeat=partial(in_detail, start, bars, plan, books.records.counts),
        )

    def first_bar(self, decisions: Decisions, capital: float) -> int | None:
        """The bar of the first decision that does not hold. Nothing is held until then, so no books are kept."""
        if decisions.step is not None:
            books = self._start(self.venue.bars.start, capital, None, False)
            deposits = np.empty(0) if books.events is None else books.events.deposits
            view = books.view(Recorder(books, decisions.plan(len(self.tape.close)), np.empty(0)).fills, self.costs)
            for row in np.flatnonzero(decisions.active).tolist():
                view.bar = bar = int(decisions.bars[row])
                if books.events is not None or len(self.tape.raw_close):
                    view.account = self._opening(capital + deposits[: bar + 1].sum(), bar).account()
                if decisions.take_step(row, view) or decisions.orders.count:
                    return bar
        return int(decisions.bars[decisions.active.argmax()]) if decisions.active.any() else None

    def preview(self, decision: Decisions, opening: Opening, closed: np.ndarray) -> Preview:
        """The orders with which a run would follow one decision, at bar 0, from an account at the venue's last close.

        A unit of the account is one real share. The names that are `closed` do not trade.
        """
        held, width, plan = opening.units, len(opening.units), decision.plan(1)
        tape, levels = self.venue.next_bar(self.costs, opening.prices, closed), StopLevels.unset(width)
        quotes = dict.fromkeys(("open", "high", "low"), tape.close) | {"halts": tape.halts}
        stopped, stop_terms, events = np.zeros(width, bool), None, None
        if opening.levels is not None:
            locked, stopped_bar = opening.levels.locked, opening.levels.stopped_bar
            # A run closes what is left of a stopped position, and keeps the name out.
            stopped = (locked * held > 0) & (locked * plan.weights[0] > 0)
            plan = plan._replace(weights=readonly(np.where(stopped, 0.0, plan.weights)))
            # A signal on the stop's own bar is fresh if it fills later, and here the lag is left out.
            levels = levels._replace(locked=locked.copy(), stopped_bar=stopped_bar - min(self.terms.lag, 1))
            stop_terms = StopTerms(readonly(np.zeros((1, 4, width))), False, False, np.empty(0, np.int64), **quotes)
        if opening.specs is None and len(plan.orders):
            opening = opening._replace(specs=self._specs(-1))
        account = opening.account()
        if account.specs is not None:
            account.specs[state.MAINTENANCE] = 0.0  # a margin call is the broker's to make
            events = self._calm(account.specs, quotes)
        books = Books(tape, self.venue.next_terms(self.terms, self.costs), 1, account, events, stop_terms, levels)
        books.make_room(fills=width + len(plan.orders), blocked=2 * width + len(plan.orders))
        books.advance(2, plan)

        records, blocked = books.records, np.zeros(width)
        fills = dict(zip(state.FILL_COLUMNS, records.fills[: records.counts[state.FILL_COUNT]].T, strict=False))
        shares = np.bincount(fills["column"].astype(int), fills["units"], width).astype(float)
        if self.terms.lot >= 1:  # a position closes whole, and its other side opens in lots
            closes = (held + shares) * held < 0
            rounded = np.where(closes, whole_where_near(held + shares) - held, whole_where_near(shares))
            shares = np.where(shares == -held, shares, rounded)
        reasons = np.full(width, "", object)
        for _, column, reason, value, share_value in records.blocked[: records.counts[state.BLOCKED_COUNT]]:
            blocked[int(column)] += value / share_value
            reasons[int(column)] = BLOCK_REASONS[int(reason)]
        return Preview(
            shares=shares,
            costs=float(fills["fee"].sum() + fills["slippage"].sum()),
            blocked=blocked,
            reasons=reasons,
            locked=np.where(stopped, np.sign(held), levels.locked),
            unsettled=books.account.unsettled,
        )

    def stop_levels(
        self, sides: np.ndarray, bars: np.ndarray, prices: np.ndarray, units: np.ndarray, peaks: np.ndarray
    ) -> tuple[StopLevels, np.ndarray]:
        """The stops at the last close, and the first bar that met each, or -1. A level lives on once it is met.

        By symbol, a position opened on one of `sides` (0 for none) at one of `bars` and the ledger's `prices`. A group
        is judged at the last close alone, on its `units` and its earlier `peaks`. A time stop that is due at the next
        bar counts as met at the last.
        """
        assert self._stop_terms is not None
        count, width = self.tape.close.shape
        unfilled = self._stop_terms._replace(halts=readonly(np.full((count, width), state.NO_VOLUME, np.uint8)))
        plan = Decisions.none(width).plan(count)
        account, levels, events = self._opening(0.0, -1).account(), StopLevels.unset(width), None
        if account.specs is not None:
            table, first = timetable(self.venue.panel, actions=False)
            events = self._calm(account.specs, self.venue.ranges)._replace(table=table, first=first, has_margin=False)
        books = Books(self.tape, self.terms, 0, account, events, unfilled, levels)
        assert books.watch is not None
        # A position opened at a close is watched from the next bar.
        start, reached = np.where(sides != 0, np.minimum(bars + self.terms.at_close, count), count), np.full(width, -1)
        for bar in range(start.min(), count + 1):
            for column in np.flatnonzero(start == bar).tolist():
                account.units[column], price = sides[column], prices[column]
                if events is not None and bar < count and not self.terms.at_close:
                    price = _before_rolls(
                        price, column, events.table[events.first[2 * bar] : events.first[2 * bar + 1]]
                    )
                arm_stop(int(bars[column]) - 1, column, price, account, books.watch)
            if bar < count:  # up to its close only: there the account would be valued, and no stop acts
                books.step = 2 * bar
                books.advance(2 * bar + 1, plan)
                reached[(reached < 0) & (levels.unfinished != 0)] = bar
        learn_distances(count - 1, books.watch)
        held = (sides != 0) & (bars < count)
        if unfilled.timed:
            levels.age[:] = (priced(self.venue.panel) & (np.arange(count)[:, None] >= bars)).sum(axis=0)
            limit = levels.distances[state.BARS]
            due = held & (reached < 0) & (levels.age >= limit) & (limit > 0)
            levels.locked[due], levels.stopped_bar[due], reached[due] = sides[due], count, count - 1
        if len(unfilled.groups):
            account.units[:], levels.peak[:] = np.where(held, units, 0.0), peaks
            account.price[:] = np.nan_to_num(pd.DataFrame(self.tape.close).ffill().to_numpy()[-1])
            stop_groups(count - 1, account, books.watch)
            due = (reached < 0) & (levels.unfinished != 0)
            levels.stopped_bar[due], reached[due] = count, count - 1
        return levels, reached

    @property
    def _charged(self) -> Costs:
        return NO_COSTS if self.on_paper else self.costs

    @cached_property
    def _stop_terms(self) -> StopTerms | None:
        return None if self.stops is None else self.venue.stop_terms(self.stops)

    @cached_property
    def _is_eventful(self) -> bool:
        """Whether anything but rebalances and stops can befall the account."""
        panel = self.venue.panel
        if self.deposits is not None or (self.stops and self.stops.end_of_day) or self.specs(0) is not None:
            return True
        has_actions = self.dividends is not None and len(self.tape.raw_close) and len(applied_actions(panel))
        return bool(has_actions) or mixes_markets(panel)

    def _specs(self, bar: int) -> np.ndarray:
        specs = specs_of(self.venue.panel, self._charged, bar, margin=not self.on_paper)
        specs[state.PAYS] *= self.dividends is not None
        return specs

    def _opening(self, cash: float, bar: int) -> Opening:
        nothing = np.zeros(len(self.venue.panel.symbols))
        scale = self.tape.raw_close[bar] / self.tape.close[bar] if len(self.tape.raw_close) else nothing + 1
        return Opening(cash, nothing, nothing, np.where(scale > 0, scale, 1.0), specs=self.specs(bar))

    def _start(self, first: int, capital: float, opening: Opening | None, has_orders: bool) -> Books:
        width, events = self.tape.close.shape[1], None
        specs = self._specs(first) if has_orders or self._is_eventful else None
        if opening is None:
            levels = None if self.stops is None else StopLevels.unset(width)
            account = Account(
                cash=np.array([capital], float),
                equity=np.array([capital], float),
                units=np.zeros(width),
                price=np.zeros(width),
                scale=np.ones(width),
                unsettled=np.zeros(width, bool),
                specs=specs,
            )
        else:
            levels = None if opening.levels is None else StopLevels._make(map(np.copy, opening.levels))
            if levels is not None:
                levels.age[:] -= priced(self.venue.panel)[first]  # that close is gone through again
            account = opening._replace(specs=specs).account()
        if account.specs is not None:
            events = self._events(account.specs, first, opening is None)
        parts = self.tape, self.terms, 2 * first + (opening is not None), account, events, self._stop_terms, levels
        return BooksInBlocks(disk.scratch, *parts) if (disk := disk_of(self.venue.panel)) else Books(*parts)

    def _events(self, specs: np.ndarray, first: int, is_new: bool) -> Events:
        panel = self.venue.panel
        table, starts = timetable(panel, actions=self.dividends is not None)
        deposits = np.empty(0) if self.deposits is None else deposits_by_bar(self.deposits, panel, self.venue.bars)
        deposits[first : first + 1] = deposits[: first + 1].sum() * is_new  # those of the warm-up
        deposits[:first] = 0.0
        rates = exchange_rates(panel)
        return self._calm(specs, self.venue.ranges)._replace(
            table=table,
            first=starts,
            rates=NOTHING if rates is None else readonly(rates),
            deposits=deposits,
            day_ends=self._day_ends,
            cash_dividends=self.dividends == "cash",
            borrows=self.borrows,
            ranged="high" in panel and "low" in panel,
            waits=mixes_markets(panel),
        )

    @cached_property
    def _day_ends(self) -> np.ndarray:
        return day_ends(self.venue.panel) if self.stops and self.stops.end_of_day else _NO_DAY_ENDS

    @staticmethod
    def _calm(specs: np.ndarray, ranges: dict[str, np.ndarray]) -> Events:
        """Events in which nothing happens."""
        return Events(
            specs=specs,
            table=NOTHING,
            first=np.empty(0, np.intp),
            rates=NOTHING,
            deposits=np.empty(0),
            day_ends=_NO_DAY_ENDS,
            resting=NO_RESTING,
            cursor=np.zeros(2, np.int64),
            cash_dividends=False,
            has_margin=bool(specs[state.MARGIN].any()),
            borrows=False,
            ranged=False,
            waits=False,
            **ranges,
        )


def _before_rolls(price: float, column: int, events: np.ndarray) -> float:
    """A price in the new contract as one in the old, since these events are still to move it."""
    for _, _, old, new, _ in events[(events[:, 0] == state.ROLL) & (events[:, 1] == column)][::-1]:
        price = price * old / new if old > 0 and new > 0 else price + old - new
    return price
