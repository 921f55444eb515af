"""Stop orders, and their levels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.alignment import symbol_positions
from quantgen.alpha.signals import Signal, describe_signal, score_array
from quantgen.data import Panel
from quantgen.data.ingest.records import carried_forward
from quantgen.data.on_disk import blocks_of, zeros
from quantgen.errors import InputError, check_number, listing

DISTANCES = ("loss", "trailing", "profit", "bars")
WIDE_STOPS, _WIDE = "A stop is very far off", 0.25
_ENOUGH_CELLS = 500_000


@dataclass(frozen=True, kw_only=True)
class Stops:
    """Exits that rest in the market. A distance is a fraction of the price: 0.05 is 5%.

    They are watched on highs and lows. A gap through a level fills at the open, and the loss wins where one bar reaches
    both. A stopped name stays out until a fresh signal: its target leaves that side and returns, or a new entry comes.
    Each of the first four may be a formula, such as "2 * atr(14) / close", whose value at the entry's decision stands.

    Args:
        loss: distance against the position, from the price at which it was opened.
        trailing: distance from the best price since then, up to the previous bar.
        profit: distance in the position's favour.
        bars: a time stop: close a position after this many of its own bars.
        end_of_day: close every position at the last close of each day. The next decision may open it again.
        groups: lists of symbols that stop together, such as [("KO", "PEP")], or "all". The distances then apply to
            each group's profit over its gross value at entry, which is watched at the closes.
    """

    loss: float | Signal | None = None
    trailing: float | Signal | None = None
    profit: float | Signal | None = None
    bars: int | Signal | None = None
    end_of_day: bool = False
    groups: Iterable[Iterable[str]] | str = ()

    def __post_init__(self) -> None:
        if not self._given() and not self.end_of_day:
            raise InputError("Stops needs at least one of loss=, trailing=, profit=, bars= and end_of_day=.")
        for name, distance in self._given().items():
            if isinstance(distance, str):
                object.__setattr__(self, name, Formula(distance))
            elif name == "bars" and not callable(distance):
                check_number("Stops' bars", distance, at_least=1, whole=True)
            elif not callable(distance):
                check_number(f"Stops' {name}, a fraction,", distance, above=0, at_most=None if name == "profit" else 1)
        if self.groups != "all":
            object.__setattr__(self, "groups", _checked_groups(self.groups))
        if self.groups and not self._given().keys() - {"bars"}:
            raise InputError("Stops(groups=...) needs a loss=, trailing= or profit= for the groups.")

    def __str__(self) -> str:
        parts = [
            f"{name} {describe_signal(distance)}"
            if callable(distance)
            else f"after {distance} bars"
            if name == "bars"
            else f"{name} {100 * distance:g}%"
            for name, distance in self._given().items()
        ]
        groups = "all positions" if self.groups == "all" else listing(map(" + ".join, self.groups))
        return ", ".join(
            [*parts, *[f"on {groups} together"] * bool(self.groups), *["flat by the close"] * self.end_of_day]
        )

    @property
    def watches_bars(self) -> bool:
        """Whether any level is looked for between a bar's high and low."""
        return bool(self._given().keys() - {"bars"}) and not self.groups

    def distances(self, panel: Panel) -> np.ndarray:
        """`StopTerms.distances`. A formula's last positive value stands where it has none."""
        given = self._given()
        shape = len(panel.dates) if any(map(callable, given.values())) else 1, len(DISTANCES), len(panel.symbols)
        distances = zeros(panel, shape)
        for name, distance in given.items():
            place, last = DISTANCES.index(name), np.full((1, shape[2]), np.nan)
            values = score_array(distance, panel) if callable(distance) else None
            if values is not None:
                _check_fractions(name, values)
            for rows in blocks_of(panel):
                if values is not None:
                    last = carried_forward(np.vstack([last[-1:], np.where(values[rows] > 0, values[rows], np.nan)]))
                distances[rows, place] = distance if values is None else last[1:]
        return distances

    def doubts(self, distances: np.ndarray) -> list[str]:
        """What to say of formulas whose `distances` are so wide that they are probably in points."""
        found = []
        for place, name in enumerate(DISTANCES[:2]):
            known = _known(distances[:, place])
            if callable(getattr(self, name)) and len(known) and (usual := np.median(known)) > _WIDE:
                found.append(
                    f"{WIDE_STOPS}: {name} is usually {usual:.0%} of the price. See that it is divided by the close"
                )
        return found

    @property
    def signals(self) -> list[Signal]:
        """The distances that are formulas or functions."""
        return list(filter(callable, self._given().values()))

    def group_numbers(self, panel: Panel) -> np.ndarray:
        """`StopTerms.groups`."""
        numbers = np.full(len(panel.symbols) * bool(self.groups), 0 if self.groups == "all" else -1)
        for number, group in enumerate(() if self.groups == "all" else self.groups):
            numbers[symbol_positions(pd.Index(group), panel, "Stops(groups=...)")] = number
        return numbers

    def _given(self) -> dict:
        return {name: getattr(self, name) for name in DISTANCES if getattr(self, name) is not None}


