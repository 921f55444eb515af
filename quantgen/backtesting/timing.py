"""The summaries of many formulas that time one symbol, worked out together. They equal `backtest`'s to rounding."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from quantgen.alpha import Formula
from quantgen.alpha.formula.engine import shared_scores
from quantgen.alpha.kernels.cross_section import copy_in_tiles
from quantgen.alpha.kernels.simd import WIDTH, scratch
from quantgen.backtesting.assumptions import NOTHING_TRADED
from quantgen.backtesting.engine import Backtester, held_over
from quantgen.backtesting.strategy import Strategy
from quantgen.backtesting.summary import years_between
from quantgen.backtesting.timing_sums import SUMS, sum_returns
from quantgen.core.jit import readonly
from quantgen.data.price_vetoes import suspects_of
from quantgen.ledger.timing import TOTALS, Timing
from quantgen.metrics.kernels import compound, moments
from quantgen.metrics.overfitting import BLOCKS, Track
from quantgen.metrics.returns import yearly_growth
from quantgen.portfolio.ranked import AsWeights

_AS_THEY_ARE = vars(AsWeights())
# A variance that is a smaller share of its sum of squares has lost too many digits, and is left to a backtest.
_LEAST_SHARE = 1e-3


class Timed(NamedTuple):
    """One strategy's `key_figures` and the bar of its "start"; its fill, costs and notes; and its track."""

    figures: dict[str, float]
    words: tuple[str, str, str]
    track: Track


def times_one_symbol(strategy: object) -> TypeGuard[Strategy]:
    """Whether its weights are just a formula's values, without stops."""
    if type(strategy) is not Strategy or type(strategy.rule) is not AsWeights:
        return False
    return isinstance(strategy.signal, Formula) and strategy.stops is None and vars(strategy.rule) == _AS_THEY_ARE


