"""The model's settings, and what the experiments ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from quantgen.book.microstructure import Span, as_horizon
from quantgen.errors import InputError, check_choice, check_number
from quantgen.models.domains import TARGET_WEIGHTS, checked_target_weights
from quantgen.models.in_sample import WithholdingModel
from quantgen.models.price_formation.features import Features, named_features
from quantgen.models.price_formation.inputs import Layout
from quantgen.models.price_formation.steps import Dataset, Steps, dataset_of
from quantgen.models.training.options import Training, check_training
from quantgen.models.training.portable import TrainedModel


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Settings(WithholdingModel, TrainedModel, ABC):
    """The fields of `PriceFormation`, which describes them."""

    horizon: Span = "1 move"
    size: bool = False
    every: str | None = None
    features: Features | None = None
    levels: int | None = None
    width: int = 32
    layers: int = 1
    history: int | None = None
    normalize: bool = False
    target: str | None = None
    target_weights: Sequence[float] = TARGET_WEIGHTS
    seed: int = 0
    training: Training = field(default=Training())

    def __post_init__(self) -> None:
        for name in ("width", "layers", *(name for name in ("levels", "history") if getattr(self, name) is not None)):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        check_number("seed", self.seed, at_least=0, at_most=2**63, whole=True)
        for name in ("normalize", "size"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.every is not None:
            check_choice("every", self.every, ("move", "row"))
        object.__setattr__(self, "horizon", as_horizon(self.horizon, "The horizon").name)
        object.__setattr__(self, "features", named_features(self.features))
        object.__setattr__(self, "target_weights", checked_target_weights(self.target, self.target_weights))
        check_training(self.training, self.target)

    def dataset(self, book: pd.DataFrame) -> Dataset:
        """Check a book, and compute the inputs and labels that these settings ask for."""
        horizon = as_horizon(self.horizon, "The horizon")
        each_row = self.every == "row" if self.every else horizon.unit != "move"
        layout = Layout.of(book, self.levels, each_row=each_row)
        return dataset_of(book, layout, horizon, named_features(self.features) or {})

    @abstractmethod
    def fit_steps(self, data: Dataset, train: np.ndarray, validation: np.ndarray) -> Self:
        """A copy that is fitted on the steps of these two masks."""

    @abstractmethod
    def log_odds(self, steps: Steps, wanted: np.ndarray) -> np.ndarray:
        """At the `wanted` steps, as `predict` on the whole book would give them."""
