"""The times of a user's own table, to the nanosecond."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.book.feeds import columns
from quantgen.book.feeds.columns import NO_TIME
from quantgen.errors import DataError
from quantgen.tables import Table
from quantgen.tables.dates import Times

_DAY = 86_400
_COMPACT = re.compile(r"(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d(\d{3})?")  # 20240109093000
_MOST_DAYS = 10_000  # a larger number is a date, such as 20240102 or a spreadsheet's 45293


def stamps(table: Table, position: int) -> tuple[np.ndarray, str]:
    """A column as nanoseconds, with NO_TIME for what is none, and the zone to show them in."""
    zone, column = table.options.timezone, table.columns[position]
    if table.kind(position) == "number" and _COMPACT.fullmatch(table.cell(position, 0)):
        return _placed(table.times(position), zone), zone or "UTC"
    if table.kind(position) == "number":
        whole = (
            columns.exact_times(column) if not columns.is_text(column) or "." not in table.cell(position, 0) else None
        )
        if whole is not None and (earliest := int(whole.min())) != NO_TIME:
            per_unit = _unit(float(earliest), default=1)
            return whole if per_unit == 1 else columns.in_nanoseconds(whole, per_unit), zone or "UTC"
        numbers = table.numbers(position)
        per_unit = _unit(np.nanmin(numbers, initial=np.inf), default=1 if whole is not None else 10**9)
        if whole is None or ((whole == NO_TIME) & np.isfinite(numbers)).any():
            # Rounded to what a float of that size can hold, so that 0.001 s is a millisecond.
            grain = 1000 if np.nanmax(np.abs(numbers), initial=0) * per_unit > 1e15 else 1
            return columns.in_nanoseconds(columns.scaled(numbers, per_unit / grain), grain), zone or "UTC"
        return columns.in_nanoseconds(whole, per_unit), zone or "UTC"
    stated = getattr(column.type, "tz", None)
    days = table.spare_dates([position]) if table.kind(position) == "clock" else []
    if (walled := _wall_times(table, position, days) if days or (zone and not stated) else None) is not None:
        wall, offset = walled
        rounded = _placed(Times(np.arange(len(wall)), wall.astype("M8[us]"), offset), zone)
        return np.where(rounded == NO_TIME, rounded, rounded + wall.view(np.int64) % 1000), zone or "UTC"
    time = None if days or table.options.date_format else columns.exact_times(column)
    if time is None or (zone and not stated):
        rounded = _placed(table.times(days[0], clock=position) if days else table.times(position), zone)
        time = rounded if time is None else np.where(rounded == NO_TIME, rounded, rounded + time % 1000)
    return time, zone or stated or "UTC"


def _wall_times(table: Table, position: int, days: list[int]) -> tuple[np.ndarray, np.ndarray] | None:
    """Times without a zone as datetime64[ns], and their offsets as in `Times`. None unless all are typed or ISO.

    The table reader goes over each distinct time, and in a feed nearly all are.
    """
    cells, column = list(table.columns), table.columns[position]
    if column.null_count or (table.options.date_format and not days):
        return None
    try:
        if days:
            column = pc.binary_join_element_wise("1970-01-01", column.cast(pa.string()), " ")
        column[:1].cast(pa.timestamp("ns"))  # fails faster
        wall = column.cast(pa.timestamp("ns")).to_numpy()
    except pa.ArrowException:
        return None
    if not days:
        cells[position] = cells[position][:1]
        return wall, np.repeat(replace(table, columns=cells).times(position).offset, len(wall))
    cells[position] = pa.DictionaryArray.from_arrays(np.zeros(len(wall), np.int8), ["00:00"])
    midnights = replace(table, columns=cells).times(days[0], clock=position)
    starts = columns.in_nanoseconds(midnights.wall.view(np.int64), 1000).view("M8[ns]")
    return starts[midnights.codes] + wall.view("m8[ns]"), midnights.offset[midnights.codes]


def stamps_on_days(table: Table, day: int, clock: int, *, seconds: bool) -> tuple[np.ndarray, str]:
    """The same from days and times of day, which are spelled as on a clock or else count `seconds` from midnight.

    Days that are merely numbered count from 1970-01-01.
    """
    zone, cells = table.options.timezone, list(table.columns)
    if table.kind(day) == "number" and np.nanmax(counts := table.numbers(day)) < _MOST_DAYS:
        cells[day] = pa.array(pd.to_datetime(counts, unit="D"))
    if table.kind(clock) == "number":
        passed = table.numbers(clock) if seconds else _clock_seconds(table.numbers(clock))
        if (wrong := (passed < 0) | (passed > _DAY) | (np.isnan(passed) & ~np.isnan(table.numbers(clock)))).any():
            row = wrong.argmax()
            raise DataError(
                f"{table.file}, row {table.rows[row]}: {table.names[clock]} is {table.cell(clock, row)}, which is no "
                f"{'count of seconds after midnight' if seconds else 'sure time of day, such as 93003 or 93003000'}. "
                "A column that is named seconds counts them, and one named time is read as on a clock."
            )
        days = replace(table, columns=cells).times(day)
        wall = days.wall[days.codes].astype("M8[D]") + np.rint(passed * 1e6).astype("m8[us]")
        times = Times(np.arange(len(wall)), wall, days.offset[days.codes])
    else:
        times = replace(table, columns=cells).times(day, clock=clock)
    return _placed(times, zone), zone or "UTC"


def _clock_seconds(numbers: np.ndarray) -> np.ndarray:
    """Seconds after midnight from 930, 93003, 93003500 or a spreadsheet's 0.396. NaN for any that is in doubt."""
    largest = np.nanmax(numbers)
    if largest < 1:
        return np.round(numbers * _DAY, 1)
    numbers = numbers * (100 if largest < 2400 else 1 if largest < 240_000 else 1e-3)
    hours, rest = np.divmod(numbers, 10_000)
    minutes, seconds = np.divmod(rest, 100)
    # A count of seconds would betray itself by passing 59, unless it ends before it can.
    may_count = largest >= 2400 and np.nanmax(numbers) < _DAY and np.nanmax(numbers) - np.nanmin(numbers) < 60
    return np.where((minutes < 60) & (seconds < 60) & (not may_count), 3_600 * hours + 60 * minutes + seconds, np.nan)


def _placed(times: Times, zone: str | None) -> np.ndarray:
    return columns.in_nanoseconds(times.local(zone or "UTC").as_unit("us").asi8[times.codes], 1000)


def _unit(earliest: float, default: int) -> int:
    """Nanoseconds in the unit that puts a time between 1985 and 2128."""
    return next((per_unit for per_unit in (1, 10**3, 10**6, 10**9) if 5e17 <= earliest * per_unit < 5e18), default)
