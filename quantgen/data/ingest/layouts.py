"""How a table of prices is laid out (long, wide, a single symbol, or fields by symbols)."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.data.ingest.column_names import BAR_FIELDS, NAMES
from quantgen.data.ingest.contracts import label_columns
from quantgen.data.ingest.currencies import currency_column
from quantgen.data.ingest.tidying import bracketed, filled_down, upright, with_header, with_volumes
from quantgen.errors import DataError, listing
from quantgen.tables import Table
from quantgen.tables.headers import field_name, key, role_of
from quantgen.tables.issues import Issues
from quantgen.tables.numbers import MISSING
from quantgen.tables.table import GARBLED, symbol_text

_CLOSES = {"close", "adj_close", "raw_close"}
_RETURNS = "returns return ret dlyret rendite 收益率"
_FLAGS = {"true": 1, "yes": 1, "y": 1, "是": 1, "false": 0, "no": 0, "n": 0, "否": 0}
_JOINED_NAMES = (
    r"(?P<symbol>.+?)[._ :]+(?P<field>(?:adj[a-z]*[._ ])?[^._ :]+)",
    r"(?P<field>(?:adj[a-z]*[._ ](?=close))?[^._ :]+)[._ :]+(?P<symbol>.+)",
)
_FIELD_WORDS = {"open", "high", "low", "close", "last", "volume", "bid", "ask", "mid"}


class NotPrices(DataError):
    """A table that holds something else. Beside tables of prices it is skipped, and alone it is an error."""


@dataclass(frozen=True)
class Shape:
    """Where a table keeps what.

    Attributes:
        layout: "long" (a column of symbols), "single" (fields of one symbol), "wide" (one field of many symbols) or
            "nested" (fields of many symbols).
        values: for each column of numbers, its field and its symbol; "" where the layout or the file's name gives it.
        labels: the columns that name contracts and their expiry.
    """

    table: Table
    layout: str
    date: int
    values: dict[int, tuple[str, str]]
    symbol: int | None = None
    labels: Mapping[str, int] | None = None


def find_shape(table: Table, *, layout: str | None, returns: str | None) -> Shape:
    """Work out a table's layout from its header and the kinds of its columns."""
    table = with_volumes(filled_down(with_header(upright(table))))
    kinds = [table.kind(column) for column in range(len(table.names))]
    labels = label_columns(table) if layout != "wide" else {}
    for column in labels.values():
        kinds[column] = "label"
    date = _date_column(table, kinds)
    others = [column for column, kind in enumerate(kinds) if column != date and kind not in ("date", "clock", "label")]
    has_symbols = any(kinds[column] == "word" and role_of(table.names[column], NAMES) == "symbol" for column in others)
    if (
        layout != "wide"
        and not has_symbols
        and (nested := _nested(table, date, [column for column in others if kinds[column] != "word"]))
    ):
        return Shape(table, "nested", date, nested)
    if returns:
        table = replace(table, vocabulary={**NAMES, "returns": _RETURNS})
    spelled = {column: role_of(table.names[column], table.vocabulary) for column in others}
    has_close = bool(set(spelled.values()) & ({"returns"} if returns else _CLOSES))
    if layout is None and has_close and not has_symbols and _nav_is_ticker(table, spelled):
        has_close = False
    if layout == "long" or (layout is None and (has_close or has_symbols or labels)):
        return replace(_long_shape(table, date, others, kinds, returns), labels=labels)

    numeric = [column for column in others if kinds[column] != "word" and table.names[column]]
    clock = table.clock_column(date)
    times = {column for column in numeric if spelled[column] == "time" and table.names[column] != "TIME"} | {clock}
    numeric = [column for column in numeric if table.names[column] != "index" and column not in times]
    if layout is None:
        _refuse_unknown_bars(table, date, numeric, [column for column in others if kinds[column] == "word"], spelled)
    if not numeric:
        raise NotPrices(f"{table.file} has no column of numbers beside its dates. It has: {listing(table.names, 12)}.")
    for column in set(others) - set(numeric):
        _leave_out(table, column, kinds[column], suspect=True)
    return Shape(table, "wide", date, {column: ("", symbol_text(table.names[column])) for column in numeric})


def _nav_is_ticker(table: Table, roles: dict[int, str | None]) -> bool:
    """Whether the only close is NAV, and among tickers, of which it may be one."""
    closes = [table.names[column] for column, role in roles.items() if role in _CLOSES]
    tickers = [table.names[column] for column, role in roles.items() if role is None]
    tickers = [name for name in tickers if re.fullmatch(r"[A-Z]{1,5}", name) and name not in ("AUM", "TNA", "YTD")]
    if closes != ["NAV"] or not tickers:
        return False
    if len(tickers) < 5:
        raise DataError(
            f"{table.file}: NAV could be a fund's price, or a symbol beside {listing(tickers)}. "
            "Pass layout='long' or layout='wide'."
        )
    return True


