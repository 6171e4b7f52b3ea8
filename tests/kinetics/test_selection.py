import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from smtrace.kinetics.selection import JumpCounts, compute_variation_p_value, find_populations


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with threadpool_limits(1, "blas"):  # as in `fit`
        yield


def simulate_counts(seed, spread, factors=None, molecule_count=40):
    """Return simulated counts of two conditions, with about 12 jumps each way per molecule."""
    rng, condition = np.random.default_rng(seed), np.arange(molecule_count) % 2
    exposure = rng.uniform(100, 400, (molecule_count, 2))
    rates = 0.03 * (1 + condition[:, None]) * rng.lognormal(0, spread, exposure.shape)
    jumps = rng.poisson(rates * exposure * (1 if factors is None else factors))
    return JumpCounts(np.array([(0, 1), (1, 0)]), jumps.astype(float), exposure, condition)


def test_the_variation_test_is_calibrated_and_powerful():
    null, varied = (
        [compute_variation_p_value(simulate_counts(seed, spread)) for seed in range(40)]
        for spread in (0, 0.3)
    )
    assert np.count_nonzero(np.less(null, 0.05)) <= 6
    assert np.count_nonzero(np.less(varied, 0.01)) >= 36


@pytest.mark.parametrize("seed", range(4))
def test_continuous_variation_is_one_population(seed):
    assert not find_populations(simulate_counts(seed, 0.5)).any()


@pytest.mark.parametrize(("factor", "count"), [((0, 0), 8), ((0, 0), 26), ((5, 5), 12), ((4, 0.25), 12)])
def test_static_and_distinct_populations_are_found(factor, count):
    is_minor = np.arange(40) < count
    population = find_populations(simulate_counts(0, 0.15, np.where(is_minor[:, None], factor, 1)))
    assert np.count_nonzero(population != is_minor) <= 1
