"""Columns of dates and times: typed, spelled out, compact, epoch or spreadsheet serial."""

import calendar
import functools
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.errors import DataError
from quantgen.tables.headers import key

_MONTH_NAMES = (
    "jan january januar janner janv janvier ene enero gen gennaio janeiro",
    "feb february februar fev fevr fevrier febrero febbraio fevereiro",
    "mar march marz maerz mrz mars marzo marco",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio maio",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august aout ago agosto",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember decembre dic diciembre dicembre dezembro",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|mo|di|mi|do|fr|sa|so|(mon|diens|donners|frei|sams|sonn)tag"
    r"|mittwoch|st|nd|rd|th|of|de|m|[年月日년월일]|日?(星期|周).|[火水木金土]"
)
_FORMATS = {"dmy": "%d{0}%m{0}{1}", "mdy": "%m{0}%d{0}{1}", "ymd": "{1}{0}%m{0}%d"}
_ANY_ORDER = "any"
_NAME_BETWEEN = re.compile(r"\d\W*[^\W\d_]{3,}\W*\d")  # 24-Mar-04
_HALF_DAY = r"[ -]?[AaPp]\.?[Mm]\.?"
_CLOCK = rf"[0-9]{{1,2}}(?::[0-9]{{2}}(?::[0-9]{{2}}(?:[.,:][0-9]+)?)?(?:{_HALF_DAY})?|{_HALF_DAY})"
_STAMP = (
    rf"^(?P<day>.*?)(?:(?:[T ,_]+| - )(?P<clock>{_CLOCK}|[0-9]{{6}})"
    r" ?(?P<zone>(?:UTC|GMT)? ?[-+][0-9]{1,2}(?::?[0-9]{2})?|[A-Z]{1,4}|Uhr|[A-Z][A-Za-z]+/[A-Za-z_/]+)?)?$"
)
# CST, IST and BST each name several zones, and so are left unread.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CDT": -5, "PST": -8, "PDT": -7, "CET": 1, "MEZ": 1}

_COMPACT = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
_SERIAL_ORIGIN = np.datetime64("1899-12-30", "us")
_NO_TIME = np.datetime64("NaT", "us")
_SAMPLE_STEP = 31


@functools.lru_cache(maxsize=1 << 14)  # a folder's files share their days
def readings(text: str) -> dict[str, date]:
    """Every day that the text can mean, by the order of its parts. A month or quarter means its last day."""
    if quarter := re.fullmatch(r"(\d{4})\W?Q([1-4])|Q([1-4])\W?(\d{4})", text, re.IGNORECASE):
        return _month_end(int(quarter[1] or quarter[4]), 3 * int(quarter[2] or quarter[3]))
    numbers = re.findall(r"[0-9]+", text)
    words = [word for word in map(key, re.findall(r"[^\W\d_]+", text)) if not _FILLER.fullmatch(word)]
    if len(words) > 1 or (words and words[0] not in _MONTHS):
        return {}
    sizes = [len(number) for number in numbers]
    if words:
        month = str(_MONTHS[words[0]])
        if sizes == [4]:
            return _month_end(int(numbers[0]), int(month))
        if len(numbers) != 2:
            return {}
        if max(sizes) == 2 and _NAME_BETWEEN.search(text):
            return _valid({"dmy": (numbers[1], month, numbers[0]), "ymd": (numbers[0], month, numbers[1])})
        day, year = reversed(numbers) if sizes[0] == 4 else numbers
        return _valid({_ANY_ORDER: (year, month, day)})
    if sizes == [8]:
        return _valid({_ANY_ORDER: (numbers[0][:4], numbers[0][4:6], numbers[0][6:])})
    if sorted(sizes) in ([1, 4], [2, 4]):
        month, year = sorted(numbers, key=len)
        return _month_end(int(year), int(month))
    if len(numbers) != 3:
        return {}
    first, second, third = numbers
    if sizes[0] == 4:
        return _valid({_ANY_ORDER: (first, second, third)})
    orders = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    return _valid(orders)


