import numpy as np

from quantgen.alpha.kernels.sorting import ROWS, row_sorter


def test_rows_of_every_width_are_sorted():
    rng = np.random.default_rng(0)
    for width in [*range(1, 140), 255, 256, 257, 500, 513, 1025, 3000, 4096, 4097, 8191]:
        keys = rng.integers(-(2**31), 2**31, (4 * ROWS, width), np.int32)
        keys[0], keys[1] = np.arange(width)[::-1], rng.choice([-(2**31), 0, 2**31 - 1], width)
        keys[ROWS : 2 * ROWS] = rng.random((ROWS, width)) < rng.random((ROWS, 1))
        wanted = np.sort(keys, axis=1)
        row_sorter(keys.shape[1])(keys)
        np.testing.assert_array_equal(keys, wanted)


def test_all_zeros_and_ones_are_sorted():
    """By the zero-one principle, that proves the network for this width."""
    keys = (np.arange(1 << 17, dtype=np.int32)[:, None] >> np.arange(17, dtype=np.int32)) & 1
    wanted = np.sort(keys, axis=1)
    row_sorter(keys.shape[1])(keys)
    np.testing.assert_array_equal(keys, wanted)
