"""`Formula`, and the engine that runs its program on arrays."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha.formula.live_values import ROOMY_BYTES, check_room, depth_first, is_roomy, most_live
from quantgen.alpha.formula.on_disk import scores_on_disk
from quantgen.alpha.formula.operands import Operands, read_operands
from quantgen.alpha.formula.operators import OPERATORS
from quantgen.alpha.formula.own_bars import OwnBars, own_bars
from quantgen.alpha.formula.program import FIELD, NUMBER, Program, Step, blank_steps, merged, normal_form
from quantgen.alpha.formula.templates import parse_one
from quantgen.alpha.formula.workspace import OWN, Workspace
from quantgen.alpha.kernels.own_bars import blank_from, count_from
from quantgen.alpha.kernels.simd import WIDTH
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.on_disk import disk_of
from quantgen.errors import InputError

_CELLS_PER_THREAD = 500_000  # below this, starting a thread costs more than it saves
_FEW_VALUES = 8  # about what the panel itself takes


def members(panel: Panel) -> np.ndarray | None:
    """The panel's universe as an array, or None where every symbol always counts."""
    universe = panel.universe
    return None if universe is None else universe.to_numpy()


def masked(values: np.ndarray, universe: np.ndarray | None) -> np.ndarray:
    """Read-only `values`, NaN outside the universe."""
    return readonly(values if universe is None else np.where(universe, values, np.nan))


