"""What a tabular model learns from: each labelled cell with its features, which are in a file when they are many."""

import shutil
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from quantgen import parallel
from quantgen.errors import QuantgenError
from quantgen.models.domains import Domain, TooLittleDataError
from quantgen.models.labels import scorable
from quantgen.models.tabular.inputs import Inputs, block_cells, finish

Outcome = TypeVar("Outcome")

MOST_BYTES_HELD = 2**31  # A constant, and not a share of the machine's memory, so that all machines fit alike.
_DISK_PER_FEATURE = 7  # bytes: the float32, and xgboost's bins by row and by column
_ROWS_AT_ONCE = 8192


class HeldTable:
    """Rows of float32 features in memory. Positions are increasing."""

    def __init__(self, rows: int, width: int) -> None:
        self.width, self._values = width, np.empty((rows, width), np.float32)

    def write(self, positions: np.ndarray, values: np.ndarray) -> None:
        """Threads may write other rows meanwhile."""
        self._values[positions] = values

    def read(self, positions: np.ndarray) -> np.ndarray:
        """A view where the rows are evenly spaced."""
        steps = np.diff(positions)
        if len(steps) and (steps == steps[0]).all():
            return self._values[positions[0] : positions[-1] + 1 : steps[0]]
        return self._values[positions]

    def finish(self, scaler: np.ndarray | None) -> None:
        """From now on the rows are as `finish` leaves them."""
        parts = np.split(self._values, range(_ROWS_AT_ONCE, len(self._values), _ROWS_AT_ONCE))
        parallel.map(partial(finish, scaler=scaler), parts)


