import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx

import quantgen as qg
from quantgen.backtesting.engine import Backtester
from quantgen.backtesting.options import RunOptions
from quantgen.errors import LookaheadError
from tests.backtesting.bars import NAN, at_close, closes, once, real_panel, table


@pytest.fixture(scope="module")
def panel():
    return qg.datasets.simulate(symbols=12, days=200, seed=5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (table(A=[1], AA=[0]), "symbols that the panel lacks: AA"),
        (table("2024-02-01", A=[1]), "not bars of the panel: 2024-02-01"),
        (table(A=[1, -np.inf]), "A on 2024-01-09 is infinite"),
        (pd.DataFrame({"A": [1.0]}), "indexed by date"),
        (pd.concat([table(A=[1]), table(A=[0])]), "date twice"),
        (pd.concat([table(A=[1]), table(A=[0])], axis=1), "symbols twice: A"),
        (table(A=[1]).tz_localize("UTC"), "time zone"),
        (table(A=[1]).astype(object).replace(1, "all"), "not a number"),
        (table(A=[1])["A"], "one Series for 2 symbols"),
        (table(A=[]), "empty"),
        (table(A=[1]) > 0, "from_signals"),
    ],
)
def test_weights_that_do_not_line_up_are_refused(weights, message):
    with pytest.raises(qg.QuantgenError, match=message):
        qg.backtest(weights, closes(A=[10, 10], B=[10, 10]))


@pytest.mark.parametrize("order", ["C", "F"])
def test_weights_are_matched_by_label_and_copied(panel, order):
    values = np.array(np.random.default_rng(0).normal(0, 0.1, panel.shape), order=order)
    weights = pd.DataFrame(values, panel.dates, panel.symbols, copy=False)
    expected = weights.copy()
    shuffled = qg.backtest(weights.iloc[::-1, ::-1].rename(index=lambda date: f"{date:%Y-%m-%d}"), panel)
    result = qg.backtest(weights, panel)
    values[:] = 0
    pd.testing.assert_frame_equal(result.targets, expected)
    pd.testing.assert_frame_equal(result.fills, shuffled.fills)


def test_a_schedule_cannot_drop_rows_of_weights():
    with pytest.raises(qg.QuantgenError, match="its own dates"):
        qg.backtest(table(A=[1, 0]), closes(A=[10, 10]), rebalance="weekly")


def test_the_signal_sees_the_bars_before_start(panel):
    strategy = qg.Strategy("ts_mean(returns, 50)", qg.TopK(3))
    result = qg.backtest(strategy, panel, start=panel.dates[100], end=panel.dates[150])
    assert result.equity.index.equals(panel.dates[100:151])
    assert result.equity.iloc[0] == result.benchmark.iloc[0] == 1e6
    assert result.targets.equals(qg.backtest(strategy, panel).targets.loc[panel.dates[100] : panel.dates[150]])


def test_options_override_the_strategy(panel):
    strategy = qg.Strategy("returns", costs=qg.Costs(bps=5), fill="next_close")
    assert qg.backtest(strategy, panel).summary()[["costs", "fill"]].tolist() == ["5 bp per side", "next_close"]
    summary = qg.backtest(strategy, panel, costs=qg.Costs(), fill="next_open").summary()
    assert summary[["costs", "fill", "costs_paid"]].tolist() == ["none", "next_open", 0]
    assert "Simulated" in summary["notes"]


def test_a_function_that_reads_the_future_is_refused(panel):
    def tomorrow(panel):
        return panel["returns"].shift(-1)

    with pytest.raises(LookaheadError):
        qg.backtest(tomorrow, panel)
    assert qg.backtest(tomorrow, panel, check=False).summary()["sharpe"] > 10


def test_a_suspicious_price_within_the_dates_is_noted(panel):
    close = panel["close"].copy()
    close.iloc[50:, 3] *= 40
    with pytest.warns(qg.QuantgenWarning):
        faulty = qg.load(close)
    assert "see panel.issues for SIM0003" in qg.backtest("returns", faulty).summary()["notes"]
    assert "jumps" not in qg.backtest("returns", faulty, start=panel.dates[60]).summary()["notes"]


def test_cagr_counts_calendar_days():
    panel = qg.Panel({"close": pd.DataFrame({"A": [100.0, 121]}, pd.to_datetime(["2021-01-01", "2023-01-01"]))})
    assert at_close(once(panel, A=1), panel).summary()["cagr"] == approx(0.10)


def test_drawdown_counts_from_the_starting_capital():
    panel = closes(A=[10, 10, 11])
    result = at_close(once(panel, A=1), panel, 1010, costs=qg.Costs(bps=100))
    assert result.summary()["max_drawdown"] == result.drawdown.min() == approx(1000 / 1010 - 1)
    assert (1 + result.returns).prod() - 1 == approx(result.summary()["total_return"])


def test_turnover_is_half_the_traded_value_a_year():
    result = at_close(table(A=[1, 0, 1], B=[0, 1, 0]), closes(A=[10] * 3, B=[10] * 3))
    assert result.turnover.tolist() == [0.5, 1, 1]
    assert result.summary()["turnover"] == approx(2.5 / 2 * 252)


