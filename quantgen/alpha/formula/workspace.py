"""The values of a running program: in buffers that are used again, and in the order of rows that each reader needs."""

from collections.abc import Collection, Iterable

import numpy as np

from quantgen.alpha.formula.operators import Axis
from quantgen.alpha.formula.own_bars import OwnBars
from quantgen.alpha.kernels import elementwise
from quantgen.alpha.kernels.simd import CACHE_LINE, WIDTH
from quantgen.core.jit import readonly

# The forms of a value. OWN is PACKED (see `own_bars`) with NaN on all but own bars.
BY_DATE, PACKED, OWN = range(3)


class Workspace:
    """Holds each step's values, and makes each of their forms at most once.

    Args:
        blank: the steps that have no value but on own bars.
    """

    def __init__(self, shape: tuple[int, int], bars: OwnBars | None, blank: Collection[int]) -> None:
        self._shape, self._bars, self._blank = shape, bars, blank
        self._packs = bars is not None and len(bars.gapped) > 0
        self._values: dict[int, dict[int, np.ndarray]] = {}
        self._buffers: dict[int, dict[int, np.ndarray]] = {}
        self._spare: list[np.ndarray] = []
        self._views: dict[int, np.ndarray] = {}  # read-only, by the buffer's id

    def form_for(self, axis: Axis, inputs: Iterable[int]) -> int:
        """The form in which to compute a step. Arithmetic stays packed, unless all its inputs are at hand by date."""
        if axis == "time" and self._bars is not None:
            return OWN
        stays = self._packs and axis == "cell" and any(BY_DATE not in self._values[source] for source in inputs)
        return PACKED if stays else BY_DATE

    def lend(self, number: int, values: np.ndarray) -> None:
        """Take a field, or a number as a single cell."""
        self._values[number], self._buffers[number] = {BY_DATE: readonly(values)}, {}

    def write(self, number: int, form: int) -> np.ndarray:
        """The buffer for a new step's values."""
        self._values[number], self._buffers[number] = {}, {}
        return self._buffer(number, PACKED if self._packs and form != BY_DATE else BY_DATE)

    def read(self, number: int, form: int) -> np.ndarray:
        """A step's values in this form, read-only. A number stays a single cell unless the form is OWN."""
        if self._bars is None:
            return self._values[number][BY_DATE]
        if form == OWN and number in self._blank:
            form = PACKED
        forms, bars = self._values[number], self._bars
        if form == PACKED and not (self._packs and (BY_DATE not in forms or forms[BY_DATE].size > 1)):
            form = BY_DATE
        if form not in forms:
            if form == OWN:
                bars.keep(self._buffer(number, OWN), self.read(number, PACKED))
            elif form == PACKED:
                bars.pack(self._buffer(number, PACKED), forms[BY_DATE])
            else:
                bars.unpack(self._buffer(number, BY_DATE), forms[PACKED])
        return forms[form]

    def settle(self, number: int) -> np.ndarray:
        """A step's values by date, to be changed before anything reads them."""
        values = self.result(number)
        self._values[number].pop(PACKED, None)
        if PACKED in self._buffers[number]:
            self._spare.append(self._buffers[number].pop(PACKED))
        return values

    def result(self, number: int) -> np.ndarray:
        """A step's values by date, in a buffer of full size."""
        values = self.read(number, BY_DATE)
        if BY_DATE not in self._buffers[number]:
            elementwise.combine(elementwise.COPY, self._buffer(number, BY_DATE), values)
        return self._buffers[number][BY_DATE]

    def release(self, number: int) -> None:
        """Free a step that nothing will read again."""
        self._spare += self._buffers.pop(number).values()

    def _buffer(self, number: int, form: int) -> np.ndarray:
        if not self._spare:
            self._spare.append(new := _allocate(self._shape))
            self._views[id(new)] = readonly(new)
        out = self._buffers[number][form] = self._spare.pop()
        self._values[number][form] = self._views[id(out)]
        return out


def _allocate(shape: tuple[int, int]) -> np.ndarray:
    if shape[1] % WIDTH:
        return np.empty(shape)
    # Rows of whole cache lines are worth starting on one.
    size = shape[0] * shape[1]
    memory = np.empty(size + CACHE_LINE // 8)
    start = -memory.ctypes.data % CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(shape)
