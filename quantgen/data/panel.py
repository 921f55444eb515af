"""The Panel: aligned, immutable fields of dates x symbols."""

import copy
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.core.scalars import gap_returns
from quantgen.data.bar_ends import BarEnds, bar_ends, usual_spacing
from quantgen.data.exchanges import exchanges_of, market_of
from quantgen.data.funding import FUNDING_TYPES, payment_bars
from quantgen.data.ingest.records import carried_forward
from quantgen.data.ingest.terms import FUTURE, Terms, stated_terms, stock_terms
from quantgen.data.markets import DateLike, Market, as_market, to_timestamp
from quantgen.data.references import reference_records, references_at
from quantgen.data.resampling import RULES, coarser_dates, coarser_fields
from quantgen.errors import DataError, InputError, check_choice, listing, suggestion
from quantgen.tables import Source
from quantgen.tables.issues import Issues

# A field that is worked out for bars, given by their last moments, and symbols when it is first used.
Computed = Callable[[pd.DatetimeIndex, pd.Index], np.ndarray]

_DELISTING_TYPES = {"date": "datetime64[us]", "symbol": "str", "return": "float64"}
ROLL_SIDES = {"from_contract": "str", "to_contract": "str", "from_price": "float64", "to_price": "float64"}
_WEEKDAYS_A_YEAR = 365.25 * 5 / 7
_DERIVED = ("raw_close", "returns")


class Records(NamedTuple):
    """What a panel keeps as it was recorded, later dates included. So it is no attribute that a signal might read."""

    actions: pd.DataFrame | None = None  # the daily job needs tomorrow's splits
    listings: pd.DataFrame | None = None  # date and symbol, where a ticker's prices start afresh
    series: pd.DataFrame | None = None  # the references on their own dates, where those are not the panel's
    classes: pd.DataFrame | None = None  # the table of sectors, where it is dated or has other classifications
    rolls: pd.DataFrame | None = None  # with those to come, whose date is NaT
    contracts: pd.DataFrame | None = None  # as `futures.Held` has them
    funding: pd.DataFrame | None = None
    applied: pd.DataFrame | None = None  # actions that the prices held before they were loaded


