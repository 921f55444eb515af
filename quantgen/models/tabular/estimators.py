"""Ridge, XGBoost, and any scikit-learn regressor as a return model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.errors import InputError, check_number
from quantgen.models.codec import is_estimator
from quantgen.models.tabular.examples import Examples
from quantgen.models.tabular.inputs import formula_count
from quantgen.models.tabular.model import Candidate, TabularModel

if TYPE_CHECKING:
    from xgboost import Booster, DMatrix

_PENALTIES = (100.0, 10.0, 1.0, 0.1, 0.01, 0.001)  # on a tie the first, and so the simplest, wins
_BYTES_FOR_FITS = 2**32
_BYTES_PER_FEATURE, _BYTES_PER_CELL = 8, 128  # a float32 as computed and as an example; labels and places
_DEFAULTS = {"subsample": 0.5, "max_bin": 32, "reg_lambda": 100.0}
# Given both spellings of a parameter, xgboost would keep ours.
_ALIASES = {
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
}
_LEAF_SHARE = 0.002
_FEATURE_SHARE, _FEWEST_FEATURES = 0.3, 16  # for each tree, which could learn no interaction from too few
_TREES_PER_CHECK = 10
_IMPORTANCE_SAMPLE = 500


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ridge(TabularModel):
    """A linear model of return ranks: it minimises the mean squared error plus `penalty` x the squared coefficients.

    >>> model = Ridge(horizon=5).fit(panel.until("2018-12-31"))
    >>> scores = model(panel)

    The coefficients are then scaled together to fit the labels best, so that the size of the scores does not jump
    with the penalty from one refit to the next. It also takes `horizon`, `fill`, `features`, `scaling` and `target`:
    see docs/guide/models.md.

    Args:
        penalty: by default the power of ten from 0.001 to 100 with the best validation RankIC.
    """

    penalty: float | None = None

    CHOICES, LEARNS_IN_PARTS = ("penalty",), True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty is not None:
            check_number("penalty", self.penalty, above=0)

    @property
    def coefficients(self) -> pd.Series:
        """The change in score for one unit of each scaled feature. Their sizes are the importances."""
        names = pd.Index(self.learned["names"], name="feature")
        return pd.Series(self.learned["coefficients"], names, name="coefficient")

    def fits_at_once(self, cells: int) -> int:
        if (features := formula_count(self.features)) is None:
            return 1
        fitting = _BYTES_FOR_FITS // (cells * (features * _BYTES_PER_FEATURE + _BYTES_PER_CELL))
        return max(min(fitting, parallel.NUMPY_AT_ONCE), 1)

    def choose(self, train: Examples, weights: np.ndarray, validation: Examples) -> Candidate:
        moments = _moments(train, weights)
        states = [_solve(*moments, penalty) for penalty in (_PENALTIES if self.penalty is None else [self.penalty])]
        scores = np.hstack(
            [*validation.map(lambda _, features: np.array([_scores(each, features) for each in states]))]
        )
        candidates = map(Candidate, states, parallel.map(validation.rank_ic, scores))
        return max(candidates, key=lambda each: each.rank_ic)

    def refit(self, examples: Examples, weights: np.ndarray, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return _solve(*_moments(examples, weights), chosen["penalty"])

    def score_features(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _scores(self.learned, features)


def _moments(examples: Examples, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted means and covariances of the features and, last, the label."""

    def of_part(part: slice, features: np.ndarray) -> np.ndarray:
        table = np.empty((len(features), features.shape[1] + 2))
        table[:, 0], table[:, 1:-1], table[:, -1] = 1, features, examples.labels[part]
        if (weights[part] != 1).any():
            table *= np.sqrt(weights[part, None], dtype=np.float64)
        return table.T @ table

    products = sum(examples.map(of_part), np.zeros((examples.table.width + 2,) * 2))
    products /= products[0, 0]
    means = products[0, 1:]
    return means, products[1:, 1:] - np.outer(means, means)


