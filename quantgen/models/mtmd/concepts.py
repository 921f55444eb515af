"""Predefined concepts: which stocks belong to which on each date, and how much each counts."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.data import Panel
from quantgen.data.universe import optional_days
from quantgen.errors import DataError
from quantgen.tables import File, Source, Table, read_tables
from quantgen.tables.headers import DATE, SYMBOL
from quantgen.tables.issues import Issues

_NAMES = {
    "symbol": SYMBOL,
    "concept": "conceptname theme industry sector group 概念 概念名称",
    "date": f"effectivedate {DATE}",
    "start": "startdate from indate 纳入日期",
    "end": "enddate to outdate 剔除日期",
}
_SIZES = {
    "cap": "cap",
    "market_cap": "market_cap",
    "volume": "ts_mean(raw_close * volume, 20, min_periods=1)",
}


class ConceptTable(dict[str, np.ndarray]):
    """Spells of membership: the arrays symbol, concept, start and stop (the first day out, NaT while it lasts)."""

    def __repr__(self) -> str:
        return f"<{len(set(self['concept']))} dated concepts>"


def read_concepts(source: "Source | File") -> ConceptTable:
    """Spells from a table of symbol and concept, with either start and end or the date of each whole snapshot."""
    if isinstance(source, Mapping) and list(source) == ["symbol", "concept", "start", "stop"]:
        return ConceptTable(source)
    file = source if isinstance(source, File) else File(source)
    spells = pd.concat([_spells(table) for table in read_tables(file, _NAMES, Issues())], ignore_index=True)
    snapshots = np.unique(spells["start"][spells["snapshot"]])
    following = np.append(snapshots, np.datetime64("NaT"))[np.searchsorted(snapshots, spells["start"], "right")]
    spells["stop"] = spells["stop"].mask(spells["snapshot"], following)
    spells = spells.dropna(subset=["symbol", "concept"])
    names = {name: spells[name].to_numpy(object).astype(str) for name in ("symbol", "concept")}
    return ConceptTable(names | {name: spells[name].to_numpy("datetime64[D]") for name in ("start", "stop")})


def size_field(panels: Sequence[Panel]) -> str | None:
    """The best field that all the panels have to weigh a concept's members by."""
    return next((field for field in _SIZES if all(field in panel for panel in panels)), None)


class Concepts:
    """One panel's concepts, from a dated table or else from its sectors.

    Args:
        size: a `size_field`, or None for equal weights.
    """

    def __init__(self, panel: Panel, table: ConceptTable | None, size: str | None) -> None:
        table = _sector_spells(panel) if table is None else table
        columns = panel.symbols.get_indexer(table["symbol"])
        known = columns >= 0
        self.names, self._concepts = np.unique(table["concept"][known], return_inverse=True)
        self._columns, self._start, self._stop = columns[known], table["start"][known], table["stop"][known]
        self._days, self._symbol_count = panel.days.to_numpy("datetime64[D]"), len(panel.symbols)
        self._sizes = None if size is None else Formula(_SIZES[size])(panel).to_numpy()

    def shares(self, row: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each of these stocks' share of each concept that has members among them, and those concepts' names."""
        place = np.full(self._symbol_count, -1)
        place[columns] = np.arange(len(columns))
        stocks, day = place[self._columns], self._days[row]
        live = (stocks >= 0) & ~(day < self._start) & ~(day >= self._stop)  # any comparison with NaT is false
        concepts, stocks = self._concepts[live], stocks[live]
        present = np.bincount(concepts, minlength=len(self.names)) > 0
        shares = np.zeros((len(columns), np.count_nonzero(present)), np.float32)
        shares[stocks, present.cumsum()[concepts] - 1] = self._known_sizes(row, columns)[stocks]
        shares /= shares.sum(axis=0)
        return shares, self.names[present]

    def _known_sizes(self, row: int, columns: np.ndarray) -> np.ndarray:
        """A stock without a size is taken to have the date's median."""
        sizes = np.ones(len(columns)) if self._sizes is None else self._sizes[row, columns]
        known = np.isfinite(sizes) & (sizes > 0)
        return sizes if known.all() else np.where(known, sizes, np.median(sizes[known]) if known.any() else 1.0)


def _spells(table: Table) -> pd.DataFrame:
    roles = table.roles(required=["symbol", "concept"])
    if not roles.keys() & {"start", "date"}:
        raise DataError(
            f"{table.file} has no date or start column. A list of concepts made today knows which themes came to "
            "matter, so it looks ahead: add the date from which each row was known."
        )
    start = optional_days(table, roles.get("start", roles.get("date")))
    end = optional_days(table, roles.get("end"))
    for wrong, fault in [(start.isna(), "has no date"), (end < start, "ends before it starts")]:
        if wrong.any():
            raise DataError(f"{table.file}, row {table.rows[wrong.argmax()]}: the membership {fault}.")
    names = {role: np.asarray(table.symbols(roles[role]), object) for role in ("symbol", "concept")}
    snapshot = not roles.keys() & {"start", "end"}
    return pd.DataFrame({**names, "start": start, "stop": end + pd.Timedelta(days=1), "snapshot": snapshot})


def _sector_spells(panel: Panel) -> ConceptTable:
    sectors = pd.Series([], dtype=str) if panel.sectors is None else panel.sectors.dropna()
    symbols, names = (np.asarray(values, object).astype(str) for values in (sectors.index, sectors))
    always = np.full(len(sectors), "NaT", "datetime64[D]")
    return ConceptTable(symbol=symbols, concept=names, start=always, stop=always)
