"""Seeded property tests of state alignment and of rates from transition matrices."""

import numpy as np
import pytest
from scipy.linalg import expm

from smtrace.results.alignment import Slots, match_slots, merge_slots
from smtrace.results.generator import compute_generator


@pytest.mark.parametrize("seed", range(20))
def test_shuffled_slots_are_put_back(seed):
    rng = np.random.default_rng(seed)
    count, draws = rng.integers(1, 6), 30
    level = np.append(5.0 * np.arange(count), rng.normal(0, 10, 2))[:, None] + rng.normal(
        0, 0.1, (draws, count + 2, 1)
    )
    rows = rng.dirichlet(np.ones(count + 2), count + 2)
    occupancy = np.append(rng.integers(20, 500, count), [0, 0]).astype(float)
    order = np.array([np.arange(count + 2), *(rng.permutation(count + 2) for _ in range(draws - 1))])
    shuffled = np.take_along_axis(level, order[..., None], axis=1)
    slots = Slots(
        shuffled,
        np.ones_like(level),
        rows[order[:, :, None], order[:, None]],
        rows[0][order],
        occupancy[order],
    )
    states = merge_slots(slots, *match_slots(slots, 0, np.arange(count)))
    np.testing.assert_allclose(states.level, level[:, :count], atol=1e-9)
    kept = rows[:count, :count]
    np.testing.assert_allclose(states.rows - kept / kept.sum(axis=1, keepdims=True), 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_rates_are_recovered_without_detailed_balance(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 7)
    rates = rng.uniform(0, 0.4, (size, size)) * (rng.random((size, size)) < 0.5) * (1 - np.eye(size))
    rates -= np.diag(rates.sum(axis=1))
    np.testing.assert_allclose(compute_generator(expm(rates)), rates, atol=1e-5)


@pytest.mark.parametrize(
    "links", [np.roll(np.eye(4), 1, axis=1), np.eye(4, k=1)], ids=["one-way cycle", "absorbing staircase"]
)
def test_one_way_schemes_have_no_reverse_rates(links):
    rates = 0.3 * (links - np.diag(links.sum(axis=1)))
    np.testing.assert_allclose(compute_generator(expm(rates)), rates, atol=1e-3)


@pytest.mark.parametrize("concentration", [0.01, 1, 100])
def test_any_transition_matrix_gives_real_rates_that_are_not_negative(concentration):
    rates = compute_generator(np.random.default_rng(0).dirichlet(np.full(4, concentration), (500, 4)))
    assert rates.dtype == float
    assert (rates[:, ~np.eye(4, dtype=bool)] >= 0).all()
    np.testing.assert_allclose(rates.sum(axis=-1), 0, atol=1e-9)