class Timer:
    """Backtests formulas on the terms of one strategy, which it learns from a run that stays in cash."""

    def __init__(self, backtester: Backtester, strategy: Strategy) -> None:
        idle = backtester.trade(replace(strategy, signal=Formula("nan")), False)
        setup = self._setup = idle.setup
        benchmark, periods = setup.benchmark, len(idle.run.returns)
        self._timing = None
        if benchmark.in_step and benchmark.shared is None and periods > 2 and not suspects_of(setup.panel):
            decides = setup.venue.decision_bars(setup.rebalance or strategy.rebalance)
            self._timing = Timing.like(setup.ledger, idle.run, decides)
        self._riskless = readonly(np.zeros(periods) + setup.riskless_returns(periods))
        self._edges = np.arange(BLOCKS + 1) * periods // BLOCKS
        traded = [note for note in idle.notes if note != NOTHING_TRADED]
        self._words = [(setup.fill, str(setup.costs), " ".join(notes)) for notes in (idle.notes, traded)]

    def run(self, formulas: Mapping[int, Formula]) -> Iterator[tuple[int, Timed]]:
        """By key, those that it can finish. One that is ruined or blocked, or never decides, needs a backtest."""
        if self._timing is None:
            return
        bars, width = self._setup.bars, -(-len(formulas) // WIDTH) * WIDTH
        totals, sums = np.empty((len(TOTALS), width)), np.empty((len(SUMS) + 2 * BLOCKS, width))
        weights, returns = np.zeros((WIDTH, bars.stop - bars.start)), scratch(2 * (bars.stop - bars.start))
        keys, filled = list[int](), readonly(weights)
        for key, scores in shared_scores(formulas, self._setup.panel):
            group, lane = divmod(len(keys), WIDTH)
            weights[lane] = held_over(scores, self._setup.panel)[bars, 0]
            keys.append(key)
            if lane == WIDTH - 1 or len(keys) == len(formulas):
                self._timing.trade(copy_in_tiles(filled), returns, totals, group * WIDTH)
                sum_returns(returns, self._riskless, self._setup.benchmark.returns, self._edges, sums, group * WIDTH)
        ran = dict(zip(TOTALS, totals[:, : len(keys)], strict=True))
        is_solvent = ran["drawdown"] > -0.999  # nearer to ruin, rounding could decide it
        is_sound = (ran["sound"] > 0) & ((ran["gross"] == ran["net"]) | (not self._timing.long_only))
        sound = np.flatnonzero(is_sound & is_solvent & (ran["first"] < len(self._riskless) - 2))
        with np.errstate(all="ignore"):
            figures, tracks, exact = self._summarise({name: row[sound] for name, row in ran.items()}, sums[:, sound])
        rows = zip(*(column.tolist() for column in figures.values()), strict=True)
        for place, row, track, is_exact in zip(sound.tolist(), rows, tracks, exact.tolist(), strict=True):
            if is_exact:
                named = dict(zip(figures, row, strict=True))
                yield keys[place], Timed(named, self._words[named["fill_count"] > 0], track)

    def _summarise(
        self, ran: dict[str, np.ndarray], sums: np.ndarray
    ) -> tuple[dict[str, np.ndarray], Iterator[Track], np.ndarray]:
        """The figures as columns, the tracks, and which of them are exact. It follows `summary.key_figures`."""
        assert self._timing is not None
        setup, first = self._setup, ran["first"].astype(np.int64)
        per_year, count, none = setup.panel.periods_per_year, len(self._riskless) - first, np.zeros_like(first)
        plain, plain_squares, losses, cubes, fourths, products, lowest_lead = sums[: len(SUMS)]
        counts = np.diff(np.maximum(self._edges, first[:, None]))
        blocks = np.stack([counts, sums[len(SUMS) :: 2].T, sums[len(SUMS) + 1 :: 2].T], axis=-1)
        _, total, squares = blocks.sum(axis=1).T
        starts, places = np.unique(first, return_inverse=True)
        backdrops = np.reshape([self._backdrop(start) for start in starts.tolist()], (-1, 5))[places]
        years, rival_cagr, rival_drawdown, rival_mean, rival_spread = backdrops.T

        # Sums of squares and of products, about the means.
        mean, grown = total / count, ran["equity"] / self._timing.capital
        scatter, plain_scatter = squares - total * mean, plain_squares - plain**2 / count
        rival_scatter, shared = rival_spread**2 * (count - 1), products - total * rival_mean
        beta = shared / rival_scatter
        residue, active_scatter = scatter - beta * shared, scatter - 2 * shared + rival_scatter
        exact = np.minimum(np.minimum(scatter, residue), active_scatter) >= _LEAST_SHARE * squares
        exact &= (plain_scatter >= _LEAST_SHARE * plain_squares) & (rival_spread > 0)

        def deviation(scatter: np.ndarray) -> np.ndarray:
            return np.sqrt(scatter / (count - 1))

        def over(numerator: np.ndarray, spread: np.ndarray) -> np.ndarray:
            return np.where(spread > 1e-14, numerator / spread, np.nan)

        alpha, root = mean - beta * rival_mean, np.sqrt(per_year)
        leverage = np.sqrt(1 / count + rival_mean**2 / rival_scatter)
        cagr, fixed_rate = np.array(list(map(yearly_growth, grown.tolist(), years.tolist()))), setup.fixed_risk_free
        figures = {
            "total_return": grown - 1.0,
            "cagr": cagr,
            "volatility": deviation(plain_scatter) * root,
            "sharpe": over(mean, deviation(scatter)) * root,
            "sortino": over(plain / count, np.sqrt(losses / count)) * root,
            "max_drawdown": ran["drawdown"],
            "turnover": ran["turnover"] * per_year / count,
            "gross_exposure": ran["gross"] / (count + 1),
            "net_exposure": ran["net"] / (count + 1),
            "benchmark_cagr": rival_cagr,
            "benchmark_sharpe": over(rival_mean, rival_spread) * root,
            "benchmark_max_drawdown": rival_drawdown,
            "excess_cagr": cagr - rival_cagr,
            "excess_return": (mean - rival_mean) * per_year,
            "tracking_error": deviation(active_scatter) * root,
            "information_ratio": over(mean - rival_mean, deviation(active_scatter)) * root,
            "active_drawdown": lowest_lead - 1.0,
            "alpha": alpha * per_year,
            "alpha_t_stat": over(alpha, np.sqrt(residue / (count - 2))) / leverage,
            "beta": beta,
            "risk_free": (plain / count - mean) * per_year if fixed_rate is None else none + fixed_rate,
            "final_equity": ran["equity"],
            "costs_paid": ran["costs"],
            "interest_earned": ran["interest"],
            "fill_count": ran["fills"].astype(np.int64),
            "blocked_orders": none,
            "frozen_positions": none,
            "ruined": none.astype(bool),
            "start": first + setup.bars.start,
        }
        variance = scatter / count
        skewness = (cubes - 3 * mean * squares + 2 * mean**2 * total) / count / variance**1.5
        kurtosis = (fourths - 4 * mean * cubes + 6 * mean**2 * squares - 3 * mean**3 * total) / count / variance**2
        shapes = np.stack([count, mean, over(mean, deviation(scatter)), skewness, kurtosis]).tolist()
        return figures, map(Track, *shapes, blocks), exact

    def _backdrop(self, first: int) -> tuple[float, ...]:
        """From this period on: the years, and the benchmark's growth a year, drawdown, mean excess and deviation."""
        setup, returns = self._setup, self._setup.benchmark.returns[first:]
        years = years_between(setup, setup.bars.start + first, setup.bars.stop - 1)
        growth, drawdown = compound(returns)
        return years, yearly_growth(growth, years), drawdown, *moments(readonly(returns - self._riskless[first:]))[:2]
