"""Figures of fitted models. Titles, names and notes are plain text."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import (
    DIVERGING,
    DOTTED,
    GAIN,
    INK,
    MAIN,
    MUTED,
    labels,
    shortened,
    sign_colours,
    styled,
    text,
    ticks,
    wrapped,
)

_MOST_BARS = 25
_FAINTEST_SCALE = 0.05  # so that a matrix of noise stays pale
_MOST_ATTENDED = 8


def importances(shares: pd.Series, title: str) -> go.Figure:
    """The largest of the features' shares."""
    shown = shares.nlargest(_MOST_BARS).iloc[::-1]
    names = [text(name) for name in shown.index]
    figure = go.Figure(go.Bar(x=shown, orientation="h", marker_color=MAIN, hovertext=names, hoverinfo="x+text"))
    part = f", the largest {len(shown)} of {len(shares)}" if len(shown) < len(shares) else ""
    figure.update_xaxes(title_text=f"Share of importance{part}", tickformat=".1~%")
    figure.update_yaxes(ticks(labels(shown.index, 48)))
    return styled(figure, title, height=50 + 18 * len(shown))


def members(table: pd.DataFrame, whole: float) -> go.Figure:
    """An ensemble's columns `weight` and `validation_rank_ic`, with a line at the RankIC of the whole."""
    figure = make_subplots(1, 2, shared_yaxes=True, subplot_titles=["Weight", "Validation RankIC"])
    _add_bars(figure, table["weight"], MAIN, row=1, col=1)
    _add_bars(figure, table["validation_rank_ic"], sign_colours(table["validation_rank_ic"]), row=1, col=2)
    figure.add_vline(whole, line=DOTTED | {"color": INK}, row=1, col=2).update_xaxes(tickformat=".0%", row=1, col=1)
    note = f"The dotted line is the ensemble's {whole:.3f}. These dates set the weights, so they flatter it."
    return styled(figure, "The ensemble's members", [note], height=70 + 26 * len(table))


def candidates(folds: pd.DataFrame, title: str) -> go.Figure:
    """RankIC of the first candidates x folds: a bar for each one's mean, and a dot for each fold."""
    shown, figure = folds.head(_MOST_BARS), go.Figure()
    names = [text(name) for name in shown.index]
    figure.add_bar(x=shown.mean(axis=1), orientation="h", marker_color=MAIN, hovertext=names, hoverinfo="x+text")
    for first, values in shown.items():
        figure.add_scatter(x=values, mode="markers", marker_color=INK, name=f"From {first}", hoverinfo="x+name")
    figure.update_xaxes(title_text="RankIC").update_yaxes(ticks(labels(shown.index, 48)), autorange="reversed")
    return styled(figure, title, ["Bars are means, and dots are folds."], height=60 + 26 * len(shown))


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
        _add_bars(figure, values[values > 0].nlargest(_MOST_ATTENDED), MAIN, **cell)
        figure.add_vline(1 / len(values), line=DOTTED | {"color": INK}, **cell).update_xaxes(tickformat=".1~%", **cell)
    return styled(figure, title, ["Dotted lines mark equal attention to all.", *notes], height=200 * rows - 40)


def _add_bars(figure: go.Figure, values: pd.Series, colour: str | list[str], **cell: int) -> None:
    names = [text(name) for name in values.index]
    figure.add_bar(x=values, orientation="h", marker_color=colour, hovertext=names, hoverinfo="x+text", **cell)
    figure.update_yaxes(ticks(labels(values.index, 24)), autorange="reversed", **cell)
