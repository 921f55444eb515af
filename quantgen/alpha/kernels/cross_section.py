"""Statistics and ranks across each row. Values that are not finite are left out, and come back as NaN.

Sums are taken about one of the row's own values, so that a constant row has exactly no spread.

Integers are sorted with vector instructions, several times faster than any argsort. So each value becomes an integer
that sorts as it does, with its column in the lowest bits. Values that this makes look alike are then put right.
"""

import numpy as np

from quantgen.alpha.kernels.simd import TILE_COLUMNS, TILE_ROWS, transpose_tile
from quantgen.alpha.kernels.sorting import ROWS, row_sorter
from quantgen.core.jit import kernel
from quantgen.core.scalars import int64

_CACHED_CELLS = 32_768
_LARGEST, _LARGEST_SHORT = np.iinfo(np.int64).max, np.iinfo(np.int32).max
_WIDEST_SHORT = 8_191  # short keys sort much faster, but in wider rows too many of them look alike
_WORTH_A_NETWORK = 1 << 18  # cells; fewer are sorted by numpy, which need not be compiled
_MANTISSA, _SPARE_BITS = 23, 4  # of a float32. Without four bits of its exponent, it spans 16 octaves
_OCTAVES_BELOW = 3  # a short key is linear up to this many halvings of a typical distance, and logarithmic from there
MEAN, DEVIATION, DEMEAN, ZSCORE, UNIT_GROSS = range(5)

# A mean as a pivot and a remainder. Subtracting them in turn keeps the digits that their sum would round away.
Mean = tuple[float, float]

_BAND = 4 * TILE_ROWS  # rows written side by side; with more, the processor stops fetching them ahead


def doubled_ranks(x: np.ndarray) -> np.ndarray:
    """Twice each value's rank in its row, from 2 up, so that averaged ties are whole numbers. 0 where not finite."""
    out = np.empty(x.shape, np.int32)
    ranker = _Ranker(x)
    for rows in ranker.blocks:
        ranker.rank(out[rows], x[rows])
    return out


def percentiles(out: np.ndarray, x: np.ndarray) -> None:
    """Rank over the row's count of finite values, with ties averaged."""
    ranker = _Ranker(x)
    ranks = np.empty(ranker.keys.shape, np.int32)
    for rows in ranker.blocks:
        ranker.rank(ranks, x[rows])
        _divide(out[rows], ranks)


