"""A backtest's report. `result` is a `BacktestResult` throughout."""

import html
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen.backtesting.attribution import Factors
from quantgen.backtesting.diagnostics import ASSUMED_IMPACT
from quantgen.backtesting.inspection import inspection
from quantgen.backtesting.summary import is_relative
from quantgen.backtesting.verdict import scope
from quantgen.core.display import template
from quantgen.core.glossary import labelled
from quantgen.data.instruments import exchange_rates
from quantgen.data.panel import describe_time
from quantgen.portfolio.mean_variance import MeanVariance


class _Section(NamedTuple):
    title: str
    words: str
    table: pd.DataFrame


def analyses_of(result: Any) -> dict[str, pd.DataFrame]:
    """The attributions and sensitivities that the data allows. They need the prices, so they are saved with the run."""
    panel = result.setup.panel
    splits = ["leg", "symbol", "currency", *["sector"] * (panel.sectors is not None)]
    tables = {f"profit_by_{by}": result.attribution(by) for by in splits}
    tables |= {"cost_sensitivity": result.cost_sensitivity(), "delay_sensitivity": result.delay_sensitivity()}
    return tables | ({"capacity": result.capacity()} if "volume" in panel else {})


def report_html(result: Any, analyses: Mapping[str, pd.DataFrame], factors: Factors | None) -> str:
    """One page that needs no network and no other file."""
    from quantgen.backtesting import plots
    from quantgen.core.plotting import figure_json, plotly_script, script_safe, without_heading

    setup, capital, currency = result.setup, result.run.capital, result.setup.panel.currency
    figures = [plots.equity(result.equity, result.benchmark), plots.drawdown(result.drawdown)]
    if is_relative(setup, result.run):
        figures.append(plots.against_benchmark(result.growth, result.benchmark_growth, result.active_drawdown))
    excess = result.returns - setup.riskless_returns(len(result.returns))
    figures += [
        plots.rolling_sharpe(excess, setup.panel.periods_per_year),
        plots.exposure(result.exposure),
        plots.turnover(result.turnover),
    ]
    if result.run.needs_margin:
        figures.append(plots.margin(result.margin / result.run.solvent_equity))
    if setup.panel.sectors is not None:
        figures.append(plots.sector_exposure(result.sector_exposure))
    traded = result.turnover.gt(0)
    first_trade = f" The first trade is on {describe_time(traded.idxmax())}."
    view, summary = result.view(), result.summary()
    return template("quantgen.backtesting", "report.html").render(
        title=setup.title,
        scope=scope(summary),
        view=view,
        figures=labelled(summary.drop(["start", "end", "fill", "costs", "benchmark", "notes"]), currency),
        assumptions=setup.assumptions() | {"Capital": f"{capital:,.0f}.{first_trade if traded.any() else ''}"},
        trades=labelled(result.trade_summary(), currency),
        months=_months(result.growth, capital),
        sections=[each._replace(table=labelled(each.table, currency)) for each in _sections(result, analyses, factors)],
        charts={html.unescape(each.layout.title.text): figure_json(without_heading(each)) for each in figures},
        sketch=plots.sketch(result.equity, result.benchmark),
        inspection=script_safe(json.dumps(inspection(result))),
        plotly=plotly_script(),
    )


def _months(curve: pd.Series, capital: float) -> dict[int, list[tuple[str, str]]]:
    """By year, the text and the colour of its return, and then of each month's."""
    local = curve.index.tz_localize(None)
    months, years = (curve.groupby(keys).last() for keys in ([local.year, local.month], local.year))
    months, years = (levels / levels.shift(fill_value=capital) - 1 for levels in (months, years))
    values = np.column_stack([years, months.unstack().reindex(columns=range(1, 13))])
    # A year is coloured on a month's scale.
    reach = max(float(np.quantile(months.abs(), 0.97)), 1e-4) * np.r_[np.sqrt(12), np.ones(12)]

    def cell(value: float, scale: float) -> tuple[str, str]:
        colour = f"rgba({'42,140,106' if value > 0 else '200,80,60'},{0.6 * min(abs(value) / scale, 1):.2f})"
        return ("", "none") if np.isnan(value) else (f"{value:z.1%}", colour)

    return {year: list(map(cell, row, reach)) for year, row in zip(years.index, values, strict=True)}


