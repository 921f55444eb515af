"""The depth of an order book over time. Titles and notes are plain text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from quantgen.charts.style import (
    DIVERGING,
    GAIN,
    INK,
    LOSS,
    styled,
)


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
