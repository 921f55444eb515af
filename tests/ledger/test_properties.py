"""The ledger against a naive one, on random markets with gaps, splits, jumps and every friction."""

from string import ascii_uppercase

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantgen as qg
from tests.naive.ledger import Ledger

# Random weights go short where the market may not allow it.
pytestmark = pytest.mark.filterwarnings("ignore:The market allows no short sales")

COSTS = {
    "bps": 20,
    "min_fee": 3,
    "sell_tax_bps": 10,
    "buy_tax_bps": pd.Series({"2024-01-10": 50, "2024-01-12": 0, "2024-01-20": 20}).rename(pd.Timestamp),
    "slippage_bps": 15,
    "impact": 0.7,
    "borrow_rate": 0.05,
    "max_volume_share": 0.1,
    "spread_bps": {"A": 0, "B": 10, "C": 20, "D": 30, "E": 40},
    "cash_rate": 0.04,
    "margin_rate": 0.09,
}
STOPS = {"loss": 0.06, "trailing": 0.08, "profit": 0.1}
RULES = {"lot_size": 10, "price_limit": 0.1, "shorts": False}


class Case:
    def __init__(self, seed, length=30, width=5):
        rng = np.random.default_rng(seed)
        shape = (length, width)
        dates, symbols = pd.bdate_range("2024-01-08", periods=length), list(ascii_uppercase[:width])

        def frame(values):
            return pd.DataFrame(values, dates, symbols)

        def sometimes(chance):
            return rng.random(shape) < chance

        close = 30 * np.exp(np.cumsum(rng.normal(0, 0.04, shape) * np.where(sometimes(0.02), 20, 1), axis=0))
        opens = close * np.exp(rng.normal(0, 0.03, shape))
        gaps = sometimes(0.08)
        close, opens = np.where(gaps, np.nan, close), np.where(gaps | sometimes(0.03), np.nan, opens)
        self.bars = {
            "close": frame(close),
            "open": frame(opens),
            "high": frame(np.fmax(opens, close) * rng.uniform(1, 1.04, shape)),
            "low": frame(np.fmin(opens, close) * rng.uniform(0.96, 1, shape)),
            "raw_close": frame(close * np.cumprod(np.where(sometimes(0.05), 0.7, 1), axis=0)),
            "volume": frame(rng.integers(1000, 20_000, shape) * (~sometimes(0.05) | (np.arange(length) < 8)[:, None])),
        }
        weights = rng.normal(0.15, 0.3, shape) * ~sometimes(0.2)
        if seed % 2:  # fully invested, where cash binds
            weights = np.abs(weights) / np.maximum(np.abs(weights).sum(axis=1, keepdims=True), 1e-9)
        self.weights = frame(weights).mask(sometimes(0.1)).mask(np.repeat(rng.random((length, 1)) < 0.3, width, axis=1))
        self.weights.iloc[0] = self.weights.iloc[0].fillna(0)  # a backtest starts at its first decision
        self.costs = {name: value for name, value in COSTS.items() if rng.random() < 0.5}
        self.rules = {"lot_size": 0} | {name: value for name, value in RULES.items() if rng.random() < 0.4}
        self.fill = str(rng.choice(["next_open", "next_close", "same_close"]))
        self.delistings = {"B": (int(rng.integers(5, length)), -0.4)} if rng.random() < 0.4 else {}
        self.stops = {name: value for name, value in STOPS.items() if rng.random() < 0.6 and seed % 4 < 2}

    def panel(self):
        dates = self.weights.index
        records = [(dates[bar], symbol, change) for symbol, (bar, change) in self.delistings.items()]
        delistings = pd.DataFrame(records, columns=["date", "symbol", "return"])
        return qg.Panel(self.bars, market=qg.Market("us", **self.rules), delistings=delistings)

    def run(self, panel=None, **options):
        panel = panel or self.panel()
        costs, stops = qg.Costs(**self.costs), qg.Stops(**self.stops) if self.stops else None
        return qg.backtest(self.weights, panel, capital=1e5, costs=costs, fill=self.fill, stops=stops, **options)


