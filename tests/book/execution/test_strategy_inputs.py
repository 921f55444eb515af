"""What a user's own strategy is told: timers, trades and signals, between a start and an end."""

import numba
import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import QuantgenError

OPEN = pd.Timestamp("2024-01-08 10:00", tz="UTC")
BOOK = "0 add bid 10.00 500 a\n0 add ask 10.02 500 b\n"


def at(seconds):
    return OPEN + pd.to_timedelta(seconds, "s")


@numba.njit
def each_ten_seconds(state, orders):
    """Buys as many as its second signal says, or one."""
    if state.wake == 0:
        state.wake = state.time + 10**10
    if state.woken:
        orders[0].size, orders[0].market = 1 if np.isnan(state.signals[1]) else state.signals[1], True


@numba.njit
def copy_trades(state, orders):
    """Shows the trades that it is told of as an order that cannot fill."""
    if state.trade_size:
        order = orders[int(state.memory[0])]
        order.size, order.price, order.immediate = state.trade_size, state.trade_price / 2, True
        orders[7].size, orders[7].market = state.signed_size, True
        state.memory[0] += 1


def sent(result):
    return (result.orders["time"] - OPEN).dt.total_seconds().tolist()


@pytest.mark.parametrize("replayed", [False, True])
def test_timers_fire_between_events_and_see_the_signals_of_their_own_time(feed, replayed):
    events = feed(BOOK + "35 add bid 9.00 1 c\n36 add bid 9.00 1 d")
    signals = pd.DataFrame({"time": at([5, 20, 20.5]), "other": 0, "size": [2, 3, 4]})
    result = qg.book.backtest(each_ten_seconds, qg.book.replay(events) if replayed else events, signals=signals)
    assert (sent(result), result.orders["size"].tolist()) == ([10, 20, 30], [2, 3, 4])


def test_a_timer_waits_out_a_night_and_a_halt(feed):
    events = feed(BOOK + "9000 add bid 9.00 1 c\n9005 halt - - - -\n9030 resume - - - -\n9035 add bid 9.00 1 d")
    assert sent(qg.book.backtest(each_ten_seconds, events)) == [9000, 9030]


def test_a_timer_in_the_past_cannot_spin(feed):
    def impatient(state, orders):
        state.wake, state.memory[0] = 1, state.memory[0] + state.woken
        if state.time % 10**9 == 0 and state.memory[0] > 1:
            orders[0].size, orders[0].market = state.memory[0], True

    result = qg.book.backtest(impatient, feed(BOOK + "1 add bid 9.00 1 c"))
    assert result.orders["size"].tolist() == [1_000]


@pytest.mark.parametrize("replayed", [False, True])
def test_a_strategy_is_told_of_each_trade_once(feed, replayed):
    events = feed(BOOK + "1 execute ask 10.02 7 b\n2 add bid 9.00 1 c\n3 trade sell 10.00 4 -\n4 add bid 9.00 1 d")
    orders = qg.book.backtest(copy_trades, qg.book.replay(events) if replayed else events).orders
    assert orders["size"].tolist() == [7, 7, 4, -4]
    assert orders["price"].dropna().tolist() == [5, 5]


def test_a_quoter_starts_with_its_forecast_or_when_it_is_told(market):
    events, _, features = market
    test_only = features[features["time"] > "2024-01-09 12:00"]
    result = qg.book.backtest(qg.book.Quoter(100), events, forecast=test_only)
    assert len(result.fills) > 20
    assert min(result.orders["time"].min(), result.profit.index[0]) == test_only["time"].min()
    for overnight in (True, False):
        options = {"forecast": test_only, "start": "2024-01-08 11:00", "end": "2024-01-08", "overnight": overnight}
        times = qg.book.backtest(qg.book.Quoter(100), events, **options).fills["time"]
        assert [times.min().hour, times.max().hour, *set(times.dt.day)] == [11, 15, 8]


def test_a_ready_strategy_that_is_called_only_on_news_trades_as_if_called_always(market):
    from quantgen.book.execution.strategies import _quote

    quote = numba.njit(_quote)

    def always(state, orders):
        state.memory[0], state.memory[1] = 100, 0.2
        quote(state, orders)

    ready, own = (
        qg.book.backtest(each, market[0], forecast=market[2][::40], position_limit=300)
        for each in (qg.book.Quoter(100), always)
    )
    assert len(own.fills) > 100
    pd.testing.assert_frame_equal(ready.orders, own.orders)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "10:00"}, "needs its date"),
        ({"start": "2030-01-01"}, "no rows between start='2030-01-01'"),
        ({"signals": pd.DataFrame(np.zeros((1, 9)), at([0]))}, "9 columns"),
        ({"signals": pd.DataFrame({"time": at([0]), "mood": "calm"})}, "The signal mood holds"),
    ],
)
def test_bad_options_are_explained(feed, options, message):
    with pytest.raises(QuantgenError, match=message):
        qg.book.backtest(each_ten_seconds, feed(BOOK), **options)
