"""Fills gathered into round trips."""

import numpy as np

from quantgen.core.jit import kernel

# Values are the ledger's own. Prices are summed share by share, for their means.
TRIP_COLUMNS = (
    *("column", "side", "entry_bar", "exit_bar", "reason", "fees", "units"),
    *("entry_value", "entry_shares", "entry_prices", "exit_value", "exit_shares", "exit_prices"),
    *("slippage", "income"),
)
_COLUMN, _SIDE, _ENTRY_BAR, _EXIT_BAR, _REASON, _FEES, _UNITS = range(7)
_ENTRY, _ENTRY_SHARES, _ENTRY_PRICES, _EXIT, _EXIT_SHARES, _EXIT_PRICES, _SLIPPAGE, _INCOME = range(7, 15)


def round_trips(fills: np.ndarray, width: int, roll: int) -> np.ndarray:
    """One row of `TRIP_COLUMNS` for each stretch from flat to flat. An open trip has an exit bar of -1.

    A fill that flips a position ends one trip and starts the next, and its fee is shared by size. One whose reason is
    `roll` only adds its costs.
    """
    trips = np.zeros((len(fills), len(TRIP_COLUMNS)))
    return trips[: _gather(fills, roll, np.full(width, -1), trips)].copy()


@kernel(allocates=False)
def _gather(fills: np.ndarray, roll: int, current: np.ndarray, trips: np.ndarray) -> int:
    count = 0
    for fill in fills:
        bar, i, reason, units = fill[0], np.int64(fill[1]), fill[2], fill[3]
        price, scale, fee, value = fill[4], fill[5], fill[6], abs(fill[8])
        if len(fill) > 9 and current[i] >= 0:
            trip = trips[current[i]]
            trip[_INCOME] += fill[10]
            if reason == roll:
                trip[_FEES] += fee
                trip[_SLIPPAGE] += fill[7]
                continue
            trip[_UNITS] = abs(fill[9])  # a dividend in cash changes them without a fill
        size = left = abs(units)
        side = 1.0 if units > 0.0 else -1.0
        if current[i] >= 0 and trips[current[i], _SIDE] != side:
            trip = trips[current[i]]
            part = size if size <= trip[_UNITS] * (1.0 + 1e-9) else trip[_UNITS]
            trip[_EXIT] += value * (part / size)
            trip[_EXIT_PRICES] += part * price
            trip[_EXIT_SHARES] += part / scale
            trip[_FEES] += fee * part / size
            trip[_SLIPPAGE] += fill[7] * part / size
            if part >= trip[_UNITS] * (1.0 - 1e-9):
                trip[_EXIT_BAR], trip[_REASON], trip[_UNITS], current[i] = bar, reason, 0.0, -1
            else:
                trip[_UNITS] -= part
            left -= part
        if left > 0.0:
            if current[i] < 0:
                current[i] = count
                count += 1
                trip = trips[current[i]]
                trip[_COLUMN], trip[_SIDE], trip[_ENTRY_BAR], trip[_EXIT_BAR] = i, side, bar, -1.0
            trip = trips[current[i]]
            trip[_ENTRY] += value * (left / size)
            trip[_ENTRY_PRICES] += left * price
            trip[_ENTRY_SHARES] += left / scale
            trip[_FEES] += fee * left / size
            trip[_SLIPPAGE] += fill[7] * left / size
            trip[_UNITS] += left
    return count
