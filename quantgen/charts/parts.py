"""Traces and axes that several figures are built from."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from quantgen.charts.style import GAIN, INK, LOSS, shortened, text

_MOST_POINTS = 10_000


def line(series: pd.Series, name: str, colour: str) -> dict:
    """A series over time, for an axis of type "date". A plain dict, which is quicker to make than a trace."""
    shown = _thinned(series)
    stroke = {"color": colour, "width": 1.4}
    return {"mode": "lines", "x": times(shown.index), "y": shown.to_numpy(), "name": text(name), "line": stroke}


def times(index: pd.DatetimeIndex) -> np.ndarray:
    """Local times as milliseconds, which plotly packs into far less text than dates."""
    return index.tz_localize(None).as_unit("ms").asi8.astype(float)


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
