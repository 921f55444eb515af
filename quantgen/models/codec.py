"""A model's settings and learned values as JSON, and back. Arrays and bytes are set aside, named by their checksums.

Reading runs no stored code: classes come from the table below, arrays are read without pickle, and skops rebuilds only
the types that it trusts or that the caller hands over.
"""

import dataclasses
import hashlib
import importlib
import io
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.features import alpha158, alpha360
from quantgen.alpha.formula.chosen import read_formula
from quantgen.alpha.formula.engine import Formula
from quantgen.alpha.signals import describe_signal
from quantgen.errors import DataError, InputError, listing

# Every class that a saved model may name, and the module that exports it.
CLASSES = {
    "Ensemble": "quantgen.models.ensemble",
    "Forecaster": "quantgen.models.forecasting",
    "Labels": "quantgen.models.labels",
    "MTMD": "quantgen.models.mtmd",
    "Network": "quantgen.models.neural",
    "PriceFormation": "quantgen.models.price_formation",
    "Ridge": "quantgen.models.tabular",
    "RiskRanker": "quantgen.models.risk_ranker",
    "Search": "quantgen.models.search",
    "Sklearn": "quantgen.models.tabular",
    "Training": "quantgen.models.training",
    "TransferNetwork": "quantgen.models.transfer_network",
    "TransferPortfolio": "quantgen.models.transfer",
    "XGBoost": "quantgen.models.tabular",
}
_FEATURE_SETS = {"alpha158": alpha158, "alpha360": alpha360}
# Plain data that skops leaves to the caller, because compiled code follows a tree's indexes without checking them.
_FITTED_TYPES = ("sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor")
PART_NAME = re.compile(r"[0-9a-f]{64}\.(npy|bin)")


def settings(instance: Any) -> dict[str, Any]:
    """The arguments that would make a dataclass again."""
    return {each.name: getattr(instance, each.name) for each in dataclasses.fields(instance) if each.init}


def is_estimator(value: object) -> bool:
    """Whether this is an instance that follows scikit-learn's interface."""
    return not isinstance(value, type) and hasattr(value, "get_params") and hasattr(value, "fit")


class MissingCodeError(InputError):
    """A saved model uses a function that `load` was not given."""


class Writer:
    """Turns a value into JSON, setting aside its arrays and bytes (`parts`) and the user's callables (`code`)."""

    def __init__(self) -> None:
        self.parts: dict[str, bytes] = {}
        self.code: dict[str, Callable] = {}

    def encode(self, value: Any, key: str | None = None) -> Any:
        """`key` names a lambda that is a value in a dict."""
        match value.item() if isinstance(value, np.generic) else value:
            case float(number):
                return number if math.isfinite(number) else {"float": repr(number)}
            case (None | int() | str()) as plain:
                return plain
            case tuple() | list():
                return [self.encode(item) for item in value]
            case Mapping():
                return {"dict": [[self.encode(name), self.encode(item, str(name))] for name, item in value.items()]}
            case pd.Timestamp():
                return {"time": [value.isoformat(), value.tz and str(value.tz)]}
            case Formula():
                return {"formula": str(value)}
            case Path():
                return str(value)
            case bytes():
                return self._part(value, "bin")
            case np.ndarray():
                buffer = io.BytesIO()
                np.save(buffer, value, allow_pickle=False)
                return self._part(buffer.getvalue(), "npy")
        kind = type(value)
        if kind.__name__ in CLASSES and kind.__module__.startswith(CLASSES[kind.__name__]):
            return self._instance(self.portable(value))
        if not getattr(value, "storable", True):
            raise InputError(
                f"What {value!r} learns is your own object, which cannot be saved without pickle. Make it a "
                "scikit-learn regressor or an nn.Module, or fit it again where it is needed."
            )
        if is_estimator(value):
            return self.encode_estimator(value)
        if any(value is function for function in _FEATURE_SETS.values()):
            return {"feature_set": value.__name__}
        if callable(value):
            return self._named(value, key)
        raise InputError(f"A value of type {kind.__name__} cannot be saved in a model: only plain values and arrays.")

    def portable(self, instance: Any) -> Any:
        """The instance without the settings that mean nothing on another machine."""
        return instance.portable() if hasattr(instance, "portable") else instance

    def _instance(self, value: Any) -> dict[str, Any]:
        body = {"class": type(value).__name__, "settings": {k: self.encode(v) for k, v in settings(value).items()}}
        if getattr(value, "fitted", False):
            body["learned"] = {name: self.encode(item) for name, item in value.learned.items()}
        return body

    def encode_estimator(self, estimator: Any) -> Any:
        """A scikit-learn estimator, as a part that skops wrote."""
        import skops.io

        return {"estimator": self._part(skops.io.dumps(estimator), "bin")}

    def _named(self, function: Callable, key: str | None) -> dict[str, str]:
        name = describe_signal(function)
        if key is not None and (name == "lambda" or self.code.get(name, function) is not function):
            name = key
        if self.code.setdefault(name, function) is not function:
            raise InputError(f"Two of the model's functions are called {name!r}. Name them by passing a dict.")
        return {"code": name}

    def _part(self, content: bytes, suffix: str) -> dict[str, str]:
        name = f"{hashlib.sha256(content).hexdigest()}.{suffix}"
        self.parts[name] = content
        return {"file": name}


