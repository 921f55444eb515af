"""Rows of scores or weights, scanned and cut at their ranks."""

import numpy as np

from quantgen.kernels.jit import kernel


@kernel(allocates=False)
def scan_rows(values: np.ndarray, has_number: np.ndarray) -> int:
    """Mark the rows that are not all NaN. Returns the first row with an infinity, or -1."""
    for t in range(values.shape[0]):
        numbers = infinities = 0
        for i in range(values.shape[1]):
            numbers += values[t, i] == values[t, i]
            infinities += abs(values[t, i]) == np.inf
        if infinities:
            return t
        has_number[t] = numbers > 0
    return -1


@kernel(inline=True, allocates=False)
def _share_of_slot(score: float, cut: float, tied_share: float) -> float:
    return 1.0 if score > cut else tied_share if score == cut else 0.0


@kernel(inline=True, allocates=False)
def _tied_share(scores: np.ndarray, sign: float, cut: float, slots: int) -> float:
    """How much of a slot each name at the cut-off gets, once those beyond it have theirs."""
    beyond = tied = 0
    for i in range(len(scores)):
        beyond += sign * scores[i] > cut
        tied += sign * scores[i] == cut
    return (slots - beyond) / tied


@kernel(allocates=False)
def fill_slots(scores: np.ndarray, ordered: np.ndarray, longs: np.ndarray, shorts: np.ndarray, out: np.ndarray) -> None:
    """Give +1 to each row's `longs` best names and -1 to its `shorts` worst. Names tied at a cut-off share its slots.

    `ordered` holds each row sorted, NaN last. A row of several equal scores ranks nothing, and gets zeros.
    """
    for t in range(len(scores)):
        count = 0
        for i in range(scores.shape[1]):
            count += scores[t, i] == scores[t, i]
        top = bottom = np.inf
        top_share = bottom_share = 0.0
        if count == 1 or (count > 1 and ordered[t, 0] < ordered[t, count - 1]):
            if longs[t]:
                top = ordered[t, count - longs[t]]
                top_share = _tied_share(scores[t], 1.0, top, longs[t])
            if shorts[t]:
                bottom = -ordered[t, shorts[t] - 1]
                bottom_share = _tied_share(scores[t], -1.0, bottom, shorts[t])
        for i in range(scores.shape[1]):
            score = scores[t, i]
            out[t, i] = _share_of_slot(score, top, top_share) - _share_of_slot(-score, bottom, bottom_share)


@kernel()
def copy_in_tiles(columns: np.ndarray) -> np.ndarray:
    """The transpose of `columns` as a new C-ordered array, in tiles that stay in the cache."""
    width, length = columns.shape
    out = np.empty((length, width), columns.dtype)
    for top in range(0, length, 64):
        for left in range(0, width, 32):
            for t in range(top, min(top + 64, length)):
                for i in range(left, min(left + 32, width)):
                    out[t, np.uintp(i)] = columns[np.uintp(i), t]
    return out
