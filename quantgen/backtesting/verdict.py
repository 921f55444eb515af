"""A backtest in two sentences and a few figures."""

import math
from collections.abc import Sequence

import pandas as pd

from quantgen.alpha.in_sample import is_in_sample
from quantgen.backtesting.assumptions import Setup
from quantgen.backtesting.summary import has_rival, over_hurdle
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import against_zero
from quantgen.ledger.result import Run
from quantgen.metrics.significance import mean_test, sharpe_test

_YEARLY = ["cagr", "benchmark_cagr"]
_HEADLINE = ["sharpe", "max_drawdown", "volatility", "turnover", "costs_paid", "final_equity"]
_EXPOSED, _GEARED = 0.2, 1.2  # betas above which the market explains some of a Sharpe ratio, and of a lead
_RELATIVE = ["information_ratio", "tracking_error"]


def verdict_of(setup: Setup, run: Run, summary: pd.Series, notes: Sequence[str]) -> str:
    """What it returned, and whether its lead over the benchmark, or else its Sharpe ratio, is more than luck."""
    if run.ruined:
        return f"The account was ruined on {summary['end']}."
    if not run.fill_count or not len(run.returns):
        found = "There is nothing to judge: no position was held from one bar to the next."
        if not run.fill_count and len(setup.panel.symbols) == 1:
            found += " One symbol cannot be ranked: trade it with AsWeights() or OnChange()."
        return found
    per_year, returns = setup.panel.periods_per_year, over_hurdle(setup, run)
    if _is_short(summary):
        rival = math.prod(1 + setup.benchmark.returns[: len(returns)]) - 1
        earned = f"It returned {summary['total_return']:z.1%} in all after costs, and the benchmark {rival:z.1%}."
    else:
        rival = summary["benchmark_cagr"]
        earned = f"It returned {summary['cagr']:z.1%} a year after costs, and the benchmark {rival:z.1%}."
    if is_in_sample(notes):
        return f"{earned} That is no evidence, since the signal was fitted on some of these dates."
    if has_rival(setup, run):
        lead = mean_test(returns * per_year)
        found = f"{earned} Its mean lead a year is {against_zero(lead.mean, lead.margin, '.1%')}."
        if lead.mean > 0 and summary["beta"] > _GEARED:
            found += (
                f" But it has a beta of {summary['beta']:.1f}: allowing for that, its lead is {summary['alpha']:z.1%}."
            )
        return found
    sharpe = sharpe_test(returns, per_year)
    if math.isnan(sharpe.mean):
        return earned
    found = f"{earned} Its Sharpe ratio is {against_zero(sharpe.mean, sharpe.margin, '.2f')}."
    if 0 < sharpe.mean < summary["benchmark_sharpe"] and summary["beta"] > _EXPOSED:
        found += f" Holding the benchmark had a higher one, {summary['benchmark_sharpe']:.2f}."
    return found


def p_value_of(setup: Setup, run: Run, notes: Sequence[str]) -> float:
    """One-sided, since a sure loss is no discovery."""
    is_void = run.ruined or is_in_sample(notes)
    return math.nan if is_void else mean_test(over_hurdle(setup, run)).p_value_above


def headline(summary: pd.Series, currency: str | None, *, relative: bool) -> pd.Series:
    """The figures that are shown first, as labelled text."""
    names = (["total_return", "fill_count"] if _is_short(summary) else _YEARLY) + _HEADLINE + _RELATIVE * relative
    return labelled(summary[names], currency)


def _is_short(summary: pd.Series) -> bool:
    """Under a year, a yearly rate would blow up a few weeks' luck."""
    return pd.Timestamp(summary["end"]) - pd.Timestamp(summary["start"]) < pd.Timedelta(days=360)


def scope(summary: pd.Series) -> str:
    """The dates and terms that the figures rest on."""
    return "{start} to {end}, filled at {fill}. Costs: {costs}. Benchmark: {benchmark}.".format(**summary)
