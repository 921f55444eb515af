"""Trade logs and ready tables of features, through the general reader."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.errors import DataError, check_options, listing
from quantgen.tables import File, Source, Table, read_tables
from quantgen.tables.dates import Times, distinct
from quantgen.tables.headers import field_name, key, role_of
from quantgen.tables.issues import Issues, warn_once
from quantgen.tables.sources import describe
from quantgen.traders import logs
from quantgen.traders.fills import PARTS, Fills
from quantgen.traders.logs import STANDARD, TradeLog, in_order
from quantgen.traders.matching import matched
from quantgen.traders.samples import Decisions, duration

_MOST_LABELS = 1000


class NoTimeError(DataError):
    """A table without times, which may yet be a ready table of features."""


class ReadyTableError(DataError):
    """A table whose only profits lie after its rows' times. Trailing features of those would look ahead."""


def read(source: Source, *, fills: bool | None = None, **options: Any) -> TradeLog:
    """Read a log with a row for each closed trade or for each fill, in any order.

    It needs a trader, a time and the trader's profit, and uses size, instrument, side, open time and any further
    columns. Columns are known by their usual names. Rows without a trader, time or profit are dropped and reported.

    Fills have a price, a quantity and a side or sign, and need no profit: they are matched at average cost, before
    fees. Those that open a position are not trades, and count as open exposure.

    Args:
        source: a path, glob, folder or DataFrame, or a list of them.
        fills: whether the rows are fills. By default the columns and the rows without a profit tell, with a warning.
        options: those of `qg.data.File`, such as `columns={"Konto": "trader", "Notes": None}` or `decimal=","`.
    """
    issues, parts = Issues(), []
    names: dict[str, str] = {}
    for table in _tables(source, options, issues):
        roles = _roles(table)
        if "profit" not in roles and "future_profit" in roles:
            raise ReadyTableError(
                f"{table.file} has {table.names[roles['future_profit']]!r} and no profit of each trade, so it is a "
                "ready table and not a log. Read it with qg.traders.read_features."
            )
        are_fills = Fills(table, roles).are_likely if fills is None else fills
        if are_fills and fills is None:
            Fills(table, roles).refuse_doubts()
            issues.add("read as fills", "matched into trades", "fills= states whether they are", file=table.file)
        if "time" not in roles and "open_time" in roles:
            issues.add("no close time", "assumed", "profits are taken as known at the open time", file=table.file)
            roles |= {"time": roles.pop("open_time")}
            roles |= {"clock": roles.pop("open_clock")} if "open_clock" in roles else {}
        if "time" not in roles:
            raise NoTimeError(str(table.lacks("time")))
        for role in ("trader",) if are_fills else ("trader", "profit"):
            if role not in roles:
                raise table.lacks(role)
        names |= {role: table.names[roles[role]] for role in STANDARD if role in roles}
        parts.append(_trades(table, roles, are_fills))
    trades = _joined(parts)
    if trades.empty:
        raise DataError(f"{describe(source)} has no row with a trader, a time and a profit or fill.")
    trades, exposure = (
        matched(trades, issues)
        if PARTS[0] in trades and trades[PARTS[0]].count()
        else (trades.drop(columns=PARTS, errors="ignore"), None)
    )
    trades, repeats = in_order(trades)
    places = trades.index[repeats]
    issues.add("repeated trade", "kept", file=places.get_level_values(0), row=places.get_level_values(1))
    log = TradeLog(trades.reset_index(drop=True), names, issues.frame(), exposure=exposure)
    warn_once(log.issues, "log.issues")
    return log


