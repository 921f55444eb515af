"""Strategies and blends of them: one definition for research, backtests and trading."""

import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.labels import FILLS
from quantgen.alpha.signals import READY_MADE, Signal, describe_signal
from quantgen.backtesting.options import RunOptions
from quantgen.data import Panel
from quantgen.errors import InputError, QuantgenError, check_call, check_choice, check_number, listing
from quantgen.ledger.costs import Costs, check_costs
from quantgen.ledger.market import Venue
from quantgen.ledger.plan import KEEP, REBALANCE, SETTLE, Decisions
from quantgen.ledger.result import Run
from quantgen.ledger.run import Ledger
from quantgen.ledger.schedule import check_schedule
from quantgen.ledger.stops import Stops, check_stops
from quantgen.portfolio.entries import Frame, OnChange, OnSignals, SignalFrames
from quantgen.portfolio.mean_variance import MeanVariance
from quantgen.portfolio.ranked import FixedWeights, LongShort, TopK, TopkDropout
from quantgen.portfolio.rule import FunctionRule, Rule, RuleFunction, is_compiled

_FIFTHS = LongShort(0.2)


class NoSignal(Formula):
    """Stands in where a rule needs no signal: each name that has a price scores 1."""

    def __init__(self) -> None:
        super().__init__("close / close")

    def __str__(self) -> str:
        return "none"

    def __repr__(self) -> str:
        return "None"


NO_SIGNAL = NoSignal()


