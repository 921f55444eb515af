"""The numbers of a backtest's summary."""

import math

import numpy as np

from quantgen.backtesting.runs import Run
from quantgen.backtesting.setups import Setup
from quantgen.backtesting.tables import frozen_columns
from quantgen.kernels import accounts
from quantgen.kernels.jit import readonly
from quantgen.kernels.performance import compound, journal_totals, moments, regress
from quantgen.metrics.returns import yearly_growth, yearly_ratio

_YEAR = np.timedelta64(365, "D")


def key_figures(setup: Setup, run: Run) -> dict[str, float]:
    """Every number in the summary. docs/backtesting.md defines them."""
    per_year = setup.panel.periods_per_year
    returns = readonly(run.returns)
    benchmark = setup.benchmark.returns[: len(returns)]
    times = setup.panel.dates.values
    years = float((times[run.bars.stop - 1] - times[run.bars.start]) / _YEAR)

    final = float(run.equity[-1])
    mean, spread, downside = moments(returns)
    riskless = setup.riskless_returns(len(returns))
    earns = isinstance(riskless, np.ndarray) or riskless != 0
    excess, benchmark_excess = (readonly(each - riskless) if earns else each for each in (returns, benchmark))
    excess_mean, excess_spread, _ = moments(excess) if earns else (mean, spread, downside)
    benchmark_mean, benchmark_spread, _ = moments(benchmark_excess)
    benchmark_growth, benchmark_drawdown = compound(benchmark)
    cagr, benchmark_cagr = yearly_growth(final / run.capital, years), yearly_growth(benchmark_growth, years)
    alpha, beta, alpha_t_stat = regress(excess, benchmark_excess)
    turnover, costs, interest, gross, net, drawdown = journal_totals(readonly(run.journal), run.capital)
    figures = {
        "total_return": final / run.capital - 1.0,
        "cagr": cagr,
        "volatility": spread * math.sqrt(per_year),
        "sharpe": yearly_ratio(excess_mean, excess_spread, per_year),
        "sortino": yearly_ratio(mean, downside, per_year),
        "max_drawdown": drawdown,
        "turnover": turnover * per_year / len(returns) if len(returns) else math.nan,
        "gross_exposure": gross,
        "net_exposure": net,
        "benchmark_cagr": benchmark_cagr,
        "benchmark_sharpe": yearly_ratio(benchmark_mean, benchmark_spread, per_year),
        "benchmark_max_drawdown": benchmark_drawdown,
        "excess_cagr": cagr - benchmark_cagr,
        "alpha": alpha * per_year,
        "alpha_t_stat": alpha_t_stat,
        "beta": beta,
        "risk_free": (mean - excess_mean) * per_year if isinstance(riskless, np.ndarray) else riskless * per_year,
        "final_equity": final,
        "costs_paid": costs,
        "interest_earned": interest,
        "fill_count": int(run.records.counts[accounts.FILL_COUNT]),
        "blocked_orders": int(run.records.counts[accounts.BLOCKED_COUNT]),
        "frozen_positions": len(frozen_columns(run)),
        "ruined": run.ruined,
    }
    if run.ruined:  # a mean of returns says nothing once one of them is a total loss, and can even be high
        figures |= dict.fromkeys(("sharpe", "sortino", "alpha", "alpha_t_stat"), math.nan)
    return figures
