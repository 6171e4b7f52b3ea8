import jax
import numpy as np
import pytest
from scipy.special import gammaln

from smtrace.models.arrays import compute_exponential, compute_log_gamma
from smtrace.runtime import double_precision


def test_the_exponential_has_single_precision():
    x = np.linspace(-86, 80, 100_001, dtype=np.float32)
    relative_error = jax.jit(compute_exponential)(x) / np.exp(x.astype(float)) - 1
    assert (np.abs(relative_error) < 5e-7 + 1.2e-7 * np.abs(x)).all()


def test_the_exponential_underflows_to_zero_and_keeps_nan():
    actual = jax.jit(compute_exponential)(np.array([-np.inf, -1e30, -100, np.nan], np.float32))
    np.testing.assert_array_equal(actual, [0, 0, 0, np.nan])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-6), (np.float64, 2e-11)])
def test_log_gamma_matches_scipy(dtype, tolerance):
    x = np.concatenate([np.geomspace(1e-30, 1e12, 2000), np.linspace(0.5, 12, 1000)]).astype(dtype)
    with double_precision():
        actual = np.asarray(jax.jit(compute_log_gamma)(x))
    np.testing.assert_allclose(actual, gammaln(x.astype(float)), rtol=tolerance, atol=tolerance)
