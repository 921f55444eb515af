"""From a block of dates x features x symbols to a row of features for each cell."""

import numpy as np

from quantgen.core.jit import kernel

_CLIP = 3.0
_TILE = 32  # symbols whose rows are written side by side, and so stay in the cache


@kernel(allocates=False)
def widen(out: np.ndarray, known: np.ndarray, values: np.ndarray, members: np.ndarray, present: np.ndarray) -> None:
    """Fill `out` with the `members`' values, NaN unless `present`. `known` becomes true where a cell has any."""
    whole = len(members) == values.shape[2]
    for t in range(out.shape[0]):
        wanted, seen = present[t], known[t]
        for k in range(out.shape[1]):
            row, source = out[t, k], values[t, k]
            if whole:
                for i in range(len(row)):
                    row[i] = source[i]
            else:
                for i in range(len(row)):
                    row[i] = source[members[i]]
            for i in range(len(row)):
                row[i] = row[i] if wanted[i] else np.nan
                seen[i] |= row[i] == row[i]


@kernel(allocates=False)
def centre(out: np.ndarray, values: np.ndarray, ranks: np.ndarray, ranked: np.ndarray) -> None:
    """Fill `out` with `values`, but for the `ranked` features, which become `centred_ranks` of their doubled ranks."""
    for t in range(out.shape[0]):
        for k in range(out.shape[1]):
            row, source, doubled, count = out[t, k], values[t, k], ranks[t, k], 0
            if not ranked[k]:
                for i in range(len(row)):
                    row[i] = source[i]
                continue
            for i in range(len(row)):
                count += doubled[i] > 0
            size, one = np.float32(count), np.float32(1)
            unit = np.sqrt(np.float32(3) / max(size * size - one, one))
            for i in range(len(row)):
                row[i] = (np.float32(doubled[i]) - (size + one)) * unit if doubled[i] > 0 else np.float32(np.nan)


@kernel(allocates=False)
def by_cell(out: np.ndarray, values: np.ndarray, dates: np.ndarray, columns: np.ndarray) -> None:
    """`out[:] = values[dates, :, columns]`."""
    for first in range(0, len(out), _TILE):
        for band in range(0, out.shape[1], _TILE):
            for cell in range(first, min(first + _TILE, len(out))):
                row, date, column = out[cell, band : band + _TILE], values[dates[cell], band:], np.uintp(columns[cell])
                for k in range(len(row)):
                    row[k] = date[k, column]


@kernel(allocates=False)
def scale(features: np.ndarray, centres: np.ndarray, spreads: np.ndarray) -> None:
    """Scale and clip each column, in place. A gap becomes 0."""
    most = np.float32(_CLIP)
    for cell in range(len(features)):
        row = features[cell]
        for k in range(len(row)):
            value = (row[k] - centres[k]) / spreads[k]
            row[k] = min(max(value, -most), most) if value == value else np.float32(0)
