"""What a search and its controls have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from quantgen import parallel
from quantgen.core.progress import progress_bar
from quantgen.llm import Client
from quantgen.mining.base import Base
from quantgen.mining.breeding import Breeder
from quantgen.mining.gain_search import GainSearch, Ground
from quantgen.mining.grammar import Vocabulary
from quantgen.mining.paper_search import PaperSearch
from quantgen.mining.pool import Pool
from quantgen.mining.proposers import GrammarProposer, IdeaProposer, ModelProposer, Proposer
from quantgen.mining.search import Search
from quantgen.mining.stages import Stages
from quantgen.models.return_model import ReturnModel
from quantgen.models.tabular.model import TabularModel
from quantgen.validation import Study

CAPACITY = 60  # of a pool during the search, at the least, so that a smaller `pool_size` changes no request


@dataclass(frozen=True, eq=False)
class Setup:
    """The data and options of a run.

    Attributes:
        base: None for the paper's search, which has none.
        known: the scores of the user's alphas on the search's dates.
    """

    stages: Stages
    base: Base | None
    known: dict[str, np.ndarray]
    combiner: TabularModel
    cost_bps: float
    pool_size: int
    generation_size: int
    seed: int
    folder: Path
    progress: bool

    @cached_property
    def _ground(self) -> Ground:
        assert self.base is not None
        return Ground(self.base, self.known, self.cost_bps)

    def search(self, source: Client | str, study: Study) -> Search:
        """A search that has not started, by a model or by "genetic" or "random"."""
        size, seed, panel = self.generation_size, self.seed, self.stages.scorer.panel
        words = self._ground.vocabulary if self.base else Vocabulary.of(panel)
        proposer: Proposer
        if isinstance(source, str):
            proposer = (Breeder if self.base else GrammarProposer)(source, words, seed)
        else:
            author = IdeaProposer if self.base else ModelProposer
            proposer = author(source, words, self.stages.validation.horizon, seed, panel.symbols)
        if self.base is None:
            return PaperSearch(proposer, self.stages, study, size=size, seed=seed, known=self.known)
        capacity = max(self.pool_size, CAPACITY)
        return GainSearch(proposer, self._ground, study, size=size, seed=seed, capacity=capacity)

    def advance(
        self,
        search: Search,
        trials: int,
        executor: parallel.Executor,
        plateaus: int = 0,
        after: Callable[[], object] = lambda: None,
    ) -> None:
        """Run a search under a progress bar, and call `after` as each generation ends."""
        with (
            parallel.mapper(search.work, executor) as workers,
            progress_bar(desc=search.proposer.name, total=trials, unit="alpha", show=self.progress) as bar,
        ):
            for _ in search.run(trials, workers, bar.update, plateaus):
                bar.set_postfix_str(f"generation {len(search.generations)}, {search.standing}", refresh=False)
                after()

    def finish(self, search: Search) -> tuple[Pool, ReturnModel | None]:
        """A search's pool, and the signal that is fitted on it and every date before the holdout, if there is one."""
        pool = search.choose(self.pool_size)
        if self.base:
            return pool, self.base.joined(pool.alphas)
        return pool, replace(self.combiner, features=pool.alphas).fit(self.stages.sealed) if pool.members else None
