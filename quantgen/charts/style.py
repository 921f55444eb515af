"""The look that all figures share."""

import html
import textwrap
from collections.abc import Sequence

import plotly.graph_objects as go

MAIN, MUTED, GAIN, LOSS = "#1f5fa8", "#8a93a0", "#2a8c6a", "#c8503c"
PALETTE = [MAIN, "#e08e2b", GAIN, LOSS, "#7d5ba6", "#3aa6b9", "#8c6d4f", "#d377ab", "#9aa636", MUTED]
DIVERGING = [[0.0, LOSS], [0.5, "#ffffff"], [1.0, GAIN]]
_GRID = "#e8ebef"


def text(label: object) -> str:
    """A user's text for a title, legend or tick: plotly would otherwise render tags, links and templates in it."""
    return html.escape(str(label), quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def styled(figure: go.Figure, title: str = "", *, height: int = 360) -> go.Figure:
    """Apply the house style. `title` is plain text."""
    axis = {"gridcolor": _GRID, "zerolinecolor": "#b9c0ca", "automargin": True}
    return figure.update_layout(
        template={"layout": {"colorway": PALETTE, "xaxis": axis, "yaxis": axis}},
        title={"text": text(title), "x": 0.01, "font": {"size": 15}},
        font={"family": "system-ui, sans-serif", "size": 12, "color": "#222b36"},
        plot_bgcolor="white",
        paper_bgcolor="white",
        legend={"orientation": "h", "x": 1, "xanchor": "right", "y": 1.02, "yanchor": "bottom"},
        margin={"l": 60, "r": 20, "t": 60, "b": 40},
        height=height,
    )


def shortened(label: str, width: int) -> str:
    """A label on one line of at most `width` characters, with its middle left out."""
    line = " ".join(label.split())
    return line if len(line) <= width else f"{line[: width // 2 - 3]}...{line[-width // 2 :]}"


def with_notes(figure: go.Figure, title: str, notes: Sequence[str], height: int) -> go.Figure:
    """Apply the house style, with caveats in plain text underneath and no legend."""
    lines = [text(line) for note in notes for line in textwrap.wrap(note, 130)]
    styled(figure.update_annotations(font_size=13), shortened(title, 130), height=height + 16 * len(lines))
    if lines:
        corner = {"xref": "paper", "yref": "paper", "x": 1, "y": 0, "xanchor": "right", "yanchor": "top", "yshift": -52}
        figure.add_annotation(text="<br>".join(lines), align="right", showarrow=False, font_color=MUTED, **corner)
    return figure.update_layout(showlegend=False, margin={"t": 80, "b": 64 + 16 * len(lines)})
