"""Figures of order books: depth, executions and forecasts. Titles and notes are plain text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import (
    DIVERGING,
    DOTTED,
    GAIN,
    INK,
    LOSS,
    MAIN,
    MUTED,
    PALETTE,
    labels,
    legend_beside,
    line,
    signed_bars,
    styled,
    text,
    whiskers,
)

_DODGED = {"scattermode": "group", "scattergap": 0.6}
_MOST_STOCKS = 40


def depth_map(
    sizes: pd.DataFrame, quotes: pd.DataFrame, trades: pd.DataFrame, title: str, notes: Sequence[str]
) -> go.Figure:
    """`sizes`, prices x times and negative for asks, under the columns `bid` and `ask`, and `price` and `size`."""
    shown = np.abs(sizes.to_numpy()[sizes.to_numpy() != 0])
    full = float(np.quantile(shown, 0.95)) if len(shown) else 1.0
    cells = go.Heatmap(x=sizes.columns, y=sizes.index, z=sizes.to_numpy(np.float32), zmin=-full, zmax=full, name="")
    cells.update(
        colorscale=DIVERGING, colorbar={"title": {"text": "Size", "side": "right"}, "thickness": 12}, opacity=0.8
    )
    figure = go.Figure(cells.update(hovertemplate="%{x}<br>%{z:,.8~g} at %{y}"))
    for name, colour in (("bid", GAIN), ("ask", LOSS)):
        stroke = {"color": colour, "width": 1.5, "shape": "hvh"}
        figure.add_scatter(x=quotes.index, y=quotes[name], name=f"best {name}", mode="lines", line=stroke)
    marker = {"color": INK, "opacity": 0.55, "size": 2 + 6 * np.sqrt(trades["size"] / trades["size"].max())}
    dots = go.Scatter(x=trades.index, y=trades["price"], customdata=trades["size"], mode="markers", marker=marker)
    figure.add_trace(dots.update(name="trade", hovertemplate="%{x}<br>%{customdata:,.8~g} at %{y}"))
    margin = (sizes.index[1] - sizes.index[0]) / 2
    figure.update_yaxes(title_text="Price", range=[sizes.index[0] - margin, sizes.index[-1] + margin], showgrid=False)
    figure.update_xaxes(range=[sizes.columns[0], sizes.columns[-1]], showgrid=False)
    return styled(figure, title, notes, height=360, legend=True)


def overview(
    profit: pd.Series,
    before_fees: pd.Series,
    inventory: pd.DataFrame,
    markouts: pd.DataFrame,
    title: str,
    notes: Sequence[str],
) -> go.Figure:
    """Profit and the largest inventories over time, and markouts in basis points by horizon."""
    shown = inventory[inventory.abs().max().nlargest(len(PALETTE)).index]
    part = f", the {shown.shape[1]} largest of {inventory.shape[1]}" if shown.shape != inventory.shape else ""
    titles = ["Profit in currency at the mid, after fees and (grey) before", f"Inventory in units{part}"]
    titles.append("A fill's gain on the later mid, in bp before fees, with 95% intervals")
    figure = make_subplots(rows=3, cols=1, subplot_titles=titles, vertical_spacing=0.11, row_heights=[4, 3, 3])
    for curve, name, colour in [(before_fees, "before fees", MUTED), (profit, "after fees", MAIN)]:
        figure.add_trace(go.Scatter(line(curve, name, colour), showlegend=False, line_shape="hv"), 1, 1)
    for name, colour in zip(shown, PALETTE, strict=False):
        figure.add_trace(go.Scatter(line(shown[name], name, colour), line_shape="hv", line_width=1), 2, 1)
    figure.add_trace(signed_bars(markouts["bps"]).update(error_y=whiskers(markouts["margin"]), showlegend=False), 3, 1)
    figure.update_layout(xaxis_type="date", xaxis2={"type": "date", "matches": "x"}, xaxis3_type="category")
    styled(figure, title, notes, height=620)
    return legend_beside(figure, 0.46) if shown.shape[1] > 1 else figure


def scorecard(scores: pd.DataFrame, by_strength: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """Each forecaster's accuracy by horizon; then the first's profit by horizon, and by its strength."""
    titles = ["Accuracy", "Profit per round trip, bp", f"The same at {text(scores.index[0][0])}, by strength"]
    figure = make_subplots(rows=1, cols=3, subplot_titles=titles, horizontal_spacing=0.06)
    forecasters = dict(list(scores.groupby(level=1, sort=False)))
    for (name, part), colour in zip(forecasters.items(), (MAIN, PALETTE[1], MUTED), strict=True):
        figure.add_trace(_dots(part.droplevel(1), name, colour), 1, 1)
    for column, table in ((2, forecasters["forecast"].droplevel(1)), (3, by_strength)):
        for part, name, colour in (("gross", "mid to mid", GAIN), ("net", "after costs", LOSS)):
            bars = go.Bar(x=labels(table.index, 48), y=table[f"{part}_bps"], error_y=whiskers(table[f"{part}_margin"]))
            figure.add_trace(bars.update(name=name, marker_color=colour, showlegend=column == 2), 1, column)
    figure.add_hline(0.5, row=1, col=1, line=DOTTED).update_xaxes(type="category")
    figure.update_yaxes(_percent_axis(scores["accuracy"], scores["accuracy_margin"].fillna(0)), row=1, col=1)
    figure.update_layout(xaxis3_title_text="Fifths, weakest first")
    return styled(figure.update_layout(_DODGED), title, notes, height=260, legend=True)


def experiments(
    models: pd.DataFrame,
    contrasts: pd.DataFrame,
    by_stock: pd.DataFrame,
    by_period: pd.DataFrame,
    title: str,
    notes: Sequence[str],
) -> go.Figure:
    """Accuracy by model and each experiment's difference, both by group of stocks; then by stock and by period.

    Args:
        models, contrasts: indexed by group of stocks and name.
        by_stock: stocks x models.
        by_period: indexed by period and model.
    """
    titles = ["Accuracy", "What each choice adds, in points", "By stock", "Over time"]
    wide = [{"colspan": 2}, None]  # the long names leave no room for two of these side by side
    grid = {"specs": [wide, wide, [{}, {}]], "vertical_spacing": 0.075, "row_heights": [4, 4, 3]}
    figure = make_subplots(rows=3, cols=2, subplot_titles=titles, **grid)
    for row, table, value, scale in ((1, models, "accuracy", 1), (2, contrasts, "difference", 100)):
        for (group, part), colour in zip(table.groupby(level=0, sort=False), (MAIN, GAIN), strict=False):
            dots = go.Scatter(y=labels(part.index.droplevel(0), 48), x=scale * part[value], orientation="h")
            dots.update(error_x=whiskers(scale * part["margin"], colour), mode="markers", marker_color=colour)
            dots.update(name=f"{text(group)} stocks", legendgroup=group, offsetgroup=group, showlegend=row == 1)
            figure.add_trace(dots, row, 1)
    shown = by_stock.head(_MOST_STOCKS)
    for name, colour in zip(shown.columns, (PALETTE[4], PALETTE[5], PALETTE[1], MUTED), strict=False):
        dots = go.Scatter(x=labels(shown.index, 48), y=shown[name], mode="markers", marker_color=colour)
        figure.add_trace(dots.update(name=text(name), legendgroup=name, marker_symbol="diamond"), 3, 1)
        path = _dots(by_period.xs(name, level=1).rename(columns={"margin": "accuracy_margin"}), name, colour)
        figure.add_trace(path.update(mode="lines+markers", legendgroup=name, showlegend=False), 3, 2)
    figure.add_vline(0.5, row=1, col=1, line=DOTTED).add_vline(0, row=2, col=1, line=DOTTED)
    names = {"type": "category", "autorange": "reversed", "dtick": 1}
    figure.update_layout(yaxis=names, yaxis2=names).update_xaxes(type="category", row=3)
    reaches = [by_period["accuracy"] + sign * by_period["margin"].fillna(0) for sign in (-1, 1)]
    figure.update_yaxes(_percent_axis(pd.concat([shown.stack(), *reaches]), 0), row=3)
    figure.update_layout(xaxis=_percent_axis(models["accuracy"], models["margin"].fillna(0)))
    return styled(figure.update_layout(_DODGED), title, notes, height=900, legend=True)


def _dots(table: pd.DataFrame, name: object, colour: str) -> go.Scatter:
    dots = go.Scatter(
        x=labels(table.index, 48), y=table["accuracy"], error_y=whiskers(table["accuracy_margin"], colour)
    )
    return dots.update(mode="markers", name=text(name), marker_color=colour, offsetgroup=str(name))


def _percent_axis(values: pd.Series, margins: pd.Series | float) -> dict[str, object]:
    """Room for the values and for a coin's 50%. Left to itself, plotly starts grouped dots at zero."""
    low, high = min(0.5, (values - margins).min()), max(0.5, (values + margins).max())
    return {"tickformat": ".0%", "range": [max(low - 0.02, 0), min(high + 0.02, 1.02)]}
