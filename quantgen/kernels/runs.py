"""Small passes before and after the ledger. Compiled because a sweep makes them at every point."""

import numpy as np

from quantgen.kernels.accounts import CASH, LONG, SHORT
from quantgen.kernels.jit import kernel


@kernel(allocates=False)
def index_decisions(bars: np.ndarray, active: np.ndarray, out: np.ndarray) -> None:
    """For each bar, the row that is decided there, or -1."""
    for t in range(len(out)):
        out[t] = -1
    for row in range(len(bars)):
        if active[row]:
            out[bars[row]] = row


@kernel(allocates=False)
def equity_and_returns(journal: np.ndarray, capital: float, equity: np.ndarray, returns: np.ndarray) -> None:
    """Equity at each close, and the return into each close after the first. The first return is on the capital."""
    for t in range(len(equity)):
        equity[t] = journal[t, CASH] + journal[t, LONG] + journal[t, SHORT]
    for t in range(len(returns)):
        returns[t] = equity[t + 1] / equity[t] - 1.0
    if len(returns):
        returns[0] = equity[1] / capital - 1.0
