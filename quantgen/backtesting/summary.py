"""The numbers of a backtest's summary."""

import math
from typing import NamedTuple

import numpy as np

from quantgen.backtesting.assumptions import Setup
from quantgen.backtesting.strategy import tracked_fields
from quantgen.core.jit import readonly
from quantgen.data.alignment import compounded_between
from quantgen.data.instruments import derivatives, exchange_rates, has_instruments
from quantgen.ledger.result import Run
from quantgen.metrics.kernels import compound, moments, regress
from quantgen.metrics.returns import money_weighted_return, yearly_growth, yearly_ratio

_YEAR = np.timedelta64(365, "D")
_INVESTED = 0.8  # mean net exposure


class Backdrop(NamedTuple):
    """What all runs over the same bars and at the same risk-free rate have in common."""

    years: float
    benchmark_cagr: float
    benchmark_sharpe: float
    benchmark_drawdown: float

    @classmethod
    def of(cls, setup: Setup, run: Run) -> "Backdrop":
        """Worked out from one of them."""
        returns = setup.benchmark.returns[: len(run.returns)]
        years = years_between(setup, run.bars.start, run.bars.stop - 1)
        shared = _Shared.of(setup, run)
        mean, spread, _ = moments(shared.excess(returns))
        growth, drawdown = compound(shared.compounded(returns) if shared.periods else returns)
        sharpe = yearly_ratio(mean, spread, shared.per_year)
        return cls(years, yearly_growth(growth, shared.years if shared.periods else years), sharpe, drawdown)


class _Shared(NamedTuple):
    """The periods between the closes that a run shares with its benchmark: usually all its bars."""

    setup: Setup
    closes: np.ndarray | None
    periods: int
    per_year: float
    years: float

    @classmethod
    def of(cls, setup: Setup, run: Run) -> "_Shared":
        closes, start = setup.benchmark.closes_within(run.bars), run.bars.start
        periods = len(run.returns) if closes is None else max(len(closes) - 1, 0)
        first, last = (0, len(run.returns)) if closes is None or not periods else closes[[0, -1]]
        per_year = setup.panel.periods_per_year * (periods / (last - first) if periods else 1)
        return cls(setup, closes, periods, per_year, years_between(setup, start + first, start + last))

    def compounded(self, returns: np.ndarray) -> np.ndarray:
        return returns if self.closes is None else readonly(compounded_between(returns, self.closes))

    def excess(self, returns: np.ndarray) -> np.ndarray:
        if self.closes is None:
            return readonly(_excess(self.setup, returns))
        riskless = np.broadcast_to(self.setup.riskless_returns(len(returns)), len(returns))
        return readonly(self.compounded(returns) - self.compounded(riskless))


def _times(setup: Setup) -> np.ndarray:
    dates = setup.panel.dates
    return dates.asi8.view(f"datetime64[{dates.unit}]")


def years_between(setup: Setup, first: int, last: int) -> float:
    """Calendar years from one of the panel's bars to another."""
    times = _times(setup)
    return float((times[last] - times[first]) / _YEAR)


def excess_returns(setup: Setup, run: Run) -> np.ndarray:
    """The returns behind the Sharpe ratio."""
    return _excess(setup, run.returns)


def is_relative(setup: Setup, run: Run) -> bool:
    """Whether the benchmark, and not cash, is the thing to beat: it tracks one, or picks names and stays invested."""
    is_long_only = len(setup.panel.symbols) > 1 and run.totals[4] >= _INVESTED and not run.booked("short").any()
    is_long_only = is_long_only and not derivatives(setup.panel).any()
    return is_long_only or bool(tracked_fields(setup.strategy))


def has_rival(setup: Setup, run: Run) -> bool:
    """Whether the benchmark is the thing to beat, and has a return for each of the run's."""
    return setup.benchmark.in_step and setup.benchmark.is_dense(run.bars) and is_relative(setup, run)


def over_hurdle(setup: Setup, run: Run) -> np.ndarray:
    """Returns less what they have to beat: a long-only book its benchmark, and any other the risk-free rate."""
    if has_rival(setup, run):
        return run.returns - setup.benchmark.returns[: len(run.returns)]
    return excess_returns(setup, run)


def _excess(setup: Setup, returns: np.ndarray) -> np.ndarray:
    riskless = setup.riskless_returns(len(returns))
    return returns - riskless if isinstance(riskless, np.ndarray) or riskless else returns


