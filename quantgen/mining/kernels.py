"""What a search measures of each candidate. Ranks are as `cross_section.doubled_ranks` gives them, 0 where missing."""

import numpy as np

from quantgen.core.jit import kernel

_SUMMED_AT_ONCE = 65_536  # products of int8 that an int32 holds


@kernel()
def row_counts(ranks: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, int]:
    """How many ranks each row has, and how many in all lie where `among` is true."""
    counts, covered = np.empty(len(ranks), np.int64), 0
    for t in range(len(ranks)):
        row, wanted, count, both = ranks[t], among[t], 0, 0
        for i in range(len(row)):
            count, both = count + (row[i] > 0), both + ((row[i] > 0) & wanted[i])
        counts[t], covered = count, covered + both
    return counts, covered


@kernel()
def decile_counts(ranks: np.ndarray, counts: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """How many cells have each tenth of their row's ranks (a tie stays together) and each of the `sides` 1 and 2."""
    table, places = np.zeros(33, np.int64), np.empty(ranks.shape[1], np.uint8)
    for t in range(len(ranks)):
        row, side, unit = ranks[t], sides[t], 5.0 / max(counts[t], 1)
        for i in range(len(row)):
            # 0.95 and not 1 keeps a rank that lies exactly on a boundary clear of rounding.
            tenth = np.int32((row[i] - 0.95) * unit) + 1 if row[i] > 0 else 0
            places[i] = 3 * tenth + side[i]
        for place in places:
            table[place] += 1
    return table.reshape(11, 3)[1:, 1:]


@kernel()
def sketch_correlations(sketches: np.ndarray, sketch: np.ndarray) -> np.ndarray:
    """The cosine between `sketch` and each row, over the cells where both are not 0. All are int8."""
    out = np.empty(len(sketches))
    for row in range(len(sketches)):
        other = sketches[row]
        xx = yy = xy = np.int32(0)
        for i in range(len(sketch)):
            x = np.int32(sketch[i]) if other[i] != 0 else np.int32(0)
            y = np.int32(other[i]) if sketch[i] != 0 else np.int32(0)
            xx, yy, xy = np.int32(xx + x * x), np.int32(yy + y * y), np.int32(xy + x * y)
        out[row] = xy / np.sqrt(float(xx) * float(yy)) if xx > 0 and yy > 0 else 0.0
    return out


@kernel(allocates=False)
def pack_ranks(out: np.ndarray, ranks: np.ndarray, wanted: np.ndarray) -> None:
    """Fill int8 `out` with the ranks of the wanted cells, from -126 to 126 within each row. It has one to spare."""
    place = np.uintp(0)
    for t in range(len(ranks)):
        row, kept, count = ranks[t], wanted[t], 0
        for i in range(len(row)):
            count += row[i] > 0
        unit, middle = np.float32(126 / max(count, 1)), np.float32(count + 1)
        for i in range(len(row)):
            out[place] = np.int8(np.rint((np.float32(row[i]) - middle) * unit * np.float32(row[i] > 0)))
            place += np.uintp(kept[i])


@kernel()
def span_products(x: np.ndarray, y: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The sum of products of two int8 arrays between each pair of bounds. It is exact, so no processor changes it."""
    out = np.zeros(len(bounds) - 1)
    for span in range(len(out)):
        for first in range(bounds[span], bounds[span + 1], _SUMMED_AT_ONCE):
            stop = min(first + _SUMMED_AT_ONCE, bounds[span + 1])
            left, right, total = x[first:stop], y[first:stop], np.int32(0)
            for i in range(len(left)):
                total = np.int32(total + np.int32(left[i]) * np.int32(right[i]))
            out[span] += total
    return out


@kernel(reorder=True)
def rank_change(ranks: np.ndarray, lag: int) -> float:
    """One less the correlation of ranks with those `lag` rows before: 0 if they never move, 1 if they are new."""
    moved = spread = 0.0
    counts = np.empty(len(ranks), np.float32)
    for t in range(len(ranks)):
        counts[t] = np.count_nonzero(ranks[t])
    for t in range(lag, len(ranks)):
        now, then, change, size = ranks[t], ranks[t - lag], np.float32(0), np.float32(0)
        unit, earlier = np.float32(1 / max(counts[t], 1)), np.float32(1 / max(counts[t - lag], 1))
        for i in range(len(now)):
            both = np.float32((now[i] > 0) & (then[i] > 0))
            x = (np.float32(now[i] - 1) * unit - np.float32(1)) * both
            y = (np.float32(then[i] - 1) * earlier - np.float32(1)) * both
            change, size = change + (x - y) * (x - y), size + x * x + y * y
        moved, spread = moved + float(change), spread + float(size)
    return moved / spread if spread > 0 else 0.0
