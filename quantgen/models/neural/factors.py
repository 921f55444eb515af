"""A row of features for each stock at the last bar, for a network that reads them beside its window."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quantgen.data import Panel
from quantgen.models.domains import Domain
from quantgen.models.feature_library import default_features
from quantgen.models.tabular.inputs import (
    cell_features,
    check_names,
    finish,
    ranked_features,
    read_inputs,
    robust_scaler,
    sampled,
    shared_features,
)

_SCALING_STOCKS = 4  # of each date: only what all share is scaled


class Factors:
    """The features of some of a panel's rows, ranked or scaled as a tabular model's are.

    Args:
        recipe: what `fitted_factors` learned.
    """

    def __init__(self, features: Any, recipe: Mapping[str, Any], panel: Panel, rows: np.ndarray) -> None:
        inputs = read_inputs(features, recipe["formulas"], panel)
        self.names = inputs.names
        check_names(self.names, recipe.get("names", self.names))
        self.ranked = ranked_features(self.names, "rank", recipe["shared"])
        self.days: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for cell_rows, columns, values in cell_features(inputs, panel, rows, self.ranked):
            days, firsts = np.unique(cell_rows, return_index=True)
            self.days |= zip(
                days, zip(np.split(columns, firsts[1:]), np.split(values, firsts[1:]), strict=True), strict=False
            )

    def scale(self, scaler: np.ndarray | None) -> "Factors":
        """Scale them, once, and give each gap the typical value 0."""
        for _, values in self.days.values():
            finish(values, scaler)
        return self

    def __call__(self, row: int, columns: np.ndarray) -> np.ndarray:
        """Stocks x features, for all the stocks that can be scored."""
        known, values = self.days.get(row, (columns[:0], np.zeros((0, len(self.names)), np.float32)))
        if len(known) == len(columns):
            return values
        whole = np.zeros((len(columns), len(self.names)), np.float32)
        whole[np.isin(columns, known)] = values[np.isin(known, columns)]
        return whole


def fitted_factors(features: Any, domains: Sequence[Domain]) -> tuple[dict[str, Any], dict[str, Factors]]:
    """A recipe that can be saved, and each domain's factors. `features` is None for the default set."""
    panels = {domain.name: domain.panel for domain in domains}
    formulas = default_features(panels) if features is None else None
    recipe: dict[str, Any] = {"formulas": formulas, "shared": shared_features(formulas or features, panels.values())}
    found, sample = {}, []
    for domain in domains:
        found[domain.name] = own = Factors(features, recipe, domain.panel, domain.rows)
        recipe["names"] = own.names
        sample += [own.days[row][1][:_SCALING_STOCKS] for row in domain.train if row in own.days]
    part = sampled(sum(map(len, sample)))
    recipe["scaler"] = robust_scaler(np.concatenate(sample)[part], own.ranked) if sample else None
    return recipe, {name: each.scale(recipe["scaler"]) for name, each in found.items()}