@pytest.mark.parametrize("seed", range(200))
def test_the_ledger_agrees_with_a_naive_one(seed):
    case = Case(seed)
    naive = Ledger(case.bars, 1e5, case.fill, delistings=case.delistings, stops=case.stops, **case.costs, **case.rules)
    equity, positions = naive.run(case.weights)
    result = case.run()
    assert_allclose(result.equity, equity, rtol=1e-9)
    assert_allclose(result.positions, positions, rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_time_stops_and_distances_from_formulas_agree_with_the_naive_ledger(seed):
    case, rng = Case(seed), np.random.default_rng([seed, 2])
    formulas = {"loss": "0.5 * ts_std(abs(returns), 3)", "trailing": "atr(3) / close", "profit": "2 * atr(5) / close"}
    case.stops = {name: f"min(0.5, {text})" for name, text in formulas.items() if rng.random() < 0.5}
    tables = {name: qg.Formula(text)(case.panel()) for name, text in case.stops.items()}
    case.stops["bars"] = tables["bars"] = int(rng.integers(1, 6))
    case.weights = case.weights.where(case.weights.isna() | (rng.random(case.weights.shape) < 0.3), 0.15)
    naive = Ledger(case.bars, 1e5, case.fill, delistings=case.delistings, stops=tables, **case.costs, **case.rules)
    equity, positions = naive.run(case.weights)
    result = case.run()
    assert_allclose(result.equity, equity, rtol=1e-9)
    assert_allclose(result.positions, positions, rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_the_rules_of_china_and_india_agree_with_the_naive_ledger(seed):
    case = Case(seed)
    case.delistings, symbols = {}, ["600000.SH", "688001.SH", "830001.BJ", "688002.SH", "000001.SZ"]
    case.costs.pop("spread_bps", None)
    if seed % 3:
        sizes = {"688001.SH": (200, 1), "830001.BJ": (100, 1), "688002.SH": (200, 1)}
        market = qg.Market("cn", periods_per_year=252, price_limit=0.1, shorts=seed % 5 == 0)
        rules = {"lot_size": 100, "order_sizes": sizes, "price_limit": 0.1, "same_day_sales": False}
    else:
        market, rules = qg.Market("in"), {"lot_size": 1, "intraday_shorts": True}
    dates = case.weights.index
    if seed % 3 != 1:  # three bars a day
        case.costs.pop("impact", None)
        case.bars["raw_close"] = case.bars["close"] * 2
        hours = pd.to_timedelta(np.tile([10, 11, 14], 10), "h")
        dates = (dates[:10].repeat(3) + hours).tz_localize(market.timezone)
    case.bars = {name: bars.set_axis(dates).set_axis(symbols, axis=1) for name, bars in case.bars.items()}
    case.weights = case.weights.set_axis(dates).set_axis(symbols, axis=1)
    naive = Ledger(case.bars, 1e5, case.fill, stops=case.stops, shorts=market.shorts, **case.costs, **rules)
    equity, positions = naive.run(case.weights)
    result = case.run(qg.Panel(case.bars, market=market))
    assert_allclose(result.equity, equity, rtol=1e-9)
    assert_allclose(result.positions, positions, rtol=1e-7, atol=1e-6)


def plain_case(seed):
    """Proportional costs in a market without rules. Gaps, halts and delistings begin at a random bar, if at all."""
    rng = np.random.default_rng([seed, 1])
    case = Case(seed, width=[1, 1, 3, 21][seed // 2 % 4])
    calm = np.arange(30)[:, None] < rng.integers(5, 60)
    case.bars = {name: bars.mask(calm & ~(bars > 0), bars.ffill().bfill() + 1) for name, bars in case.bars.items()}
    case.costs = {
        name: value
        for name, value in case.costs.items()
        if name not in ("min_fee", "impact", "max_volume_share", "spread_bps")
    }
    case.rules, case.stops = {"lot_size": 0}, {}
    if seed // 2 % 4 < 2:  # a timing rule, which is on target at most bars
        case.weights = (case.weights.rolling(4, min_periods=1).mean() > 0.1) * rng.choice([1.0, 1.0, -4.0])
    if calm.all() or "B" not in case.weights:
        case.delistings = {}
    return case


@pytest.mark.parametrize("seed", range(96))
def test_the_plain_ledger_and_its_handover_agree_with_the_naive_and_the_full_one(seed, monkeypatch):
    case = plain_case(seed)
    naive = Ledger(case.bars, 1e5, case.fill, delistings=case.delistings, **case.costs, **case.rules)
    equity, positions = naive.run(case.weights)
    result = case.run()
    assert_allclose(result.equity, equity, rtol=1e-9)
    assert_allclose(result.positions, positions, rtol=1e-7, atol=1e-6)
    assert np.array_equal(result.run.details.journal, result.run.records.journal)

    monkeypatch.setattr("quantgen.ledger.books.advance_plainly", lambda bars, *_: 2 * bars.start)
    full = case.run()
    assert_allclose(result.run.journal, full.run.journal, rtol=1e-9, atol=1e-6)
    assert_allclose(result.run.details.fills, full.run.details.fills, rtol=1e-7, atol=1e-7)


def test_proportional_costs_on_whole_data_never_need_the_full_ledger(monkeypatch):
    monkeypatch.setattr("quantgen.ledger.books.advance", None)
    panel = qg.Panel({"close": qg.datasets.simulate(symbols=5, days=30)["close"]})
    result = qg.backtest("returns", panel, costs=qg.Costs(bps=5, spread_bps=2))
    assert len(result.fills) == result.summary()["fill_count"] > 0


@pytest.mark.parametrize("seed", range(40))
def test_cash_plus_positions_is_equity_and_the_fills_explain_the_cash(seed):
    case = Case(seed)
    result = case.run()
    closes = result.equity.index[: len(result.equity) - result.ruined]  # ruin may strike at an open
    held = (result.positions * case.bars["raw_close"].ffill()).sum(axis=1)
    assert_allclose((result.cash + held)[closes], result.equity[closes], rtol=1e-12)

    fills = result.fills
    paid = (fills["shares"] * fills["price"] + fills["fee"]).groupby(fills["date"]).sum()
    outflow = paid.reindex(result.cash.index, fill_value=0) + result.costs["borrow"] - result.interest
    assert_allclose(1e5 - outflow.cumsum(), result.cash, atol=1e-6)
    assert result.summary()[["fill_count", "blocked_orders"]].tolist() == [len(fills), len(result.blocked)]


@pytest.mark.parametrize("seed", range(40))
def test_profit_by_leg_and_by_symbol_adds_up_and_matches_the_positions(seed):
    result = Case(seed).run()
    profit = result.equity.iloc[-1] - 1e5
    for by in ("leg", "symbol"):
        assert result.attribution(by)["profit"].sum() == pytest.approx(profit, abs=1e-6)
    trades, sides = result.trades, np.sign(result.positions)
    still_open = trades[trades["exit_reason"] == "open"].set_index("symbol")["side"].map({"long": 1, "short": -1})
    assert still_open.astype(int).reindex(sides.columns, fill_value=0).tolist() == sides.iloc[-1].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_column_order_and_later_bars_change_nothing(seed):
    case = Case(seed)
    whole, panel = case.run().equity, case.panel()
    assert_allclose(case.run(panel.select(panel.symbols[::-1])).equity, whole, rtol=1e-11)
    assert case.run(end=panel.dates[17]).equity.equals(whole.iloc[:18])


@pytest.mark.parametrize("bad", [np.inf, -np.inf, 0.0, -5.0])
def test_an_impossible_price_counts_as_missing(bad):
    case = Case(3)
    expected = case.run().equity
    for name in ("open", "close", "raw_close"):
        case.bars[name] = case.bars[name].fillna(bad)
    assert_allclose(case.run().equity, expected, rtol=1e-12)
