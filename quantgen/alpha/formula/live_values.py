"""How many arrays a program needs at once, and an order of its steps that needs fewer."""

from collections import Counter
from dataclasses import replace

from quantgen.alpha.formula.program import Program, last_uses
from quantgen.data.memory import available_bytes
from quantgen.errors import FormulaError

ROOMY_BYTES = 2**29  # a program that needs less runs as it is written


def most_live(program: Program) -> int:
    """The most steps whose values are held at once. Fields and numbers take no room of their own."""
    computed = [number for number, step in program.needed() if step.inputs]
    freed, live, most = Counter(program.last_use[number] for number in computed), 0, 0
    for number in computed:
        most = max(most, live + 1)
        live += 1 - freed[number]
    return most


def is_roomy(program: Program, shape: tuple[int, int]) -> bool:
    """Whether it needs little memory on a panel of this shape."""
    array = 8 * shape[0] * shape[1]
    return len(program.steps) * array <= ROOMY_BYTES or most_live(program) * array <= ROOMY_BYTES


def check_room(program: Program, shape: tuple[int, int], forms: int) -> None:
    """Refuse a program whose values, each held in so many `forms`, exceed the free memory."""
    if is_roomy(program, shape):
        return
    live, free = most_live(program), available_bytes()
    if (needed := 8 * shape[0] * shape[1] * live * forms) > free:
        raise FormulaError(
            f"The formula keeps {live:,} values of {shape[0]:,} dates x {shape[1]:,} symbols at once, which needs "
            f"{needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Use each named line in fewer places, or load "
            "fewer dates or symbols."
        )


def depth_first(program: Program) -> Program:
    """The same program with each step just before its first reader, however early its line was written."""
    depths: dict[int, int] = {}
    for number, step in program.needed():
        depths[number] = 1 + max((depths[source] for source in step.inputs), default=0)
    places: dict[int, int] = {}
    pending = list(reversed(program.results))
    while pending:  # the deepest input first, so that no shallow one waits for it
        if waiting := [source for source in program.steps[pending[-1]].inputs if source not in places]:
            pending.append(max(waiting, key=depths.__getitem__))
        else:
            places.setdefault(pending.pop(), len(places))
    moved = (program.steps[number] for number in places)
    steps = tuple(step._replace(inputs=tuple(places[source] for source in step.inputs)) for step in moved)
    results = tuple(places[result] for result in program.results)
    return replace(program, steps=steps, results=results, last_use=last_uses(steps, results))
