"""Strategies, rules, costs and results."""

from quantgen.backtesting.blends import Blend
from quantgen.backtesting.costs import Costs
from quantgen.backtesting.dropout import TopkDropout
from quantgen.backtesting.engine import backtest
from quantgen.backtesting.entries import OnChange
from quantgen.backtesting.optimizers import Optimized
from quantgen.backtesting.results import BacktestResult
from quantgen.backtesting.rules import AsWeights, LongShort, Proportional, TopK
from quantgen.backtesting.stops import Stops
from quantgen.backtesting.strategy import Strategy

__all__ = [
    "AsWeights",
    "BacktestResult",
    "Blend",
    "Costs",
    "LongShort",
    "OnChange",
    "Optimized",
    "Proportional",
    "Stops",
    "Strategy",
    "TopK",
    "TopkDropout",
    "backtest",
]
