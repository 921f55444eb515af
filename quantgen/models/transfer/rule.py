"""A transfer portfolio's decisions in a backtest: fitted afresh at each, or held."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import tracing
from quantgen.alpha.alignment import symbol_positions
from quantgen.alpha.in_sample import nothing_left, withheld_dates
from quantgen.data import Panel
from quantgen.errors import DataError
from quantgen.ledger.plan import Decisions
from quantgen.models.transfer.inputs import History, as_history
from quantgen.portfolio.constraints import TOO_LITTLE_HISTORY
from quantgen.portfolio.optimizers import FAILURE

_IN_SAMPLE = "Nothing is traded on dates that the portfolio was fitted on."
_IN_CASH = "The weight of a name without a score or price stays in cash."
Fit = Callable[[History, np.ndarray], tuple[np.ndarray, np.ndarray, list[str]]]
"""From the panel's past and the chosen columns: the places among those that are held, their weights, and notes."""


def refitted(
    candidates: np.ndarray, panel: Panel, bars: np.ndarray, fit: Fit, *, k: int | None, window: int, least: int
) -> Decisions:
    """A fresh fit at each bar, on the names with the best scores that have `least` returns in the last `window`."""
    whole = as_history(panel, "the target")
    assert whole.dates is not None
    stops = whole.dates.searchsorted(panel.dates[bars], "right")

    def decide(row: int) -> tuple[np.ndarray | None, list[str]]:
        past = whole.rows(0, stops[row])
        eligible = np.where(past.rows(-window, None).counts >= least, candidates[row], np.nan)
        chosen = np.flatnonzero(pd.Series(eligible).rank(method="min", ascending=False) <= (k or np.inf))
        if not len(chosen):
            return None, [TOO_LITTLE_HISTORY]
        try:
            places, found, notes = fit(past, chosen)
        except DataError as error:
            return None, [f"{FAILURE}: {error}"]
        weights = np.zeros(len(panel.symbols))
        weights[chosen[places]] = found
        return weights, notes

    active = ~np.isnan(candidates).all(axis=1)
    decisions, rows = Decisions(bars, np.zeros(candidates.shape), active), np.flatnonzero(active).tolist()
    for row, (weights, notes) in zip(rows, parallel.map(decide, rows), strict=True):
        active[row], decisions.weights[row] = weights is not None, 0.0 if weights is None else weights
        decisions.fall_back((row, note) for note in notes)
    return decisions


def held(
    candidates: np.ndarray, panel: Panel, bars: np.ndarray, weights: pd.Series, trained_until: pd.Timestamp | None
) -> Decisions:
    """Fitted weights, restored at each bar from the last that they were fitted on."""
    weights = weights[weights > 0]
    targets = np.zeros(candidates.shape)
    targets[:, symbol_positions(weights.index, panel, "The fitted TransferPortfolio")] = weights.to_numpy()
    scored = ~np.isnan(candidates)
    early = withheld_dates(trained_until, panel.dates[bars])
    is_test = len(bars) > 1 and not tracing.is_nested()
    if is_test and trained_until is not None and withheld_dates(trained_until, panel.dates[:-1]).all():
        raise nothing_left("The TransferPortfolio", trained_until, "Unfitted, it refits at each decision.")
    decisions = Decisions(bars, targets * scored, scored.any(axis=1) & ~early)
    short = decisions.active & (decisions.weights != targets).any(axis=1)
    for rows, words in ((early, _IN_SAMPLE), (short, _IN_CASH)):
        decisions.fall_back((row, words) for row in np.flatnonzero(rows).tolist())
    return decisions
