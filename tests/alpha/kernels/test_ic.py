import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from quantgen.alpha.kernels import ic
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.labels import label_array
from quantgen.core.jit import readonly
from tests.alpha.samples import awkward_pairs, panel_of
from tests.naive import information as naive


@given(awkward_pairs())
def test_correlations(arrays):
    x, y = map(readonly, arrays)
    assert_allclose(ic.pearson(x, y), list(map(naive.pearson, x, y)), atol=1e-12)
    assert_allclose(ic.over_time(x, y)[0], list(map(naive.pearson, x.T, y.T)), atol=1e-12)
    assert_allclose(ic.spearman(doubled_ranks(x), doubled_ranks(y)), list(map(naive.spearman, x, y)), atol=1e-14)


@given(awkward_pairs(offsets=[0.0]), st.integers(2, 6))
def test_quantile_returns(arrays, quantiles):
    scores, labels = readonly(arrays[0]), readonly(np.where(arrays[1] == 3e12, 30.0, arrays[1]))
    expected = [naive.quantile_returns(x, y, quantiles) for x, y in zip(scores, labels, strict=True)]
    assert_allclose(ic.quantile_returns(doubled_ranks(scores), labels, quantiles), expected, atol=1e-12)


@given(awkward_pairs())
def test_turnover(arrays):
    scores = readonly(arrays[0])
    assert_allclose(ic.rank_turnover(doubled_ranks(scores)), naive.turnover(scores), atol=1e-14)


@given(awkward_pairs(offsets=[0.0]))
def test_timing(arrays):
    x, y = arrays
    assert_allclose(ic.over_time(readonly(x), readonly(y))[1], naive.timing(x, y), atol=1e-11)


@given(awkward_pairs(), st.integers(1, 20))
def test_labels(arrays, horizon):
    close, open_ = arrays
    panel = panel_of(close, open=open_)
    for fill, prices, lag in [(None, open_, 1), ("next_close", close, 1), ("same_close", close, 0)]:
        assert_array_equal(label_array(panel, horizon=horizon, fill=fill), naive.labels(prices, lag, horizon))


def test_measures_hold_across_many_dates_and_symbols():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 53, 27))
    x[:, 20:], x[::3] = x[:, 20:] + 1e9, x[::3].round()
    x[:35, 3], x[:, 4], x[:, 5], y[:17, 9], y[40:, 11] = np.nan, np.inf, 1.5, -np.inf, np.nan
    x[rng.random(x.shape) < 0.2] = y[rng.random(x.shape) < 0.2] = np.nan
    x, y = readonly(x), readonly(y)
    assert_allclose(ic.over_time(x, y)[0], list(map(naive.pearson, x.T, y.T)), atol=1e-12)
    assert_allclose(ic.over_time(x, y)[1], naive.timing(x, y), atol=1e-6)
    for quantiles in (2, 5, 100):
        expected = [naive.quantile_returns(*pair, quantiles) for pair in zip(x, y, strict=True)]
        assert_allclose(ic.quantile_returns(doubled_ranks(x), y, quantiles), expected, atol=1e-12)
