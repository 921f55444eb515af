"""A run's stages, the pool of alphas that differ from each other, their combination, and the tables of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen import models
from quantgen.alpha import Formula
from quantgen.alpha.evaluation import Target, is_one_signal
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.kernels.ic import spearman
from quantgen.alpha.labels import bars_before, label_reach, resolve_fill
from quantgen.alpha.lookahead import checked_scores
from quantgen.alpha.signals import aligned_scores, named_signals, score_array
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.data.price_vetoes import refuse_suspects
from quantgen.errors import DataError, InputError, check_choice, check_number
from quantgen.mining.candidates import ELITE, QUALIFIED, REJECTED, SCORED, Alpha, Candidate, one_line, signed_program
from quantgen.mining.fitness import MEASURES, QUALIFYING_BAR, Scorer
from quantgen.mining.search import Search, strongest_first
from quantgen.models.domains import VALIDATION_SHARE
from quantgen.models.tabular.model import TabularModel

_FEWEST_SYMBOLS, _FEWEST_SEARCH_DATES, _FEWEST_VALIDATION_DATES = 3, 40, 10
MOST_CORRELATION = 0.5
COMBINERS = {"ridge": "Ridge", "xgboost": "XGBoost"}
_DEFLATED = ["deflated_rank_ic", "deflated_sharpe"]
_POOL_COLUMNS = [
    "formula",
    "rationale",
    "tier",
    *MEASURES,
    *_DEFLATED,
    "sign",
    "generation",
    "operation",
    "parents",
    "agent",
]


@dataclass(frozen=True, eq=False)
class Stages:
    """All that mining may read. Neither panel holds a bar of the holdout, or a symbol that first trades in it.

    Attributes:
        sealed: every bar before the holdout.
        scorer: of the bars before the validation dates, which are all that the search sees.
        validation: the labels of the validation dates.
    """

    sealed: Panel
    scorer: Scorer
    validation: Target

    @classmethod
    def of(
        cls, panel: Panel, holdout: DateLike, validation: DateLike | None, horizon: int, fill: str | None
    ) -> "Stages":
        """By default the validation dates are the last fifth of those before the holdout."""
        check_number("horizon", horizon, at_least=1, whole=True)
        fill, bars = resolve_fill(panel, fill), bars_before(panel, holdout)
        searched = bars - round(VALIDATION_SHARE * bars) if validation is None else bars_before(panel, validation)
        reach = label_reach(horizon, fill)
        needs = _FEWEST_SEARCH_DATES + reach, _FEWEST_VALIDATION_DATES + reach
        if searched < needs[0] or bars - searched < needs[1]:
            raise DataError(
                f"The panel starts on {describe_time(panel.dates[0])} and has {bars:,} bars before the holdout, "
                f"{min(searched, bars):,} to search on and {max(bars - searched, 0):,} to validate on. Mining needs "
                f"at least {needs[0]} and {needs[1]}. Load more history, or move the holdout or the validation date."
            )
        sealed, search = _first_bars(panel, bars), _first_bars(panel, searched)
        refuse_suspects(sealed, "which formulas are chosen")
        scorer = Scorer(search, horizon, fill)
        if not np.isfinite(scorer.target.rank_ics(scorer.target.labels)).any():
            raise DataError("No date before the holdout has returns that differ between members, so nothing can rank.")
        return cls(sealed, scorer, Target(sealed, horizon, fill, sealed.dates[searched], None))

    def search_scores(self, signal: Any, name: str, panel: Panel) -> np.ndarray:
        """A user's signal, or table of scores for `panel`, on the search's dates and symbols."""
        search = self.scorer.panel
        if isinstance(signal, pd.DataFrame):
            signal = panel.frame(aligned_scores(signal, panel, name)).loc[search.dates, search.symbols]
            return aligned_scores(signal, search, name)
        return checked_scores(signal, search, remedy="")


def by_name(signals: Any) -> dict[str, Any]:
    """One signal or table of scores, or a list or dict of them."""
    if isinstance(signals, Mapping):
        return {str(name): signal for name, signal in signals.items()}
    return named_signals([signals] if is_one_signal(signals) else signals)


def _first_bars(panel: Panel, bars: int) -> Panel:
    """A copy, since a slice would keep the later bars within reach."""
    traded = panel.symbols[np.isfinite(panel.array("close")[:bars]).any(axis=0)]
    if len(traded) < _FEWEST_SYMBOLS:
        raise DataError(
            f"Mining ranks symbols against each other, so it needs at least {_FEWEST_SYMBOLS}, and "
            f"{len(traded)} had a price by {describe_time(panel.dates[bars - 1])}. Load more symbols."
        )
    return panel.until(panel.dates[bars - 1]).select(traded)


class Member(NamedTuple):
    """An alpha of the pool, the candidate that it was, and its RankIC on the validation dates."""

    alpha: Alpha
    candidate: Candidate
    validation_rank_ic: float


@dataclass(frozen=True, eq=False)
class Pool:
    """The chosen alphas, and their mean daily rank correlations with each other and with the user's."""

    members: list[Member]
    correlations: pd.DataFrame

    @property
    def alphas(self) -> dict[str, Alpha]:
        """By name, in the order in which they were chosen."""
        return {member.alpha.name: member.alpha for member in self.members}


