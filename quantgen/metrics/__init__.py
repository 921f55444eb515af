"""Statistics of returns and of signals."""

from quantgen.metrics.returns import alpha_beta, cagr, max_drawdown, sharpe, sortino, total_return
from quantgen.metrics.shift import domain_shift

__all__ = ["alpha_beta", "cagr", "domain_shift", "max_drawdown", "sharpe", "sortino", "total_return"]
