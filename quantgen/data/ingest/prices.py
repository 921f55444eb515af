"""From all the tables of a source to bars: which tables are prices, and what each is called."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.ingest import vendors
from quantgen.data.ingest.column_names import BAR_FIELDS, NAMES, PERIOD_SUFFIX
from quantgen.data.ingest.contracts import read_labels
from quantgen.data.ingest.currencies import currency_column, in_major_units, read_quotes
from quantgen.data.ingest.layouts import NotPrices, Shape, find_shape
from quantgen.data.ingest.records import Bars
from quantgen.data.ingest.tidying import side_by_side
from quantgen.errors import DataError
from quantgen.tables import File, Table, read_tables
from quantgen.tables.dates import Times
from quantgen.tables.headers import field_name, multiplier, role_of
from quantgen.tables.issues import Issues
from quantgen.tables.sources import menu
from quantgen.tables.table import symbol_text
from quantgen.tables.typed import from_records

_NO_RETURN = (-99.99, -999.0)  # Ken French's marks for a missing value


def read_bars(shape: Shape, name: str, *, returns: str | None, volume_unit: float | None) -> list[Bars]:
    """Read a table's cells. `name` is the symbol of a single-symbol table, or the field of a wide one."""
    table, times = shape.table.dated(shape.date)
    if shape.symbol is not None:
        symbols = table.symbols(shape.symbol)
        table.issues.add("no symbol", "dropped", file=table.file, row=table.rows[symbols.isna()])
        if symbols.isna().any():
            table, times, symbols = table.take(~symbols.isna()), times.take(~symbols.isna()), symbols.dropna()
    else:
        symbols = pd.Categorical.from_codes(np.zeros(len(table.rows), np.int8), [name])

    def numbers(column: int, field: str) -> np.ndarray:
        if field == "returns":
            return _returns(table, column, returns == "percent")
        values = table.numbers(column)
        unit = multiplier(table.names[column]) if field in ("volume", "amount") else 1.0
        if field == "volume" and volume_unit is not None:
            return values * volume_unit
        if unit != 1:
            table.issues.add("unit", f"multiplied by {unit:,.0f}", table.names[column], file=table.file)
        return values * unit if unit != 1 else values

    quotes = None if currency_column(table) == shape.symbol else read_quotes(table)
    if shape.layout in ("long", "single"):
        fields = {field: numbers(column, field) for column, (field, _) in shape.values.items()}
        sources = {field: column for column, (field, _) in shape.values.items()}
        bars = Bars(table.file, table.rows, times, symbols, fields, labels=read_labels(table, shape.labels or {}))
        bars = vendors.interpret(bars, table, sources)
        bars = vendors.in_shares_and_yuan(bars, table, sources, volume_stated=volume_unit is not None)
        return [bars if quotes is None else in_major_units(bars, quotes, table.issues)]
    by_field: dict[str, list[int]] = {}
    for column, (field, _) in shape.values.items():
        by_field.setdefault(field or name, []).append(column)
    parts = [
        _melted(
            table, times, field, [shape.values[each][1] for each in columns], [numbers(each, field) for each in columns]
        )
        for field, columns in by_field.items()
    ]
    if quotes is None:
        return parts
    by_row = quotes.set_axis(table.rows)
    return [in_major_units(part, by_row.loc[part.rows], table.issues) for part in parts]


def _melted(table: Table, times: Times, field: str, symbols: list[str], columns: list[np.ndarray]) -> Bars:
    codes, names = pd.factorize(pd.array(symbols, "str"))
    values = np.stack(columns, axis=1).ravel()
    return Bars(
        table.file,
        np.repeat(table.rows.astype(np.int32), len(columns)),
        replace(times, codes=np.repeat(times.codes, len(columns))),
        pd.Categorical.from_codes(np.tile(codes.astype(np.int32), len(table.rows)), names, validate=False),
        {field: values},
        wide=True,
    ).take(~np.isnan(values))


def _returns(table: Table, column: int, percent: bool) -> np.ndarray:
    values = table.numbers(column, percent=percent)
    marked = np.isclose(values[:, None] * (100 if percent else 1), _NO_RETURN, rtol=1e-9).any(axis=1)
    if (impossible := (values < -1) & ~marked).any():
        position = int(impossible.argmax())
        raise DataError(
            f"{table.file}, row {table.rows[position]}: a return of {table.cell(column, position)} loses more than "
            f"everything.{'' if percent else ' If these are percentages, pass returns=' + repr('percent') + '.'}"
        )
    return np.where(marked, np.nan, values)


