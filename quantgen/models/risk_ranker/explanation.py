"""Why a trader ranks high: the features that raise the score most."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from quantgen.models.risk_ranker.inputs import Inputs, encode

_MOST = 3


def drivers(
    features: pd.DataFrame,
    scaling: Mapping[str, Any],
    family: Callable[[str], str],
    score: Callable[[Inputs], np.ndarray],
) -> list[str]:
    """For each row, the measures that raise its score most, each with its value and the typical one in training.

    A measure's look-backs, which `family` maps to one name, change together: each alone would be covered by the others.
    """
    typical = {name: scale["median"] for name, scale in scaling["numbers"].items()}
    typical |= {name: labels[0] for name, labels in scaling["labels"].items()}
    families: dict[str, list[str]] = {}
    for name in typical:
        families.setdefault(family(name), []).append(name)
    members = list(families.values())
    inputs = encode(features, None, scaling)
    changed = [encode(features.assign(**{name: typical[name] for name in names}), None, scaling) for names in members]
    falls = score(inputs)[:, None] - np.column_stack([score(each) for each in changed])
    unusual = np.nan_to_num(np.abs(inputs.numbers - encode(pd.DataFrame([typical]), None, scaling).numbers), nan=-1)
    distances = dict(zip(scaling["numbers"], unusual.T, strict=True))
    values = {name: features[name].to_numpy() for name in typical}

    def reason(row: int, names: list[str]) -> str:
        name = max(names, key=lambda name: distances[name][row] if name in distances else 0)
        return f"{name} {_shown(values[name][row])} (typical {_shown(typical[name])})"

    return [
        "; ".join(reason(row, members[each]) for each in np.argsort(-fall, kind="stable")[:_MOST] if fall[each] > 0)
        or "no feature stands out"
        for row, fall in enumerate(falls)
    ]


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "missing" if pd.isna(value) else f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"
