"""What every search does. It is given a panel that ends before the validation dates, and sees nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from quantgen import parallel
from quantgen.errors import InputError
from quantgen.metrics.overfitting import deflate_either_sign
from quantgen.mining.candidates import OUTRUN, Brief, Candidate
from quantgen.mining.checks import Checker
from quantgen.mining.fitness import Measurement
from quantgen.mining.pool import Pool
from quantgen.mining.proposers import Proposer
from quantgen.mining.stages import Stages
from quantgen.validation import Study
from quantgen.validation.study_database import Recorder
from quantgen.validation.trials import failed_trial, scored_trial

PATIENCE = 3  # generations without progress that make a plateau
PROGRESS = 1.01
REPAIRABLE = ("syntax", "logic", "price level")
_OUTRUN = "It lost a race on a sample of the dates, and was not scored in full."


class Generation(NamedTuple):
    """The candidates that were new in it, the parents that it leaves to the next, and any figures of its pool."""

    candidates: list[Candidate]
    parents: list[Candidate]
    figures: Mapping[str, float] = {}


class Search(ABC):
    """One proposer's generations. The same seed, data and replies give the same search, which is how a run resumes."""

    GAINS: ClassVar[tuple[str, ...]] = ()  # those of a `Gain` that its candidates have
    _checker: Checker

    def __init__(self, proposer: Proposer, stages: Stages, study: Study) -> None:
        self.proposer, self.stages = proposer, stages
        self.generations: list[Generation] = []
        self.candidates: list[Candidate] = []
        self.plateaus = self._asked = 0
        panel, self._study = stages.scorer.panel, study
        self._group = study.score_recorder(panel, panel, None, stages.scorer.target).group

    def run(
        self, trials: int, workers: parallel.Mapper, on_written: Callable[[], object], plateaus: int = 0
    ) -> Iterator[Generation]:
        """Yield generations until there are `trials` candidates, or any given `plateaus`, or the proposer stops.

        `workers` maps `work` over jobs.
        """
        while self._asked < trials and not 0 < plateaus <= self.plateaus and not self.proposer.stopped:
            # Planned in full and then cut, so that a larger budget repeats the requests of a smaller one.
            briefs = self._plan()[: trials - self._asked]
            self._asked += len(briefs)
            generation = self._generation(briefs, workers, on_written)
            if generation.candidates:
                self.generations.append(generation)
                self.candidates += generation.candidates
                yield generation

    @property
    @abstractmethod
    def work(self) -> Callable[[Any], Any]:
        """What is done with each job that can run elsewhere. It holds the data, and changes nothing."""

    @property
    @abstractmethod
    def standing(self) -> str:
        """How far it has come, for a progress bar."""

    @abstractmethod
    def choose(self, size: int) -> Pool:
        """Up to so many alphas that hold on the validation dates."""

    @abstractmethod
    def _plan(self) -> list[Brief]: ...

    @abstractmethod
    def _generation(
        self, briefs: list[Brief], workers: parallel.Mapper, on_written: Callable[[], object]
    ) -> Generation: ...

    def deflated(self) -> pd.DataFrame:
        """By trial number, figures that allow for all the study's trials on these dates, each with either sign."""
        entries = self._study.database.entries(self._group)
        means, confidence = deflate_either_sign([entry.trial.track for entry in entries])
        return pd.DataFrame(
            {"deflated_rank_ic": means, "deflated_sharpe": confidence}, [each.number for each in entries]
        )

    def _record(self, candidates: list[Candidate], passed: Mapping[Candidate, Measurement]) -> None:
        """Programs go into the study with the sign that they were written with, which no result has informed."""
        panel, horizon = self.stages.scorer.panel, self.stages.validation.horizon
        with Recorder(self._study.database, self._group) as recorder:
            for candidate in candidates:
                name, text = candidate.name, candidate.program[:2000]
                if candidate.rejection or candidate.tier == OUTRUN:
                    reason = candidate.rejection.message if candidate.rejection else _OUTRUN
                    recorder.add(failed_trial(name, text, InputError(reason)))
                else:
                    trial = scored_trial(name, text, passed[candidate].rank_ics, horizon, [*panel.notes])
                    recorder.add(trial.made_by([candidate.program], {}, ()))
        for candidate, number in zip(candidates, recorder.numbers, strict=True):
            candidate.trial = number
