"""Figures of portfolios by transfer. Titles, names and notes are plain text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import DIVERGING, INK, MAIN, MUTED, PALETTE, labels, styled, text, ticks

_MOST_BARS = 30
_MOST_POINTS = 6000
_MOST_NOTES = 6
_FAINTEST_GAIN = 0.2  # so that a matrix of noise stays pale


def risks(table: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """The quality and distance of the safest sources, stacked."""
    shown = table.head(_MOST_BARS)
    finite = np.isfinite(shown["total"])
    figure = go.Figure()
    for part, name in {"quality": "quality (1 / source Sharpe)", "distance": "distance to the target"}.items():
        figure.add_bar(x=shown[part].where(finite), orientation="h", name=name)
    for row in np.flatnonzero(~finite):
        figure.add_annotation(x=0, y=row, text="infinite", xanchor="left", showarrow=False)
    figure.update_yaxes(range=[len(shown) - 0.5, -0.5], **ticks(labels(shown.index, 24)))
    figure.update_xaxes(title_text="Transfer risk")
    return styled(figure, title, _first(notes), height=40 + 26 * len(shown), legend=True).update_layout(barmode="stack")


def weights(table: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """Three sets of weights side by side, for the symbols that have the largest."""
    held = table[table.any(axis=1)]
    shown = held.loc[held.max(axis=1).nlargest(_MOST_BARS).index]
    figure = go.Figure()
    for name, colour in zip(shown, (MUTED, MAIN, PALETTE[1]), strict=True):
        figure.add_bar(y=shown[name], name=name, marker_color=colour)
    part = f": the largest {len(shown)} of {len(table)}" if len(shown) < len(table) else ""
    figure.update_xaxes(**ticks(labels(shown.index, 24))).update_yaxes(title_text="Weight", tickformat=".0%")
    return styled(figure, title + part, _first(notes), height=260, legend=True)


def study(draws: pd.DataFrame, risk: pd.DataFrame, gain: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """Each draw's risk against its test Sharpe ratio, under heat maps of the mean risk and gain."""
    maps = 60 + 26 * len(risk)
    figure = make_subplots(
        2,
        2,
        specs=[[{}, {}], [{"colspan": 2}, None]],
        row_heights=[maps, 340],
        vertical_spacing=150 / (maps + 490),
        horizontal_spacing=0.03,
        shared_yaxes=True,
        subplot_titles=["Mean risk", "Gain on direct", "Each draw, by target"],
    )
    reach = 1.3 * max(_FAINTEST_GAIN, np.abs(np.nan_to_num(gain.to_numpy())).max())
    scales: list[dict] = [
        {"colorscale": [[0, "#ffffff"], [1, "#e8a95c"]]},
        {"colorscale": DIVERGING, "zmin": -reach, "zmax": reach},
    ]
    for column, (table, scale) in enumerate(zip((risk, gain), scales, strict=True), 1):
        cells = table.map(lambda value: "" if np.isnan(value) else f"{value:.2f}").to_numpy()
        heat = go.Heatmap(z=table.to_numpy(), text=cells, texttemplate="%{text}", hoverinfo="text", showscale=False)
        figure.add_trace(heat.update(xgap=2, ygap=2, textfont={"color": INK, "size": 11}, **scale), 1, column)
        figure.update_xaxes(row=1, col=column, **ticks(labels(table.columns, 24)))
        figure.update_yaxes(row=1, col=column, autorange="reversed", **ticks(labels(table.index, 24)))
    figure.update_yaxes(title_text="Source", row=1, col=1)
    finite = draws[np.isfinite(draws["risk"])]
    for name, part in finite.sample(min(len(finite), _MOST_POINTS), random_state=0).groupby(level="to"):
        marker = {"size": 4, "opacity": 0.55, "color": PALETTE[risk.columns.get_loc(name) % len(PALETTE)]}
        points = go.Scatter(x=part["risk"], y=part["transfer"], mode="markers", marker=marker, name=text(name))
        figure.add_trace(points, 2, 1)
    wide = len(finite) > 0 and finite["risk"].max() > 5 * finite["risk"].median()
    figure.update_xaxes(title_text="Transfer risk", type="log" if wide else "linear", row=2, col=1)
    figure.update_yaxes(title_text="Test Sharpe of transfer", row=2, col=1)
    return styled(figure, title, _first(notes), height=maps + 490, legend=True)


def _first(notes: Sequence[str]) -> list[str]:
    """Each of many sources can bring notes of its own."""
    more = [f"And {len(notes) - _MOST_NOTES} more notes."] if len(notes) > _MOST_NOTES else []
    return [*notes[:_MOST_NOTES], *more]
