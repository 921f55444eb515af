"""A benchmark's weights at each close, from an index's own or from capitalisations."""

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.data.delistings import delistings_of
from quantgen.data.ingest.records import Prices, carried_forward
from quantgen.data.panel import Panel, describe_time
from quantgen.errors import DataError

INDEX_WEIGHT = "index_weight"
_LONGEST_PAUSE = 60  # bars without a price, after which only a universe keeps a name in a benchmark


def index_weights(universe: pd.DataFrame, prices: Prices, moments: pd.DatetimeIndex) -> np.ndarray:
    """Dates x symbols, summing to 1: each list's weights, as prices have moved them since. NaN without weights."""
    close, found = carried_forward(prices.fields["close"]), np.full(prices.fields["close"].shape, np.nan)
    dates = pd.DatetimeIndex(universe["date"])
    starts = np.append(moments.searchsorted(dates), len(moments))
    bases = np.maximum(moments.normalize().searchsorted(dates, "right") - 1, 0)
    for number, (symbols, weights) in enumerate(zip(universe["symbols"], universe["weights"], strict=True)):
        if np.ndim(weights):
            rows, base = np.arange(starts[number], starts[number + 1]), bases[number]
            stated = pd.Series(weights, symbols, float).reindex(prices.symbols, fill_value=0.0).to_numpy()
            growth = np.where((rows > base)[:, None], close[rows] / close[base], 1.0)
            found[rows] = stated * np.nan_to_num(growth, nan=1.0) * (close[rows] > 0)
    totals = found.sum(axis=1, keepdims=True)
    return found / np.where(totals > 0, totals, np.nan)


def benchmark_weights(panel: Panel, field: str | None) -> np.ndarray:
    """Dates x symbols, read-only: the members' shares of a field, or equal ones. A row sums to 1, or is all 0.

    A reported figure, such as a monthly capitalisation, moves with the price since it became known. A suspended member
    keeps its last value.
    """
    if (key := f"benchmark weights: {field}") not in panel.memo:
        is_priced, universe = panel.array("close") > 0, panel.universe
        rows = np.arange(len(is_priced))[:, None]
        last_priced = np.maximum.accumulate(np.where(is_priced, rows, -1))
        counts = (last_priced >= 0) & ((rows - last_priced <= _LONGEST_PAUSE) | (universe is not None))
        for bar, column, _, until in zip(*delistings_of(panel), strict=True) if len(panel.delistings) else ():
            counts[bar:until, column] = False
        sizes = counts * (1.0 if field is None else _sizes(panel, field, last_priced))
        sizes *= True if universe is None else universe.to_numpy()
        totals = sizes.sum(axis=1, keepdims=True)
        panel.memo[key] = readonly(sizes / np.where(totals > 0, totals, 1.0))
    return panel.memo[key]


def _sizes(panel: Panel, field: str, last_priced: np.ndarray) -> np.ndarray:
    if field == INDEX_WEIGHT and field not in panel:
        raise DataError("The panel has no index weights. Load a universe with the columns date, symbol and weight.")
    sizes = panel.array(field)
    if (wrong := (sizes < 0) | np.isinf(sizes)).any():
        row, column = np.argwhere(wrong)[0]
        raise DataError(
            f"{field} is {sizes[row, column]:g} for {panel.symbols[column]} on {describe_time(panel.dates[row])}, so "
            "it cannot weight a benchmark. Name a field of capitalisations or index weights."
        )
    if f"{field}_age" in panel.computed:
        days, close = panel.days.to_numpy("datetime64[D]").astype(float), carried_forward(panel.array("close"))
        known = days.searchsorted(days[:, None] - np.nan_to_num(panel.array(f"{field}_age")), "right") - 1
        known = np.clip(known, 0, np.arange(len(days))[:, None])
        sizes = sizes * np.nan_to_num(close / np.take_along_axis(close, known, axis=0), nan=1.0)
    # Among the prices, a field has no value on a day without a bar.
    paused = np.take_along_axis(sizes, np.maximum(last_priced, 0), axis=0)
    return np.nan_to_num(np.where(np.isnan(sizes), paused, sizes))
