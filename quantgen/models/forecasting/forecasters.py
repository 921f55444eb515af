"""The four base forecasters, fitted together and run from any origins."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.core.jit import readonly
from quantgen.models.forecasting import transforms
from quantgen.models.forecasting.history import History
from quantgen.models.forecasting.kernels import arima, grid_squares, smooth
from quantgen.models.forecasting.transforms import LARGEST_ERROR, lagged, mean_of, outcomes, running, usual_change

LAST_VALUE_SMOOTHING, LAST_VALUE_ARIMA = (1.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0, 0.0)
_MOST_ITERATIONS = 100

_GAINS = (0.0, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_TRENDS = ((0.0, 0.0), *itertools.product((0.05, 0.15, 0.4), (0.85, 0.98)))
_SMOOTHERS = np.array([(gain, gain * share, damping) for gain in _GAINS for share, damping in _TRENDS])

_AR = (-0.8, -0.5, -0.3, -0.15, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_SECOND_AR = (-0.95, -0.75, -0.5, -0.25, 0.2, 0.45)  # partial autocorrelations, so that every pair is stationary
_MA = (-0.9, -0.8, -0.65, -0.45, -0.2, 0.2, 0.45, 0.7)
_ARMAS = np.array(
    [
        *((ar, 0.0, ma) for ar in (0.0, *_AR) for ma in (0.0, *_MA)),
        *((ar * (1 - second), second, 0.0) for ar in _AR for second in _SECOND_AR),
    ]
)
_LAGS, _SPANS = 5, (5, 20, 100)
_ROUNDS, _MOST_ROWS, _SMALLEST_LEAF, _LEAF_SHARE = 50, 30_000, 40, 0.01
_PARAMETERS = {"objective": "reg:quantileerror", "eta": 0.12, "max_depth": 4, "max_bin": 64}
_ROWS_AT_ONCE = 200_000
Cells = tuple[np.ndarray, ...]  # origins, series and steps (from 0), of one length
BASES = ("last value", "smoothing", "arima", "trees")
_SMALLEST_SIZE = 0.2  # of the mean error, so that a quiet stretch cannot close an interval
_HEADROOM = 3.0  # on a logarithmic scale no forecast is more than about e^3 times the record


def fit_smoothing(series: np.ndarray) -> np.ndarray:
    """The gains of level and trend and the damping with the least one-step error. A trend must earn its BIC."""
    return _least_bic(series, _SMOOTHERS, 2 * (_SMOOTHERS[:, 1] > 0), is_arima=False)


def fit_arima(series: np.ndarray) -> np.ndarray | None:
    """d, the mean after differencing, two AR and one MA coefficient; None if the likelihood does not converge.

    A compiled grid finds the order by BIC. statsmodels then starts from its best point, and so needs few iterations.
    """
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    rows = np.flatnonzero(~np.isnan(series))
    series = series[rows[0] : rows[-1] + 1]
    forms = ((1.0, 0.0), (0.0, np.nanmean(series)), (1.0, (series[-1] - series[0]) / (len(series) - 1)))
    grid = np.vstack([np.column_stack([np.tile(form, (len(_ARMAS), 1)), _ARMAS]) for form in forms])
    sizes = np.tile((_ARMAS != 0).sum(axis=1), 3) + np.repeat([0, 1, 1], len(_ARMAS))
    parameters = _least_bic(series, grid, sizes, is_arima=True)
    free = np.flatnonzero(parameters[2:]) + 2
    if not len(free):
        return parameters
    rest = (np.diff(series) if parameters[0] else series) - parameters[1]
    try:
        order = (int((free < 4).sum()), 0, int(4 in free))
        result = SARIMAX(rest / np.nanstd(rest), order=order, concentrate_scale=True).fit(
            parameters[free],
            maxiter=_MOST_ITERATIONS,
            pgtol=1e-3,
            disp=False,
            cov_type="none",
            low_memory=True,
            warn_convergence=False,
        )
    except (ValueError, ArithmeticError):  # a singular matrix is a ValueError too
        return None
    parameters[free] = result.params
    return parameters if result.mle_retvals["converged"] and np.isfinite(result.llf) else None


def run(recursion: Callable, values: np.ndarray, parameters: np.ndarray, horizon: int) -> np.ndarray:
    """Times x series x steps: the point forecasts from every row."""
    columns, parameters = readonly(values.T), readonly(parameters)
    out = np.empty((*columns.shape, horizon))
    parallel.map(lambda i: recursion(columns[i], parameters[i], out[i]), range(len(columns)))
    return out.transpose(1, 0, 2)


def _least_bic(series: np.ndarray, grid: np.ndarray, sizes: np.ndarray, *, is_arima: bool) -> np.ndarray:
    count = (~np.isnan(series)).sum() - 1
    squares = grid_squares(readonly(series), readonly(grid), is_arima) / np.nanvar(series)
    # The second penalty is AICc's, for short series. Rounding errors must not choose among perfect fits.
    penalty = sizes * np.log(count) + 2 * sizes * (sizes + 1) / (count - sizes - 1)
    return grid[np.argmin(count * np.log(squares + 1e-12) + penalty)].copy()


@dataclass(frozen=True)
class Inputs:
    """What the trees see. They forecast the error of `anchors` in units of `sizes`, which all series have in common.

    Attributes:
        values: the history's values on the scale that is modelled.
        anchors, sizes: exponential smoothing's forecasts, times x series x steps, and its usual one-step error.
        gains: its gain for each series, which says how fast its errors grow with the step.
    """

    history: History
    values: np.ndarray
    anchors: np.ndarray
    sizes: np.ndarray
    gains: np.ndarray
    season: int

    def unit(self, cells: Cells) -> np.ndarray:
        origin, series, step = cells
        return self.sizes[origin, series] * np.sqrt(1 + step * self.gains[series] ** 2)

    def features(self, cells: Cells) -> np.ndarray:
        columns = [column for _, column in self.columns(cells)]
        return np.clip(np.column_stack(columns), -1e30, 1e30).astype(np.float32)

    def columns(self, cells: Cells) -> Iterator[tuple[str, np.ndarray]]:
        """Each feature under the name of what it is made from. Only known covariates are read after the origin."""
        origin, series, step = cells
        anchor, size, target = self.anchors[cells], self.sizes[origin, series], origin + step + 1
        yield "step", step + 1.0
        for name, level in self._levels.items():
            yield name, (level[origin, series] - anchor) / size
        for name, trait in self._traits.items():
            yield name, trait[origin, series]
        if self.season > 1:
            before = target - self.season * (step // self.season + 1)
            yield "a season ago", np.where(before < 0, np.nan, self.values[before.clip(0), series] - anchor) / size
        for name, (value, change) in self._lagged.items():
            yield f"{name} (lagged)", value[origin, series]
            yield f"{name} (lagged)", change[origin, series]
        for name, (value, usual) in self._known.items():
            yield name, value[target, series]
            yield name, (value[target, series] - value[origin, series]) / usual[origin, series]

    @cached_property
    def _levels(self) -> dict[str, np.ndarray]:
        latest = running(self.values, 0)
        lags = {f"lag {k + 1}": lagged(latest, k) for k in range(_LAGS)}
        return lags | {f"mean of {span}": running(self.values, 1 - 2 / (span + 1)) for span in _SPANS}

    @cached_property
    def _traits(self) -> dict[str, np.ndarray]:
        level = running(np.abs(self.history.values), 0.9)
        return {
            "size": level,
            "variability": usual_change(self.history.values) / level,
            "turbulence": self.sizes / running(self.sizes, 1),
        }

    @cached_property
    def _lagged(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {name: (x, (x - lagged(x)) / usual_change(x)) for name, x in self.history.lagged.items()}

    @cached_property
    def _known(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        beyond = np.full(self.anchors.shape[:0:-1], np.nan)
        return {name: (np.concatenate([x, beyond]), usual_change(x)) for name, x in self.history.known.items()}


def fit_trees(inputs: Inputs, usable: np.ndarray, levels: np.ndarray, clusters: int, seed: int) -> dict[str, Any]:
    """Learn from the `usable` origins, times x series. A series with none is in group -1."""
    import xgboost

    errors = outcomes(inputs.values, inputs.anchors.shape[2]) - inputs.anchors
    usable = (usable & (inputs.sizes > 0))[:, :, None] & np.isfinite(errors)
    groups = _groups(inputs, usable.any(axis=(0, 2)), clusters, seed)
    boosters, gains = [], dict[str, float]()
    for group in range(groups.max() + 1):
        chosen = np.flatnonzero(usable & (groups == group)[:, None])
        if len(chosen) > _MOST_ROWS:
            chosen = np.sort(np.random.default_rng(seed).choice(chosen, _MOST_ROWS, replace=False))
        cells, threads = np.unravel_index(chosen, usable.shape), parallel.thread_count()
        labels = np.clip(errors[cells] / inputs.unit(cells), -LARGEST_ERROR, LARGEST_ERROR)
        # The steps from one origin are nearly one observation.
        leaf = max(_SMALLEST_LEAF * usable.shape[2], _LEAF_SHARE * len(labels))
        booster = xgboost.train(
            _PARAMETERS | {"quantile_alpha": levels, "min_child_weight": leaf, "nthread": threads},
            xgboost.DMatrix(inputs.features(cells), labels, nthread=threads),
            _ROUNDS,
        )
        boosters.append(bytes(booster.save_raw("ubj")))
        scores: Mapping[str, Any] = booster.get_score(importance_type="total_gain")
        for position, (name, _) in enumerate(inputs.columns(tuple(each[:1] for each in cells))):
            gains[name] = gains.get(name, 0.0) + scores.get(f"f{position}", 0.0)
    return {"groups": groups, "boosters": tuple(boosters), "gains": gains}


def tree_quantiles(trees: Mapping[str, Any], inputs: Inputs, origins: np.ndarray, level_count: int) -> np.ndarray:
    """Origins x series x steps x levels; NaN for a series without a booster."""
    import xgboost

    out = np.full((len(origins), *inputs.anchors.shape[1:], level_count), np.nan)
    for group, saved in enumerate(trees["boosters"]):
        booster = xgboost.Booster({"nthread": parallel.thread_count()}, model_file=bytearray(saved))
        wanted = np.flatnonzero(np.broadcast_to((trees["groups"] == group)[:, None], out.shape[:3]))
        for part in np.array_split(wanted, 1 + len(wanted) // _ROWS_AT_ONCE):
            row, series, step = np.unravel_index(part, out.shape[:3])
            cells = (origins[row], series, step)
            errors = booster.inplace_predict(inputs.features(cells)).reshape(len(part), -1)
            out[row, series, step] = inputs.anchors[cells][:, None] + inputs.unit(cells)[:, None] * errors
    return out


def _groups(inputs: Inputs, included: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    groups = np.where(included, 0, -1)
    if clusters == 1 or not included.any():
        return groups
    from sklearn.cluster import KMeans

    history = inputs.history
    unit, level = usual_change(history.values)[-1], mean_of(np.abs(history.values))
    drift = mean_of(np.diff(history.values, axis=0)) / unit
    covariates = [mean_of(x[: len(history)]) for x in (*history.lagged.values(), *history.known.values())]
    traits = pd.DataFrame(np.column_stack([level, unit / level, drift, inputs.gains, *covariates])[included])
    ranks = traits.rank(pct=True).fillna(0.5)  # so that no giant gets a cluster to itself
    count = min(clusters, len(ranks.drop_duplicates()))
    groups[included] = pd.factorize(KMeans(count, n_init=4, random_state=seed).fit_predict(ranks.to_numpy()))[0]
    return groups


class Plan(NamedTuple):
    """What is to be forecast, and how."""

    horizon: int
    levels: np.ndarray
    season: int
    clusters: int
    seed: int


def modelled(bases: Mapping[str, Any]) -> np.ndarray:
    """False for the series that fall back to their last value."""
    return np.array(bases["faults"]) == ""


@np.errstate(all="ignore")
def fit_bases(history: History, plan: Plan) -> dict[str, Any]:
    """Everything that the base forecasters learn, as plain values and arrays."""
    bases: dict[str, Any] = {"faults": transforms.faults(history.values)}
    sound = modelled(bases)
    bases["knees"] = transforms.choose_knees(history.values, sound)
    values = transforms.bent(history.values, bases["knees"])
    bases["pattern"] = pattern = transforms.seasonal_pattern(values, plan.season, sound)
    adjusted = (values - _seasonal(pattern, len(values))).T

    @np.errstate(all="ignore")  # each thread has its own
    def estimate(i: int) -> tuple[Any, Any]:
        if not sound[i]:
            return LAST_VALUE_SMOOTHING, LAST_VALUE_ARIMA
        return fit_smoothing(adjusted[i]), fit_arima(adjusted[i])

    smoothers, arimas = zip(*parallel.map(estimate, range(len(sound))), strict=True)
    bases["smoothing"] = np.array(smoothers)
    bases["converged"] = np.array([each is not None for each in arimas])
    bases["arima"] = np.array([LAST_VALUE_ARIMA if each is None else each for each in arimas])

    points, seen = _points(bases, values, plan.horizon), ~np.isnan(values)
    bases["floors"] = _SMALLEST_SIZE * np.array([mean_of(transforms.misses(values, each)) for each in points])
    sizes = _sizes(bases, values, points)
    usable = seen & ((seen.cumsum(axis=0) >= transforms.WARM_UP) | ~sound)
    # A pattern fitted on few cycles shrinks past errors and adds to later ones.
    cycles = np.maximum(seen.sum(axis=0) / len(pattern), 2)
    optimism = np.where(pattern.any(axis=0), np.sqrt((cycles + 1) / (cycles - 1)), 1.0)[:, None, None]
    limit, quantiles = np.where(sound, transforms.LARGEST_ERROR, np.inf)[:, None], []
    for model, (point, size) in enumerate(zip(points, sizes, strict=True)):
        errors = (transforms.outcomes(values, plan.horizon) - point) / np.where(usable, size, np.nan)[:, :, None]
        found = transforms.error_quantiles(errors.clip(-limit, limit), plan.levels, sound, symmetric=model == 0)
        quantiles.append(found * optimism if model else found)
    bases["errors"] = np.array(quantiles)
    inputs = Inputs(history, values, points[1], sizes[1], bases["smoothing"][:, 0], plan.season)
    bases["trees"] = fit_trees(inputs, usable & sound, plan.levels, plan.clusters, plan.seed)
    return bases


@np.errstate(all="ignore")
def base_quantiles(bases: Mapping[str, Any], history: History, plan: Plan, origins: np.ndarray) -> np.ndarray:
    """Origins x series x steps x levels x models. `history` starts where it did in the fit, and may go on for longer.

    Nothing after an origin is read, except known covariates.
    """
    values = transforms.bent(history.values, bases["knees"])
    points = _points(bases, values, plan.horizon)
    sizes = _sizes(bases, values, points)
    # A series whose latest values are missing is forecast from further back.
    rows, steps = np.arange(len(values), dtype=float)[:, None], np.arange(1, plan.horizon + 1)
    age = (rows - running(rows + 0 * values, 0))[origins]
    widening = np.sqrt(1 + age[:, :, None] / steps)
    models = [
        point[origins][..., None] + (size[origins][:, :, None] * widening)[..., None] * errors
        for point, size, errors in zip(points, sizes, bases["errors"], strict=True)
    ]
    inputs = Inputs(history, values, points[1], sizes[1], bases["smoothing"][:, 0], plan.season)
    anchors = points[1][origins][..., None]
    models.append(
        anchors + widening[..., None] * (tree_quantiles(bases["trees"], inputs, origins, len(plan.levels)) - anchors)
    )
    out = np.stack(models, axis=-1)

    def by_series(cells: np.ndarray) -> np.ndarray:
        return cells[..., None, None, None]

    knees, is_bent = by_series(bases["knees"]), ~np.isnan(bases["knees"])
    ceiling = by_series(np.fmax.accumulate(values)[origins] + _HEADROOM)
    out[:, is_bent] = knees[is_bent] * np.sinh(np.minimum(out[:, is_bent], ceiling[:, is_bent]))
    least = np.fmin.accumulate(history.values)[origins]
    never_negative = (least == 0) | ((least > 0) & (is_bent | ~modelled(bases)))
    np.maximum(out, by_series(np.where(never_negative, 0.0, -np.inf)), out=out)

    failed = np.tile(~modelled(bases)[:, None], len(BASES))
    failed[:, BASES.index("arima")] |= ~bases["converged"]
    return np.sort(np.where(failed[:, None, None] | ~np.isfinite(out), out[..., :1], out), axis=3)


def _seasonal(pattern: np.ndarray, rows: int) -> np.ndarray:
    return pattern[np.arange(rows) % len(pattern)]


def _points(bases: Mapping[str, Any], values: np.ndarray, horizon: int) -> list[np.ndarray]:
    """Times x series x steps, for the last value, smoothing and ARIMA."""
    seasonal = _seasonal(bases["pattern"], len(values) + horizon)
    adjusted, ahead = values - seasonal[: len(values)], transforms.outcomes(seasonal, horizon)[: len(values)]
    return [
        np.broadcast_to(running(values, 0)[:, :, None], ahead.shape),
        run(smooth, adjusted, bases["smoothing"], horizon) + ahead,
        run(arima, adjusted, bases["arima"], horizon) + ahead,
    ]


def _sizes(bases: Mapping[str, Any], values: np.ndarray, points: list[np.ndarray]) -> list[np.ndarray]:
    """Times x series: the unit of each one's errors. A series that falls back keeps its own."""
    return [
        np.where(modelled(bases), transforms.recent_size(transforms.misses(values, point), floor), 1.0)
        for point, floor in zip(points, bases["floors"], strict=True)
    ]
