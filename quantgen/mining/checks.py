"""The checks that a candidate must pass before its fitness counts. Programs are parsed, and never executed."""

import itertools
import warnings
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from quantgen import parallel
from quantgen.alpha import Formula
from quantgen.alpha.formula.program import FIELD
from quantgen.alpha.signals import score_array
from quantgen.errors import FormulaError, QuantgenWarning, listing, suggestion
from quantgen.mining.candidates import Candidate, Rejection, standard
from quantgen.mining.fitness import SKETCH_CELLS, Measurement, Scorer
from quantgen.mining.kernels import sketch_correlations

Measure: TypeAlias = parallel.Mapper[Formula, Measurement | Rejection]

MOST_MISSING = 0.3
SAME = 0.98  # the correlation from which two candidates are one
_MOST_STEPS, _LONGEST_WINDOW, _LONGEST_PROGRAM = 80, 1_000, 2_000


def measured(scorer: Scorer, formula: Formula) -> Measurement | Rejection:
    """The checks that need the data, and no other candidate."""
    measurement = scorer.measure(score_array(formula, scorer.panel))
    if measurement.coverage < 1 - MOST_MISSING:
        return Rejection("missing", f"{1 - measurement.coverage:.0%} of its values are missing.")
    if measurement.varying < 1 - MOST_MISSING:
        return Rejection("constant", f"It gives all stocks one value on {1 - measurement.varying:.0%} of dates.")
    if scorer.depends_on_price_level(formula):
        return Rejection("price level", "It changes with the level of prices. Divide each price by another.")
    return measurement


class Checker:
    """Remembers every program that it has seen, so as to refuse its like.

    Args:
        known: the sketches of alphas that the user already has, by name.
    """

    def __init__(self, scorer: Scorer, known: dict[str, np.ndarray]) -> None:
        self._scorer = scorer
        self._fields = [*scorer.panel.fields, *(["sector"] if scorer.panel.sectors is not None else [])]
        self._forms: dict[str, str] = {}
        self._rows: dict[str, int] = {}
        self._names: list[str] = []
        self._sketches = np.empty((256, SKETCH_CELLS), np.int8)
        for name, sketch in known.items():
            self._remember(f"your {name}", sketch)

    def check(self, candidates: Sequence[Candidate], measure: Measure | None = None) -> dict[Candidate, Measurement]:
        """Give each candidate that fails its `rejection`, and return the measurements of the others.

        `measure` maps `measured` over formulas, by default on threads.
        """
        measure = measure or partial(parallel.imap, partial(measured, self._scorer))
        formulas = {each: formula for each in candidates if not each.rejection and (formula := self._read(each))}
        passed = {}
        for candidate, outcome in zip(formulas, measure(formulas.values()), strict=True):
            if isinstance(outcome, Rejection):
                candidate.rejection = outcome
            elif twin := self._twin(outcome.sketch):
                candidate.rejection = Rejection("correlated", f"It ranks the stocks almost exactly as {twin} does.")
            else:
                self._remember(candidate.name, outcome.sketch)
                passed[candidate] = outcome
        return passed

    def likeness(self, candidate: Candidate, others: Sequence[Candidate]) -> float:
        """The size of a checked candidate's largest correlation with others."""
        sketches = self._sketches[[self._rows[other.name] for other in others]]
        return float(np.abs(sketch_correlations(sketches, self._sketches[self._rows[candidate.name]])).max(initial=0))

    def _read(self, candidate: Candidate) -> Formula | None:
        try:
            formula = self._parsed(candidate.program)
            candidate.program = self._rewritten(candidate.program)
        except (FormulaError, QuantgenWarning) as error:
            candidate.rejection = Rejection("syntax", str(error))
            return None
        candidate.parsed, form = True, formula.normal_form
        if form in self._forms:
            candidate.rejection = Rejection("duplicate", f"It is {self._forms[form]} in other words.")
            return None
        self._forms[form] = candidate.name
        return formula

    def _parsed(self, text: str) -> Formula:
        if len(text) > _LONGEST_PROGRAM:
            raise FormulaError(f"The program has {len(text):,} characters, and the limit is {_LONGEST_PROGRAM:,}.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python's own remarks on odd syntax
            warnings.simplefilter("error", QuantgenWarning)
            formula = Formula(text)
        for name in formula.parsed.places:
            if name not in self._fields:
                hint = suggestion(name, self._fields)
                raise FormulaError(f"There is no field {name!r}.{hint} The fields are {listing(self._fields, 30)}.")
        if formula.parsed.symbol_places:
            raise FormulaError("A program names no symbol. The market's mean is cs_mean(x).")
        steps = [step for _, step in formula.parsed.needed() if step.inputs]
        if len(steps) > _MOST_STEPS or any(bars > _LONGEST_WINDOW for step in steps for bars in step.constants):
            raise FormulaError(f"A program has at most {_MOST_STEPS} operations, over {_LONGEST_WINDOW:,} bars each.")
        if "sector" not in self._scorer.panel and _reads_sector_as_number(formula):
            raise FormulaError("sector names a group, and is no number. Use it only as in neutralize(x, sector).")
        return formula

    def _rewritten(self, text: str) -> str:
        """The standard text, which must load with either sign: rewriting can add a level, or spell out a keyword."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            Formula(standard(text, -1))
            return standard(text)

    def _twin(self, sketch: np.ndarray) -> str | None:
        sizes = np.abs(sketch_correlations(self._sketches[: len(self._names)], sketch))
        return self._names[sizes.argmax()] if sizes.max(initial=0) >= SAME else None

    def _remember(self, name: str, sketch: np.ndarray) -> None:
        row = self._rows[name] = len(self._names)
        if row == len(self._sketches):
            self._sketches = np.concatenate([self._sketches, np.empty_like(self._sketches[: row // 2])])
        self._sketches[row] = sketch
        self._names.append(name)


def _reads_sector_as_number(formula: Formula) -> bool:
    """Its codes follow the alphabet, so any order or sum of them is an accident of the sectors' names."""
    program = formula.parsed
    sectors = {number for number, step in program.needed() if (step.operator, step.constants) == (FIELD, ("sector",))}
    read = (step.inputs[:1] if step.operator == "neutralize" else step.inputs for _, step in program.needed())
    return not sectors.isdisjoint(itertools.chain(program.results, *read))
