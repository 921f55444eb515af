"""What the tabular models share: features, scaling, weighting of domains, and importances."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from quantgen.alpha.signals import Signal
from quantgen.data import Panel
from quantgen.errors import check_choice, warn
from quantgen.models.domains import Domain, TooLittleDataError, label_weights, mixes, split, target_domain
from quantgen.models.feature_library import default_features
from quantgen.models.return_model import ReturnModel
from quantgen.models.tabular.examples import Examples, gather
from quantgen.models.tabular.inputs import (
    SCALINGS,
    Features,
    cell_features,
    check_names,
    checked_features,
    finish,
    ranked_features,
    read_inputs,
    robust_scaler,
    sampled,
    shared_features,
    signals_within,
)

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_DATES_AT_ONCE = 32


class Candidate(NamedTuple):
    """What a learner found on the training examples, and its RankIC on the validation examples."""

    state: dict[str, Any]
    rank_ic: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TabularModel(ReturnModel):
    """A return model on one row of features for each date and symbol.

    Validation dates only make choices. If you name them with `validation=` they are never trained on; otherwise the
    model is trained again on all dates once its choices are made.

    Args:
        features: by default `qg.models.default_features`. Otherwise a list or dict of signals, or one function from a
            panel to a dict of DataFrames, such as `qg.alpha.alpha158`.
        scaling: "rank" takes each date's ranks across symbols. "robust" takes the training dates' median and spread
            and clips at 3, as is always done for a formula that is the same for all symbols. A gap then counts as 0.
    """

    features: Features | None = None
    scaling: str = "rank"

    CHOICES: ClassVar[tuple[str, ...]] = ()  # the keys of the state that `summary` shows
    LEARNS_IN_PARTS: ClassVar[bool] = False  # whether it can do without `Examples.features`

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("scaling", self.scaling, SCALINGS)
        object.__setattr__(self, "features", checked_features(self.features))

    @property
    def importances(self) -> pd.Series:
        """Each feature's share of what the model relies on, largest first. Correlated features split their share."""
        sizes = pd.Series(self.learned["importances"], pd.Index(self.learned["names"], name="feature"), float)
        return (sizes / (sizes.sum() or 1.0)).sort_values(ascending=False, kind="stable").rename("importance")

    def summary(self) -> pd.Series:
        """What it was fitted on, and what was chosen. The choices flatter `validation_rank_ic`: test on later dates."""
        state = self.learned
        facts = {"trained_from": self.trained_from, "trained_until": self.trained_until, "horizon": self.horizon}
        facts |= {"fill": state["fill"], "features": len(state["names"])}
        chosen = ("examples", "validation_rank_ic", *self.CHOICES, *(["target_weight"] if self.target else []))
        return pd.Series(facts | {name: state[name] for name in chosen}, dtype=object, name=repr(self))

    def plot(self) -> "Figure":
        """The most important features."""
        from quantgen.models import plots

        return plots.importances(self.importances, repr(self))

    @abstractmethod
    def choose(self, train: Examples, weights: np.ndarray, validation: Examples) -> Candidate:
        """Fit on `train`, making any choices on `validation`. The state includes "importances"."""

    @abstractmethod
    def refit(self, examples: Examples, weights: np.ndarray, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Fit again, with the choices in an earlier state."""

    @abstractmethod
    def score_features(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A score for each row of `features`. `rows` says which share a date."""

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        return signals_within(cast(Any, self.features))

    def learn(self, domains: list[Domain]) -> Mapping[str, Any]:
        return self._with_warning(self._chosen(*self._examples(domains)))

    def retrain(self, domains: list[Domain], learned: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._retrained(self._examples(domains)[1], learned)

    def learn_all(self, domains: list[Domain]) -> Mapping[str, Any]:
        found = self._examples(domains)
        return self._retrained(found[1], self._chosen(*found))

    def out_of_fold(self, panel: Panel, folds: int) -> tuple[np.ndarray, Self]:
        """Here the features are computed and the choices made once, and each run is scored by a fit on all the others.

        Only labelled cells get a score.
        """
        domains = split(self.labelled(panel))
        found = self._examples(domains)
        examples, chosen = found[1], self._chosen(*found)
        scores, (_, rows, columns), reach = np.full(panel.shape, np.nan), examples.places.T, domains[0].reach
        for run in np.array_split(np.unique(rows), folds):
            others = examples[(rows < run[0] - reach) | (rows > run[-1] + reach)]
            fold = self.with_learned(chosen | self.refit(others, others.per_example({domains[0].name: 1.0}), chosen))
            bounds = np.searchsorted(rows, [*run[::_DATES_AT_ONCE], run[-1] + 1]).tolist()
            for part in starmap(slice, pairwise(bounds)):
                scores[rows[part], columns[part]] = fold.score_features(examples[part].features, rows[part])
        return scores, self.having_learned(self._retrained(examples, chosen), domains)

    def _examples(self, domains: list[Domain]) -> tuple[dict[str, Any], Examples, Examples, Examples]:
        """How the features are made; then all examples, those to train on, and those to validate on."""
        panels = {domain.name: domain.panel for domain in domains}
        target = None if self.target is None else target_domain(domains, self.target)
        formulas = default_features(panels) if self.features is None else None
        inputs = [read_inputs(self.features, formulas, panel) for panel in panels.values()]
        names, shared = inputs[0].names, shared_features(formulas or self.features, panels.values())
        for other in inputs:
            check_names(other.names, names)
        ranked = ranked_features(names, self.scaling, shared)
        examples, training, validating = gather(domains, inputs, ranked, in_parts=self.LEARNS_IN_PARTS)
        del inputs
        train, validation = examples[training], examples[validating]
        scaler = robust_scaler(train[sampled(len(train))].features, ranked)
        examples.table.finish(scaler)
        if target is not None:
            validation = validation[validation.places[:, 0] == domains.index(target)]
            if not len(validation) or not train.counts()[target.name]:
                raise TooLittleDataError(f"The target {target.name!r} needs features on more of its dates.")
        return {"names": names, "formulas": formulas, "shared": shared, "scaler": scaler}, examples, train, validation

    def _chosen(self, recipe: dict[str, Any], _: Examples, train: Examples, validation: Examples) -> dict[str, Any]:
        candidates = {
            share: self.choose(train, train.per_example(weights), validation)
            for share, weights in mixes(train.counts(), self.target, self.target_weights)
        }
        share = max(candidates, key=lambda each: candidates[each].rank_ic)
        state, rank_ic = candidates[share]
        return state | recipe | {"examples": len(train), "validation_rank_ic": rank_ic, "target_weight": share}

    def _retrained(self, examples: Examples, chosen: Mapping[str, Any]) -> dict[str, Any]:
        weights = label_weights(examples.counts(), self.target, chosen["target_weight"])
        state = self.refit(examples, examples.per_example(weights), chosen)
        return self._with_warning({**chosen, **state, "examples": len(examples)})

    def _with_warning(self, state: dict[str, Any]) -> dict[str, Any]:
        if not np.any(state["importances"][~np.isin(state["names"], state["shared"])]):
            warn(
                f"{self!r} learned nothing, so it gives every symbol the same score. Its penalty may be too strong, "
                "or its features the same for all symbols, which ranks erase and scaling='robust' keeps."
            )
        return state

    def score_rows(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        inputs = read_inputs(self.features, self.learned["formulas"], panel)
        check_names(inputs.names, self.learned["names"])
        scores = np.full((len(rows), panel.shape[1]), np.nan)
        ranked = ranked_features(inputs.names, self.scaling, self.learned["shared"])
        for cell_rows, columns, features in cell_features(inputs, panel, rows, ranked):
            if len(features):
                predicted = self.score_features(finish(features, self.learned["scaler"]), cell_rows)
                scores[np.searchsorted(rows, cell_rows), columns] = predicted
        return scores
