import numpy as np
import pytest

import smtrace as smt
from smtrace.masks import find_masks

BACKGROUND, PHOTONS, FRAME_COUNT = 12, 22, 6000


def simulate_counts(seed, *, blink_count=0, gamma=1.0, brightness_sd=0.0):
    """Return trimmed photon traces whose background is half of the total, and which frames are dark."""
    rng, traces, is_dark = np.random.default_rng(seed), [], np.zeros((4, FRAME_COUNT), bool)
    for dark in is_dark:
        efficiency = 0.05 + 0.85 * (np.cumsum(rng.random(FRAME_COUNT) < 1 / 30) % 2)
        for start in rng.integers(100, FRAME_COUNT - 200, blink_count):
            dark[start : start + rng.integers(25, 60)] = True
        gain = np.exp(brightness_sd * rng.normal(size=FRAME_COUNT // 40)).repeat(40)
        emitted = PHOTONS * ~dark * np.array([1 - efficiency, gamma * efficiency])
        traces.append(rng.poisson(gain * (emitted + BACKGROUND)).T)
    return smt.as_traces(traces).assign_coords(channel=["donor", "acceptor"]), is_dark.ravel()


@pytest.mark.parametrize("seed", range(3))
def test_blinks_to_a_high_background_are_masked(seed):
    traces, is_dark = simulate_counts(seed, blink_count=2)
    is_masked = find_masks(traces).to_numpy() != 0
    assert is_masked[is_dark].mean() > 0.95
    assert is_masked[~is_dark].mean() < 0.003


@pytest.mark.parametrize("options", [{}, {"gamma": 0.4}, {"brightness_sd": 0.2}])
def test_a_dim_state_or_a_varying_brightness_is_not_masked(options):
    assert (find_masks(simulate_counts(0, **options)[0]) != 0).mean() < 0.003
