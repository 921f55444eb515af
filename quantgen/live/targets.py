"""From scores and the book to the day's targets, by the step that the backtest takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.formula.engine import masked, members
from quantgen.alpha.lookahead import refuse_inputs_lookahead, refuse_lookahead
from quantgen.alpha.signals import Signal
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.engine import held_over, needs_check, scores_of
from quantgen.backtesting.strategy import blend_decisions, parts_and_shares, rule_of
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.errors import QuantgenError, listing
from quantgen.ledger.account import Opening
from quantgen.ledger.market import Venue
from quantgen.ledger.plan import KEEP, REBALANCE, Decisions
from quantgen.ledger.run import Ledger
from quantgen.ledger.stops import StopLevels
from quantgen.ledger.view import AccountView
from quantgen.live.account import Book, last_known, share_scale
from quantgen.live.day_folder import Notes, SavedDay
from quantgen.live.memory import Memory, fills_since, has_memory
from quantgen.live.vouching import RULE, Doubt
from quantgen.models.model import Model
from quantgen.portfolio.constraints import TOO_LITTLE_HISTORY
from quantgen.portfolio.entries import OnChange
from quantgen.portfolio.mean_variance import MeanVariance
from quantgen.portfolio.optimizers import FAILURE, Optimized
from quantgen.portfolio.ranked import AsWeights
from quantgen.portfolio.rule import decisions_of
from quantgen.portfolio.state import State, copy_state
from quantgen.portfolio.styles import LONGEST_WINDOW
from quantgen.validation import WalkForward
from quantgen.validation.fold_cache import FoldCache, StoredFold


def parts_of(strategy: Strategy | Blend) -> list[Strategy]:
    return [part for part, _ in parts_and_shares(strategy)]


def rules_of(part: Strategy) -> list[Any]:
    """Its rule, or those that it chooses among."""
    return [each.rule for each in part.candidates.values() or [part]]


def needs_history(strategy: Strategy | Blend) -> bool:
    """Whether today's decision depends on earlier scores."""
    return isinstance(strategy, Blend) or any(isinstance(rule, OnChange) for rule in rules_of(strategy))


def scheduled_bars(strategy: Strategy | Blend, venue: Venue) -> np.ndarray:
    """The bars on whose close it, or any of its parts, decides."""
    return np.unique(np.concatenate([venue.decision_bars(part.rebalance) for part in parts_of(strategy)]))


def decisions_from(
    bar: int,
    strategy: Strategy | Blend,
    scores: list[np.ndarray],
    ledger: Ledger,
    equity: float,
    memories: Sequence[Memory | None] = (),
    *,
    check: bool = False,
) -> Decisions:
    """The backtest's decisions from this bar on, and any earlier ones that they depend on.

    `scores` and `memories` are by part.
    """
    venue = ledger.venue
    made, dates = [], venue.panel.dates
    for part, values, memory in zip_longest(parts_of(strategy), scores, memories):
        bars, first, state = venue.decision_bars(part.rebalance), 0 if needs_history(strategy) else bar, None
        if memory and isinstance(strategy, Blend):
            first = int(dates.searchsorted(pd.Timestamp(memory.since))) if memory.since else bar
        elif memory:
            first, state = bar, memory.at(dates[bar])
        made.append(decisions_of(rule_of(part), values, venue.panel, bars[bars >= first], check=check, state=state))
    if isinstance(strategy, Strategy):
        return made[0]
    shares = [share for _, share in strategy.parts]
    return blend_decisions(list(zip(made, shares, strict=True)), venue, ledger.fill, ledger.costs, equity)


