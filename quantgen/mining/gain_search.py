"""The search for what the base lacks. Ideas come from a proposer, and cheap search tunes and combines them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from quantgen import parallel
from quantgen.alpha import Formula
from quantgen.mining import candidates as kinds
from quantgen.mining.agents import AGENTS, BEYOND_BARS, agents_for
from quantgen.mining.bandit import Bandit
from quantgen.mining.base import Base
from quantgen.mining.breeding import Breeder
from quantgen.mining.candidates import Brief, Candidate, Feedback, strongest_first
from quantgen.mining.checks import Checker, Outcome, measured
from quantgen.mining.fitness import Measurement, Scorer
from quantgen.mining.gains import RefittedPool, Standard
from quantgen.mining.grammar import Vocabulary
from quantgen.mining.pool import Pool
from quantgen.mining.proposers import Proposer
from quantgen.mining.pruning import pruned
from quantgen.mining.race import HEAT, Course, Field, Heat, Leg, entered
from quantgen.mining.search import PATIENCE, PROGRESS, REPAIRABLE, Generation, Search
from quantgen.mining.survey import Survey
from quantgen.validation import Study

_SMALLEST_RACE = 32  # candidates in a generation. Fewer are quick enough to score in full
GENERATIONS, LARGEST_GENERATION = 24, 576
_FRESH_SHARE, _CALLS_SHARE, _FEWEST_HEATS = 4, 16, 12
_CALLS_EVERY, _FEWEST_CALLS = 3, 8  # generations; a model writes a large batch much faster than several small ones
_WORTH_SCORING = 0.3  # of the gain that the pool asks for. A race is rough, and a near miss makes a good parent
_BENCH, _BENCH_GENERATIONS, _TUNED = 16, 3, 4
_CHEAP = (kinds.FRESH, kinds.TUNING, kinds.MUTATION, kinds.CROSSOVER, kinds.COMBINATION)
_ON_ERRORS = 0.75  # the share of calls that start from one
_ASKED = (kinds.IDEA, kinds.REVISION)


class Ground:
    """What the searches of a run share: the search's dates with the symbols that count on them, and the base there.

    Args:
        known: the scores of the user's other alphas on the search's dates, by name.
    """

    def __init__(self, base: Base, known: Mapping[str, np.ndarray], cost_bps: float) -> None:
        whole, target = base.stages.scorer, base.stages.scorer.target
        columns = np.flatnonzero(target.scorable.any(axis=0))
        self.base, self.cells, panel = base, base.search_cells(columns), whole.panel.cut(slice(None), columns)
        self.scorer = Scorer(panel, target.horizon, target.fill, self.cells.wanted)
        self.known = {name: self.scorer.measure(np.ascontiguousarray(each[:, columns])) for name, each in known.items()}
        self.standard = Standard.of(self.cells, self.scorer.target.labels, target.horizon, cost_bps)
        self.course, self.vocabulary = Course(panel, self.cells), Vocabulary.of(panel).with_derived()


def _work(scorer: Scorer, course: Course, job: Heat | list[Formula]) -> tuple[int, float] | list[Outcome]:
    return course.run(job) if isinstance(job, Heat) else measured(scorer, job)


class GainSearch(Search):
    """A candidate's fitness is what it adds to the base and to the pool as that stands.

    Args:
        proposer: a language model; or a `Breeder`, which then draws the fresh programs too.
        size: candidates in a generation.
        capacity: the most alphas in the pool while it searches.
    """

    GAINS = ("gain", "turnover", "fitness")

    def __init__(
        self, proposer: Proposer, ground: Ground, study: Study, *, size: int, seed: int, capacity: int
    ) -> None:
        super().__init__(proposer, ground.base.stages, study)
        self._ground, self._size, self._rng = ground, size, np.random.default_rng(seed)
        known, words = ground.known, ground.vocabulary
        self._checker = Checker(ground.scorer, {name: each.sketch for name, each in known.items()}, words)
        scores = [each.on_cells for each in known.values() if each.on_cells is not None]
        self.pool = RefittedPool(ground.cells, scores, ground.standard, capacity)
        self._has_model = not isinstance(proposer, Breeder)
        self._breeder = proposer if isinstance(proposer, Breeder) else Breeder(kinds.GENETIC, words, seed)
        fields = [*words.fields, *(["sector"] if "neutralize" in words.operators else [])]
        self._agents = Bandit(agents_for(fields, (*AGENTS, *BEYOND_BARS)), self._rng)
        self._leads = Bandit(["", *words.extras], self._rng)
        self._cheap = Bandit(_CHEAP, self._rng)
        self._calls = Bandit(_ASKED, self._rng)
        self._bench: dict[Candidate, np.ndarray] = {}
        self._feedback = Feedback()
        self._stale, self._best = 0, 0.0

    @property
    def work(self) -> Callable[[Any], Any]:
        return partial(_work, self._ground.scorer, self._ground.course)

    @property
    def standing(self) -> str:
        return f"{len(self.pool.members)} alphas with a gain of {self.pool.total_gain:.3f}"

    def choose(self, size: int) -> Pool:
        """Drop the members that add nothing there, and then the weakest."""
        return pruned(self.pool, self._ground.base, list(self._ground.known), size)

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._ground.vocabulary, self._ground.scorer.panel, self._ground.cells)

    def _parents(self) -> list[Candidate]:
        found = dict.fromkeys([*self.pool.members, *self._bench]) if self.proposer.breeds else {}
        return [each for each in found if self._breeder.can_breed(each.program)]

    def _plan(self) -> list[Brief]:
        """The model's briefs come first. The others come in heats, each with one operation and one first parent."""
        self._size = max(self._size, min(self._asked // GENERATIONS, LARGEST_GENERATION))  # in a run that is extended
        parents, heat = self._parents(), min(HEAT, max(self._size // _FEWEST_HEATS, 1))
        is_due = len(self.generations) % _CALLS_EVERY == 0 or not parents
        orders = self._requests(parents) if self._has_model and is_due else []
        for idea in [each for each in self._bench if each in parents and each.brief.operation in _ASKED][:_TUNED]:
            orders += [(kinds.TUNING, idea.brief.agent, "", (idea,))] * max(heat // 2, 1)
        if parents or not self._has_model:
            orders += self._fresh(self._size // _FRESH_SHARE if parents else self._size)
        for operation in self._cheap.draw(math.ceil(max(self._size - len(orders), 0) / heat) if parents else 0):
            if operation == kinds.FRESH:
                orders += self._fresh(heat)
                continue
            first, *others = self._drawn(parents, 1 + heat)
            pairs = operation in (kinds.CROSSOVER, kinds.COMBINATION)
            orders += [(operation, first.brief.agent, "", (first, other)[: 1 + pairs]) for other in others]
        numbered = enumerate(orders[: self._size], self._asked + 1)
        return [Brief(number, len(self.generations) + 1, *order) for number, order in numbered]

    def _fresh(self, count: int) -> list[tuple]:
        """Orders by the agents, and with the fields, that have paid."""
        pairs = zip(self._agents.draw(count), self._leads.draw(count), strict=True)
        return [(kinds.FRESH, agent, lead, ()) for agent, lead in pairs]

    def _requests(self, parents: Sequence[Candidate]) -> list[tuple]:
        """The orders for the model. Most build on a formula that the base errs on, and up to half revise a parent."""
        covered, errors = self._survey.findings(self.pool)
        ideas = [
            each
            for each in self.candidates[-_CALLS_EVERY * self._size :]
            if each.brief.operation in _ASKED and each.gain
        ]
        failures = tuple(each for each in strongest_first(ideas)[-2:] if each.tier == kinds.SCORED)
        self._feedback = Feedback(tuple(dict.fromkeys(self._drawn(self.pool.members, 2))), failures, covered, errors)
        count = max(_CALLS_EVERY * self._size // _CALLS_SHARE, _FEWEST_CALLS)
        orders: list[tuple] = []
        revised = self._drawn(parents, self._calls.draw(count // 2).count(kinds.REVISION))
        for row, (_, agent, lead, _) in enumerate(self._fresh(count)):
            if errors and self._rng.random() < _ON_ERRORS:
                lead = errors[self._rng.integers(len(errors))][0]
            if row < len(revised):
                orders.append((kinds.REVISION, revised[row].brief.agent, lead, (revised[row],)))
            else:
                orders.append((kinds.IDEA, agent, lead, ()))
        return orders

    def _generation(
        self, briefs: list[Brief], workers: parallel.Mapper, on_written: Callable[[], object]
    ) -> Generation:
        asked = [brief for brief in briefs if brief.operation in _ASKED]
        ideas = self.proposer.write(asked, self._feedback, on_written) if asked else []
        bred: list[Candidate] = []

        def breed(some: Sequence[Brief]) -> dict[Candidate, Formula]:
            bred.extend(written := self._breeder.write(some, self._feedback, on_written))
            return self._checker.read(written, rewrite=False)

        cheap = [] if self.proposer.stopped else briefs[len(asked) :]
        finalists = breed(cheap) if self._size < _SMALLEST_RACE else self._raced(entered(cheap, breed), workers)
        passed = self._offered(self._checker.read(ideas) | self._checker.rewritten(finalists), workers)
        faulty = [each for each in ideas if each.rejection and each.rejection.check in REPAIRABLE]
        passed |= self._offered(self._checker.read(self.proposer.repair(faulty) if faulty else []), workers)
        self._record([*ideas, *bred], passed)
        if ideas:
            self.proposer.review(ideas)
        self._learn([*ideas, *bred], passed)
        figures = {"alphas": len(self.pool.members), "pool_gain": self.pool.total_gain}
        return Generation([*ideas, *bred], self._parents(), figures)

    def _raced(self, fields: Iterable[Field], workers: parallel.Mapper) -> dict[Candidate, Formula]:
        """The winners of the heats, but for those that show too little to join the pool. The others are OUTRUN."""
        course, regression = self._ground.course, self.pool.regression
        spans = {each: course.stretches[each].cells for each in course.legs(len(self.generations))}
        residuals = dict(zip(spans, parallel.map(regression.residual, spans.values()), strict=True))
        lines = {parent: (scores, 0.0) for parent, scores in self._bench.items()}
        for position, (member, gain) in enumerate(zip(self.pool.members, self.pool.gains(), strict=True)):
            lines[member] = regression.signal(self.pool.fixed + position), gain.sign * gain.gain
        luck = self.pool.standard.luck(self._asked)
        started: list[tuple[Field, float]] = []

        def heat(field: Field) -> Heat:
            for candidate in field.formulas:
                candidate.tier = kinds.OUTRUN
            scores, held = lines[field.parent] if field.parent else (None, 0.0)
            legs = [Leg(each, residuals[each], None if scores is None else scores[spans[each]]) for each in spans]
            started.append((field, least := max(luck, abs(held))))
            return Heat([each.parsed for each in field.formulas.values()], legs, least, held)

        results, winners = list(workers(map(heat, fields))), {}
        for (field, least), (at, gain) in sorted(zip(started, results, strict=True), key=lambda pair: pair[0][0].order):
            if gain > _WORTH_SCORING * least:
                winner, formula = [*field.formulas.items()][at]
                winner.tier, winners[winner] = kinds.REJECTED, formula  # until it has passed the checks
        return winners

    def _offered(self, formulas: dict[Candidate, Formula], workers: parallel.Mapper) -> dict[Candidate, Measurement]:
        """Score them in full, and offer each that passes the checks to the pool."""
        passed = dict(self._checker.passed(formulas, workers))
        for candidate, each in passed.items():
            assert each.on_cells is not None
            candidate.gain, is_clear = self.pool.offer(candidate, each.on_cells, each.turnover, self._asked)
            candidate.fitness = each.fitness.signed(candidate.gain.sign)
            is_member = candidate in self.pool.members
            candidate.tier = kinds.ELITE if is_member else kinds.QUALIFIED if is_clear else kinds.SCORED
        return passed

    def _learn(self, candidates: list[Candidate], passed: Mapping[Candidate, Measurement]) -> None:
        """Credit what paid, and choose the parents that wait outside the pool. A plateau clears those."""
        # Few fresh programs join the pool as they are, so one that adds steadily is enough to tell agents apart.
        fresh = [(each.brief, bool(each.gain and each.strength > 0)) for each in candidates if not each.brief.parents]
        self._agents.learn((brief.agent, won) for brief, won in fresh)
        self._leads.learn((brief.guidance, won) for brief, won in fresh)
        for operations in (self._calls, self._cheap):
            operations.learn((each.brief.operation, each.tier == kinds.ELITE) for each in candidates)
        oldest, gain = len(self.generations) + 2 - _BENCH_GENERATIONS, self.pool.total_gain
        self._stale = 0 if gain > self._best * PROGRESS or not self.generations else self._stale + 1
        self._best = self._best if self._stale else gain
        waiting = {each: scores for each, scores in self._bench.items() if each.brief.generation >= oldest}
        waiting |= {each: found.on_cells for each, found in passed.items() if found.on_cells is not None}
        if self._stale >= PATIENCE:
            self.plateaus, self._stale, waiting = self.plateaus + 1, 0, {}
        ranked = strongest_first(each for each in waiting if each not in self.pool.members)
        latest = [each for each in ranked if each in passed and each.brief.operation in _ASKED]
        self._bench = {each: waiting[each] for each in [*latest[:_BENCH], *ranked[:_BENCH]]}

    def _drawn(self, among: Sequence[Candidate], count: int) -> list[Candidate]:
        return [among[row] for row in self._rng.integers(len(among), size=count)] if among else []
