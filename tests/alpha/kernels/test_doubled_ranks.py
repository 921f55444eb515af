import numpy as np
import pytest
from scipy.stats import rankdata

from quantgen.alpha.kernels.cross_section import doubled_ranks


@pytest.mark.parametrize("width", [1, 2, 7, 500, 1024, 3000, 8191, 8192])
def test_ranks_are_exact_with_short_and_long_keys(width):
    rng = np.random.default_rng(width)
    noise = rng.normal(size=(min(40, 40_000 // width), width))
    extremes = [-1.7e308, -1e39, -1.0, -5e-324, -0.0, 0.0, 5e-324, 1e-46, 1e39, 2e39, 1.7e308, np.inf, -np.inf, np.nan]
    outlier_first = np.where(np.arange(width) == 0, 1e30, noise)
    kinds = [noise, 1 + noise * 1e-15, noise.round(1), noise * 1e300, outlier_first, rng.choice(extremes, noise.shape)]
    x = np.concatenate([*kinds, np.exp(20 * noise), np.sign(noise) + noise * 1e-9, noise * 1e-42])
    x[rng.random(x.shape) < 0.1] = np.nan
    wanted = np.zeros(x.shape, np.int32)
    for row, values in zip(wanted, x, strict=True):
        row[np.isfinite(values)] = 2 * rankdata(values[np.isfinite(values)])
    np.testing.assert_array_equal(doubled_ranks(x), wanted)
    # Alone, each kind starts on short keys, whatever the kinds before it needed.
    np.testing.assert_array_equal(np.concatenate([*map(doubled_ranks, np.split(x, len(x) // len(noise)))]), wanted)


def test_ranks_of_a_large_array_are_exact():
    x = np.random.default_rng(0).normal(size=(901, 301)).round(3)
    x[::7, ::5] = np.nan
    np.testing.assert_array_equal(doubled_ranks(x), np.nan_to_num(2 * rankdata(x, axis=1, nan_policy="omit")))
