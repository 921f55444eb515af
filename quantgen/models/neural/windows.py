"""What a network reads: for one date, each stock's last bars as stocks x bars x inputs, the oldest bar first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from quantgen.alpha import Formula, alpha360
from quantgen.alpha.signals import Signal
from quantgen.data import Panel
from quantgen.errors import DataError, listing
from quantgen.models.domains import Domain, TooLittleDataError, centred_ranks, scorable
from quantgen.models.tabular.inputs import OwnInputs

ALPHA360_BARS = 60
_DEFAULTS = {
    "return": "returns",
    "trend": "close / ts_mean(close, 20, min_periods=1)",
    "open": "open / close",
    "gap": "open / delay(close)",
    "high": "high / close",
    "low": "low / close",
    "range": "high / low",
    "volume_20": "volume / ts_mean(volume, 20, min_periods=1)",
    "volume_120": "volume / ts_mean(volume, 120, min_periods=1)",
}
_SCALING_WINDOWS = 50_000


def default_features(panels: Sequence[Panel]) -> dict[str, Formula]:
    """The default inputs that every one of the panels has the fields for."""
    formulas = {name: Formula(text) for name, text in _DEFAULTS.items()}
    return {name: each for name, each in formulas.items() if not any(_lacking([each], panel) for panel in panels)}


class Windows(ABC):
    """One panel's windows, made a date at a time. A missing value is 0, which is that of a middling stock."""

    names: tuple[str, ...]

    def __init__(self, panel: Panel, lookback: int) -> None:
        self._scorable, self._lookback = scorable(panel), lookback

    def __call__(self, row: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The positions of the symbols to score, and their windows. There are none until a window fits the panel."""
        columns = np.flatnonzero(self._scorable[row] & (row >= self._lookback - 1))
        if not len(columns):
            return columns, (np.zeros((0, self._lookback, len(self.names)), np.float32),)
        return columns, (np.ascontiguousarray(self._windows(row, columns)),)

    @abstractmethod
    def _windows(self, row: int, columns: np.ndarray) -> np.ndarray: ...


class RankedWindows(Windows):
    """Features ranked across each date's stocks. Nothing is fitted, and they mean the same in any market."""

    def __init__(self, features: Mapping[str, Signal] | Callable, panel: Panel, lookback: int) -> None:
        super().__init__(panel, lookback)
        if isinstance(features, Mapping) and (lacking := _lacking(list(features.values()), panel)):
            raise DataError(
                f"The model's features need the fields {listing(lacking)}, which this panel lacks. "
                "Load them, or fit a model that does without them."
            )
        inputs = OwnInputs(features, panel)
        self.names = inputs.names
        self._ranks = np.empty((*panel.shape[::-1], len(self.names)), np.float32)  # a stock's window is one stretch
        for rows, values in inputs.blocks(np.arange(len(panel.dates))):
            ranks = centred_ranks(np.where(self._scorable[rows, None], values, np.nan))
            self._ranks[:, rows] = np.nan_to_num(ranks).transpose(2, 0, 1)

    def check_informative(self, rows: np.ndarray) -> None:
        """Refuse to train where no input tells one stock from another."""
        if len(rows) and not self._ranks[:, rows[0] : rows[-1] + 1].any():
            raise TooLittleDataError(
                f"On the training dates the features ({listing(self.names)}) are missing, or the same for every "
                "symbol. They are ranked across symbols, so nothing is left. Is a window longer than the data?"
            )

    def _windows(self, row: int, columns: np.ndarray) -> np.ndarray:
        return self._ranks[columns, row + 1 - self._lookback : row + 1]


class Alpha360Windows(Windows):
    """The MTMD paper's inputs: Alpha360, less its median on the training dates, over its robust deviation there.

    Args:
        scaling: what `alpha360_scaling` returned. Without it the values are raw.
    """

    names = ("close", "open", "high", "low", "vwap", "volume")

    def __init__(self, panel: Panel, lookback: int, scaling: np.ndarray | None = None) -> None:
        super().__init__(panel, lookback)
        self._features, self._scaling = alpha360(panel), scaling

    def _windows(self, row: int, columns: np.ndarray) -> np.ndarray:
        flat = self._features.block(np.array([row]))[0, columns]
        windows = flat.reshape(len(columns), len(self.names), -1)[:, :, -self._lookback :].transpose(0, 2, 1)
        if self._scaling is None:
            return windows
        return np.nan_to_num(np.clip((windows - self._scaling[0]) / self._scaling[1], -3, 3))


def alpha360_scaling(domains: Sequence[Domain], lookback: int) -> np.ndarray:
    """The median and 1.4826 x the median deviation of each bar and input, from evenly spread training dates."""
    stride = 1 + sum(domain.count(domain.train) for domain in domains) // _SCALING_WINDOWS
    parts = []
    for domain in domains:
        raw = Alpha360Windows(domain.panel, lookback)
        parts += [raw(row)[1][0] for row in domain.train[::stride]]
    sample = np.ma.masked_invalid(np.concatenate(parts))
    centre = np.ma.median(sample, axis=0)
    spread = 1.4826 * np.ma.median(np.abs(sample - centre), axis=0) + 1e-12
    return np.stack([centre.filled(0), spread.filled(1)]).astype(np.float32)


def _lacking(signals: Sequence[Signal], panel: Panel) -> list[str]:
    """The fields of a bar that the formulas read and the panel does not have."""
    read = {field for signal in signals if isinstance(signal, Formula) for field in signal.fields}
    return [field for field in ("open", "high", "low", "volume") if field in read and field not in panel]