def gather_bars(
    file: File,
    issues: Issues,
    *,
    layout: str | None = None,
    returns: str | None = None,
    volume_unit: float | None = None,
) -> list[Bars]:
    """Read every table of prices in a source. Other tables among them are skipped and reported."""
    main = "returns" if returns else "close"
    bars: list[Bars] = []
    wide: list[tuple[Shape, str]] = []
    refused: list[tuple[Table, NotPrices]] = []
    file = _keyed_series(file, main)
    for _, tables in itertools.groupby(read_tables(file, NAMES, issues), lambda table: table.file):
        shapes = []
        for table in itertools.chain.from_iterable(map(side_by_side, tables)):
            try:
                shapes.append(find_shape(table, layout=layout, returns=returns))
            except NotPrices as error:
                refused.append((table, error))
        for shape, name in _named(shapes):
            if shape.layout == "wide":
                wide.append((shape, name))
            else:
                symbol = symbol_text(re.sub(PERIOD_SUFFIX, "", name)) or "asset"
                bars += read_bars(shape, symbol, returns=returns, volume_unit=volume_unit)

    # Wide tables are one field each where their names say which: close.csv, volume.csv.
    by_field = any(_field(name) in ("close", "adj_close") for _, name in wide) and len(wide) > 1
    has_bars = bool(bars)
    for shape, name in wide:
        if has_bars and not _field(name):
            detail = "a wide table among tables of bars; load it alone, or as references="
            issues.add("other table", "skipped", detail, file=shape.table.file)
            continue
        field = _field(name) or (field_name(name) if by_field else main)
        bars += read_bars(shape, main if returns else field, returns=returns, volume_unit=volume_unit)
    if not bars:
        raise DataError(*refused[0][1].args)
    for table, refusal in refused:
        # A list of symbols or a sheet of notes belongs there; anything else may be a download that failed.
        dated = any(table.kind(column) == "date" for column in range(len(table.names)))
        belongs = table.file in {part.file for part in bars} or any(
            role_of(name, NAMES) == "symbol" for name in table.names
        )
        issues.add("side table" if belongs and not dated else "other table", "skipped", str(refusal), file=table.file)
    return bars


def _keyed_series(file: File, main: str) -> File:
    """In a dict of Series the keys name the symbols, or the fields, whatever each Series is called."""
    source = file.source
    if isinstance(source, File):
        return replace(file, source=_keyed_series(source, main))
    if not isinstance(source, Mapping) or from_records(source) is not None:
        return file
    series = {str(label): part for label, part in source.items() if isinstance(part, pd.Series)}
    names = {symbol_text(part.name) for part in series.values()}
    closes = [label for label in map(str, source) if _field(label) in ("close", "adj_close")]
    if any(not label.isupper() or "CLOSE" in label for label in closes):  # NAV and LAST may be tickers
        if len(series) < len(source) or not all(part.index.is_unique for part in series.values()):
            return file
        symbol = names.pop() if len(names) == 1 else ""
        return replace(file, source={"" if _field(symbol) else symbol: pd.concat(series, axis=1, sort=True)})
    field = "adj_close" if {_field(name) for name in names} == {"adj_close"} else main
    renamed = {label: part.rename(field) if isinstance(part, pd.Series) else part for label, part in source.items()}
    return replace(file, source=renamed)


def _field(name: str) -> str | None:
    role = role_of(name, NAMES) or role_of(name.removesuffix("s"), NAMES)
    return role if role in BAR_FIELDS else None


def _named(shapes: list[Shape]) -> Iterable[tuple[Shape, str]]:
    """The tables of one file with their names: the file's, or each one's title where there are several."""
    if len(shapes) < 2:
        return [(shape, shape.table.name) for shape in shapes]
    wide = [shape.table for shape in shapes if shape.layout == "wide"]
    titled = {table.title for table in wide if not _field(table.title)}
    if len(titled) > 1:
        raise DataError(
            f"{wide[0].file} holds {len(shapes)} tables: {menu([shape.table for shape in shapes])}. "
            "Choose one with table=, by its number or a part of its title."
        )
    # A table that only repeats the header, or is called Sheet2 or 2023, goes on with the same symbol.
    goes_on = any(re.fullmatch(r"|(sheet|tabelle) ?\d+|(19|20)\d\d", shape.table.title.lower()) for shape in shapes)
    return [(shape, shape.table.name if goes_on else shape.table.title) for shape in shapes]