def read_days(texts: Sequence[str], where: str) -> list[date | None]:
    """Read a column's distinct days under the one order that fits them, or raise if they do not settle it."""
    options = [readings(text) for text in texts]
    open_texts = {text: found for text, found in zip(texts, options, strict=True) if found and _ANY_ORDER not in found}
    order = _settle_order(open_texts, where) if open_texts else _ANY_ORDER
    return [found.get(_ANY_ORDER) or found.get(order) for found in options]


def read_formatted(text: str, date_format: str) -> datetime | None:
    """Read one cell under the user's format, or None."""
    try:
        moment = datetime.strptime(text, date_format)
    except (ValueError, re.error):
        return None
    if re.search("%[djxc]", date_format):
        return moment
    month = moment.month if re.search("%[mbB]", date_format) else 12
    return moment.replace(month=month, day=calendar.monthrange(moment.year, month)[1])


def _settle_order(options: dict[str, dict[str, date]], where: str) -> str:
    fitting = {
        order: [found[order] for found in options.values()]
        for order in _FORMATS
        if all(order in found for found in options.values())
    }
    if not fitting:
        examples = [next((text for text in options if order not in options[text]), "") for order in ("mdy", "dmy")]
        raise DataError(
            f"{where} mixes orders of day and month, as in {examples[0]!r} and {examples[1]!r}. Mend the file, or "
            "pass date_format= to keep the rows that follow one order."
        )
    example = next((text for text, found in options.items() if len(set(found.values())) > 1), next(iter(options)))
    if "dmy" in fitting and re.search(r"\d\. ?\d+\.", example):  # nobody puts the month first between points
        fitting.pop("mdy", None)
    named = bool(_NAME_BETWEEN.search(example))
    if list(fitting) == ["ymd"]:
        spread = _span(fitting["ymd"])
        for order in ("dmy", "mdy"):  # one impossible day, as in 31/02/24, must not turn all the others round
            days = [found[order] for found in options.values() if order in found]
            if len(days) >= 0.8 * len(options) and 2 * _span(days) < spread:
                fitting.pop("ymd", None)
                fitting[order] = days
    elif "ymd" in fitting:
        rivals = [days for order, days in fitting.items() if order != "ymd"]
        year_first = _has_year_first(fitting["ymd"], min(rivals, key=_span), named=named)
        if year_first:
            return "ymd"
        if year_first is not None:
            del fitting["ymd"]
    if len({tuple(days) for days in fitting.values()}) == 1:
        return next(iter(fitting))
    example = next((text for text, found in options.items() if len(set(map(found.get, fitting))) > 1), example)
    mark = re.split(r"[^\W\d_]{3,}", re.findall(r"\d(\D+)\d", example)[0])[0]
    formats = [_FORMATS[order].format(mark, "%Y" if re.search(r"\d{4}", example) else "%y") for order in fitting]
    meanings = " or ".join(str(options[example].get(order, "no day")) for order in fitting)
    choices = " or ".join(f"date_format={each.replace('%m', '%b') if named else each!r}" for each in formats)
    raise DataError(f"{where} is ambiguous: {example!r} could be {meanings}, and no row settles it. Pass {choices}.")


def _has_year_first(days: list[date], rival: list[date], *, named: bool) -> bool | None:
    """Whether a two-digit year comes first, given the days as read with it first and last. None if they do not tell.

    Taking the day for the year scatters neighbouring rows over decades. But the ends of years, or dividends paid on
    the 15th, are packed together by the same mistake, so a short span alone is not enough.
    """
    early, rival_early = min(days).year < 1970, min(rival).year < 1970  # the 28th to the 31st, taken for years
    month_starts = all(day.day == 1 for day in days) and _in_order(days) and not _in_order(rival)
    if len(days) > 2 and (month_starts or (rival_early and not early and _span(days) > 31 and _in_order(days))):
        return True
    if _span(rival) <= 2 * _span(days):
        # Beside a month's name the day comes first, as spreadsheets write it, unless the rows say otherwise.
        return False if named or _span(days) > 2 * _span(rival) else None
    if (_in_order(rival) and not _in_order(days)) or (early and not rival_early):
        return False
    if rival_early:
        return True
    if len({(day.day, day.month) for day in rival}) == 1:  # a few days of one month, or one day of a few years
        daily = all(day.weekday() < 5 for day in days) and _span(days) < 2 * len(days) + 2
        return True if daily and rival[0].day > 1 else None
    if _span(days) <= 7 * len(days) and any(day.day > 1 for day in rival):
        return True
    return False if named and days[0].year != days[-1].year else None


