"""One backtest per point of a grid."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.backtesting.costs import Costs
from quantgen.backtesting.engine import Backtester, Tradable, needs_check
from quantgen.backtesting.rates import Rate
from quantgen.backtesting.stops import Stops
from quantgen.backtesting.summaries import key_figures
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.errors import InputError, warn

Point = Mapping[str, Any]

# On a smaller panel a backtest is mostly Python, and threads only queue for the interpreter.
_CELLS_WORTH_THREADS = 50_000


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
    check: bool = True,
    progress: bool = True,
) -> pd.DataFrame:
    """Backtest `make_strategy(**point)` at every point of a grid. Only the summaries are kept.

    Args:
        grid: values by parameter, for every combination of them; or a list of dicts, one per point.
        check: run the quick look-ahead check once, on the first signal that is a user's function.
        progress: show a progress bar once the sweep has taken a second.

    The other options are those of `backtest`.

    Returns:
        One row per point, in the grid's order: its parameters, then its summary. A parameter that is named like an
        entry of the summary gets the prefix "param_".
    """
    from tqdm.auto import tqdm

    points, total = _points(grid)
    overrides: dict[str, Any] = {"costs": costs, "fill": fill, "rebalance": rebalance, "stops": stops}
    backtester = Backtester(
        panel, capital=capital, start=start, end=end, benchmark=benchmark, risk_free=risk_free, **overrides
    )
    problems: list[str] = []

    def run(job: tuple[Point, Tradable, bool]) -> tuple[Point, np.ndarray, tuple[str, ...]]:
        point, strategy, checked = job
        try:
            result = backtester.run(strategy, check=checked)
        except Exception as error:
            error.add_note(f"At the grid point {dict(point)}.")
            raise
        figures = key_figures(result._setup, result._run)
        if not kinds:
            kinds.update({name: type(value) for name, value in figures.items()})
        problems[:] = problems or result._problems()
        return (
            point,
            np.array(list(figures.values())),
            (result._setup.fill, str(result._setup.costs), " ".join(result._notes())),
        )

    kinds: dict[str, type] = {}
    jobs = _jobs(make_strategy, points, check)
    outcomes = parallel.imap(run, jobs) if math.prod(panel.shape) >= _CELLS_WORTH_THREADS else map(run, jobs)
    rows = list(tqdm(outcomes, total=total, unit="backtest", delay=1.0, disable=not progress))
    if not rows:
        raise InputError("The grid has no points.")
    for problem in problems:
        warn(problem)

    parameters, numbers, words = zip(*rows, strict=True)
    summaries = pd.DataFrame(np.array(numbers), columns=list(kinds)).astype(kinds)
    summaries[["fill", "costs", "notes"]] = pd.DataFrame(words)
    named = pd.DataFrame(parameters).rename(columns=lambda name: f"param_{name}" if name in summaries else name)
    return pd.concat([named, summaries], axis=1)


def _points(grid: Mapping[str, Iterable[Any]] | Iterable[Point]) -> tuple[Iterable[Point], int | None]:
    if not isinstance(grid, Mapping):
        return grid, len(grid) if isinstance(grid, Sized) else None
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"The grid's {name!r} must be a list of values. For one value write [{values!r}].")
    axes = [list(values) for values in grid.values()]
    combinations = (dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))
    return combinations, math.prod(map(len, axes)) if axes else 1


def _jobs(
    make_strategy: Callable[..., Tradable], points: Iterable[Point], check: bool
) -> Iterator[tuple[Point, Tradable, bool]]:
    """Strategies made one at a time, as they are needed, each with whether it is the one to check."""
    for point in points:
        if not isinstance(point, Mapping):
            raise InputError(f"A grid is a dict of lists or a list of dicts, and {point!r} is not a dict.")
        strategy = make_strategy(**point)
        checked = check and needs_check(strategy)
        check = check and not checked
        yield point, strategy, checked
