"""From records to dense fields of dates x symbols, with duplicates settled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data.ingest.column_names import BAR_FIELDS
from quantgen.data.ingest.records import Bars, Prices, cells, slabs
from quantgen.data.memory import check_fits
from quantgen.data.panel import describe_time
from quantgen.errors import DataError
from quantgen.tables.issues import Issues

_MAIN_FIELDS = ("close", "returns", "adj_close", "raw_close")


@dataclass(frozen=True)
class _Records:
    """The files and rows of records that were laid end to end."""

    files: np.ndarray
    ends: np.ndarray
    rows: np.ndarray | None

    @classmethod
    def of(cls, parts: list[Bars]) -> "_Records":
        rows = [part.rows for part in parts if part.rows is not None]
        ends = np.cumsum([len(part.symbols) for part in parts])
        return cls(
            np.array([part.file for part in parts], object), ends, _joined(rows) if len(rows) == len(parts) else None
        )

    def place(self, records: np.ndarray) -> dict[str, Any]:
        """File and row of each record; none for -1."""
        if self.rows is None or not len(self.rows):
            return {"file": self.files[0]}
        files = self.files[np.searchsorted(self.ends, records, "right")]
        known = records >= 0
        return {
            "file": files if len(self.files) == 1 else pd.Index(files).where(known),
            "row": pd.Index(self.rows[records], dtype="Int64").where(known),
        }


def assemble(parts: list[Bars], stamps: list[pd.DatetimeIndex], on_duplicate: str, issues: Issues) -> Prices:
    """Lay records out as dates x symbols. Symbols are sorted, unless one wide table gives them an order.

    Each part's fields are emptied on the way, so that the values are never held twice.
    """
    dates = stamps[0].append(stamps[1:]).unique().dropna().sort_values().rename("date")
    symbols = parts[0].symbols.categories.append([part.symbols.categories for part in parts[1:]]).unique()
    if not all(part.wide and part.symbols.categories.equals(symbols) for part in parts):
        symbols = symbols.sort_values()
    names = list(dict.fromkeys(name for part in parts for name in part.fields))
    if dates.empty or symbols.empty:
        raise DataError(f"{parts[0].file} has no row with both a date and a symbol.")
    check_fits(len(dates), len(symbols), len(names))
    shape = (len(dates), len(symbols))

    # Tables of bars compete for a cell; a wide table of volumes competes only with others of volumes.
    families: dict[str, list[int]] = {}
    for position, part in enumerate(parts):
        families.setdefault(next(iter(part.fields)) if part.wide else "close", []).append(position)
    fields: dict[str, np.ndarray] = {}
    origins = {}
    for family, members in families.items():
        group = [parts[each] for each in members]
        positions = _joined([_positions(parts[each], stamps[each], dates, symbols) for each in members])
        values = {
            name: _joined(
                [part.fields[name] if name in part.fields else np.full(len(part.symbols), np.nan) for part in group]
            )
            for name in names
            if any(name in part.fields for part in group)
        }
        for part in group:
            part.fields.clear()
        records = _Records.of(group)
        owners = _owners(positions, values, records, Prices(dates, symbols, {}), on_duplicate, issues)
        vacant = np.flatnonzero(owners < 0)
        for name in list(values):
            dense = _taken(values.pop(name), owners) if len(positions) else np.empty(len(owners))
            dense[vacant] = np.nan
            dense = dense.reshape(shape)
            fields[name] = np.where(np.isnan(fields[name]), dense, fields[name]) if name in fields else dense
        origins[family] = (records, owners.reshape(shape))

    main = next((name for name in _MAIN_FIELDS if name in fields), None)
    if main is None:
        raise DataError(f"{parts[0].file} gives {', '.join(fields)} but no closes. Add a table named close.")
    records, owners = origins.get(main) or origins["close"]
    prices = Prices(dates, symbols, _settled(fields), lambda rows, columns: records.place(owners[rows, columns]))
    empty = (owners >= 0) & np.isnan(prices.fields["close" if "close" in prices.fields else main])
    if dates.tz is not None:  # rows that are empty for every symbol are reported once, when they are dropped
        empty &= ~(empty | (owners < 0)).all(axis=1, keepdims=True)
    issues.add("missing close", "left missing", **prices.place(*cells(empty)))
    return prices


def _settled(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The fields in their usual order, with the source's closes under the names that `Prices` gives them."""
    if "close" not in fields and "returns" not in fields:
        fields["close"] = fields.pop("raw_close") if "raw_close" in fields else fields["adj_close"].copy()
    if "adj_close" in fields and "close" in fields and "raw_close" not in fields:
        # Among several files, one may have only the adjusted close.
        only_adjusted = np.isnan(fields["close"]).all(axis=0)
        fields["close"][:, only_adjusted] = fields["adj_close"][:, only_adjusted]
    if "adj_factor" in fields and "adj_close" not in fields and "close" in fields:
        fields["adj_close"] = fields["close"] * fields.pop("adj_factor")
    return {name: fields[name] for name in dict.fromkeys((*BAR_FIELDS, *fields)) if name in fields}


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _positions(part: Bars, stamps: pd.DatetimeIndex, dates: pd.DatetimeIndex, symbols: pd.Index) -> np.ndarray:
    """Each record's cell in the flattened panel."""
    starts, columns = dates.get_indexer(stamps) * len(symbols), symbols.get_indexer(part.symbols.categories)
    times, names = part.times.codes, part.symbols.codes
    positions = np.empty(len(times), np.int32 if len(dates) * len(symbols) < 2**31 else np.int64)
    for slab in slabs(positions):
        positions[slab] = starts.take(times[slab]) + columns.take(names[slab])
    return positions