def _span(days: list[date]) -> int:
    return (max(days) - min(days)).days


def _in_order(days: list[date]) -> bool:
    return sorted(days) in (days, days[::-1])


def _valid(orders: dict[str, tuple[str, str, str]]) -> dict[str, date]:
    days = {}
    for order, (year, month, day) in orders.items():
        if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
            number = int(year)
            if len(year) == 2:
                number += 2000 if 2000 + number <= date.today().year + 1 else 1900
            if _plausible(number, int(month)) and 1 <= int(day) <= calendar.monthrange(number, int(month))[1]:
                days[order] = date(number, int(month), int(day))
    return days


def _month_end(year: int, month: int) -> dict[str, date]:
    return {_ANY_ORDER: date(year, month, calendar.monthrange(year, month)[1])} if _plausible(year, month) else {}


def _plausible(year: int, month: int) -> bool:
    return 1700 <= year <= 2200 and 1 <= month <= 12


_ZONE_HOURS |= {"CEST": 2, "MESZ": 2, "JST": 9, "KST": 9, "HKT": 8, "SGT": 8, "AEST": 10, "AEDT": 11}


@dataclass(frozen=True)
class Times:
    """A column of times, as its distinct stamps and each row's position among them.

    Attributes:
        codes: for each row, its stamp.
        wall: for each stamp, what the clock showed, in microseconds; NaT where it is empty or unreadable.
        offset: for each stamp, seconds east of UTC; NaN where the source does not say.
        zone: the zone of a typed column.
        assumption: what had to be assumed in order to read them, if anything.
    """

    codes: np.ndarray
    wall: np.ndarray
    offset: np.ndarray
    zone: tzinfo | None = None
    assumption: str = ""

    @property
    def unread(self) -> np.ndarray:
        """True for each row without a time."""
        blank = np.isnat(self.wall)
        return blank[self.codes] if blank.any() else np.zeros(len(self.codes), bool)

    def take(self, keep: np.ndarray) -> "Times":
        """The rows where `keep` is true, with only their stamps."""
        used, codes = np.unique(self.codes[keep], return_inverse=True)
        return replace(self, codes=codes.astype(np.int32), wall=self.wall[used], offset=self.offset[used])

    def local(self, zone: Any, assumed: Any = None) -> pd.DatetimeIndex:
        """The stamps in `zone`. Those without an offset are taken to be in `assumed`, by default that same zone."""
        stated = ~np.isnan(self.offset)
        utc = self.wall - np.nan_to_num(self.offset).astype("timedelta64[s]")
        naive = pd.DatetimeIndex(self.wall[~stated])
        placed = naive.tz_localize(assumed or zone, ambiguous="NaT", nonexistent="NaT")
        if (lost := placed.isna() & naive.notna()).any():
            raise DataError(
                f"The time {naive[lost][0]} is skipped or repeated in {assumed or zone} when the clocks change. "
                "Pass the zone that the file uses, as in timezone='UTC'."
            )
        utc[~stated] = placed.tz_convert(None).to_numpy()
        return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone)


def is_date(text: str) -> bool:
    """Whether one cell spells a date. Bare numbers are for the caller to rule out first."""
    parts = re.match(_STAMP, unicodedata.normalize("NFKC", text)) if len(text) < 60 else None
    return bool(parts and readings(parts["day"]))


def is_clock(text: str) -> bool:
    """Whether one cell is a time of day."""
    return bool(re.fullmatch(_CLOCK, text))


