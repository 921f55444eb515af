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
from quantgen.tables.headers import match

DAY_NAMES = "date tradedate tradingday tradingdate 日期 交易日"
_CLOCK_LIMIT = 240_000_000  # 24:00:00.000
_EPOCHS = 5e17, 5e18  # 1985 and 2128, in nanoseconds
_DAY = 86_400
_COMPACT = re.compile(r"(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d(\d{3})?")  # 20240109093000
_MOST_DAYS = 10_000  # a larger number is a date, such as 20240102 or a spreadsheet's 45293


def stamps(table: Table, position: int) -> tuple[np.ndarray, str]:
    """A column as nanoseconds, with NO_TIME for what is none, and the zone to show them in.

    Times of day, durations and counts since midnight are placed on the table's column of days.
    """
    zone, column, kind = table.options.timezone, table.columns[position], table.kind(position)
    if kind == "number" and _COMPACT.fullmatch(table.cell(position, 0)):
        return _placed(table.times(position), zone), zone or "UTC"
    days = _named_days(table, position) if kind in ("number", "clock") else []
    if kind == "number":
        return _numbers_on_days(table, days[0], position) if days else (_counted(table, position), zone or "UTC")
    stated = getattr(column.type, "tz", None)
    if kind == "clock" and (days := days or table.spare_dates([position])):
        table = _dated(table, days[0])
        zone = table.options.timezone
    elif kind == "clock" and not table.options.date_format:
        raise DataError(
            f"{table.file}: {table.names[position]!r} holds times of day such as {table.cell(position, 0)}, and no "
            "column has the day. Add one named date."
        )
    if (walled := _wall_times(table, position, days) if days or (zone and not stated) else None) is not None:
        wall, offset = walled
        rounded = _placed(Times(np.arange(len(wall)), wall.astype("M8[us]"), offset), zone)
        return _with_nanoseconds(rounded, wall.view(np.int64)), zone or "UTC"
    time = None if days or table.options.date_format else columns.exact_times(column)
    if time is None or (zone and not stated):
        rounded = _placed(table.times(days[0], clock=position) if days else table.times(position), zone)
        time = rounded if time is None else _with_nanoseconds(rounded, time)
    return time, zone or stated or "UTC"


def may_be_clock(table: Table, position: int) -> bool:
    """Whether a column holds times of day, or plain numbers that are small enough to spell them, as 93003500 does."""
    if table.kind(position) != "number" or pa.types.is_duration(table.columns[position].type):
        return table.kind(position) == "clock"
    return bool(np.nanmax(table.numbers(position)) < _CLOCK_LIMIT)


def _named_days(table: Table, clock: int) -> list[int]:
    """The columns of days, the best name first."""
    found = {column: match(name, {"day": DAY_NAMES}) for column, name in enumerate(table.names) if column != clock}
    ranks = {column: role[1] for column, role in found.items() if role and table.kind(column) in ("date", "number")}
    return sorted(ranks, key=ranks.__getitem__)


def _dated(table: Table, day: int) -> Table:
    """The table with plain dates as its days. Those that are merely numbered count from 1970-01-01."""
    cells, options = list(table.columns), table.options
    if (stated := getattr(cells[day].type, "tz", None)) and options.timezone in (None, stated):
        # Midnight's offset is not the whole day's when the clocks change.
        cells[day], options = pc.local_timestamp(cells[day]), replace(options, timezone=stated)
    elif table.kind(day) == "number" and np.nanmax(counts := table.numbers(day)) < _MOST_DAYS:
        cells[day] = pa.array(pd.to_datetime(counts, unit="D"))
    return replace(table, columns=cells, options=options)


