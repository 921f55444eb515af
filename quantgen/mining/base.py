"""The base: what the user already has, and the model that joins it with mined alphas."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen import models
from quantgen.alpha import Formula, alpha158
from quantgen.alpha.in_sample import trainings
from quantgen.alpha.lookahead import refuse_inputs_lookahead
from quantgen.alpha.signals import BuiltinSignal, score_array
from quantgen.core.hashing import source_text
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, check_choice
from quantgen.mining.cells import Cells
from quantgen.mining.regression import Regression, partials
from quantgen.mining.stages import FEWEST_SEARCH_DATES, Stages
from quantgen.models.custom import as_model
from quantgen.models.domains import TooLittleDataError
from quantgen.models.feature_library import alpha158_features, default_features
from quantgen.models.model import Model, checksum
from quantgen.models.return_model import ReturnModel
from quantgen.models.tabular.model import TabularModel
from quantgen.validation.fingerprints import model_checksum

COMBINERS = {"ridge": "Ridge", "xgboost": "XGBoost"}
FOLDS = 4
_FIELD = "base_score"


def as_combiner(combiner: str | TabularModel, stages: Stages) -> TabularModel:
    """The unfitted model, set to the search's label."""
    if isinstance(combiner, str):
        check_choice("combiner", combiner, COMBINERS)
        combiner = getattr(models, COMBINERS[combiner])()
    if not isinstance(combiner, TabularModel):
        raise InputError(f'combiner is "ridge", "xgboost" or a model such as qg.models.Ridge(), not {combiner!r}.')
    return replace(combiner, features=None, horizon=stages.validation.horizon, fill=stages.validation.fill)


def as_base(given: Any, stages: Stages) -> ReturnModel:
    """The unfitted model that `base=` stands for, set to the search's label. Features and signals go under Ridge."""
    is_signal = isinstance(given, BuiltinSignal)  # which a model would take for a function that returns features
    is_model = hasattr(given, "fit") and not (isinstance(given, Model) and given.fitted)
    model = as_model(given, "base=") if is_model else models.Ridge(features={"base": given} if is_signal else given)
    target = stages.validation
    if (model.states("horizon") and model.horizon != target.horizon) or model.fill not in (None, target.fill):
        raise InputError(
            f"The base is {model!r}, and the search has horizon={target.horizon} and fill={target.fill!r}. "
            "Give mine() the same."
        )
    for span in (span for signal in model.input_signals for span in trainings(signal)):
        if span.withheld and span.reaches(stages.scorer.panel.dates)[-FEWEST_SEARCH_DATES]:
            raise InputError(
                f"The base was fitted up to {describe_time(span.last)}, so it has too few scores on the search's dates "
                "that are not in sample. Pass it unfitted, or as a qg.WalkForward."
            )
    changes: dict[str, Any] = {"horizon": target.horizon, "fill": target.fill}
    if isinstance(model, TabularModel) and (model.features is None or model.features is alpha158):
        changes["features"] = (alpha158_features if model.features else default_features)(stages.sealed)
    return replace(model, **changes)


def with_features(model: ReturnModel, alphas: Mapping[str, Formula]) -> ReturnModel:
    """The unfitted model with these alphas too: as features if it has a dict of them, or else under Ridge beside it."""
    if not alphas:
        return model
    if _has_features(model):
        return replace(model, features=_joined(model, alphas))  # type: ignore[call-arg]
    beside = models.Ridge(features=alphas)
    return models.Ensemble({"base": model, "alphas": beside}, horizon=model.horizon, fill=model.fill)


def _has_features(model: ReturnModel) -> bool:
    return isinstance(model, TabularModel) and isinstance(model.features, Mapping)


def _joined(model: Any, alphas: Mapping[str, Formula]) -> dict[str, Any]:
    return {f"your {name}" if name in alphas else name: each for name, each in model.features.items()} | dict(alphas)


def cells_of(model: ReturnModel, panel: Panel, rows: slice) -> Cells:
    """The cells of some rows that a fitted model did not learn from, with its labels and scores."""
    labels = model.labels.arrays(panel, model.learned["fill"], model.horizon)[0]
    return Cells(labels[rows], model.masked_scores(panel, np.arange(len(labels))[rows]))


