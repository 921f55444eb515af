"""A store's bars, in files of consecutive dates, so that a reader or an append opens only those that concern it.

A re-basing rewrites none of them. The files hold adjusted closes over their symbol's `basis`, and only that changes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.data.ingest.records import Prices, cells
from quantgen.data.memory import check_fits, fits_with_room
from quantgen.tables.dates import distinct

PART_CELLS = 2**17
LEAST_DAYS, LEAST_INTRADAY_BARS = 32, 400  # in a part: what the checks of an append look back over
_NEVER, _ALWAYS = np.iinfo(np.int64).min, np.iinfo(np.int64).max
_NEW_SYMBOL = {"basis": 1.0, "last_close": _NEVER, "last_adjusted": _NEVER, "unadjusted_until": _NEVER}


class Part(NamedTuple):
    """A file, and its first and last time in microseconds since 1970 (in UTC where the bars have a zone)."""

    file: str
    first: int
    last: int

    @staticmethod
    def is_valid(entry: object) -> bool:
        return isinstance(entry, list) and list(map(type, entry)) == [str, int, int]


class Change(NamedTuple):
    """The parts that stay, the tables of the new ones with their first and last times, and what describes them all."""

    kept: list[Part]
    tables: Iterable[tuple[pa.Table, int, int]]
    fields: list[str]
    symbols: pd.DataFrame


@dataclass(frozen=True, eq=False)
class StoredBars:
    """The bars of one revision.

    Attributes:
        symbols: by symbol, its `basis` and three times: of its `last_close`, of its `last_adjusted` close, and the one
            `unadjusted_until` which its closes stand in for adjusted ones. Stores before version 4 lack this, the
            `fields`, and the times of their one part.
    """

    folder: Path
    parts: list[Part]
    fields: list[str]
    symbols: pd.DataFrame | None

    def between(self, first: int = _NEVER, last: int = _ALWAYS) -> list[Part]:
        """The parts that may have bars from one time to another."""
        return [part for part in self.parts if self.symbols is None or (part.first <= last and part.last >= first)]

    def names(self) -> tuple[pd.Index, list[str]]:
        """All symbols, sorted, and all fields."""
        if self.symbols is not None:
            return pd.Index(self.symbols.index, dtype="str").rename(None), self.fields
        table = _open(self.folder / self.parts[0].file)
        symbols = distinct(table.read(["symbol"]).column(0).combine_chunks())[1]
        return pd.Index(symbols.to_pylist(), dtype="str").sort_values(), table.schema_arrow.names[2:]

    def dates(self, parts: Sequence[Part]) -> pd.DatetimeIndex:
        """The dates in these parts."""
        found = [_dates(_open(self.folder / part.file).read(["date"]))[1] for part in parts]
        return found[0].append(found[1:])

    def fit_in_memory(self) -> bool:
        """Whether there is room to read them all and merge others into them."""
        return fits_with_room(len(self.dates(self.parts)), *map(len, self.names()))

    def read(self, parts: Sequence[Part]) -> Prices | None:
        """All that is in these parts, or None if there are none."""
        return self.read_some(self.dates(parts), *self.names()) if parts else None

    def read_some(self, dates: pd.DatetimeIndex, symbols: pd.Index, fields: Sequence[str]) -> Prices:
        """These fields on these of the store's dates and symbols. They include "close" if they include "adj_close"."""
        check_fits(len(dates), len(symbols), len(fields))
        arrays = {name: np.full((len(dates), len(symbols)), np.nan) for name in fields}
        times = microseconds(dates)
        for part in self.between(times[0], times[-1]):
            if self.symbols is None or times[times.searchsorted(part.first)] <= part.last:
                _scatter(self.folder / part.file, dates, symbols, arrays)
        if "adj_close" in arrays and self.symbols is not None:
            own, adjusted = self.symbols.loc[symbols], arrays["adj_close"]
            if (until := own["unadjusted_until"].to_numpy()).max() >= times[0]:
                np.copyto(adjusted, arrays["close"], where=(times[:, None] <= until) & np.isnan(adjusted))
            adjusted *= own["basis"].to_numpy()
        return Prices(dates, symbols, arrays, lambda rows, columns: {"file": str(self.folder)})

    def needed_for(self, incoming: Prices | None) -> list[Part]:
        """The parts that new prices are merged with: those around them, and those with their symbols' last closes."""
        if incoming is None or self.symbols is None:
            return self.parts[-2:]
        priced = incoming.symbols[np.any([~np.isnan(each).all(axis=0) for each in incoming.fields.values()], axis=0)]
        times = np.unique(self.symbols.loc[self.symbols.index.intersection(priced), ["last_close", "last_adjusted"]])
        holding = np.searchsorted([part.last for part in self.parts], times[times > _NEVER])
        return [self.parts[at] for at in sorted({*holding, *self._around(incoming.dates)})]

    def near(self, prices: Prices, incoming: Prices | None) -> Prices:
        """Of prices that were merged for `incoming`, the unbroken run of dates around it."""
        if incoming is None:
            return prices
        parts, times = [self.parts[at] for at in self._around(incoming.dates)], microseconds(incoming.dates)
        rows = _rows(prices, min(parts[0].first, times[0]), max(parts[-1].last, times[-1]))
        return replace(prices, dates=prices.dates[rows], fields={k: each[rows] for k, each in prices.fields.items()})

    def change(self, prices: Prices, touched: pd.DatetimeIndex, factors: pd.Series) -> Change:
        """What stores merged prices, which differ from the stored ones only within `touched` and by these factors."""
        first, last = microseconds(touched)[[0, -1]]
        # New dates fill the part before them up.
        before = [part for part in self.parts if part.first <= first][-1:]
        replaced = {*before, *self.between(first, last)} if self.symbols is not None else set(self.parts)
        first, last = min([first, *(part.first for part in replaced)]), max([last, *(part.last for part in replaced)])
        rows = slice(0, len(prices.dates)) if self.symbols is None else _rows(prices, first, last)
        symbols, kept = self._symbols_after(prices, factors), [part for part in self.parts if part not in replaced]
        return Change(kept, _tables(prices, rows, symbols["basis"].to_numpy()), list(prices.fields), symbols)

    def _around(self, dates: pd.DatetimeIndex) -> range:
        """The numbers of the parts that these dates fall in or follow, with one more on each side."""
        first, last = np.searchsorted([part.first for part in self.parts], microseconds(dates)[[0, -1]], "right")
        return range(max(first - 2, 0), min(last + 1, len(self.parts)))

    def _symbols_after(self, prices: Prices, factors: pd.Series) -> pd.DataFrame:
        index, times = prices.symbols.rename("symbol"), microseconds(prices.dates)
        table = pd.DataFrame(_NEW_SYMBOL, index)
        if self.symbols is not None:
            table = pd.concat([self.symbols, table.drop(self.symbols.index)]).reindex(index)
            table["basis"] *= factors.reindex(index, fill_value=1.0)
        before = table.copy()
        for column, name in (("last_close", "close"), ("last_adjusted", "adj_close")):
            if name in prices.fields:
                latest = np.where(prices.fields[name] > 0, times[:, None], _NEVER).max(axis=0)
                table[column] = np.maximum(table[column], latest)
        begins = (before["last_adjusted"] == _NEVER) & (table["last_adjusted"] != _NEVER)
        table["unadjusted_until"] = np.where(begins, before["last_close"], before["unadjusted_until"])
        return table


