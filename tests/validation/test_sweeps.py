import gc
import sys
import tracemalloc
from dataclasses import replace

import pandas as pd
import pytest
from scipy import stats

import quantgen as qg
from quantgen.errors import LookaheadError
from quantgen.validation.sweeps import _BATCH


@pytest.fixture(scope="module")
def panel():
    return qg.datasets.simulate(symbols=120, days=500)


def reversal(window, k=10):
    return qg.Strategy(f"-ts_mean(returns, {window})", qg.TopK(k), costs=qg.Costs(bps=5))


@pytest.mark.parametrize("threads", ["1", "3"])
def test_each_row_is_that_backtests_summary(panel, threads, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", threads)
    table = qg.sweep(reversal, panel, {"window": [5, 10, 20], "k": [3, 8]}, start="2015-06")
    assert table[["window", "k"]].to_numpy().tolist() == [[5, 3], [5, 8], [10, 3], [10, 8], [20, 3], [20, 8]]
    for _, row in table.iterrows():
        summary = qg.backtest(reversal(row["window"], row["k"]), panel, start="2015-06").summary()
        figures = row.drop(["window", "k", "deflated_sharpe", "pbo"])
        assert figures.to_dict() == summary[figures.index].to_dict()


@pytest.mark.parametrize(("risk_free", "figure"), [(None, "sharpe"), (0.04, "sharpe"), (0.04, "information_ratio")])
def test_deflated_sharpe_and_pbo_are_those_of_the_full_returns(panel, risk_free, figure):
    def make(window):
        return replace(reversal(window), rule=qg.LongShort(0.1)) if figure == "sharpe" else reversal(window)

    table = qg.sweep(make, panel, {"window": range(2, 9)}, risk_free=risk_free)
    results = [qg.backtest(make(window), panel) for window in table["window"]]
    hurdles = [(risk_free or 0) / 252 if figure == "sharpe" else each.benchmark.pct_change() for each in results]
    returns = pd.concat([each.returns - hurdle for each, hurdle in zip(results, hurdles, strict=True)], axis=1)
    returns = returns.reindex(panel.dates[1:])
    grid = {"periods_per_year": 252, "trials": 7, "variance": table[figure].var()}
    shapes = (
        {"periods": len(own), "skewness": stats.skew(own), "kurtosis": stats.kurtosis(own, fisher=False)}
        for own in (column.dropna() for _, column in returns.items())
    )
    expected = [qg.metrics.deflated_sharpe(ratio, **next(shapes), **grid) for ratio in table[figure]]
    assert table["deflated_sharpe"].tolist() == pytest.approx(expected)
    assert set(table["pbo"]) == {qg.metrics.overfitting_probability(returns)}


def test_points_that_differ_in_cash_rate_or_end_in_ruin_keep_their_own_benchmark(panel):
    def holding(size, rate):
        return qg.Strategy(f"close * 0 + {size / 120}", qg.AsWeights(), costs=qg.Costs(cash_rate=rate))

    table = qg.sweep(holding, panel, {"rate": [0.0, 0.05], "size": [0.5, 90, 1]})
    assert table["ruined"].sum() == 2
    names = ["cagr", "benchmark_cagr", "benchmark_sharpe", "alpha"]
    for _, row in table.iterrows():
        summary = qg.backtest(holding(row["size"], row["rate"]), panel).summary()
        pd.testing.assert_series_equal(row[names], summary[names], check_exact=True, check_names=False)


def test_flat_ruined_and_single_points_are_reported(panel):
    table = qg.sweep(lambda size: pd.DataFrame(size, panel.dates, panel.symbols[:1]), panel, {"size": [0, 1, -1, 90]})
    assert table["ruined"].tolist() == [False, False, False, True]
    assert table["deflated_sharpe"].isna().tolist() == [True, False, False, False]
    assert table["pbo"].between(0, 1).all()
    assert qg.sweep(reversal, panel, {"window": [5]})[["deflated_sharpe", "pbo"]].isna().sum().tolist() == [0, 1]


def test_points_may_be_listed_and_named_like_a_figure(panel):
    table = qg.sweep(lambda alpha: reversal(alpha), panel, [{"alpha": 4}, {"alpha": 9}])
    assert table["param_alpha"].tolist() == [4, 9]
    assert table.columns.is_unique


def test_a_users_function_is_checked_once_for_each_set_of_scores(panel):
    calls = []

    def make(lag):
        def signal(panel):
            calls.append(lag)
            return panel["returns"].shift(lag)

        return qg.Strategy(signal)

    qg.sweep(make, panel, {"lag": [1, 2]})
    assert min(calls.count(1), calls.count(2)) > 1
    calls.clear()
    qg.sweep(make, panel, {"lag": [1, 2]})
    assert sorted(calls) == [1, 2]
    with pytest.raises(LookaheadError, match="'lag': -1"):
        qg.sweep(make, panel, {"lag": [1, -1]})
    assert len(qg.sweep(make, panel, {"lag": [-1]}, check=False)) == 1


def test_memory_grows_only_by_the_rows_of_the_table(panel, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "1")

    def held(points):
        """The bytes in use once every point has run."""
        sizes = []

        def grid():
            yield from ({"window": window} for window in range(2, 2 + points))
            # The interpreter's free lists and its cache of attribute names fill with each call, and are not ours.
            gc.collect()
            sys._clear_type_cache()
            sizes.append(tracemalloc.get_traced_memory()[0])

        tracemalloc.start()
        try:
            qg.sweep(reversal, panel, grid(), progress=False)
        finally:
            tracemalloc.stop()
        return sizes[0]

    held(1)
    assert 0 < held(4 * _BATCH) - held(_BATCH) < 3 * _BATCH * 2000  # one equity curve is 4,000 bytes


def test_a_small_panel_keeps_the_order_of_points_and_a_functions_state(panel):
    small, state = panel.select(panel.symbols[:12]).until("2015-04"), {}

    def make(window):
        state["window"] = window
        if window % 40 > 2:
            return qg.Strategy(f"delay(returns, {window})")
        return qg.Strategy(lambda panel: panel["returns"].shift(state["window"]))

    table = qg.sweep(make, small, {"window": range(1, 46)}, check=False)
    assert table["sharpe"].tolist() == [qg.backtest(make(w), small).summary()["sharpe"] for w in range(1, 46)]


def test_weights_can_be_swept(panel):
    table = qg.sweep(lambda size: pd.DataFrame(size, panel.dates, panel.symbols[:2]), panel, {"size": [0.1, 0.2]})
    assert table["net_exposure"].tolist() == pytest.approx([0.2, 0.4], abs=0.002)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"window": 5}, "list of values"),
        ({"window": []}, "no points"),
        ([5], "not a dict"),
        ({"windw": [5]}, "grid's windw"),
    ],
)
def test_a_bad_grid_is_refused(panel, grid, message):
    with pytest.raises(qg.QuantgenError, match=message):
        qg.sweep(reversal, panel, grid)
