"""Formulas that differ only in their numbers, as the points of a sweep do, are parsed once."""

import ast
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from quantgen.alpha.formula.operators import Operator, Parameter
from quantgen.alpha.formula.parser import Parser, Value, as_constant, folded, is_swappable, parse, tidied
from quantgen.alpha.formula.program import NUMBER, Place, Program, Step, last_uses

_NUMBERS = re.compile(r"([0-9](?<![\w.].)(?:(?<!0)[0-9]{1,15})?(?:\.[0-9]+)?(?:e-[0-9]+)?)(?![\w.])")


def parse_one(text: str) -> Program:
    """The same as `parse([text])`. From the third text of one shape on, it only works out the numbers."""
    tidy = tidied(text)
    pieces = _NUMBERS.split(tidy)
    words, numbers = pieces[::2], pieces[1::2]
    known = _known(*words, *map(len, numbers))  # with numbers of the same lengths, errors point at the same columns
    if len(known) > 1 and known[1] and (program := known[1].program(tidy, numbers)):
        return program
    program = parse([text])
    if len(known) < 2:
        known.append(_Template.of(tidy, program) if known else None)
    return program


@lru_cache(maxsize=256)
def _known(*shape: str | int) -> "list[_Template | None]":
    """An entry for each of the first two texts of this shape: None, and then its template if it can have one."""
    return []


class _Template(Parser):
    """A parser whose floats are not numbers but positions in a list of them, which starts with the text's own."""

    def __init__(self, text: str) -> None:
        super().__init__()
        # By line and bytes within it, as `ast` counts.
        spans = [
            (number, *(len(line[:end].encode()) for end in found.span()))
            for number, line in enumerate(text.split("\n"), 1)
            for found in _NUMBERS.finditer(line)
        ]
        self._count = len(spans)
        self._unmet: dict[Any, float] = {span: float(slot) for slot, span in enumerate(spans)}
        self._slots: dict[tuple[Any, ...], float] = {}
        self._values: list[Any] = []
        self._work: list[tuple[int, Callable[[Any, Any], Any], int, int]] = []

    @classmethod
    def of(cls, text: str, parsed: Program) -> "_Template | None":
        """From a text that has been parsed. None if any of its digits only look like a number, as in a comment."""
        template = cls(text)
        template._finish(template.formula(text), parsed)
        return None if template._unmet else template

    def _finish(self, result: int, parsed: Program) -> None:
        self._result, self._parsed = result, parsed
        self._last_use = last_uses(tuple(self.steps), (result,))
        self._steps = [
            (name, inputs, tuple(map(int, slots)), bool(inputs) and is_swappable(name, slots))
            for name, inputs, slots in self.steps
        ]

    def program(self, text: str, numbers: list[str]) -> Program | None:
        """The program with these numbers. None if the parser would refuse them, or warn."""
        values = [*map(float, numbers), *self._values]
        try:
            for slot, work, left, right in self._work:
                values[slot] = work(values[left], values[right])
        except ValueError:
            return None
        steps: dict[Step, int] = {}
        moved: list[int] = []  # equal numbers can make two steps one
        for name, inputs, slots, swappable in self._steps:
            if len(steps) < len(moved):
                inputs = tuple((sorted if swappable else list)(map(moved.__getitem__, inputs)))
            moved.append(steps.setdefault(Step(name, inputs, tuple(map(values.__getitem__, slots))), len(steps)))
        ordered, results = tuple(steps), (moved[self._result],)
        last_use = self._last_use if len(steps) == len(moved) else last_uses(ordered, results)
        fields, symbols = self._parsed.places, self._parsed.symbol_places
        return Program(ordered, results, last_use, _in_text(fields, text), symbols and _in_text(symbols, text))

    def number(self, value: float, written: ast.expr | None = None) -> float:
        span = written and (written.lineno, written.col_offset, written.end_col_offset)
        return self._unmet.pop(span) if span in self._unmet else self._slot((repr(value),), value)

    def constant(self, node: ast.AST, parameter: Parameter, value: Value, window: int) -> float:
        if parameter.kind == "min_periods" and value == window:
            return value
        return self._derived(as_constant, parameter, self._as_float(value), window)

    def fold(self, node: ast.AST, name: str, left: float, right: float) -> float:
        return self._derived(folded, name, left, right)

    def check_intent(self, node: ast.Call, called: Operator, inputs: list[Value]) -> None:
        if called.name in ("min", "max") and isinstance(inputs[-1], float) and not isinstance(inputs[0], float):
            self._derived(_unlike_a_window, None, inputs[-1], inputs[-1])

    def series(self, value: Value) -> int:
        return self.step(NUMBER, (), (self._as_float(value),)) if isinstance(value, float) else value

    def step(self, name: str, inputs: tuple[int, ...], constants: tuple[Any, ...]) -> int:
        slots = tuple(self._slot(("name", each), each) if isinstance(each, str) else each for each in constants)
        return super().step(name, inputs, slots)

    def _as_float(self, slot: float) -> float:
        """The text's own numbers are floats already, and never -0."""
        return slot if slot < self._count else self._derived(_plain_float, None, slot, slot)

    def _derived(self, work: Callable[..., Any], first: object, left: float, right: float) -> float:
        if (key := (work, first, left, right)) not in self._slots:
            self._work.append((int(self._slot(key, None)), partial(work, first), int(left), int(right)))
        return self._slots[key]

    def _slot(self, key: tuple[Any, ...], value: object) -> float:
        if key not in self._slots:
            self._slots[key] = float(self._count + len(self._values))
            self._values.append(value)
        return self._slots[key]


def _plain_float(_: None, number: float, __: float) -> float:
    return float(number) or 0.0


def _unlike_a_window(_: None, number: float, __: float) -> None:
    if number >= 2:
        raise ValueError


def _in_text(places: dict[str, Place], text: str) -> dict[str, Place]:
    return {name: Place(text, *place[1:]) for name, place in places.items()}
