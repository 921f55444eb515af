"""Prices that nobody could have traded at. Each is judged by its own bar and earlier ones, never by a later one."""

from dataclasses import replace

import numpy as np

from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.quality import JUMP
from quantgen.data.ingest.records import Prices, carried_forward, cells, cells_where
from quantgen.errors import DataError, listing
from quantgen.tables.issues import Issues

# How far from both its close and the one before a price may lie. UAL's real low of 2008-09-08 was 3.6 times under.
SPIKE = 4.0
_PANIC = 5.0  # times the last volume: then even such a price traded, as in a cascade of liquidations
_ROUNDING = 1.001
_AUCTION = 1.02  # a closing auction or a settlement may lie a little outside the session's range
_LEAST_QUOTE, _LARGEST_QUOTE_MOVE = 0.01, 1.9  # what a fund's value or an index stays within
_LEAST_TRADED_SHARE = 0.05  # of a symbol's bars so far, for its zeros to mean that nothing traded


def previous(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each of these cells, the last value above it that is not NaN."""
    used, places = np.unique(columns, return_inverse=True)
    return np.where(rows > 0, carried_forward(values[:, used])[rows - 1, places], np.nan)


def ratios_to_last(values: np.ndarray) -> np.ndarray:
    """Each value over the last one above it that is not NaN."""
    ratios = np.full(values.shape, np.nan)
    ratios[1:] = values[1:] / carried_forward(values)[:-1]
    return ratios


def remove(prices: Prices, names: tuple[str, ...], rows: np.ndarray, columns: np.ndarray) -> Prices:
    """The prices with these cells of these fields missing."""
    fields = dict(prices.fields)
    for name in (name for name in names if name in fields and len(rows)):
        fields[name] = fields[name].copy()
        fields[name][rows, columns] = np.nan
    return replace(prices, fields=fields)


def without_contradictions(prices: Prices, issues: Issues) -> Prices:
    """Set to missing each value that the rest of its bar contradicts."""
    if "high" in prices.fields and "low" in prices.fields:
        prices = _open_in_range(_close_in_range(prices, issues), issues)
    close = prices.fields["close"]
    opens = prices.fields.get("open", close)
    for name in (name for name in ("open", "high", "low") if name in prices.fields):
        values = prices.fields[name]
        at = cells_where(lambda price, last: (price > last * SPIKE) | (price < last * (1 / SPIKE)), values, close)
        before = previous(close, *at)
        most, least = SPIKE * np.fmax(before, close[at]), np.fmin(before, close[at]) / SPIKE
        wild = (values[at] > most) | (values[at] < least)
        if "volume" in prices.fields:
            usual = previous(prices.fields["volume"], *at)
            panic = (usual > 0) & (prices.fields["volume"][at] > _PANIC * usual)
            wild &= ~panic | (opens[at] > most) | (opens[at] < least)  # a panic makes a wick, and no such open
        at = at[0][wild], at[1][wild]
        details = [f"{name} {value:g}, close {last:g}" for value, last in zip(values[at], close[at], strict=True)]
        issues.add("bad tick", "set to missing", details, **prices.place(*at))
        prices = remove(prices, (name,), *at)
    return prices


def _is_outside(price: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (price > high) | (price < low)


def _close_in_range(prices: Prices, issues: Issues) -> Prices:
    """Between a close and a range that excludes it, keep whichever is nearer the last sound close."""
    high, low, close = (prices.fields[name] for name in ("high", "low", "close"))
    at = cells_where(_is_outside, close, low, high)
    excess = np.fmax(close[at] / high[at], low[at] / close[at])
    slight = (excess > _ROUNDING) & (excess <= _AUCTION)
    issues.add("outside range", "kept", "close is just outside", **prices.place(at[0][slight], at[1][slight]))
    at = at[0][excess > _AUCTION], at[1][excess > _AUCTION]
    if not len(at[0]):
        return prices
    _refuse_other_scale(prices, at[1])

    def sides_with_close(price: np.ndarray) -> np.ndarray:
        return np.abs(np.log(price / close[at])) < np.log(np.fmax(price / high[at], low[at] / price))

    before = previous(remove(prices, ("close",), *at).fields["close"], *at)
    by_open = sides_with_close(prices.fields["open"][at] if "open" in prices.fields else before)
    stands = np.where(np.isnan(before), by_open, sides_with_close(before))
    for wrong, names, action in (
        (~stands, ("close", "adj_close", "raw_close"), "close set to missing"),
        (stands, ("high", "low"), "high and low set to missing"),
    ):
        place = at[0][wrong], at[1][wrong]
        bars = zip(close[place], low[place], high[place], strict=True)
        details = ["close {:g} is not between {:g} and {:g}".format(*bar) for bar in bars]
        issues.add("outside range", action, details, **prices.place(*place))
        prices = remove(prices, names, *place)
    return remove(prices, ("open",), at[0][stands & ~by_open], at[1][stands & ~by_open])


def _refuse_other_scale(prices: Prices, columns: np.ndarray) -> None:
    counts = np.bincount(columns, minlength=len(prices.symbols))
    usual = (counts >= 20) & (counts > 0.2 * np.count_nonzero(~np.isnan(prices.fields["close"]), axis=0))
    if usual.any():
        raise DataError(
            f"The close of {listing(prices.symbols[usual])} lies outside the bar's low and high on "
            f"{counts[usual].sum():,} bars, as when only the close is adjusted. Give the traded close as close and the "
            "adjusted one as adj_close, or leave the open, high and low out with columns=."
        )


def _open_in_range(prices: Prices, issues: Issues) -> Prices:
    if "open" not in prices.fields:
        return prices
    opens, high, low = (prices.fields[name] for name in ("open", "high", "low"))
    at = cells_where(_is_outside, opens, low, high)
    clear = np.fmax(opens[at] / high[at], low[at] / opens[at]) > _ROUNDING
    at = at[0][clear], at[1][clear]
    bars = zip(opens[at], low[at], high[at], strict=True)
    details = ["open {:g} is not between {:g} and {:g}".format(*bar) for bar in bars]
    issues.add("outside range", "open set to missing", details, **prices.place(*at))
    return remove(prices, ("open",), *at)


def without_untraded(prices: Prices, issues: Issues) -> tuple[Prices, tuple[np.ndarray, np.ndarray]]:
    """Adjusted prices that move only when something trades; and the first trades that are far from the quotes before.

    A symbol that reports no volume, such as a fund, an index or a currency, keeps its prices while they look like one.
    """
    volume = prices.fields.get("volume")
    used = np.empty(0, int) if volume is None else np.flatnonzero((volume == 0).any(axis=0))
    if volume is None or not len(used):
        return prices, (used, used)
    close, part = prices.fields["close"][:, used], volume[:, used]
    priced = ~np.isnan(close)
    idle, traded = (part == 0) & priced, (part > 0) & priced
    trades = np.cumsum(traded, axis=0, dtype=np.int32)
    reports = trades > _LEAST_TRADED_SHARE * np.cumsum(priced, axis=0, dtype=np.int32)
    if "high" in prices.fields and "low" in prices.fields:
        flat = ~(prices.fields["high"][:, used] > prices.fields["low"][:, used])
    else:  # a column of zeros throughout says nothing
        flat = np.logical_or.accumulate((volume > 0).any(axis=1))[:, None]
    moves = _moves(close)

    quoted = idle & flat & (trades == 0)
    quotes = prices.fields.get("raw_close", prices.fields["close"])[:, used]
    # A yen in dollars is as small, but has more digits than a share's smallest ticks.
    on_ticks = np.logical_and.accumulate(~(np.abs(np.round(quotes, 4) - quotes) > 1e-6 * quotes), axis=0)
    cheap = (quotes < _LEAST_QUOTE) & on_ticks
    junk = quoted & (cheap | np.logical_or.accumulate(quoted & (moves > _LARGEST_QUOTE_MOVE), axis=0))
    rows, columns = cells(junk)
    issues.add("untraded price", "set to missing", "before any trade", **prices.place(rows, used[columns]))
    prices = remove(prices, (*PRICES, "raw_close"), rows, used[columns])
    close = np.where(junk, np.nan, close)

    # Vendors leave the volume of auctions out of intraday bars, and that of whole days out of bars with a range.
    stale = idle & reports & ((flat & (prices.dates.tz is None)) | (moves > JUMP))
    last = carried_forward(np.where(stale, np.nan, close))
    rows, columns = cells(stale & (np.abs(close / last - 1) > 1e-4))
    at, last = (rows, used[columns]), last[rows, columns]
    details = [f"{move:+.1%} without volume" for move in close[rows, columns] / last - 1]
    issues.add("untraded price", "took the last traded price", details, **prices.place(*at))
    fields = dict(prices.fields)
    for name in (name for name in (*PRICES, "raw_close") if name in fields and len(rows)):
        fields[name] = fields[name].copy()
        fields[name][at] = fields[name][at] * last / close[rows, columns] if name == "raw_close" else last

    rows, columns = cells(traded & (trades == 1) & (_moves(close) > JUMP) & (np.cumsum(idle, axis=0) > 0))
    detail = "the first trade is far from the quotes before it"
    issues.add("untraded price", "no return from it", detail, **prices.place(rows, used[columns]))
    return replace(prices, fields=fields), (rows, used[columns])


def _moves(close: np.ndarray) -> np.ndarray:
    """Each close over the one before, or the inverse where that is larger."""
    ratios = ratios_to_last(close)
    return np.fmax(ratios, 1 / ratios)
