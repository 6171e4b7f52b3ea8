import numpy as np
import pytest
from scipy.signal import bessel, lfilter

import smtrace as smt
from smtrace.io.oversampling import apply_stride, expand_stride, find_stride
from studies.experiments import build_even_rates, build_wave_drift, simulate_experiment


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "settings",
    [
        {"correlation": 0.95},
        {"drift": build_wave_drift(50), "noise": 0.1},
        {"blur": True, "rates": build_even_rates(3, 1.5), "noise": 0.02},
        {"counts": True, "level": (0.05, 1)},
        {"lengths": (3,) * 5},
    ],
)
def test_unfiltered_traces_keep_every_frame(settings, seed):
    assert find_stride(smt.as_traces(simulate_experiment(seed, **settings).traces)) == 1


@pytest.mark.parametrize("cutoff", [0.2, 0.1, 0.03])
def test_the_stride_of_filtered_noise_leaves_it_nearly_white(cutoff):
    noise = lfilter(*bessel(4, cutoff, norm="mag"), np.random.default_rng(0).normal(size=200_000))
    stride = find_stride(smt.as_traces(noise))
    assert abs(np.corrcoef(noise[stride:], noise[:-stride])[0, 1]) < 0.25
    assert stride < 1.2 / cutoff


@pytest.mark.parametrize("stride", [2, 3, 7])
def test_every_frame_comes_back_from_the_nearest_kept_one(stride):
    lengths = np.array([1, 20, 7, 8])
    traces = smt.as_traces([np.arange(size, dtype=float) for size in lengths], dt=0.5)
    whole = expand_stride(apply_stride(traces, stride), stride, lengths)
    assert whole["trace"].values.tolist() == traces["trace"].values.tolist()
    np.testing.assert_allclose(whole["time"], traces["time"])
    error = np.abs(whole["signal"].values - traces["signal"].values)
    assert error.max() < stride
    assert error[1:15].max() <= stride / 2
