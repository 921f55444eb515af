"""Sets of features for models: read by name as DataFrames, or by blocks of dates as arrays."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import engine
from quantgen.alpha.parser import parse
from quantgen.data import Panel
from quantgen.errors import InputError, UnknownNameError, listing, suggestion
from quantgen.kernels.features import lagged_ratios, narrow
from quantgen.kernels.jit import readonly
from quantgen.kernels.lanes import WIDTH

_CELLS_PER_STRIP = 42_000  # small enough for a strip's intermediates to stay in the processor's cache


class FeatureSet(Mapping[str, pd.DataFrame]):
    """Named float32 features of one panel. `features["ROC5"]` is a DataFrame of dates x symbols.

    Values are finite or NaN. They are a symbol's own history, so the universe does not mask them.

    Attributes:
        panel: the panel that they describe.
        notes: caveats about the data and the features.
    """

    def __init__(self, names: Iterable[str], panel: Panel, fields: Iterable[str]) -> None:
        self._positions = {name: position for position, name in enumerate(names)}
        self.panel = panel
        stands_in = "vwap" in fields and "vwap" not in panel
        self.notes = (*panel.notes, *([engine.TYPICAL_PRICE_NOTE] if stands_in else []))

    @abstractmethod
    def block(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """A new array of dates x symbols x features, for the bars at positions `rows` (see `panel.rows`)."""

    @abstractmethod
    def _feature(self, position: int) -> np.ndarray: ...

    def _bars(self, rows: slice | np.ndarray) -> np.ndarray:
        try:
            bars = np.arange(self.panel.shape[0])[rows]
            if bars.ndim == 1:
                return bars
        except (IndexError, TypeError):
            pass
        raise InputError(
            f"rows must be a slice or an array of positions among {self.panel.shape[0]:,} bars, not {rows!r}. "
            "panel.rows(start, end) makes one from dates."
        )

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._positions:
            raise UnknownNameError(f"There is no feature {name!r}.{suggestion(name, self._positions)}")
        return self.panel.frame(self._feature(self._positions[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        bars, symbols = self.panel.shape
        return "\n".join([f"{len(self)} features of {bars:,} bars x {symbols:,} symbols: {listing(self)}", *self.notes])


class FormulaFeatures(FeatureSet):
    """Formulas computed together, sharing what they have in common, and stored."""

    def __init__(self, formulas: Mapping[str, str], panel: Panel) -> None:
        program = parse(formulas.values())
        super().__init__(formulas, panel, program.fields)
        fields, universe = engine.read_fields(program, panel), engine.members(panel)
        positions = defaultdict(list)
        for position, result in enumerate(program.results):
            positions[result].append(position)
        bars, symbols = panel.shape
        width = symbols if engine.crosses_symbols(program) else max(1, _CELLS_PER_STRIP // (bars * WIDTH)) * WIDTH

        def compute(first: int) -> np.ndarray:
            part = {name: readonly(values[:, first : first + width]) for name, values in fields.items()}
            shape = (bars, min(width, symbols - first))
            strip = np.empty((len(formulas), *shape), np.float32)
            for result, values in engine.run(program, part, shape, universe):
                for position in positions[result]:
                    narrow(strip[position].ravel(), values.ravel())
            return strip

        self._strips = parallel.map(compute, range(0, symbols, width))

    def block(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        self._bars(rows)  # only as a check: a slice avoids a copy
        parts = [strip[:, rows].transpose(1, 2, 0) for strip in self._strips]
        return np.concatenate(parts, axis=1, out=np.empty((len(parts[0]), self.panel.shape[1], len(self)), np.float32))

    def _feature(self, position: int) -> np.ndarray:
        return np.concatenate([strip[position] for strip in self._strips], axis=1)


class WindowFeatures(FeatureSet):
    """The last `length` values of some fields, each over today's value of another, made when they are asked for.

    Args:
        series: for each name, the field's values and what to divide them by.
    """

    def __init__(self, series: Mapping[str, tuple[np.ndarray, np.ndarray]], length: int, panel: Panel) -> None:
        super().__init__([f"{name.upper()}{lag}" for name in series for lag in reversed(range(length))], panel, series)
        self._series, self._length = list(series.values()), length

    def block(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        bars = self._bars(rows)
        out = np.empty((len(bars), self.panel.shape[1], len(self._series), self._length), np.float32)
        for position, (values, divisors) in enumerate(self._series):
            lagged_ratios(out, position, values, divisors, bars, self._length - 1)
        return out.reshape(len(bars), self.panel.shape[1], len(self))

    def _feature(self, position: int) -> np.ndarray:
        field, place = divmod(position, self._length)
        out = np.empty((*self.panel.shape, 1, 1), np.float32)
        lagged_ratios(out, 0, *self._series[field], np.arange(len(out)), self._length - 1 - place)
        return out.reshape(self.panel.shape)