def _long_shape(table: Table, date: int, others: list[int], kinds: list[str], returns: str | None) -> Shape:
    roles = table.roles()
    # A column of prices that holds words is damaged, not a column of remarks.
    values = {roles[field]: field for field in (*BAR_FIELDS, "returns") if roles.get(field) in others}
    symbol = roles.get("symbol")
    rest = [column for column in others if column not in values and column != symbol]
    for column in rest:
        if kinds[column] == "word" and field_name(table.names[column]) == "is_st":
            table.columns[column], kinds[column] = _flags(table, column), "number"
    numeric = [
        column
        for column in rest
        if kinds[column] == "number"
        and key(table.names[column])
        and role_of(table.names[column], NAMES) not in ("date", "time", "symbol", "ignore")
    ]
    wanted = {"returns"} if returns else _CLOSES
    if not wanted & set(values.values()):
        if len(numeric) != 1 or values or not (returns or key(table.names[numeric[0]]) in ("value", "wert", "0")):
            error = table.lacks("returns" if returns else "close")
            raise error if values else NotPrices(*error.args)
        values[numeric.pop()] = "returns" if returns else "close"
    for column, field in values.items():
        if kinds[column] == "word" and field in wanted:
            text = table.cell(column, 0)[:40]
            raise DataError(
                f"{table.file}: column {table.names[column]!r} holds text such as {text!r}, not numbers. "
                f"Say which column to read with columns=.{'' if text.isascii() else GARBLED}"
            )
    words = [column for column in rest if kinds[column] == "word"]
    if symbol is None:
        symbol = next((column for column in words if _holds_tickers(table, column)), None)
    if symbol is None and words and "label" not in kinds and _dates_repeat(table, date):
        symbol = next(
            (column for column in words if key(table.names[column]) in ("name", "", "名称", "股票名称")), None
        )
        if symbol is None and any(len(table.columns[column].unique()) > 1 for column in words):
            raise table.lacks("symbol")
    taken = {*BAR_FIELDS, "returns"}
    for column in numeric:
        field = field_name(table.names[column])
        while field in taken:
            field = f"file_{field}"
        taken.add(field)
        values[column] = field
    for column in rest:
        if column not in values and column != symbol:
            _leave_out(table, column, kinds[column], suspect=False)
    fields = {column: (field, "") for column, field in values.items()}
    return Shape(table, "single" if symbol is None else "long", date, fields, symbol)


def _flags(table: Table, column: int) -> pa.Array:
    """Yes and no as 1 and 0, for a column on which trading rules depend, and which so cannot be left out."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(table.columns[column].cast(pa.string())))
    if unknown := set(words.drop_null().unique().to_pylist()) - {*_FLAGS, *MISSING}:
        raise DataError(f"{table.file}: column {table.names[column]!r} holds {listing(sorted(unknown))}. Use 1 and 0.")
    return pa.array(list(_FLAGS.values())).take(pc.index_in(words, pa.array(list(_FLAGS))))


def _holds_tickers(table: Table, column: int) -> bool:
    """Whether a column called Name tells symbols apart, or gives the one that is in the file's name."""
    if key(table.names[column]) != "name":
        return False
    names = table.symbols(column).categories
    tickers = all(re.fullmatch(r"[A-Z0-9.\-]{1,8}", name) for name in names)
    return tickers and (len(names) > 1 or any(table.name.startswith(f"{name}_") for name in names))


def _leave_out(table: Table, column: int, kind: str, *, suspect: bool) -> None:
    cells = table.columns[column]
    if kind == "word" and column != currency_column(table):
        has_digits = suspect and re.search(r"\d", str(cells.drop_null()[0]))
        table.issues.add(
            "unread column" if has_digits else "text column", "left out", table.names[column], file=table.file
        )
    elif kind == "number" and not table.names[column]:
        steps = np.diff(table.numbers(column))
        if not np.all(steps == np.round(steps)):
            table.issues.add("unread column", "left out", f"column {column + 1} has no name", file=table.file)


def _dates_repeat(table: Table, date: int) -> bool:
    return len(table.columns[date].unique()) < 0.75 * len(table.rows) and not any(
        role_of(name, NAMES) == "time" for column, name in enumerate(table.names) if column != date
    )


