"""One backtest per point of a grid."""

import itertools
import math
import sys
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import Formula
from quantgen.alpha.in_sample import is_in_sample
from quantgen.alpha.signals import describe_signal
from quantgen.backtesting.assumptions import signals_of
from quantgen.backtesting.engine import Backtester, Tradable
from quantgen.backtesting.options import RunOptions
from quantgen.backtesting.result import BacktestResult
from quantgen.backtesting.strategy import Strategy
from quantgen.backtesting.summary import Backdrop, key_figures
from quantgen.core.progress import progress_bar
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, check_call, listing, warn
from quantgen.ledger.costs import Costs, Rate
from quantgen.ledger.stops import Stops
from quantgen.metrics.overfitting import Track, deflate
from quantgen.portfolio.rule import is_compiled
from quantgen.validation.study import Study
from quantgen.validation.trials import (
    RETURNS,
    Trial,
    backtest_track,
    backtest_trial,
    checked_tags,
    code_of,
    failed_trial,
)

Point = Mapping[str, Any]
_Job = tuple[Point, Tradable | Exception]

# On a smaller panel a backtest is mostly Python, and threads only queue for the interpreter.
_CELLS_WORTH_THREADS = 50_000
_BATCH, _MOST_BACKDROPS = 32, 256


class _Row(NamedTuple):
    point: Point
    figures: dict[str, float]
    words: tuple[str, str, str]
    track: Track | None
    problems: list[str]


_Outcome = tuple[_Row | Exception, Trial | None]


class _Table:
    """The rows so far, packed, since they are all that grows with the grid."""

    def __init__(self) -> None:
        self.tracks: list[Track | None] = []
        self._points: list[Point] = []
        self._kinds: dict[str, type] = {}
        self._numbers = array("d")
        self._words: list[str] = []

    def add(self, row: _Row) -> None:
        self._kinds = self._kinds or {name: type(value) for name, value in row.figures.items()}
        self._points.append(row.point)
        self._numbers.extend(row.figures.values())
        self._words.extend(map(sys.intern, row.words))
        self.tracks.append(row.track)

    def frame(self, standings: pd.DataFrame, dates: pd.DatetimeIndex) -> pd.DataFrame:
        numbers = np.reshape(self._numbers, (len(self._points), -1))
        summaries = pd.DataFrame(numbers, columns=list(self._kinds)).astype(self._kinds)
        summaries["start"] = summaries["start"].map({bar: describe_time(dates[bar]) for bar in set(summaries["start"])})
        for place, name in enumerate(("fill", "costs", "notes")):
            summaries[name] = self._words[place::3]
        taken = {*summaries, *standings}
        named = pd.DataFrame(self._points).rename(columns=lambda name: f"param_{name}" if name in taken else name)
        return pd.concat([named, summaries, standings], axis=1)


def sweep(
    make_strategy: Callable[..., Tradable],
    panel: Panel,
    grid: Mapping[str, Iterable[Any]] | Iterable[Point],
    *,
    capital: float = 1e6,
    costs: Costs | None = None,
    fill: str | None = None,
    rebalance: str | None = None,
    stops: Stops | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    benchmark: str | pd.Series | None = None,
    risk_free: Rate | None = None,
    deposits: pd.Series | None = None,
    dividends: str = "reinvest",
    study: Study | None = None,
    tags: str | Iterable[str] = (),
    check: bool = True,
    progress: bool = True,
    executor: parallel.Executor = None,
) -> pd.DataFrame:
    """Backtest `make_strategy(**point)` at every point of a grid. Only the summaries are kept.

    Args:
        grid: values by parameter, for every combination of them; or a list of dicts, one per point.
        study: record every point in it, and stop before its holdout. A point that fails is recorded, then raised.
        tags: your own words to find these trials by, in the study's leaderboard.
        check: run the quick look-ahead check on a user's function, once for all the points that share its scores.
        progress: show a progress bar once the sweep has taken a second.
        executor: a dask.distributed Client, to make and test the strategies on its workers. See docs/guide/scaling.md.

    The other options are those of `backtest`.

    Returns:
        One row per point, in the grid's order: its parameters, its summary, its `deflated_sharpe` (the confidence that
        its Sharpe ratio, or a long-only book's information ratio,
        is more than the luck of so many tries) and the grid's `pbo` (probability of backtest
        overfitting). With a study these two allow for its earlier trials as well, and `q_value` and `trial` follow.
        Each row's figures run from its own first decision, which is its `start`. A parameter that is named like another
        column gets the prefix "param_".
    """
    parallel.check_executor(executor)
    points, total = grid_points(grid)
    recorder, marks = None, checked_tags(tags)
    if marks and study is None:
        raise InputError("tags= are kept in a study. Pass study= too.")
    if study is not None:
        if not isinstance(study, Study):
            raise InputError(f"study={study!r} is not a Study. Open one with qg.Study(path).")
        visible = study.visible(panel, start, end)
        recorder, end = study.recorder(panel, visible, start, RETURNS), visible.dates[-1]
    backtester = Backtester(panel, RunOptions.among(locals()))
    backdrops: dict[tuple[float, int, str], Backdrop] = {}

    def run(job: _Job) -> _Outcome:
        point, strategy = job
        try:
            if isinstance(strategy, Exception):
                raise strategy
            if study is not None:
                study.refuse_fitted(signals_of(strategy), panel)
            result = backtester.run(strategy, check=check)
            if study is not None:
                study.refuse_fitted(result.setup.sources, panel)
        except Exception as error:
            error.add_note(f"At the grid point {dict(point)}.")
            return error, failed_trial(point_name(make_strategy, point), "", error).made_by(
                [make_strategy], point, marks
            )
        figures, notes = _figures(result, backdrops), " ".join(result.notes)
        figures["start"] = result.run.bars.start
        words = (result.setup.fill, str(result.setup.costs), notes)
        track = None if is_in_sample([notes]) or study is not None else backtest_track(result)
        row = _Row(point, figures, words, track, result.problems())
        if study is None:
            return row, None
        trial = backtest_trial(point_name(make_strategy, point), result)
        return row, trial.made_by([make_strategy, *code_of(strategy)], point, marks)

    points, table = checked_points(points, make_strategy), _Table()
    problems: list[str] = []
    with ExitStack() as stack:
        if recorder:
            stack.enter_context(recorder)
        outcomes: Iterator[_Outcome]
        if executor is not None:
            outcomes = stack.enter_context(closing(_on_cluster(run, make_strategy, points, executor)))
        elif math.prod(panel.shape) >= _CELLS_WORTH_THREADS:
            outcomes = parallel.imap(run, _jobs(make_strategy, points))
        else:
            outcomes = map(run, _in_batches(_jobs(make_strategy, points)))
        for outcome, trial in progress_bar(outcomes, total=total, unit="backtest", show=progress):
            if recorder and trial:
                recorder.add(trial)
            if isinstance(outcome, Exception):
                raise outcome
            table.add(outcome)
            problems = problems or outcome.problems
    if not table.tracks:
        raise InputError("The grid has no points.")
    for problem in problems:
        warn(problem)

    if study is not None and recorder:
        standings = study.standings(recorder).reset_index()[["deflated_sharpe", "pbo", "q_value", "trial"]]
    else:
        confidence, pbo = deflate(table.tracks)
        standings = pd.DataFrame({"deflated_sharpe": confidence, "pbo": pbo})
    return table.frame(standings, panel.dates)


