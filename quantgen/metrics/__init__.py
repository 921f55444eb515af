"""Statistics of returns and of signals."""

from quantgen.metrics.returns import alpha_beta, cagr, max_drawdown, sharpe, sortino, total_return

__all__ = ["alpha_beta", "cagr", "max_drawdown", "sharpe", "sortino", "total_return"]
