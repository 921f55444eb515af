"""Returns of a source or a target: checked, and cut so that neither knows the future."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.bar_ends import usual_spacing
from quantgen.data.markets import DateLike, Market, to_timestamp
from quantgen.data.panel import bars_per_year, describe_time
from quantgen.data.price_vetoes import refuse_suspects
from quantgen.errors import DataError, InputError, check_number, listing
from quantgen.models.domains import TooLittleDataError

Returns: TypeAlias = Panel | pd.DataFrame | pd.Series | np.ndarray
Sources: TypeAlias = Returns | Mapping[str, Returns]

FEWEST_BARS = 3
_STALE_BARS = 21
_LONGEST_WEEKEND = 4  # days
_DAY, _TICK = pd.Timedelta(days=1), pd.Timedelta(microseconds=1)


@dataclass(frozen=True, eq=False)
class History:
    """Simple returns, bars x symbols, with NaN where one is missing and no bar that lacks them all.

    Attributes:
        name: how messages refer to it, such as "the target".
        dates: naive days for daily and coarser bars, and None for a table without dates.
        named: whether the symbols are the user's own, and not column numbers.
    """

    name: str
    values: np.ndarray
    symbols: pd.Index
    dates: pd.DatetimeIndex | None
    named: bool = True
    intraday: bool = False
    zone: Any = None
    market: Market | None = None
    sectors: np.ndarray | None = None
    members: np.ndarray | None = None
    stated_periods: float | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def periods_per_year(self) -> float:
        """As stated, else from the spacing of these very bars, else 252."""
        if self.stated_periods is not None or self.dates is None:
            return self.stated_periods or 252.0
        return bars_per_year(self.dates.tz_localize(None).normalize(), self.market)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many returns each asset has."""
        return np.count_nonzero(~np.isnan(self.values), axis=0)

    @cached_property
    def varying(self) -> np.ndarray:
        """True for assets that have three returns or more, which are not all alike."""
        highest, lowest = (extreme.reduce(self.values, initial=np.nan) for extreme in (np.fmax, np.fmin))
        return (self.counts >= FEWEST_BARS) & (highest - lowest > 1e-12)

    @cached_property
    def usable(self) -> np.ndarray:
        """True for those of them that have at least half as many as the median asset."""
        counts = self.counts[self.counts > 0]
        return self.varying & (self.counts >= (np.median(counts) / 2 if len(counts) else 0))

    @cached_property
    def trading(self) -> np.ndarray:
        """True for assets that still trade, and are in the universe, at the end."""
        trading = ~np.isnan(self.values[-_STALE_BARS:]).all(axis=0)
        return trading if self.members is None else trading & self.members[-1]

    @property
    def holdable(self) -> np.ndarray:
        """True for assets that are both usable and trading."""
        return self.usable & self.trading

    @property
    def span(self) -> tuple[pd.Timestamp | None, pd.Timestamp | None]:
        """The first and last date."""
        return (None, None) if self.dates is None else (self.dates[0], self.dates[-1])

    def rows(self, start: int | None, stop: int | None) -> "History":
        """The bars at these positions."""
        cut = slice(start, stop)
        dates, members = (None if each is None else each[cut] for each in (self.dates, self.members))
        return replace(self, values=self.values[cut], dates=dates, members=members)

    def columns(self, chosen: np.ndarray) -> "History":
        """The assets at these positions."""
        sectors, members = (None if each is None else each[..., chosen] for each in (self.sectors, self.members))
        values, symbols = self.values[:, chosen], self.symbols[chosen]
        return replace(self, values=values, symbols=symbols, sectors=sectors, members=members)

    def bars_before(self, moment: DateLike) -> int:
        """How many bars are stamped before a moment. One without a zone is in local time."""
        stamp = to_timestamp(moment, "split")
        if self.dates is None:
            raise InputError(f"{self.name.capitalize()} has no dates to cut at {moment}. Give it a DatetimeIndex.")
        if stamp.tz is not None and self.zone is not None:
            stamp = stamp.tz_convert(self.zone)
        if stamp.tz is not None and self.dates.tz is not None:
            return int(np.count_nonzero(self.dates < stamp))
        stamp = stamp.tz_localize(None)
        return int(np.count_nonzero(self.dates.tz_localize(None) < (stamp if self.intraday else stamp.normalize())))

    def before(self, split: DateLike | None) -> "History":
        """The bars before the first test date."""
        return self if split is None else self.rows(0, self.bars_before(split)).enough(f" before {split}")

    def enough(self, when: str = "") -> "History":
        """Itself, unless it is too short to estimate anything from."""
        if len(self) < FEWEST_BARS:
            raise TooLittleDataError(
                f"There are too few bars of returns in {self.name}{when} ({len(self)} of {FEWEST_BARS})."
            )
        return self

    def known_to(self, target: "History", *, cautious: bool = False) -> "History":
        """The bars that were surely complete when the target's last one closed.

        Args:
            cautious: do not take two daily tables that name no market to close at the same time.
        """
        if self.dates is None or target.dates is None:
            return self
        last = target.dates[-1]
        if self.intraday and target.intraday:
            # A longer bar that is stamped with its start ends after the target's does.
            times, last = (self.dates, last) if self.dates.tz and last.tz else _wall(self.dates, last)
            times = times[times <= last]
            longer = max(usual_spacing(times.tz_localize(None)) - usual_spacing(target.dates.tz_localize(None)), 0)
            count = int(np.count_nonzero(times <= last - (longer * _DAY).round("s")))
        elif self.intraday:
            count = self.bars_before(_midnight(last, target.zone))
            if self.market is not None and _venue(self) == _venue(target):
                # Up to that day's close, less the length of a bar in case it is stamped with its start.
                length = usual_spacing(self.dates[: self.bars_before(last + _DAY)].tz_localize(None)[-200:]) * _DAY
                count = max(count, self.bars_before(self.market.hours(last)[1] - length.round("s") + _TICK))
        elif target.intraday:
            local = last.tz_convert(self.zone) if last.tz and self.zone else last
            count = self.bars_before(local.tz_localize(None))
        else:
            together = _venue(self) == _venue(target) and not (cautious and self.market is None)
            count = self.bars_before(last + _DAY if together else last)
        if (spacing := usual_spacing(self.dates[:count].tz_localize(None))) > _LONGEST_WEEKEND:
            # Weeks and months are often stamped with their start, too.
            longer = max(spacing - max(usual_spacing(target.dates.tz_localize(None)), 1), 0)
            if longer > _LONGEST_WEEKEND:
                count = min(count, self.bars_before(last.tz_localize(None) + (1 - math.ceil(longer)) * _DAY))
        return self.rows(0, count).enough(f" by the target's last training bar, {describe_time(last)}")


