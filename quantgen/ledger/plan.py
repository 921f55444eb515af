"""Target weights by decision, as a rule or a user's table hands them to the ledger."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.alignment import bar_positions, symbol_positions
from quantgen.alpha.formula.engine import members
from quantgen.alpha.kernels.cross_section import copy_in_tiles, scan_rows
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError
from quantgen.ledger.events import listed
from quantgen.ledger.kernels.state import KEEP, REBALANCE, Plan
from quantgen.ledger.kernels.state import SETTLE as SETTLE
from quantgen.ledger.orders import OrderBook
from quantgen.ledger.view import AccountView

# From a row of `Decisions` and the account at its close to target weights, or None to hold. A name whose target is
# exactly its holding is left untraded. It may also enter orders in `Decisions.orders`.
Step = Callable[[int, AccountView], np.ndarray | None]


@dataclass
class Decisions:
    """Target weights by decision: row k is decided at the close of bar `bars[k]`. NaN is 0.

    With a `step`, the rows are filled in as the ledger reaches them, since they depend on the holdings. A
    rule that trades on changes of its signal has `fresh_bar`, and its `modes` stand whatever its step returns.
    """

    bars: np.ndarray
    weights: np.ndarray
    active: np.ndarray  # False where the row means "hold"
    modes: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.int8))
    fresh_bar: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.int32))
    step: Step | None = None
    fallbacks: list[tuple[int, str]] = field(default_factory=list)  # by bar: "what was done instead: details"
    steps_taken: int = 0  # rows that `step` has been through
    has_held: bool = False  # whether the account is known to have had a position by the latest step
    weighs_costs: bool = False  # whether other costs or capital would have led to other decisions
    state: dict[str, Any] = field(default_factory=dict)  # what a rule in Python remembers after the latest step
    orders: OrderBook = field(default_factory=OrderBook)

    def fall_back(self, found: Iterable[tuple[int, str]]) -> None:
        """List, by row, what was done in place of what was asked."""
        self.fallbacks.extend((int(self.bars[row]), words) for row, words in found)

    @classmethod
    def stepwise(cls, bars: np.ndarray, active: np.ndarray, width: int, step: Step) -> "Decisions":
        """Decisions that `step` makes one at a time."""
        return cls(bars, np.zeros((len(bars), width)), active, np.zeros((len(bars), width), np.int8), step=step)

    @classmethod
    def none(cls, width: int) -> "Decisions":
        """No decision at all."""
        return cls(np.empty(0, np.int64), np.empty((0, width)), np.empty(0, bool))

    def take_step(self, row: int, account: AccountView) -> bool:
        """Fill in one row from the account at its close. Returns False if it holds."""
        assert self.step is not None
        if row < self.steps_taken:
            return bool(self.active[row])
        self.steps_taken = row + 1
        if not self.has_held:
            self.has_held = bool(np.count_nonzero(account.account.units) or np.count_nonzero(self.barred(row, account)))
        targets = self.step(row, account)
        if targets is None:
            self.active[row] = False
            return False
        self.weights[row] = targets
        if not len(self.fresh_bar):
            self.modes[row] = np.where(targets == account.weights, KEEP, REBALANCE)
        return True

    def barred(self, row: int, account: AccountView) -> np.ndarray:
        """The sides that stops have closed, and that no fresh signal has opened again by this row."""
        if (levels := account.levels) is None:
            return np.zeros(len(account.account.units))
        if not len(self.fresh_bar):
            return levels.locked
        return np.where(self.fresh_bar[row] + min(account.lag, 1) > levels.stopped_bar, 0.0, levels.locked)

    def plan(self, bar_count: int) -> Plan:
        """The kernels' view of these decisions. It sees rows that are filled in later."""
        row, decided = np.full(bar_count, -1), np.flatnonzero(self.active)
        row[self.bars[decided]] = decided
        return Plan(readonly(self.weights), readonly(self.modes), readonly(self.fresh_bar), row, self.orders.table)


def rows_at(values: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """The rows at these increasing positions, without a copy where they are consecutive."""
    consecutive = len(bars) and bars[-1] - bars[0] == len(bars) - 1
    return values[bars[0] : bars[-1] + 1] if consecutive else values[bars]


def membership(panel: Panel) -> np.ndarray:
    """The universe as kernels take it: empty where every symbol always counts."""
    universe = members(panel)
    return readonly(np.empty((0, 0), bool) if universe is None else universe)


def given_weights(weights: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
    """Decisions from ready weights, one row per bar. An all-NaN row holds, and an infinity is refused."""
    active, table = np.empty(len(bars), bool), readonly(weights)
    if scan_rows(table, table.ravel(), active):
        row, column = np.argwhere(np.isinf(weights))[0]
        raise InputError(
            f"The weight of {panel.symbols[column]} on {describe_time(panel.dates[bars[row]])} is infinite. "
            "Look for a division by zero; NaN means no position."
        )
    return Decisions(bars, weights, active)


def candidate_scores(scores: np.ndarray, panel: Panel, bars: np.ndarray) -> np.ndarray:
    """The scores at these bars, NaN unless finite and for a name that has a price there."""
    chosen = rows_at(scores, bars)
    return np.where(np.isfinite(chosen) & rows_at(listed(panel), bars), chosen, np.nan)


def frame_decisions(weights: pd.DataFrame | pd.Series, panel: Panel, span: slice) -> Decisions:
    """Decisions from target weights by date and symbol, at the bars within `span`."""
    if weights.size and weights.iloc[:1].to_numpy().dtype == bool:
        raise InputError(
            "The table of weights holds True and False. For entries and exits use qg.Strategy.from_signals; "
            "for weights of 1 and 0, multiply it by 1.0."
        )
    bars, values = placed(weights, panel, "The table of weights", np.float64, np.nan)
    decisions = given_weights(values, panel, bars)
    decisions.active &= (bars >= span.start) & (bars < span.stop)
    return decisions


def placed(
    table: pd.DataFrame | pd.Series, panel: Panel, source: str, dtype: type, absent: float
) -> tuple[np.ndarray, np.ndarray]:
    """The bars that a table names, in order, and a C-ordered copy of its rows with the panel's columns."""
    if isinstance(table, pd.Series):
        if len(panel.symbols) > 1:
            raise InputError(f"{source} is one Series for {len(panel.symbols)} symbols. Give a DataFrame by symbol.")
        table = table.to_frame(panel.symbols[0])
    if table.empty:
        raise InputError(f"{source} is empty.")
    bars = bar_positions(table.index, panel, source, "Move each to the bar on whose close it is decided.")
    columns = symbol_positions(table.columns, panel, source)
    try:
        values = table.to_numpy(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} holds a value that is not a number: {error}") from error
    if (np.diff(bars) < 0).any():
        order = np.argsort(bars)
        bars, values = bars[order], values[order]
    if not np.array_equal(columns, np.arange(len(panel.symbols))):
        aligned: np.ndarray = np.full((len(bars), len(panel.symbols)), absent, dtype)
        aligned[:, columns] = values
        return bars, aligned
    if values.flags.f_contiguous and not values.flags.c_contiguous:  # as pandas usually stores a table
        return bars, copy_in_tiles(readonly(values.T))
    return bars, np.array(values, order="C")
