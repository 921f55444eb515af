"""Sweeps on one symbol are traded side by side. Each row is checked against that point's own backtest."""

import warnings

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import FormulaError
from quantgen.validation.points import Runner

FORMULAS = [
    "ts_mean(close, {n}) > ts_mean(close, 3 * {n})",
    "sign(delta(close, {n}))",
    "hold(rsi(close, {n}) < 40, rsi(close, {n}) > 60)",
    "clip(-0.7 * ts_zscore(close, {n}), -1.5, 2)",
    "where(ts_rank(close, {n}) > 0.7, 0.5, where(ts_rank(close, {n}) < 0.4, 0, nan))",
]
GRID = {"formula": FORMULAS, "n": [4, 9, 20]}
DATES = qg.datasets.simulate(symbols=1, days=400).dates
RATES = pd.Series([0.01, 0.05], DATES[[0, 200]])


@pytest.fixture(scope="module")
def panel():
    whole = qg.datasets.simulate(symbols=2, days=400)
    fields = {name: whole[name].iloc[:, :1] for name in ("open", "high", "low", "close", "volume")}
    return qg.Panel(fields)


def make(formula, n, **options):
    return qg.Strategy(formula.format(n=n), qg.AsWeights(), **options)


def backtests_behind(panel, grid, monkeypatch, make=make, **options):
    """Check the table against that of plain backtests, and count the points that needed one."""
    alone, run = [], Runner._run
    monkeypatch.setattr(Runner, "_run", lambda self, job, *more: alone.append(job) or run(self, job, *more))
    table, count = qg.sweep(make, panel, grid, **options), len(alone)
    monkeypatch.setattr(Runner, "times", False)
    expected = qg.sweep(make, panel, grid, **options)
    assert len(alone) == count + len(table)
    pd.testing.assert_frame_equal(table, expected, rtol=1e-9, atol=1e-11)
    return count


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fill": "same_close", "costs": qg.Costs(bps=10), "capital": 5000},
        {"fill": "next_close", "rebalance": "weekly", "risk_free": 0.03, "start": DATES[30], "end": DATES[350]},
        {"costs": qg.Costs(bps=3, spread_bps=20, buy_tax_bps=RATES * 400, sell_tax_bps=7), "risk_free": RATES},
        {"costs": qg.Costs(cash_rate=RATES, margin_rate=0.09, borrow_rate=0.04), "fill": "same_close"},
        {"benchmark": pd.Series(np.exp(np.sin(np.arange(400.0) ** 2) / 50), DATES)},
    ],
)
def test_rows_are_those_of_backtests(panel, options, monkeypatch):
    assert backtests_behind(panel, GRID, monkeypatch, **options) == 0


def test_points_keep_their_own_terms(panel, monkeypatch):
    terms = {"costs": [None, qg.Costs(bps=30)], "rebalance": ["bar", "monthly"], "fill": [None, "same_close"]}
    assert backtests_behind(panel, {"formula": FORMULAS[:2], "n": [5], **terms}, monkeypatch) == 0


def test_flat_idle_ruined_and_constant_points(panel, monkeypatch):
    grid = {"formula": ["0 * close", "nan", "-90", "1", "ts_mean(close, 399) > 0", FORMULAS[0]], "n": [5]}
    assert backtests_behind(panel, grid, monkeypatch) == 4


def test_only_a_point_that_would_trade_in_a_gap_or_a_halt_needs_its_own_backtest(panel, monkeypatch):
    fields = {name: panel[name].copy() for name in panel.fields if name in ("open", "close", "volume")}
    for frame in fields.values():
        frame.iloc[[0, 1, 2, 100, 101]] = np.nan
    fields["volume"].iloc[250] = 0
    assert 0 < backtests_behind(qg.Panel(fields), GRID, monkeypatch) < 15


def test_a_score_is_held_over_a_missing_minute(panel, monkeypatch):
    times = pd.date_range("2024-01-02 00:01", periods=400, freq="min", tz="UTC")
    close = panel["close"].set_axis(times).mask(pd.Series(times.minute == 30, times), axis=0)
    gapped, grid = qg.Panel({"close": close}, stamped="end"), {"formula": FORMULAS[:2], "n": [4, 9]}
    assert backtests_behind(gapped, grid, monkeypatch, rebalance="30min", costs=qg.Costs()) == 0


@pytest.mark.parametrize(
    "options", [{"costs": qg.Costs(min_fee=1)}, {"stops": qg.Stops(loss=0.02)}, {"deposits": RATES * 1e6}]
)
def test_terms_beyond_plain_costs_go_through_the_ledger(panel, options, monkeypatch):
    assert backtests_behind(panel, GRID | {"n": [5]}, monkeypatch, **options) == 5


@pytest.mark.parametrize(("split", "dividends", "alone"), [(2, "reinvest", 2), (1.5, "reinvest", 5), (2, "cash", 5)])
def test_recorded_actions_need_the_ledger_only_where_they_move_cash(panel, split, dividends, alone, monkeypatch):
    traded = {name: panel[name] / np.where(DATES[222] > DATES, 1, split)[:, None] for name in ("open", "close")}
    actions = pd.DataFrame({"date": DATES[30::48], "symbol": panel.symbols[0], "dividend": 0.2, "split": 1.0})
    actions.loc[4, "split"] = split
    with warnings.catch_warnings(action="ignore"):
        paying = qg.load(traded, actions=actions)
    assert backtests_behind(paying, GRID | {"n": [5]}, monkeypatch, dividends=dividends) == alone


def test_a_row_does_not_depend_on_its_neighbours(panel):
    table = qg.sweep(make, panel, GRID).drop(columns=["deflated_sharpe", "pbo"])
    for row in (0, 7, 14):
        alone = qg.sweep(make, panel, [table.loc[row, ["formula", "n"]].to_dict()])
        assert alone.loc[0, table.columns].tolist() == table.loc[row].tolist()


def test_a_point_that_fails_is_named(panel):
    with pytest.raises(FormulaError, match=r"(?s)no field 'clsoe'.*'formula': 'clsoe > 1'"):
        qg.sweep(make, panel, {"formula": ["close > 1", "clsoe > 1", "close > 2"], "n": [1]})