def _figures(result: BacktestResult, backdrops: dict[tuple[float, int, str], Backdrop]) -> dict[str, float]:
    """Its key figures, with the benchmark's worked out once for each risk-free rate and first bar."""
    setup, run = result.setup, result.run
    rate = setup.fixed_risk_free
    if run.ruined or rate is None:
        return key_figures(setup, run)
    key = rate, run.bars.start, setup.benchmark.name
    if key not in backdrops:
        if len(backdrops) >= _MOST_BACKDROPS:  # memory must not grow with the grid
            backdrops.clear()
        backdrops[key] = Backdrop.of(setup, run)
    return key_figures(setup, run, backdrops.get(key))


def point_name(make_strategy: Callable[..., Any], point: Point) -> str:
    values = (describe_signal(value) if callable(value) else str(value) for value in point.values())
    return f"{describe_signal(make_strategy)}({', '.join(map('{}={:.200}'.format, point, values))})"


def _in_batches(jobs: Iterator[_Job]) -> Iterator[_Job]:
    """Making a few strategies and then running them keeps each stage's code in the processor's cache."""
    batch = []
    for job in jobs:
        batch.append(job)
        # A user's function or table may share state with the next point's, so it runs before that is made.
        _, made = job
        can_wait = isinstance(made, Strategy) and isinstance(made.signal, Formula) and is_compiled(made.rule)
        if len(batch) == _BATCH or not can_wait:
            yield from batch
            batch.clear()
    yield from batch


def grid_points(grid: Mapping[str, Iterable[Any]] | Iterable[Point]) -> tuple[Iterable[Point], int | None]:
    """A grid's points, and how many there are if that is known."""
    if not isinstance(grid, Mapping):
        return grid, len(grid) if isinstance(grid, Sized) else None
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"The grid's {name!r} must be a list of values. For one value write [{values!r}].")
    axes = [list(values) for values in grid.values()]
    combinations = (dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))
    return combinations, math.prod(map(len, axes)) if axes else 1


def checked_points(points: Iterable[Point], make_strategy: Callable[..., Tradable]) -> Iterator[Point]:
    parameters = None
    for point in points:
        if not isinstance(point, Mapping):
            raise InputError(f"A grid is a dict of lists or a list of dicts, and {point!r} is not a dict.")
        if set(point) != parameters:
            parameters = set(point)
            check_call(make_strategy, f"A sweep calls a function with the grid's {listing(point) or 'points'}", **point)
        yield point


def _jobs(make_strategy: Callable[..., Tradable], points: Iterable[Point]) -> Iterator[_Job]:
    """Strategies made one at a time, as they are needed."""
    for point in points:
        try:
            strategy = make_strategy(**point)
        except Exception as error:  # raised in its turn, once the points before it are recorded
            yield point, error
            return
        yield point, strategy


def _on_cluster(
    run: Callable[[_Job], _Outcome],
    make_strategy: Callable[..., Tradable],
    points: Iterable[Point],
    executor: parallel.Executor,
) -> Generator[_Outcome, None, None]:
    """The workers make the strategies, so that only points travel, and not the tables and models that they hold."""

    def make_and_run(point: Point) -> _Outcome:
        row, trial = run(next(_jobs(make_strategy, [point])))
        return row if isinstance(row, Exception) else row._replace(point={}), trial

    sent, kept = itertools.tee(points)
    with parallel.mapper(make_and_run, executor) as remote:
        for (row, trial), point in zip(remote(sent), kept, strict=True):
            # The table holds the caller's own objects, and not copies of them.
            yield row if isinstance(row, Exception) else row._replace(point=point), trial
