"""Sets of features for models, with qlib's Alpha158 and Alpha360."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha.formula import engine
from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.formula.operands import TYPICAL_PRICE_NOTE, Operands, read_fields, read_operands
from quantgen.alpha.formula.own_bars import OwnBars, own_bars
from quantgen.alpha.formula.parser import parse
from quantgen.alpha.formula.program import Program
from quantgen.alpha.kernels.elementwise import lagged_ratios, narrow
from quantgen.alpha.kernels.simd import WIDTH
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.errors import DataError, InputError, UnknownNameError, listing, suggestion

_CELLS_PER_STRIP = 164_000  # with fewer, threads queue for the GIL; with more, intermediates leave the cache
_RANGE = "(high - low + 1e-12)"
_CANDLE = {
    "KMID": "(close - open) / open",
    "KLEN": "(high - low) / open",
    "KMID2": f"(close - open) / {_RANGE}",
    "KUP": "(high - max(open, close)) / open",
    "KUP2": f"(high - max(open, close)) / {_RANGE}",
    "KLOW": "(min(open, close) - low) / open",
    "KLOW2": f"(min(open, close) - low) / {_RANGE}",
    "KSFT": "(2 * close - high - low) / open",
    "KSFT2": f"(2 * close - high - low) / {_RANGE}",
    **{f"{field.upper()}0": f"{field} / close" for field in ("open", "high", "low", "vwap")},
}
_WINDOWS = (5, 10, 20, 30, 60)


def counts_calendar(panel: Panel) -> bool:
    """Whether the named sets count a day without a close, as qlib does: on one market's daily or longer bars."""
    return panel.market is not None and panel.dates.tz is None


def counted_bars(panel: Panel) -> OwnBars | None:
    """The bars that the named sets count, or None for all."""
    return None if counts_calendar(panel) else own_bars(panel)


