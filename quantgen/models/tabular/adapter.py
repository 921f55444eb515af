"""Any scikit-learn regressor as a return model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from quantgen.errors import InputError, check_number
from quantgen.models.encoding import is_estimator
from quantgen.models.tabular.examples import Examples
from quantgen.models.tabular.model import Candidate, TabularModel

_IMPORTANCE_SAMPLE = 500


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sklearn(TabularModel):
    """A scikit-learn regressor or pipeline, trained on return ranks and saved through skops.

    >>> model = Sklearn(RandomForestRegressor(max_depth=5), features=["-returns", "ts_std(returns, 20)"]).fit(panel)

    A feature's importance is how far predictions move when it is shuffled. It also takes `horizon`, `fill`,
    `features`, `scaling` and `target`: see docs/models.md.

    Args:
        estimator: it is cloned, and never changed. With `target` it must take `sample_weight`.
        seed: for each `random_state` in it that is None.
    """

    estimator: Any = field(kw_only=False)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("seed", self.seed, at_least=0, whole=True)
        if not (is_estimator(self.estimator) and hasattr(self.estimator, "predict")):
            raise InputError(f"Sklearn takes a regressor such as ElasticNet(), not {self.estimator!r}.")
        from sklearn.base import clone, is_classifier

        if is_classifier(self.estimator):
            raise InputError(f"{type(self.estimator).__name__} is a classifier, and return ranks need a regressor.")
        object.__setattr__(self, "estimator", clone(self.estimator))

    def _choose(self, train: Examples, weights: np.ndarray, validation: Examples) -> Candidate:
        state = self._retrain(train, weights, {})
        return Candidate(state, validation.rank_ic(np.ravel(state["estimator"].predict(validation.features))))

    def _retrain(self, examples: Examples, weights: np.ndarray, chosen: Mapping[str, Any]) -> dict[str, Any]:
        from sklearn.base import clone

        estimator = clone(self.estimator)
        unseeded = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: self.seed for name in unseeded if name.split("__")[-1] == "random_state"})
        weighting = {}
        if self.target is not None:
            examples, weighting = examples[weights > 0], {_weight_argument(estimator): weights[weights > 0]}
        try:
            estimator.fit(examples.features, examples.labels, **weighting)
        except ValueError as error:
            raise InputError(f"{type(estimator).__name__} cannot be fitted on return ranks: {error}") from error
        return {"estimator": estimator, "importances": _sensitivities(estimator, examples.features, self.seed)}

    def _predict(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # A date at a time, so that no step of a user's pipeline can carry a later date's values to an earlier one.
        dates = np.split(features, np.flatnonzero(np.diff(rows)) + 1)
        return np.concatenate([np.ravel(self._state["estimator"].predict(date)) for date in dates])


def _weight_argument(estimator: Any) -> str:
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(f"target= weights the domains, and {type(estimator).__name__}.fit takes no sample_weight.")
    return "sample_weight"


def _sensitivities(estimator: Any, features: np.ndarray, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    sample = features[rng.choice(len(features), min(len(features), _IMPORTANCE_SAMPLE), replace=False)]
    before, moves = estimator.predict(sample), []
    for position in range(sample.shape[1]):
        shuffled = sample.copy()
        rng.shuffle(shuffled[:, position])
        moves.append(np.sqrt(np.mean((estimator.predict(shuffled) - before) ** 2)))
    return np.array(moves, np.float64)
