"""Orders, restrictions, limits and missed rebalances."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantgen as qg
from quantgen.backtesting.strategy import read_strategy
from quantgen.live import Limits, Restrictions
from tests.live.desk import (
    NAMES,
    SIGNS,
    answer,
    bars,
    command,
    decide,
    filled,
    fixed,
    listed,
    net,
    panel_of,
    quietly,
    signal_line,
    simulated,
)

PANEL = panel_of()
LONG_SHORT = qg.Strategy("close", qg.LongShort(0.2), costs=qg.Costs())


def test_flips_are_split_and_sales_come_first(tmp_path):
    day = decide(
        fixed(A=-0.2, B=0.3, C=0.3, E=0.05), PANEL, tmp_path, cash=8000, holdings={"A": 100, "B": -50, "D": 50}
    )
    assert listed(day) == [
        ("A", "sell", 100),
        ("D", "sell", 50),
        ("A", "short", 200),
        ("B", "cover", 50),
        ("B", "buy", 150),
        ("C", "buy", 100),
        ("E", "buy", 10),
    ]
    folder = tmp_path / "2024-07-05"
    assert (folder / "targets.csv").read_text() == "symbol,weight\nA,-0.2\nB,0.3\nC,0.3\nD,0.0\nE,0.05\n"
    assert (folder / "orders.csv").read_text().startswith("symbol,side,quantity,price,id\nA,sell,100,10.0,qg20240705")
    assert day.orders["id"].is_unique and day.orders["id"].str.fullmatch("[a-z0-9]{20}").all()
    assert day.summary()["turnover"] == pytest.approx(0.625)


def test_an_id_survives_a_change_of_quantity_but_not_of_date_or_strategy(tmp_path):
    def ids(strategy=LONG_SHORT, **options):
        return set(decide(strategy, PANEL, tmp_path, dry_run=True, **options).orders["id"])

    assert ids() == ids(cash=20_000)
    assert not ids() & (ids(asof="2024-07-02") | ids(qg.Strategy("close", qg.LongShort(0.2), name="Other")))
    assert not list(tmp_path.iterdir())


def test_orders_are_sized_on_the_raw_close_in_lots_and_an_odd_lot_is_sold_whole(tmp_path):
    table = bars(market="cn").assign(adj_close=lambda rows: rows["close"] / 7)
    day = decide(fixed(B=0.5, C=-0.3, E=0.01), panel_of(table, "cn"), tmp_path, cash=98_500, holdings={"A": 150})
    assert listed(day) == [("A", "sell", 150), ("B", "buy", 2500)]
    assert day.orders["price"].tolist() == [10, 20]
    assert day.blocked.set_index("symbol")["reason"].to_dict() == {"C": "shorts not allowed", "E": "under one lot"}


@settings(max_examples=25)
@given(
    weights=st.lists(st.integers(0, 9), min_size=5, max_size=5).filter(any),
    shares=st.lists(st.integers(0, 2000), min_size=5, max_size=5),
    cash=st.integers(100, 50_000),
    lot=st.sampled_from([1, 100]),
)
def test_a_fully_invested_book_can_pay_for_its_orders(weights, shares, cash, lot):
    costs = qg.Costs(bps=30, min_fee=5, sell_tax_bps=10, slippage_bps=20)
    strategy = fixed(costs=costs, **dict(zip(NAMES, np.divide(weights, sum(weights)), strict=True)))
    held = pd.Series(shares, NAMES)
    day = decide(strategy, panel_of(PANEL, qg.Market("us", lot_size=lot)), "unused", cash, holdings=held, dry_run=True)
    for order in day.orders.itertuples():
        value = order.quantity * order.price * (1 + SIGNS[order.side] * 0.002)
        cash -= SIGNS[order.side] * value + max(0.003 * value, 5) + 0.001 * value * (order.side == "sell")
        assert order.quantity % lot == 0 or (order.side, order.quantity) == ("sell", held[order.symbol])
    assert cash >= -1e-6
    assert (held.add(net(day.orders), fill_value=0) >= 0).all()


def test_tickers_stay_text_through_holdings_and_orders(tmp_path):
    closes = {"NA": [5, 5], "000001": [12, 12], "1": [7, 7], "NULL": [3, 3], "XYZ": [4, np.nan], "=1+1": [2, 2]}
    (tmp_path / "held.csv").write_text("symbol,shares\nNA,10\n000001,20\nNULL,30\n'=1+1,5\n")
    line = signal_line(tmp_path, bars(**closes))
    assert answer(*line, "--holdings", tmp_path / "held.csv", "--asof", "2024-07-03")["equity"] == 10_390
    orders = (tmp_path / "out" / "2024-07-05" / "orders.csv").read_text().splitlines()[1:]
    assert [order.rsplit(",", 2)[0] for order in orders] == [
        "'=1+1,sell,5",
        "NA,sell,10",
        "NULL,sell,30",
        "000001,buy,412",
        "1,buy,742",
    ]


def test_a_day_without_a_rebalance_says_so(tmp_path):
    (tmp_path / "held.csv").write_text("symbol,shares\nA,1000\n")
    line = signal_line(tmp_path, options="rebalance='weekly'")
    result = answer(*line, "--holdings", tmp_path / "held.csv", "--asof", "2024-07-02")
    assert (result["rebalance"], result["orders"]) == (False, 0)
    assert result["message"].startswith("No rebalance is due")
    assert (tmp_path / "out" / "2024-07-03" / "orders.csv").read_text() == "symbol,side,quantity,price,id\n"
    assert pd.read_csv(tmp_path / "out" / "2024-07-03" / "targets.csv")["weight"].item() == pytest.approx(0.5, abs=1e-3)


def test_a_missed_rebalance_is_flagged_until_it_is_caught_up(tmp_path):
    panel, strategy = simulated(), qg.Strategy("-ts_mean(returns, 3)", qg.TopK(3), rebalance="weekly")
    first = decide(strategy, panel, tmp_path, asof="2023-06-09")
    assert first.orders.empty and "2023-06-05 was missed, or came before" in first.notes[-1]
    for date in ("2023-06-13", "2023-06-14"):
        with pytest.warns(qg.QuantgenWarning, match="2023-06-12 was missed"):
            day = decide(strategy, panel, tmp_path, asof=date)
        assert day.orders.empty and day.summary()["missed"] == ["2023-06-12"]
    day = decide(strategy, panel, tmp_path, asof="2023-06-14", catch_up=True)
    wanted = qg.backtest(strategy, panel).targets.loc["2023-06-12"]
    assert (day.status, day.targets.to_dict()) == ("replaced", wanted[wanted != 0].to_dict())
    after = decide(strategy, panel, tmp_path, asof="2023-06-15", catch_up=True, **filled(day))
    assert after.orders.empty and after.summary()["missed"] == []


def test_a_rule_that_trades_on_changes_makes_up_for_missed_days_and_unfilled_orders(tmp_path):
    table = bars(A=[10] * 6, B=[10] * 6).assign(size=np.repeat([0.2, 0.2, 0.4, 0.4, 0.4, 0.4], 2))
    panel, strategy = panel_of(table), qg.Strategy("size", qg.OnChange(1), costs=qg.Costs())

    def orders(bar, cash, **holdings):
        return listed(decide(strategy, panel, tmp_path, cash, asof=panel.dates[bar], holdings=holdings))

    assert orders(1, 6500, A=200, B=150) == []
    with pytest.warns(qg.QuantgenWarning, match="Today's takes its place"):
        assert orders(3, 6000, A=200, B=200) == [("A", "buy", 200), ("B", "buy", 200)]
    assert orders(4, 3500, A=400, B=250) == [("B", "buy", 150)]
    assert orders(5, 2000, A=400, B=400) == []


def test_only_dated_holdings_that_show_no_fill_get_the_orders_again(tmp_path):
    strategy = fixed(A=0.5, C=0.5)
    first = decide(strategy, PANEL, tmp_path, asof="2024-07-02", holdings={"B": 5})
    with pytest.raises(qg.live.StaleDataError, match="no date, and show none.*--vouch holdings@2024-07-03"):
        decide(strategy, PANEL, tmp_path, holdings={"B": 5})
    dated = pd.DataFrame({"symbol": ["B"], "shares": 5, "date": "2024-07-03"})
    with pytest.warns(qg.QuantgenWarning, match="Did none of them fill"):
        again = decide(strategy, PANEL, tmp_path, holdings=dated)
    assert [order[:2] for order in listed(again)] == [order[:2] for order in listed(first)] != []


@pytest.mark.parametrize(
    ("names", "holdings", "expected"),
    [
        ({}, {}, [("A", "short", 500), ("E", "buy", 100)]),
        ({"restricted": "E"}, {}, [("A", "short", 500), ("D", "buy", 125)]),
        ({"restricted": ["C"]}, {"C": 100}, [("A", "short", 650), ("E", "buy", 130)]),
        ({"no_borrow": "A,B,E"}, {}, [("C", "short", 166), ("E", "buy", 100)]),
        ({"no_borrow": "A"}, {"A": -100}, [("E", "buy", 90)]),
        ({"no_borrow": "A"}, {"A": -500}, [("A", "cover", 250), ("E", "buy", 50)]),
        ({"no_borrow": "A"}, {"A": 200}, [("A", "sell", 200), ("B", "short", 300), ("E", "buy", 120)]),
        ({"unmanaged": "E, FUND"}, {"E": 999, "FUND": 7}, [("A", "short", 500), ("D", "buy", 125)]),
        ({"delisted": "GONE"}, {"GONE": 7}, [("A", "short", 500), ("E", "buy", 100)]),
        ({"suspended": "E"}, {}, [("A", "short", 500)]),
    ],
)
def test_restrictions(names, holdings, expected, tmp_path):
    assert (
        listed(decide(LONG_SHORT, PANEL, tmp_path, holdings=holdings, restrictions=Restrictions(**names))) == expected
    )


def test_restrictions_hold_where_the_rule_cannot_pick_another_name(tmp_path):
    alone = decide(fixed(A=-1), PANEL, tmp_path / "a", holdings={"A": 5}, restrictions=Restrictions(no_borrow="A"))
    assert listed(alone) == [("A", "sell", 5)]
    blend = qg.Blend([(LONG_SHORT, 0.5), (fixed(B=1), 0.5)])
    day = decide(blend, PANEL, tmp_path / "b", restrictions=Restrictions(no_borrow="A", restricted="E"))
    assert listed(day) == [("B", "buy", 250)]
    assert day.blocked.values.tolist() == [["E", 50, "restricted"], ["A", -250, "no borrow"]]


def test_a_sale_that_is_barred_funds_no_purchase(tmp_path):
    day = decide(fixed(B=1), PANEL, tmp_path, cash=1000, holdings={"A": 900}, restrictions=Restrictions(restricted="A"))
    assert listed(day) == [("B", "buy", 50)]


def test_lists_of_names_come_from_flags_and_files(tmp_path):
    (tmp_path / "names.csv").write_text("Ticker;Reason\nE;insider\nZZZ;not ours\n")
    line = [*signal_line(tmp_path), "--asof", "2024-07-03", "--dry-run", "--restricted", "D", "--restricted"]
    result = answer(*line, tmp_path / "names.csv")
    assert [order["symbol"] for order in result["preview"]] == ["B", "C"]
    assert "neither held nor in the data: ZZZ" in result["notes"][0]
    for slip in ("c", "C E", "C;E"):
        refusal = answer(*line, slip)
        assert refusal["exit_code"] == 2 and "Did you mean 'C'?" in refusal["message"]
    (tmp_path / "names.list").write_text("symbol\nE\n")
    assert answer(*line, tmp_path / "names.list")["preview"] == result["preview"]
    (tmp_path / "names.csv").write_text("E\n")
    assert "no header" in answer(*line, tmp_path / "names.csv")["message"]
    assert "No file matches" in answer(*line, tmp_path / "gone.csv")["message"]
    with pytest.raises(qg.QuantgenError, match="as text"):
        Restrictions(restricted=[1])


def test_a_held_name_without_a_price_stops_the_job_until_it_is_declared(tmp_path):
    table = bars()
    table = table[(table["symbol"] != "A") | (table["date"] < "2024-07-03")]
    (tmp_path / "held.csv").write_text("symbol,shares\nA,100\n")
    line = [*signal_line(tmp_path, table), "--holdings", tmp_path / "held.csv", "--asof", "2024-07-03", "--dry-run"]
    refusal = answer(*line)
    assert refusal["exit_code"] == 3 and "without a price on 2024-07-03: A." in refusal["message"]
    for flag, equity in {"--suspended": 10_999, "--delisted": 10_000}.items():
        result = answer(*line, flag, "A", "--min-coverage", 1)
        assert (result["equity"], [order["symbol"] for order in result["preview"]]) == (equity, ["D", "E"])
    (tmp_path / "actions.csv").write_text("date,symbol,delisting_return\n2024-07-03,A,-0.3\n")
    assert answer(*line, "--actions", tmp_path / "actions.csv")["equity"] == 10_000
    (tmp_path / "held.csv").write_text("symbol,shares\nb,100\n")
    refusal = answer(*line)
    assert refusal["exit_code"] == 3 and "Did you mean 'B'?" in refusal["message"]


@pytest.mark.parametrize(
    ("flag", "passes", "breaches", "message"),
    [
        ("--max-turnover", 0.5, 0.49, "Turnover of 50.0%"),
        ("--max-position", 0.5, 0.49, "B +50.0%"),
        ("--max-jump", 0.25, 0.24, "B +25.0%"),
    ],
)
def test_limits(flag, passes, breaches, message, tmp_path):
    line = [*signal_line(tmp_path, bars(A=[10, 10], B=[16, 20], C=[9, 6.5])), "--asof", "2024-07-03", flag]
    refusal = answer(*line, breaches)
    assert refusal["exit_code"] == 4 and message in refusal["message"]
    assert not (tmp_path / "out" / "2024-07-05").exists()
    assert answer(*line, passes)["status"] == "written"


def test_what_cannot_be_traded_daily_is_refused(tmp_path):
    hourly = PANEL["close"].set_axis(pd.date_range("2024-07-03 09:30", periods=10, freq="20min", tz="America/New_York"))
    for strategy, panel, options, message in [
        (qg.Strategy("close", fill="same_close"), PANEL, {}, "same_close"),
        (qg.Blend([(LONG_SHORT, 1)], fill="same_close"), PANEL, {}, "same_close"),
        (LONG_SHORT, qg.Panel({"close": hourly}, market="us"), {}, "intraday"),
        (LONG_SHORT, panel_of(market=None), {}, "needs a calendar"),
        (qg.Formula("close"), PANEL, {}, "Give a qg.Strategy"),
        (qg.Strategy(lambda panel: panel["close"].shift(-1)), PANEL, {"check": True}, "check=False"),
        (LONG_SHORT, PANEL, {"cash": float("nan")}, "cash must be"),
        (LONG_SHORT, PANEL, {"cash": 50, "holdings": {"A": -5}}, "nothing to invest"),
        (LONG_SHORT, PANEL, {"limits": 0.1}, "not a qg.live.Limits"),
    ]:
        with pytest.raises(qg.QuantgenError, match=message) as refusal:
            decide(strategy, panel, tmp_path, **options)
        assert refusal.value.exit_code == 2
    with pytest.raises(qg.QuantgenError, match="max_turnover must be"):
        Limits(max_turnover=-1)
    assert not list(tmp_path.glob("2024*"))


def test_the_users_code_can_neither_spoil_the_answer_nor_end_in_a_traceback(tmp_path):
    source = "import quantgen as qg\nprint('hello')\nstrategy = qg.Strategy(lambda panel: {})\n"
    code, out, err = command(*signal_line(tmp_path, options="1 / 0", source=source), "--asof", "2024-07-03")
    assert (code, json.loads(out)["status"]) == (2, "refused")
    assert "hello" in err and "top.py, line 3: ZeroDivisionError" in err


@pytest.mark.parametrize("code", ["raise SystemExit", "strategy = qg.Strategy(lambda panel: __import__('sys').exit())"])
def test_a_strategy_that_exits_is_no_success(code, tmp_path):
    refusal = answer(*signal_line(tmp_path, source=f"import quantgen as qg\n{code}\n"), "--asof", "2024-07-03")
    assert refusal["exit_code"] == 2 and "line 2: SystemExit" in refusal["message"]


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[2] / "backtests").glob("*.py")), ids=lambda path: path.stem
)
def test_each_example_strategy_gives_its_backtests_targets(path, tmp_path):
    panel, limits = qg.datasets.sp500().since("2017-06-01").until("2022-08-01"), qg.live.Limits()
    if "futures" in path.stem:
        panel, limits = (
            qg.datasets.simulate_futures(3, 500, start="2021").until("2022-08-01"),
            qg.live.Limits(max_gross=9),
        )
    with quietly():
        result = qg.backtest(read_strategy(path), panel, check=False)
        shares = result.positions.iloc[-1]
        day = decide(path, panel, tmp_path, result.cash.iloc[-1], holdings=shares, limits=limits)
    wanted = result.targets.loc["2022-08-01"]
    np.testing.assert_allclose(day.targets.reindex(wanted.index, fill_value=0), wanted, atol=1e-12)


def test_the_result_shows_symbols_as_text(tmp_path):
    day = decide(fixed(**{"<b>x": 1}), panel_of(bars(**{"<b>x": [1, 1]})), tmp_path)
    assert "<b>x" not in day._repr_html_() and "<b>x" in repr(day)
    assert day.plot().data[1].x == ("&lt;b&gt;x",)
