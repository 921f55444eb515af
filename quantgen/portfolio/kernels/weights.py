"""Numba loops behind the rules: caps, neutrality, risk, and plans from entries and exits."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import choose


@kernel(reorder=True, allocates=False)
def fill_to(sizes: np.ndarray, caps: np.ndarray, total: float, out: np.ndarray) -> None:
    """Scale non-negative `sizes` to sum to `total`, each at most its cap. What a cap cuts off goes to the others.

    Where the caps cannot hold that much, every size that is not 0 ends at its cap.
    """
    scale = 0.0
    for _ in range(len(sizes) + 1):
        room, free = total, 0.0
        for i in range(len(sizes)):
            capped = sizes[i] * scale >= caps[i]
            room -= choose(capped, caps[i], 0.0)
            free += choose(capped, 0.0, sizes[i])
        if free == 0.0 or not room / free > scale:
            break
        scale = room / free
    for i in range(len(sizes)):
        out[i] = min(sizes[i] * scale, caps[i])


def cap_rows(weights: np.ndarray, cap: float, gross: float) -> None:
    """Scale each row, in place, to this gross exposure with no position beyond the cap."""
    _cap_rows(weights, np.full(weights.shape[1], cap), gross, np.empty(weights.shape[1]))


@kernel(allocates=False)
def _cap_rows(weights: np.ndarray, caps: np.ndarray, gross: float, sizes: np.ndarray) -> None:
    for t in range(len(weights)):
        for i in range(len(sizes)):
            sizes[i] = abs(weights[t, i])
        fill_to(sizes, caps, gross, sizes)
        for i in range(len(sizes)):
            weights[t, i] = -sizes[i] if weights[t, i] < 0.0 else sizes[i]


@kernel()
def _leg(row: np.ndarray, members: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """The columns among `members` that are on one side, and their sizes."""
    columns, sizes, count = np.empty(len(members), np.int64), np.empty(len(members)), 0
    for i in members:
        if row[i] * side > 0.0:
            columns[count], sizes[count] = i, row[i] * side
            count += 1
    return columns[:count], sizes[:count]


@kernel()
def _scale_leg(row: np.ndarray, members: np.ndarray, side: float, caps: np.ndarray, total: float) -> None:
    columns, sizes = _leg(row, members, side)
    fill_to(sizes, caps, total, sizes)
    for k in range(len(columns)):
        row[columns[k]] = side * sizes[k]


def balance_groups(weights: np.ndarray, order: np.ndarray, starts: np.ndarray, cap: float, gross: float) -> None:
    """Make each group's longs equal its shorts, in place, within the cap. Group g is `order[starts[g]:starts[g + 1]]`.

    A group keeps its share of the gross exposure as far as its thinner side can hold it; the rest goes to the others.
    """
    width = weights.shape[1]
    legs, budgets = np.empty((2, width)), np.empty((2, len(starts) - 1))
    _balance_groups(weights, order.astype(np.uintp), starts, np.full(width, cap), gross, legs, budgets)


@kernel(reorder=True, allocates=False)
def _balance_groups(
    weights: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    caps: np.ndarray,
    gross: float,
    legs: np.ndarray,
    budgets: np.ndarray,
) -> None:
    shares, room = budgets[0], budgets[1]
    for t in range(len(weights)):
        for k in range(len(order)):
            legs[0, k], legs[1, k] = max(0.0, weights[t, order[k]]), max(0.0, -weights[t, order[k]])
        for g in range(len(shares)):
            long, short = legs[0, starts[g] : starts[g + 1]], legs[1, starts[g] : starts[g + 1]]
            longs, shorts, size = 0, 0, 0.0
            for k in range(len(long)):
                longs, shorts, size = longs + (long[k] > 0.0), shorts + (short[k] > 0.0), size + long[k] + short[k]
            shares[g], room[g] = (size, caps[0] * min(longs, shorts)) if longs and shorts else (0.0, 0.0)
        fill_to(shares, room, 0.5 * gross, shares)
        for g in range(len(shares)):
            for side in range(2):
                leg = legs[side, starts[g] : starts[g + 1]]
                fill_to(leg, caps, shares[g], leg)
        for k in range(len(order)):
            weights[t, order[k]] = legs[0, k] - legs[1, k]


@kernel()
def _leg_beta(columns: np.ndarray, sizes: np.ndarray, betas: np.ndarray, caps: np.ndarray, total: float) -> float:
    scaled = np.empty(len(sizes))
    fill_to(sizes, caps, total, scaled)
    exposure = 0.0
    for k in range(len(columns)):
        exposure += scaled[k] * betas[columns[k]]
    return exposure


@kernel()
def balance_betas(weights: np.ndarray, betas: np.ndarray, cap: float, gross: float) -> np.ndarray:
    """Split the gross exposure between the legs, in place, so that their betas cancel within the cap.

    Returns, per row, whether they could: legs whose betas differ in sign cannot, and are left as they were.
    """
    everyone, caps = np.arange(weights.shape[1]), np.full(weights.shape[1], cap)
    balanced = np.zeros(len(weights), np.bool_)
    for t in range(len(weights)):
        (longs, long_sizes), (shorts, short_sizes) = _leg(weights[t], everyone, 1.0), _leg(weights[t], everyone, -1.0)
        all_long = _leg_beta(longs, long_sizes, betas[t], caps, gross)
        balanced[t] = all_long * _leg_beta(shorts, short_sizes, betas[t], caps, gross) > 0.0
        if balanced[t]:
            low, high = 0.0, gross
            for _ in range(52):
                long_total = 0.5 * (low + high)
                net = _leg_beta(longs, long_sizes, betas[t], caps, long_total)
                net -= _leg_beta(shorts, short_sizes, betas[t], caps, gross - long_total)
                low, high = (low, long_total) if net * all_long > 0.0 else (long_total, high)
            _scale_leg(weights[t], everyone, 1.0, caps, low)
            _scale_leg(weights[t], everyone, -1.0, caps, gross - low)
    return balanced


@kernel(allocates=False)
def count_known(out: np.ndarray, values: np.ndarray) -> None:
    """How many values each column has had so far. Numpy's `cumsum` walks down one column at a time, which is slow."""
    for t in range(len(values)):
        for i in range(values.shape[1]):
            out[t, i] = (out[t - 1, i] if t else 0) + (values[t, i] == values[t, i])


