"""What a network reads: for one date, each stock's last bars as stocks x bars x inputs, the oldest bar first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from quantgen.alpha import Formula, alpha360
from quantgen.alpha.signals import Signal
from quantgen.data import Panel
from quantgen.errors import listing
from quantgen.models.domains import Domain, TooLittleDataError
from quantgen.models.feature_library import allowed, common_fields
from quantgen.models.labels import centred_ranks, scorable
from quantgen.models.tabular.inputs import OwnInputs

ALPHA360_BARS = 60
_DEFAULTS = {
    "return": "demean(log(1 + returns))",
    "gap": "demean(log(open / delay(close)))",
    "high": "demean(log(high / close))",
    "low": "demean(log(low / close))",
    "vwap": "demean(log(vwap / close))",
    "volume": "demean(log(volume / ts_mean(volume, 60, min_periods=1)))",
    "market": "cs_mean(log(1 + returns))",
    "halted": "isnan(close)",
}
_SCALING_WINDOWS = 20_000


def default_inputs(panels: Sequence[Panel]) -> dict[str, Formula]:
    """The default inputs that every one of the panels has the fields for."""
    return {name: Formula(text) for name, text in allowed(_DEFAULTS, common_fields(panels)).items()}


class Windows(ABC):
    """One panel's windows, made a date at a time.

    Attributes:
        scaling: what `robust_scaling` returned, if values are to be scaled by it.
    """

    names: tuple[str, ...]
    scaling: np.ndarray | None = None

    def __init__(self, panel: Panel, lookback: int) -> None:
        self._scorable, self._lookback = scorable(panel), lookback

    def __call__(self, row: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The positions of the symbols to score, and their windows. A missing value is 0, the typical one."""
        columns, windows = self.unscaled(row)
        if self.scaling is not None:
            windows = np.nan_to_num(np.clip((windows - self.scaling[0]) / self.scaling[1], -3, 3))
        return columns, (np.ascontiguousarray(windows),)

    def unscaled(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The same before `scaling`. There are no symbols to score until a window fits the panel."""
        if row < self._lookback - 1:
            return np.zeros(0, int), np.zeros((0, self._lookback, len(self.names)), np.float32)
        columns = np.flatnonzero(self._scorable[row])
        return columns, self._windows(row, columns)

    @abstractmethod
    def _windows(self, row: int, columns: np.ndarray) -> np.ndarray: ...


class SignalWindows(Windows):
    """Windows of any features. Ranked across each date's stocks, they need no fitting and suit any market."""

    def __init__(
        self,
        features: Mapping[str, Signal] | Callable,
        panel: Panel,
        lookback: int,
        *,
        ranked: bool,
        but: Sequence[str] = (),
    ) -> None:
        super().__init__(panel, lookback)
        inputs = OwnInputs(features, panel)
        self.names = inputs.names
        self._ranked = np.array([ranked and name not in but for name in self.names])
        self._values = np.empty((*panel.shape[::-1], len(self.names)), np.float32)  # a stock's window is one stretch
        for rows, values in inputs.map(lambda *block: block, np.arange(len(panel.dates))):
            if ranked:
                ranks = np.nan_to_num(centred_ranks(np.where(self._scorable[rows, None], values, np.nan)))
                values = np.where(self._ranked[:, None], ranks, values)
            self._values[:, rows] = values.transpose(2, 0, 1)

    def latest(self, rows: np.ndarray) -> np.ndarray:
        """The inputs at these bars, as cells x inputs."""
        return self._values[:, rows][self._scorable[rows].T]

    def squash(self, spreads: np.ndarray) -> None:
        """Make each unranked input the inverse sinh of its ratio to its spread, which tames large moves."""
        for position in np.flatnonzero(~self._ranked):
            self._values[..., position] = np.nan_to_num(np.arcsinh(self._values[..., position] / spreads[position]))

    def _windows(self, row: int, columns: np.ndarray) -> np.ndarray:
        return self._values[columns, row + 1 - self._lookback : row + 1]


class Alpha360Windows(Windows):
    """The MTMD paper's inputs. Alpha360 is a window already, with each bar over the last one."""

    names = ("close", "open", "high", "low", "vwap", "volume")

    def __init__(self, panel: Panel, lookback: int) -> None:
        super().__init__(panel, lookback)
        self._features = alpha360(panel)

    def _windows(self, row: int, columns: np.ndarray) -> np.ndarray:
        flat = self._features.block(np.array([row]))[0, columns]
        return flat.reshape(len(columns), len(self.names), ALPHA360_BARS)[:, :, -self._lookback :].transpose(0, 2, 1)


def robust_scaling(domains: Sequence[Domain], windows: Mapping[str, Windows]) -> np.ndarray:
    """The median and 1.4826 x the median deviation of each bar and input, from evenly spread training dates."""
    stride = 1 + sum(domain.count(domain.train) for domain in domains) // _SCALING_WINDOWS
    parts = [windows[domain.name].unscaled(row)[1] for domain in domains for row in domain.train[::stride]]
    sample = np.ma.masked_invalid(np.concatenate(parts), copy=False)
    centre = np.ma.median(sample, axis=0)
    spread = 1.4826 * np.ma.median(np.abs(sample - centre), axis=0) + 1e-12
    return np.stack([centre.filled(0), spread.filled(1)]).astype(np.float32)


def spreads(domains: Sequence[Domain], windows: Mapping[str, SignalWindows]) -> np.ndarray:
    """1.4826 x each input's median size on the training dates, leaving out zeros."""
    values = np.concatenate([windows[domain.name].latest(domain.train) for domain in domains])
    sizes = np.ma.masked_equal(np.ma.masked_invalid(np.abs(values), copy=False), 0)
    return (1.4826 * np.ma.median(sizes, axis=0)).filled(1).astype(np.float32)


def check_informative(windows: Windows, rows: np.ndarray) -> None:
    """Refuse to train where no input tells one stock from another."""
    if len(rows) and not any(np.ptp(windows(row)[1][0], axis=0).any() for row in rows):
        raise TooLittleDataError(
            f"On the training dates the features ({listing(windows.names)}) are missing, or the same for every "
            "symbol, so there is nothing to rank by. Is a window longer than the data?"
        )
