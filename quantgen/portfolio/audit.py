"""Refusing a rule that remembers or sees more than it is given.

Some of its decisions are made again by a twin: a copy of the rule as it was before the run, down to the globals that
its code names, in which every dated table is blank after that close. That is all that the daily job will have.
Passing is evidence, not proof: a twin shares files, and whatever libraries keep.
"""

import copy
import sys
from abc import ABCMeta
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha import probes
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, LookaheadError

Table: TypeAlias = Panel | pd.DataFrame | pd.Series | np.ndarray
Decide = Callable[[Any], np.ndarray | None]

_OPT_OUT = "To run it regardless, pass check=False."
_ALWAYS = 4  # the first so many decisions and changes of course are audited, and then one in each doubling
_FARTHEST_LEAD = 21  # bars
_LARGEST_MEMORY = 100_000  # values. A larger table is taken for data, and is not copied
_FORETELLS = 0.45  # a correlation with later returns that no forecast reaches
_EMPTY_CELL = CellType()
_REFUSAL = "_quantgen_refusal"


class Audit:
    """Follows one run of a rule, up to the row `last` of its decisions.

    Attributes:
        next_hold: the row before which a decision to hold is of no interest.
    """

    def __init__(self, rule: object, name: str, panel: Panel, last: int) -> None:
        if refusal := getattr(rule, _REFUSAL, None):
            raise InputError(refusal)
        self._rule, self._name, self._panel, self._fresh = rule, name, panel, _Twin(rule)
        self.next_hold = self._next_sample = self._turns = 0
        self._first = self._last = last
        self._course: bytes | None = None
        self._sampled = self._remembers = False
        self._leads: dict[int, int] = {}

    def is_due(self, row: int, weights: np.ndarray | None) -> bool:
        """Whether to audit this decision. A rule that is seen to change is audited at every one."""
        self._sampled = row >= self._next_sample
        if self._sampled:
            self._first = min(self._first, row)
            count = row - self._first + 1
            self._next_sample = min(row + (1 if count < _ALWAYS else count), self._last)
        if weights is not None and (course := np.sign(weights).tobytes()) != self._course:
            self._course, self._turns = course, self._turns + 1
            if self._turns <= _ALWAYS or not self._turns & (self._turns - 1):
                self._sampled, self.next_hold = True, row + 1  # a pause after a trade is a common thing to remember
                return True
        self._sampled |= row >= self.next_hold and not self._remembers
        self.next_hold = row + 1 if self._remembers else self._next_sample
        return self._sampled or self._remembers

    def repeat(self, decide: Decide, weights: np.ndarray | None, bar: int) -> None:
        """Refuse the rule unless its twin decides on these weights too."""
        rule, date = self._fresh.rule, describe_time(self._panel.dates[bar])
        forgets = True
        if not self._remembers and (used := _Twin(self._rule)).contents != self._fresh.contents:
            # The daily job decides only once, so ask again of the rule as that decision has left it.
            self._remembers, self.next_hold, forgets = True, 0, _agrees(decide, used.rule, weights)
        blank = partial(self._blank, bar) if self._sampled else None
        if forgets and _agrees(decide, _Twin(rule, blank).rule, weights):
            return
        if forgets and _agrees(decide, _Twin(rule).rule, weights):
            raise LookaheadError(
                f"The rule {self._name} looks ahead: its decision on {date} changes when the tables that it names "
                "hold nothing from later bars. Subclass qg.Rule and read bar.history. A schedule that is known "
                f"beforehand goes in a dict or a list, and not in a table. {_OPT_OUT}"
            )
        refusal = (
            f"The rule {self._name} keeps state between calls, or draws random numbers: asked again about {date}, "
            "it decides otherwise, so no two backtests would agree, nor would the daily job. Subclass qg.Rule and keep "
            f"what it remembers in bar.state, not on self or in a variable. {_OPT_OUT}"
        )
        # The run has changed what it keeps, so a second one could pass by holding for ever.
        getattr(self._rule, "__dict__", {})[_REFUSAL] = refusal
        raise InputError(refusal)

    def _blank(self, bar: int, table: Table) -> Table:
        """The table without what was not known at this bar's close."""
        dates = self._panel.dates
        if isinstance(table, Panel):
            later = _after(table.dates, dates[bar])[:, None]
            return probes.changed(table, lambda values: np.where(later, np.nan, values))
        index = _dates_of(table, dates)
        if index is None:
            return table
        if id(table) not in self._leads:
            self._leads[id(table)] = _lead(table, index, self._panel)
        known = bar - self._leads[id(table)]
        later = _after(index, dates[known]) if known >= 0 else np.ones(len(index), bool)
        if isinstance(table, pd.DataFrame):
            if table.dtypes.nunique() > 1:
                return table.apply(_blanked, later=later)
            return pd.DataFrame(_blanked(table.to_numpy(), later), table.index, table.columns)
        if self._leads[id(table)] and isinstance(table, pd.Series) and table.dtype.kind == "O":
            return table.mask(later)
        return _blanked(table, later)


