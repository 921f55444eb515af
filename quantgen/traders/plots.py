"""Figures of how well traders were ranked. Names and notes are plain text."""

from collections.abc import Sequence
from itertools import cycle

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.core.plotting import DOTTED, MAIN, PALETTE, labels, styled, text, ticks


def hedging(captured: pd.DataFrame, curves: pd.DataFrame, notes: Sequence[str]) -> go.Figure:
    """Each method's profit captured, and in the same colour its curve of the dealer's profit over the share hedged.

    Args:
        captured: by method: `value`, `low` and `high`.
        curves: by method and share: `dealer_profit`, `saved`, and that saving's `low` and `high`.
    """
    titles = ["Profit captured", "Dealer's profit after hedging costs"]
    figure = make_subplots(rows=1, cols=2, column_widths=[0.32, 0.68], subplot_titles=titles, horizontal_spacing=0.1)
    first = curves.loc[captured.index[0]]
    unhedged, first = first["dealer_profit"].iloc[0], first.iloc[1:]
    edge = unhedged + pd.concat([first["high"], first["low"][::-1]])
    band = {"fill": "toself", "fillcolor": PALETTE[0], "opacity": 0.12, "line_width": 0, "hoverinfo": "skip"}
    figure.add_trace(go.Scatter(x=edge.index, y=edge, mode="lines", **band), 1, 2)
    for (name, row), colour in zip(captured.iterrows(), cycle(PALETTE)):
        label, curve = text(name), curves.loc[name, "dealer_profit"].iloc[1:]
        interval = {"array": [row["high"] - row["value"]], "arrayminus": [row["value"] - row["low"]], "color": colour}
        dot = go.Scatter(x=[row["value"]], y=[label], error_x=interval, mode="markers", name=label)
        figure.add_trace(dot.update(marker={"color": colour, "size": 9}), 1, 1)
        figure.add_trace(go.Scatter(x=curve.index, y=curve, mode="lines", name=label, line_color=colour), 1, 2)
    figure.add_hline(unhedged, line=DOTTED, row=1, col=2)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False, row=1, col=1)
    figure.update_xaxes(tickformat=".0%", title_text="Share of the most possible", row=1, col=1)
    shares = [0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
    figure.update_xaxes(type="log", tickvals=shares, tickformat=".1~%", title_text="Share hedged", row=1, col=2)
    key = f"Bars, and the band around {captured.index[0]}, are 95% intervals. The dotted line is no hedging."
    return styled(figure, "What hedging the riskiest traders would have saved", [key, " ".join(notes)], height=320)


def contributions(table: pd.DataFrame, title: str, notes: Sequence[str]) -> go.Figure:
    """The largest contributions to one trader's score, each labelled with its measure and `value`."""
    shown = table.head(12)
    colours = [MAIN if each > 0 else PALETTE[1] for each in shown["contribution"]]
    figure = go.Figure(go.Bar(x=shown["contribution"], orientation="h", marker_color=colours))
    names = [f"{measure}: {value}" for measure, value in shown["value"].items()]
    figure.update_yaxes(autorange="reversed", **ticks(labels(names, 60)))
    figure.update_xaxes(title_text="Added to a typical trader's score")
    return styled(figure, title, notes, height=60 + 26 * len(shown))
