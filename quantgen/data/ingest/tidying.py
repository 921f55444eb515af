"""Tidying a table of prices as people lay it out, so that its shape can be found."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.data.ingest.column_names import BAR_FIELDS, HEADERLESS, INITIALS, NAMES, WITH_VWAP
from quantgen.data.ingest.continuous_symbols import with_contracts
from quantgen.data.ingest.currencies import currency_column
from quantgen.tables import Table
from quantgen.tables.headers import key, role_of
from quantgen.tables.issues import Issues
from quantgen.tables.table import cell_kind, symbol_text

_COIN_VOLUME = re.compile(r"vol(?:ume)?[ _(]*(from|to|(?<=[ _(])[a-z0-9]{2,10})\)?", re.IGNORECASE)


def side_by_side(table: Table) -> list[Table]:
    """Part series that each have their own dates: Date, AAPL, Date, MSFT. Any other table stays whole."""
    kinds = [table.kind(column) for column in range(len(table.names))]
    starts = [column for column, kind in enumerate(kinds) if kind == "date"]
    if labelled := _labelled_blocks(table, kinds, starts):
        return labelled
    if len(starts) < 2 or table.levels:
        return [table]
    blocks = [slice(*ends) for ends in itertools.pairwise([0, *starts[1:], len(kinds)])]
    named = any(role_of(name, NAMES) in ("symbol", "close", "adj_close") for name in table.names)
    if named or not any(table.names) or not all("number" in kinds[block] for block in blocks):
        return [table]
    parts = [replace(table, names=table.names[block], columns=table.columns[block]) for block in blocks]
    return [part.take(_any_filled(part.columns)) for part in parts]


def _labelled_blocks(table: Table, kinds: list[str], starts: list[int]) -> list[Table]:
    """Blocks that each have their ticker to the left of their dates, as a terminal's formulas fill a sheet."""
    if not starts or starts[0] != 1 or table.levels:
        return []
    parts = []
    for start, stop in itertools.pairwise([*starts, len(kinds) + 1]):
        label, names, columns = start - 1, table.names[start : stop - 1], table.columns[start : stop - 1]
        once = table.columns[label].null_count == len(table.rows) - 1 and table.columns[label][0].is_valid
        if kinds[label] == "word" and (once or len(starts) > 1):
            tickers = list(table.symbols(label).categories)
        else:  # in the header, over an empty column
            tickers = [table.names[label]] if kinds[label] == "empty" and len(starts) > 1 else []
        if len(tickers) != 1 or not tickers[0] or "number" not in kinds[start : stop - 1]:
            return []
        if len(starts) == 1 and any(table.names) and role_of(table.names[label], NAMES) != "symbol":
            return []
        if len(names) == 2 and role_of(names[1], NAMES) not in BAR_FIELDS:
            names = ["date", "close"]
        symbols = pa.repeat(tickers[0], len(table.rows))
        part = replace(table, names=["symbol" * any(names), *names], columns=[symbols, *columns])
        parts.append(part.take(_any_filled(columns)))
    return parts


def _any_filled(columns: list[pa.Array]) -> np.ndarray:
    return np.any([np.asarray(cells.is_valid()) for cells in columns], axis=0)


def filled_down(table: Table) -> Table:
    """Repeat a symbol or a date that is written only on the first row of its group, as merged cells leave it."""
    roles = [role_of(name, NAMES) for name in table.names]
    if roles.count("symbol") != 1 or roles.count("date") != 1:
        return table
    for column, other in itertools.permutations((roles.index("symbol"), roles.index("date"))):
        cells = table.columns[column]
        if 2 * cells.null_count >= len(cells) and cells[0].is_valid and not table.columns[other].null_count:
            filled = pc.fill_null_forward(cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells)
            labels = pa.table({"group": filled, "row": table.columns[other]})
            # Each group is named once, and has each of its rows once.
            named_once = len(filled.unique()) == len(cells) - cells.null_count
            if named_once and len(labels.group_by(["group", "row"]).aggregate([])) == len(cells):
                return replace(table, columns=[*table.columns[:column], filled, *table.columns[column + 1 :]])
    return table


def with_volumes(table: Table) -> Table:
    """Name the volume and the amount where the header gives each by its coin: Volume BTC, Volume USDT."""
    found = {column: _COIN_VOLUME.fullmatch(name) for column, name in enumerate(table.names)}
    coins = {column: parts[1].upper() for column, parts in found.items() if parts}
    roles = [role_of(name, NAMES) for column, name in enumerate(table.names) if column not in coins]
    if not 0 < len(coins) <= 2 or "volume" in roles or "close" not in roles:
        return table
    roles = [role_of(name, NAMES) for name in table.names]
    pair = (table.cell(roles.index("symbol"), 0) if "symbol" in roles else table.name).upper()
    # The coin that is bought comes first in a pair's name: Bitstamp_BTCUSD_d.
    bought = [column for column, coin in coins.items() if re.search(rf"(?<![A-Z]){coin}\W?[A-Z]{{3,5}}(?![A-Z])", pair)]
    paid = [column for column, coin in coins.items() if re.search(rf"[A-Z]\W?{coin}(?![A-Z])", pair)]
    new = dict.fromkeys(paid[:1], "amount") | dict.fromkeys(bought[:1], "volume")
    if len(coins) == 2:
        # Some exports have the two names swapped, so the numbers decide: amount = volume x price.
        trial = replace(table, issues=Issues())
        close = trial.numbers(roles.index("close"))
        errors = {}
        for volume, amount in itertools.permutations(sorted(coins, key=lambda column: column not in bought)):
            with np.errstate(divide="ignore", invalid="ignore"):
                misses = np.abs(np.log(trial.numbers(amount) / (trial.numbers(volume) * close)))
            errors[volume, amount] = np.median(misses[np.isfinite(misses)]) if np.isfinite(misses).any() else np.inf
        volume, amount = min(errors, key=lambda order: max(errors[order], 0.02))
        if errors[volume, amount] < 0.2:
            new = {volume: "volume", amount: "amount"}
    if "amount" in (role for column, role in enumerate(roles) if column not in coins):
        new = {column: name for column, name in new.items() if name != "amount"}
    return replace(table, names=[new.get(column, name) for column, name in enumerate(table.names)])


