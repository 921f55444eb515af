"""Rolling statistics of order and shape, and recursions. See `moments` for what rolling kernels share."""

import numpy as np

from quantgen.alpha.kernels.simd import (
    WIDTH,
    absolute,
    floor,
    get,
    greatest,
    known,
    least,
    load,
    pick,
    put,
    scratch,
    splat,
    sqrt,
    store,
    where,
)
from quantgen.core.jit import kernel

MAX, MIN, ARGMAX, ARGMIN = range(4)
RANK, PRODUCT, MEAN_DEVIATION, SKEW, KURTOSIS = range(5)


def extreme(
    statistic: int, out: np.ndarray, columns: tuple[int, int], x: np.ndarray, window: int, min_periods: int
) -> None:
    """The largest or smallest value, or its place: 1 is the window's oldest bar, and the oldest of a tie wins."""
    _extreme(statistic, out, *columns, x, window, min_periods, scratch(3 * window))


def quantile(
    out: np.ndarray, columns: tuple[int, int], x: np.ndarray, window: int, share: float, min_periods: int
) -> None:
    """The quantile, interpolated linearly."""
    _quantile(out, *columns, x, window, share, min_periods, scratch(window + 1))


def scan(
    statistic: int, out: np.ndarray, columns: tuple[int, int], x: np.ndarray, window: int, min_periods: int
) -> None:
    """Statistics that read the whole window on every bar. Skew and excess kurtosis are corrected for sample size."""
    _scan(statistic, out, *columns, x, window, min_periods, scratch(len(x)))


@kernel(allocates=False)
def _extreme(
    statistic: int,
    out: np.ndarray,
    first: int,
    stop: int,
    x: np.ndarray,
    window: int,
    min_periods: int,
    tails: np.ndarray,
) -> None:
    sign = 1.0 if statistic == MAX or statistic == ARGMAX else -1.0  # noqa: SIM109
    zero, lowest = splat(0.0), splat(-np.inf)
    for start in range(0, len(x), window):
        for i in range(first, stop, WIDTH):
            count, best, place = zero, lowest, zero
            for k in range(window - 1, -1, -1):
                put(tails, 3 * k, count)
                put(tails, 3 * k + 1, best)
                put(tails, 3 * k + 2, place)
                if start > 0:
                    value = sign * load(x, start - window + k, i)
                    count += where(known(value), 1.0, 0.0)
                    place, best = where(value >= best, k - window, place), greatest(value, best)

            count, best, place = zero, lowest, zero
            for k in range(min(window, len(x) - start)):
                value = sign * load(x, start + k, i)
                count += where(known(value), 1.0, 0.0)
                place, best = where(value > best, k, place), greatest(value, best)
                tail_best = get(tails, 3 * k + 1)
                if statistic < ARGMAX:
                    result = sign * greatest(best, tail_best)
                else:
                    oldest = k - window + 1 if start > 0 else 0
                    result = where(best > tail_best, place, get(tails, 3 * k + 2)) + (1 - oldest)
                store(out, start + k, i, where(count + get(tails, 3 * k) >= min_periods, result, np.nan))


@kernel(allocates=False)
def _quantile(
    out: np.ndarray,
    first: int,
    stop: int,
    x: np.ndarray,
    window: int,
    share: float,
    min_periods: int,
    ordered: np.ndarray,
) -> None:
    absent = splat(np.inf)  # sorts last
    for i in range(first, stop, WIDTH):
        for k in range(window + 1):
            put(ordered, k, absent)
        count = splat(0.0)
        for t in range(len(x)):
            entering = least(load(x, t, i), absent)
            leaving = least(load(x, t - window, i), absent) if t >= window else absent
            count += where(known(entering), 1.0, 0.0) - where(known(leaving), 1.0, 0.0)
            # One pass without branches closes the leaver's gap and opens one for the newcomer.
            below, here = splat(-np.inf), get(ordered, 0)
            for k in range(window):
                above = get(ordered, k + 1)
                kept = where(here < leaving, here, above)
                put(ordered, k, greatest(below, least(kept, entering)))
                below, here = kept, above
            position = share * greatest(count - 1.0, 0.0)
            slot = floor(position)
            low, high = pick(ordered, slot), pick(ordered, slot + 1.0)
            result = where(position > slot, low + (high - low) * (position - slot), low)
            store(out, t, i, where(count >= min_periods, result, np.nan))