def _solve(means: np.ndarray, covariances: np.ndarray, penalty: float) -> dict[str, Any]:
    coefficients = np.linalg.solve(covariances[:-1, :-1] + penalty * np.eye(len(means) - 1), covariances[:-1, -1])
    if variance := coefficients @ covariances[:-1, :-1] @ coefficients:
        coefficients *= coefficients @ covariances[:-1, -1] / variance
    intercept = float(means[-1] - means[:-1] @ coefficients)
    return {"coefficients": coefficients, "intercept": intercept, "penalty": penalty, "importances": abs(coefficients)}


def _scores(state: Mapping[str, Any], features: np.ndarray) -> np.ndarray:
    # Not BLAS, whose rounding of a row depends on the rows around it.
    return np.einsum("ij,j->i", features, state["coefficients"]) + state["intercept"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class XGBoost(TabularModel):
    """Boosted trees on return ranks, stopped where validation RankIC peaks. Importances are total gain.

    >>> model = XGBoost(horizon=1).fit(panel.until("2019-12-31"), validation="2019-01-01")
    >>> qg.evaluate(model, panel, start="2020-01-01")

    It also takes `horizon`, `fill`, `features`, `scaling` and `target`: see docs/guide/models.md.

    Args:
        trees: the most that it may grow.
        depth: of each tree.
        learning_rate: the share of each tree's correction that is kept.
        patience: trees without a better validation RankIC before it stops. None grows and keeps all of them.
        seed: of the rows and features that each tree samples.
        options: further booster parameters, under any of xgboost's names, such as `{"lambda": 1}`. They override ours.
    """

    trees: int = 1000
    depth: int = 5
    learning_rate: float = 0.03
    patience: int | None = 100
    seed: int = 0
    options: Mapping[str, Any] | None = None

    CHOICES, LEARNS_IN_PARTS = ("trees",), True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("trees", self.trees, at_least=1, whole=True)
        check_number("depth", self.depth, at_least=1, whole=True)
        check_number("learning_rate", self.learning_rate, above=0, at_most=1)
        check_number("seed", self.seed, at_least=0, whole=True)
        if self.patience is not None:
            check_number("patience", self.patience, at_least=1, whole=True)
        if self.options is not None:
            if not isinstance(self.options, Mapping):
                raise InputError(f"options= is a dict of xgboost parameters, not {type(self.options).__name__}.")
            for alias, name in _ALIASES.items():
                if alias in self.options and name in self.options:
                    raise InputError(f"options= has {alias!r} and {name!r}, which are one parameter. Keep one.")
            if rounds := self.options.keys() & {
                "n_estimators",
                "num_boost_round",
                "num_round",
                "early_stopping_rounds",
            }:
                raise InputError(f"The booster would ignore options={sorted(rounds)}. Use trees= and patience=.")
            object.__setattr__(self, "options", dict(self.options))

    def choose(self, train: Examples, weights: np.ndarray, validation: Examples) -> Candidate:
        from quantgen.models.tabular.matrices import watched_rows

        parameters, matrix = self._prepared(train, weights)
        held_out, rows = watched_rows(validation, parallel.thread_count())
        booster = self._start(parameters, matrix, held_out)
        best, best_ic = 0, -np.inf
        for grown in range(1, self.trees + 1):
            with self._explained():
                booster.update(matrix, grown - 1)
            if grown == self.trees or (self.patience is not None and grown % _TREES_PER_CHECK == 0):
                if (rank_ic := validation.rank_ic(booster.predict(held_out)[rows])) > best_ic:
                    best, best_ic = grown, rank_ic
                if self.patience is not None and grown - best >= self.patience:
                    break
        return Candidate(_state_of(booster[:best]), best_ic)

    def refit(self, examples: Examples, weights: np.ndarray, chosen: Mapping[str, Any]) -> dict[str, Any]:
        parameters, matrix = self._prepared(examples, weights)
        booster = self._start(parameters, matrix)
        for grown in range(chosen["trees"]):
            booster.update(matrix, grown)
        return _state_of(booster)

    def score_features(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._booster.inplace_predict(features)

    def _prepared(self, examples: Examples, weights: np.ndarray) -> tuple[dict[str, Any], "DMatrix"]:
        """The booster's parameters, and its training matrix."""
        from quantgen.models.tabular.matrices import training_matrix

        if not weights.all():
            examples, weights = examples[weights > 0], weights[weights > 0] / weights[weights > 0].mean()
        parameters = _DEFAULTS | {
            "max_depth": self.depth,
            "eta": self.learning_rate,
            "min_child_weight": _LEAF_SHARE * len(examples),
            "colsample_bytree": float(np.clip(_FEWEST_FEATURES / examples.table.width, _FEATURE_SHARE, 1)),
            "base_score": 0.0,
            "seed": self.seed,
            # Otherwise the samples would depend on what else xgboost had drawn in this thread.
            "seed_per_iteration": True,
            "nthread": parallel.thread_count(),
            **{_ALIASES.get(name, name): value for name, value in (self.options or {}).items()},
        }
        with self._explained():
            sizes = {name: parameters[name] for name in ("max_bin", "nthread")}
            return parameters, training_matrix(examples, weights, **sizes)

    def _start(self, parameters: dict[str, Any], *matrices: "DMatrix") -> "Booster":
        """A booster with no trees. It keeps its predictions for these matrices up to date."""
        import xgboost

        with self._explained():
            booster = xgboost.Booster(parameters, matrices)
            booster.save_config()  # makes it check the parameters
        return booster

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from xgboost.core import XGBoostError

        try:
            yield
        except XGBoostError as error:
            raise InputError(f"xgboost refused options={self.options!r}: {str(error).splitlines()[0]}") from error

    @cached_property
    def _booster(self) -> "Booster":
        import xgboost

        return xgboost.Booster({"nthread": parallel.thread_count()}, model_file=bytearray(self.learned["booster"]))


def _state_of(booster: "Booster") -> dict[str, Any]:
    gains = booster.get_score(importance_type="total_gain")
    return {
        "booster": bytes(booster.save_raw("ubj")),
        "trees": booster.num_boosted_rounds(),
        "importances": np.array([gains.get(f"f{position}", 0.0) for position in range(booster.num_features())]),
    }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sklearn(TabularModel):
    """A scikit-learn regressor or pipeline, trained on return ranks and saved through skops.

    >>> model = Sklearn(RandomForestRegressor(max_depth=5), features=["-returns", "ts_std(returns, 20)"]).fit(panel)

    A feature's importance is how far predictions move when it is shuffled. It also takes `horizon`, `fill`,
    `features`, `scaling` and `target`: see docs/guide/models.md.

    Args:
        estimator: it is cloned, and never changed. With `target` or weighted labels it must take `sample_weight`.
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

    def choose(self, train: Examples, weights: np.ndarray, validation: Examples) -> Candidate:
        state = self.refit(train, weights, {})
        return Candidate(state, validation.rank_ic(np.ravel(state["estimator"].predict(validation.features))))

    def refit(self, examples: Examples, weights: np.ndarray, chosen: Mapping[str, Any]) -> dict[str, Any]:
        from sklearn.base import clone

        estimator = clone(self.estimator)
        unseeded = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: self.seed for name in unseeded if name.split("__")[-1] == "random_state"})
        weighting = {}
        if self.target is not None or self.labels.weights is not None:
            examples, weighting = examples[weights > 0], {_weight_argument(estimator): weights[weights > 0]}
        try:
            estimator.fit(examples.features, examples.labels, **weighting)
        except ValueError as error:
            raise InputError(f"{type(estimator).__name__} cannot be fitted on return ranks: {error}") from error
        return {"estimator": estimator, "importances": _sensitivities(estimator, examples.features, self.seed)}

    def score_features(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # A date at a time, so that no step of a user's pipeline can carry a later date's values to an earlier one.
        dates = np.split(features, np.flatnonzero(np.diff(rows)) + 1)
        return np.concatenate([np.ravel(self.learned["estimator"].predict(date)) for date in dates])


def _weight_argument(estimator: Any) -> str:
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(f"{type(estimator).__name__}.fit takes no sample_weight, which target= and weights= need.")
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
