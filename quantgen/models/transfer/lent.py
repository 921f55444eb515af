"""Long-only weights on a covariance that sources have lent to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quantgen.errors import listing
from quantgen.models.domains import TooLittleDataError
from quantgen.models.transfer.inputs import History
from quantgen.models.transfer.mix import Mix, validated_mix
from quantgen.models.transfer.moments import RISKLESS, Moments, best_weights, wild_notes

OBJECTIVES = ("min_variance", "sharpe")
_SPREADING = 0.3  # of each variance, added as far as the target stands alone: its correlations would concentrate a book
_USUAL_SHARPE, _SHARPE_SPREAD = 0.4, 0.2  # of one asset, a year, before any of its returns are seen


@dataclass(frozen=True, eq=False)
class Lent:
    """One fit, on the assets that the target can hold. Everything is worked out when it is first asked for."""

    sources: Mapping[str, History]
    whole: History
    objective: str = "min_variance"
    low: float = 0.0
    high: float = 1.0

    @cached_property
    def columns(self) -> np.ndarray:
        """Of the whole target. A short history is no bar, since sources make up for it."""
        if not len(columns := np.flatnonzero(self.whole.varying & self.whole.trading)):
            raise TooLittleDataError(f"No asset of {self.whole.name} has 3 or more returns that vary.")
        return columns

    @cached_property
    def target(self) -> History:
        return self.whole.columns(self.columns)

    @cached_property
    def mix(self) -> Mix:
        return validated_mix(self.sources, self.target)

    @cached_property
    def covariance(self) -> np.ndarray:
        """A year's."""
        return self.mix.covariance(self.sources, self.target) * self.target.periods_per_year

    @cached_property
    def direct(self) -> np.ndarray:
        """The weights from the target alone."""
        return self._weights(Mix().covariance({}, self.target) * self.target.periods_per_year, 1.0)

    @cached_property
    def transfer(self) -> np.ndarray:
        return self._weights(self.covariance, self.mix.weights[0]) if self.mix.names else self.direct

    def volatility(self, weights: np.ndarray) -> float:
        """As forecast, a year."""
        return float(np.sqrt(weights @ self.covariance @ weights))

    @property
    def gain(self) -> float:
        """The share of the direct portfolio's volatility that the transferred one is forecast to save."""
        return 1 - self.volatility(self.transfer) / self.volatility(self.direct)

    def notes(self) -> list[str]:
        """What was done about awkward data, each as "what: details"."""
        whole, found = self.whole, wild_notes(self.whole, self.columns)
        if len(left_out := whole.symbols.delete(self.columns)):
            what = f"Assets of {whole.name} with too few, constant or no recent returns are left out"
            found.append(f"{what}: {listing(left_out)}.")
        if Moments(self.transfer[None], self.covariance[None]).riskless(self.transfer[None])[0]:
            found.append(f"The target's portfolio {RISKLESS}")
        return found

    def _weights(self, covariance: np.ndarray, own_share: float) -> np.ndarray:
        means = self._means(covariance) if self.objective == "sharpe" else np.ones(len(covariance))
        spread = covariance + _SPREADING * own_share * np.diag(covariance.diagonal())
        equal = np.full((1, len(means)), 1 / len(means))
        return best_weights(Moments(means[None], spread[None]), equal, 0.0, [equal], self.low, self.high)[0][0]

    def _means(self, covariance: np.ndarray) -> np.ndarray:
        """Yearly: the target's, drawn towards one that all assets share by how little so few bars can tell."""
        typical, periods = np.sqrt(np.median(covariance.diagonal())), self.target.periods_per_year
        usual, doubt = _USUAL_SHARPE * typical, (_SHARPE_SPREAD * typical) ** 2
        years = self.target.counts / periods
        errors = covariance / np.sqrt(np.outer(years, years))
        seen = np.nanmean(self.target.values, axis=0) * periods
        return usual + doubt * np.linalg.solve(errors + doubt * np.eye(len(years)), seen - usual)
