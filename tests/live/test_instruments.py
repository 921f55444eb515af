"""The daily job, its paper account and reconciliation, with contracts, currencies, orders and the finer stops."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantgen as qg
from tests.ledger.mixes import Mix, Scripted
from tests.live.desk import answer, bars, command, decide, net, panel_of, quietly, signal_line, simulated

ANY_SIZE = qg.live.Limits(max_gross=1000, max_jump=None)
FREE = qg.Costs()


def job(strategy, panel, date, out, **options):
    with quietly():
        return qg.live.signal(strategy, panel, out=out, asof=date, limits=ANY_SIZE, check=False, **options)


def from_backtest(strategy, result, panel, date, out):
    shares = result.positions.loc[date]
    return job(strategy, panel, date, out, cash=result.cash[date], holdings=shares[shares != 0])


def steady(seed, **options):
    mix = Mix(seed, length=24, market="24/5", **options)
    mix.fill, mix.deposits = ["next_open", "next_close"][seed % 2], {}
    return mix, mix.panel()


@pytest.mark.parametrize("seed", range(8))
def test_for_any_mix_the_job_has_the_backtests_targets_equity_and_rolls(seed, tmp_path):
    mix, panel = steady(seed)
    signal = "0.15 * sign(delta(close, 2))"
    strategy = qg.Strategy(signal, qg.AsWeights(), rebalance=["bar", "weekly"][seed // 2 % 2], fill=mix.fill)
    strategy = replace(strategy, costs=qg.Costs(**mix.costs))
    result = mix.backtest(strategy, panel)
    for date, following in zip(result.equity.index[:-1], result.equity.index[1:], strict=True):
        day = from_backtest(strategy, result, panel, date, tmp_path)
        assert day.manifest["equity"] == pytest.approx(result.equity[date], rel=1e-9)
        if date in result.targets.index:
            assert_allclose(day.targets.reindex(panel.symbols, fill_value=0), result.targets.loc[date], atol=1e-12)
        fills = result.fills[result.fills["date"] == following]
        for leg in fills[fills["reason"] == "roll"].drop_duplicates("symbol").itertuples():
            old = day.orders[(day.orders["symbol"] == leg.symbol) & (day.orders["contract"] == leg.contract)]
            assert net(old).item() == leg.shares


@pytest.mark.parametrize("seed", range(8))
def test_a_paper_account_of_orders_is_the_backtest_and_reconciles_to_it(seed, tmp_path):
    mix, panel = steady(seed, holidays=0)
    mix.dividends = "cash" if any(each[3] for each in mix.tables["actions"]) else "reinvest"
    mix.deposits = {9: 3e4}
    orders = {
        bar: [replace(each, quantity=each.quantity // 10 or 1) for each in placed]
        for bar, placed in mix.orders().items()
    }
    strategy = qg.Strategy(Scripted(orders), fill=mix.fill, costs=qg.Costs(**mix.costs))
    result, deposits = mix.backtest(strategy, panel), pd.Series({mix.dates[9]: 3e4})
    for date in panel.dates:
        day = job(strategy, panel, date, tmp_path, paper=True, cash=2e5, deposits=deposits)
        assert day.manifest["equity"] == pytest.approx(result.equity[date], rel=1e-9), date
    with quietly():
        found = qg.live.reconcile(strategy, panel, runs=tmp_path, deposits=deposits, check=False)
    assert found.parts.sum() == pytest.approx(found.summary()["gap"], abs=1e-6)
    if not mix.actions and not mix.funding:  # those it takes from adjusted prices, and estimates
        assert_allclose(found.equity["live"], result.equity, rtol=1e-9)
        assert_allclose([*found.parts.drop(["unfilled", "rounding"]), found.parts.sum()], 0, atol=1e-6)


def test_a_real_account_keeps_an_order_until_its_holdings_show_the_fill(tmp_path):
    panel = panel_of(bars(A=[10, 10, 9, 9, 9, 9]))
    strategy = qg.Strategy(Scripted({0: [qg.Order("A", 100, limit=9.5, bars=4)]}), costs=FREE)
    accounts = [({}, 1e4), ({}, 1e4), ({"A": 40}, 9620), ({"A": 40}, 9620), ({"A": 40}, 9620)]
    days = [
        job(strategy, panel, date, tmp_path, holdings=held, cash=cash)
        for date, (held, cash) in zip(panel.dates, accounts, strict=False)
    ]
    assert [day.orders["quantity"].sum() for day in days] == [100, 100, 60, 60, 0]
    assert days[0].orders.iloc[0][["side", "type", "limit"]].tolist() == ["buy", "limit", 9.5]


def test_resting_orders_count_towards_leverage(tmp_path):
    strategy = qg.Strategy(Scripted({9: [qg.Order("A", 900, limit=9.0), qg.Order("B", 400, stop=21.0)]}))
    with pytest.raises(qg.live.LimitError, match=r"1\.7 times equity"):
        decide(strategy, panel_of(), tmp_path)


@pytest.mark.parametrize(
    "stops",
    [
        qg.Stops(bars=3),
        qg.Stops(loss="atr(5) / close", trailing="1.5 * atr(5) / close"),
        qg.Stops(loss=0.01, trailing=0.015, groups="all"),
    ],
    ids=str,
)
@pytest.mark.parametrize("fill", ["next_open", "next_close"])
def test_the_job_and_its_paper_account_keep_the_backtests_stops(stops, fill, tmp_path):
    panel = simulated(symbols=4, days=50)
    strategy = qg.Strategy("close > ts_mean(close, 8)", qg.OnChange(0.2), stops=stops, fill=fill, costs=FREE)
    result = qg.backtest(strategy, panel)
    assert (result.trades["exit_reason"].str.contains("stop")).sum() > 2
    for date, following in zip(result.equity.index[:-1], result.equity.index[1:], strict=True):
        day = from_backtest(strategy, result, panel, date, tmp_path / "real")
        fills = result.fills[result.fills["date"] == following]
        ordered = fills if not stops.watches_bars else fills[fills["reason"] == "rebalance"]
        assert set(ordered["symbol"]) <= set(day.orders["symbol"]) <= set(fills["symbol"]), date
        for fill in fills[fills["reason"].str.contains("stop") & stops.watches_bars].itertuples():
            if fill.symbol not in ordered["symbol"].tolist():
                level = day.stops.set_index("symbol").loc[fill.symbol, "stop"]
                assert fill.price == pytest.approx(min(level, panel["open"].loc[following, fill.symbol]))
        paper = job(strategy, panel, date, tmp_path / "paper", paper=True)
        assert set(paper.weights[paper.weights != 0].index) == set(day.weights[day.weights != 0].index), date


def futures(days=5, closes=(80, 81, 82, 85, 86.0), roll=(82, 84), **options):
    dates = pd.bdate_range("2024-03-11", periods=5)
    prices = pd.DataFrame({"date": dates, "symbol": "CL", "close": closes, "contract": ["CLJ24"] * 3 + ["CLK24"] * 2})
    others = pd.DataFrame({"date": dates, "symbol": "GC", "close": 2000.0 + np.arange(5), "contract": "GCM24"})
    rolls = [{"symbol": "CL", "time": dates[2], "to_contract": "CLK24", "from_price": roll[0], "to_price": roll[1]}]
    rows = pd.concat([prices[:days].dropna(), others[:days]])
    with quietly():
        return qg.load(rows, instruments={"CL": {"multiplier": 1000}}, rolls=rolls, market="24/5", **options)


def by_contract(day):
    return [tuple(order) for order in day.orders[["side", "quantity", "contract"]].to_numpy()]


class Hold(qg.Rule):
    def decide(self, bar):
        return None


@pytest.mark.parametrize("days", [3, 5])
@pytest.mark.parametrize(
    ("holdings", "orders"),
    [
        ({"CL": 3}, [("sell", 3, "CLJ24"), ("buy", 3, "CLK24")]),
        ({"CLJ24": -2}, [("short", 2, "CLK24"), ("cover", 2, "CLJ24")]),
        ({"CLK24": 3}, []),
        (
            pd.DataFrame({"symbol": "CL", "contract": ["CLJ24", "CLK24"], "shares": [1, 2]}),
            [("sell", 1, "CLJ24"), ("buy", 1, "CLK24")],
        ),
    ],
)
def test_a_roll_is_two_orders_by_contract(holdings, orders, days, tmp_path):
    day = job(Hold(), futures(days=days), "2024-03-13", tmp_path, cash=1e5, holdings=holdings)
    assert by_contract(day) == orders
    assert day.manifest["equity"] == 1e5
    assert day.orders["id"].is_unique
    assert set(day.orders["price"]) == ({82, 84} if orders else set())


def test_no_roll_is_written_early_or_twice_and_an_unknown_contract_is_named(tmp_path):
    panel, cash = futures(), {"2024-03-12": 1e5, "2024-03-13": 103e3, "2024-03-14": 106e3}
    days = [job(Hold(), panel, date, tmp_path, cash=cash[date], holdings={"CL": 3}) for date in cash]
    assert [len(day.orders) for day in days] == [0, 2, 0]
    holdings = pd.DataFrame({"symbol": ["CL"], "contract": ["CLZ31"], "shares": [1]})
    with pytest.raises(qg.QuantgenError, match="CL has no contract 'CLZ31'"):
        job(Hold(), panel, "2024-03-13", tmp_path / "other", cash=1e5, holdings=holdings)


@pytest.mark.parametrize("names_contracts", [True, False])
def test_a_roll_that_paid_a_wider_spread_reconciles_as_slippage(names_contracts, tmp_path):
    panel, strategy = futures(), qg.Strategy(Hold(), costs=FREE)
    for date, cash in {"2024-03-13": 1e5, "2024-03-14": 102_700}.items():
        job(strategy, panel, date, tmp_path, cash=cash, holdings={"CL": 3})
    fills = pd.DataFrame({"date": "2024-03-14", "symbol": "CL", "quantity": [-3, 3], "price": [82.5, 84.6]})
    fills = fills.assign(contract=["CLJ24", "CLK24"]) if names_contracts else fills
    found = qg.live.reconcile(strategy, panel, runs=tmp_path, fills=fills)
    assert found.equity.iloc[-1].to_dict() == pytest.approx({"live": 105_700, "backtest": 106_000})
    assert found.parts[found.parts.abs() > 1e-6].to_dict() == pytest.approx({"slippage": -300})


def test_an_order_that_met_a_holiday_is_written_again(tmp_path):
    dates = pd.bdate_range("2024-04-29", periods=5)
    close = pd.DataFrame({"KO": 60.0, "SAP.DE": [170, np.nan, 170, 170, 170]}, dates)
    panel, strategy = panel_of(close, "24/5"), qg.Strategy({"KO": 0.4, "SAP.DE": 0.4}, rebalance="weekly", costs=FREE)
    days = [job(strategy, panel, date, tmp_path, paper=True) for date in dates[:3]]
    assert [day.orders["symbol"].tolist() for day in days] == [["KO", "SAP.DE"], ["SAP.DE"], []]
    assert days[2].weights.to_dict() == pytest.approx({"KO": 0.4, "SAP.DE": 0.4}, abs=1e-3)


def test_flat_by_the_close_is_an_order_at_the_close(tmp_path):
    panel = simulated(symbols=3, days=12)
    strategy = qg.Strategy("close", qg.TopK(1, gross=0.5), stops=qg.Stops(end_of_day=True), costs=FREE)
    for date in panel.dates[-3:]:
        day = job(strategy, panel, date, tmp_path, paper=True)
        assert day.orders[["side", "type"]].to_numpy().tolist() == [["buy", "market"], ["sell", "market on close"]]
        assert day.orders["quantity"].nunique() == 1
        assert day.manifest["equity"] == day.manifest["cash"]
    assert day.manifest["equity"] != 1e6


def test_paper_trading_from_the_command_line_needs_no_files_and_survives_reruns_and_missed_days(tmp_path):
    table = bars(A=[10, 10, 11, 12, 13], B=[20, 20, 20, 20, 20], C=[5, 5, 5, 5, 5])
    line = [*signal_line(tmp_path, table), "--paper", "--asof"]
    dates = table["date"].dt.strftime("%Y-%m-%d").unique()
    assert answer(*line, dates[0])["orders"] == 2
    second = answer(*line, dates[1])
    assert (second["equity"], second["cash"], second["orders"]) == (10_000, 0, 0)
    assert answer(*line, dates[1])["status"] == "unchanged"
    assert answer(*line, dates[4])["equity"] == 500 * 13 + 5000
    assert "folder of a paper account" in answer(*line[:-2], "--asof", dates[4])["message"]
    code, out, _ = command("reconcile", *line[1:6], "--runs", tmp_path / "out")
    assert code == 0
    assert re.search(r"Live profit \(\w+\) +500\.00\nBacktest's profit \(\w+\) +500\.00", out)


@pytest.mark.parametrize("seen", [79.0, np.nan])
def test_a_paper_account_settles_a_close_that_was_revised_or_came_late(seen, tmp_path):
    strategy, start = qg.Strategy(Hold(), costs=FREE), {"paper": True, "cash": 1e5, "holdings": {"CL": 3}}
    job(strategy, futures(1), "2024-03-11", tmp_path, **start)
    job(strategy, futures(2, (80, seen, 82, 85, 86)), "2024-03-12", tmp_path, **start)
    assert job(strategy, futures(), "2024-03-15", tmp_path, **start).manifest["equity"] == pytest.approx(112_000)


def test_a_paper_account_is_paid_late_dividends_and_deposits_once(tmp_path):
    table, start = bars(A=[10, 10, 9, 9, 9]), {"paper": True, "cash": 0, "holdings": {"A": 100}}
    dates, strategy = table["date"], qg.Strategy(Hold(), costs=FREE)
    known = panel_of(table, actions=pd.DataFrame({"date": [dates[2]], "symbol": "A", "dividend": 1.0}))
    first, both = pd.Series({dates[0]: 7.0}), pd.Series({dates[0]: 7.0, dates[1]: 20.0})
    days = [job(strategy, panel_of(table), date, tmp_path, deposits=first, **start) for date in dates[:3]]
    days += [job(strategy, known, date, tmp_path, deposits=both, **start) for date in dates[3:]]
    assert [day.manifest["cash"] for day in days] == pytest.approx([7, 7, 7, 127, 127])


@pytest.mark.parametrize("restriction", ["no_borrow", "restricted"])
@pytest.mark.parametrize("limit", [None, 9.0])
def test_a_paper_account_fills_no_order_that_was_not_written(restriction, limit, tmp_path):
    panel, strategy = (
        panel_of(bars(A=[10, 10], B=[5, 5])),
        qg.Strategy(Scripted({0: [qg.Order("A", -100, limit=limit)]})),
    )
    options = {"paper": True, "restrictions": qg.live.Restrictions(**{restriction: "A"})}
    first, second = (job(strategy, panel, date, tmp_path, **options) for date in panel.dates)
    assert first.orders.empty
    assert second.manifest["cash"] == 1e6


@pytest.mark.parametrize(("close", "held", "left"), [(9.6, 10_050, 0), (9.5, 10_000, 50)])
def test_the_holdings_and_not_the_bar_say_whether_a_small_order_filled(close, held, left, tmp_path):
    panel, strategy = panel_of(bars(A=[10, close])), qg.Strategy(Scripted({0: [qg.Order("A", 50, limit=9.59, bars=5)]}))
    job(strategy, panel, panel.dates[0], tmp_path, cash=1e3, holdings={"A": 10_000})
    day = job(strategy, panel, panel.dates[1], tmp_path, cash=1e3, holdings={"A": held})
    assert day.orders["quantity"].sum() == left


def test_a_stop_outlives_the_brokers_new_entry_price_and_waits_for_a_planned_rolls_price(tmp_path):
    strategy = qg.Strategy(Hold(), stops=qg.Stops(loss=0.05), costs=FREE)
    panel = futures(closes=(80, 81, 82, 91, 92), roll=(82, 90))
    held = pd.DataFrame({"symbol": ["CL"], "shares": 3, "entry_price": 81, "entry_date": "2024-03-12"})
    job(strategy, panel, "2024-03-13", tmp_path, cash=1e5, holdings=held)
    day = job(
        strategy, panel, "2024-03-14", tmp_path, cash=103e3, holdings=held.assign(entry_price=90, entry_date=None)
    )
    assert day.orders.empty
    assert day.stops["stop"].item() == pytest.approx(81 * 0.95 * 90 / 82)
    planned = job(strategy, futures(3, roll=(np.nan, np.nan)), "2024-03-13", tmp_path / "b", cash=1e5, holdings=held)
    assert (len(planned.orders), len(planned.stops)) == (2, 0)
    assert any("whose new contract has no price yet" in note for note in planned.notes)


def test_a_roll_is_doubted_if_half_done_written_again_after_a_holiday_and_never_undone(tmp_path):
    job(Hold(), futures(3), "2024-03-13", tmp_path, cash=1e5, holdings={"CL": 3})
    with pytest.raises(qg.QuantgenError, match="has left 6 contracts, where 3 were meant"):
        job(Hold(), futures(4), "2024-03-14", tmp_path, cash=103e3, holdings={"CLJ24": 3, "CLK24": 3})
    again = job(Hold(), futures(4, (80, 81, 82, np.nan, 86)), "2024-03-14", tmp_path, cash=1e5, holdings={"CL": 3})
    assert by_contract(again) == [("sell", 3, "CLJ24"), ("buy", 3, "CLK24")]
    assert job(Hold(), futures(), "2024-03-11", tmp_path / "b", cash=1e5, holdings={"CLK24": 3}).orders.empty


def test_flat_by_the_close_covers_a_resting_entry_and_keeps_no_name_out(tmp_path):
    panel, flat = simulated(symbols=2, days=6), qg.Stops(end_of_day=True)
    bidding = qg.Strategy(Scripted({5: [qg.Order("SIM0000", 10, limit=1.0)]}), stops=flat)
    assert decide(bidding, panel, tmp_path / "a").orders["type"].tolist() == ["limit", "market on close"]
    fixed = qg.Strategy({"SIM0000": 0.5}, stops=flat)
    job(fixed, panel, panel.dates[-2], tmp_path, cash=1e6, holdings={"SIM0000": 5})
    assert len(job(fixed, panel, panel.dates[-1], tmp_path, cash=1e6, holdings={}).orders) == 2


def test_hourly_bars_become_days_on_the_command_line_but_not_half_a_day(tmp_path):
    hours = pd.date_range("2024-03-01", periods=60, freq="h", tz="UTC")
    table = pd.DataFrame(
        {"A": 10 + np.arange(60) / 100, "B": 20 - np.arange(60) / 100}, hours.rename("time")
    ).reset_index()
    line = [*signal_line(tmp_path, table, "crypto"), "--paper", "--daily", "--stamped", "start", "--asof"]
    assert answer(*line, "2024-03-02")["orders"] == 2
    assert "lacks the bar of 2024-03-03" in answer(*line, "2024-03-03")["message"]