def _agrees(decide: Decide, rule: object, weights: np.ndarray | None) -> bool:
    try:
        again = probes.quietly(decide, rule)
    except Exception:  # it missed what it had kept, or what was blanked
        return False
    if again is None or weights is None:
        return again is weights
    # Solvers need not repeat their last digits.
    return again.shape == weights.shape and np.allclose(again, weights, rtol=0, atol=1e-6, equal_nan=True)


def _dates_of(table: pd.DataFrame | pd.Series | np.ndarray, dates: pd.DatetimeIndex) -> pd.DatetimeIndex | None:
    """The date of each row, if it has one. An array with a row for each bar is taken to have theirs."""
    if isinstance(table, np.ndarray):
        fits = table.ndim in (1, 2) and len(table) == len(dates) > _FARTHEST_LEAD and table.dtype.kind == "f"
        return dates if fits else None
    labels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    if isinstance(table, pd.DataFrame):
        labels += [pd.Index(column) for _, column in table.select_dtypes(["datetime", "datetimetz"]).items()]
    return next((each for each in labels if isinstance(each, pd.DatetimeIndex)), None)


def _after(index: pd.DatetimeIndex, date: pd.Timestamp) -> np.ndarray:
    return index > date if index.tz and date.tz else index.tz_localize(None) > date.tz_localize(None)


def _blanked(values: Any, later: np.ndarray) -> Any:
    """Later numbers are lost, and later flags reversed. Text and dates stay, as a calendar is known beforehand."""
    if values.dtype.kind in "fib":
        values = values.copy()
        values[later] = ~values[later] if values.dtype.kind == "b" else np.nan if values.dtype.kind == "f" else 0
    return values


def _lead(table: pd.DataFrame | pd.Series | np.ndarray, index: pd.DatetimeIndex, panel: Panel) -> int:
    """By how many bars a table runs ahead of its own dates, as `returns.shift(-1)` does by one."""
    frame, returns = pd.DataFrame(table), panel["returns"]
    if not index.is_unique or (index.tz is None) != (panel.dates.tz is None):
        return 0
    if isinstance(table, pd.Series) and table.isin(panel.symbols).mean() > 0.5:  # each date's pick
        picked = returns.columns.get_indexer(pd.Series(table.to_numpy(), index).reindex(panel.dates))
        rows, ranks = np.flatnonzero(picked >= 0), returns.rank(axis=1, pct=True)
        edges = [ranks.shift(-lead).to_numpy()[rows, picked[rows]] for lead in range(1, _FARTHEST_LEAD + 1)]
        gaps = (pd.DataFrame(edges).mean(axis=1) - ranks.mean(axis=None)).abs()
        return int(gaps.idxmax()) + 1 if gaps.max() > _FORETELLS / 3 + 1 / np.sqrt(len(rows) + 1) else 0
    frame = frame.set_axis(index).select_dtypes(["number", "bool"])
    if len(shared := frame.columns.intersection(panel.symbols)[:20]):
        frame, returns = frame[shared], returns[shared]
    elif frame.shape[1] == 1:  # of one name or of the market
        returns = returns.mean(axis=1).to_frame()
    elif frame.shape[1] == len(panel.symbols):
        frame, returns = frame.iloc[:, :20], returns.iloc[:, :20]
    else:
        return 0
    frame, later = frame.astype(float).reindex(panel.dates), _centred_ranks(returns)
    leads = [0]
    for values in map(_centred_ranks, (frame, frame.diff())):
        for lead in range(1, min(_FARTHEST_LEAD + 1, len(later) - _FARTHEST_LEAD)):
            own = abs(_correlation(later[:-lead], later[lead:]))  # smooth prices do foretell themselves
            if abs(_correlation(values[:-lead], later[lead:])) > max(_FORETELLS, 1.5 * own) + 3 / np.sqrt(
                later[lead:].size
            ):
                leads.append(lead)
    return max(leads)


def _centred_ranks(frame: pd.DataFrame) -> np.ndarray:
    ranks = frame.rank(pct=True)
    return (ranks - ranks.mean()).to_numpy()


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    both = ~np.isnan(one + other)
    one, other = one[both], other[both]
    size = np.sqrt((one @ one) * (other @ other))
    return float(one @ other / size) if size and len(one) > _FARTHEST_LEAD else 0.0


