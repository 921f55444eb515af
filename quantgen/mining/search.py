"""The evolutionary search. It is given a panel that ends before the validation dates, and sees nothing else."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.errors import InputError
from quantgen.metrics.overfitting import deflate_either_sign
from quantgen.mining import candidates as kinds
from quantgen.mining.agents import GUIDANCE, Agent, agents_for
from quantgen.mining.candidates import Brief, Candidate, Feedback
from quantgen.mining.checks import Checker, Measure
from quantgen.mining.fitness import ELITE_BAR, QUALIFYING_BAR, Measurement, Scorer
from quantgen.mining.proposers import Proposer
from quantgen.validation import Study
from quantgen.validation.study_database import Recorder
from quantgen.validation.trials import failed_trial, scored_trial

MOST_PARENTS, SURVIVORS, MOST_AGENTS = 32, 2, 13
PATIENCE = 3
_PROGRESS = 1.01  # the best elite must improve by this factor
_KINDRED = 0.9  # a parent that correlates more with a stronger one would only crowd the next generation
_INJECTED_SHARE, _BRIEFS_PER_AGENT, _CHILDREN_PER_PARENT = 4, 3, 6
_REPAIRS, _REPAIRABLE = 1, ("syntax", "logic", "price level")
_OPERATIONS = (kinds.MUTATION, kinds.CROSSOVER, kinds.BOTH)


class Generation(NamedTuple):
    """The candidates that were new in it, and the parents that it leaves to the next."""

    candidates: list[Candidate]
    parents: list[Candidate]


class Search:
    """One proposer's generations. The same seed, data and replies give the same search, which is how a run resumes.

    Args:
        size: candidates in a generation.
        known: sketches of the user's alphas, by name.
    """

    def __init__(
        self, proposer: Proposer, scorer: Scorer, study: Study, *, size: int, seed: int, known: dict[str, np.ndarray]
    ) -> None:
        self.proposer = proposer
        self.generations: list[Generation] = []
        self.plateaus = 0
        self._scorer, self._study, self._size = scorer, study, size
        self._group = study.score_recorder(scorer.panel, scorer.panel, None, scorer.target).group
        self._checker, self._rng = Checker(scorer, known), np.random.default_rng(seed)
        self._agents = self._deck(agents_for(scorer.panel.fields))
        self._guidance = itertools.cycle(GUIDANCE)
        self._parents: list[Candidate] = []
        self._survivors: list[Candidate] = []
        self._age = self._stale = self._asked = 0
        self._best = 0.0

    @property
    def candidates(self) -> list[Candidate]:
        """All so far, in order."""
        return [candidate for generation in self.generations for candidate in generation.candidates]

    def run(
        self, trials: int, measure: Measure, on_written: Callable[[], object], plateaus: int = 0
    ) -> Iterator[Generation]:
        """Yield generations until there are `trials` candidates, or any given `plateaus`, or the proposer stops."""
        while self._asked < trials and not 0 < plateaus <= self.plateaus and not self.proposer.stopped:
            # Planned in full and then cut, so that a larger budget repeats the requests of a smaller one.
            briefs = self._plan()[: trials - self._asked]
            self._asked += len(briefs)
            candidates = self.proposer.write(briefs, self._feedback(), on_written)
            self._record(candidates, self._check(candidates, measure))
            self.proposer.review(candidates)
            grade(candidates)
            self._select(candidates)
            if candidates:
                self.generations.append(Generation(candidates, self._parents))
                yield self.generations[-1]

    def deflated(self) -> pd.DataFrame:
        """By trial number, figures that allow for all the study's trials on these dates, each with either sign."""
        entries = self._study.database.entries(self._group)
        means, confidence = deflate_either_sign([entry.trial.track for entry in entries])
        return pd.DataFrame(
            {"deflated_rank_ic": means, "deflated_sharpe": confidence}, [each.number for each in entries]
        )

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
                pending = self.proposer.repair([c for c in pending if c.rejection and c.rejection.check in _REPAIRABLE])
            measured = self._checker.check(pending, measure)
            self.proposer.judge(list(measured))
            passed |= {candidate: each for candidate, each in measured.items() if not candidate.rejection}
        return passed

    def _record(self, candidates: list[Candidate], passed: dict[Candidate, Measurement]) -> None:
        """Programs go into the study with the sign that they were written with, which no result has informed."""
        panel, target = self._scorer.panel, self._scorer.target
        with Recorder(self._study.database, self._group) as recorder:
            for candidate in candidates:
                name, text = candidate.name, candidate.program[:2000]
                if candidate.rejection:
                    recorder.add(failed_trial(name, text, InputError(candidate.rejection.message)))
                else:
                    candidate.fitness = passed[candidate].fitness
                    trial = scored_trial(name, text, passed[candidate].rank_ics, target.horizon, [*panel.notes])
                    recorder.add(trial.made_by([candidate.program], {}, ()))
        for candidate, number in zip(candidates, recorder.numbers, strict=True):
            candidate.trial = number

    def _select(self, candidates: list[Candidate]) -> None:
        """Choose the next parents. After a plateau, start again from fresh programs and the surviving elites."""
        elites = [each for each in candidates if each.tier == kinds.ELITE]
        newcomers = strongest_first([each for each in candidates if each.tier in (kinds.QUALIFIED, kinds.ELITE)])
        best = max((each.strength for each in elites or newcomers), default=0.0)
        self._stale = 0 if self._age == 0 or best > self._best * _PROGRESS else self._stale + 1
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


def strongest_first(candidates: Sequence[Candidate]) -> list[Candidate]:
    """By RankICIR, and the older first on a tie."""
    return sorted(candidates, key=lambda each: (-each.strength, each.brief.number))
