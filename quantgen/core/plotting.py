"""The look, traces and axes that all figures share. Results import it only when they plot."""

import html
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

MAIN, MUTED, GAIN, LOSS, INK, FAINT = "#1f5fa8", "#8a93a0", "#2a8c6a", "#c8503c", "#222b36", "#c5cbd3"
PALETTE = [MAIN, "#e08e2b", GAIN, LOSS, "#7d5ba6", "#3aa6b9", "#8c6d4f", "#d377ab", "#9aa636", MUTED]
DIVERGING = [[0.0, LOSS], [0.5, "#ffffff"], [1.0, GAIN]]
DOTTED = {"color": MUTED, "dash": "dot", "width": 1}

# Characters that fit across a notebook's output in a window of 1,024 pixels. Plotly clips text, and never wraps it.
_TITLE_WIDTH, _NOTE_WIDTH, _PLOTS_WIDTH = 76, 100, 72
_MOST_POINTS = 10_000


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
    first, *rest = textwrap.wrap(shortened(title, 2 * _TITLE_WIDTH), _TITLE_WIDTH) or [""]
    lines = [text(line) for note in (" ".join(rest), *notes) for line in textwrap.wrap(note, _NOTE_WIDTH)]
    heading = 48 + 16 * len(lines) if lines else 34
    # Subplots' titles stand in the top margin.
    top = heading + 28 * legend + (18 + 16 * _wrap_titles(figure) if figure.layout.annotations else 12)
    total = top + height + 50
    axis = {"gridcolor": "#e8ebef", "zerolinecolor": "#b9c0ca", "automargin": True, "ticklabelstandoff": 3}
    caveats = {"text": "<br>".join(lines), "font": {"size": 12, "color": "#5b6572"}}
    return figure.update_annotations(font_size=13).update_layout(
        template={"layout": {"colorway": PALETTE, "xaxis": axis, "yaxis": axis}},
        title={"text": text(first), "subtitle": caveats, "font_size": 15}
        | {"x": 0.01, "y": 1 - 12 / total, "yanchor": "top"},
        font={"family": "system-ui, sans-serif", "size": 12, "color": INK},
        plot_bgcolor="white",
        paper_bgcolor="white",
        showlegend=legend,
        legend={"orientation": "h", "traceorder": "normal", "x": 0.01, "y": 1 - heading / total, "yanchor": "top"}
        | {"xref": "container", "yref": "container"},
        margin={"l": 60, "r": 20, "t": top, "b": 50},
        height=total,
        meta={"heading": heading},
    )


def without_heading(figure: go.Figure) -> go.Figure:
    """A styled figure less its title and notes, for where they stand above it as text."""
    layout = figure.layout
    spare = layout.meta["heading"] - 4
    if layout.legend.yref == "container":
        layout.legend.y = 1 - 4 / (layout.height - spare)
    layout.title = None
    return figure.update_layout(height=layout.height - spare, margin_t=layout.margin.t - spare)


def _wrap_titles(figure: go.Figure) -> int:
    """Break subplots' titles to their share of the width, and return the most lines that one in the top row has."""
    titles = [each for each in figure.layout.annotations if each.xref == each.yref == "paper" and each.text]
    for title in titles:
        gaps = [abs(other.x - title.x) for other in titles if other is not title and other.y == title.y]
        share = min([2 * min(title.x, 1 - title.x) + 0.1, *gaps])
        if title.xanchor == "center" and "<br>" not in title.text:
            lines = textwrap.wrap(title.text, max(int(_PLOTS_WIDTH * share), 12), break_long_words=False)
            title.text = "<br>".join(lines)
    return max((each.text.count("<br>") + 1 for each in titles if each.y >= 1), default=1)


def legend_beside(figure: go.Figure, middle: float) -> go.Figure:
    """Show a long legend to the right of the plots, centred at this share of their height."""
    place = {"xref": "paper", "yref": "paper", "x": 1.01, "xanchor": "left", "y": middle, "yanchor": "middle"}
    return figure.update_layout(showlegend=True, legend={"orientation": "v", "itemsizing": "constant", **place})


def line(series: pd.Series, name: str, colour: str) -> dict:
    """A series over time, for an axis of type "date". A plain dict, which is quicker to make than a trace."""
    shown = _thinned(series)
    stroke = {"color": colour, "width": 1.4}
    return {"mode": "lines", "x": times(shown.index), "y": shown.to_numpy(), "name": text(name), "line": stroke}


def times(index: pd.DatetimeIndex) -> np.ndarray:
    """Local times as milliseconds, which plotly packs into far less text than dates."""
    return index.tz_localize(None).as_unit("ms").asi8.astype(float)


def date_axis(index: pd.DatetimeIndex) -> dict[str, str]:
    """An axis of time whose hover names the bar. Left alone, plotly names only the month of a long series."""
    return {"type": "date", "hoverformat": "%Y-%m-%d" if index.tz is None else "%Y-%m-%d %H:%M:%S"}


def signed_bars(values: pd.Series) -> go.Bar:
    """A bar for each label, coloured by its sign."""
    return go.Bar(x=[text(label) for label in values.index], y=values, marker_color=sign_colours(values), name="")


def sign_colours(values: pd.Series) -> list[str]:
    return np.where(values < 0, LOSS, GAIN).tolist()


def whiskers(margins: pd.Series, colour: str = INK) -> dict[str, object]:
    """Error bars that reach so far to either side."""
    return {"array": margins, "color": colour, "thickness": 1, "width": 3}


def labels(names: Iterable[object], width: int) -> list[str]:
    """Users' names as text of at most `width` characters each."""
    return [text(shortened(name, width)) for name in names]


def ticks(shown: list[str]) -> dict[str, object]:
    """An axis with these labels at 0, 1, ... Categories would merge two long names that shorten to the same label."""
    return {"tickvals": list(range(len(shown))), "ticktext": shown, "showgrid": False, "zeroline": False}


def _thinned(series: pd.Series) -> pd.Series:
    """A long series cut to its ends and the highs and lows of short stretches, which draw the same picture."""
    if len(series) <= _MOST_POINTS:
        return series
    stretch = np.arange(len(series)) * (_MOST_POINTS // 2) // len(series)
    groups = series.reset_index(drop=True).dropna().groupby(stretch[series.notna().to_numpy()])
    return series.iloc[np.unique(np.r_[0, groups.idxmin(), groups.idxmax(), len(series) - 1].astype(int))]


def figure_json(figure: go.Figure) -> str:
    """The figure as JSON that cannot end the script element that holds it."""
    return script_safe(figure.to_json(validate=False))


def script_safe(document: str) -> str:
    """The same JSON, in which no text can end a script element."""
    return document.replace("<", "\\u003c")


def plotly_script() -> str:
    """The source of plotly.js."""
    return get_plotlyjs()