class Panel:
    """Bars of many symbols on one time axis. Usually made by `qg.load`.

    `panel["close"]` is a DataFrame of dates x symbols. `open`, `high`, `low` and `close` are adjusted where the source
    allows it, `raw_close` is the close as traded, `returns` is the change in `close`, and `volume` is in shares.

    Args:
        fields: DataFrames with the same sorted dates and the same symbols. Only "close" is required.
        market: calendar and trading rules. By default the one that the symbols name, as 600519.SH does. With "none",
            or symbols that name none, there are no lots, limits or bans on shorts.
        currency: the account's currency, such as "GBP", and that of every symbol that has no other.
        instruments, fx: as for `qg.load`, which alone takes rolls and funding.
        stamped: "start" or "end": which of a bar's two its date is. By default the dates tell.
        sectors: sector by symbol.
        universe: True where a symbol is a member, dates x symbols. It masks scores, never a symbol's own history.
        references: dates x names of series that signals may read and that are never traded. On other dates
            than the panel's, each value counts from the end of its own bar.
        delistings: columns date, symbol and return (on the last price, paid in cash on that date).
        issues: what was found or changed while loading.
        notes: caveats that every summary and report of this data repeats.
        rescaled: whether a vendor may have rescaled earlier prices for later splits and dividends.

    Attributes:
        arrays: the fields that it holds, by name.
        computed: the fields that it works out at their first use, as functions of last moments and symbols.
        memo: where the library keeps what it has derived from this panel. Do not change any of the three.
    """

    def __init__(
        self,
        fields: Mapping[str, pd.DataFrame],
        *,
        market: Market | str | None = None,
        currency: str | None = None,
        instruments: "Source | None" = None,
        fx: "Source | None" = None,
        stamped: str | None = None,
        sectors: pd.Series | Mapping[str, str] | None = None,
        universe: pd.DataFrame | None = None,
        references: pd.DataFrame | None = None,
        delistings: pd.DataFrame | None = None,
        issues: pd.DataFrame | None = None,
        notes: Iterable[str] = (),
        rescaled: bool = False,
    ) -> None:
        if "close" not in fields:
            raise DataError(f"A panel needs a 'close' field, and got only: {listing(fields) or 'nothing'}.")
        close = fields["close"]
        self._dates, self._symbols = _axes(close)
        known = any(each is not None for each in (currency, instruments, fx))
        self._market = market_of(self._symbols, currency_known=known) if market is None else as_market(market)
        if stamped is not None:
            check_choice("stamped", stamped, ("start", "end"))
        self._ends = bar_ends(self._dates, self._market, stamped)  # of all these dates, also in a cut
        self._unresampled: tuple[str, ...] = ()
        self.arrays = {name: _aligned(name, frame, close, np.float64) for name, frame in fields.items()}
        self.computed: dict[str, Computed] = {}
        self._members = None if universe is None else _aligned("universe", universe.fillna(False), close, np.bool_)
        self._sectors = None if sectors is None else pd.Series(sectors, name="sector").reindex(self._symbols)
        series = None
        if references is not None and references.size and not references.index.equals(self._dates):
            series = reference_records(references.sort_index())
            references = references_at(series, self._ends, Issues()).reindex(columns=references.columns)
        self._references = (pd.DataFrame() if references is None else references.astype(float)).reindex(self._dates)
        self._delistings = _delisting_table(delistings)
        self._terms, found = Terms(currency=currency), Issues()
        if instruments is not None or fx is not None:
            self._terms = stated_terms(instruments, fx, currency, self._symbols, self._ends, found)
        self._issues = found.frame() if issues is None else pd.concat([issues, found.frame()], ignore_index=True)
        self._notes = tuple(notes)
        self._rescaled = bool(rescaled)
        self._records = Records(series=series)
        self.memo: dict[str, Any] = {}

    @property
    def dates(self) -> pd.DatetimeIndex:
        """Naive trading dates for daily and coarser bars; zone-aware times for intraday ones."""
        return self._dates

    @property
    def ends(self) -> pd.DatetimeIndex:
        """When each bar is over: a time for intraday bars, and else its last trading day."""
        return self._own(self._ends.earliest).rename("end")

    @property
    def stamped(self) -> str | None:
        """Whether `dates` name each bar's "start" or its "end". None for daily bars, and where it may be either."""
        return None if self._dates.tz is None and self._ends.size == pd.Timedelta(days=1) else self._ends.stamped

    @property
    def symbols(self) -> pd.Index:
        """Symbols, as text."""
        return self._symbols

    @property
    def shape(self) -> tuple[int, int]:
        """Numbers of dates and of symbols."""
        return len(self._dates), len(self._symbols)

    @property
    def fields(self) -> tuple[str, ...]:
        """Names that `panel[name]` accepts."""
        return (*self.arrays, *(name for name in _DERIVED if name not in self.arrays), *self.computed)

    @property
    def market(self) -> Market | None:
        """Calendar and trading rules, if any."""
        return self._market

    @property
    def currency(self) -> str | None:
        """The account's currency, where it was stated or the data shows it."""
        return self._terms.currency

    @property
    def instruments(self) -> pd.DataFrame:
        """Each symbol's terms. NaN is unstated.

        `kind` is stock, future or perpetual. `multiplier` is in the symbol's `currency` for 1.0 of its price, and `fee`
        in that currency for a contract. `margin` and `maintenance` are shares of a contract's value, `spread` is the
        whole bid-ask spread in points of price, and `lot` the step of an order's size, with 0 for any size.
        """
        table = self._terms.instruments
        return stock_terms(self._symbols, self.currency) if table is None else table.copy(deep=False)

    @property
    def fx(self) -> pd.DataFrame:
        """Dates x currencies: the account's currency for one unit, as last known on each bar."""
        return pd.DataFrame(index=self._dates) if self._terms.fx is None else self._terms.fx.copy(deep=False)

    @property
    def rolls(self) -> pd.DataFrame:
        """The futures' rolls into these bars: symbol, date, time, from_contract, to_contract, from_price and to_price.

        `date` is the first bar in the new contract. `time` is the last moment in the old one, and that of both prices.
        """
        if (rolls := self._records.rolls) is None:
            types = {"symbol": "str", "date": self._dates.dtype, "time": self._dates.dtype, **ROLL_SIDES}
            return pd.DataFrame(columns=list(types)).astype(types)
        own = rolls["date"].between(self._dates[0], self._dates[-1]) & rolls["symbol"].isin(self._symbols)
        return rolls[own].reset_index(drop=True)

    @property
    def funding(self) -> pd.DataFrame:
        """The payments within these bars: time (with a zone), symbol and rate, a fraction that longs pay."""
        return own_payments(self)[0].copy(deep=False)

    @property
    def sectors(self) -> pd.Series | None:
        """Sector by symbol (missing where unknown), or None. Of dated sectors, the first: see `qg.data.groups`."""
        return None if self._sectors is None else self._sectors.copy()

    @property
    def universe(self) -> pd.DataFrame | None:
        """Membership, dates x symbols, or None where every symbol always counts."""
        return None if self._members is None else self._lend("universe", self._members)

    @property
    def references(self) -> pd.DataFrame:
        """Series that are read but never traded, dates x names."""
        return self._references.copy(deep=False)

    @property
    def delistings(self) -> pd.DataFrame:
        """Recorded delistings: date, symbol and return."""
        return self._delistings.copy(deep=False)

    @property
    def issues(self) -> pd.DataFrame:
        """Everything found or changed while loading."""
        return self._issues.copy(deep=False)

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats about the data, such as that it is simulated."""
        return self._notes

    @property
    def rescaled(self) -> bool:
        """Whether a vendor may have rescaled even `raw_close`, so that levels reflect later splits and dividends."""
        return self._rescaled

    @property
    def days(self) -> pd.DatetimeIndex:
        """The naive local day of each bar."""
        if "days" not in self.memo:
            self.memo["days"] = self._dates.tz_localize(None).normalize()
        return self.memo["days"]

    @property
    def periods_per_year(self) -> float:
        """Bars in a year, from their spacing and the market's trading days (else 252, or 365 with weekend bars).

        A year or more of daily bars of several markets are counted, since one trades on the holidays of another.
        """
        if "periods_per_year" not in self.memo:
            count, days = bars_per_year(self.days, self._market), self._ends.dates  # all days, so that a cut agrees
            if count == 252 and not self._market and not days.tz and (days[-1] - days[0]).days >= 365:
                weekdays = np.busday_count(days[0].date(), days[-1].date())
                count = float(round(_WEEKDAYS_A_YEAR * (len(days) - 1) / weekdays)) if mixes_markets(self) else count
            self.memo["periods_per_year"] = count
        return self.memo["periods_per_year"]

    def __contains__(self, field: object) -> bool:
        return field in self.arrays or field in _DERIVED or field in self.computed

    def __getitem__(self, field: str) -> pd.DataFrame:
        return self._lend(f"frame:{field}", self.array(field))

    def array(self, field: str) -> np.ndarray:
        """A field as a read-only, C-ordered float64 array of dates x symbols."""
        if not isinstance(field, str) or field not in self:
            if field in self._unresampled:
                raise DataError(
                    f"resample() left {field!r} out, since its name does not say whether it is a flow or a level. "
                    f"Pass how={{{field!r}: 'sum'}}, or one of {', '.join(RULES[1:])}."
                )
            raise DataError(
                f"The panel has no field {field!r}.{suggestion(field, self.fields)} It has: {listing(self.fields, 20)}."
            )
        if field in self.arrays:
            return self.arrays[field]
        if field in self.computed:
            if f"array:{field}" not in self.memo:
                self.memo[f"array:{field}"] = readonly(self.computed[field](last_moments(self), self._symbols))
            return self.memo[f"array:{field}"]
        if field == "raw_close":
            return self.arrays["close"]
        if "returns" not in self.memo:
            self.memo["returns"] = readonly(_returns(self.arrays["close"], self._terms.instruments))
        return self.memo["returns"]

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        """Label an array of dates x symbols, without copying it."""
        return pd.DataFrame(values, index=self._dates.view(), columns=self._symbols.view(), copy=False)

    def rows(self, start: DateLike | None = None, end: DateLike | None = None) -> slice:
        """Positions of the bars from `start` to `end`, both inclusive. A bare date, month or year counts whole."""
        first = 0 if start is None else int(self._dates.searchsorted(self.bound(start, "start")))
        stop = len(self._dates) if end is None else int(self._dates.searchsorted(self.bound(end, "end"), "right"))
        if first >= stop:
            raise InputError(
                f"No bars lie between {start or 'the start'} and {end or 'the end'}: "
                f"the panel runs from {describe_time(self._dates[0])} to {describe_time(self._dates[-1])}."
            )
        return slice(first, stop)

    def until(self, date: DateLike) -> "Panel":
        """The panel as it stood at `date`, inclusive."""
        return self.cut(self.rows(end=date))

    def since(self, date: DateLike) -> "Panel":
        """The panel from `date` on, inclusive."""
        return self.cut(self.rows(start=date))

    def select(self, symbols: Iterable[str] | str) -> "Panel":
        """The panel for these symbols only, in the order given."""
        wanted = pd.Index(list(dict.fromkeys([symbols] if isinstance(symbols, str) else symbols)))
        columns = self._symbols.get_indexer(wanted)
        if (columns < 0).any():
            unknown = wanted[columns < 0]
            raise InputError(f"The panel has no symbol {listing(unknown)}.{suggestion(unknown[0], self._symbols)}")
        if wanted.empty:
            raise InputError("select() needs at least one symbol.")
        return self.cut(slice(None), columns)

    def assign(self, **fields: pd.DataFrame) -> "Panel":
        """The panel with these fields added or replaced. Each has the panel's dates and symbols."""
        arrays = {name: _aligned(name, frame, self["close"], np.float64) for name, frame in fields.items()}
        kept = {name: values for name, values in self.arrays.items() if name != "returns" or "close" not in fields}
        return adopt(self, kept | arrays, {name: each for name, each in self.computed.items() if name not in fields})

    def resample(self, every: str, *, stamped: str | None = None, how: Mapping[str, str] | None = None) -> "Panel":
        """Coarser bars: `every` is such as "15min", "1h", "1d", "1w" or "1mo".

        Intraday bars are counted from local midnight, and stamped as the panel's own are. Daily and coarser bars take
        their last day. Flows such as volumes and funding are summed, returns compound, and levels keep the last.

        Args:
            stamped: "start" or "end", in place of `panel.stamped`.
            how: by field: "sum", "last", "first", "max", "min", "mean" or "compound". A field whose name does not say
                its kind needs this, and is left out without it.
        """
        if stamped is not None:
            check_choice("stamped", stamped, ("start", "end"))
        ends = bar_ends(self._dates, self._market, stamped or self.stamped or ("start" if self._dates.tz else "end"))
        groups, dates = coarser_dates(ends, every)
        last = np.diff(groups, append=-1) != 0
        coarse: Panel = adopt(self, coarser_fields(self.arrays, groups, {} if how is None else how), self.computed)
        coarse._dates = dates.rename("date").as_unit(self._dates.unit)
        coarse._ends = bar_ends(coarse._dates, self._market, ends.stamped if dates.tz else "end")
        coarse._unresampled += tuple(name for name in self.arrays if name not in coarse.arrays)
        coarse._members = None if self._members is None else readonly(self._members[last])
        coarse._references = self._references[last].set_axis(coarse._dates)
        if self._terms.fx is not None:
            coarse._terms = self._terms._replace(fx=self._terms.fx[last].set_axis(coarse._dates))
        coarse._records = _on_coarser_bars(self, coarse._dates[groups])
        if self._dates.tz and not dates.tz:
            coarse._records = coarse._records._replace(series=None)  # days do not say which intraday values they saw
        return coarse

    def bound(self, value: DateLike, role: str) -> pd.Timestamp:
        """A date on the panel's clock, as the "start" or the inclusive "end" of a span."""
        stamp = to_timestamp(value, role)
        whole_period = isinstance(value, str | date) and not isinstance(value, datetime)
        if role == "end" and whole_period and stamp.tz is None and ":" not in str(value):
            stamp = pd.Period(str(value)).end_time
        zone = self._dates.tz
        if stamp.tz is not None:
            stamp = stamp.tz_convert(zone) if zone else stamp.tz_localize(None)
        elif zone is not None:
            stamp = stamp.tz_localize(zone, ambiguous=role == "start", nonexistent="shift_forward")
        return stamp.as_unit(self._dates.unit)

    def cut(self, rows: slice, columns: np.ndarray | slice = slice(None)) -> "Panel":
        """The panel at these positions of its dates and symbols."""
        part: Panel = copy.copy(self)
        part.memo = {}
        part._dates, part._symbols = self._dates[rows], self._symbols[columns]
        arrays = dict(self.arrays)
        if rows.start:  # the first bar keeps its return, which needs a price from before the cut
            arrays["returns"] = self.array("returns")
        part.arrays = {name: readonly(values[rows, columns]) for name, values in arrays.items()}
        part._members = None if self._members is None else readonly(self._members[rows, columns])
        part._sectors = None if self._sectors is None else self._sectors.iloc[columns]
        part._references = self._references.iloc[rows]
        if (table := self._terms.instruments) is not None:
            fx = None if self._terms.fx is None else self._terms.fx.iloc[rows]
            part._terms = Terms(table.iloc[columns], self.currency, fx)
        first, last = part._dates[[0, -1]].tz_localize(None)
        if len(self._delistings):
            known = self._delistings["date"] <= last_moments(part)[-1].tz_localize(None)
            part._delistings = self._delistings[known & self._delistings["symbol"].isin(part._symbols)]
        if len(self._issues):
            dates = self._issues["date"]
            outside = (dates < first.normalize()) & bool(rows.start) | (dates > last) & (
                part._dates[-1] < self._dates[-1]
            )
            part._issues = self._issues[
                ~outside & ~self._issues["symbol"].isin(self._symbols.difference(part._symbols))
            ]
        return part

    def amended(
        self,
        *,
        notes: Iterable[str] = (),
        issues: pd.DataFrame | None = None,
        references: pd.DataFrame | None = None,
        records: Records | None = None,
        ends: BarEnds | None = None,
        terms: Terms | None = None,
    ) -> "Panel":
        """The panel with more notes, or with other parts in place of its own. Nothing is checked or aligned."""
        other: Panel = adopt(self, self.arrays, self.computed)
        other._notes = (*self._notes, *notes)
        other._issues = self._issues if issues is None else issues
        other._references = self._references if references is None else references
        other._records = self._records if records is None else records
        other._ends = self._ends if ends is None else ends
        other._terms = self._terms if terms is None else terms
        return other

    def __repr__(self) -> str:
        market = f", market {self._market.name}" if self._market else ""
        span = f"{describe_time(self._dates[0])} to {describe_time(self._dates[-1])}"
        headline = f"Panel of {len(self._dates):,} bars x {len(self._symbols):,} symbols, {span}{market}"
        return "\n".join([headline, f"Fields: {listing(self.fields, 20)}", *self._notes])

    def _own(self, by_bar: pd.DatetimeIndex) -> pd.DatetimeIndex:
        first = self._ends.dates.searchsorted(self._dates[0])
        return by_bar[first : first + len(self._dates)]

    def _lend(self, key: str, values: np.ndarray) -> pd.DataFrame:
        """A shallow copy of a frame that we keep, so that pandas copies on write and the panel never changes."""
        if key not in self.memo:
            self.memo[key] = self.frame(values)
        lent = self.memo[key].copy(deep=False)
        # pandas copies only while the original lives, and the panel may not.
        object.__setattr__(lent, "_original", self.memo[key])
        return lent


