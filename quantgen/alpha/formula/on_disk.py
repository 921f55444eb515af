"""A formula on a panel on disk, in passes that give the very bits of one run in memory.

Even passes take a strip of symbols at a time, with all its history, so no window, gap or recursion is ever cut. Odd
passes take a block of dates at a time, with all its symbols. What one pass hands to a later one waits in a file.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from quantgen.alpha.formula.operands import Operands, read_operands
from quantgen.alpha.formula.operators import OPERATORS
from quantgen.alpha.formula.own_bars import own_bars
from quantgen.alpha.formula.program import FIELD, NUMBER, Program, Step, last_uses
from quantgen.core.jit import readonly
from quantgen.core.scratch import Tiles
from quantgen.data import Panel
from quantgen.data.on_disk import Disk, blocks_of, by_dates, disk_of, strips_of
from quantgen.data.sectors import classifications, group_codes

Run = Callable[[Program, Operands, np.ndarray | None], Iterator[tuple[int, np.ndarray]]]
_REMEMBERED = 3  # a rule asks for its own formulas again at each block


def scores_on_disk(program: Program, panel: Panel, run: Run) -> Iterator[tuple[int, np.ndarray]]:
    """The number of each result and its values, read-only and NaN outside the universe. `run` is the engine's."""
    disk = disk_of(panel)
    assert disk is not None
    for result in sorted(set(program.results)):
        known, key = panel.memo.get("scores on disk", {}), (program.steps, result)
        if (scores := known.get(key)) is None:
            one = replace(program, results=(result,), last_use=last_uses(program.steps, (result,)))
            scores = readonly(_Passes(one, panel, disk, run).scores())
            panel.memo["scores on disk"] = dict([*known.items(), (key, scores)][-_REMEMBERED:])
        yield result, scores


class _Passes:
    def __init__(self, program: Program, panel: Panel, disk: Disk, run: Run) -> None:
        self.program, self.panel, self.disk, self.run = program, panel, disk, run
        self.universe = None if panel.universe is None else panel.universe.to_numpy()
        self.steps, self.passes = dict(program.needed()), _pass_numbers(program)
        # By step: what was handed on, or for `symbol` and for classifications an array that takes no room.
        self.done: dict[int, Tiles | np.ndarray] = {}

    def scores(self) -> np.ndarray:
        panel, last = self.panel, self.program.results[0]
        if len(unknown := [name for name in self.program.symbols if name not in panel.symbols]):
            read_operands(replace(self.program, last_use=self._only(unknown)), panel, None)  # which refuses them
        for turn in range(self.passes[last] + 1):
            later = {source for at, step in self.steps.items() for source in step.inputs if self._is_later(at, turn)}
            results = [at for at in self.steps if self.passes[at] == turn and (at in later or at == last)]
            for at in (at for at in results if self.steps[at].operator == "symbol"):
                self.done[at] = self._of_symbol(at)
            results = [at for at in results if at not in self.done and (self.steps[at].inputs or turn == 0)]
            if results := [at for at in results if self.steps[at].operator != NUMBER or at == last]:
                (self._by_dates if turn % 2 else self._by_symbols)(self._part(results, turn))
            self.done = {at: values for at, values in self.done.items() if at in later or at == last}

        def masked(rows: slice) -> np.ndarray:
            values = self._rows(last, rows)
            return values if self.universe is None else np.where(self.universe[rows], values, np.nan)

        return by_dates(panel, masked)

    def _is_later(self, number: int, turn: int) -> bool:
        return self.passes[number] > turn

    def _only(self, symbols: list[str]) -> dict[int, int]:
        return {at: at for at, step in self.steps.items() if step.operator == "symbol" and step.constants[0] in symbols}

    def _part(self, results: list[int], turn: int) -> Program:
        """The program for these results, in which the steps of earlier passes are fields."""
        steps = tuple(
            Step(FIELD, (), (_name(at),)) if step.inputs and self.passes.get(at, turn) < turn else step
            for at, step in enumerate(self.program.steps)
        )
        return replace(self.program, steps=steps, results=tuple(results), last_use=last_uses(steps, tuple(results)))

    def _by_symbols(self, part: Program) -> None:
        made = self._tiles(part)
        for columns, strip in strips_of(self.panel):
            for number, values in self._on_strip(part, columns, strip):
                made[number].put_strip(columns, values)
        self.done |= made

    def _on_strip(self, part: Program, columns: slice, strip: Panel) -> Iterator[tuple[int, np.ndarray]]:
        given = {}
        for at, step in part.needed():
            name = step.constants[0] if step.operator == FIELD else None
            if name == _name(at):
                values = self.done[at]
                given[name] = values.strip(columns) if isinstance(values, Tiles) else values[:, columns]
            elif name in classifications(strip) and name not in strip and name not in strip.references:
                codes = group_codes(self.panel, name)[0][:, columns]  # the same in every strip
                given[name] = np.where(codes < 0, np.nan, codes)
        bars = own_bars(strip) if part.crosses("time") else None
        others = {at: at for at, step in part.needed() if step.operator != FIELD or step.constants[0] not in given}
        operands = read_operands(replace(part, last_use=others), strip, bars)
        fields = {**operands.fields, **{name: readonly(values) for name, values in given.items()}}
        return self.run(part, operands._replace(fields=fields), None)

    def _by_dates(self, part: Program) -> None:
        made, labels = self._tiles(part), classifications(self.panel)
        names = {at: step.constants[0] for at, step in part.needed() if step.operator == FIELD}
        for rows in blocks_of(self.panel):
            fields = {name: readonly(self._rows(at, rows)) for at, name in names.items()}
            operands = Operands(fields, (rows.stop - rows.start, self.panel.shape[1]), labels, {}, None)
            for number, values in self.run(part, operands, None if self.universe is None else self.universe[rows]):
                made[number].put_rows(rows, values)
        self.done |= made

    def _of_symbol(self, number: int) -> np.ndarray:
        """It reads one column, and earlier rows of it, so it runs on that symbol's strip."""
        column = self.panel.symbols.get_loc(self.steps[number].constants[0])
        columns, strip = next(each for each in strips_of(self.panel) if column < each[0].stop)
        values = next(self._on_strip(self._part([number], self.passes[number]), columns, strip))[1]
        return np.broadcast_to(values[:, :1].copy(), self.panel.shape)

    def _rows(self, number: int, rows: slice) -> np.ndarray:
        values = self.done[number]
        return values.rows(rows) if isinstance(values, Tiles) else values[rows]

    def _tiles(self, part: Program) -> dict[int, Tiles]:
        return {number: Tiles(self.disk.scratch, len(self.panel.dates), self.disk.strips) for number in part.results}


def _pass_numbers(program: Program) -> dict[int, int]:
    """The first pass in which each step can run. `symbol` has its input from an earlier one, and serves later ones."""
    passes: dict[int, int] = {}
    for number, step in program.needed():
        turn = max((passes[at] + (program.steps[at].operator == "symbol") for at in step.inputs), default=0)
        if step.operator == "symbol":
            turn += 1
        elif step.inputs and (axis := OPERATORS[step.operator].axis) != "cell":
            turn += turn % 2 != (axis == "symbols")
        passes[number] = turn
    return passes


def _name(number: int) -> str:
    return f"step\0{number}"
