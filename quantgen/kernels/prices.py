"""Price series with gaps."""

import numpy as np

from quantgen.kernels.jit import kernel


@kernel()
def gap_returns(close: np.ndarray) -> np.ndarray:
    """Change since the last known price: NaN inside a gap, and spanning the gap when prices resume."""
    out = np.empty(close.shape)
    last = np.full(close.shape[1], np.nan)
    for t in range(close.shape[0]):
        for i in range(close.shape[1]):
            price = close[t, i]
            known = (price > 0.0) & (price < np.inf)
            out[t, i] = price / last[i] - 1.0 if known else np.nan
            last[i] = price if known else last[i]
    return out
