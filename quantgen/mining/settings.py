"""What a search and its controls have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from quantgen import parallel
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.core.progress import progress_bar
from quantgen.mining.checks import measured
from quantgen.mining.grammar import Vocabulary
from quantgen.mining.pool import Pool, Stages, choose, combine
from quantgen.mining.proposers import Proposer
from quantgen.mining.search import Search
from quantgen.models.tabular.model import TabularModel
from quantgen.validation import Study


@dataclass(frozen=True, eq=False)
class Setup:
    """The data and options of a run. `known` holds the scores of the user's alphas on the search's dates."""

    stages: Stages
    known: dict[str, np.ndarray]
    combiner: TabularModel
    pool_size: int
    generation_size: int
    seed: int
    folder: Path
    progress: bool

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The words that programs may use."""
        return Vocabulary.of(self.stages.scorer.panel)

    def search(self, proposer: Proposer, study: Study) -> Search:
        """A search that has not started."""
        scorer = self.stages.scorer
        known = {name: scorer.measure(scores).sketch for name, scores in self.known.items()}
        return Search(proposer, scorer, study, size=self.generation_size, seed=self.seed, known=known)

    def advance(
        self,
        search: Search,
        trials: int,
        executor: parallel.Executor,
        plateaus: int = 0,
        after: Callable[[], object] = lambda: None,
    ) -> None:
        """Run a search under a progress bar, and call `after` as each generation ends."""
        best = 0.0
        with (
            parallel.mapper(partial(measured, self.stages.scorer), executor) as measure,
            progress_bar(desc=search.proposer.name, total=trials, unit="alpha", show=self.progress) as bar,
        ):
            for generation in search.run(trials, measure, bar.update, plateaus):
                best = max([best, *(each.fitness.rank_ic for each in generation.candidates if each.fitness)])
                bar.set_postfix_str(f"generation {len(search.generations)}, best RankIC {best:.3f}", refresh=False)
                after()

    def finish(self, search: Search) -> tuple[Pool, TabularModel | None]:
        """A search's pool, and the signal that combines it."""
        known = {name: doubled_ranks(scores) for name, scores in self.known.items()}
        pool = choose(search.candidates, self.stages, known, self.pool_size)
        return pool, combine(pool, self.combiner, self.stages)
