"""Finding each symbol's own bars, which are those with a close, and closing the gaps between them."""

import numpy as np

from quantgen.alpha.kernels.simd import WIDTH, load, store
from quantgen.core.jit import kernel


@kernel(allocates=False)
def spans(close: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, counts: np.ndarray) -> None:
    """Each symbol's first and last own bar, and their number. Without any, its first is past the end."""
    for i in range(len(firsts)):
        firsts[i], lasts[i], counts[i] = len(close), len(close) - 1, 0
    for t in range(len(close)):
        for i in range(len(firsts)):
            is_own = not np.isnan(close[t, i])
            firsts[i] = min(firsts[i], t if is_own else len(close))
            lasts[i] = t if is_own else lasts[i]
            counts[i] += is_own


@kernel(allocates=False)
def packing(
    close: np.ndarray, columns: np.ndarray, bars: np.ndarray, gaps: np.ndarray, rows: np.ndarray, places: np.ndarray
) -> None:
    """For `columns`, the row that each place is packed from, and the place that each row is packed to.

    `bars` and `gaps` are the places of each column's first own bar and first gap, and are used up as cursors.
    """
    for t in range(len(close)):
        for k in range(len(columns)):
            if not np.isnan(close[t, columns[k]]):
                place, bars[k] = bars[k], bars[k] + 1
            elif t < bars[k]:  # not yet listed
                place = t
            else:
                place, gaps[k] = gaps[k], gaps[k] + 1
            rows[place, k], places[t, k] = t, place


@kernel(allocates=False)
def reorder(out: np.ndarray, x: np.ndarray, columns: np.ndarray, sources: np.ndarray, lead: int) -> None:
    """Copy `x`, taking `columns` from the rows `sources`. Unsigned indices need no check for a negative one.

    The plain copy runs `lead` rows ahead, and so brings into the cache what is then picked cell by cell.
    """
    for t in range(-lead, len(x)):
        if t + lead < len(x):
            for i in range(0, x.shape[1], WIDTH):
                store(out, t + lead, i, load(x, t + lead, i))
        if t >= 0:
            for k in range(len(columns)):
                out[t, columns[k]] = x[sources[t, k], columns[k]]


@kernel(allocates=False)
def blank_from(out: np.ndarray, starts: np.ndarray, bars: int) -> None:
    """Write NaN in so many bars from each column's start."""
    for i in range(len(starts)):
        for t in range(starts[i], min(starts[i] + bars, len(out))):
            out[t, i] = np.nan


@kernel(allocates=False)
def count_from(places: np.ndarray, firsts: np.ndarray, window: int) -> None:
    """Make places in a window count from each column's first bar, where the window begins before it."""
    for i in range(len(firsts)):
        for t in range(firsts[i], min(firsts[i] + window - 1, len(places))):
            places[t, i] -= firsts[i] - max(t - window + 1, 0)


@kernel(allocates=False)
def reach_back(close: np.ndarray, columns: np.ndarray, firsts: np.ndarray, row: int, stop: int, bars: int) -> int:
    """The earliest row that lies `bars` own bars before `row`, among `columns` with a close from there to `stop`."""
    earliest = row
    for i in columns:
        t = row
        while t < stop and np.isnan(close[t, i]):
            t += 1
        if t < stop:
            t, left = row, bars
            while left and t > firsts[i]:
                t -= 1
                left -= not np.isnan(close[t, i])
            earliest = min(earliest, t)
    return earliest
