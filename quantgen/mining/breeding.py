"""Programs that cost no call: drawn from the grammar, or made from others by tuning, mutating and combining them."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

from quantgen.alpha.formula.operators import OPERATORS
from quantgen.mining.candidates import (
    COMBINATION,
    CROSSOVER,
    FRESH,
    GENETIC,
    MUTATION,
    TUNING,
    Brief,
    Candidate,
    Feedback,
)
from quantgen.mining.grammar import DROPS_UNIT, KEEPS_UNIT, PRICE, RATIO, START, VOLUME, Rule, Vocabulary, rules
from quantgen.mining.proposers import Proposer
from quantgen.mining.terms import FIELD, NUMBER, SIGN, Path, Term, read_term

Choice = TypeVar("Choice")

LARGEST = 28  # terms in a program that is bred: what a reader can still follow
_LADDER = (1, 2, 3, 5, 10, 20, 40, 60, 120, 240)
_ATTEMPTS = 10
_POWERS = {RATIO: (0, 0), PRICE: (1, 0), VOLUME: (0, 1)}
_UNITS = {powers: unit for unit, powers in _POWERS.items()}
_SPANS = ("window", "lag")


class Breeder(Proposer):
    """RANDOM only draws, and GENETIC breeds too. The same seed and briefs give the same programs."""

    def __init__(self, name: str, vocabulary: Vocabulary, seed: int) -> None:
        self.name, self.breeds = name, name == GENETIC
        self._vocabulary, self._random = vocabulary, Random(2 * seed + self.breeds)
        self._units, self._derived = dict(vocabulary.units), tuple(dict(vocabulary.derived))
        self._written: set[int] = set()
        self._kin: dict[object, list[str]] = {}
        for name in vocabulary.operators:
            self._kin.setdefault(_likeness(name), []).append(name)
        self._wrappers = [name for name in vocabulary.operators if _likeness(name)[0][:1] == ("series",)]
        self._wrappers = [name for name in self._wrappers if "series" not in _likeness(name)[0][1:]]

    def can_breed(self, program: str) -> bool:
        """Whether a program is small enough to be a parent."""
        return read_term(program, self._derived).size <= 2 * LARGEST

    def write(self, briefs: Sequence[Brief], feedback: Feedback, on_written: Callable[[], object]) -> list[Candidate]:
        candidates = []
        for brief in briefs:
            # A child keeps its first parent's name, and the idea that a model gave for that.
            title, idea = (brief.parents[0].title, brief.parents[0].rationale) if brief.parents else (self.name, "")
            candidates.append(Candidate(brief, title, idea, self._program(brief)))
            on_written()
        return candidates

    def _program(self, brief: Brief) -> str:
        """One that it has not written before, if a few attempts find one."""
        parents = [read_term(parent.program, self._derived) for parent in brief.parents]
        self._written.update(hash(f"alpha = {parent}") for parent in parents)
        for attempt in range(_ATTEMPTS):
            if brief.operation == FRESH:
                text = self._drawn(self._vocabulary.within(brief.agent, brief.guidance), START)
            else:  # a parent has few windows to tune, and may be too large to add to
                child = self._child(brief.operation if attempt < _ATTEMPTS // 3 else MUTATION, parents)
                text = f"alpha = {child if child.size <= max(LARGEST, parents[0].size) else parents[0]}"
            if hash(text) not in self._written:
                break
        self._written.add(hash(text))
        return text

    def _child(self, operation: str, parents: Sequence[Term]) -> Term:
        if operation == TUNING:
            return self._tuned(parents[0])
        if operation == CROSSOVER:
            return self._crossed(*parents)
        if operation == COMBINATION:
            return self._combined(*parents)
        return self._mutated(parents[0])

    def _tuned(self, term: Term) -> Term:
        """With other windows, or else smoothed."""
        spans = [(path, each) for path, each in term.walk() if each.kind in _SPANS]
        if not spans or self._random.random() < 0.2:
            return Term.call(self._pick(["ts_mean", "decay_linear"]), term, Term("window", self._pick("235")))
        for path, old in self._random.sample(spans, self._pick([1, min(2, len(spans))])):
            ladder = sorted(_LADDER[old.kind == "window" :], key=lambda bars: abs(_step(bars) - _step(float(old.form))))
            term = term.with_term(path, Term(old.kind, str(self._pick(ladder[1:4]))))
        return term

    def _mutated(self, term: Term) -> Term:
        path, old = self._pick(_series(term))
        unit, draw = _UNITS.get(self._powers(old)), self._random.random()
        if draw < 0.35 and old.kind == FIELD:
            new = Term(FIELD, self._pick([name for name, own in self._units.items() if own == unit] or [old.form]))
        elif draw < 0.35 and old.kind in OPERATORS and (kin := self._kin.get(_likeness(old.kind))):
            new = old._replace(kind=(name := self._pick(kin)), form=name + old.form.removeprefix(old.kind))
        elif draw < 0.5 and (inner := self._like(old, old)[1:]):
            new = self._pick(inner)
        elif draw < 0.75 or unit is None:
            new = self._wrapped(old, unit == RATIO)
        else:
            new = read_term(self._drawn(self._vocabulary, Rule(f"{unit}1")))
            if unit == RATIO and self._random.random() < 0.5:
                new = self._combined(old, new)
        return term.with_term(path, new)

    def _wrapped(self, term: Term, is_ratio: bool) -> Term:
        name = self._pick([each for each in self._wrappers if is_ratio or each in KEEPS_UNIT])
        constants = {"window": _LADDER[2:8], "lag": _LADDER[:6], "share": (0.1, 0.2, 0.8, 0.9)}
        return Term.call(name, term, *(Term(kind, str(self._pick(constants[kind]))) for kind in _likeness(name)[0][1:]))

    def _crossed(self, term: Term, donor: Term) -> Term:
        path, old = self._pick(_series(term)[1:] or _series(term))
        return term.with_term(path, self._pick(self._like(old, donor) or [old]))

    def _combined(self, term: Term, other: Term) -> Term:
        """A sum or difference of ranks, or a product in which a part of `other` gates or turns the first."""
        other, sign = self._pick(self._like(Term(NUMBER, "1"), other) or [other]), self._pick("+-**")
        if sign == "*":
            parts = Term.call("zscore", term), Term.call(self._pick(["zscore", "rank"]), other)
        else:
            parts = Term.call("rank", term), Term.call("rank", other)
        return Term.of(SIGN, f"({{}} {sign} {{}})", *parts)

    def _like(self, term: Term, within: Term) -> list[Term]:
        """The parts of `within` that have the term's unit."""
        powers = self._powers(term)
        return [each for _, each in _series(within) if self._powers(each) == powers]

    def _powers(self, term: Term) -> tuple[int, int]:
        """Of price and of volume in its unit."""
        if term.kind == FIELD:
            return _POWERS[self._units.get(term.form, RATIO)]
        if term.kind == SIGN and term.form in ("({} * {})", "({} / {})"):
            (a, b), (c, d), sign = *map(self._powers, term.parts), 1 if "*" in term.form else -1
            return a + sign * c, b + sign * d
        if term.kind in KEEPS_UNIT or term.form in ("({} + {})", "({} - {})", "(-{})"):
            return self._powers(term.parts[0])
        return _POWERS[PRICE if term.kind == "atr" else RATIO]

    def _drawn(self, vocabulary: Vocabulary, rule: Rule) -> str:
        table, text = rules(vocabulary), list[str]()
        pending: list[str] = [rule]
        while pending:
            if isinstance(part := pending.pop(), Rule):
                pending += self._pick(table[part])[::-1]
            else:
                text.append(part)
        return "".join(text)

    def _pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self._random.random() * len(choices))]


def _series(term: Term) -> list[tuple[Path, Term]]:
    """The parts that are not constants or names of groups."""
    found = [(path, each) for path, each in term.walk() if each.parts or each.kind == FIELD]
    return [pair for pair in found if pair[1].form != "sector"] or [((), term)]


def _likeness(name: str) -> tuple[tuple[str, ...], bool, bool]:
    """What operators that can stand in for each other share: their arguments, and what they do to a unit."""
    parameters = [each for each in OPERATORS[name].parameters if each.kind != "min_periods"]
    kinds = tuple(each.kind for each in parameters if each.kind != "series" or each.default is None)
    return kinds, name in KEEPS_UNIT, name in DROPS_UNIT


def _step(bars: float) -> int:
    return sum(bars >= rung for rung in _LADDER)