@dataclass(frozen=True)
class Strategy:
    """A signal, the rule that turns its scores into weights, and how those are traded.

    >>> qg.Strategy("-ts_mean(returns, 5)", qg.TopK(10), rebalance="weekly")
    >>> qg.Strategy({"SPY": 0.6, "TLT": 0.4}, rebalance="monthly")

    Args:
        signal: a formula, its text, or any callable from a Panel to scores. A `Rule` that needs none, or a dict of
            fixed weights, may stand in its place.
        rule: a built-in rule, your own `Rule`, or a function `rule(scores, holdings)` that keeps no state. Both are
            Series by symbol, named with the date; holdings are shares of equity at that close. It returns what
            `Rule.decide` does.
        rebalance: "bar" decides at every close. "daily", "weekly", "monthly", "quarterly" and "yearly" decide at the
            close of each period's first bar. "week_end" and "month_end" need a market. "30min", "8h" and the like
            decide at the first close from each such time on, counted from midnight.
        costs: by default the market's usual ones, `Costs.usual(panel.market)`. `Costs()` is free.
        fill: "next_open", "next_close" or "same_close". By default the next open, or the next close without opens.
        name: a title for reports.
    """

    signal: Signal = NO_SIGNAL
    rule: Rule | RuleFunction = _FIFTHS
    _: KW_ONLY
    rebalance: str = "bar"
    costs: Costs | None = None
    fill: str | None = None
    stops: Stops | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if stands_alone(self.signal):
            if self.rule is not _FIFTHS:
                raise InputError(f"{self.signal!r} is a rule already. Write qg.Strategy(signal, rule), or it alone.")
            object.__setattr__(self, "rule", self.signal)
            object.__setattr__(self, "signal", None)
        if isinstance(self.rule, Mapping):
            object.__setattr__(self, "rule", FixedWeights(self.rule))
        if self.signal is None or isinstance(self.signal, NoSignal):
            object.__setattr__(self, "signal", NO_SIGNAL)
            if isinstance(self.rule, TopK | LongShort | TopkDropout | MeanVariance):
                raise InputError(f"{self.rule!r} ranks names by a signal. Write qg.Strategy(signal, rule).")
        if isinstance(self.signal, type) and issubclass(self.signal, Rule):
            raise InputError(f"{self.signal.__name__} is a class. Pass {self.signal.__name__}().")
        if isinstance(self.signal, str):
            object.__setattr__(self, "signal", Formula(self.signal))
        if not callable(self.signal):
            raise InputError(
                f"A signal is a formula or a function of the panel, not a {type(self.signal).__name__}. "
                f"{READY_MADE} Ready weights go straight to qg.backtest(weights, panel)."
            )
        if isinstance(self.rule, type) or not (isinstance(self.rule, Rule) or callable(self.rule)):
            raise InputError(f"rule={self.rule!r} is not a rule. Pass one such as qg.TopK(10), or a function.")
        if not isinstance(self.rule, Rule):
            check_call(self.rule, "A rule is called as rule(scores, holdings)", None, None)
        elif not is_compiled(self.rule):
            if type(self.rule).decide is Rule.decide:
                raise InputError(f"{self.rule!r} must define decide(self, bar), which returns weights or None.")
            check_call(self.rule.decide, "A Rule's decide is called as decide(self, bar)", None)
        check_schedule(self.rebalance)
        check_costs(self.costs)
        check_stops(self.stops)
        if self.fill is not None:
            check_choice("fill", self.fill, FILLS)

    @classmethod
    def from_signals(
        cls,
        entries: Frame | None = None,
        exits: Frame | None = None,
        *,
        short_entries: Frame | None = None,
        short_exits: Frame | None = None,
        size: float | Signal | None = None,
        gross: float | None = None,
        max_positions: int | None = None,
        **options: Any,
    ) -> "Strategy":
        """A strategy from vectorbt's tables of True and False, by date and symbol. Do not shift them: `fill` lags.

        An entry opens a position of weight `size` (by default, one over the number of symbols) or reverses one, and is
        ignored while that side is held. An entry and an exit on one bar cancel. Entries wait for cash, unless a
        `gross` above 1 asks for leverage; that, `max_positions` and a formula for `size` are as in `OnChange`. The
        tables cannot be checked for look-ahead. `options` are the keywords of `Strategy`.
        """
        if entries is None and short_entries is None:
            raise InputError("from_signals needs entries or short_entries.")
        if unknown := options.keys() - {option.name for option in fields(cls) if option.kw_only}:
            raise InputError(
                f"from_signals has no option {listing(sorted(unknown))}. Fees and slippage go in costs=qg.Costs(...), "
                "stop levels in stops=qg.Stops(...), and the starting cash in qg.backtest(..., capital=)."
            )
        frames = SignalFrames(entries=entries, exits=exits, short_entries=short_entries, short_exits=short_exits)
        return cls(frames, OnSignals(size, gross=gross, max_positions=max_positions), **options)

    @property
    def title(self) -> str:
        """Its name, or else its signal in words, or else its rule."""
        return self.name or (repr(rule_of(self)) if isinstance(self.signal, NoSignal) else describe_signal(self.signal))

    @property
    def candidates(self) -> "dict[str, Strategy]":
        """The strategies that it chooses among, by name, if it is one that chooses."""
        return {}

    def choices(self, panel: Panel) -> pd.DataFrame:
        """What it chose on this panel and when: nothing, unless it is `Tuned`."""
        return pd.DataFrame()

    def under(self, options: RunOptions) -> "Strategy":
        """Itself, for a run with these options. One that chooses has to try its candidates under them too."""
        return self


def stands_alone(given: object) -> TypeGuard[Any]:
    """Whether it is a rule or fixed weights, which make a strategy without a signal."""
    return isinstance(given, Mapping | Rule) and not callable(given)


def rule_of(strategy: Strategy) -> Rule:
    """The strategy's rule, with a user's function wrapped as one."""
    return strategy.rule if isinstance(strategy.rule, Rule) else FunctionRule(strategy.rule)


