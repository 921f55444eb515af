"""The look that all figures share."""

import html
import textwrap
from collections.abc import Sequence

import plotly.graph_objects as go

MAIN, MUTED, GAIN, LOSS, INK, FAINT = "#1f5fa8", "#8a93a0", "#2a8c6a", "#c8503c", "#222b36", "#c5cbd3"
PALETTE = [MAIN, "#e08e2b", GAIN, LOSS, "#7d5ba6", "#3aa6b9", "#8c6d4f", "#d377ab", "#9aa636", MUTED]
DIVERGING = [[0.0, LOSS], [0.5, "#ffffff"], [1.0, GAIN]]
DOTTED = {"color": MUTED, "dash": "dot", "width": 1}

# Characters that fit across a notebook's output on a laptop. Plotly clips text, and never wraps it.
_TITLE_WIDTH, _NOTE_WIDTH = 100, 125


def text(label: object) -> str:
    """A user's text for a title, legend or tick: plotly would otherwise render tags, links and templates in it."""
    return html.escape(str(label), quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def shortened(label: object, width: int) -> str:
    """A label on one line of at most `width` characters, with its middle left out."""
    line = " ".join(str(label).split())
    return line if len(line) <= width else f"{line[: width // 2 - 3]}...{line[-width // 2 :]}"


def wrapped(label: str, width: int) -> str:
    """A user's text on lines of at most `width` characters."""
    return "<br>".join(map(text, textwrap.wrap(label, width)))


def styled(figure: go.Figure, title: str, notes: Sequence[str] = (), *, height: int, legend: bool = False) -> go.Figure:
    """Apply the house style: the title, the caveats and the legend, above plots that are `height` pixels tall.

    The title and the notes are plain text.
    """
    lines = [text(line) for note in notes for line in textwrap.wrap(note, _NOTE_WIDTH)]
    heading = 48 + 16 * len(lines) if lines else 34
    # Subplots' titles stand in the top margin.
    top = heading + 28 * legend + (34 if figure.layout.annotations else 12)
    total = top + height + 50
    axis = {"gridcolor": "#e8ebef", "zerolinecolor": "#b9c0ca", "automargin": True, "ticklabelstandoff": 3}
    caveats = {"text": "<br>".join(lines), "font": {"size": 12, "color": "#5b6572"}}
    return figure.update_annotations(font_size=13).update_layout(
        template={"layout": {"colorway": PALETTE, "xaxis": axis, "yaxis": axis}},
        title={"text": text(shortened(title, _TITLE_WIDTH)), "subtitle": caveats, "font_size": 15}
        | {"x": 0.01, "y": 1 - 12 / total, "yanchor": "top"},
        font={"family": "system-ui, sans-serif", "size": 12, "color": INK},
        plot_bgcolor="white",
        paper_bgcolor="white",
        showlegend=legend,
        legend={"orientation": "h", "traceorder": "normal", "x": 0.01, "y": 1 - heading / total, "yanchor": "top"}
        | {"xref": "container", "yref": "container"},
        margin={"l": 60, "r": 20, "t": top, "b": 50},
        height=total,
    )


def legend_beside(figure: go.Figure, middle: float) -> go.Figure:
    """Show a long legend to the right of the plots, centred at this share of their height."""
    place = {"xref": "paper", "yref": "paper", "x": 1.01, "xanchor": "left", "y": middle, "yanchor": "middle"}
    return figure.update_layout(showlegend=True, legend={"orientation": "v", "itemsizing": "constant", **place})
