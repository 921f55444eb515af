"""quantgen: from a trading idea to evidence that it generalises."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from quantgen import alpha, backtesting, data, metrics, models, validation
from quantgen._version import __version__ as __version__
from quantgen.alpha import Formula, Scores, check_lookahead, evaluate
from quantgen.backtesting import Blend, Strategy, backtest, compare, load_backtest
from quantgen.core.display import show
from quantgen.data import Market, Panel, datasets, load
from quantgen.errors import LookaheadError, QuantgenError, QuantgenWarning
from quantgen.ledger.costs import Costs
from quantgen.ledger.orders import Order
from quantgen.ledger.stops import Stops
from quantgen.portfolio.entries import OnChange
from quantgen.portfolio.mean_variance import MeanVariance
from quantgen.portfolio.optimizers import Optimized
from quantgen.portfolio.ranked import AsWeights, LongShort, Proportional, TopK, TopkDropout
from quantgen.portfolio.risk import RiskModel
from quantgen.portfolio.rule import Bar, Rule
from quantgen.validation import Study, Tuned, WalkForward, generalization, plot_sweep, sweep

if TYPE_CHECKING:
    from quantgen import book, live, llm, mining, reasoning, traders


__all__ = [
    "AsWeights",
    "Bar",
    "Blend",
    "Costs",
    "Formula",
    "LongShort",
    "LookaheadError",
    "Market",
    "MeanVariance",
    "OnChange",
    "Optimized",
    "Order",
    "Panel",
    "Proportional",
    "QuantgenError",
    "QuantgenWarning",
    "RiskModel",
    "Rule",
    "Scores",
    "Stops",
    "Strategy",
    "Study",
    "TopK",
    "TopkDropout",
    "Tuned",
    "WalkForward",
    "alpha",
    "backtest",
    "backtesting",
    "book",
    "check_lookahead",
    "compare",
    "data",
    "datasets",
    "evaluate",
    "generalization",
    "live",
    "llm",
    "load",
    "load_backtest",
    "metrics",
    "mining",
    "models",
    "plot_sweep",
    "reasoning",
    "show",
    "sweep",
    "traders",
    "validation",
]


def __getattr__(name: str) -> ModuleType:
    """Import the packages that a backtest does not need when they are first named."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
