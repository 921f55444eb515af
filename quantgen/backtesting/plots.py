"""Figures of a backtest."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from quantgen.core.plotting import (
    DIVERGING,
    GAIN,
    LOSS,
    MAIN,
    MUTED,
    PALETTE,
    date_axis,
    legend_beside,
    line,
    shortened,
    styled,
    text,
    times,
)


def equity(curve: pd.Series, benchmark: pd.Series) -> go.Figure:
    """Equity beside the benchmark."""
    axis = _equity_axis(curve, benchmark)
    title = f"Equity against the benchmark{_scale(axis)}"
    return _over_time(_equity_lines(curve, benchmark), curve.index, title, axis, height=320)


def drawdown(depth: pd.Series) -> go.Figure:
    """The fall from each peak."""
    return _over_time([_drawdown_area(depth)], depth.index, "Drawdown", {"tickformat": ".1~%"})


def against_benchmark(curve: pd.Series, benchmark: pd.Series, depth: pd.Series) -> go.Figure:
    """How far equity is ahead of the benchmark, and below its best lead."""
    traces = [line(curve / benchmark - 1, "lead", MAIN), line(depth, "active drawdown", LOSS) | {"fill": "tozeroy"}]
    return _over_time(traces, curve.index, "Lead over the benchmark", {"tickformat": ".1~%"}, height=200)


def overview(curve: pd.Series, benchmark: pd.Series, depth: pd.Series, title: str, notes: Sequence[str]) -> go.Figure:
    """Equity over drawdown in one figure, with the caveats."""
    traces = [*_equity_lines(curve, benchmark), _drawdown_area(depth) | {"yaxis": "y2"}]
    axis = _equity_axis(curve, benchmark)
    axis |= {"domain": [0.3, 1], "title": f"Equity{_scale(axis)}"}
    below = {"domain": [0, 0.24], "tickformat": ".1~%", "title": "Drawdown"}
    return _over_time(traces, curve.index, title, axis, notes, height=380).update_layout(
        yaxis2=below, xaxis_anchor="y2"
    )


def comparison(growth: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """Several runs' growth, over their lead on the first and their drawdowns."""
    first, traces = growth.iloc[:, 0], list[dict]()
    for (name, curve), colour in zip(growth.items(), itertools.cycle(PALETTE), strict=False):
        panes = {"y": curve, "y2": curve / first.where(first > 0) - 1, "y3": curve / curve.cummax() - 1}
        for pane, series in panes.items():
            place = {"yaxis": pane, "legendgroup": str(len(traces) // 3), "showlegend": pane == "y"}
            traces.append(line(series, shortened(name, 40), colour) | place)
    axis = _equity_axis(*(curve for _, curve in growth.items()))
    axis |= {"domain": [0.5, 1], "title": f"Growth of 1{_scale(axis)}"}
    share = {"tickformat": ".1~%"}
    figure = _over_time(traces, growth.index, title, axis, notes, height=480).update_layout(
        yaxis2=share | {"domain": [0.25, 0.46], "title": "Lead on the first"},
        yaxis3=share | {"domain": [0, 0.21], "title": "Drawdown"},
        xaxis_anchor="y3",
    )
    return legend_beside(figure, 0.75) if len(growth.columns) > 4 else figure


def sketch(curve: pd.Series, benchmark: pd.Series) -> dict[str, str]:
    """By colour, the points of each line in a box of 1,000 by 300, for where scripts do not run."""
    values = np.column_stack([benchmark, curve])[np.linspace(0, len(curve) - 1, min(len(curve), 1000)).astype(int)]
    values = np.log(values) if _equity_axis(curve, benchmark)["type"] == "log" else values
    heights = 295 - 290 * (values - values.min()) / (np.ptp(values) or 1)
    across = np.linspace(0, 1000, len(values))
    return {
        colour: " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(across, each, strict=True))
        for colour, each in zip((MUTED, MAIN), heights.T, strict=True)
    }


def rolling_sharpe(returns: pd.Series, periods_per_year: float) -> go.Figure:
    """Sharpe over a trailing year, or over a quarter of a run that is too short for that."""
    year = round(periods_per_year)
    window = max(year if len(returns) >= 2 * year else len(returns) // 4, 3)
    trailing = returns.rolling(window)
    ratio = trailing.mean() / trailing.std().where(lambda spread: spread > 1e-9) * np.sqrt(periods_per_year)
    span = "one year" if window == year else f"{window:,} bars"
    return _over_time([line(ratio, "Sharpe", MAIN)], ratio.index, f"Rolling Sharpe ({span})", {"tickformat": ".2~f"})


def exposure(table: pd.DataFrame) -> go.Figure:
    """Long, short and net positions as shares of equity."""
    traces = [line(table[side], side, colour) for side, colour in {"long": GAIN, "short": LOSS, "net": MAIN}.items()]
    return _over_time(traces, table.index, "Exposure", {"tickformat": ".1~%"})


def margin(share: pd.Series) -> go.Figure:
    """The margin in use, as a share of equity."""
    return _over_time([line(share, "margin", MAIN)], share.index, "Margin over equity", {"tickformat": ".0%"})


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
    layout = {
        "xaxis": date_axis(shown.index),
        "yaxis": {"autorange": "reversed", "type": "category", "showgrid": False},
    }
    return styled(go.Figure([heat], layout), "Net exposure by sector", height=30 + 20 * table.shape[1])


def turnover(per_bar: pd.Series) -> go.Figure:
    """Turnover summed by month, or by day in a short run."""
    local = per_bar.index.tz_localize(None)
    code, period = ("M", "month") if local[-1] - local[0] > pd.Timedelta(days=200) else ("D", "day")
    sums = per_bar.groupby(local.to_period(code).to_timestamp()).sum()
    bars = {"type": "bar", "x": times(sums.index), "y": sums.to_numpy(), "name": "turnover", "marker": {"color": MAIN}}
    return _over_time([bars], sums.index, f"Turnover per {period}", {"tickformat": ".1~%"})


def _over_time(
    traces: list[dict], dates: pd.Index, title: str, axis: dict, notes: Sequence[str] = (), *, height: int = 160
) -> go.Figure:
    layout = {"yaxis": axis, "xaxis": date_axis(dates), "hovermode": "x unified"}
    return styled(go.Figure(traces, layout), title, notes, height=height, legend=len(traces) > 1)


def _equity_lines(curve: pd.Series, benchmark: pd.Series) -> list[dict]:
    lines = line(benchmark, str(benchmark.name), MUTED), line(curve, "strategy", MAIN)
    return [each | {"yhoverformat": ",.0f"} for each in lines]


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
