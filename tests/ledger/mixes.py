"""Simulated markets with every kind of instrument, as tables for `qg.load` and as events for the naive broker."""

import warnings

import numpy as np
import pandas as pd

import quantgen as qg
from tests.naive.broker import Broker

TERMS = {
    "ABC": {},
    "XYZ": {},
    "SAP": {"currency": "EUR"},
    "CL": {"kind": "future", "multiplier": 100},
    "FDAX": {"kind": "future", "multiplier": 25, "currency": "EUR", "margin": 0.2},
    "BTC": {"kind": "perpetual", "margin": 0.1},
    "ETH": {"kind": "perpetual", "lot": 0.25},
}
COSTS = {"bps": 7, "per_contract": 2.5, "spread_points": 0.04, "slippage_bps": 5, "cash_rate": 0.04}


class Mix:
    """Some of `TERMS`. Crude goes below zero, shares split and pay, and each name has its own holidays."""

    def __init__(self, seed, length=40, symbols=None, market=None, holidays=0.08):
        self.rng = rng = np.random.default_rng([seed, 23])
        self.symbols = sorted(symbols or rng.choice(list(TERMS), rng.integers(1, len(TERMS) + 1), replace=False))
        self.dates = dates = pd.bdate_range("2024-01-22", periods=length, name="date")
        self.market = market or ("24/5" if rng.random() < 0.5 else None)
        self.rolls, self.actions, self.funding, self.tables = {}, {}, {}, {"rolls": [], "actions": [], "funding": []}
        self.prices = pd.concat([self._bars(symbol, holidays) for symbol in self.symbols])
        self.bars = {
            name: self.prices.pivot(index="date", columns="symbol", values=name).reindex(dates)
            for name in ("open", "high", "low", "close")
        }
        self.fx = pd.DataFrame({"EUR": 1.1 * np.exp(np.cumsum(rng.normal(0, 0.01, length)))}, dates)
        self.fx.iloc[1:] = self.fx.iloc[1:].mask(rng.random((length - 1, 1)) < 0.2)
        self.fill = str(rng.choice(["next_open", "next_close", "same_close"]))
        self.costs = {name: value for name, value in COSTS.items() if rng.random() < 0.6}
        bars = rng.integers(0, length, rng.integers(0, 4))
        self.deposits = {int(bar): float(rng.choice([2e4, 5e4, -5e3])) for bar in bars}
        pays = any(dividend for by_symbol in self.actions.values() for _, dividend in by_symbol.values())
        self.dividends = "cash" if pays and rng.random() < 0.5 else "reinvest"

    def _bars(self, symbol, holidays):
        rng, dates, kind = self.rng, self.dates, TERMS[symbol].get("kind", "stock")
        close = 50 * np.exp(np.cumsum(rng.normal(0, 0.025, len(dates))))
        close = close - 47 * (np.arange(len(dates)) > 15) * np.linspace(0, 2, len(dates)) if symbol == "CL" else close
        trades = (rng.random(len(dates)) > holidays * (symbol != self.symbols[0])) | (np.arange(len(dates)) < 2)
        contract, own = np.full(len(dates), "", object), np.flatnonzero(trades)
        contract[:] = f"{symbol}0" if kind == "future" else ""
        for number, place in enumerate(np.sort(rng.choice(np.arange(2, len(own)), 3, replace=False)), 1):
            bar, before = int(own[place]), own[place - 1]
            if kind == "future":
                old, gap = close[before] + rng.normal(0, 0.2), rng.normal(0, 2)
                self.tables["rolls"].append(
                    (symbol, dates[before], contract[before], f"{symbol}{number}", old, old + gap)
                )
                close[bar:], contract[bar:] = close[bar:] + gap, f"{symbol}{number}"
                self.rolls.setdefault(bar, {})[symbol] = old, old + gap
            elif kind == "stock":
                split = float(rng.choice([1, 1, 1.5, 0.25, 2]))
                close[bar:] /= split
                dividend = round(0.01 * close[bar], 3) * (split == 1)
                self.tables["actions"].append((dates[bar], symbol, split, dividend))
                self.actions.setdefault(bar, {})[symbol] = split, dividend
        for bar in range(1, len(dates)) if kind == "perpetual" else ():
            for hours, is_later in ((0, False), (8, True)):
                time, rate = dates[bar - 1] + pd.Timedelta(hours=24 + hours, milliseconds=3), rng.normal(0, 0.001)
                self.tables["funding"].append((time.tz_localize("UTC"), symbol, rate))
                self.funding.setdefault(bar, {}).setdefault(symbol, []).append((rate, is_later))
        opens = close + np.maximum(np.abs(close), 5) * rng.normal(0, 0.015, len(dates))
        reach = np.maximum(np.abs(close), 5) * rng.uniform(0, 0.02, (2, len(dates)))
        bars = {"open": opens, "high": np.maximum(opens, close) + reach[0], "low": np.minimum(opens, close) - reach[1]}
        return pd.DataFrame({"date": dates, "symbol": symbol, "contract": contract, **bars, "close": close})[trades]

    def panel(self, prices=None):
        columns = {
            "rolls": ["symbol", "time", "from_contract", "to_contract", "from_price", "to_price"],
            "actions": ["date", "symbol", "split", "dividend"],
            "funding": ["time", "symbol", "funding_rate"],
        }
        tables = {name: pd.DataFrame(rows, columns=columns[name]) for name, rows in self.tables.items() if rows}
        terms = pd.DataFrame(
            [{"symbol": name, "kind": "stock", "currency": "USD"} | TERMS[name] for name in self.symbols]
        )
        prices = self.prices if prices is None else prices
        prices = prices if "rolls" in tables else prices.drop(columns="contract")
        market = qg.Market(self.market, lot_size=1) if self.market else "none"
        with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):
            return qg.load(prices, instruments=terms, fx=self.fx, currency="USD", market=market, **tables)

    def weights(self):
        shape = len(self.dates), len(self.symbols)
        levered = np.array([4 if "margin" in TERMS[name] else 0.3 if name == "CL" else 1 for name in self.symbols])
        weights = self.rng.normal(0.1, 0.4, shape) * levered * (self.rng.random(shape) < 0.8)
        holds = (self.rng.random(len(self.dates)) < 0.6) & (np.arange(len(self.dates)) > 0)
        return pd.DataFrame(np.where(holds[:, None], np.nan, weights), self.dates, self.symbols)

    def orders(self):
        rng, close, placed = self.rng, self.bars["close"].ffill(), {}
        for bar in [0, *rng.integers(0, len(self.dates), 60)]:
            symbol = str(rng.choice(self.symbols))
            price = close[symbol].iloc[bar]
            levels = {
                name: price + max(abs(price), 5) * rng.normal(0, 0.03)
                for name in ("limit", "stop")
                if rng.random() < 0.55
            }
            shares = round(rng.normal(0, 3e4) / (50 * TERMS[symbol].get("multiplier", 1))) or 1
            life = {"bars": [1, 1, 3, None][rng.integers(4)], "reduce_only": rng.random() < 0.2}
            placed.setdefault(int(bar), []).append(qg.Order(symbol, shares, **levels, **life))
        return placed

    def backtest(self, strategy, panel=None, **options):
        deposits = (
            pd.Series({self.dates[bar]: amount for bar, amount in self.deposits.items()}) if self.deposits else None
        )
        terms = {"costs": qg.Costs(**self.costs), "fill": self.fill, "deposits": deposits, "dividends": self.dividends}
        return qg.backtest(strategy, panel or self.panel(), capital=2e5, **terms | options)

    def broker(self):
        kinds = {(TERMS[name].get("kind"), TERMS[name].get("currency")) for name in self.symbols}
        events = {name: getattr(self, name) for name in ("fx", "rolls", "funding", "actions", "deposits", "dividends")}
        waits = len(kinds) > 1 or any(kind == "future" for kind, _ in kinds)
        return Broker(self.bars, 2e5, self.fill, TERMS, waits=waits, lot=bool(self.market), **events, **self.costs)


class Scripted(qg.Rule):
    """Places these orders, by bar."""

    def __init__(self, orders):
        self.orders = orders

    def decide(self, bar):
        return self.orders.get(len(bar.history.dates) - 1)
