"""What `mine` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from quantgen import parallel
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import against_zero, counted
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, UnknownNameError, suggestion
from quantgen.llm.client import Usage
from quantgen.metrics.significance import mean_test
from quantgen.mining import tables
from quantgen.mining.candidates import ELITE, OUTRUN, QUALIFIED, REJECTED, Alpha, ancestors
from quantgen.mining.holdout import MEMORY_NOTE, Method, MiningReport, open_holdout
from quantgen.mining.pool import Accepted, Pool
from quantgen.mining.search import Search
from quantgen.mining.settings import Setup
from quantgen.models.model import checksum
from quantgen.models.return_model import ReturnModel
from quantgen.validation import Study
from quantgen.validation.fingerprints import model_checksum
from quantgen.validation.trials import Group

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_EMPTY = "No candidate was fit for the pool, so there is no combined signal."
_SEEN = "Alphas in the base were chosen on the validation dates, so those dates have informed this search too."
_SHOWN = ["tier", "rank_ic", "deflated_rank_ic", "validation_rank_ic"]
_SHOWN_GAINS = ["gain", "validation_gain", "turnover", "rank_ic"]


@dataclass(frozen=True, eq=False, repr=False)
class MiningResult(Result):
    """A search and its pool. Nothing here has seen the holdout, and every figure is flattered by the search.

    Attributes:
        trials: every candidate by name, with its formula, rationale, tier, measures or rejection, and parents.
        alphas: the rows of those in the pool, with their gain in it, and their figures on the validation dates.
        generations: by generation, the counts of each tier, the median and best RankICIR, and the pool's gain.
        study: in which each candidate is a trial.
        ending: why the search ended before its budget; "" if it did not.
        search: the finished search, with every candidate and generation.
    """

    trials: pd.DataFrame
    alphas: pd.DataFrame
    generations: pd.DataFrame
    study: Study
    ending: str
    search: Search
    _setup: Setup
    _pool: Pool
    _signal: ReturnModel | None
    _panel: Panel
    _usage: Usage | None
    _report: MiningReport | None = field(default=None, init=False)

    @classmethod
    def of(
        cls,
        search: Search,
        setup: Setup,
        pool: Pool,
        signal: ReturnModel | None,
        study: Study,
        panel: Panel,
        usage: Usage | None,
        ending: str,
    ) -> "MiningResult":
        trials = tables.trials_table(search)
        public = trials, tables.alphas_table(pool, trials), tables.generations_table(search), study, ending
        return cls(*public, search, setup, pool, signal, panel, usage)

    @property
    def pool(self) -> dict[str, Alpha]:
        """The chosen alphas by name. Each is a signal, and the dict can be a model's `features`."""
        return self._pool.alphas

    @property
    def signal(self) -> ReturnModel:
        """The base and the pool together: a fitted model with `trained_until`, also saved in the folder's model/."""
        if self._signal is None:
            raise InputError(f"{_EMPTY} Look at result.trials, and try more trials or another model.")
        return self._signal

    @property
    def base(self) -> ReturnModel:
        """The base alone, fitted as `signal` is."""
        if self._setup.base is None:
            raise InputError('A run with fitness="paper" has no base, and no gain for a library to keep.')
        return self._setup.base.alone

    def accepted(self) -> Accepted:
        """What a `Library` takes in."""
        known_by = [model_checksum(self.base.unfitted()), Group.of(self._setup.stages.sealed, slice(None), "").data]
        return Accepted(self._pool.members, self.base, checksum(known_by)[:16], self._setup.folder)

    @property
    def correlations(self) -> pd.DataFrame:
        """Rank correlations on the search's dates, among the pool and the `known` alphas."""
        return self._pool.correlations.copy()

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats of the data and of the run."""
        own = (self.ending, MEMORY_NOTE if self._usage else "", "" if self._signal else _EMPTY)
        seen = _SEEN if self._setup.base and self._setup.base.saw_validation else ""
        return (*self._panel.notes, *filter(None, [*own, seen]))

    def summary(self) -> pd.Series:
        """What was tried, what became of it, and what it cost."""
        tiers, stages = self.trials["tier"], self._setup.stages
        facts = {
            "proposer": self.search.proposer.name,
            "trials": len(tiers),
            "generations": len(self.generations),
            "parsed": float(self.trials["formula"].ne("").mean()),
            "rejected": int(tiers.eq(REJECTED).sum()),
            "outrun": int(tiers.eq(OUTRUN).sum()),
            "qualified": int(tiers.isin([QUALIFIED, ELITE]).sum()),
            "elite": int(tiers.eq(ELITE).sum()),
            "alphas": len(self.alphas),
            "best_rank_ic": float(self.trials["rank_ic"].max()),
            **self._lift(),
            "calls": self._usage.calls if self._usage else 0,
            "tokens": self._usage.tokens if self._usage else 0,
            "validation": describe_time(stages.validation.dates[0]),
            "trained_until": describe_time(stages.sealed.dates[-1]),
            "horizon": stages.validation.horizon,
            "fill": stages.validation.fill,
            "notes": " ".join(self.notes),
        }
        return pd.Series(facts, dtype=object, name="mining")

    def report(self, *, executor: parallel.Executor = None) -> MiningReport:
        """Open the holdout once, for the pool and its signal beside the base and the controls.

        The controls are random programs and a genetic search, each with as many candidates and the same base, checks
        and pool; and the combiner on Alpha158. The report is stored, so asking again is no new opening. After a change
        to the pool it is one, and warns. `executor` measures the controls' candidates, as in `mine`.
        """
        parallel.check_executor(executor)
        mined = Method(self.search.proposer.name, self.trials, self._pool, self._signal)
        notes = [*self._panel.notes, *filter(None, [self.ending, MEMORY_NOTE if self._usage else ""])]
        report = self._report or open_holdout(mined, self.alphas, self._setup, self.study, self._panel, notes, executor)
        object.__setattr__(self, "_report", report)
        return report

    def plot(self) -> "Figure":
        """Fitness by generation, and what became of each generation's candidates."""
        from quantgen.mining import plots

        return plots.fitness(self.trials, self.generations, self._title(), self.notes)

    def plot_lineage(self, name: str | None = None) -> "Figure":
        """The ancestors of one candidate, or of all the pool."""
        from quantgen.mining import plots

        by_name = {candidate.name: candidate for candidate in self.search.candidates}
        if name is not None and name not in by_name:
            raise UnknownNameError(f"There is no candidate {name!r}.{suggestion(name, by_name)}")
        ends = list(self.pool) if name is None else [name]
        family = {*ends, *(ancestor.name for end in ends for ancestor in ancestors(by_name[end]))}
        title = f"Lineage of {name or 'the pool'}"
        return plots.lineage(self.trials[self.trials.index.isin(family)], ends, title, self._panel.notes)

    def plot_correlations(self) -> "Figure":
        """`correlations` as a map."""
        from quantgen.mining import plots

        return plots.correlations(self.correlations, "Rank correlations within the pool", self._panel.notes)

    @property
    def verdict(self) -> str:
        """In words: what the pool added on the validation dates; or after the paper's search, what beats luck."""
        if self.alphas.empty:
            return "The search found no alpha to keep." + " The signal is the base alone." * bool(self._signal)
        if lift := self._lift():
            return (
                "On the validation dates, the search's pool changed the base's RankIC by "
                f"{against_zero(lift['validation_lift'], lift['lift_margin'], '.4f')}. They then chose "
                f"{counted(len(self.alphas), 'alpha')}. Only report() tests those on the holdout."
            )
        above = self.alphas["deflated_rank_ic"].gt(0).sum()
        return (
            f"Of the {len(self.alphas):,} alphas kept, {above:,} beat the luck of {len(self.trials):,} tries on the "
            "search's own dates. Only report() tests them on the holdout."
        )

    def view(self) -> View:
        table = self._shown().assign(formula=self.alphas["formula"].str.replace("\n", "; "))
        return View(self._title(), labelled(table.rename_axis(None)), self.notes, self.verdict, self.plot)

    def __repr__(self) -> str:
        """Without the formulas, which are too wide for a terminal."""
        return self.view()._replace(body=labelled(self._shown().rename_axis(None))).text()

    def _shown(self) -> pd.DataFrame:
        return self.alphas[_SHOWN_GAINS if self._setup.base else _SHOWN]

    def _lift(self) -> dict[str, float]:
        if self._pool.lift is None:
            return {}
        test = mean_test(self._pool.lift, horizon=self._setup.stages.validation.horizon)
        return {"validation_lift": test.mean, "lift_margin": test.margin}

    def _title(self) -> str:
        facts = self.summary()
        start = f"{facts['trials']:,} candidates from {facts['proposer']}:"
        if self._setup.base:
            return f"{start} {self.trials['gain'].count():,} scored in full, {facts['alphas']:,} in the pool"
        return (
            f"{start} {facts['rejected']:,} rejected, "
            f"{facts['qualified']:,} qualified, {facts['elite']:,} elite, {facts['alphas']:,} in the pool"
        )