class FileTable:
    """The same in a temporary file without a name, which goes when the table or the process does."""

    def __init__(self, rows: int, width: int) -> None:
        folder, needed = tempfile.gettempdir(), rows * width * _DISK_PER_FEATURE
        if (free := shutil.disk_usage(folder).free) < needed:
            raise QuantgenError(
                f"A fit on {rows:,} examples of {width} features needs up to {needed / 1e9:.1f} GB for temporary "
                f"files, and {folder} has {free / 1e9:.1f} GB free. Set TMPDIR to a folder on a larger disk."
            )
        self.rows, self.width, self._lock = rows, width, threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(4 * rows * width)  # rows that are never written read as 0
        self._finish: Callable[[np.ndarray], np.ndarray] = np.asarray
        weakref.finalize(self, self._file.close)

    def write(self, positions: np.ndarray, values: np.ndarray) -> None:
        """Threads may write other rows meanwhile."""
        self._move(self._file.write, positions, values)

    def read(self, positions: np.ndarray) -> np.ndarray:
        """A new array. The file is not mapped, or all that was ever read would count as the process's memory."""
        values = np.empty((len(positions), self.width), np.float32)
        self._move(self._file.readinto, positions, values)
        return self._finish(values)

    def finish(self, scaler: np.ndarray | None) -> None:
        """From now on the rows are as `finish` leaves them."""
        self._finish = partial(finish, scaler=scaler)

    def _move(self, move: Callable[[memoryview], object], positions: np.ndarray, values: np.ndarray) -> None:
        runs = np.flatnonzero(np.diff(positions, prepend=-2) != 1).tolist()
        with self._lock:
            for first, stop in pairwise([*runs, len(positions)]):
                self._file.seek(int(positions[first]) * self.width * values.itemsize)
                move(values[first:stop].data)


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled cells. Each has a position in the table of features, a label, and a place: a domain, row and column."""

    table: HeldTable | FileTable
    positions: np.ndarray
    labels: np.ndarray
    places: np.ndarray
    domains: Sequence[Domain]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Examples":
        return replace(self, positions=self.positions[chosen], labels=self.labels[chosen], places=self.places[chosen])

    @property
    def features(self) -> np.ndarray:
        """All of them at once, examples x features. `map` needs far less memory."""
        return self.table.read(self.positions)

    def map(self, function: Callable[[slice, np.ndarray], Outcome]) -> Iterator[Outcome]:
        """`function(part, features)` for each part of the examples, in order and on threads."""
        parts = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(self), _ROWS_AT_ONCE))
        return parallel.imap(lambda part: function(part, self[part].features), parts, parallel.NUMPY_AT_ONCE)

    def counts(self) -> dict[str, int]:
        """The number of examples from each domain."""
        counts = np.bincount(self.places[:, 0], minlength=len(self.domains))
        return {domain.name: int(count) for domain, count in zip(self.domains, counts, strict=True)}

    def per_example(self, by_domain: dict[str, float]) -> np.ndarray:
        """Each example's own weight times its domain's."""
        weights = np.array([by_domain[domain.name] for domain in self.domains], np.float32)[self.places[:, 0]]
        for position, domain in enumerate(self.domains):
            if domain.weights is not None:
                own = self.places[:, 0] == position
                weights[own] *= domain.unit_weights[self.places[own, 1], self.places[own, 2]]
        return weights

    def rank_ic(self, scores: np.ndarray) -> float:
        """The mean RankIC of these examples' scores over every domain's dates. Constant scores count as 0."""
        daily = []
        for position, domain in enumerate(self.domains):
            own = self.places[:, 0] == position
            if own.any():
                _, rows, columns = self.places[own].T
                first = np.diff(rows, prepend=-1) != 0
                table = np.full((first.sum(), domain.panel.shape[1]), np.nan)
                table[np.cumsum(first) - 1, columns] = scores[own]
                daily.append(domain.rank_ic(table, rows[first]))
        return float(np.nan_to_num(np.concatenate(daily)).mean())


def gather(
    domains: Sequence[Domain], inputs: Sequence[Inputs], ranked: np.ndarray, *, in_parts: bool
) -> tuple[Examples, slice, slice]:
    """All examples, whose table is yet to be finished, and which are for training and which for validation.

    They are laid out as training, purged and validation examples, so that neither part needs a copy.

    Args:
        in_parts: whether the learner can do without having all features in memory.
    """
    sections = [_section_of_each_bar(domain) for domain in domains]
    starts, ends, total = [np.zeros(len(each), np.int64) for each in sections], [], 0
    for section in range(3):
        for domain, own, firsts in zip(domains, sections, starts, strict=True):
            counts = np.isfinite(domain.labels[own == section]).sum(axis=1)
            firsts[own == section], total = total + np.cumsum(counts) - counts, total + int(counts.sum())
        ends.append(total)
    is_large = in_parts and 4 * total * len(ranked) > MOST_BYTES_HELD
    table = (FileTable if is_large else HeldTable)(total, len(ranked))
    labels, places = np.full(total, np.nan, np.float32), np.empty((total, 3), np.int32)

    def store(position: int, part: np.ndarray, values: np.ndarray) -> None:
        domain = domains[position]
        rows, columns, features = block_cells(part, values, present[position], ranked, domain.labels)
        # Each date has room for all its labels, so that blocks can come in any order.
        slots = starts[position][rows] + np.arange(len(rows)) - np.searchsorted(rows, rows)
        table.write(slots, features)
        labels[slots] = domain.labels[rows, columns]
        places[slots] = np.column_stack([np.full(len(rows), position), rows, columns])

    present = [scorable(domain.panel) for domain in domains]
    for position, domain in enumerate(domains):
        deque(inputs[position].map(partial(store, position), domain.rows), maxlen=0)

    filled = ~np.isnan(labels)
    training, _, validating = (int(part.sum()) for part in np.split(filled, ends[:2]))
    if not training or not validating:
        raise TooLittleDataError(
            f"No feature has a value on the {'validation' if training else 'training'} dates. "
            "Is a window longer than the data? Load more history, or use shorter windows."
        )
    examples = Examples(table, np.arange(total), labels, places, domains)
    return examples if filled.all() else examples[filled], slice(0, training), slice(-validating, None)


def _section_of_each_bar(domain: Domain) -> np.ndarray:
    """0 for training, 1 for purged, 2 for validation, and -1 for unused."""
    sections = np.full(len(domain.labels), -1, np.int8)
    sections[domain.rows], sections[domain.train], sections[domain.validation] = 1, 0, 2
    return sections
