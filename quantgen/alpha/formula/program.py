"""A parsed formula: a list of steps in which no computation appears twice."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from quantgen.alpha.formula.operators import OPERATORS, Axis
from quantgen.errors import FormulaError

FIELD, NUMBER = "field", "number"
CLOCK_FIELDS = ("time_of_day", "day_of_week")
# These can give a value to a cell where an input has none.
_FILLING = {"fillna", "both", "either", "where", "cs_mean", "cs_std", "cs_median", "group_mean", "symbol"}


class Step(NamedTuple):
    """An operator applied to earlier steps and to constants; or a FIELD or NUMBER, named by its one constant."""

    operator: str
    inputs: tuple[int, ...]
    constants: tuple[Any, ...]


class Place(NamedTuple):
    """Where something stands in a formula. The line counts from 1 and the column from 0."""

    text: str
    line: int
    column: int
    names: tuple[str, ...] = ()  # of the lines above it

    def error(self, message: str) -> FormulaError:
        """An error that shows the line, or its middle if it is long, with a caret under the column."""
        lines = self.text.split("\n")
        start = max(0, self.column - 60)
        shown = lines[min(self.line, len(lines)) - 1][start : start + 100]
        shown = "".join(letter if letter.isprintable() else " " for letter in shown)
        at = f"line {self.line}, column {self.column + 1}" if len(lines) > 1 else f"column {self.column + 1}"
        return FormulaError(f"Formula error at {at}: {message}\n    {shown}\n    {' ' * (self.column - start)}^")


@dataclass(frozen=True, slots=True)
class Program:
    """Steps in an order that can be run, and the ones that are results.

    Attributes:
        last_use: for each step that a result needs, the last step that reads it (itself, if none does).
        places, symbol_places: where each field, and each symbol, is first named.
    """

    steps: tuple[Step, ...]
    results: tuple[int, ...]
    last_use: dict[int, int]
    places: dict[str, Place]
    symbol_places: dict[str, Place]

    @property
    def fields(self) -> tuple[str, ...]:
        """Names that it reads from a panel."""
        return tuple(step.constants[0] for _, step in self.needed() if step.operator == FIELD)

    @property
    def symbols(self) -> tuple[str, ...]:
        """The symbols that it names."""
        return tuple(dict.fromkeys(step.constants[0] for _, step in self.needed() if step.operator == "symbol"))

    def crosses(self, axis: Axis) -> bool:
        """Whether any of its operators works along this axis."""
        return any(OPERATORS[step.operator].axis == axis for _, step in self.needed() if step.inputs)

    def needed(self) -> list[tuple[int, Step]]:
        """The steps that the results depend on, in order, with their numbers."""
        return [(number, step) for number, step in enumerate(self.steps) if number in self.last_use]


def merged(programs: Iterable[Program]) -> Program:
    """One program with all their results, in order. Whatever they share is computed once."""
    steps: dict[tuple[Any, ...], int] = {}
    results: list[int] = []
    places: dict[str, Place] = {}
    symbol_places: dict[str, Place] = {}
    for program in programs:
        numbers: dict[int, int] = {}
        for number, (operator, inputs, constants) in enumerate(program.steps):
            if number in program.last_use:
                step = operator, tuple(map(numbers.__getitem__, inputs)), constants
                numbers[number] = steps.setdefault(step, len(steps))
        results += map(numbers.__getitem__, program.results)
        places, symbol_places = program.places | places, program.symbol_places | symbol_places
    ordered = tuple(map(Step._make, steps))
    return Program(ordered, tuple(results), last_uses(ordered, tuple(results)), places, symbol_places)


def first_row(program: Program, row: int, before: Callable[[int, int], int]) -> int:
    """The first row that results from `row` on read, unless they are recursive or name a symbol.

    `before(row, bars)` is the row that a window or lag of so many bars reaches back to.
    """
    rows = dict.fromkeys(program.results, row)
    for number, step in reversed(program.needed()):
        has_window = step.inputs and step.constants and OPERATORS[step.operator].axis == "time"
        reached = before(rows[number], step.constants[0]) if has_window else rows[number]
        for source in step.inputs:
            rows[source] = min(reached, rows.get(source, reached))
    return min(rows.values())


def blank_steps(program: Program, is_blank: Callable[[str], bool]) -> set[int]:
    """Steps that surely have no value but on a symbol's own bars, given which fields have none."""
    blank: set[int] = set()
    for number, step in program.needed():
        if not step.inputs:
            found = step.operator == FIELD and is_blank(step.constants[0])
        elif (operator := OPERATORS[step.operator]).axis == "time":
            found = not operator.carries
        elif operator.axis == "cell":
            found = (all if step.operator in _FILLING else any)(source in blank for source in step.inputs)
            found |= step.operator == "where" and step.inputs[0] in blank
        else:
            found = step.operator not in _FILLING and step.inputs[0] in blank
        if found:
            blank.add(number)
    return blank


