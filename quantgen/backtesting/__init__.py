"""Strategies, rules, costs and results."""

from quantgen.backtesting.costs import Costs
from quantgen.backtesting.dropout import TopkDropout
from quantgen.backtesting.engine import backtest
from quantgen.backtesting.results import BacktestResult
from quantgen.backtesting.rules import AsWeights, LongShort, Proportional, TopK
from quantgen.backtesting.strategy import Strategy

__all__ = [
    "AsWeights",
    "BacktestResult",
    "Costs",
    "LongShort",
    "Proportional",
    "Strategy",
    "TopK",
    "TopkDropout",
    "backtest",
]
