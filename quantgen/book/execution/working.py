"""Working parent orders through a book, beside a TWAP of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.book.calibration import Calibration
from quantgen.book.events import Instrument, as_stream
from quantgen.book.execution.algorithms import TWAP, Adaptive, Algorithm
from quantgen.book.execution.fees import Fees
from quantgen.book.execution.parents import read_parents
from quantgen.book.execution.result import size_note
from quantgen.book.execution.run import Run, Terms, call, checked_terms, in_sample_note, run_book
from quantgen.book.execution.schedules import Hours, plan_of
from quantgen.book.execution.shortfall import Shortfall, Worked
from quantgen.book.execution.sources import Feed, Source, feed_of, joined, session_ends
from quantgen.book.execution.strategies import idle
from quantgen.book.fitted_market import FittedMarket
from quantgen.book.kernels.algorithms import Plan
from quantgen.book.kernels.execution import Signals
from quantgen.book.kernels.reaction import trade_among
from quantgen.book.kernels.trader import LIMIT
from quantgen.book.microstructure import Span, book_name
from quantgen.core.jit import readonly
from quantgen.core.verdicts import counted
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, check_number, listing, suggestion

_WARM_UP = 300 * 10**9  # of a simulated book, before its first parent and after its last
_REACTS = "Simulated book, which reacts to these orders through its queues alone: no evidence of what a real one does."
_THROUGH = "A resting order fills only once the market has moved through its price, as this feed shows no queues."


def execute(
    parents: Any,
    book: Any,
    algorithm: Algorithm | None = None,
    *,
    forecast: pd.DataFrame | pd.Series | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    lot: float | None = None,
    latency: Span = "1ms",
    fees: Fees | None = None,
    multiplier: float | None = None,
    fill: str = "next_row",
    opening: pd.DataFrame | pd.Series | None = None,
    seed: int = 0,
    executor: parallel.Executor = None,
) -> Shortfall:
    """Work parent orders through a book, and measure what each cost against the mid at its start and against TWAP.

    A parent never fills more than its quantity, and fills all of it if the book has the size before its day ends.
    Parents that overlap in one book compete for its size. See docs/guide/parent-orders.md.

    Args:
        parents: a table or file with `symbol`, `start`, `end` and `quantity`, which is positive to buy unless a `side`
            says. It may have `venue`, `lot` and `date`. Times without a zone are in the book's. The market orders of
            the daily job's orders.csv will do.
        book: as for `backtest`; or the result of `calibrate`, for a simulated book that reacts.
        algorithm: `TWAP()`, `VWAP()`, `Passive()` or, by default, `Adaptive()`.
        forecast: for `Adaptive`, as for `backtest`. A column `move_bps` is taken as the expected move. No value
            outlasts its session.
        start, end: for a table without that column: a time, or a time of day such as "09:35". By default the whole day.
        lot: for a table without that column: the size that slices are multiples of. An odd rest goes with the last.
        latency, fees, multiplier, fill, opening, executor: as for `backtest`.
        seed: of a simulated book.
    """
    parallel.check_executor(executor)
    check_number("seed", seed, at_least=0, whole=True)
    terms, algorithm = checked_terms(latency, fees, None, multiplier), Adaptive() if algorithm is None else algorithm
    if not isinstance(algorithm, Algorithm):
        given = f"the class {algorithm.__name__}" if isinstance(algorithm, type) else type(algorithm).__name__
        raise InputError(f"The algorithm must be qg.book.TWAP(), VWAP(), Passive() or Adaptive(), not {given}.")
    options, forecast = {"start": start, "end": end, "lot": lot}, forecast if isinstance(algorithm, Adaptive) else None
    if isinstance(book, Calibration):
        if forecast is not None or opening is not None:
            raise InputError("A book that reacts is drawn afresh, so it takes no forecast= or opening=.")
        feed, terms = None, terms._replace(timezone=book.market.timezone)
        table, left_out = read_parents(parents, options, terms.timezone, None)
        jobs = list(_simulated_jobs(table, book.market, seed))
    else:
        feed = feed_of(book, [forecast, _sizes(forecast)], fill, opening)
        terms = terms._replace(waits=bool(feed.waits), timezone=feed.timezone)
        table, left_out = read_parents(parents, options, terms.timezone, _only_day(feed, terms))
        books = _books_of(table, [source.instrument for source in feed.sources])
        jobs = [_Replayed(part, _by_session(feed.sources[number])) for number, part in _in_order(table).groupby(books)]

    with parallel.mapper(partial(_work, algorithm=algorithm, terms=terms), executor) as work_each:
        worked = list(work_each(jobs))
    runs, notes = [each.run for each in worked], [_REACTS]
    if feed is not None:
        findings = sum((run.findings for run in runs), feed.findings)
        findings.warn()
        rested = any(
            job.source.no_queues and (run.orders["kind"] == LIMIT).any() for job, run in zip(jobs, runs, strict=True)
        )
        notes = feed.notes(findings) + [_THROUGH] * rested
        notes += size_note(runs) + in_sample_note(forecast, runs, terms) + _blind_note(forecast, jobs)
    if left_out:
        notes.append(f"Left out for not being market orders: {counted(left_out, 'row')}.")
    if even := sum(each.even for each in worked):
        notes.append(f"No earlier day gives the volume for {counted(even, 'parent')}, whose slices are equal.")
    return Shortfall(repr(algorithm), tuple(notes), table.index, tuple(worked), terms, reacts=feed is None)


@dataclass(frozen=True, eq=False)
class _Replayed:
    """One book's parents, in order of start and indexed by their rows."""

    parents: pd.DataFrame
    source: Source

    def hours(self, terms: Terms) -> Hours:
        return Hours.of(self.source, terms)

    def run(self, plan: Plan, terms: Terms) -> Run:
        return run_book(idle(), self.source, terms, plan)


