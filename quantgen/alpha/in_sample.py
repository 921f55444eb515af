"""Telling when a result covers dates that its signal was fitted on."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from types import MethodType

import numpy as np
import pandas as pd

from quantgen.alpha.signals import BuiltinSignal, Training
from quantgen.data import Panel
from quantgen.data.markets import to_timestamp
from quantgen.data.panel import describe_time
from quantgen.errors import InputError

IN_SAMPLE = "in sample"
UNCHECKED_TABLE = "These scores are a ready-made table, which no check for look-ahead can see into."


def trainings(signal: object) -> Iterator[Training]:
    """What `trained_from` and `trained_until` say, on the signal and on whatever it visibly wraps."""
    if isinstance(signal, Training):
        yield signal
    elif isinstance(signal, BuiltinSignal) and (spans := signal.trainings()):
        yield from spans
    elif (last := _declared(signal, "trained_until")) is not None:
        yield Training(_declared(signal, "trained_from"), last)
    if isinstance(signal, partial):
        for part in (signal.func, *signal.args, *signal.keywords.values()):
            yield from trainings(part)
    elif isinstance(signal, MethodType):
        yield from trainings(signal.__self__)
    elif callable(signal) and hasattr(signal, "__wrapped__"):
        yield from trainings(signal.__wrapped__)


def withheld_dates(trained_until: pd.Timestamp | None, dates: pd.DatetimeIndex) -> np.ndarray:
    """True before the last bar that a model learned from. At that bar's close it knows nothing of the future."""
    if trained_until is None:
        return np.zeros(len(dates), bool)
    return Training(None, trained_until).reaches(dates) & np.asarray(dates != trained_until)


def nothing_left(name: str, trained_until: pd.Timestamp, otherwise: str) -> InputError:
    """The error for a test whose dates are all withheld."""
    return InputError(
        f"{name} was fitted up to {describe_time(trained_until)} and gives nothing on what it learned from, which "
        f"leaves none of these dates to test it on. Fit it on earlier data and test it on later data. {otherwise}"
    )


def signal_notes(signals: Sequence[object], panel: Panel, rows: slice) -> list[str]:
    """Every caveat that is due for a result on these bars, given its signals and the sources that they drew on."""
    caveats = [signal.caveat(panel, rows) for signal in signals if isinstance(signal, BuiltinSignal)]
    return training_notes(signals, panel.dates, rows) + list(dict.fromkeys(filter(None, caveats)))


def training_notes(signals: Iterable[object], dates: pd.DatetimeIndex, rows: slice) -> list[str]:
    """The caveat, if one is due, for a result of these signals on `dates[rows]`."""
    spans = [span for signal in signals for span in trainings(signal) if not span.withheld]
    if not spans:
        return []
    reached = np.any([span.reaches(dates) for span in spans], axis=0)
    if not reached[rows].any():
        return []
    later = dates[~reached]
    last = describe_time(max((span.last for span in spans), key=lambda stamp: stamp.tz_localize(None)))
    remedy = (
        f'Pass start="{describe_time(later[0])}" for later dates only.'
        if len(later)
        else f"Test it on data after {last}, with start= at the first such date."
    )
    covered = np.any([span.covers(dates[rows]) for span in spans], axis=0)
    if not covered.any():
        return [f"The signal was fitted on later dates than these, up to {last}, so it has hindsight. {remedy}"]
    share = f"{covered.sum():,} of these {len(covered):,} dates"
    return [f"{share} are {IN_SAMPLE}: the signal was fitted on them, up to {last}. {remedy}"]


def _declared(signal: object, attribute: str) -> pd.Timestamp | None:
    value = getattr(signal, attribute, None)
    return None if value is None else to_timestamp(value, attribute)


def is_in_sample(notes: Iterable[str]) -> bool:
    """Whether a result's notes say that its signal was fitted on some of its dates."""
    return any(IN_SAMPLE in note for note in notes)
