"""A sweep's table as a heat map."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.core.glossary import label_of, show_figure
from quantgen.errors import InputError, check_choice, listing

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_FIRST_FIGURE = "total_return"
_MOST_CELLS, _MOST_WRITTEN = 250_000, (10, 25)


def plot_sweep(table: pd.DataFrame, figure: str = "sharpe", *, x: str | None = None, y: str | None = None) -> "Figure":
    """One figure of `qg.sweep`'s table over two of its parameters. A plateau is worth more than a lone peak.

    Args:
        figure: a column of numbers, such as "sharpe" or "max_drawdown".
        x, y: the parameters; by default the first two that vary. A cell shows the median over any others.
    """
    import plotly.graph_objects as go

    from quantgen.core.plotting import DIVERGING, INK, labels, styled, text, ticks

    if not isinstance(table, pd.DataFrame) or _FIRST_FIGURE not in table or table.empty:
        raise InputError("plot_sweep takes the table that qg.sweep returns, or some of its rows.")
    if x is not None and x == y:
        raise InputError(f"x and y are both {x!r}. Give two parameters, or leave one out.")
    table = table.reset_index(drop=table.index.names == [None])
    parameters = list(table.columns[: table.columns.get_loc(_FIRST_FIGURE)])
    check_choice("figure", figure, list(table.select_dtypes("number").columns.drop(parameters, errors="ignore")))
    for role, name in {"x": x, "y": y}.items():
        if name is not None:
            check_choice(role, name, parameters)
    axes = {name: _levels(table[name]) for name in parameters}
    others = [name for name in parameters if len(axes[name][1]) > 1 and name not in (x, y)]
    x = x or (others.pop(0) if others else None)
    y = y or (others.pop(0) if others else None)
    (columns, across), (rows, down) = (axes[name] if name else (np.zeros(len(table), int), [""]) for name in (x, y))
    if len(across) * len(down) > _MOST_CELLS:
        raise InputError(f"{x} and {y} would make over {_MOST_CELLS:,} cells. Round them, or plot fewer rows.")
    cells = table[figure].groupby([rows, columns]).median().unstack().to_numpy(float)
    is_written = len(across) <= _MOST_WRITTEN[0] and len(down) <= _MOST_WRITTEN[1]
    heat = go.Heatmap(
        z=cells,
        text=[[show_figure(figure, value) for value in row] for row in cells],
        customdata=[
            [text(", ".join(f"{a} {b}" for a, b in ((x, one), (y, other)) if a)) for one in across] for other in down
        ],
        texttemplate="%{text}" if is_written else None,
        textfont={"color": INK},
        hovertemplate="%{customdata}: %{text}<extra></extra>",
        colorscale=DIVERGING,
        zmid=0,
        opacity=0.8,
        showscale=not is_written,
        xgap=is_written * 2,
        ygap=is_written * 2,
    )
    layout = {}
    for axis, name, levels in (("xaxis", x, across), ("yaxis", y, down)):
        step = len(levels) // 20 + 1
        places = {"tickvals": list(range(0, len(levels), step)), "title": text(name or "")}
        layout[axis] = ticks(labels(levels[::step], 24)) | places
    notes = [f"Each cell is the median over {listing(others)}."] * bool(others)
    if "deflated_sharpe" in table and table["deflated_sharpe"].notna().any():
        confidence = table["deflated_sharpe"].max()
        finding = "beats" if confidence >= 0.95 else "cannot be told from"
        notes.insert(
            0, f"The best point {finding} the luck of so many tries: its deflated confidence is {confidence:.2f}."
        )
    notes += [note for note in table["notes"].unique()[:1] if note] if "notes" in table else []
    title = f"{label_of(figure)} by {' and '.join(filter(None, (x, y))) or 'grid point'}"
    return styled(go.Figure(heat, layout), title, notes, height=min(30 + 36 * len(down), 480))


def _levels(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's place along an axis, and the axis's labels: numbers in order, and anything else as it first came."""
    if pd.api.types.is_numeric_dtype(values):
        codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
        return codes, [
            f"{level:g}".replace("nan", "None") if isinstance(level, float) else str(level) for level in levels
        ]
    codes, levels = pd.factorize(values.map(lambda value: getattr(value, "__name__", None) or str(value)))
    return codes, list(levels)
