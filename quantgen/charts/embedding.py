"""Figures inside a self-contained page."""

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs


def figure_json(figure: go.Figure) -> str:
    """The figure as JSON that cannot end the script element that holds it."""
    return figure.to_json(validate=False).replace("<", "\\u003c")


def plotly_script() -> str:
    """The source of plotly.js."""
    return get_plotlyjs()
