"""Repairs and suspicions. A repair looks only at its own bar, so later data never changes an earlier value."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.bar_ends import usual_spacing
from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.records import Prices, cells
from quantgen.data.markets import Market
from quantgen.errors import DataError, listing
from quantgen.tables.issues import Issues

SURVIVORS_NOTE = "Survivors only: hardly a symbol in this data ever stops trading, which flatters long positions."
JUMP = 1.4
_SPLIT_RATIOS = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, 30, 40, 50, 100])
_STALE_DAYS, _STALE_INTRADAY_BARS = 5, 50
_LONGEST_HOLIDAY = pd.Timedelta(days=7)
_SUBTRACTED = (
    "dividends or rolls were subtracted from earlier prices, as in a forward-adjusted (qfq) export or a back-adjusted "
    "future, so their ratios are not returns, even above zero. Export prices adjusted by ratio, or unadjusted prices "
    "with their splits and dividends as actions=. A spread or a rate that is only read goes in references=."
)


def repair(prices: Prices, issues: Issues, futures: np.ndarray | None = None) -> Prices:
    """Set impossible values to missing. The symbols that are `futures` may have any price."""
    fields = dict(prices.fields)
    if "close" in fields:
        _refuse_negative_levels(prices if futures is None else prices.only(~futures))
    for name in (*PRICES, "adj_close", "raw_close", "volume"):
        if name not in fields:
            continue
        bad = fields[name] < 0 if name == "volume" else fields[name] <= 0
        if futures is not None and name != "volume":
            bad &= ~futures
        if bad.any():
            at = cells(bad)
            kind = "negative volume" if name == "volume" else "zero or negative price"
            issues.add(kind, "set to missing", [f"{name} {value:g}" for value in fields[name][at]], **prices.place(*at))
            fields[name] = np.where(bad, np.nan, fields[name])
    if "high" in fields and "low" in fields and (crossed := fields["high"] < fields["low"]).any():
        at = cells(crossed)
        details = [
            f"high {high:g}, low {low:g}" for high, low in zip(fields["high"][at], fields["low"][at], strict=True)
        ]
        issues.add("high below low", "both set to missing", details, **prices.place(*at))
        fields |= {name: np.where(crossed, np.nan, fields[name]) for name in ("high", "low")}
    return replace(prices, fields=fields)


def _refuse_negative_levels(prices: Prices) -> None:
    """A stray negative close is a bad tick. Many are returns, or prices from which later events were subtracted."""
    for name in (name for name in ("close", "adj_close") if name in prices.fields):
        values = prices.fields[name]
        below = values < 0
        count = np.count_nonzero(below)
        if count < 3:
            continue
        mostly = count > 0.2 * np.count_nonzero(~np.isnan(values))
        # Returns change sign about every other bar, and a level hardly ever.
        level = len(prices.fields) > 1 or (count >= 20 and np.count_nonzero(below[1:] != below[:-1]) < 0.1 * count)
        if mostly and not level:
            raise DataError(
                f"{count:,} of the closes are negative, so these look like returns. If they are, pass "
                f"returns='percent' or returns='fraction'. If they are prices, {_SUBTRACTED}"
            )
        # A vendor's mark for a missing price, such as -1, does not move.
        runs = below[2:] & below[1:-1] & below[:-2] & (values[2:] != values[:-2])
        if runs.any():
            advice = "Leave that column out with columns=, and pass actions=." if name == "adj_close" else ""
            raise DataError(
                f"The {name} of {listing(prices.symbols[runs.any(axis=0)])} stays below zero from "
                f"{prices.dates[runs.any(axis=1).argmax()]:%Y-%m-%d}. It seems that {_SUBTRACTED} {advice}".rstrip()
            )


def check_calendar(prices: Prices, market: Market | None, issues: Issues) -> Prices:
    """Report bars on closed days and open days without bars. Drop the empty rows that stand for closed times."""
    days = prices.dates.tz_localize(None).normalize()
    closed = np.asarray(days.day_of_week >= 5)
    empty = np.isnan(prices.fields["close"]).all(axis=1)
    if empty.all():
        raise DataError("The data has no price at all: every close is empty, unreadable, zero or negative.")
    daily = usual_spacing(days.unique()) <= 4
    if market is not None and daily:
        span = pd.date_range(days[0], days[-1], unit=days.unit)
        known, trades = market.is_known(span), market.is_open(span)
        # Outside the calendar, a day without prices was a holiday and one with them a session.
        closed = np.where(days.isin(span[known]), ~days.isin(span[trades]), empty)
        issues.add("off calendar", "kept", f"{market.calendar} was closed", date=days[closed & ~empty].unique())
        issues.add("missing day", "left out", f"{market.calendar} was open", date=span[known & trades].difference(days))
    else:
        steps = np.diff(days.to_numpy()) / np.timedelta64(1, "D")
        long = np.flatnonzero(steps > max(14, 3 * usual_spacing(days.unique())))
        issues.add("gap", "left out", [f"no bars for {steps[at]:.0f} days before" for at in long], date=days[long + 1])
    dropped = empty & ((closed & daily) | (prices.dates.tz is not None))
    issues.add("empty row", "dropped", date=prices.dates[dropped])
    if not dropped.any():
        return prices
    kept = np.flatnonzero(~dropped)
    fields = {name: values[kept] for name, values in prices.fields.items()}
    return Prices(prices.dates[kept], prices.symbols, fields, lambda rows, columns: prices.origin(kept[rows], columns))


def check_bars(prices: Prices, market: Market | None, issues: Issues, *, own_holidays: bool = False) -> None:
    """Report what is suspicious in adjusted bars, and change nothing. With `own_holidays`, short gaps are not."""
    close = prices.fields["close"]
    priced = ~np.isnan(close)
    intraday = prices.dates.tz is not None
    rows, columns, lengths = _runs(~priced)
    inside = (rows > 0) & (rows + lengths < len(close))
    if own_holidays:
        inside &= prices.dates[rows + lengths - 1] - prices.dates[rows] >= _LONGEST_HOLIDAY
    _add_runs(
        prices, "gap", "left missing", "bars without a price", (rows[inside], columns[inside], lengths[inside]), issues
    )
    issues.add("no prices", "kept", symbol=prices.symbols[~priced.any(axis=0)])
    _check_last_day(prices, priced, issues)
    if "returns" in prices.fields:
        return
    repeats = np.zeros_like(priced)
    np.equal(close[1:], close[:-1], out=repeats[1:])
    rows, columns, lengths = _runs(repeats)
    stale = lengths + 1 >= (_STALE_INTRADAY_BARS if intraday else _STALE_DAYS)
    _add_runs(
        prices, "stale run", "kept", "equal closes", (rows[stale] - 1, columns[stale], lengths[stale] + 1), issues
    )
    if "volume" in prices.fields and not intraday:
        volume = prices.fields["volume"]
        idle = (volume == 0) & priced & (volume > 0).any(axis=0)
        _add_runs(prices, "zero volume", "kept", "priced bars without trades", _runs(idle), issues)
        _check_volume_unit(prices, market, issues)
    if not intraday:
        _check_thin(prices, priced, issues)
    lower = prices.symbols.str.lower().str.rstrip(".")
    detail = "differs from another symbol only in letter case or a final point"
    issues.add("similar symbols", "kept apart", detail, symbol=prices.symbols[lower.duplicated(keep=False)])


def only_survivors(prices: Prices, issues: Issues) -> bool:
    """Whether far fewer symbols stop trading than in any real market, where some 4% do each year."""
    years = (prices.dates[-1] - prices.dates[0]).days / 365.25
    priced = ~np.isnan(prices.fields["close"])
    count = np.count_nonzero(priced.any(axis=0))
    if count < 10 or count * years < 50 or "returns" in prices.fields:
        return False
    lately = prices.dates >= prices.dates[-1] - pd.Timedelta(days=31)
    leavers = count - np.count_nonzero(priced[lately].any(axis=0))
    if leavers > 0.01 * count * years:
        return False
    issues.add("survivors only", "noted", f"{leavers} of {count:,} symbols stop trading in {years:.1f} years")
    return True


def nearest_split(ratios: np.ndarray) -> np.ndarray:
    """The usual split ratio within 7% of each price ratio or its inverse, else NaN."""
    distance = np.abs(np.abs(np.log(ratios))[:, None] - np.log(_SPLIT_RATIOS))
    return np.where(distance.min(axis=1) < 0.07, _SPLIT_RATIOS[distance.argmin(axis=1)], np.nan)


def _runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """First row, column and length of each unbroken run down a column."""
    changes = np.empty((len(mask) + 1, mask.shape[1]), bool)
    changes[0], changes[-1] = mask[0], mask[-1]
    np.not_equal(mask[1:], mask[:-1], out=changes[1:-1])
    rows, columns = cells(changes)
    order = np.argsort(columns, kind="stable")
    starts, ends = order[::2], order[1::2]
    return rows[starts], columns[starts], rows[ends] - rows[starts]


def _add_runs(prices: Prices, kind: str, action: str, what: str, runs: tuple[np.ndarray, ...], issues: Issues) -> None:
    rows, columns, lengths = runs
    issues.add(kind, action, [f"{what}: {length}" for length in lengths], **prices.place(rows, columns))


def _check_thin(prices: Prices, priced: np.ndarray, issues: Issues) -> None:
    """A symbol that mostly has one price all day, among others that do not, is hardly traded or not what it says."""
    if "high" in prices.fields and "low" in prices.fields:
        bars = np.count_nonzero(priced, axis=0)
        flat = np.count_nonzero(prices.fields["high"] == prices.fields["low"], axis=0) / np.maximum(bars, 1)
        thin = (flat > 0.5) & (bars >= 20) & (np.median(flat) < 0.1)
        details = [f"one price all day on {share:.0%} of its bars" for share in flat[thin]]
        issues.add("thinly traded", "kept", details, symbol=prices.symbols[thin])


def _check_last_day(prices: Prices, priced: np.ndarray, issues: Issues) -> None:
    counts = pd.Series(priced.sum(axis=1)).groupby(prices.dates.tz_localize(None).normalize()).sum()
    usual = counts.iloc[-6:-1].median()
    if usual >= 3 and counts.iloc[-1] < 0.75 * usual:
        detail = f"{counts.iloc[-1]:,} prices, after some {usual:,.0f} a day"
        issues.add("partial last day", "kept", detail, date=counts.index[-1:])


def _check_volume_unit(prices: Prices, market: Market | None, issues: Issues) -> None:
    """Chinese vendors count volume in lots of 100, which shows in fractions of a lot or in the traded value."""
    if not ((market and market.name == "cn") or re.search(r"\d{6}", prices.symbols[0])):
        return
    recent = {name: values[-250:] for name, values in prices.fields.items()}
    traded = recent["volume"] > 0
    if not traded.any():
        return
    volume = recent["volume"][traded]
    in_lots = np.mean((np.abs(volume - np.round(volume)) > 0.005) & (np.abs(volume - np.round(volume, 2)) < 1e-6)) > 0.5
    if "amount" in recent:
        shares = (recent["amount"] / recent.get("raw_close", recent["close"]))[traded] / volume
        # Tushare also counts the value in thousands.
        in_lots |= any(np.mean((shares > ratio / 2) & (shares < 2 * ratio)) > 0.5 for ratio in (100, 0.1))
    if in_lots:
        issues.add("volume in lots", "kept", "volume seems to count lots of 100 shares; pass volume_unit=100")
