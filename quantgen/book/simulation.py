"""A matching engine for the user's own orders, and a seeded simulator of order books."""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.book.events import Events, Instrument, Places, as_stream
from quantgen.book.feeds.reader import read
from quantgen.book.kernels import state as types
from quantgen.book.kernels.matching import match_all, new_engine
from quantgen.book.kernels.simulation import ADDS, CANCELS, TRADES, Dynamics, Queues, trade_day
from quantgen.book.kernels.state import LAST, Stream
from quantgen.book.kernels.trader import NEVER
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import DataError, InputError, check_number

_REACH, _LONGEST = 10, 30  # queues on each side that change, and the most orders in one
_TICKS = 4_000  # a day's prices lie within so many
_ZONE, _OPEN, _SESSION = "America/New_York", pd.Timedelta("9h30min"), pd.Timedelta("6h30min")
_REQUESTS = (types.ADD, types.CANCEL, types.DELETE, types.MODIFY, types.TRADE)
_MOST_EVENTS = 4  # that one request causes, on average


def simulate(
    *,
    symbols: int = 4,
    days: int = 2,
    events: int = 20_000,
    pressure: float = 0.3,
    start: DateLike = "2024-01-08",
    seed: int = 0,
) -> Events:
    """Simulated order events of stocks that share one queue-reactive law, on weekdays from 09:30 to 16:00 in New York.

    Each stock has its own price and lot size, and a tick of 0.01. Each day starts from a fresh book ten levels deep.

    Args:
        events: for each stock and day.
        pressure: how far market orders lean to one side, from 0 to 1. The side is hidden and changes now and then, so
            that the past says more than the present book. At 0 the queues' lengths are all there is to know.
        seed: the same seed gives the same events, which more symbols or days only add to.
    """
    for name, count, least in [("symbols", symbols, 1), ("days", days, 1), ("events", events, 500), ("seed", seed, 0)]:
        check_number(name, count, at_least=least, whole=True)
    check_number("pressure", pressure, at_least=0, at_most=1)
    dates = pd.bdate_range(to_timestamp(start, "start").tz_localize(None), periods=days)
    if dates[0].year < 1900 or dates[-1].year >= 2200:
        raise InputError(f"The days must lie between 1900 and 2200, and these run from {dates[0]} to {dates[-1]}.")
    opens = (dates + _OPEN).tz_localize(_ZONE).as_unit("ns").asi8
    dynamics = Dynamics(queue_rates(), move=0.7, pressure=float(pressure), reversal=0.01)

    stocks = parallel.map(lambda book: _stock(dynamics, book, opens, int(events), int(seed)), range(symbols))
    stream = as_stream(map(np.concatenate, zip(*(day for stock in stocks for day in stock), strict=True)))
    return Events(
        stream.take(np.argsort(stream.time, kind="stable")) if symbols > 1 else stream,
        tuple(Instrument(f"SIM{book:04d}", "simulated", tick_size=0.01) for book in range(symbols)),
        timezone=_ZONE,
        simulated=True,
        price_scale=100.0,
        places=Places(("the simulated events",)),
    )


def queue_rates() -> np.ndarray:
    """The rates of adds, cancels and trades, by a queue's distance from the reference price and its length.

    They have the shapes that Huang, Lehalle and Rosenbaum describe, and are fitted to no stock: the nearest queues are
    the busiest and the shortest, and a queue draws more market orders as it runs out.
    """
    pace, lengths = 1 / (1 + np.arange(_REACH)[:, None]) ** 1.5, np.arange(_LONGEST + 1)
    rates = np.zeros((_REACH, _LONGEST + 1, 3))
    rates[:, :-1, ADDS] = pace
    rates[:, :, CANCELS] = pace * lengths / 6
    rates[0, 1:, TRADES] = 0.3 + 0.4 / lengths[1:]
    return rates


