"""Parent orders, from a table or from the daily job's orders.csv."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.book.feeds.columns import NO_TIME, coded, exact_times
from quantgen.errors import DataError, InputError, check_number
from quantgen.tables import File, Table, read_tables
from quantgen.tables.headers import SYMBOL
from quantgen.tables.issues import Issues

_NAMES = {
    "symbol": SYMBOL,
    "contract": "",
    "venue": "exchange",
    "side": "action direction buysell",
    "quantity": "qty size shares",
    "start": "starttime from",
    "end": "endtime until",
    "date": "day tradedate",
    "lot": "lotsize",
    "type": "ordertype",
    "id": "",
}
_SIDES = dict.fromkeys(["buy", "b", "cover", "1", "+1"], 1) | dict.fromkeys(["sell", "s", "short", "-1"], -1)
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
    market = [table.take(_is_market(table)) for table in tables]
    frames = [_parents(table, options, timezone, only_day) for table in market if len(table.rows)]
    if not frames:
        raise DataError(f"{tables[0].file} has no market orders, and no other kind can be a parent.")
    parents = pd.concat(frames, ignore_index=True)
    if isinstance(source, pd.DataFrame) and source.index.is_unique:
        parents.index = source.index[market[0].rows - 1]
    return parents, sum(len(table.rows) for table in tables) - len(parents)


def _is_market(table: Table) -> np.ndarray:
    if (column := table.roles().get("type")) is None:
        return np.ones(len(table.rows), bool)
    waiting = ("limit", "lmt", "stop", "stp", "stop limit", "market on close", "moc")
    return coded(table.columns[column], dict.fromkeys(waiting, 0), 1) > 0


def _parents(table: Table, options: dict[str, Any], timezone: Any, only_day: pd.Timestamp | None) -> pd.DataFrame:
    roles, count = table.roles(required=["quantity"]), len(table.rows)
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

    quantity = table.numbers(roles["quantity"])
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
        times[role], is_date = _moments(table, roles.get(role, roles.get("date", 0)), roles.get("date"), timezone)
        refuse(times[role] == NO_TIME, role if role in roles else "date", "is not a time")
    # A bare date stands for all of that day, unless the parent starts in the day before and so ends at midnight.
    times["end"] += (_DAY - 1) * (
        is_date & ((times["end"] <= times["start"]) | (times["end"] - times["start"] >= _DAY))
    )
    refuse(times["end"] <= times["start"], "end" if "end" in roles else "start", "leaves no time from start to end")
    names = {
        role: pd.Series(table.symbols(roles[role]), dtype="str").fillna("") if role in roles else ""
        for role in ("symbol", "contract", "venue")
    }
    places = [
        f"{table.file[0].upper() + table.file[1:] if table.file.startswith('the ') else table.file}, row {row}"
        for row in table.rows
    ]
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
    """A column as nanoseconds, and which of them are bare dates."""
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
