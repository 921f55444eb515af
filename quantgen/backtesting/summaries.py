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
    benchmark_mean, benchmark_spread, _ = moments(benchmark)
    benchmark_growth, benchmark_drawdown = compound(benchmark)
    cagr, benchmark_cagr = yearly_growth(final / run.capital, years), yearly_growth(benchmark_growth, years)
    alpha, beta, alpha_t_stat = regress(returns, benchmark)
    turnover, costs, gross, net, drawdown = journal_totals(readonly(run.journal), run.capital)
    return {
        "total_return": final / run.capital - 1.0,
        "cagr": cagr,
        "volatility": spread * math.sqrt(per_year),
        "sharpe": yearly_ratio(mean, spread, per_year),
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
        "final_equity": final,
        "costs_paid": costs,
        "fill_count": int(run.records.counts[accounts.FILL_COUNT]),
        "blocked_orders": int(run.records.counts[accounts.BLOCKED_COUNT]),
        "frozen_positions": len(frozen_columns(run)),
        "ruined": run.ruined,
    }


_FORMATS = {
    "{:.2%}": "total_return cagr volatility max_drawdown benchmark_cagr benchmark_max_drawdown excess_cagr alpha",
    "{:.0%}": "gross_exposure net_exposure",
    "{:,.0f}": "final_equity costs_paid fill_count blocked_orders frozen_positions",
}
_FORMAT_OF = {name: pattern for pattern, names in _FORMATS.items() for name in names.split()}


def show_figure(name: str, value: object) -> str:
    """A summary entry as people read it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "n/a" if value != value else _FORMAT_OF.get(name, "{:,.2f}").format(value)
