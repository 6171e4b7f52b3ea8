"""Low or dark levels that are states, and dark levels that look like states."""

import numpy as np
import pytest

from smtrace import as_traces
from smtrace.io.mask_codes import ACCEPTOR_BLEACHED, BLINK, KEPT, OTHER_LASER, PADDING
from smtrace.masks import find_masks
from smtrace.masks.declared import DeclaredCorrections
from tests.masks.simulated import Experiment, build_fret_traces, simulate_exchange, simulate_segments


def simulate_one_way_steps(efficiency, count=10):
    lengths = np.linspace(100, 400, count).astype(int)
    return build_fret_traces(
        [simulate_segments((n, 0.3, 0.7), (500 - n, 1 - efficiency, efficiency), seed=n) for n in lengths]
    )


def test_a_one_way_step_above_typical_leakage_is_a_state():
    assert not find_masks(simulate_one_way_steps(0.15)).any()


def test_a_one_way_step_to_zero_is_acceptor_bleaching():
    assert np.mean(find_masks(simulate_one_way_steps(0.0)) == ACCEPTOR_BLEACHED) == pytest.approx(
        0.5, abs=0.01
    )


@pytest.mark.parametrize(("efficiency", "leakage", "expected"), [(0.15, 0.176, 0.5), (0.1, 0, 0)])
def test_declared_leakage_decides(efficiency, leakage, expected):
    traces = simulate_one_way_steps(efficiency)
    traces = DeclaredCorrections(leakage=(leakage, 0)).assign_to(traces)
    assert np.mean(find_masks(traces) > 0) == pytest.approx(expected, abs=0.01)


def test_direct_excitation_distinguishes_a_state_from_a_bleached_acceptor():
    traces = simulate_one_way_steps(0.0)
    is_bleached = ((traces["trace"] < 5) & (traces["signal"][:, 0] > 0.65)).to_numpy()
    traces["direct_excitation"] = "frame", np.random.default_rng(0).normal(1.0 - is_bleached, 0.05)
    assert np.mean((find_masks(traces) > 0) != is_bleached) < 0.003


@pytest.mark.parametrize("leakage", [0, 0.06, 0.1])
def test_the_bleached_acceptor_of_a_single_trace_is_masked(leakage):
    signal = np.vstack([simulate_exchange(600)[0], simulate_segments((400, 1 - leakage, leakage))])
    mask = find_masks(build_fret_traces([signal])).to_numpy()
    assert not mask[:598].any()
    assert (mask[600:] == ACCEPTOR_BLEACHED).all()


def test_a_donor_that_binds_and_leaves_is_kept():
    signals = [simulate_exchange(1000, levels=[(0, 0), (0.4, 0.6)], seed=seed)[0] for seed in range(8)]
    assert np.mean(find_masks(build_fret_traces(signals)) > 0) < 0.01


def test_blinks_shorter_than_a_frame_or_two_are_masked():
    traces, dark = Experiment(donor_blinks=0.01, blink_length=0.7, snr=10).simulate_traces(1)
    mask = find_masks(traces).to_numpy()
    assert np.mean(mask[dark >= 0.5] == BLINK) > 0.9
    assert np.mean(mask[dark == 0] != KEPT) < 0.03


@pytest.mark.parametrize("fill_value", [0.0, -1.0])
@pytest.mark.parametrize("channel_count", [1, 2])
def test_padding_is_masked(fill_value, channel_count):
    signals = np.stack([5 + simulate_exchange(400, seed=seed)[0][:, :channel_count] for seed in range(4)])
    is_padded = np.arange(400) >= np.array([[400], [150], [300], [390]])
    signals[is_padded] = fill_value
    assert ((find_masks(list(signals)) == PADDING) == is_padded.ravel()).all()


def test_zero_counts_and_noise_free_levels_are_not_padding():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat([0.05, 6, 0.05, 6, 0.05], 200))
    for signal in (counts, np.repeat([0.0, 1, 0, 1, 0], 200)):
        assert not find_masks(as_traces(signal)).any()


def test_frames_after_a_laser_change_are_masked():
    traces = build_fret_traces([np.vstack([simulate_exchange(300)[0], simulate_segments((100, 0, 1.2))])] * 2)
    mask = find_masks(traces, laser_change=300).to_numpy().reshape(2, -1)
    assert not mask[:, :300].any()
    assert (mask[:, 300:] == OTHER_LASER).all()
    with pytest.raises(ValueError, match="laser_change must be a frame from 1 to 399"):
        find_masks(traces, laser_change=400)