def as_history(data: Returns, name: str, periods_per_year: float | None = None) -> History:
    """Check a panel or a table of returns."""
    if periods_per_year is not None:
        check_number("periods_per_year", periods_per_year, above=0)
    history = _of_panel(data, name) if isinstance(data, Panel) else _of_table(data, name)
    return replace(history, stated_periods=periods_per_year)


def as_histories(data: Sources, role: str, periods_per_year: float | None = None) -> dict[str, History]:
    """One or a dict of them, by name. A lone one is named after its role."""
    if not isinstance(data, Mapping):
        return {role: as_history(data, f"the {role}", periods_per_year)}
    if not data:
        raise InputError(f"The dict of {role}s is empty.")
    return {name: as_history(each, f"the {role} {name!r}", periods_per_year) for name, each in data.items()}


def dated_sources(data: Sources | None) -> dict[str, History] | None:
    """Those of a rule, by name."""
    sources = None if data is None else as_histories(data, "source")
    if any(each.dates is None for each in (sources or {}).values()):
        raise InputError("source= needs dates, so that each decision sees only its past. Give it a DatetimeIndex.")
    return sources


def outline(sources: Mapping[str, History]) -> dict[str, str]:
    """What identifies each source in a strategy: not its last date, which moves on every day."""
    firsts = {name: f" from {each.span[0]:%Y-%m-%d}" if len(each) else "" for name, each in sources.items()}
    return {name: f"{listing(each.symbols, 3)}{firsts[name]}" for name, each in sources.items()}


def _of_panel(panel: Panel, name: str) -> History:
    refuse_suspects(panel, f"the returns of {name}")
    kept = ~np.isnan(panel.array("returns")).all(axis=1)
    return History(
        name,
        panel.array("returns")[kept],
        panel.symbols,
        panel.dates[kept],
        intraday=panel.dates.tz is not None or panel.days.has_duplicates,
        zone=panel.dates.tz or (panel.market and panel.market.timezone),
        market=panel.market,
        sectors=None if panel.sectors is None else panel.sectors.to_numpy(object),
        members=None if panel.universe is None else panel.universe.to_numpy()[kept],
        notes=panel.notes,
    )


