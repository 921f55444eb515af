"""A source of tables with the user's options, and one table whose columns are read on demand."""

import codecs
import os
import re
import unicodedata
import zoneinfo
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.errors import DataError, InputError, listing
from quantgen.tables.dates import Times, distinct, is_clock, is_date, read_times, with_clock
from quantgen.tables.headers import LABELS, TIME, Vocabulary, key, match
from quantgen.tables.issues import Issues
from quantgen.tables.numbers import MISSING, Spelled, is_number, plain_numbers

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pd.Series | File | Sequence[Any] | Mapping[str, Any]"
_SAMPLE = 40
GARBLED = " If that looks garbled, save the file as UTF-8, since its encoding was guessed."


@dataclass(frozen=True, eq=False)
class File:
    """A source with its own reading options: `qg.load(prices, actions=File("splits.csv", decimal=","))`.

    Args:
        source: a path, glob, folder, DataFrame or Series; a list of them; or a dict that names each.
        columns: new names by the file's names, as in `{"Kurs": "close", "Notes": None}`, where None leaves a column
            out. Or a list that names every column in order.
        date_format: a strptime format such as "%d/%m/%Y". A time after the date is read whether or not it is included.
        decimal: the decimal mark, "." or ",".
        separator: the character between cells; " " for any run of spaces.
        encoding: a Python codec such as "cp932".
        table: which sheet or stacked table: its title, a part of its title, or its position from 0.
        timezone: the IANA zone of times that state none. By default the market's.
        stamped: "start" or "end": which of a bar's two its stamp is. By default the stamps tell.
    """

    source: Any
    _: KW_ONLY
    columns: Mapping[str, str | None] | Sequence[str | None] | None = None
    date_format: str | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    table: str | int | None = None
    timezone: str | None = None
    stamped: str | None = None

    def __post_init__(self) -> None:
        if self.columns is not None and not isinstance(self.columns, Mapping | list | tuple):
            raise InputError(f"columns must be a dict such as {{'Kurs': 'close'}} or a list, not {self.columns!r}.")
        if self.date_format is not None and "%" not in str(self.date_format):
            raise InputError(f"date_format={self.date_format!r} is not a strptime format such as '%d/%m/%Y'.")
        if self.stamped not in (None, "start", "end"):
            raise InputError(f"stamped must be 'start' or 'end', not {self.stamped!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise InputError(f"separator must be one ASCII character such as ';', not {self.separator!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"encoding={self.encoding!r} is not a codec such as 'utf-8' or 'gbk'.") from None
        try:
            if self.timezone is not None:
                zoneinfo.ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError, TypeError):
            raise InputError(f"timezone={self.timezone!r} is not a zone such as 'America/New_York'.") from None


def overridden(file: File, by: File) -> File:
    """The source and options of `by`, with those of `file` where it gives none."""
    return replace(file, **{option: value for option, value in vars(by).items() if value is not None})


def cell_kind(text: str | None) -> str:
    """One of empty, number, date, clock and word."""
    if text is None or text.lower() in MISSING:
        return "empty"
    return "number" if text.replace(".", "", 1).isdecimal() else _spelled_kind(text)


@lru_cache(maxsize=1 << 14)  # a folder's files share their days and their headers
def _spelled_kind(text: str) -> str:
    if not re.search(r"\d", text):
        return "word"
    return "number" if is_number(text) else "clock" if is_clock(text) else "date" if is_date(text) else "word"


