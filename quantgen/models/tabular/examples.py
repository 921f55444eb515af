"""Features as the matrix that a learner takes: a row for each date and symbol, scaled, with no gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quantgen.data import Panel
from quantgen.models.domains import Domain, TooLittleDataError, centred_ranks, scorable
from quantgen.models.tabular.inputs import Inputs

SCALINGS = ("rank", "robust")
_SCALER_SAMPLE = 200_000
_CLIP = 3.0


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
        """Each example's domain's value."""
        return np.array([by_domain[domain.name] for domain in self.domains], np.float32)[self.places[:, 0]]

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
    inputs: Inputs, panel: Panel, rows: np.ndarray, scaling: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of the rows, columns and features of the scorable cells that have any feature.

    Ranks are taken among all symbols that can be scored, whether or not they go on to have a label.
    """
    present = scorable(panel)
    for part, values in inputs.blocks(rows):
        values = np.where(present[part, None, :], values, np.float32(np.nan))
        dates, columns = np.nonzero(~np.isnan(values).all(axis=1))
        yield part[dates], columns, (centred_ranks(values) if scaling == "rank" else values)[dates, :, columns]


def gather(domains: Sequence[Domain], inputs: Sequence[Inputs], scaling: str) -> tuple[Examples, slice, slice]:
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
        for rows, columns, values in cell_features(inputs[position], domain.panel, domain.rows, scaling):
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


def robust_scaler(features: np.ndarray) -> np.ndarray:
    """Each feature's median and spread, as two rows. The spread equals the deviation for normal values."""
    scaler = np.repeat([[0.0], [1.0]], features.shape[1], axis=1)
    for position, column in enumerate(features[:: len(features) // _SCALER_SAMPLE + 1].T):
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
