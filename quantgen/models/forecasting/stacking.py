"""Weights over base forecasts that may vary by series, step and quantile, as far as validation supports.

The weights are a softmax of four sets of logits: one that is shared, and one along each axis. A ridge penalty on each
axis's logits says how free the weights are along it. Errors are actual less forecast in each series' own unit, as
origins x series x steps x levels x models, and NaN where unknown.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from quantgen.core.jit import readonly
from quantgen.models.forecasting import transforms
from quantgen.models.forecasting.forecasters import BASES, Plan, base_quantiles, fit_bases, modelled
from quantgen.models.forecasting.history import History
from quantgen.models.forecasting.kernels import stack_loss

AXES = ("series", "step", "quantile")
_PENALTIES = (0.03, 0.003, 0.0003)  # tried in turn, after an infinite one
_BLOCKS = 3
_ROUNDING = 0.02
_CURVATURE = 0.003  # roughly that of the loss in a logit, to condition the search
_PULL_TO_EQUAL = 0.1
_HELD_OUT_SHARE = 1 / 3
_FEWEST_ORIGINS, _ENOUGH_CASES = 48, 10_000  # a wide table has enough cases at fewer origins


def pinball(errors: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The loss of each error, actual less forecast. `levels` broadcasts against it."""
    return np.maximum(levels * errors, (levels - 1) * errors)


def combine(forecasts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted forecasts, sorted so that quantiles never cross. Where the models agree, it is their value."""
    first = forecasts[..., :1]
    return np.sort(first[..., 0] + np.einsum("...m,...m->...", forecasts - first, weights), axis=-1)


def fit_weights(errors: np.ndarray, levels: np.ndarray, penalties: Mapping[str, float]) -> np.ndarray:
    """Series x steps x levels x models: the weights with the least pinball loss and penalty. They sum to one."""
    shape, known = errors.shape[1:], ~np.isnan(errors[..., 0])
    if not (count := known.sum()):
        return np.full(shape, 1 / shape[-1])
    present = (known.any(axis=(0, 2, 3)).sum(), *shape[1:3])
    # Series move together, so more of them are less evidence than more origins.
    terms: list[tuple[tuple[int, ...], float, int]]  # the shape of some logits, their penalty, and how many share it
    terms = [((1, 1, 1, shape[3]), _PULL_TO_EQUAL / (len(errors) * np.sqrt(present[0])), 1)]
    for axis, name in enumerate(AXES):
        if np.isfinite(penalties[name]) and present[axis] > 1:
            own = tuple(size if k in (axis, 3) else 1 for k, size in enumerate(shape))
            terms.append((own, penalties[name], present[axis]))
    ends = np.cumsum([np.prod(own) for own, _, _ in terms])
    strengths = np.concatenate([np.full(np.prod(own), penalty / size) for own, penalty, size in terms])
    strides = np.concatenate([np.full(np.prod(own), size / (_CURVATURE + penalty)) for own, penalty, size in terms])
    strides = np.sqrt(strides)
    cells = readonly(errors.reshape(len(errors), -1, shape[3]))
    cell_levels = readonly(np.broadcast_to(levels, shape[:3]).ravel())

    def weights_at(logits: np.ndarray) -> np.ndarray:
        parts = (part.reshape(term[0]) for part, term in zip(np.split(logits, ends[:-1]), terms, strict=True))
        return np.broadcast_to(softmax(sum(parts), axis=-1), shape)

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        logits = position * strides
        weights = weights_at(logits)
        loss, slopes = stack_loss(cells, readonly(weights.reshape(-1, shape[3])), cell_levels, _ROUNDING)
        slopes = weights * slopes.reshape(shape)
        slopes -= weights * slopes.sum(axis=-1, keepdims=True)
        gradient = np.concatenate([slopes.sum(tuple(k for k in range(3) if own[k] == 1)).ravel() for own, *_ in terms])
        return loss / count + 0.5 * strengths @ logits**2, (gradient / count + strengths * logits) * strides

    options = {"maxiter": 50, "ftol": 1e-6}
    return weights_at(minimize(objective, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options).x * strides)


def choose_penalties(
    errors: np.ndarray, origins: np.ndarray, levels: np.ndarray, fixed: Mapping[str, float]
) -> dict[str, float]:
    """Free one axis after another, for as long as weights fitted on earlier origins do better on later ones."""
    chosen = {name: float(fixed.get(name, np.inf)) for name in AXES}
    if len(origins) < _BLOCKS or len(fixed) == len(AXES):
        return chosen
    folds = []
    for block in np.array_split(np.arange(len(origins)), _BLOCKS)[1:]:
        targets = origins[: block[0], None] + np.arange(1, errors.shape[2] + 1)
        is_past = (targets <= origins[block[0]])[:, None, :, None, None]
        folds.append((np.where(is_past, errors[: block[0]], np.nan), errors[block[0] : block[-1] + 1]))

    def loss(penalties: Mapping[str, float]) -> float:
        misses = (-combine(-later, fit_weights(earlier, levels, penalties)) for earlier, later in folds)
        return sum(np.nansum(pinball(each, levels)) for each in misses)

    best = loss(chosen)
    for name in (name for name in reversed(AXES) if name not in fixed):
        for penalty in _PENALTIES:
            if not (tried := loss(chosen | {name: penalty})) < best:
                break
            best, chosen[name] = tried, penalty
    return chosen


def fit_ensemble(history: History, plan: Plan, penalties: Mapping[str, float]) -> dict[str, Any]:
    """Hold out the last third to learn the weights, then fit the base forecasters again on everything."""
    origins, errors = _held_out_errors(history, plan)
    chosen = choose_penalties(errors, origins, plan.levels, penalties)
    bases = fit_bases(history, plan)
    weights = np.array(fit_weights(errors, plan.levels, chosen))
    weights[~modelled(bases)] = np.eye(len(BASES))[0]
    losses = transforms.mean_of(pinball(errors, plan.levels[:, None]).reshape(-1, len(BASES)))
    return {"bases": bases, "weights": weights, "penalties": chosen, "losses": losses}


def fallbacks_of(ensemble: Mapping[str, Any], names: pd.Index) -> pd.DataFrame:
    """A row for each series in which the last value stands in, for every model or for ARIMA."""
    bases = ensemble["bases"]
    rows = [
        (name, "all", fault) if fault else (name, "arima", "did not converge")
        for name, fault, converged in zip(names, bases["faults"], bases["converged"], strict=True)
        if fault or not converged
    ]
    return pd.DataFrame(rows, columns=["series", "model", "reason"]).set_index("series")


def _held_out_errors(history: History, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    rows, width = history.values.shape
    first = max(rows - int(_HELD_OUT_SHARE * rows), transforms.SHORTEST)
    if first >= rows:
        return np.empty(0, int), np.empty((0, width, plan.horizon, len(plan.levels), len(BASES)))
    early = fit_bases(history.cut(0, first), plan)
    count = min(rows - first, max(_FEWEST_ORIGINS, _ENOUGH_CASES // max(modelled(early).sum(), 1)))
    origins = np.linspace(first - 1, rows - 2, count).round().astype(int)
    actual = transforms.outcomes(history.values, plan.horizon)[origins]
    unit = np.where(modelled(early), transforms.usual_change(history.values)[origins], np.nan)
    errors = actual[..., None, None] - base_quantiles(early, history, plan, origins)
    return origins, errors / unit[..., None, None, None]
