"""A strategy whose parameters are chosen walk-forward."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from quantgen import metrics
from quantgen.alpha.in_sample import trainings
from quantgen.alpha.signals import BuiltinSignal, Signal, Training, describe_signal, score_array
from quantgen.backtesting.engine import Backtester, needs_check, scores_of
from quantgen.backtesting.options import RunOptions
from quantgen.backtesting.strategy import Strategy, rule_of, side_signals
from quantgen.backtesting.summary import excess_returns
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.instruments import derivatives, exchange_rates, priced
from quantgen.data.panel import describe_time, whole_of
from quantgen.errors import InputError, check_choice, check_number
from quantgen.ledger.costs import Costs
from quantgen.ledger.plan import REBALANCE, Decisions
from quantgen.ledger.schedule import decision_mask
from quantgen.ledger.stops import DISTANCES, Stops
from quantgen.ledger.view import AccountView
from quantgen.metrics.overfitting import Track, deflate
from quantgen.portfolio.rule import Bar, Decision, Rule, is_compiled
from quantgen.validation.points import Point, point_name
from quantgen.validation.sweeps import checked_points, grid_points
from quantgen.validation.walk_forward import Span, refit_rows

MOST_CANDIDATES = 10_000
_OVERRIDES = ("costs", "fill", "stops", "rebalance")
_OBJECTIVES: dict[str, Callable[..., float]] = {
    "sharpe": metrics.sharpe,
    "sortino": metrics.sortino,
    "cagr": metrics.cagr,
}


class _Walk(NamedTuple):
    """The choices on one panel. `chosen` is the candidate in force at each bar's close, or -1."""

    chosen: np.ndarray
    table: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Strategy):
    """Trades whichever of `make_strategy(**point)` did best lately, and chooses again on a calendar.

    >>> strategy = qg.Tuned(make_strategy, {"window": [5, 10, 20]}, train="2y", retrain="1y")
    >>> qg.backtest(strategy, panel).choices

    It chooses at the close of each period's first bar, from each candidate's own backtest up to that close, after
    costs. One account trades them all, so a change of mind pays for its trades. Candidates may differ in their signal,
    rule, schedule and stop distances, and share their costs and fill.

    Args:
        grid: as for `qg.sweep`.
        train, retrain, expanding: as for `qg.WalkForward`.
        objective: "sharpe", "sortino" or "cagr", over the risk-free rate; or a function of a Series of those returns,
            for which higher is better. A tie goes to the first point.
        capital: that of the candidates' backtests, whatever the account has, so that the daily job chooses alike.
            By default a million, or with futures a hundred million, so that whole contracts hardly matter.
    """

    signal: Signal = field(init=False)
    rule: Rule = field(init=False)
    rebalance: str = field(init=False)
    costs: Costs | None = field(init=False)
    fill: str | None = field(init=False)
    stops: Stops | None = field(init=False)
    make_strategy: Callable[..., Strategy] = field(kw_only=False, default=Strategy)
    grid: Mapping[str, Iterable[Any]] | Iterable[Point] = ()
    _: KW_ONLY
    train: str = "3y"
    retrain: str = "1y"
    expanding: bool = False
    objective: str | Callable[[pd.Series], float] = "sharpe"
    capital: float | None = None
    _made: tuple[Strategy, ...] = field(default=(), kw_only=True)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        Span.parse(self.train, "train"), Span.parse(self.retrain, "retrain")
        if self.capital is not None:
            check_number("capital", self.capital, above=0)
        if not callable(self.objective):
            check_choice("objective", self.objective, _OBJECTIVES)
        points = checked_points(grid_points(self.grid)[0], self.make_strategy)
        grid = list(itertools.islice(points, MOST_CANDIDATES + 1))
        if not 0 < len(grid) <= MOST_CANDIDATES:
            raise InputError(f"Tuned takes a grid of 1 to {MOST_CANDIDATES:,} points.")
        made = self._made or tuple(_as_strategy(self.make_strategy(**point)) for point in grid)
        for name in ("costs", "fill"):
            if any(getattr(each, name) != getattr(made[0], name) for each in made):
                raise InputError(f"The candidates differ in {name}, which belong to the account. Give all the same.")
        schedules = {each.rebalance for each in made}
        switch = _Switch if all(is_compiled(each.rule) for each in made) else _StepwiseSwitch
        parts: dict[str, Any] = {"grid": grid, "_made": made, "costs": made[0].costs, "fill": made[0].fill}
        parts |= {
            "signal": _Scores(self),
            "rule": switch(self),
            "rebalance": min(schedules) if len(schedules) == 1 else "bar",
        }
        for name, value in parts.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "stops", self._stops())

    @property
    def candidates(self) -> dict[str, Strategy]:
        names = (point_name(self.make_strategy, point) for point in self._points)
        return dict(zip(names, self._made, strict=True))

    def choices(self, panel: Panel) -> pd.DataFrame:
        """A row for each date of choosing: the parameters, their `score`, the `trials` and their `deflated_sharpe`.

        `sharpe_after` is what the chosen candidate's own backtest went on to, up to the next choice.
        """
        return self.walk(panel).table.copy()

    def under(self, options: RunOptions) -> "Tuned":
        given = {name: value for name in _OVERRIDES if (value := getattr(options, name)) is not None}
        given = {
            name: value for name, value in given.items() if any(getattr(each, name) != value for each in self._made)
        }
        return replace(self, _made=tuple(replace(each, **given) for each in self._made)) if given else self

    def __repr__(self) -> str:
        objective = describe_signal(self.objective)
        words = f"{len(self._made):,} points, train={self.train!r}, retrain={self.retrain!r}, objective={objective!r}"
        return f"Tuned({describe_signal(self.make_strategy)}, {words}{', expanding=True' * self.expanding})"

    def walk(self, panel: Panel) -> _Walk:
        """The choices, which the panel remembers."""
        whole = whole_of(panel)
        if (known := whole.memo.get("tuned", {}).get(self)) is None:
            known = self._choose(whole)
            whole.memo["tuned"] = dict([*whole.memo.get("tuned", {}).items()][-7:]) | {self: known}
        return known._replace(chosen=known.chosen[: len(panel.dates)])

    def in_turn(self, panel: Panel) -> list[tuple[Strategy, np.ndarray]]:
        """Each candidate that is ever chosen, and whether it is in force at each bar."""
        chosen = self.walk(panel).chosen
        return [(self._made[number], chosen == number) for number in np.unique(chosen[chosen >= 0])]

    @property
    def _points(self) -> list[Point]:
        return cast("list[Point]", self.grid)

    def _choose(self, panel: Panel) -> _Walk:
        refits, span = refit_rows(panel, self.train, self.retrain), Span.parse(self.train, "train").offset
        firsts = np.zeros(len(refits), int) if self.expanding else panel.days.searchsorted(panel.days[refits] - span)
        capital, rates = self.capital or (1e8 if derivatives(panel).any() else 1e6), exchange_rates(panel)
        unrated = np.flatnonzero(rates is not None and (np.isnan(rates) & priced(panel)).any(axis=1)[:-1])
        backtester = Backtester(panel, RunOptions(capital=capital, start=panel.dates[unrated.max(initial=-1) + 1]))
        scores, after = np.full((2, len(refits), len(self._made)), np.nan)
        tracks: list[list[Track | None]] = [[] for _ in refits]
        for number, candidate in enumerate(self._made):
            result = backtester.trade(candidate, True)
            bars, returns = result.run.bars, np.zeros(len(panel.dates))  # it is flat through its warm-up
            returns[bars.start + 1 : bars.stop] = excess_returns(result.setup, result.run)
            for row, (first, last, until) in enumerate(zip(firsts, refits, [*refits[1:], None], strict=True)):
                seen = returns[first + 1 : last + 1]
                if bars.start < last and not (result.ruined and bars.stop <= last + 1):
                    scores[row, number] = self._score(pd.Series(seen, panel.dates[first + 1 : last + 1]), panel)
                tracks[row].append(Track.of(seen, len(seen)))
                if len(later := returns[last + 1 : until and until + 1]) > 1:
                    after[row, number] = metrics.sharpe(later, periods_per_year=panel.periods_per_year)
        chosen, rows = np.full(len(panel.dates), -1), {}
        for row in np.flatnonzero(~np.isnan(scores).all(axis=1)).tolist():
            chosen[refits[row] :] = best = int(np.nanargmax(scores[row]))
            figures = {"score": scores[row, best], "trials": len(self._made)}
            figures |= {"deflated_sharpe": deflate(tracks[row])[0][best], "sharpe_after": after[row, best]}
            point = self._points[best]
            named = {f"param_{name}" if name in figures else name: value for name, value in point.items()}
            rows[panel.dates[refits[row]]] = named | figures
        return _Walk(chosen, pd.DataFrame(list(rows.values()), pd.DatetimeIndex(list(rows), name="chosen_on")))

    def _score(self, returns: pd.Series, panel: Panel) -> float:
        if callable(self.objective):
            return float(self.objective(returns))
        return _OBJECTIVES[self.objective](returns.to_numpy(), periods_per_year=panel.periods_per_year)

    def _stops(self) -> Stops | None:
        """One set for the account. A position keeps the distances of the candidate that opened it."""
        stops = [each.stops for each in self._made]
        if all(each == stops[0] for each in stops):
            return stops[0]
        given = [each for each in stops if each is not None]
        if len({(each.groups, each.end_of_day) if each else ((), False) for each in stops}) > 1:
            raise InputError("The candidates' stops may differ in their distances, and not in groups or end_of_day.")
        used = [name for name in DISTANCES if any(getattr(each, name) is not None for each in given)]
        distances: dict[str, Any] = {name: _Distance(self, name) for name in used}
        return replace(given[0], **distances)


