"""Rolling-origin evaluation: the stack beside its parts, their plain mean and the best of them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import against_rivals
from quantgen.data.markets import to_timestamp
from quantgen.errors import InputError, check_choice, check_number
from quantgen.metrics.significance import mean_test
from quantgen.models.forecasting.forecasters import BASES, base_quantiles, modelled
from quantgen.models.forecasting.history import History
from quantgen.models.forecasting.settings import Settings
from quantgen.models.forecasting.stacking import combine, fallbacks_of, fit_ensemble, pinball
from quantgen.models.forecasting.transforms import SHORTEST, outcomes, usual_change

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


MODELS = ("stack", "mean", "best single", *BASES)
_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True, eq=False, repr=False)
class ForecastEvaluation(Result):
    """How forecasts fared out of sample.

    Attributes:
        forecasts: the stack's, with rows (origin, series, step), a column for each quantile, and `actual`.
        fallbacks: as in the forecaster, for each fit.
        fits: by the last time that each fit saw, its penalties and the single model that did best on held-out rows.
    """

    forecasts: pd.DataFrame
    fallbacks: pd.DataFrame
    fits: pd.DataFrame
    _history: History
    _sums: pd.DataFrame  # by (modelled, series, step, model)
    _losses: pd.DataFrame  # summed scaled pinball loss, (modelled, origin) x model

    @property
    def verdict(self) -> str:
        """In words: whether the stack beat its parts, and how often its band held."""
        table, levels = self.summary(), self._quantiles
        rivals = against_rivals(table["stack_gain"], table["margin"]) or "cannot be compared with its parts"
        band = f" Its {levels[-1] - levels[0]:.0%} band held {table.loc['stack', 'coverage']:.1%} of the outcomes."
        return f"The stack {rivals}.{band * (len(levels) > 1)}"

    def summary(self, *, by: str | None = None, fallbacks: bool = True) -> pd.DataFrame:
        """A row for each model. Scaled figures are in units of a series' mean absolute change up to the origin.

        `pinball` is the scaled loss, averaged over quantiles, and `raw_pinball` the same in the table's units.
        `scaled_error` is that of the median (MASE). `coverage` is the share within the outermost quantiles, ends
        included. `stack_gain` is the share of a model's loss that the stack saves, and `margin` half its 95% interval.

        Args:
            by: "series" or "step", for a row for each of them and each model.
            fallbacks: False leaves out the series that got their last value, on which all models agree.
        """
        if by is not None:
            check_choice("by", by, ("series", "step"))
        sums = self._totals([by, "model"] if by else ["model"], fallbacks)
        table = sums[["pinball", "scaled_error"]].div(sums["scaled_cases"], axis=0)
        table[["coverage", "raw_pinball"]] = sums[["coverage", "raw_pinball"]].div(sums["cases"], axis=0)
        if by is None:
            losses = self._kept(self._losses, fallbacks).groupby("origin").sum()
            horizon = self.forecasts.index.levshape[2]
            tests = [mean_test(losses[model] - losses["stack"], horizon=horizon) for model in MODELS]
            gains = pd.DataFrame([(test.mean, test.margin) for test in tests], MODELS)
            table[["stack_gain", "margin"]] = gains.div(losses.mean(), axis=0).drop("stack")
        return table

    def calibration(self, *, fallbacks: bool = True) -> pd.DataFrame:
        """Models x quantiles: the share of outcomes below each forecast, such as the breaches of a value at risk."""
        sums = self._totals(["model"], fallbacks)
        return sums[self._quantiles].div(sums["cases"], axis=0)

    def plot(self, series: Hashable | Sequence[Hashable] = None, *, step: int = 1) -> "Figure":
        """What happened, within the bands that the stack gave `step` rows earlier. By default the first four series."""
        from quantgen.models.forecasting.plots import fans

        check_number("step", step, at_least=1, at_most=self.forecasts.index.levshape[2], whole=True)
        history, bands = self._history, {}
        lost = self.fallbacks.query("model == 'all'").index.get_level_values("series")
        first = history.times.get_loc(self.fits.index[0])
        times = history.times[first + step :]
        for name in history.pick(series, ~history.names.isin(lost)):
            rows = self.forecasts.xs((name, step), level=("series", "step"))
            bands[name] = rows[self._quantiles].iloc[: len(times)].set_axis(times)
        actual = pd.DataFrame(history.values, history.times, history.names).iloc[first:]
        return fans(actual, bands, f"Forecasts {step} ahead, out of sample", ())

    @property
    def _quantiles(self) -> list[float]:
        return list(self.forecasts.columns[:-1])

    def _totals(self, keys: list[str], fallbacks: bool) -> pd.DataFrame:
        return self._kept(self._sums, fallbacks).groupby(keys, sort=False).sum(min_count=1)

    @staticmethod
    def _kept(table: pd.DataFrame, fallbacks: bool) -> pd.DataFrame:
        return table if fallbacks else table[table.index.get_level_values("modelled")]

    def view(self) -> View:
        origins, series, _ = self.forecasts.index.levshape
        notes = ["The best single model was chosen on held-out rows before each fit's test rows."]
        if len(levels := self._quantiles) > 1:
            notes.append(f"Coverage should be {levels[-1] - levels[0]:.0%}.")
        if lost := self.fallbacks.query("model == 'all'").index.get_level_values("series").nunique():
            notes.append(f"{lost:,} series got their last value in some fit: see .fallbacks.")
        title = f"Forecasts of {series:,} series from {origins:,} origins"
        return View(title, labelled(self.summary()), notes, self.verdict, self.plot)


def first_test_row(history: History, split: Any) -> int:
    """The first row at or after `split`, which must leave rows on both sides."""
    times = history.times
    if split is None:
        row = len(times) - max(len(times) // 5, 1)
    elif times.dtype.kind == "i":
        if not str(split).removeprefix("-").isdecimal():
            raise InputError(f"The table's times are whole numbers such as {times[-1]}, and split= is {split!r}.")
        row = times.searchsorted(int(split))
    else:
        stamp = to_timestamp(str(split) if isinstance(split, Integral) else split, "split")
        row = times.searchsorted(stamp if stamp.tz and times.tz else stamp.tz_localize(None).tz_localize(times.tz))
    if not SHORTEST <= row < len(times):
        raise InputError(
            f"An evaluation needs {SHORTEST} rows before the split and one from it on, and has {row} and "
            f"{len(times) - row}. The table runs from {times[0]} to {times[-1]}."
        )
    return int(row)


def roll(forecaster: Settings, history: History, first: int, retrain: int) -> ForecastEvaluation:
    """Fit before row `first` and every `retrain` rows after it, and forecast from every row in between."""
    actual, unit = outcomes(history.values, forecaster.horizon), usual_change(history.values)
    steps, quantiles = range(1, forecaster.horizon + 1), list(forecaster.quantiles)
    cells = pd.MultiIndex.from_product([history.names, steps, MODELS], names=["series", "step", "model"])
    stacks, sums, losses, fallbacks, fits = [], [], [], {}, {}
    for stop in range(first, len(history), retrain):
        start = max(stop - forecaster.window, 0)
        past = history.cut(start, stop)
        plan = forecaster.plan_for(past)
        ensemble = fit_ensemble(past, plan, forecaster.fixed_penalties)
        best = int(np.nan_to_num(ensemble["losses"]).argmin())
        fallbacks[past.times[-1]] = fallbacks_of(ensemble, history.names)
        fits[past.times[-1]] = {**ensemble["penalties"], "best single": BASES[best]}
        sound, asked = modelled(ensemble["bases"]), np.isin(plan.levels, quantiles)
        origins = np.arange(stop, min(stop + retrain, len(history))) - 1
        for rows in np.array_split(origins, min(len(origins), 1 + len(origins) * len(cells) // _CELLS_AT_ONCE)):
            bases = base_quantiles(ensemble["bases"], history.cut(start, rows[-1] + 1), plan, rows - start)
            blends = [combine(bases, weights) for weights in (ensemble["weights"], np.full(len(BASES), 1 / len(BASES)))]
            forecasts = np.concatenate([np.stack([*blends, bases[..., best]], axis=-1), bases], axis=-1)
            stacks.append(blends[0][..., asked])
            scores = dict(_scores(actual[rows][..., None, None] - forecasts, unit[rows], plan.levels, asked))
            part = pd.DataFrame({name: np.nansum(each, axis=0).ravel() for name, each in scores.items()}, cells)
            sums.append(part.assign(modelled=sound.repeat(len(cells) // len(sound))).set_index("modelled", append=True))
            for flag in (True, False):
                index = pd.MultiIndex.from_product([[flag], history.times[rows]], names=["modelled", "origin"])
                losses.append(pd.DataFrame(np.nansum(scores["pinball"][:, sound == flag], (1, 2)), index, MODELS))

    index = pd.MultiIndex.from_product(
        [history.times[first - 1 : -1], history.names, steps], names=["origin", "series", "step"]
    )
    table = pd.DataFrame(np.concatenate(stacks).reshape(len(index), -1), index, pd.Index(quantiles, dtype=object))
    totals = pd.concat(sums)
    return ForecastEvaluation(
        table.assign(actual=actual[first - 1 : -1].ravel()),
        pd.concat(fallbacks, names=["fit"]),
        pd.DataFrame.from_dict(fits, orient="index").rename_axis("fit"),
        history,
        totals if len(quantiles) > 1 else totals.assign(coverage=np.nan),
        pd.concat(losses),
    )


def _scores(
    errors: np.ndarray, unit: np.ndarray, levels: np.ndarray, asked: np.ndarray
) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Each is origins x series x steps x models, from errors that have an axis of levels before the models."""
    unit, median, errors, levels = (
        unit[..., None, None],
        errors[..., levels == 0.5, :],
        errors[..., asked, :],
        levels[asked],
    )
    loss = pinball(errors, levels[:, None]).mean(axis=3)
    yield "cases", ~np.isnan(loss)
    yield "scaled_cases", ~np.isnan(loss / unit)
    yield "pinball", loss / unit
    yield "raw_pinball", loss
    yield "scaled_error", np.abs(median[..., 0, :]) / unit
    yield "coverage", (errors[..., 0, :] >= 0) & (errors[..., -1, :] <= 0)
    for position, level in enumerate(levels.tolist()):
        yield level, errors[..., position, :] < 0
