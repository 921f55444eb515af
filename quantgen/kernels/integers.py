"""Numba compiles a callee anew for each width of integer that it is given. Passed through `int64`, all are one type."""

from collections.abc import Callable
from typing import cast

import numpy as np

int64 = cast(Callable[[int], int], np.int64)
