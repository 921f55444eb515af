"""The queue-reactive simulator, fitted to a real feed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.book.events import FEEDS, Events, Instrument, Places, as_stream, tick_of, zoned
from quantgen.book.feeds.reader import read
from quantgen.book.kernels import state as types
from quantgen.book.kernels.calibration import queue_history
from quantgen.book.kernels.matching import Engine, new_engine
from quantgen.book.kernels.simulation import ADDS, TICKS_PER_UNIT, Dynamics, Queues, trade_day
from quantgen.book.microstructure import Span, as_duration, book_name, moment, quotes_by_book
from quantgen.book.reconstruction import replay
from quantgen.book.simulation import new_queues
from quantgen.core.display import Result, View
from quantgen.core.verdicts import in_words
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, check_number, listing

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_REACH, _LONGEST = 5, 500  # queues on each side that change, and the most lots in one
_WIDEST_TICKS = 3
_FEWEST_TRADES, _FEWEST_CHANGES = 50, 30  # in the feed, and behind each rate
_MOST_EVENTS = 50_000_000
_ALIKE = 1.5  # the ratio within which a simulated figure passes for the real one
_LONGEST_CHECK = 4 * 3_600 * 10**9


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """A simulated book with one real book's rates. `qg.book.execute` takes it as a book that reacts.

    Attributes:
        instrument: the real book's, with its tick size.
        lot: the size that simulated orders come in, in shares or contracts.
    """

    instrument: Instrument
    lot: float
    timezone: str
    size_scale: float
    dynamics: Dynamics
    _bid: int  # in ticks
    _odds: np.ndarray  # of each length, for a queue that comes into reach
    _lots_per_nanosecond: float
    _span: tuple[int, int]
    _real: dict[str, tuple[np.ndarray, np.ndarray]]

    def simulate(self, duration: Span = "1h", *, start: DateLike | None = None, seed: int = 0) -> Events:
        """Simulated order events for so long, by default from the time at which the real ones began."""
        close = as_duration(duration, "duration").count
        check_number("seed", seed, at_least=0, whole=True)
        first = self._span[0] if start is None else _moment(start, "start", self.timezone)
        spare = 2
        while True:
            engine, queues, bid, chance = self.new_market(close, spare, np.random.default_rng(seed))
            trade_day(engine, self.dynamics, queues, bid, len(engine.tape.time) // 2, close, chance)
            times = engine.tape.time[: engine.books.clock]
            if times[-1] > close:
                break
            spare *= 2
        tape = engine.tape.take(slice(np.searchsorted(times, close, side="right")))
        return Events(
            as_stream(column.copy() for column in tape._replace(time=tape.time + first)),
            (self.instrument,),
            timezone=self.timezone,
            simulated=True,
            price_scale=self.price_scale,
            size_scale=self.size_scale,
            places=Places(("the simulated events",)),
        )

    @property
    def price_scale(self) -> float:
        """Ticks in one unit of currency."""
        return 1 / (self.instrument.tick_size or 1)

    def new_market(self, duration: int, spare: int, rng: np.random.Generator) -> tuple[Engine, Queues, int, np.ndarray]:
        """What the kernels need to run for so many nanoseconds, with `spare` times the usual room."""
        if (events := int(self._lots_per_nanosecond * duration) + 4 * _REACH * len(self._odds)) > _MOST_EVENTS:
            raise InputError(
                f"{pd.Timedelta(duration)} of this book would be about {events:,} events, and the most is "
                f"{_MOST_EVENTS:,}. Simulate a shorter time."
            )
        queues = new_queues(self._bid, self._odds, rng)
        return new_engine(2 * spare * events), queues, self._bid - queues.lowest, rng.random((spare * events, 3))

    def summary(self) -> pd.DataFrame:
        """The `real` book beside a `simulated` one. The spread and the best queues are weighted by time."""
        return pd.DataFrame({name: _figures(**samples) for name, samples in self._samples.items()})

    @property
    def verdict(self) -> str:
        """In words: which of the real book's figures the simulated one has."""
        table = self.summary()
        alike = (table["simulated"] / table["real"]).between(1 / _ALIKE, _ALIKE)
        if alike.all():
            return f"Every simulated figure is within a factor of {_ALIKE} of the real one."
        missed = in_words(table.index[~alike].str.replace(r" \(.*", "", regex=True))
        return f"{alike.sum()} of {len(alike)} simulated figures are within a factor of {_ALIKE}. It misses: {missed}."

    def plot(self) -> "Figure":
        """The distributions of the spread, of the best queues and of the time between moves."""
        from quantgen.book.execution import plots

        return plots.calibration(self._samples, self._title, self._notes)

    def view(self) -> View:
        return View(self._title, self.summary().map("{:,.3g}".format), self._notes, self.verdict, self.plot)

    @property
    def _title(self) -> str:
        first, last = zoned(self._span, self.timezone).strftime("%Y-%m-%d %H:%M")
        return f"A simulator fitted to {book_name((self.instrument.symbol, self.instrument.venue))}, {first} to {last}"

    @property
    def _notes(self) -> tuple[str, ...]:
        return ("Its traders answer only to the queues: they know nothing, and never come in bursts.",)

    @cached_property
    def _samples(self) -> dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]:
        events = self.simulate(pd.Timedelta(min(int(self._real["spread"][1].sum()), _LONGEST_CHECK)))
        return {
            "real": self._real,
            "simulated": _samples(events, self.instrument.tick_size or 1, *events.stream.time[[0, -1]]),
        }


