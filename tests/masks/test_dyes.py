from dataclasses import replace

import numpy as np
import pytest

from smtrace.io.traces import split_traces
from smtrace.masks import MASK_REASONS, find_masks, mask_table
from tests.masks.simulated import Experiment, build_fret_traces, compute_error_fractions, simulate_segments

BLEACHING = Experiment(donor_life=400, acceptor_life=400)
LOW = (0.1, 0.5, 0.9)


@pytest.mark.parametrize(
    "case",
    [
        BLEACHING,
        replace(BLEACHING, snr=4),
        replace(BLEACHING, leakage=0.1),
        replace(BLEACHING, background=(1.2, 0.9)),
        replace(BLEACHING, efficiencies=LOW),
        replace(BLEACHING, photons=20, background=(0.05, 0.05)),
        Experiment(donor_blinks=0.005, snr=12),
        Experiment(acceptor_blinks=0.005, snr=20),
    ],
)
def test_dark_frames_are_masked_and_emitting_ones_kept(case):
    traces, dark = case.simulate_traces(0)
    missed, cut = compute_error_fractions(find_masks(traces), dark)
    assert missed < 0.03
    assert cut < 0.015


@pytest.mark.parametrize(
    "case",
    [
        Experiment(LOW),
        Experiment(LOW, snr=3),
        Experiment(LOW, dwell=600),
        Experiment(LOW, dwell=np.inf),
        Experiment(LOW, gamma=0.4),
        Experiment(LOW, photons=4, dwell=200),
        Experiment((0.0, 0.5)),
        Experiment((0.0,)),
    ],
)
def test_real_states_are_kept(case):
    assert np.mean(find_masks(case.simulate_traces(2)[0]) > 0) < 0.002


def test_a_low_state_is_kept_up_to_donor_bleaching():
    traces, dark = Experiment(LOW, donor_life=300).simulate_traces(3)
    mask = find_masks(traces)
    assert MASK_REASONS.index("acceptor bleached") not in mask
    assert max(compute_error_fractions(mask, dark)) < 0.005


@pytest.mark.parametrize("noise", [0, 0.03])
def test_segments_get_their_reasons_and_one_frame_of_margin(noise):
    emitting, donor_only, dark = (0.4, 0.6), (1, 0), (0, 0)
    segments = [
        (100, *emitting),
        (1, *dark),
        (99, *emitting),
        (3, *donor_only),
        (97, *emitting),
        (100, *donor_only),
    ]
    table = mask_table(build_fret_traces({"a": simulate_segments(*segments, (100, *dark), noise=noise)}))
    assert table[["trace", "reason", "start", "stop"]].to_numpy().tolist() == [
        ["a", "blink", 99, 102],
        ["a", "blink", 199, 204],
        ["a", "acceptor bleached", 299, 399],
        ["a", "donor bleached", 399, 500],
    ]


@pytest.mark.parametrize("background", [0, 1.5])
def test_a_trace_that_is_dark_throughout_is_masked_whole(background):
    signals = split_traces(replace(BLEACHING, background=(background,) * 2).simulate_traces(4)[0])
    dark = 1000 * simulate_segments((300, background, background), noise=0.06)
    assert (
        find_masks(build_fret_traces([*signals, dark]))[-300:] == MASK_REASONS.index("donor bleached")
    ).all()


def test_a_single_trace_that_bleaches_at_once_is_masked():
    mask = find_masks(build_fret_traces([simulate_segments((6, 0.4, 0.6), (300, 0, 0))]))
    assert np.flatnonzero(mask == 0).tolist() == [0, 1, 2, 3, 4]


def test_a_rare_low_state_is_not_classified_as_blinks():
    signal = simulate_segments(*[(300, 0.4, 0.6), (8, 0.9, 0.1)] * 20, noise=0.03)
    assert not find_masks(build_fret_traces([signal])).any()


def test_changes_of_brightness_are_kept():
    dimmed = simulate_segments((300, 0.4, 0.6), (40, 0.16, 0.24), (200, 0.4, 0.6), (300, 0.2, 0.3))
    fading = simulate_segments((800, 0.4, 0.6)) * np.linspace(1, 0.35, 800)[:, None]
    assert not find_masks(build_fret_traces([dimmed])).any()
    assert not find_masks(build_fret_traces([fading])).any()


def test_missing_frames_and_spikes_change_little():
    traces, dark = BLEACHING.simulate_traces(5)
    rng = np.random.default_rng(5)
    traces["signal"].data[rng.random(traces["signal"].shape) < 0.03] = np.nan
    traces["signal"].data[::1111, 0] = 1e5
    assert max(compute_error_fractions(find_masks(traces), dark)) < 0.02


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_units_do_not_matter(scale):
    traces, _ = replace(BLEACHING, donor_blinks=0.003, background=(1, 1)).simulate_traces(6)
    assert find_masks(traces).equals(find_masks(traces.assign(signal=traces["signal"] * scale)))


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_unnamed_channels_are_masked_when_anticorrelated(order):
    traces, dark = BLEACHING.simulate_traces(7)
    assert (
        max(compute_error_fractions(find_masks([signal[:, order] for signal in split_traces(traces)]), dark))
        < 0.01
    )


def test_other_signals_are_never_masked_for_bleaching():
    staircase = simulate_segments((200, 3, 3), (200, 2, 2), (200, 1, 1), (200, 0, 0))
    pairs = simulate_segments(*[(50, 0, 2), (50, 1, 1), (50, 1, 0)] * 4, (300, 1, 0))
    bleaching = BLEACHING.simulate_traces(8)[0]
    for data in (staircase, staircase[:, 0], pairs, bleaching.assign_coords(channel=["x", "y"])):
        assert not find_masks(data).any()


@pytest.mark.parametrize("frames", [1, 2, 9, 50])
def test_short_and_constant_traces_are_kept(frames):
    for signal in (np.ones((frames, 2)), np.zeros((frames, 2)), simulate_segments((frames, 0.5, 0.5))):
        assert not find_masks(build_fret_traces([signal, signal[:1]])).any()