@dataclass(frozen=True)
class Agenda:
    """Which decision is due.

    Attributes:
        bar: the bar whose scores are traded, or None on a day without a rebalance.
        missed: the earlier decisions since the last rebalance that no run acted on.
    """

    bar: int | None
    missed: np.ndarray

    @classmethod
    def of(
        cls, bars: np.ndarray, panel: Panel, book: Book, previous: SavedDay | None, catch_up: bool, notes: Notes
    ) -> "Agenda":
        today, dates = len(panel.dates) - 1, panel.dates[bars]
        missed, is_owed = bars[:0], False
        if previous is not None:
            pending = dates.isin(pd.DatetimeIndex(previous.manifest["outstanding"])) | (dates > previous.asof)
            owed = _lapsed(dates, previous, book, panel) | (pending & previous.manifest.get("owed", False))
            missed, is_owed = bars[(pending | owed) & (bars < today)], bool(owed.any())
        words = f"The rebalance of {listing(panel.dates[missed].strftime('%Y-%m-%d'))} was missed."
        if not len(bars):
            return cls(None, missed)
        latest, never_traded = int(bars[-1]), previous is None or previous.manifest["last_decided"] is None
        if latest == today:
            if len(missed):
                (notes.append if is_owed else notes.warn)(f"{words} Today's takes its place.")
            return cls(today, missed)
        if is_owed or (catch_up and (len(missed) or never_traded)):
            notes.append(f"Catching up: these orders trade to the decision of {dates[-1]:%Y-%m-%d}, at today's prices.")
            return cls(latest, missed)
        if len(missed):
            notes.warn(f"{words} --catch-up trades to it now; otherwise the holdings wait for the next.")
        elif never_traded:
            notes.append(
                f"The rebalance of {dates[-1]:%Y-%m-%d} was missed, or came before the first run in this folder. "
                "--catch-up trades to it."
            )
        return cls(None, missed)


def _lapsed(dates: pd.DatetimeIndex, previous: SavedDay, book: Book, panel: Panel) -> np.ndarray:
    """The decisions that a fault of the calendar kept from being traded."""
    assert panel.market is not None
    since = dates > previous.asof
    lapsed = since & ~panel.market.is_open(dates)  # on a session that it lacked
    if np.isnan(panel.array("close")[panel.dates == previous.trade_date]).all():  # the trade date was a holiday
        if previous.manifest["decided"] is None:  # so only now is it plain that a period ended
            lapsed |= dates == previous.asof
        elif previous.is_unfilled(book.shares, panel):
            lapsed |= ~since & (dates >= previous.manifest["decided"])
    return lapsed


@dataclass(frozen=True)
class Scorer:
    """Computes scores. A walk-forward keeps its fits in `folder`, and goes on with those `in_force`.

    Attributes:
        in_force: the manifest's entries for the models of the last run, if that was of the very same strategy.
        folds: the fits that were used, by the number of the strategy's part.
        models: likewise, the other fitted models.
    """

    folder: Path
    in_force: list[dict[str, Any]]
    writes: bool
    check: bool
    folds: list[tuple[int, StoredFold]] = field(default_factory=list)
    models: list[tuple[int, Model]] = field(default_factory=list)

    def scores(self, strategy: Strategy, part: int, panel: Panel, since: int) -> np.ndarray:
        """Scores that are complete from bar `since` on."""
        signal = strategy.signal
        if not isinstance(signal, WalkForward):
            with tracing.traced("models") as used:
                scores = scores_of(signal, panel, check=False)
            self.models.extend((part, model) for model in used)
            if self.check and needs_check(strategy):
                refuse_lookahead(signal, panel, scores)
            return scores
        if self.check:
            refuse_inputs_lookahead(signal.signals_to_check(panel), panel)
        in_force = [model["fold"] for model in self.in_force if "fold" in model and model["part"] == part]
        folder = self.folder if signal.cache is None else Path(signal.cache).expanduser()
        cache = FoldCache(folder, in_force=in_force, writes=self.writes)
        scores = signal.with_folds(cache).scores_since(panel, since)
        self.folds.extend((part, fold) for fold in cache.used)
        return held_over(masked(scores, members(panel)), panel)

    def signal_in_force(self, strategy: Strategy, part: int) -> Signal:
        """What gave the latest scores: of a walk-forward, its last fit."""
        return next((fold.model for number, fold in reversed(self.folds) if number == part), strategy.signal)


class Decided(NamedTuple):
    """The due decision as a plan of one row, or None where the rule holds; what it has to say; and what it keeps.

    `orders` are the rows of a rule's own that are open once it has decided, in the shares of the close.
    """

    plan: Decisions | None
    remarks: list[str]
    memories: list[Memory | None]
    orders: np.ndarray


