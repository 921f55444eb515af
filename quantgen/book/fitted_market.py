"""The queue-reactive law of one real book: its estimate, and markets that follow it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.book.events import Events, Instrument, Places, as_stream
from quantgen.book.kernels.matching import Engine, new_engine
from quantgen.book.kernels.simulation import ADDS, TICKS_PER_UNIT, Dynamics, Queues, trade_day
from quantgen.book.simulation import new_queues
from quantgen.errors import InputError

REACH = 5  # queues on each side that change
_FEWEST_CHANGES = 30  # behind each rate
_MOST_EVENTS = 20_000_000


@dataclass(frozen=True, eq=False)
class FittedMarket:
    """The kernels count its prices in ticks, its sizes times `size_scale`, and its rates by the millisecond."""

    instrument: Instrument
    timezone: str
    size_scale: float
    dynamics: Dynamics
    bid: int  # where a new market opens
    odds: np.ndarray  # of each length, for a queue that comes into reach
    lots_per_nanosecond: float

    def events(self, first: int, close: int, seed: int) -> Events:
        """Simulated order events from the time `first`, for `close` nanoseconds."""
        spare = 2
        while True:
            engine, queues, bid, chance = self.open(close, spare, np.random.default_rng(seed))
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

    def open(self, duration: int, spare: int, rng: np.random.Generator) -> tuple[Engine, Queues, int, np.ndarray]:
        """What the kernels need to run for so many nanoseconds, with `spare` times the usual room."""
        if (events := int(self.lots_per_nanosecond * duration) + 4 * REACH * len(self.odds)) > _MOST_EVENTS:
            raise InputError(
                f"{pd.Timedelta(duration)} of this book would be about {events:,} events, and the most is "
                f"{_MOST_EVENTS:,}. Simulate a shorter time."
            )
        queues = new_queues(self.bid, self.odds, rng)
        return new_engine(2 * spare * events), queues, self.bid - queues.lowest, rng.random((spare * events, 3))


def fitted_dynamics(changes: np.ndarray, spells: np.ndarray, lot: int, lengths: int) -> tuple[Dynamics, np.ndarray]:
    """The rates and sizes of the changes by distance and length, and the odds of the outermost queue's lengths."""

    def in_lots(sizes: np.ndarray) -> np.ndarray:
        return np.minimum(-(-sizes // lot), lengths - 1)

    spent, counts = np.zeros((REACH, lengths)), np.zeros((REACH, lengths, 3), np.int64)
    np.add.at(spent, (spells[:, 0], in_lots(spells[:, 1])), spells[:, 2] / TICKS_PER_UNIT)
    distance, length, action = changes[:, 0], in_lots(changes[:, 1]), changes[:, 2]
    np.add.at(counts, (distance, length, action), 1)
    # Sorted so that a distance's and action's changes at neighbouring lengths are one stretch.
    sizes = changes[np.lexsort((length, action, distance)), 3]
    firsts = (np.cumsum(counts.transpose(0, 2, 1)).reshape(REACH, 3, lengths).transpose(0, 2, 1)) - counts
    rates, stretches = np.zeros(counts.shape), np.zeros((*counts.shape, 2), np.int64)
    for each in range(REACH):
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
