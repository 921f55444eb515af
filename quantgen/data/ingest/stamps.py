"""Attached tables of values in time, long or wide, and their times on the clock of the prices."""

import re
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data.bar_ends import BarEnds
from quantgen.errors import DataError, listing
from quantgen.tables import Table
from quantgen.tables.dates import Times
from quantgen.tables.table import symbol_text

# What a stored time is: a bare day, a time in the zone of the prices, or one in UTC.
DAYS, LOCAL, UTC = "day", "local", "utc"


def stamped_rows(table: Table, *, days: bool) -> tuple[Table, pd.DataFrame]:
    """The rows that have a time, and their columns time and clock. With `days`, midnights throughout are bare days."""
    roles = table.roles()
    found = [roles[role] for role in ("time", "date") if role in roles]
    if len(found) == 2 and (table.clock_column(found[1]) == found[0] or table.kind(found[0]) == "empty"):
        del found[0]
    found = found or table.spare_dates(())[:1]
    if not found:
        raise table.lacks("date")
    table, times = table.dated(found[0])
    if days and (times.wall == times.wall.astype("datetime64[D]")).all():
        return table, pd.DataFrame({"time": times.wall[times.codes], "clock": DAYS})
    zoned = ~np.isnan(times.offset) | bool(table.options.timezone)
    instants = times.local("UTC", table.options.timezone).tz_localize(None)
    return table, pd.DataFrame({"time": instants[times.codes], "clock": np.where(zoned, UTC, LOCAL)[times.codes]})


def dated_rates(table: Table, label: str, *, days: bool) -> tuple[pd.DataFrame, str]:
    """The columns time, clock, name and rate; and the header of the rates, where one column holds them all.

    The names are in the column of the role `label`, else in the header, else in the table's own name.
    """
    table, stamps = stamped_rows(table.with_date(), days=days)
    roles = table.roles()
    used = {roles.get(role) for role in ("date", "time", label)}
    numeric = [at for at in range(len(table.names)) if at not in used and table.kind(at) == "number"]
    numeric = [at for at in numeric if table.names[at] not in ("", "index")]
    if "rate" in roles:
        numeric = [roles["rate"]]
    if not numeric or (label in roles and len(numeric) > 1):
        raise table.lacks("rate")
    names: list[Any]
    if label in roles:
        names = [np.asarray(table.symbols(roles[label]), object)]
    elif "rate" in roles or (len(numeric) == 1 and table.name and table.file.startswith("the DataFrame")):
        if not table.name:
            raise table.lacks(label)
        names = [table.name]
    else:
        names = [symbol_text(table.names[at]) for at in numeric]
    parts = [
        stamps.assign(name=name, rate=table.numbers(at, percent=bool(re.search("%|percent|pct", table.names[at]))))
        for name, at in zip(names, numeric, strict=True)
    ]
    if label in roles:
        table.issues.add("no symbol", "dropped", file=table.file, row=table.rows[parts[0]["name"].isna()])
    if roles.keys() & {label, "rate"}:  # in a wide table, an empty cell is only another series' time
        table.issues.add("missing rate", "dropped", file=table.file, row=table.rows[parts[0]["rate"].isna()])
    return pd.concat(parts).dropna().astype({"name": "str"}), table.names[numeric[0]] * (len(numeric) == 1)


def without_repeats(rows: pd.DataFrame, keys: pd.DataFrame, what: str) -> pd.DataFrame:
    """One row for each of `keys`, whose first two columns are a name and a time. Rows that differ are an error."""
    values = rows.drop(columns=[*keys.columns, "clock"], errors="ignore")
    kept = ~pd.concat([keys, values], axis=1).duplicated()
    for name, time, *_ in keys[kept][keys[kept].duplicated()].itertuples(index=False):
        clash = values[(keys.iloc[:, 0] == name) & (keys.iloc[:, 1] == time)].drop_duplicates()
        found = listing(" ".join(map(str, row)).strip() for row in clash.itertuples(index=False))
        raise DataError(f"{name} has different {what} at {time}: {found}. Keep one.")
    return rows[kept].reset_index(drop=True)


def zone_of(ends: BarEnds) -> Any:
    """The zone in which these bars' days are counted."""
    return ends.dates.tz or (ends.market.timezone if ends.market else "UTC")


def in_zone(rows: pd.DataFrame, zone: Any) -> pd.DatetimeIndex:
    """The times of stamped rows in a zone. A bare day is its first moment there."""
    wall, clock = rows["time"].to_numpy("datetime64[us]"), rows["clock"].to_numpy()
    midnights = pd.DatetimeIndex(wall).tz_localize(zone, ambiguous=False, nonexistent="shift_forward")
    offsets = np.where(clock == LOCAL, np.nan, 0.0)
    return Times(np.arange(len(wall)), wall, offsets).local(zone).where(clock != DAYS, midnights)


def stamps_of(times: pd.DatetimeIndex) -> dict[str, Any]:
    """The columns time and clock that give these times again."""
    if times.tz is not None:
        return {"time": times.tz_convert(None).as_unit("us"), "clock": UTC}
    return {"time": times.as_unit("us"), "clock": np.where(times == times.normalize(), DAYS, LOCAL)}
