"""The look that all figures share."""

import html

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