@dataclass(frozen=True, eq=False)
class Table:
    """Columns under their names, with the place that each row came from.

    Attributes:
        file: where it came from, for messages.
        name: the file's name without folder and extensions, or the name that the user gave it.
        title: the sheet's name, or the line above a stacked table.
        names: one for each column; empty where the file has none.
        levels: every row of a header that has several.
        rows: each row's number in the file, from 1.
    """

    file: str
    name: str
    names: list[str]
    columns: list[pa.Array]
    rows: np.ndarray
    options: File
    vocabulary: Vocabulary
    issues: Issues
    title: str = ""
    levels: list[list[str]] = field(default_factory=list)
    separator: str = ""

    def roles(self, *, required: Iterable[str] = ()) -> dict[str, int]:
        """The column that plays each role of the vocabulary. Two with an equal claim are an error."""
        claims: dict[str, list[tuple[int, int]]] = {}
        for column, name in enumerate(self.names):
            if found := match(name, self.vocabulary):
                claims.setdefault(found[0], []).append((-2 if name in self._given_names else found[1], column))
        roles = {}
        for role, claimants in claims.items():
            (rank, roles[role]), *rest = sorted(claimants)
            if rest and rest[0][0] == rank and not self.columns[rest[0][1]].equals(self.columns[roles[role]]):
                raise DataError(
                    f"{self.file}: both {self.names[roles[role]]!r} and {self.names[rest[0][1]]!r} could be the {role} "
                    "column. Name the columns with columns=, where None leaves one out."
                )
        for role in required:
            if role not in roles:
                raise self.lacks(role)
        return roles

    def lacks(self, role: str) -> DataError:
        """The error for a role that no column plays."""
        if not any(self.names):
            return DataError(
                f"{self.file} has no header, and its {len(self.names)} columns follow no known layout. "
                f"Name them in order, as in columns=[..., {role!r}, ...]."
            )
        return DataError(
            f"{self.file} has no {role} column that is known by its name. It has: "
            f"{listing(map(repr, self.names), 12)}. Say which it is with columns={{'its name': {role!r}}}."
        )

    def kind(self, column: int) -> str:
        """What a column mostly holds: empty, number, date, clock or word."""
        if column not in self._kinds:
            self._kinds[column] = self._sampled_kind(self.columns[column])
        return self._kinds[column]

    @cached_property
    def _kinds(self) -> dict[int, str]:
        return {}

    @staticmethod
    def _sampled_kind(cells: pa.Array) -> str:
        if cells.null_count == len(cells):
            return "empty"
        if _is_numeric(cells.type):
            return "number"
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return "date"
        cells = cells.drop_null() if cells.null_count else cells
        sample = cells.take(_spread_over(len(cells))).cast(pa.string())
        if plain_numbers(sample) is not None:
            return "number"
        counts = Counter(cell_kind(text.strip()) for text in sample.to_pylist())
        del counts["empty"]
        return max(counts, key=lambda kind: (counts[kind], kind != "word"), default="empty")

    def cell(self, column: int, position: int | np.integer) -> str:
        """One cell as text."""
        value = self.columns[column][int(position)].as_py()
        return "" if value is None else str(value)

    def take(self, keep: np.ndarray) -> "Table":
        """The rows where `keep` is true."""
        if keep.all():
            return self
        return replace(self, columns=[cells.filter(keep) for cells in self.columns], rows=self.rows[keep])

    def symbols(self, column: int) -> pd.Categorical:
        """A column of names as text: NA is a name, and 000001 keeps its zeros. Only an empty cell is missing."""
        codes, values = distinct(self.columns[column])
        texts = [symbol_text(value) or None for value in values.to_pylist()]
        merged, names = pd.factorize(pd.array(texts, "str"))
        if len(names) < len(texts):  # some are empty, or spellings of one name
            codes = merged.astype(np.int32)[codes]
        return pd.Categorical.from_codes(codes, names, validate=False).copy()  # of Arrow's read-only codes

    def numbers(self, column: int, *, percent: bool = False) -> np.ndarray:
        """A column as float64. Cells that are no finite number become NaN and are reported.

        "5%" is 0.05, and with `percent` so is "5".
        """
        cells = self.columns[column]
        if _is_numeric(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            cells = cells.cast(pa.string())
            values = None if self.options.decimal == "," else plain_numbers(cells)
        if values is None:
            spelled = Spelled.of(cells)
            values = spelled.values(self._decimal_mark(column, spelled), percent=percent)
            unread = ~np.isfinite(values) & ~spelled.missing
        else:
            values, unread = values / 100 if percent else values, np.isinf(values)
        if not unread.any():
            return values
        positions = np.flatnonzero(unread)
        details = [f"{self.names[column]}: {self.cell(column, position)[:60]!r}" for position in positions]
        self.issues.add("unreadable number", "set to missing", details, file=self.file, row=self.rows[positions])
        return np.where(unread, np.nan, values)

    def times(self, column: int, *, clock: int | None = None) -> Times:
        """A column as times, joined with a column of times of day. Cells that are no time are NaT."""
        where = f"{self.file}: the date column {self.names[column]!r}"
        times = read_times(self.columns[column], where, self.options.date_format)
        if clock is not None:
            times = with_clock(times, self.columns[clock])
        if re.search("utc|gmt", "".join(key(self.names[each]) for each in (column, clock) if each is not None)):
            times = replace(times, offset=np.nan_to_num(times.offset))
        if times.assumption:
            self.issues.add("layout", "assumed", times.assumption, file=self.file)
        return times

    def dated(self, column: int) -> tuple["Table", Times]:
        """The rows that have a time in this column, and their times. A column of times of day is joined to it.

        The other rows are reported; so many that the format must be at fault are an error.
        """
        times = self.times(column, clock=self.clock_column(column))
        unread = times.unread
        if not unread.any():
            return self, times
        positions = np.flatnonzero(unread)
        # A footer has words or nothing where the date belongs, and comes last.
        last = np.flatnonzero(~unread).max(initial=-1)
        damaged = [each for each in positions if re.match(r"\W*\d", self.cell(column, each))]
        if last < 0 or len(damaged) > max(2, 0.05 * len(unread)):
            first = (damaged or positions)[0]
            stated = f" as {self.options.date_format!r}" if self.options.date_format else ""
            raise DataError(
                f"{self.file}, row {self.rows[first]}: cannot read the date {self.cell(column, first)[:60]!r}{stated}, "
                f"nor those of {len(positions) - 1:,} more rows. Give the format, as in date_format='%d%m%Y'."
            )
        filled = sum(cells.take(positions).is_valid().to_numpy(zero_copy_only=False) * 1 for cells in self.columns)
        footer = (positions > last) & (filled <= 2) & (2 * filled <= len(self.columns)) & ~np.isin(positions, damaged)
        for kind, part in {"title or footer": positions[footer], "unreadable date": positions[~footer]}.items():
            details = [repr(self.cell(column, each)[:60]) for each in part]
            self.issues.add(kind, "dropped", details, file=self.file, row=self.rows[part])
        return self.take(~unread), times.take(~unread)

    def named(self, column: int) -> "Table":
        """The rows that have a symbol in this column. The others are reported."""
        nameless = self.symbols(column).isna()
        self.issues.add("no symbol", "dropped", file=self.file, row=self.rows[nameless])
        return self.take(~nameless)

    def with_date(self) -> "Table":
        """The table with a first column of dates named as such, if it has no name, as a DataFrame's index may not."""
        if any(self.names) and not self.names[0] and self.kind(0) == "date":
            return replace(self, names=["date", *self.names[1:]])
        return self

    def spare_dates(self, used: Iterable[int | None]) -> list[int]:
        """The columns of dates other than these."""
        taken = set(used)
        return [column for column in range(len(self.names)) if column not in taken and self.kind(column) == "date"]

    def clock_column(self, day: int) -> int | None:
        """The column of times of day that goes with a column of days, if there is one."""
        for column, name in enumerate(self.names):
            if column != day and match(name, {"time": TIME}):
                kind = self.kind(column)
                if kind == "number" and name == "TIME" and 1 < len(self.rows) == len(self.columns[day].unique()):
                    continue  # a ticker
                if kind == "clock" or (kind == "number" and re.fullmatch(r"\d{0,6}(\.0)?", self.cell(column, 0))):
                    return column
        return None

    @cached_property
    def _given_names(self) -> set[str | None]:
        given = self.options.columns or ()
        return set(given.values() if isinstance(given, Mapping) else given)

    @cached_property
    def _marks_in_use(self) -> set[str]:
        return {
            mark
            for column, cells in enumerate(self.columns)
            if not _is_numeric(cells.type) and self.kind(column) == "number" and not self._is_label(column)
            for mark in Spelled.of(cells.cast(pa.string())).evidence()
        }

    def _is_label(self, column: int) -> bool:
        found = match(self.names[column], self.vocabulary)
        return found is not None and found[0] in LABELS

    def _decimal_mark(self, column: int, spelled: Spelled) -> str:
        if self.options.decimal:
            return self.options.decimal

        def quote(position: int) -> str:
            return f"{self.cell(column, position)!r} in row {self.rows[position]}"

        evidence = spelled.evidence()
        where = f"{self.file}: column {self.names[column]!r}"
        if len(evidence) == 2:
            raise DataError(
                f"{where} mixes decimal marks: {quote(evidence['.'])} and {quote(evidence[','])}. Mend the file, or "
                "pass decimal='.' or decimal=',' to keep the cells that follow one."
            )
        if evidence:
            return next(iter(evidence))
        comma, point = spelled.first_with(","), spelled.first_with(".")
        if (comma is not None or point is not None) and len(self._marks_in_use) == 1:
            return next(iter(self._marks_in_use))
        if comma is None and (point is None or not (self._marks_in_use or self._signs_of_decimal_comma)):
            return "."
        # Whoever writes the zeros of 1.500 as decimals would not write 350 without them.
        if comma is None and not self._marks_in_use and self._signs_of_decimal_comma == 2 and spelled.is_padded():
            return ","
        raise DataError(
            f"{where} is ambiguous: the mark in {quote(comma if comma is not None else point or 0)} could set off "
            "thousands or decimals, and no cell settles it. Pass decimal='.' or decimal=','."
        )

    @cached_property
    def _signs_of_decimal_comma(self) -> int:
        """How many it has of semicolons and dates such as 04.03.2024. The Swiss have both, and a decimal point."""
        if self.separator in ("", ","):
            return 0
        dates = [self.columns[column] for column in range(len(self.columns)) if self.kind(column) == "date"]
        dotted = any(re.match(r"\d\d?\. ?\d\d?\.", str(cells.drop_null()[0])) for cells in dates)
        return (self.separator == ";") + dotted


def symbol_text(value: object) -> str:
    """A symbol as text, without what spreadsheets and keyboards add to it."""
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    text = "" if value is None else unicodedata.normalize("NFKC", str(value)).strip(" \t\r\n\0\ufeff\u200b")
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # or a name in a message could steer the terminal
    return re.sub(r"""^="(.*)"$|^'([=+\-@\d].*)""", r"\1\2", text)


@lru_cache(maxsize=1024)
def _spread_over(count: int) -> pa.Array:
    return pa.array(np.unique(np.linspace(0, count - 1, _SAMPLE).astype(int)))


def _is_numeric(dtype: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(dtype) for test in tests)