def distinct(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct values, and those values; null is one of them."""
    if pa.types.is_dictionary(cells.type):
        indices, used = cells.indices.cast(pa.int32()), np.zeros(len(cells.dictionary) + 1, bool)
        positions = (indices.fill_null(len(cells.dictionary)) if indices.null_count else indices).to_numpy()
        used[positions[::_SAMPLE_STEP]] = True
        if indices.null_count or not used[:-1].all():  # in a long column, a sample mostly shows every value
            used[positions] = True
        values = pa.concat_arrays([cells.dictionary, pa.nulls(1, cells.dictionary.type)]).filter(used)
        return positions if used[:-1].all() else (np.cumsum(used, dtype=np.int32) - 1)[positions], values
    encoded = pc.dictionary_encode(cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells, "encode")
    return encoded.indices.to_numpy(), encoded.dictionary


def read_times(cells: pa.Array, where: str, date_format: str | None = None) -> Times:
    """Read a column of times. `where` names the column in an error."""
    codes, values = distinct(cells)
    naive = np.full(len(values), np.nan)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        stamps = pd.DatetimeIndex(values.to_pandas(date_as_object=False)).as_unit("us")
        wall = stamps.tz_localize(None).to_numpy()
        offset = naive if stamps.tz is None else (wall - stamps.tz_convert(None).to_numpy()) / np.timedelta64(1, "s")
        return Times(codes, wall, offset, stamps.tz)
    if pa.types.is_floating(values.type):
        values = pa.array([None if value is None else f"{value:.6f}" for value in values.to_pylist()], pa.string())
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(values.cast(pa.string()).fill_null(""), "NFKC"))
    text = pc.replace_substring_regex(text, r"^([0-9]+)\.0+$", r"\1")
    numeric = pc.match_substring_regex(text, r"^-?[0-9]+(\.[0-9]+)?$").to_numpy(zero_copy_only=False)
    if date_format is None and numeric.any() and numeric[codes].mean() >= 0.5:
        return _from_numbers(codes, pd.Series(text.to_pandas()).where(numeric))
    if date_format is not None:
        moments = [read_formatted(cell, date_format) for cell in text.to_pylist()]
        spelled = _from_text(codes, text, lambda days: [read_formatted(day, date_format) for day in days])
        for position, moment in enumerate(moments):
            if moment is not None:
                shift = moment.utcoffset()
                spelled.wall[position] = moment.replace(tzinfo=None)
                spelled.offset[position] = np.nan if shift is None else shift.total_seconds()
        return spelled
    with suppress(ValueError):  # the usual case, without a Python call for each day
        wall = text.cast(pa.timestamp("us")).to_numpy()
        if wall.min() >= np.datetime64("1700") and wall.max() < np.datetime64("2201"):
            return Times(codes, wall, naive)
    return _from_text(codes, text, lambda days: read_days(days, where))


def with_clock(days: Times, cells: pa.Array) -> Times:
    """Add a column of times of day, written 09:30, 0930 or 93000, to a column of days. An empty one is midnight."""
    clock_codes, values = distinct(cells)
    texts = [(text or "").strip() for text in values.cast(pa.string()).to_pylist()]
    width = 4 if max(map(len, filter(str.isdecimal, texts)), default=0) <= 4 else 6
    clocks = _clocks([text.zfill(width).ljust(6, "0") if text.isdecimal() else text for text in texts])
    codes, pairs = pd.factorize(days.codes.astype(np.int64) * len(texts) + clock_codes)
    day, clock = np.divmod(pairs, len(texts))
    midnight = days.wall.astype("datetime64[D]")
    wall = np.where(np.array([bool(text) for text in texts])[clock], midnight[day] + clocks[clock], days.wall[day])
    return replace(days, codes=codes, wall=wall, offset=days.offset[day])


def _from_text(codes: np.ndarray, text: pa.Array, read: Callable[[list[str]], list[Any]]) -> Times:
    parts = pc.extract_regex(text, _STAMP)

    def each(name: str, convert: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        positions, values = distinct(pc.struct_field(parts, name).fill_null(""))
        return convert(values.to_pylist())[positions]

    wall = each("day", lambda days: np.array(read(days), "datetime64[us]")) + each("clock", _clocks)
    offset = each("zone", lambda zones: np.array([_offset(zone) for zone in zones], float))
    positions, zones = distinct(pc.struct_field(parts, "zone").fill_null(""))
    for position, zone in enumerate(zones.to_pylist()):
        if "/" in zone:  # US/Eastern, whose offset goes by the date
            there = pd.DatetimeIndex(wall[positions == position])
            with suppress(KeyError, ValueError, OSError):
                utc = there.tz_localize(ZoneInfo(zone), ambiguous="NaT", nonexistent="NaT").tz_convert(None)
                offset[positions == position] = (there - utc).total_seconds().fillna(np.inf)
    return Times(codes, np.where(np.isinf(offset), _NO_TIME, wall), np.where(np.isinf(offset), np.nan, offset))


def _clocks(texts: list[str]) -> np.ndarray:
    return np.array([_microseconds(text) for text in texts], "timedelta64[us]")


def _microseconds(clock: str) -> int | None:
    if not clock:
        return 0
    parts = re.fullmatch(r"(\d\d?)(?::?(\d\d)(?::?(\d\d)(?:[.,:](\d+))?)?)?[ -]?(?:([ap])\.?m\.?)?", clock.lower())
    if parts is None:
        return None
    hour, minute, second = (int(part or 0) for part in parts.groups()[:3])
    if parts[5]:
        hour = hour % 12 + 12 * (parts[5] == "p")
    seconds = 3600 * hour + 60 * minute + second
    valid = seconds <= 86400 and minute < 60 and second < 60
    return 10**6 * seconds + int((parts[4] or "").ljust(6, "0")[:6]) if valid else None


def _offset(zone: str) -> float:
    """Seconds east of UTC: NaN where no zone is given, and infinity for one that is not known."""
    if zone in ("", "Uhr"):
        return np.nan
    if parts := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone):
        return int(f"{parts[1]}1") * (3600 * int(parts[2]) + 60 * int(parts[3] or 0))
    return 3600 * _ZONE_HOURS.get(zone, np.inf)


def _from_numbers(codes: np.ndarray, text: pd.Series) -> Times:
    naive = np.full(len(text), np.nan)
    numbers = text.astype(float).to_numpy()
    digits = int(text.str.replace(r"^-|\..*", "", regex=True).str.len().mode()[0])
    # Seconds within three years of 1970 have eight digits or fewer, and are told by falling on whole minutes.
    known = numbers[~np.isnan(numbers)]
    if digits < 9 and np.abs(known).max() > 1e6 and not (known % 60).any() and (len(known) > 2 or known.min() < 0):
        digits = 9
    if digits in _COMPACT and not (known < 0).all():
        stamps = pd.to_datetime(text.where(text.str.len() == digits), format=_COMPACT[digits], errors="coerce")
        stamps = stamps.where(stamps.dt.year.between(1700, 2200))
        # Eight digits are never anything else, so there a stray cell spoils only its own row.
        if digits == 8 or stamps.count() == text.count():
            ends = {4: pd.offsets.YearEnd(0), 6: pd.offsets.MonthEnd(0)}
            return Times(codes, (stamps + ends[digits] if digits in ends else stamps).to_numpy("datetime64[us]"), naive)
    if digits == 5:
        seconds = np.round(np.where((numbers >= 1e4) & (numbers < 8e4), numbers, np.nan) * 86400)
        wall = _SERIAL_ORIGIN + seconds.astype("timedelta64[s]")
        return Times(codes, wall, naive, assumption="numbers read as spreadsheet days since 1899-12-30")
    # Each cell by its own size, since Binance went from milliseconds to microseconds in 2025.
    size = np.abs(numbers)
    per_unit = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    # From 1966 to 1973, milliseconds are no larger than today's seconds, and so too large for the unit above.
    early = per_unit[size * per_unit >= 7e15]
    if len(early) > 1:
        per_unit = np.full(len(size), np.median(early) / 1e3)
    micros = np.round(np.where((digits >= 9) & (size * per_unit < 7e15), numbers * per_unit, np.nan))
    return Times(codes, np.datetime64(0, "us") + micros.astype("timedelta64[us]"), np.zeros(len(text)))
