"""Users' tables of series and covariates, as frames of times x series."""

from collections.abc import Hashable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from quantgen.errors import DataError, InputError, listing, suggestion, warn
from quantgen.tables import File, Table, read_tables
from quantgen.tables.dates import is_date, read_times
from quantgen.tables.headers import DATE, SYMBOL, TIME, match, role_of
from quantgen.tables.issues import ROUTINE, Issues

_VOCABULARY = {
    "time": f"{DATE} {TIME} ds quarter week t",
    "series": f"uniqueid seriesid itemid id item variable name {SYMBOL}",
    "value": "y target quantity",
}


class Layout(NamedTuple):
    """The columns of a table that hold times, series and values. None is to be found by name."""

    time: Hashable = None
    series: Any = None
    value: Hashable = None


def wide_frames(
    table: object, covariates: Mapping[str, Any] | None, layout: Layout
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Values and covariates as floats, sorted times x the same series. Covariates keep their own times."""
    values, found = _split(_as_frame(table, "The table"), layout, "The table")
    if not isinstance(covariates, Mapping | None):
        raise InputError("covariates= is a dict from names to tables of times x series, as in {'gdp': gdp}.")
    for name, given in (covariates or {}).items():
        found[str(name)] = _covariate(given, values, f"The covariate {name!r}")
    return values, found


def as_times(labels: pd.Index, what: str) -> pd.Index:
    """Dates or whole numbers."""
    if labels.hasnans:
        raise DataError(f"{what} has no time in row {labels.isna().argmax() + 1}. Fill it in, or drop the row.")
    if (periods := _periods(labels)) is not None:
        labels = periods.to_timestamp()
    if is_datetime64_any_dtype(labels):
        return pd.DatetimeIndex(labels).as_unit("us")
    texts = labels if is_numeric_dtype(labels) else labels.astype(str)
    numbers = np.asarray(pd.to_numeric(texts, errors="coerce"), float)
    if _whole(numbers):
        return pd.Index(numbers.astype(np.int64))
    times = None if is_numeric_dtype(labels) else read_times(pa.array(texts.tolist()), what)
    if times is None or times.unread.any():
        odd = labels[numbers != np.round(numbers)] if times is None else labels[times.unread]
        raise DataError(
            f"{what} needs dates or whole numbers as its times, not {listing(odd, 3)}. A row is a time and a column a "
            "series: transpose it, or name the column of times with time=."
        )
    return pd.DatetimeIndex(times.wall[times.codes])


def _periods(labels: pd.Index) -> pd.PeriodIndex | None:
    if labels.dtype.kind != "O" or isinstance(labels, pd.PeriodIndex):
        return labels if isinstance(labels, pd.PeriodIndex) else None
    texts = labels.astype(str)
    return pd.PeriodIndex(texts, freq="Q") if texts.str.fullmatch(r"\d{4}-?Q[1-4]").all() else None


def _as_frame(table: Any, what: str) -> pd.DataFrame:
    if isinstance(table, str | PathLike | File):
        table = _read(table if isinstance(table, File) else File(table))
    elif isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    elif isinstance(table, np.ndarray) and table.ndim in (1, 2):
        table = pd.DataFrame(table)
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{what} must be a DataFrame or a file, not {type(table).__name__}. From a Panel, take one field, as in "
            "panel['volume']."
        )
    if table.empty:
        raise DataError(f"{what} is empty.")
    table = table.set_axis(pd.Index([_label(name) for name in table.columns]), axis=1)
    if table.columns.has_duplicates:
        raise DataError(f"{what} has these columns twice: {listing(table.columns[table.columns.duplicated()])}.")
    return table


def _read(file: File) -> pd.DataFrame:
    def cells(table: Table, column: int) -> Any:
        if table.kind(column) == "date":
            times = table.times(column)
            return times.wall[times.codes]
        is_text = table.kind(column) in ("word", "clock") or role_of(table.names[column], _VOCABULARY) == "series"
        return np.asarray(table.symbols(column), object) if is_text else table.numbers(column)

    issues, frames = Issues(), []
    for table in read_tables(file, _VOCABULARY, issues):
        names = [name or ("time" if column == 0 else column) for column, name in enumerate(table.names)]
        frames.append(pd.DataFrame({k: cells(table, k) for k in range(len(names))}).set_axis(names, axis=1))
    if len(lost := issues.frame().loc[lambda found: ~found["kind"].isin(ROUTINE)]):
        first = lost.iloc[0]
        warn(f"{first['file']}, row {first['row']}: {first['kind']}, {first['action']} ({len(lost):,} in all).")
    return pd.concat(frames, ignore_index=True)


def _split(table: pd.DataFrame, layout: Layout, what: str) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    stacked = table.index.nlevels > 1
    if stacked or (table.index.name is not None and table.index.name not in table and layout.time is not None):
        table = table.reset_index()
    keys = list(layout.series) if isinstance(layout.series, tuple | list) else [layout.series]
    keys = [name for name in keys if name is not None]
    for name in (layout.time, layout.value, *keys):
        if not isinstance(name, Hashable):
            raise InputError(f"time= and value= each name one column, not {name!r}.")
        if name is not None and name not in table:
            names = [str(each) for each in table.columns]
            raise InputError(f"{what} has no column {name!r}.{suggestion(name, names)} It has: {listing(names, 12)}.")
    time = _time_column(table) if layout.time is None else layout.time
    if time is None and stacked:
        raise InputError(f"{what} has several levels of rows. Say which holds the times with time=.")
    if len(set(roles := [name for name in (time, layout.value, *keys) if name is not None])) < len(roles):
        raise InputError(f"Times, series and values each need a column of their own, and have {listing(roles)}.")
    times = as_times(table.index if time is None else pd.Index(table[time]), what)
    table = (table if time is None else table.drop(columns=[time])).set_axis(times)
    texts = [name for name in table if name != layout.value and _is_text(table[name])]
    counts_rows = time is None and times.dtype.kind == "i" and not times.has_duplicates
    if not keys:
        ids = _named(table, "series")[:1]
        is_long = times.has_duplicates or set(ids) & set(texts) or (counts_rows and (table[texts].nunique() > 1).any())
        keys = _telling(table, list(dict.fromkeys([*ids, *texts]))) if is_long else []
    if keys and counts_rows:
        raise InputError(f"{what} looks long, with series in {keys[0]!r}. Say which column has the times with time=.")
    if not keys and layout.value is None:
        _refuse_repeats(times, None, what)
        return _numbers(table.select_dtypes(exclude=["datetime", "datetimetz"]), what).sort_index(), {}
    return _unstacked(table, keys, [name for name in table if name not in (*keys, *texts)], layout.value, what)


def _unstacked(
    table: pd.DataFrame, keys: list[Hashable], numeric: list[Hashable], value: Hashable, what: str
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    if value is None:
        if not (candidates := numeric if len(numeric) == 1 else _named(table[numeric], "value")):
            raise InputError(f"{what} is long. Say which column to forecast with value=: {listing(numeric, 12)}.")
        value = candidates[0]
    codes, names = np.zeros(len(table), int), pd.Index([value])
    if keys:
        codes, distinct = pd.MultiIndex.from_frame(table[keys]).factorize()
        names = pd.Index([_label(each if len(each) > 1 else each[0]) for each in distinct])
    _refuse_repeats(table.index, names[codes], what)
    rows, times = table.index.factorize(sort=True)
    frames = {}
    for name, column in _numbers(table[numeric], what).items():
        cells = np.full((len(times), len(names)), np.nan)
        cells[rows, codes] = column
        frames[str(name)] = pd.DataFrame(cells, times, names)
    return frames.pop(str(value)), frames


def _covariate(given: object, values: pd.DataFrame, what: str) -> pd.DataFrame:
    if isinstance(given, pd.Series) and _is_by_series(given.index, values):
        given = pd.DataFrame([given] * len(values), values.index)  # a constant of each series
    table = _as_frame(given, what)
    frame, _ = _split(table, Layout(), what)
    if frame.index.dtype != values.index.dtype:
        raise DataError(f"{what} has times such as {frame.index[0]}, and the table such as {values.index[0]}.")
    if frame.index[0] > values.index[-1]:
        raise DataError(f"{what} starts at {frame.index[0]}, after the table ends.")
    frame = frame.set_axis(_completed(table, frame.index, values.index))
    if isinstance(given, pd.Series) and frame.shape[1] == 1:
        return pd.DataFrame(np.tile(frame.to_numpy(), values.shape[1]), frame.index, values.columns)
    if not frame.columns.isin(values.columns).any():
        raise DataError(f"{what} has none of the table's series. Pass one that all series share as a Series.")
    return frame.reindex(columns=values.columns)


def _is_by_series(labels: pd.Index, values: pd.DataFrame) -> bool:
    """Numbers may be times too. They are series if they are no time of the table, or exactly its series."""
    found = labels.isin(values.columns) if labels.nlevels == 1 else np.array([False])
    if labels.dtype.kind == "O":
        return bool(found.any())
    return bool(found.all()) and (len(labels) == values.shape[1] != len(values) or not labels.isin(values.index).any())


def _completed(table: pd.DataFrame, starts: pd.Index, rows: pd.Index) -> pd.Index:
    """A covariate's times. A period that spans several `rows` counts from its last day, or they would read ahead."""
    table = table.reset_index() if table.index.nlevels > 1 else table
    time = _time_column(table)
    periods = _periods(table.index if time is None else pd.Index(table[time]))
    if periods is None or not rows.to_period(periods.freq).has_duplicates:
        return starts
    return starts.to_period(periods.freq).end_time.normalize().as_unit("us")


def _time_column(table: pd.DataFrame) -> Hashable:
    if table.shape[1] == 1 or table.index.dtype.kind == "M" or isinstance(table.index, pd.PeriodIndex):
        return None
    if match(str(table.index.name), {"time": _VOCABULARY["time"]}):
        return None
    for name, column in table.items():
        first = str(column.iloc[0])
        if is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
            return name
        if not is_numeric_dtype(column) and _is_text(column) and is_date(first):
            return name
    for name in _named(table, "time"):
        column = table[name]
        # T and DAY are also tickers.
        if not is_numeric_dtype(column) or (_whole(column.dropna().to_numpy(float)) and name not in ("T", "DAY")):
            return name
    return None


def _named(table: pd.DataFrame, role: str) -> list[Hashable]:
    """The columns whose names spell a role, best first."""
    ranks = {name: found[1] for name in table if (found := match(str(name), {role: _VOCABULARY[role]}))}
    return sorted(ranks, key=ranks.__getitem__)


def _telling(table: pd.DataFrame, names: Sequence[Hashable]) -> list[Hashable]:
    """As many of these columns as it takes to tell apart the rows of one time."""
    for count in range(1, len(names)):
        if not pd.MultiIndex.from_arrays([table.index, *(table[name] for name in names[:count])]).has_duplicates:
            return list(names[:count])
    return list(names)


def _refuse_repeats(times: pd.Index, series: pd.Index | None, what: str) -> None:
    repeated = (times if series is None else pd.MultiIndex.from_arrays([times, series])).duplicated()
    if repeated.any():
        row = repeated.argmax()
        whose = "" if series is None else f" for {series[row]}"
        raise DataError(
            f"{what} has the time {times[row]} twice{whose}. Drop or sum the repeats, or name the columns that tell "
            "series apart with series=."
        )


def _numbers(table: pd.DataFrame, what: str) -> pd.DataFrame:
    numbers = table if all(map(is_numeric_dtype, table.dtypes)) else table.apply(pd.to_numeric, errors="coerce")
    cells = numbers.to_numpy(float, na_value=np.nan)
    if (lost := ~np.isfinite(cells) & table.notna().to_numpy()).any():
        row, column = np.argwhere(lost)[0]
        warn(
            f"{what} has {lost.sum():,} cells that are no finite number, such as {str(table.iat[row, column])[:40]!r} "
            f"for {table.columns[column]} at {table.index[row]}. They count as missing."
        )
    return pd.DataFrame(np.where(lost, np.nan, cells), table.index, table.columns)


def _is_text(column: pd.Series) -> bool:
    if is_numeric_dtype(column):
        return False
    sample = column.dropna().iloc[:200]
    return bool(pd.to_numeric(sample.astype(str), errors="coerce").isna().mean() > 0.5)


def _whole(numbers: np.ndarray) -> bool:
    return bool((np.isfinite(numbers) & (numbers == np.round(numbers))).all())


def _label(name: object) -> Hashable:
    if isinstance(name, tuple):
        return " / ".join(map(str, name))
    return name if isinstance(name, str | int | float | np.integer) and name == name else str(name)
