"""Substeps drawn from counts of routes, against their exact expectation."""

from itertools import pairwise, product

import jax
import numpy as np
import pytest

import smtrace as smt
from smtrace.inference.lanes import to_lanes
from smtrace.inference.substeps import count_transitions
from smtrace.models.context import build_structure
from smtrace.models.frames import Timeline
from smtrace.models.kinetics import SUBSTEPS, compute_kinetics
from tests.inference.small_models import compile_quickly, compute_z_limit

pytestmark = pytest.mark.usefixtures("x64")
STATES = 3


def get_route(states):
    """The state after; or, for an excursion, the number of states plus the first state visited."""
    away = [state for state in states if state != states[0]]
    return STATES + away[0] if away and states[-1] == states[0] else states[-1]


def test_substeps_of_many_frames_have_the_enumerated_mean():
    rng, model = np.random.default_rng(0), smt.HMM(STATES, blur=True)
    rows = rng.dirichlet(np.full(STATES, 3), STATES + 1)
    probability, first, second = (
        np.zeros((STATES, 2 * STATES)),
        *np.zeros((2, STATES, 2 * STATES, STATES, STATES)),
    )
    for states in product(range(STATES), repeat=SUBSTEPS + 1):
        counts, index = np.zeros((STATES, STATES)), (states[0], get_route(states))
        np.add.at(counts, tuple(zip(*pairwise(states), strict=True)), 1)
        weight = np.prod(rows[:-1] ** counts)
        probability[index] += weight
        first[index] += weight * counts
        second[index] += weight * counts**2
    routes = np.vstack([rng.integers(2000, 9000, probability.shape) * (probability > 0), [5, 0, 2, 0, 0, 0]])
    first, second = (moment / np.maximum(probability, 1e-300)[..., None, None] for moment in (first, second))
    mean, variance = (np.tensordot(routes[:-1], moment) for moment in (first, second - first**2))

    def draw_counts(rows, routes, lanes):
        kinetics = jax.vmap(lambda row: compute_kinetics(jax.numpy.log(row), build_structure(model)))(
            rows[None]
        )
        return count_transitions(np.uint64(1), routes[None], kinetics, lanes, blur=True)[0]

    lanes = to_lanes(Timeline([5], lead_in=True).build_frames(np.zeros((5, 1)), np.zeros((5, 1), bool)))
    drawn = np.asarray(compile_quickly(draw_counts)(rows, routes.astype(float), lanes))
    assert drawn[-1].tolist() == [5, 0, 2]
    assert drawn[:-1].sum() == SUBSTEPS * routes[:-1].sum()
    assert np.abs((drawn[:-1] - mean) / np.sqrt(variance)).max() < compute_z_limit(STATES**2)
