"""The figure of an execution backtest. Titles, names and notes are plain text."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from quantgen.charts.parts import line, signed_bars, whiskers
from quantgen.charts.style import (
    MAIN,
    MUTED,
    PALETTE,
    legend_beside,
    styled,
)


def overview(
    profit: pd.Series,
    before_fees: pd.Series,
    inventory: pd.DataFrame,
    markouts: pd.DataFrame,
    title: str,
    notes: Sequence[str],
) -> go.Figure:
    """Profit and the largest inventories over time, and markouts in basis points by horizon."""
    shown = inventory[inventory.abs().max().nlargest(len(PALETTE)).index]
    part = f", the {shown.shape[1]} largest of {inventory.shape[1]}" if shown.shape != inventory.shape else ""
    titles = ["Profit in currency at the mid, after fees and (grey) before", f"Inventory in units{part}"]
    titles.append("Markouts: a fill's gain against the later mid, in basis points before fees, with 95% intervals")
    figure = make_subplots(rows=3, cols=1, subplot_titles=titles, vertical_spacing=0.11, row_heights=[4, 3, 3])
    for curve, name, colour in [(before_fees, "before fees", MUTED), (profit, "after fees", MAIN)]:
        figure.add_trace(go.Scatter(line(curve, name, colour), showlegend=False, line_shape="hv"), 1, 1)
    for name, colour in zip(shown, PALETTE, strict=False):
        figure.add_trace(go.Scatter(line(shown[name], name, colour), line_shape="hv", line_width=1), 2, 1)
    figure.add_trace(signed_bars(markouts["bps"]).update(error_y=whiskers(markouts["margin"]), showlegend=False), 3, 1)
    figure.update_layout(xaxis_type="date", xaxis2={"type": "date", "matches": "x"}, xaxis3_type="category")
    styled(figure, title, notes, height=620)
    return legend_beside(figure, 0.46) if shown.shape[1] > 1 else figure
