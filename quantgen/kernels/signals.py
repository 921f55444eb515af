"""From entries, exits and position signals to plans that trade only on news."""

import numpy as np

from quantgen.kernels.accounts import FRESH, KEEP, REBALANCE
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
            side[i] = score if score == score else side[i]
    return out


@kernel()
def plan_changes(
    signal: np.ndarray, members: np.ndarray, bars: np.ndarray, size: float, repeats_are_fresh: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and modes at the decision `bars`. NaN is no news, and leaving the universe is an exit."""
    width = signal.shape[1]
    weights, modes = np.empty((len(bars), width)), np.empty((len(bars), width), np.int8)
    state, decided, fresh = np.zeros(width), np.zeros(width), np.zeros(width, np.bool_)
    row = 0
    for t in range(bars[-1] + 1 if len(bars) else 0):
        for i in range(width):
            value = signal[t, i] if len(members) == 0 or members[t, i] else 0.0
            known = value == value
            fresh[i] |= known & (repeats_are_fresh | (value * state[i] <= 0.0))
            state[i] = value if known else state[i]
        if t == bars[row]:
            for i in range(width):
                weights[row, i] = state[i] * size
                modes[row, i] = REBALANCE if state[i] != decided[i] else FRESH if fresh[i] else KEEP
            decided[:] = state
            fresh[:] = False
            row += 1
    return weights, modes