def _checked_groups(groups: object) -> tuple[tuple[str, ...], ...]:
    given = list(groups) if isinstance(groups, Iterable) and not isinstance(groups, str | dict) else [""]
    if any(isinstance(group, str) or not isinstance(group, Iterable) for group in given):
        raise InputError(f'groups= takes lists of symbols, as in [("KO", "PEP")], or "all", and not {groups!r}.')
    checked = tuple(tuple(map(str, group)) for group in given)
    names = pd.Index([name for group in checked for name in group])
    if names.has_duplicates:
        raise InputError(f"{listing(names[names.duplicated()])} is in two groups, and can stop with only one.")
    return checked


def _known(values: np.ndarray) -> np.ndarray:
    """The finite values that say what is usual: of all rows, or in a very large table of evenly spread ones."""
    values = values[:: max(values.size // _ENOUGH_CELLS, 1)]
    return values[np.isfinite(values)]


def _check_fractions(name: str, values: np.ndarray) -> None:
    known = _known(values)
    usual = np.median(known) if len(known) else np.nan
    if usual < 0:
        raise InputError(f"Stops' {name} is usually {usual:.3g}. A distance is positive, also for a loss.")
    if name != "bars" and usual > (10 if name == "profit" else 0.9):
        raise InputError(
            f"Stops' {name} is usually {usual:.3g}, and it is a fraction of the price. Divide a distance in points by "
            'the close, as in "2 * atr(14) / close".'
        )


class StopLevels(NamedTuple):
    """Where the stops stand, by symbol and in the ledger's prices.

    Attributes:
        side, entry: of the position that the levels belong to.
        lower, upper: a price at or beyond one of these ends it.
        unfinished: not 0 while a stop has been met and has not filled in full.
        locked, stopped_bar: the side that was stopped out, or 0, and when.
        distances: kinds x symbols, as they were at the entry.
        age: the closes that it has seen, under a time stop.
        peak: under a trailing formula the best price since its entry; in a group, the best joint return at a close.
    """

    side: np.ndarray
    entry: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    unfinished: np.ndarray
    locked: np.ndarray
    stopped_bar: np.ndarray
    distances: np.ndarray
    age: np.ndarray
    peak: np.ndarray

    @classmethod
    def unset(cls, width: int) -> "StopLevels":
        """Before any position."""
        return cls(
            side=np.zeros(width),
            entry=np.zeros(width),
            lower=np.full(width, -np.inf),
            upper=np.full(width, np.inf),
            unfinished=np.zeros(width, np.int64),
            locked=np.zeros(width),
            stopped_bar=np.zeros(width, np.int64),
            distances=np.zeros((len(DISTANCES), width)),
            age=np.zeros(width, np.int64),
            peak=np.zeros(width),
        )


def check_stops(stops: object) -> None:
    """Refuse anything but Stops or None."""
    if stops is not None and not isinstance(stops, Stops):
        raise InputError(f"stops={stops!r} is not a Stops. For a 5% stop loss, pass qg.Stops(loss=0.05).")
