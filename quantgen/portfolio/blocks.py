"""Decisions on a panel on disk, a block of dates at a time."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from quantgen.data import Panel
from quantgen.data.on_disk import among_blocks, disk_of, zeros
from quantgen.ledger.plan import Decisions, Step
from quantgen.ledger.view import AccountView


def stepwise(panel: Panel, bars: np.ndarray, active: np.ndarray, step: Step) -> Decisions:
    """`Decisions.stepwise`, kept where the panel is."""
    shape = len(bars), len(panel.symbols)
    return Decisions(bars, zeros(panel, shape), active, zeros(panel, shape, np.int8), step=releasing(panel, bars, step))


def releasing(panel: Panel, bars: np.ndarray, step: Step) -> Step:
    """The step, which on disk also lets go of what the ledger has read, once in each block."""
    if (disk := disk_of(panel)) is None:
        return step
    begins = {rows.start for rows in among_blocks(panel, bars)}

    def then(row: int, account: AccountView) -> np.ndarray | None:
        if row in begins:
            disk.scratch.release()
        return step(row, account)

    return then


def in_blocks(decide: Callable[[np.ndarray], Decisions], panel: Panel, bars: np.ndarray) -> Decisions:
    """`decide(bars)`, where no decision depends on an earlier one but through the account."""
    blocks, active = list(among_blocks(panel, bars)), np.empty(len(bars), bool)
    whole, has_steps = Decisions(bars, zeros(panel, (len(bars), len(panel.symbols))), active), False
    for rows in among_blocks(panel, bars):
        part = decide(bars[rows])
        active[rows], has_steps = part.active, part.step is not None
        whole.fallbacks += part.fallbacks
        if not has_steps:
            whole.weights[rows] = part.weights
    if not has_steps:
        return whole
    numbers = np.repeat(np.arange(len(blocks)), [rows.stop - rows.start for rows in blocks])
    # A block's steps hold its scores, so they are made again when the ledger comes to it.
    part_of = lru_cache(maxsize=1)(lambda number: decide(bars[blocks[number]]))

    def step(row: int, account: AccountView) -> np.ndarray | None:
        part = part_of(numbers[row])
        assert part.step is not None
        part.has_held, known = whole.has_held, len(part.fallbacks)
        targets = part.step(row - blocks[numbers[row]].start, account)
        whole.fallbacks += part.fallbacks[known:]
        return targets

    whole.modes, whole.step = zeros(panel, whole.weights.shape, np.int8), releasing(panel, bars, step)
    return whole