@dataclass(frozen=True)
class Blend:
    """Strategies that share one account, so that opposite trades cancel before any cost is paid.

    Each keeps its own rule and schedule. When one trades a name, the account goes to the sum of what all of them hold
    or want in it, times their shares. Other names are left alone.

    Args:
        parts: (strategy, share of equity) pairs. The shares need not sum to 1.
        costs, fill: those of the account. By default the parts' own, which must then agree.
        stops: on the account's positions. The parts cannot have their own, since the account holds only their sum.
        name: a title for reports.
    """

    parts: Iterable[tuple[Strategy, float]]
    _: KW_ONLY
    costs: Costs | None = None
    fill: str | None = None
    stops: Stops | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        given = self.parts.items() if isinstance(self.parts, dict) else self.parts
        parts = tuple(given) if isinstance(given, Iterable) else ()
        if not parts or not all(map(_is_pair, parts)):
            raise InputError("A Blend takes (strategy, share) pairs, as in qg.Blend([(value, 0.6), (trend, 0.4)]).")
        for strategy, share in parts:
            check_number(f"The share of {strategy.title}", share, above=0)
            if strategy.stops is not None:
                raise InputError(
                    f"{strategy.title} has stops, and the account holds only net positions. Give the Blend stops=."
                )
        object.__setattr__(self, "parts", parts)
        for option in ("costs", "fill"):
            if getattr(self, option) is None:
                values = [getattr(strategy, option) for strategy, _ in parts]
                if any(value != values[0] for value in values):
                    raise InputError(f"The parts of the blend differ in {option}. Give the Blend its own {option}=.")
                object.__setattr__(self, option, values[0])
        check_costs(self.costs)
        check_stops(self.stops)
        shared = RunOptions(costs=self.costs, fill=self.fill)
        object.__setattr__(self, "parts", tuple((strategy.under(shared), share) for strategy, share in parts))

    def choices(self, panel: Panel) -> pd.DataFrame:
        """Those of its tuned parts, with the number of each."""
        tables = [part.choices(panel).assign(part=number) for number, (part, _) in enumerate(self.parts, 1)]
        return pd.concat([table for table in tables if len(table)] or [pd.DataFrame()])

    def under(self, options: RunOptions) -> "Blend":
        """As `Strategy.under`. The stops are the account's alone."""
        if not any(part.candidates for part, _ in self.parts):
            return self
        parts = [(part.under(RunOptions(rebalance=options.rebalance)), share) for part, share in self.parts]
        return replace(self, parts=parts, costs=options.costs or self.costs, fill=options.fill or self.fill)

    @property
    def title(self) -> str:
        """Its name, or else its parts'."""
        return self.name or " + ".join(f"{share:g} x {strategy.title}" for strategy, share in self.parts)


def _is_pair(part: object) -> bool:
    return isinstance(part, tuple | list) and len(part) == 2 and isinstance(part[0], Strategy)


def parts_and_shares(strategy: Strategy | Blend) -> list[tuple[Strategy, float]]:
    """Each part with its share of the capital. A lone strategy is its own one part."""
    return list(strategy.parts) if isinstance(strategy, Blend) else [(strategy, 1.0)]


def side_signals(strategy: Strategy | Blend | None, stops: Stops | None) -> list[Signal]:
    """What sets its stops' distances and its entries' sizes, which could look ahead as a signal can."""
    rules = [part.rule for part, _ in parts_and_shares(strategy)] if strategy else []
    sizes = [rule.size for rule in rules if isinstance(rule, OnChange) and callable(rule.size)]
    return [*(stops.signals if stops else ()), *sizes]


def tracked_fields(strategy: Strategy | Blend | None) -> set[str | None]:
    """The benchmarks of its rules, with None for equal weights. Empty unless every one of them tracks one."""
    parts = [part for part, _ in parts_and_shares(strategy)] if strategy else []
    rules = [part.rule for part in parts if isinstance(part.rule, MeanVariance) and part.rule.is_relative]
    return {rule.benchmark for rule in rules} if len(rules) == len(parts) else set()


def blend_decisions(
    parts: list[tuple[Decisions, float]], venue: Venue, fill: str, costs: Costs, capital: float
) -> Decisions:
    """The account's decisions, from each part's own and its share."""
    on_paper = Ledger(venue, fill, costs, on_paper=True)  # only the sum has to be tradable
    netted = net_decisions([(on_paper.run(part, capital * share), share) for part, share in parts], venue.bars)
    if any(part.orders.count for part, _ in parts):
        raise InputError("A Blend nets its parts' target weights, and one of them places orders. Run that one alone.")
    netted.fallbacks += [each for part, _ in parts for each in part.fallbacks]
    netted.weighs_costs = any(part.weighs_costs for part, _ in parts)
    return netted


