"""One strategy on one book: the kernel's run, and its logs as tables."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd

from quantgen.alpha.in_sample import IN_SAMPLE
from quantgen.book.events import Findings, Instrument
from quantgen.book.execution.fees import BASIS_POINT, Fees, usual_fees
from quantgen.book.execution.sources import Source, session_ends
from quantgen.book.execution.strategies import SIGNATURE, Compiled
from quantgen.book.kernels import execution, replay, state, trader
from quantgen.book.kernels.algorithms import KNOT, PARENT, POLICY, RECENT, Plan
from quantgen.book.kernels.state import Books, Stream
from quantgen.book.kernels.trader import Desk
from quantgen.book.microstructure import Span, as_duration, book_name, moment
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, check_number
from quantgen.tables.dates import is_clock

_FIRST_ROOM = 1024
NO_PARENTS = Plan(*(np.zeros(count, dtype) for count, dtype in [(0, PARENT), (0, KNOT), (1, POLICY), (1, RECENT)]))


class Terms(NamedTuple):
    """The checked options of a backtest. `latency` is in nanoseconds."""

    latency: int
    fees: Fees | None
    position_limit: float | None
    multiplier: float | None
    waits: bool
    timezone: Any

    def times(self, nanoseconds: Any) -> pd.DatetimeIndex:
        """Integer times in the data's zone."""
        times = pd.DatetimeIndex(np.asarray(nanoseconds, np.int64).view("M8[ns]"), name="time")
        return times if self.timezone is None else times.tz_localize("UTC").tz_convert(self.timezone)

    def moment(self, value: DateLike, role: str, *, inclusive: bool = False) -> int:
        """An option as nanoseconds on the data's clock. If `inclusive`, a bare date stands for the end of that day."""
        if isinstance(value, str) and is_clock(value.strip()):
            raise InputError(f"{role}={value!r} needs its date too.")
        return moment(value, role, pd.DataFrame({"time": self.times([])}), inclusive=inclusive)


def checked_terms(latency: Span, fees: Fees | None, position_limit: float | None, multiplier: float | None) -> Terms:
    """The options that need no data. The others are the feed's to fill in."""
    for name, value in {"position_limit": position_limit, "multiplier": multiplier}.items():
        if value is not None:
            check_number(name, value, above=0)
    if not isinstance(fees, Fees | None):
        raise InputError(f"fees must be a qg.book.Fees, such as qg.book.Fees(taker_bps=0.5), not {fees!r}.")
    return Terms(as_duration(latency, "latency").count, fees, position_limit, multiplier, False, None)


class Run(NamedTuple):
    """What happened in one book, or in one day of it. Times are nanoseconds, and all else is currency and shares."""

    instrument: Instrument
    multiplier: float
    fees: Fees
    orders: dict[str, Any]
    fills: dict[str, Any]
    marks: np.ndarray  # time, bid and ask, whenever they change
    closes: np.ndarray  # the last time of each session
    decisions: int
    untradable: int
    strays: int  # events after which the spread was too wide to give a mid
    findings: Findings
    parents: np.ndarray  # of a plan, as they ended


def run_book(
    strategy: Compiled, source: Source, terms: Terms, plan: Plan = NO_PARENTS, loop: Callable[..., None] | None = None
) -> Run:
    """Run a strategy, or a plan's parents, through a book. `loop` takes the place of replaying its rows."""
    rows, room = source.rows, _FIRST_ROOM + len(source.rows.time) // 2
    fees = terms.fees or usual_fees(source.instrument)
    while True:  # the kernel allocates nothing, so logs that were too short mean a second run
        desk, books = _new_desk(strategy, source, terms, fees, room, 2 * len(plan.parents)), _new_books(source)
        opened, worked = books.clock, Plan(*(part.copy() for part in plan))
        desk.account["wake"] = plan.parents["start"].min(initial=trader.NEVER)
        trading = strategy, worked, desk, books, source.signals, rows
        if loop is not None:
            loop(*trading)
        elif isinstance(rows, Stream):
            call(execution.trade_events, *trading, 0, len(rows.time))
        else:
            call(execution.trade_rows, *trading, terms.waits)
        if desk.account[0]["stop"] != trader.OUT_OF_ROOM:
            break
        room *= 4
    account = desk.account[0]
    if account["stop"]:
        raise _refusal(strategy, source, terms, desk)
    orders, fills = _tables(desk)
    marks = desk.marks[: account["marks"]]
    marks = marks[max(np.searchsorted(marks["time"], source.start, side="right") - 1, 0) :].copy()
    marks["time"][:1] = np.maximum(marks["time"][:1], source.start)
    return Run(
        source.instrument,
        float(account["multiplier"]),
        fees,
        orders,
        fills,
        marks,
        rows.time[session_ends(rows.time)],
        int(account["decisions"]),
        int(account["untradable"]),
        int(account["strays"]),
        Findings() if source.places is None else Findings.of_books(books, source.places, opened),
        worked.parents,
    )


def in_sample_note(forecast: object, runs: list[Run], terms: Terms) -> list[str]:
    """A note if any order was sent at a time that the forecast was fitted on."""
    if (trained_until := getattr(forecast, "attrs", {}).get("trained_until")) is None:
        return []
    end = terms.moment(trained_until, "trained_until", inclusive=True)
    seen = sum(int((run.orders["time"] <= end).sum()) for run in runs)
    return [f"{seen:,} orders are {IN_SAMPLE}: the forecast was fitted up to {trained_until}."] * (seen > 0)


