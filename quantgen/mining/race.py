"""The race that spares most candidates a full scoring: batches of them run as one program, on a stretch of dates."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.formula import engine
from quantgen.alpha.formula.operands import Operands, read_fields
from quantgen.alpha.formula.parser import parse
from quantgen.alpha.formula.program import Program, merged
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.core.jit import readonly
from quantgen.data import Panel, classifications
from quantgen.mining.candidates import Brief, Candidate
from quantgen.mining.cells import Cells, packed
from quantgen.mining.kernels import span_products

HEAT = 24  # candidates that race each other, of which one at most is scored in full
_MOST_LEGS = 8
_SECOND_ROUND = 6  # one in so many runs on a second stretch
_CELLS = 60_000  # in a stretch, where a gain then has a standard error of 0.004
_FEWEST_DATES, _MOST_SYMBOLS = 150, 400  # a wide panel is sampled, or warming up would be most of the work
_WARM_UP = 70  # bars. A longer window is judged on the dates that it reaches
_SAME = 0.97


class Leg(NamedTuple):
    """A stretch, with what the base and the pool leave of its label, and the scores there of a heat's parent."""

    stretch: int
    residual: np.ndarray
    parent: np.ndarray | None


class Heat(NamedTuple):
    """Programs that race each other.

    Attributes:
        legs: all run the first, the best of them the second, and the winner the rest.
        least: the gain under which a winner stops.
        held: their parent's signed gain if it is in the pool, which a child that took its place would inherit.
    """

    programs: Sequence[Program]
    legs: Sequence[Leg]
    least: float
    held: float


class Field(NamedTuple):
    """The candidates of one heat, which share their first parent. `order` does not depend on when it was complete."""

    parent: Candidate | None
    formulas: dict[Candidate, Formula]
    order: tuple[int, int]


def entered(briefs: Sequence[Brief], breed: Callable[[Sequence[Brief]], dict[Candidate, Formula]]) -> Iterator[Field]:
    """Breed the briefs in order, and yield each field once it is complete, so that workers race it meanwhile."""
    runs = [(parent, [*run]) for parent, run in groupby(briefs, lambda brief: next(iter(brief.parents), None))]
    last = {parent: position for position, (parent, _) in enumerate(runs)}
    waiting: dict[Candidate | None, list[tuple[Candidate, Formula]]] = {}
    for position, (parent, run) in enumerate(runs):
        if formulas := breed(run):
            waiting.setdefault(parent, []).extend(formulas.items())
        while (own := waiting.get(parent)) and (len(own) >= HEAT or position == last[parent]):
            yield Field(parent, dict(own[:HEAT]), ([*waiting].index(parent), own[0][0].brief.number))
            del own[:HEAT]


class Stretch(NamedTuple):
    """A run of dates with symbols that count in it, after `lead` bars of history. `cells` are its part of all."""

    operands: Operands
    lead: int
    wanted: np.ndarray
    cells: slice | np.ndarray


class Course:
    """A panel's dates, cut into stretches of about equal size. It is safe on threads.

    A race only chooses what to score, so it is spared the exact treatment of gaps and of the universe: a halted
    symbol keeps its last values, and ranks are among all of a stretch's symbols.
    """

    def __init__(self, panel: Panel, cells: Cells) -> None:
        names = [*panel.fields, "raw_close", *classifications(panel)]
        fields = read_fields(parse([f"field({name!r})" for name in names]), panel)
        count = min(round(len(cells) / _CELLS), int(np.count_nonzero(np.diff(cells.starts))) // _FEWEST_DATES)
        bounds, rng = cells.periods(max(count, 1)), np.random.default_rng(0)
        firsts = np.searchsorted(cells.starts, bounds[:-1], "right") - 1
        self.stretches = []
        for first, stop in zip(firsts.tolist(), np.searchsorted(cells.starts, bounds[1:]).tolist(), strict=True):
            wanted, lead = cells.wanted[first:stop], min(first, _WARM_UP)
            columns = np.flatnonzero(wanted.any(axis=0))
            own: slice | np.ndarray = slice(cells.starts[first], cells.starts[stop])
            if len(columns) > _MOST_SYMBOLS:
                columns = np.sort(rng.choice(columns, _MOST_SYMBOLS, replace=False))
                own = cells.starts[first] + np.flatnonzero(np.isin(np.nonzero(wanted)[1], columns))
            parts = {name: values[first - lead : stop, columns] for name, values in fields.items()}
            halted = np.isnan(parts["close"])
            filled = {name: _through_halts(values, halted, name == "returns") for name, values in parts.items()}
            operands = Operands(filled, halted.shape, classifications(panel), {}, None)
            self.stretches.append(Stretch(operands, lead, np.ascontiguousarray(wanted[:, columns]), own))

    def legs(self, turn: int) -> list[int]:
        """The stretches of a race, spread over all dates. Each turn starts on another, and goes on to a far one."""
        count, spread = len(self.stretches), min(len(self.stretches), _MOST_LEGS)
        places = sorted(range(spread), key=lambda place: place not in (0, spread // 2))
        return [(turn + place * count // spread) % count for place in places]

    def run(self, heat: Heat) -> tuple[int, float]:
        """The position of the winner, and the size of its gain over all legs less its standard error."""
        runners, gains = np.arange(len(heat.programs)), np.empty((0, len(heat.programs)))
        for leg in heat.legs:
            gains = np.vstack([gains, self._gains([heat.programs[each] for each in runners.tolist()], leg, heat.held)])
            count = -(-len(runners) // _SECOND_ROUND) if len(gains) == 1 < len(heat.legs) else 1
            best = np.argsort(-np.abs(gains.mean(axis=0)), kind="stable")[:count]
            runners, gains = runners[best], gains[:, best]
            if len(gains) > 1 and abs(gains.mean()) < heat.least:
                break
        return int(runners[0]), abs(gains.mean()) - gains.std() / math.sqrt(max(len(gains) - 1, 1))

    def _gains(self, programs: Sequence[Program], leg: Leg, held: float) -> np.ndarray:
        """Signed, and 0 for a program that only repeats its parent."""
        operands, lead, wanted, _ = self.stretches[leg.stretch]
        program, whole = merged(programs), np.array([0, len(leg.residual)])

        def product(x: np.ndarray, y: np.ndarray) -> float:
            return float(span_products(x, y, whole)[0])

        left, found = product(leg.residual, leg.residual), {}
        parent_size = 0.0 if leg.parent is None else product(leg.parent, leg.parent)
        for step, scores in engine.run(program, operands, None):
            ranks = packed(doubled_ranks(scores[lead:]), wanted)
            size = product(ranks, ranks)
            gain, likeness = product(ranks, leg.residual) / math.sqrt(max(size * left, 1)), 0.0
            if leg.parent is not None:
                likeness = product(ranks, leg.parent) / math.sqrt(max(size * parent_size, 1))
            found[step] = gain + held * likeness if abs(likeness) < _SAME else 0.0
        return np.array([found[step] for step in program.results])


def _through_halts(values: np.ndarray, halted: np.ndarray, is_change: bool) -> np.ndarray:
    carried = pd.DataFrame(values).ffill().to_numpy()
    return readonly(np.where(halted, 0 * carried if is_change else carried, values))
