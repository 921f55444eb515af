"""Accepted alphas that outlast their runs, and how they have done since they were found."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen import models, storage
from quantgen.alpha import Formula
from quantgen.alpha.formula.chosen import read_formula
from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.labels import bars_before
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import counted
from quantgen.data import Panel, classifications
from quantgen.data.panel import describe_time
from quantgen.errors import DataError, FormulaError, InputError, UnknownNameError, listing, suggestion
from quantgen.metrics.significance import mean_test
from quantgen.mining.base import daily_gains
from quantgen.mining.decay import Decay
from quantgen.validation import Study

if TYPE_CHECKING:
    from quantgen.mining.result import MiningResult

_KIND, _VERSION = "quantgen alpha library", 1
_FIGURES = ["gain", "turnover", "validation_gain"]
_REASON = "decay of a library's alphas"


class Entry(NamedTuple):
    """An alpha as the file has it. `base` names a folder in bases/, and `run` is its run's, from the library's.

    One that was `removed` stays in the file, for the runs that began with it, and so that no run adds it again.
    """

    name: str
    text: str
    rationale: str
    found: str
    gain: float
    turnover: float
    validation_gain: float
    base: str
    run: str
    removed: bool = False


class Library(Result):
    """A folder of alphas from any number of runs, each with its rationale and what it added. See docs/guide/mining.md.

    >>> mine(panel, holdout="2020-01-01", out="runs/first", library="alphas")
    >>> Library("alphas").decay(panel)

    The folder is made when the first alpha is added.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = storage.as_path(path, "A library's folder")
        if self.path.is_file():
            raise InputError(f"A library is kept in a folder, and {self.path} is a file.")
        self._file = self.path / "library.json"
        self._entries()

    @property
    def alphas(self) -> dict[str, Formula]:
        """By name, the oldest first. Each knows its `trained_until`, and the dict can be a model's `features`."""
        return self._formulas(self._kept())

    def summary(self) -> pd.DataFrame:
        """By name: its `formula` and `rationale`, the last date of its run (`found`), and its figures in that pool."""
        table = pd.DataFrame(self._kept(), columns=Entry._fields).set_index("name")
        programs = table["text"].astype("str").str.replace(r"(?m)^#.*\n", "", regex=True)
        return table.assign(formula=programs)[["formula", "rationale", "found", *_FIGURES, "run"]]

    def add(self, mined: "MiningResult") -> list[str]:
        """Take in a run's pool, as `mine(library=)` does, and return the names of the alphas that it lacked."""
        if not hasattr(mined, "accepted"):
            raise InputError(f"A library takes what qg.mining.mine returns, not a {type(mined).__name__}.")
        members, base, base_name, run = mined.accepted()
        with storage.lock(self.path / ".lock"):
            entries = {entry.name: entry for entry in self._entries()}
            forms, added = {alpha.normal_form for alpha in self._formulas(entries.values()).values()}, []
            for alpha, _, figures in (member for member in members if member.alpha.normal_form not in forms):
                names = itertools.chain([alpha.name], (f"{alpha.name}_{number}" for number in itertools.count(2)))
                added.append(name := next(each for each in names if each not in entries))
                texts = name, str(alpha), alpha.rationale, describe_time(alpha.trained_until)
                gains = (figures[each] for each in _FIGURES)
                entries[name] = Entry._make([*texts, *gains, base_name, os.path.relpath(run, self.path), False])
            if added:
                base.save(self.path / "bases" / base_name)
                self._write(entries.values())
        return added

    def remove(self, name: str) -> None:
        """Take out an alpha, for good."""
        with storage.lock(self.path / ".lock"):
            if name not in (names := [entry.name for entry in self._kept()]):
                raise UnknownNameError(f"The library has no alpha {name!r}.{suggestion(name, names)}")
            self._write(entry._replace(removed=True) if entry.name == name else entry for entry in self._entries())

    def decay(self, panel: Panel, *, code: Iterable[Callable] | Mapping[str, Callable] = ()) -> Decay:
        """What each alpha adds, on the panel's dates after it was found, to its base and the others mined on that.

        Those dates are its run's holdout, so the first such look is logged as an opening in that run's study.

        Args:
            code: your own functions among a base's features, as in `qg.models.load`.
        """
        check_panel(panel)
        if not (entries := self._kept()):
            raise InputError(f"The library {self.path} has no alphas. Fill it with qg.mining.mine(..., library=).")
        columns, rows, notes = {}, {}, list(panel.notes)
        for base in dict.fromkeys(entry.base for entry in entries):
            group, model = (
                [each for each in entries if each.base == base],
                models.load(self.path / "bases" / base, code=code),
            )
            later = slice(bars_before(panel, group[0].found, inclusive=True), len(panel.dates))
            if later.stop - later.start <= model.horizon + 1:
                continue
            try:
                daily = daily_gains(model, self._formulas(group), panel, later)
            except (DataError, FormulaError) as error:
                notes.append(f"Not tested: {listing(each.name for each in group)}. {str(error).splitlines()[0]}")
                continue
            for run in dict.fromkeys(each.run for each in group):
                self._log_opening(run)
            for name, gains in daily.items():
                test = mean_test(gains, horizon=model.horizon)
                columns[name], rows[name] = gains, (test.mean, test.margin, gains.count())
        since = pd.DataFrame.from_dict(rows, orient="index", columns=["later_gain", "margin", "dates"], dtype=float)
        table = self.summary()[["found", "gain", "validation_gain"]].join(since)
        table["retained"] = table["later_gain"] / table["gain"]
        return Decay(table, pd.DataFrame(columns, panel.dates, table.index, float).dropna(how="all"), tuple(notes))

    def usable(self, panel: Panel, names: Collection[str] | None = None) -> dict[str, Formula]:
        """The alphas that were found by the panel's last date, and whose fields it has; or those of these `names`."""
        if names is not None:
            return self._formulas(each for each in self._entries() if each.name in names)
        fields = {*panel.fields, "raw_close", *classifications(panel)}
        early = self._formulas(each for each in self._kept() if bars_before(panel, each.found) < len(panel.dates))
        return {name: alpha for name, alpha in early.items() if set(alpha.fields) <= fields}

    def __len__(self) -> int:
        return len(self._kept())

    @property
    def verdict(self) -> str:
        """In words: what its figures are worth."""
        return "These figures are from the dates that chose each alpha. decay(panel) tests them on later ones."

    def view(self) -> View:
        table = self.summary()[["found", *_FIGURES, "formula", "rationale"]].rename_axis(None)
        table = labelled(table.assign(formula=table["formula"].str.replace("\n", "; ")))
        return View(f"Library {self.path.name}: {counted(len(table), 'alpha')}", table, (), self.verdict)

    def _kept(self) -> list[Entry]:
        return [entry for entry in self._entries() if not entry.removed]

    def _formulas(self, entries: Iterable[Entry]) -> dict[str, Formula]:
        try:
            return {entry.name: read_formula(entry.text) for entry in entries}
        except FormulaError as error:
            raise self._damaged(error) from error

    def _log_opening(self, run: str) -> None:
        if (path := self.path / run / "study.db").is_file():
            study = Study(path)
            if _REASON not in study.openings["reason"].tolist():
                study.database.log_opening(self.path.name, _REASON)

    def _entries(self) -> list[Entry]:
        if not self._file.exists():
            return []
        stored: Any = storage.read_versioned(self._file, _KIND, _VERSION)
        try:
            entries = [Entry(**each) for each in stored["alphas"]]
        except (KeyError, TypeError) as error:
            raise self._damaged(error) from error
        for entry in entries:
            kinds = Entry.__annotations__.values()
            if not (all(map(isinstance, entry, kinds)) and entry.base.isalnum() and np.isfinite(entry.gain)):
                raise self._damaged(f"the entry of {entry.name!r} has a value of another kind")
        return entries

    def _write(self, entries: Iterable[Entry]) -> None:
        storage.write_versioned(self._file, _KIND, _VERSION, {"alphas": [entry._asdict() for entry in entries]})

    def _damaged(self, reason: object) -> DataError:
        return DataError(
            f"{self._file} is damaged: {reason}. Restore it from a copy, or add its runs to a new library."
        )
