"""Order books: vendors' feeds, replay and features; scoring a forecast; simulation, backtests and parent orders."""

from quantgen.book.calibration import Calibration, calibrate
from quantgen.book.depth import plot_depth
from quantgen.book.evaluation import Scorecard, evaluate
from quantgen.book.events import Events, Instrument
from quantgen.book.execution.algorithms import TWAP, VWAP, Adaptive, Passive
from quantgen.book.execution.engine import backtest
from quantgen.book.execution.fees import Fees
from quantgen.book.execution.result import ExecutionResult
from quantgen.book.execution.shortfall import Shortfall
from quantgen.book.execution.strategies import Quoter, Taker
from quantgen.book.execution.working import execute
from quantgen.book.feeds.reader import read, read_snapshots
from quantgen.book.microstructure import features
from quantgen.book.reconstruction import replay, replay_chunks
from quantgen.book.simulation import match, simulate

__all__ = [
    "TWAP",
    "VWAP",
    "Adaptive",
    "Calibration",
    "Events",
    "ExecutionResult",
    "Fees",
    "Instrument",
    "Passive",
    "Quoter",
    "Scorecard",
    "Shortfall",
    "Taker",
    "backtest",
    "calibrate",
    "evaluate",
    "execute",
    "features",
    "match",
    "plot_depth",
    "read",
    "read_snapshots",
    "replay",
    "replay_chunks",
    "simulate",
]
