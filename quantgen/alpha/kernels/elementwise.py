"""Arithmetic and logic, cell by cell. Infinities count as missing, going in and coming out.

Truth is 1, falsehood 0 and unknown NaN: a comparison with a missing value is unknown, and stays so through AND and OR
unless the other side settles the answer.
"""

import numpy as np

from quantgen.alpha.kernels.simd import WIDTH, absolute, greatest, known, least, load, splat, store, where
from quantgen.core.jit import kernel, readonly

ADD, SUBTRACT, MULTIPLY, DIVIDE, MIN, MAX, LESS, AT_MOST, EQUAL, UNEQUAL = range(10)
AND, OR, COPY, ABS, SIGN, FILL, WHERE = range(10, 17)


def combine(operation: int, out: np.ndarray, *operands: np.ndarray) -> None:
    """Apply an operation to one, two or three read-only arrays, each shaped as `out` or of a single cell."""
    first, second, third = operands[0], operands[len(operands) // 2], operands[-1]
    _combine(operation, out.reshape(1, -1), first.reshape(1, -1), second.reshape(1, -1), third.reshape(1, -1))


def apply(function: np.ufunc, out: np.ndarray, *operands: np.ndarray) -> None:
    """The same for a numpy function, whose vectorised logarithms and powers beat a compiled loop."""
    with np.errstate(all="ignore"):
        function(*operands, out=out)
    for operand in operands:
        np.copyto(out, np.nan, where=~np.isfinite(operand))  # numpy has NaN ** 0 = 1 and exp(-inf) = 0
    combine(COPY, out, readonly(out))


@kernel(allocates=False)
def _combine(operation: int, out: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray) -> None:
    a, b, c = splat(first[0, 0]), splat(second[0, 0]), splat(third[0, 0])
    a, b, c = where(known(a), a, np.nan), where(known(b), b, np.nan), where(known(c), c, np.nan)
    for i in range(0, out.size, WIDTH):
        if first.size > 1:
            a = load(first, 0, i)
        if second.size > 1:
            b = load(second, 0, i)
        if operation == ADD:
            result = a + b
        elif operation == SUBTRACT:
            result = a - b
        elif operation == MULTIPLY:
            result = a * b
        elif operation == DIVIDE:
            result = a / b
        elif operation <= UNEQUAL:
            if operation == MIN:
                result = least(a, b)
            elif operation == MAX:
                result = greatest(a, b)
            elif operation == LESS:
                result = where(a < b, 1.0, 0.0)
            elif operation == AT_MOST:
                result = where(a <= b, 1.0, 0.0)
            elif operation == EQUAL:
                result = where(a == b, 1.0, 0.0)
            else:
                result = where(a != b, 1.0, 0.0)
            result = where(known(a) & known(b), result, np.nan)
        elif operation == AND:
            result = where((a == 0.0) | (b == 0.0), 0.0, where(known(a) & known(b), 1.0, np.nan))
        elif operation == OR:
            result = where((a != 0.0) | (b != 0.0), 1.0, where(known(a) & known(b), 0.0, np.nan))
        elif operation == COPY:
            result = a
        elif operation == ABS:
            result = absolute(a)
        elif operation == SIGN:
            result = where(a > 0.0, 1.0, where(a < 0.0, -1.0, a))
        elif operation == FILL:
            result = where(known(a), a, b)
        else:
            if third.size > 1:
                c = load(third, 0, i)
            result = where(a != 0.0, b, where(a == 0.0, c, np.nan))
        store(out, 0, i, result)


@kernel(allocates=False)
def narrow(out: np.ndarray, values: np.ndarray) -> None:
    """Copy the vector `values` into `out`."""
    for i in range(len(out)):
        value = np.float32(values[i])
        out[i] = value if abs(value) < np.float32(np.inf) else np.float32(np.nan)


@kernel(allocates=False)
def lagged_ratios(
    out: np.ndarray,
    slot: int,
    values: np.ndarray,
    divisors: np.ndarray,
    places: np.ndarray | None,
    bars: np.ndarray,
    longest_lag: int,
) -> None:
    """out[row, symbol, slot, k] is the value `longest_lag - k` bars before `bars[row]`, over that bar's divisor.

    `places`, if any, has the row of `values` for each cell of `divisors`.
    """
    for row, t in enumerate(bars):
        for i in range(values.shape[1]):
            divisor = divisors[t, i] if np.isfinite(divisors[t, i]) else np.nan
            place = t if places is None else places[t, i]
            for k in range(out.shape[3]):
                source = place - longest_lag + k
                ratio = np.float32(values[source, i] / divisor if source >= 0 else np.nan)
                out[row, i, slot, k] = ratio if abs(ratio) < np.inf else np.nan
