"""ArviZ's functions without `var_names`, and results after a selection of chains or draws."""

from functools import cache

import arviz as az
import numpy as np
import pytest

import smtrace as smt
from smtrace.analysis.access import find_sample_draws, get_group, get_traces
from tests.simulated.fits import fit_drifting_trace, fit_fret_traces, run_quick_fit
from tests.simulated.paths import DT, build_transition, draw_white_noise, simulate_markov_path

# ArviZ warns of the short chains, of too few traces for `loo`, and of a constant occupancy.
pytestmark = pytest.mark.filterwarnings(
    "ignore:At least one parameter has an ESS",
    "ignore:Estimated shape parameter",
    "ignore:Your data appears to have a single value",
    "ignore:The point-wise LOO",
    "ignore::RuntimeWarning:arviz_stats",
)
SIGNAL = simulate_markov_path(build_transition(30, 30, 30), 2000) + 0.2 * draw_white_noise(2000)
STATISTICS = [az.summary, az.rhat, az.ess, az.mcse, az.hdi, az.extract, az.loo]
PLOTS = [az.plot_trace, az.plot_rank, az.plot_dist, az.plot_forest]


@cache
def fit_with_a_masked_trace():
    traces = get_traces(fit_fret_traces())
    return run_quick_fit(traces.assign(mask=traces["mask"].where(traces["trace"] != 1, 1)))


RESULTS = {
    "HMM": lambda: run_quick_fit(SIGNAL, model=smt.HMM(3), dt=DT),
    "IHMM": lambda: run_quick_fit(SIGNAL, model=smt.IHMM(), dt=DT),
    "ICON": fit_drifting_trace,
    "FRET with a masked trace": fit_with_a_masked_trace,
}


@pytest.mark.parametrize("name", RESULTS)
def test_bare_calls_work_on_fresh_and_reloaded_results(name, tmp_path):
    fresh = RESULTS[name]()
    smt.save(fresh, tmp_path / "fit.nc")
    reloaded = az.from_netcdf(tmp_path / "fit.nc").load()
    assert az.summary(reloaded).equals(az.summary(fresh))
    assert np.isfinite(az.summary(fresh, round_to="none")["mean"]).all()
    for function in STATISTICS:
        assert function(reloaded) is not None
    for plot, idata in zip(PLOTS, [fresh, reloaded] * 2, strict=True):
        assert "level" in plot(idata, backend="none").data


@pytest.mark.parametrize(
    "selection", [{"draw": slice(50, None)}, {"chain": [1]}, {"chain": 1}, {"draw": slice(None, None, 3)}]
)
def test_samples_follow_a_selection_of_draws(selection):
    idata = fit_drifting_trace().sel(selection)
    samples, posterior = get_group(idata, "trajectory_samples"), get_group(idata, "posterior")
    chain, draw = np.divmod(find_sample_draws(idata), posterior.sizes["draw"])
    np.testing.assert_array_equal(posterior["chain"][chain], samples["sample_chain"])
    assert np.abs(posterior["draw"].to_numpy()[draw] - samples["sample_draw"].to_numpy()).max() <= 1
    assert len(smt.sites(idata)["level"]) == samples.sizes["sample"]
    assert {problem.check for problem in smt.diagnose(idata).problems} <= {"ess", "r_hat"}
    np.testing.assert_allclose(
        smt.levels(idata)["level"], smt.levels(fit_drifting_trace())["level"], atol=0.02
    )


def test_a_thinned_result_is_exported(tmp_path):
    smt.export(fit_drifting_trace().sel(draw=slice(None, None, 2)), tmp_path)
    assert smt.load(tmp_path / "posterior.nc")["posterior"].sizes["draw"] == 50