@dataclass(frozen=True)
class Reader:
    """Undoes `Writer`, with the parts in `folder` and the user's callables by name."""

    folder: Path
    code: Mapping[str, Callable]

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(self.decode(item) for item in value)
            case {"float": text}:
                return float(text)
            case {"dict": pairs}:
                return {self.decode(name): self.decode(item) for name, item in pairs}
            case {"time": [text, zone]}:
                return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
            case {"formula": text}:
                return read_formula(text)
            case {"file": name}:
                return self._part(name)
            case {"code": name}:
                return self._function(name)
            case {"feature_set": name}:
                return _FEATURE_SETS[name]
            case {"estimator": part}:
                return self._estimator(self.decode(part))
            case {"class": name}:
                return self._instance(name, value)
            case dict():
                raise ValueError(f"it holds an unknown kind of value, {listing(value)}.")
        return value

    def _instance(self, name: str, body: dict[str, Any]) -> Any:
        if name not in CLASSES:
            raise DataError(f"{self.folder} holds a {name!r}, which this quantgen does not have. Upgrade it.")
        kind = getattr(importlib.import_module(CLASSES[name]), name)
        if unknown := sorted(body["settings"].keys() - {each.name for each in dataclasses.fields(kind)}):
            raise DataError(
                f"The {name} in {self.folder} has the setting {listing(unknown)}, which this quantgen does not have. "
                "Upgrade it."
            )
        instance = kind(**{key: self.decode(item) for key, item in body["settings"].items()})
        if "learned" not in body:
            return instance
        return instance.with_learned({key: self.decode(item) for key, item in body["learned"].items()})

    def _estimator(self, content: bytes) -> Any:
        import skops.io

        named = [each for each in self.code.values() if hasattr(each, "__name__")]
        trusted = {*_FITTED_TYPES, *(f"{getattr(each, '__module__', '')}.{each.__name__}" for each in named)}
        needed = skops.io.get_untrusted_types(data=content)
        if lacking := [name for name in needed if name not in trusted]:
            raise MissingCodeError(
                f"The estimator in {self.folder} uses {listing(lacking, 20)}. If you trust them, import them and hand "
                "them over: qg.models.load(path, code=[...])."
            )
        return skops.io.loads(content, trusted=needed)

    def _function(self, name: str) -> Callable:
        if name not in self.code:
            raise MissingCodeError(
                f"The model in {self.folder} uses your own {name!r}, which is saved only by name. "
                f"Hand it back: qg.models.load(path, code={{{name!r}: ...}})."
            )
        return self.code[name]

    def _part(self, name: str) -> np.ndarray | bytes:
        if not PART_NAME.fullmatch(name):
            raise ValueError(f"it refers to {name!r}, which is not one of its files.")
        try:
            content = (self.folder / name).read_bytes()
        except OSError as error:
            raise DataError(f"{self.folder} is damaged: cannot read {name}: {error.strerror}.") from error
        if not name.startswith(hashlib.sha256(content).hexdigest()):
            raise DataError(f"{self.folder} is damaged: {name} does not match its checksum.")
        return np.load(io.BytesIO(content), allow_pickle=False) if name.endswith(".npy") else content