def simulate_day(dynamics: Dynamics, bid: int, count: int, rng: np.random.Generator) -> tuple[Stream, int]:
    """One book's events in ticks, lots and the model's own time, and the tick under its closing reference price."""
    outermost = dynamics.rates[-1]
    odds = np.cumprod(np.append(1, outermost[:-1, ADDS] / outermost[1:, CANCELS]))
    queues, engine = new_queues(bid, odds, rng), new_engine(count + 2 * len(dynamics.rates) * len(odds))
    # Twice as many draws as events leaves ample for the reversals, which publish nothing.
    close = trade_day(engine, dynamics, queues, bid - queues.lowest, count, NEVER, rng.random((2 * count, 3)))
    tape = Stream(*(column[:count] for column in engine.tape))
    tape.flags[-1] = LAST
    return tape, close + queues.lowest


def new_queues(bid: int, odds: np.ndarray, rng: np.random.Generator) -> Queues:
    """Queues around a price in ticks. When one first comes into reach, its length has these odds."""
    unseen = rng.choice(len(odds), _TICKS, p=odds / odds.sum())
    lengths, guests, ahead = np.zeros((3, _TICKS), np.int64)
    return Queues(max(bid - _TICKS // 2, 1), np.empty((_TICKS, len(odds)), np.int64), lengths, unseen, guests, ahead)


def _stock(dynamics: Dynamics, book: int, opens: np.ndarray, count: int, seed: int) -> list[Stream]:
    rng = np.random.default_rng([seed, book])
    bid, lot = int(2_000 * 10 ** rng.random()), int(rng.choice([25, 50, 100, 200, 400]))
    days = []
    for day, open_ in enumerate(opens):
        tape, bid = simulate_day(dynamics, bid, count, rng)
        time = open_ + (tape.time * (_SESSION.value / (tape.time[-1] + 1))).astype(np.int64)
        days.append(
            tape._replace(time=time, size=tape.size * lot, order=tape.order + day * count, book=tape.book + book)
        )
    return days


def match(orders: pd.DataFrame | Events) -> Events:
    """Match orders by price and then time, and return the events that the exchange would publish.

    Args:
        orders: a table of order events, as `read` takes. "add" is a limit order, which trades as far as it crosses.
            "trade" is an order that never rests, with a price as its limit or none for a market order. "cancel" takes
            size from an order and "delete" all of it; either comes too late for one that has filled. "modify" keeps an
            order's place only if it shrinks at the same price.
    """
    if not isinstance(orders, pd.DataFrame | Events):
        raise InputError(f"match takes a DataFrame of orders, not {type(orders).__name__}.")
    requests = orders if isinstance(orders, Events) else read(orders)
    stream = requests.stream
    wrong = ~np.isin(stream.kind, (*_REQUESTS, types.NOTHING)) | ((stream.kind == types.TRADE) & (stream.side == 0))
    if wrong.any():
        raise DataError(
            f"Row {requests.places.of(wrong.argmax())[1]} is not an order. The actions are add, cancel, delete, "
            "modify and trade, and a trade needs its side."
        )
    tapes, causes = [stream.take(slice(0))], [np.zeros(0, np.int64)]
    for book, rows in pd.Series(stream.book).groupby(stream.book).indices.items():
        engine, cause = new_engine(_MOST_EVENTS * len(rows)), np.empty(_MOST_EVENTS * len(rows), np.int64)
        if (reused := match_all(engine, stream.take(rows), cause)) >= 0:
            raise DataError(
                f"Row {requests.places.of(rows[reused])[1]} has the id of a resting order. Give it its own."
            )
        count = engine.books.clock
        engine.tape.book[:] = book
        tapes.append(Stream(*(column[:count] for column in engine.tape)))
        causes.append(rows[cause[:count]])
    cause = np.concatenate(causes)
    order = np.argsort(cause, kind="stable")
    tape = as_stream(map(np.concatenate, zip(*tapes, strict=True))).take(order)
    return replace(requests, stream=tape, places=requests.places.take(cause[order], len(stream.time)))