class _Twin:
    """A copy of a rule and of all that the user's code can reach from it. Libraries' objects are shared.

    Attributes:
        contents: the values met on the way, to tell whether the rule has changed.
    """

    def __init__(self, rule: object, change: Callable[[Table], Table] | None = None) -> None:
        self.contents: list[object] = []
        self._change, self._made, self._spaces = change, dict[int, Any](), dict[int, dict[str, Any]]()
        self._names: set[str] = set()
        self._alive: list[object] = []  # an id stands for an object only while that lives
        self.rule = self._copy(rule)

    def _copy(self, given: Any) -> Any:
        if isinstance(given, str | int | float | np.generic | pd.Timestamp | None):
            self.contents.append(given)
            return given
        if id(given) not in self._made:
            self._alive.append(given)
            self._made[id(given)] = given  # until there is a copy, for what refers to itself
            self._made[id(given)] = self._new(given)
        return self._made[id(given)]

    def _new(self, given: Any) -> Any:
        kind = type(given)
        if isinstance(given, Table):
            return self._table(given)
        if kind is tuple:
            return tuple(map(self._copy, given))
        if isinstance(given, dict | list | set | deque):
            return self._container(given)
        if kind is FunctionType:
            return self._function(given) if _is_users(given.__module__) or hasattr(given, "__wrapped__") else given
        if kind is MethodType:
            return MethodType(self._copy(given.__func__), self._copy(given.__self__))
        if kind is partial:
            return partial(self._copy(given.func), *self._copy(given.args), **self._copy(given.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self._copy(given.__func__))
        if kind is property:
            return property(self._copy(given.fget), self._copy(given.fset))
        if kind is ModuleType and _is_users(given.__name__):
            named = {name: self._copy(value) for name, value in vars(given).items() if name in self._names}
            return SimpleNamespace(**vars(given) | named)
        if isinstance(given, type):
            return self._class(given) if _is_plain(given) else given
        if kind is SimpleNamespace or _is_plain(kind):
            made = self._made[id(given)] = kind() if kind is SimpleNamespace else object.__new__(self._copy(kind))
            vars(made).update({name: self._copy(value) for name, value in vars(given).items()})
            return made
        return given

    def _table(self, given: Table) -> Table:
        made = self._change(given) if self._change else given
        if isinstance(given, Panel) or given.size > _LARGEST_MEMORY:
            return made
        self.contents.append(values.tobytes() if (values := np.asarray(given)).dtype.kind in "fib" else values.shape)
        return copy.copy(given) if made is given else made

    def _container(self, given: Any) -> Any:
        made = self._made[id(given)] = copy.copy(given)
        self.contents.append(len(given))
        if not isinstance(given, set):
            for key, value in given.items() if isinstance(given, dict) else enumerate(given):
                made[key] = self._copy(value)
        return made

    def _function(self, given: FunctionType) -> FunctionType:
        if id(given.__globals__) not in self._spaces:
            self._spaces[id(given.__globals__)] = dict(given.__globals__)
        space, cells, new = self._spaces[id(given.__globals__)], given.__closure__ or (), []
        for cell in cells:
            if id(cell) not in self._made:
                self._made[id(cell)] = CellType()
                new.append(cell)
        closure = tuple(self._made[id(cell)] for cell in cells)
        made = self._made[id(given)] = FunctionType(given.__code__, space, given.__name__, None, closure)
        names = dict.fromkeys(_names(given.__code__))
        self._names.update(names)
        for name in names if _is_users(given.__globals__.get("__name__")) else ():
            if name in given.__globals__:
                space[name] = self._copy(given.__globals__[name])
        for cell in new:
            if cell != _EMPTY_CELL:
                self._made[id(cell)].cell_contents = self._copy(cell.cell_contents)
        made.__defaults__, made.__kwdefaults__ = self._copy(given.__defaults__), self._copy(given.__kwdefaults__)
        vars(made).update({name: self._copy(value) for name, value in vars(given).items()})
        return made

    def _class(self, given: type) -> type:
        own = {name: value for name, value in vars(given).items() if name not in ("__dict__", "__weakref__")}
        made = self._made[id(given)] = type(given)(given.__name__, tuple(map(self._copy, given.__bases__)), own)
        for name, value in own.items():
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc")):
                setattr(made, name, self._copy(value))
        return made


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that code names, also in its inner functions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


@cache
def _is_users(module: str | None) -> bool:
    package, file = (module or "").partition(".")[0], getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return package != "quantgen" and package not in sys.stdlib_module_names and "-packages" not in file


def _is_plain(kind: type) -> bool:
    """Whether it is a user's class, built on nothing but others like it and our rules."""
    if type(kind) not in (type, ABCMeta) or not _is_users(kind.__module__) or "__slots__" in vars(kind):
        return False
    return all(
        base.__module__.startswith(("quantgen.portfolio", "abc")) or base is object or _is_plain(base)
        for base in kind.__bases__
    )
