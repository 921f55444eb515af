import numpy as np
import pytest

import quantgen as qg
from quantgen.metrics import domain_shift


def domain(seed, rows=6000, payoff=1.0, width=8):
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((rows, width))
    return features, payoff * features[:, 0] + rng.standard_normal(rows)


@pytest.mark.parametrize("other", [0, 1])
def test_like_domains_have_no_shift(other):
    shift = domain_shift(*domain(0), *domain(other))
    assert shift.diversity < 0.01
    assert shift.correlation < 0.02


def test_flipped_returns_raise_only_correlation_shift():
    (features, returns), (others, theirs) = domain(0), domain(1)
    same, flipped = (domain_shift(features, returns, others, sign * theirs) for sign in (1, -1))
    assert flipped.diversity == pytest.approx(same.diversity, abs=1e-12)
    assert flipped.correlation > 0.3
    assert flipped.correlation_p_value == 0.005


@pytest.mark.parametrize("change", [lambda x: x + 6, lambda x: x * 10])
def test_unfamiliar_features_raise_only_diversity_shift(change):
    others, theirs = domain(1)
    others[:, 5] = change(others[:, 5])
    shift = domain_shift(*domain(0), others, theirs)
    assert shift.diversity > 0.15
    assert shift.diversity_p_value == 0.005
    assert shift.correlation < 0.03


def test_slow_drift_within_domains_is_not_called_a_shift():
    def drifting(seed):
        features, returns = domain(seed, rows=1600, width=3)
        return features + np.repeat(np.random.default_rng([seed, 1]).normal(0, 2, (32, 3)), 50, axis=0), returns

    shifts = np.array([domain_shift(*drifting(2 * pair), *drifting(2 * pair + 1)) for pair in range(20)])
    assert (shifts[:, 2:] <= 0.05).mean() <= 0.15


def test_a_weak_reversed_payoff_is_found_in_a_large_sample_with_gaps():
    features, returns = domain(0, rows=150_000, payoff=0.05, width=4)
    features[::7, 1], features[:, 2], returns[::11] = np.nan, np.inf, np.nan
    before, other = features.copy(), domain(1, rows=120_000, payoff=-0.05, width=4)
    shift = domain_shift(features, returns, *other)
    assert shift.correlation_p_value <= 0.01
    assert shift == domain_shift(features, returns, *other)
    np.testing.assert_array_equal(features, before)


@pytest.mark.parametrize(
    ("other", "message"),
    [(domain(1, rows=100), "256 rows"), (domain(1, width=3), "8 and 3"), ((domain(1)[0], [0.0]), "one return a row")],
)
def test_unusable_domains_are_refused(other, message):
    with pytest.raises(qg.QuantgenError, match=message):
        domain_shift(*domain(0), *other)
