"""Fitted folds, kept in memory and on disk under a hash of everything that decides them."""

import math
import threading
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen._version import __version__
from quantgen.core.hashing import digest_of
from quantgen.core.progress import progress_bar
from quantgen.data import Panel
from quantgen.errors import InputError, warn
from quantgen.models.domains import TooLittleDataError
from quantgen.models.model import MANIFEST, load
from quantgen.models.return_model import ReturnModel
from quantgen.validation.fingerprints import data_digest, settings_digest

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
        with self._lock:
            known = {window: self._memory[key] for window, key in keys.items() if key in self._memory}
            sought = {window: key for window, key in keys.items() if window not in known}
            stored = shelf.find_all(panel, sought) if shelf and model.storable else {}
            known |= {window: self._remembered(keys[window], fold.model) for window, fold in stored.items()}
            missing = [window for window in keys if window not in known]
            for window, learned, scores in _fits(model, panel, missing, executor, at_once):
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
                    stored[window] = shelf.take(panel.days[window.bars - 1], keys[window], fitted, self._writes)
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
        self._root, self._in_force, self._version = root, in_force, __version__
        self._settings, self._code = settings_digest(model)

    def find_all(self, panel: Panel, keys: Mapping[Window, str]) -> dict[Window, StoredFold]:
        folds = {window: self._find(panel.days[window.bars - 1], key) for window, key in keys.items()}
        return {window: fold for window, fold in folds.items() if fold}

    def take(self, day: pd.Timestamp, key: str, fitted: ReturnModel, writes: bool) -> StoredFold:
        name = self._name(day, key)
        if writes and fitted.storable:
            fitted.save(self._root / name)
        return StoredFold(name, fitted, refitted=True, revised=False)

    def _name(self, day: pd.Timestamp, key: str) -> str:
        return f"{day:%Y-%m-%d}-{self._settings[:12]}{digest_of([key, self._settings, self._version])[:20]}"

    def _find(self, day: pd.Timestamp, key: str) -> StoredFold | None:
        own = self._name(day, key)
        for name in [*(name for name in self._in_force if name[:-20] == own[:-20]), own]:
            if (self._root / name / MANIFEST).exists():
                try:
                    fitted = load(self._root / name, code=self._code)
                    return StoredFold(name, fitted, refitted=False, revised=name != own)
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
            return data_digest(model, panel.cut(slice(window.bars)), window.start)
        except TooLittleDataError as error:  # from a feature that is itself a walk-forward
            return error

    found = dict(zip(windows, parallel.imap(key, windows, at_once), strict=True))
    keys = {window: each for window, each in found.items() if isinstance(each, str)}
    return keys, {window: each for window, each in found.items() if not isinstance(each, str)}


def _fits(
    model: ReturnModel, panel: Panel, windows: Sequence[Window], executor: parallel.Executor, at_once: int
) -> Iterator[tuple[Window, Learned, np.ndarray | None]]:
    if not windows:  # a client that has closed since is then no obstacle
        return
    hashed, is_main = max(window.bars for window in windows), threading.current_thread() is threading.main_thread()
    with parallel.mapper(partial(_learned, model, panel, hashed), executor, at_once=at_once) as learn:
        fits = progress_bar(learn(windows), desc="Refitting", total=len(windows), delay=_PROGRESS_AFTER, show=is_main)
        for window, (learned, scores) in zip(windows, fits, strict=True):
            yield window, learned, scores


def _learned(model: ReturnModel, panel: Panel, hashed: int, window: Window) -> tuple[Learned, np.ndarray | None]:
    """A worker scores too, since it has the panel, and the caller would otherwise do a fifth of the work alone.

    It stops at the bars that the caller has `hashed`. Past them, a feature may fit folds that belong in its own cache.
    """
    learned = learned_or_refused(model, panel.cut(slice(window.bars)), window.start)
    if isinstance(learned, TooLittleDataError) or not parallel.on_cluster() or (window.stop or 0) > hashed:
        return learned, None
    return learned, _scores(model.with_learned(learned), panel, window)


def _scores(model: ReturnModel, panel: Panel, window: Window) -> np.ndarray | None:
    if window.stop is None:
        return None
    return model.masked_scores(panel.cut(slice(window.stop)), np.arange(window.bars - 1, window.stop))
