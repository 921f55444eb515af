"""`MeanVariance`: the book that gains most from the scores, for its risk and after its costs."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.index_weights import benchmark_weights
from quantgen.data.panel import whole_of
from quantgen.data.sectors import group_codes
from quantgen.errors import InputError, check_choice, check_number, listing, suggestion
from quantgen.ledger.market import ExpectedCosts, Venue
from quantgen.ledger.plan import Decisions, candidate_scores
from quantgen.ledger.view import AccountView
from quantgen.portfolio.constraints import NO_SECTOR, TOO_LITTLE_HISTORY
from quantgen.portfolio.kernels.factors import standardise
from quantgen.portfolio.kernels.mean_variance import Names
from quantgen.portfolio.optimizers import FAILURE
from quantgen.portfolio.problem import Problem, Solution
from quantgen.portfolio.risk import Risk, RiskModel
from quantgen.portfolio.rule import Rule

ByName: TypeAlias = float | Mapping[str, float]

_USUAL_RISK = RiskModel()
_TARGETS = ("tracking_error", "volatility", "risk_aversion")
_DUST = 1e-8  # a weight within the solver's error of its holding
_STAY_OUT = 1e-15
_GAVE_WAY = {
    "turnover": "The limit on turnover gave way",
    "styles": "A limit on a style gave way",
    "sectors": "A limit on a sector gave way",
    "gross": "The limit on gross exposure gave way",
    "neutrality": "Beta neutrality gave way",
}


@dataclass(frozen=True, repr=False)
class MeanVariance(Rule):
    """The weights with the most expected return after the strategy's costs, within a target for risk.

    >>> qg.MeanVariance(qg.RiskModel(), tracking_error=0.04, benchmark="market_cap")
    >>> qg.MeanVariance(qg.RiskModel(), volatility=0.05, neutral="dollar", gross=2)

    A name's next return is taken to be `ic` x its specific volatility x its score's z-score, and to halve in every
    `half_life` bars. A trade is made where all of that pays for it. Names that cannot trade stay as they are. Limits
    that cannot all hold give way in this order: risk, turnover, styles, sectors, gross, neutrality. Those on names
    never do, and leave cash instead. `result.fallbacks` lists each case. See docs/guide/risk.md.

    Args:
        risk: a `RiskModel`, or for short histories a `qg.models.TransferCovariance`.
        tracking_error: a year, as a ceiling. The book is fully invested, around the benchmark.
        volatility: a year, in its place. Unless it is neutral, the book may hold cash.
        risk_aversion: in place of either: a bar's active variance costs half of this.
        benchmark: the field that weights it, such as "index_weight" or a capitalisation. By default equal weights. A
            backtest is then measured against it too.
        neutral: "dollar"; or besides that, "sector" or "beta". It has shorts, and no benchmark.
        gross: the most that the weights' sizes may sum to. Above 1 it allows shorts, as 1.6 does for 130/30.
        max_weight, max_active: the largest size of a weight, and of its difference from the benchmark's.
        max_sector, max_style: the largest active weight of a sector, and active exposure to a style in z-scores. One
            for all, or a dict by name.
        max_turnover: half the sum of a decision's weight changes. An account's first build-up is not capped.
        ic: the correlation of the scores with the next bar's specific returns. `qg.alpha.ic_by_lag` measures both.
    """

    risk: Risk = _USUAL_RISK
    _: KW_ONLY
    tracking_error: float | None = None
    volatility: float | None = None
    risk_aversion: float | None = None
    benchmark: str | None = None
    neutral: str | None = None
    gross: float = 1.0
    max_weight: float | None = None
    max_active: float | None = None
    max_sector: ByName | None = None
    max_style: ByName | None = None
    max_turnover: float | None = None
    ic: float = 0.02
    half_life: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.risk, Risk):
            raise InputError(f"MeanVariance takes a qg.RiskModel() first, or a TransferCovariance, not {self.risk!r}.")
        if sum(getattr(self, name) is not None for name in _TARGETS) != 1:
            raise InputError("MeanVariance needs one of tracking_error=, volatility= and risk_aversion=.")
        for name in (*_TARGETS, "gross", "max_weight", "max_active", "max_turnover", "ic", "half_life"):
            if (value := getattr(self, name)) is not None or name in ("gross", "ic", "half_life"):
                check_number(name, value, above=0, at_most=1 if name in (*_TARGETS[:2], "ic") else None)
        for name in ("max_sector", "max_style"):
            if isinstance(limits := getattr(self, name), Mapping | pd.Series):
                object.__setattr__(self, name, limits := {str(label): most for label, most in limits.items()})
            for most in limits.values() if isinstance(limits, dict) else () if limits is None else [limits]:
                check_number(name, most, at_least=0)
        if self.neutral is not None:
            check_choice("neutral", self.neutral, ("dollar", "sector", "beta"))
        if not isinstance(self.benchmark, str | None):
            raise InputError("benchmark= is the name of a field of weights or capitalisations. Add it with assign().")
        if self.neutral and self.tracking_error:
            raise InputError("A neutral book tracks no benchmark. Give it volatility=.")
        if self.benchmark and not self.is_relative:
            raise InputError("benchmark= goes with tracking_error=. A volatility is that of the whole book.")

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def is_relative(self) -> bool:
        """Whether its risk is measured from a benchmark's weights."""
        return self.neutral is None and self.volatility is None

    def decisions(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        return Optimisation(self, scores, whole_of(panel), bars).decisions


class Optimisation:
    """One run of the rule through its decisions. Each starts from the multipliers of the one before."""

    def __init__(self, rule: MeanVariance, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> None:
        self._rule, self._panel, self._history = rule, panel, rule.risk.history(panel)
        self._venue = Venue(panel, panel.rows())
        self._benchmark = benchmark_weights(panel, rule.benchmark) if rule.is_relative else None
        self._life = 1 / (1 - 0.5 ** (1 / rule.half_life))  # in bars' worth of the first return
        self._prices: np.ndarray | None = None

        candidates = readonly(candidate_scores(scores, panel, bars))
        self._scored, self._z = ~np.isnan(candidates), np.empty(candidates.shape, np.float32)
        standardise(candidates, readonly(self._scored), 2, self._z)
        scored = self._scored.any(axis=1)
        is_known = bars >= self._history.first
        self.decisions = Decisions.stepwise(bars, scored & is_known, len(panel.symbols), self._step)
        self.decisions.weighs_costs = True
        self.decisions.fall_back((row, TOO_LITTLE_HISTORY) for row in np.flatnonzero(scored & ~is_known).tolist())

        styles = _limits(rule.max_style, list(rule.risk.formulas(panel)), "max_style")
        self._styles, self._style_limits = np.flatnonzero(styles < np.inf), styles[styles < np.inf]
        self._sectors, self._sector_limits = None, np.full(1, np.inf)
        if rule.max_sector is not None or rule.neutral == "sector":
            self._sectors, labels = group_codes(panel, rule.risk.sectors or "sector")
            most = 0.0 if rule.neutral == "sector" else rule.max_sector
            self._sector_limits = _limits(most, [NO_SECTOR, *labels], "max_sector")

    def problem(self, row: int, account: AccountView) -> tuple[Problem, np.ndarray]:
        """The problem of one decision, and the columns of its names."""
        rule, bar, held = self._rule, int(self.decisions.bars[row]), account.weights
        may_hold = self._history.members[bar]
        benchmark = np.zeros(len(held)) if self._benchmark is None else self._benchmark[bar]
        columns = np.flatnonzero(may_hold | (held != 0) | (benchmark > 0))
        held, benchmark, is_scored = held[columns], benchmark[columns], self._scored[row, columns]
        forecast, costs = self._history.forecast(bar, columns), self._venue.expected(account.costs)

        most = min(rule.max_weight or np.inf, rule.gross)
        active = rule.max_active or np.inf
        least = -most if rule.neutral or rule.gross > 1 else 0.0
        # Without a score there is no reason to add to a bet, nor to pay for ending it. Leaving the universe ends it.
        kept = held * may_hold[columns]
        high = np.minimum(
            np.where(is_scored, np.inf, np.maximum(benchmark, kept)), np.minimum(benchmark + active, most)
        )
        low = np.maximum(np.where(is_scored, -np.inf, np.minimum(kept, 0.0)), np.maximum(benchmark - active, least))
        if account.no_borrow is not None:
            low = np.where(account.no_borrow[columns], np.maximum(low, np.minimum(held, 0.0)), low)
        if account.levels is not None:
            stopped = account.levels.locked[columns]
            low, high = np.where(stopped < 0, np.maximum(low, 0.0), low), np.where(stopped > 0, 0.0, high)
        low = np.minimum(low, high)
        reach = costs.largest(bar, columns) / account.equity * self._venue.open_for_trade[bar, columns]
        if account.closed is not None:
            reach[account.closed[columns]] = 0.0
        buy, sell, impact = costs.rates(bar, columns)
        names = Names(
            alpha=rule.ic * self._life * np.sqrt(forecast.specific) * self._z[row, columns],
            benchmark=benchmark,
            held=held,
            low=low.clip(held - reach, held + reach),
            high=high.clip(held - reach, held + reach),
            specific=forecast.specific,
            buy=buy,
            sell=sell,
            impact=impact * np.sqrt(account.equity),
            borrow=costs.borrow[columns] * self._life,
            group=np.zeros(len(columns), int) if self._sectors is None else self._sectors[bar, columns] + np.int64(1),
        )
        invested, target = min(rule.gross, 1.0), rule.tracking_error or rule.volatility or np.inf
        market = may_hold[columns] / may_hold.sum()
        covariances = forecast.times(market) if rule.neutral == "beta" else None
        problem = Problem(
            names,
            forecast.loadings,
            net=(0.0, 0.0) if rule.neutral else (invested * rule.is_relative, invested),
            risk=target / np.sqrt(self._panel.periods_per_year),
            aversion=rule.risk_aversion and rule.risk_aversion * self._life,
            styles=self._history.styles[bar, self._styles][:, columns],
            style_limits=self._style_limits,
            betas=None if covariances is None else covariances / (covariances @ market),
            sector_limits=self._sector_limits,
            gross=rule.gross if least else np.inf,
            turnover=2 * rule.max_turnover if rule.max_turnover and self.decisions.has_held else np.inf,
        )
        return problem, columns

    def _step(self, row: int, account: AccountView) -> np.ndarray | None:
        bar = self.decisions.bars[row]
        if self._benchmark is not None and not self._benchmark[bar].any():
            self.decisions.fall_back([(row, f"{FAILURE}: no member has a value of {self._rule.benchmark}.")])
            return None
        problem, columns = self.problem(row, account)
        if (solution := problem.solve(self._prices)) is None:
            self.decisions.fall_back([(row, f"{FAILURE}: it did not converge.")])
            return None
        self._prices = solution.prices
        if account.costs.min_fee:
            solution = _worth_their_fee(problem, solution, self._venue.expected(account.costs), account.equity)
        self.decisions.fall_back((row, words) for words in self._remarks(problem, solution))
        targets, weights, held = np.zeros(len(self._panel.symbols)), solution.weights, problem.names.held
        targets[columns] = np.where(np.abs(weights - held) < _DUST, held, np.where(np.abs(weights) < _DUST, 0, weights))
        if account.levels is not None:  # the ledger frees a stopped name once its target leaves that side
            stopped = account.levels.locked
            targets += np.where((stopped * self._z[row] > 0) & (targets == 0), stopped * _STAY_OUT, 0.0)
        return targets

    def _remarks(self, problem: Problem, solution: Solution) -> list[str]:
        found = [
            f"{words}: by {solution.breaches[kind] / (2 if kind == 'turnover' else 1):.3g}."
            for kind, words in _GAVE_WAY.items()
            if kind in solution.breaches
        ]
        if "risk" in solution.breaches:
            risk = (problem.risk + solution.breaches["risk"]) * np.sqrt(self._panel.periods_per_year)
            found.append(f"The target for risk could not be met: the forecast is {risk:.2%} a year.")
        if not problem.net[0] - 1e-6 <= (net := solution.weights.sum()) <= problem.net[1] + 1e-6:
            found.append(f"The bounds on names kept the book from its net exposure: it is {net:.3g}.")
        return found


def _worth_their_fee(problem: Problem, solution: Solution, costs: ExpectedCosts, equity: float) -> Solution:
    """The solution without the trades that gain less than a minimum fee adds, if the limits hold without them."""
    names = problem.names
    trades = np.abs(solution.weights - names.held)
    gains = 0.5 * solution.aversion * names.specific * trades**2 + costs.commission * trades
    is_small = (gains < costs.min_fee / equity) & (names.low <= names.held) & (names.held <= names.high)
    if not (is_small & (trades > 0)).any():
        return solution
    low, high = (np.where(is_small, names.held, bound) for bound in (names.low, names.high))
    if low.sum() > problem.net[1] or high.sum() < problem.net[0]:
        return solution
    fewer = replace(problem, names=names._replace(low=low, high=high)).solve(solution.prices)
    return fewer if fewer and fewer.breaches.keys() <= solution.breaches.keys() else solution


def _limits(given: ByName | None, names: list[str], option: str) -> np.ndarray:
    """By name; infinite where there is none."""
    if not isinstance(given, Mapping):
        return np.full(len(names), np.inf if given is None else float(given))
    for name in given:
        if name not in names:
            raise InputError(f"{option} names {name!r}.{suggestion(name, names)} There are: {listing(names, 15)}.")
    return np.array([given.get(name, np.inf) for name in names], float)
