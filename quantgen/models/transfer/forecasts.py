"""`TransferCovariance`: a transferred covariance at every bar, as the risk of an optimiser."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from quantgen.alpha.formula.engine import check_panel, members
from quantgen.data import Panel
from quantgen.data.panel import whole_of
from quantgen.errors import check_number
from quantgen.models.transfer.inputs import FEWEST_BARS, History, Sources, as_history, dated_sources, outline
from quantgen.models.transfer.mix import Mix, validated_mix
from quantgen.portfolio.factor_history import Forecast
from quantgen.portfolio.risk import Risk

_MOST_FACTORS = 20
_WARM_UP = 10  # bars of returns
_VALIDATIONS = 4  # in a window


@dataclass(frozen=True, eq=False, repr=False)
class TransferCovariance(Risk):
    """The covariance of the last `window` bars, mixed with what sources lend as in `TransferPortfolio`.

    >>> qg.MeanVariance(qg.models.TransferCovariance(hourly, window=21), volatility=0.1)

    Every figure for a date uses the bars that had closed by then. The sources' weights are validated anew four times
    in a window. It has no styles, and keeps the largest principal components as its factors.

    Args:
        source: a Panel, a table of returns or a dict of them. By default the whole past of the panel itself, with the
            names outside its universe: old ones lend to themselves, and a new listing borrows from its sector.
        window: the bars of the panel that count as the target's own.
    """

    source: Sources | None = None
    _: KW_ONLY
    window: int = 63

    def __post_init__(self) -> None:
        check_number("window", self.window, at_least=FEWEST_BARS + 2, whole=True)
        _ = self.source_histories

    def __repr__(self) -> str:
        source = "" if self.source_histories is None else f"{outline(self.source_histories)!r}, "
        return f"TransferCovariance({source}window={self.window})"

    def history(self, panel: Panel) -> "Transferred":
        check_panel(panel)
        return Transferred(whole_of(panel), self.source_histories, self.window)

    @cached_property
    def source_histories(self) -> dict[str, History] | None:
        """The returns of `source=`, by name."""
        return dated_sources(self.source)


class Transferred:
    """One panel's, worked out when they are asked for. Row t uses no later bar."""

    def __init__(self, panel: Panel, sources: Mapping[str, History] | None, window: int) -> None:
        self._returns, self._window = as_history(panel, "the target"), window
        assert self._returns.dates is not None
        self._sources = {"source": replace(self._returns, name="the source")} if sources is None else sources
        self._mixes: dict[int, Mix] = {}
        self._stops = self._returns.dates.searchsorted(panel.dates, "right")
        universe = members(panel)
        self.members = (panel.array("close") > 0) & (True if universe is None else universe)
        self.styles = np.empty((len(panel.dates), 0, len(panel.symbols)), np.float32)
        self.first = int(np.searchsorted(self._stops, min(_WARM_UP, window)))

    def forecast(self, row: int, columns: np.ndarray) -> Forecast:
        """For these names, at this bar's close, from `first` on."""
        # All the members take part, so that a name's forecast does not depend on which others were asked for.
        wanted = np.union1d(columns, np.flatnonzero(self.members[row]))
        sources, target = self._known(row, wanted)
        if not np.nan_to_num(target.values).any():  # nothing here has moved, so the whole panel gives the level
            sources, target = self._known(row, wanted := np.arange(self.members.shape[1]))
        loadings, specific = _factors(self._mix(row).covariance(sources, target))
        asked, count = np.searchsorted(wanted, columns), len(loadings)
        return Forecast(np.arange(count), loadings[:, asked], np.eye(count), specific[asked])

    def _known(self, row: int, columns: np.ndarray) -> tuple[Mapping[str, History], History]:
        stop = self._stops[row]
        return self._sources, self._returns.rows(max(stop - self._window, 0), stop).columns(columns)

    def _mix(self, row: int) -> Mix:
        row -= (row - self.first) % max(self._window // _VALIDATIONS, 1)
        if row not in self._mixes:
            sources, target = self._known(row, np.flatnonzero(self.members[row]))
            self._mixes[row] = validated_mix(sources, target) if len(target.symbols) else Mix()
        return self._mixes[row]


def _factors(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors x names, and the variance that they leave to each name."""
    from scipy.linalg import eigh

    names, spreads = len(covariance), np.sqrt(covariance.diagonal())
    count = min(max(names // 3, 1), _MOST_FACTORS)
    values, vectors = eigh(covariance / np.outer(spreads, spreads), subset_by_index=(names - count, names - 1))
    rest = (names - values.sum()) / (names - count) if names > count else 1.0
    loadings = (vectors * np.sqrt(np.maximum(values - rest, 0))).T * spreads
    return loadings, spreads**2 - (loadings**2).sum(axis=0)
