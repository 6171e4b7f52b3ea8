import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest

import smtrace
from smtrace import peptide
from smtrace.analysis.verdict import UntrustedFitWarning
from smtrace.peptide import em
from smtrace.peptide.fitting import Settings, solve_problem
from smtrace.peptide.problem import make_problem
from tests.peptide.cases import SEQUENCE, compute_z_scores, make_params, simulate_reads


def get_notes(idata):
    return idata.posterior.attrs["notes"]


@pytest.fixture(scope="module")
def fitted():
    return peptide.fit(simulate_reads(), SEQUENCE, seed=0)


def test_fit_without_start_values_recovers_rates_and_intensities(fitted):
    errors = compute_z_scores(fitted, make_params())
    assert len(errors) == 9
    assert abs(errors).max() < 4
    assert (get_notes(fitted), fitted.posterior.attrs["approximate"]) == ("", 1)


def test_reported_likelihood_is_that_of_the_estimate():
    reads = simulate_reads(make_params(p_contaminant=0.1))
    idata = peptide.fit(reads, SEQUENCE)
    expected = peptide.log_likelihood(reads, SEQUENCE, peptide.params(idata)).sum()
    assert idata.posterior.attrs["log_likelihood"] == pytest.approx(expected, rel=1e-12)


def test_same_seed_gives_the_same_draws(fitted):
    again = peptide.fit(simulate_reads(), SEQUENCE, seed=0)
    np.testing.assert_array_equal(again.posterior["p_dud"], fitted.posterior["p_dud"])


@pytest.mark.parametrize(("scale", "dtype"), [(1e-16, float), (1, np.float32), (1000, np.int32)])
def test_units_and_types_do_not_matter(fitted, scale, dtype):
    table = peptide.summary(
        peptide.fit((simulate_reads().values[..., 0] * scale).astype(dtype), SEQUENCE, seed=0)
    )
    table.loc[["mu[0]", "sig[0]", "bg_sig[0]"], ["estimate", "sd", "lower", "upper"]] /= scale
    expected = peptide.summary(fitted)
    pd.testing.assert_series_equal(table["estimate"], expected["estimate"], rtol=1e-3)
    pd.testing.assert_series_equal(table["sd"], expected["sd"], rtol=0.15)  # the draws differ with the data


@pytest.mark.parametrize("fraction", [0.05, 0.3])
def test_outliers_are_absorbed_and_would_bias_the_fit_otherwise(fraction):
    params = make_params(p_contaminant=fraction)
    reads = simulate_reads(params)
    assert abs(compute_z_scores(peptide.fit(reads, SEQUENCE, seed=0), params)).max() < 4
    with pytest.warns(UntrustedFitWarning, match="predictive check"):
        naive = peptide.fit(reads, SEQUENCE, make_params(), contaminant=False, select_terms=False, seed=0)
    assert abs(compute_z_scores(naive, make_params())).max() > 5


def test_decaying_detachment_is_fitted_when_started():
    params = make_params(p_initial_detach=0.2, p_initial_detach_decay=0.6)
    idata = peptide.fit(
        simulate_reads(params, molecules=15_000), SEQUENCE, {"p_initial_detach": 0.05}, seed=0
    )
    errors = compute_z_scores(idata, params)
    assert len(errors) == 11
    assert abs(errors).max() < 4


def test_held_values_stay():
    start = make_params(p_detach=0.2, p_cyclic_block=0)
    with pytest.warns(UntrustedFitWarning):
        idata = peptide.fit(
            simulate_reads(), SEQUENCE, start, hold=["p_detach", "p_dud[0]"], select_terms=False
        )
    table = peptide.summary(idata)
    held = table.query("status == 'held' and estimate > 0")["estimate"].to_dict()
    assert held == {"p_detach": 0.2, "p_dud[0]": 0.15, "mu[0]": 10_000, "sig[0]": 1600, "bg_sig[0]": 500}
    assert table.loc["p_cyclic_block", ["estimate", "status"]].tolist() == [0, "held"]


def test_one_dye_cannot_identify_its_rates_until_another_peptide_joins():
    single = simulate_reads(dye_seq="..0", seed=1)
    alone = peptide.fit(single, "..0")
    table = peptide.summary(alone)
    lost = ["p_edman_failure", "p_detach", "p_initial_block", "p_cyclic_block", "p_bleach[0]", "p_dud[0]"]
    assert (
        table.index[table["status"] == "unidentified"].tolist()
        == peptide.params(alone)["unidentified"]
        == lost
    )
    assert table.loc[lost].drop(columns="status").isna().all(axis=None)
    assert "p_dud" not in alone.posterior
    assert "cannot identify p_edman_failure" in get_notes(alone)

    held = peptide.fit(single, "..0", make_params(), hold=["p_detach", "p_cyclic_block"])
    assert held.posterior.attrs["unidentified"] == "p_dud[0]"
    joint = peptide.fit([single, simulate_reads()], ["..0", SEQUENCE], seed=0)
    assert abs(compute_z_scores(joint, make_params())[lost]).max() < 4


