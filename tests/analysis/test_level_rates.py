"""Rates between levels, when states share one."""

import numpy as np
import pytest
from scipy.linalg import expm, null_space

import smtrace as smt
from smtrace.results.generator import compute_generator
from tests.simulated.ground_truth import DT, build_truth
from tests.simulated.paths import draw_white_noise

GENERATOR = np.array([[-0.9, 0.3, 0.6], [0.2, -0.2, 0.0], [0.7, 0.0, -0.7]])  # per frame; levels 0, 0, 1


@pytest.mark.parametrize("mixing", [0.0, -0.05, 0.05])
def test_equivalent_chains_have_the_same_rates_between_levels(mixing):
    """A similarity transform within a level leaves the likelihood as it is, but may make rates negative."""
    transform = np.array([[1 - mixing, mixing, 0], [mixing, 1 - mixing, 0], [0, 0, 1]])
    transition = np.linalg.solve(transform, expm(GENERATOR) @ transform)
    assert transition.min() > 0
    stationary = np.abs(null_space(transition.T - np.eye(3))[:, 0])
    path = np.repeat(np.arange(3), np.round(10_000 * stationary).astype(int))
    idata = build_truth(draw_white_noise(len(path)), path, [0, 0, 1], 1.0, transition, level_index=[0, 0, 1])
    idata["posterior"]["rate"].values = np.tile(compute_generator(transition) / DT, (2, 10, 1, 1))
    expected = [0.6 * 0.4, 0.7]  # state 0 holds 0.4 of its level's time
    np.testing.assert_allclose(smt.rates(idata, between="levels")["rate"] * DT, expected, rtol=1e-3)