def adopt(panel: Panel, arrays: Mapping[str, np.ndarray], computed: Mapping[str, Computed]) -> Panel:
    """The panel with other fields, without copying them: for arrays that nothing else will write to."""
    other = copy.copy(panel)
    other.arrays = {name: readonly(values) for name, values in arrays.items()}
    other.computed, other.memo = dict(computed), {}
    return other


def without_sectors(panel: Panel) -> Panel:
    """The panel without its sectors or other classifications."""
    other = panel.amended(records=records_of(panel)._replace(classes=None))
    other._sectors = None  # noqa: SLF001
    return other


def last_moments(panel: Panel) -> pd.DatetimeIndex:
    """The last instant within each intraday bar, or the last trading day of each longer one."""
    return panel._own(panel._ends.last_moments)  # noqa: SLF001 (the ends of later bars stay hidden)


def records_of(panel: Panel) -> Records:
    """The panel's records. Whoever reads them must leave out the dates that were not known yet."""
    return panel._records  # noqa: SLF001


def terms_of(panel: Panel) -> Terms:
    """The panel's instruments, currency and rates, without making tables for plain stocks."""
    return panel._terms  # noqa: SLF001


def own_payments(panel: Panel) -> tuple[pd.DataFrame, np.ndarray]:
    """The funding payments of the panel's own symbols and bars, and the bar of each."""
    if "payments" not in panel.memo:
        ends, payments = panel._ends, records_of(panel).funding  # noqa: SLF001
        if payments is None:
            payments = pd.DataFrame(columns=list(FUNDING_TYPES)).astype(FUNDING_TYPES)
        bars = payment_bars(payments, ends) - ends.dates.searchsorted(panel.dates[0])
        own = (bars >= 0) & (bars < len(panel.dates)) & payments["symbol"].isin(panel.symbols).to_numpy()
        panel.memo["payments"] = payments[own].reset_index(drop=True), readonly(bars[own])
    return panel.memo["payments"]


