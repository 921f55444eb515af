"""Coarser bars from finer ones."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from quantgen.core.scalars import gap_returns
from quantgen.data.bar_ends import DAY, INSTANT, BarEnds, IntradayEnds
from quantgen.data.ingest.records import carried_forward
from quantgen.errors import InputError, check_choice, listing, suggestion

_FLOWS = (
    "volume amount turnover trades ticks transactions funding dividend dividends div divamt gains ofi flow flows "
    "inflow outflow liquidations tickvol totaltrades 成交笔数 换手率"
)
# A flow stays one under these. Under any other word, as in volume_ratio or avg_volume, it may not.
_QUALIFIERS = (
    "taker maker buy sell buyer seller long short signed net quote base asset tick real dollar usd usdt eur btc eth "
    "total daily block deliverable order money fund cash capital number num no of n count rate fee value ex"
)
_LEVELS = (
    "close price bid ask mid microprice spread depth imbalance size interest oi cap mv shares outstanding float yield "
    "limit weight time index mark premium basis settle settlement nav iv beta status st eps multiplier carry forward"
)
_RATIOS = {"pe", "pb", "ps", "pcf", "dv", "is"}
_NAMED = {
    "first": "open pre_close preclose prev_close previous_close prevclose",
    "max": "high",
    "min": "low",
    "sum": "count trade_count tick_count trade_size signed_size vol log_return log_returns log_ret",
    "last": "raw_close openint market_value marketcap mktcap shrout float_share total_share tradestatus",
    "product": "split splits stock_splits split_factor split_ratio split_coefficient",
}
_RETURNS = {"return_", "ret", "retx", "dly_ret", "daily_return", "total_return", "excess_return", "simple_return"}
_CHANGES = {"change", "chg", "change_pct", "pct_change", "pct_chg", "change_percent", "涨跌幅", "涨跌额"}
RULES = ("sum", "last", "first", "max", "min", "mean", "compound")
_CALENDAR_PERIODS = {"d": "D", "w": "W", "mo": "M", "q": "Q", "y": "Y"}
_WORDS = {"daily": "1d", "weekly": "1w", "monthly": "1mo"}


def rule_for(name: str, values: np.ndarray, close: np.ndarray) -> str | None:
    """One of `RULES`, "percent" or "product"; None where the kind of field cannot be told."""
    name = name.lower()
    if name in _RETURNS | _CHANGES:
        fraction = name in _RETURNS and not (np.abs(values) >= 1).any()
        return _unit_of_change(values, close) or ("compound" if fraction else None)
    words = [word for word in name.split("_") if not word.isdigit()] or [name]
    for rule, names in _NAMED.items():
        if name in names.split():
            return rule
    if (nouns := set(words) - set(_QUALIFIERS.split())) and nouns <= set(_FLOWS.split()):
        return "sum"
    if len(words) == 2 and words[0] in ("bid", "ask", "mid", "mark", "index") and words[1] in ("open", "high", "low"):
        return rule_for(words[1], values, close)
    return "last" if words[-1] in _LEVELS.split() or words[0] in _RATIOS else None


def _unit_of_change(values: np.ndarray, close: np.ndarray) -> str | None:
    """Vendors give one name to a fraction, a percentage and a difference, which the closes tell apart."""
    returns = gap_returns(close)
    moves = {"compound": returns, "percent": 100 * returns, "sum": np.diff(carried_forward(close), 1, 0, np.nan)}
    known = (np.abs(returns) > 0) & ~np.isnan(values)
    if not known.any():
        return None
    errors = {rule: np.median(np.abs(values[known] / move[known] - 1)) for rule, move in moves.items()}
    best = min(errors, key=lambda rule: errors[rule])
    return best if errors[best] < 0.05 else None


def coarser_dates(ends: BarEnds, every: str) -> tuple[np.ndarray, pd.DatetimeIndex]:
    """For each bar, the coarser bar that it belongs to; and the dates of those."""
    size = re.fullmatch(r"(\d*) ?(s|min|h|d|w|mo|q|y)", _WORDS.get(str(every), str(every)).lower())
    count = int(size[1] or 1) if size else 0
    if size is None or count < 1 or (size[2] in _CALENDAR_PERIODS and count > 1):
        raise InputError(f"Cannot resample to {every!r}. Use a size such as '30s', '15min', '1h', '1d', '1w' or '1mo'.")
    if size[2] in _CALENDAR_PERIODS:
        days = ends.last_moments.tz_localize(None).normalize()
        groups = pd.factorize(days.to_period(_CALENDAR_PERIODS[size[2]]))[0]
        return groups, days[np.diff(groups, append=-1) != 0]
    step, dates = pd.Timedelta(count, size[2]), ends.dates
    if not isinstance(ends, IntradayEnds) or step >= DAY or (len(dates) > 1 and step < (dates[1:] - dates[:-1]).min()):
        raise InputError(f"Cannot resample to {every!r}: it must be under a day, and no finer than the panel's bars.")
    # A bar stamped with its end belongs to the period that holds the moment before.
    inside = dates - INSTANT if ends.stamped == "end" else dates
    local = inside.tz_localize(None)
    since_midnight = local - local.normalize()
    if ends.regular and ends.stamped != "end":  # no bar may reach past the end of the one that it goes into
        if step % ends.size:
            raise InputError(f"Cannot resample to {every!r}, which is no multiple of the panel's bars of {ends.size}.")
        since_midnight -= pd.Series(since_midnight % ends.size).mode().iloc[0]
    # Counted from local midnight, but subtracted from the instant, which is never ambiguous.
    groups, starts = pd.factorize(inside - since_midnight % step, sort=True)
    return groups, starts + step if ends.stamped == "end" else starts


def coarser_fields(
    fields: Mapping[str, np.ndarray], groups: np.ndarray, how: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """Each field over the groups of rows, by `how` or by its kind. One whose kind cannot be told is left out."""
    if not isinstance(how, Mapping):
        raise InputError(f"how must be a dict such as {{'orders': 'sum'}}, not {how!r}.")
    for name, rule in how.items():
        if name not in fields:
            hint = suggestion(name, fields)
            raise InputError(f"how= names {name!r}, which is not among the fields {listing(fields, 20)}.{hint}")
        check_choice(f"how[{name!r}]", rule, RULES)

    def combine(values: np.ndarray, rule: str) -> np.ndarray:
        if rule in ("compound", "percent"):
            unit = 100 if rule == "percent" else 1
            return (pd.DataFrame(1 + values / unit).groupby(groups).prod(min_count=1).to_numpy() - 1) * unit
        if rule == "product":  # vendors fill the days without a split with 0 or 1
            ratios = combine(np.where(values == 0, np.nan, values - 1), "compound") + 1
            return np.where(np.isnan(ratios), combine(values, "last"), ratios)
        grouped = pd.DataFrame(values, copy=False).groupby(groups)
        return (grouped.sum(min_count=1) if rule == "sum" else getattr(grouped, rule)()).to_numpy()

    coarse = {}
    for name, values in fields.items():
        if name == "returns" and name not in how:
            lacks_one = combine((np.isnan(values) & ~np.isnan(fields["close"])).astype(float), "max") > 0
            coarse[name] = np.where(lacks_one, np.nan, combine(values, "compound"))
        elif name == "vwap" and name not in how and "volume" in fields:
            weights = np.where(np.isnan(values), np.nan, fields["volume"])
            with np.errstate(invalid="ignore"):
                coarse[name] = combine(values * weights, "sum") / combine(weights, "sum")
        elif found := how.get(name) or rule_for(name, values, fields["close"]):
            coarse[name] = combine(values, found)
    return coarse
