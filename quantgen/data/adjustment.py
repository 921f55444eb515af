"""A vendor's adjusted prices, counted forward from the first traded price so that no level knows of a later action."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.quality import JUMP, nearest_split
from quantgen.data.ingest.records import Prices, carried_forward, cells
from quantgen.tables.issues import Issues

_PART = "(open|high|low|vwap|volume)"
_ADJUSTED = re.compile(f"adj(?:usted)?_?{_PART}|{_PART}_?(?:adj|adjusted|qfq)")
_FACTORS = ("adj_factor", "cfacpr", "cfacshr", "ajexdi", "close_qfq")
# Splits in a year of one symbol. Closes that are adjusted for splits show fewer, through their vendor's slips.
_FEWEST_SPLITS = 0.005


def vendor_adjusted(prices: Prices, issues: Issues) -> tuple[Prices, np.ndarray]:
    """Prices with the vendor's returns from each symbol's first traded close on, and the bars that the vendor adjusted.

    `raw_close` is among the fields wherever the source has two closes.
    """
    fields = one_scale(prices.fields)
    close = fields["close"]
    by_vendor = np.zeros(close.shape, bool)
    if not fields.keys() & {"raw_close", "adj_close"}:
        return prices, by_vendor
    traded = adjusted = close
    if "raw_close" in fields:
        by_vendor = ~np.isnan(fields["raw_close"])
        traded = np.where(by_vendor, fields["raw_close"], close)
    stated = np.where(by_vendor, traded, np.nan) if "raw_close" in fields else close
    if "adj_close" in fields:
        by_vendor |= ~np.isnan(fields.pop("adj_close"))
        adjusted = _vendor_close(prices, issues)
    adjusted = from_first_traded(adjusted, stated)
    # Dividing first keeps a high that equals the close equal to it.
    fields |= {
        name: np.where(adjusted == close, fields[name], fields[name] / close * adjusted)
        for name in PRICES
        if name in fields
    }
    return replace(prices, fields=fields | {"raw_close": traded}), by_vendor


def from_first_traded(adjusted: np.ndarray, traded: np.ndarray) -> np.ndarray:
    """Each column of `adjusted`, times the constant that makes it `traded` on the first row that has both."""
    first = ((adjusted > 0) & (traded > 0)).argmax(axis=0), np.arange(adjusted.shape[1])
    usable = (adjusted[first] > 0) & (traded[first] > 0)
    levels = adjusted * np.divide(traded[first], adjusted[first], out=np.ones(len(usable)), where=usable)
    # Until the first action they are the traded prices to the bit, so that ties stay ties.
    return np.where(np.abs(levels - traded) <= 1e-14 * traded, traded, levels)


def one_scale(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The fields without the other back-adjusted columns beside an adjusted close, whose levels foretell splits."""
    fields = dict(fields)
    if "close" not in fields or not fields.keys() & {"raw_close", "adj_close"}:
        return fields
    if "unadjusted_volume" in fields:
        fields["volume"] = fields.pop("unadjusted_volume")
    for name in [name for name in fields if name in _FACTORS or _ADJUSTED.fullmatch(name)]:
        values, match = fields.pop(name), _ADJUSTED.fullmatch(name)
        if match and (part := match[1] or match[2]) not in fields:
            with np.errstate(divide="ignore", invalid="ignore"):
                if part == "volume":
                    scale = fields.get("adj_close", fields["close"]) / fields.get("raw_close", fields["close"])
                else:
                    scale = fields["close"] / fields.get("adj_close", fields["close"])
            fields[part] = values * np.where(np.isfinite(scale), scale, np.nan)
    return fields


class Rescaling(NamedTuple):
    """The signs that a vendor has rescaled even the traded closes. The first three are by symbol.

    Attributes:
        bare: priced, and not adjusted by the vendor.
        unproven: adjusted by the vendor, beside closes that are not named as the traded ones.
        splits: how often the traded close falls at a split. Yahoo's Close, beside its Adj Close, never does.
        unexplained: false if there are records of actions, and the closes show them.
    """

    bare: np.ndarray
    unproven: np.ndarray
    splits: np.ndarray
    unexplained: bool

    def is_likely(self, dates: pd.DatetimeIndex) -> bool:
        years = (dates[-1] - dates[0]).days / 365.25
        shows_splits = self.splits.sum() > _FEWEST_SPLITS * years * len(self.splits)
        return bool((self.bare.any() and self.unexplained) or (self.unproven.any() and not shows_splits))


def splits_shown(prices: Prices) -> np.ndarray:
    """By symbol, how often `raw_close` falls at a split, as traded prices do."""
    scale = carried_forward(prices.fields["close"] / prices.fields["raw_close"])
    steps = scale[1:] / scale[:-1]
    rows, columns = cells((steps > JUMP) | (steps < 1 / JUMP))
    steps = steps[rows, columns]
    is_split = np.abs(np.maximum(steps, 1 / steps) / nearest_split(steps) - 1) < 0.02
    return np.bincount(columns[is_split], minlength=len(prices.symbols))


def _vendor_close(prices: Prices, issues: Issues) -> np.ndarray:
    """`adj_close`, with its holes filled from `close` and the last known factor."""
    close, adjusted = prices.fields["close"], prices.fields["adj_close"]
    holes = np.isnan(adjusted) & ~np.isnan(close)
    if not holes.any():
        return np.where(np.isnan(close), np.nan, adjusted)
    factor = carried_forward(adjusted / close)
    issues.add("missing adjusted close", "took the close", **prices.place(*cells(holes & ~np.isnan(factor[-1]))))
    filled = np.where(np.isnan(adjusted / close), close * factor, adjusted)
    # Where the series starts late it is joined on to the closes before it, which stay as they are.
    return np.where(np.isnan(factor), close, from_first_traded(filled, close))
