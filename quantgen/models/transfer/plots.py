"""Figures of portfolios by transfer. Titles, names and notes are plain text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import DIVERGING, DOTTED, INK, MAIN, MUTED, PALETTE, labels, styled, text, ticks

_MOST_BARS = 30
_MOST_POINTS = 6000
_MOST_NOTES = 6
_FAINTEST_GAIN = 0.2  # so that a matrix of noise stays pale


def risks(table: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """The gain of the first sources, beside their quality and distance, stacked."""
    shown = table.head(_MOST_BARS)
    finite = np.isfinite(shown["total"])
    figure = make_subplots(1, 2, shared_yaxes=True, horizontal_spacing=0.04)
    figure.add_bar(x=shown["gain"], orientation="h", name="gain", marker_color=MAIN, showlegend=False, row=1, col=1)
    parts = {"quality": ("quality (1 / source Sharpe)", MUTED), "distance": ("distance to the target", PALETTE[1])}
    for part, (name, colour) in parts.items():
        figure.add_bar(x=shown[part].where(finite), orientation="h", name=name, marker_color=colour, row=1, col=2)
    for row in np.flatnonzero(~finite):
        figure.add_annotation(x=0, y=row, text="infinite", xanchor="left", showarrow=False, row=1, col=2)
    figure.update_yaxes(range=[len(shown) - 0.5, -0.5], **ticks(labels(shown.index, 24)))
    figure.update_xaxes(title_text="Volatility saved, as forecast", tickformat=".1~%", rangemode="tozero", row=1, col=1)
    figure.update_xaxes(title_text="The paper's risk: lower is safer", row=1, col=2)
    return styled(figure, title, _first(notes), height=40 + 26 * len(shown), legend=True).update_layout(barmode="stack")


def weights(table: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """Sets of weights side by side, for the symbols that have the largest."""
    held = table[table.any(axis=1)]
    shown = held.loc[held.max(axis=1).nlargest(_MOST_BARS).index]
    figure = go.Figure()
    for name in shown:
        figure.add_bar(y=shown[name], name=name, marker_color={"source": MUTED, "transfer": MAIN}.get(name, PALETTE[1]))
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


def covariance_study(summary: pd.DataFrame, gains: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """The volatility that transfer saved on each rival, and the saving on direct by fifths of its forecast."""
    titles = ["Transfer's saving on each rival", "On direct, by its forecast"]
    figure, rivals = make_subplots(1, 2, subplot_titles=titles, horizontal_spacing=0.12), summary.iloc[1:]
    dots = {"mode": "markers", "marker": {"color": MAIN, "size": 9}}
    names = labels(rivals.index, 24)
    figure.add_scatter(x=rivals["saved"], y=names, error_x={"array": rivals["margin"]}, row=1, col=1, **dots)
    figure.add_vline(0, line=DOTTED, row=1, col=1)
    figure.add_scatter(x=gains["forecast"], y=gains["realised"], row=1, col=2, **dots)
    ends = [0, gains["forecast"].max()]
    figure.add_scatter(x=ends, y=ends, mode="lines", line=DOTTED, hoverinfo="skip", row=1, col=2)
    figure.update_xaxes(tickformat=".1~%").update_xaxes(title_text="Volatility saved", row=1, col=1)
    figure.update_yaxes(autorange="reversed", showgrid=False, row=1, col=1)
    figure.update_xaxes(title_text="Forecast", row=1, col=2)
    figure.update_yaxes(title_text="Realised", tickformat=".1~%", row=1, col=2)
    return styled(figure, title, _first(notes), height=300)


def _first(notes: Sequence[str]) -> list[str]:
    """Each of many sources can bring notes of its own."""
    more = [f"And {len(notes) - _MOST_NOTES} more notes."] if len(notes) > _MOST_NOTES else []
    return [*notes[:_MOST_NOTES], *more]