def test_the_summary_agrees_with_pandas_and_statsmodels():
    panel = qg.datasets.sp500().since("2015")
    result = qg.backtest(qg.Strategy("-ts_mean(returns, 5)", qg.TopK(4), costs=qg.Costs(bps=5)), panel)
    summary, returns = result.summary(), result.equity.pct_change().iloc[1:]
    benchmark = panel["close"].pct_change().mean(axis=1).loc[returns.index]
    fit = sm.OLS(returns, sm.add_constant(benchmark)).fit()
    expected = {
        "alpha": fit.params.iloc[0] * 252,
        "beta": fit.params.iloc[1],
        "alpha_t_stat": fit.tvalues.iloc[0],
        "sharpe": returns.mean() / returns.std() * 252**0.5,
        "benchmark_sharpe": benchmark.mean() / benchmark.std() * 252**0.5,
        "volatility": returns.std() * 252**0.5,
        "max_drawdown": (result.equity / result.equity.cummax() - 1).min(),
        "gross_exposure": result.weights.abs().sum(axis=1).mean(),
        "costs_paid": result.fills["fee"].sum(),
    }
    assert summary[list(expected)].to_dict() == approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_equal_weights_follow_the_members_through_gaps(panel, seed):
    rng = np.random.default_rng(seed)
    close = panel["close"].mask(rng.random(panel.shape) < 0.3)
    members = panel.frame(rng.random(panel.shape) < 0.5)
    result = qg.backtest("close", qg.Panel({"close": close}, universe=members))
    returns = (close / close.ffill().shift() - 1).where(members.shift(fill_value=False))
    assert_allclose(result.benchmark, 1e6 * (1 + returns.mean(axis=1).fillna(0)).cumprod(), rtol=1e-12)


def test_a_benchmark_is_a_symbol_a_reference_or_prices():
    panel = qg.Panel({"close": table(A=[10, 11, 12])}, references=table(INDEX=[100, NAN, 150]))
    for benchmark, expected in [("A", [1000, 1100, 1200]), ("INDEX", [1000, 1000, 1500])]:
        assert at_close(once(panel, A=1), panel, benchmark=benchmark).benchmark.tolist() == approx(expected)
    assert at_close(once(panel, A=1), panel, benchmark=panel["close"]["A"]).summary()["beta"] == approx(1)
    refused = {"INDX": "Did you mean 'INDEX'"}.items()
    for bad, message in [
        *refused,
        (table(R=[0.1, -0.1])["R"], "positive prices"),
        (table("2020", P=[1])["P"], "start="),
    ]:
        with pytest.raises(qg.QuantgenError, match=message):
            at_close(once(panel, A=1), panel, benchmark=bad)


def test_changing_a_returned_table_changes_no_figure(panel):
    result = qg.backtest("returns", panel)
    before = result.summary()
    for series in (result.equity, result.returns, result.cash):
        series.iloc[:] = 1.0
    assert result.summary().equals(before)


@pytest.mark.parametrize("name", ["equity", "returns", "exposure", "costs", "targets", "positions", "weights"])
def test_naming_the_axes_of_a_returned_table_renames_nothing_else(panel, name):
    result = qg.backtest("returns", panel)
    for axis in [*getattr(result, name).axes, result.summary().index]:
        axis.name = "mine"
    names = result.cash.index.name, panel.dates.name, panel.symbols.name, result.summary().index.name
    assert names == ("date", "date", "symbol", None)


def test_one_backtester_trades_each_strategy_on_its_own_terms(panel):
    rate = pd.Series(0.02, panel.dates[:1])
    options = [
        {},
        {"costs": qg.Costs(cash_rate=rate)},
        {"costs": qg.Costs(cash_rate=2 * rate)},
        {"costs": qg.Costs(spread_bps=dict.fromkeys(panel.symbols, 5))},
        {"costs": qg.Costs(spread_bps=dict.fromkeys(panel.symbols, 9))},
        {},
        {"fill": "same_close"},
        {},
        {"stops": qg.Stops(loss=0.01)},
        {"stops": qg.Stops(loss=0.02)},
    ]
    backtester = Backtester(panel, RunOptions())
    for strategy in (qg.Strategy("returns", **each) for each in options):
        assert backtester.run(strategy, check=False).equity.equals(qg.backtest(strategy, panel).equity)


@pytest.mark.parametrize("function", [qg.backtest, qg.sweep])
def test_public_functions_take_every_run_option_with_its_default_and_drop_none(function):
    keywords = {
        name: each for name, each in inspect.signature(function).parameters.items() if each.kind == each.KEYWORD_ONLY
    }
    shared = keywords.keys() - {"check", "study", "tags", "progress", "executor"}
    assert {name: keywords[name].default for name in shared} == vars(RunOptions())


def test_a_formula_backtest_imports_nothing_heavy():
    script = (
        "import sys, quantgen as qg; qg.backtest('-returns', qg.datasets.sp500()).summary();"
        "print(*{'torch', 'vectorbt', 'xgboost', 'statsmodels', 'skfolio', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


def test_real_intraday_bars(real_data):
    panel = real_panel(real_data, "jp-tse-5min", market="jp")
    result = qg.backtest(qg.Strategy("-returns", qg.TopK(5), costs=qg.Costs(bps=1)), panel, capital=1e9)
    assert result.equity.index.tz is not None
    assert panel.periods_per_year > 50 * 245
    held = (result.positions * panel["raw_close"].ffill().iloc[1:]).sum(axis=1)
    assert_allclose(result.cash + held, result.equity, rtol=1e-9)


def test_real_china_bars_trade_in_lots_and_never_through_a_limit(real_data):
    panel = real_panel(real_data, "cn-ashare-300", market="cn", volume_unit=100)
    strategy = qg.Strategy("returns", qg.TopK(20), fill="next_close", costs=qg.Costs(bps=5, min_fee=5))
    result = qg.backtest(strategy, panel, capital=1e8, end="2019")
    fills = result.fills.set_index(["date", "symbol"])
    moves = panel["returns"].stack().reindex(fills.index) * np.sign(fills["shares"])
    assert moves.max() < 0.097
    assert (fills["shares"] % 100 == 0).all()
    assert result.cash.min() > -1e-3
    assert {"limit up", "limit down", "suspended: no price"} <= set(result.blocked["reason"])