def calibrate(events: Any, *, start: DateLike | None = None, end: DateLike | None = None) -> Calibration:
    """Fit the queue-reactive simulator to one book whose spread is mostly a tick or two.

    Each rate is a count of adds, cancels or trades over the time that a queue spent at some distance and length.

    Args:
        events: order events or level updates with their trades, from `read` or a file that it takes.
        start, end: the times to fit between, inclusive. By default from the first trade to the last.
    """
    if isinstance(events, pd.DataFrame) and "bid_price_0" in events:
        raise DataError("Snapshots do not show the adds, cancels and trades between them. Pass qg.book.read(path).")
    events = events if isinstance(events, Events) else read(events)
    if len(events.instruments) != 1:
        names = listing(book_name((each.symbol, each.venue)) for each in events.instruments)
        raise InputError(f"The simulator is fitted to one book, and these are {names}. Pass events.select(...).")
    if events.feed == "samples":
        raise DataError(f"{FEEDS['samples'].capitalize()} do not show the adds and cancels between the trades.")
    stream, tick = events.stream, tick_of(events)
    trades = stream.time[np.isin(stream.kind, (types.EXECUTE, types.TRADE)) & (stream.side != 0)]
    trades = trades if start is None else trades[trades >= _moment(start, "start", events.timezone)]
    trades = trades if end is None else trades[trades <= _moment(end, "end", events.timezone, inclusive=True)]
    if len(trades) < _FEWEST_TRADES:
        raise DataError(f"There are {len(trades)} trades with a side to fit on, and it takes {_FEWEST_TRADES}.")
    span, tick_size = (int(trades[0]), int(trades[-1])), tick / events.price_scale
    real = _samples(events, tick_size, *span)
    if not (spread := _quantile(*real["spread"], 0.5)) <= _WIDEST_TICKS:
        raise DataError(
            f"The spread is usually {spread:g} ticks. The simulator's prices move only as the queues beside the mid "
            f"run out, so it suits books of up to {_WIDEST_TICKS}."
        )
    changes, spells, refills = queue_history(types.new_books(np.array([len(stream.time)])), stream, tick, _REACH, *span)
    longest = max(_quantile(spells[:, 1], spells[:, 2], 0.999), 1)
    lot = int(max(np.quantile(changes[:, 3], 0.5, method="lower"), np.ceil(longest / _LONGEST)))
    dynamics, odds = _fitted(changes, spells, lot, int(np.ceil(longest / lot)) + 2)
    return Calibration(
        replace(events.instruments[0], tick_size=tick_size),
        lot / events.size_scale,
        events.timezone,
        events.size_scale,
        dynamics._replace(move=float(refills[1] / max(refills.sum(), 1))),
        int(np.median(stream.price[np.isin(stream.time, trades) & (stream.price != types.NO_PRICE)]) // tick),
        odds,
        changes[:, 3].sum() / lot / real["spread"][1].sum(),
        span,
        real,
    )


def _moment(value: DateLike, role: str, timezone: str, *, inclusive: bool = False) -> int:
    return moment(value, role, pd.DataFrame({"time": zoned([], timezone)}), inclusive=inclusive)


def _fitted(changes: np.ndarray, spells: np.ndarray, lot: int, lengths: int) -> tuple[Dynamics, np.ndarray]:
    """The rates and sizes of the changes by distance and length, and the odds of the outermost queue's lengths."""

    def in_lots(sizes: np.ndarray) -> np.ndarray:
        return np.minimum(-(-sizes // lot), lengths - 1)

    spent, counts = np.zeros((_REACH, lengths)), np.zeros((_REACH, lengths, 3), np.int64)
    np.add.at(spent, (spells[:, 0], in_lots(spells[:, 1])), spells[:, 2] / TICKS_PER_UNIT)
    distance, length, action = changes[:, 0], in_lots(changes[:, 1]), changes[:, 2]
    np.add.at(counts, (distance, length, action), 1)
    # Sorted so that a distance's and action's changes at neighbouring lengths are one stretch.
    sizes = changes[np.lexsort((length, action, distance)), 3]
    firsts = (np.cumsum(counts.transpose(0, 2, 1)).reshape(_REACH, 3, lengths).transpose(0, 2, 1)) - counts
    rates, stretches = np.zeros(counts.shape), np.zeros((*counts.shape, 2), np.int64)
    for each in range(_REACH):
        for alike in _pooled_lengths(counts[each].sum(axis=1)):
            seen = counts[each, alike].sum(axis=0)
            rates[each, alike] = seen / max(spent[each, alike].sum(), 1 / TICKS_PER_UNIT)
            stretches[each, alike] = np.column_stack([firsts[each, alike.start], seen])
    rates[:, 0, ADDS] = np.where(rates[:, 0, ADDS] > 0, rates[:, 0, ADDS], rates[:, 1, ADDS])  # or it would stay empty
    stretches[:, 0, ADDS] = np.where(stretches[:, 0, ADDS, 1:] > 0, stretches[:, 0, ADDS], stretches[:, 1, ADDS])
    bursts = np.diff(np.cumsum(sizes) // lot, prepend=0)  # whole lots with the same mean
    return Dynamics(rates, 0.0, 0.0, 0.0, lot, stretches, bursts), spent[-1]


def _pooled_lengths(counts: np.ndarray) -> list[slice]:
    """An empty queue alone, and then runs of lengths that differ by a quarter and have enough changes for a rate."""
    edges = [0, 1]
    for length in range(2, len(counts)):
        enough = min(counts[edges[-1] : length].sum(), counts[length:].sum()) >= _FEWEST_CHANGES
        edges += [length] * bool(enough and length >= 1.25 * edges[-1])
    return list(map(slice, edges, [*edges[1:], len(counts)]))


def _samples(events: Events, tick: float, first: int, last: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Values and their weights: the spread in ticks, the best queues, and the seconds between moves of the mid."""
    ((_, quotes),) = quotes_by_book(replay(events, levels=1))
    quotes = quotes[(quotes.times >= first) & (quotes.times <= last)]
    rows, moves = quotes.priced[:-1], quotes.moves
    held = np.diff(quotes.times[quotes.priced]) * (np.diff(quotes.sessions[quotes.priced]) == 0)
    waits = np.diff(quotes.times[moves])[np.diff(quotes.sessions[moves]) == 0] / 1e9
    minutes = pd.Series(quotes.mid[rows] / tick).groupby([quotes.sessions[rows], quotes.times[rows] // (60 * 10**9)])
    changes = minutes.last().groupby(level=0).diff().dropna().to_numpy()
    samples = {
        "spread": (np.rint(quotes.spread[rows] / tick), held),
        "queue": (np.append(quotes.bid_size[rows, 0], quotes.ask_size[rows, 0]), np.tile(held, 2)),
        "wait": (waits, np.ones(len(waits))),
        "change": (changes, np.ones(len(changes))),
    }
    totals = {name: pd.Series(weights).groupby(values).sum() for name, (values, weights) in samples.items()}
    return {name: (total.index.to_numpy(), total.to_numpy(float)) for name, total in totals.items()}


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf")) if weights.any() else np.nan


def _figures(**samples: tuple[np.ndarray, np.ndarray]) -> dict[str, float]:
    def mean(name: str, power: int = 1) -> float:
        values, weights = samples[name]
        return float(values**power @ weights / weights.sum()) if weights.any() else np.nan

    return {
        "mean spread (ticks)": mean("spread"),
        "mean best queue": mean("queue"),
        "median best queue": _quantile(*samples["queue"], 0.5),
        "mean time between moves (s)": mean("wait"),
        "median time between moves (s)": _quantile(*samples["wait"], 0.5),
        "volatility (ticks a minute)": mean("change", 2) ** 0.5,
    }