def _as_strategy(made: Any) -> Strategy:
    if isinstance(made, Tuned) or not (isinstance(made, Strategy | str | Rule | Mapping) or callable(made)):
        raise InputError(f"Tuned chooses among plain strategies, and make_strategy gave a {type(made).__name__}.")
    return made if isinstance(made, Strategy) else Strategy(made)


@dataclass(frozen=True, repr=False)
class _Scores(BuiltinSignal):
    """At each close, those of the candidate in force."""

    tuned: Tuned

    def __call__(self, panel: Panel) -> pd.DataFrame:
        scores = np.full(panel.shape, np.nan)
        for candidate, in_force in self.tuned.in_turn(panel):
            scores[in_force] = scores_of(candidate.signal, panel, check=False)[in_force]
        return panel.frame(scores)

    def __repr__(self) -> str:
        return repr(self.tuned)

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        candidates = self.tuned.candidates.values()
        others = [signal for each in candidates for signal in side_signals(each, each.stops)]
        return (*(each.signal for each in candidates if needs_check(each)), *others)

    def trainings(self) -> list[Training]:
        return [span for each in self.tuned.candidates.values() for span in trainings(each.signal)]

    def caveat(self, panel: Panel, rows: slice) -> str | None:
        table = self.tuned.walk(panel).table
        if table.empty:
            return "No candidate had traded by any date of choosing."
        latest = ", ".join(f"{name}={table[name].iloc[-1]}" for name in table.columns[: table.columns.get_loc("score")])
        trials = (
            f"{len(table):,} choices among {table['trials'].iloc[-1]:,} candidates, {table['trials'].sum():,} trials"
        )
        return f"Tuned walk-forward, with {trials} in all. Since {describe_time(table.index[-1])}: {latest}."


