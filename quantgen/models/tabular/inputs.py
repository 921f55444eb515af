"""The features that a tabular model reads, computed a block of dates at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, compress, takewhile
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import tracing
from quantgen.alpha.features import (
    FeatureSet,
    FormulaFeatures,
    alpha158,
    alpha158_formulas,
    alpha360,
    check_bars,
    counted_bars,
    counts_calendar,
    parsed_set,
)
from quantgen.alpha.formula.engine import Formula, formula_scores
from quantgen.alpha.formula.program import CLOCK_FIELDS, Program, first_row, shared_results
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.signals import (
    READY_MADE,
    BuiltinSignal,
    Signal,
    aligned_scores,
    describe_signal,
    named_signals,
    score_array,
)
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.errors import DataError, InputError, listing
from quantgen.models.feature_library import check_fields, is_default, known_in
from quantgen.models.labels import centred_ranks, scorable
from quantgen.models.tabular import kernels

Features: TypeAlias = Sequence[Signal] | Mapping[str, Signal] | Signal | Callable[[Panel], Mapping[str, Any]]
Outcome = TypeVar("Outcome")
OnBlock: TypeAlias = Callable[[np.ndarray, np.ndarray], Outcome]
"""A function of a block: rows of a panel, and float32 values of those rows x features x symbols."""
Cells: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows, columns, and float32 values of those cells x features."""

_MOST_DEFAULTS, _FEWEST_SHARING = 270, 20
_STRETCH = 256
_CELLS_PER_BLOCK = 1_000_000
SCALINGS = ("rank", "robust")
_SAMPLE = 200_000
_CELLS_IN_FLIGHT = 2**28


def checked_features(features: Features | None) -> Mapping[str, Signal] | Callable | None:
    """The `features` option as None, signals by name, or one function."""
    if isinstance(features, FeatureSet | pd.DataFrame):
        raise InputError(
            "features= takes signals, not values computed beforehand, since the model must compute them again on new "
            f"dates. Pass the function itself, as in features=qg.alpha.alpha360. {READY_MADE}"
        )
    if features is None or (callable(features) and not isinstance(features, Formula)):
        return features
    if not isinstance(features, Iterable) or isinstance(features, str):
        features = [features]
    signals = {str(k): v for k, v in features.items()} if isinstance(features, Mapping) else named_signals(features)
    if not signals:
        raise InputError("features= is empty. Leave it out for the default set, or list some signals.")
    for signal in signals.values():
        if not (isinstance(signal, str) or callable(signal)):
            raise InputError(f"A feature is a formula or a function of the panel, not {type(signal).__name__}.")
    return {name: Formula(signal) if isinstance(signal, str) else signal for name, signal in signals.items()}


