"""How a table of prices is laid out (long, wide, a single symbol, or fields by symbols), and tidying it for that."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.data.ingest.column_names import BAR_FIELDS, HEADERLESS, INITIALS, NAMES, WITH_VWAP
from quantgen.data.ingest.continuous_symbols import with_contracts
from quantgen.data.ingest.contracts import label_columns
from quantgen.data.ingest.currencies import currency_column
from quantgen.errors import DataError, listing
from quantgen.tables import Table
from quantgen.tables.headers import field_name, key, role_of
from quantgen.tables.issues import Issues
from quantgen.tables.numbers import MISSING
from quantgen.tables.table import GARBLED, cell_kind, symbol_text

_COIN_VOLUME = re.compile(r"vol(?:ume)?[ _(]*(from|to|(?<=[ _(])[a-z0-9]{2,10})\)?", re.IGNORECASE)
_CLOSES = {"close", "adj_close", "raw_close"}
_RETURNS = "returns return ret dlyret rendite 收益率"
_FLAGS = {"true": 1, "yes": 1, "y": 1, "是": 1, "false": 0, "no": 0, "n": 0, "否": 0}
_JOINED_NAMES = (
    r"(?P<symbol>.+?)[._ :]+(?P<field>(?:adj[a-z]*[._ ])?[^._ :]+)",
    r"(?P<field>(?:adj[a-z]*[._ ](?=close))?[^._ :]+)[._ :]+(?P<symbol>.+)",
)
_FIELD_WORDS = {"open", "high", "low", "close", "last", "volume", "bid", "ask", "mid"}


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
