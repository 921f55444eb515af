"""Parent orders, from a table or from the daily job's orders.csv."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.book.feeds.columns import NO_TIME, coded, exact_times
from quantgen.errors import DataError, InputError, check_number
from quantgen.tables import File, Table, read_tables
from quantgen.tables.headers import SYMBOL, key, multiplier
from quantgen.tables.issues import Issues

_NAMES = {
    "symbol": SYMBOL,
    "contract": "",
    "venue": "exchange",
    "side": "action direction buysell bs",
    "quantity": "qty size shares",
    "start": "starttime startat from begin",
    "end": "endtime endat until to finish",
    "date": "day tradedate",
    "lot": "lotsize",
    "type": "ordertype",
    "limit": "limitprice",
    "id": "",
}
_SIDES = dict.fromkeys(["buy", "b", "cover", "1", "+1"], 1) | dict.fromkeys(["sell", "s", "short", "-1"], -1)
_MARKET = ("", "market", "mkt", "m")
_WAITING = re.compile(r"limit|lmt|stop|stp|close|^[lm]oc$")
_DAY = 86_400 * 10**9


def read_parents(
    source: Any, options: dict[str, Any], timezone: Any, only_day: pd.Timestamp | None
) -> tuple[pd.DataFrame, int]:
    """The parents, and the number of rows that were left out for not being market orders.

    Args:
        options: a `start`, `end` and `lot` for a table without that column, or None.
        only_day: the book's date, if it has just one.

    Returns:
        `symbol`, `contract` and `venue`, or ""; `start` and `end` in nanoseconds; the signed `quantity`; `lot`, or NaN;
        and each row's `place`, for messages. A DataFrame keeps its index.
    """
    if options["lot"] is not None:
        check_number("lot", options["lot"], above=0)
    if isinstance(source, pd.DataFrame) and source.empty:
        raise DataError("There are no parents: the table has no rows.")
    tables = list(read_tables(source if isinstance(source, File) else File(source), _NAMES, Issues()))
    market = [table.take(_is_market(table)) for table in map(_with_side, tables)]
    frames = [_parents(table, options, timezone, only_day) for table in market if len(table.rows)]
    if not frames:
        raise DataError(f"{tables[0].file} has no market orders, and no other kind can be a parent.")
    parents = pd.concat(frames, ignore_index=True)
    if isinstance(source, pd.DataFrame) and source.index.is_unique:
        parents.index = source.index[market[0].rows - 1]
    return parents, sum(len(table.rows) for table in tables) - len(parents)


def _with_side(table: Table) -> Table:
    """The table with a column of buys and sells named as its side, whatever it was called."""
    roles, words = table.roles(), {word for word in _SIDES if len(word) > 2}
    for column in () if "side" in roles else set(range(len(table.names))) - {roles.get("symbol")}:
        if table.kind(column) == "word" and set(map(key, table.symbols(column).categories)) <= words:
            return replace(table, names=["side" if at == column else name for at, name in enumerate(table.names)])
    return table


def _is_market(table: Table) -> np.ndarray:
    roles = table.roles()
    is_market = np.isnan(table.numbers(roles["limit"])) if "limit" in roles else np.ones(len(table.rows), bool)
    if "type" not in roles:
        return is_market
    types = table.symbols(roles["type"])
    for name in types.categories:
        if key(name) not in _MARKET and not _WAITING.search(key(name)):
            row = table.rows[np.argmax(types == name)]
            raise DataError(f"{table.file}, row {row}: the type {name!r} is not one such as market, limit or stop.")
    return types.isin([name for name in types.categories if key(name) in _MARKET]) | (types.isna() & is_market)


def _parents(table: Table, options: dict[str, Any], timezone: Any, only_day: pd.Timestamp | None) -> pd.DataFrame:
    roles, count = table.roles(required=["quantity"]), len(table.rows)
    spare = [
        name for at, name in enumerate(table.names) if at not in roles.values() and table.kind(at) in ("clock", "date")
    ]
    if spare and (lacking := [role for role in ("start", "end") if role not in roles and options[role] is None]):
        raise DataError(
            f"{table.file} has no {lacking[0]} column, and has times under {spare[0]!r}. Name it, as in "
            f"qg.data.File(source, columns={{{spare[0]!r}: {lacking[0]!r}}}), or leave it out with None."
        )
    for name, value in options.items():
        if value is not None and name in roles:
            raise InputError(f"{table.file} has its own {name} column, so leave {name}= out.")
        if value is not None:
            table = _with_column(table, name, [str(value)] * count)
    if "date" not in roles and (days := _days(table, roles, only_day)) is not None:
        table = _with_column(table, "date", days)
    roles = table.roles()

    def refuse(wrong: np.ndarray, role: str, why: str) -> None:
        if wrong.any():
            row = wrong.argmax()
            raise DataError(f"{table.file}, row {table.rows[row]}: the {role} {table.cell(roles[role], row)!r} {why}.")

    quantity = table.numbers(roles["quantity"]) * multiplier(table.names[roles["quantity"]])
    refuse(np.isnan(quantity) | (quantity == 0), "quantity", "must be a number other than 0, positive to buy")
    if "side" in roles:
        side = coded(table.columns[roles["side"]], _SIDES, 0)
        refuse(side == 0, "side", "is not buy, sell, short or cover")
        refuse((side > 0) & (quantity < 0), "quantity", "is negative, and its side is to buy")
        quantity = side * np.abs(quantity)
    lot = table.numbers(roles["lot"]) if "lot" in roles else np.full(count, np.nan)
    refuse(lot <= 0, "lot", "must be above 0")

    times = {}
    for role in ("start", "end"):
        if role not in roles and "date" not in roles:
            raise DataError(
                f"{table.file} has no {role} column, and the book has more than one day. Add the column, or pass "
                f"{role}= with a date."
            )
        column = roles.get(role, roles.get("date", 0))
        times[role], is_midnight = _moments(table, column, roles.get("date"), timezone)
        refuse(times[role] == NO_TIME, role if role in roles else "date", "is not a time")
    is_spelled_as_date = ":" not in table.cell(column, 0) or "end" not in roles
    # A midnight that leaves no time was a date too, before pandas read it.
    times["end"] += (_DAY - 1) * (is_midnight & (is_spelled_as_date | (times["end"] <= times["start"])))
    refuse(times["end"] <= times["start"], "end" if "end" in roles else "start", "leaves no time from start to end")
    names = {
        role: pd.Series(table.symbols(roles[role]), dtype="str").fillna("") if role in roles else ""
        for role in ("symbol", "contract", "venue")
    }
    places = [f"{table.file}, row {row}" for row in table.rows]
    return pd.DataFrame({**names, **times, "quantity": quantity, "lot": lot, "place": places})


def _with_column(table: Table, name: str, cells: list[str]) -> Table:
    return replace(table, names=[*table.names, name], columns=[*table.columns, pa.array(cells)])


def _days(table: Table, roles: dict[str, int], only_day: pd.Timestamp | None) -> list[str] | None:
    """The date of each row of a table without one: the book's only day, or the one in the daily job's ids."""
    if only_day is not None:
        return [f"{only_day:%Y-%m-%d}"] * len(table.rows)
    ids = pd.Series(table.symbols(roles["id"]) if "id" in roles else [""], dtype="str")
    days = ids.str.extract(r"^qg(\d{8})", expand=False)
    return days.tolist() if days.notna().all() else None


def _moments(table: Table, column: int, day: int | None, timezone: Any) -> tuple[np.ndarray, np.ndarray]:
    """A column as nanoseconds, and which of them are at midnight."""
    is_clock = table.kind(column) == "clock"
    if is_clock and day is None:
        raise DataError(
            f"{table.file}: {table.cell(column, 0)} is a time of day, and the book has more than one day. Give the "
            "date too, or add a date column."
        )
    times = table.times(day, clock=column) if is_clock and day is not None else table.times(column)
    if timezone is None and not np.isnan(times.offset).all():
        raise DataError(f"{table.file} has times with a zone, and the book's have none. Give both a zone, or neither.")
    stamps = times.local(timezone or "UTC", table.options.timezone).as_unit("ns").asi8[times.codes]
    if pa.types.is_timestamp(table.columns[column].type) and (exact := exact_times(table.columns[column])) is not None:
        stamps = np.where(stamps == NO_TIME, NO_TIME, stamps + exact % 1000)
    return stamps, (times.wall == times.wall.astype("M8[D]"))[times.codes]
