"""Figures of how well scores predict returns. Titles, names and notes are plain text."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import MAIN, date_axis, labels, sign_colours, signed_bars, styled, text, ticks, whiskers

_MOST_BARS = 30


def overview(
    rank_ic: pd.Series, quantiles: pd.Series, decay: pd.DataFrame, yearly: pd.Series, title: str, notes: Sequence[str]
) -> go.Figure:
    """One signal: its daily RankIC summed, mean return by quantile, and RankIC by horizon and by year."""
    titles = [
        "RankIC, summed over dates",
        "Return over the average, by quantile of score",
        "RankIC by horizon in bars, with 95% intervals",
        "RankIC by year",
    ]
    figure = make_subplots(rows=2, cols=2, subplot_titles=titles, vertical_spacing=0.16)
    figure.add_trace(_running_sum(rank_ic), 1, 1).add_trace(signed_bars(quantiles), 1, 2)
    figure.add_trace(signed_bars(decay["rank_ic"]).update(error_y=whiskers(decay["margin"])), 2, 1)
    figure.add_trace(signed_bars(yearly), 2, 2)
    figure.update_layout(yaxis2_tickformat=".2~%", xaxis2_type="category", xaxis3_type="category")
    figure.update_layout(xaxis4={"type": "linear", "tickformat": "d", "dtick": 1 + len(yearly) // 7})
    return styled(figure, title, notes, height=460)


def timing(products: pd.Series, by_symbol: pd.Series, title: str, notes: Sequence[str]) -> go.Figure:
    """A signal that does not rank symbols against each other: its timing summed, and each symbol's IC over time."""
    figure = make_subplots(rows=1, cols=2, subplot_titles=["Timing, summed over dates", "Time-series IC by symbol"])
    figure.add_trace(_running_sum(products), 1, 1).add_trace(signed_bars(by_symbol), 1, 2)
    return styled(figure.update_layout(xaxis2_type="category"), title, notes, height=220)


def comparison(tests: pd.DataFrame, measure: str, title: str, notes: Sequence[str]) -> go.Figure:
    """Many signals: the `mean` of a measure with its `margin`, for the rows furthest from zero."""
    shown = tests.loc[tests["mean"].abs().fillna(0).nlargest(_MOST_BARS).index].sort_values("mean")
    bars = go.Bar(
        x=shown["mean"],
        orientation="h",
        marker_color=sign_colours(shown["mean"]),
        error_x=whiskers(shown["margin"]),
        hovertext=[text(name) for name in shown.index],
        hoverinfo="x+text",
    )
    part = f", the {len(shown)} furthest from zero" if len(shown) < len(tests) else ""
    figure = go.Figure(bars).update_xaxes(title_text=f"Mean {measure} with 95% intervals{part}")
    figure.update_yaxes(ticks(labels(shown.index, 48)))
    return styled(figure, title, notes, height=50 + 20 * len(shown))


def _running_sum(daily: pd.Series) -> go.Scatter:
    hover = date_axis(daily.index)["hoverformat"]
    return go.Scatter(x=daily.index, y=daily.cumsum(), mode="lines", line_color=MAIN, name="", xhoverformat=hover)