def shared_results(program: Program, references: Collection[str]) -> list[bool]:
    """Whether each result is the same for all symbols, but for their gaps. So are the fields in `references`."""
    shared: dict[int, bool] = {}
    for number, step in program.needed():
        if step.operator == FIELD:
            shared[number] = step.constants[0] in references
        else:
            is_common = step.operator.startswith("cs_") or step.operator == "symbol"
            shared[number] = is_common or all(shared[source] for source in step.inputs)
    return [shared[result] for result in program.results]


def last_uses(steps: tuple[Step, ...], results: tuple[int, ...]) -> dict[int, int]:
    """See `Program.last_use`."""
    last_use, wanted = dict[int, int](), set(results)
    for number in range(len(steps) - 1, -1, -1):
        if number in last_use or number in wanted:
            last_use.setdefault(number, number)
            for source in steps[number].inputs:
                last_use.setdefault(source, number)
    return last_use


def normal_form(program: Program) -> str:
    """Formula text that is the same for programs that differ only in names, layout, aliases or operand order."""
    digests: dict[int, bytes] = {}
    inputs: dict[int, list[int]] = {}
    for number, step in program.needed():
        swappable = bool(step.inputs) and OPERATORS[step.operator].commutative
        inputs[number] = sorted(step.inputs, key=digests.__getitem__) if swappable else list(step.inputs)
        if step.operator in ("min", "max"):  # a number in second place could be taken for a window
            inputs[number].sort(key=lambda source: program.steps[source].operator != NUMBER)
        content = (step.operator, [digests[source] for source in inputs[number]], step.constants)
        digests[number] = hashlib.sha256(repr(content).encode()).digest()

    readers = Counter(source for sources in inputs.values() for source in sources)
    lines: list[str] = []
    texts: dict[int, str] = {}
    pending = [program.results[0]]
    while pending:  # depth first, without recursion: named lines can chain deeper than Python's stack
        number = pending[-1]
        waiting = [source for source in inputs[number] if source not in texts]
        if waiting:
            pending.append(waiting[0])
            continue
        texts[pending.pop()] = _spell(program.steps[number], [texts[source] for source in inputs[number]])
        if inputs[number] and (readers[number] > 1 or (pending and len(texts[number]) > 200)):
            lines.append(f"_{len(lines) + 1} = {texts[number]}")
            texts[number] = f"_{len(lines)}"
    return "\n".join([*lines, texts[program.results[0]]])


def _spell(step: Step, inputs: list[str]) -> str:
    if step.operator == NUMBER:
        return "nan" if math.isnan(step.constants[0]) else repr(step.constants[0]).removesuffix(".0")
    if step.operator == FIELD:
        return f"field({step.constants[0]!r})"
    if step.operator == "symbol":
        return f"symbol({step.constants[0]!r}, {inputs[0]})"
    return f"{step.operator}({', '.join([*inputs, *map(repr, step.constants)])})"
