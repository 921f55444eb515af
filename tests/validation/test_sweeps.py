import tracemalloc

import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import LookaheadError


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
        assert row.drop(["window", "k"]).to_dict() == summary[row.index[2:]].to_dict()


def test_points_may_be_listed_and_named_like_a_figure(panel):
    table = qg.sweep(lambda alpha: reversal(alpha), panel, [{"alpha": 4}, {"alpha": 9}])
    assert table["param_alpha"].tolist() == [4, 9]
    assert table.columns.is_unique


def test_a_users_function_is_checked_once(panel):
    calls = []

    def make(lag):
        def signal(panel):
            calls.append(lag)
            return panel["returns"].shift(lag)

        return qg.Strategy(signal)

    qg.sweep(make, panel, {"lag": [1, 2, 3]})
    assert calls.count(1) > 1
    assert calls.count(2) == calls.count(3) == 1
    with pytest.raises(LookaheadError, match="'lag': -1"):
        qg.sweep(make, panel, {"lag": [-1]})
    assert len(qg.sweep(make, panel, {"lag": [-1]}, check=False)) == 1


def test_memory_grows_only_by_the_rows_of_the_table(panel, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "1")

    def peak(points):
        tracemalloc.start()
        try:
            qg.sweep(reversal, panel, {"window": range(2, 2 + points)}, progress=False)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(100) - peak(10) < 90 * 2000  # one equity curve is 4,000 bytes


def test_weights_can_be_swept(panel):
    table = qg.sweep(lambda size: pd.DataFrame(size, panel.dates, panel.symbols[:2]), panel, {"size": [0.1, 0.2]})
    assert table["net_exposure"].tolist() == pytest.approx([0.2, 0.4], abs=0.002)


@pytest.mark.parametrize(
    ("grid", "message"), [({"window": 5}, "list of values"), ({"window": []}, "no points"), ([5], "not a dict")]
)
def test_a_bad_grid_is_refused(panel, grid, message):
    with pytest.raises(qg.QuantgenError, match=message):
        qg.sweep(reversal, panel, grid)
