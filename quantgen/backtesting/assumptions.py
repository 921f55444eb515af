"""What was backtested, and what a reader must know besides its figures."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.in_sample import signal_notes
from quantgen.alpha.signals import BuiltinSignal, describe_signal
from quantgen.backtesting.benchmark import Benchmark, describe_weights
from quantgen.backtesting.strategy import Blend, Strategy, rule_of, tracked_fields
from quantgen.data import Market, Panel
from quantgen.data.instruments import derivatives, has_instruments
from quantgen.data.panel import describe_time
from quantgen.errors import listing
from quantgen.ledger.costs import Costs, Rate, describe_rate
from quantgen.ledger.events import pays_dividends
from quantgen.ledger.market import BLIND_STOPS, Venue
from quantgen.ledger.plan import Decisions
from quantgen.ledger.result import SHORTS_REFUSED, Run
from quantgen.ledger.run import Ledger
from quantgen.ledger.stops import WIDE_STOPS, Stops
from quantgen.portfolio.entries import SignalFrames
from quantgen.portfolio.optimizers import FAILURE

NOTHING_TRADED = "Nothing was traded."
_FILLS = {
    "next_open": "Decided at a close, filled at the next open.",
    "next_close": "Decided at a close, filled at the next close.",
    "same_close": "Filled at the very close that the decision used, which real orders cannot count on.",
}


@dataclass(frozen=True)
class Setup:
    """The settled inputs of one backtest. `strategy` is None for ready weights, and `scores` also for a blend."""

    ledger: Ledger
    bars: slice  # the venue's, from the first decision on
    strategy: Strategy | Blend | None
    rebalance: str | None  # where it overrides the strategy's
    benchmark: Benchmark
    risk_free: Rate | None  # None for just what cash earns, night by night
    scores: np.ndarray | None
    fallbacks: list[tuple[int, str]]
    check_skipped: bool
    sources: Sequence[BuiltinSignal] = ()  # the fitted models and ready-made scores that its signals and rules drew on
    decide: Callable[[Costs, float], Decisions] | None = None  # anew, where they depend on the costs and the capital

    @property
    def venue(self) -> Venue:
        return self.ledger.venue

    @property
    def fill(self) -> str:
        return self.ledger.fill

    @property
    def costs(self) -> Costs:
        return self.ledger.costs

    @property
    def stops(self) -> Stops | None:
        return self.ledger.stops

    @property
    def panel(self) -> Panel:
        return self.venue.panel

    @property
    def title(self) -> str:
        return self.strategy.title if self.strategy else "Target weights"

    @property
    def fixed_risk_free(self) -> float | None:
        """The yearly risk-free rate, unless its return differs from bar to bar."""
        return None if self.risk_free is None or isinstance(self.risk_free, pd.Series) else float(self.risk_free)

    def riskless_returns(self, periods: int) -> np.ndarray | float:
        """The risk-free return of each of the first periods, or one number for all of them."""
        rate = self.risk_free
        if rate is None:
            return self.venue.interest(self.costs)[self.bars][1 : periods + 1, 0]
        if isinstance(rate, pd.Series):
            rate = self.venue.rate("risk_free", rate)[self.bars][1 : periods + 1]
        return rate / self.panel.periods_per_year

    def assumptions(self) -> dict[str, str]:
        """Everything that a reader needs to judge the figures, by topic."""
        panel = self.panel
        risk_free = "what cash earns" if self.risk_free is None else describe_rate(self.risk_free)
        return self._source() | {
            "Fills": f"{_FILLS[self.fill]} What is unfilled lapses until the next rebalance.",
            "Stops": f"{self.stops}. A gap fills at the open, and the loss wins a tie." if self.stops else "none",
            "Costs": str(self.costs),
            "Risk-free rate": f"{risk_free}, in Sharpe and alpha",
            "Market": _describe_market(panel.market),
            "Data": f"{len(panel.symbols):,} symbols, {panel.periods_per_year:,g} bars a year. "
            "Holdings earn the adjusted close's return; a missing price freezes a position at its last one.",
            **self._account(),
            "Benchmark": self.benchmark.describe(self.bars),
        }

    def _account(self) -> dict[str, str]:
        panel, words = self.panel, {}
        if derivatives(panel).any():
            words["Contracts"] = "They cost no cash, and settle at each close. A roll is two fills, with their costs."
        if has_instruments(panel) and panel.currency:
            words["Currency"] = f"{panel.currency}. Each trade and settlement is exchanged at its day's rate, for free."
        if self.ledger.dividends == "cash":
            words["Dividends"] = "Paid in cash on their ex-dates."
        if self.ledger.deposits is not None:
            words["Deposits"] = "Returns are time-weighted. The benchmark's curve takes the same deposits."
        return words

    def _source(self) -> dict[str, str]:
        if self.strategy is None:
            return {"Weights": "Given by the user, and not checked for look-ahead."}
        if isinstance(self.strategy, Strategy):
            return self._describe(self.strategy)
        return {
            f"Part {number}, share {share:g}": "\n".join(map(": ".join, self._describe(part).items()))
            for number, (part, share) in enumerate(self.strategy.parts, 1)
        }

    def _describe(self, strategy: Strategy) -> dict[str, str]:
        signal, rebalance = strategy.signal, self.rebalance or strategy.rebalance
        unchecked = isinstance(signal, SignalFrames) or (self.check_skipped and not isinstance(signal, Formula))
        return {
            "Signal": describe_signal(signal) + (" (not checked for look-ahead)" if unchecked else ""),
            "Rule": repr(rule_of(strategy)),
            "Rebalance": "every bar" if rebalance == "bar" else rebalance,
        }


def _describe_market(market: Market | None) -> str:
    if market is None:
        return "none given: fractional shares, no price limits, shorts allowed"
    size = market.lot_size
    lots = "fractional shares" if size == 0 else "whole shares" if size == 1 else f"lots of {size:g}"
    limits = "price limits" if market.price_limit else "no price limits"
    shorts = "shorts allowed" if market.shorts else "no overnight shorts" if market.intraday_shorts else "no shorts"
    sales = "" if market.same_day_sales else ", no sale on the day of purchase"
    return f"{market.name}: {lots}, {limits}, {shorts}{sales}"


def problems(setup: Setup, run: Run) -> list[str]:
    """Ways in which the run is so far from what the user wrote that a warning is due."""
    fallbacks = [note for note in _fallbacks(setup) if note.startswith((FAILURE, BLIND_STOPS, WIDE_STOPS))]
    return _refused_shorts(run) + fallbacks + _held_overnight(setup, run)


def notes(setup: Setup, run: Run) -> list[str]:
    """Every caveat, for summaries and reports."""
    panel = setup.panel
    fitted = signal_notes([*signals_of(setup.strategy), *setup.sources], panel, run.bars)
    found = [*setup.venue.data_notes, *fitted, *_refused_shorts(run), *_fallbacks(setup)]
    found += _held_overnight(setup, run)
    for tracked in sorted(
        {describe_weights(field) for field in tracked_fields(setup.strategy)} - {setup.benchmark.name}
    ):
        found.append(f"The rule tracks {tracked}, so its target is not for the tracking error against this benchmark.")
    if len(run.records.flows):
        found += _account_notes(setup, run)
    if run.ruined:
        found.append(f"Ruined on {describe_time(panel.dates[run.bars.stop - 1])}: equity fell to zero or below.")
    if not run.fill_count:
        found.append(NOTHING_TRADED)
    if len(frozen := run.frozen_columns):
        symbols = listing(panel.symbols[frozen])
        found.append(f"Held without a price at the end, and valued at the last known one: {symbols}.")
    return found


def _account_notes(setup: Setup, run: Run) -> list[str]:
    panel, ledger, found = setup.panel, setup.ledger, []
    if (calls := np.flatnonzero(run.booked("calls"))).size:
        more = f", and on {len(calls) - 1:,} later bars" * (len(calls) > 1)
        found.append(f"Liquidated for want of margin on {describe_time(panel.dates[run.bars][calls[0]])}{more}.")
    if derivatives(panel).any():
        table = panel.instruments
        if len(names := table.index[(table["kind"] == "future") & table[["margin", "maintenance"]].isna().all(axis=1)]):
            found.append(f"No margin is stated for {listing(names)}, so nothing limits their leverage or calls it.")
        if len(names := table.index[table["kind"] == "perpetual"].difference(panel.funding["symbol"])):
            found.append(f"No funding is recorded for {listing(names)}, so none is paid.")
    if ledger.dividends == "cash" and (unrecorded := ~pays_dividends(panel) & ~derivatives(panel)).any():
        found.append(
            f"No dividend is recorded for {listing(panel.symbols[unrecorded])}; any in their prices is reinvested."
        )
    if ledger.deposits is not None and not np.isclose(ledger.deposits.sum(), paid := run.booked("deposits").sum()):
        found.append(
            f"Deposits of {ledger.deposits.sum() - paid:,.2f} are dated outside these bars, and were left out."
        )
    return found


def signals_of(strategy: object) -> list[Any]:
    """The signals behind anything that can be backtested."""
    if isinstance(strategy, Blend):
        return [part.signal for part, _ in strategy.parts]
    return [strategy.signal if isinstance(strategy, Strategy) else strategy]


def _refused_shorts(run: Run) -> list[str]:
    refused = run.blocked_counts.get(SHORTS_REFUSED, 0)
    words = (
        f"The market allows no short sales, so {refused:,} orders were blocked and only the long side traded. "
        "Use a long-only rule, or Market(..., shorts=True)."
    )
    return [words] if refused else []


def _held_overnight(setup: Setup, run: Run) -> list[str]:
    if not (setup.stops and setup.stops.end_of_day):
        return []
    is_held = (run.booked("long") != run.booked("short"))[:-1] & (run.tape.nights[run.bars][1:] > 0)
    if not is_held.any():
        return []
    first = setup.panel.days[run.bars][is_held.argmax()]
    nights = f"{is_held.sum():,} of the nights, the first after {first:%Y-%m-%d}"
    return [f"Something was held on {nights}: it had no price at the day's end, or is in result.blocked."]


def _fallbacks(setup: Setup) -> list[str]:
    """Each kind of fallback once: its first occurrence, and how many there were."""
    if not setup.fallbacks:
        return []
    counts: Counter[str] = Counter()
    first: dict[str, tuple[int, str]] = {}
    for bar, words in sorted(setup.fallbacks):
        kind = words.partition(":")[0]
        counts[kind] += 1
        first.setdefault(kind, (bar, words))
    found = []
    for kind, (bar, words) in first.items():
        more = f", and {counts[kind] - 1:,} more times" if counts[kind] > 1 else ""
        when = "" if kind.startswith((BLIND_STOPS, WIDE_STOPS)) else f" ({describe_time(setup.panel.dates[bar])}{more})"
        found.append(f"{words.rstrip('.')}{when}.")
    return found
