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


def futures(market="24/5", **options):
    dates = pd.bdate_range("2024-03-11", periods=5)
    prices = pd.DataFrame({"date": dates, "symbol": "CL", "close": [80, 81, 82, 85, 86.0]})
    prices["contract"] = ["CLJ24"] * 3 + ["CLK24"] * 2
    rolls = pd.DataFrame(
        [("CL", dates[2], "CLJ24", "CLK24", 82, 84)],
        columns=["symbol", "time", "from_contract", "to_contract", "from_price", "to_price"],
    )
    terms = pd.DataFrame({"symbol": ["CL"], "multiplier": [1000]})
    with quietly():
        return qg.load(prices[: options.pop("days", 5)], instruments=terms, rolls=rolls, market=market)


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
    assert re.search(r"live +500\.00\nbacktest +500\.00", out)
