"""quantgen: from a trading idea to evidence that it generalises."""

from quantgen import alpha, backtesting, data, metrics, models
from quantgen.alpha import Formula, check_lookahead, evaluate
from quantgen.backtesting import (
    AsWeights,
    Blend,
    Costs,
    LongShort,
    OnChange,
    Optimized,
    Proportional,
    Stops,
    Strategy,
    TopK,
    TopkDropout,
    backtest,
)
from quantgen.data import Market, Panel, datasets, load
from quantgen.errors import LookaheadError, QuantgenError, QuantgenWarning
from quantgen.validation import Study, WalkForward, generalization, sweep

__version__ = "0.1.0"

__all__ = [
    "AsWeights",
    "Blend",
    "Costs",
    "Formula",
    "LongShort",
    "LookaheadError",
    "Market",
    "OnChange",
    "Optimized",
    "Panel",
    "Proportional",
    "QuantgenError",
    "QuantgenWarning",
    "Stops",
    "Strategy",
    "Study",
    "TopK",
    "TopkDropout",
    "WalkForward",
    "alpha",
    "backtest",
    "backtesting",
    "check_lookahead",
    "data",
    "datasets",
    "evaluate",
    "generalization",
    "load",
    "metrics",
    "models",
    "sweep",
]
