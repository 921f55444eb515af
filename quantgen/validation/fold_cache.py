"""Fitted folds, kept in memory and on disk under a hash of everything that decides them."""

import json
import math
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen._version import __version__
from quantgen.alpha.formula.engine import Formula
from quantgen.alpha.signals import score_array
from quantgen.core.hashing import digest_of, source_text
from quantgen.core.progress import progress_bar
from quantgen.data import Panel
from quantgen.data.sectors import changing_labels
from quantgen.errors import InputError, warn
from quantgen.models.codec import Writer
from quantgen.models.domains import TooLittleDataError
from quantgen.models.model import MANIFEST, Model, checksum, load
from quantgen.models.return_model import ReturnModel

Learned: TypeAlias = Mapping[str, Any] | TooLittleDataError

_KEPT_IN_MEMORY = 512
_PROGRESS_AFTER = 5.0  # seconds


class Window(NamedTuple):
    """A fit sees a panel's first `bars`, and learns from `start` on. It scores from the last of them to `stop`."""

    bars: int
    start: pd.Timestamp | None
    stop: int | None = None


class Fold(NamedTuple):
    """A fit, and its window's scores if it asks for any."""

    model: ReturnModel
    scores: np.ndarray | None


class StoredFold(NamedTuple):
    """A fit that a cache's folder served or took in."""

    name: str
    model: ReturnModel
    refitted: bool
    revised: bool  # whether it is in force though the data behind it has changed


class FoldCache:
    """Fits a model on a panel at most once. Threads may share it.

    Args:
        in_force: names of stored folds that stand for their date and settings, even if the data has changed since.
        writes: whether new fits are stored.
    """

    def __init__(self, folder: Path | None, *, in_force: Collection[str] = (), writes: bool = True) -> None:
        self._folder, self._in_force, self._writes = folder, in_force, writes
        self.used: deque[StoredFold] = deque(maxlen=_KEPT_IN_MEMORY)
        self._memory: dict[str, ReturnModel] = {}
        self._lock = threading.RLock()

    def fitted(
        self, model: ReturnModel, panel: Panel, windows: Sequence[Window], executor: parallel.Executor = None
    ) -> list[Fold | TooLittleDataError]:
        """A fit for each window, or an earlier result of it, or why there is none. `model` is the same in every call.

        The executor fits, and scores what it has fitted. The folder is read and written here, so workers need not
        share it.
        """
        shelf = None if self._folder is None or parallel.on_cluster() else _Shelf(self._folder, model, self._in_force)
        at_once = model.fits_at_once(math.prod(panel.shape))
        keys, found = _keys(model, panel, windows, at_once)
        stored: dict[Window, StoredFold] = {}
        with self._lock:
            known = {window: self._memory[key] for window, key in keys.items() if key in self._memory}
            for window, key in keys.items():
                if (
                    window not in known
                    and shelf
                    and model.storable
                    and (fold := shelf.find(panel.days[window.bars - 1], key))
                ):
                    known[window], stored[window] = self._remembered(key, fold.model), fold
            missing = [window for window in keys if window not in known]
            executor = executor if missing else None  # a client that has closed since is then no obstacle
            with parallel.mapper(partial(_learned, model, panel), executor, at_once=at_once) as learn:
                for window, (learned, scores) in zip(
                    missing, _with_progress(learn(missing), len(missing)), strict=True
                ):
                    if isinstance(learned, TooLittleDataError):
                        found[window] = learned
                        continue
                    fitted = self._remembered(keys[window], model.with_learned(learned))
                    if scores is None:
                        known[window] = fitted
                    else:
                        fitted.check_fitted()  # as scoring here would, it tells a trace
                        found[window] = Fold(fitted, scores)
                    if shelf:
                        name = shelf.name(panel.days[window.bars - 1], keys[window])
                        stored[window] = StoredFold(name, fitted, refitted=True, revised=False)
                        if self._writes and model.storable:
                            fitted.save(shelf.root / name)
            self.used.extend(stored[window] for window in windows if window in stored)
        scored = parallel.imap(lambda each: Fold(known[each], _scores(known[each], panel, each)), known, at_once)
        found |= zip(known, scored, strict=True)
        return [found[window] for window in windows]

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy has its own lock, and the fits so far without what they have cached.
        memory = {key: model.with_learned(model.learned) for key, model in self._memory.copy().items()}
        return FoldCache, (self._folder,), {"_memory": memory}

    def _remembered(self, key: str, model: ReturnModel) -> ReturnModel:
        self._memory[key] = model
        if len(self._memory) > _KEPT_IN_MEMORY:
            del self._memory[next(iter(self._memory))]
        return model


