"""The checks that a candidate must pass before its fitness counts. Programs are parsed, and never executed."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from quantgen import parallel
from quantgen.alpha import Formula
from quantgen.alpha.formula.engine import program_scores
from quantgen.alpha.formula.program import FIELD, merged
from quantgen.errors import FormulaError, QuantgenWarning, listing, suggestion
from quantgen.mining.candidates import Candidate, Rejection, standard
from quantgen.mining.fitness import SKETCH_CELLS, Measurement, Scorer
from quantgen.mining.grammar import Vocabulary
from quantgen.mining.kernels import sketch_correlations

Outcome: TypeAlias = Measurement | Rejection
Measure: TypeAlias = parallel.Mapper[list[Formula], list[Outcome]]

MOST_MISSING = 0.3
SAME = 0.98  # the correlation from which two candidates are one
_MOST_STEPS, _LONGEST_WINDOW, _LONGEST_PROGRAM = 80, 1_000, 2_000
_AT_ONCE = 4  # programs that share their fields, buffers and common parts
_FEWEST_BATCHES = 16  # with fewer, workers would wait for the last


def measured(scorer: Scorer, formulas: list[Formula]) -> list[Outcome]:
    """The checks that need the data, and no other candidate."""
    program, panel = merged(formula.parsed for formula in formulas), scorer.panel
    found = {step: scorer.measure(scores) for step, scores in program_scores(program, panel)}
    return [_checked(scorer, formula, found[step]) for formula, step in zip(formulas, program.results, strict=True)]


def _checked(scorer: Scorer, formula: Formula, measurement: Measurement) -> Outcome:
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
        vocabulary: one whose derived words programs may use.
    """

    def __init__(self, scorer: Scorer, known: dict[str, np.ndarray], vocabulary: Vocabulary | None = None) -> None:
        self._scorer, self._vocabulary = scorer, vocabulary or Vocabulary((), ())
        self._fields = [*scorer.panel.fields, *(["sector"] if scorer.panel.sectors is not None else [])]
        self._forms: dict[str, str] = {}
        self._rows: dict[str, int] = {}
        self._names: list[str] = []
        self._sketches = np.empty((256, SKETCH_CELLS), np.int8)
        for name, sketch in known.items():
            self._remember(f"your {name}", sketch)

    def check(self, candidates: Sequence[Candidate], measure: Measure) -> dict[Candidate, Measurement]:
        """Give each candidate that fails its `rejection`, and return the measurements of the others.

        `measure` maps `measured` over batches of formulas.
        """
        return dict(self.passed(self.read(candidates), measure))

    def read(self, candidates: Sequence[Candidate], *, rewrite: bool = True) -> dict[Candidate, Formula]:
        """The checks that need no data. Without `rewrite`, programs are left as they were written, which is quicker."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python's own remarks on odd syntax
            warnings.simplefilter("error", QuantgenWarning)
            read = {each: self._read(each, rewrite) for each in candidates if not each.rejection}
        return {candidate: formula for candidate, formula in read.items() if formula}

    def rewritten(self, formulas: dict[Candidate, Formula]) -> dict[Candidate, Formula]:
        """Give the standard text to candidates that were read without it."""
        for candidate in formulas:
            candidate.program = standard(candidate.program)
        return formulas

    def passed(self, formulas: dict[Candidate, Formula], measure: Measure) -> Iterator[tuple[Candidate, Measurement]]:
        """The checks of the scores of candidates that have been `read`."""
        listed = list(formulas.values())
        size = min(len(listed) // _FEWEST_BATCHES + 1, _AT_ONCE)
        outcomes = measure([listed[first : first + size] for first in range(0, len(listed), size)])
        for candidate, outcome in zip(formulas, itertools.chain.from_iterable(outcomes), strict=True):
            if isinstance(outcome, Rejection):
                candidate.rejection = outcome
            elif twin := self._twin(outcome.sketch):
                candidate.rejection = Rejection("correlated", f"It ranks the stocks almost exactly as {twin} does.")
            else:
                self._remember(candidate.name, outcome.sketch)
                yield candidate, outcome

    def likeness(self, candidate: Candidate, others: Sequence[Candidate]) -> float:
        """The size of a checked candidate's largest correlation with others."""
        sketches = self._sketches[[self._rows[other.name] for other in others]]
        return float(np.abs(sketch_correlations(sketches, self._sketches[self._rows[candidate.name]])).max(initial=0))

    def _read(self, candidate: Candidate, rewrite: bool) -> Formula | None:
        try:
            formula = self._parsed(text := self._vocabulary.defined(candidate.program))
            candidate.program = self._rewritten(text) if rewrite else text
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
        if (
            "sector" in formula.parsed.places
            and "sector" not in self._scorer.panel
            and _reads_sector_as_number(formula)
        ):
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
