"""The forecaster's settings, which its evaluation and its volatility forecasts read too."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from quantgen.errors import InputError, check_choice, check_number
from quantgen.models.forecasting.forecasters import Plan
from quantgen.models.forecasting.history import History
from quantgen.models.forecasting.stacking import AXES
from quantgen.models.forecasting.transforms import SHORTEST
from quantgen.models.model import Model


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Settings(Model):
    """The fields of `Forecaster`, which describes them."""

    horizon: int = 1
    quantiles: Sequence[float] = (0.05, 0.5, 0.95)
    known: Sequence[str] = ()
    season: int | None = None
    clusters: int = 1
    penalties: Mapping[str, float] | float | None = None
    window: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in {"horizon": 1, "clusters": 1, "window": SHORTEST, "seed": 0}.items():
            check_number(name, getattr(self, name), at_least=least, whole=True)
        if self.season is not None:
            check_number("season", self.season, at_least=1, whole=True)
        levels = _several(self.quantiles)
        if not levels or not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
            raise InputError(f"quantiles= lie between 0 and 1, as in [0.05, 0.5, 0.95], not {self.quantiles!r}.")
        object.__setattr__(self, "quantiles", tuple(sorted(set(map(float, levels)))))
        object.__setattr__(self, "known", tuple(map(str, _several(self.known))))
        for axis, penalty in self.fixed_penalties.items():
            check_choice("An axis of penalties", axis, AXES)
            if penalty != np.inf:
                check_number(f"The penalty along {axis}", penalty, at_least=0)

    def plan_for(self, history: History) -> Plan:
        """What the base forecasters are asked for on this history."""
        levels = np.union1d(self.quantiles, [0.5])  # scaled errors need the median
        return Plan(self.horizon, levels, self.season or history.season(), self.clusters, self.seed)

    @property
    def fixed_penalties(self) -> Mapping[str, float]:
        """The given penalties, by axis."""
        if self.penalties is None:
            return {}
        return self.penalties if isinstance(self.penalties, Mapping) else dict.fromkeys(AXES, self.penalties)


def _several(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