@dataclass(frozen=True, repr=False)
class _Distance(BuiltinSignal):
    """One of the stop distances of the candidate in force. Infinity is none."""

    tuned: Tuned
    name: str

    def __call__(self, panel: Panel) -> pd.DataFrame:
        distances = np.full(panel.shape, np.inf)
        for candidate, in_force in self.tuned.in_turn(panel):
            if (own := getattr(candidate.stops, self.name, None)) is not None:
                distances[in_force] = score_array(own, panel)[in_force] if callable(own) else own
        return panel.frame(distances)

    def __repr__(self) -> str:
        return "as chosen"


@dataclass(frozen=True, repr=False)
class _Choice(Rule):
    tuned: Tuned

    def __repr__(self) -> str:
        return " or ".join(list(dict.fromkeys(repr(rule_of(each)) for each in self.tuned.candidates.values()))[:20])

    @property
    def gross(self) -> float | None:
        """The most that any candidate asks for, if all say."""
        grosses = [getattr(each.rule, "gross", None) for each in self.tuned.candidates.values()]
        return None if None in grosses else max(filter(None, grosses))


class _StepwiseSwitch(_Choice):
    """For rules in Python, which hand one `bar.state` on to each other."""

    def decide(self, bar: Bar) -> Decision:
        whole, row = whole_of(bar.history), len(bar.history.dates) - 1
        candidate = next(each for each, in_force in self.tuned.in_turn(whole) if in_force[row])
        if (key := f"schedule:{candidate.rebalance}") not in whole.memo:
            whole.memo[key] = decision_mask(whole, candidate.rebalance)
        return rule_of(candidate).decide(bar) if whole.memo[key][row] else None


