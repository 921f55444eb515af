"""A skfolio optimiser as a rule."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from quantgen.backtesting.decisions import Decisions, candidate_scores
from quantgen.backtesting.restraint import TOO_LITTLE_HISTORY, Proposal, RestrainedRule
from quantgen.data import Panel
from quantgen.errors import InputError, check_number

FAILURE = "The optimiser failed, so the holdings are kept"
_LEAST_COVERAGE = 0.9


@dataclass(frozen=True, repr=False)
class Optimized(RestrainedRule):
    """Weights from a skfolio optimiser, fitted afresh at each decision to the last `window` returns.

    The scores choose the names: all that have one, or the best `k` (with any tied for last place). A name also needs
    returns on 90% of the window, and its missing ones count as 0. Where the optimiser fails, the holdings are kept
    and the date is listed in `result.fallbacks`. It takes `target_vol`, `band` and `max_turnover` too.

    Args:
        optimizer: such as `skfolio.optimization.HierarchicalRiskParity()`. It is cloned, never changed, and given the
            holdings as `previous_weights` if it needs them.
    """

    optimizer: Any
    k: int | None = field(default=None, kw_only=True)
    window: int = field(default=252, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.optimizer, type) or not hasattr(self.optimizer, "get_params"):
            raise InputError(f"{self.optimizer!r} is not an optimiser. Pass one such as skfolio's MeanRisk().")
        if self.k is not None:
            check_number("k", self.k, at_least=1, whole=True)

    def _propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        candidates, returns = candidate_scores(scores, panel, bars), panel["returns"]
        active = ~np.isnan(candidates).all(axis=1)

        def step(row: int, holdings: np.ndarray, _: np.ndarray) -> np.ndarray | None:
            history = returns.iloc[max(bars[row] + 1 - self.window, 1) : bars[row] + 1]
            eligible = np.where(history.count() >= _LEAST_COVERAGE * self.window, candidates[row], np.nan)
            chosen = np.flatnonzero(pd.Series(eligible).rank(method="min", ascending=False) <= (self.k or np.inf))
            if not len(chosen):
                decisions.fall_back([(row, TOO_LITTLE_HISTORY)])
                return None
            targets = np.zeros(len(holdings))
            try:
                targets[chosen] = self._fit(history.iloc[:, chosen].fillna(0.0), holdings[chosen])
            except Exception as error:  # solvers fail in many ways, and one bad date should not end the run
                cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
                decisions.fall_back([(row, f"{FAILURE}: {cause}")])
                return None
            return targets

        decisions = Decisions(bars, np.empty((0, 0)), active, step=step)
        return Proposal(decisions)

    def _fit(self, returns: pd.DataFrame, holdings: np.ndarray) -> np.ndarray:
        from sklearn.base import clone

        model = clone(self.optimizer)
        optimizer = model[-1] if hasattr(model, "steps") else model
        if getattr(optimizer, "needs_previous_weights", False):
            optimizer.set_params(previous_weights=dict(zip(returns.columns, holdings, strict=True)))
        if optimizer is not model:
            model.set_output(transform="pandas")  # so that the optimiser knows the names that reach it
        model.fit(returns)
        weights = np.asarray(optimizer.weights_, float)
        if optimizer is not model:  # a pipeline may have dropped names on the way
            weights = pd.Series(weights, model[:-1].get_feature_names_out()).reindex(returns.columns, fill_value=0.0)
        if weights.shape != holdings.shape or not np.isfinite(weights).all():
            raise ValueError(getattr(optimizer, "error_", None) or "it gave no single, finite weight for each name")
        return np.where(np.abs(weights) > 1e-6, weights, 0.0)  # solvers leave dust, which would be traded
