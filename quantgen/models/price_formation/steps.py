"""A book as the steps that a model learns from: its inputs at each, and what the mid-price did next."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from quantgen.book.microstructure import Horizon, Quotes, direction, moment, quotes_by_book
from quantgen.data.markets import DateLike
from quantgen.errors import DataError
from quantgen.models.price_formation.features import Feature, check_causal, feature_values
from quantgen.models.price_formation.inputs import Layout

FEWEST_MOVES = 20
VALIDATION_SHARE = 0.2
_FEWEST_DAYS = 5  # with fewer, a split at midnight would be far from the share that was asked for
_WHOLE_BOOK = 10**15


@dataclass(frozen=True)
class Steps:
    """A row for each moment at which the model forecasts, book after book.

    Attributes:
        changes: of the mid over the horizon, in basis points. NaN if it cannot be learned or scored.
        reaches: how many steps later that is known.
        units: see `size_units`.
        starts: True where the network starts afresh.
        times: nanoseconds. Without times, how far through its book's rows each step is.
        books: a number for each symbol and venue.
    """

    inputs: np.ndarray
    changes: np.ndarray
    reaches: np.ndarray
    units: np.ndarray
    starts: np.ndarray
    times: np.ndarray
    days: np.ndarray
    books: np.ndarray
    symbols: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """The signs of the changes: 1, -1, or 0 where there is none."""
        return np.sign(np.nan_to_num(self.changes))

    def take(self, keep: np.ndarray) -> Self:
        """The chosen steps. A change goes with all the steps that it spans, so none reaches across a split."""
        known = self._known(keep)
        changes, reaches = np.where(known, self.changes, np.nan), self.reaches * known
        whole = replace(self, changes=changes, reaches=reaches, starts=self.starts | ~np.append(False, keep[:-1]))
        return type(self)(*(getattr(whole, each.name)[keep] for each in fields(self)))

    def labelled(self, keep: np.ndarray) -> int:
        """How many labels `take` would leave."""
        return int(np.count_nonzero(self.labels * self._known(keep)))

    def _known(self, keep: np.ndarray) -> np.ndarray:
        dropped = np.cumsum(~keep)
        return keep & (dropped[np.arange(len(keep)) + self.reaches] == dropped)


@dataclass(frozen=True)
class Dataset:
    """A book and its steps. A mirror negates the first `signed` of the inputs, whose `names` are in order."""

    book: pd.DataFrame
    layout: Layout
    horizon: Horizon
    steps: Steps
    names: tuple[str, ...]
    signed: int

    def cut(self, given: DateLike | None, role: str, share: float, among: np.ndarray) -> int:
        """The first time of a later part: the one given, or else the one that leaves it `share` of `among`."""
        if given is not None:
            return moment(given, role, self.book)
        times, days = self.steps.times[among], self.steps.days[among]
        if len(dates := np.unique(days)) >= _FEWEST_DAYS:
            return int(times[days >= dates[-round(share * len(dates))]].min())
        return int(np.sort(times)[int((1 - share) * len(times))]) if len(times) else 0

    def stamp(self, time: int) -> pd.Timestamp | None:
        """A step's time in the book's zone, if the book has times."""
        return pd.Timestamp(int(time), tz=self.book["time"].dt.tz) if self.layout.times else None


def dataset_of(book: pd.DataFrame, layout: Layout, horizon: Horizon, features: Mapping[str, Feature]) -> Dataset:
    """A checked book's inputs and labels."""
    if horizon.unit == "ns" and not layout.times:
        raise DataError(f"The book has no time column, so {horizon.name} cannot be measured. Count rows or moves.")
    parts: list[tuple[np.ndarray, ...]] = []
    for number, ((symbol, _), quotes) in enumerate(quotes_by_book(book, layout.levels)):
        rows, starts = layout.steps(quotes)
        if not len(rows):
            continue
        own = np.empty((len(rows), 0))
        if features:
            check_causal(features, book.iloc[quotes.rows])
            own = feature_values(features, book.iloc[quotes.rows])[rows]
        times = quotes.times[rows] if layout.times else (rows * (_WHOLE_BOOK / len(quotes))).astype(np.int64)
        whose = np.full(len(rows), number), np.full(len(rows), symbol)
        learned = layout.matrix(quotes, slice(None), own), *_outcomes(quotes, rows, horizon), size_units(quotes, rows)
        parts.append((*learned, starts, times, quotes.days[rows], *whose))
        signed, unsigned = layout.inputs(quotes[rows[:1]])
    if not parts:
        raise DataError(f"None of the book's {len(book):,} rows has 0 < bid < ask, so it has no mid-price.")
    names = (*signed, *(f"{name}, signed" for name in features), *unsigned, *features)
    steps = Steps(*map(np.concatenate, zip(*parts, strict=True)))
    return Dataset(book, layout, horizon, steps, names, len(signed) + len(features))


def size_units(quotes: Quotes, rows: np.ndarray) -> np.ndarray:
    """The basis points that 1 stands for in the network's forecast of a move's size: half the spread."""
    return (5e3 * quotes.spread[rows] / quotes.mid[rows]).astype(np.float32)


def _outcomes(quotes: Quotes, rows: np.ndarray, horizon: Horizon) -> tuple[np.ndarray, np.ndarray]:
    ends, ended = horizon.reach(quotes, rows, quotes.times[rows])
    known = (ends >= 0) & (ended > quotes.times[rows])  # nobody can act within one order's sweep
    before, after = quotes.mid[rows], quotes.mid[ends]
    changes = np.where(known, 1e4 * direction(before, after) * np.abs(after / before - 1), np.nan)
    return changes.astype(np.float32), known * (np.searchsorted(rows, ends, side="right") - 1 - np.arange(len(rows)))