def _of_table(data: object, name: str) -> History:
    if not isinstance(data, pd.DataFrame | pd.Series | np.ndarray) or data.ndim not in (1, 2):
        given = f"an array of shape {data.shape}" if isinstance(data, np.ndarray) else f"a {type(data).__name__}"
        raise InputError(
            f"Expected a Panel or a table of returns, dates x symbols, for {name}, and got {given}. "
            "qg.load reads files."
        )
    table = pd.DataFrame(data)
    symbols = pd.Index([str(symbol) for symbol in table.columns], name="symbol")
    if symbols.has_duplicates:
        raise DataError(f"These symbols appear twice in {name}: {listing(symbols[symbols.duplicated()])}.")
    dates = _dates(table.index, name)
    table = table if dates is None else table.set_axis(dates).sort_index()
    table = _numbers(table, name).dropna(how="all")
    _check_returns(table, name)
    history = History(name, table.to_numpy(), symbols, None, named=list(table.columns) != list(range(len(symbols))))
    if dates is None:
        return history
    days = table.index.tz_localize(None).normalize()
    intraday = days.has_duplicates
    return replace(history, dates=table.index if intraday else days, intraday=intraday, zone=dates.tz)


def _dates(index: pd.Index, name: str) -> pd.DatetimeIndex | None:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp(how="end").floor("s")
    if isinstance(index, pd.MultiIndex):
        raise DataError(f"The index of {name} has several levels. Give dates x symbols, as returns.unstack() does.")
    if index.dtype.kind in "iu" and len(index) and 18_000_101 <= index.min() <= index.max() <= 22_001_231:
        index = index.astype(str)  # dates such as 20200131
    if not len(index) or not isinstance(index[0], str | date):
        return None
    try:
        dates = pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601"))
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The index of {name} is not dates such as 2020-01-31. Parse it with pd.to_datetime."
        ) from error
    if dates.hasnans:
        raise DataError(f"Row {dates.isna().argmax()} of {name} has no date. Drop it.")
    if dates.has_duplicates:
        raise DataError(f"{describe_time(dates[dates.duplicated()][0])} appears twice in {name}. Keep one row.")
    return dates


def _numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    for symbol, kind in table.dtypes.items():
        if kind.kind not in "fiu" and pd.api.types.infer_dtype(table[symbol]) not in ("floating", "empty"):
            raise DataError(
                f"The column {symbol!r} of {name} holds {kind} values, not returns. Dates belong in the index."
            )
    return pd.DataFrame(table.to_numpy(np.float64, na_value=np.nan), table.index, table.columns)


def _check_returns(table: pd.DataFrame, name: str) -> None:
    values = table.to_numpy()
    if (impossible := np.isinf(values) | (values < -1)).any():
        row, column = np.argwhere(impossible)[0]
        when = table.index[row]
        raise DataError(
            f"{table.columns[column]} has a return of {values[row, column]:g} in {name}, at "
            f"{describe_time(when) if isinstance(when, pd.Timestamp) else f'row {when}'}. Give simple returns as "
            "fractions (0.01 is 1%), with NaN where one is missing."
        )
    positive = table.loc[:, ~(values < 0).any(axis=0)]
    # Small prices show by moving slowly. So do the returns of cash, which are smaller still, or stand beside others.
    slow = (positive.count() >= 20) & (positive.diff().std() < positive.std())
    prices = (positive.median() > 0.5) | (slow & ((positive.median() > 0.02) | (positive.shape == table.shape)))
    if prices.any():
        symbol = prices.idxmax()
        raise DataError(
            f"{symbol} in {name} looks like prices, not returns: it is never negative, and its median is "
            f"{table[symbol].median():.4g}. Pass prices.pct_change(), or a Panel."
        )


def _venue(history: History) -> str:
    return history.market.calendar if history.market else str(history.zone)


def _wall(times: pd.DatetimeIndex, moment: pd.Timestamp) -> tuple[pd.DatetimeIndex, pd.Timestamp]:
    return times.tz_localize(None), moment.tz_localize(None)


def _midnight(day: pd.Timestamp, zone: Any) -> pd.Timestamp:
    return day.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
