"""The sums behind a summary, for eight series of returns at once."""

import numpy as np

from quantgen.alpha.kernels.simd import get, least, splat, store, where
from quantgen.core.jit import kernel

SUMS = ("plain", "plain_squares", "losses", "cubes", "fourths", "products", "lowest_lead")


@kernel(allocates=False)
def sum_returns(
    returns: np.ndarray, riskless: np.ndarray, benchmark: np.ndarray, edges: np.ndarray, out: np.ndarray, column: int
) -> None:
    """Fill eight columns of `out`: the `SUMS`, and then the sum and the sum of squares of each block between `edges`.

    Period t is slot t + 1 of `returns`, and a warm-up of NaN is left out. The first three are of the returns, and the
    next three and the blocks of their excess over `riskless`. "products" are with the benchmark's excess.
    """
    plain = plain_squares = losses = cubes = fourths = products = splat(0.0)
    under_peak = lowest = splat(1.0)  # the lead over the benchmark, as a share of its highest
    # Two loops, since the sums of one would not fit in the registers.
    for t in range(np.uint64(edges[-1])):
        given = get(returns, np.int64(t) + 1)
        change = where(given == given, given, 0.0)
        plain, plain_squares = plain + change, plain_squares + change * change
        losses += least(change, 0.0) * change
        under_peak = least(under_peak * ((1.0 + given) * (1.0 / (1.0 + benchmark[t]))), 1.0)
        lowest = least(under_peak, lowest)
    for block in range(len(edges) - 1):
        total = squares = splat(0.0)
        for t in range(np.uint64(edges[block]), np.uint64(edges[block + 1])):
            given = get(returns, np.int64(t) + 1)
            excess = where(given == given, given - riskless[t], 0.0)
            square = excess * excess
            total, squares, cubes = total + excess, squares + square, cubes + square * excess
            fourths, products = fourths + square * square, products + excess * (benchmark[t] - riskless[t])
        store(out, len(SUMS) + 2 * block, column, total)
        store(out, len(SUMS) + 2 * block + 1, column, squares)
    for row, figure in enumerate((plain, plain_squares, losses, cubes, fourths, products, lowest)):
        store(out, row, column, figure)
