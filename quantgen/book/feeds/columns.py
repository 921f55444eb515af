"""Columns of any type as the integers of an event, to the nanosecond and to the last digit of an id."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.book.events import LATEST, Findings, Instrument, Places
from quantgen.book.kernels import reading
from quantgen.book.kernels.reading import NO_TIME
from quantgen.book.kernels.state import LARGEST, NO_PRICE, Stream
from quantgen.core.jit import readonly
from quantgen.tables.dates import distinct
from quantgen.tables.numbers import MISSING

_MOST_DECIMALS = 12
_LONG = 1 << 15  # cells; for fewer, Arrow and pandas are quick enough, and need not be compiled
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"


def converted(texts: pa.Array, dtype: pa.DataType) -> tuple[pa.Array, np.ndarray]:
    """Text as a type, with null for an empty cell, and which cells are neither empty nor of that type."""
    if dtype == pa.string():
        return texts, np.zeros(len(texts), bool)
    missing = pc.is_in(pc.utf8_lower(texts), pa.array(sorted(MISSING)))
    if pa.types.is_floating(dtype):
        fits = pc.match_substring_regex(texts, _NUMBER)
        cells = pc.if_else(fits, texts, None).cast(dtype)
    else:
        texts = _without_exponents(pc.replace_substring_regex(texts, r"\.0*$", ""))
        limits = np.iinfo(dtype.to_pandas_dtype())
        spelled = pc.if_else(pc.match_substring_regex(texts, r"^-?\d{1,20}$"), texts, None).cast(pa.decimal128(21))
        low, high = (pa.scalar(int(limit), pa.decimal128(21)) for limit in (limits.min, limits.max))
        fits = pc.and_(pc.greater_equal(spelled, low), pc.less_equal(spelled, high)).fill_null(False)
        cells = pc.if_else(fits, spelled, None).cast(dtype)
    return cells, ~pc.or_(missing, fits).fill_null(True).to_numpy(zero_copy_only=False)


def _without_exponents(texts: pa.Array) -> pa.Array:
    """Whole numbers as numpy saves them, in digits. A spreadsheet's 1.23457E+11 has lost some, and is left as it is."""
    saved = pc.match_substring_regex(texts, r"^-?\d\.\d{15,}e\+(0\d|1[0-4])$").fill_null(False)
    if not pc.any(saved).as_py():
        return texts
    values = pc.if_else(saved, texts, "0").cast(pa.float64())
    whole = pc.and_(saved, pc.equal(values, pc.floor(values)))
    return pc.if_else(whole, values.cast(pa.int64(), safe=False).cast(texts.type), texts)


def is_text(cells: pa.Array) -> bool:
    """Whether a column has words in it, and not numbers or times."""
    return cells.type in (pa.string(), pa.large_string(), pa.null()) or pa.types.is_dictionary(cells.type)


def floats(cells: pa.Array) -> np.ndarray:
    """A column as float64, with NaN for what is no number."""
    if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        cells = converted(cells.cast(pa.string()), pa.float64())[0]
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def integers(cells: pa.Array, missing: int = 0) -> np.ndarray:
    """A column as int64. Unsigned ids keep their bits."""
    if pa.types.is_floating(cells.type):
        values = floats(cells)
        return np.where(np.abs(values) < 2.0**63, values, missing).astype(np.int64)
    if not pa.types.is_integer(cells.type):
        cells = converted(cells.cast(pa.string()), pa.uint64())[0]
    return _filled(cells, missing)


def _filled(cells: pa.Array, missing: int) -> np.ndarray:
    whole = cells.cast(pa.int64(), safe=False)
    return (whole.fill_null(missing) if whole.null_count else whole).to_numpy(zero_copy_only=False)


def numbered(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """As `distinct`, and several times as fast on a long column of few numbers or short words."""
    words = cells.type in (pa.string(), pa.large_string())
    if len(cells) < _LONG or cells.null_count or not (words or cells.type in (pa.int64(), pa.float64())):
        return distinct(cells)
    codes, slots = np.empty(len(cells), np.int32), np.zeros(1 << reading.SLOT_BITS, np.uint16)
    seen, count = np.empty((reading.MOST_DISTINCT, 3), np.uint64), -1
    if not words:
        count = reading.number_values(codes, readonly(cells.to_numpy().view(np.uint64)), slots, seen)
    elif (text := cells.cast(pa.large_string())).buffers()[2].size >= 8:
        _, offsets, data = text.buffers()
        bounds = readonly(np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset))
        overlapping = np.ndarray(data.size - 7, "<u8", memoryview(data).toreadonly(), strides=(1,))
        count = reading.number_texts(codes, bounds, overlapping, slots, seen)
    return distinct(cells) if count < 0 else (codes, cells.take(seen[:count, 0]))


def scale_for(columns: list[np.ndarray], spare: int = 9) -> float:
    """A power of ten that makes all values whole, with `spare` decimals if the largest has room for them."""
    values = np.abs(np.concatenate([pd.unique(_thinned(column)) for column in columns], dtype=float))
    values = values[np.isfinite(values) & (values > 0) & (values < LARGEST)]
    if not len(values):
        return 10.0**spare
    most = int(np.clip(np.log10(2.0**53 / 100) - np.log10(np.median(values)), 0, _MOST_DECIMALS))
    least = int(np.clip(np.log10(2.0**53) - np.log10(values.max()), 0, min(spare, most)))
    for decimals in range(least, most):
        exact = values * 10.0**decimals
        if (np.abs(exact - np.rint(exact)) <= 1e-13 * exact).all():
            return 10.0**decimals
    return 10.0**most