@dataclass(frozen=True, eq=False)
class Decider:
    """Makes the due decision, as often as it is asked. Each time starts from the same `memories`.

    Attributes:
        book: the account in the trade date's shares, of which there are `splits` for one at the close.
        levels: the state of the stops.
        resting: the rows of the orders that are still open.
        fills: the ledger's own since the last run, as far as the holdings bear them out.
    """

    strategy: Strategy | Blend
    ledger: Ledger
    agenda: Agenda
    book: Book
    splits: np.ndarray
    levels: StopLevels | None
    previous: SavedDay | None
    memories: list[Memory | None]
    check: bool
    resting: np.ndarray
    fills: pd.DataFrame | None

    def decide(self, scores: list[np.ndarray]) -> Decided:
        """Hiding the score of a name that may not be traded lets the rule pick another, and so keep its gross."""
        if self.agenda.bar is None:
            return Decided(None, [], self.memories, self.resting)
        book = self.book
        # A blend's parts run on paper through their whole history, where today's lists do not apply.
        may_shun = np.full(len(book.shares), isinstance(self.strategy, Strategy))
        shunned, no_shorts = book.shunned & may_shun, book.no_borrow & (book.shares >= 0) & may_shun
        made = self._once(self.agenda.bar, scores, shunned)
        while made.plan and (more := no_shorts & (made.plan.weights[0] < 0) & ~shunned).any():
            shunned |= more
            made = again if (again := self._once(self.agenda.bar, scores, shunned)).plan else made
        if shunned.any():
            names = listing(self.ledger.venue.panel.symbols[shunned], 20)
            made.remarks.append(f"Hidden from the rule, as they may not be traded: {names}.")
        return made

    def _once(self, bar: int, scores: list[np.ndarray], shunned: np.ndarray) -> Decided:
        given = [np.where(shunned, np.nan, each) for each in scores] if shunned.any() else scores
        book, missed, panel = self.book, self.agenda.missed, self.ledger.venue.panel
        account = book.account._replace(scale=self.splits).account()
        closed = (book.closed != "") | shunned
        fills = partial(fills_since, self.previous, book.shares / self.splits, self.fills, self.ledger.fill)
        view = AccountView(
            account,
            self.levels,
            close=readonly(book.prices[None]),
            bar=0,
            lag=1,
            whole=False,
            fills=fills,
            costs=self.ledger.costs,
            resting=lambda: (np.arange(len(self.resting)), self.resting),
            closed=closed,
            no_borrow=book.no_borrow,
        )
        memory = self.memories[0] if isinstance(self.strategy, Strategy) else None
        if memory and (missed < bar).any() and (replayed := self._replay(bar, given, memory, view)):
            return replayed
        decisions = self._decisions(bar, given)
        decisions.orders.enter(self.resting)
        before, row = copy_state(decisions.state)[0], int(np.searchsorted(decisions.bars, bar))
        decides = row < len(decisions.bars) and decisions.bars[row] == bar
        if decides and decisions.step and decisions.active[row]:
            decisions.has_held = self.previous is not None and self.previous.has_held
            decisions.take_step(row, view)
        plan = _one_row(decisions, row, missed) if decides and decisions.active[row] else None
        memories = [each and each.after(panel.dates[bar], before, decisions.state) for each in self.memories]
        return Decided(plan, _remarks(decisions, bar), memories, decisions.orders.uncancelled())

    def _replay(self, bar: int, scores: list[np.ndarray], memory: Memory, today: AccountView) -> Decided | None:
        """A rule with a state goes through the decisions that it missed, on paper, and the account is led after it."""
        first, panel, book = int(self.agenda.missed[0]), self.ledger.venue.panel, self.book
        decisions = self._decisions(first, scores)
        step, states = decisions.step, list[State]()
        assert step is not None

        def on_paper(row: int, account: AccountView) -> np.ndarray | None:
            fills = account.fills if states else today.fills
            states[1:] = [copy_state(decisions.state)[0]]
            return step(row, replace(account, fills=fills, closed=today.closed, no_borrow=today.no_borrow))

        decisions.step = on_paper
        units = np.nan_to_num(book.shares * share_scale(panel) / self.splits)
        scale = np.nan_to_num(share_scale(panel, first), nan=1.0)
        opening = Opening(book.cash, units, last_known(panel, "close", first), scale)
        run = self.ledger.run(decisions, book.equity, first=first, opening=opening)
        if run.ruined or decisions.orders.count or not (any(states) or decisions.state):
            return None
        plan = None
        if decisions.active.any():
            weights = decisions.weights[-1] if decisions.active[-1] else run.weights[-1]
            traded = (decisions.modes[decisions.active] == REBALANCE).any(axis=0)
            modes = np.where(traded, REBALANCE, KEEP).astype(np.int8)
            plan = Decisions(np.zeros(1, np.int64), weights[None].copy(), np.ones(1, bool), modes[None])
        remarks = [*_remarks(decisions, bar), "The rule's state was led through the missed decisions, on paper."]
        return Decided(plan, remarks, [memory.after(panel.dates[bar], states[-1], decisions.state)], self.resting)

    def _decisions(self, first: int, scores: list[np.ndarray]) -> Decisions:
        return decisions_from(
            first, self.strategy, scores, self.ledger, self.book.equity, self.memories, check=self.check
        )