def mixes_markets(panel: Panel) -> bool:
    """Whether the symbols may have different holidays: any future, several currencies, or several named exchanges."""
    if "mixes_markets" not in panel.memo:
        named = exchanges_of(tuple(panel.symbols.tolist()), panel.market.name if panel.market else None)
        panel.memo["mixes_markets"] = terms_of(panel).span_calendars or len({*named} - {None}) > 1
    return panel.memo["mixes_markets"]


def whole_of(panel: Panel) -> Panel:
    """The panel that a rule's history was cut from, else this one. What is causal is worked out there, once."""
    return panel.memo.get("whole", panel)


def last_days(panel: Panel) -> pd.DatetimeIndex:
    """The naive local day on which each bar ends."""
    return panel.days if panel.stamped is None else last_moments(panel).tz_localize(None).normalize()


def fields_in_use(panel: Panel) -> list[str]:
    """The panel's fields, less those that are computed on demand and that nothing has asked for yet."""
    return [name for name in panel.fields if name not in panel.computed or f"array:{name}" in panel.memo]


def describe_time(moment: pd.Timestamp) -> str:
    """A bar's date, with its time where it is intraday."""
    return f"{moment:%Y-%m-%d}" if moment.tz is None and moment == moment.normalize() else str(moment)


def _returns(close: np.ndarray, instruments: pd.DataFrame | None) -> np.ndarray:
    """A future's price may be zero or below, so its change is taken over the size of the last one."""
    returns = gap_returns(close)
    if instruments is not None:
        signed = (instruments["kind"] == FUTURE).to_numpy() & (close <= 0).any(axis=0)
        before = carried_forward(close[:, signed])[:-1]
        returns[1:, signed] = (close[1:, signed] / np.where(before == 0, np.nan, before) - 1) * np.sign(before)
    return returns


