"""From entries, exits and position signals to plans that trade only on news."""

import numpy as np

from quantgen.kernels.accounts import REBALANCE, SETTLE
from quantgen.kernels.choices import choose
from quantgen.kernels.jit import kernel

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
    signal: np.ndarray, members: np.ndarray, bars: np.ndarray, size: float, repeats_are_fresh: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, modes and fresh bars at the decision `bars`. NaN is no news, and leaving the universe is an exit."""
    shape = (len(bars), signal.shape[1])
    weights, modes, fresh_bar = np.empty(shape), np.empty(shape, np.int8), np.empty(shape, np.int32)
    state, decided, latest = np.zeros(shape[1]), np.zeros(shape[1]), np.full(shape[1], -1, np.int32)
    row = 0
    for t in range(bars[-1] + 1 if len(bars) else 0):
        for i in range(shape[1]):
            value = signal[t, i] if len(members) == 0 or members[t, i] else 0.0
            fresh = (abs(value) > 0.0) & (repeats_are_fresh | (value * state[i] <= 0.0))
            latest[i] = t if fresh else latest[i]
            state[i] = choose(value == value, value, state[i])
        if t == bars[row]:
            for i in range(shape[1]):
                weights[row, i], fresh_bar[row, i] = state[i] * size, latest[i]
                modes[row, i] = REBALANCE if state[i] != decided[i] else SETTLE
                decided[i] = state[i]
            row += 1
    return weights, modes, fresh_bar
