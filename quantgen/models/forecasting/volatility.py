"""Volatility forecasts for a rule: refitted on a calendar, and renewed at every bar from what was known then."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.signals import BuiltinSignal
from quantgen.core.hashing import digest_of
from quantgen.data import Panel
from quantgen.errors import InputError, check_choice, check_number
from quantgen.ledger.schedule import decision_mask
from quantgen.models.forecasting.forecasters import base_quantiles, modelled
from quantgen.models.forecasting.history import History
from quantgen.models.forecasting.settings import Settings
from quantgen.models.forecasting.stacking import combine, fit_ensemble

# Pearson and Tukey's three points for a mean. The median alone would understate risk, since volatility is skewed.
_LEVELS, _MASSES = (0.05, 0.5, 0.95), np.array([0.185, 0.63, 0.185])
_FEWEST_STEPS = 24
_KEPT_FITS = 128


@dataclass(frozen=True, eq=False, repr=False)
class VolatilityForecast(BuiltinSignal):
    """From a Panel to each symbol's expected yearly volatility, dates x symbols. Row t uses no bar after t.

    It is NaN before the first refit that has 24 steps of history, and for a symbol that this fit could not model.
    """

    forecaster: Settings
    bars: int
    retrain: str
    _fits: dict[str, dict[str, Any]] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=threading.Lock, init=False)

    def __post_init__(self) -> None:
        check_number("bars", self.bars, at_least=2, whole=True)
        check_choice("retrain", self.retrain, ("monthly", "quarterly", "yearly"))
        if self.forecaster.known:
            raise InputError("A volatility forecast reads only returns, so its forecaster takes no known=.")

    def __call__(self, panel: Panel) -> pd.DataFrame:
        check_panel(panel)
        return panel.frame(self.volatilities_since(panel, 0))

    def __repr__(self) -> str:
        return f"{self.forecaster!r}.volatility(bars={self.bars}, retrain={self.retrain!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return VolatilityForecast, (self.forecaster, self.bars, self.retrain)  # a copy starts with no fits

    def volatilities_since(self, panel: Panel, since: int) -> np.ndarray:
        """Complete from bar `since` on. No fit before the one then in force is made."""
        refits = np.flatnonzero(decision_mask(panel, self.retrain))
        refits = refits[refits >= _FEWEST_STEPS * self.bars]
        realised, out = realised_volatility(panel.array("returns"), self.bars), np.full(panel.shape, np.nan)
        order = panel.symbols.argsort()
        for rows in np.split(np.arange(len(out)), refits)[1:]:
            if rows[-1] < since:
                continue
            start = rows[0] - self.bars * (min(rows[0] // self.bars, self.forecaster.window) - 1)
            # Symbols with no value yet are left out, so that a new listing changes no earlier fit.
            listed = order[~np.isnan(realised[start : rows[0] + 1 : self.bars, order]).all(axis=0)]
            if len(listed):
                out[np.ix_(rows, listed)] = self._period(realised[start : rows[-1] + 1, listed], rows[0] - start)
        return out * np.sqrt(panel.periods_per_year)

    def _period(self, realised: np.ndarray, refit: int) -> np.ndarray:
        """Forecasts from row `refit` on. Each reads the steps that end at its own bar, which do not overlap."""
        forecaster, past = replace(self.forecaster, quantiles=_LEVELS), _history(realised[: refit + 1 : self.bars])
        plan, key = forecaster.plan_for(past), digest_of([str(past.values.shape), past.values])
        with self._lock:
            if key not in self._fits:
                if len(self._fits) == _KEPT_FITS:
                    del self._fits[next(iter(self._fits))]
                self._fits[key] = fit_ensemble(past, plan, forecaster.fixed_penalties)
            ensemble = self._fits[key]
        out = np.empty((len(realised) - refit, realised.shape[1]))
        for phase in range(min(self.bars, len(out))):
            history = _history(realised[phase :: self.bars])
            bases = base_quantiles(ensemble["bases"], history, plan, np.arange(len(past) - 1, len(history)))
            variances = (combine(bases, ensemble["weights"]).clip(0) ** 2 * _MASSES).sum(axis=-1)
            out[phase :: self.bars] = np.sqrt(variances.mean(axis=-1))
        return np.where(modelled(ensemble["bases"]), out, np.nan)


def realised_volatility(returns: np.ndarray, bars: int) -> np.ndarray:
    """The root mean square of the latest `bars` returns, where over half of them are there."""
    padded = np.concatenate([np.full((bars - 1, returns.shape[1]), np.nan), returns])
    squares, count = np.zeros(returns.shape), np.zeros(returns.shape)
    for lag in range(bars):
        part = padded[lag : lag + len(returns)]
        squares, count = squares + np.nan_to_num(part**2), count + ~np.isnan(part)
    # Rounded, so that the last digits, which change whenever a vendor adjusts old prices, seldom reach a fit.
    return np.sqrt(squares / np.where(2 * count > bars, count, np.nan)).astype(np.float32).astype(float)


def _history(values: np.ndarray) -> History:
    return History(pd.RangeIndex(len(values)), pd.RangeIndex(values.shape[1]), np.ascontiguousarray(values), {}, {})