def _on_coarser_bars(panel: Panel, coarse: pd.DatetimeIndex) -> Records:
    """The panel's records, where each of its bars has become part of the one with this date."""
    records, dates = records_of(panel), pd.Series(coarse)

    def moved(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(date=dates.reindex(panel.dates.searchsorted(table["date"])).array)

    if records.rolls is not None and records.contracts is not None:
        rolls = moved(records.rolls[~(records.rolls["date"] < panel.dates[0])])
        rolls["time"] = rolls["time"] if coarse.tz else rolls["time"].dt.tz_localize(None)
        records = records._replace(rolls=rolls, contracts=moved(records.contracts).dropna(subset="date"))
    return records if records.funding is None else records._replace(funding=panel.funding)


def _axes(close: pd.DataFrame) -> tuple[pd.DatetimeIndex, pd.Index]:
    if not isinstance(close, pd.DataFrame) or not isinstance(close.index, pd.DatetimeIndex) or close.empty:
        raise DataError("A panel's fields are non-empty DataFrames with a DatetimeIndex. qg.load reads other shapes.")
    if not (close.index.is_monotonic_increasing and close.index.is_unique):
        raise DataError("A panel's dates must increase, without repeats. qg.load sorts them and reports duplicates.")
    symbols = pd.Index([str(symbol) for symbol in close.columns], name="symbol")
    if not symbols.is_unique:
        raise DataError(f"These symbols appear twice: {listing(symbols[symbols.duplicated()])}.")
    return pd.DatetimeIndex(close.index, freq=None, name="date"), symbols


def _delisting_table(records: pd.DataFrame | None) -> pd.DataFrame:
    table = pd.DataFrame(columns=list(_DELISTING_TYPES)) if records is None else records
    try:
        return table[list(_DELISTING_TYPES)].astype(_DELISTING_TYPES)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"Delistings need the columns date (without a zone), symbol and return: {error}") from error


def _aligned(name: str, frame: pd.DataFrame, close: pd.DataFrame, dtype: type) -> np.ndarray:
    if not (
        isinstance(frame, pd.DataFrame) and frame.index.equals(close.index) and frame.columns.equals(close.columns)
    ):
        raise DataError(f"{name!r} must be a DataFrame with the same dates and symbols as 'close'.")
    try:
        return readonly(np.array(frame.to_numpy(dtype), order="C"))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name!r} holds a value that is not a number: {error}") from error


def bars_per_year(days: pd.DatetimeIndex, market: Market | None) -> float:
    distinct, bars_per_day = np.unique(days.to_numpy(), return_counts=True)
    spacing = usual_spacing(pd.DatetimeIndex(distinct))
    if spacing > 4:
        usual = [count for count in (52, 26, 12, 4, 2, 1) if abs(count * spacing / 365.25 - 1) < 0.1]
        return float(usual[0]) if usual else 365.25 / spacing
    trades_weekends = (pd.DatetimeIndex(distinct).day_of_week >= 5).mean() > 0.2
    trading_days = market.periods_per_year if market else 365 if trades_weekends else 252
    return float(trading_days * np.median(bars_per_day))
