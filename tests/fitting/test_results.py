"""What a result holds, and what `diagnose` makes of it."""

from pathlib import Path

import arviz as az
import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

import smtrace as smt
from smtrace.inference.search.multistart import find_plan
from smtrace.io.results import FORMAT_VERSION, get_groups, to_inference_data
from smtrace.models.sites import get_site_names
from smtrace.runtime import double_precision

SAVED = Path(__file__).parent / "saved"


def edit_result(idata, edit):
    groups = {name: group.copy(deep=True) for name, group in get_groups(idata).items()}
    edit(groups)
    return to_inference_data(groups)


def test_arviz_reopens_and_summarises_a_result(fitted, tmp_path):
    smt.save(fitted, tmp_path / "posterior.nc")
    reopened = az.from_netcdf(tmp_path / "posterior.nc")
    summary = az.summary(reopened, var_names=["level"])
    np.testing.assert_allclose(summary["mean"].astype(float), [0, 1, 2.1], atol=0.05)
    assert smt.states(reopened).equals(smt.states(fitted))
    assert smt.model_of(reopened) == smt.model_of(fitted)
    assert smt.diagnose(reopened) == smt.diagnose(fitted)


def test_samples_of_emission_and_drift_add_up_to_the_data(fitted):
    samples = fitted["trajectory_samples"]
    residual = fitted["observed_data"]["signal"] - samples["emission"] - samples["drift"]
    np.testing.assert_allclose(residual.std("frame"), 0.25, atol=0.02)


def test_samples_are_thinned_to_the_memory_budget(quick_fit, drifting):
    groups = get_groups(quick_fit(drifting.traces, draws=40, memory_mb=0.2))
    assert 0.1e6 < groups["trajectory_samples"].nbytes + groups["sites"]["path"].nbytes < 0.2e6


def test_the_posterior_sites_work_with_numpyro(fitted, drifting):
    model, samples, traces = smt.model_of(fitted), smt.sites(fitted), smt.as_traces(drifting.traces, dt=0.1)
    one = {name: values[0] for name, values in samples.items()}
    with double_precision():
        again = jax.jit(lambda key: Predictive(model, samples)(key, traces, observed=False)["signal"])(
            jax.random.key(0)
        )
        density = jax.jit(lambda sites: log_density(model, (traces,), {}, sites)[0])
        assert density(one) > density(one | {"level": one["level"] + 0.2}) + 300
        np.testing.assert_allclose(
            np.std(np.asarray(again) - drifting.traces[0]), 0.25 * np.sqrt(2), rtol=0.05
        )


def test_a_replicate_keeps_the_drift_and_draws_a_new_path(fitted, drifting):
    undrifted = smt.replicate(fitted, seed=0)["signal"].to_numpy() - drifting.drift
    nearest = np.abs(undrifted - [0, 1, 2.1]).argmin(axis=1)
    assert np.std(undrifted[:, 0] - np.array([0, 1, 2.1])[nearest]) < 0.26
    assert np.mean(nearest == drifting.state) < 0.7


def edit_second_start(monkeypatch, edit):
    def find_edited_plan(*arguments):
        plan = find_plan(*arguments)
        return plan._replace(parameters=[plan.parameters[0], edit(plan.parameters[1])])

    monkeypatch.setattr("smtrace.fitting.find_plan", find_edited_plan)


def test_chains_that_differ_only_in_labels_pass(quick_fit, drifting, monkeypatch):
    def relabel_states(start):
        rows = start.log_transition[np.ix_([1, 2, 0, 3], [1, 2, 0])]
        return start._replace(
            level=start.level[[1, 2, 0]], precision=start.precision[[1, 2, 0]], log_transition=rows
        )

    edit_second_start(monkeypatch, relabel_states)
    assert smt.diagnose(quick_fit(drifting.traces)).ok


@pytest.mark.parametrize(
    ("name", "check"), [("level", "r_hat"), ("n_states", "n_states"), ("n_levels", "n_levels")]
)
def test_a_chain_stuck_elsewhere_fails(fitted, name, check):
    def strand_chain(groups):
        groups["posterior"][name].values[1] += 1

    verdict = smt.diagnose(edit_result(fitted, strand_chain))
    assert not verdict.ok
    assert check in {problem.check for problem in verdict.problems}


def test_a_chain_started_in_a_slipped_mode_fails(quick_fit, drifting, monkeypatch):
    edit_second_start(monkeypatch, lambda start: start._replace(drift_weight=0 * start.drift_weight))
    assert "drift" in {
        problem.check for problem in smt.diagnose(quick_fit(drifting.traces, smt.ICON(6))).problems
    }


def test_a_mask_of_ones_own_is_kept(quick_fit, drifting):
    traces = smt.as_traces(drifting.traces)
    masked = (np.arange(2000) >= 1700) | (np.arange(2000) // 10 == 50)
    traces["signal"][masked] = 40
    traces["mask"] = "frame", masked.astype(np.int8)
    state = smt.idealize(quick_fit(smt.select_traces(traces, crop={0: (100, None)}), draws=40))[
        "state"
    ].to_numpy()
    assert np.mean(state == np.where(masked, -1, drifting.state)[100:]) > 0.98


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_results_saved_in_every_format_open(version, tmp_path):
    """The files hold a simulated drifting trace with levels 0 and 1 at 0.1 s a frame."""
    idata = smt.load(SAVED / f"format-{version}.nc")
    np.testing.assert_allclose(smt.states(idata)["level"], [0, 1], atol=0.1)
    assert smt.idealize(idata)["time"][1] == 0.1
    assert smt.model_of(idata).drift
    smt.export(idata, tmp_path)
    assert "passed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("opener", [smt.load, az.from_netcdf])
def test_counts_saved_in_format_1_gain_a_neutral_brightness(opener):
    """The file holds three simulated traces of photon counts, each with its own levels."""
    idata = opener(SAVED / "format-1-counts.nc")
    sites = smt.sites(idata)
    assert set(sites) == {*get_site_names(smt.model_of(idata)), "path"}
    assert sites["brightness"].shape == (2, 3)
    assert (sites["brightness"] == 1).all()
    np.testing.assert_allclose(smt.states(idata)["level"], [2.3875, 12.8863], rtol=1e-4)
    assert smt.diagnose(idata).ok


def test_a_failed_write_leaves_the_old_result_whole(fitted, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "posterior.nc"
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match="exists already"):
        smt.save(fitted, path)
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        smt.save(fitted, path, overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]
