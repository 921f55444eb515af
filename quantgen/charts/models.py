"""Figures of fitted models and of how they transfer. Titles, names and notes are plain text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from quantgen.charts.parts import labels, ticks
from quantgen.charts.style import DIVERGING, INK, MAIN, shortened, styled, text, wrapped

_MOST_BARS = 25
_FAINTEST_SCALE = 0.05  # so that a matrix of noise stays pale


def importances(shares: pd.Series, title: str) -> go.Figure:
    """The largest of the features' shares."""
    shown = shares.nlargest(_MOST_BARS).iloc[::-1]
    names = [text(name) for name in shown.index]
    figure = go.Figure(go.Bar(x=shown, orientation="h", marker_color=MAIN, hovertext=names, hoverinfo="x+text"))
    part = f", the largest {len(shown)} of {len(shares)}" if len(shown) < len(shares) else ""
    figure.update_xaxes(title_text=f"Share of importance{part}", tickformat=".1~%")
    figure.update_yaxes(ticks(labels(shown.index, 48)))
    return styled(figure, title, height=50 + 18 * len(shown))


def transfer_map(means: pd.DataFrame, margins: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """RankIC, trained on x tested on, with each cell's margin."""
    cells = [
        [_cell(mean, margin) for mean, margin in zip(*row, strict=True)]
        for row in zip(means.to_numpy(), margins.to_numpy(), strict=True)
    ]
    reach = 1.3 * max(_FAINTEST_SCALE, np.abs(np.nan_to_num(means.to_numpy())).max())
    heat = go.Heatmap(z=means.to_numpy(), text=cells, texttemplate="%{text}", hoverinfo="text", xgap=2, ygap=2)
    heat.update(colorscale=DIVERGING, zmin=-reach, zmax=reach, colorbar={"title": "RankIC", "thickness": 12})
    figure = go.Figure(heat.update(textfont={"color": INK, "size": 13 if means.shape[1] < 8 else 10}))
    figure.update_xaxes(_ticks(means.columns), title_text="Tested on")
    figure.update_yaxes(_ticks(means.index), title_text="Trained on", autorange="reversed")
    return styled(figure, title, notes, height=60 + 48 * len(means))


def _cell(mean: float, margin: float) -> str:
    if np.isnan(mean):
        return ""
    figure = f"<b>{mean:.3f}</b>" if abs(mean) > margin else f"{mean:.3f}"
    return figure if np.isnan(margin) else f"{figure}<br>± {margin:.3f}"


def _ticks(names: pd.Index) -> dict[str, object]:
    return ticks([wrapped(shortened(name, 26), 14) for name in names]) | {"tickangle": 0}
