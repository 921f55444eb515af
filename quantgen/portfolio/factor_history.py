"""What a risk model has learned of one panel, bar by bar. Row t uses no later bar."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.formula import engine
from quantgen.alpha.formula.operands import read_operands
from quantgen.alpha.formula.own_bars import own_bars
from quantgen.alpha.formula.parser import parse
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.instruments import account_returns
from quantgen.data.sectors import group_codes
from quantgen.portfolio.kernels.factors import pool_sectors, regress_dates, standardise
from quantgen.portfolio.styles import year_of

OTHER_SECTORS = "(other sectors)"
LEAST_NAMES = 30  # for a regression across them
_LEAST_IN_SECTOR, _NAMES_PER_STYLE = 5, 5
_LARGEST_SCORE = 4.0  # of a return in a correlation
_PRIOR_BARS = 2.0
_PRIOR_SHARES = {"market": 1.0, "style": 0.02, "sector": 0.25}  # of the typical specific variance
_LEAST_SIGNAL = 0.3  # of a factor's variance, that is not taken for noise
_MOST_COMMON = 0.98  # of a name's residual variance, that statistical factors may take
# In units of the half-life of volatilities.
_CORRELATION_LIFE, _REGIME_LIFE, _WARM_UP = 3.0, 0.15, 1.0


class Forecast(NamedTuple):
    """The covariance of some names' next returns: `exposures.T @ root @ root.T @ exposures + diag(specific)`.

    Attributes:
        factors: the place of each among `FactorHistory.factors`. Statistical ones have a variance of 1.
    """

    factors: np.ndarray
    exposures: np.ndarray
    root: np.ndarray
    specific: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """Factors x factors."""
        return self.root @ self.root.T

    @property
    def loadings(self) -> np.ndarray:
        """Factors x names, for factors that are uncorrelated and of variance 1."""
        return self.root.T @ self.exposures

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The covariance of each name with a book."""
        return self.covariance @ (self.exposures @ weights) @ self.exposures + self.specific * weights


