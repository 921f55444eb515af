"""Figures of how a network was fitted and what it attends to. Titles, names and notes are plain text."""

from collections.abc import Mapping, Sequence

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.charts.parts import labels, sign_colours, ticks
from quantgen.charts.style import (
    DOTTED,
    GAIN,
    INK,
    MAIN,
    MUTED,
    styled,
    text,
)

_MOST_BARS = 8


def loss_curves(epochs: pd.DataFrame, best: int, title: str) -> go.Figure:
    """The columns `training_loss`, `validation_loss` and `validation_score` by epoch, with a line at `best`."""
    figure = make_subplots(rows=1, cols=2)
    lines = {"training_loss": (MUTED, 1), "validation_loss": (MAIN, 1), "validation_score": (GAIN, 2)}
    for name, (colour, column) in lines.items():
        curve = go.Scatter(x=epochs.index, y=epochs[name], name=name.replace("_", " "), line_color=colour)
        figure.add_trace(curve.update(mode="lines+markers"), 1, column)
    figure.add_vline(best, line=DOTTED)
    figure.update_xaxes(title_text="Epoch", dtick=max(1, len(epochs) // 10))
    figure.update_layout(yaxis_title_text="Loss", yaxis2_title_text="Validation score")
    return styled(figure, title, height=240, legend=True)


def attention(parts: pd.Series, weights: Mapping[str, pd.Series], title: str, notes: Sequence[str]) -> go.Figure:
    """A score's parts, then the largest of each set of attention weights, with a line where all would be equal."""
    titles = ["Score by part", *(f"{text(name.capitalize())}s" for name in weights)]
    rows = (len(titles) + 1) // 2
    figure = make_subplots(rows, 2, subplot_titles=titles, horizontal_spacing=0.24, vertical_spacing=0.33 / rows)
    _add_bars(figure, parts, sign_colours(parts), row=1, col=1)
    for place, values in enumerate(weights.values(), start=1):
        cell = {"row": 1 + place // 2, "col": 1 + place % 2}
        _add_bars(figure, values.nlargest(_MOST_BARS), MAIN, **cell)
        figure.add_vline(1 / len(values), line=DOTTED | {"color": INK}, **cell).update_xaxes(tickformat=".1~%", **cell)
    return styled(figure, title, ["Dotted lines mark equal attention to all.", *notes], height=200 * rows - 40)


def _add_bars(figure: go.Figure, values: pd.Series, colour: str | list[str], **cell: int) -> None:
    names = [text(name) for name in values.index]
    figure.add_bar(x=values, orientation="h", marker_color=colour, hovertext=names, hoverinfo="x+text", **cell)
    figure.update_yaxes(ticks(labels(values.index, 24)), autorange="reversed", **cell)
