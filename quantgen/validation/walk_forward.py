"""Walk-forward: a model refitted on a calendar, each fit scoring only the dates that follow it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import tracing
from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.lookahead import refuse_inputs_lookahead
from quantgen.alpha.signals import BuiltinSignal, Signal, Training
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, listing, warn
from quantgen.models.custom import as_model
from quantgen.models.domains import TooLittleDataError
from quantgen.models.return_model import ReturnModel
from quantgen.validation.fold_cache import Fold, FoldCache, Window

_UNITS = {"y": "years", "m": "months", "w": "weeks", "d": "days"}
_A_MONDAY = pd.Timestamp("1970-01-05")


class Span(NamedTuple):
    """A number of calendar years, months, weeks or days."""

    number: int
    unit: str

    @classmethod
    def parse(cls, text: object, role: str) -> "Span":
        """`role` names the option in the error."""
        found = re.fullmatch(r"([1-9]\d{0,3})\s*(y|mo?|w|d)", text.strip().lower()) if isinstance(text, str) else None
        if found is None:
            raise InputError(f"{role}={text!r} is not a calendar span. Write it as '3y', '6m', '2w' or '30d'.")
        return cls(int(found[1]), _UNITS[found[2][0]])

    @property
    def offset(self) -> pd.DateOffset:
        """What to add to a date or take from it."""
        return pd.DateOffset(**{self.unit: self.number})

    def periods(self, days: pd.DatetimeIndex) -> np.ndarray:
        """The number of the period that each day lies in, counted from a fixed origin."""
        if self.unit in ("years", "months"):
            units = days.year if self.unit == "years" else 12 * days.year + days.month - 1
        else:
            units = (days - _A_MONDAY).days // (7 if self.unit == "weeks" else 1)
        return np.asarray(units) // self.number

    def covers(self, first: pd.Timestamp, days: pd.DatetimeIndex) -> np.ndarray:
        """Whether data from `first` holds this span before each day, but for a weekend or New Year's holidays."""
        while (before := first - pd.Timedelta(days=1)).day_of_week >= 5 or before.day_of_year <= 3:
            first = before
        return np.asarray(days - self.offset >= first)


