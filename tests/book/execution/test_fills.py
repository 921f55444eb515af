"""When an order fills, on feeds small enough to follow by eye."""

import numba
import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from tests.naive.forecasts import align_forecast

START = pd.Timestamp("2024-01-08 10:00", tz="UTC")
LIMIT, POST_ONLY, IMMEDIATE, MARKET = range(4)


@numba.njit
def obedient(state, orders):
    """Sends each new forecast as an order: see `told`."""
    if state.forecast != state.memory[0] and not np.isnan(state.forecast):
        state.memory[0] = state.forecast
        code = int(abs(state.forecast))
        order, kind = orders[code // 10**9 % 10], code // 10**8 % 10
        order.size, order.price = np.sign(state.forecast) * (code % 1000), code // 1000 % 10**5 / 100
        order.post_only, order.immediate, order.market = kind == POST_ONLY, kind == IMMEDIATE, kind == MARKET


def told(second, size, price=0, kind=LIMIT, slot=0):
    code = abs(size) + 1000 * round(100 * price) + 10**8 * kind + 10**9 * slot + 10**10
    return pd.Series([code * (-1.0 if size < 0 else 1.0)], [START + pd.Timedelta(seconds=second)])


def run(book, *orders, **options):
    return qg.book.backtest(obedient, book, forecast=pd.concat(orders), **{"fees": qg.book.Fees()} | options)


def fills(result):
    seconds = (result.fills["time"] - START).dt.total_seconds()
    return list(zip(seconds, result.fills["size"], result.fills["price"], strict=True))


QUEUE = """
    0 add ask 101 50 Z
    0 add bid 99 50 Y
    0 add bid 100 30 A
    1 add bid 100 20 B
    3 add bid 100 40 C
    4 delete - - - C
    5 delete - - - B
"""
SALES = {
    "executions": """6 execute bid 100 25 A
        7 execute bid 100 5 A
        7 execute bid 99 3 Y
        8 add bid 100 15 D
        9 execute bid 100 7 D""",
    "trades and notices": """6 trade sell 100 25 -
        6 fill bid 100 25 A
        6 cancel bid 100 25 A
        7 trade sell 100 8 -
        7 fill bid 100 5 A
        7 cancel bid 100 5 A
        8 add bid 100 15 D
        9 trade sell 100 7 -
        9 fill bid 100 7 D
        9 cancel bid 100 7 D""",
}


@pytest.mark.parametrize("kind", SALES)
def test_sales_of_25_8_and_7_give_the_third_in_the_queue_0_3_and_7(feed, kind):
    result = run(feed(QUEUE + SALES[kind]), told(1, 10, 100))
    assert fills(result) == [(7, 3, 100), (9, 7, 100)]
    assert result.orders.loc[0, ["ahead", "filled", "status"]].tolist() == [50, 10, "filled"]


def test_partial_fills_move_position_and_cash_one_by_one(feed):
    events = feed("""
        0 add ask 51 5 Z
        0 add bid 49 5 Y
        1 add bid 50 20 A
        2 execute bid 50 2 A
        3 execute bid 50 3 A
        4 execute bid 50 9 A
    """)
    result = run(events, told(0, 10, 50), fees=qg.book.Fees(maker_bps=10, taker_bps=99))
    assert result.fills["position"].tolist() == [2, 5, 10]
    assert result.fills["cash"].tolist() == pytest.approx([-100.10, -250.25, -500.50])
    assert result.summary()["profit"] == pytest.approx(-500.50 + 10 * 50.5)


def test_the_strategy_sees_the_book_its_place_and_its_profit(feed):
    def watcher(state, orders):
        if state.time == second_5:
            ahead_then = state.memory[0]
            orders[1].size, orders[1].price = 1, ahead_then
            orders[2].size, orders[2].price = 1, state.ahead[0]
            orders[3].size, orders[3].price = state.bid_size[1], state.bid_price[1] - state.tick_size
        elif state.time == second_1:
            orders[0].size, orders[0].price = 10, 100
        elif state.position == 10:
            orders[4].size, orders[4].price = 1, state.profit + np.isnan(state.bid_price[2])
        state.memory[0] = state.ahead[0]

    second_1, second_5 = START.value + 10**9, START.value + 5 * 10**9
    orders = qg.book.backtest(watcher, feed(QUEUE + SALES["executions"]), fees=qg.book.Fees()).orders
    assert orders[["size", "price"]].to_numpy().tolist() == [[10, 100], [1, 50], [1, 30], [50, 98], [1, 6]]


BOOK = """
    0 add bid 99 5 Y
    0 add ask 101 4 A
    0 add ask 102 3 B
"""


def test_a_market_order_walks_the_book_and_the_rest_lapses(feed):
    fees = qg.book.Fees(taker_per_unit=2, taker_bps=1, maker_per_unit=-9)
    result = run(feed(BOOK + "1 add bid 98 1 X", multiplier=50), told(0, 10, kind=MARKET), fees=fees)
    assert fills(result) == [(0.001, 4, 101), (0.001, 3, 102)]
    assert result.orders["status"].tolist() == ["lapsed"]
    paid = 7 * 2 + 710 * 50 * 1e-4
    expected = {"profit": -10 * 50 - paid, "spread_earned": -500, "fees_paid": paid, "fill_rate": 0.7, "maker_share": 0}
    expected["cost_to_close"] = 7 * 50 + 7 * 2 + 7 * 99 * 50 * 1e-4
    assert result.summary()[list(expected)].to_dict() == pytest.approx(expected)


def test_the_same_size_cannot_be_taken_twice(feed):
    events = feed(BOOK + "1 add bid 98 1 X\n2 add ask 101 2 C\n3 add bid 98 1 W")
    result = run(events, *(told(second, 9 + second, 101, IMMEDIATE) for second in range(3)))
    assert fills(result) == [(0.001, 4, 101), (2.001, 2, 101)]


@pytest.mark.parametrize(("latency", "price"), [(0, 101), ("999ms", 101), ("1s", 102)])
def test_an_order_meets_the_book_as_it_is_after_the_latency(feed, latency, price):
    result = run(feed(BOOK + "1 delete - - - A\n5 add bid 98 1 X"), told(0, 1, kind=MARKET), latency=latency)
    assert result.fills["price"].tolist() == [price]


@pytest.mark.parametrize(("latency", "filled"), [("400ms", 0), ("600ms", 2)])
def test_an_order_can_fill_while_its_cancel_is_on_the_way(feed, latency, filled):
    events = feed(BOOK + "1 add bid 98 1 X\n1.5 execute bid 99 2 Y\n9 add bid 98 1 W")
    orders = run(events, told(0, 5, 100), told(1, 0), latency=latency).orders
    assert orders[["filled", "status"]].to_numpy().tolist() == [[filled, "cancelled"]]


def test_a_limit_that_crosses_takes_and_then_rests_unless_it_is_post_only(feed):
    events = feed(BOOK + "1 trade buy 500 1 -\n2 add ask 100 1 C")
    result = run(events, told(0, 6, 101.7))  # between ticks
    assert fills(result) == [(0.001, 4, 101), (2, 1, 101)]
    assert result.fills["maker"].tolist() == [False, True]
    assert run(events, told(0, 6, 101, POST_ONLY)).orders["status"].tolist() == ["rejected"]


def test_the_position_limit_counts_orders_that_rest(feed):
    events = feed(BOOK + "1 add bid 98 1 X\n2 add bid 98 1 W\n3 trade sell 98 50 -")
    result = run(events, *(told(slot, 4, 100 - slot, slot=slot) for slot in range(3)), position_limit=6)
    assert result.orders["filled"].tolist() == [4, 2, 0]
    assert result.orders["status"].tolist() == ["filled", "over the limit", "over the limit"]


@pytest.mark.filterwarnings("ignore:The feed has issues")
@pytest.mark.parametrize("line", ["1 halt - - - -", "1 add bid 101 1 X"], ids=["halted", "crossed"])
def test_nothing_is_taken_from_a_book_that_is_not_trading(feed, line):
    result = run(feed(f"{BOOK}{line}\n9 add bid 98 1 W"), told(0, 1, kind=MARKET), latency="2s")
    assert result.orders["status"].tolist() == ["lapsed"]
    assert "halted, crossed or one-sided" in result.summary()["notes"]


def test_nobody_acts_in_the_middle_of_an_event(feed):
    table = feed(BOOK + "1 add ask 100 9 C\n2 delete - - - C\n3 add bid 98 1 X").to_frame()
    events = qg.book.read(table.assign(complete=table.index != 3))
    assert fills(run(events, told(0, 1, kind=MARKET), latency="1500ms")) == [(2, 1, 101)]
    assert run(events, told(1, 1, kind=MARKET)).orders["time"].tolist() == [START + pd.Timedelta("2s")]


def test_a_seed_is_ahead_and_a_trade_of_unknown_side_fills_nothing(feed):
    opening = pd.Series({"bid_price_0": 99, "bid_size_0": 10, "ask_price_0": 101, "ask_size_0": 10})
    events = feed("0 add bid 98 1 X\n1 cancel bid 99 4 U\n2 trade - 99 50 -\n3 trade sell 99 8 -")
    assert fills(run(events, told(0, 5, 99), opening=opening)) == [(3, 2, 99)]


def test_a_stray_quote_does_not_value_a_position(feed):
    events = feed(BOOK + "1 add ask 99999 1 S\n2 delete - - - B\n2 delete - - - A")
    summary = run(events, told(0, 1, kind=MARKET)).summary()
    assert summary["profit"] == -1
    assert "over twice the bid" in summary["notes"]


def test_markouts_follow_the_mid_and_stop_at_the_end_of_the_session(feed):
    events = feed(BOOK + "5 delete - - - A\n20 add bid 101 1 X\n90000 add bid 98 1 W")
    table = run(events, told(0, 2, kind=MARKET)).markouts([0, "1s", "10s", "1min"])
    assert table["per_unit"].tolist() == pytest.approx([-1, -1, -0.5, np.nan], nan_ok=True)
    assert table["fills"].tolist() == [1, 1, 1, 0]
    assert table.loc["10s", "bps"] == pytest.approx(-0.5 / 101 * 1e4)


@pytest.fixture
def snapshots():
    quotes = {"bid_price_0": [0.1, 0.2, 0.3], "bid_size_0": 0.3, "ask_price_0": [0.11, 0.21, 0.31], "ask_size_0": 0.3}
    return pd.DataFrame({"time": START + pd.to_timedelta([0, 5, 9], "s"), **quotes})


def test_on_snapshots_an_order_waits_for_the_next_row_unless_told(snapshots):
    assert fills(run(snapshots, told(0, 1, kind=MARKET))) == [(5, 0.3, 0.21)]
    assert fills(run(snapshots, told(0, 1, kind=MARKET), fill="last_row")) == [(0.001, 0.3, 0.11)]
    assert fills(run(snapshots, told(0, 1, 0.2, IMMEDIATE))) == []
    snapshots.attrs["feed"] = "samples"
    with pytest.raises(qg.QuantgenError, match="that very trade may have taken"):
        run(snapshots, told(0, 1, kind=MARKET), fill="last_row")


def test_queues_are_refused_where_the_data_has_none(feed, snapshots):
    levels = qg.book.read(feed(BOOK + "1 add bid 98 1 X").to_frame()[["time", "side", "price", "size"]])
    for book, reason in [(snapshots, "on snapshots"), (levels, "on level updates"), (feed(BOOK), "without an exec")]:
        with pytest.raises(qg.errors.DataError, match=reason):
            qg.book.backtest(qg.book.Quoter(), book)
        with pytest.raises(qg.errors.DataError, match=f"orders.0. to size 1 at price 99. That order could.*{reason}"):
            run(book, told(0, 1, 99))
    assert fills(run(levels, told(0, 5, kind=MARKET))) == [(0.001, 4, 101), (0.001, 1, 102)]


def test_the_strategy_gets_the_forecast_that_may_be_acted_on(market):
    def echo(state, orders):
        orders[0].size, orders[0].price = 1 + (orders[0].size == 1), 0 if np.isnan(state.forecast) else state.forecast

    events, rows, _ = market
    forecast = rows[["time", "symbol"]].assign(forecast=rows.index % 997 / 100).sample(frac=0.2, random_state=0)
    forecast["time"] += pd.to_timedelta(forecast.index % 3 - 1)
    orders = qg.book.backtest(
        echo, events, forecast=forecast, latency="9h"
    ).orders  # also more than the first log holds
    expected = rows.assign(price=np.nan_to_num(align_forecast(forecast, rows)))[rows["complete"]]
    for symbol, own in orders.groupby("symbol"):
        assert own["price"].tolist() == expected.loc[expected["symbol"] == symbol, "price"].tolist()
