"""What a rule is, what it sees at a decision, and how one in Python is run."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from quantgen.alpha.alignment import symbol_positions
from quantgen.alpha.signals import describe_signal
from quantgen.data import Panel
from quantgen.data.on_disk import by_dates, disk_of
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, suggestion
from quantgen.ledger.market import Venue
from quantgen.ledger.orders import Order, order_rows, orders_table
from quantgen.ledger.plan import REBALANCE, Decisions, rows_at
from quantgen.ledger.view import AccountView
from quantgen.portfolio.audit import Audit
from quantgen.portfolio.blocks import in_blocks, stepwise
from quantgen.portfolio.state import State, copy_state

Weights: TypeAlias = pd.Series | Mapping[str, float]
Decision: TypeAlias = Weights | Order | Sequence[Order] | None
RuleFunction = Callable[[pd.Series, pd.Series], Decision]

_COPIED_AT_EACH_BAR = 16  # values of a state. A larger one is looked through less often, so that time stays linear


class Rule:
    """Turns what is known at a close into target weights. Subclass it, and define `decide`.

    >>> class Ramp(qg.Rule):
    ...     def decide(self, bar):
    ...         bar.state["days"] = bar.state.get("days", 0) + 1
    ...         return {"AAPL": min(0.5, 0.01 * bar.state["days"])}

    Settings go on `self`, and whatever must be remembered in `bar.state`. A rule whose decisions depend on what it
    kept elsewhere, or on later bars of a table that it names, is refused.
    """

    _arguments: tuple[tuple[Any, ...], dict[str, Any]] = (), {}

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        rule = super().__new__(cls)
        if not is_dataclass(cls):
            rule._arguments = arguments, keywords
        return rule

    def __init__(self) -> None:
        """It takes no settings."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]  # or @dataclass writes one that shows addresses

    def __repr__(self) -> str:
        """Its main arguments, then the options that differ from their defaults. It is the same in every process."""
        if is_dataclass(self):
            options = sorted((each for each in fields(self) if each.init), key=lambda each: each.kw_only is True)
            names = [each.name for each in options if not each.kw_only or each.default != getattr(self, each.name)]
            shown = {name: getattr(self, name) for name in names}
        else:
            given = inspect.signature(self.__init__).bind_partial(*self._arguments[0], **self._arguments[1])  # type: ignore[misc]
            given.apply_defaults()
            shown = {name: vars(self).get(name, value) for name, value in given.arguments.items()}
        return f"{type(self).__name__}({', '.join(f'{name}={_describe(value)}' for name, value in shown.items())})"

    def decide(self, bar: "Bar") -> Decision:
        """Target weights by symbol, as shares of equity; a list of `qg.Order`; or None to hold.

        A name that is left out is sold, and one whose weight is returned exactly as held is left untraded. It is
        called at each decision from the signal's first score on. A built-in rule answers too, so yours can adjust its
        weights.
        """
        if type(self).decisions is Rule.decisions:
            raise InputError(f"{self!r} must define decide(self, bar), which returns weights or None.")
        return bar.ask(self)

    def decisions(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        """All decisions at once, which is how the built-in rules run compiled. It is not checked for look-ahead.

        Args:
            scores: dates x symbols for the whole panel, read-only.
            bars: the rows on whose close it decides, in order. The decision at row t may use no row after t.
        """
        return _Walk(self, scores, panel, bars, {}, check=False).decisions


_Kind = TypeVar("_Kind", bound=type[Rule])
_FORGETFUL: set[type[Rule]] = set()


def forgetful(kind: _Kind) -> _Kind:
    """Mark a built-in rule whose decision at a bar is the same whichever other bars it is asked about."""
    _FORGETFUL.add(kind)
    return kind


def is_compiled(rule: object) -> bool:
    """Whether it makes all its decisions at once, and has no `decide` of its own."""
    kind = type(rule)
    return issubclass(kind, Rule) and kind.decide is Rule.decide and kind.decisions is not Rule.decisions


def decisions_of(
    rule: Rule, scores: np.ndarray, panel: Panel, bars: np.ndarray, *, check: bool = False, state: State | None = None
) -> Decisions:
    """Any rule's decisions. One in Python starts from a copy of `state`, and with `check` is audited as it runs."""
    # A subclass may remember more than the rule that it extends, and a forecast is made for all bars at once.
    if disk_of(panel) and type(rule) in _FORGETFUL and getattr(rule, "vol_forecast", None) is None:
        return in_blocks(partial(rule.decisions, scores, panel), panel, bars)
    if is_compiled(rule):
        return rule.decisions(scores, panel, bars)
    return _Walk(rule, scores, panel, bars, state or {}, check).decisions


def _describe(value: object) -> str:
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_describe, value)))}}}"
    if isinstance(value, Panel | pd.DataFrame | pd.Series):
        return f"{type(value).__name__}({' x '.join(map(str, value.shape))})"
    if callable(value) and not isinstance(value, Rule):
        return describe_signal(value)
    return re.sub(r" at 0x\w+", "", repr(value))