@dataclass(frozen=True, eq=False, repr=False)
class WalkForward(BuiltinSignal):
    """A signal whose every score comes from a model fitted only on what was known at the time.

    >>> signal = WalkForward(qg.models.Ridge(horizon=5), train="3y", retrain="6m")
    >>> qg.evaluate(signal, panel, horizon=5)

    It refits at the close of the first bar of each period, on the rows whose labels are complete by then. Scaling and
    early stopping happen inside each fit. There are no scores before the first period with `train` of history.

    Args:
        model: a return model, of which only the settings are used, even if it is fitted. Or a scikit-learn regressor,
            or any object whose `fit(panel)` returns a signal or an object with `predict(panel)`.
        train: the calendar span that each fit learns from: a number and "y", "m", "w" or "d".
        retrain: the period, in the same form. "6m" starts in January and July, wherever the data starts.
        expanding: learn from all earlier dates, so that `train` is only the least history.
        cache: a folder that keeps each fit, under a hash of its settings and of the data that it could see.
        executor: a dask.distributed Client, to fit the folds on its workers. See docs/guide/scaling.md.
    """

    model: ReturnModel
    _: KW_ONLY
    train: str = "3y"
    retrain: str = "6m"
    expanding: bool = False
    cache: str | PathLike[str] | None = None
    executor: parallel.Executor = None
    _folds: FoldCache = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", as_model(self.model, "WalkForward"))
        if self.cache is not None and not self.model.storable:
            raise InputError(f"cache= saves each fit, and what {self.model!r} learns cannot be saved. Leave it out.")
        Span.parse(self.train, "train"), Span.parse(self.retrain, "retrain")
        if not isinstance(self.cache, str | PathLike | None):
            raise InputError(f"cache= is the path of a folder, not {self.cache!r}.")
        parallel.check_executor(self.executor)
        object.__setattr__(self, "_folds", FoldCache(None if self.cache is None else Path(self.cache).expanduser()))

    def __call__(self, panel: Panel, *, check: bool = True) -> pd.DataFrame:
        """Scores, dates x symbols; higher is better. `check` is as in the model's `fit`."""
        self._check(panel, check)
        return panel.frame(self.scores_since(panel))

    def folds(self, panel: Panel, *, check: bool = True) -> pd.DataFrame:
        """A row for each refit date: its `trained_from` and `trained_until`, its last score's date, and its `model`."""
        self._check(panel, check)
        rows = [
            (panel.dates[rows[0]], model.trained_from, model.trained_until, panel.dates[rows[-1]], model)
            for rows, (model, _) in self._walk(panel, scored=False)
        ]
        columns = ["refit", "trained_from", "trained_until", "scored_until", "model"]
        return pd.DataFrame(rows, columns=columns).set_index("refit")

    def latest(self, panel: Panel, *, check: bool = True) -> ReturnModel:
        """The fitted model in force at the panel's last bar. No earlier fold is fitted."""
        self._check(panel, check)
        (fold,) = self._fits(panel, [refit_rows(panel, self.train, self.retrain)[-1:]], scored=False)
        if isinstance(fold, TooLittleDataError):
            raise fold
        return fold.model

    @property
    def trained_from(self) -> pd.Timestamp | None:
        """None, unless a feature was itself fitted beforehand."""
        return self.model.unfitted().trained_from

    @property
    def trained_until(self) -> pd.Timestamp | None:
        """None, since no score is in sample, unless a feature was itself fitted beforehand."""
        return self.model.unfitted().trained_until

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        return self.model.input_signals

    def signals_to_check(self, panel: Panel) -> tuple[Signal, ...]:
        return self.model.unfitted().signals_to_check(panel)

    def __repr__(self) -> str:
        expanding = ", expanding=True" if self.expanding else ""
        return f"WalkForward({self.model!r}, train={self.train!r}, retrain={self.retrain!r}{expanding})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"executor": None}  # a connection cannot be copied

    def trainings(self) -> list[Training]:
        return self.model.unfitted().trainings()

    def _check(self, panel: Panel, check: bool) -> None:
        check_panel(panel)
        if check and not tracing.is_nested():  # the caller checks then, and a user's object would be fitted for nothing
            refuse_inputs_lookahead(self.signals_to_check(panel), panel)

    def with_folds(self, folds: FoldCache) -> "WalkForward":
        """A copy that keeps its fits there."""
        other = replace(self)
        object.__setattr__(other, "_folds", folds)
        return other

    def scores_since(self, panel: Panel, since: int = 0) -> np.ndarray:
        """Scores from the fold in force at row `since` on. No earlier fold is fitted."""
        scores = np.full(panel.shape, np.nan)
        for rows, fold in self._walk(panel, since, scored=True):
            scores[rows] = fold.scores
        return scores

    def _walk(self, panel: Panel, since: int = 0, *, scored: bool) -> Iterator[tuple[np.ndarray, Fold]]:
        """Each fold, after the rows on which it is in force."""
        refits = refit_rows(panel, self.train, self.retrain)
        periods = [rows for rows in np.split(np.arange(len(panel.dates)), refits)[1:] if rows[-1] >= since]
        failures = {}
        for rows, fold in zip(periods, self._fits(panel, periods, scored=scored), strict=True):
            if isinstance(fold, TooLittleDataError):
                failures[describe_time(panel.dates[rows[0]])] = fold
            else:
                yield rows, fold
        if failures:
            reason = f"With train={self.train!r}, the last of them found: {[*failures.values()][-1]}"
            if len(failures) == len(periods):
                raise TooLittleDataError(f"None of the {len(periods)} refits had enough data. {reason}")
            warn(f"The refits of {listing(failures)} had too little data, so their periods have no scores. {reason}")

    def _fits(self, panel: Panel, periods: Iterable[np.ndarray], *, scored: bool) -> list[Fold | TooLittleDataError]:
        span, windows = Span.parse(self.train, "train").offset, []
        for rows in periods:
            start = None if self.expanding else panel.days[rows[0]] - span
            windows.append(Window(int(rows[0]) + 1, start, int(rows[-1]) + 1 if scored else None))
        return self._folds.fitted(self.model, panel, windows, self.executor or parallel.connected_client())


def refit_rows(panel: Panel, train: str, retrain: str) -> np.ndarray:
    """The first bar of each `retrain` period that has `train` of history before it."""
    days = panel.days
    starts = np.flatnonzero(np.diff(Span.parse(retrain, "retrain").periods(days))) + 1
    refits = starts[Span.parse(train, "train").covers(days[0], days[starts])]
    if not len(refits):
        raise TooLittleDataError(
            f"A walk-forward with train={train!r} needs that much history before a new {retrain} period begins, and "
            f"the panel runs only from {describe_time(panel.dates[0])} to {describe_time(panel.dates[-1])}. "
            "Load more, or shorten train=."
        )
    return refits
