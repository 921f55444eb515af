"""From a strategy and a panel to a result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.formula import check_panel
from quantgen.alpha.labels import resolve_fill
from quantgen.alpha.lookahead import refuse_lookahead
from quantgen.alpha.signals import Signal, score_array
from quantgen.backtesting.benchmarks import find_benchmark
from quantgen.backtesting.costs import Costs
from quantgen.backtesting.frames import frame_decisions
from quantgen.backtesting.results import BacktestResult
from quantgen.backtesting.setups import Setup
from quantgen.backtesting.runs import run_ledger
from quantgen.backtesting.schedule import SCHEDULES
from quantgen.backtesting.strategy import Strategy, check_costs, rule_of
from quantgen.backtesting.venue import Venue
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.errors import check_choice, check_number, warn

Tradable = Strategy | Signal | pd.DataFrame | pd.Series


def backtest(
    strategy: Tradable,
    panel: Panel,
    *,
    capital: float = 1e6,
    costs: Costs | None = None,
    fill: str | None = None,
    rebalance: str | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    benchmark: str | pd.Series | None = None,
    check: bool = True,
) -> BacktestResult:
    """Trade a strategy through a cash-and-shares ledger.

    Args:
        strategy: a `Strategy`; a bare signal, traded long-short; or target weights by decision date and symbol, where
            an all-NaN row means no rebalance and any other NaN means 0.
        capital: starting cash, in the currency of the prices.
        costs, fill, rebalance: override the strategy's own.
        start, end: first and last bar, inclusive. The signal still sees the bars before `start`.
        benchmark: a symbol or reference of the panel, or a Series of prices. By default, equal weights in all symbols.
        check: recompute a user's function without its future at a few dates, and raise `LookaheadError` on a leak.
    """
    backtester = Backtester(
        panel, capital=capital, costs=costs, fill=fill, rebalance=rebalance, start=start, end=end, benchmark=benchmark
    )
    result = backtester.run(strategy, check=check)
    for problem in result._problems():
        warn(problem)
    return result


class Backtester:
    """A panel and the options of `backtest`, prepared once for any number of strategies."""

    def __init__(
        self,
        panel: Panel,
        *,
        capital: float = 1e6,
        costs: Costs | None = None,
        fill: str | None = None,
        rebalance: str | None = None,
        start: DateLike | None = None,
        end: DateLike | None = None,
        benchmark: str | pd.Series | None = None,
    ) -> None:
        check_panel(panel)
        check_number("capital", capital, above=0)
        if costs is not None:
            check_costs(costs)
        if rebalance is not None:
            check_choice("rebalance", rebalance, SCHEDULES)
        options = {"costs": costs, "fill": fill, "rebalance": rebalance}
        self._overrides: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        self._capital, self._bars = float(capital), panel.rows(start, end)
        self._whole = panel
        self._venue = Venue(panel if end is None else panel.until(end))
        self._benchmark = find_benchmark(benchmark, self._venue, self._bars)

    def run(self, strategy: Tradable, *, check: bool) -> BacktestResult:
        """Backtest one strategy. Safe to call from several threads."""
        panel, source = self._venue.panel, self._settle(strategy)
        if isinstance(source, Strategy):
            fill, costs = resolve_fill(panel, source.fill), source.costs
            scores = score_array(source.signal, panel)
            if check:
                refuse_lookahead(source.signal, panel, scores)
            bars = np.flatnonzero(self._venue.schedule(source.rebalance)[self._bars]) + self._bars.start
            decisions = rule_of(source)._decide(scores, panel, bars)
        else:
            fill, costs = resolve_fill(panel, self._overrides.get("fill")), self._overrides.get("costs", Costs())
            wanted = np.zeros(len(self._whole.dates), bool)
            wanted[self._bars] = self._venue.schedule(self._overrides.get("rebalance", "bar"))[self._bars]
            decisions = frame_decisions(source, self._whole, wanted)
        tape, terms = self._venue.tape(fill, costs), self._venue.terms(fill, costs)
        run = run_ledger(tape, terms, decisions, self._capital, self._bars)
        setup = Setup(panel, source if isinstance(source, Strategy) else None, fill, costs, self._benchmark)
        return BacktestResult(setup, run)

    def _settle(self, strategy: Tradable) -> Strategy | pd.DataFrame | pd.Series:
        if isinstance(strategy, pd.DataFrame | pd.Series):
            return strategy
        whole = strategy if isinstance(strategy, Strategy) else Strategy(strategy)
        return replace(whole, **self._overrides) if self._overrides else whole
