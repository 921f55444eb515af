"""The five measures of a candidate, and the tiers that they earn it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantgen.alpha import Formula
from quantgen.alpha.evaluation import Target
from quantgen.alpha.formula import engine
from quantgen.alpha.kernels import ic as information
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.lookahead import adjusted_prices
from quantgen.alpha.signals import score_array
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.panel import adopt
from quantgen.mining.cells import packed
from quantgen.mining.kernels import decile_counts, rank_change, row_counts

MEASURES = ("ic", "rank_ic", "icir", "rank_icir", "mi")
SKETCH_CELLS = 1024

_PROBED_SYMBOLS = 16
_SAME_ORDER = 0.99


class Fitness(NamedTuple):
    """The measures of `sign` times a program, where the sign makes its RankIC positive. `mi` is from 0 to 1."""

    ic: float
    rank_ic: float
    icir: float
    rank_icir: float
    mi: float
    sign: int = 1

    def signed(self, sign: int) -> "Fitness":
        """The measures of this sign times the program."""
        turn = sign * self.sign
        return Fitness(turn * self.ic, turn * self.rank_ic, turn * self.icir, turn * self.rank_icir, self.mi, sign)


class Bar(NamedTuple):
    """What a tier asks on every one of the five measures: a percentile of the generation, and a floor."""

    percentile: float
    floors: tuple[float, ...]

    def cleared_by(self, generation: Sequence[Fitness]) -> np.ndarray:
        """True for each member of the generation that reaches it."""
        table = np.array([fitness[: len(MEASURES)] for fitness in generation]).reshape(-1, len(MEASURES))
        if not len(table):
            return np.zeros(0, bool)
        return (table >= np.maximum(np.percentile(table, self.percentile, axis=0), self.floors)).all(axis=1)


QUALIFYING_BAR = Bar(65, (0.005, 0.005, 0.05, 0.05, 0.02))
ELITE_BAR = Bar(80, (0.01, 0.01, 0.1, 0.1, 0.02))


class Measurement(NamedTuple):
    """All that is learned from one program's scores.

    Attributes:
        rank_ics: by date, before any change of sign.
        coverage: the share of members with a price that have a score.
        varying: the share of scored dates on which scores differ between symbols.
        sketch: its ranks in a fixed sample of cells, by which it is compared with others. 0 is missing.
        on_cells, turnover: its ranks on the scorer's `wanted` cells, and their `rank_change`, if it has such cells.
    """

    fitness: Fitness
    rank_ics: np.ndarray
    coverage: float
    varying: float
    sketch: np.ndarray
    on_cells: np.ndarray | None = None
    turnover: float = math.nan


class Scorer:
    """Measures programs on one panel, whose labels it prepares once. It is safe on threads."""

    def __init__(self, panel: Panel, horizon: int, fill: str | None, wanted: np.ndarray | None = None) -> None:
        self.panel, self.target, self._wanted = panel, Target(panel, horizon, fill, None, None), wanted
        # Only above or below the median: finer bins would reward predicting volatility, which earns nothing.
        ranks = self.target.ranks
        self._sides = np.add(ranks > 0, ranks > np.count_nonzero(ranks, axis=1, keepdims=True), dtype=np.uint8)
        scorable = self.target.scorable
        self._cells, self._labelled = np.count_nonzero(scorable), np.isfinite(self.target.rank_ics(self.target.labels))
        # Late cells, which even long windows have reached.
        places = np.flatnonzero(scorable)[self._cells // 4 :]
        self._sample = np.sort(np.random.default_rng(0).choice(places, SKETCH_CELLS)) if len(places) else places
        self._probe, self._rescaled = _probes(panel)

    def measure(self, scores: np.ndarray) -> Measurement:
        """From an array of the panel's shape."""
        ranks = doubled_ranks(scores := readonly(scores))
        rank_ics = information.spearman(ranks, self.target.ranks)
        (ic, icir), (rank_ic, rank_icir) = map(
            _mean_and_ratio, (information.pearson(scores, self.target.labels), rank_ics)
        )
        counts, covered = row_counts(ranks, self.target.scorable)
        mi = mutual_information(decile_counts(ranks, counts, self._sides))
        sign = -1 if rank_ic < 0 else 1
        dates = np.count_nonzero(self._labelled & (counts > 0))
        measurement = Measurement(
            Fitness(sign * ic, sign * rank_ic, sign * icir, sign * rank_icir, mi, sign),
            rank_ics,
            covered / max(int(self._cells), 1),
            int(np.isfinite(rank_ics).sum()) / max(int(dates), 1),
            self._sketch(ranks, counts),
        )
        if self._wanted is None:
            return measurement
        turnover = rank_change(ranks, self.target.horizon)
        return measurement._replace(on_cells=packed(ranks, self._wanted), turnover=turnover)

    def depends_on_price_level(self, formula: Formula) -> bool:
        """Whether the order of some symbols changes when each one's prices are multiplied by a constant."""
        scores = [score_array(formula, panel) for panel in (self._probe, self._rescaled)]
        if np.array_equal(scores[0], scores[1], equal_nan=True):
            return False
        before, after = map(doubled_ranks, scores)
        if np.array_equal(before, after):
            return False
        return bool(_mean_and_ratio(information.spearman(before, after))[0] < _SAME_ORDER)

    def _sketch(self, ranks: np.ndarray, counts: np.ndarray) -> np.ndarray:
        sampled, count = ranks.ravel()[self._sample], counts[self._sample // ranks.shape[1]]
        centred = np.rint(126 * (sampled - count - 1) / np.maximum(count, 1))
        return np.where(sampled == 0, 0, np.where(centred == 0, 1, centred)).astype(np.int8)


def mutual_information(counts: np.ndarray) -> float:
    """From a table of counts: sqrt(1 - exp(-2 I)), which for normal variables is the size of their correlation.

    I is in nats, less the amount that so many cells would show by chance (Miller and Madow).
    """
    total = counts.sum()
    if not total:
        return 0.0
    rows, columns = counts.sum(axis=1), counts.sum(axis=0)
    seen, expected = counts[counts > 0], np.outer(rows, columns / total)[counts > 0]
    chance = (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1) / 2
    nats = ((seen * np.log(seen / expected)).sum() - chance) / total
    return math.sqrt(1 - math.exp(-2 * max(nats, 0.0)))


def _mean_and_ratio(daily: np.ndarray) -> tuple[float, float]:
    known = daily[np.isfinite(daily)]
    if len(known) < 2:
        return 0.0, 0.0
    mean, deviation = float(known.mean()), float(known.std(ddof=1))
    return mean, mean / max(deviation, 1e-9)


def _probes(panel: Panel) -> tuple[Panel, Panel]:
    """The symbols with the most prices, as they are and with each one's prices on another scale."""
    known = np.isfinite(engine.masked(panel.array("close"), engine.members(panel))).sum(axis=0)
    probe = panel.select(panel.symbols[np.argsort(-known, kind="stable")[:_PROBED_SYMBOLS]])
    factors = 2.0 ** np.resize([0, 5, -3, 2, -6, 4, -1, -4], probe.shape[1])  # which leave ratios the same to the bit
    prices = adjusted_prices(panel)
    return probe, adopt(
        probe, {name: probe.array(name) * (factors if name in prices else 1) for name in probe.fields}, {}
    )
