"""The operators' kernels against their definitions."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import quantgen as qg
from quantgen.alpha.formula.operators import OPERATORS
from tests.alpha.samples import awkward_pairs, compute, panel_of
from tests.naive import operators as naive

windows = st.integers(1, 9).flatmap(lambda length: st.tuples(st.just(length), st.integers(1, length) | st.just(length)))
IN_UNITS_OF_X = {"ts_sum", "ts_mean", "ts_slope", "ts_detrend", "decay_linear", "ts_median", "ts_residual"}


def assert_close(actual, expected, size=1.0):
    """Equal to nine digits, or to rounding in numbers of `size`, which are those that the result was made from."""
    assert_array_equal(np.isnan(actual), np.isnan(expected))
    error, allowed = np.abs(actual - expected), 1e-9 * np.abs(expected) + 1e-13 * size
    assert not (error > allowed).any(), (actual[error > allowed], expected[error > allowed])


def largest(x, length):
    return naive.rolling(lambda w: max(map(abs, w.x)), x, x, length, 1)


def row_largest(x):
    return np.where(np.isfinite(x), np.abs(x), 0).max(axis=1, keepdims=True)


@pytest.mark.parametrize("name", naive.ROLLING)
@settings(max_examples=30)
@given(awkward_pairs(), windows)
def test_rolling(name, arrays, window):
    x = arrays[0]
    actual = compute(f"{name}(x, {window[0]}, min_periods={window[1]})", x=x)
    size = largest(x, window[0]) if name in IN_UNITS_OF_X else 10.0
    assert_close(actual, naive.rolling(naive.ROLLING[name], x, x, *window), size)


@pytest.mark.parametrize("name", naive.ROLLING_PAIRS)
@settings(max_examples=30)
@given(awkward_pairs(), windows)
def test_rolling_pairs(name, arrays, window):
    x, y = arrays
    actual = compute(f"{name}(x, y, {window[0]}, min_periods={window[1]})", x=x, y=y)
    size = {
        "ts_cov": lambda w: naive.deviation(w.x) * naive.deviation(w.y),
        "ts_corr": lambda w: 1,
        "ts_beta": lambda w: naive.deviation(w.x) / naive.deviation(w.y),
        "ts_residual": lambda w: naive.deviation(w.x),
    }[name]
    expected = naive.rolling(naive.ROLLING_PAIRS[name], x, y, *window)
    assert_close(actual, expected, naive.rolling(size, x, y, *window))


@given(awkward_pairs(), windows, st.sampled_from([0, 0.2, 0.8, 1]))
def test_quantile(arrays, window, share):
    x = arrays[0]
    actual = compute(f"ts_quantile(x, {window[0]}, {share}, {window[1]})", x=x)
    assert_close(actual, naive.rolling(lambda w: naive.quantile(w.x, share), x, x, *window), largest(x, window[0]))


@pytest.mark.parametrize("name", ["ema", "wilder"])
@settings(max_examples=30)
@given(awkward_pairs(), windows)
def test_exponential_means(name, arrays, window):
    x = arrays[0]
    expected = naive.along(lambda history: getattr(naive, name)(history, *window), x)
    assert_close(compute(f"{name}(x, {window[0]}, {window[1]})", x=x), expected, largest(x, len(x)))


@given(awkward_pairs(offsets=[0.0]), st.integers(0, 20))
def test_delay_ffill_and_hold(arrays, bars):
    x, y = arrays
    delayed = naive.along(lambda history: history[-1 - bars] if bars < len(history) else np.nan, x)
    assert_array_equal(compute(f"delay(x, {bars})", x=x), delayed)
    assert_array_equal(compute(f"ffill(x, {bars})", x=x), naive.along(partial(naive.ffill, limit=bars), x))
    assert_array_equal(compute("hold(x, y)", x=x, y=y), naive.along(naive.hold, x, y))


@given(awkward_pairs(offsets=[0.0]))
def test_crossings_bars_since_and_cumsum(arrays):
    x, y = arrays
    assert_array_equal(compute("cross_above(x, y)", x=x, y=y), compute("x > y and delay(x <= y)", x=x, y=y))
    assert_array_equal(compute("cross_below(x, y)", x=x, y=y), compute("x < y and delay(x >= y)", x=x, y=y))
    assert_array_equal(compute("bars_since(x)", x=x), naive.along(naive.bars_since, x))
    assert_close(compute("cumsum(x)", x=x), naive.along(naive.cumsum, x), largest(x, len(x)))


@pytest.mark.parametrize("text", naive.CELLS)
@settings(max_examples=15)
@given(awkward_pairs(offsets=[0.0]))
def test_arithmetic_and_logic(text, arrays):
    x, y = arrays
    expected = naive.along(lambda xs, ys: naive.defined(naive.CELLS[text], float(xs[-1]), float(ys[-1])), x, y)
    assert_allclose(compute(text, x=x, y=y), expected, rtol=1e-14)


@pytest.mark.parametrize("name", naive.ACROSS)
@settings(max_examples=30)
@given(awkward_pairs())
def test_across_symbols(name, arrays):
    x = arrays[0]
    size = {"demean": row_largest(x), "zscore": 1.0}.get(name, 0.0)
    assert_close(compute(f"{name}(x)", x=x), naive.across(naive.ACROSS[name], x), size)


@settings(max_examples=30)
@given(awkward_pairs(), st.sampled_from([0, 0.1, 0.5]))
def test_winsorize_neutralize_and_residual(arrays, share):
    x, y = arrays
    size, groups = row_largest(x), np.round(y)

    def clipped(value, row):
        return min(max(value, naive.quantile(row, share)), naive.quantile(row, 1 - share))

    assert_close(compute(f"winsorize(x, {share})", x=x), naive.across(clipped, x), size)
    for by in (groups, y):
        assert_close(compute("neutralize(x, g)", x=x, g=by), naive.neutralize(x, by), size)
    assert_close(compute("residual(x, y)", x=x, y=y), naive.residual_across(x, y), size)
    assert_close(compute("cs_mean(x) + 0 * x", x=x), naive.across(lambda _, row: naive.mean(row), x), size)
    assert_close(compute("cs_std(x) + 0 * x", x=x), naive.across(lambda _, row: naive.deviation(row), x))


@pytest.mark.parametrize("width", [2, 255, 256, 257, 20_000])
def test_rank_tells_apart_neighbouring_floats(width):
    rng = np.random.default_rng(0)
    x = rng.choice([1.0, -1.0, 5e-324, 1e308], (3, width)) * (1 + rng.integers(0, 300, (3, width)) * 2.0**-52)
    assert_array_equal(compute("rank(x)", x=x), pd.DataFrame(x).rank(axis=1, pct=True))


def test_a_deviation_forgets_an_outlier():
    for values in ([3e12, 4, 6, 8, 8, 8], [4, 6, 8, 8, 8]):
        last = compute("ts_std(x, 3)", x=values)[-3:, 0]
        assert last[:2] == pytest.approx([2, 1.154701], abs=1e-6)
        assert last[2] == 0


def test_correlation_at_the_edges():
    assert np.isnan(compute("ts_corr(x, y, 3)", x=[0.1, 0.1, 0.1], y=[1, 3, 2])).all()
    assert compute("ts_corr(x, y, 3)", x=1e9 + np.array([1, 2, 3]), y=[1, 3, 2])[-1, 0] == pytest.approx(0.5, abs=1e-15)


def test_rounding_breaks_no_tie():
    assert not compute("ts_mean(x, 3) != ts_mean(x, 49) or decay_linear(x, 7) != x", x=[0.1] * 99)[49:].any()
    x, y = np.random.default_rng(0).standard_normal((2, 200, 9))
    assert set(compute("ts_corr(x, y, 2)", x=x, y=y)[1:].ravel()) == {-1, 1}
    assert set(compute("ts_mean(x > 0, 7)", x=x)[6:].ravel()) <= {k / 7 for k in range(8)}


def example(operator):
    series = iter(["x", "y", "close"])
    constants = {"window": "7", "lag": "2", "min_periods": "3", "share": "0.3", "symbol": "'S3'"}
    return f"{operator.name}({', '.join(constants.get(each.kind) or next(series) for each in operator.parameters)})"


def gappy_panel(bars, symbols):
    rng = np.random.default_rng(1)
    values = np.where(rng.random((6, bars, symbols)) < 0.05, np.nan, rng.lognormal(size=(6, bars, symbols)))
    values[1] = np.round(values[1])
    return panel_of(**dict(zip(["x", "y", "close", "high", "low", "volume"], values, strict=True)))


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_a_value_never_depends_on_later_rows_or_other_columns(operator):
    formula, panel = qg.Formula(example(operator)), gappy_panel(45, 19)
    whole = formula(panel)
    assert whole.notna().any(axis=None)
    for bars in (1, 6, 7, 8, 30):
        assert_array_equal(formula(panel.until(panel.dates[bars - 1])), whole[:bars])
    if operator.axis != "symbols":
        for symbols in (["S18"], ["S3", "S9"]):
            assert_array_equal(formula(panel.select(symbols)), whole[symbols])


def test_threads_change_no_bit(monkeypatch):
    panel = gappy_panel(90, 43)
    monkeypatch.setattr("quantgen.alpha.formula.engine._CELLS_PER_THREAD", 100)
    for operator in OPERATORS.values():
        results = []
        for threads in "13":
            monkeypatch.setenv("QUANTGEN_THREADS", threads)
            results.append(qg.Formula(example(operator))(panel))
        assert_array_equal(*results, err_msg=operator.name)


@given(awkward_pairs(), st.integers(1, 9))
def test_the_quicker_means_are_the_same_to_the_bit(arrays, length):
    x, text = np.hstack(arrays), f"ts_mean(x, {length})"
    general = compute(f"ts_mean(x, {length}, min_periods=1) + 0 * ts_max(x, {length})", x=x)
    assert_array_equal(compute(text, x=x), general)
    assert_array_equal(compute(text, x=x[:, :1]), general[:, :1])
