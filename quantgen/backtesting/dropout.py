"""qlib's TopkDropout rule."""

from dataclasses import dataclass

import numpy as np

from quantgen.backtesting.decisions import Decisions, Rule, candidate_scores
from quantgen.data import Panel
from quantgen.errors import check_number


@dataclass(frozen=True, repr=False)
class TopkDropout(Rule):
    """Hold `k` names, and at each decision swap at most the `n` worst for better ones. The others are not traded.

    Purchases split `invest` of the cash, sale proceeds included, equally. A held name without a score ranks last,
    unless it has no price either: it then waits, so that it cannot use up the day's sales. A tie goes to the name
    already held, then to the first symbol alphabetically. Constant scores go flat.
    """

    k: int = 50
    n: int = 5
    invest: float = 0.95

    def __post_init__(self) -> None:
        check_number("k", self.k, at_least=1, whole=True)
        check_number("n", self.n, at_least=1, at_most=self.k, whole=True)
        check_number("invest", self.invest, above=0, at_most=1)

    def _decide(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        candidates, close = candidate_scores(scores, panel, bars), panel.array("close")
        alphabetical = np.argsort(panel.symbols.argsort())

        def step(row: int, holdings: np.ndarray, _: np.ndarray) -> np.ndarray:
            return self._step(candidates[row], holdings, close[bars[row]] > 0, alphabetical)

        return Decisions.stepwise(bars, ~np.isnan(candidates).all(axis=1), len(panel.symbols), step)

    def _step(self, scores: np.ndarray, holdings: np.ndarray, priced: np.ndarray, tie_order: np.ndarray) -> np.ndarray:
        scored, held = ~np.isnan(scores), holdings != 0
        if scored.sum() > 1 and np.ptp(scores[scored]) == 0:
            return np.zeros(len(scores))
        best_first = np.lexsort((tie_order, ~held, -scores))
        vacancies = self.k - held.sum()
        newcomers = best_first[(scored & ~held)[best_first]][: max(self.n + vacancies, 0)]

        in_contest = held & priced
        in_contest[newcomers] = True
        contest = best_first[in_contest[best_first]]
        # With few newcomers the bottom n reach into the top k, which are worth keeping.
        safe = min(self.k - (held & ~priced).sum(), scored[contest].sum())
        losers = contest[max(len(contest) - self.n, safe, 0) :]
        sold = losers[held[losers]]
        bought = newcomers[: max(len(sold) + vacancies, 0)]

        targets = holdings.copy()
        targets[sold] = 0.0
        if len(bought):
            targets[bought] = self.invest * max(1.0 - targets.sum(), 0.0) / len(bought)
        return targets
