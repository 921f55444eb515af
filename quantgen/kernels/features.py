"""Writing features as float32. What that type cannot hold becomes NaN."""

import numpy as np

from quantgen.kernels.jit import kernel


@kernel(allocates=False)
def narrow(out: np.ndarray, values: np.ndarray) -> None:
    """Copy the vector `values` into `out`."""
    for i in range(len(out)):
        value = np.float32(values[i])
        out[i] = value if abs(value) < np.float32(np.inf) else np.float32(np.nan)


@kernel(allocates=False)
def lagged_ratios(
    out: np.ndarray, slot: int, values: np.ndarray, divisors: np.ndarray, bars: np.ndarray, longest_lag: int
) -> None:
    """out[row, symbol, slot, k] is the value `longest_lag - k` bars before `bars[row]`, over that bar's divisor."""
    for row, t in enumerate(bars):
        for i in range(values.shape[1]):
            divisor = divisors[t, i] if np.isfinite(divisors[t, i]) else np.nan
            for k in range(out.shape[3]):
                source = t - longest_lag + k
                ratio = np.float32(values[source, i] / divisor if source >= 0 else np.nan)
                out[row, i, slot, k] = ratio if abs(ratio) < np.inf else np.nan