class _Ranker:
    """Ranks the rows of an array in blocks that fit the cache."""

    def __init__(self, x: np.ndarray) -> None:
        height, width = (min(_CACHED_CELLS // x.shape[1], len(x)) // ROWS + 1) * ROWS, x.shape[1]
        self.blocks = [slice(start, start + height) for start in range(0, len(x), height)]
        self.keys = np.empty((height, width), np.int32 if width <= _WIDEST_SHORT else np.int64)
        self.network = row_sorter(width) if width <= _WIDEST_SHORT and x.size >= _WORTH_A_NETWORK else None

    def rank(self, out: np.ndarray, x: np.ndarray) -> None:
        keys, short = self.keys[: len(x)], self.keys.dtype == np.int32
        if short:
            _pack_short(keys, x)
        else:
            _pack(keys, x.view(np.int64))
        if short and self.network and len(keys) % ROWS == 0:
            self.network(keys)
        else:
            keys.sort(axis=1)
        if 8 * _unpack(out, keys, x) > keys.size and short:  # values in tight clusters need the long keys
            self.keys = np.empty(self.keys.shape, np.int64)


@kernel(inline=True, allocates=False)
def _column_bits(width: int) -> int:
    mask = 1
    while mask < width:
        mask = 2 * mask + 1
    return mask


@kernel(allocates=False)
def _pack(keys: np.ndarray, bits: np.ndarray) -> None:
    low = _column_bits(keys.shape[1])
    for t in range(keys.shape[0]):
        for i in range(keys.shape[1]):
            magnitude = bits[t, i] & _LARGEST
            key = -magnitude if bits[t, i] < 0 else magnitude
            keys[t, i] = ((key if magnitude < 0x7FF0_0000_0000_0000 else _LARGEST) & ~low) | i


@kernel(allocates=False)
def _pack_short(keys: np.ndarray, x: np.ndarray) -> None:
    """Distances from one value of the row keep the order, and tell values apart that lie close to a common level.

    A key spends its few bits on the octaves around the row's typical distance. What lies beyond them looks alike.
    """
    low = np.int32(_column_bits(keys.shape[1]))
    farthest = np.int32((_LARGEST_SHORT - low - 1) >> _SPARE_BITS)
    for t in range(keys.shape[0]):
        values, row, origin = x[t], keys[t], _middling(x[t])
        exponents = apart = np.int32(0)
        for i in range(len(row)):
            bits = np.float32(values[i] - origin + 0.0 * values[i]).view(np.int32)  # NaN for an infinite value too
            exponent = np.int32((bits >> _MANTISSA) & 0xFF)
            counts = (exponent > 0) & (exponent < 0xFF)
            exponents, apart = np.int32(exponents + (exponent if counts else 0)), np.int32(apart + counts)
            row[i] = bits
        least = np.int32(max(int(exponents) // max(int(apart), 1) - _OCTAVES_BELOW, 1) << _MANTISSA)
        for i in range(len(row)):
            distance = np.float32(abs(np.int32(row[i]).view(np.float32)) + np.int32(least).view(np.float32))
            steps = np.int32(min(np.int32(distance.view(np.int32) - least), farthest) << _SPARE_BITS)
            key = np.int32(_LARGEST_SHORT if np.isnan(distance) else -steps if row[i] < 0 else steps)
            row[i] = np.int32(key & ~low) | np.int32(i)


@kernel(inline=True, allocates=False)
def _middling(values: np.ndarray) -> float:
    """The median of the first three finite values, so that one outlier among them does no harm."""
    found, first, second = 0, 0.0, 0.0
    for value in values:
        if np.isfinite(value):
            if found == 2:
                return max(min(first, second), min(max(first, second), value))
            found, first, second = found + 1, value, first
    return first


@kernel(allocates=False)
def _unpack(out: np.ndarray, keys: np.ndarray, x: np.ndarray) -> int:
    """Write the ranks of sorted keys. Returns how many values had to be sorted again."""
    width, again = keys.shape[1], 0
    low, missing = _column_bits(width), np.iinfo(keys.dtype).max
    for t in range(keys.shape[0]):
        row, values, ranks = keys[t], x[t], out[t]
        count = width
        while count > 0 and row[count - 1] | low == missing:
            count -= 1
            ranks[row[count] & low] = 0
        start = 0
        while start < count:
            before = missing
            for k in range(np.uintp(start), np.uintp(count)):
                key = row[k]
                if key | low == before:
                    break
                ranks[np.uintp(key & low)], before = 2 * np.intp(k) + 2, key | low
            else:
                break
            first, start = int64(k) - 1, int64(k) + 1
            while start < count and row[np.uintp(start)] | low == before:
                start += 1
            if start - first > 2:
                again += _rank_lookalikes(ranks, row, values, first, start, low)
            else:
                one, other = np.uintp(row[first] & low), np.uintp(row[first + 1] & low)
                lead = np.intp(values[one] > values[other]) - np.intp(values[one] < values[other])
                ranks[one], ranks[other] = first + start + 1 + lead, first + start + 1 - lead
    return again


@kernel(allocates=False)
def _rank_lookalikes(ranks: np.ndarray, row: np.ndarray, values: np.ndarray, start: int, stop: int, low: int) -> int:
    tied, size, first = True, stop - start, values[row[start] & low]
    for key in row[start:stop]:
        tied &= values[np.uintp(key & low)] == first
        ranks[np.uintp(key & low)] = start + stop + 1
    if tied:
        return 0
    gap = stop - start
    while gap > 1:  # Shell sort, so that a long run stays quick
        gap = gap // 5 + 1
        for k in range(start + gap, stop):
            key, slot = row[k], k
            while slot - gap >= start and values[row[slot - gap] & low] > values[key & low]:
                row[slot] = row[slot - gap]
                slot -= gap
            row[slot] = key
    while start < stop:
        end = start + 1
        while end < stop and values[row[end] & low] == values[row[start] & low]:
            end += 1
        for k in range(start, end):
            ranks[row[k] & low] = start + end + 1
        start = end
    return size


@kernel(allocates=False)
def _divide(out: np.ndarray, ranks: np.ndarray) -> None:
    for t in range(len(out)):
        count = 0
        for i in range(ranks.shape[1]):
            count += ranks[t, i] > 0
        for i in range(ranks.shape[1]):
            out[t, i] = ranks[t, i] / (2.0 * count) if ranks[t, i] > 0 else np.nan


@kernel(reorder=True, allocates=False)
def pair_moments(x: np.ndarray, y: np.ndarray) -> tuple[int, Mean, Mean, float, float, float]:
    """Over the cells where both are finite: count, both means, and the sums xx, yy and xy of deviations' products."""
    pivot_x = pivot_y = np.nan
    for i in range(len(x)):
        if np.isfinite(x[i]) and np.isfinite(y[i]):
            pivot_x, pivot_y = x[i], y[i]
            break
    count = 0
    sx = sy = xx = yy = xy = 0.0
    for i in range(len(x)):
        both = (abs(x[i]) < np.inf) & (abs(y[i]) < np.inf)
        dx, dy = x[i] - pivot_x, y[i] - pivot_y
        dx, dy = (dx if both else 0.0), (dy if both else 0.0)
        count += both
        sx, sy, xx, yy, xy = sx + dx, sy + dy, xx + dx * dx, yy + dy * dy, xy + dx * dy
    mean_x, mean_y = sx / count, sy / count
    return count, (pivot_x, mean_x), (pivot_y, mean_y), xx - sx * mean_x, yy - sy * mean_y, xy - sx * mean_y


@kernel(allocates=False)
def standardize(statistic: int, out: np.ndarray, x: np.ndarray) -> None:
    """Each row's mean or sample deviation in every cell, or the row centred, z-scored or scaled to gross 1."""
    for t in range(len(x)):
        count, (pivot, rest), _, squares, _, _ = pair_moments(x[t], x[t])
        deviation = np.sqrt(squares / (count - 1)) if squares < np.inf else np.nan
        divisor = deviation if statistic == ZSCORE else 1.0
        if statistic == UNIT_GROSS:
            pivot = rest = divisor = 0.0
            for value in x[t]:
                divisor += abs(value) if abs(value) < np.inf else 0.0
            divisor = divisor or 1.0  # a row of zeros stays flat
        common = pivot + rest if statistic == MEAN else deviation
        for i in range(x.shape[1]):
            result = common if statistic < DEMEAN else (x[t, i] - pivot - rest) / divisor
            out[t, i] = result if abs(result) < np.inf else np.nan


@kernel(allocates=False)
def residual(out: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    """What is left of `y` after least squares on `x` and a constant. A constant `x` explains nothing."""
    for t in range(len(x)):
        _, (pivot_x, rest_x), (pivot_y, rest_y), xx, _, xy = pair_moments(x[t], y[t])
        slope = xy / xx if xx > 0.0 else 0.0
        for i in range(x.shape[1]):
            result = (y[t, i] - pivot_y - rest_y) - slope * (x[t, i] - pivot_x - rest_x)
            out[t, i] = result if abs(result) < np.inf else np.nan


def winsorize(out: np.ndarray, x: np.ndarray, share: float) -> None:
    """`x` clipped to its row's `share` and `1 - share` quantiles, interpolated linearly."""
    finite = np.isfinite(x)
    ordered = np.where(finite, x, np.inf)
    ordered.sort(axis=1)
    last = np.maximum(finite.sum(axis=1, keepdims=True) - 1, 0)
    position = last * np.array([share, 1 - share])
    low, high = (np.take_along_axis(ordered, side(position).astype(int), axis=1) for side in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):  # rows with no values
        bounds = low + (high - low) * (position % 1)
    np.clip(x, bounds[:, :1], bounds[:, 1:], out=out)
    out[~finite] = np.nan


def median(out: np.ndarray, x: np.ndarray) -> None:
    """Each row's, in every cell."""
    finite = np.isfinite(x)
    ordered, counts = np.sort(np.where(finite, x, np.nan), axis=1), finite.sum(axis=1, keepdims=True)
    low, high = (np.take_along_axis(ordered, place // 2, axis=1) for place in (counts - 1, counts))
    out[:] = 0.5 * low + 0.5 * high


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


def of_symbol(out: np.ndarray, x: np.ndarray, column: int, rows: np.ndarray) -> None:
    """For every symbol, one column's value at each bar's row in `rows`; NaN where that is -1."""
    values = np.broadcast_to(x, out.shape)[rows, column]
    out[:] = np.where((rows >= 0) & np.isfinite(values), values, np.nan)[:, None]