def read_features(source: Source, *, horizon: str | None = None, **options: Any) -> Decisions:
    """Read a ready table: each row has features known at a decision, and as its profit the outcome that followed.

    A trader and a time are optional, and every other column is a feature. Rows without a profit can be scored.

    Args:
        horizon: how long after its time a row's profit is known, such as "7d", so that splits can be purged. A column
            `outcome_end` gives it row by row. With neither, outcomes are taken not to overlap.
        options: those of `qg.data.File`.
    """
    issues, rows, features = Issues(), [], []
    reach = pd.Timedelta(0) if horizon is None else duration(horizon, "horizon")
    for table in _tables(source, options, issues):
        roles = _roles(table)
        if "future_profit" in roles:
            roles["profit"] = roles["future_profit"]
        table = table.named(roles["trader"]) if "trader" in roles else table
        table, times = _timed(table, roles) if "time" in roles else (table, np.full(len(table.rows), "NaT", "M8[us]"))
        ends = _moments(table, table.times(roles["outcome_end"])) if "outcome_end" in roles else times + reach.asm8
        outcome = table.numbers(roles["profit"]) if "profit" in roles else np.full(len(times), np.nan)
        part = {"trader": table.symbols(roles["trader"])} if "trader" in roles else {}
        part |= {"time": times, "outcome": outcome, "outcome_end": ends, "next_profit": np.nan_to_num(outcome)}
        part |= {"next_size": np.nan_to_num(np.abs(table.numbers(roles["size"])))} if "size" in roles else {}
        used = {roles.get(role) for role in ("trader", "time", "clock", "profit", "outcome_end")}
        rows.append(pd.DataFrame(part))
        features.append(pd.DataFrame(_further(table, used, ()), rows[-1].index))
    frame, inputs = _joined(rows).reset_index(drop=True), _joined(features).reset_index(drop=True)
    if inputs.empty:
        raise DataError(f"{describe(source)} has no features: no rows, or no column besides trader, time and profit.")
    if "trader" not in frame:
        frame.insert(0, "trader", pd.Categorical(pd.RangeIndex(1, len(frame) + 1).astype("str")))
    if frame["trader"].isna().any() or frame["time"].isna().nunique() > 1:
        raise DataError(f"{describe(source)}: some tables have a trader or a time column, and others do not.")
    decisions = Decisions(frame, inputs, issues=issues.frame())
    warn_once(decisions.issues, "decisions.issues")
    return decisions


def _tables(source: Source, options: dict[str, Any], issues: Issues) -> list[Table]:
    check_options(options, File)
    return list(read_tables(File(source, **options), logs.NAMES, issues))


def _roles(table: Table) -> dict[str, int]:
    """The columns that play the standard parts. `clock` and `open_clock` are times of day beside columns of days."""
    found = table.with_date().roles()
    renamed = table.options.columns or ()
    given = set(renamed.values() if isinstance(renamed, Mapping) else renamed)
    plain = ["trader", "size", "instrument", "side", "outcome_end", *["future_profit"] * ("profit" not in given)]
    roles = {role: found[role] for role in plain if role in found}
    if profits := sorted((role for role in logs.PROFITS if role in found), key=lambda role: role not in given):
        roles["profit"] = found[profits[0]]
    for pair in sorted(logs.CLOSES, key=given.isdisjoint):
        if moment := _moment_columns(table, *map(found.get, pair)):
            roles |= dict(zip(("time", "clock"), moment, strict=False))
            break
    opened = _moment_columns(table, *map(found.get, logs.OPENS))
    roles |= dict(zip(("open_time", "open_clock"), opened, strict=False))
    if "time" not in roles and len(spare := table.spare_dates(roles.values())) == 1 and not opened:
        roles["time"] = spare[0]
    if "size" in roles and table.kind(roles["size"]) == "word":
        del roles["size"]
    return roles


def _moment_columns(table: Table, time: int | None, day: int | None) -> tuple[int, ...]:
    """The column that has the day, and after it one with the time of day, if they are apart."""
    if time is None or table.kind(time) in ("empty", "word"):
        return () if day is None else (day,)
    if table.kind(time) == "clock" or (day is not None and table.clock_column(day) == time):
        return () if day is None else (day, time)
    return (time,)


def _timed(table: Table, roles: dict[str, int]) -> tuple[Table, np.ndarray]:
    """The rows that have a time, and their times."""
    # Left to itself, the reader would join a column called Time, which may belong to the opening.
    names = ["" if column != roles["time"] else name for column, name in enumerate(table.names)]
    if "clock" in roles:
        names[roles["clock"]] = f"time ({table.names[roles['clock']]})"
    kept, times = replace(table, names=names).dated(roles["time"])
    return replace(kept, names=table.names), _moments(table, times)


def _moments(table: Table, times: Times) -> np.ndarray:
    return times.local("UTC", table.options.timezone).tz_localize(None).to_numpy("M8[us]")[times.codes]