def upright(table: Table) -> Table:
    """Turn a table that has its dates across the header and a symbol on each row."""
    dated = [column for column, name in enumerate(table.names) if cell_kind(name) == "date"]
    labels = [column for column in range(len(table.names)) if column not in dated]
    if len(dated) < 2 or not labels or len(dated) < len(labels):
        return table
    label = next((column for column in labels if role_of(table.names[column], NAMES) == "symbol"), labels[0])
    cells = np.stack([table.numbers(column) for column in dated], axis=1)
    currency = currency_column(table)
    if currency not in (None, label) and role_of(table.name, NAMES) not in set(BAR_FIELDS) - {"close"}:
        # Only a long table has room for each symbol's currency.
        rows, places = np.divmod(np.arange(cells.size), len(dated))
        columns = [
            pa.array([table.names[column] for column in dated]).take(places),
            *(table.columns[column].take(rows) for column in (label, currency)),
            pa.array(cells.ravel(), from_pandas=True),
        ]
        names = ["date", "symbol", "currency", "value"]
        return replace(table, names=names, columns=columns, rows=table.rows[rows], levels=[])
    return replace(
        table,
        names=["date", *(symbol_text(name) for name in table.columns[label].to_pylist())],
        columns=[
            pa.array([table.names[column] for column in dated]),
            *(pa.array(row, from_pandas=True) for row in cells),
        ],
        rows=np.array(dated) + 1,
        levels=[],
    )


def with_header(table: Table) -> Table:
    """Join year, month and day, spell out a header of initials, or name the columns of a layout without a header."""
    table = with_contracts(table)
    keys = [key(name) for name in table.names]
    if {"year", "month", "day"} <= set(keys) and "date" not in keys:
        parts = [table.columns[keys.index(part)].cast(pa.string()) for part in ("year", "month", "day")]
        rest = [column for column, short in enumerate(keys) if short not in ("year", "month", "day")]
        columns = [pc.binary_join_element_wise(*parts, "-"), *(table.columns[column] for column in rest)]
        return replace(table, names=["date", *(table.names[column] for column in rest)], columns=columns, levels=[])
    if {"o", "h", "l", "c"} <= set(keys) and len(keys) <= 10:
        names = [INITIALS.get(short, name) for short, name in zip(keys, table.names, strict=True)]
        if {"T", "t"} <= set(table.names):  # Polygon's ticker and time
            names[table.names.index("T")] = "symbol"
        return replace(table, names=names)
    if any(table.names) or len(keys) < 2:
        return table
    kinds = [table.kind(column) for column in range(len(keys))]
    names = [{"date": "date", "clock": "time", "word": "symbol"}.get(kind, "") for kind in kinds[:3]]
    names = list(itertools.takewhile(bool, names))
    names += [] if "date" in names else ["date"]
    fields = HEADERLESS.get(len(keys) - len(names), ())
    named = replace(table, names=[*names, *fields])
    if not fields or len(set(names)) < len(names):
        raise table.lacks("close")
    trial = replace(named, issues=Issues())
    values = [trial.numbers(column) for column in range(len(names), len(keys))[:6]]
    if len(fields) > 1 and not bracketed(values[1], values[2], values[0], values[3]):
        raise table.lacks("close")
    if len(values) == 6:
        named = replace(table, names=[*names, *_told_apart(table, fields, values)])
    table.issues.add("layout", "assumed", f"no header; read as {', '.join(named.names)}", file=table.file)
    return named


def bracketed(high: np.ndarray, low: np.ndarray, *inside: np.ndarray) -> bool:
    within = sum(np.count_nonzero((low <= values) & (values <= high)) for values in inside)
    known = sum(np.count_nonzero(~np.isnan(values + high + low)) for values in inside)
    return bool(0 < 0.95 * known <= within)


def _told_apart(table: Table, fields: tuple[str, ...], values: list[np.ndarray]) -> tuple[str, ...]:
    """Choose among layouts of one width by the two numbers after the close."""
    _, high, low, close, fifth, sixth = values
    if len(fields) == 7 and bracketed(high, low, fifth):
        return WITH_VWAP
    if len(fields) != 6:
        return fields
    known = (fifth > 0) & (close > 0)
    if bracketed(1.01 * high, 0.99 * low, sixth / np.where(known, fifth, np.nan)):
        return (*fields[:-1], "amount")
    # An adjusted close keeps its ratio to the close from one day to the next, and a volume does not.
    steps = np.abs(np.diff(np.log(fifth[known] / close[known])))
    steady = not len(steps) or np.median(steps) < 0.02
    if steady and np.nansum(sixth) > np.nansum(fifth) and np.all(~(fifth > high)):
        raise table.lacks("volume")
    return fields
