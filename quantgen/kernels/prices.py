"""Price series with gaps."""

import numpy as np

from quantgen.kernels.jit import kernel


@kernel(inline=True, allocates=False)
def is_price(price: float) -> bool:
    return (price > 0.0) & (price < np.inf)


@kernel()
def gap_returns(close: np.ndarray) -> np.ndarray:
    """Change since the last known price: NaN inside a gap, and spanning the gap when prices resume."""
    out = np.empty(close.shape)
    last = np.full(close.shape[1], np.nan)
    for t in range(close.shape[0]):
        for i in range(close.shape[1]):
            price = close[t, i]
            known = is_price(price)
            out[t, i] = price / last[i] - 1.0 if known else np.nan
            last[i] = price if known else last[i]
    return out
