"""quantgen: from a trading idea to evidence that it generalises."""

from quantgen import alpha, metrics
from quantgen.alpha import Formula, check_lookahead
from quantgen.backtesting import AsWeights, Costs, LongShort, Proportional, Strategy, TopK, TopkDropout, backtest
from quantgen.data import Market, Panel, datasets, load
from quantgen.errors import QuantgenError, QuantgenWarning
from quantgen.validation import sweep

__version__ = "0.1.0"

__all__ = [
    "AsWeights",
    "Costs",
    "Formula",
    "LongShort",
    "Market",
    "Panel",
    "Proportional",
    "QuantgenError",
    "QuantgenWarning",
    "Strategy",
    "TopK",
    "TopkDropout",
    "alpha",
    "backtest",
    "check_lookahead",
    "datasets",
    "load",
    "metrics",
    "sweep",
]
