"""One evening's work: score, decide and size, find what is in doubt, and fall back to the exits that are not."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.in_sample import signal_notes
from quantgen.alpha.lookahead import refuse_inputs_lookahead
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.strategy import side_signals
from quantgen.data import Market, Panel
from quantgen.data.instruments import mixes_markets
from quantgen.errors import listing
from quantgen.ledger.costs import NO_COSTS
from quantgen.ledger.market import Venue
from quantgen.ledger.orders import orders_table, rows_of
from quantgen.ledger.plan import REBALANCE, Decisions
from quantgen.ledger.result import Run
from quantgen.ledger.run import Ledger
from quantgen.live import price_checks, targets
from quantgen.live.account import Book
from quantgen.live.account_checks import predates
from quantgen.live.day_folder import Notes, SavedDay, day_before
from quantgen.live.limits import Limits
from quantgen.live.memory import Memory, recall
from quantgen.live.orders import Trades, conditional_orders, size_orders, with_orders
from quantgen.live.paper import in_new_shares
from quantgen.live.price_checks import Reader
from quantgen.live.rolls import Contracts, doubt_half_rolled
from quantgen.live.splits import splits_since
from quantgen.live.statements import Holdings
from quantgen.live.stops import Guard, guard_book
from quantgen.live.targets import Agenda, Decider, Scorer
from quantgen.live.vouching import RULE, Doubt

_FILLED = 0.95  # of an order, from which on it is not tried again


@dataclass(frozen=True, eq=False)
class Work:
    """What a run has worked out.

    Attributes:
        remarks: what the rule said of its decision.
        memories: what the rules keep for the next run, by part.
        resting: the rows of the rule's orders that it keeps, in the shares of the close.
        withheld: the doubts for which `trades` are only exits.
    """

    agenda: Agenda
    scores: list[np.ndarray]
    guard: Guard | None
    trades: Trades
    rebalances: bool
    remarks: list[str]
    decider: Decider
    memories: list[Memory | None]
    resting: np.ndarray
    withheld: tuple[Doubt, ...] = ()


@dataclass(frozen=True, eq=False)
class Rebalance:
    """A strategy and an account at one close.

    Attributes:
        book: the account at that close.
        splits, dividends: those of the trade date, by symbol: new shares for an old one, and cash on a new one.
        resting: the rule's orders that earlier runs left open, in the shares of the close.
        fills: the ledger's own since the last run, as far as the holdings bear them out.
        deposited: whether money was paid in or out since then.
    """

    strategy: Strategy | Blend
    ledger: Ledger
    market: Market
    book: Book
    splits: np.ndarray
    dividends: np.ndarray
    contracts: Contracts | None
    resting: pd.DataFrame
    fills: pd.DataFrame | None
    deposited: bool
    previous: SavedDay | None
    scorer: Scorer
    notes: Notes

    @property
    def panel(self) -> Panel:
        return self.venue.panel

    @property
    def venue(self) -> Venue:
        return self.ledger.venue

    @property
    def fill(self) -> str:
        return self.ledger.fill

    @cached_property
    def overnight(self) -> np.ndarray:
        """What the trade date's splits, dividends and rolls multiply each price by."""
        prices = np.where(self.book.prices == 0, np.nan, self.book.prices)
        rolled = 1.0 if self.contracts is None else np.nan_to_num(self.contracts.prices / prices, nan=1.0)
        return (1 / self.splits - np.nan_to_num(self.dividends / prices)) * rolled

    @property
    def unpriced(self) -> np.ndarray:
        """The names whose contract on the trade date has no known price, so that no level can be set in it."""
        return np.zeros(len(self.splits), bool) if self.contracts is None else self.contracts.unpriced

    def rolls(self, work: Work) -> Contracts | None:
        """The contracts to trade. A name in doubt is not rolled."""
        doubtful = self.panel.symbols.isin([each.subject for each in work.withheld])
        return self.contracts and self.contracts.unrolled(doubtful, self.panel.symbols)

    def barred(self, work: Work) -> np.ndarray:
        """The names in which no limit or stop order is sent."""
        return (
            (self.book.closed != "") | self.unpriced | self.panel.symbols.isin([each.subject for each in work.withheld])
        )

    @cached_property
    def opening(self) -> Book:
        """The account in the trade date's shares and contracts, which are those of the orders."""
        book = self.book if self.contracts is None else dataclasses.replace(self.book, prices=self.contracts.prices)
        book = book.after_splits(self.splits)
        # A bad price can make the account look ruined. Only exits are ordered then, which need no equity.
        return book if book.equity > 0 else dataclasses.replace(book, cash=book.cash - 2 * book.equity + 1)

    def work(self, catch_up: bool) -> Work:
        """Score, decide and size."""
        strategy, venue, book, notes, panel = self.strategy, self.venue, self.book, self.notes, self.panel
        today, has_history = len(panel.dates) - 1, targets.needs_history(strategy)
        agenda = Agenda.of(targets.scheduled_bars(strategy, venue), panel, book, self.previous, catch_up, notes)
        # Only the backtest can tell a first run which names are stopped out. One that starts in cash has none.
        backtests = bool(strategy.stops and self.previous is None and (has_history or book.shares.any()))
        since = 0 if has_history or backtests else today if agenda.bar is None else agenda.bar
        parts = targets.parts_of(strategy)
        memories = recall(parts, self.previous, panel, notes)
        if any(memories) and agenda.bar is not None:
            since = min([since, *agenda.missed])
        if self.scorer.check:
            refuse_inputs_lookahead(side_signals(strategy, strategy.stops), panel)
        with tracing.traced() as sources:
            scores = [self.scorer.scores(part, number, panel, since) for number, part in enumerate(parts, 1)]
        notes.extend(signal_notes([*(part.signal for part in parts), *sources], panel, slice(today, None)))
        if revised := [fold.name[:10] for _, fold in self.scorer.folds if fold.revised]:
            notes.append(f"The data behind the fit of {listing(revised)} has changed. The fit stands until its refit.")

        def backtest() -> Run:
            equity = self.opening.equity
            return self.ledger.run(targets.decisions_from(0, strategy, scores, self.ledger, equity), equity)

        guard = None
        if strategy.stops:
            paper = backtest if backtests else None
            guard = guard_book(Ledger(venue, self.fill, NO_COSTS, strategy.stops), book, self.previous, paper, notes)
        levels, check = guard.levels if guard else None, self.scorer.check
        resting = rows_of(self.resting, panel, panel.dates.searchsorted(self.resting["date"]), self.splits)
        decider = Decider(
            strategy,
            self.ledger,
            agenda,
            self.opening,
            self.splits,
            levels,
            self.previous,
            memories,
            check,
            resting,
            self.fills,
        )
        plan, remarks, memories, resting = decider.decide(scores)
        late = self._late_plan() if plan is None else None
        trades = self._size(plan or late, self.opening, guard)
        trades = with_orders(trades, self._for_trade_date(resting), self.ledger, self.opening)
        return Work(agenda, scores, guard, trades, plan is not None, remarks, decider, memories, resting)

    def conditional(self, work: Work) -> pd.DataFrame:
        """The limit and stop orders to send."""
        return conditional_orders(work.trades.resting, self.ledger, self.opening, work.trades.shares, self.barred(work))

    def _for_trade_date(self, resting: np.ndarray) -> np.ndarray:
        """The rows of orders in the trade date's shares and contracts."""
        if not len(resting):
            return resting
        panel, table = self.panel, in_new_shares(orders_table(resting, self.panel), self.panel, self.splits)
        rolled = np.where(self.book.account.margined, self.overnight, 1.0)[panel.symbols.get_indexer(table["symbol"])]
        table[["limit", "stop"]] *= rolled[:, None]
        return rows_of(table, panel, 0, np.ones(len(panel.symbols)))

    def _late_plan(self) -> Decisions | None:
        """The targets of the names whose market has been shut since they were ordered."""
        previous, panel = self.previous, self.panel
        if previous is None or not mixes_markets(panel):
            return None
        wanted = previous.column("target", panel, np.nan)
        waiting = ~np.isnan(wanted) & np.isnan(panel.array("close")[previous.bar_in(panel) + 1 :]).all(axis=0)
        if not waiting.any():
            return None
        self.notes.append(f"Ordered again, since their market was shut: {listing(panel.symbols[waiting], 20)}.")
        plan = targets.holding(self.opening, np.zeros(len(waiting), bool))
        plan.weights[0, waiting], plan.modes[0, waiting] = wanted[waiting], REBALANCE
        return plan

    def doubts(self, work: Work, holdings: Holdings, limits: Limits, vouched: set[str]) -> Iterator[Doubt]:
        """What would make this work wrong, in the prices that it read and in the rule."""
        panel, book, bar = self.panel, self.book, work.agenda.bar
        names = (book.shares != 0) | ((work.trades.targets != 0) & (book.closed == ""))
        names |= panel.symbols.isin(self.conditional(work)["symbol"] if len(work.trades.resting) else [])
        yield from doubt_half_rolled(book, self.previous, panel, self._stopped(work.guard) != 0)
        readers = []
        if bar is not None:
            yield from targets.doubt_rule(self.strategy, work.scores, self.venue, bar, work.remarks)
            for number, part in enumerate(targets.parts_of(self.strategy), 1):
                readers.append(Reader(self.scorer.signal_in_force(part, number), bar, work.scores[number - 1][bar]))
                holes = price_checks.doubt_holes(panel, readers[-1], book.shares != 0)
                yield from (doubt for doubt in holes if not self._was_suspended(doubt))
        found = price_checks.suspects(panel, self.market, names, limits)
        found = [each for each in found if each.doubt.vouch not in vouched]
        yield from price_checks.in_use(found, panel, self._first_bars(work), readers, names)
        if work.guard is None:
            return
        entries, overdue = work.guard.entries, work.guard.overdue(book)
        stated = book.stated["entry_price"].notna().to_numpy() & (overdue | (entries.bar == len(panel.dates)))
        yield from price_checks.doubt_entries(panel, entries.price, stated, limits.max_jump)
        for column in np.flatnonzero(overdue):
            name, met = panel.symbols[column], panel.dates[work.guard.reached[column]]
            if predates(holdings, met, self.market):
                cause = (
                    f"A stop of {name} was met on {met:%Y-%m-%d}, and {holdings.source} is older, so the broker may "
                    "have closed the position. Export the holdings again."
                )
                yield Doubt(name, f"{met:%Y-%m-%d}", cause)

    def exits_only(self, work: Work, doubts: list[Doubt]) -> Work:
        """The exits of other names that are due whether or not the doubtful names' scores count."""
        book, doubtful = self.opening, self.panel.symbols.isin([doubt.subject for doubt in doubts])
        leaving = np.zeros(len(doubtful), bool)
        if work.rebalances and all(doubt.subject != RULE for doubt in doubts):
            leaving = ~doubtful & (work.trades.targets * book.shares <= 0)
            hidden = [np.where(doubtful, np.nan, each) for each in work.scores]
            if not all(np.isnan(each[work.agenda.bar]).all() for each in hidden):  # or no name was displaced
                plan = work.decider.decide(hidden).plan
                leaving &= plan is not None and plan.weights[0] * book.shares <= 0
        book = dataclasses.replace(book, closed=np.where(doubtful & (book.closed == ""), "in doubt", book.closed))
        trades = self._size(None, book, work.guard, leaving & (book.shares != 0))
        memories = work.decider.memories  # the decision is still owed, and will be made on data that is not in doubt
        exits = orders_table(self._for_trade_date(work.decider.resting), self.panel).assign(reduce_only=True)
        trades = with_orders(trades, rows_of(exits, self.panel, 0, np.ones(len(leaving))), self.ledger, book)
        undecided: dict[str, Any] = {"rebalances": False, "memories": memories, "resting": work.decider.resting}
        return dataclasses.replace(work, trades=trades, withheld=tuple(doubts), **undecided)

    def _size(
        self, plan: Decisions | None, book: Book, guard: Guard | None, leaving: np.ndarray | None = None
    ) -> Trades:
        """The plan's trades. Without one, only the names `leaving` and those whose stop was met are closed."""
        levels, stopped = guard.levels if guard else None, self._stopped(guard)
        if plan is not None:
            return size_orders(plan, self.ledger, book, levels, self._unsettled)
        leaving = np.zeros(len(stopped), bool) if leaving is None else leaving
        if not leaving.any() and not (guard and guard.overdue(book).any()):
            return Trades.none(book, stopped, self._unsettled)
        plan = targets.holding(book, leaving)
        trades = size_orders(plan, self.ledger, book, levels, self._unsettled)
        # Holding frees no stopped name, and settles no order.
        return dataclasses.replace(trades, locked=stopped, unsettled=self._unsettled)

    def _stopped(self, guard: Guard | None) -> np.ndarray:
        return guard.levels.locked if guard else np.zeros(len(self.book.shares))

    def _was_suspended(self, gap: Doubt) -> bool:
        """Whether the run of a name's missing bar saw the gap, and let it pass."""
        following = self.market.next_session(pd.Timestamp(gap.date))
        day = self.previous and day_before(self.previous.folder.parent, following)
        if day is None or day.manifest["asof"] != gap.date:
            return False
        is_unscored = day.snapshot.filter(like="score_").reindex([gap.subject]).isna().any(axis=None)
        return bool(is_unscored) and all(each["subject"] != gap.subject for each in day.withheld)

    def _first_bars(self, work: Work) -> np.ndarray:
        """By symbol, the first bar that counts whatever the scores read: it is new, or the rule or a stop reads it."""
        panel, previous = self.panel, self.previous
        first = len(panel.dates) - 1
        if previous is not None:
            unsettled = panel.dates.searchsorted([doubt["date"] for doubt in previous.withheld])
            first = min(first, previous.bar_in(panel) + 1, *unsettled)
        if work.agenda.bar is not None:
            first = min(first, work.agenda.bar + 1 - targets.risk_window(self.strategy))
        entered = np.where(self.book.shares != 0, work.guard.entries.bar, first) if work.guard else first
        return np.minimum(np.full(len(panel.symbols), first), entered)

    @cached_property
    def _unsettled(self) -> np.ndarray:
        """The names whose last order is not done, which a rule that trades only on changes tries again."""
        previous, panel, shares = self.previous, self.panel, self.book.shares
        if previous is None:
            return np.zeros(len(shares), bool)
        splits = splits_since(previous, panel)
        before, ordered = (previous.column(name, panel) * splits for name in ("shares", "ordered"))
        return (
            self.deposited
            | previous.column("unsettled", panel, False)
            | ((shares - before) * ordered < _FILLED * ordered**2)
        )
