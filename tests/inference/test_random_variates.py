"""The hand-written random draws against their distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from smtrace.inference.keys import draw_uniform, fold_in, split_key
from smtrace.inference.random_variates import draw_log_gamma
from smtrace.inference.transitions import draw_tables

pytestmark = pytest.mark.usefixtures("x64")
KEY, COUNT = np.uint64(12345), 20_000


def test_the_generator_is_splitmix64():
    """The first output for seed 0, worked through the published recurrence with Python integers."""
    bits = 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> shift)) * factor % 2**64
    assert int(fold_in(jnp.uint64(0), 0)) == bits


def test_split_keys_give_independent_uniforms():
    keys = [grandchild for child in split_key(jnp.asarray(KEY), 3) for grandchild in split_key(child, 3)]
    uniforms = np.array([draw_uniform(key, (COUNT,), np.float32) for key in keys])
    assert uniforms.min() > 0
    assert uniforms.max() < 1
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(uniforms) - np.eye(9)).max() < 4.2 / np.sqrt(COUNT)


@pytest.mark.parametrize("shape", [1e-6, 1e-3, 0.3, 1, 7, 1e7])
def test_log_gamma_is_exact_for_any_shape(shape):
    drawn = jax.jit(draw_log_gamma)(KEY, jnp.full(COUNT, shape, float))
    assert stats.kstest(np.asarray(drawn), stats.loggamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("base", "kappa", "count"), [(0.01, 0, 5), (2, 0, 100_000), (3, 40, 700), (50, 0, 20)]
)
def test_tables_have_the_moments_of_their_coin_flips(base, kappa, count):
    def draw_samples(number):
        return draw_tables(
            fold_in(KEY, number), jnp.full((2, 1), base, float), kappa, jnp.full((2, 1), count, float)
        )[0, 0]

    tables, probability = (
        np.asarray(jax.vmap(draw_samples)(jnp.arange(COUNT))),
        base / (base + kappa + np.arange(count)),
    )
    squares = (tables - probability.sum()) ** 2
    assert abs(tables.mean() - probability.sum()) < 4 * tables.std() / np.sqrt(COUNT)
    assert abs(squares.mean() - probability @ (1 - probability)) < 4 * squares.std() / np.sqrt(COUNT)
