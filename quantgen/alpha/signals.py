"""Signals of any kind, their scores as one kind of array, and what the library's own can tell besides."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.alignment import bar_positions, symbol_positions
from quantgen.alpha.formula.engine import Formula, check_panel, formula_scores, masked, members
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.errors import InputError, check_call

Signal: TypeAlias = str | Callable[[Panel], pd.DataFrame | pd.Series | np.ndarray]
"""A formula's text, or any callable from a Panel to scores whose row t uses no bar after t."""

READY_MADE = 'Ready-made scores go in as qg.Scores(table, known="close"), which states when they were known.'


class Training(NamedTuple):
    """The first and last date that a signal was fitted or selected on. Without a first, all up to the last count.

    `withheld` says that it gives no scores on what it learned from.
    """

    first: pd.Timestamp | None
    last: pd.Timestamp
    withheld: bool = False

    def reaches(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """True for the dates up to its last."""
        times, last = _comparable(dates, self.last)
        return np.asarray(times <= last)

    def covers(self, dates: pd.DatetimeIndex) -> np.ndarray:
        """True for the dates from its first to its last."""
        if self.first is None:
            return self.reaches(dates)
        times, first = _comparable(dates, self.first)
        return self.reaches(dates) & np.asarray(times >= first)


class BuiltinSignal:
    """What the library's own signals tell it, beside their scores: models, walk-forwards, `Scores` and the like.

    They read no later bar and are slow to run again, so the check for look-ahead runs on `signals_to_check` in their
    place. A subclass from outside the library is checked whole, like any function.
    """

    def __call__(self, panel: Panel) -> pd.DataFrame:
        """Scores, dates x symbols."""
        raise NotImplementedError

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        """The user's signals that it reads."""
        return ()

    def signals_to_check(self, panel: Panel) -> tuple[Signal, ...]:
        """What the check for look-ahead runs on in its place."""
        return self.input_signals

    @property
    def price_reach(self) -> pd.DateOffset | None:
        """How far back it reads prices. None lets the daily job find that out by scoring again."""
        return None

    def trainings(self) -> list[Training]:
        """The spans that it, or a signal among its inputs, was fitted on."""
        return []

    def caveat(self, panel: Panel, rows: slice) -> str | None:
        """What a summary of these bars must say about it, if anything."""
        return None

    def unscored(self, panel: Panel, rows: slice) -> InputError | None:
        """Why it has no scores for these bars, if it is the cause."""
        return None


def score_array(signal: Signal, panel: Panel) -> np.ndarray:
    """The signal's scores as a read-only, C-ordered float64 array of the panel's shape, NaN outside its universe.

    Dates and symbols that a function leaves out are NaN. Infinities that it returns are kept. It is taken on trust:
    whatever scores, fits or trades a user's signal calls `lookahead.checked_scores`.
    """
    check_panel(panel)
    if isinstance(signal, str):
        signal = Formula(signal)
    if isinstance(signal, Formula):
        return readonly(formula_scores(signal, panel))
    if not callable(signal):
        raise InputError(f"A signal is a formula or a function of the panel, not {type(signal).__name__}. {READY_MADE}")
    name = describe_signal(signal)
    check_call(signal, f"A signal such as {name} is called with the panel alone (see functools.partial)", panel)
    with tracing.nested():
        return aligned_scores(signal(panel), panel, name)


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

    values = as_numbers(scores, source)
    if not (scores.index.equals(panel.dates) and scores.columns.equals(panel.symbols)):
        table = f"The table of scores from {name}"
        advice = 'After resampling, carry the scores to its dates with .reindex(panel.dates, method="ffill").'
        cells = np.ix_(
            bar_positions(scores.index, panel, table, advice), symbol_positions(scores.columns, panel, table)
        )
        values, given = np.full(panel.shape, np.nan), values
        values[cells] = given
    return masked(values, members(panel))


def as_numbers(scores: pd.DataFrame, source: str) -> np.ndarray:
    """A table's values as a new float64 array. `source` names it in an error."""
    try:
        if any(kind.kind in "mMc" for kind in set(scores.dtypes)):
            raise TypeError("they hold dates or complex numbers")
        # A copy, since a function may hand out the same buffer again.
        return np.array(scores.to_numpy(np.float64, na_value=np.nan), order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} must be numbers: {error}.") from error


def _comparable(dates: pd.DatetimeIndex, stamp: pd.Timestamp) -> tuple[pd.DatetimeIndex, pd.Timestamp]:
    """Where only one side has a zone, local times are compared, and a bare date stands for its whole day."""
    if (dates.tz is None) == (stamp.tz is None):
        return dates, stamp
    times, stamp = dates.tz_localize(None), stamp.tz_localize(None)
    return times.normalize() if stamp == stamp.normalize() else times, stamp
