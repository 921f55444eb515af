"""Rows of scores or weights, scanned and cut at their ranks."""

import numpy as np

from quantgen.kernels.jit import kernel
from quantgen.kernels.lanes import TILE_COLUMNS, TILE_ROWS, transpose_tile

_BAND = 4 * TILE_ROWS  # rows written side by side; with more, the processor stops fetching them ahead


@kernel(allocates=False)
def scan_rows(values: np.ndarray, cells: np.ndarray, has_number: np.ndarray) -> int:
    """Mark the rows that are not all NaN, and count the infinities. `cells` is the same table as one vector."""
    for t in range(len(values)):
        i = 0
        while i < values.shape[1] and values[t, i] != values[t, i]:
            i += 1
        has_number[t] = i < values.shape[1]
    infinities = 0
    for k in range(len(cells)):
        infinities += abs(cells[k]) == np.inf
    return infinities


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


def copy_in_tiles(columns: np.ndarray) -> np.ndarray:
    """The transpose of C-ordered `columns` as a new C-ordered array."""
    width, length = columns.shape
    out = np.empty((length, width), columns.dtype)
    bottom, right = length - length % TILE_ROWS, width - width % TILE_COLUMNS
    _transpose(out, columns, bottom, right)
    out[bottom:], out[:, right:] = columns.T[bottom:], columns.T[:, right:]
    return out


@kernel(allocates=False)
def _transpose(out: np.ndarray, columns: np.ndarray, bottom: int, right: int) -> None:
    for top in range(0, bottom, _BAND):
        for column in range(0, right, TILE_COLUMNS):
            for row in range(top, min(top + _BAND, bottom), TILE_ROWS):
                transpose_tile(out, columns, row, column)