class DefaultInputs:
    """Default formulas. Their look-back is known, so memory and work grow only with the dates that are asked for."""

    def __init__(self, formulas: Mapping[str, str], panel: Panel) -> None:
        self.names, self._panel, formulas = tuple(formulas), panel, known_in(formulas, panel)
        # Alpha158 comes first. It needs less history, and no other symbol, so it is faster alone.
        first = {name: formulas[name] for name in takewhile(alpha158_formulas().__contains__, formulas)}
        groups = first, {name: text for name, text in formulas.items() if name not in first}
        self._groups = [(group, parsed_set(tuple(group.values()))) for group in groups if group]
        self.fields = [field for _, program in self._groups for field in program.fields]

    def map(self, function: OnBlock[Outcome], rows: np.ndarray) -> Iterator[Outcome]:
        """`function` of each block of `rows`, in order and on threads."""
        # Stretches are counted from the first bar, so that rounding never depends on which rows are wanted.
        stretches = np.split(rows, np.flatnonzero(np.diff(rows // _STRETCH)) + 1) if len(rows) else []
        fitting = _CELLS_IN_FLIGHT // (2 * _STRETCH * len(self.names) * self._panel.shape[1])
        if fitting < 2:  # the threads then share each stretch
            return chain.from_iterable(self._map_stretch(function, wanted) for wanted in stretches)
        at_once = min(fitting, parallel.NUMPY_AT_ONCE)
        return chain.from_iterable(parallel.imap(lambda each: [*self._map_stretch(function, each)], stretches, at_once))

    def _map_stretch(self, function: OnBlock[Outcome], wanted: np.ndarray) -> Iterator[Outcome]:
        sets = []
        for formulas, program in self._groups:
            first = self._history_from(program, wanted[0] // _STRETCH * _STRETCH)
            sets.append(
                FormulaFeatures(formulas, self._panel.cut(slice(first, wanted[-1] + 1)), skip=wanted[0] - first)
            )

        def values(rows: np.ndarray) -> np.ndarray:
            out = np.empty((len(rows), len(self.names), self._panel.shape[1]), np.float32)
            for each, part in zip(
                sets, np.split(out, np.cumsum([len(each) for each in sets[:-1]], dtype=int), axis=1), strict=True
            ):
                each.copy_into(part, rows - wanted[0])
            return out

        return _map_blocks(function, values, wanted, len(self.names) * self._panel.shape[1])

    def _history_from(self, program: Program, start: int) -> int:
        """The first row that the stretch from `start` reads. A symbol's own bars may reach far back over a gap."""
        if (bars := counted_bars(self._panel)) is None:
            return first_row(program, start, lambda row, window: max(0, row - window))
        return first_row(program, start, cache(partial(bars.before, stop=min(start + _STRETCH, len(bars.close)))))


class OwnInputs:
    """The user's signals, or the features that one function returns by name."""

    def __init__(self, features: Mapping[str, Signal] | Callable, panel: Panel) -> None:
        self._panel = panel
        self._source: FeatureSet | list[np.ndarray]
        with tracing.nested():
            returned = features if isinstance(features, Mapping) else features(panel)
        if isinstance(features, Mapping):
            self._source = [_narrow(_feature_values(name, signal, panel)) for name, signal in features.items()]
        elif isinstance(returned, FeatureSet) and returned.panel is panel:
            self._source = returned
        else:
            returned = returned if isinstance(returned, Mapping) else {describe_signal(features): returned}
            self._source = [_narrow(aligned_scores(values, panel, str(name))) for name, values in returned.items()]
        self.names = tuple(map(str, returned))
        if not self.names:
            raise InputError("The function given as features= returned no features.")

    def map(self, function: OnBlock[Outcome], rows: np.ndarray) -> Iterator[Outcome]:
        """`function` of each block of `rows`, in order and on threads."""
        return _map_blocks(function, self.values, rows, len(self.names) * self._panel.shape[1])

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Rows x features x symbols."""
        if isinstance(self._source, FeatureSet):
            return self._source.block(rows).transpose(0, 2, 1)
        return np.stack([values[rows] for values in self._source], axis=1)


class ExtendedInputs:
    """Default formulas, which are computed together and a stretch at a time, and after them the user's signals."""

    def __init__(self, defaults: DefaultInputs, own: OwnInputs) -> None:
        self.names, self._defaults, self._own = defaults.names + own.names, defaults, own

    def map(self, function: OnBlock[Outcome], rows: np.ndarray) -> Iterator[Outcome]:
        """`function` of each block of `rows`, in order and on threads."""

        def extended(part: np.ndarray, values: np.ndarray) -> Outcome:
            return function(part, np.concatenate([values, self._own.values(part)], axis=1))

        return self._defaults.map(extended, rows)


Inputs: TypeAlias = DefaultInputs | OwnInputs | ExtendedInputs


def read_inputs(features: Any, defaults: Mapping[str, str] | None, panel: Panel) -> Inputs:
    """The default formulas that a fit chose, if it did, or else the user's features."""
    if defaults is not None:
        chosen = DefaultInputs(defaults, panel)
        check_fields(chosen.fields, panel)
        return chosen
    if features is alpha158:
        check_bars(panel, "Alpha158")
        return DefaultInputs(alpha158_formulas(), panel)
    given = features.items() if isinstance(features, Mapping) else ()
    leading = takewhile(lambda pair: isinstance(pair[1], Formula) and is_default(pair[0], str(pair[1]), panel), given)
    if len(formulas := {name: str(formula) for name, formula in leading}) < _FEWEST_SHARING:
        return OwnInputs(features, panel)
    together, rest = DefaultInputs(formulas, panel), {name: each for name, each in given if name not in formulas}
    return ExtendedInputs(together, OwnInputs(rest, panel)) if rest else together


def check_names(found: Sequence[str], expected: Sequence[str]) -> None:
    """Refuse features other than those that a model was fitted on."""
    if tuple(found) == tuple(expected):
        return
    missing, new = [name for name in expected if name not in found], [name for name in found if name not in expected]
    faults = [f"{fault}: {listing(names)}" for fault, names in [("missing", missing), ("new", new)] if names]
    raise DataError(
        f"The features have changed ({'; '.join(faults) or 'their order differs'}). The model needs these "
        f"{len(expected)}, in this order: {listing(expected)}. Restore them, or fit it again."
    )


def signals_within(features: Mapping[str, Signal] | Callable | None) -> tuple[Signal, ...]:
    """Signals that change whenever the user's features do."""
    if features is None or features is alpha158 or features is alpha360:
        return ()
    if isinstance(features, Mapping):
        return tuple(features.values())
    return (features,) if isinstance(features, BuiltinSignal) else (_Digest(features),)


def formula_count(features: Features | None) -> int | None:
    """The most features that there can be, or None if any is neither a formula nor the library's own."""
    if isinstance(features, Mapping):
        return len(features) if all(isinstance(signal, Formula) for signal in features.values()) else None
    if features is None:
        return _MOST_DEFAULTS
    return 158 if features is alpha158 else 360 if features is alpha360 else None


def shared_features(features: Features | None, panels: Iterable[Panel]) -> tuple[str, ...]:
    """The names of the formulas that are the same for all of a date's symbols, and so have no ranks."""
    given = features.items() if isinstance(features, Mapping) else ()
    texts = {name: str(each) for name, each in given if isinstance(each, str | Formula)}
    references = {str(name) for panel in panels for name in (*panel.references, *CLOCK_FIELDS) if name not in panel}
    return tuple(compress(texts, shared_results(parsed_set(tuple(texts.values())), references))) if texts else ()


class _Digest:
    """One number for each cell that depends on all of a function's features, so that one check covers them all."""

    def __init__(self, function: Callable) -> None:
        self.__wrapped__, self.__name__ = function, describe_signal(function)

    def __call__(self, panel: Panel) -> np.ndarray:
        inputs = OwnInputs(self.__wrapped__, panel)
        weights = np.sqrt(np.arange(2, len(inputs.names) + 2))

        def digest(_: np.ndarray, values: np.ndarray) -> np.ndarray:
            # Ranks show a change in a feature of any scale, and the values show one that keeps the order.
            terms = np.arcsinh(values, dtype=np.float64) + centred_ranks(values)
            sums = np.einsum("tks,k->ts", np.nan_to_num(terms, nan=np.pi), weights)
            return np.where(np.isnan(values).all(axis=1), np.nan, sums)

        return np.concatenate([*inputs.map(digest, np.arange(len(panel.dates)))])


def _feature_values(name: str, signal: Signal, panel: Panel) -> np.ndarray:
    """A default feature counts the same bars among the user's own as it does in the default set."""
    if isinstance(signal, Formula) and counts_calendar(panel) and is_default(name, str(signal), panel):
        return formula_scores(signal, panel, calendar=True)
    return score_array(signal, panel)


def _map_blocks(
    function: OnBlock[Outcome], values: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, per_row: int
) -> Iterator[Outcome]:
    height = max(1, _CELLS_PER_BLOCK // per_row)
    parts = (rows[first : first + height] for first in range(0, len(rows), height))
    return parallel.imap(lambda part: function(part, values(part)), parts)


def _narrow(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan).astype(np.float32)


def cell_features(inputs: Inputs, panel: Panel, rows: np.ndarray, ranked: np.ndarray) -> Iterator[Cells]:
    """The `block_cells` of these rows, in order."""
    return inputs.map(partial(block_cells, present=scorable(panel), ranked=ranked), rows)


def block_cells(
    rows: np.ndarray, values: np.ndarray, present: np.ndarray, ranked: np.ndarray, labels: np.ndarray | None = None
) -> Cells:
    """A block's cells that are `present` and have any feature, and a label if there are `labels`.

    The features that are `ranked` are so among all symbols that are present, whether or not they get a label.
    """
    members = np.flatnonzero(present[rows].any(axis=0))
    wide = np.empty((len(rows), len(ranked), len(members)))
    known = np.zeros((len(rows), len(members)), bool)
    kernels.widen(wide, known, readonly(values), members, readonly(present[rows][:, members]))
    dates, columns = np.nonzero(known if labels is None else known & ~np.isnan(labels[rows][:, members]))
    features, narrow = np.empty((len(dates), len(ranked)), np.float32), np.empty(wide.shape, np.float32)
    if len(dates):
        ranks = doubled_ranks(wide.reshape(-1, len(members))) if ranked.any() else np.empty(wide.shape, np.int32)
        kernels.centre(narrow, wide, ranks.reshape(wide.shape), ranked)
        kernels.by_cell(features, narrow, readonly(dates), readonly(columns))
    return rows[dates], members[columns], features


def ranked_features(names: Sequence[str], scaling: str, shared: Sequence[str]) -> np.ndarray:
    """True for each feature that becomes its rank. The others are scaled by `robust_scaler`."""
    return np.array([scaling == "rank" and name not in shared for name in names])


def sampled(count: int) -> slice:
    """Of so many rows, enough to find each feature's quantiles."""
    return slice(None, None, count // _SAMPLE + 1)


def robust_scaler(features: np.ndarray, ranked: np.ndarray) -> np.ndarray | None:
    """Each unranked feature's median and spread, as two rows. The spread equals the deviation for normal values."""
    if ranked.all():
        return None
    scaler = np.repeat([[0.0], [1.0]], features.shape[1], axis=1)
    for position in np.flatnonzero(~ranked):
        column = features[:, position]
        if len(values := column[~np.isnan(column)].astype(np.float64)):
            centre = np.median(values)
            # A flag that is mostly 0 has no median deviation.
            scaler[:, position] = centre, 1.4826 * np.median(np.abs(values - centre)) or values.std() or 1.0
    return scaler.astype(np.float32)


def finish(features: np.ndarray, scaler: np.ndarray | None) -> np.ndarray:
    """Apply the scaler, if any, and give each gap the typical value 0. Works in place."""
    if scaler is None:
        np.copyto(features, 0, where=np.isnan(features))
    else:
        kernels.scale(features, readonly(scaler[0]), readonly(scaler[1]))
    return features