def microseconds(dates: pd.DatetimeIndex) -> np.ndarray:
    """The times that parts are known by."""
    return dates.as_unit("us").asi8


def _rows(prices: Prices, first: int, last: int) -> slice:
    times = microseconds(prices.dates)
    return slice(times.searchsorted(first), times.searchsorted(last, "right"))


def _tables(prices: Prices, rows: slice, basis: np.ndarray) -> Iterator[tuple[pa.Table, int, int]]:
    size = max(PART_CELLS // len(prices.symbols), LEAST_DAYS if prices.dates.tz is None else LEAST_INTRADAY_BARS)
    names = pa.array(list(prices.symbols), pa.string())
    for first in range(rows.start, rows.stop, size):
        part = slice(first, min(first + size, rows.stop))
        dates, fields = prices.dates[part], {name: values[part] for name, values in prices.fields.items()}
        if "adj_close" in fields:
            fields["adj_close"] = fields["adj_close"] / basis
        present = np.any([~np.isnan(values) for values in fields.values()], axis=0)
        present[~present.any(axis=1), 0] = True  # an empty row keeps a date that has no values at all
        places, columns = cells(present)
        keys = [pa.array(dates[places]), pa.DictionaryArray.from_arrays(columns.astype(np.int32), names)]
        table = pa.table([*keys, *(pa.array(each[present]) for each in fields.values())], ["date", "symbol", *fields])
        yield table, *microseconds(dates)[[0, -1]].tolist()


def _open(path: Path) -> "pa.parquet.ParquetFile":
    import pyarrow.parquet as pq

    return pq.ParquetFile(path, read_dictionary=["symbol"])


def _dates(table: pa.Table) -> tuple[np.ndarray, pd.DatetimeIndex]:
    """Each row's place among the dates, and those. The rows are in order of date."""
    stamps = table.column("date").combine_chunks()
    begins = np.append(True, np.diff(stamps.view(pa.int64()).to_numpy()) != 0)
    return np.cumsum(begins) - 1, pd.DatetimeIndex(stamps.filter(begins).to_pandas(), name="date")


def _scatter(path: Path, dates: pd.DatetimeIndex, symbols: pd.Index, arrays: dict[str, np.ndarray]) -> None:
    """Copy what one file has of these dates and symbols into the arrays."""
    with _open(path) as file:
        names = [name for name in arrays if name in file.schema_arrow.names]
        table = file.read(["date", "symbol", *names], use_threads=False)
    (date_codes, own_dates), (symbol_codes, own) = _dates(table), distinct(table.column("symbol").combine_chunks())
    rows, columns = dates.get_indexer(own_dates), symbols.get_indexer(own.to_pylist())
    wanted = (
        slice(None) if min(rows.min(), columns.min()) >= 0 else (rows >= 0)[date_codes] & (columns >= 0)[symbol_codes]
    )
    positions = ((rows * len(symbols))[date_codes] + columns[symbol_codes])[wanted]
    for name in names:
        arrays[name].ravel()[positions] = table.column(name).to_numpy()[wanted]