@dataclass(frozen=True)
class FunctionRule(Rule):
    """Calls `function(scores, holdings)` at each decision that has a score."""

    function: RuleFunction

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def decide(self, bar: "Bar") -> Decision:
        return self.function(bar.scores.copy(), bar.weights.copy())


class Bar:
    """What a rule knows at one close. Each part is worked out when it is first read, so the others cost nothing.

    The account can be read only while `decide` runs. A part of a blend sees its own account, kept on paper.

    Attributes:
        state: a dict of JSON values. It is empty when a run starts, and the daily job carries it from day to day.
    """

    __slots__ = ("_bar", "_cancelled", "_history", "_row", "_scores", "_shares", "_view", "_walk", "_weights", "state")

    def __init__(self, walk: "_Walk", row: int, account: AccountView, state: State) -> None:
        self.state = state
        self._walk, self._view = walk, account
        self._row, self._bar = row, walk.bars[row]
        self._scores: pd.Series | None = None
        self._weights: pd.Series | None = None
        self._shares: pd.Series | None = None
        self._history: Panel | None = None
        self._cancelled: tuple[int, ...] = ()

    @property
    def date(self) -> pd.Timestamp:
        """The bar on whose close the rule decides."""
        return self._walk.dates[self._row]

    @property
    def scores(self) -> pd.Series:
        """The signal's scores by symbol. Without a signal, 1 for each name that has a price."""
        if self._scores is None:
            self._scores = _row(self._walk.scores[self._bar], self._walk, self._bar)
        return self._scores

    @property
    def weights(self) -> pd.Series:
        """Holdings by symbol, as shares of equity."""
        if self._weights is None:
            self._weights = _row(self._account().weights, self._walk, self._bar)
        return self._weights

    @property
    def shares(self) -> pd.Series:
        """Holdings by symbol, in real shares or contracts: those that `raw_close` prices."""
        if self._shares is None:
            self._shares = _row(self._account().shares, self._walk, self._bar)
        return self._shares

    @property
    def cash(self) -> float:
        """In the account's currency, with the proceeds of short sales."""
        return self._account().cash

    @property
    def equity(self) -> float:
        """Cash plus holdings, each at its last known price."""
        return self._account().equity

    @property
    def fills(self) -> pd.DataFrame:
        """The fills since the last decision, those of stops included, in the columns of a result's `fills`.

        The daily job infers them from the change in the holdings: an order has the market's price, without costs, and
        any other change has no price and the reason "not ordered".
        """
        return self._account().fills(self._walk.panel)

    @property
    def orders(self) -> pd.DataFrame:
        """The orders that are still open, with the `shares` and `bars` that they have left."""
        return orders_table(self._account().resting()[1], self._walk.panel)

    def cancel(self, symbol: str | None = None) -> None:
        """Withdraw a symbol's open orders, or all. Those that this decision returns are not touched."""
        if symbol is not None and symbol not in self._walk.columns:
            raise InputError(f"The panel has no symbol {symbol!r}.{suggestion(symbol, self._walk.columns)}")
        self._cancelled += (-1 if symbol is None else self._walk.columns[symbol],)

    @property
    def tradable(self) -> pd.Series:
        """By symbol: whether it is in the universe, traded on this bar, and is not delisted or restricted."""
        tradable, closed = self._walk.tradable[self._bar], self._account().closed
        return _row(tradable if closed is None else tradable & ~closed, self._walk, self._bar)

    @property
    def history(self) -> Panel:
        """The panel, cut at this close."""
        if self._history is None:
            self._history = self._walk.panel.cut(slice(self._bar + 1))
            self._history.memo["whole"] = self._walk.panel
        return self._history

    def fall_back(self, words: str) -> None:
        """Record that the rule did something other than it meant to, as "what was done instead: details".

        It is listed in `result.fallbacks` and in the daily job's notes. A summary counts those that begin alike.
        """
        if self.state is self._walk.decisions.state:  # and not an audit's copy
            self._walk.decisions.fall_back([(self._row, str(words))])

    def ask(self, rule: Rule) -> pd.Series | None:
        """What a built-in rule would hold, given the signal's scores and this account. `rule.decide(bar)` calls it."""
        walk, account = self._walk, self._account()
        bars = walk.decisions.bars[max(self._row - 1, 0) : self._row + 1]  # the one before tells what has changed
        made, row = rule.decisions(walk.scores[: self._bar + 1], self.history, bars), len(bars) - 1
        walk.decisions.weighs_costs |= made.weighs_costs
        if made.step and made.active[row]:
            made.has_held = walk.decisions.has_held
            made.take_step(row, account)
        for bar, words in made.fallbacks:
            if bar == self._bar:
                self.fall_back(words)
        if not made.active[row]:
            return None
        targets, held = np.nan_to_num(made.weights[row]), account.weights
        kept = (made.modes[row] != REBALANCE) & (targets * held > 0) if len(made.modes) else False
        return pd.Series(np.where(kept, held, targets), walk.panel.symbols, name=self.date)

    def _account(self) -> AccountView:
        if self._walk.row != self._row:
            raise InputError(f"The account of {describe_time(self.date)} is gone. Read it while decide(bar) runs.")
        return self._view

    def __repr__(self) -> str:
        return f"Bar({describe_time(self.date)})"