def _taken(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`values[indices]`, and anything for -1. `take` is quicker, as long as it need not widen all indices at once."""
    taken = np.empty(len(indices), values.dtype)
    for slab in slabs(indices):
        values.take(indices[slab], out=taken[slab], mode="clip")
    return taken


def _owners(
    positions: np.ndarray, values: dict[str, np.ndarray], records: _Records, axes: Prices, rule: str, issues: Issues
) -> np.ndarray:
    """For each cell, the record that fills it, or -1."""
    numbers: np.ndarray = np.arange(len(positions), dtype=np.int32 if len(positions) < 2**31 else np.int64)
    owners: np.ndarray = np.full(len(axes.dates) * len(axes.symbols), -1, numbers.dtype)
    owners[positions] = numbers
    if np.count_nonzero(owners >= 0) == len(positions):
        return owners

    rivals = np.flatnonzero(np.isin(positions, positions[owners[positions] != numbers]))
    blank = np.all([np.isnan(field[rivals]) for field in values.values()], axis=0)
    # Best first within each cell: a row with values beats an empty one, whatever the rule.
    order = np.lexsort((-rivals if rule == "last" else rivals, blank, positions[rivals]))
    rivals, blank = rivals[order], blank[order]
    wins = np.diff(positions[rivals], prepend=-1) != 0
    owners[positions[rivals[wins]]] = rivals[wins]
    losers, blank = rivals[~wins], blank[~wins]
    winners = owners[positions[losers]]
    differs = {
        name: (field[losers] != field[winners]) & ~(np.isnan(field[losers]) & np.isnan(field[winners])) & ~blank
        for name, field in values.items()
    }
    conflict = np.any(list(differs.values()), axis=0)
    rows, columns = np.divmod(positions[losers], len(axes.symbols))
    if conflict.any() and rule == "error":
        at = int(conflict.argmax())
        name = next(name for name in ("close", *differs) if name in differs and differs[name][at])
        pair = np.array([winners[at], losers[at]])
        place = pd.DataFrame({"value": values[name][pair], "row": None} | records.place(pair))
        first, second = (f"{each.value:.10g} ({each.file}, row {each.row})" for each in place.itertuples())
        one_name = len(axes.symbols) == 1 and 2 * conflict.sum() >= len(positions)
        hint = " If the rows are different symbols, they need a symbol column." * bool(one_name)
        raise DataError(
            f"{axes.symbols[columns[at]]} has conflicting bars on {describe_time(axes.dates[rows[at]])}: {name} is "
            f"{first} and {second}. Conflicts in all: {conflict.sum():,}. Pass on_duplicate='first' or 'last'.{hint}"
        )
    for kind, action, part in (
        ("duplicate", "dropped", ~conflict),
        ("conflicting duplicate", f"kept the {rule}", conflict),
    ):
        issues.add(kind, action, **axes.place(rows[part], columns[part]), **records.place(losers[part]))
    return owners
