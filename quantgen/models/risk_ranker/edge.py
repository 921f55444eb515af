"""What a trader is expected to win: exposure, times an edge that counts only where forward folds prove it.

An edge is the mean outcome in units of the trader's own swings.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from quantgen.models.risk_ranker.exposure import Fold, Habits, amount, as_mean, best_penalty, fit_amount
from quantgen.traders import Split

PROOF = 3.0  # standard errors, which luck seldom gives even where tails are heavy
_PROMISE = 1.0  # of the network's last fold, without which the others are not worth their time
_RECORD = 20  # trades at which a record counts for half
_LARGEST = 8.0  # swings, beyond which an outcome is cut
_DOUBT = 0.1  # what remains unknown of an edge
_RIDGE = 3.0
Learner = Callable[[Fold, np.ndarray], np.ndarray]
"""From a fold and what is left to explain of every row: standardised scores for the fold's later rows."""


class Outlook(NamedTuple):
    """For each row, over the horizon: the `score`, and the expected `profit`, which counts losses too."""

    score: np.ndarray
    profit: np.ndarray


def outlook(habits: Habits, model: Mapping[str, Any], network: np.ndarray | float) -> Outlook:
    """From what `fit_outlook` learned, and the network's standardised scores."""
    edges = _terms(habits) @ model["edge"] + model["network"] * network
    score = amount(habits, model["wins"])
    if model["edge"][1:].any() or model["network"]:
        score = score * _upside(edges) / model["usual_upside"]
    profit = amount(habits, model["swings"]) * edges
    return Outlook(np.maximum(score, profit), profit)


