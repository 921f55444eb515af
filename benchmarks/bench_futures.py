"""Trend and carry on 32 real futures from 2000, from the tables to Sharpe, beside backtrader. Needs QUANTGEN_DATA."""

import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Row, best_time

# isort: split
import numpy as np
import pandas as pd

import quantgen as qg
from quantgen.backtesting.strategy import read_strategy

CAPITAL, START = 1e7, "2000-01-01"


def peer_weights(close: pd.DataFrame, raw: pd.DataFrame, carry: pd.DataFrame) -> pd.DataFrame:
    """The formula of backtests/futures_trend_carry.py in pandas, on each market's own days."""
    forecasts, risks = {}, {}
    for symbol in close:
        own = close[symbol].dropna()
        squares = (own / own.shift() - 1) ** 2
        risk = 16 * np.sqrt(
            0.7 * squares.ewm(span=36, min_periods=36).mean() + 0.3 * squares.ewm(span=2500, min_periods=36).mean()
        )
        mean = {span: own.ewm(span=span, min_periods=span).mean() for span in (16, 64, 256)}
        fast, slow = (
            ((mean[a] - mean[b]) / (own * risk) * k).clip(-2, 2) for a, b, k in ((16, 64, 6.6), (64, 256, 3.1))
        )
        scaled = carry[symbol][own.index].ffill(limit=60) / risk
        carried = (scaled.ewm(span=60).mean().where(scaled.notna()) * 3).clip(-2, 2)
        forecasts[symbol], risks[symbol] = 0.3 * (fast + slow) + 0.4 * carried.fillna(0), risk
    forecast, risk = (pd.DataFrame(each).reindex(raw.index).ffill(limit=7) for each in (forecasts, risks))
    share = 1 / forecast.notna().sum(axis=1)
    return (0.15 * forecast / risk).mul(np.minimum(3 * share, np.sqrt(share)), axis=0).fillna(0)


def with_backtrader(prices: pd.DataFrame, terms: pd.DataFrame, fx: pd.DataFrame) -> float:
    """It has no rolls or currencies, so each feed is what one contract has settled in dollars, and costs are cash."""
    import backtrader as bt

    def wide(values: pd.Series) -> pd.DataFrame:
        return prices.assign(value=values).pivot(index="date", columns="symbol", values="value")

    def months(contracts: pd.Series) -> pd.Series:
        return contracts // 100 * 12 + contracts % 100

    raw, changes = wide(prices["price"]), wide(prices["adj_price"]).ffill().diff()
    close = (1 + changes / raw.ffill().shift()).fillna(1).cumprod().where(raw.notna())
    years = (months(prices["carry_contract"]) - months(prices["contract"])) / 12
    weights = peer_weights(close, raw, wide((prices["price"] - prices["carry"]) / prices["price"] / years))[START:]
    terms = terms.set_index("symbol").loc[raw.columns]
    rates = fx.pivot(index="date", columns="currency", values="usd_per_unit").assign(USD=1.0)
    rates = (
        rates.reindex(rates.index.union(raw.index))
        .ffill()
        .loc[raw.index, terms["currency"]]
        .set_axis(raw.columns, axis=1)
    )
    points = rates * terms["point_size"]
    settled = (changes * points)[START:].fillna(0).cumsum()
    values = (raw.ffill() * points)[START:].to_numpy()
    costs = (
        (rates * (terms["commission_per_contract"] + terms["spread_cost"] * terms["point_size"]))[START:]
        .fillna(0)
        .to_numpy()
    )
    rolled = (wide(prices["contract"]).ffill().diff()[START:] > 0).to_numpy()
    decides, wanted, equity = ~weights.index.to_period("W").duplicated(), weights.to_numpy(), []

    class Rebalance(bt.Strategy):
        def next(self) -> None:
            bar, worth = len(self) - 1, self.broker.getvalue()
            equity.append(worth)
            for column, feed in enumerate(self.datas):
                held, trade = self.getposition(feed).size, 0
                if decides[bar] and wanted[bar, column]:
                    trade = int(wanted[bar, column] * worth / values[bar, column] - held)
                    self.order_target_size(feed, held + trade)
                if paid := (abs(trade) + 2 * abs(held) * rolled[bar, column]) * costs[bar, column]:
                    self.broker.add_cash(-paid)

    engine = bt.Cerebro(stdstats=False)
    for symbol in settled:
        level = settled[symbol] + 1e7  # its prices must be positive
        engine.adddata(
            bt.feeds.PandasDirectData(
                dataname=level.to_frame(), open=1, high=1, low=1, close=1, volume=-1, openinterest=-1
            )
        )
    engine.broker.setcash(CAPITAL)
    engine.broker.setcommission(commission=0, margin=1e-9, mult=1)
    engine.addstrategy(Rebalance)
    engine.run()
    returns = pd.Series(equity).pct_change()
    return (
        returns.mean() / returns.std() * np.sqrt(len(returns) / ((settled.index[-1] - settled.index[0]).days / 365.25))
    )


def run() -> Iterator[Row]:
    if "QUANTGEN_DATA" not in os.environ:
        return
    folder = Path(os.environ["QUANTGEN_DATA"]) / "futures"
    prices, rolls, fx = (pd.read_parquet(folder / f"{name}.parquet") for name in ("prices", "rolls", "fx"))
    terms, strategy = (
        pd.read_csv(folder / "instruments.csv"),
        read_strategy(ROOT / "backtests" / "futures_trend_carry.py"),
    )

    def load() -> qg.Panel:
        with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):
            return qg.load(prices, instruments=terms, rolls=rolls, fx=fx, currency="USD")

    def sharpe(panel: qg.Panel) -> float:
        return qg.backtest(strategy, panel, capital=CAPITAL, start=START).summary()["sharpe"]

    begun = time.perf_counter()
    theirs = with_backtrader(prices, terms, fx)
    seconds, panel = time.perf_counter() - begun, load()
    # It sizes at the decision's close, and fills on holidays too.
    np.testing.assert_allclose(sharpe(panel), theirs, atol=0.05)
    yield Row("futures, from the tables to Sharpe", best_time(lambda: sharpe(load())), "backtrader", seconds)
    yield Row("the same from a loaded panel", best_time(lambda: sharpe(panel)), "backtrader", seconds)