def _sections(result: Any, analyses: Mapping[str, pd.DataFrame], factors: Factors | None) -> list[_Section]:
    setup, sections = result.setup, []
    if (
        isinstance(rule := getattr(setup.strategy, "rule", None), MeanVariance)
        and len(result.returns) > 1
        and result.run.fill_count
    ):
        sections.append(_by_factor(result.attribution(rule.risk)))
    if len(choices := result.choices):
        words = "Each from the dates before it. The deflated ratio allows for the trials."
        shown = choices.astype(dict.fromkeys(choices.columns[: choices.columns.get_loc("score")], str))
        sections.append(_Section("Choices", words, shown.rename(index=describe_time)))
    splits = {
        "leg": True,
        "sector": setup.panel.sectors is not None,
        "currency": exchange_rates(setup.panel) is not None,
    }
    for by in filter(splits.get, splits):
        table = analyses[f"profit_by_{by}"].copy()
        table.loc["Total"] = table.sum()
        sections.append(_Section(f"Profit by {by}", "After costs, with the mean exposure.", table))
    if factors is not None:
        table = result.regress(factors)
        fit = f"R squared {table.attrs['r_squared']:.2f} over {table.attrs['periods']:,} periods"
        sections.append(_Section("Factor regression", f"Alpha is a year; t is Newey-West's. {fit}.", table))

    zero, benchmark = (_break_even(result.break_even_bps(over_benchmark=over)) for over in (False, True))
    words = f"The same targets at other commissions. Break-even: {zero}. Against the benchmark: {benchmark}."
    sections.append(_Section("Sensitivity to cost", words, analyses["cost_sensitivity"]))
    words = "The same targets, filled so many bars later."
    sections.append(_Section("Sensitivity to delay", words, analyses["delay_sensitivity"]))
    if "capacity" in analyses:
        words = (
            f"{'Decided anew' if setup.decide else 'The same targets'} with other capital, "
            f"at square-root impact {setup.costs.impact or ASSUMED_IMPACT:g}. "
            "Of the fills, 95% stay under that share of their bar's volume."
        )
        sections.append(_Section("Capacity", words, analyses["capacity"]))
    if len(result.orders):
        table = pd.crosstab(result.orders["type"], result.orders["status"]).map("{:,}".format)
        sections.append(_Section("Orders", "orders.csv lists each one.", table.rename(columns=str.capitalize)))
    if blocked := result.run.blocked_counts:
        table = pd.Series(blocked, name="blocked_orders").rename_axis("reason").to_frame()
        sections.append(_Section("Blocked orders", "blocked.csv lists each one.", table))
    return sections


def _by_factor(table: pd.DataFrame) -> _Section:
    """Each style, and all the sectors as one row."""
    kinds, names = (table.index.get_level_values(level) for level in (0, 1))
    shown = table.groupby(names.where(kinds != "sector", "sectors"), sort=False).sum(min_count=1)
    shown.loc["Total"] = shown.sum()
    shown.loc[shown.index.isin(["sectors", "Total"]), "exposure"] = math.nan
    against = f", less the benchmark's ({table.attrs['against']})" if table.attrs["against"] else ""
    return _Section("Return and risk by factor", f"A year, from the holdings at each close{against}.", shown)


def _break_even(bps: float) -> str:
    if math.isfinite(bps):
        return f"{bps:,.1f} bp per side"
    return "not reached even for free" if math.isnan(bps) else "over 3,000 bp"