def daily_gains(model: ReturnModel, alphas: Mapping[str, Formula], panel: Panel, rows: slice) -> pd.DataFrame:
    """What each alpha adds to a fitted model and to the other alphas, on each of these rows."""
    cells = cells_of(model, panel, rows)
    scores = [cells.ranked(score_array(alpha, panel)[rows]) for alpha in alphas.values()]
    with np.errstate(divide="ignore", invalid="ignore"):  # on a date without labels
        gains = partials(Regression(cells.label, [cells.base, *scores], cells.starts).products).by_period
    return pd.DataFrame(gains[:, 1:], panel.dates[rows], list(alphas))


@dataclass(frozen=True, eq=False)
class Base:
    """A model whose errors the search looks into.

    Attributes:
        model: unfitted.
        combiner: what takes its features with the pool's; None for the model itself.
    """

    model: ReturnModel
    combiner: TabularModel | None
    stages: Stages

    @property
    def digest(self) -> str:
        """What tells it from another base: its settings, and the text of the user's functions in it."""
        own = [source_text(each) for each in self.model.input_signals if not isinstance(each, str | Formula)]
        return checksum([model_checksum(self.model), own])[:16]

    @property
    def saw_validation(self) -> bool:
        """Whether any of its signals was chosen on the validation dates, as a library's alphas often were."""
        spans = (span for signal in self.model.input_signals for span in trainings(signal))
        return any(span.reaches(self.stages.validation.dates).any() for span in spans)

    @cached_property
    def _folds(self) -> tuple[np.ndarray, ReturnModel]:
        refuse_inputs_lookahead(self.model.signals_to_check(self.stages.sealed), self.stages.sealed)
        return self.model.out_of_fold(self.stages.scorer.panel, FOLDS)

    def search_cells(self, columns: np.ndarray) -> Cells:
        """Those of the search's dates and these symbols, with scores that are out of fold."""
        labels = self.model.labels.arrays(self.stages.scorer.panel, self.stages.validation.fill, self.model.horizon)[0]
        cells = Cells(labels[:, columns], self._folds[0][:, columns])
        if (dates := int(cells.wanted.any(axis=1).sum())) < FEWEST_SEARCH_DATES // 2:
            raise TooLittleDataError(f"The base scores only {dates} of the search's dates. Load more history.")
        return cells

    @cached_property
    def validation_cells(self) -> Cells:
        """Those of the validation dates, scored by a fit on the search's."""
        return cells_of(self._folds[1], self.stages.sealed, self.stages.validation.rows)

    @cached_property
    def alone(self) -> ReturnModel:
        """Fitted as `joined` is, with no alphas."""
        return self._fitted({})

    def joined(self, alphas: Mapping[str, Formula]) -> ReturnModel:
        """The base and these alphas as one model, fitted on every date before the holdout."""
        return self._fitted(alphas) if alphas else self.alone

    def _fitted(self, alphas: Mapping[str, Formula]) -> ReturnModel:
        model, sealed, search = self.model, self.stages.sealed, self.stages.scorer.panel
        if _has_features(model):
            # Where the base has no scores, the alphas would be weighed as if there were none.
            start = search.dates[np.isfinite(self._folds[0]).any(axis=1).argmax()]
            return replace(self.combiner or model, features=_joined(model, alphas)).fit_unchecked(sealed, start=start)  # type: ignore[call-arg]
        if not alphas:
            return model.fit_unchecked(sealed)
        # The alphas learn what the base leaves on the search's dates, and the validation dates weigh the two.
        labels = replace(model.labels, neutralize=(*model.labels.neutralize, _FIELD))
        learner = replace(self.combiner or as_combiner("ridge", self.stages), labels=labels)
        learner = replace(learner, features={name: str(alpha) for name, alpha in alphas.items()})
        rest = learner.fit_unchecked(search.assign(**{_FIELD: search.frame(self._folds[0])}))
        whole = models.Ensemble({"base": model, "pool": rest}, horizon=model.horizon, fill=model.fill)
        return whole.fit_unchecked(sealed)
