"""Figures of parent orders, and of the simulator that they can be tried on. Titles and notes are plain text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import DOTTED, GAIN, INK, LOSS, MAIN, MUTED, line, styled, text, whiskers

_QUANTILES = np.linspace(0, 1, 201)[1:-1]


class Life(NamedTuple):
    """One parent: the book's `bid` and `ask`, its schedule's `floor` and `ceiling`, and its fills."""

    name: str
    arrival: float
    quotes: pd.DataFrame
    band: pd.DataFrame
    fills: pd.DataFrame


def shortfall(parts: Mapping[str, pd.DataFrame], life: Life, title: str, notes: Sequence[str]) -> go.Figure:
    """Each algorithm's `mean` cost by part with its `margin`; then a parent's prices and its progress."""
    titles = ["Cost in bp, with 95% intervals", text(life.name), "Filled so far, within its band"]
    figure = make_subplots(rows=3, cols=1, subplot_titles=titles, vertical_spacing=0.11, row_heights=[3, 4, 3])
    for (name, table), colour in zip(parts.items(), (MAIN, MUTED), strict=False):
        bars = go.Bar(x=table.index, y=table["mean"], error_y=whiskers(table["margin"]), marker_color=colour)
        figure.add_trace(bars.update(name=text(name)), 1, 1)

    def steps(values: pd.Series, name: str, colour: str, row: int, **style: object) -> None:
        trace = go.Scatter(line(values, name, colour), line_shape="hv", line_width=1, showlegend=False)
        figure.add_trace(trace.update(style), row, 1)

    steps(life.quotes["bid"], "bid", GAIN, 2)
    steps(life.quotes["ask"], "ask", LOSS, 2)
    if np.isfinite(life.arrival):
        figure.add_hline(life.arrival, row=2, col=1, line=DOTTED)
    for is_maker, fills in life.fills.groupby("maker"):
        marker = {"color": INK, "size": 7, "symbol": "circle-open" if is_maker else "circle"}
        dots = go.Scatter(x=fills["time"].dt.tz_localize(None), y=fills["price"], mode="markers", marker=marker)
        figure.add_trace(dots.update(name="filled at rest" if is_maker else "crossed"), 2, 1)
    steps(life.band["floor"], "at least", MUTED, 3)
    steps(life.band["ceiling"], "at most", MUTED, 3, fill="tonexty", fillcolor="rgba(128, 128, 128, 0.12)")
    sizes = pd.concat([0 * life.band["floor"].iloc[:1], life.fills.set_index("time")["size"].abs()])
    steps(sizes.cumsum(), "filled", MAIN, 3, line_width=2)
    figure.update_layout(xaxis2_type="date", xaxis3={"type": "date", "matches": "x2"})
    return styled(figure, title, notes, height=620, legend=True)


def calibration(
    samples: Mapping[str, Mapping[str, tuple[np.ndarray, np.ndarray]]], title: str, notes: Sequence[str]
) -> go.Figure:
    """For each book, the distribution of its `spread`, `queue` and `wait`, from their values and weights."""
    panels = {"spread": "Spread, ticks", "queue": "Best queue", "wait": "Seconds between moves"}
    figure = make_subplots(rows=1, cols=3, subplot_titles=list(panels.values()), shared_yaxes=True)
    for (name, book), colour in zip(samples.items(), (INK, MAIN), strict=True):
        for column, (values, weights) in enumerate(map(book.__getitem__, panels), 1):
            if weights.any():
                at = np.quantile(values, _QUANTILES, weights=weights, method="inverted_cdf")
                curve = go.Scatter(x=at, y=_QUANTILES, mode="lines", line={"color": colour, "shape": "hv"}, name=name)
                figure.add_trace(curve.update(legendgroup=name, showlegend=column == 1), 1, column)
    figure.update_layout(yaxis={"tickformat": ".0%", "title_text": "At or below"})
    figure.update_layout(xaxis={"dtick": 1, "range": [0.5, max(trace.x[-1] for trace in figure.data[::3]) + 0.5]})
    figure.update_layout(xaxis3={"type": "log", "dtick": 2, "exponentformat": "power"})
    return styled(figure, title, notes, height=260, legend=True)