def test_joint_fit_shares_only_what_was_chosen(fitted):
    runs = [simulate_reads(), simulate_reads(make_params(p_dud=0.4, mu=5000.0), seed=1)]
    idata = peptide.fit(runs, [SEQUENCE] * 2, share=["p_edman_failure"], seed=0)
    table = peptide.summary(idata)
    assert idata.posterior["p_dud"].dims == ("chain", "draw", "run", "channel")
    assert idata.posterior["p_edman_failure"].dims == ("chain", "draw")
    for name, value in {"p_dud[0]@0": 0.15, "p_dud[0]@1": 0.4, "mu[0]@1": 5000}.items():
        assert abs(table.loc[name, "estimate"] - value) < 4 * table.loc[name, "sd"]
    assert table.loc["p_edman_failure", "sd"] < 0.9 * peptide.summary(fitted).loc["p_edman_failure", "sd"]


@pytest.mark.parametrize(
    ("limit", "reason"), [({"max_iterations": 1}, "iteration"), ({"max_minutes": 1e-9}, "time")]
)
def test_unfinished_fit_says_so(limit, reason):
    with pytest.warns(RuntimeWarning, match=f"did not converge .{reason} limit"):
        idata = peptide.fit(simulate_reads(), SEQUENCE, **limit)
    assert idata.posterior.attrs["converged"] == 0


def test_interrupted_fit_returns_its_history(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(em, "run_m_step", raise_interrupt)
    with pytest.warns(RuntimeWarning, match="interrupted"):
        idata = peptide.fit(simulate_reads(molecules=2000), SEQUENCE)  # too few for a pilot fit
    assert (idata.em_history.sizes["iteration"], idata.posterior.attrs["converged"]) == (1, 0)


def test_check_agrees_with_a_right_model(fitted):
    check = fitted.predictive_check.isel(run=0, channel=0)
    called = np.clip(
        np.rint(simulate_reads().values[..., 0] / peptide.params(fitted)["channel_models"][0]["mu"]), 0, 2
    )
    np.testing.assert_allclose(
        check["dyes_observed"], (called[..., None] == np.arange(3)).sum(axis=0), atol=0.01
    )
    np.testing.assert_allclose(check["dyes_expected"].sum("dyes"), len(called))
    assert check["intensity_expected"].sum() == pytest.approx(called.size)


def test_saved_result_gives_the_same_table_and_figure(fitted, tmp_path):
    smtrace.save(fitted, tmp_path / "posterior.nc")
    for reopened in (smtrace.load(tmp_path / "posterior.nc"), az.from_netcdf(tmp_path / "posterior.nc")):
        pd.testing.assert_frame_equal(peptide.summary(reopened), peptide.summary(fitted))
        assert peptide.params(reopened) == peptide.params(fitted)
    counts, _ = peptide.plot_check(reopened).axes
    expected = fitted.predictive_check["dyes_expected"].sel(run=0, channel=0, dyes=0)
    np.testing.assert_array_equal(counts.lines[0].get_ydata(), expected)
    assert "p_dud[0]" in az.summary(reopened, kind="stats").index


def test_memory_does_not_grow_with_the_reads():
    peaks = []
    for copies in (14, 56):
        reads = np.tile(simulate_reads().values, (copies, 1, 1))
        tracemalloc.start()
        solve_problem(
            make_problem(reads, SEQUENCE, make_params()),
            Settings(tolerance=1e-2, draws=10, select_terms=False),
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * reads.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dye_seq": ".0.1"}, "have 1 channel.*needs 2"),
        ({"dye_seq": "ACK"}, "not a dye sequence"),
        ({"dye_seq": [SEQUENCE] * 2}, "one set of reads for each"),
        ({"reads": np.ones((5, 1, 10))}, "axes must be"),
        ({"reads": np.ones((10, 3000))}, "order of the axes"),
        ({"reads": np.ones((0, 10))}, "empty"),
        ({"reads": np.ones(10)}, "shape"),
        ({"reads": [[1, 2], [3, np.nan]]}, "read 1 .* NaN in cycle 1"),
        ({"reads": np.ones((5, 10))}, "subtract the background"),
        ({"hold": ["p_detach"]}, "p_detach is held, but"),
        ({"hold": ["p_duds"]}, "did you mean 'p_dud'"),
        ({"start": make_params(p_dud=1)}, "no peptide could be seen"),
        ({"correction": True}, "correction is True"),
        ({"uncertainty": "mcmc"}, "uncertainty is 'mcmc'"),
        ({"interval": 1}, "between 0 and 1"),
        ({"draws": 1}, "at least 2"),
        ({"tolerance": 0}, "tolerance is 0"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        peptide.fit(**{"reads": simulate_reads(molecules=50), "dye_seq": SEQUENCE} | change)


def test_shared_parameter_cannot_be_held_at_two_values():
    reads = simulate_reads(molecules=50)
    with pytest.raises(ValueError, match="p_detach is shared"):
        peptide.fit([reads] * 2, [SEQUENCE] * 2, [make_params(), make_params(p_detach=0.1)], hold="p_detach")
