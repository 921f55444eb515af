"""Figures of how a network was fitted and what it attends to. Titles, names and notes are plain text."""

from collections.abc import Mapping, Sequence

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.charts.style import GAIN, LOSS, MAIN, MUTED, styled, text, with_notes

_MOST_BARS = 8


def loss_curves(epochs: pd.DataFrame, best: int, title: str) -> go.Figure:
    """The columns `training_loss`, `validation_loss` and `validation_score` by epoch, with a line at `best`."""
    figure = make_subplots(rows=1, cols=2)
    lines = {"training_loss": (MUTED, 1), "validation_loss": (MAIN, 1), "validation_score": (GAIN, 2)}
    for name, (colour, column) in lines.items():
        line = go.Scatter(x=epochs.index, y=epochs[name], name=name.replace("_", " "), line_color=colour)
        figure.add_trace(line.update(mode="lines+markers"), 1, column)
    figure.add_vline(best, line={"color": MUTED, "dash": "dot", "width": 1})
    figure.update_xaxes(title_text="Epoch", dtick=max(1, len(epochs) // 10))
    return styled(figure.update_layout(yaxis_title_text="Loss", yaxis2_title_text="Validation score"), title)


def attention(parts: pd.Series, weights: Mapping[str, pd.Series], title: str, notes: Sequence[str]) -> go.Figure:
    """A score's parts, then the largest of each set of attention weights, with a line where all would be equal."""
    titles = ["Score by part", *(f"{text(name.capitalize())}s" for name in weights)]
    figure = make_subplots(rows=1, cols=len(titles), subplot_titles=titles, horizontal_spacing=0.08)
    figure.add_trace(_bars(parts).update(marker_color=[LOSS if part < 0 else GAIN for part in parts]), 1, 1)
    for column, values in enumerate(weights.values(), start=2):
        figure.add_trace(_bars(values.nlargest(_MOST_BARS)), 1, column)
        figure.add_vline(1 / len(values), line={"color": "#222b36", "dash": "dot", "width": 1}, row=1, col=column)
        figure.update_xaxes(tickformat=".1~%", row=1, col=column)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False)
    return with_notes(figure, title, ["Dotted lines mark equal attention to all.", *notes], 380)


def _bars(values: pd.Series) -> go.Bar:
    return go.Bar(x=values, y=[text(label) for label in values.index], orientation="h", marker_color=MAIN, name="")
