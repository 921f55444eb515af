"""Hashes of all that decides a fit: the model's settings, their code, and the data."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import Formula
from quantgen.alpha.signals import score_array
from quantgen.core.hashing import digest_of, source_text
from quantgen.data import Panel
from quantgen.data.sectors import changing_labels
from quantgen.errors import InputError
from quantgen.models.codec import Writer
from quantgen.models.model import Model, checksum
from quantgen.models.return_model import ReturnModel


def model_checksum(model: Model) -> str:
    """The SHA-256 that its saved folder states, except that a scikit-learn estimator counts by its parameters alone."""
    return checksum(_Describer().encode(model))


def settings_digest(model: ReturnModel) -> tuple[str, dict[str, Callable]]:
    """The hash of its settings and of their code, and that code by name, with which a saved fit can be loaded."""
    describer = _Describer()
    described = json.dumps(describer.encode(model.unfitted()))
    return digest_of([described, *map(source_text, describer.code.values())]), describer.code | describer.types


def data_digest(model: ReturnModel, past: Panel, start: pd.Timestamp | None) -> str:
    """The hash of what a fit from `start` on would learn from."""
    return digest_of(_evidence(model, past, start))


class _Describer(Writer):
    """Settings as text to hash. An estimator is its parameters, since skops gives other bytes every time."""

    def __init__(self) -> None:
        super().__init__()
        self.types: dict[str, Callable] = {}

    def encode(self, value: Any, key: str | None = None) -> Any:
        try:
            return super().encode(value, key)
        except InputError:  # such as a training callback, which is not saved either
            return source_text(value)

    def portable(self, instance: Any) -> Any:
        return instance

    def encode_estimator(self, estimator: Any) -> Any:
        kind = type(estimator)
        self.types[f"{kind.__module__}.{kind.__name__}"] = kind
        return [
            source_text(kind),
            {name: self._parameter(value) for name, value in estimator.get_params(False).items()},
        ]

    def _parameter(self, value: Any) -> Any:
        if callable(value) and hasattr(value, "__name__"):
            self.types[f"{getattr(value, '__module__', '')}.{value.__name__}"] = value
            return source_text(value)
        return self.encode(value)


def _evidence(model: ReturnModel, past: Panel, start: pd.Timestamp | None) -> Iterator[str | np.ndarray]:
    """All that a fit can read. Symbols with no price yet are left out, so that a new listing changes no old fold."""
    listed = np.isfinite(past.array("close")).any(axis=0)
    yield json.dumps([str(start), str(past.dates.tz), list(past.symbols[listed]), list(map(str, past.references))])
    yield past.dates.as_unit("us").asi8
    yield past.references.to_numpy(float)
    if past.sectors is not None:
        yield past.sectors[listed].to_json()
        yield from changing_labels(past, listed)
    if past.universe is not None:
        yield past.universe.to_numpy()[:, listed]
    for name in sorted(past.fields):
        yield name
        yield past.array(name).compress(listed, axis=1)
    # A function is known by what it returns: its text may be the same while a global that it reads has changed.
    for signal in model.input_signals:
        if not isinstance(signal, str | Formula):
            yield score_array(signal, past).compress(listed, axis=1)
