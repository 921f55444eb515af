"""`qg.Order` and the finer stops, by hand and beside backtrader."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import quantgen as qg
from tests.backtesting.bars import FREE, NAN, at_close, closes, once, real_panel, table
from tests.ledger.mixes import Scripted


def candles(*bars, **options):
    """One symbol, which closes at 100 and then has these opens, highs, lows and closes."""
    columns = zip((100, 100, 100, 100), *bars, strict=True)
    return qg.Panel(
        {name: table(A=each) for name, each in zip(("open", "high", "low", "close"), columns, strict=True)}, **options
    )


def run(panel, *orders, costs=FREE, **options):
    return qg.backtest(Scripted({0: list(orders)}), panel, capital=1e4, costs=costs, **options)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("levels", "bar", "price"),
    [
        ({}, (101, 105, 95, 99), 101),
        ({"limit": 98}, (100, 101, 97, 99), 98),
        ({"limit": 98}, (100, 101, 98, 99), 98),
        ({"limit": 98}, (96, 101, 95, 99), 96),
        ({"limit": 98}, (100, 101, 98.5, 99), None),
        ({"stop": 102}, (100, 103, 97, 99), 102),
        ({"stop": 102}, (104, 105, 97, 99), 104),
        ({"stop": 102, "limit": 103}, (100, 104, 99, 104), 102),
        ({"stop": 102, "limit": 103}, (105, 106, 104, 104), None),
        ({"stop": 102, "limit": 103}, (105, 106, 102.5, 104), 103),
        ({"stop": 102, "limit": 101}, (100, 104, 99, 103), None),  # the low may have come before the stop
        ({"stop": 102, "limit": 101}, (100, 104, 99, 100), 101),
    ],
)
def test_each_kind_fills_from_the_bar_and_a_sale_mirrors_a_purchase(levels, bar, price, side):
    def mirrored(level):
        return 100 + side * (level - 100)

    first, high, low, close = map(mirrored, bar)
    order = qg.Order("A", 10 * side, **{name: mirrored(level) for name, level in levels.items()})
    result = run(candles((first, max(high, low), min(high, low), close)), order)
    assert result.fills["price"].tolist() == ([] if price is None else [approx(mirrored(price))])
    assert result.orders["status"].item() == ("expired" if price is None else "filled")


def test_an_order_lasts_its_own_bars_and_pays_no_more_than_its_limit():
    panel = closes(A=[100, 99, NAN, 97.99, 90])
    assert run(panel, qg.Order("A", 10, limit=98, bars=1)).fills.empty
    fills = run(panel, qg.Order("A", 10, limit=98, bars=2), costs=qg.Costs(slippage_bps=50)).fills
    assert fills[["date", "price"]].iloc[0].tolist() == [panel.dates[3], approx(98)]


def test_a_weight_is_sized_at_the_decision_and_a_purchase_stops_at_the_cash():
    panel = candles((125, 125, 125, 125), market="us")
    assert run(panel, qg.Order("A", weight=0.255)).positions["A"].iloc[-1] == 25
    result = run(panel, qg.Order("A", weight=1.0))
    assert result.orders[["filled", "status"]].iloc[0].tolist() == [80, "rejected"]
    assert result.blocked[["shares", "reason"]].iloc[0].tolist() == [approx(20), "not enough cash"]


def test_a_cap_on_volume_leaves_the_rest_for_later_bars():
    panel = qg.Panel({"close": table(A=[10] * 4), "volume": table(A=[300] * 4)})
    result = run(panel, qg.Order("A", 70, limit=10, bars=None), costs=qg.Costs(max_volume_share=0.1))
    assert result.fills["shares"].tolist() == approx([30, 30, 10])


def test_of_two_exits_in_one_bar_the_worse_fills_and_so_does_a_stop_beside_its_entry():
    exits = [qg.Order("A", -10, reduce_only=True, bars=None, **level) for level in ({"limit": 105}, {"stop": 95})]
    assert run(candles((100, 106, 94, 100)), qg.Order("A", 10), *exits).fills["price"].tolist() == [100, 95]
    entry, stops = qg.Order("A", 10, limit=98), qg.Stops(loss=0.05, profit=0.02)
    assert run(candles((100, 106, 97, 99)), entry, stops=stops).fills["price"].tolist() == [98]
    assert run(candles((100, 106, 90, 105)), entry, stops=stops).fills["price"].tolist() == approx([98, 93.1])
    assert run(candles((100, 106, 97, 105)), entry, stops=stops).fills["price"].tolist() == approx([98, 99.96])


class Requote(qg.Rule):
    def decide(self, bar):
        bar.state["open"] = [*bar.state.get("open", []), len(bar.orders)]
        bar.state["filled"] = bar.state.get("filled", 0) + len(bar.fills)
        bar.cancel("A")
        assert max(bar.state["open"]) <= 1
        if not bar.state["filled"]:
            return [qg.Order("A", 1, limit=bar.history["close"]["A"].iloc[-1] - 2, bars=None)]
        return {"A": 0.0} if bar.state["filled"] == 1 else None


def test_a_rule_sees_and_cancels_its_orders_and_may_go_back_to_weights():
    result = qg.backtest(Requote(), closes(A=[100, 99, 98, 95, 96, 97]), costs=FREE)
    assert result.orders["status"].tolist() == ["cancelled", "cancelled", "filled"]
    assert result.fills["reason"].tolist() == ["limit order", "rebalance"]
    assert result.delay_sensitivity([0])["cagr"].item() == result.summary()["cagr"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: qg.Order("A"), "a quantity or a weight"),
        (lambda: qg.Order("A", 1, limit=NAN), "limit of an order for A must be a finite"),
        (lambda: qg.Order("A", 1, bars=0), "bars of an order"),
        (lambda: qg.Order("AA", 1), "on 2024-01-08 ordered 'AA', which the panel lacks"),
        (lambda: qg.Order("A", 1, stop=-1), "not above 0"),
        (lambda: ("A", 1), "A list holds qg.Order"),
    ],
)
def test_a_bad_order_is_named(make, message):
    with pytest.raises(qg.QuantgenError, match=message):
        run(closes(A=[1, 2]), make())


def test_a_blend_refuses_orders():
    blend = qg.Blend([(qg.Strategy(Scripted({0: [qg.Order("A", 1)]})), 1)])
    with pytest.raises(qg.QuantgenError, match="places orders"):
        qg.backtest(blend, closes(A=[1, 2]))


def backtrader_fills(bars, orders):
    """By the number of each order, the bar and price of its fill."""
    import backtrader as bt

    found = {}

    class Script(bt.Strategy):
        def next(self):
            for number, order in orders.get(len(self) - 1, []):
                kinds = {
                    (0, 0): bt.Order.Market,
                    (1, 0): bt.Order.Limit,
                    (0, 1): bt.Order.Stop,
                    (1, 1): bt.Order.StopLimit,
                }
                (self.buy if order.quantity > 0 else self.sell)(
                    size=abs(order.quantity),
                    exectype=kinds[bool(order.limit), bool(order.stop)],
                    price=order.stop or order.limit,
                    plimit=order.limit,
                    valid=bars.index[min(len(self) - 1 + order.bars, len(bars) - 1)].to_pydatetime(),
                    number=number,
                )

        def notify_order(self, order):
            if order.status == order.Completed:
                found[order.info.number] = len(self) - 1, order.executed.price

    engine = bt.Cerebro(stdstats=False)
    engine.adddata(bt.feeds.PandasData(dataname=bars))
    engine.broker.setcash(1e9)
    engine.addstrategy(Script)
    engine.run()
    return found


def test_orders_agree_with_backtrader_on_real_bars_but_where_it_guesses_the_path(real_data):
    whole, rng = real_panel(real_data, "us-stocknet-88").select("AAPL"), np.random.default_rng(0)
    bars = pd.DataFrame({name: whole[name]["AAPL"] for name in ("open", "high", "low", "close")})
    panel, placed = qg.Panel({name: bars[[name]].set_axis(["A"], axis=1) for name in bars}), {}
    for bar, close in enumerate(bars["close"][:-5]):
        levels = {name: round(close * rng.normal(1, 0.01), 2) for name in ("limit", "stop") if rng.random() < 0.65}
        placed[bar] = [
            (bar, qg.Order("A", 1 if bar < 5 or rng.random() < 0.5 else -1, bars=int(rng.integers(1, 4)), **levels))
        ]
    # Orders that meet in one bar are judged together here and apart there, so each run takes every fifth.
    ours = {}
    for offset in range(5):
        own = {bar: [order] for bar, [(_, order)] in placed.items() if bar % 5 == offset}
        fills = qg.backtest(Scripted(own), panel, capital=1e9, costs=FREE, check=False).run.fills
        ours |= {
            offset + 5 * int(link): (int(bar), price)
            for link, bar, price in zip(fills["link"], fills["bar"], fills["price"], strict=True)
        }
    theirs = backtrader_fills(bars, placed)
    differ = [number for number in placed if ours.get(number) != approx(theirs.get(number))]
    assert len(ours) > 800
    assert len(differ) < 10
    for number in differ:
        # A stop-limit whose stop was met, in a bar that closed beyond its limit. So the limit did trade afterwards,
        # which backtrader believes only of a bar that closes on that side of its open.
        (_, order), (bar, price) = placed[number][0], ours[number]
        side, (first, close) = np.sign(order.quantity), bars.iloc[bar][["open", "close"]]
        assert price == approx(order.limit)
        assert side * close <= side * order.limit < side * order.stop
        assert side * first < side * close


def test_a_time_stop_counts_own_bars_and_waits_for_a_fresh_signal():
    panel = closes(A=[10, 11, NAN, 12, 13, 14])
    result = at_close(pd.DataFrame({"A": 1.0}, panel.dates), panel, stops=qg.Stops(bars=2))
    assert result.trades[["exit_date", "exit_reason"]].to_numpy().tolist() == [[panel.dates[3], "time stop"]]


def test_a_formula_sets_each_stop_at_its_entry_and_must_be_a_fraction():
    panel = qg.Panel({"close": table(A=[100, 95, 89, 70]), "room": table(A=[0.1, 0.01, 0.2, 0.2])})
    with pytest.warns(qg.QuantgenWarning, match="highs and lows"):
        assert at_close(once(panel, A=1), panel, stops=qg.Stops(loss="room")).fills["price"].tolist() == [100, 89]
    with pytest.raises(qg.QuantgenError, match="Divide a distance in points by the close"):
        at_close(once(panel, A=1), panel, stops=qg.Stops(loss="room * close"))


def test_a_pair_stops_on_its_joint_loss_and_never_holds_one_leg():
    panel = closes(A=[100, 80, 80, 72, 70, 70], B=[100, 80, 84, 84, 84, 84], C=[10] * 6)
    weights = pd.DataFrame({"A": 0.4, "B": -0.4, "C": 0.1}, panel.dates[[0, 5]])
    result = at_close(weights, panel, stops=qg.Stops(loss=0.05, groups=[("A", "B")]))
    assert (result.positions != 0).sum(axis=1).tolist() == [3, 3, 3, 3, 1, 1]
    assert result.trades["exit_reason"].tolist().count("stop loss") == 2
    with pytest.raises(qg.QuantgenError, match="lists of symbols"):
        qg.Stops(loss=0.05, groups=["A", "B"])


def half_hours():
    days = pd.bdate_range("2024-01-08", periods=3).repeat(13)
    dates = (days + pd.to_timedelta(np.tile(np.arange(13) * 30 + 570, 3), "min")).tz_localize("America/New_York")
    close = pd.DataFrame({"A": 10 + np.arange(39) / 10, "B": 20.0}, dates)
    close.iloc[8, 1] = NAN
    return qg.Panel({"close": close[:-4], "open": close[:-4]}, market="us", stamped="start")


@pytest.mark.parametrize("fill", ["next_open", "next_close", "same_close"])
def test_flat_by_the_close_holds_nothing_overnight(fill):
    result = qg.backtest({"A": 0.4, "B": 0.4}, half_hours(), fill=fill, stops=qg.Stops(end_of_day=True), costs=FREE)
    held = (result.positions != 0).sum(axis=1)
    assert held.groupby(held.index.date).last().tolist() == [0, 0, 2]  # the last day is not over
    assert held.groupby(held.index.date).median().tolist() == [2, 2, 2]


def test_a_schedule_of_hours_decides_as_each_has_struck():
    targets = qg.backtest({"A": 1}, half_hours(), rebalance="2h", end="2024-01-08").targets
    assert (targets.index + pd.Timedelta("30min")).strftime("%H:%M").tolist() == ["10:00", "12:00", "14:00", "16:00"]
    for rebalance, message in {
        "7h": "does not divide a day",
        "8h": "needs intraday bars",
        "8hrs": "nor a part",
    }.items():
        with pytest.raises(qg.QuantgenError, match=message):
            qg.backtest({"A": 1}, closes(A=[1, 2]), rebalance=rebalance)


def test_entries_take_their_size_from_a_formula_and_wait_for_a_free_place():
    signal = table(A=[1, 1, 0, 0], B=[1, 1, 1, 1], C=[1, 1, 1, 1])
    room = table(A=[0.1, 0.5, 0.5, 0.5], B=[NAN, 0.2, 0.4, 0.4], C=[0.3] * 4)
    panel = qg.Panel({"close": signal * 0 + 10, "wanted": signal, "room": room})
    result = at_close(qg.Strategy("wanted", qg.OnChange("room", max_positions=2)), panel)
    assert result.weights.to_numpy() == approx(np.array([[0.1, 0, 0.3]] * 2 + [[0, 0.2, 0.3]] * 2))


@pytest.mark.parametrize(("bar", "stop", "price"), [((88, 110, 85, 108), 92, 88), ((100, 110, 94, 108), 97, 95)])
def test_an_exit_that_its_entry_is_already_through_fills_at_the_entrys_price(bar, stop, price):
    result = run(candles(bar), qg.Order("A", 10, limit=95), qg.Order("A", -10, stop=stop, reduce_only=True))
    assert result.fills["price"].tolist() == [price, price]
    assert result.explain("2024-01-08", "A")["outcome"] == "A limit order for 10: filled. A stop order for -10: filled."


def test_a_halt_is_not_foreseen_and_a_last_bar_without_trades_is_no_close():
    panel = half_hours()
    close = panel["close"].assign(C=5.0)
    close.iloc[16:26, 0] = NAN
    volume = close * 0 + 100
    volume.iloc[12] = 0
    panel = qg.Panel({"close": close, "volume": volume}, market="us", stamped="start")
    with pytest.warns(qg.QuantgenWarning, match="held on 1 of the nights, the first after 2024-01-09"):
        result = at_close({"A": 0.5}, panel, stops=qg.Stops(end_of_day=True))
    assert result.fills.query("reason == 'end of day'")["date"].tolist() == [panel.dates[11]]


def test_stops_and_sizes_may_not_look_ahead_nor_be_negative_nor_pass_unremarked_in_points():
    panel = qg.datasets.simulate(symbols=3, days=60)

    def peeking(panel):
        return panel["returns"].shift(-1).abs()

    for strategy in (
        qg.Strategy("returns > 0", qg.OnChange(peeking)),
        qg.Strategy("returns > 0", qg.OnChange(), stops=qg.Stops(profit=peeking)),
    ):
        for each in (strategy, qg.Tuned(lambda _, made=strategy: made, {"_": [1, 2]}, train="2w", retrain="1m")):
            with pytest.raises(qg.LookaheadError):
                qg.backtest(each, panel)
        assert len(qg.backtest(strategy, panel, check=False).fills)
    with pytest.raises(qg.QuantgenError, match="A distance is positive"):
        qg.backtest("returns", panel, stops=qg.Stops(loss="-2 * atr(14) / close"))
    with pytest.warns(qg.QuantgenWarning, match="See that it is divided by the close"):
        qg.backtest({"SIM0000": 1}, panel, stops=qg.Stops(loss="0.4 + 0 * close"))