def _date_column(table: Table, kinds: list[str]) -> int:
    names = {role: NAMES[role] for role in ("date", "time")}
    roles = replace(table, vocabulary=names).roles()
    spelled = [column for column, kind in enumerate(kinds) if kind == "date"]
    date, time = roles.get("date"), roles.get("time")
    if time is not None and (kinds[time] == "date" or re.match(r"-?\d{8}", table.cell(time, 0))):
        # The date column of intraday bars may stand beside a fuller one.
        if date is not None and len(table.columns[time].unique()) > len(table.columns[date].unique()):
            return time
        date = time if date is None else date
    if date is not None and (kinds[date] == "date" or not spelled or table.options.date_format):
        return date
    if len(spelled) == 1 or (spelled and not table.names[spelled[0]]):
        return spelled[0]
    if date is not None:
        return date
    for column, name in enumerate(table.names[:2]):
        if not name and (table.options.date_format or re.fullmatch(r"[12]\d{3,18}|-?\d{9,19}", table.cell(column, 0))):
            return column
    error = table.lacks("date")
    is_bars = len({role_of(name, NAMES) for name in table.names} & set(BAR_FIELDS)) > 1
    raise error if is_bars or spelled else NotPrices(*error.args)


def _nested(table: Table, date: int, columns: list[int]) -> dict[int, tuple[str, str]] | None:
    """Fields and symbols from a header of two levels, or from names such as AAPL.Close and Close_AAPL."""
    levels = [_spread([level[column] for column in columns]) for level in table.levels]
    # With one symbol, only a label or the look of a ticker tells its level from a row of units or of group names.
    labelled = any(role_of(level[date], NAMES) == "symbol" for level in table.levels)
    candidates = [
        (
            fields,
            symbols,
            labelled or (len(set(symbols)) == 1 and bool(re.fullmatch(r"\^?[A-Z0-9][^a-z]*", symbols[0]))),
        )
        for fields, symbols in itertools.permutations(levels, 2)
    ]
    names = [table.names[column] for column in columns]
    for pattern in () if any(role_of(name, NAMES) in BAR_FIELDS for name in names) else _JOINED_NAMES:
        parts = [found for name in names if (found := re.fullmatch(pattern, name, re.IGNORECASE))]
        if len(parts) == len(names) and all(role_of(part["field"], NAMES) in BAR_FIELDS for part in parts):
            candidates.append(([part["field"] for part in parts], [part["symbol"] for part in parts], True))
    for fields, symbols, sure in candidates:
        roles = [role_of(field, NAMES) for field in fields]
        closes = max(roles.count(close) for close in _CLOSES)
        distinct = len(set(zip(fields, symbols, strict=True))) == len(columns)
        if all(symbols) and distinct and closes >= (1 if sure else 2):
            return {
                column: (role if role in BAR_FIELDS else field_name(field), symbol_text(symbol))
                for column, role, field, symbol in zip(columns, roles, fields, symbols, strict=True)
            }
    return None


def _spread(labels: list[str]) -> list[str]:
    """Repeat each label over the empty cells to its right, which is how merged cells arrive."""
    return pd.Series([label or None for label in labels], dtype="str").ffill().fillna("").tolist()


def _refuse_unknown_bars(
    table: Table, date: int, numeric: list[int], words: list[int], roles: dict[int, str | None]
) -> None:
    """Refuse to take for symbols what are surely the fields of bars, under names that are not known."""
    if words and _dates_repeat(table, date):
        raise NotPrices(*table.lacks("symbol").args)
    # OPEN and LOW are tickers too, so in capitals it takes more to be sure.
    fields = [table.names[column] for column in numeric if roles[column] in BAR_FIELDS]
    suspect = 2 * len(fields) >= len(numeric) and (len(fields) > 2 or not all(map(str.isupper, fields)))
    # Names such as Bid, HIGH_2 and Day Low give fields away too.
    parts = [set(field_name(table.names[column]).split("_")) & _FIELD_WORDS for column in numeric]
    suspect |= (
        len(set().union(*parts)) > 1
        and 2 * sum(map(bool, parts)) > len(numeric)
        and not (all(table.names[column].isalpha() and table.names[column].isupper() for column in numeric))
    )
    if not suspect and 4 <= len(numeric) <= 12 and len(table.rows) >= 3:
        sample = replace(table.take(np.arange(len(table.rows)) < 200), issues=Issues())
        for four in itertools.combinations([sample.numbers(column) for column in numeric[:7]], 4):
            ordered = sorted(four, key=lambda values: np.nansum(values))
            low, high = ordered[0], ordered[3]
            if not np.fmax.reduce(low) > np.fmin.reduce(low) > 0:  # as in a table of splits or dividends
                continue
            # Four stocks can keep their order too, but the dearest does not then fall to where the cheapest has been.
            suspect |= bracketed(high, low, *ordered[1:3]) and bool(
                np.nanmin(high) <= np.nanmax(low) and np.nanmedian(high / low) < 1.1 and np.any(high > low)
            )
    if suspect:
        raise DataError(f"{table.lacks('close')} If these are symbols, pass layout='wide'.")
