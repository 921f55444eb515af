"""The search of CogAlpha (arXiv 2511.18850), which scores each candidate alone, on five measures."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from quantgen import parallel
from quantgen.alpha import Formula
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.signals import score_array
from quantgen.mining import candidates as kinds
from quantgen.mining.agents import GUIDANCE, Agent, agents_for
from quantgen.mining.candidates import Alpha, Brief, Candidate, Feedback, signed_program, strongest_first
from quantgen.mining.checks import Checker, Measure, measured
from quantgen.mining.fitness import ELITE_BAR, QUALIFYING_BAR, Measurement
from quantgen.mining.pool import Member, Pool, correlation_table, known_mean, rank_correlation
from quantgen.mining.proposers import Proposer
from quantgen.mining.search import PATIENCE, PROGRESS, REPAIRABLE, Generation, Search
from quantgen.mining.stages import Stages
from quantgen.validation import Study

MOST_PARENTS, SURVIVORS, MOST_AGENTS = 32, 2, 13
MOST_CORRELATION = 0.5
_KINDRED = 0.9  # a parent that correlates more with a stronger one would only crowd the next generation
_INJECTED_SHARE, _BRIEFS_PER_AGENT, _CHILDREN_PER_PARENT = 4, 3, 6
_REPAIRS = 1
_OPERATIONS = (kinds.MUTATION, kinds.CROSSOVER, kinds.BOTH)


class PaperSearch(Search):
    """Every candidate is the proposer's, and is scored in full.

    Args:
        size: candidates in a generation.
        known: the scores of the user's alphas on the search's dates, by name.
    """

    def __init__(
        self, proposer: Proposer, stages: Stages, study: Study, *, size: int, seed: int, known: Mapping[str, np.ndarray]
    ) -> None:
        super().__init__(proposer, stages, study)
        scorer, self._size, self._known = stages.scorer, size, known
        self._checker = Checker(scorer, {name: scorer.measure(scores).sketch for name, scores in known.items()})
        self._rng = np.random.default_rng(seed)
        self._agents = self._deck(agents_for(scorer.panel.fields))
        self._guidance = itertools.cycle(GUIDANCE)
        self._parents: list[Candidate] = []
        self._survivors: list[Candidate] = []
        self._age = self._stale = 0
        self._best = 0.0

    @property
    def work(self) -> Callable[[Any], Any]:
        return partial(measured, self.stages.scorer)

    @property
    def standing(self) -> str:
        return f"best RankIC {max((each.fitness.rank_ic for each in self.candidates if each.fitness), default=0):.3f}"

    def choose(self, size: int) -> Pool:
        """Take candidates in order of merit while they keep their sign there, and are like no other."""
        members: list[Member] = []
        stages, ranks = self.stages, [doubled_ranks(scores) for scores in self._known.values()]
        for candidate in by_merit(self.candidates):
            if len(members) == size:
                break
            formula = Formula(signed_program(candidate))
            own = doubled_ranks(score_array(formula, stages.scorer.panel))
            if any(abs(rank_correlation(own, other)) > MOST_CORRELATION for other in ranks):
                continue
            rank_ic = known_mean(stages.validation.rank_ics(stages.validation.scores(formula, candidate.name)))
            if rank_ic > 0:
                alpha = Alpha(candidate, stages.sealed.dates[-1])
                members.append(Member(alpha, candidate, {"validation_rank_ic": rank_ic}))
                ranks.insert(len(members) - 1, own)
        table = np.eye(len(ranks))
        for row, column in zip(*np.triu_indices(len(ranks), 1), strict=True):
            table[row, column] = table[column, row] = rank_correlation(ranks[row], ranks[column])
        return Pool(members, correlation_table(table, members, list(self._known)), ("validation_rank_ic",))

    def _generation(
        self, briefs: list[Brief], workers: parallel.Mapper, on_written: Callable[[], object]
    ) -> Generation:
        candidates = self.proposer.write(briefs, self._feedback(), on_written)
        passed = self._check(candidates, workers)
        for candidate, measurement in passed.items():
            candidate.fitness = measurement.fitness
        self._record(candidates, passed)
        self.proposer.review(candidates)
        grade(candidates)
        self._select(candidates)
        return Generation(candidates, self._parents)

    def _plan(self) -> list[Brief]:
        injected = self._size // _INJECTED_SHARE if self._age % 2 == 0 else 0
        children = _CHILDREN_PER_PARENT * len(self._parents) if self._age and self.proposer.breeds else 0
        fresh = max(injected, self._size - children)
        count = min(MOST_AGENTS, -(-fresh // _BRIEFS_PER_AGENT))
        themes = [(next(self._agents), next(self._guidance)) for _ in range(count)]
        orders: list[tuple[str, Agent, str, tuple[Candidate, ...]]]
        orders = [(kinds.FRESH, *themes[row * count // fresh], ()) for row in range(fresh)]
        for _ in range(self._size - fresh):
            operation = _OPERATIONS[self._rng.integers(len(_OPERATIONS))] if self._parents[1:] else kinds.MUTATION
            parents = self._drawn(self._parents, 1 if operation == kinds.MUTATION else 2)
            orders.append((operation, parents[0].brief.agent, "", parents))
        return [Brief(self._asked + row, len(self.generations) + 1, *order) for row, order in enumerate(orders, 1)]

    def _feedback(self) -> Feedback:
        if not self.generations:
            return Feedback()
        failures = [each for each in self.generations[-1].candidates if each.tier == kinds.SCORED]
        effective = [each for each in self.candidates if each.tier in (kinds.QUALIFIED, kinds.ELITE)]
        return Feedback(self._drawn(effective, 2), tuple(strongest_first(failures)[-2:]))

    def _check(self, candidates: list[Candidate], measure: Measure) -> dict[Candidate, Measurement]:
        passed: dict[Candidate, Measurement] = {}
        pending = candidates
        for attempt in range(_REPAIRS + 1):
            if attempt:
                pending = self.proposer.repair([c for c in pending if c.rejection and c.rejection.check in REPAIRABLE])
            measured = self._checker.check(pending, measure)
            self.proposer.judge(list(measured))
            passed |= {candidate: each for candidate, each in measured.items() if not candidate.rejection}
        return passed

    def _select(self, candidates: list[Candidate]) -> None:
        """Choose the next parents. After a plateau, start again from fresh programs and the surviving elites."""
        elites = [each for each in candidates if each.tier == kinds.ELITE]
        newcomers = strongest_first([each for each in candidates if each.tier in (kinds.QUALIFIED, kinds.ELITE)])
        best = max((each.strength for each in elites or newcomers), default=0.0)
        self._stale = 0 if self._age == 0 or best > self._best * PROGRESS else self._stale + 1
        self._best, self._age = max(self._best, best), self._age + 1
        self._survivors = strongest_first([*self._survivors, *elites])[:SURVIVORS]
        older, self._parents = self._parents, list(self._survivors)
        if self._stale >= PATIENCE:
            self.plateaus += 1
            self._age, self._stale, self._best, newcomers, older = 0, 0, 0.0, [], []
        for candidate in (*newcomers, *older):
            if len(self._parents) < MOST_PARENTS and self._checker.likeness(candidate, self._parents) < _KINDRED:
                self._parents.append(candidate)
        self.proposer.keep(self._parents)

    def _drawn(self, pool: Sequence[Candidate], count: int) -> tuple[Candidate, ...]:
        return tuple(pool[row] for row in self._rng.permutation(len(pool))[:count])

    def _deck(self, agents: list[Agent]) -> Iterator[Agent]:
        """Agents at random, but none twice before all have had a turn."""
        while True:
            yield from (agents[row] for row in self._rng.permutation(len(agents)))


def grade(candidates: Sequence[Candidate]) -> None:
    """Give a tier to each of one generation's candidates that has a fitness."""
    scored = [each for each in candidates if each.fitness]
    table = [each.measured for each in scored]
    for each, qualified, elite in zip(
        scored, QUALIFYING_BAR.cleared_by(table), ELITE_BAR.cleared_by(table), strict=True
    ):
        each.tier = kinds.ELITE if elite else kinds.QUALIFIED if qualified else kinds.SCORED


def by_merit(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Elites, then the qualified, then those that only reach a qualified alpha's floors of RankIC and RankICIR."""
    _, rank_ic, _, rank_icir, _ = QUALIFYING_BAR.floors
    fit = [
        each for each in candidates if each.fitness and each.fitness.rank_ic >= rank_ic and each.strength >= rank_icir
    ]
    return sorted(strongest_first(fit), key=lambda each: (kinds.ELITE, kinds.QUALIFIED, kinds.SCORED).index(each.tier))