@lru_cache(maxsize=16)
def parsed_set(texts: tuple[str, ...]) -> Program:
    """Remembered, since each stretch of each fold asks again, and parsing holds the GIL."""
    return parse(texts)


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
        self.notes = (*panel.notes, *([TYPICAL_PRICE_NOTE] if stands_in else []))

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
    """Formulas computed together, sharing what they have in common, and stored. Windows count `counted_bars`.

    Args:
        skip: the first bars, which are only history to the others. Its `panel` is without them.
    """

    def __init__(
        self, formulas: Mapping[str, str], panel: Panel, *, skip: int = 0, executor: parallel.Executor = None
    ) -> None:
        program = parsed_set(tuple(formulas.values()))
        super().__init__(formulas, panel.cut(slice(skip, None)) if skip else panel, program.fields)
        operands, universe = read_operands(program, panel, counted_bars(panel)), engine.members(panel)
        bars, symbols = panel.shape
        width = symbols if program.crosses("symbols") else max(1, _CELLS_PER_STRIP // (bars * WIDTH)) * WIDTH
        with parallel.mapper(partial(_strip, program, operands, universe, skip), executor) as compute:
            self._strips = list(compute([slice(first, first + width) for first in range(0, symbols, width)]))

    def block(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        self._bars(rows)  # only as a check: a slice avoids a copy
        parts = [strip[:, rows].transpose(1, 2, 0) for strip in self._strips]
        return np.concatenate(parts, axis=1, out=np.empty((len(parts[0]), self.panel.shape[1], len(self)), np.float32))

    def copy_into(self, out: np.ndarray, rows: np.ndarray) -> None:
        """Fill `out`, of dates x features x symbols, with these increasing rows. It is quicker than `block`."""
        bars = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        np.concatenate([strip[:, bars].transpose(1, 0, 2) for strip in self._strips], axis=2, out=out)

    def _feature(self, position: int) -> np.ndarray:
        return np.concatenate([strip[position] for strip in self._strips], axis=1)


def _strip(program: Program, operands: Operands, universe: np.ndarray | None, skip: int, columns: slice) -> np.ndarray:
    """Features x dates x these symbols."""
    part, positions = operands.strip(columns), defaultdict(list)
    for position, result in enumerate(program.results):
        positions[result].append(position)
    strip = np.empty((len(program.results), part.shape[0] - skip, part.shape[1]), np.float32)
    for result, values in engine.run(program, part, universe):
        for position in positions[result]:
            narrow(strip[position].ravel(), values[skip:].ravel())
    return strip


class WindowFeatures(FeatureSet):
    """The last `length` values of some fields, each over today's value of another, made when they are asked for.

    Args:
        series: for each name, the field's values and what to divide them by.
    """

    def __init__(self, series: Mapping[str, tuple[np.ndarray, np.ndarray]], length: int, panel: Panel) -> None:
        super().__init__([f"{name.upper()}{lag}" for name in series for lag in reversed(range(length))], panel, series)
        bars = counted_bars(panel)
        self._series = [pair if bars is None else _on_own_bars(*pair, bars) for pair in series.values()]
        self._places, self._length = None if bars is None else bars.places(), length

    def block(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        bars = self._bars(rows)
        out = np.empty((len(bars), self.panel.shape[1], len(self._series), self._length), np.float32)
        for position, (values, divisors) in enumerate(self._series):
            lagged_ratios(out, position, values, divisors, self._places, bars, self._length - 1)
        return out.reshape(len(bars), self.panel.shape[1], len(self))

    def _feature(self, position: int) -> np.ndarray:
        field, place = divmod(position, self._length)
        out = np.empty((*self.panel.shape, 1, 1), np.float32)
        lagged_ratios(out, 0, *self._series[field], self._places, np.arange(len(out)), self._length - 1 - place)
        return out.reshape(self.panel.shape)


def alpha158(panel: Panel, *, executor: parallel.Executor = None) -> FeatureSet:
    """158 price and volume features: the candle's shape, and 29 statistics over 5, 10, 20, 30 and 60 bars.

    As in qlib, a window needs only one value, so features outlast a gap. Without a `vwap` field the typical price
    stands in, with a warning. They take 632 bytes per bar and symbol.

    On one market's daily bars a window counts the calendar's days, as qlib's does, and elsewhere a symbol's own bars.

    Args:
        executor: a dask.distributed Client, to compute them on its workers. Sending them back takes longer than
            computing them here: see docs/guide/scaling.md.
    """
    check_bars(panel, "Alpha158")
    return FormulaFeatures(alpha158_formulas(), panel, executor=executor)


def alpha158_formulas() -> dict[str, str]:
    """The text of each Alpha158 feature, by name."""
    by_window = {window: _rolling_formulas(window) for window in _WINDOWS}
    return _CANDLE | {f"{name}{window}": by_window[window][name] for name in by_window[5] for window in _WINDOWS}


def alpha360(panel: Panel) -> FeatureSet:
    """The last 60 closes, opens, highs, lows and VWAPs over today's close, and 60 volumes over today's volume.

    They run from CLOSE59, the oldest, to VOLUME0, so a block reshapes to dates x symbols x 6 x 60. Nothing is stored.
    Without a `vwap` field the typical price stands in, with a warning. Bars are counted as in `alpha158`.
    """
    check_bars(panel, "Alpha360")
    prices = read_fields(parse(["close", "open", "high", "low", "vwap"]), panel)
    series = {name: (values, panel.array("close")) for name, values in prices.items()}
    volume = panel.array("volume")
    return WindowFeatures(series | {"volume": (volume, readonly(volume + 1e-12))}, 60, panel)


def _on_own_bars(values: np.ndarray, divisors: np.ndarray, bars: OwnBars) -> tuple[np.ndarray, np.ndarray]:
    packed = np.empty(values.shape)
    bars.pack(packed, engine.masked(values, bars.own))
    return readonly(packed), engine.masked(divisors, bars.own)


def _rolling_formulas(days: int) -> dict[str, str]:
    window = f"{days}, min_periods=1"
    top, bottom = f"ts_max(high, {window})", f"ts_min(low, {window})"
    peak, trough = f"ts_argmax(high, {window})", f"ts_argmin(low, {window})"
    up_days, down_days = (f"ts_mean(close {sign} delay(close), {window})" for sign in "><")
    flow = "abs(pct_change(close)) * volume"

    def moves(prefix: str, field: str) -> dict[str, str]:
        rises, falls = (f"ts_sum(max({sign}delta({field}), 0), {window})" for sign in ("", "-"))
        total = f"({rises} + {falls} + 1e-12)"
        shares = {"SUMP": rises, "SUMN": falls, "SUMD": f"({rises} - {falls})"}
        return {prefix + name: f"{part} / {total}" for name, part in shares.items()}

    return {
        "ROC": f"delay(close, {days}) / close",
        "MA": f"ts_mean(close, {window}) / close",
        "STD": f"ts_std(close, {window}) / close",
        "BETA": f"ts_slope(close, {window}) / close",
        "RSQR": f"ts_rsquare(close, {window})",
        "RESI": f"ts_detrend(close, {window}) / close",
        "MAX": f"{top} / close",
        "MIN": f"{bottom} / close",
        "QTLU": f"ts_quantile(close, {days}, 0.8, min_periods=1) / close",
        "QTLD": f"ts_quantile(close, {days}, 0.2, min_periods=1) / close",
        "RANK": f"ts_rank(close, {window})",
        "RSV": f"(close - {bottom}) / ({top} - {bottom} + 1e-12)",
        "IMAX": f"{peak} / {days}",
        "IMIN": f"{trough} / {days}",
        "IMXD": f"({peak} - {trough}) / {days}",
        "CORR": f"ts_corr(close, log(volume + 1), {window})",
        "CORD": f"ts_corr(close / delay(close), log(volume / delay(volume) + 1), {window})",
        "CNTP": up_days,
        "CNTN": down_days,
        "CNTD": f"{up_days} - {down_days}",
        **moves("", "close"),
        "VMA": f"ts_mean(volume, {window}) / (volume + 1e-12)",
        "VSTD": f"ts_std(volume, {window}) / (volume + 1e-12)",
        "WVMA": f"ts_std({flow}, {window}) / (ts_mean({flow}, {window}) + 1e-12)",
        **moves("V", "volume"),
    }


def check_bars(panel: Panel, name: str) -> None:
    """Refuse a panel without opens, highs, lows and volumes, which the feature set of this name needs."""
    check_panel(panel)
    if lacking := [field for field in ("open", "high", "low", "volume") if field not in panel]:
        raise DataError(f"{name} needs whole bars, and the panel lacks the fields: {listing(lacking)}.")
