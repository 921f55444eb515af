"""The kernels against naive versions of themselves, on random input. test_bounds.py runs these with checks on."""

import math

import numba
import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.book.kernels.state import KINDS, NO_PRICE
from tests.book.feed_files import coded_events
from tests.naive import execution as naive

# The feeds are faulty on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:The feed has issues")


def as_events(rows):
    time, action, side, price, size, order, *last = zip(*rows, strict=True)
    return coded_events(
        time=time,
        kind=list(map(KINDS.index, action)),
        side=side,
        price=[NO_PRICE if each is None else int(each) for each in price],
        size=size,
        order=order,
        flags=last[0] if last else 1,
        instruments=[qg.book.Instrument("X", tick_size=1)],
    )


def random_requests(rng, count):
    requests = []
    for number, time in enumerate(np.cumsum(rng.integers(0, 4, count)).tolist()):
        action = rng.choice(["add", "cancel", "delete", "modify", "trade"], p=[0.5, 0.1, 0.12, 0.13, 0.15])
        side, size = int(rng.choice([1, -1])), int(rng.integers(1, 9))
        price, order = 100 - side * int(rng.integers(-1, 4)), number
        if action == "trade" and rng.random() < 0.5:
            price = None
        elif action not in ("add", "trade") and number:
            _, _, old_side, old_price, _, order = requests[rng.integers(max(number - 20, 0), number)]
            side, price = (old_side, old_price) if old_price and rng.random() < 0.6 else (side, price)
        requests.append((time, str(action), side, price, size, order))
    return requests


def random_feed(rng, count, *, notices, faults):
    """An exchange's events. With `notices` an execution is a trade, a fill and a cancel, as Databento has it."""
    feed = []
    for time, action, side, price, size, order in naive.match(random_requests(rng, count)):
        if rng.random() < faults:
            wrong = rng.choice(["add", "modify", "execute", "trade", "clear", "halt", "resume", "resume", "delete"])
            details = rng.choice([1, -1]), rng.integers(97, 104), rng.integers(1, 9), order - rng.integers(5)
            feed.append((time, str(wrong), *map(int, details), bool(rng.random() < 0.8)))
        if action == "execute" and notices:
            feed += [(time, "trade", -side, price, size, 0, False), (time, "fill", side, price, size, order, False)]
            feed.append((time, "cancel", side, price, size, order, bool(rng.random() < 0.7)))
        else:
            feed.append((time, action, side, price, size, order, bool(rng.random() < 0.9)))
    # Let some cancels come after the next trade, as on CME.
    for row in range(len(feed) - 1):
        if feed[row][1] == "cancel" and feed[row + 1][1] == "trade" and not feed[row][-1]:
            feed[row], feed[row + 1] = (feed[row][0], *feed[row + 1][1:]), (feed[row + 1][0], *feed[row][1:])
    return feed


