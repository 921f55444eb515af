"""Price series with gaps."""

import sys

import numpy as np

from quantgen.kernels.choices import choose
from quantgen.kernels.jit import kernel

# Against infinity, LLVM would merge two quick comparisons into a slow test of the bits.
_TOO_LARGE = sys.float_info.max


@kernel(inline=True, allocates=False)
def is_price(price: float) -> bool:
    return (price > 0.0) & (price < _TOO_LARGE)


@kernel(inline=True, allocates=False)
def latest_price(quote: float, last: float) -> float:
    return choose(is_price(quote), quote, last)


def gap_returns(close: np.ndarray) -> np.ndarray:
    """Change since the last known price: NaN inside a gap, and spanning the gap when prices resume."""
    out = np.empty(close.shape)
    _gap_returns(close, np.full(close.shape[1], np.nan), out)
    return out


@kernel(allocates=False)
def _gap_returns(close: np.ndarray, last: np.ndarray, out: np.ndarray) -> None:
    for t in range(close.shape[0]):
        for i in range(close.shape[1]):
            price = close[t, i]
            out[t, i] = price / last[i] - 1.0 if is_price(price) else np.nan
            last[i] = latest_price(price, last[i])
