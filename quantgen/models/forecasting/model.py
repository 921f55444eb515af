"""The forecaster that users hold."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from quantgen.core.display import View
from quantgen.core.glossary import labelled
from quantgen.errors import DataError, InputError, check_choice, check_number, listing, warn
from quantgen.models.forecasting.evaluation import ForecastEvaluation, first_test_row, roll
from quantgen.models.forecasting.forecasters import BASES, Plan, base_quantiles, modelled
from quantgen.models.forecasting.history import History
from quantgen.models.forecasting.inputs import Layout, wide_frames
from quantgen.models.forecasting.settings import Settings
from quantgen.models.forecasting.stacking import AXES, combine, fallbacks_of, fit_ensemble
from quantgen.models.forecasting.volatility import VolatilityForecast

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forecaster(Settings):
    """Quantiles of many series' next values: a stack of the last value, smoothing, ARIMA and boosted trees.

    >>> Forecaster(horizon=5, quantiles=[0.05, 0.5, 0.95]).fit(table).predict()

    Args:
        horizon: steps ahead. A step is one row of the wide table.
        quantiles: between 0 and 1. They come back in rising order.
        known: the covariates whose future values are known. All others are read only up to the forecast's origin.
        season: steps in a seasonal cycle, or 1 for none. By default it follows from regular dates.
        clusters: K-means clusters of series, each with its own trees.
        penalties: how firmly the stack's weights are held constant along "series", "step" and "quantile": a dict, or
            one number for all. Infinity makes them constant. Validation chooses those that are not given.
        window: the latest rows that a fit learns from.
        seed: of the clusters, and of the rows that the trees sample from a large table.
    """

    def fit(
        self,
        table: Any,
        *,
        covariates: Mapping[str, Any] | None = None,
        time: Hashable = None,
        series: Hashable | Sequence[Hashable] = None,
        value: Hashable = None,
    ) -> Self:
        """A fitted copy. Series that cannot be modelled get their last value, a warning and a row in `fallbacks`.

        Args:
            table: a DataFrame or file, either wide (dates or whole numbers x series) or long. A long table's further
                numeric columns are covariates.
            covariates: by name, each a wide table, a Series by time or a Series by series.
            time, series, value: a long table's columns, where their names do not tell.
        """
        layout = Layout(time, series, value)
        history = History.of(*wide_frames(table, covariates, layout), self.known)
        history = history.cut(max(len(history) - self.window, 0), len(history))
        ensemble = fit_ensemble(history, self.plan_for(history), self.fixed_penalties)
        model = self.with_learned({**ensemble, "history": history.state(), "layout": layout})
        if len(lost := model.fallbacks.query("model == 'all'")):
            named = listing(f"{name} ({reason})" for name, reason in lost["reason"].items())
            warn(f"{len(lost):,} series get their last value: {named}. The model's .fallbacks lists them.")
        return model

    def predict(
        self, table: Any = None, *, covariates: Mapping[str, Any] | None = None, model: str = "stack"
    ) -> pd.DataFrame:
        """Rows (series, step), with steps from 1, and a column for each quantile, in the table's own units.

        Args:
            table, covariates: newer rows, to forecast from their end without fitting again.
            model: "stack", or one of "last value", "smoothing", "arima" and "trees".
        """
        check_choice("model", model, ("stack", *BASES))
        history = self._history
        if table is not None:
            history = history.updated(*wide_frames(table, covariates, Layout(*self.learned["layout"])))
        elif covariates is not None:
            raise InputError("Pass the table along with its covariates: predict(table, covariates=...).")
        for name, cells in history.known.items():
            if (ahead := (~np.isnan(cells[len(history) :][: self.horizon])).any(axis=1).sum()) < self.horizon:
                raise DataError(
                    f"{name!r} is said to be known, but has values for {ahead} of the {self.horizon} steps after "
                    f"{history.times[-1]}. Add them, or take it out of known= to have it lagged."
                )
        plan = self._fitted_plan
        bases = base_quantiles(self.learned["bases"], history, plan, np.array([len(history) - 1]))[0]
        cells = combine(bases, self.learned["weights"]) if model == "stack" else bases[..., BASES.index(model)]
        rows = pd.MultiIndex.from_product([history.names, range(1, self.horizon + 1)], names=["series", "step"])
        return pd.DataFrame(cells.reshape(len(rows), -1), rows, pd.Index(plan.levels, name="quantile"))[
            list(self.quantiles)
        ]

    def evaluate(
        self,
        table: Any,
        *,
        split: Any = None,
        retrain: int | None = None,
        covariates: Mapping[str, Any] | None = None,
        time: Hashable = None,
        series: Hashable | Sequence[Hashable] = None,
        value: Hashable = None,
    ) -> ForecastEvaluation:
        """Forecast from every origin of a test period with only what was known then. Only the settings are used.

        Args:
            split: the first time that is forecast. By default the last fifth of the rows is.
            retrain: rows between fits. By default it is fitted once, before the split. The rest is as in `fit`.
        """
        if retrain is not None:
            check_number("retrain", retrain, at_least=1, whole=True)
        history = History.of(*wide_frames(table, covariates, Layout(time, series, value)), self.known)
        return roll(self, history, first_test_row(history, split), retrain or len(history))

    def volatility(self, *, bars: int = 5, retrain: str = "yearly") -> VolatilityForecast:
        """A function from a Panel to forecast yearly volatilities, for a rule's `vol_forecast=`.

        Args:
            bars: in one step. The forecast is for the next `horizon` x `bars` bars, and is renewed at every bar.
            retrain: "monthly", "quarterly" or "yearly": at the close of each period's first bar.
        """
        return VolatilityForecast(self.unfitted(), bars, retrain)

    @property
    def trained_until(self) -> Any:
        """The last time of the fit, from which `predict` counts its steps; None before a fit."""
        return self._history.times[-1] if self.fitted else None

    @property
    def fallbacks(self) -> pd.DataFrame:
        """By series: the `model` that its last value stands in for ("all" or "arima"), and the `reason`."""
        return fallbacks_of(self.learned, self._history.names)

    @property
    def weights(self) -> pd.DataFrame:
        """The stack's weights: rows (series, step, quantile) that sum to one, and a column for each base forecaster."""
        axes = [self._history.names, range(1, self.horizon + 1), self._fitted_plan.levels]
        cells = self.learned["weights"].reshape(-1, len(BASES))
        return pd.DataFrame(cells, pd.MultiIndex.from_product(axes, names=AXES), list(BASES))

    @property
    def chosen_penalties(self) -> pd.Series:
        """The penalty in force along each axis. Infinity means that the weights are constant along it."""
        return pd.Series(self.learned["penalties"], name="penalty")

    @property
    def importances(self) -> pd.Series:
        """Each input's share of the trees' total gain, largest first."""
        gains = pd.Series(self.learned["bases"]["trees"]["gains"], dtype=float, name="importance")
        return (gains / (gains.sum() or 1)).sort_values(ascending=False)

    @property
    def groups(self) -> pd.Series:
        """Each series' cluster; -1 where it has no trees."""
        return pd.Series(self.learned["bases"]["trees"]["groups"], self._history.names, name="cluster")

    def summary(self) -> pd.DataFrame:
        """For each base forecaster, its mean weight and its scaled pinball loss on the rows held out for the stack."""
        weights = self.learned["weights"]
        sound = modelled(self.learned["bases"])
        mean = (weights[sound] if sound.any() else weights).mean(axis=(0, 1, 2))
        return pd.DataFrame({"weight": mean, "held_out_pinball": self.learned["losses"]}, list(BASES))

    def plot(self, series: Hashable | Sequence[Hashable] = None) -> "Figure":
        """Fan charts of these series, by default the first four that are modelled."""
        from quantgen.models.forecasting.plots import fans

        history, forecasts = self._history, self.predict()
        names = history.pick(series, modelled(self.learned["bases"]))
        past = pd.DataFrame(history.values, history.times, history.names).tail(max(40, 6 * self.horizon))
        ahead = {name: forecasts.loc[name].set_axis(history.following(self.horizon)) for name in names}
        return fans(past, ahead, "Forecasts", [f"{name}: the last value." for name in names if self.groups[name] < 0])

    def view(self) -> View:
        if not self.fitted:
            return super().view()
        counts = self.fallbacks["reason"].value_counts()
        notes = [f"The last value stands in for {count:,} series: {reason}." for reason, count in counts.items()]
        table = self.summary()
        verdict = f"The stack leans most on {table['weight'].idxmax()}. evaluate() tests it on later rows."
        return View(f"{self!r} on {len(self._history.names):,} series", labelled(table), notes, verdict, self.plot)

    @property
    def _fitted_plan(self) -> Plan:
        return self.plan_for(self._history)

    @cached_property
    def _history(self) -> History:
        return History.from_state(self.learned["history"])