@numba.njit
def erratic(state, orders):
    """Takes each new forecast as the digits of an order."""
    if state.forecast > 0 and state.forecast != state.memory[0]:
        state.memory[0] = state.forecast
        code = int(state.forecast)
        order, style, side = orders[code % 5 + 3], code // 5 % 7, 1 - 2 * (code // 35 % 2)
        best = state.bid_price[0] if side > 0 else state.ask_price[0]
        order.price, order.size = best + side * (code // 70 % 4 - 1), side * (code // 280 % 12)
        order.market, order.immediate, order.post_only = style == 0, style == 1, style == 2


@pytest.mark.parametrize("seed", range(20))
def test_the_matching_engine_equals_the_naive_one(seed):
    requests = random_requests(np.random.default_rng(seed), 400)
    events = qg.book.match(as_events(requests))
    time, kind, *rest = (column.tolist() for column in events.stream[:6])
    assert list(zip(time, [KINDS[each] for each in kind], *rest, strict=True)) == naive.match(requests)
    assert kind.count(KINDS.index("execute")) > 50
    assert events.issues.empty  # never crossed at the end of an event


@pytest.mark.parametrize("faults", [0, 0.05])
@pytest.mark.parametrize("notices", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_the_backtest_equals_the_naive_one_and_keeps_its_limit(seed, notices, faults):
    rng = np.random.default_rng([seed, notices, int(faults > 0)])
    feed = random_feed(rng, 600, notices=notices, faults=faults)
    latency, limit = int(rng.choice([0, 1, 7])), int(rng.choice([6, 20, 10**6]))
    times = [row[0] for row in feed]
    codes = {time: float(rng.integers(1, 10**6)) for time in times if rng.random() < 0.4}
    usable, forecast = [], math.nan
    for time, following in zip(times, [*times[1:], None], strict=True):
        usable.append(forecast := codes.get(time, forecast) if time != following else forecast)

    series = pd.Series(codes.values(), pd.to_datetime(list(codes), utc=True))
    options = {"forecast": series, "latency": f"{latency}ns", "position_limit": limit}
    result = qg.book.backtest(erratic, as_events(feed), **options)
    fills = result.fills.assign(time=result.fills["time"].astype("int64"))
    expected = naive.Backtest(erratic.py_func, latency, limit).run(feed, usable)
    assert list(fills[["time", "price", "size", "maker"]].itertuples(index=False, name=None)) == expected
    assert len(expected) > (0 if faults else 30)
    assert fills["position"].abs().max() <= limit
    assert result.orders["filled"].sum() == fills["position"].iloc[-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_taker_fills_alike_on_events_and_on_a_row_for_each(seed):
    rng = np.random.default_rng(seed)
    # No modify: a row cannot show that an order which the taker had taken was replaced by one at the same price.
    events = qg.book.match(as_events([each for each in random_requests(rng, 500) if each[1] != "modify"]))
    rows = qg.book.replay(events, levels=8)
    options = {"forecast": rows[["time"]].assign(forecast=rng.normal(size=len(rows))), "latency": "2ns"}
    on_events = qg.book.backtest(qg.book.Taker(9), events, **options)
    on_rows = qg.book.backtest(qg.book.Taker(9), rows, fill="last_row", **options)
    assert len(on_events.fills) > 50
    pd.testing.assert_frame_equal(on_events.fills, on_rows.fills)


def test_the_simulator_stays_within_its_arrays():
    assert len(qg.book.simulate(symbols=2, days=3, events=500, pressure=1)) == 3_000


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_parents_fill_exactly_and_never_run_ahead_of_their_band(seed, snapshots):
    rng = np.random.default_rng(seed)
    feed = random_feed(rng, 1_500, notices=bool(seed % 2), faults=0.02 * (seed > 5))
    # The day ends with a deep book, so that whatever is left can fill.
    close = [
        ("clear", 0, None, 0, 0),
        ("resume", 0, None, 0, 0),
        ("add", 1, 99, 10**6, -1),
        ("add", -1, 101, 10**6, -2),
    ]
    close += [("add", 1, 1, 1, -3 - each) for each in range(40)]
    events = as_events(feed + [(feed[-1][0] + 20 * step, *each, True) for step, each in enumerate(close)])
    starts, lots = rng.integers(0, 1_500, 12), rng.integers(1, 30, 12)
    parents = pd.DataFrame({"start": starts, "end": starts + rng.integers(50, 700, 12)}).apply(pd.to_datetime)
    parents["quantity"] = 10 * lots * rng.choice([1, -1], 12)
    book, latency = qg.book.replay(events, levels=4) if snapshots else events, f"{rng.choice([0, 3, 40])}ns"
    for algorithm, band in [(qg.book.TWAP(), 0), (qg.book.Passive(band=0.3), 0.3), (qg.book.Adaptive(band=0.3), 0.3)]:
        done = qg.book.execute(parents, book, algorithm, latency=latency)
        assert done.fills.groupby("parent")["size"].sum().tolist() == parents["quantity"].tolist()
        fills = done.fills.join(done.parents[["start", "end", "quantity"]], on="parent")
        due = (10 * (fills["time"] - fills["start"] + pd.Timedelta(1)) // (fills["end"] - fills["start"]) + 1) / 10
        due = due.mask(fills["time"] > fills["end"] - pd.Timedelta(60), 1)
        assert (fills["time"] >= fills["start"]).all()
        assert (fills["size"] / fills["quantity"] > 0).all()
        assert (fills.groupby("parent")["size"].cumsum() / fills["quantity"] <= due + band + 1e-9).all()
        assert fills["maker"].any() == (band > 0) or isinstance(algorithm, qg.book.Adaptive)
