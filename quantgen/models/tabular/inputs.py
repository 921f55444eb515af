"""The features that a tabular model reads, computed a block of dates at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress, takewhile
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.features import (
    FeatureSet,
    FormulaFeatures,
    alpha158,
    alpha158_formulas,
    alpha360,
    counted_bars,
    counts_calendar,
)
from quantgen.alpha.formula.engine import Formula, formula_scores
from quantgen.alpha.formula.parser import parse
from quantgen.alpha.formula.program import CLOCK_FIELDS, Program, first_row, shared_results
from quantgen.alpha.signals import (
    READY_MADE,
    BuiltinSignal,
    Signal,
    aligned_scores,
    describe_signal,
    named_signals,
    score_array,
)
from quantgen.data import Panel
from quantgen.errors import DataError, InputError, listing
from quantgen.models.domains import Domain, TooLittleDataError
from quantgen.models.feature_library import check_fields, is_default, known_in
from quantgen.models.labels import centred_ranks, scorable

Features: TypeAlias = Sequence[Signal] | Mapping[str, Signal] | Signal | Callable[[Panel], Mapping[str, Any]]
Block: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Rows of a panel, and float32 values of those rows x features x symbols."""

_MOST_DEFAULTS, _FEWEST_SHARING = 270, 20
_STRETCH = 256
_CELLS_PER_BLOCK = 1_000_000
SCALINGS = ("rank", "robust")
_SCALER_SAMPLE = 200_000
_CLIP = 3.0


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
        self._groups = [(group, parse(group.values())) for group in groups if group]
        check_fields([field for _, program in self._groups for field in program.fields], panel)

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        """The features of `rows`, in order."""
        # Stretches are counted from the first bar, so that rounding never depends on which rows are wanted.
        for wanted in np.split(rows, np.flatnonzero(np.diff(rows // _STRETCH)) + 1) if len(rows) else ():
            sets = []
            for formulas, program in self._groups:
                first = self._history_from(program, wanted[0] // _STRETCH * _STRETCH)
                bars = self._panel.cut(slice(first, wanted[-1] + 1))
                sets.append(FormulaFeatures(formulas, bars, skip=wanted[0] - first))
            for part in _parts(wanted, len(self.names), self._panel):
                yield part, np.concatenate([each.block(part - wanted[0]).transpose(0, 2, 1) for each in sets], axis=1)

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

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        """The features of `rows`, in order."""
        for part in _parts(rows, len(self.names), self._panel):
            yield part, self.values(part)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Rows x features x symbols."""
        if isinstance(self._source, FeatureSet):
            return self._source.block(rows).transpose(0, 2, 1)
        return np.stack([values[rows] for values in self._source], axis=1)


class ExtendedInputs:
    """Default formulas, which are computed together and a stretch at a time, and after them the user's signals."""

    def __init__(self, defaults: DefaultInputs, own: OwnInputs) -> None:
        self.names, self._defaults, self._own = defaults.names + own.names, defaults, own

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        """The features of `rows`, in order."""
        for part, values in self._defaults.blocks(rows):
            yield part, np.concatenate([values, self._own.values(part)], axis=1)


Inputs: TypeAlias = DefaultInputs | OwnInputs | ExtendedInputs


def read_inputs(features: Any, defaults: Mapping[str, str] | None, panel: Panel) -> Inputs:
    """The default formulas that a fit chose, if it did, or else the user's features."""
    if defaults is not None:
        return DefaultInputs(defaults, panel)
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
    return tuple(compress(texts, shared_results(parse(texts.values()), references))) if texts else ()


class _Digest:
    """One number for each cell that depends on all of a function's features, so that one check covers them all."""

    def __init__(self, function: Callable) -> None:
        self.__wrapped__, self.__name__ = function, describe_signal(function)

    def __call__(self, panel: Panel) -> np.ndarray:
        inputs, digest = OwnInputs(self.__wrapped__, panel), np.empty(panel.shape)
        weights = np.sqrt(np.arange(2, len(inputs.names) + 2))
        for rows, values in inputs.blocks(np.arange(len(digest))):
            # Ranks show a change in a feature of any scale, and the values show one that keeps the order.
            terms = np.arcsinh(values, dtype=np.float64) + centred_ranks(values)
            digest[rows] = np.einsum("tks,k->ts", np.nan_to_num(terms, nan=np.pi), weights)
            digest[rows] += np.where(np.isnan(values).all(axis=1), np.nan, 0.0)
        return digest


def _feature_values(name: str, signal: Signal, panel: Panel) -> np.ndarray:
    """A default feature counts the same bars among the user's own as it does in the default set."""
    if isinstance(signal, Formula) and counts_calendar(panel) and is_default(name, str(signal), panel):
        return formula_scores(signal, panel, calendar=True)
    return score_array(signal, panel)


def _parts(rows: np.ndarray, features: int, panel: Panel) -> Iterator[np.ndarray]:
    height = max(1, _CELLS_PER_BLOCK // (features * panel.shape[1]))
    return (rows[first : first + height] for first in range(0, len(rows), height))


def _narrow(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled cells. Each has its `features`, its label, and its place: a domain's position, a row and a column."""

    features: np.ndarray
    labels: np.ndarray
    places: np.ndarray
    domains: Sequence[Domain]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Examples":
        return Examples(self.features[chosen], self.labels[chosen], self.places[chosen], self.domains)

    def counts(self) -> dict[str, int]:
        """The number of examples from each domain."""
        counts = np.bincount(self.places[:, 0], minlength=len(self.domains))
        return {domain.name: int(count) for domain, count in zip(self.domains, counts, strict=True)}

    def per_example(self, by_domain: dict[str, float]) -> np.ndarray:
        """Each example's own weight times its domain's."""
        weights = np.array([by_domain[domain.name] for domain in self.domains], np.float32)[self.places[:, 0]]
        for position, domain in enumerate(self.domains):
            if domain.weights is not None:
                own = self.places[:, 0] == position
                weights[own] *= domain.unit_weights[self.places[own, 1], self.places[own, 2]]
        return weights

    def rank_ic(self, scores: np.ndarray) -> float:
        """The mean RankIC of these examples' scores over every domain's dates. Constant scores count as 0."""
        daily = []
        for position, domain in enumerate(self.domains):
            own = self.places[:, 0] == position
            if own.any():
                _, rows, columns = self.places[own].T
                first = np.diff(rows, prepend=-1) != 0
                table = np.full((first.sum(), domain.panel.shape[1]), np.nan)
                table[np.cumsum(first) - 1, columns] = scores[own]
                daily.append(domain.rank_ic(table, rows[first]))
        return float(np.nan_to_num(np.concatenate(daily)).mean())


def cell_features(
    inputs: Inputs, panel: Panel, rows: np.ndarray, ranked: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of the rows, columns and features of the scorable cells that have any feature.

    The features that are `ranked` are so among all symbols that can be scored, whether or not they get a label.
    """
    present = scorable(panel)
    for part, values in inputs.blocks(rows):
        members = np.flatnonzero(present[part].any(axis=0))
        values = np.where(present[part][:, None, members], values.take(members, axis=2), np.float32(np.nan))
        dates, columns = np.nonzero(~np.isnan(values).all(axis=1))
        if len(dates) and ranked.any():
            values = np.where(ranked[:, None], centred_ranks(values), values)
        yield part[dates], members[columns], values[dates, :, columns]


def ranked_features(names: Sequence[str], scaling: str, shared: Sequence[str]) -> np.ndarray:
    """True for each feature that becomes its rank. The others are scaled by `robust_scaler`."""
    return np.array([scaling == "rank" and name not in shared for name in names])


def gather(domains: Sequence[Domain], inputs: Sequence[Inputs], ranked: np.ndarray) -> tuple[Examples, slice, slice]:
    """All examples, yet to be passed to `finish`, and which are for training and which for validation.

    They are laid out as training, purged and validation examples, so that neither part needs a copy.
    """
    sections = [_section_of_each_bar(domain) for domain in domains]
    pairs = zip(domains, sections, strict=True)
    sizes = np.array([[d.count(np.flatnonzero(own == section)) for section in range(3)] for d, own in pairs]).T
    cursors = (np.cumsum(sizes) - sizes.ravel()).reshape(sizes.shape)
    features = np.empty((sizes.sum(), len(inputs[0].names)), np.float32)
    labels, places = np.full(sizes.sum(), np.nan, np.float32), np.empty((sizes.sum(), 3), np.int32)
    for position, domain in enumerate(domains):
        for rows, columns, values in cell_features(inputs[position], domain.panel, domain.rows, ranked):
            block_labels = domain.labels[rows, columns]
            for section in range(3):
                chosen = np.flatnonzero((sections[position][rows] == section) & ~np.isnan(block_labels))
                slots = slice(cursors[section, position], cursors[section, position] + len(chosen))
                features[slots], labels[slots] = values[chosen], block_labels[chosen]
                places[slots] = np.column_stack([np.full(len(chosen), position), rows[chosen], columns[chosen]])
                cursors[section, position] = slots.stop

    filled = ~np.isnan(labels)
    training, _, validating = (int(part.sum()) for part in np.split(filled, np.cumsum(sizes.sum(axis=1))[:2]))
    if not training or not validating:
        raise TooLittleDataError(
            f"No feature has a value on the {'validation' if training else 'training'} dates. "
            "Is a window longer than the data? Load more history, or use shorter windows."
        )
    examples = Examples(features, labels, places, domains)
    return examples if filled.all() else examples[filled], slice(0, training), slice(-validating, None)


def _section_of_each_bar(domain: Domain) -> np.ndarray:
    """0 for training, 1 for purged, 2 for validation, and -1 for unused."""
    sections = np.full(len(domain.labels), -1, np.int8)
    sections[domain.rows], sections[domain.train], sections[domain.validation] = 1, 0, 2
    return sections


def robust_scaler(features: np.ndarray, ranked: np.ndarray) -> np.ndarray | None:
    """Each unranked feature's median and spread, as two rows. The spread equals the deviation for normal values."""
    if ranked.all():
        return None
    scaler = np.repeat([[0.0], [1.0]], features.shape[1], axis=1)
    for position in np.flatnonzero(~ranked):
        column = features[:: len(features) // _SCALER_SAMPLE + 1, position]
        if len(values := column[~np.isnan(column)].astype(np.float64)):
            centre = np.median(values)
            # A flag that is mostly 0 has no median deviation.
            scaler[:, position] = centre, 1.4826 * np.median(np.abs(values - centre)) or values.std() or 1.0
    return scaler.astype(np.float32)


def finish(features: np.ndarray, scaler: np.ndarray | None) -> np.ndarray:
    """Apply the scaler, if any, and give each gap the typical value 0. Works in place."""
    for first in range(0, len(features), 10_000):
        part = features[first : first + 10_000]
        if scaler is not None:
            with np.errstate(over="ignore"):
                np.clip((part - scaler[0]) / scaler[1], -_CLIP, _CLIP, out=part)
        part[np.isnan(part)] = 0
    return features
