"""From a strategy and a panel to a result."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha import Formula, tracing
from quantgen.alpha.formula.engine import check_panel, masked, members
from quantgen.alpha.labels import resolve_fill
from quantgen.alpha.lookahead import checked_scores, refuse_inputs_lookahead
from quantgen.alpha.signals import BuiltinSignal, Signal
from quantgen.backtesting.assumptions import Setup, signals_of
from quantgen.backtesting.benchmark import Benchmark, check_weights, find_benchmark, weighted_benchmark
from quantgen.backtesting.options import RunOptions
from quantgen.backtesting.result import BacktestResult
from quantgen.backtesting.strategy import (
    Blend,
    Strategy,
    blend_decisions,
    parts_and_shares,
    rule_of,
    side_signals,
    tracked_fields,
)
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.on_disk import by_dates
from quantgen.data.price_vetoes import refuse_if_changed, suspects_of
from quantgen.errors import DataError, InputError, warn
from quantgen.ledger.costs import NO_COSTS, Costs, Rate, costs_in_force
from quantgen.ledger.events import over_holidays, pays_dividends
from quantgen.ledger.market import Venue
from quantgen.ledger.plan import Decisions, frame_decisions
from quantgen.ledger.run import Ledger
from quantgen.ledger.stops import Stops
from quantgen.portfolio.entries import SignalFrames
from quantgen.portfolio.rule import Rule, decisions_of
from quantgen.tables import Source

Tradable: TypeAlias = Strategy | Blend | Signal | Rule | Mapping[str, float] | pd.DataFrame | pd.Series


def backtest(
    strategy: Tradable,
    panel: Panel,
    *,
    capital: float = 1e6,
    costs: Costs | None = None,
    fill: str | None = None,
    rebalance: str | None = None,
    stops: Stops | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    benchmark: str | pd.Series | None = None,
    risk_free: Rate | None = None,
    deposits: "pd.Series | Source | None" = None,
    dividends: str = "reinvest",
    check: bool = True,
) -> BacktestResult:
    """Trade a strategy through the ledger, from its first decision on.

    Args:
        strategy: a `Strategy` or `Blend`; a bare signal, traded long-short; a bare `Rule`; a dict of fixed weights; or
            target weights by decision date and symbol, where an all-NaN row means no rebalance and other NaNs mean 0.
        capital: starting cash, in the panel's currency.
        costs, fill, rebalance, stops: override the strategy's own. Where neither states costs, the market's usual ones
            apply (`Costs.usual`). `Costs()` is free.
        start, end: first and last bar, inclusive. The signal still sees the bars before `start`.
        benchmark: a symbol or reference of the panel, a field that weights its members (such as a capitalisation), or
            a Series of prices. By default the one that a `MeanVariance` tracks, or else equal weights in all symbols.
        risk_free: the yearly rate behind Sharpe and alpha, as a number or a dated Series. By default what cash earns.
        deposits: amounts by date, or a table of them; negative to withdraw. Each comes just before the fills of the
            first bar from its date on. Returns are then time-weighted, and the summary also has the money-weighted one.
        dividends: "reinvest", or "cash" where they are recorded. A short pays recorded ones in cash either way.
        check: recompute a user's function without its future at a few dates, and raise `LookaheadError` on a leak.
            A rule is also refused if it keeps state outside `bar.state`.
    """
    result = Backtester(panel, RunOptions.among(locals())).run(strategy, check=check)
    for problem in result.problems():
        warn(problem)
    return result


def needs_check(strategy: Tradable) -> bool:
    """Whether it has a signal that could look ahead and can be recomputed."""
    return any(callable(signal) and not isinstance(signal, Formula | SignalFrames) for signal in signals_of(strategy))


def scores_of(signal: Signal, panel: Panel, *, check: bool, rows: slice | None = None) -> np.ndarray:
    """The scores that a rule is given. With `check`, a function that looks ahead is refused."""
    if isinstance(signal, SignalFrames):
        return masked(signal.scores(panel), members(panel))
    return held_over(checked_scores(signal, panel, check=check, rows=rows), panel)


def held_over(scores: np.ndarray, panel: Panel) -> np.ndarray:
    """The scores with each member's last one while its market is shut."""
    carried = over_holidays(scores, panel)
    if carried is scores:
        return scores
    if (universe := members(panel)) is None:
        return readonly(carried)
    return readonly(by_dates(panel, lambda rows: masked(carried[rows], universe[rows])))