class _Switch(_Choice):
    """For built-in rules: each row is that of the candidate in force."""

    def decisions(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        shape = len(bars), len(panel.symbols)
        whole = Decisions(bars, np.zeros(shape), np.zeros(len(bars), bool), np.full(shape, REBALANCE, np.int8))
        fresh_bar, sources = np.full(shape, -1, np.int32), dict[int, tuple[Decisions, int]]()
        for candidate, in_force in self.tuned.in_turn(panel):
            own = np.flatnonzero(decision_mask(panel, candidate.rebalance))
            # What it was given stands, since the daily job hides some names. A rule may read its earlier scores too.
            given = np.where(in_force[:, None], scores, scores_of(candidate.signal, panel, check=False))
            made = rule_of(candidate).decisions(readonly(given), panel, own)
            rows = np.flatnonzero(in_force[own] & np.isin(own, bars))
            places = bars.searchsorted(own[rows])
            whole.weights[places], whole.active[places] = made.weights[rows], made.active[rows]
            whole.weighs_costs |= made.weighs_costs
            whole.fallbacks += [each for each in made.fallbacks if each[0] in own[rows]]
            if len(made.fresh_bar):
                whole.fresh_bar, fresh_bar[places] = fresh_bar, made.fresh_bar[rows]
            if len(made.modes):
                made.modes[np.diff(in_force[own], prepend=False)] = REBALANCE  # it takes over another's positions
                whole.modes[places] = made.modes[rows]
            if made.step:
                sources |= {place: (made, row) for place, row in zip(places.tolist(), rows.tolist(), strict=True)}
        if sources:
            whole.step = partial(_step, whole, sources)
        return whole


def _step(
    whole: Decisions, sources: dict[int, tuple[Decisions, int]], row: int, account: AccountView
) -> np.ndarray | None:
    if row not in sources:
        return whole.weights[row]
    made, own = sources[row]
    made.has_held, known = whole.has_held, len(made.fallbacks)
    decides = made.take_step(own, account)
    whole.fallbacks += made.fallbacks[known:]
    whole.modes[row] = made.modes[own]
    return made.weights[own] if decides else None
