"""Any object with a `fit` method as a model of returns."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.signals import Signal, describe_signal, score_array
from quantgen.data import Panel
from quantgen.errors import InputError
from quantgen.models.codec import is_estimator
from quantgen.models.domains import Domain
from quantgen.models.return_model import ReturnModel


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Custom(ReturnModel):
    """A user's object whose `fit` takes a panel. Each fit is made on a deep copy of it.

    `fit` returns a signal, or an object with `predict(panel)`. If it returns None, the copy itself must be one.
    """

    learner: Any = field(kw_only=False)

    @property
    def storable(self) -> bool:
        return False

    def summary(self) -> pd.Series:
        """The dates that it was fitted on."""
        return pd.Series({"trained_from": self.trained_from, "trained_until": self.trained_until}, name=repr(self))

    def learn(self, domains: list[Domain]) -> Mapping[str, Any]:
        return self._learned_on(domains, domains[0].train)

    def retrain(self, domains: list[Domain], learned: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.learn_all(domains)

    def learn_all(self, domains: list[Domain]) -> Mapping[str, Any]:
        return self._learned_on(domains, domains[0].rows)

    def score_rows(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        return score_array(self.learned["signal"], panel)[rows]

    def signals_to_check(self, panel: Panel) -> tuple[Signal, ...]:
        return (self.learned["signal"] if self.fitted else self._signal(panel),)

    def _learned_on(self, domains: list[Domain], rows: np.ndarray) -> dict[str, Any]:
        domain = domains[0]
        if len(domains) > 1 or not domain.whole:
            raise InputError(
                f"{self!r} is fitted on one panel of consecutive dates, so it cannot learn from several domains or "
                "around a gap. Subclass ReturnModel for that."
            )
        return {"signal": self._signal(domain.panel.cut(slice(rows[0], rows[-1] + domain.reach + 1)))}

    def _signal(self, panel: Panel) -> Signal:
        learner = copy.deepcopy(self.learner)
        fitted = learner if (returned := learner.fit(panel)) is None else returned
        signal = getattr(fitted, "predict", fitted)
        if not (isinstance(signal, str) or callable(signal)):
            raise InputError(
                f"{self!r}.fit(panel) must return a signal, or an object with predict(panel), not a "
                f"{type(fitted).__name__}."
            )
        return signal

    def __repr__(self) -> str:
        return describe_signal(self.learner)


def as_model(given: object, user: str) -> ReturnModel:
    """A return model, or another object with `fit` wrapped as one. `user` names the function that needs it."""
    if isinstance(given, ReturnModel):
        return given
    if isinstance(given, type) and hasattr(given, "fit"):
        raise InputError(f"{user} takes a model, not its class: write {given.__name__}().")
    if not callable(fit := getattr(given, "fit", None)):
        raise InputError(
            f"{user} takes a model to fit, such as qg.models.Ridge(), or any object with fit(panel), not "
            f"{type(given).__name__}. A formula needs no fitting: qg.evaluate scores it."
        )
    parameters = inspect.signature(fit).parameters
    if is_estimator(given) and list(parameters)[:1] == ["X"]:
        from quantgen.models.tabular import Sklearn

        return Sklearn(given)
    try:
        inspect.signature(fit).bind("panel")
    except TypeError:
        raise InputError(
            f"{user} calls {type(given).__name__}.fit with a panel alone, and it takes ({', '.join(parameters)}). "
            "For fit(X, y), subclass scikit-learn's BaseEstimator."
        ) from None
    return Custom(copy.deepcopy(given))
