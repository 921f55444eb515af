"""Strategies, rules, costs and results."""

from quantgen.backtesting.comparison import Comparison, compare
from quantgen.backtesting.engine import backtest
from quantgen.backtesting.result import BacktestResult
from quantgen.backtesting.saved import SavedBacktest, load_backtest
from quantgen.backtesting.strategy import Blend, Strategy
from quantgen.ledger.costs import Costs
from quantgen.ledger.orders import Order
from quantgen.ledger.stops import Stops
from quantgen.portfolio.entries import OnChange
from quantgen.portfolio.optimizers import Optimized
from quantgen.portfolio.ranked import AsWeights, LongShort, Proportional, TopK, TopkDropout
from quantgen.portfolio.rule import Bar, Rule

__all__ = [
    "AsWeights",
    "BacktestResult",
    "Bar",
    "Blend",
    "Comparison",
    "Costs",
    "LongShort",
    "OnChange",
    "Optimized",
    "Order",
    "Proportional",
    "Rule",
    "SavedBacktest",
    "Stops",
    "Strategy",
    "TopK",
    "TopkDropout",
    "backtest",
    "compare",
    "load_backtest",
]