@dataclass(frozen=True, eq=False)
class _Simulated(_Replayed):
    """Parents that overlap in time, which get a simulated book to themselves."""

    model: FittedMarket
    seed: tuple[int, int]

    def hours(self, terms: Terms) -> Hours:
        first, last = self.parents["start"].min() - _WARM_UP, self.parents["end"].max() + _WARM_UP
        return Hours(np.array([first]), np.array([last]), np.array([last]), None, pd.Series(dtype=float))

    def run(self, plan: Plan, terms: Terms) -> Run:
        hours, spare = self.hours(terms), 3
        while (run := self._run(plan, terms, int(hours.opens[0]), int(hours.closes[0]), spare)) is None:
            spare *= 2
        return run

    def _run(self, plan: Plan, terms: Terms, first: int, last: int, spare: int) -> Run | None:
        """None if the market needs more room."""
        engine, queues, bid, chance = self.model.open(last - first, spare, np.random.default_rng(self.seed))
        finished = []

        def loop(*trading: Any) -> None:
            finished.append(call(trade_among, *trading, engine, self.model.dynamics, queues, bid, first, chance))

        run = run_book(idle(), self.source._replace(rows=as_stream(engine.tape)), terms, plan, loop)
        return run if finished == [True] else None


def _work(job: _Replayed, algorithm: Algorithm, terms: Terms) -> Worked:
    hours, baseline = job.hours(terms), TWAP(slices=algorithm.slices)
    plan, even = plan_of(job.parents, algorithm, job.source, hours, terms)
    run = job.run(plan, terms)
    twap = run if algorithm == baseline else job.run(plan_of(job.parents, baseline, job.source, hours, terms)[0], terms)
    return Worked(job.parents, job.source.tick / job.source.price_scale, job.source.size_scale, plan, run, twap, even)


def _sizes(forecast: object) -> pd.DataFrame | None:
    if isinstance(forecast, pd.DataFrame) and "move_bps" in forecast:
        return forecast.assign(forecast=forecast["move_bps"].where(forecast["forecast"].notna()))
    return None


def _by_session(source: Source) -> Source:
    """The source with each forecast withdrawn at the end of its session, after which it says nothing of the book."""
    times, values = source.signals
    closes = np.setdiff1d(source.rows.time[session_ends(source.rows.time)] + 1, times)
    at = np.searchsorted(times, closes)
    return source._replace(
        signals=Signals(readonly(np.insert(times, at, closes)), readonly(np.insert(values, at, np.nan, axis=0)))
    )


def _only_day(feed: Feed, terms: Terms) -> pd.Timestamp | None:
    days = terms.times([time for each in feed.sources for time in each.rows.time[[0, -1]]]).normalize().unique()
    return days[0] if len(days) == 1 else None


def _in_order(parents: pd.DataFrame) -> pd.DataFrame:
    return parents.reset_index(drop=True).sort_values("start", kind="stable")


def _books_of(parents: pd.DataFrame, instruments: Sequence[Instrument]) -> pd.Series:
    """The position of each parent's book, by its row."""
    symbols, numbers = {each.symbol for each in instruments}, {}
    named = parents["contract"].where(parents["contract"].isin(symbols - {""}), parents["symbol"])
    keys = list(zip(named, parents["venue"], strict=True))
    is_alone = len(set(named)) == 1 and len(symbols) == 1 and "" in symbols | set(named)
    if lacking := [] if is_alone else sorted(set(named) - symbols):
        what = f"The book has no {listing(lacking, 8)}" if lacking[0] else "A parent has no symbol"
        raise DataError(f"{what}. It holds {listing(sorted(symbols), 8)}.{suggestion(lacking[0], symbols)}")
    for symbol, venue in set(keys):
        own = [at for at, each in enumerate(instruments) if is_alone or each.symbol == symbol]
        found = [at for at in own if venue in ("", instruments[at].venue) or not instruments[at].venue]
        if len(found) != 1:
            books = listing(book_name((instruments[at].symbol, instruments[at].venue)) for at in own)
            raise DataError(f"The parents of {symbol} must name one of these books by a venue column: {books}.")
        numbers[symbol, venue] = found[0]
    return pd.Series([numbers[key] for key in keys])


def _simulated_jobs(parents: pd.DataFrame, model: FittedMarket, seed: int) -> Iterator[_Replayed]:
    _books_of(parents, [model.instrument])
    nothing = joined([(np.zeros(0, np.int64), np.zeros(0))] * 2)
    source = Source(
        model.instrument, as_stream(np.zeros((8, 0))), nothing, model.price_scale, model.size_scale, 1, None
    )
    ordered = _in_order(parents)
    groups = (ordered["start"] >= ordered["end"].cummax().shift(fill_value=0)).cumsum()
    return (_Simulated(part, source, model, (seed, number)) for number, (_, part) in enumerate(ordered.groupby(groups)))


def _blind_note(forecast: object, jobs: Sequence[_Replayed]) -> list[str]:
    blind = 0
    for job in jobs:
        (times, values), starts = job.source.signals, job.parents["start"]
        halfway = np.searchsorted(times, starts + (job.parents["end"] - starts) // 2, side="right")
        blind += int(np.isnan(np.append(np.nan, values[:, 0])[halfway]).sum())
    note = f"The forecast has no value halfway through {counted(blind, 'parent')}. The imbalance stands in for it."
    return [note] * (forecast is not None and blind > 0)
