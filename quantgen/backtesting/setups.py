"""What was backtested, and the assumptions behind it in words."""

from dataclasses import dataclass

from quantgen.alpha.signals import describe_signal
from quantgen.backtesting.benchmarks import Benchmark
from quantgen.backtesting.costs import Costs
from quantgen.backtesting.strategy import Strategy, rule_of, title_of
from quantgen.data import Market, Panel

_FILLS = {
    "next_open": "Decided at a close, filled at the next open.",
    "next_close": "Decided at a close, filled at the next close.",
    "same_close": "Filled at the very close that the decision used, which real orders cannot count on.",
}


@dataclass(frozen=True)
class Setup:
    """The settled inputs of one backtest. `strategy` is None for ready weights."""

    panel: Panel
    strategy: Strategy | None
    fill: str
    costs: Costs
    benchmark: Benchmark

    @property
    def title(self) -> str:
        return title_of(self.strategy) if self.strategy else "Target weights"

    def assumptions(self) -> dict[str, str]:
        """Everything that a reader needs to judge the figures, by topic."""
        strategy, panel = self.strategy, self.panel
        source = {"Weights": "Given by the user, and not checked for look-ahead."}
        if strategy:
            source = {
                "Signal": describe_signal(strategy.signal),
                "Rule": repr(rule_of(strategy)),
                "Rebalance": "every bar" if strategy.rebalance == "bar" else strategy.rebalance,
            }
        return source | {
            "Fills": f"{_FILLS[self.fill]} What is unfilled lapses until the next rebalance.",
            "Costs": str(self.costs),
            "Market": _describe_market(panel.market),
            "Data": f"{len(panel.symbols):,} symbols, {panel.periods_per_year:g} bars a year. "
            "Holdings earn the adjusted close's return; a missing price freezes a position at its last one.",
            "Benchmark": f"{self.benchmark.name}, without costs",
        }


def _describe_market(market: Market | None) -> str:
    if market is None:
        return "none given: fractional shares, no price limits, shorts allowed"
    lots = {0: "fractional shares", 1: "whole shares"}.get(market.lot_size, f"lots of {market.lot_size:g}")  # type: ignore[call-overload]
    limits = "price limits" if market.price_limit else "no price limits"
    return f"{market.name}: {lots}, {limits}, {'shorts allowed' if market.shorts else 'no shorts'}"
