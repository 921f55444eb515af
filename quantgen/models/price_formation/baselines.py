"""The network's rivals: a logistic regression and boosted trees, on the same inputs and a linear memory of them."""

import numpy as np
from scipy.signal import lfilter
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from quantgen.models.price_formation.inputs import runs
from quantgen.models.price_formation.steps import Steps
from quantgen.models.price_formation.task import log_losses

# The paper's z(k) = A z(k-1) + B x(k) with A fixed and diagonal, which makes the fit convex.
_DECAYS = (0.0, 0.6, 0.9)
_PENALTIES = (1e3, 30.0, 1.0)
_MOST_TREES, _PATIENCE = 1_000, 20


def with_memory(inputs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The inputs, then for each decay an exponential average of the session's earlier ones."""
    memory = [
        np.concatenate([lfilter([0, 1 - decay], [1, -decay], inputs[run], axis=0) for run in runs(starts)])
        for decay in _DECAYS
    ]
    return np.hstack([inputs, *memory], dtype=np.float32)


def logistic_odds(inputs: np.ndarray, train: Steps, validation: Steps) -> np.ndarray:
    """The log-odds for `inputs`, with the L2 penalty that does best on the validation steps."""
    known = train.labels != 0
    features, labels = train.inputs[known].astype(float), train.labels[known]
    if np.ptp(labels) == 0:
        return np.full(len(inputs), constant_odds(labels))
    fits = [LogisticRegression(C=1 / each, solver="newton-cholesky").fit(features, labels) for each in _PENALTIES]
    losses = [np.nanmean(log_losses(fit.decision_function(validation.inputs), validation.labels)) for fit in fits]
    return fits[int(np.argmin(losses))].decision_function(inputs)


def boosted_odds(inputs: np.ndarray, train: Steps, validation: Steps, mirror: np.ndarray) -> np.ndarray:
    """The log-odds for `inputs`, from trees that are added while the validation steps gain by them.

    Like the network, they learn from each book's mirror image too, whose inputs are these times `mirror`.
    """

    def both_ways(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        known, labels = steps.inputs[steps.labels != 0], steps.labels[steps.labels != 0]
        return np.vstack([known, known * mirror]), np.append(labels, -labels)

    trees = HistGradientBoostingClassifier(
        max_iter=_MOST_TREES, min_samples_leaf=100, early_stopping=True, n_iter_no_change=_PATIENCE, random_state=0
    )
    checked, outcomes = both_ways(validation)
    trees.fit(*both_ways(train), X_val=checked, y_val=outcomes)
    return (trees.decision_function(inputs) - trees.decision_function(inputs * mirror)) / 2


def constant_odds(labels: np.ndarray) -> float:
    """The log-odds of a rise, with one move added each way so that it is finite."""
    return float(np.log(((labels > 0).sum() + 1) / ((labels < 0).sum() + 1)))
