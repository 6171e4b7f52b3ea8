"""More draws for a finished fit."""

import numpy as np
import pytest
import xarray as xr

import smtrace as smt
from smtrace.analysis.access import get_traces
from smtrace.fitting import fit_unwarned
from tests.simulated.fits import fit_drifting_trace
from tests.simulated.paths import build_transition, draw_white_noise, simulate_markov_path

pytestmark = pytest.mark.filterwarnings("ignore::smtrace.UntrustedFitWarning")


def test_a_reloaded_fit_keeps_its_draws_and_agrees_with_one_long_run(tmp_path):
    smt.save(fit_drifting_trace(), tmp_path / "fit.nc")
    extended = smt.extend_fit(smt.load(tmp_path / "fit.nc"), draws=400, progress=False)
    for name in ("posterior", "log_likelihood"):
        xr.testing.assert_equal(
            extended[name].to_dataset().isel(draw=slice(100)), fit_drifting_trace()[name].to_dataset()
        )
    np.testing.assert_array_equal(extended["posterior"]["draw"], np.arange(500))
    assert smt.diagnose(extended).ok

    long_run = fit_unwarned(get_traces(fit_drifting_trace()), chains=2, draws=500, seed=0, progress=False)
    for name in ("level", "noise", "rate"):
        actual, expected = (idata["posterior"][name].to_numpy() for idata in (extended, long_run))
        error = np.sqrt(2 * 3 / 1000) * expected.std(axis=(0, 1))  # at an autocorrelation time of 3
        assert (np.abs(actual.mean(axis=(0, 1)) - expected.mean(axis=(0, 1))) < 4 * error).all()
        np.testing.assert_allclose(actual.std(axis=(0, 1)), expected.std(axis=(0, 1)), rtol=0.25)
    actual, expected = smt.idealize(extended), smt.idealize(long_run)
    assert (actual["state"] == expected["state"]).mean() > 0.995
    assert (np.abs(actual["drift"] - expected["drift"]) < 0.5 * expected["drift_sd"]).all()
    np.testing.assert_allclose(actual["drift_sd"], expected["drift_sd"], rtol=0.3)
    assert extended["sites"]["sample_draw"].max() == 499


def test_each_extension_has_new_random_numbers_and_selected_chains_resume():
    once = smt.extend_fit(fit_drifting_trace().sel(chain=[1]), draws=10, progress=False)
    level = smt.extend_fit(once, draws=10, progress=False)["posterior"]["level"].to_numpy()
    assert level.shape[:2] == (1, 120)
    assert len(np.unique(level[0, :, 0, 0])) == 120
    with pytest.raises(ValueError, match="no sampler state"):
        smt.extend_fit(fit_drifting_trace().drop_nodes("sampler_state"))


@pytest.mark.slow
def test_a_fit_of_two_conditions_is_extended():
    terms = ["blur", "correlated", "tails", "hum", "baseline_jumps", "own_levels", "rate_variation"]
    signals = {
        name: simulate_markov_path(build_transition(dwell, 10), 600, dwell)
        + 0.1 * draw_white_noise(600, dwell)
        for name, dwell in {"fast": 5, "slow": 25}.items()
    }
    model = smt.HMM(2, **dict.fromkeys(terms, False))
    idata = fit_unwarned(smt.combine_conditions(signals), model, chains=2, draws=50, seed=0, progress=False)
    extended = smt.extend_fit(idata, draws=50, progress=False)
    assert extended["kinetics"].sizes["draw"] == 100
    earlier, later = np.split(np.log(extended["posterior"]["rate"].to_numpy()[..., 0, 1]), 2, axis=1)
    np.testing.assert_array_equal(earlier, np.log(idata["posterior"]["rate"][..., 0, 1]))
    np.testing.assert_allclose(later.mean(axis=(0, 1)), earlier.mean(axis=(0, 1)), atol=0.15)
