"""ArviZ's functions accept peptide results with no further arguments, fresh and reloaded."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

import smtrace
from smtrace import peptide
from smtrace.peptide.diagnosis import diagnose_peptide_result
from tests.peptide.cases import SEQUENCE, draw_proteins, make_params, make_three_colour_params, simulate_reads


def fit_with_unidentified_entries():
    two_colours = make_params() | {"channel_models": make_params()["channel_models"] * 2}
    return peptide.fit(simulate_reads(two_colours, molecules=1000), SEQUENCE, draws=1000, seed=0)


def estimate_many_proteins():
    library, params = peptide.build_library(draw_proteins(45, length=40)), make_three_colour_params()
    reads = peptide.simulate_mixture(library, params, molecules=1500, cycles=6, seed=0)
    return peptide.estimate_abundance(reads, library, params, seed=0)


@pytest.mark.filterwarnings("ignore:At least one parameter has an ESS below")
@pytest.mark.parametrize("build_result", [fit_with_unidentified_entries, estimate_many_proteins])
def test_bare_calls(build_result, tmp_path):
    fresh = build_result()
    smtrace.save(fresh, tmp_path / "posterior.nc")
    reloaded = smtrace.load(tmp_path / "posterior.nc")
    table = az.summary(fresh, round_to="none")
    assert table.equals(az.summary(reloaded, round_to="none")) and np.isfinite(table).all(axis=None)
    assert repr(diagnose_peptide_result(reloaded)) == repr(diagnose_peptide_result(fresh))
    for function in (az.rhat, az.ess, az.mcse, az.hdi):
        assert set(function(reloaded).data_vars) == set(fresh.posterior.data_vars)
    for plot in (az.plot_trace, az.plot_rank, az.plot_dist, az.plot_forest):
        assert plot(reloaded).viz["figure"].item().axes
        plt.close("all")


def test_result_of_version_0_3_0_still_exports(tmp_path):
    idata = peptide.fit(simulate_reads(molecules=1000), SEQUENCE, seed=0)
    expected = peptide.params(idata)
    del (
        idata["model_tests"],
        idata["constant_data"]["channels"],
        idata["predictive_check"]["intensity_worst_cycle"],
    )
    del idata["posterior"].attrs["result_type"], idata["posterior"].attrs["uncertainty_notes"]
    smtrace.export(idata, tmp_path)
    assert peptide.params(smtrace.load(tmp_path / "posterior.nc")) == expected
    assert "predates the tests" in (tmp_path / "report.html").read_text()
