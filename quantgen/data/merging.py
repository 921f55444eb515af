"""Merging new prices into stored ones, and telling a vendor's re-basing from a revision of history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from quantgen.data.adjustment import one_scale
from quantgen.data.ingest.column_names import BAR_FIELDS, PRICES
from quantgen.data.ingest.quality import nearest_split
from quantgen.data.ingest.records import Prices, carried_forward, cells
from quantgen.data.memory import check_fits
from quantgen.errors import DataError

ONE_SIZE = "A store holds daily bars or intraday ones, not both. Append these to another store."
_NOISE = 1e-6
# Vendors work their adjusted closes out afresh for each request, in single precision.
_ADJUSTED_NOISE = 1e-5


@dataclass(frozen=True, eq=False)
class Merged:
    """The outcome of a merge.

    Attributes:
        prices: the stored prices themselves if nothing changed.
        added: how many bars are new.
        revised: the columns date, symbol, field, old and new.
        rebased: by symbol, the factor that its stored adjusted closes were multiplied by.
        unchecked: symbols with adjusted closes whose new bars overlap no stored one.
        restated: whether the vendor has rescaled the closes themselves, which so are not prices as traded.
    """

    prices: Prices
    added: int
    revised: pd.DataFrame
    rebased: pd.Series
    unchecked: pd.Index
    restated: bool


def merge_prices(
    stored: Prices | None, incoming: Prices, *, as_traded: bool = False, derivatives: Sequence[str] = ()
) -> Merged:
    """New values replace stored ones, and a missing value never erases one.

    With `as_traded`, a new close that differs from the stored one corrects it, and is never the vendor's rescaling.
    Neither is one of `derivatives`, which may also be zero or below.
    """
    incoming = _on_traded_scale(replace(incoming, fields=one_scale(incoming.fields)))
    base = stored or Prices(incoming.dates[:0], incoming.symbols[:0], {})
    if (base.dates.tz is None) != (incoming.dates.tz is None):
        raise DataError(ONE_SIZE)
    main = "returns" if "returns" in incoming.fields else "close"
    if stored and ("returns" in stored.fields) != (main == "returns"):
        raise DataError("A store holds prices or returns, not both. Append these to another store.")
    if base.dates.tz is not None:
        incoming = replace(incoming, dates=incoming.dates.tz_convert(base.dates.tz))
    dates, symbols = base.dates.union(incoming.dates), base.symbols.union(incoming.symbols).sort_values()
    names = [
        name
        for name in dict.fromkeys((*BAR_FIELDS, *base.fields, *incoming.fields))
        if name in base.fields | incoming.fields
    ]
    check_fits(len(dates), len(symbols), 2 * len(names))
    whole = {name: _spread(base, name, dates, symbols) for name in names}
    places = dates.get_indexer(incoming.dates), symbols.get_indexer(incoming.symbols)
    block = _block(*places)
    new = {name: values.copy() for name, values in incoming.fields.items()}
    is_stock = ~incoming.symbols.isin(derivatives)
    for name in new.keys() & {*PRICES, "adj_close"}:
        new[name][(new[name] <= 0) & (whole[name][block] > 0) & is_stock] = np.nan
    added = np.count_nonzero(np.isnan(whole[main][block]) & ~np.isnan(new[main]))

    rebased, unchecked = pd.Series(dtype=float, name="factor"), incoming.symbols[:0]
    settled, restated = np.zeros(new[main].shape, bool), False
    if main == "close" and stored:
        vendor_adjusts = "adj_close" in new
        factors, settled, overlaps = _rebase(whole, new, places, is_stock)
        if as_traded:
            settled &= np.isclose(new["close"], whole["close"][block], rtol=_NOISE, atol=0)
        # A bar that the vendor has only rescaled stays as it was first stored, when it knew of no later action.
        kept = settled & ~np.isclose(new["close"], whole["close"][block], rtol=_NOISE, atol=0)
        for name in new.keys() & {*BAR_FIELDS, "dividends"}:
            new[name][kept] = np.nan
        restated = bool(kept.any())
        rebased = pd.Series(factors, incoming.symbols, name="factor")[factors != 1]
        has_history = (whole["close"][:, places[1]] > 0).any(axis=0)
        unchecked = incoming.symbols[
            has_history & ~overlaps & (new["close"] > 0).any(axis=0) & vendor_adjusts & is_stock
        ]

    changed, revisions = len(rebased) > 0, []
    for name, values in new.items():
        old = whole[name][block]
        write, known = ~np.isnan(values), ~np.isnan(old)
        noise = _ADJUSTED_NOISE if name == "adj_close" else _NOISE
        write[known] &= ~np.isclose(values[known], old[known], rtol=noise, atol=0)
        rows, columns = cells(write & known & ~(settled & (name in (*BAR_FIELDS, "dividends"))))
        place = {"date": incoming.dates[rows].tz_localize(None), "symbol": incoming.symbols[columns], "field": name}
        revisions.append(pd.DataFrame(place | {"old": old[rows, columns], "new": values[rows, columns]}))
        whole[name][block] = np.where(write, values, old)
        changed |= bool(write.any())
    changed |= (len(dates), len(symbols)) != (len(base.dates), len(base.symbols))
    revised = pd.concat(revisions).sort_values(["date", "symbol"], kind="stable", ignore_index=True)
    prices = Prices(dates, symbols, whole) if changed else base
    return Merged(prices, int(added), revised, rebased, unchecked, restated)


def _on_traded_scale(prices: Prices) -> Prices:
    if "raw_close" not in prices.fields:
        return prices
    fields = dict(prices.fields)
    close, raw = fields["close"], fields.pop("raw_close")
    raw = np.where(raw > 0, raw, close)
    with np.errstate(divide="ignore", invalid="ignore"):
        fields |= {
            name: np.where(raw == close, fields[name], fields[name] / close * raw) for name in PRICES if name in fields
        }
    return replace(prices, fields={"adj_close": close, **fields})


def _spread(prices: Prices, name: str, dates: pd.DatetimeIndex, symbols: pd.Index) -> np.ndarray:
    values = np.full((len(dates), len(symbols)), np.nan)
    if name in prices.fields:
        values[_block(dates.get_indexer(prices.dates), symbols.get_indexer(prices.symbols))] = prices.fields[name]
    return values


def _block(rows: np.ndarray, columns: np.ndarray) -> tuple:
    """The index of these rows and columns: slices where it can be, which are many times quicker."""
    runs = [slice(each[0], each[-1] + 1) if (np.diff(each) == 1).all() else each for each in (rows, columns)]
    return tuple(runs) if any(isinstance(each, slice) for each in runs) else np.ix_(rows, columns)


def _rebase(
    whole: dict[str, np.ndarray], new: dict[str, np.ndarray], places: tuple[np.ndarray, ...], is_stock: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bring stored and new adjusted closes to one basis, in place: that of whichever reaches later.

    Returns each new symbol's factor on its stored history, the bars that differ only by it, and which symbols overlap.
    """
    rows, columns = places
    close = whole["close"][:, columns]
    counts, shared = is_stock & (close > 0).any(axis=0), (close[rows] > 0) & (new["close"] > 0)
    factors, settled = np.ones(len(columns)), np.zeros(shared.shape, bool)
    if "adj_close" not in whole and not shared.any():
        return factors, settled, shared.any(axis=0)
    stored = whole["adj_close"][:, columns] if "adj_close" in whole else np.full(close.shape, np.nan)
    given = new["adj_close"] if "adj_close" in new else np.full(shared.shape, np.nan)
    stored_has, new_has = (stored > 0).any(axis=0), np.asarray((given > 0).any(axis=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        carried = carried_forward(np.where((stored > 0) & (close > 0), stored / close, np.nan))
        steps = np.nan_to_num(carried_forward(carried[::-1])[::-1], nan=1.0)
        old_adjusted = np.where(stored > 0, stored, close * steps)
        before, raw_agrees = old_adjusted[rows], np.isclose(new["close"], close[rows], rtol=_NOISE, atol=0)
        # A bare close is on the stored bar's own scale or on the latest, whichever explains it better.
        own, latest = new["close"] * steps[rows], new["close"] * steps[-1]
        last_agrees = raw_agrees[_last(shared), np.arange(len(columns))] | ~shared.any(axis=0)
        is_own = ~(np.abs(latest - before) < np.abs(own - before)) & last_agrees
        new_adjusted = np.where(new_has, given, np.where(is_own, own, latest))
        differs = shared & (~raw_agrees | (np.abs(new_adjusted / before - 1) > _ADJUSTED_NOISE))

    adjusts, is_older = counts & (stored_has | new_has), rows[_last(new["close"] > 0)] < _last(close > 0)
    for at in np.flatnonzero(counts & differs.any(axis=0)):
        overlap = np.flatnonzero(shared[:, at])
        factor, agrees = _common_ratio(before[overlap, at], new_adjusted[overlap, at], raw_agrees[overlap, at])
        adjusts[at] |= factor != 1
        if factor != 1 and is_older[at]:
            new_adjusted[:, at] /= factor
            for values in (*new.values(), new_adjusted):
                values[overlap[agrees], at] = np.nan
        elif factor != 1:
            factors[at], settled[overlap[agrees], at] = factor, True
        elif adjusts[at] and len(moved := overlap[~raw_agrees[overlap, at]]):
            # Bars from before an earlier re-basing come again.
            same = np.abs(new_adjusted[:, at] - before[:, at]) <= _tolerance(before[:, at], new_adjusted[:, at], 1.0)
            if new_has[at]:
                rescaled = ~np.isnan(nearest_split(new["close"][moved, at] / close[rows[moved], at]))
            else:
                rescaled = steps[rows[moved], at] != steps[-1, at]
            settled[moved, at] = same[moved] & rescaled
    if adjusts.any():
        old_adjusted[np.isnan(carried) & stored_has] = np.nan  # their factor may be that of bars which were not read
        whole.setdefault("adj_close", np.full(whole["close"].shape, np.nan))
        whole["adj_close"][:, columns] = np.where(adjusts, old_adjusted * factors, stored)
        new["adj_close"] = np.where(adjusts, new_adjusted, given)
    return factors, settled, shared.any(axis=0)


def _last(flags: np.ndarray) -> np.ndarray:
    """The last row that is true in each column."""
    return len(flags) - 1 - flags[::-1].argmax(axis=0)


def _common_ratio(old: np.ndarray, new: np.ndarray, raw_agrees: np.ndarray) -> tuple[float, np.ndarray]:
    """The one factor between two adjusted series where their overlap begins (else 1), and the bars that it explains."""
    ratios = new / old
    usable = ratios[ratios > 0]
    nothing = 1.0, np.zeros(len(ratios), bool)
    if not len(usable):
        return nothing
    if len(usable) == 1:
        # One bar shows a new basis only if its traded close is unchanged, or it has moved as by a split.
        plain = raw_agrees.all() or not np.isnan(nearest_split(usable)[0])
        return (float(usable[0]), ratios > 0) if plain and abs(usable[0] - 1) > _ADJUSTED_NOISE else nothing
    guess = np.median(usable[:3]) if len(usable) > 2 else usable[0]
    agrees = np.abs(new - guess * old) <= _tolerance(old, new, guess)
    factor = float(np.median(ratios[agrees])) if agrees.any() else 1.0
    unmoved = np.abs(usable[:3] - 1) <= _ADJUSTED_NOISE
    if agrees[ratios > 0][:3].sum() < 2 or abs(factor - 1) <= _ADJUSTED_NOISE or 2 * unmoved.sum() >= len(unmoved):
        return nothing
    return factor, agrees


def _tolerance(old: np.ndarray, new: np.ndarray, factor: float) -> np.ndarray:
    return _ADJUSTED_NOISE * new + _rounding(new) + factor * _rounding(old)


def _rounding(values: np.ndarray) -> float:
    """The most that rounding to their number of decimals, at least two, can have moved these values."""
    values = values[~np.isnan(values)]
    return next(
        (0.5 * 10.0**-digits for digits in (2, 3, 4) if np.allclose(values, values.round(digits), 0, 1e-9)), 0.0
    )