class _Row(pd.Series):
    """A Series by symbol that is built only when more than single values are read: that takes ten times as long."""

    __slots__ = ("_unbuilt",)

    def __getitem__(self, key: Any) -> Any:
        values, columns, _, _ = self._unbuilt
        return values[columns[key]] if type(key) is str and key in columns else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name == "_unbuilt":  # in a copy
            return _BUILT
        if self._unbuilt is _BUILT:
            return super().__getattr__(name)
        values, _, panel, bar = self._unbuilt
        _leave_unbuilt(self, _BUILT)
        super().__init__(values, panel.symbols.view(), name=panel.dates[bar], copy=True)
        return getattr(self, name)


_BUILT: Any = None, (), None, None
_leave_unbuilt = vars(_Row)["_unbuilt"].__set__  # pandas' own way to set an attribute would build it


def _row(values: np.ndarray, walk: "_Walk", bar: int) -> pd.Series:
    _leave_unbuilt(row := object.__new__(_Row), (values, walk.columns, walk.panel, bar))
    return row


class _Walk:
    """One run of a rule in Python through its decisions."""

    def __init__(
        self, rule: Rule, scores: np.ndarray, panel: Panel, bars: np.ndarray, state: State, check: bool
    ) -> None:
        self.rule, self.scores, self.panel, self.bars = rule, scores, panel, bars.tolist()
        self.columns = {symbol: column for column, symbol in enumerate(panel.symbols.tolist())}
        self.row = -1  # while it is being decided
        scored = by_dates(panel, lambda rows: ~np.isnan(scores[rows]).all(axis=1))
        active = rows_at(scored if isinstance(rule, FunctionRule) else np.logical_or.accumulate(scored), bars)
        self.decisions = stepwise(panel, bars, active, self._step)
        self.decisions.state = copy_state(state)[0]
        self._before: State | None = copy_state(state)[0]  # as of the last decision, if it was copied then
        code = rule.function if isinstance(rule, FunctionRule) else rule
        self._next_copy, self._audit = 0, Audit(code, repr(rule), panel, len(bars) - 1) if check else None

    @cached_property
    def dates(self) -> list[pd.Timestamp]:
        return list(self.panel.dates[self.bars])

    @cached_property
    def tradable(self) -> np.ndarray:
        return Venue(self.panel, self.panel.rows()).tradable()

    def _step(self, row: int, account: AccountView) -> np.ndarray | None:
        decisions, before, audit = self.decisions, self._before, self._audit
        self.row, bar = row, Bar(self, row, account, decisions.state)
        targets = self.rule.decide(bar)
        weights = None if targets is None else self._aligned(targets, bar, account)
        if bar.state or before or before is None or bar.state is not decisions.state:
            self._keep(bar, row)
        is_watched = audit is not None and (weights is not None or row >= audit.next_hold)
        if is_watched and audit and before is not None and audit.is_due(row, weights):
            audit.repeat(partial(self._again, row, account, before), weights, self.bars[row])
        self.row = -1
        if cancelled := bar._cancelled:  # noqa: SLF001
            decisions.orders.cancel(account.resting()[0], cancelled, self.bars[row])
        if weights is None or weights.ndim == 1:
            return weights
        decisions.orders.enter(weights)
        decisions.weighs_costs = True  # its quantities are for this capital
        return None

    def _keep(self, bar: Bar, row: int) -> None:
        self.decisions.state, self._before = bar.state, None
        if row >= self._next_copy:
            try:
                self._before, size = copy_state(bar.state)
            except InputError as error:
                raise InputError(f"{self._source(bar)} {error}") from None
            self._next_copy = min(row + size // _COPIED_AT_EACH_BAR, len(self.bars) - 1)

    def _again(self, row: int, account: AccountView, state: State, twin: Rule | RuleFunction) -> np.ndarray | None:
        bar = Bar(self, row, account, copy_state(state)[0])
        targets = (twin if isinstance(twin, Rule) else FunctionRule(twin)).decide(bar)
        return None if targets is None else self._aligned(targets, bar, account)

    def _aligned(self, targets: object, bar: Bar, account: AccountView) -> np.ndarray | None:
        """Weights by symbol, or rows of orders."""
        if isinstance(targets, list | tuple | Order):
            try:
                rows = order_rows(
                    [targets] if isinstance(targets, Order) else targets, self.columns, self.bars[self.row], account
                )
            except InputError as error:
                raise InputError(f"{self._source(bar)} {error}") from None
            return rows if len(rows) else None
        weights = np.zeros(len(self.columns))
        if type(targets) is dict:
            for symbol, weight in targets.items():
                if symbol not in self.columns or not isinstance(weight, float | int) or weight - weight != 0:
                    break  # what is unusual takes the long way
                weights[self.columns[symbol]] = weight
            else:
                return weights
        return aligned_weights(targets, self.panel, self._source(bar))

    def _source(self, bar: Bar) -> str:
        return f"The rule {self.rule!r} on {describe_time(bar.date)}"


def aligned_weights(targets: object, panel: Panel, source: str) -> np.ndarray | None:
    """Weights by symbol as an array in the panel's order, or None if all are NaN."""
    if not isinstance(targets, pd.Series | Mapping):
        raise InputError(
            f"{source} returned a {type(targets).__name__}. Return weights by symbol, a list of qg.Order, or None "
            "to hold."
        )
    try:
        given = pd.Series(targets, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} returned a weight that is not a number: {error}") from error
    values = given.to_numpy()
    if np.isinf(values).any():
        raise InputError(f"{source} returned an infinite weight for {given.index[np.isinf(values).argmax()]}.")
    weights = np.zeros(len(panel.symbols))
    weights[symbol_positions(given.index, panel, source)] = np.nan_to_num(values)
    return None if len(values) and np.isnan(values).all() else weights