def call(loop: Any, strategy: Compiled, *arguments: Any) -> Any:
    """Pass the strategy as a pointer. Left to itself, numba would compile the whole loop again for each function."""
    entry = loop.compile((numba.types.FunctionType(SIGNATURE), *map(numba.typeof, arguments)))
    try:
        return entry(strategy.function, *arguments)
    except IndexError as error:
        raise InputError(
            f"The strategy {strategy.name} used an index that is out of bounds. It has {trader.SLOTS} orders, "
            f"{trader.LEVELS} levels, {trader.SIGNALS} signals and {trader.MEMORY} numbers of memory."
        ) from error


def _new_desk(strategy: Compiled, source: Source, terms: Terms, fees: Fees, room: int, slots: int) -> Desk:
    if (multiplier := terms.multiplier or source.instrument.multiplier) is None:
        raise DataError(
            f"The multiplier of {source.instrument.symbol} is not known, and profit depends on it. Pass multiplier= "
            "(50 for ES), or give qg.book.read the definitions= of its contracts."
        )
    limit = state.LARGEST
    if terms.position_limit is not None:
        limit = int(min(terms.position_limit * source.size_scale * (1 + 1e-15) + 1e-6, limit))
    desk = trader.new_desk(
        len(source.rows.time),
        room,
        slots or trader.SLOTS,
        start=source.start,
        next_signal=source.signals.time[0],
        settles=strategy.settles,
        latency=terms.latency,
        limit=limit,
        tick=source.tick,
        levels=strategy.levels,
        price_scale=source.price_scale,
        size_scale=source.size_scale,
        multiplier=multiplier,
        maker_rate=fees.maker_bps * BASIS_POINT,
        taker_rate=fees.taker_bps * BASIS_POINT,
        maker_fee=fees.maker_per_unit,
        taker_fee=fees.taker_per_unit,
        has_queues=source.no_queues is None,
    )
    desk.state["position_limit"] = np.inf if terms.position_limit is None else limit / source.size_scale
    desk.state["tick_size"] = source.tick / source.price_scale
    desk.state["memory"][0, : len(strategy.memory)] = strategy.memory
    return desk


def _new_books(source: Source) -> Books:
    if not isinstance(source.rows, Stream):
        return state.new_books(np.full(2, source.rows.price.shape[2]))
    if source.opening is None:
        return state.new_books(np.full(2, len(source.rows.time)))
    books = state.new_books(np.full(2, len(source.rows.time) + len(source.opening.time)))
    replay.advance(books, source.opening)
    return books


def _refusal(strategy: Compiled, source: Source, terms: Terms, desk: Desk) -> InputError:
    stop, slot = desk.account[0]["stop"], desk.account[0]["stop_slot"]
    book, wanted = book_name((source.instrument.symbol, source.instrument.venue)), desk.slots[slot]
    where = (
        f"At {terms.times(desk.state['time'])[0]}, in {book}, {strategy.name} set orders[{slot}] to size "
        f"{wanted['size']:g} at price {wanted['price']:g}."
    )
    if stop == trader.NEEDS_QUEUE:
        return DataError(f"{where} That order could rest. {source.no_queues}")
    if stop == trader.BAD_PRICE:
        return InputError(f"{where} A limit order needs a usable price. For a market order, set its market to True.")
    unit = 1 / source.size_scale
    return InputError(f"{where} A size must be a multiple of {unit:g}, of at most {state.LARGEST * unit:g}.")


def _tables(desk: Desk) -> tuple[dict[str, Any], dict[str, Any]]:
    account = desk.account[0]
    requests, log = desk.orders[: account["orders"]], desk.fills[: account["fills"]]
    is_order, size_scale = requests["size"] > 0, account["size_scale"]
    names = trader.ORDER.names or ()
    # As plain integers, since numpy picks records field by field.
    cells = requests.view(np.int64).reshape(len(requests), len(names)).take(np.flatnonzero(is_order), axis=0)
    orders = dict(zip(names, np.ascontiguousarray(cells.T), strict=True))
    order_table = {
        "time": orders["sent"],
        "order": np.arange(is_order.sum()),
        "slot": orders["slot"],
        "parent": orders["parent"],
        "kind": orders["style"],
        "price": np.where(orders["price"] == state.NO_PRICE, np.nan, orders["price"] / account["price_scale"]),
        "size": orders["side"] * orders["size"] / size_scale,
        "filled": orders["side"] * orders["filled"] / size_scale,
        "ahead": np.where(orders["joined"] < 0, np.nan, orders["joined"] / size_scale),
        "shown": orders["shown"] / size_scale,
        "status": orders["status"],
        "ended": np.where(orders["ended"] == trader.NEVER, pd.NaT.value, orders["ended"]),
    }
    fill_table = {name: log[name].copy() for name in ("time", "order", "price", "size", "maker", "fee", "mid")}
    fill_table["order"] = np.cumsum(is_order)[log["order"]] - 1
    return order_table, fill_table | {"position": log["position"] / size_scale, "cash": log["cash"].copy()}