class FactorHistory:
    """Factor returns and variances for all bars. Correlations and statistical factors are worked out on demand.

    Attributes:
        factors: kind and name of each: the market, styles, sectors, and then the statistical ones.
        members: dates x symbols: in the universe and priced, so part of the regression on the next bar.
        styles: dates x styles x symbols, as z-scores.
        returns: dates x factors, without the statistical ones. NaN where a factor had no names.
        residuals, variances: dates x symbols: what those factors leave, and the forecast of its next variance.
        first: the first bar with enough history for a forecast.
    """

    def __init__(
        self, panel: Panel, styles: Mapping[str, str], sectors: str | None, statistical: int, half_life: float
    ) -> None:
        self._year, self._half_life, self._statistical = year_of(panel), half_life, statistical
        close, universe = panel.array("close"), engine.members(panel)
        self.members = readonly((close > 0) & (True if universe is None else universe))
        self.styles = _standardised(styles, panel, self.members)
        codes, labels = group_codes(panel, sectors) if sectors else (np.full(panel.shape, -1, np.int32), [])
        self.sectors = np.empty(panel.shape, np.int32)
        pool_sectors(readonly(codes), self.members, _LEAST_IN_SECTOR, np.empty(len(labels) + 1, int), self.sectors)
        names = {"market": ["market"], "style": styles, "sector": [*labels, OTHER_SECTORS]}
        names["statistical"] = [f"statistical {number + 1}" for number in range(statistical)]
        pairs = [(kind, name) for kind in names for name in names[kind]]
        self.factors = pd.MultiIndex.from_tuples(pairs, names=["kind", "factor"])

        self.returns = np.full((len(close), len(pairs) - statistical), np.nan)
        self.residuals, self.variances = np.full((2, *panel.shape), np.nan)
        decays = 0.5 ** (1 / half_life), 0.5 ** (1 / (_REGIME_LIFE * half_life))
        outputs = self.returns, self.residuals, self.variances
        regress_dates(_single_bars(panel), self.styles, self.sectors, self.members, LEAST_NAMES, decays, *outputs)
        self.first = int(np.searchsorted(np.cumsum(self.variances[:, 0] > 0), _WARM_UP * half_life))
        self._volatilities, self._scores = self._factor_volatilities()
        # Statistical factors are found anew on the first bar of each month, or of each day if it has many.
        periods = panel.days.to_period("D" if panel.dates.tz else "M").asi8
        self._anchors = np.maximum(np.searchsorted(periods, periods), self.first)
        self._components: dict[int, np.ndarray] = {}

    def forecast(self, row: int, columns: np.ndarray) -> Forecast:
        """For these names, at this bar's close, from `first` on."""
        width, common = self.styles.shape[1], self.components(row) * np.sqrt(self.variances[row])
        factors = np.concatenate([np.arange(1 + width), 1 + width + np.flatnonzero(np.bincount(self.sectors[row]))])
        sectors = factors[1 + width :, None] - 1 - width == self.sectors[row]
        is_used = self._volatilities[row, factors] > 0
        exposures = np.concatenate([np.ones((1, sectors.shape[1])), self.styles[row], sectors])[is_used]
        factors, specific = factors[is_used], self.variances[row] - (common**2).sum(axis=0)

        scores = self._scores[factors, max(row + 1 - len(self._memory), 0) : row + 1]
        scores *= self._memory[-scores.shape[1] :]
        products = scores @ scores.T + _PRIOR_BARS * np.eye(len(factors))
        root = np.linalg.cholesky(products) * (self._volatilities[row, factors] / np.sqrt(products.diagonal()))[:, None]
        # A regression's factor returns hold some of the names' own risk, which would count twice. In units of the
        # members' specific risk, that noise has a variance of 1 in every direction.
        whitened = root.T @ (exposures[:, self.members[row]] / np.sqrt(specific[self.members[row]]))
        variances, directions = np.linalg.eigh(whitened @ whitened.T)
        root = root @ directions * np.sqrt(1 - 1 / np.maximum(variances, 1 / (1 - _LEAST_SIGNAL)))

        roots = np.eye(len(factors) + len(common))
        roots[: len(factors), : len(factors)] = root
        factors = np.concatenate([factors, self.returns.shape[1] + np.arange(len(common))])
        return Forecast(factors, np.concatenate([exposures[:, columns], common[:, columns]]), roots, specific[columns])

    def components(self, row: int) -> np.ndarray:
        """Statistical factors x symbols: their correlations with each name's residual."""
        if (anchor := int(self._anchors[row])) not in self._components:
            rows = slice(max(anchor + 1 - self._year, 1), anchor + 1)
            scores = self.residuals[rows] / np.sqrt(self.variances[rows.start - 1 : anchor])
            scores = np.nan_to_num(scores[~np.isnan(scores).all(axis=1)]).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
            members = np.logical_or.reduce(self.members[max(anchor - 4, 0) : anchor + 1])
            self._components[anchor] = _principal_components(scores, members, self._statistical)
        return self._components[anchor]

    def factor_returns(self, row: int) -> np.ndarray:
        """Every factor's return into this bar, for the exposures of the bar before. NaN for those not in use."""
        found = np.append(self.returns[row], np.full(self._statistical, np.nan))
        if row > self.first:
            known = self.members[row - 1] & ~np.isnan(self.residuals[row])
            loadings = self.components(row - 1)[:, known]
            weighted = loadings / (1 - (loadings**2).sum(axis=0))
            scores = self.residuals[row, known] / np.sqrt(self.variances[row - 1, known])
            likeliest = np.linalg.solve(weighted @ loadings.T + np.eye(len(loadings)), weighted @ scores)
            found[self.returns.shape[1] :][: len(loadings)] = likeliest
        return found

    @cached_property
    def _memory(self) -> np.ndarray:
        """The root of each bar's weight in a correlation, oldest first."""
        life = _CORRELATION_LIFE * self._half_life
        return 0.5 ** (np.arange(round(4 * life))[::-1] / (2 * life))

    def _factor_volatilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Forecasts by date and factor, 0 before any regression; and factors x dates of returns over their forecast."""
        squares, decay = pd.DataFrame(self.returns**2), 0.5 ** (1 / self._half_life)
        seen = (1 - decay ** squares.notna().cumsum().to_numpy()) / (1 - decay)
        own = squares.ewm(alpha=1 - decay, ignore_na=True).mean().fillna(0.0).to_numpy()
        members = np.count_nonzero(self.members, axis=1)
        typical = np.where(self.members, self.variances, 0.0).sum(axis=1) / np.where(members, members, np.nan)
        shares = self.factors.get_level_values("kind")[: own.shape[1]].map(_PRIOR_SHARES).to_numpy(float)
        prior = pd.Series(typical).ffill().fillna(0.0).to_numpy()[:, None] * shares
        # Where every name is in one sector, that is the market.
        prior[:, shares == _PRIOR_SHARES["sector"]] *= np.ptp(self.sectors, axis=1, keepdims=True) > 0
        slow = np.sqrt((seen * own + _PRIOR_BARS * prior) / (seen + _PRIOR_BARS)) * (seen[:, :1] > 0)
        scores = self.returns / np.where((before := np.roll(slow, 1, axis=0)) > 0, before, np.nan)
        scores[0] = np.nan
        surprises = pd.DataFrame(np.minimum(scores**2, 36.0)).mean(axis=1)
        surprises[0] = 1.0
        regime = surprises.ewm(halflife=_REGIME_LIFE * self._half_life, adjust=False, ignore_na=True).mean().to_numpy()
        clipped = np.nan_to_num(scores.T).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        return slow * np.sqrt(regime)[:, None], np.ascontiguousarray(clipped)


def _standardised(styles: Mapping[str, str], panel: Panel, members: np.ndarray) -> np.ndarray:
    """Names outside the universe have exposures too, and suspended ones keep theirs, since one may still be held."""
    found = np.zeros((len(styles), *panel.shape), np.float32)
    program, bars = parse(styles.values()), own_bars(panel)
    for result, computed in engine.run(program, read_operands(program, panel, bars), engine.members(panel)):
        values = computed
        if bars is not None:
            bars.carry(values := computed.copy(), year_of(panel))
        for place in np.flatnonzero(np.array(program.results) == result).tolist():
            standardise(readonly(values), members, _NAMES_PER_STYLE * (place + 1), found[place])
    return readonly(found.swapaxes(0, 1))


def _single_bars(panel: Panel) -> np.ndarray:
    """The returns that span one bar on which the name traded."""
    close, returns = panel.array("close"), account_returns(panel).copy()
    is_idle = ~(close > 0)
    if "volume" in panel:
        volume = panel.array("volume")
        is_idle |= (volume == 0) & np.logical_or.accumulate(volume > 0)
    returns[1:][is_idle[1:] | is_idle[:-1]] = np.nan
    return readonly(returns)


def _principal_components(scores: np.ndarray, members: np.ndarray, most: int) -> np.ndarray:
    """Components x symbols, from bars x symbols. Only those that stand out from noise, less what noise adds to them.

    The edge of the noise is Marchenko and Pastur's, and the shrinkage that of Donoho, Gavish and Johnstone (2018).
    """
    from scipy.linalg import eigh  # slow to import

    sizes = np.sqrt((scores**2).sum(axis=0))
    members = members & (sizes > 0)
    if not most or members.sum() < 2 or len(scores) < 2:
        return np.empty((0, scores.shape[1]))
    # A name with few bars has its loadings shrunk, as though the missing ones had been noise.
    scores = scores / np.sqrt(sizes**2 + np.count_nonzero(scores == 0, axis=0))
    inside = scores[:, members]
    bars, names = inside.shape
    products, ratio = inside @ inside.T if bars <= names else inside.T @ inside, names / bars
    most = min(most, len(products) - 1)
    values, vectors = (
        each[..., ::-1] for each in eigh(products, subset_by_index=(len(products) - most, len(products) - 1))
    )
    noise = (products.trace() - np.append(0.0, np.cumsum(values))) / (names - np.arange(most + 1))
    stands_out = values > (1 + np.sqrt(ratio)) ** 2 * noise[:-1]
    count = int(np.cumprod(stands_out).sum())
    values, vectors = values[:count], vectors[:, :count]
    floor = max(noise[count], 1e-6)
    gap = values / floor + 1 - ratio
    spikes = 0.5 * (gap + np.sqrt(gap**2 - 4 * values / floor)) - 1
    kept = floor * spikes * (1 - ratio / spikes**2) / (1 + ratio / spikes)
    courses = vectors if bars <= names else inside @ vectors / np.sqrt(values)
    loadings = np.sqrt(kept / values)[:, None] * (courses.T @ scores)
    loadings *= np.where(loadings[:, members].sum(axis=1, keepdims=True) < 0, -1, 1)
    return loadings / np.sqrt(np.maximum((loadings**2).sum(axis=0) / _MOST_COMMON, 1))