def _thinned(values: np.ndarray) -> np.ndarray:
    if len(values) < _LONG:
        return values
    kept, recent = np.empty(len(values), np.uint64), np.zeros(1 << reading.SLOT_BITS, np.uint64)
    return kept[: reading.drop_repeats(kept, readonly(values).view(np.uint64), recent)].view(values.dtype)


def scaled(values: np.ndarray, scale: float, missing: int = NO_PRICE) -> np.ndarray:
    """Numbers times a scale, as integers: `missing` for NaN, and TOO_LARGE for what no event can hold."""
    whole = np.empty(len(values), np.int64)
    reading.scale_to_integers(whole, readonly(values), float(scale), missing)
    return whole


class Words:
    """A column of few distinct words, whatever their case."""

    def __init__(self, cells: pa.Array) -> None:
        self._positions, values = numbered(cells)
        texts = ("" if value is None else str(value) for value in values.to_pylist())
        self._words = [text.strip().lower().removesuffix(".0") for text in texts]

    def coded(self, codes: Mapping[str, int], unknown: int) -> np.ndarray:
        """Each cell's code."""
        table = np.array([codes.get(word, unknown) for word in self._words], np.int8)
        out = np.empty(len(self._positions), np.int8)
        reading.look_up_codes(out, table, readonly(self._positions))
        return out

    def rows_of(self, *words: str) -> np.ndarray:
        """Where any of these words stands."""
        if set(words).isdisjoint(self._words):
            return np.zeros(0, np.int64)
        return np.flatnonzero(self.coded(dict.fromkeys(words, 1), 0))


def coded(cells: pa.Array, codes: Mapping[str, int], unknown: int) -> np.ndarray:
    """Each cell's code, whatever its case."""
    return Words(cells).coded(codes, unknown)


def exact_times(cells: pa.Array) -> np.ndarray | None:
    """Nanoseconds from typed times, whole numbers or ISO text, with NO_TIME for a cell that is none of them.

    Times without a zone are taken as UTC. None means that most of the cells are something else.
    """
    if is_text(cells):
        cells = cells.cast(pa.string())
        for dtype in (pa.int64(), pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
            with suppress(pa.ArrowException):
                cells[:1].cast(dtype)  # fails faster
                return exact_times(cells.cast(dtype))
        if 2 * pc.sum(pc.match_substring_regex(cells, r"^\s*\d{4}-\d\d-\d\d[T ]"), min_count=0).as_py() > len(cells):
            stamps = pd.to_datetime(cells.to_pandas().str.strip(), format="ISO8601", utc=True, errors="coerce")
            return exact_times(pa.array(stamps))
        numbers = converted(cells, pa.int64())[0]
        return exact_times(numbers) if 2 * numbers.null_count < len(cells) else None
    if not (pa.types.is_integer(cells.type) or pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type)):
        return None
    per_unit = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[getattr(cells.type, "unit", "ns")]
    return in_nanoseconds(_filled(cells, NO_TIME), per_unit)


def in_nanoseconds(counts: np.ndarray, per_unit: int) -> np.ndarray:
    """Counts of a unit of time as nanoseconds, with NO_TIME for those out of range."""
    times = np.empty(len(counts), np.int64)
    reading.scale_times(times, readonly(counts), per_unit, LATEST)
    return times


@dataclass(frozen=True)
class Format:
    """What the blocks of one source have in common. See `Events`."""

    name: str
    feed: str
    price_scale: float
    size_scale: float = 1.0
    timezone: str = "UTC"
    timed: bool = True


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of one file, each as one event that nothing has checked yet.

    Attributes:
        rows: each event's row in the file.
        instruments: those that `stream.book` counts.
        images: the vendor's book in each row, as rows x (bid price, bid size, ask price, ask size) for each level.
        loose_times: rows whose time the vendor calls inexact, so that it is no fault if it runs backwards.
    """

    format: Format
    file: str
    rows: np.ndarray
    stream: Stream
    instruments: list[Instrument]
    depth: int | None = None
    images: np.ndarray | None = None
    loose_times: np.ndarray | None = None
    findings: Findings = field(default_factory=Findings)

    def take(self, which: slice | np.ndarray) -> "Block":
        """Some of the rows."""
        images, loose = (None if each is None else each[which] for each in (self.images, self.loose_times))
        return replace(self, rows=self.rows[which], stream=self.stream.take(which), images=images, loose_times=loose)

    def with_fault(self, kind: str, wrong: np.ndarray) -> "Block":
        """The block, with a fault counted for each row that is `wrong`."""
        found = Findings.at(kind, Places((self.file,), row=self.rows), np.flatnonzero(wrong))
        return replace(self, findings=self.findings + found)


def faults_in(kind: str, file: str, rows: np.ndarray | list[int]) -> Findings:
    """A fault of one kind in each of these rows."""
    return Findings.at(kind, Places((file,), row=np.asarray(rows)), np.arange(len(rows)))
