"""From a batch of a sweep's strategies to their rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from quantgen.alpha import Formula
from quantgen.alpha.formula.engine import shared_scores
from quantgen.alpha.in_sample import is_in_sample
from quantgen.alpha.signals import describe_signal
from quantgen.backtesting.assumptions import signals_of
from quantgen.backtesting.engine import Backtester, Tradable
from quantgen.backtesting.result import BacktestResult
from quantgen.backtesting.strategy import Strategy
from quantgen.backtesting.summary import Backdrop, key_figures
from quantgen.backtesting.timing import Timer, times_one_symbol
from quantgen.data import Panel
from quantgen.errors import QuantgenError
from quantgen.metrics.overfitting import Track
from quantgen.portfolio.rule import is_compiled
from quantgen.validation.study import Study
from quantgen.validation.trials import Trial, backtest_track, backtest_trial, code_of, failed_trial

Point = Mapping[str, Any]
Job = tuple[Point, Tradable | Exception]

_MOST_BACKDROPS, _MOST_TIMERS = 256, 8  # memory must not grow with the grid


class Row(NamedTuple):
    point: Point
    figures: dict[str, float]
    words: tuple[str, str, str]
    track: Track | None
    problems: list[str]


Outcome = tuple[Row | Exception, Trial | None]


def is_formula(made: object) -> bool:
    """Whether it is a formula under a built-in rule, and so runs none of the user's code."""
    return isinstance(made, Strategy) and isinstance(made.signal, Formula) and is_compiled(made.rule)


def point_name(make_strategy: Callable[..., Any], point: Point) -> str:
    values = (describe_signal(value) if callable(value) else str(value) for value in point.values())
    return f"{describe_signal(make_strategy)}({', '.join(map('{}={:.200}'.format, point, values))})"


@dataclass(frozen=True)
class Runner:
    """Backtests batches of points. A point's row does not depend on the others in its batch."""

    make_strategy: Callable[..., Tradable]
    backtester: Backtester
    panel: Panel
    study: Study | None
    tags: tuple[str, ...]
    check: bool
    _backdrops: dict[tuple[float, int, str], Backdrop] = field(default_factory=dict)
    _timers: dict[tuple[Any, ...], Timer] = field(default_factory=dict)

    @property
    def times(self) -> bool:
        """Whether points may be traded side by side. A study needs each one's returns."""
        return len(self.panel.symbols) == 1 and self.study is None

    def __call__(self, jobs: list[Job]) -> list[Outcome]:
        done: dict[int, Outcome] = {}
        with suppress(QuantgenError):  # each point that is left raises its own
            if self.times:
                done.update(self._timed(jobs))
            left: dict[int, Any] = {key: made for key, (_, made) in enumerate(jobs) if key not in done}
            plain = [key for key, made in left.items() if type(made) is Strategy and is_formula(made)]
            formulas = {key: left[key].signal for key in plain}
            for key, scores in shared_scores(formulas, self.backtester.panel) if len(formulas) > 1 else ():
                done[key] = self._run(jobs[key], scores)
        return [done.get(key) or self._run(job) for key, job in enumerate(jobs)]

    def _timed(self, jobs: list[Job]) -> Iterator[tuple[int, Outcome]]:
        timing: dict[int, Any] = {key: made for key, (_, made) in enumerate(jobs) if times_one_symbol(made)}
        groups: dict[tuple[Any, ...], list[int]] = {}
        # Neighbours first, since costs are slow to hash.
        for terms, keys in groupby(timing, lambda key: _terms(timing[key])):
            groups.setdefault(terms, []).extend(keys)
        for terms, members in groups.items():
            if (timer := self._timers.get(terms)) is None:
                if len(self._timers) >= _MOST_TIMERS:
                    self._timers.clear()
                timer = self._timers[terms] = Timer(self.backtester, timing[members[0]])
            for key, timed in timer.run({key: timing[key].signal for key in members}):
                yield key, (Row(jobs[key][0], *timed, []), None)

    def _run(self, job: Job, scores: np.ndarray | None = None) -> Outcome:
        (point, strategy), study, make = job, self.study, self.make_strategy
        try:
            if isinstance(strategy, Exception):
                raise strategy
            if study is not None:
                study.refuse_fitted(signals_of(strategy), self.panel)
            result = self.backtester.run(strategy, check=self.check, scored=scores)
            if study is not None:
                study.refuse_fitted(result.setup.sources, self.panel)
        except Exception as error:
            error.add_note(f"At the grid point {dict(point)}.")
            return error, failed_trial(point_name(make, point), "", error).made_by([make], point, self.tags)
        figures, notes = self._figures(result), " ".join(result.notes)
        figures["start"] = result.run.bars.start
        words = (result.setup.fill, str(result.setup.costs), notes)
        track = None if is_in_sample([notes]) or study is not None else backtest_track(result)
        row = Row(point, figures, words, track, result.problems())
        if study is None:
            return row, None
        trial = backtest_trial(point_name(make, point), result)
        return row, trial.made_by([make, *code_of(strategy)], point, self.tags)

    def _figures(self, result: BacktestResult) -> dict[str, float]:
        """Its key figures, with the benchmark's worked out once for each risk-free rate and first bar."""
        setup, run, backdrops = result.setup, result.run, self._backdrops
        rate = setup.fixed_risk_free
        if run.ruined or rate is None:
            return key_figures(setup, run)
        key = rate, run.bars.start, setup.benchmark.name
        if key not in backdrops:
            if len(backdrops) >= _MOST_BACKDROPS:
                backdrops.clear()
            backdrops[key] = Backdrop.of(setup, run)
        return key_figures(setup, run, backdrops.get(key))


def _terms(strategy: Strategy) -> tuple[Any, ...]:
    return strategy.fill, strategy.costs, strategy.rebalance
