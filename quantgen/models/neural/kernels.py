"""A GRU layer's forward and backward passes in float32, a tile of stocks at a time so that they stay in the cache.

Arrays are tiles x bars x `TILE` stocks x values, padded with zeros. A stock's row of gates is four runs of `width`:
the input's part of the candidate, reset, update, and the state's part of the candidate. The input's weights give the
first three and the state's the last three. No stock's values depend on the others in its tile.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

from quantgen.core.jit import kernel

TILE = 32
"""Stocks in a tile, and the multiple that widths are padded to."""
ROWS = 8
"""Rows of a product that are summed in registers, and the multiple that inputs are padded to."""

_COLUMNS = 32 if binding.get_host_cpu_features().get("avx512f") else 8  # as many as the registers hold for each row
_ONE, _HALF, _SATURATED = np.float32(1), np.float32(0.5), np.float32(4.5)
_ODD = tuple(np.array([17325, 378, 1], np.float32) / 135135)
_EVEN = tuple(np.array([62370, 3150, 28], np.float32) / 135135)
intrinsic: Any = extending.intrinsic


@intrinsic
def _add_block(typing: Any, out: Any, row: Any, left: Any, right: Any, column: Any) -> Any:
    """out[row:, column:] += left[row:] @ right[:, column:], for `ROWS` x `_COLUMNS` cells. `left` may be strided."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, index = ir.VectorType(ir.FloatType(), _COLUMNS), ir.IntType(32)
        kind = ir.FunctionType(vector, [vector] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{_COLUMNS}f32")
        arrays = {at: context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 2, 3)}

        def cell(at: int, *place: Any) -> Any:
            pointer = cgutils.get_item_pointer(context, builder, signature.args[at], arrays[at], place)
            return pointer if at == 2 else builder.bitcast(pointer, vector.as_pointer())

        rows = [builder.add(values[1], values[1].type(offset)) for offset in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, builder.load(cell(0, at, values[4]), align=4)) for at in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[3].shape, 0)) as loop:
            weights = builder.load(cell(3, loop.index, values[4]), align=4)
            for at, total in zip(rows, sums, strict=True):
                first = builder.insert_element(vector(None), builder.load(cell(2, at, loop.index)), index(0))
                spread = builder.shuffle_vector(first, first, ir.VectorType(index, _COLUMNS)(None))
                builder.store(builder.call(multiply_add, [spread, weights, builder.load(total)]), total)
        for at, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), cell(0, at, values[4]), align=4)
        return context.get_dummy_value()

    return types.void(out, types.intp, left, right, types.intp), lower


@kernel(allocates=False)
def _add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """out += left @ right. On matrices this small, BLAS spends as long packing them as multiplying."""
    for column in range(0, out.shape[1], _COLUMNS):
        for row in range(0, len(out), ROWS):
            _add_block(out, row, left, right, column)


@kernel(inline=True, allocates=False)
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction at x / 2, doubled: as exact as float32, and it vectorises. NaN stays NaN."""
    x = x * _HALF
    x = _SATURATED if x > _SATURATED else x
    x = -_SATURATED if x < -_SATURATED else x
    square = x * x
    above = x * (_ONE + square * (_ODD[0] + square * (_ODD[1] + square * _ODD[2])))
    below = _ONE + square * (_EVEN[0] + square * (_EVEN[1] + square * _EVEN[2]))
    return (above + above) * below / (above * above + below * below)


@kernel(allocates=False)
def forward(
    inputs: np.ndarray,
    of_input: np.ndarray,
    of_state: np.ndarray,
    bias: np.ndarray,
    gates: np.ndarray,
    states: np.ndarray,
) -> None:
    """Fill `states`, whose first bar is the zeros before the window, and `gates` with what the backward pass needs.

    The weights are inputs x 3 `width` and `width` x 3 `width`. A `gates` of one tile and bar is only working memory.
    """
    width = states.shape[3]
    for tile in range(len(inputs)):
        states[tile, 0] = 0
        for bar in range(inputs.shape[1]):
            gate = gates[tile % len(gates), bar % gates.shape[1]]
            before, after = states[tile, bar], states[tile, bar + 1]
            for stock in range(TILE):
                for unit in range(4 * width):
                    gate[stock, unit] = bias[unit]
            _add_product(gate[:, : 3 * width], inputs[tile, bar], of_input)
            _add_product(gate[:, width:], before, of_state)
            for stock in range(TILE):
                both = gate[stock, width : 3 * width]
                for unit in range(2 * width):
                    both[unit] = _HALF + _HALF * _tanh(_HALF * both[unit])
            for stock in range(TILE):
                new, reset, update, recalled = _quarters(gate[stock], width)
                for unit in range(width):
                    new[unit] = candidate = _tanh(new[unit] + reset[unit] * recalled[unit])
                    after[stock, unit] = candidate + update[unit] * (before[stock, unit] - candidate)


@kernel(inline=True, allocates=False)
def _quarters(row: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@kernel()
def backward(
    inputs: np.ndarray, of_input: np.ndarray, of_state: np.ndarray, gates: np.ndarray, states: np.ndarray,
    by_states: np.ndarray, by_inputs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The gradients of the two weights and the bias, given those of the last bars' states.

    Here the weights are transposed. Unless `by_inputs` has no tiles, the inputs' gradients are added to it.
    """
    width, bars = states.shape[3], inputs.shape[1]
    first = bars - by_states.shape[1]
    by_input = np.zeros((inputs.shape[3], 3 * width), np.float32)
    by_state, by_bias = np.zeros((width, 3 * width), np.float32), np.zeros(4 * width, np.float32)
    by_gate, carried = np.empty((TILE, 4 * width), np.float32), np.empty((TILE, width), np.float32)
    for tile in range(len(inputs)):
        carried[:] = 0
        for bar in range(bars - 1, -1, -1):
            if bar >= first:
                for stock in range(TILE):
                    for unit in range(width):
                        carried[stock, unit] += by_states[tile, bar - first, stock, unit]
            _through_gates(gates[tile, bar], states[tile, bar], carried, by_gate, by_bias)
            _add_product(carried, by_gate[:, width:], of_state)
            _add_product(by_state, states[tile, bar].T, by_gate[:, width:])
            _add_product(by_input, inputs[tile, bar].T, by_gate[:, : 3 * width])
            if len(by_inputs):
                _add_product(by_inputs[tile, bar], by_gate[:, : 3 * width], of_input)
    return by_input, by_state, by_bias


@kernel(allocates=False)
def _through_gates(
    gate: np.ndarray, before: np.ndarray, carried: np.ndarray, by_gate: np.ndarray, by_bias: np.ndarray
) -> None:
    """Loops with few arrays each, since LLVM vectorises none that could overlap in many ways."""
    width = before.shape[1]
    for stock in range(TILE):
        new, reset, update, recalled = _quarters(gate[stock], width)
        by_new, by_reset, by_update, by_recalled = _quarters(by_gate[stock], width)
        own, old = carried[stock], before[stock]
        for unit in range(width):
            by_new[unit] = own[unit] * (_ONE - update[unit]) * (_ONE - new[unit] * new[unit])
        for unit in range(width):
            own[unit] *= update[unit]
            by_update[unit] = own[unit] * (_ONE - update[unit]) * (old[unit] - new[unit])
        for unit in range(width):
            by_recalled[unit] = through = by_new[unit] * reset[unit]
            by_reset[unit] = through * recalled[unit] * (_ONE - reset[unit])
        for unit in range(4 * width):
            by_bias[unit] += by_gate[stock, unit]
