"""A backtest's files and pages."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import pandas as pd

from quantgen import storage
from quantgen.backtesting.summaries import show_figure
from quantgen.backtesting.tables import blocked_counts
from quantgen.data.panel import describe_time

if TYPE_CHECKING:
    from quantgen.backtesting.results import BacktestResult

SUMMARY_VERSION = 1
_HEADLINE = {
    "cagr": "CAGR",
    "sharpe": "Sharpe",
    "max_drawdown": "Max drawdown",
    "volatility": "Volatility",
    "turnover": "Turnover a year",
    "excess_cagr": "CAGR over benchmark",
}


def write_outputs(result: "BacktestResult", folder: Path) -> Path:
    """Write a result's files, and return the path of the report."""
    page = report_html(result)  # first, so that a failure here leaves an earlier run's files together
    summary = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in result.summary().items()
    }
    document = {"format_version": SUMMARY_VERSION, "name": result._setup.title} | summary
    storage.write_text(folder / "summary.json", json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    curves = pd.concat([result.equity, result.benchmark.rename("benchmark"), result.cash, result.drawdown], axis=1)
    storage.write_csv(folder / "equity.csv", curves.reset_index())
    storage.write_csv(folder / "fills.csv", result.fills)
    storage.write_csv(folder / "blocked.csv", result.blocked)
    storage.write_text(folder / "report.html", page)
    return folder / "report.html"


def summary_html(result: "BacktestResult") -> str:
    """The summary as a table for a notebook."""
    return _render("summary.html", result)


def report_html(result: "BacktestResult") -> str:
    """One page that needs no network and no other file."""
    from quantgen.charts import performance
    from quantgen.charts.embedding import figure_json, plotly_script

    setup, capital = result._setup, result._run.capital
    figures = [
        performance.equity(result.equity, result.benchmark),
        performance.drawdown(result.drawdown),
        performance.monthly_returns(result.equity, capital),
        performance.rolling_sharpe(result.returns, setup.panel.periods_per_year),
        performance.exposure(result.exposure),
        performance.turnover(result.turnover),
    ]
    traded = result.turnover.gt(0)
    first_trade = f" The first trade is on {describe_time(traded.idxmax())}; the figures count the wait for it."
    assumptions = setup.assumptions() | {"Capital": f"{capital:,.0f}.{first_trade if traded.any() else ''}"}
    return _render(
        "report.html",
        result,
        headline=_HEADLINE,
        assumptions=assumptions,
        blocked=blocked_counts(result._run),
        charts=[figure_json(figure) for figure in figures],
        plotly=plotly_script(),
    )


def _render(template: str, result: "BacktestResult", **more: object) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    shown = {name: show_figure(name, value) for name, value in result.summary().drop("notes").items()}
    return pages.get_template(template).render(title=result._setup.title, summary=shown, notes=result._notes(), **more)
