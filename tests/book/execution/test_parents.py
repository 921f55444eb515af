"""Parent orders. All books are made by hand or simulated, unless a test says otherwise."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.book import TWAP, VWAP, Adaptive, Fees, Passive
from quantgen.errors import DataError, QuantgenError

OPEN = pd.Timestamp("2024-01-08 10:00", tz="UTC")
ALGORITHMS = [TWAP(), VWAP(), Passive(), Adaptive()]


def at(seconds):
    return OPEN + pd.to_timedelta(seconds, "s")


def parent(quantity, start, end, **columns):
    return pd.DataFrame({"start": [at(start)], "end": at(end), "quantity": quantity, **columns})


def snapshots(bids, *, step=1, size=1_000, **columns):
    """A row a step, with a spread of one tick of 0.02."""
    bids = np.array(bids, float)
    quotes = {"bid_price_0": bids, "bid_size_0": size, "ask_price_0": (bids + 0.02).round(2), "ask_size_0": size}
    return pd.DataFrame({"time": at(step * np.arange(len(bids))), "symbol": "X", **quotes, **columns})


def execute(*arguments, **options):
    return qg.book.execute(*arguments, **{"fees": Fees()} | options)


def seconds(times):
    return (times - OPEN).dt.total_seconds().tolist()


def half_hours(symbols, day="2024-01-09"):
    starts = pd.date_range(f"{day} 09:45", periods=12, freq="30min", tz="America/New_York")
    rows = [(each, start, size) for each in symbols for start in starts for size in (200, -200)]
    parents = pd.DataFrame(rows, columns=["symbol", "start", "quantity"])
    return parents.assign(end=parents["start"] + pd.Timedelta("30min"))


def test_twap_sends_its_slices_on_time_in_a_quiet_book_and_costs_what_a_sum_by_hand_does(feed):
    events = feed("""
        0 add bid 99.98 500 a
        0 add ask 100.02 30 b
        0 add ask 100.06 500 c
        25 add bid 100.00 500 d
        99 add bid 99.00 1 e
    """)
    done = execute(parent(42, 10, 50), events, TWAP(slices=4), lot=10, fees=Fees(taker_per_unit=0.01))
    assert seconds(done.orders["time"]) == [10, 20, 30, 40]
    assert done.fills[["size", "price"]].to_numpy().tolist() == [[10, 100.02]] * 3 + [[12, 100.06]]
    spread, timing = 20 * 0.02 + 10 * 0.01 + 12 * 0.05, 22 * 0.01
    expected = {"spread_bps": spread, "timing_bps": timing, "fees_bps": 0.42, "shortfall_bps": spread + timing + 0.42}
    row = done.parents.iloc[0]
    assert row[list(expected)].to_dict() == pytest.approx({name: each / 0.42 for name, each in expected.items()})
    assert row[["filled", "arrival", "saved_bps"]].tolist() == [42, 100, 0]
    assert row["shortfall_ticks"] == pytest.approx((spread + timing + 0.42) / 42 / 0.02)


def test_a_sale_below_the_arrival_is_a_cost_and_meets_the_snapshot_after():
    done = execute(parent(-20, 0, 4), snapshots([10, 9.98, 9.96, 9.94, 9.92]), TWAP(slices=2))
    assert (seconds(done.fills["time"]), done.fills["price"].tolist()) == ([1, 3], [9.98, 9.94])
    assert done.parents["shortfall_bps"].item() == pytest.approx(1e4 * (1 - 9.96 / 10.01))


@pytest.mark.parametrize(
    ("bids", "trade", "rested"),
    [
        ([10] * 10, (10.0, 5_000), 0),  # any amount may trade at its price, ahead of it
        ([10] * 10, (9.98, 4), 4),
        ([10] * 4 + [9.98] * 6, (np.nan, 0), 10),
    ],
)
def test_on_snapshots_a_resting_order_fills_only_when_the_price_goes_through_it(bids, trade, rested):
    book = snapshots(bids, trade_price=trade[0], trade_size=trade[1] * (np.arange(10) == 4))
    fills = execute(parent(10, 0, 9), book, Passive(slices=1)).fills
    assert (fills["size"].sum(), fills["size"] @ fills["maker"]) == (10, rested)
    assert (fills.loc[fills["maker"], "price"] == 10).all()


def test_a_fill_that_races_the_last_cancel_is_taken_off_the_order_that_replaces_it(feed):
    events = feed("""
        0 add bid 10.00 5 a
        0 add ask 10.02 500 b
        9.5 trade sell 10.00 12 -
        20 add bid 9.00 1 c
    """)
    done = execute(parent(10, 1, 10), events, Passive(slices=1), latency="1s")
    assert done.fills[["size", "maker"]].to_numpy().tolist() == [[7, True], [3, False]]
    assert done.parents["finished"].item() <= at(10)


def test_a_passive_order_keeps_its_place_while_another_crosses_to_catch_up(feed):
    events = feed("0 add bid 10.00 500 a\n0 add ask 10.02 500 b\n1 trade sell 10.00 1 -\n200 add bid 9.00 1 c")
    orders = execute(parent(100, 0, 100), events, Passive()).orders
    assert orders["kind"].tolist()[:3] == ["limit", "market", "market"]
    assert orders["ended"][0] > orders["time"][2]


def test_parents_that_overlap_do_not_take_the_same_shares_and_what_is_left_is_charged():
    book = snapshots([10] * 5, size=30)
    done = execute(pd.concat([parent(20, 0, 4)] * 2, ignore_index=True), book, TWAP(slices=1))
    assert done.parents["filled"].tolist() == [20, 10]
    assert done.parents["shortfall_bps"].tolist() == pytest.approx([1e4 * 0.01 / 10.01] * 2)
    assert "could not fill 1 parent" in repr(done)


def test_at_a_price_limit_a_sale_fills_and_a_purchase_waits():
    locked = snapshots([11] * 10, ask_size_0=0)
    done = execute(pd.concat([parent(size, 0, 8) for size in (10, -10)]), locked, TWAP(slices=2))
    assert done.parents[["filled", "arrival", "shortfall_bps"]].to_numpy().tolist() == [[0, 11, 0], [-10, 11, 0]]
    assert "never quoted a price to 1 parent" in repr(execute(parent(10, 0, 8), locked.assign(halted=True)))


def test_slices_skip_the_lunch_break_and_nothing_fills_the_next_day():
    times = [*range(0, 601), *range(7_200, 7_801), *range(86_400, 86_500)]
    book = snapshots([10] * len(times)).assign(time=at(times))
    assert seconds(execute(parent(4, 0, 9_000), book, TWAP()).orders["time"]) == [0, 300, 7_200, 7_500]
    thin = execute(parent(5_000, 0, 9_000), book.assign(ask_size_0=np.where(book["time"] < at(9_000), 10, 10**6)))
    assert thin.parents["filled"].item() == 10


def test_vwap_follows_the_volume_of_earlier_days_alone_or_the_users_profile():
    day = snapshots([10] * 61, step=10, trade_price=10.0)
    volumes = [np.where(day["time"] < at(300), early, 10) * (day["time"] < at(600)) for early in (30, 1)]
    book = pd.concat(day.assign(time=day["time"] + pd.Timedelta(days=n), trade_size=v) for n, v in enumerate(volumes))
    later = parent(100, 86_400, 87_000)
    assert execute(later, book, VWAP(slices=2)).fills["size"].tolist() == [75, 25]
    own = VWAP(slices=2, profile=pd.Series({"10:00": 1, "10:05": 4}))
    assert execute(later, book, own).fills["size"].tolist() == [20, 80]
    first = execute(parent(100, 0, 600), book, VWAP(slices=2))
    assert first.fills["size"].tolist() == [50, 50]
    assert "No earlier day" in repr(first)


def test_adaptive_crosses_before_a_forecast_rise_and_waits_out_a_fall():
    book = snapshots([10] * 50 + [10.2] * 50)
    moves = pd.DataFrame({"time": at([0, 40, 50]), "forecast": 0.0, "move_bps": [-20, 200, 0]})
    buy, sell = (execute(parent(size, 0, 99), book, Adaptive(slices=1), forecast=moves) for size in (10, -10))
    assert (seconds(buy.fills["time"]), buy.fills["price"].tolist()) == ([41], [10.02])
    assert seconds(sell.fills["time"]) == [1]
    waited = execute(parent(-10, 40, 99), book, Adaptive(slices=1), forecast=moves)
    assert waited.fills["price"].tolist() == [10.2]
    assert waited.parents["saved_bps"].item() == pytest.approx(1e4 * 0.2 / 10.01)


@pytest.mark.parametrize(("queue", "kind"), [(5, "limit"), (50_000, "immediate")])
def test_adaptive_joins_a_short_queue_where_it_would_not_wait_in_a_long_one(feed, queue, kind):
    trades = "\n".join(f"{second} trade sell 10.00 10 -" for second in range(1, 200))
    events = feed(f"0 add bid 10.00 {queue} a\n0 add ask 10.02 500 b\n{trades}")
    forecast = pd.DataFrame({"time": at([0, 100]), "forecast": 0.0, "move_bps": [0, 5]})
    assert execute(parent(1, 100, 190), events, Adaptive(), forecast=forecast).orders["kind"][0] == kind


def test_a_forecast_that_knows_saves_and_one_that_is_wrong_costs_whatever_its_scale(market):
    events, rows, features = market
    ahead = features.groupby("symbol")["mid"].transform(lambda mid: mid.shift(-15) - mid)
    parents = half_hours(["SIM0000", "SIM0001"])
    knows, scaled, wrong = (
        execute(parents, events, forecast=rows[["time", "symbol"]].assign(forecast=scale * ahead))
        for scale in (1, 1024, -1)
    )
    pd.testing.assert_frame_equal(knows.fills, scaled.fills)
    lead = knows.against(execute(parents, events))
    assert lead["saved_bps"] > lead["margin"] > 0
    assert wrong.against(knows)["saved_bps"] < -lead["saved_bps"]
    assert "is clear of zero" in knows.verdict


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=repr)
def test_editing_later_rows_and_forecasts_changes_no_earlier_order(market, algorithm):
    _, rows, features = market
    cut, parents = pd.Timestamp("2024-01-09 12:00:07", tz="America/New_York"), half_hours(["SIM0000"])
    later, edited = rows["time"] > cut, rows.copy()
    edited.loc[later, rows.filter(like="_price").columns] += 1
    edited.loc[later, rows.filter(like="_size").columns] *= 7
    forecasts = features, features.assign(forecast=features["forecast"].mask(later, 9))
    before, after = (
        execute(parents, book, algorithm, forecast=forecast).orders[["time", "parent", "kind", "price"]]
        for book, forecast in zip((rows, edited), forecasts, strict=True)
    )
    pd.testing.assert_frame_equal(before[before["time"] <= cut], after[after["time"] <= cut])


def test_means_weigh_by_value_and_their_margins_are_paired_by_day():
    events = qg.book.simulate(symbols=2, days=5, events=3_000)
    days = pd.bdate_range("2024-01-08", periods=5).strftime("%F")
    done = execute(pd.concat([half_hours(["SIM0000", "SIM0001"], day) for day in days], ignore_index=True), events)
    parents, summary = done.parents, done.summary()
    mean = np.average(parents["saved_bps"], weights=parents["value"])
    pulls = ((parents["saved_bps"] - mean) * parents["value"]).groupby(parents["start"].dt.date).sum()
    margin = 2.7764 * np.sqrt(5 / 4 * (pulls**2).sum()) / parents["value"].sum()
    assert summary[["saved_bps", "saved_margin"]].tolist() == pytest.approx([mean, margin], rel=1e-4)
    assert summary[["spread_bps", "timing_bps", "fees_bps"]].sum() == pytest.approx(summary["shortfall_bps"])
    assert summary["twap_bps"] == pytest.approx(execute(parents.iloc[:, :5], events, TWAP()).summary()["shortfall_bps"])
    assert (len(done.by_day), len(done.by_symbol)) == (5, 2)
    assert "take days as independent" in done._repr_html_()


def test_the_costs_leave_out_the_markets_drift_and_a_bar_backtest_takes_them():
    book = snapshots(np.arange(100, 104, 0.02).round(2))
    costs = execute(parent(10, 0, 100), book, TWAP(), fees=Fees(taker_bps=3), fill="last_row").costs
    assert (costs.bps, costs.slippage_bps) == pytest.approx((3.03, 1), abs=0.01)
    panel, strategy = qg.datasets.simulate(), qg.Strategy("ts_mean(returns, 20)")
    assert (
        qg.backtest(strategy, panel, costs=costs).equity.iloc[-1]
        < qg.backtest(strategy, panel, costs=qg.Costs()).equity.iloc[-1]
    )


def test_the_daily_jobs_orders_are_parents_on_their_own_day(market, tmp_path):
    path = tmp_path / "orders.csv"
    path.write_text(
        "symbol,side,quantity,price,id,type,limit,stop,reduce_only\n"
        "SIM0000,sell,120,87.0,qg20240109aaaaaaaaaa,market,,,False\n"
        "SIM0000,short,30,87.0,qg20240109bbbbbbbbbb,market,,,False\n"
        "SIM0001,buy,10,30.0,qg20240109cccccccccc,limit,29.0,,False\n"
        "SIM0001,cover,55,30.0,qg20240109dddddddddd,market,,,False\n"
    )
    whole_day, morning = execute(path, market[0]), execute(path, market[0], start="09:35", end="10:05")
    assert whole_day.parents["filled"].tolist() == morning.parents["filled"].tolist() == [-120, -30, 55]
    assert set(whole_day.fills["time"].dt.day) == {9}
    assert whole_day.fills["time"].max().hour == 15
    assert morning.fills["time"].between("2024-01-09 09:35-05:00", "2024-01-09 10:05-05:00").all()
    assert "not being market orders: 1 row" in repr(morning)


@pytest.mark.parametrize(
    "text",
    [
        "Ticker;Qty;Start;End\n\nSIM0001;-1500,0;09.01.2024 10:00;09.01.2024 10:30\n",
        "My orders\nsymbol,side,shares,date,start time,end time\nSIM0001,SELL,1500,9 Jan 2024,10:00,10:30 AM\n",
        "symbol,B/S,Quantity (000s),date,from,to\nSIM0001,Sell,1.5,2024-01-09,10:00,10:30\n",
        "symbol,Order Type,quantity,date,Start At,End At\nSIM0001,Sell,1500,2024-01-09,10:00,10:30\n",
        "symbol,quantity,start,end\nSIM0001,-1500,2024-01-09T15:00:00Z,2024-01-09T16:30:00+01:00\n",
    ],
)
def test_parents_as_people_type_them(market, tmp_path, text):
    (tmp_path / "parents.csv").write_text(text)
    clean = pd.DataFrame(
        {"symbol": ["SIM0001"], "start": "2024-01-09 10:00", "end": "2024-01-09 10:30", "quantity": -1500}
    )
    pd.testing.assert_frame_equal(*(execute(each, market[0]).parents for each in (tmp_path / "parents.csv", clean)))


def test_parents_keep_their_labels_and_order_and_the_chart_shows_one(market):
    parents = half_hours(["SIM0001", "SIM0000"]).sample(9, random_state=0).set_axis([*"abcdefgh", "<b>"])
    done = execute(parents, market[0], Passive())
    pd.testing.assert_series_equal(done.parents["filled"], parents["quantity"] * 1.0, check_names=False)
    assert done.fills.groupby("parent")["size"].sum().to_dict() == parents["quantity"].to_dict()
    assert done.orders.groupby("parent")["filled"].sum().to_dict() == parents["quantity"].to_dict()
    figure = done.plot("<b>")
    assert next(trace for trace in figure.data if trace.name == "filled").y[-1] == 200
    assert "Parent <b>" not in figure.layout.annotations[1].text


def test_large_orders_and_a_forecast_that_comes_too_late_are_pointed_out(market):
    events, _, features = market
    small, late = half_hours(["SIM0000"]).assign(quantity=10), features[features["time"] > "2024-01-09 11:16"]
    assert "flatters" not in repr(execute(small, events))
    assert "flatters" in repr(execute(small.assign(quantity=9_000), events))
    assert "no value halfway through 6 parents" in repr(execute(small, events, forecast=late))
    locked_once = snapshots([10] * 100, size=[10**7] * 5 + [100] * 95)
    assert "usual order is 10%" in repr(execute(parent(100, 0, 99), locked_once, TWAP()))


def test_a_forecast_ends_with_its_session_or_when_it_is_withdrawn(market):
    events, _, features = market
    parents, blind = half_hours(["SIM0000"]), execute(half_hours(["SIM0000"]), events)
    for forecast in (features[features["time"] < "2024-01-09"], features.assign(forecast=np.nan, move_bps=50)):
        done = execute(parents, events, forecast=forecast)
        pd.testing.assert_frame_equal(
            done.fills[-100:].reset_index(drop=True), blind.fills[-100:].reset_index(drop=True)
        )
        assert "no value halfway through 24 parents" in repr(done)


def test_a_bare_date_is_all_of_that_day_and_only_market_orders_are_parents(market):
    def worked(**columns):
        return execute(pd.DataFrame({"symbol": "SIM0000", "quantity": 10, **columns}), market[0], TWAP()).parents

    days = pd.date_range("2024-01-08", periods=3)
    assert worked(start=days[:-1], end=days[1:])["end"].dt.day.tolist() == [9, 10]
    assert worked(start=["2024-01-08 10:00"], end="2024-01-09")["finished"].dt.day.tolist() == [9]
    assert worked(date="2024-01-09", type=["LOC", "MKT", "stop_limit", "market_on_close"]).index.tolist() == [1]
    assert worked(date="2024-01-09", limit_price=[1.0, None]).index.tolist() == [1]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"symbol": "SIM000"}, {}, "has no SIM000.*Did you mean"),
        ({"quantity": 0}, {}, "row 1: the quantity '0' must be"),
        ({"quantity": 0.5}, {}, "row 1: the quantity 0.5 must be a multiple of 1"),
        ({"type": "iceberg"}, {}, "row 1: the type 'iceberg' is not"),
        ({"side": "hold"}, {}, "the side 'hold' is not"),
        ({"side": "buy"}, {}, "row 2: the quantity '-200' is negative"),
        ({"end": "2024-01-09 09:00"}, {}, "leaves no time"),
        ({"start": "2024-01-09 17:00", "end": "2024-01-09 18:00"}, {}, "row 1: the book has no trading between"),
        ({"start": "10:00"}, {}, "time of day, and the book has more than one day"),
        ({}, {"start": "10:00"}, "its own start column"),
        ({}, {"lot": 0}, "lot must be"),
        ({}, {"algorithm": TWAP}, "not the class TWAP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_parents_are_explained(market, change, options, message):
    with pytest.raises(QuantgenError, match=message):
        execute(half_hours(["SIM0000"]).assign(**change), market[0], **options)


def test_bad_settings_and_comparisons_are_refused(market):
    parents = half_hours(["SIM0000"])
    for call in (lambda: TWAP(slices=0), lambda: replace(Passive(), band=2), lambda: VWAP(profile=pd.Series([1, 2]))):
        with pytest.raises(QuantgenError, match=r"slices|band|profile"):
            call()
    with pytest.raises(DataError, match="no end column, and has times under 'deadline'"):
        execute(parents.rename(columns={"end": "deadline"}), market[0])
    with pytest.raises(QuantgenError, match="same parents"):
        execute(parents, market[0]).against(execute(parents[1:], market[0]))
    two_venues = pd.concat([market[1].assign(venue=venue) for venue in "AB"])
    with pytest.raises(DataError, match="by a venue column"):
        execute(parents, two_venues)
    assert set(execute(parents.assign(venue="B"), two_venues).fills["venue"]) == {"B"}


@pytest.mark.filterwarnings("ignore:The feed has issues")
def test_on_real_futures_every_parent_fills_and_resting_costs_less_than_crossing(real_data):
    events = qg.book.read(real_data / "books/databento-cme", multiplier=50)
    times = pd.date_range("2023-12-25 23:03", "2023-12-26", freq="3min")
    parents = pd.concat(pd.DataFrame({"start": times[:-1], "end": times[1:], "quantity": size}) for size in (10, -10))
    for algorithm in (Passive(), Adaptive()):
        done = execute(parents, events, algorithm)
        assert done.parents["filled"].tolist() == parents["quantity"].tolist()
        assert done.summary()["saved_bps"] > done.summary()["saved_margin"]
