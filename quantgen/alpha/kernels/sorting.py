"""Sorting rows of int32, eight rows at a time.

A sorting network compares the same places whatever the values are. So with the rows side by side in the lanes of a
vector it needs no branch and no shuffle, and is quicker than sorting each row alone. This is Batcher's bitonic network,
with three rounds done in registers at once: every step sorts eight places among themselves.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from quantgen.alpha.kernels.simd import CACHE_LINE, TILE_COLUMNS, TILE_ROWS, intrinsic, transpose_tile
from quantgen.core.jit import kernel, readonly

ROWS = TILE_ROWS
_PLACES = 8
_PAIRS = "02 13 46 57 04 15 26 37 01 23 45 67 24 35 14 36 12 34 56"  # the fewest comparisons that sort eight
_LAST = np.iinfo(np.int32).max


def row_sorter(width: int) -> Callable[[np.ndarray], None]:
    """What sorts rows of this width in place, for one thread. It takes C-ordered int32, a multiple of `ROWS` high."""
    places = max(1 << (width - 1).bit_length(), _PLACES)
    memory = np.full(places * ROWS + CACHE_LINE, _LAST, np.int32)
    lanes = memory[-memory.ctypes.data % CACHE_LINE // 4 :][: places * ROWS].reshape(places, ROWS)
    return functools.partial(_sort_rows, lanes, _steps(width, places))


@functools.lru_cache(maxsize=16)
def _steps(width: int, places: int) -> np.ndarray:
    """The eight places of each step. Those from `width` on hold the largest key, which never moves."""
    order = np.arange(places, dtype=np.uint32)
    steps, run = [order.reshape(-1, _PLACES)], 2 * _PLACES
    while run <= places:
        # Two sorted halves are merged by comparing each place with its mirror image, and then at shorter strides.
        stride = run // _PLACES
        groups = order.reshape(-1, _PLACES, stride).copy()
        groups[:, _PLACES // 2 :] = groups[:, _PLACES // 2 :, ::-1]
        steps.append(groups.swapaxes(1, 2).reshape(-1, _PLACES))
        while stride > 1:
            stride = max(stride // _PLACES, 1)
            steps.append(order.reshape(-1, _PLACES, stride).swapaxes(1, 2).reshape(-1, _PLACES))
        run *= 2
    table = np.concatenate(steps)
    return readonly(table[table[:, 1] < width])


@kernel(allocates=False)
def _sort_rows(lanes: np.ndarray, steps: np.ndarray, keys: np.ndarray) -> None:
    width = keys.shape[1]
    tiled = width - width % TILE_ROWS
    for top in range(0, len(keys), ROWS):
        rows = keys[top : top + ROWS]
        for place in range(0, tiled, TILE_ROWS):
            for row in range(0, ROWS, TILE_COLUMNS):
                transpose_tile(lanes, rows, place, row)
        for cell in range(tiled * ROWS, width * ROWS):
            lanes[cell // ROWS, cell % ROWS] = rows[cell % ROWS, cell // ROWS]
        for step in range(len(steps)):
            _sort_places(lanes, steps, step)
        for place in range(0, tiled, TILE_COLUMNS):
            transpose_tile(rows, lanes, 0, place)
        for cell in range(tiled * ROWS, width * ROWS):
            rows[cell % ROWS, cell // ROWS] = lanes[cell // ROWS, cell % ROWS]


@intrinsic
def _sort_places(typing: Any, lanes: Any, steps: Any, step: Any) -> Any:
    """In every lane, sort the values at the places of one step."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data, table = (context.make_array(signature.args[k])(context, builder, values[k]).data for k in (0, 1))
        vectors, whole = builder.bitcast(data, ir.VectorType(ir.IntType(32), ROWS).as_pointer()), ir.IntType(64)
        first = builder.gep(table, [builder.mul(values[2], whole(_PLACES))])
        places = [builder.zext(builder.load(builder.gep(first, [whole(k)])), whole) for k in range(_PLACES)]
        addresses = [builder.gep(vectors, [place]) for place in places]
        held = [builder.load(address, align=4) for address in addresses]
        for a, b in (map(int, pair) for pair in _PAIRS.split()):
            below = builder.icmp_signed("<", held[a], held[b])
            held[a], held[b] = builder.select(below, held[a], held[b]), builder.select(below, held[b], held[a])
        for address, vector in zip(addresses, held, strict=True):
            builder.store(vector, address, align=4)

    return types.none(lanes, steps, types.int64), lower