def _remarks(decisions: Decisions, bar: int) -> list[str]:
    return list(dict.fromkeys(words for at, words in decisions.fallbacks if at == bar))


def doubt_rule(
    strategy: Strategy | Blend, scores: list[np.ndarray], venue: Venue, bar: int, fallbacks: list[str]
) -> Iterator[Doubt]:
    """A rebalance that was due at this bar and could not be worked out, as against a rule that chose to hold."""
    date = f"{venue.panel.dates[-1]:%Y-%m-%d}"
    for words in fallbacks:
        if words.startswith(FAILURE):
            yield Doubt(RULE, date, f"The optimiser failed{words.removeprefix(FAILURE).rstrip('.')}.", QuantgenError)
        elif words == TOO_LITTLE_HISTORY:
            yield Doubt(RULE, date, "A rebalance is due, and there is too little history to measure risk.")
    for part, values in zip(parts_of(strategy), scores, strict=True):
        # To these rules, no score is the way to say "hold".
        holds = any(isinstance(rule, AsWeights | OnChange) for rule in rules_of(part)) or has_memory(part)
        seen = values[: bar + 1] if holds else values[bar]
        if bar in venue.decision_bars(part.rebalance) and np.isnan(seen).all():
            cause = f"A rebalance is due, and {part.title} has no scores. Is a window longer than the data?"
            yield Doubt(RULE, date, cause)


def risk_window(strategy: Strategy | Blend) -> int:
    """The most bars of returns that a rule reads besides the scores."""

    def window(rule: Any) -> int:
        if isinstance(rule, MeanVariance):
            return LONGEST_WINDOW
        sizes = getattr(rule, "inverse_vol", False) or getattr(rule, "target_vol", None)
        fits = isinstance(rule, Optimized | Model) or getattr(rule, "neutral", None) == "beta"
        return (getattr(rule, "window", None) or 0) if sizes or fits else 0

    return max(window(rule) for part in parts_of(strategy) for rule in rules_of(part))


def _one_row(decisions: Decisions, row: int, missed: np.ndarray) -> Decisions:
    weights = np.nan_to_num(decisions.weights[[row]])
    modes = np.full(weights.shape, REBALANCE, np.int8)
    if len(decisions.modes):
        modes = decisions.modes[[row]]
        # A change of signal on a missed day has not been traded yet.
        if decisions.step is None or len(decisions.fresh_bar):
            modes[:, (decisions.modes[np.isin(decisions.bars, missed)] == REBALANCE).any(axis=0)] = REBALANCE
    return Decisions(np.zeros(1, np.int64), weights, np.ones(1, bool), modes, decisions.fresh_bar[row : row + 1])


def holding(book: Book, leaving: np.ndarray) -> Decisions:
    """A plan that closes these names, and trades nothing else."""
    weights = np.where(leaving, 0.0, book.weights)[None]
    return Decisions(np.zeros(1, np.int64), weights, np.ones(1, bool), np.full(weights.shape, KEEP, np.int8))


def cap_unborrowable(plan: Decisions, book: Book) -> np.ndarray:
    """Keep shorts that cannot be borrowed from growing, in place. Returns the weight that each name goes without."""
    floor = np.minimum(book.weights, 0.0)
    cut = np.where(book.no_borrow, np.minimum(plan.weights[0] - floor, 0.0), 0.0)
    plan.weights[0] = np.where(cut < 0, floor, plan.weights[0])
    # Costs shrink equity, so an unchanged weight would still trade a little.
    plan.modes[0, (cut < 0) & (floor < 0)] = KEEP
    return cut
