"""The queue-reactive simulator, fitted to a real feed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.book.events import FEEDS, Events, tick_of, zoned
from quantgen.book.feeds.reader import read
from quantgen.book.fitted_market import REACH, FittedMarket, fitted_dynamics
from quantgen.book.kernels import state as types
from quantgen.book.kernels.calibration import queue_history
from quantgen.book.microstructure import Span, as_duration, book_name, moment, quotes_by_book
from quantgen.book.reconstruction import replay
from quantgen.core.display import Result, View
from quantgen.core.verdicts import in_words
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, check_number, listing

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_LONGEST = 500  # lots in a queue
_WIDEST_TICKS = 3
_FEWEST_TRADES = 50
_ALIKE = 1.5  # the ratio within which a simulated figure passes for the real one
_LONGEST_CHECK = 4 * 3_600 * 10**9


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """A simulated book with one real book's rates. `qg.book.execute` takes it as a book that reacts.

    Attributes:
        lot: the size that simulated orders come in, in shares or contracts.
        market: the fitted law.
    """

    lot: float
    market: FittedMarket
    _span: tuple[int, int]
    _real: dict[str, tuple[np.ndarray, np.ndarray]]

    def simulate(self, duration: Span = "1h", *, start: DateLike | None = None, seed: int = 0) -> Events:
        """Simulated order events for so long, by default from the time at which the real ones began."""
        close = as_duration(duration, "duration").count
        check_number("seed", seed, at_least=0, whole=True)
        first = self._span[0] if start is None else _moment(start, "start", self.market.timezone)
        return self.market.events(first, close, int(seed))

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
        first, last = zoned(self._span, self.market.timezone).strftime("%Y-%m-%d %H:%M")
        instrument = self.market.instrument
        return f"A simulator fitted to {book_name((instrument.symbol, instrument.venue))}, {first} to {last}"

    @property
    def _notes(self) -> tuple[str, ...]:
        return ("Its traders answer only to the queues: they know nothing, and never come in bursts.",)

    @cached_property
    def _samples(self) -> dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]:
        events = self.simulate(pd.Timedelta(min(int(self._real["spread"][1].sum()), _LONGEST_CHECK)))
        return {
            "real": self._real,
            "simulated": _samples(events, self.market.instrument.tick_size or 1, *events.stream.time[[0, -1]]),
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
    changes, spells, refills = queue_history(types.new_books(np.array([len(stream.time)])), stream, tick, REACH, *span)
    longest = max(_quantile(spells[:, 1], spells[:, 2], 0.999), 1)
    lot = int(max(np.quantile(changes[:, 3], 0.5, method="lower"), np.ceil(longest / _LONGEST)))
    dynamics, odds = fitted_dynamics(changes, spells, lot, int(np.ceil(longest / lot)) + 2)
    market = FittedMarket(
        replace(events.instruments[0], tick_size=tick_size),
        events.timezone,
        events.size_scale,
        dynamics._replace(move=float(refills[1] / max(refills.sum(), 1))),
        int(np.median(stream.price[np.isin(stream.time, trades) & (stream.price != types.NO_PRICE)]) // tick),
        odds,
        changes[:, 3].sum() / lot / real["spread"][1].sum(),
    )
    return Calibration(lot / events.size_scale, market, span, real)


def _moment(value: DateLike, role: str, timezone: str, *, inclusive: bool = False) -> int:
    return moment(value, role, pd.DataFrame({"time": zoned([], timezone)}), inclusive=inclusive)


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