def run(program: Program, operands: Operands, universe: np.ndarray | None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number and the values of each step that is a result. Values last until the next one is asked for."""
    fields, shape, labels, symbols, bars = operands
    check_room(program, shape, 2 if bars and len(bars.gapped) else 1)
    worthwhile = shape[0] * shape[1] // _CELLS_PER_THREAD
    threads = min(parallel.thread_count(), worthwhile) if worthwhile > 1 else 1
    blank = blank_steps(program, lambda name: bars.is_blank(name, fields[name])) if bars else set()
    space, results = Workspace(shape, bars, blank), set(program.results)
    for number, step in program.needed():
        if step.inputs:
            operator = OPERATORS[step.operator]
            kernel, form = cast("Callable[..., None]", operator.definition), space.form_for(operator.axis, step.inputs)
            inputs = [space.read(source, form) for source in step.inputs]
            out = space.write(number, form)
            if step.operator == "neutralize":
                by = [program.steps[source] for source in step.inputs[1:]]
                kernel = partial(
                    kernel, are_labels=[each.operator == FIELD and each.constants[0] in labels for each in by]
                )
            if step.operator == "symbol":  # which reads it in or out of the universe
                kernel(out, inputs[0], *symbols[step.constants[0]])
            else:
                _compute(kernel, step, inputs, out, universe, threads)
            if bars and form == OWN:
                _keep_to_own_bars(step, out, bars)
                if operator.carries:
                    bars.carry(space.settle(number), step.constants[0] if step.constants else len(out))
        else:
            constant = step.constants[0]
            space.lend(number, np.full((1, 1), constant) if step.operator == NUMBER else fields[constant])
        if number in results:
            yield number, space.result(number)
        for source in {number, *step.inputs}:
            if program.last_use[source] == number:
                space.release(source)


def _keep_to_own_bars(step: Step, packed: np.ndarray, bars: OwnBars) -> None:
    """Mend what a kernel along time made of the blank rows around each symbol's own."""
    has_window = bool(step.constants)  # then it forgets a symbol's last bar by itself
    blank_from(packed, bars.stops, step.constants[0] if has_window else len(packed))
    if step.operator in ("ts_argmax", "ts_argmin"):
        count_from(packed, bars.firsts, step.constants[0])


def _compute(
    kernel: Callable[..., None],
    step: Step,
    inputs: list[np.ndarray],
    out: np.ndarray,
    universe: np.ndarray | None,
    threads: int,
) -> None:
    operator = OPERATORS[step.operator]
    if operator.axis != "cell":
        inputs = [x if x.shape == out.shape else readonly(np.broadcast_to(x, out.shape)) for x in inputs]
    if operator.axis == "symbols":
        inputs = [masked(x, universe) for x in inputs]
    if threads > 1:
        _share_out(kernel, operator.axis == "time", inputs, step.constants, out, threads)
    elif operator.axis == "time":
        kernel(out, (0, out.shape[1]), *inputs, *step.constants)
    else:
        kernel(out, *inputs, *step.constants)


def _share_out(
    kernel: Callable[..., None],
    by_columns: bool,
    inputs: list[np.ndarray],
    constants: tuple,
    out: np.ndarray,
    threads: int,
) -> None:
    def on_columns(columns: tuple[int, int]) -> None:
        kernel(out, columns, *inputs, *constants)

    def on_rows(bounds: tuple[int, int]) -> None:
        rows = slice(*bounds)
        kernel(out[rows], *[x[rows] if x.size > 1 else x for x in inputs], *constants)

    work, size = (on_columns, out.shape[1]) if by_columns else (on_rows, len(out))
    share = -(-size // (threads * WIDTH)) * WIDTH
    parallel.map(work, [(first, min(first + share, size)) for first in range(0, size, share)])


class Formula:
    """A signal in the formula language, which cannot look ahead. docs/reference/operators.md lists the operators.

    >>> reversal = Formula("-rank(ts_mean(returns, 5))")
    >>> scores = reversal(panel)  # dates x symbols; higher is better

    The text is parsed at once and never executed. Scores are finite or NaN, and NaN outside the panel's universe.

    Raises:
        FormulaError: the text does not parse or is over a limit, or, when called, names what the panel lacks.
    """

    __slots__ = ("_text", "parsed")

    def __init__(self, text: str) -> None:
        self.parsed = parse_one(text)
        self._text = text

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields and references that it reads."""
        return self.parsed.fields

    @property
    def normal_form(self) -> str:
        """Equivalent text, shared by formulas that differ only in names, layout, aliases or the order of operands."""
        return normal_form(self.parsed)

    def __call__(self, panel: Panel) -> pd.DataFrame:
        """Scores, dates x symbols."""
        check_panel(panel)
        return panel.frame(formula_scores(self, panel))

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Formula({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def formula_scores(formula: Formula, panel: Panel, *, calendar: bool = False) -> np.ndarray:
    """The formula's scores in a new array. With `calendar`, windows count the panel's bars, and not a symbol's own."""
    program = formula.parsed
    if not is_roomy(program, panel.shape):
        program = min(program, depth_first(program), key=most_live)
        if most_live(program) > _FEW_VALUES and not program.crosses("symbols") and not disk_of(panel):
            return _in_strips(program, panel, calendar)
    return next(program_scores(program, panel, calendar=calendar))[1]


def _in_strips(program: Program, panel: Panel, calendar: bool) -> np.ndarray:
    """The scores of a program that crosses no symbols, a few symbols at a time."""
    operands, scores = read_operands(program, panel, _counted(program, panel, calendar)), np.empty(panel.shape)
    width = max(ROOMY_BYTES // (8 * len(scores) * most_live(program) * parallel.thread_count() * WIDTH), 1) * WIDTH

    def compute(first: int) -> None:
        columns = slice(first, first + width)
        scores[:, columns] = next(run(program, operands.strip(columns), None))[1]

    parallel.map(compute, range(0, scores.shape[1], width))
    if (universe := members(panel)) is not None:
        np.copyto(scores, np.nan, where=~universe)
    return scores


def _counted(program: Program, panel: Panel, calendar: bool) -> OwnBars | None:
    return own_bars(panel) if not calendar and program.crosses("time") else None


def program_scores(program: Program, panel: Panel, *, calendar: bool = False) -> Iterator[tuple[int, np.ndarray]]:
    """As `run`, on a panel, and NaN outside its universe."""
    if disk_of(panel) and not calendar:
        yield from scores_on_disk(program, panel, run)
        return
    universe, bars = members(panel), _counted(program, panel, calendar)
    for number, scores in run(program, read_operands(program, panel, bars), universe):
        if universe is not None:
            scores = scores if program.last_use[number] == number else scores.copy()  # a later step reads all of it
            np.copyto(scores, np.nan, where=~universe)
        yield number, scores


def shared_scores(formulas: Mapping[int, Formula], panel: Panel) -> Iterator[tuple[int, np.ndarray]]:
    """Each formula's key and its scores, which last until the next are asked for. What they share is computed once."""
    program, keys = merged([formula.parsed for formula in formulas.values()]), dict[int, list[int]]()
    if not is_roomy(program, panel.shape):
        yield from ((key, formula_scores(formula, panel)) for key, formula in formulas.items())
        return
    for key, result in zip(formulas, program.results, strict=True):
        keys.setdefault(result, []).append(key)
    for result, scores in program_scores(program, panel):
        for key in keys[result]:
            yield key, scores


def check_panel(panel: object) -> None:
    """Refuse anything but a Panel."""
    if not isinstance(panel, Panel):
        raise InputError(f"Expected a Panel, not {type(panel).__name__}. qg.load makes one from files or a DataFrame.")
