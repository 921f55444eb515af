"""Figures of a search for alphas. Titles, names, rationales and notes are plain text."""

import itertools
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import (
    DIVERGING,
    DOTTED,
    FAINT,
    GAIN,
    INK,
    LOSS,
    MAIN,
    MUTED,
    PALETTE,
    labels,
    shortened,
    styled,
    text,
    ticks,
    whiskers,
)

_TIERS = {"elite": GAIN, "qualified": MAIN, "scored": MUTED, "outrun": FAINT, "rejected": LOSS}
_OPERATIONS = ("fresh", "mutation", "crossover", "both", "tuning", "combination", "idea", "revision")
_STRENGTHS = {"fitness": "Fitness", "rank_icir": "RankICIR"}
_SPREAD = 0.6  # of a generation's width, over which its points are laid out


def fitness(trials: pd.DataFrame, generations: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """Each scored candidate's strength by generation, with the pool's gain or the best so far; and the tiers."""
    strength = _strength(trials)
    titles = [f"{_STRENGTHS[strength]} on the search's dates", "Candidates"]
    figure = make_subplots(2, 1, shared_xaxes=True, row_heights=[0.7, 0.3], subplot_titles=titles, vertical_spacing=0.1)
    places = _places(trials[trials[strength].notna()])
    for tier, colour in _TIERS.items():
        members = trials[trials["tier"] == tier]
        counts, style = members["generation"].value_counts(), {"name": tier, "legendgroup": tier}
        if len(members):
            figure.add_trace(go.Bar(x=counts.index, y=counts, marker_color=colour, **style), 2, 1)
        if members[strength].notna().any():
            figure.add_trace(_points(members, places, colour).update(showlegend=False, marker_size=5, **style), 1, 1)
    best, name = generations["best_rank_icir"].cummax().ffill(), "best so far"
    if "pool_gain" in generations:
        best, name = generations["pool_gain"], "the whole pool's gain"
    record = go.Scatter(x=best.index, y=best, mode="lines", name=name, line={"color": INK, "shape": "hvh"})
    figure.add_trace(record.update(line_width=1), 1, 1).update_layout(barmode="stack")
    return styled(figure.update_xaxes(row=2, **_generations(trials)), title, notes, height=430, legend=True)


def lineage(family: pd.DataFrame, ends: Sequence[str], title: str, notes: Sequence[str]) -> go.Figure:
    """Candidates by generation and strength, each joined to its parents. Those in `ends` are ringed."""
    strength = _strength(family)
    family = family.fillna({strength: 0.0})
    places, heights = _places(family), family[strength]
    edges = [(parent, child) for child, parents in family["parents"].items() for parent in parents.split()]
    x, y = ([point for edge in edges for point in (axis[edge[0]], axis[edge[1]], None)] for axis in (places, heights))
    figure = go.Figure(go.Scatter(x=x, y=y, mode="lines", line={"color": FAINT, "width": 1}, showlegend=False))
    for operation, colour in zip(_OPERATIONS, itertools.cycle(PALETTE)):
        members = family[family["operation"] == operation]
        figure.add_trace(_points(members, places, colour).update(name=operation, marker_size=8))
    ring = {"symbol": "circle-open", "size": 15, "color": INK}
    rings = go.Scatter(x=places[ends], y=heights[ends], mode="markers", marker=ring, hoverinfo="skip", name="chosen")
    figure.add_trace(rings).update_xaxes(**_generations(family)).update_yaxes(title_text=_STRENGTHS[strength])
    return styled(figure, title, notes, height=320, legend=True)


def correlations(table: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """A square table of correlations."""
    names, numbers = labels(table.index, 28), [str(row + 1) for row in range(len(table))]
    hover = [[f"{one}<br>{other}" for other in names] for one in names]
    heat = go.Heatmap(z=table.to_numpy(), text=hover, hoverinfo="text+z", xgap=1, ygap=1, zhoverformat=".2f")
    figure = go.Figure(heat.update(colorscale=DIVERGING, zmin=-1, zmax=1, colorbar_thickness=12))
    figure.update_yaxes(ticks([f"{name}  {row}" for row, name in enumerate(names, 1)]), autorange="reversed")
    return styled(figure.update_xaxes(ticks(numbers)), title, notes, height=80 + 20 * len(table))


def holdout(daily: pd.DataFrame, alphas: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """The methods' daily RankIC summed, over the base's if there is one; and each alpha in the search and since."""
    measure, word = ("gain", "gain") if "gain" in alphas else ("rank_ic", "RankIC")
    summed = "RankIC over the base's, summed" if "base" in daily else "Combined signals: RankIC, summed over dates"
    figure = _side_by_side(summed, word)
    daily = daily.drop(columns="base").sub(daily["base"], axis=0) if "base" in daily else daily
    for name, colour in zip(daily, PALETTE, strict=False):
        label = text(shortened(name, 40))
        figure.add_trace(go.Scatter(x=daily.index, y=daily[name].cumsum(), name=label, line_color=colour), 1, 1)
    _add_alphas(figure, alphas[f"search_{measure}"], alphas[measure], alphas["margin"], alphas["significant"])
    return styled(figure.update_layout(yaxis2_title="in the holdout"), title, notes, height=300, legend=True)


def decay(daily: pd.DataFrame, alphas: pd.DataFrame, notes: Sequence[str]) -> go.Figure:
    """The alphas' mean gain summed over later dates, beside what their first gains would have given; and each one."""
    figure = _side_by_side("Mean gain, summed over dates", "gain")
    expected = daily.notna().mul(alphas["gain"]).where(daily.notna()).astype(float).mean(axis=1)
    figure.add_trace(go.Scatter(x=daily.index, y=daily.mean(axis=1).cumsum(), name="since", line_color=MAIN), 1, 1)
    figure.add_trace(go.Scatter(x=daily.index, y=expected.cumsum(), line=DOTTED, showlegend=False), 1, 1)
    _add_alphas(figure, alphas["gain"], alphas["later_gain"], alphas["margin"], alphas["later_gain"] > alphas["margin"])
    figure.update_layout(yaxis2_title="since")
    return styled(figure, "Alphas since they were found", notes, height=300, legend=True)


def _side_by_side(left: str, measure: str) -> go.Figure:
    titles = [left, f"Alphas: {measure}, with 95% intervals"]
    return make_subplots(1, 2, subplot_titles=titles, column_widths=[0.6, 0.4]).update_layout(
        xaxis2_title="in the search"
    )


def _add_alphas(figure: go.Figure, before: pd.Series, after: pd.Series, margins: pd.Series, clear: pd.Series) -> None:
    reach = [0, float(np.max(before.to_numpy(), initial=0))]
    figure.add_trace(go.Scatter(x=reach, y=reach, mode="lines", line=DOTTED, name="as in the search"), 1, 2)
    points = go.Scatter(x=before, y=after, mode="markers", showlegend=False, error_y=whiskers(margins, FAINT))
    points.update(marker_color=np.where(clear, GAIN, MUTED), hovertext=list(map(text, before.index)), hoverinfo="text")
    figure.add_trace(points, 1, 2)


def _strength(trials: pd.DataFrame) -> str:
    return next(name for name in _STRENGTHS if name in trials)


def _places(trials: pd.DataFrame) -> pd.Series:
    """Positions about each generation's number, so that points do not hide each other."""
    order = trials.groupby("generation")["generation"]
    return trials["generation"] + _SPREAD * ((order.cumcount() + 0.5) / order.transform("size") - 0.5)


def _points(trials: pd.DataFrame, places: pd.Series, colour: str) -> go.Scatter:
    hover = [
        "<br>".join(map(text, [name, *textwrap.wrap(rationale, 80), *formula.split("\n")]))
        for name, rationale, formula in trials[["rationale", "formula"]].itertuples()
    ]
    points = go.Scatter(x=places[trials.index], y=trials[_strength(trials)], mode="markers", marker_color=colour)
    return points.update(hovertext=hover, hoverinfo="text")


def _generations(trials: pd.DataFrame) -> dict[str, object]:
    return {"title_text": "Generation", "dtick": 1 + int(np.max(trials["generation"].to_numpy(), initial=0)) // 25}
