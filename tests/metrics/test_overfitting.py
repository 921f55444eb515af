import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import quantgen as qg
from quantgen import metrics
from quantgen.metrics.overfitting import Track
from tests.naive import overfitting as naive

PUBLISHED = {"periods": 1250, "periods_per_year": 250, "variance": 0.5}


@pytest.mark.parametrize(
    ("trials", "skewness", "kurtosis", "expected"), [(100, -3, 10, 0.9004), (46, -3, 10, 0.9505), (88, 0, 3, 0.9505)]
)
def test_published_deflated_sharpe_ratios(trials, skewness, kurtosis, expected):
    found = metrics.deflated_sharpe(2.5, trials=trials, skewness=skewness, kurtosis=kurtosis, **PUBLISHED)
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("periods", "skewness", "kurtosis", "expected"),
    [(24, 0, 3, 0.982), (24, -2.448, 10.164, 0.913), (36, -2.448, 10.164, 0.953)],
)
def test_published_probabilistic_sharpe_ratios(periods, skewness, kurtosis, expected):
    shape = {"periods_per_year": 12, "skewness": skewness, "kurtosis": kurtosis}
    assert metrics.probabilistic_sharpe(0.458 * 12**0.5, periods=periods, **shape) == pytest.approx(expected, abs=1e-3)


def test_published_track_record():
    shape = {"periods_per_year": 12, "skewness": -0.72, "kurtosis": 5.78, "threshold": 1}
    months = metrics.minimum_track_record(2, **shape)
    assert months == pytest.approx(59.895, abs=1e-3)
    assert metrics.probabilistic_sharpe(2, periods=months, **shape) == pytest.approx(0.95)
    assert metrics.minimum_track_record(0.9, **shape) == math.inf


def test_deflation_grows_with_the_trials_and_spares_a_single_one():
    found = [metrics.deflated_sharpe(1.5, trials=trials, **PUBLISHED) for trials in (1, 2, 3, 10, 100, 10**6)]
    assert (np.diff(found) < 0).all()
    assert found[0] == metrics.probabilistic_sharpe(1.5, periods=1250, periods_per_year=250)


@given(st.integers(0, 10**6), st.integers(8, 200))
def test_a_track_has_the_moments_of_the_known_values(seed, periods):
    series = np.random.default_rng(seed).lognormal(size=periods) - 1
    series[1::3] = np.nan
    known, track = series[~np.isnan(series)], Track.of(series, periods + 20)
    shape = [stats.skew(known), stats.kurtosis(known, fisher=False)]
    assert list(track[:5]) == pytest.approx([len(known), known.mean(), known.mean() / known.std(ddof=1), *shape])
    assert track.blocks.sum(axis=0) == pytest.approx([len(known), known.sum(), known @ known])


@settings(max_examples=30)
@given(
    st.integers(0, 10**6), st.sampled_from([2, 4, 6, 8]), st.integers(2, 19) | st.integers(60, 200), st.integers(40, 90)
)
def test_pbo_is_that_of_the_full_returns(seed, blocks, trials, periods):
    rng = np.random.default_rng(seed)
    returns = rng.normal(rng.normal(0, 0.002, trials), 0.01, (periods, trials))
    returns[:, rng.integers(trials)] = returns[:, 0]
    returns[: periods * 2 // 3, rng.integers(trials)] = 0.0
    returns[rng.random(returns.shape) < 0.05 * (seed % 2)] = np.nan
    expected = naive.overfitting_probability(returns, blocks)
    assert metrics.overfitting_probability(returns, blocks=blocks) == pytest.approx(expected)


def test_rounding_breaks_no_tie_in_pbo():
    rng = np.random.default_rng(0)
    returns = np.repeat(rng.normal(0, 0.01, (160, 1)), 5, axis=1)
    returns[:40] = rng.normal(0, 0.01, (40, 5))  # the trials hold the same position on all later dates
    rounded = returns * (1 + 1e-15 * rng.normal(size=returns.shape))
    expected = naive.overfitting_probability(returns, 8)
    assert metrics.overfitting_probability(rounded, blocks=8) == pytest.approx(expected)


def test_pbo_is_a_half_on_noise_and_zero_under_a_dominant_trial():
    noise = np.random.default_rng(0).normal(0, 0.01, (200, 320, 20))
    assert np.mean([metrics.overfitting_probability(each) for each in noise]) == pytest.approx(0.5, abs=0.05)
    noise[0, :, 7] += 0.02
    assert metrics.overfitting_probability(noise[0]) == 0


@given(st.lists(st.floats(0, 1) | st.just(math.nan), min_size=1, max_size=30))
def test_q_values_are_scipys_with_nan_as_a_test_that_found_nothing(p_values):
    expected = stats.false_discovery_control(np.nan_to_num(p_values, nan=1.0))
    np.testing.assert_allclose(metrics.q_values(p_values), np.where(np.isnan(p_values), np.nan, expected), atol=1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.probabilistic_sharpe(1, periods=99, periods_per_year=12, kurtosis=0.2), "add 3"),
        (lambda: metrics.deflated_sharpe(1, trials=0, **PUBLISHED), "trials"),
        (lambda: metrics.overfitting_probability(np.zeros((99, 1))), "2 trials"),
        (lambda: metrics.overfitting_probability(np.zeros((99, 3)), blocks=5), "even"),
        (lambda: metrics.overfitting_probability(np.full((99, 3), np.inf)), "infinite"),
        (lambda: metrics.q_values([0.1, 1.2]), "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(qg.QuantgenError, match=message):
        call()
