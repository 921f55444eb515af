"""What every model of the project is, and its one file format.

A model is a frozen dataclass: its fields are its settings, and what `fit` learned is a tree of plain values, arrays
and bytes. It is saved as a folder. model.json holds both trees, and refers to arrays and bytes by checksum; each of
those is a file named after its checksum. model.json is replaced last, so a reader finds the old model or the new one.
"""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self, cast

import pandas as pd

from quantgen import storage
from quantgen.alpha import tracing
from quantgen.alpha.signals import describe_signal
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.data.panel import Panel
from quantgen.errors import DataError, InputError, MissingExtraError, listing
from quantgen.models.codec import PART_NAME, MissingCodeError, Reader, Writer, settings
from quantgen.models.migrations import migrated

MANIFEST = "model.json"
_KIND, _VERSION = "quantgen model", 3


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(Result):
    """Settings, and after `fit` what was learned. Subclasses are declared with the same dataclass options.

    Settings and learned values may be None, numbers, text, timestamps, arrays, bytes, formulas, classes listed in
    `codec.CLASSES`, scikit-learn estimators, and tuples and dicts of these; lists come back as tuples. Any
    other callable is saved by name. A subclass's `fit` returns `with_learned(...)`, and its other methods read
    `learned`.
    """

    _learned: Mapping[str, Any] | None = field(default=None, init=False)

    @property
    def fitted(self) -> bool:
        """Whether this came from `fit` or `load`."""
        return self._learned is not None

    @property
    def storable(self) -> bool:
        """Whether all that it learns can be saved."""
        return True

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to the folder `path`, replacing any model there. `qg.models.load` reads it."""
        self.check_fitted()
        folder, writer = storage.as_path(path, "A model's folder"), Writer()
        body = writer.encode(self)
        if folder.is_file():
            raise InputError(f"A model is saved as a folder, and {folder} is a file.")
        storage.refuse_other_kind(folder / MANIFEST, _KIND)
        with storage.lock(folder / ".lock"):
            for name, content in writer.parts.items():
                with storage.atomic_path(folder / name) as temporary:
                    temporary.write_bytes(content)
            storage.write_versioned(folder / MANIFEST, _KIND, _VERSION, {"sha256": checksum(body), "model": body})
            for old in folder.iterdir():
                if PART_NAME.fullmatch(old.name) and old.name not in writer.parts:
                    old.unlink()

    @property
    def learned(self) -> Mapping[str, Any]:
        """What was learned."""
        self.check_fitted()
        return self._learned or {}

    def unfitted(self) -> Self:
        """A copy with only the settings."""
        return dataclasses.replace(self)

    def with_learned(self, learned: Mapping[str, Any]) -> Self:
        """A fitted copy. Cached properties start afresh."""
        model = self.unfitted()
        object.__setattr__(model, "_learned", dict(learned))
        return model

    def check_fitted(self) -> None:
        """Refuse a model that is not fitted, and tell a trace of one that is."""
        if self._learned is None:
            raise InputError(f"{self!r} is not fitted. fit() returns a new, fitted model: model = model.fit(...).")
        tracing.record(self, "models")

    def __repr__(self) -> str:
        defaults = {each.name: each.default for each in dataclasses.fields(self)}
        changed = [
            f"{name}={brief(value)}" for name, value in settings(self).items() if brief(defaults[name]) != brief(value)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def view(self) -> View:
        """In a notebook: every setting, or once it is fitted its summary."""
        if not self.fitted:
            shown = pd.DataFrame({"setting": {name: brief(value) for name, value in settings(self).items()}})
            return View(type(self).__name__, shown, (), "Not fitted: fit() returns a new, fitted model.")
        verdict = "Fitted, and not yet tested. Validation figures are flattered by the choices made on them."
        return View(repr(self), labelled(cast(Any, self).summary()), (), verdict, getattr(self, "plot", None))


def load(path: str | PathLike[str], *, code: Iterable[Callable] | Mapping[str, Callable] = ()) -> Any:
    """Read a model that `save` wrote. Nothing in the folder is executed.

    Args:
        code: your own functions or classes that the model uses, which are saved only by name: a list of them, or a
            dict from the saved name to each.

    Raises:
        DataError: the folder is damaged, or is not a model.
    """
    folder = storage.as_path(path, "A model's folder")
    if folder.name == MANIFEST and folder.is_file():
        folder = folder.parent
    if not (folder / MANIFEST).is_file():
        raise DataError(f"{folder} is not a saved model: it has no {MANIFEST}.")
    manifest = storage.read_versioned(folder / MANIFEST, _KIND, _VERSION)
    if manifest.get("sha256") != checksum(manifest.get("model")):
        raise DataError(f"{folder / MANIFEST} is damaged or was edited: its checksum does not match.")
    given = code if isinstance(code, Mapping) else {describe_signal(each): each for each in _several(code)}
    try:
        model = Reader(folder, given).decode(migrated(manifest["model"], manifest["version"]))
    except DataError:
        if storage.read_versioned(folder / MANIFEST, _KIND, _VERSION) != manifest:
            return load(folder, code=given)  # another process replaced the model while it was being read
        raise
    except (MissingCodeError, MissingExtraError):
        raise
    except (ValueError, TypeError, KeyError, AttributeError, EOFError, RecursionError) as error:
        raise DataError(f"{folder} is damaged: {error}") from error
    if not (isinstance(model, Model) and model.fitted):
        raise DataError(f"{folder} does not hold a fitted model.")
    return model


def checksum(tree: object) -> str:
    """SHA-256 of a JSON value. Order counts, as it does in a dict of features."""
    return hashlib.sha256(json.dumps(tree).encode()).hexdigest()


def _several(code: Any) -> Iterable[Callable]:
    items = list(code) if isinstance(code, Iterable) and not callable(code) else [code]
    if not all(map(callable, items)):
        raise InputError(f"code= takes your functions or classes themselves, not {code!r}.")
    return items


def brief(value: object) -> str:
    """A setting on one short line, without memory addresses."""
    if isinstance(value, Panel | pd.DataFrame):
        return "{} of {:,} x {:,}".format(type(value).__name__, *value.shape)
    if isinstance(value, Mapping | tuple | list) and (len(value) > 4 or any(map(_is_bulky, _values(value)))):
        return f"[{listing((brief(item) for item in value), 3)}]"
    text = " ".join(repr(value).split())
    return describe_signal(value) if callable(value) and " at 0x" in text else text


def _is_bulky(value: object) -> bool:
    return callable(value) or isinstance(value, Panel | pd.DataFrame)


def _values(collection: Mapping | tuple | list) -> Iterable:
    return collection.values() if isinstance(collection, Mapping) else collection
