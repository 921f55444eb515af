"""Futures, perpetuals, currencies, splits, dividends and deposits, by hand and on real data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import quantgen as qg
from tests.backtesting.bars import FREE, NAN, at_close, closes, once, table
from tests.naive.broker import Broker


def load(prices, **options):
    with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):
        return qg.load(prices, **options)


def contract(prices, kind="future", funding=None, **terms):
    return load(prices, instruments=pd.DataFrame([{"symbol": "F", "kind": kind, **terms}]), funding=funding)


def buy(panel, quantity, capital=1e5, symbol="F", **options):
    class AtFirst(qg.Rule):
        def decide(self, bar):
            return [qg.Order(symbol, quantity)] if bar.date == panel.dates[0] else None

    return at_close(AtFirst(), panel, capital, **options)


def test_a_future_costs_no_cash_and_settles_through_zero_and_below():
    result = buy(contract(table(F=[18.27, 0, -37.63, 10.01]), multiplier=1000), 1)
    assert result.cash.tolist() == result.equity.tolist() == approx([1e5, 81_730, 44_100, 91_740])
    assert result.weights["F"].iloc[2] == approx(37_630 / 44_100)
    assert result.trades["profit"].item() == approx(-8260)


def test_weights_buy_whole_contracts_and_pay_for_each_while_the_real_cash_earns():
    panel = contract(table(F=[100, 100, 100]), multiplier=50)
    result = at_close(once(panel, F=2.7), panel, 10_000, qg.Costs(per_contract=2, spread_points=0.5, cash_rate=0.36))
    assert result.fills.iloc[0][["shares", "price", "fee", "slippage"]].tolist() == approx([5, 100.25, 10, 62.5])
    assert result.interest.iloc[1] == approx(9927.5 * 0.001)


def test_left_out_costs_are_the_instruments_own_and_spare_contracts_the_shares():
    terms = pd.DataFrame({"symbol": ["F", "S"], "kind": ["future", "stock"], "fee": [2, NAN], "spread": [0.5, NAN]})
    panel = load(table(F=[100, 100], S=[10, 10]), instruments=terms, market="uk")
    fills = at_close(once(panel, F=-0.5, S=0.4), panel, 10_000, None).fills.set_index("symbol")
    assert fills.loc["F", ["fee", "slippage"]].tolist() == approx(
        [-2 * fills.loc["F", "shares"], -0.25 * fills.loc["F", "shares"]]
    )
    assert fills.loc["S", "fee"] == approx(fills.loc["S", "value"] * 0.0055)


def test_margin_caps_a_position_and_a_call_liquidates_it():
    panel = contract(table(F=[100, 95, 88, 200]), margin=0.1)
    assert at_close(once(panel, F=20), panel).blocked[["reason", "shares"]].iloc[0].tolist() == [
        "not enough margin",
        100,
    ]
    result = at_close(once(panel, F=5), panel)
    assert result.equity.tolist() == approx([1000, 750, 400, 400])
    assert result.margin.tolist() == approx([500, 475, 0, 0])
    assert result.fills["reason"].tolist() == ["rebalance", "liquidation"]
    assert "Liquidated for want of margin on 2024-01-10." in result.notes


@pytest.mark.parametrize(("stops", "reason", "price"), [(0.5, "liquidation", 90 / 0.95), (0.03, "stop loss", 97)])
def test_a_wick_liquidates_a_perpetual_unless_its_stop_comes_first(stops, reason, price):
    bars = {
        "open": table(F=[100, 100]),
        "high": table(F=[100, 101]),
        "low": table(F=[100, 40]),
        "close": table(F=[100, 100]),
    }
    panel = contract(bars, "perpetual", margin=0.05)
    result = at_close(once(panel, F=10), panel, stops=qg.Stops(loss=stops))
    assert result.fills.iloc[-1][["reason", "price"]].tolist() == [reason, approx(price)]


def two_currencies(rates):
    terms = pd.DataFrame({"symbol": ["KO", "BP"], "currency": ["USD", "GBp"]})
    return load(table(KO=[60, 60, 60], BP=[500, 550, 550]), instruments=terms, fx=table(GBP=rates), currency="USD")


def test_profit_in_pence_is_split_into_its_local_and_exchange_parts():
    panel = two_currencies([1.25, NAN, 1.0])
    result = at_close(once(panel, BP=1), panel)
    assert result.positions["BP"].iloc[0] == approx(160)
    assert result.equity.tolist() == approx([1000, 1100, 880])
    assert result.attribution("currency").loc["GBP", ["local", "exchange"]].tolist() == approx([100, -220])
    assert result.benchmark.iloc[-1] == approx(1000 * 1.05 * 0.9)


def test_a_trade_before_the_first_rate_is_an_error_that_names_it():
    panel = two_currencies([NAN, 1.25, 1.25])
    assert at_close(once(panel, KO=1), panel).equity.iloc[-1] == approx(1000)
    with pytest.raises(qg.QuantgenError, match="BP is to be traded on 2024-01-08, before fx has a rate for GBP"):
        at_close(once(panel, BP=1), panel)


def test_a_holiday_sells_nothing_and_only_delays_a_rebalance():
    panel = load(table(**{"KO": [60] * 6, "SAP.DE": [170, NAN, 170, NAN, 170, 170]}), market="none")
    daily = qg.backtest(qg.Strategy("close", qg.TopK(1), costs=FREE), panel)
    assert daily.fills["symbol"].tolist() == ["SAP.DE"]
    weekly = qg.backtest(qg.Strategy({"KO": 0.5, "SAP.DE": 0.5}, rebalance="weekly", costs=FREE), panel)
    assert weekly.fills["date"].tolist() == list(panel.dates[1:3])


def reverse_split(market="us"):
    actions = pd.DataFrame(
        {"date": ["2024-03-07", "2024-03-08"], "symbol": "AAA", "split": ["1:4", ""], "dividend": [NAN, 1]}
    )
    return load(table("2024-03-04", AAA=[8, 6.4, 5, 20, 19, 25, 25]), actions=actions, market=market)


def test_a_reverse_split_pays_cash_in_lieu_and_a_dividend_may_be_cash():
    panel = reverse_split()
    result = at_close(once(panel, AAA=1), panel, 80, dividends="cash")
    assert result.positions["AAA"].tolist() == [10, 10, 10, 2, 2, 2, 2]
    assert result.cash.tolist() == approx([0, 0, 0, 10, 12, 12, 12])
    assert result.fills.iloc[-1][["reason", "shares", "price"]].tolist() == ["cash in lieu", approx(-0.5), approx(20)]
    assert result.trades["profit"].item() == approx(-18)
    assert at_close(once(panel, AAA=1), panel, 80).positions["AAA"].iloc[-1] == approx(2 * 20 / 19)
    assert at_close(once(panel, AAA=1), reverse_split("none"), 80).positions["AAA"].iloc[3] == approx(2)
    assert at_close(once(panel, AAA=1), reverse_split("none"), 84).positions["AAA"].iloc[3] == approx(2.625)


def test_a_short_pays_its_dividend_in_cash_also_in_vectorbt():
    panel = reverse_split()
    result = at_close(once(panel, AAA=-0.32), panel, 200)
    assert result.positions["AAA"].tolist() == [-8] * 3 + [-2] * 4
    assert result.flows["dividends"].sum() == approx(-2)
    assert_allclose(result.to_vectorbt().value(), result.equity)


def test_cash_dividends_need_records():
    with pytest.raises(qg.QuantgenError, match="dividends='cash' needs"):
        at_close({"A": 1}, closes(A=[1, 2]), dividends="cash")


def test_deposits_change_the_money_weighted_return_and_not_the_time_weighted(tmp_path):
    dates = pd.to_datetime(["2021-01-01", "2022-01-01", "2023-01-01"])
    panel = qg.Panel({"close": pd.DataFrame({"A": [10, 20, 10.0]}, dates)}, stamped="end")
    (tmp_path / "paid.csv").write_text("Paid in\n\nDate;Amount\n31.12.2021;2.000,00\n")
    for deposits in (pd.Series({"2022-01-01": 2000}), tmp_path / "paid.csv"):
        result = at_close({"A": 1}, panel, deposits=deposits)
        assert result.equity.tolist() == result.benchmark.tolist() == approx([1000, 4000, 2000])
        assert result.returns.tolist() == approx([1, -0.5])
        figures = result.summary()[["total_return", "max_drawdown", "deposited", "money_weighted_return"]]
        assert figures.tolist() == approx([0, -0.5, 2000, 3**0.5 - 2])
    with pytest.raises(qg.QuantgenError, match=r"runs out on 2022-01-01: 2,500\.00 .* has 2,000\.00"):
        at_close({"A": 1}, panel, deposits=pd.Series({"2022-01-01": -2500}))


def test_one_contract_through_every_real_roll_earns_the_change_in_the_back_adjusted_price(real_data):
    folder = real_data / "futures"
    prices, rolls = (pd.read_parquet(folder / f"{name}.parquet") for name in ("prices", "rolls"))
    terms, rolled = pd.read_csv(folder / "instruments.csv"), 0
    for own in terms.itertuples():
        rows = prices[prices["symbol"] == own.symbol]
        panel = load(rows, instruments=terms, rolls=rolls[rolls["symbol"] == own.symbol])
        result = buy(panel, 1, 10 * own.point_size * rows["price"].max(), own.symbol, check=False)
        known = rows.set_index("date")["adj_price"].dropna()
        earned = result.equity[known.index] - result.equity[known.index[0]]
        # The source rounds adj_price to eight decimals.
        assert_allclose(earned / own.point_size, known - known.iloc[0], rtol=0, atol=2e-8, err_msg=own.symbol)
        assert (result.positions == 1).all(axis=None)
        rolled += (result.fills["reason"] == "roll").sum() / 2
    assert rolled == len(rolls) == 4937


def test_real_funding_equals_an_independent_sum(real_data):
    bars, funding = (pd.read_parquet(real_data / "crypto-perps" / f"{name}.parquet") for name in ("bars", "funding"))
    bars = bars[bars["time"] >= "2025-02-01"]
    panel = load(bars, funding=funding, market="crypto")
    result = qg.backtest(qg.Strategy("-ts_sum(funding, 72)", qg.LongShort(0.3), rebalance="8h"), panel)
    # An hourly bar is stamped with its start, so the last close before a payment is that of the hour before.
    before = (funding["time"].dt.floor("h") - pd.Timedelta(hours=1)).dt.as_unit(panel.dates.unit)
    paid = funding.assign(time=before)[before < panel.dates[-1]].merge(bars, on=["time", "symbol"])
    held = result.positions.stack().rename("held").rename_axis(["time", "symbol"]).reset_index()
    paid = paid.merge(held, on=["time", "symbol"])
    amounts = paid["held"] * paid["close"] * paid["funding_rate"]
    assert (amounts != 0).sum() > 15_000
    assert result.summary()["funding_paid"] == approx(amounts.sum(), rel=1e-10)


@pytest.mark.parametrize("market", ["us", "none"])
def test_sixty_forty_with_deposits_and_cash_dividends_equals_the_naive_broker(market, real_data):
    rows = pd.read_parquet(real_data / "us-etfs" / "bars.parquet").query("symbol in ('SPY', 'TLT') and date >= '2003'")
    panel, deposits = load(rows, market=market), pd.Series(1000.0, pd.date_range("2003-02", "2020-12", freq="MS"))
    strategy = qg.Strategy({"SPY": 0.6, "TLT": 0.4}, rebalance="monthly", costs=qg.Costs(bps=3))
    result = qg.backtest(strategy, panel, capital=1e4, deposits=deposits, dividends="cash")
    bars = {
        name: rows.pivot(index="date", columns="symbol", values=name).loc[result.equity.index]
        for name in rows.columns[2:]
    }
    dates, actions = result.equity.index, {}
    for (date, symbol), dividend in bars["dividend"].stack().loc[lambda each: each > 0].items():
        actions.setdefault(dates.get_loc(date), {})[symbol] = 1, dividend
    paid = dict.fromkeys(dates.searchsorted(deposits.index), 1000)
    broker = Broker(bars, 1e4, "next_open", actions=actions, deposits=paid, dividends="cash", bps=3, lot=market == "us")
    firsts = ~dates.to_period("M").duplicated()
    broker.run(pd.DataFrame({"SPY": np.where(firsts, 0.6, NAN), "TLT": np.where(firsts, 0.4, NAN)}, dates))
    assert_allclose(result.equity, broker.equity, rtol=1e-9)
    assert_allclose(result.growth, broker.growth, rtol=1e-9)
    assert result.summary()["dividends_received"] > 1e4


def test_a_rule_that_trades_on_changes_follows_deposits_and_earlier_ones_are_noted():
    deposits = pd.Series({"2023-12-01": 7, "2024-01-09": 1000, "2024-01-11": -1500})
    result = at_close(qg.Strategy("close > 0", qg.OnChange()), closes(A=[10] * 5), deposits=deposits)
    assert result.positions["A"].tolist() == approx([100, 200, 200, 50, 50])
    assert "Deposits of 7.00 are dated outside these bars, and were left out." in result.notes


def test_a_volatility_target_counts_the_exchange_rate():
    moves = np.exp(np.random.default_rng(0).normal(0, [0.003, 0.008], (600, 2)).cumsum(axis=0))
    panel = load(
        table(A=moves[:, 0]), instruments={"A": {"currency": "EUR"}}, fx=table(EUR=moves[:, 1]), currency="USD"
    )
    result = qg.backtest(qg.Strategy("close", qg.TopK(1, target_vol=0.03), costs=FREE), panel)
    assert result.summary()["volatility"] == approx(0.03, rel=0.1)


def test_a_series_that_rolls_from_below_zero_does_not_stay_there():
    prices = table(F=[18, -37.63, 21, 23.1]).stack().rename_axis(["date", "symbol"]).reset_index(name="close")
    rolls = [{"symbol": "F", "time": "2024-01-09", "to_contract": "M", "from_price": -37.63, "to_price": 20}]
    panel = load(prices.assign(contract=["K", "K", "M", "M"]), rolls=rolls, instruments={"F": {"multiplier": 10}})
    assert panel["close"]["F"].tolist() == approx([18, -37.63, 21, 23.1])
    assert panel["returns"]["F"].iloc[2:].tolist() == approx([0.05, 0.1])
    assert buy(panel, 1).equity.diff().iloc[2] == approx(10)
