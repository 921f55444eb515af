"""The user's own inputs: columns of the book, and functions of one book's day."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha.signals import describe_signal
from quantgen.errors import DataError, InputError, LookaheadError, check_call, suggestion

Feature: TypeAlias = str | Callable[[pd.DataFrame], object]
Features: TypeAlias = Mapping[str, Feature] | Sequence[Feature] | Feature

_CUTS = 8


def named_features(features: Features | None) -> dict[str, Feature] | None:
    """Each feature by its name, or None without any."""
    if features is None:
        return None
    if not isinstance(features, Mapping):
        several: Sequence[Any] = features if isinstance(features, list | tuple) else [features]
        features = {describe_signal(each) if callable(each) else str(each): each for each in several}
        if len(features) < len(several):
            raise InputError("Two of the features have one name. Name them by passing a dict.")
    for name, each in features.items():
        if callable(each):
            check_call(each, f"The feature {name} is called with one book's rows of a day", None)
        elif not isinstance(each, str):
            raise InputError(f"A feature is a column's name or a function of the book, not {type(each).__name__}.")
    return {str(name): each for name, each in features.items()} or None


def feature_values(features: Mapping[str, Feature], rows: pd.DataFrame) -> np.ndarray:
    """Rows x features, for one book's rows in order."""
    days = [_of_day(features, rows.iloc[day]) for day in days_in(rows)]
    return np.concatenate([np.empty((0, len(features))), *days])


def days_in(rows: pd.DataFrame) -> list[slice]:
    """The stretch of each date among one book's rows."""
    dates = pd.DatetimeIndex(rows["time"]).normalize().asi8 if "time" in rows else np.zeros(len(rows))
    edges = np.unique([0, *(np.flatnonzero(np.diff(np.maximum.accumulate(dates))) + 1), len(rows)]).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


def check_causal(features: Mapping[str, Feature], rows: pd.DataFrame) -> None:
    """Refuse a function whose values on a book's longest day change when its later rows are cut off."""
    day = rows.iloc[max(days_in(rows), key=lambda each: each.stop - each.start)]
    whole, quotes = _of_day(features, day), day[["bid_price_0", "ask_price_0"]].sum(axis=1).to_numpy()
    # Cut just before a move. Most rows are like the next, so a peek at that one would not show anywhere else.
    moves = np.flatnonzero(np.diff(quotes)) + 1
    for cut in np.unique(moves[np.linspace(0, len(moves) - 1, _CUTS).astype(int)]) if len(moves) else ():
        changed = ~np.isclose(_of_day(features, day.iloc[:cut]), whole[:cut], equal_nan=True, rtol=1e-6, atol=0)
        if changed.any():
            row, feature = np.argwhere(changed)[0]
            raise LookaheadError(
                f"The feature {list(features)[feature]} looks ahead: its value at row {day.index[row]} changes once "
                f"the rows after {day.index[cut - 1]} are cut off. Use only earlier rows, and no statistic of the day."
            )


def _of_day(features: Mapping[str, Feature], day: pd.DataFrame) -> np.ndarray:
    values = np.empty((len(day), len(features)))
    for column, (name, feature) in enumerate(features.items()):
        if isinstance(feature, str) and feature not in day:
            raise DataError(f"The book has no column {feature!r} for features=.{suggestion(feature, day.columns)}")
        given = day[feature] if isinstance(feature, str) else feature(day.copy(deep=False))
        is_placed = not isinstance(given, pd.Series) or given.index.equals(day.index)
        if np.shape(given) != (len(day),) or not is_placed or pd.Series(given).dtype.kind not in "biuf":  # type: ignore[arg-type]
            raise DataError(f"The feature {name} must give a number for each of the book's rows, in their order.")
        values[:, column] = pd.Series(given).to_numpy(float, na_value=np.nan)
    return values