def _counted(table: Table, position: int) -> np.ndarray:
    """Nanoseconds from durations, or from numbers whose unit is told from their size."""
    column = table.columns[position]
    whole = columns.exact_times(column) if not columns.is_text(column) or "." not in table.cell(position, 0) else None
    if whole is not None and pa.types.is_duration(column.type):
        return whole
    if whole is not None and (earliest := int(whole.min())) != NO_TIME:
        per_unit = _unit(float(earliest), default=1)
        return whole if per_unit == 1 else columns.in_nanoseconds(whole, per_unit)
    numbers = table.numbers(position)
    per_unit = _unit(np.nanmin(numbers, initial=np.inf), default=1 if whole is not None else 10**9)
    if whole is None or ((whole == NO_TIME) & np.isfinite(numbers)).any():
        # Rounded to what a float of that size can hold, so that 0.001 s is a millisecond.
        grain = 1000 if np.nanmax(np.abs(numbers), initial=0) * per_unit > 1e15 else 1
        return columns.in_nanoseconds(columns.scaled(numbers, per_unit / grain), grain)
    return columns.in_nanoseconds(whole, per_unit)


def _numbers_on_days(table: Table, day: int, clock: int) -> tuple[np.ndarray, str]:
    """`stamps` of numbers beside a column of days. Those whose size does not tell their meaning are refused."""
    if pa.types.is_duration(table.columns[clock].type):
        return _after_midnight(table, day, _counted(table, clock))
    numbers = table.numbers(clock)
    largest = np.nanmax(numbers)
    if 1 <= largest <= _DAY and (numbers % 1 > 0).any():
        return _after_midnight(table, day, columns.scaled(numbers, 1e9, NO_TIME))
    if largest < _CLOCK_LIMIT:
        return stamps_on_days(table, day, clock, seconds=False)
    if largest <= _DAY * 1e9 and np.nanmedian(numbers) >= _EPOCHS[1] / 1e6:  # too large for milliseconds since 1970
        return _after_midnight(table, day, columns.scaled(numbers, 1, NO_TIME))
    if (counted := _counted(table, clock)).max() < _EPOCHS[0]:
        raise DataError(
            f"{table.file}: {table.names[clock]!r} holds numbers such as {table.cell(clock, 0)}, whose unit cannot be "
            f"told. If they count from the midnight of {table.names[day]!r}, convert them with pd.to_timedelta."
        )
    return counted, table.options.timezone or "UTC"


def _after_midnight(table: Table, day: int, passed: np.ndarray) -> tuple[np.ndarray, str]:
    """`stamps` of each row's day and its nanoseconds on the clock since midnight."""
    table = _dated(table, day)
    days, zone = table.times(day), table.options.timezone
    wall = days.wall[days.codes].astype("M8[D]") + passed.view("m8[ns]").astype("m8[us]")
    rounded = _placed(Times(np.arange(len(wall)), wall, days.offset[days.codes]), zone)
    return _with_nanoseconds(rounded, passed), zone or "UTC"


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
    """`stamps` of days and times of day, which are spelled as on a clock or else count `seconds` from midnight."""
    if table.kind(clock) != "number" or pa.types.is_duration(table.columns[clock].type):
        return stamps(table, clock)
    numbers = table.numbers(clock)
    passed = numbers if seconds else _clock_seconds(numbers)
    if (wrong := (passed < 0) | (passed > _DAY) | (np.isnan(passed) & ~np.isnan(numbers))).any():
        row = wrong.argmax()
        raise DataError(
            f"{table.file}, row {table.rows[row]}: {table.names[clock]} is {table.cell(clock, row)}, which is no "
            f"{'count of seconds after midnight' if seconds else 'sure time of day, such as 93003 or 93003000'}. "
            "Convert it with pd.to_timedelta. In snapshots, a column that is named seconds also counts them."
        )
    return _after_midnight(table, day, columns.in_nanoseconds(columns.scaled(passed, 1e6), 1000))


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


def _with_nanoseconds(rounded: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Times that `_placed` cut to microseconds, with the digits that they lost."""
    return np.where(rounded == NO_TIME, rounded, rounded + exact % 1000)


def _unit(earliest: float, default: int) -> int:
    """Nanoseconds in the unit that puts a time between 1985 and 2128."""
    low, high = _EPOCHS
    return next((per_unit for per_unit in (1, 10**3, 10**6, 10**9) if low <= earliest * per_unit < high), default)
