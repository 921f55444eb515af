"""A strategy: one definition for research, backtests and trading."""

import runpy
import sys
import traceback
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

from quantgen.alpha import Formula
from quantgen.alpha.labels import FILLS
from quantgen.alpha.signals import Signal, describe_signal
from quantgen.backtesting.costs import Costs
from quantgen.backtesting.decisions import Rule
from quantgen.backtesting.rules import LongShort
from quantgen.backtesting.schedule import SCHEDULES
from quantgen.backtesting.user_rules import FunctionRule, RuleFunction
from quantgen.errors import InputError, check_choice


@dataclass(frozen=True)
class Strategy:
    """A signal, the rule that turns its scores into weights, and how those are traded.

    Args:
        signal: a formula, its text, or any callable from a Panel to scores.
        rule: a built-in rule, or a function `rule(scores, holdings)`. Both are Series by symbol, named with the date;
            holdings are shares of equity at that close. It returns weights by symbol (a missing name is 0), or None
            to hold. A name whose weight it returns exactly as held is left untraded.
        rebalance: "bar" decides at every close. "daily", "weekly", "monthly", "quarterly" and "yearly" decide at the
            close of each period's first bar. "week_end" and "month_end" need a market.
        fill: "next_open", "next_close" or "same_close". By default the next open, or the next close without opens.
        name: a title for reports.
    """

    signal: Signal
    rule: Rule | RuleFunction = field(default_factory=LongShort)
    _: KW_ONLY
    rebalance: str = "bar"
    costs: Costs = field(default_factory=Costs)
    fill: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.signal, str):
            object.__setattr__(self, "signal", Formula(self.signal))
        if not callable(self.signal):
            raise InputError(
                f"A signal is a formula or a function of the panel, not a {type(self.signal).__name__}. "
                "Ready weights go straight to qg.backtest(weights, panel)."
            )
        if isinstance(self.rule, type) or not (isinstance(self.rule, Rule) or callable(self.rule)):
            raise InputError(f"rule={self.rule!r} is not a rule. Pass one such as qg.TopK(10), or a function.")
        check_choice("rebalance", self.rebalance, SCHEDULES)
        check_costs(self.costs)
        if self.fill is not None:
            check_choice("fill", self.fill, FILLS)


def check_costs(costs: object) -> None:
    """Refuse a bare number, whose unit would be a guess."""
    if not isinstance(costs, Costs):
        raise InputError(f"costs={costs!r} is not a Costs. For 5 basis points a side, pass qg.Costs(bps=5).")


def rule_of(strategy: Strategy) -> Rule:
    """The strategy's rule, with a user's function wrapped as one."""
    return strategy.rule if isinstance(strategy.rule, Rule) else FunctionRule(strategy.rule)


def title_of(strategy: Strategy) -> str:
    """The strategy's name, or else its signal in words."""
    return strategy.name or describe_signal(strategy.signal)


def read_strategy(path: Path) -> Strategy:
    """Run a user's Python file and return the `strategy` that it defines. It may import the files beside it."""
    if not path.is_file():
        raise InputError(f"There is no strategy file at {path}.")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        strategy = runpy.run_path(str(path), run_name=f"strategy_{path.stem}").get("strategy")
    except Exception as error:
        raise InputError(describe_failure(error, path) or f"{path}: {type(error).__name__}: {error}") from error
    if not isinstance(strategy, Strategy):
        found = "nothing of that name" if strategy is None else f"a {type(strategy).__name__}"
        raise InputError(f"{path} must define `strategy = qg.Strategy(...)`, and defines {found}.")
    return strategy if strategy.name else replace(strategy, name=path.stem)


def describe_failure(error: Exception, path: Path) -> str | None:
    """An error in words, with the line of the user's file that it passed through; None if it did not."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}, line {lines[-1]}: {type(error).__name__}: {error}" if lines else None