def net_decisions(sleeves: list[tuple[Run, float]], bars: slice) -> Decisions:
    """One plan from each part's own cost-free run, and its share."""
    decided = np.flatnonzero(np.any([run.plan.row[bars] >= 0 for run, _ in sleeves], axis=0)) + bars.start
    shape = (len(decided), sleeves[0][0].tape.close.shape[1])
    weights, traded = np.zeros(shape), np.zeros(shape, bool)
    modes, fresh_bar = np.full(shape, KEEP, np.int8), np.full(shape, -1, np.int32)
    for run, share in sleeves:
        wanted, trades = _intentions(run, decided)
        weights += share * wanted
        traded |= trades
        if len(run.plan.fresh_bar):  # a part that trades on changes of its signal
            rows = np.maximum.accumulate(run.plan.row)[decided]
            fresh_bar[rows >= 0] = np.maximum(fresh_bar[rows >= 0], run.plan.fresh_bar[rows[rows >= 0]])
            modes[wanted != 0] = SETTLE
    modes[traded] = REBALANCE
    netted = Decisions(decided, np.where(np.abs(weights) > 1e-12, weights, 0.0), np.ones(len(decided), bool), modes)
    netted.fresh_bar = fresh_bar if (fresh_bar >= 0).any() else netted.fresh_bar
    words = "A part of the blend lost all of its share, and holds nothing from here on."
    netted.fallbacks = [(run.bars.stop - 1, words) for run, _ in sleeves if run.ruined]
    return netted


def _intentions(run: Run, bars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What one part holds or wants at these closes, and which names it trades there."""
    held = np.zeros(run.tape.close.shape)
    held[run.bars] = np.nan_to_num(run.weights)
    wanted, trades = held[bars], np.zeros_like(held[bars], bool)
    deciding = (run.plan.row[bars] >= 0) & (bars < run.bars.stop - run.ruined)
    rows, own_bars = run.plan.row[bars[deciding]], bars[deciding]
    targets = np.nan_to_num(run.plan.weights[rows])
    # A same-close fill is already in that close's holdings.
    before = held[own_bars] if run.terms.lag else held[own_bars - 1] * (own_bars > 0)[:, None]
    kept = (run.plan.modes[rows] != REBALANCE) & (targets * before > 0) if len(run.plan.modes) else False
    wanted[deciding] = np.where(kept, held[own_bars], targets)
    trades[deciding] = ((targets != 0) | (before != 0)) & ~np.asarray(kept)
    return wanted, trades


def read_strategy(path: Path) -> Strategy | Blend:
    """Run a user's file and return the `strategy` that it defines. It may import the files beside it."""
    if not path.is_file():
        raise InputError(f"There is no strategy file at {path}.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # last, so that a file named signal.py or random.py hides no real module
    try:
        strategy = runpy.run_path(str(path), run_name=f"strategy_{path.stem}").get("strategy")
    except (Exception, SystemExit) as error:
        raise InputError(describe_failure(error, path) or f"{path}: {type(error).__name__}: {error}") from error
    strategy = Strategy(rule=strategy) if stands_alone(strategy) else strategy
    if not isinstance(strategy, Strategy | Blend):
        found = "nothing of that name" if strategy is None else f"a {type(strategy).__name__}"
        raise InputError(f"{path} must define `strategy = qg.Strategy(...)`, and defines {found}.")
    return strategy if strategy.name else replace(strategy, name=path.stem)


@contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """Turn an error that passed through the user's file into one of ours, which names the line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        failure = path and not isinstance(error, QuantgenError) and describe_failure(error, path)
        if not failure:
            raise
        raise InputError(failure) from error


def describe_failure(error: BaseException, path: Path) -> str | None:
    """An error in words, with the line of the user's file that it passed through; None if it did not."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}, line {lines[-1]}: {type(error).__name__}: {error}" if lines else None