def _trades(table: Table, roles: dict[str, int], are_fills: bool) -> pd.DataFrame:
    """One table's trades or fills, indexed by file and row."""
    if "side" in roles:
        sides = table.symbols(roles["side"])
        moved = sides.isin([side for side in sides.categories if key(side) in logs.TRANSFERS])
        table.issues.add("deposit or withdrawal", "dropped", file=table.file, row=table.rows[moved])
        table = table.take(~moved)
    table, times = _timed(table, roles)
    traders = table.symbols(roles["trader"])
    profits = table.numbers(roles["profit"]) if "profit" in roles else np.full(len(times), np.nan)
    lacking = {"no trader": traders.isna()} | ({} if are_fills else {"no profit": np.isnan(profits)})
    columns: dict[str, Any] = {"trader": traders, "time": times, "profit": profits}
    used = {roles.get(role) for role in ("trader", "time", "clock", "profit", "size", "instrument", "open_time")}
    if "size" in roles:
        columns["size"] = np.abs(table.numbers(roles["size"]))
    if "instrument" in roles:
        columns["instrument"] = table.symbols(roles["instrument"])
    if "side" in roles and (side := _sides(table, roles["side"])) is not None:
        columns["side"], used = side, used | {roles["side"]}
    if "open_time" in roles:
        columns["open_time"] = _moments(table, table.times(roles["open_time"], clock=roles.get("open_clock")))
        early = columns["open_time"] > times
        table.issues.add("opened after its close", "open time set to missing", file=table.file, row=table.rows[early])
        columns["open_time"][early] = np.datetime64("NaT")
    if are_fills:
        columns |= Fills(table, roles).columns()
        used |= {roles.get("side")}
        # A row that states a profit is a trade, whatever else it lacks.
        lacking["not a fill"] = np.isnan(columns[PARTS[0]]) & (np.nan_to_num(columns["profit"]) == 0)
    for kind, rows in lacking.items():
        table.issues.add(kind, "dropped", file=table.file, row=table.rows[rows])
    places = pd.MultiIndex([[table.file], table.rows], [np.zeros(len(times), np.int8), np.arange(len(times))])
    trades = pd.DataFrame(columns | _further(table, used, STANDARD), places)
    return trades[~np.any(list(lacking.values()), axis=0)]


def _sides(table: Table, column: int) -> np.ndarray | None:
    """1 for long and -1 for short, or None where the column holds something else."""
    labels = table.symbols(column)
    spelled = {"1": 1.0, "+1": 1.0, "-1": -1.0}
    signs = [spelled.get(label, logs.SIDES.get(key(label), np.nan)) for label in labels.categories]
    sides = np.array([*signs, np.nan])[labels.codes]
    # Platforms disagree on what 0 and 1 mean.
    return sides if 2 * np.isfinite(sides).sum() >= labels.notna().sum() and "0" not in labels.categories else None


def _further(table: Table, used: set[int | None], taken: tuple[str, ...]) -> dict[str, Any]:
    """The other columns, as numbers or categories. Times, and labels that seldom repeat, describe no trader."""
    columns: dict[str, Any] = {}
    skipped = []
    for column, title in enumerate(table.names):
        if column in used or not title:
            continue
        name, kind, role = field_name(title), table.kind(column), role_of(title, table.vocabulary)
        while name in taken or name in columns:
            name += "_other"
        is_label = kind == "word" or role in ("trader", "instrument") or logs.IDENTIFIER.search(name)
        unique = is_label and len(distinct(table.columns[column])[1]) > max(_MOST_LABELS, len(table.rows) / 2)
        if kind in ("date", "clock") or (role or "").endswith(("time", "date")) or unique:
            skipped.append(title)
        elif not is_label:
            columns[name] = table.numbers(column)
        elif set((labels := table.symbols(column)).categories.str.lower()) <= {"true", "false"}:
            columns[name] = np.append(labels.categories.str.lower() == "true", np.nan)[labels.codes]
        else:
            columns[name] = labels
    if skipped:
        table.issues.add("text column", "skipped", listing(skipped, 20), file=table.file)
    return columns


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Tables one under the other. A column that is text in any of them is text."""
    if len(parts) == 1:
        return parts[0]
    labels = {name for part in parts for name in part.select_dtypes("category")}
    texts = [part.assign(**{name: as_labels(part[name]).astype("str") for name in labels & {*part}}) for part in parts]
    return pd.concat(texts).astype(dict.fromkeys(labels, "category"))


def as_labels(values: pd.Series) -> pd.Series:
    """A column as categories of text, where the number 7.0 is "7"."""
    labels = values.astype("category")
    if labels.cat.categories.dtype.kind != "f":
        return labels
    return labels.cat.rename_categories(labels.cat.categories.astype("str").str.removesuffix(".0"))
