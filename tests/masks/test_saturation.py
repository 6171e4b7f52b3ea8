import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from smtrace.masks import MASK_REASONS, find_masks

FRAMES = 4000
STATE = np.arange(FRAMES) // 50 % 2


@pytest.mark.parametrize("rail", [-3.0, 4.0])
@pytest.mark.parametrize("step", [1e-9, 0.05])
def test_a_segment_on_a_rail_is_masked(rail, step):
    signal = step * np.round(np.random.default_rng(0).normal(STATE, 0.2) / step)
    signal[700:730], signal[5] = rail, np.nan
    expected = MASK_REASONS.index("saturated") * (signal == rail)
    np.testing.assert_array_equal(find_masks(signal), expected)


def test_each_trace_and_channel_has_its_own_rail():
    signals = np.random.default_rng(1).normal(STATE[:, None], 0.2, (2, FRAMES, 3))
    signals[1, :, 2] = np.minimum(signals[1, :, 2], 1.0)
    np.testing.assert_array_equal(find_masks(list(signals)) > 0, signals[..., 2].ravel() == 1.0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.poisson(0.2 + 2 * STATE),
        lambda rng: rng.poisson(50 * STATE),
        lambda rng: 100 + rng.poisson(0.1 + 30 * STATE),
        lambda rng: np.round(rng.normal(3 + 2 * STATE, 0.3)),
        lambda rng: 1.0 + STATE,
        lambda rng: uniform_filter1d(1.0 + STATE, 9),
        lambda rng: 1e9 + rng.exponential(size=FRAMES) * (np.arange(FRAMES) % 500 < 20),
        lambda rng: np.full(FRAMES, 7.0),
    ],
    ids=["few", "no background", "offset", "coarse", "noise-free", "filtered", "bursts", "constant"],
)
def test_repeats_without_saturation_are_kept(draw):
    assert not find_masks(draw(np.random.default_rng(2))).any()
