"""Logs of fills, and who is still trading."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import quantgen as qg
from quantgen.errors import DataError, QuantgenWarning
from quantgen.traders.activity import activity
from quantgen.traders.trailing import latest
from tests.naive import traders as naive

pytestmark = pytest.mark.filterwarnings("ignore:The data has 1 issue. read as fills", "ignore:.*as fills .2.")
START = pd.Timestamp("2024-01-01")
FILLS = pd.DataFrame(
    [
        ("a", 0, "X", "Buy", 10, 100.0),
        ("a", 2, "X", "Buy", 10, 110.0),
        ("a", 3, "Y", "Sell", 1, 50.0),
        ("a", 5, "X", "Sell", 30, 120.0),
        ("a", 7, "X", "Buy", 4, 125.0),
        ("b", 8, "X", "Buy", 2, 130.0),
    ],
    columns=["account", "time", "symbol", "side", "qty", "price"],
).assign(time=lambda frame: START + pd.to_timedelta(frame["time"], "h"))
KEPT = ["trader", "time", "profit", "size", "side", "open_time"]


def test_raw_fills_are_matched_and_what_stays_open_is_exposure():
    log = qg.traders.read(FILLS)
    assert log.trades[["profit", "size", "side"]].to_numpy().tolist() == [[300, 2400, 1], [-20, 500, -1]]
    assert log.trades["open_time"].dt.hour.tolist() == [1, 5]
    assert log.exposure["exposure"].tolist() == [1000, 2100, 2150, 1250, 770, 260]
    assert qg.traders.features(log).features["open_exposure"].tolist() == [1250, 770]
    assert latest(log, [5])[["trades", "open_exposure"]].to_numpy().tolist() == [[2, 770], [0, 260]]
    assert log.until("2024-01-01 06:00").exposure["exposure"].iloc[-1] == 1250


def test_a_period_ends_with_the_exposure_of_its_last_fill():
    later = FILLS.tail(2).assign(
        account="a", time=[START + pd.Timedelta("23h"), START + pd.Timedelta("24h")], symbol="Z"
    )
    table = qg.traders.features(pd.concat([FILLS, later]), horizon="1d", every="1d")
    assert table.features["open_exposure"].tolist() == [770 + 500]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(-4, 4).filter(bool), st.integers(1, 9)), min_size=2, max_size=12))
def test_matching_follows_average_cost(fills):
    profits, held = naive.matched(fills)
    assume(profits)
    frame = pd.DataFrame(fills, columns=["units", "price"]).assign(trader="a", units=lambda frame: frame["units"] / 10)
    log = qg.traders.read(frame.assign(time=pd.date_range(START, periods=len(fills))))
    assert log.trades["profit"].tolist() == pytest.approx(np.divide(profits, 10), abs=1e-9)
    assert log.exposure["exposure"].iloc[-1] == pytest.approx(held / 10)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame[::-1],
        lambda frame: frame.assign(realized_pnl=[0, 0, 0, 300, -20, 0]),
        lambda frame: frame.assign(realized_pnl=[None, None, None, 300, -20, None]),
        lambda frame: frame.assign(qty=frame["qty"].where(frame["side"] == "Buy", -frame["qty"])).drop(columns="side"),
        lambda frame: frame.assign(quantity=frame["qty"] * frame["price"]),
        lambda frame: frame.assign(notional=frame["qty"] * frame["price"]).drop(columns="qty"),
        lambda frame: frame.assign(qty=frame["qty"] / 50, multiplier=50),
        lambda frame: frame.assign(side=["BOT", "b", "Sell Short", "SLD", "Buy to Cover", "Open Long"]),
        lambda frame: [frame[3:], frame[:3]],
        lambda frame: frame.assign(Amount=frame["qty"] * frame["price"]).rename(columns={"qty": "Executed"}),
        lambda frame: frame.assign(Amount=frame["qty"] * frame["price"] + 4.95).rename(columns={"qty": "Quantity"}),
        lambda frame: frame.assign(notional=frame["qty"] * frame["price"], multiplier=50).drop(columns="qty"),
        lambda frame: frame.assign(notional=frame["qty"] * frame["price"], qty=frame["qty"] / 50, multiplier=50),
        lambda frame: frame.assign(net_pnl=[-1, -1, -1, 300, -20, -1], fee=1),
        lambda frame: frame.assign(side=list("BBAABB")).rename(
            columns={"qty": "sz", "price": "px", "symbol": "instId"}
        ),
    ],
    ids=itertools.count(),
)
def test_fills_as_platforms_write_them_give_the_same_trades(change):
    plain, other = qg.traders.read(FILLS), qg.traders.read(change(FILLS))
    assert_frame_equal(other.trades[KEPT], plain.trades[KEPT])
    assert_frame_equal(other.exposure, plain.exposure)


def test_a_hedged_account_keeps_its_legs_apart_and_an_unknown_cost_is_reported():
    frame = FILLS.assign(symbol="X", positionSide=["LONG", "LONG", "SHORT", "LONG", "SHORT", "LONG"])
    with pytest.warns(QuantgenWarning, match=r"from before the log \(2\)"):
        log = qg.traders.read(frame)
    assert log.trades["profit"].tolist() == [300, -75]
    assert log.exposure["exposure"].tolist()[-2:] == [0, 260]


@pytest.mark.parametrize(
    "words",
    [
        {"side": ["long", "short", "long", "short"], "action": ["open", "open", "close", "close"]},
        {"Type": ["buy", "sell", "sell", "buy"], "Direction": ["in", "in", "out", "out"]},
        {"Action": ["Buy to Open", "SELL_TO_OPEN", "SellToClose", "Buy to Close"]},
        {"dir": ["Open Long", "Open Short", "Close Long", "Close Short"]},
    ],
    ids=itertools.count(),
)
def test_words_that_say_open_or_close_keep_the_legs_apart(words):
    frame = FILLS.head(4).drop(columns="side").assign(symbol="X", qty=10, price=[100, 105, 120, 95], **words)
    assert qg.traders.read(frame).trades["profit"].tolist() == [200, 100]


def test_rows_that_are_not_fills_are_listed_and_change_nothing():
    others = FILLS.head(2).assign(side=["Dividend", "Sell"], status=["", "Cancelled"], price=[None, 90])
    with pytest.warns(QuantgenWarning, match=r"not a fill \(2\)"):
        log = qg.traders.read(pd.concat([FILLS.assign(status="Filled"), others]))
    assert log.trades["profit"].tolist() == [300, -20]


def test_closed_trades_with_a_price_stay_trades():
    closed = qg.traders.simulate(traders=5, weeks=2).trades.drop(columns="open_time")
    closed.loc[3, "profit"] = 0.0
    log = qg.traders.read(closed.assign(price=1500, side=closed["side"].map({1: "buy", -1: "sell"})))
    assert_frame_equal(log.trades[KEPT[2:5]], closed[KEPT[2:5]])
    assert log.exposure is None and log.issues.empty
    assert len(qg.traders.read(FILLS.assign(pnl=[0, 0, 0, 300, -20, 0]), fills=False)) == 6


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FILLS.drop(columns="side"), {}, "does not tell sales from purchases"),
        (FILLS.rename(columns={"qty": "Amount"}), {}, "may count units or money"),
        (FILLS.rename(columns={"symbol": "underlying"}), {}, "'underlying' may be the instrument"),
        (FILLS.assign(result=[55, -30, 12, 1, 2, 3]), {}, "'result' may be the profit"),
        (FILLS.head(3), {}, "None of the 3 fills closes"),
        (FILLS.assign(price=np.nan), {}, "no row with"),
        (FILLS.drop(columns="price"), {"fills": True}, "no price column"),
    ],
)
def test_fills_that_cannot_be_matched_say_why(frame, options, message):
    with pytest.raises(DataError, match=message):
        qg.traders.read(frame, **options)


@pytest.mark.filterwarnings("ignore:The data has")
def test_binances_own_profits_are_found_again(real_data):
    fills = pd.read_csv(real_data / "traders" / "binance-copy-trading.csv.gz")
    assert (qg.traders.read(fills).trades["profit"] > 0).mean() == pytest.approx(0.84, abs=0.005)
    net = fills.assign(realizedProfit=fills["realizedProfit"] + fills["fee"]).drop(columns="positionSide")
    assert len(qg.traders.read(net)) == pytest.approx(7129, abs=30)
    whole = fills[~fills["history_truncated"]]
    ours = qg.traders.read(whole.drop(columns="realizedProfit")).trades.groupby("trader")["profit"].sum()
    theirs = whole.groupby(whole["account_id"].astype(str))["realizedProfit"].sum()
    # The others held positions before their first fill.
    assert np.isclose(ours, theirs[ours.index], rtol=1e-3).sum() >= 21


def test_the_chance_of_trading_follows_the_logs_own_pauses():
    """Everyone trades daily until they quit, which a tenth do each day. Nobody comes back."""
    lives = np.random.default_rng(0).geometric(0.1, 2000).clip(1, 20)
    days = np.concatenate([np.arange(each) for each in lives])
    frame = pd.DataFrame({"trader": np.repeat(np.arange(2000), lives), "time": START + pd.to_timedelta(days, "D")})
    log = qg.traders.read(frame.assign(profit=1.0))
    found = activity(log, pd.Timedelta("7D")).set_index("last_seen")
    assert found.loc["2024-01-20", ["chance", "pace"]].mean().tolist() == pytest.approx([0.9, 7], abs=0.01)
    assert found.loc[found.index < "2024-01-20", "chance"].max() == 0.01
    assert_frame_equal(activity(qg.traders.features(log), pd.Timedelta("7D")).set_index("last_seen"), found)
