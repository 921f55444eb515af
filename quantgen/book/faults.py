"""What was wrong with a feed, and in which row."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from quantgen.data.issues import Issues
from quantgen.errors import DataError, warn
from quantgen.kernels.book_types import FAULTS, LOGGED_FAULTS, Books

# For each kind: what it is, and what is done about it.
_KINDS = {
    "unknown order": ("the order is not in the book", "a cancel is ignored, and a modify adds the order"),
    "duplicate order": ("the order is in the book already", "replaced"),
    "oversized cancel": ("more is taken from an order than it has", "removed"),
    "crossed book": ("the best bid has reached the best ask", "kept"),
    "crossed level": ("a level update crosses a level of the other side", "the stale level is dropped"),
    "no room": ("the book is full", "ignored"),
    "late event": ("the order was deleted before this arrived", "ignored"),
    "time backwards": ("the time is before that of the book's previous row", "given the previous time"),
    "unusable row": ("the action, side, price or size is missing or impossible", "ignored"),
    "unreadable row": ("the row is not in the file's format", "dropped"),
    "truncated file": ("the file is cut short", "read up to there"),
    "feed gap": ("the vendor marks the book as possibly wrong from here on", "kept"),
}
_UNKNOWN_CAUSE = (
    " Orders are unknown when a feed lacks its opening book, as LOBSTER messages without a book file of their depth "
    "do. The levels then lack that size."
)


@dataclass(frozen=True, eq=False)
class Places:
    """Where each event came from. Rows count from 1, and in a text file they are its lines."""

    files: tuple[str, ...] = ("the events",)
    file: np.ndarray | None = None  # None for the first
    row: np.ndarray | None = None  # None for 1, 2, 3, ...

    def take(self, which: slice | np.ndarray, count: int) -> "Places":
        """The places of some of the `count` events."""
        if self.row is not None:
            row = self.row[which]
        else:
            row = (np.arange(*which.indices(count)) if isinstance(which, slice) else which) + 1
        return Places(self.files, None if self.file is None else self.file[which], row)

    def of(self, position: int) -> tuple[str, int]:
        """The file and row of an event."""
        file = self.files[0 if self.file is None else self.file[position]]
        return file, int(position + 1 if self.row is None else self.row[position])


@dataclass(frozen=True, eq=False)
class Findings:
    """How many faults there were of each kind, and the kind, file and row of the first ones."""

    counts: Counter[str] = field(default_factory=Counter)
    first: tuple[tuple[str, str, int], ...] = ()

    @classmethod
    def at(cls, kind: str, places: Places, positions: np.ndarray, count: int | None = None) -> "Findings":
        """Faults of one kind at these events. `count` is their number, if there were more."""
        first = tuple((kind, *places.of(position)) for position in positions[:LOGGED_FAULTS])
        return cls(+Counter({kind: len(positions) if count is None else count}), first)

    @classmethod
    def of_books(cls, books: Books, places: Places, clock: int = 0) -> "Findings":
        """The faults that a kernel counted, where `clock` is the books' at the first of these events."""
        found, shared = cls(), books.shared[0]
        for fault, count in enumerate(shared["fault_counts"].tolist()):
            found += cls.at(FAULTS[fault], places, shared["fault_clocks"][fault, :count] - clock, count)
        return found

    def __add__(self, other: "Findings") -> "Findings":
        if not other.counts:
            return self
        room = {kind: max(LOGGED_FAULTS - self.counts[kind], 0) for kind in other.counts}
        more = [each for kind in room for each in [each for each in other.first if each[0] == kind][: room[kind]]]
        return Findings(self.counts + other.counts, (*self.first, *more))

    def frame(self) -> pd.DataFrame:
        """The first faults, in the columns of `Panel.issues`."""
        issues = Issues()
        if self.first:
            kinds, files, rows = zip(*sorted(self.first, key=lambda each: each[1:]), strict=True)
            details, actions = zip(*(_KINDS[kind] for kind in kinds), strict=True)
            issues.add(kinds, actions, details, file=files, row=rows)  # type: ignore[arg-type]
        return issues.frame().drop(columns=["date", "symbol"])

    def refuse(self) -> None:
        """Raise at the first fault, if there is one."""
        if self.first:
            kind, file, row = min(self.first, key=lambda each: each[1:])
            meaning, action = _KINDS[kind]
            raise DataError(f"{file}, row {row}: {kind}: {meaning}. Without strict=True it is counted ({action}).")

    def warn(self) -> None:
        """Count the faults in one warning, if there are any."""
        if self.counts:
            first = {kind: f"row {row} of {file}" for kind, file, row in reversed(self.first)}
            counts = "; ".join(f"{kind} ({count:,}, first in {first[kind]})" for kind, count in self.counts.items())
            cause = _UNKNOWN_CAUSE * ("unknown order" in self.counts)
            warn(f"The feed has issues: {counts}. See qg.book.read(...).issues.{cause}")
