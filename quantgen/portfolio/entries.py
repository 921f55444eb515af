"""Trading on entries and exits."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.alignment import as_dates
from quantgen.alpha.signals import Signal, score_array
from quantgen.data import Panel
from quantgen.data.on_disk import among_blocks, blocks_of, zeros
from quantgen.errors import InputError, check_number
from quantgen.ledger.events import listed
from quantgen.ledger.market import allows_shorts
from quantgen.ledger.plan import REBALANCE, SETTLE, Decisions, Step, given_weights, membership, placed
from quantgen.ledger.view import AccountView
from quantgen.portfolio.blocks import releasing
from quantgen.portfolio.kernels import weights as kernels
from quantgen.portfolio.rule import Rule

Frame: TypeAlias = pd.DataFrame | pd.Series

_ROUNDING = 1e-9
_BITS = {
    "entries": kernels.ENTRY,
    "exits": kernels.EXIT,
    "short_entries": kernels.SHORT_ENTRY,
    "short_exits": kernels.SHORT_EXIT,
}


@dataclass(frozen=True, repr=False)
class OnChange(Rule):
    """Trade a name only when its position signal changes, and let it drift in between.

    The score is the position: 1 long, 0 flat, -1 short, or anything between, as from `hold(entry, exit)`. NaN is no
    news. An order that the market blocked, in whole or part, is tried again at each decision.
    Entries that do not fit wait for cash, for as long as their signal lasts: the oldest first, then alphabetically.

    Args:
        size: weight of a position whose signal is 1. By default, one over `max_positions` or else the number of
            symbols. A formula, such as "0.01 / (2 * atr(14) / close)", is read when the signal changes, and an entry
            waits until it has a value.
        gross: the most that the positions' sizes add up to, long plus short. Above 1 is leverage. By default 1, or the
            largest single position if that is more.
        max_positions: the most that are open at once. Further entries wait, as for cash.
    """

    size: float | Signal | None = None
    gross: float | None = field(default=None, kw_only=True)
    max_positions: int | None = field(default=None, kw_only=True)
    _repeats_are_fresh: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.size, str):
            object.__setattr__(self, "size", Formula(self.size))
        if self.size is not None and not callable(self.size):
            check_number("size", self.size, above=0)
        if self.max_positions is not None:
            check_number("max_positions", self.max_positions, at_least=1, whole=True)
        if self.gross is not None:
            check_number("gross", self.gross, above=0)
            if isinstance(self.size, float | int) and self.gross < self.size:
                raise InputError(f"gross={self.gross:g} leaves no room for one position of size={self.size:g}.")

    def decisions(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        width, formula = len(panel.symbols), self.size if callable(self.size) else None
        slots = min(self.max_positions or width, width)
        size = 1.0 if formula else float(self.size or 1 / (self.max_positions or width))  # type: ignore[arg-type]
        weights, modes, fresh_bar = _changes(scores, panel, bars, size, self._repeats_are_fresh)
        if formula:
            weights *= _sizes(
                formula, panel, bars, (modes == REBALANCE) | (np.diff(fresh_bar, axis=0, prepend=-1) != 0)
            )
        decisions = Decisions(bars, weights, np.empty(len(bars), bool), modes, fresh_bar)
        for rows in among_blocks(panel, bars):
            decisions.active[rows] = given_weights(weights[rows], panel, bars[rows]).active
        decisions.active &= bars >= next((bar for bar, row in enumerate(scores) if (row == row).any()), len(scores))
        most = (self.gross or 1) + _ROUNDING
        always_fit = self._repeats_are_fresh and not formula and size * width <= most

        def overflows(rows: slice) -> bool:
            is_crowded = slots < width and np.count_nonzero(weights[rows], axis=1).max() > slots
            return bool(is_crowded or (not always_fit and np.abs(weights[rows]).sum(axis=1).max() > most))

        if any(map(overflows, among_blocks(panel, bars))):
            since = _changes(scores, panel, bars, size, False)[2] if self._repeats_are_fresh else fresh_bar
            decisions.step = releasing(panel, bars, self._queue(decisions, since, panel, bars))
        return decisions

    def _queue(self, decisions: Decisions, since: np.ndarray, panel: Panel, bars: np.ndarray) -> Step:
        """The step that lets in as many entries as fit. `since` is the bar on which each signal took its side."""
        is_listed, alphabetical, shorts = listed(panel), np.argsort(panel.symbols.argsort()), allows_shorts(panel)
        slots = self.max_positions or len(panel.symbols)

        def step(row: int, account: AccountView) -> np.ndarray:
            targets, holdings, stopped = decisions.weights[row].copy(), account.weights, decisions.barred(row, account)
            inside = targets * holdings > 0
            # The ledger holds these back, so they take no room.
            barred = ~inside & ((targets * stopped > 0) | ((targets < 0) & (not shorts)))
            sizes = np.where(barred, 0.0, np.abs(targets))
            most, used = self.gross or max(1.0, sizes.max()), sizes[inside].sum()
            if sizes.sum() <= most + _ROUNDING and np.count_nonzero(sizes) <= slots:
                return targets
            entries = (sizes > 0) & ~inside
            queue = np.flatnonzero(entries & is_listed[bars[row]])
            queue = queue[np.lexsort((alphabetical[queue], since[row, queue], holdings[queue] == 0))]
            affordable = queue[used + np.cumsum(sizes[queue]) <= most + _ROUNDING]
            vacancies = max(slots - np.count_nonzero(inside), 0)
            entries[affordable[:vacancies]] = False
            targets[entries] = 0.0
            if used > most + _ROUNDING:  # positions whose signal has grown
                targets[inside] *= most / used
            if waiting := entries[queue[:vacancies]].sum():
                decisions.fall_back([(row, f"Entries wait for cash: {waiting:,}, which a larger gross= would let in.")])
            return targets

        return step


def _changes(scores: np.ndarray, panel: Panel, bars: np.ndarray, size: float, repeats: bool) -> tuple[np.ndarray, ...]:
    """Weights, modes and fresh bars by decision. With `repeats`, an entry on the side that is held is fresh too."""
    width, members = len(panel.symbols), membership(panel)
    plan = tuple(zeros(panel, (len(bars), width), kind) for kind in (np.float64, np.int8, np.int32))
    memory = np.zeros(width), np.zeros(width), np.full(width, -1, np.int32)
    for rows in blocks_of(panel):
        span = rows.start, min(rows.stop, int(bars.max(initial=-1)) + 1), int(bars.searchsorted(rows.start))
        kernels.plan_changes(scores, members, bars, span, size, repeats, (REBALANCE, SETTLE), memory, plan)
    return plan


def _sizes(formula: Signal, panel: Panel, bars: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """By decision, the formula's value at each signal's latest change, or its first after that; 0 until then."""
    values = score_array(formula, panel)
    values = pd.DataFrame(np.where(np.isfinite(values) & (values >= 0), values, np.nan)).ffill().to_numpy()[bars]
    becomes_known = np.diff(np.isnan(values), axis=0, prepend=True)
    return pd.DataFrame(np.where(changed | becomes_known, values, np.nan)).ffill().fillna(0.0).to_numpy()


@dataclass(frozen=True, repr=False)
class OnSignals(OnChange):
    """`OnChange` for scores that are events, so that every entry is a fresh one."""

    _repeats_are_fresh: bool = field(default=True, init=False)


class SignalFrames:
    """Tables of True and False as a signal: 1 or -1 at an entry, 0 at an exit, and NaN otherwise.

    The tables' first date is 0 where it has no entry: False is a decision to stay out.
    """

    def __init__(self, **frames: Frame | None) -> None:
        self._frames = {name: _as_flags(name, frame) for name, frame in frames.items() if frame is not None}

    def __call__(self, panel: Panel) -> pd.DataFrame:
        return panel.frame(self.scores(panel))

    def __str__(self) -> str:
        return f"given {', '.join(self._frames).replace('_', ' ')}"

    def scores(self, panel: Panel) -> np.ndarray:
        """The scores as a new array."""
        events, first = np.zeros(panel.shape, np.uint8), len(panel.dates)
        for name, frame in self._frames.items():
            bars, flags = placed(_within(frame, panel), panel, f"The table of {name}", np.uint8, 0)
            events[bars if len(bars) < len(events) else slice(None)] |= flags * np.uint8(_BITS[name])
            first = min(first, bars[0])
        scores = kernels.event_scores(events)
        np.nan_to_num(scores[first], copy=False)
        return scores


def _as_flags(name: str, frame: Frame) -> Frame:
    source = f"The table of {name}"
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise InputError(f"{source} must be a DataFrame of True and False, not a {type(frame).__name__}.")
    if frame.to_numpy().dtype != bool:
        if not (frame.isin([0, 1]) | frame.isna()).all(axis=None):
            raise InputError(f"{source} must hold only True and False.")
        frame = frame.fillna(False).astype(bool)
    if (
        isinstance(frame, pd.DataFrame) and frame.columns.nlevels > 1
    ):  # vectorbt's indicators put their parameters first
        frame = frame.set_axis(frame.columns.get_level_values(-1), axis=1)
    dates = frame.index if isinstance(frame.index, pd.DatetimeIndex) else as_dates(frame.index, source)
    return frame.set_axis(dates)


def _within(frame: Frame, panel: Panel) -> Frame:
    """A signal is also run on parts of a panel, so rows beyond its ends are no fault, unless they are all there is."""
    if (frame.index.tz is None) != (panel.dates.tz is None):
        return frame
    inside = (frame.index >= panel.dates[0]) & (frame.index <= panel.dates[-1])
    return frame[inside] if inside.any() and not inside.all() else frame
