"""The execution backtest."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.book.execution.fees import Fees
from quantgen.book.execution.result import ExecutionResult, size_note
from quantgen.book.execution.run import Run, checked_terms, in_sample_note, run_book
from quantgen.book.execution.sources import Source, days_of, feed_of
from quantgen.book.execution.strategies import Quoter, Taker, compiled
from quantgen.book.forecasts import signal_columns
from quantgen.book.kernels.trader import NEVER, SIGNALS
from quantgen.book.microstructure import Span
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError

_DAYS_APART = "Each day starts flat. What is held at its end is valued at the mid, and cost_to_close is for all days."


def backtest(
    strategy: Any,
    book: Any,
    *,
    forecast: pd.DataFrame | pd.Series | None = None,
    signals: pd.DataFrame | pd.Series | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    latency: Span = "1ms",
    fees: Fees | None = None,
    position_limit: float | None = None,
    multiplier: float | None = None,
    fill: str = "next_row",
    opening: pd.DataFrame | pd.Series | None = None,
    overnight: bool = True,
    executor: parallel.Executor = None,
) -> ExecutionResult:
    """Let a strategy's orders meet a replayed book, with an account for each symbol and venue.

    The strategy decides at the end of each of the venue's events, at the time when it was received, and at its own
    timers. The replayed market does not react to its orders. docs/reference/order-fills.md lists when an order fills.

    Args:
        strategy: `Taker(...)`, `Quoter(...)`, or a function of `(state, orders)` that numba can compile.
        book: events from `read`, or a file that it takes; or a frame of snapshots. Only order events can carry orders
            that rest, as only they show a queue.
        forecast: a DataFrame with `time`, `forecast` and, for several books, `symbol` and `venue`; or a Series indexed
            by time. Positive means up, and each value holds from its time until the next.
        signals: a table like the forecast, with up to eight other columns of numbers. They are `state.signals`.
        start, end: trade only between these times, inclusive. By default from each book's first forecast, or without a
            forecast from its first row.
        latency: the whole delay from the venue to the strategy and back, such as "250us".
        fees: by default the venue's usual ones. `Fees()` is free.
        position_limit: the most to be long or short in each book. An order that could pass it is cut on arrival.
        multiplier: currency gained on one unit when the price rises by 1. By default the instrument's, or 1. A
            future or an option must have one.
        fill: for snapshots alone. An order meets the "next_row" after it arrives, or the "last_row" before, which is
            right only if the frame has every change of the book.
        opening: for events alone: snapshots to start from, as in `replay`.
        overnight: False runs each day alone, and so side by side: from no position, order or memory, to a value at its
            last mid. A pause of over four hours ends a day.
        executor: a dask.distributed Client, to run the books or days on its workers. See docs/guide/scaling.md.
    """
    parallel.check_executor(executor)
    terms, function = checked_terms(latency, fees, position_limit, multiplier), compiled(strategy)
    if isinstance(strategy, Taker) and forecast is None:
        raise InputError("A Taker trades on a forecast. Pass forecast=.")
    others = [] if signals is None else signal_columns(signals)
    if len(others) > SIGNALS:
        raise InputError(f"signals has {len(others)} columns of numbers, and a strategy can take {SIGNALS}.")
    feed = feed_of(book, [forecast, *others], fill, opening)
    if isinstance(strategy, Quoter) and all(source.no_queues for source in feed.sources) and feed.sources:
        raise DataError(feed.sources[0].no_queues)
    terms = terms._replace(waits=bool(feed.waits), timezone=feed.timezone)
    first = None if start is None else terms.moment(start, "start")
    last = NEVER if end is None else terms.moment(end, "end", inclusive=True)
    sources = list(_between(feed.sources, first, last, overnight))
    if feed.sources and not sources:
        since = "the forecast's first value" if start is None and forecast is not None else f"start={start!r}"
        raise DataError(f"The book has no rows between {since} and end={end!r}.")

    with parallel.mapper(partial(run_book, function, terms=terms), executor) as run_each:
        runs = list(run_each(sources))
    if not any(run.decisions for run in runs):
        raise DataError("The book never has both a bid and a higher ask outside a halt, so the strategy never ran.")
    findings = sum((run.findings for run in runs), feed.findings)
    findings.warn()
    notes = feed.notes(findings) + [_DAYS_APART] * (not overnight) + _caveats(runs) + size_note(runs)
    notes += in_sample_note(forecast, runs, terms)
    if forecast is not None and not any(map(_has_forecast, feed.sources)):
        notes.append("The forecast has no value at any of the book's rows.")
    return ExecutionResult(function.name, tuple(notes), tuple(runs), terms)


def _has_forecast(source: Source) -> bool:
    return bool(source.first_forecast <= source.rows.time[-1])


def _between(sources: Sequence[Source], first: int | None, last: int, overnight: bool) -> Iterator[Source]:
    """The books or their days that have rows between two times. One without a forecast starts with the first to."""
    earliest = min((source.first_forecast for source in sources if _has_forecast(source)), default=-NEVER)
    for source in sources:
        start = first if first is not None else source.first_forecast if _has_forecast(source) else earliest
        for part in [source] if overnight else days_of(source):
            stop = int(np.searchsorted(part.rows.time, last, side="right"))
            if stop and part.rows.time[stop - 1] >= start:
                yield (part if stop == len(part.rows.time) else part.take(0, stop))._replace(start=start)


def _caveats(runs: Sequence[Run]) -> list[str]:
    notes = []
    untradable, decisions = sum(run.untradable for run in runs), sum(run.decisions for run in runs)
    if (share := untradable / (untradable + decisions)) >= 0.01:
        notes.append(
            f"After {share:.0%} of events the book was halted, crossed or one-sided, and no decision was made."
        )
    if strays := sum(run.strays for run in runs):
        notes.append(f"After {strays:,} events the ask was over twice the bid, and positions kept their earlier value.")
    return notes
