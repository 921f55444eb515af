"""Refusing results that rest on a likely split or a price spike, which loading found and nobody has vouched for."""

import bisect
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from quantgen.data.delistings import bars_of
from quantgen.data.likely_splits import LIKELY_SPLIT, PRICE_SPIKE, ratio_in, scaled_forward
from quantgen.data.on_disk import disk_of, kept_on, with_fields
from quantgen.data.panel import Panel, describe_time
from quantgen.errors import DataError


class Suspect(NamedTuple):
    """A move into a bar that may not be a return. `ratio` multiplies the prices from there on to undo it."""

    row: int
    column: int
    ratio: float
    kind: str
    detail: str


def suspects_of(panel: Panel) -> list[Suspect]:
    """The suspect moves among the panel's bars, in order of date."""
    if "suspects" not in panel.memo:
        panel.memo["suspects"] = _find(panel) if len(panel.issues) else []
    return panel.memo["suspects"]


def refuse_suspects(panel: Panel, what: str) -> None:
    """Refuse any suspect move of a symbol that is ever a member: for work that reads all of the panel."""
    for suspect in suspects_of(panel):
        if (universe := panel.universe) is None or universe.iloc[:, suspect.column].any():
            refuse(panel, suspect, what)


def refuse_hidden_suspects(panel: Panel) -> None:
    """Refuse likely splits that would not be found again in the panel's fields: adjusted ones, or weeks and months."""
    coarse = panel.dates.tz is None and panel.stamped is not None
    for suspect in (suspect for suspect in suspects_of(panel) if suspect.kind == LIKELY_SPLIT):
        at = suspect.row, suspect.column
        if coarse or panel.array("close")[at] != panel.array("raw_close")[at]:
            refuse(panel, suspect, "all that is made from this panel. Go back to its files")


def refuse_if_changed(panel: Panel, figures: np.ndarray, compute: Callable[[Panel], np.ndarray], what: str) -> None:
    """Refuse `figures`, which are `compute(panel)`, if they come out otherwise once the suspect moves are undone."""
    suspects = suspects_of(panel)

    def differs(count: int) -> bool:
        other = compute(_undone(panel, suspects[:count]))
        if other.shape != figures.shape:
            return True
        noise = 1e-9 * np.median(np.abs(figures[np.isfinite(figures)])) if np.isfinite(figures).any() else 0.0
        return not np.allclose(figures, other, rtol=1e-6, atol=noise, equal_nan=True)

    if suspects and differs(len(suspects)):
        refuse(panel, suspects[bisect.bisect_left(range(1, len(suspects)), True, key=differs)], what)


def refuse(panel: Panel, suspect: Suspect, what: str) -> NoReturn:
    """Say which move stands in the way of `what`, and how to settle it."""
    others = len(suspects_of(panel)) - 1
    remedy = (
        "Load the prices with jumps='adjust' to apply such splits, or give the records as actions=."
        if suspect.kind == LIKELY_SPLIT
        else "Correct or blank that price in the data."
    )
    raise DataError(
        f"{panel.symbols[suspect.column]} has a {suspect.kind} on {describe_time(panel.dates[suspect.row])} "
        f"({suspect.detail}), which would change {what}. {remedy} If the moves are real, vouch for them with "
        f"jumps='accept'.{f' panel.issues lists {others:,} more.' if others else ''}"
    )


def _find(panel: Panel) -> list[Suspect]:
    issues = panel.issues[panel.issues["kind"].isin([LIKELY_SPLIT, PRICE_SPIKE])]
    found = []
    for row, column, kind, detail in zip(*bars_of(panel, issues), issues["kind"], issues["detail"], strict=True):
        fall = 1 / (1 + panel.array("returns")[row, column]) if row >= 0 else np.nan
        ratio = ratio_in(detail) if kind == LIKELY_SPLIT else fall
        if np.log(fall) / np.log(ratio) > 0.3:  # else the user has since put other closes in
            found.append(Suspect(int(row), int(column), float(ratio), kind, detail))
    return sorted(found)


def _undone(panel: Panel, suspects: list[Suspect]) -> Panel:
    """The panel as it would be if these moves were splits, and the rest real."""
    rows, columns, ratios = (np.array(values) for values in list(zip(*suspects, strict=True))[:3])

    def undo(own: slice, part: Panel) -> dict[str, np.ndarray]:
        inside = (columns >= own.start) & (columns < own.stop)
        at = rows[inside], columns[inside] - own.start
        arrays = scaled_forward(part.arrays, *at, ratios[inside])
        if "returns" in arrays:
            arrays["returns"] = returns = arrays["returns"].copy()
            returns[at] = (1 + returns[at]) * ratios[inside] - 1
        return arrays

    undone = with_fields(panel, undo)
    other = undone.amended(issues=panel.issues[:0])
    return kept_on(other, disk) if (disk := disk_of(undone)) else other
