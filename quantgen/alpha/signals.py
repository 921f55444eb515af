"""Signals of any kind, and their scores as one kind of array."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha.engine import masked, members
from quantgen.alpha.formula import Formula, check_panel, formula_scores
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, listing, suggestion
from quantgen.kernels.jit import readonly

Signal: TypeAlias = str | Callable[[Panel], pd.DataFrame | pd.Series | np.ndarray]
"""A formula's text, or any callable from a Panel to scores whose row t uses no bar after t."""


def score_array(signal: Signal, panel: Panel) -> np.ndarray:
    """The signal's scores as a read-only, C-ordered float64 array of the panel's shape, NaN outside its universe.

    Dates and symbols that a function leaves out are NaN. Infinities that it returns are kept.
    """
    check_panel(panel)
    if isinstance(signal, str):
        signal = Formula(signal)
    if isinstance(signal, Formula):
        return readonly(formula_scores(signal, panel))
    if not callable(signal):
        raise InputError(f"A signal is a formula or a function of the panel, not {type(signal).__name__}.")
    _check_arguments(signal)
    return aligned_scores(signal(panel), panel, describe_signal(signal))


def describe_signal(signal: Signal) -> str:
    """A formula's text, a function's name, or what another callable calls itself."""
    if isinstance(signal, str | Formula):
        return str(signal).strip()
    if isinstance(signal, partial):
        return describe_signal(signal.func)
    if isinstance(name := getattr(signal, "__name__", None), str):
        return name.strip("<>")
    text = str(signal)
    return type(signal).__name__ if " at 0x" in text or "\n" in text else text


def signal_name(signal: Signal | pd.DataFrame) -> str:
    """What results call a signal or a table of scores."""
    return "the table" if isinstance(signal, pd.DataFrame) else describe_signal(signal)


def named_signals(signals: Iterable[Signal]) -> dict[str, Signal]:
    """Signals by their descriptions, with repeats numbered."""
    named: dict[str, Signal] = {}
    for signal in signals:
        name, repeat = signal_name(signal), 1
        while name in named:
            repeat += 1
            name = f"{signal_name(signal)} ({repeat})"
        named[name] = signal
    return named


def aligned_scores(scores: object, panel: Panel, name: str) -> np.ndarray:
    """What a user's function returned, in the form that `score_array` gives."""
    source = f"The scores of {name}"
    if isinstance(scores, np.ndarray) and scores.shape in (panel.shape, (panel.shape[0] * panel.shape[1],)):
        if scores.ndim == 2 or panel.shape[1] == 1:
            scores = panel.frame(scores.reshape(panel.shape))
    elif isinstance(scores, pd.Series) and panel.shape[1] == 1:
        scores = scores.to_frame(panel.symbols[0])
    if not isinstance(scores, pd.DataFrame):
        shape = f" of shape {scores.shape}" if isinstance(scores, np.ndarray | pd.Series) else ""
        stacked = isinstance(scores, pd.Series) and scores.index.nlevels == 2
        raise InputError(
            f"{source} must be a DataFrame of dates x symbols, not {type(scores).__name__}{shape}."
            + " Call .unstack() on it." * stacked
        )

    values = _numbers(scores, source)
    if not (scores.index.equals(panel.dates) and scores.columns.equals(panel.symbols)):
        cells = np.ix_(
            _rows(scores.index, panel, source),
            symbol_positions(scores.columns, panel, f"The table of scores from {name}"),
        )
        values, given = np.full(panel.shape, np.nan), values
        values[cells] = given
    return masked(values, members(panel))


def _check_arguments(signal: Callable) -> None:
    try:
        inspect.signature(signal, follow_wrapped=False).bind("panel")
    except ValueError:  # some compiled functions have no signature
        return
    except TypeError as error:
        raise InputError(
            f"A signal is called with the panel alone, and {describe_signal(signal)} cannot be: {error}. "
            "Give other arguments defaults, or fix them with functools.partial."
        ) from None


def _numbers(scores: pd.DataFrame, source: str) -> np.ndarray:
    try:
        if any(kind.kind in "mMc" for kind in set(scores.dtypes)):
            raise TypeError("they hold dates or complex numbers")
        # A copy, since a function may hand out the same buffer again.
        return np.array(scores.to_numpy(np.float64, na_value=np.nan), order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} must be numbers: {error}.") from error


def _rows(index: pd.Index, panel: Panel, source: str) -> np.ndarray:
    if index.empty:
        return np.empty(0, int)
    if not isinstance(index, pd.DatetimeIndex):
        raise InputError(f"{source} must be indexed by the panel's dates, not by values such as {index[0]!r}.")
    if (index.tz is None) != (panel.dates.tz is None):
        raise InputError(f"{source} are in time zone {index.tz}, and the panel's dates in {panel.dates.tz}.")
    rows = panel.dates.get_indexer(index)
    carry = ' After resampling, carry them to its dates with .reindex(panel.dates, method="ffill").'
    for wrong, fault, advice in [(rows < 0, "that the panel lacks", carry), (index.duplicated(), "twice", "")]:
        if wrong.any():
            dates = ("NaT" if pd.isna(date) else describe_time(date) for date in index[wrong])
            raise InputError(f"{source} have dates {fault}: {listing(dates)}.{advice}")
    return rows


def symbol_positions(labels: pd.Index, panel: Panel, source: str) -> np.ndarray:
    """The panel's column for each label."""
    if labels.equals(panel.symbols):
        return np.arange(len(labels))
    names = pd.Index([str(label) for label in labels], dtype="str")
    columns = panel.symbols.get_indexer(names)
    if (columns < 0).any():
        unknown = names[columns < 0]
        hint = suggestion(unknown[0], panel.symbols)
        raise InputError(f"{source} names symbols that the panel lacks: {listing(unknown)}.{hint}")
    if names.has_duplicates:
        raise InputError(f"{source} names symbols twice: {listing(names[names.duplicated()])}.")
    return columns