@kernel(reorder=True)
def trailing_volatility(weights: np.ndarray, returns: np.ndarray, bars: np.ndarray, window: int) -> np.ndarray:
    """Per row, the deviation that its weights would have had over the `window` returns up to its bar.

    A missing return counts as 0.
    """
    out, history = np.zeros(len(bars)), np.empty(window)
    for row in range(len(bars)):
        count = min(window, bars[row])  # the first bar has no return
        for k in range(count):
            total = 0.0
            for i in range(weights.shape[1]):
                change = returns[bars[row] - k, i]
                total += weights[row, i] * change if change == change else 0.0
            history[k] = total
        if count > 1:
            out[row] = history[:count].std() * np.sqrt(count / (count - 1))
    return out


# Bits of one cell of `events`.
ENTRY, EXIT, SHORT_ENTRY, SHORT_EXIT = 1, 2, 4, 8


@kernel()
def event_scores(events: np.ndarray) -> np.ndarray:
    """1 or -1 at an entry, 0 at an exit of the side last entered, else NaN. Contradicting signals cancel."""
    out = np.empty(events.shape)
    side = np.zeros(events.shape[1])
    for t in range(events.shape[0]):
        for i in range(events.shape[1]):
            long, short = events[t, i] & (ENTRY | EXIT), events[t, i] & (SHORT_ENTRY | SHORT_EXIT)
            entry = np.float64(long == ENTRY) - np.float64(short == SHORT_ENTRY)
            leaves = ((long == EXIT) & (side[i] > 0.0)) | ((short == SHORT_EXIT) & (side[i] < 0.0))
            out[t, i] = score = entry if entry != 0.0 else 0.0 if leaves else np.nan
            side[i] = choose(score == score, score, side[i])
    return out


@kernel()
def plan_changes(
    signal: np.ndarray,
    members: np.ndarray,
    bars: np.ndarray,
    span: tuple[int, int, int],
    size: float,
    repeats_are_fresh: bool,
    codes: tuple[int, int],
    memory: tuple[np.ndarray, np.ndarray, np.ndarray],
    plan: tuple[np.ndarray, ...],
) -> None:
    """Fill in weights, modes and fresh bars at the decision `bars`. NaN is no news, and leaving the universe an exit.

    `span` is a first bar, a stop and the first decision among them, and `memory` carries on from one span to the next.
    `codes` are the modes of a name whose signal has changed, and of one whose signal has not.
    """
    weights, modes, fresh_bar = plan
    state, decided, latest = memory
    shape, row = signal.shape, max(span[2], 0)
    for t in range(max(span[0], 0), span[1]):
        for i in range(shape[1]):
            value = signal[t, i] if len(members) == 0 or members[t, i] else 0.0
            fresh = (abs(value) > 0.0) & (repeats_are_fresh | (value * state[i] <= 0.0))
            latest[i] = t if fresh else latest[i]
            state[i] = choose(value == value, value, state[i])
        if t == bars[row]:
            for i in range(shape[1]):
                weights[row, i], fresh_bar[row, i] = state[i] * size, latest[i]
                modes[row, i] = codes[0] if state[i] != decided[i] else codes[1]
                decided[i] = state[i]
            row += 1