class _Shelf:
    """One model's folds in a folder, each named by its date, its settings and the `key` of its data."""

    def __init__(self, root: Path, model: ReturnModel, in_force: Collection[str]) -> None:
        self.root, self._in_force, describer = root, in_force, _Describer()
        described = json.dumps(describer.encode(model.unfitted()))
        self._settings = digest_of([described, *map(source_text, describer.code.values())])
        self._code, self._version = describer.code | describer.types, __version__

    def name(self, day: pd.Timestamp, key: str) -> str:
        return f"{day:%Y-%m-%d}-{self._settings[:12]}{digest_of([key, self._settings, self._version])[:20]}"

    def find(self, day: pd.Timestamp, key: str) -> StoredFold | None:
        own = self.name(day, key)
        for name in [*(name for name in self._in_force if name[:-20] == own[:-20]), own]:
            if (self.root / name / MANIFEST).exists():
                try:
                    return StoredFold(
                        name, load(self.root / name, code=self._code), refitted=False, revised=name != own
                    )
                except InputError as error:
                    warn(f"A cached fold is being fitted again. {error}")
        return None


def learned_or_refused(
    model: ReturnModel, data: Panel | Mapping[str, Panel], start: pd.Timestamp | None = None
) -> Learned:
    """What a fit learns, without its settings: the caller's own functions then stay in the model, and not copies."""
    try:
        return model.fit(data, start=start, check=False).learned
    except TooLittleDataError as error:
        return error


def _keys(
    model: ReturnModel, panel: Panel, windows: Sequence[Window], at_once: int
) -> tuple[dict[Window, str], dict[Window, Fold | TooLittleDataError]]:
    """The hash of each window's data, and the errors of those that have none."""

    def key(window: Window) -> str | TooLittleDataError:
        try:
            return digest_of(_evidence(model, panel.cut(slice(window.bars)), window.start))
        except TooLittleDataError as error:  # from a feature that is itself a walk-forward
            return error

    found = dict(zip(windows, parallel.imap(key, windows, at_once), strict=True))
    keys = {window: each for window, each in found.items() if isinstance(each, str)}
    return keys, {window: each for window, each in found.items() if not isinstance(each, str)}


def _learned(model: ReturnModel, panel: Panel, window: Window) -> tuple[Learned, np.ndarray | None]:
    """A worker scores too, since it has the panel, and the caller would otherwise do a fifth of the work alone."""
    learned = learned_or_refused(model, panel.cut(slice(window.bars)), window.start)
    if isinstance(learned, TooLittleDataError) or not parallel.on_cluster():
        return learned, None
    return learned, _scores(model.with_learned(learned), panel, window)


def _scores(model: ReturnModel, panel: Panel, window: Window) -> np.ndarray | None:
    if window.stop is None:
        return None
    return model.masked_scores(panel.cut(slice(window.stop)), np.arange(window.bars - 1, window.stop))


def _with_progress(fits: Iterator[Any], total: int) -> Iterable[Any]:
    is_main = threading.current_thread() is threading.main_thread()
    return progress_bar(fits, desc="Refitting", total=total, delay=_PROGRESS_AFTER, show=is_main)


def model_checksum(model: Model) -> str:
    """The SHA-256 that its saved folder states, except that a scikit-learn estimator counts by its parameters alone."""
    return checksum(_Describer().encode(model))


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
