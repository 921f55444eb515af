"""The files and the page that `BacktestResult.save` writes. `result` is that result throughout."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from quantgen import storage
from quantgen.backtesting.attribution import Factors
from quantgen.backtesting.diagnostics import ASSUMED_IMPACT
from quantgen.backtesting.summary import is_relative
from quantgen.core.display import show_figure, template
from quantgen.data.instruments import exchange_rates
from quantgen.data.panel import describe_time
from quantgen.portfolio.mean_variance import MeanVariance

SUMMARY_VERSION = 1
_HEADLINE = {
    "cagr": "CAGR",
    "sharpe": "Sharpe",
    "max_drawdown": "Max drawdown",
    "volatility": "Volatility",
    "turnover": "Turnover a year",
    "excess_cagr": "CAGR over benchmark",
}
_RELATIVE = {"tracking_error": "Tracking error", "information_ratio": "Information ratio"}


class _Section(NamedTuple):
    title: str
    words: str
    header: list[str]
    rows: list[list[str]]


def write_outputs(result: Any, folder: Path, factors: Factors | None) -> Path:
    """Write a result's files, and return the path of the report."""
    summary = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in result.summary().items()
    }
    document = {"format_version": SUMMARY_VERSION, "name": result.setup.title} | summary
    curves = pd.concat([result.equity, result.benchmark.rename("benchmark"), result.cash, result.drawdown], axis=1)
    flows = result.flows.assign(margin=result.margin)
    files = {
        "equity.csv": curves.join(flows.loc[:, flows.any()]).reset_index(),
        **{f"{name}.csv": getattr(result, name) for name in ("fills", "blocked", "trades")},
        **({"orders.csv": result.orders} if len(result.orders) else {}),
        "report.html": report_html(result, factors),
        "summary.json": json.dumps(document, indent=2, ensure_ascii=False) + "\n",
    }
    storage.write_results(folder, "backtest", files)
    return folder / "report.html"


def report_html(result: Any, factors: Factors | None) -> str:
    """One page that needs no network and no other file."""
    from quantgen.backtesting import plots
    from quantgen.core.plotting import figure_json, plotly_script

    setup, capital = result.setup, result.run.capital
    figures = [
        plots.equity(result.equity, result.benchmark),
        plots.drawdown(result.drawdown),
        plots.monthly_returns(result.growth, capital),
        plots.rolling_sharpe(
            result.returns - setup.riskless_returns(len(result.returns)), setup.panel.periods_per_year
        ),
        plots.exposure(result.exposure),
        plots.turnover(result.turnover),
    ]
    if relative := is_relative(setup, result.run):
        figures.insert(2, plots.against_benchmark(result.growth, result.benchmark_growth, result.active_drawdown))
    if result.run.needs_margin:
        figures.append(plots.margin(result.margin / result.run.solvent_equity))
    if setup.panel.sectors is not None:
        figures.append(plots.sector_exposure(result.sector_exposure))
    traded = result.turnover.gt(0)
    first_trade = f" The first trade is on {describe_time(traded.idxmax())}."
    assumptions = setup.assumptions() | {"Capital": f"{capital:,.0f}.{first_trade if traded.any() else ''}"}
    title, summary, notes = result.view()
    return template("quantgen.backtesting", "report.html").render(
        title=title,
        summary=dict(summary.items()),
        notes=notes,
        headline=_HEADLINE | _RELATIVE if relative else _HEADLINE,
        assumptions=assumptions,
        trades={name: show_figure(name, value) for name, value in result.trade_summary().items()},
        sections=_sections(result, factors),
        charts=[figure_json(figure) for figure in figures],
        plotly=plotly_script(),
    )


def _sections(result: Any, factors: Factors | None) -> list[_Section]:
    setup, sections = result.setup, []
    if (
        isinstance(rule := getattr(setup.strategy, "rule", None), MeanVariance)
        and len(result.returns) > 1
        and result.run.fill_count
    ):
        sections.append(_by_factor(result.attribution(rule.risk)))
    if len(choices := result.choices):
        words = "Each from the dates before it. deflated_sharpe allows for the trials; sharpe_after is what followed."
        shown = choices.astype(dict.fromkeys(choices.columns[: choices.columns.get_loc("score")], str))
        sections.append(_section("Choices", words, shown.rename(index=describe_time)))
    splits = {
        "leg": True,
        "sector": setup.panel.sectors is not None,
        "currency": exchange_rates(setup.panel) is not None,
    }
    for by in filter(splits.get, splits):
        table = result.attribution(by)
        table.loc["Total"] = table.sum()
        sections.append(_section(f"Profit by {by}", "After costs, with the mean exposure.", table))
    if factors is not None:
        table = result.regress(factors)
        fit = f"R squared {table.attrs['r_squared']:.2f} over {table.attrs['periods']:,} periods"
        sections.append(_section("Factor regression", f"Alpha is a year; t is Newey-West's. {fit}.", table))

    zero, benchmark = (_break_even(result.break_even_bps(over_benchmark=over)) for over in (False, True))
    words = f"The same targets at other commissions. Break-even: {zero}. Against the benchmark: {benchmark}."
    sections.append(_section("Sensitivity to cost", words, result.cost_sensitivity()))
    words = "The same targets, filled so many bars later."
    sections.append(_section("Sensitivity to delay", words, result.delay_sensitivity()))
    if "volume" in setup.panel:
        words = (
            f"{'Decided anew' if setup.decide else 'The same targets'} with other capital, "
            f"at square-root impact {setup.costs.impact or ASSUMED_IMPACT:g}. "
            "Of the fills, 95% stay under volume_share of their bar's volume."
        )
        sections.append(_section("Capacity", words, result.capacity()))
    if len(result.orders):
        table = pd.crosstab(result.orders["type"], result.orders["status"]).map("{:,}".format)
        sections.append(_section("Orders", "orders.csv lists each one.", table))
    if blocked := result.run.blocked_counts:
        table = pd.Series(blocked, name="blocked_orders").rename_axis("reason").to_frame()
        sections.append(_section("Blocked orders", "blocked.csv lists each one.", table))
    return sections


def _by_factor(table: pd.DataFrame) -> _Section:
    """Each style, and all the sectors as one row."""
    kinds, names = (table.index.get_level_values(level) for level in (0, 1))
    shown = table.groupby(names.where(kinds != "sector", "sectors"), sort=False).sum(min_count=1)
    shown.loc["Total"] = shown.sum()
    shown.loc[shown.index.isin(["sectors", "Total"]), "exposure"] = math.nan
    against = f", less the benchmark's ({table.attrs['against']})" if table.attrs["against"] else ""
    return _section("Return and risk by factor", f"A year, from the holdings at each close{against}.", shown)


def _section(title: str, words: str, table: pd.DataFrame) -> _Section:
    rows = [
        [label if isinstance(label, str) else f"{label:,.0f}", *map(show_figure, table.columns, row)]
        for label, *row in table.itertuples()
    ]
    return _Section(title, words, [table.index.name, *table.columns], rows)


def _break_even(bps: float) -> str:
    if math.isfinite(bps):
        return f"{bps:,.1f} bp per side"
    return "not reached even for free" if math.isnan(bps) else "over 3,000 bp"
