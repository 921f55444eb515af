"""How much money a trader is about to move: the trailing stake, and what corrects it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen.traders.samples import duration
from quantgen.traders.trailing import EXPOSURE

Fold = tuple[np.ndarray, np.ndarray]
"""The positions of the rows to fit on, and of those that follow."""

_PENALTIES = (1e9, 100.0, 10.0)  # the first leaves the stake as it is
_CLOSED_IN = 5  # trades
_HOUR = pd.Timedelta(hours=1)


@dataclass(frozen=True, eq=False)
class Habits:
    """Features as amounts, whether they come from a log or from a ready table.

    Attributes:
        recipe: the options of `qg.traders.features`, or None for a ready table.
        stake_name: the feature that the simple rule goes by.
        usual_stake: its median in training, which stands in where it is missing.
    """

    features: pd.DataFrame
    recipe: Mapping[str, Any] | None
    stake_name: str
    usual_stake: float

    def __getitem__(self, name: str) -> np.ndarray:
        return self.features[name].to_numpy(float)

    @property
    def lookbacks(self) -> tuple[int, ...]:
        return self.recipe["lookbacks"] if self.recipe else ()

    @cached_property
    def stake(self) -> np.ndarray:
        """Above 0. Open positions set a floor, since they have yet to be closed."""
        stakes = np.abs(self[self.stake_name])
        for each in self.lookbacks:
            stakes = np.where(np.isfinite(stakes), stakes, self[f"stake_{each}"])
        if self.recipe and EXPOSURE in self.features:
            stakes = np.fmax(stakes, self[EXPOSURE] / _CLOSED_IN)
        return np.where(np.isfinite(stakes), stakes, self.usual_stake).clip(self.usual_stake / 100)

    def trades_in(self, span: int | str) -> np.ndarray:
        """How many trades to expect in a horizon, or between decisions. A burst is not taken to go on."""
        if not isinstance(span, str) or span == "trade":
            return np.full(len(self.features), 1.0 if isinstance(span, str) else span)
        gaps = np.maximum(self[f"hours_between_{self.lookbacks[-1]}"], 1e-9)
        return np.fmin(duration(span, "horizon") / _HOUR / gaps, np.fmax(self["trades"], 1))

    @cached_property
    def corrections(self) -> np.ndarray:
        """Rows x terms that may move the log of the money away from that of the stake. NaN where unknown."""
        terms = [np.log(self.stake)]
        if self.recipe:
            longest, trailing = self.lookbacks[-1], np.maximum(self[self.stake_name], self.usual_stake / 100)
            terms += [np.log(self[f"stake_{each}"] / trailing + 0.01) for each in (1, longest)]
            for each in self.lookbacks:
                swings = np.hypot(np.nan_to_num(self[f"volatility_{each}"]), self[f"profit_{each}"])
                terms.append(np.log((swings / np.maximum(self[f"stake_{each}"], self.usual_stake / 100)).clip(1e-5)))
            terms += [np.log(self[f"hours_between_{longest}"] + 0.01), np.log(np.fmax(self["trades"], 1))]
            terms += [self[f"win_rate_{longest}"]]
            terms += [np.log1p(np.nan_to_num(self[EXPOSURE] if EXPOSURE in self.features else 0) / self.stake)]
        return np.column_stack(terms)


def fit_amount(habits: Habits, amounts: np.ndarray, rows: np.ndarray, unit: float, penalty: float) -> dict[str, Any]:
    """A log-linear model of amounts of 0 or more, fitted on asinh(amount / unit) so that no one trade decides it."""
    from scipy.optimize import least_squares

    terms, amounts = habits.corrections[rows], amounts[rows]
    known = np.nan_to_num(terms, nan=0.0), np.maximum(np.count_nonzero(~np.isnan(terms), axis=0), 1)
    centres = known[0].sum(axis=0) / known[1]
    # A term far beyond any that was fitted on must not run away with the forecast.
    low, high = np.quantile(np.nan_to_num(terms - centres), [0.005, 0.995], axis=0)
    low[0], high[0] = -np.inf, terms[:, 0].max() - centres[0]
    model = {"centres": centres, "low": low, "high": high}
    design, target = np.column_stack([np.ones(len(rows)), _centred(terms, model)]), np.arcsinh(amounts / unit)
    # Where the rows say little, money is in proportion to the stake and nothing corrects it.
    start = np.append([np.log(np.sinh(target.mean()) + 1e-9), 1.0], np.zeros(design.shape[1] - 2))
    pull = np.diag(np.sqrt([0.0, 1.0, *[penalty] * (len(start) - 2)]))

    def errors(weights: np.ndarray) -> np.ndarray:
        return np.concatenate([np.arcsinh(np.exp(design @ weights)) - target, pull @ (weights - start)])

    def slopes(weights: np.ndarray) -> np.ndarray:
        fitted = np.exp(design @ weights)
        return np.vstack([design * (fitted / np.hypot(1, fitted))[:, None], pull])

    least = np.where(np.arange(len(start)) == 1, 0.25, -np.inf)  # more stake is never less money
    weights = least_squares(errors, start, slopes, bounds=(least, np.inf), x_scale="jac", ftol=1e-6).x
    return model | {"weights": weights[1:], "level": float(unit * np.exp(weights[0]))}


def amount(habits: Habits, model: Mapping[str, Any]) -> np.ndarray:
    """What `fit_amount`'s model gives for each row. Beyond the largest stake that it saw, money is in proportion."""
    beyond = np.maximum(habits.corrections[:, 0] - model["centres"][0] - model["high"][0], 0)
    return model["level"] * np.exp(_centred(habits.corrections, model) @ model["weights"] + beyond)


def as_mean(habits: Habits, model: Mapping[str, Any], amounts: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    """The model in the same order, as a mean. Fitted on asinh, it is too low, and most of all for large stakes."""
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logs, shares = np.log(amount(habits, model)[rows] / model["level"]), amounts[rows] / amounts[rows].sum()
    bounds = 1.0, max(1 / model["weights"][0], 1.0 + 1e-6)  # at most in proportion to the stake
    power = minimize_scalar(lambda power: logsumexp(power * logs) - power * shares @ logs, bounds=bounds).x
    level = amounts[rows].sum() / np.exp(logsumexp(power * logs))
    return {**model, "weights": power * model["weights"], "level": float(level)}


def best_penalty(habits: Habits, amounts: np.ndarray, folds: Sequence[Fold], unit: float) -> float:
    """The one with the least error on the rows after each fold's."""

    def error(penalty: float) -> float:
        fitted = ((amount(habits, fit_amount(habits, amounts, early, unit, penalty)), late) for early, late in folds)
        return sum(
            ((np.arcsinh(each[late] / unit) - np.arcsinh(amounts[late] / unit)) ** 2).sum() for each, late in fitted
        )

    return min(_PENALTIES, key=error)


def _centred(terms: np.ndarray, model: Mapping[str, Any]) -> np.ndarray:
    return np.nan_to_num(terms - model["centres"]).clip(model["low"], model["high"])
