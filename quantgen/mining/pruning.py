"""The validation dates' part in a search for gain: they test its pool, and then choose among its alphas."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.kernels.ic import spearman
from quantgen.mining.base import Base
from quantgen.mining.candidates import Alpha
from quantgen.mining.cells import Cells
from quantgen.mining.gains import RefittedPool
from quantgen.mining.pool import Member, Pool, correlation_table, known_mean
from quantgen.mining.regression import Regression, partials, without

FIGURES = ("gain", "turnover", "fitness", "validation_gain", "validation_rank_ic")


def pruned(pool: RefittedPool, base: Base, known: Sequence[str], size: int) -> Pool:
    """Drop, one at a time, the members whose gain turns on the validation dates, and then the weakest on all dates."""
    target, cells, fixed = base.stages.validation, base.validation_cells, pool.fixed
    later, rank_ics = [], {}
    for member in pool.members:
        scores = target.scores(Formula(member.program), member.name)
        later.append(cells.ranked(scores))
        rank_ics[member] = member.measured.sign * known_mean(target.rank_ics(scores))
    lift = _lift(cells, later, np.delete(pool.regression.coefficients(), np.arange(1, fixed)))

    members, turnovers = list(pool.members), [each.turnover for each in pool.gains()]
    searched = pool.regression.products
    validated = Regression(cells.label, [cells.base, *later], cells.periods(1)).products
    share = len(cells) / (len(cells) + pool.regression.periods[-1])
    while True:
        found, signs = partials(searched), np.array([member.measured.sign for member in members])
        gains, tested = signs * found.gain[fixed:], signs * partials(validated).gain[1:]
        worth = np.minimum(gains, tested)
        if (worth > 0).all():
            worth = (gains + share * (tested - gains)) * pool.standard.discount(turnovers)
        if len(members) <= size and (worth > 0).all():
            break
        weakest = int(worth.argmin())
        searched, validated = without(searched, fixed + weakest), without(validated, 1 + weakest)
        del members[weakest], turnovers[weakest]

    order, fitness = np.argsort(-worth, kind="stable"), pool.standard.fitness(found, turnovers)
    table = np.column_stack([gains, turnovers, fitness, tested, [rank_ics[member] for member in members]]).tolist()
    last = base.stages.sealed.dates[-1]
    chosen = [Member(Alpha(members[at], last), members[at], dict(zip(FIGURES, table[at], strict=True))) for at in order]
    rows, turns = np.append(1 + fixed + order, np.arange(2, 1 + fixed)), np.append(signs[order], np.ones(fixed - 1))
    products = searched.sum(axis=0)[np.ix_(rows, rows)]
    sizes = turns * np.sqrt(np.maximum(products.diagonal(), 1))
    correlations = correlation_table(products / np.outer(sizes, sizes), chosen, known)
    return Pool(chosen, correlations, FIGURES, pd.Series(lift, target.dates, name="lift"))


def _lift(cells: Cells, alphas: Sequence[np.ndarray], coefficients: np.ndarray) -> np.ndarray:
    """By date, the RankIC of the base and the alphas under these coefficients, less that of the base."""

    def ranks(values: np.ndarray) -> np.ndarray:
        table = np.full(cells.wanted.shape, np.nan)
        table[cells.wanted] = values
        return doubled_ranks(table)

    together = np.zeros(len(cells))
    for coefficient, scores in zip(coefficients, [cells.base, *alphas], strict=True):
        together += coefficient * scores
    label = ranks(cells.label)
    return spearman(ranks(together if alphas else cells.base), label) - spearman(ranks(cells.base), label)