@kernel(allocates=False)
def _scan(
    statistic: int,
    out: np.ndarray,
    first: int,
    stop: int,
    x: np.ndarray,
    window: int,
    min_periods: int,
    history: np.ndarray,
) -> None:
    zero = splat(0.0)
    for i in range(first, stop, WIDTH):
        n, pivot = zero, zero
        for t in range(len(x)):
            today = load(x, t, i)
            n += where(known(today), 1.0, 0.0)
            if t >= window:
                n -= where(known(get(history, t - window)), 1.0, 0.0)
            put(history, t, today)
            oldest = max(0, t - window + 1)
            if statistic == RANK:
                below, not_above = zero, zero
                for s in range(oldest, t):
                    value = get(history, s)
                    below = where(value < today, below + 1.0, below)
                    not_above = where(value <= today, not_above + 1.0, not_above)
                result = where(known(today), (0.5 * (below + not_above) + 1.0) / n, np.nan)
            elif statistic == PRODUCT:
                result = splat(1.0)
                for s in range(oldest, t + 1):
                    result *= where(known(get(history, s)), get(history, s), 1.0)
            else:
                pivot, total = where(known(today), today, pivot), zero
                for s in range(oldest, t + 1):
                    total += where(known(get(history, s)), get(history, s) - pivot, 0.0)
                mean, m1, m2, m3, m4 = total / n, zero, zero, zero, zero
                for s in range(oldest, t + 1):
                    step = where(known(get(history, s)), get(history, s) - pivot - mean, 0.0)
                    square = step * step
                    m1, m2, m3, m4 = m1 + absolute(step), m2 + square, m3 + square * step, m4 + square * square
                if statistic == MEAN_DEVIATION:
                    result = m1 / n
                elif statistic == SKEW:
                    result = n * sqrt((n - 1.0) / m2) / (n - 2.0) * m3 / m2
                else:
                    result = ((n + 1.0) * n * m4 / (m2 * m2) - 3.0 * (n - 1.0)) * (n - 1.0) / ((n - 2.0) * (n - 3.0))
                    result = where(n > 3.0, result, np.nan)
            store(out, t, i, where(n >= min_periods, result, np.nan))


@kernel(allocates=False)
def delay(out: np.ndarray, columns: tuple[int, int], x: np.ndarray, lag: int) -> None:
    """The value `lag` bars ago."""
    for t in range(len(x)):
        for i in range(columns[0], columns[1], WIDTH):
            store(out, t, i, load(x, t - lag, i) if t >= lag else splat(np.nan))


@kernel(allocates=False)
def smooth(
    wilder: bool, out: np.ndarray, columns: tuple[int, int], x: np.ndarray, window: int, min_periods: int
) -> None:
    """An exponential mean, NaN on bars where `x` is missing.

    With `wilder`, it starts as the plain mean of `window` values and then moves by 1 / window per value. Otherwise
    it is the weighted mean of all values so far, where a weight shrinks by 2 / (window + 1) per bar.
    """
    decay = 1.0 - 2.0 / (window + 1.0)
    for i in range(columns[0], columns[1], WIDTH):
        mean = weight = count = splat(0.0)
        for t in range(len(x)):
            value = load(x, t, i)
            seen = where(known(value), 1.0, 0.0)
            count += seen
            weight = least(count, window) if wilder else weight * decay + seen
            moved = where(weight == 1.0, value, mean + (value - mean) * (1.0 / weight))
            mean = where(known(value), moved, mean)
            store(out, t, i, where(count >= min_periods, moved, np.nan))


@kernel(allocates=False)
def fill_forward(out: np.ndarray, columns: tuple[int, int], x: np.ndarray, limit: int) -> None:
    """The last known value, if it is at most `limit` bars old."""
    for i in range(columns[0], columns[1], WIDTH):
        last, age = splat(np.nan), splat(0.0)
        for t in range(len(x)):
            value = load(x, t, i)
            last, age = where(known(value), value, last), where(known(value), 0.0, age + 1.0)
            store(out, t, i, where(age <= limit, last, np.nan))


@kernel(allocates=False)
def hold(out: np.ndarray, columns: tuple[int, int], entries: np.ndarray, exits: np.ndarray) -> None:
    """1 from an entry until an exit, else 0; NaN until `entries` has a value. Both at once, or NaN, change nothing."""
    for i in range(columns[0], columns[1], WIDTH):
        held, offset = splat(0.0), splat(-np.inf)  # which is stored as NaN, until an entry makes it 0
        for t in range(len(entries)):
            entry = load(entries, t, i)
            change = where(entry != 0.0, 1.0, 0.0) - where(load(exits, t, i) != 0.0, 1.0, 0.0)
            held, offset = least(greatest(held + change, 0.0), 1.0), greatest(entry * 0.0, offset)
            store(out, t, i, held + offset)


@kernel(allocates=False)
def crossing(out: np.ndarray, columns: tuple[int, int], x: np.ndarray, y: np.ndarray) -> None:
    """`x > y and delay(x <= y)`: 0 where either is false, and else NaN where either is unknown."""
    for t in range(len(x)):
        for i in range(columns[0], columns[1], WIDTH):
            a, b = load(x, t, i), load(y, t, i)
            a_before = b_before = splat(np.nan)
            if t:
                a_before, b_before = load(x, t - 1, i), load(y, t - 1, i)
            crossed = where((a > b) & (a_before <= b_before), 1.0, np.nan)
            store(out, t, i, where((a <= b) | (a_before > b_before), 0.0, crossed))


@kernel(allocates=False)
def bars_since(out: np.ndarray, columns: tuple[int, int], condition: np.ndarray) -> None:
    """Bars since the condition was last true, and NaN until it has been. A missing one is not true."""
    for i in range(columns[0], columns[1], WIDTH):
        age = splat(np.nan)
        for t in range(len(condition)):
            age = where(load(condition, t, i) != 0.0, 0.0, age + 1.0)
            store(out, t, i, age)


@kernel(allocates=False)
def accumulate(out: np.ndarray, columns: tuple[int, int], x: np.ndarray) -> None:
    """The sum of the known values so far, NaN on bars where `x` is missing."""
    for i in range(columns[0], columns[1], WIDTH):
        total = splat(0.0)
        for t in range(len(x)):
            moved = total + load(x, t, i)
            total = where(known(moved), moved, total)
            store(out, t, i, moved)
