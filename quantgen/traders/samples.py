"""The rows that a ranker learns from, and their split by time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, check_number, warn
from quantgen.tables.issues import Issues
from quantgen.traders.logs import naive_time, source_notes

FEWEST = {"train": 100, "validation": 20}
_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class TooFewRowsError(DataError):
    """Too few decisions have a known outcome."""


@dataclass(frozen=True, eq=False, repr=False)
class Decisions(Result):
    """A row for each moment at which a trader could be flagged, from `features` or `read_features`.

    Attributes:
        rows: `trader`; `time`; `outcome`, the profit over the horizon, NaN while unknown; `outcome_end`, when it
            became known; and `next_profit` and `next_size`, the sums until the trader's next decision. Outcomes may
            overlap; these sums count each trade once.
        features: what was known at each decision, as numbers and categories, on the same index.
        issues: what was dropped or assumed while reading.
        recipe: the options of `features` that made it; None for a ready table.
    """

    rows: pd.DataFrame
    features: pd.DataFrame
    issues: pd.DataFrame = field(default_factory=Issues().frame)
    recipe: Mapping[str, Any] | None = None
    simulated: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats on their source."""
        return source_notes(self.simulated, self.issues)

    def summary(self) -> pd.Series:
        """How many decisions, outcomes, traders and features there are, and the first and last decision."""
        rows = self.rows
        counts = {"decisions": len(self), "outcomes": rows["outcome"].count(), "traders": rows["trader"].nunique()}
        times = {"first": rows["time"].min(), "last": rows["time"].max()}
        return pd.Series(counts | {"features": len(self.features.columns)} | times, dtype=object)

    def split(self, *, validation: float | DateLike = 0.2, test: float | DateLike = 0.3) -> "Split":
        """Training, validation and test rows, in order of time. A row whose outcome reaches into the next part goes.

        Args:
            validation, test: each part's share of the rows with an outcome, or its first date. `test=0` keeps none.
        """
        known = self.rows["outcome"].notna().to_numpy()
        if not known.any():
            raise self._too_few("No decision has a known outcome")
        clock, ends = self.clock(validation, test)
        test_from = _boundary(clock[known], test, "test", 0)
        validation_from = _boundary(clock[known], validation, "validation", np.sum(clock[known] >= test_from))
        parts = {
            "train": known & (ends < min(validation_from, test_from)),
            "validation": known & (clock >= validation_from) & (ends < test_from),
        }
        for name, part in parts.items():
            if part.sum() < FEWEST[name]:
                raise self._too_few(
                    f"Of {len(self):,} decisions, {known.sum():,} have a known outcome. Once overlaps are purged, "
                    f"{part.sum():,} are left for {name.replace('train', 'training')}, which needs {FEWEST[name]}"
                )
        if not self.timed:
            warn("The table has no time column, so it is split at random. That cannot show how a ranking ages.")
        return Split(self, parts["train"], parts["validation"], clock >= test_from)

    @property
    def timed(self) -> bool:
        """Whether the rows have times, as all but some ready tables do."""
        return bool(self.rows["time"].notna().any())

    def clock(self, *bounds: object) -> tuple[np.ndarray, np.ndarray]:
        """When each row starts and ends, as integers. Without times, a trader's rows share one random moment."""
        if self.timed:
            times, ends = (self.rows[name].to_numpy("M8[us]") for name in ("time", "outcome_end"))
            return times.view(np.int64), np.fmax(times, ends).view(np.int64)
        if not all(isinstance(bound, Real) for bound in bounds):
            raise InputError("The table has no time column, so validation= and test= must be shares such as 0.2.")
        repeated = not self.rows["trader"].is_unique
        hashes = pd.util.hash_pandas_object(self.rows["trader"] if repeated else self.features, index=False)
        clock = (hashes.to_numpy() >> np.uint64(2)).view(np.int64)
        return clock, clock

    def _too_few(self, fact: str) -> TooFewRowsError:
        if self.recipe is None:
            return TooFewRowsError(f"Too few rows. {fact}. Give a longer table, with a column of profits.")
        return TooFewRowsError(
            f"Too few rows. {fact}. Give a longer log, or a shorter horizon than horizon={self.recipe['horizon']!r}."
        )

    def __len__(self) -> int:
        return len(self.rows)

    def view(self) -> View:
        return View(self._title(), labelled(self.summary()), self.notes)

    def _title(self) -> str:
        return (
            f"{'Simulated: ' * self.simulated}{len(self):,} decisions on {self.rows['trader'].nunique():,} traders, "
            f"{self.rows['outcome'].count():,} with an outcome; features: {', '.join(self.features)}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Split(Result):
    """Decisions, and for each part a mask over their rows. Only `test` includes rows whose outcome is unknown."""

    decisions: Decisions
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of the decisions."""
        return self.decisions.notes

    def forward_folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Masks of rows to fit on and of those that follow: the last two quarters of `train`, and then `validation`.

        Each is purged like the split itself, and left out if too few rows remain.
        """
        starts, ends = self.decisions.clock()
        edges = [*np.quantile(starts[self.train], [0.5, 0.75], method="lower"), np.iinfo(np.int64).max]
        folds = [
            (self.train & (ends < first), self.train & (starts >= first) & (starts < stop))
            for first, stop in pairwise(edges)
        ]
        enough = [each for each in folds if each[0].sum() >= FEWEST["train"] and each[1].sum() >= FEWEST["validation"]]
        return [*enough, (self.train, self.validation)]

    def cutoff(self, share: float) -> float:
        """The least outcome that counts as a big win: that of the top `share` of training rows, and above 0."""
        check_number("share", share, above=0, at_most=0.5)
        outcomes = self.decisions.rows["outcome"].to_numpy()[self.train]
        wins = np.sort(outcomes[outcomes > max(outcomes.min(), 0)])
        if not len(wins):
            raise DataError(
                f"There are no positives to learn from: the {len(outcomes):,} training outcomes run from "
                f"{outcomes.min():g} to {outcomes.max():g}, so nobody wins big. Check that the profit column is the "
                "trader's profit, and not the dealer's."
            )
        return float(wins[-min(max(top_count(share, len(outcomes)), 1), len(wins))])

    def summary(self) -> pd.DataFrame:
        """Each part's rows with an outcome, traders, and first and last decision."""
        parts = {name: self.decisions.rows[getattr(self, name)] for name in ("train", "validation", "test")}
        facts = {
            name: (rows["outcome"].count(), rows["trader"].nunique(), rows["time"].min(), rows["time"].max())
            for name, rows in parts.items()
        }
        return pd.DataFrame.from_dict(facts, "index", columns=["rows", "traders", "first", "last"])

    def view(self) -> View:
        return View(f"Split {'by time' if self.decisions.timed else 'at random'}", labelled(self.summary()), self.notes)


def top_count(share: float, rows: int) -> int:
    """The whole part of `share` x `rows`, where 0.29 x 100 is 29."""
    return int(share * rows + 1e-9)


def duration(text: object, name: str) -> pd.Timedelta:
    """A length of time given as an option: "30min", "4h", "7d" or "2w"."""
    parts = re.fullmatch(r"([1-9][0-9]{0,3}) ?(min|h|d|w)", text.lower()) if isinstance(text, str) else None
    if parts is None:
        raise InputError(f"{name}={text!r} is not a length of time such as '30min', '4h', '7d' or '2w'.")
    return pd.Timedelta(**{_UNITS[parts[2]]: int(parts[1])}).as_unit("us")


def _boundary(clock: np.ndarray, start: float | DateLike, name: str, later: int) -> int:
    """When a part starts, given as a date or as a share of the rows, with `later` rows after the part."""
    if not isinstance(start, float | Real):
        return int(naive_time(start, name).as_unit("us").asm8.view(np.int64))
    check_number(name, start, at_least=0, at_most=0.9)
    position = max(len(clock) - later - top_count(float(start), len(clock)), 0)
    return int(np.partition(clock, position)[position]) if position < len(clock) else np.iinfo(np.int64).max