def key_figures(setup: Setup, run: Run, backdrop: Backdrop | None = None) -> dict[str, float]:
    """Every number in the summary. docs/reference/figures.md defines them."""
    per_year = setup.panel.periods_per_year
    returns = readonly(run.returns)
    years, benchmark_cagr, benchmark_sharpe, benchmark_drawdown = backdrop or Backdrop.of(setup, run)

    final, grown = float(run.equity[-1]), float(run.growth[-1]) / run.capital
    mean, spread, downside = moments(returns)
    fixed_rate = setup.fixed_risk_free
    earns = fixed_rate != 0
    excess = readonly(excess_returns(setup, run)) if earns else returns
    excess_mean, excess_spread, _ = moments(excess) if earns else (mean, spread, downside)
    cagr = yearly_growth(grown, years)
    shared, rival_cagr = _Shared.of(setup, run), cagr
    if shared.closes is not None:
        excess = shared.excess(returns)
        if shared.periods:
            rival_cagr = yearly_growth(compound(shared.compounded(returns))[0], shared.years)
    alpha = beta = alpha_t_stat = math.nan
    if setup.benchmark.in_step:
        alpha, beta, alpha_t_stat = regress(excess, shared.excess(setup.benchmark.returns[: len(returns)]))
    ours, theirs = shared.compounded(returns), shared.compounded(setup.benchmark.returns[: len(returns)])
    lead, tracking, _ = moments(readonly(active := ours - theirs))
    active /= 1 + theirs
    active_drawdown = compound(readonly(active))[1]
    if not setup.benchmark.in_step:
        tracking = active_drawdown = math.nan
    turnover, costs, interest, gross, net, drawdown = run.totals
    figures = {
        "total_return": grown - 1.0,
        "cagr": cagr,
        "volatility": spread * math.sqrt(per_year),
        "sharpe": yearly_ratio(excess_mean, excess_spread, per_year),
        "sortino": yearly_ratio(mean, downside, per_year),
        "max_drawdown": drawdown,
        "turnover": turnover * per_year / len(returns) if len(returns) else math.nan,
        "gross_exposure": gross,
        "net_exposure": net,
        "benchmark_cagr": benchmark_cagr,
        "benchmark_sharpe": benchmark_sharpe,
        "benchmark_max_drawdown": benchmark_drawdown,
        "excess_cagr": rival_cagr - benchmark_cagr,
        "excess_return": lead * shared.per_year,
        "tracking_error": tracking * math.sqrt(shared.per_year),
        "information_ratio": yearly_ratio(lead, tracking, shared.per_year),
        "active_drawdown": active_drawdown,
        "alpha": alpha * shared.per_year,
        "alpha_t_stat": alpha_t_stat,
        "beta": beta,
        "risk_free": (mean - excess_mean) * per_year if fixed_rate is None else fixed_rate,
        "final_equity": final,
        "costs_paid": costs,
        "interest_earned": interest,
        "fill_count": run.fill_count,
        "blocked_orders": sum(run.blocked_counts.values()),
        "frozen_positions": len(run.frozen_columns),
        "ruined": run.ruined,
    }
    if len(run.records.flows):
        figures |= _flow_figures(setup, run)
    if run.ruined:  # a mean of returns says nothing once one of them is a total loss, and can even be high
        figures |= dict.fromkeys(("sharpe", "sortino", "alpha", "alpha_t_stat", "information_ratio"), math.nan)
    return figures


def _flow_figures(setup: Setup, run: Run) -> dict[str, float]:
    """Those that only some accounts have. The data and the options say which, so a sweep's rows have the same."""
    panel, ledger, figures = setup.panel, setup.ledger, {}
    if ledger.deposits is not None:
        deposits, times = run.booked("deposits"), _times(setup)[run.bars]
        paid, years = np.append(run.capital, deposits), (times[-1] - np.append(times[0], times)) / _YEAR
        figures["deposited"] = float(deposits.sum())
        figures["money_weighted_return"] = money_weighted_return(paid, years, float(run.equity[-1]))
    if ledger.dividends == "cash":
        figures["dividends_received"] = float(run.booked("dividends").sum())
    if has_instruments(panel):
        if len(panel.funding):
            figures["funding_paid"] = 0.0 - float(run.booked("funding").sum())
        if exchange_rates(panel) is not None and not derivatives(panel).all():
            figures["exchange_profit"] = float(run.exchange_gains.sum())
        if run.needs_margin:
            figures["peak_margin"] = float(np.nanmax(run.booked("margin") / run.solvent_equity, initial=0.0))
            figures["liquidations"] = int(run.booked("calls").sum())
    return figures