class Backtester:
    """A panel and the options of `backtest`, prepared once for any number of strategies."""

    def __init__(self, panel: Panel, options: RunOptions) -> None:
        check_panel(panel)
        self._whole, self._options, self._capital = panel, options, float(options.capital)
        visible = panel if options.end is None else panel.until(options.end)
        self._venue = Venue(visible, panel.rows(options.start, options.end))
        self._benchmark = find_benchmark(options.benchmark, self._venue)
        self._latest: Ledger | None = None
        if options.dividends == "cash" and not pays_dividends(panel).any():
            raise DataError(
                "dividends='cash' needs their dates and amounts, and the panel has none. Load them with actions=, or "
                "as a column of the prices."
            )

    @property
    def panel(self) -> Panel:
        """The bars that a signal sees."""
        return self._venue.panel

    def run(self, strategy: Tradable, *, check: bool, scored: np.ndarray | None = None) -> BacktestResult:
        """Backtest one strategy, unless a likely split would change the result. Safe to call from several threads.

        `scored` are its formula's scores on `panel`, where they are at hand.
        """
        result = self.trade(strategy, check, scored)
        if suspects_of(self._venue.panel):

            def again(panel: Panel) -> np.ndarray:
                return self._figures(Backtester(panel, self._options).trade(strategy, False))

            refuse_if_changed(self._whole, self._figures(result), again, "this backtest")
        return result

    def _figures(self, result: BacktestResult) -> np.ndarray:
        """What a move in one symbol could change. The default benchmark leaves such moves out."""
        chosen = result.setup.benchmark.returns if isinstance(self._options.benchmark, str) else np.empty(0)
        return np.append(result.run.equity / self._capital, chosen)

    def trade(self, strategy: Tradable, check: bool, scored: np.ndarray | None = None) -> BacktestResult:
        """`run`, without the refusal of likely splits."""
        options, is_table = self._options, isinstance(strategy, pd.DataFrame | pd.Series)
        given: Any = strategy
        own: Any = None if is_table else given if isinstance(given, Strategy | Blend) else Strategy(given)
        own = own and own.under(options)
        fill = resolve_fill(self._venue.panel, options.fill or (own and own.fill))
        costs = costs_in_force(options.costs or (own and own.costs), self._venue.panel)
        stops = options.stops or (own and own.stops)
        if check and (others := side_signals(own, stops)):
            refuse_inputs_lookahead(others, self._venue.panel)
        ledger = self._latest  # most of a sweep's strategies trade on the same terms
        if ledger is None or (ledger.fill, ledger.costs, ledger.stops) != (fill, costs, stops):
            ledger = self._latest = Ledger(
                self._venue, fill, costs, stops, dividends=options.dividends, deposits=options.deposits
            )

        scores, sources, decide = list[np.ndarray](), list[BuiltinSignal](), None
        if own is not None:
            with tracing.traced() as sources:
                if scored is not None:
                    scores = [held_over(readonly(scored), self.panel)]
                else:
                    score = partial(scores_of, panel=self.panel, check=check, rows=self._venue.bars)
                    scores = list(map(score, signals_of(own)))
                decide = partial(_decisions, own, scores, self._venue, options.rebalance, fill)
                decisions = decide(costs, self._capital, check=check)
        else:
            if options.rebalance not in (None, "bar"):
                raise InputError("A table of weights rebalances on its own dates. Leave out rebalance=, or some rows.")
            decisions = frame_decisions(strategy, self._whole, self._venue.bars)
        if stops and len(decisions.fresh_bar) and self._venue.bars.start:
            self._drop_stopped_entries(decisions, own, fill, stops)
        bars, benchmark = self._venue.bars, self._benchmark_of(own)
        first = ledger.first_bar(decisions, self._capital)
        if first is not None and first > bars.start:  # a warm-up is no part of the record
            benchmark = benchmark._replace(returns=benchmark.returns[first - bars.start :])
            bars = slice(first, bars.stop)
        check_weights(benchmark, self._venue.panel, bars)
        run = ledger.run(decisions, self._capital, first=bars.start)
        run.refuse_impossible()

        risk_free = options.risk_free if options.risk_free is not None or costs.cash_rate is not None else 0.0
        fallbacks = decisions.fallbacks + (self._venue.stop_fallbacks if stops and stops.watches_bars else [])
        if stops and stops.signals:
            fallbacks += [(bars.start, words) for words in stops.doubts(self._venue.stop_terms(stops).distances)]
        unchecked = not check and needs_check(strategy)
        setup = Setup(
            ledger=ledger,
            bars=bars,
            strategy=own,
            rebalance=options.rebalance,
            benchmark=benchmark,
            risk_free=risk_free,
            scores=scores[0] if isinstance(own, Strategy) else None,
            fallbacks=fallbacks,
            check_skipped=unchecked,
            sources=sources,
            decide=decide if decisions.weighs_costs else None,
        )
        return BacktestResult(setup, run)

    def _drop_stopped_entries(self, decisions: Decisions, strategy: Strategy | Blend, fill: str, stops: Stops) -> None:
        """A late start joins the positions that earlier signals opened, but not those that a stop has ended since."""
        earlier = self._whole.until(self._whole.dates[self._venue.bars.start])
        options = RunOptions(
            capital=self._capital, costs=NO_COSTS, fill=fill, rebalance=self._options.rebalance, stops=stops
        )
        with tracing.nested():  # a model may have no scores yet
            run = Backtester(earlier, options).trade(strategy, False).run
        assert run.levels is not None
        stale = decisions.fresh_bar + run.terms.lag <= run.levels.stopped_bar
        decisions.weights[stale & (decisions.weights * run.levels.locked > 0)] = 0.0

    def _benchmark_of(self, strategy: Strategy | Blend | None) -> Benchmark:
        """The one that was asked for, or else the one that its rule tracks."""
        tracked, field = tracked_fields(strategy), self._benchmark.field
        if field and tracked == {None}:
            raise InputError(
                f"The rule tracks equal weights, and the backtest {field}. Give the rule benchmark={field!r}."
            )
        if self._options.benchmark is None and len(tracked) == 1:
            return weighted_benchmark(tracked.pop(), self._venue)
        return self._benchmark


def _decisions(
    strategy: Strategy | Blend,
    scores: list[np.ndarray],
    venue: Venue,
    rebalance: str | None,
    fill: str,
    costs: Costs,
    capital: float,
    *,
    check: bool = False,
) -> Decisions:
    """From the scores of each part."""
    made = []
    for (part, share), values in zip(parts_and_shares(strategy), scores, strict=True):
        bars = venue.decision_bars(rebalance or part.rebalance)
        made.append((decisions_of(rule_of(part), values, venue.panel, bars, check=check), share))
    return blend_decisions(made, venue, fill, costs, capital) if isinstance(strategy, Blend) else made[0][0]
