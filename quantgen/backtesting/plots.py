"""Figures of a backtest."""

import calendar
from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from quantgen.core.plotting import DIVERGING, GAIN, INK, LOSS, MAIN, MUTED, line, styled, text, times


def equity(curve: pd.Series, benchmark: pd.Series) -> go.Figure:
    """Equity beside the benchmark."""
    axis = _equity_axis(curve, benchmark)
    title = f"Equity against the benchmark{_scale(axis)}"
    return _over_time(_equity_lines(curve, benchmark), title, axis, height=320)


def drawdown(depth: pd.Series) -> go.Figure:
    """The fall from each peak."""
    return _over_time([_drawdown_area(depth)], "Drawdown", {"tickformat": ".1~%"})


def against_benchmark(curve: pd.Series, benchmark: pd.Series, depth: pd.Series) -> go.Figure:
    """How far equity is ahead of the benchmark, and below its best lead."""
    traces = [line(curve / benchmark - 1, "lead", MAIN), line(depth, "active drawdown", LOSS) | {"fill": "tozeroy"}]
    return _over_time(traces, "Lead over the benchmark", {"tickformat": ".1~%"}, height=200)


def overview(curve: pd.Series, benchmark: pd.Series, depth: pd.Series, title: str, notes: Sequence[str]) -> go.Figure:
    """Equity over drawdown in one figure, with the caveats."""
    traces = [*_equity_lines(curve, benchmark), _drawdown_area(depth) | {"yaxis": "y2"}]
    axis = _equity_axis(curve, benchmark)
    axis |= {"domain": [0.3, 1], "title": f"Equity{_scale(axis)}"}
    below = {"domain": [0, 0.24], "tickformat": ".1~%", "title": "Drawdown"}
    return _over_time(traces, title, axis, notes, height=380).update_layout(yaxis2=below, xaxis_anchor="y2")


def monthly_returns(curve: pd.Series, capital: float) -> go.Figure:
    """Compounded returns by month, with each year's beside them."""
    local = curve.index.tz_localize(None)
    months, years = (curve.groupby(keys).last() for keys in ([local.year, local.month], local.year))
    months, years = (levels / levels.shift(fill_value=capital) - 1 for levels in (months, years))
    table = months.unstack().reindex(columns=range(1, 13))
    values = np.column_stack([table, years])
    reach = max(float(np.quantile(months.abs(), 0.97)), 1e-4)
    heat = {
        "type": "heatmap",
        "x": [*calendar.month_abbr[1:], "Year"],
        "y": [str(year) for year in table.index],
        "z": values / np.r_[np.ones(12), np.sqrt(12)],  # a year is coloured on a month's scale
        "text": [["" if np.isnan(value) else f"{value:z.1%}" for value in row] for row in values],
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": INK},
        "hovertemplate": "%{x} %{y}: %{text}<extra></extra>",
        "colorscale": DIVERGING,
        "opacity": 0.75,
        "zmin": -reach,
        "zmax": reach,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    layout = {"yaxis": {"autorange": "reversed", "type": "category", "showgrid": False}, "xaxis": {"showgrid": False}}
    return styled(go.Figure([heat], layout), "Monthly returns", height=10 + 22 * len(table))


def rolling_sharpe(returns: pd.Series, periods_per_year: float) -> go.Figure:
    """Sharpe over a trailing year, or over a quarter of a run that is too short for that."""
    year = round(periods_per_year)
    window = max(year if len(returns) >= 2 * year else len(returns) // 4, 3)
    trailing = returns.rolling(window)
    ratio = trailing.mean() / trailing.std().where(lambda spread: spread > 1e-9) * np.sqrt(periods_per_year)
    span = "one year" if window == year else f"{window:,} bars"
    return _over_time([line(ratio, "Sharpe", MAIN)], f"Rolling Sharpe ({span})", {"tickformat": ".1f"})


def exposure(table: pd.DataFrame) -> go.Figure:
    """Long, short and net positions as shares of equity."""
    traces = [line(table[side], side, colour) for side, colour in {"long": GAIN, "short": LOSS, "net": MAIN}.items()]
    return _over_time(traces, "Exposure", {"tickformat": ".0%"})


def margin(share: pd.Series) -> go.Figure:
    """The margin in use, as a share of equity."""
    return _over_time([line(share, "margin", MAIN)], "Margin over equity", {"tickformat": ".0%"})


def sector_exposure(table: pd.DataFrame) -> go.Figure:
    """Net position of each sector over time, as a share of equity."""
    shown = table.iloc[:: len(table) // 1500 + 1]
    reach = max(float(np.nanquantile(shown.abs(), 0.99)), 1e-4)
    heat = {
        "type": "heatmap",
        "x": times(shown.index),
        "y": [text(sector) for sector in shown],
        "z": shown.to_numpy(np.float32).T,
        "colorscale": DIVERGING,
        "zmin": -reach,
        "zmax": reach,
        "colorbar": {"tickformat": ".2~%", "thickness": 10, "outlinewidth": 0},
        "hovertemplate": "%{y}, %{x}: %{z:.2%}<extra></extra>",
        "ygap": 1,
    }
    layout = {"xaxis": {"type": "date"}, "yaxis": {"autorange": "reversed", "type": "category", "showgrid": False}}
    return styled(go.Figure([heat], layout), "Net exposure by sector", height=30 + 20 * table.shape[1])


def turnover(per_bar: pd.Series) -> go.Figure:
    """Turnover summed by month, or by day in a short run."""
    local = per_bar.index.tz_localize(None)
    code, period = ("M", "month") if local[-1] - local[0] > pd.Timedelta(days=200) else ("D", "day")
    sums = per_bar.groupby(local.to_period(code).to_timestamp()).sum()
    bars = {"type": "bar", "x": times(sums.index), "y": sums.to_numpy(), "name": "turnover", "marker": {"color": MAIN}}
    return _over_time([bars], f"Turnover per {period}", {"tickformat": ".1~%"})


def _over_time(
    traces: list[dict], title: str, axis: dict, notes: Sequence[str] = (), *, height: int = 160
) -> go.Figure:
    layout = {"yaxis": axis, "xaxis": {"type": "date"}, "hovermode": "x unified"}
    return styled(go.Figure(traces, layout), title, notes, height=height, legend=len(traces) > 1)


def _equity_lines(curve: pd.Series, benchmark: pd.Series) -> list[dict]:
    return [line(benchmark, str(benchmark.name), MUTED), line(curve, "strategy", MAIN)]


def _equity_axis(*curves: pd.Series) -> dict:
    low, high = min(curve.min() for curve in curves), max(curve.max() for curve in curves)
    if low > 0 and high > 5 * low:
        return {
            "type": "log",
            "exponentformat": "B",
            "dtick": "D2" if high < 100 * low else 1,
            "minorloglabels": "complete",
        }
    return {"type": "linear", "exponentformat": "B"}


def _scale(axis: dict) -> str:
    return " (log scale)" if axis["type"] == "log" else ""


def _drawdown_area(depth: pd.Series) -> dict:
    return line(depth, "drawdown", LOSS) | {"fill": "tozeroy", "showlegend": False}