def choose(candidates: Sequence[Candidate], stages: Stages, known: Mapping[str, np.ndarray], size: int) -> Pool:
    """Take candidates in order of merit while they keep their sign on the validation dates and are like no other.

    Args:
        known: the ranks of the user's alphas on the search's dates.
    """
    members: list[Member] = []
    ranks = list(known.values())  # not by name, since an earlier run's alpha may share a candidate's
    for candidate in by_merit(candidates):
        if len(members) == size:
            break
        formula = Formula(signed_program(candidate))
        own = doubled_ranks(score_array(formula, stages.scorer.panel))
        if any(abs(_correlation(own, other)) > MOST_CORRELATION for other in ranks):
            continue
        rank_ic = _mean(stages.validation.rank_ics(stages.validation.scores(formula, candidate.name)))
        if rank_ic > 0:
            members.append(Member(Alpha(candidate, stages.sealed.dates[-1]), candidate, rank_ic))
            ranks.insert(len(members) - 1, own)
    names = [member.alpha.name for member in members]
    names += [f"your {name}" if name in names else name for name in known]
    table = np.eye(len(names))
    for row, column in zip(*np.triu_indices(len(names), 1), strict=True):
        table[row, column] = table[column, row] = _correlation(ranks[row], ranks[column])
    return Pool(members, pd.DataFrame(table, names, names))


def by_merit(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Elites, then the qualified, then those that only reach a qualified alpha's floors of RankIC and RankICIR."""
    _, rank_ic, _, rank_icir, _ = QUALIFYING_BAR.floors
    fit = [
        each for each in candidates if each.fitness and each.fitness.rank_ic >= rank_ic and each.strength >= rank_icir
    ]
    return sorted(strongest_first(fit), key=lambda each: (ELITE, QUALIFIED, SCORED).index(each.tier))


def as_combiner(combiner: str | TabularModel, stages: Stages) -> TabularModel:
    """The unfitted model, set to the search's label."""
    if isinstance(combiner, str):
        check_choice("combiner", combiner, COMBINERS)
        combiner = getattr(models, COMBINERS[combiner])()
    if not isinstance(combiner, TabularModel):
        raise InputError(f'combiner is "ridge", "xgboost" or a model such as qg.models.Ridge(), not {combiner!r}.')
    return replace(combiner, features=None, horizon=stages.validation.horizon, fill=stages.validation.fill)


def combine(pool: Pool, combiner: TabularModel, stages: Stages) -> TabularModel | None:
    """The combiner fitted on the pool and every date before the holdout; None for an empty pool."""
    return replace(combiner, features=pool.alphas).fit(stages.sealed) if pool.members else None


def _correlation(ranks: np.ndarray, other: np.ndarray) -> float:
    return _mean(spearman(ranks, other))


def _mean(daily: np.ndarray) -> float:
    known = daily[np.isfinite(daily)]
    return float(known.mean()) if len(known) else 0.0


def trials_table(search: Search) -> pd.DataFrame:
    """A row for each candidate, by name."""
    table = pd.DataFrame([_row(candidate) for candidate in search.candidates]).set_index("name")
    deflated = search.deflated().loc[table["trial"], _DEFLATED].set_axis(table.index)
    for offset, name in enumerate(_DEFLATED, 1):
        table.insert(table.columns.get_loc(MEASURES[-1]) + offset, name, deflated[name])
    return table


def alphas_table(pool: Pool, trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each alpha of the pool, by name."""
    table = trials.loc[list(pool.alphas), _POOL_COLUMNS]
    validation = np.array([member.validation_rank_ic for member in pool.members], float)
    table.insert(table.columns.get_loc("sign"), "validation_rank_ic", validation)
    return table


def generations_table(search: Search) -> pd.DataFrame:
    """A row for each generation: what became of its candidates, and the RankICIR of those that were scored."""
    rows = {}
    for candidates, parents in search.generations:
        tiers, strengths = [each.tier for each in candidates], _strengths(candidates)
        rows[candidates[0].brief.generation] = {
            "candidates": len(candidates),
            "rejected": tiers.count(REJECTED),
            "qualified": tiers.count(QUALIFIED) + tiers.count(ELITE),
            "elite": tiers.count(ELITE),
            "parents": len(parents),
            "median_rank_icir": strengths.median(),
            "best_rank_icir": strengths.max(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("generation")


def _strengths(candidates: Sequence[Candidate]) -> pd.Series:
    return pd.Series([each.strength for each in candidates if each.fitness], dtype=float)


def _row(candidate: Candidate) -> dict[str, object]:
    brief, (check, message) = candidate.brief, candidate.rejection or ("", "")
    return {
        "name": candidate.name,
        "formula": signed_program(candidate),
        "rationale": candidate.rationale,
        "tier": candidate.tier,
        **{name: getattr(candidate.fitness, name, np.nan) for name in (*MEASURES, "sign")},
        "rejection": check,
        "reason": one_line(message),
        "repairs": candidate.repairs,
        "generation": brief.generation,
        "operation": brief.operation,
        "parents": " ".join(parent.name for parent in brief.parents),
        "agent": brief.agent.name,
        "level": brief.agent.level,
        "guidance": brief.guidance,
        "trial": candidate.trial,
    }
