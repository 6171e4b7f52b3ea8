"""The parts of the search, on small cases that need no sweep."""

import numpy as np
import pytest

import smtrace as smt
from smtrace.inference.packing import Padding
from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import build_candidate
from smtrace.inference.search.drift_tracking import track_offset, track_steps
from smtrace.inference.search.dwells import segment_signal
from smtrace.inference.search.greedy_search import build_initial_model
from smtrace.inference.search.pruning import compute_merge_losses, merge_states
from smtrace.models.unmasked_data import select_unmasked
from studies.experiments import simulate_experiment

DATA = simulate_experiment(0, level=(0, 1), noise=0.15, lengths=(3000,))
SIGNAL, LEVEL, SD = DATA.traces[0][:, 0], np.array([0.0, 1.0]), np.full(2, 0.15)


@pytest.fixture(scope="module")
def candidate():
    problem = Problem(select_unmasked(smt.as_traces(SIGNAL)), smt.ICON(poisson=False))
    level, frames = np.array([[0], [0.5], [8.0]]), np.array([900.0, 100, 2000])
    return build_candidate(problem, build_initial_model(problem), level, np.ones(1), frames, 30)


def test_segments_start_at_the_steps():
    values = np.repeat([0, 5, 1.0], [40, 25, 60])[:, None] + np.random.default_rng(0).normal(0, 0.5, (125, 1))
    assert segment_signal(values, 12).tolist() == [0, 40, 65]


def test_the_track_follows_drift_of_several_level_spacings():
    drift = 3 * np.sin(np.linspace(0, 4, len(SIGNAL)))
    track = track_offset(SIGNAL + drift, LEVEL, SD, np.ones(2), windows=100, curvature=0.1)
    assert np.quantile(np.abs(track - drift), 0.95) < 0.15


@pytest.mark.parametrize("size", [0, 0.45, -2.3])
def test_a_baseline_jump_is_located(size):
    _, frames = track_steps(SIGNAL + size * (np.arange(3000) >= 1234), LEVEL, SD, 0.0, jump_cost=14)
    np.testing.assert_allclose(frames, [1234] * bool(size), atol=2)


def test_merging_pools_the_nearest_states_and_keeps_the_counts(candidate):
    losses, partners = compute_merge_losses(candidate)
    assert partners[1] == 0
    merged = merge_states(candidate, 1, 0)
    np.testing.assert_allclose(merged.level[:, 0], [0.05, 8])
    np.testing.assert_allclose(merged.variance[:, 0], [1 + 0.09 * 0.25, 1])
    assert merged.counts.sum() == pytest.approx(candidate.counts.sum())
    assert losses[1] < losses[0]


def test_a_tied_copy_shares_its_level_and_an_untied_one_does_not(candidate):
    assert candidate.select_states([0, 2, 0], tie_copies=True).model.level_index == (0, 1, 0)
    assert candidate.select_states([0, 2, 0]).model.level_index is None


def test_switching_a_noise_term_keeps_each_states_mean_and_variance(candidate):
    switched = candidate.replace_term(
        "correlated", True, {"noise_order": 2}, correlation=[0.6], partial_correlation=[[-0.3]]
    )
    switched = switched.replace_term(
        "tails", True, tail_log_weight=np.log([0.7, 0.2, 0.1]), tail_shift=[[0.3], [-0.1]]
    )
    np.testing.assert_allclose(
        (switched.level, switched.variance), (candidate.level, candidate.variance), atol=1e-9
    )


def test_cropping_inverts_padding(candidate):
    sizes = candidate.problem.get_sizes(candidate.model)
    padding = Padding(sizes, sizes._replace(slot=6, trace=4, weight=32, jump=4, order=8))
    for actual, expected in zip(
        padding.crop_parameters(padding.pad_parameters(candidate.parameters)),
        candidate.parameters,
        strict=True,
    ):
        np.testing.assert_array_equal(actual, expected)