def fit_outlook(habits: Habits, split: Split, folds: Sequence[Fold], cutoff: float, learn: Learner) -> dict[str, Any]:
    """Plain values to save. Every choice is made on the folds' later rows, and then all their rows are fitted on."""
    outcomes, unit = split.decisions.rows["outcome"].to_numpy(), cutoff / 10
    traders, everything = split.decisions.rows["trader"].cat.codes.to_numpy(), np.concatenate(folds[-1])
    wins, penalty = outcomes.clip(0), best_penalty(habits, np.abs(outcomes), folds, unit)
    fits = [_Fit(habits, outcomes, early, unit, penalty) for early, _ in folds]

    def evidence(forecasts: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> tuple[float, float]:
        """Over the last folds: the slope on the forecasts of what `expected` leaves, and how sure skill is.

        That is the lesser of two t-statistics: the slope's, and that of the best tenth winning more than was expected
        and more than nothing. In a game of chance the slope alone is fooled by those who bet on long odds.
        """
        parts, count = [], len(forecasts)
        for forecast, mean, fit, (_, late) in zip(forecasts, expected, fits[-count:], folds[-count:], strict=True):
            results, weights = fit.results[late], fit.weights[late]
            excess = (forecast > np.quantile(forecast, 0.9)) * weights * (results - mean[late].clip(0))
            parts.append((*_moments(forecast, results - mean[late], weights), excess, traders[late]))
        products, squares, excess, owners = map(np.concatenate, zip(*parts, strict=True))
        return products.sum() / (squares.sum() or 1.0), min(_t_statistic(each, owners) for each in (products, excess))

    terms = _terms(habits)
    forecasts = [(terms @ fit.edge)[late] for fit, (_, late) in zip(fits, folds, strict=True)]
    slope, record_t = evidence(forecasts, [terms @ fit.trusted(0.0) for fit in fits])
    trust = min(slope, 1.0) if record_t >= PROOF else 0.0
    expected = [terms @ fit.trusted(trust) for fit in fits]
    left = [fit.results - mean for fit, mean in zip(fits, expected, strict=True)]
    scores = [learn(folds[-1], left[-1])]
    slope, network_t = evidence(scores, expected[-1:])
    if network_t >= _PROMISE and len(folds) > 1:
        slope, network_t = evidence([*map(learn, folds[:-1], left[:-1]), *scores], expected)

    final = _Fit(habits, outcomes, everything, unit, penalty)
    edge, rows = final.trusted(trust), everything
    if not trust and abs(_t_statistic((final.weights * final.results)[rows], traders[rows])) < PROOF:
        edge[0] = 0.0
    winning = fit_amount(habits, wins, rows, unit, best_penalty(habits, wins, folds, unit))
    winning = as_mean(habits, winning, wins, rows)
    model = {"wins": winning, "swings": final.swings, "edge": edge, "network": slope if network_t >= PROOF else 0.0}
    usual = float(np.average(_upside(terms[rows] @ edge), weights=amount(habits, winning)[rows]))
    return model | {"usual_upside": usual, "record_t": record_t, "network_t": network_t}


def on_rows(split: Split, fold: Fold, outcomes: np.ndarray) -> Split:
    """A fold as a split, with other outcomes."""
    early, late = (np.isin(np.arange(len(outcomes)), rows) for rows in fold)
    return Split(replace(split.decisions, rows=split.decisions.rows.assign(outcome=outcomes)), early, late, split.test)


@dataclass(frozen=True, eq=False)
class _Fit:
    """Swings and the edge, fitted on some rows. Arrays are for all rows."""

    habits: Habits
    outcomes: np.ndarray
    rows: np.ndarray
    unit: float
    penalty: float

    @cached_property
    def swings(self) -> dict[str, Any]:
        """Scaled so that the median outcome is 0.6 of a swing, about as for a deviation."""
        model = fit_amount(self.habits, np.abs(self.outcomes), self.rows, self.unit, self.penalty)
        ratios = np.abs(self.outcomes / amount(self.habits, model))[self.rows]
        return model | {"level": model["level"] * (float(np.median(ratios[ratios > 0])) / 0.6 if ratios.any() else 1.0)}

    @cached_property
    def results(self) -> np.ndarray:
        return (self.outcomes / amount(self.habits, self.swings)).clip(-_LARGEST, _LARGEST)

    @cached_property
    def weights(self) -> np.ndarray:
        """Skill with pennies matters little, and no whale may decide alone."""
        swings = amount(self.habits, self.swings)
        return swings / (swings + np.median(swings[self.rows]))

    @cached_property
    def edge(self) -> np.ndarray:
        terms = _terms(self.habits)[self.rows]
        weighted = terms.T * self.weights[self.rows]
        return np.linalg.solve(weighted @ terms + _RIDGE * np.eye(len(weighted)), weighted @ self.results[self.rows])

    def trusted(self, trust: float) -> np.ndarray:
        """`edge`, drawn towards the one that all traders share."""
        common = np.average(self.results[self.rows], weights=self.weights[self.rows])
        return trust * self.edge + (1 - trust) * common * np.eye(len(self.edge))[0]


def _terms(habits: Habits) -> np.ndarray:
    """Rows x terms: 1, and a record that is shrunk by its length. Skill is rare, so a strong record counts for more."""
    ones = np.ones((len(habits.features), 1))
    if habits.recipe is None:
        return ones
    terms = [ones[:, 0]]
    for each in habits.lookbacks:
        trades = np.fmin(habits["trades"], each)
        shrunk = np.nan_to_num([habits[f"sharpe_{each}"].clip(-1, 1), 2 * habits[f"win_rate_{each}"] - 1])
        terms += list(shrunk * trades / (trades + _RECORD))
    terms.append(3 * np.maximum(terms[-2], 0) ** 2)
    horizon = habits.recipe["horizon"]
    # Over n trades an edge adds up n times, and the swings only root n times.
    scale = np.sqrt(habits.trades_in(horizon) / 10) if isinstance(horizon, str) else 1.0
    return np.column_stack([ones, *(scale * each for each in terms)])


def _upside(edges: np.ndarray) -> np.ndarray:
    """The mean of the positive part of an edge that is known only to within `_DOUBT`."""
    from scipy.special import ndtr

    ratios = (edges / _DOUBT).clip(-6)
    return _DOUBT * (ratios * ndtr(ratios) + np.exp(-(ratios**2) / 2) / np.sqrt(2 * np.pi))


def _moments(forecasts: np.ndarray, results: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    forecasts, results = (each - np.average(each, weights=weights) for each in (forecasts, results))
    forecasts = np.where(np.abs(forecasts) > 1e-12, forecasts, 0.0)
    return weights * forecasts * results, weights * forecasts**2


def _t_statistic(values: np.ndarray, traders: np.ndarray) -> float:
    """Of their sum, where each trader counts once."""
    sums = np.bincount(traders, values)
    sums = sums[sums != 0]
    return float(sums.sum() / error) if len(sums) > 1 and (error := sums.std(ddof=1) * np.sqrt(len(sums))) else 0.0
