"""One backtest per point of a grid."""

import itertools
import math
import sys
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.backtesting.engine import Backtester, Tradable
from quantgen.backtesting.options import RunOptions
from quantgen.core.progress import progress_bar
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, check_call, listing, warn
from quantgen.ledger.costs import Costs, Rate
from quantgen.ledger.stops import Stops
from quantgen.metrics.overfitting import BLOCKS, Track, deflate
from quantgen.validation.points import Job, Outcome, Point, Row, Runner, is_formula
from quantgen.validation.study import Study
from quantgen.validation.trials import (
    RETURNS,
    checked_tags,
)

# On a smaller panel a backtest is mostly Python, and threads only queue for the interpreter.
_CELLS_WORTH_THREADS = 50_000
# The points of a batch share their formulas' steps, of which each may keep an array or two alive.
_BATCH, _TIMING_BATCH, _CELLS_IN_A_BATCH, _BATCHES_PER_THREAD = 32, 1024, 2**24, 4
_NO_TRACK = Track(0, math.nan, math.nan, math.nan, math.nan, np.zeros((BLOCKS, 3)))  # only counts as a trial


class _Table:
    """The rows so far, packed, since they are all that grows with the grid."""

    def __init__(self) -> None:
        self._tracks = array("d")
        self._points: list[Point] = []
        self._kinds: dict[str, type] = {}
        self._numbers = array("d")
        self._words: list[str] = []

    def add(self, row: Row) -> None:
        self._kinds = self._kinds or {name: type(value) for name, value in row.figures.items()}
        self._points.append(row.point)
        self._numbers.extend(row.figures.values())
        self._words.extend(map(sys.intern, row.words))
        *moments, blocks = row.track or _NO_TRACK
        self._tracks.extend(moments)
        self._tracks.frombytes(blocks.tobytes())

    def __len__(self) -> int:
        return len(self._points)

    @property
    def tracks(self) -> list[Track]:
        rows, count = np.reshape(self._tracks, (len(self), -1)), len(Track._fields) - 1
        return list(map(Track, *rows[:, :count].T.tolist(), rows[:, count:].reshape(len(self), BLOCKS, -1)))

    def frame(self, standings: pd.DataFrame, dates: pd.DatetimeIndex) -> pd.DataFrame:
        numbers = np.reshape(self._numbers, (len(self._points), -1))
        kinds = enumerate(self._kinds.items())
        columns: dict[str, Any] = {name: numbers[:, place].astype(kind) for place, (name, kind) in kinds}
        starts, places = np.unique(columns["start"], return_inverse=True)
        words = {name: self._words[place::3] for place, name in enumerate(("fill", "costs", "notes"))}
        summaries = pd.DataFrame(columns | {"start": pd.Index(map(describe_time, dates[starts]))[places]} | words)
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
    runner = Runner(make_strategy, Backtester(panel, RunOptions.among(locals())), panel, study, marks, check)
    points, table = checked_points(points, make_strategy), _Table()
    problems: list[str] = []
    with ExitStack() as stack:
        if recorder:
            stack.enter_context(recorder)
        outcomes: Iterator[Outcome]
        if executor is not None:
            # Points of an unknown number may be few and slow.
            size = _batch_size(runner, total, sum(executor.nthreads().values())) if total else 1
            outcomes = stack.enter_context(closing(_on_cluster(runner, points, size, executor)))
        else:
            threads = parallel.thread_count() if math.prod(panel.shape) >= _CELLS_WORTH_THREADS else 1
            size = _batch_size(runner, total if threads > 1 else None, threads)
            batches = _in_batches(_jobs(make_strategy, points), size)
            outcomes = itertools.chain.from_iterable((parallel.imap if threads > 1 else map)(runner, batches))
        for outcome, trial in progress_bar(outcomes, total=total, unit="backtest", show=progress):
            if recorder and trial:
                recorder.add(trial)
            if isinstance(outcome, Exception):
                raise outcome
            table.add(outcome)
            problems = problems or outcome.problems
    if not table:
        raise InputError("The grid has no points.")
    for problem in problems:
        warn(problem)

    if study is not None and recorder:
        standings = study.standings(recorder).reset_index()[["deflated_sharpe", "pbo", "q_value", "trial"]]
    else:
        confidence, pbo = deflate(table.tracks)
        standings = pd.DataFrame({"deflated_sharpe": confidence, "pbo": pbo})
    return table.frame(standings, panel.dates)


def _batch_size(runner: Runner, total: int | None, threads: int) -> int:
    size = min(_TIMING_BATCH if runner.times else _BATCH, max(_CELLS_IN_A_BATCH // math.prod(runner.panel.shape), 1))
    return min(size, -(-total // (_BATCHES_PER_THREAD * max(threads, 1)))) if total else size


def _in_batches(jobs: Iterator[Job], size: int) -> Iterator[list[Job]]:
    batch = []
    for job in jobs:
        batch.append(job)
        # A user's function or table may share state with the next point's, so it runs before that is made.
        if len(batch) == size or not is_formula(job[1]):
            yield batch
            batch = []
    if batch:
        yield batch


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


def _jobs(make_strategy: Callable[..., Tradable], points: Iterable[Point]) -> Iterator[Job]:
    """Strategies made one at a time, as they are needed."""
    for point in points:
        try:
            strategy = make_strategy(**point)
        except Exception as error:  # raised in its turn, once the points before it are recorded
            yield point, error
            return
        yield point, strategy


def _on_cluster(
    runner: Runner, points: Iterator[Point], size: int, executor: parallel.Executor
) -> Generator[Outcome, None, None]:
    """The workers make the strategies, so that only points travel, and not the tables and models that they hold."""

    def make_and_run(batch: list[Point]) -> list[Outcome]:
        outcomes = itertools.chain.from_iterable(map(runner, _in_batches(_jobs(runner.make_strategy, batch), size)))
        return [(row if isinstance(row, Exception) else row._replace(point={}), trial) for row, trial in outcomes]

    sent, kept = itertools.tee(points)
    with parallel.mapper(make_and_run, executor) as remote:
        replies = remote(iter(lambda: list(itertools.islice(sent, size)), []))
        for (row, trial), point in zip(itertools.chain.from_iterable(replies), kept, strict=True):
            # The table holds the caller's own objects, and not copies of them.
            yield row if isinstance(row, Exception) else row._replace(point=point), trial
