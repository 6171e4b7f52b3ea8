"""The terms that the reads require are added, and a fit that is still wrong has a bad verdict."""

import numpy as np
import pytest

from smtrace import peptide
from smtrace.analysis.verdict import UntrustedFitWarning
from smtrace.peptide import candidates
from smtrace.peptide.candidates import compute_evidence
from smtrace.peptide.diagnosis import diagnose_peptide_result
from smtrace.peptide.problem import make_problem
from smtrace.peptide.sequence import list_candidates
from tests.peptide.cases import (
    CHANNEL,
    CYCLES,
    RATES,
    SEQUENCE,
    compute_z_scores,
    make_params,
    simulate_reads,
)

TWO_COLOURS = RATES | {"channel_models": [CHANNEL, CHANNEL | {"mu": 6000.0, "sig": 900.0}]}


def list_added_terms(idata):
    return idata["model_tests"].to_dataset().to_dataframe().query("outcome == 'added'")["name"].tolist()


def fit_untrusted(*arguments, **options):
    with pytest.warns(UntrustedFitWarning):
        return diagnose_peptide_result(peptide.fit(*arguments, seed=0, **options)).problems


@pytest.mark.parametrize(
    ("changes", "term", "label", "value"),
    [
        ({"p_initial_detach": 0.08, "p_initial_detach_decay": 0.3}, "p_initial_detach", None, 0.08),
        ({"offset": 150.0}, "offset[0]", None, 150),
        ({"interactions": [{"other_channel": 0, "effect": 0.1}]}, "effect[0,0]", None, 0.1),
        ({"contaminants": {"..0": 0.05}}, "..0", "fraction[..0]", 0.05),
        ({"contaminants": {"..0..0": 0.1}}, "..0..0", "fraction[..0..0]", 0.1),
        ({"contaminants": {"fixed:0": 0.03}}, "fixed:0", "fraction[fixed:0]", 0.03),
    ],
)
def test_required_term_is_added_and_rates_are_unbiased(changes, term, label, value):
    params = make_params(**changes)
    idata = peptide.fit(simulate_reads(params, molecules=5000), SEQUENCE, seed=0)
    assert list_added_terms(idata) == [term]
    assert term in idata.posterior.attrs["notes"]
    assert abs(compute_z_scores(idata, params)).max() < 4
    row = peptide.summary(idata).loc[label or term]
    assert abs(row["estimate"] - value) < 4 * row["sd"]


def test_large_offset_is_fitted_from_the_start():
    params = make_params(offset=30_000.0)
    assert abs(compute_z_scores(peptide.fit(simulate_reads(params), SEQUENCE, seed=0), params)).max() < 4


def test_rate_that_starts_at_zero_is_released_only_if_required():
    start = make_params(p_cyclic_block=0, p_bleach=0)
    idata = peptide.fit(simulate_reads(make_params(p_cyclic_block=0)), SEQUENCE, start, seed=0)
    assert list_added_terms(idata) == ["p_bleach[0]"]
    assert peptide.summary(idata).loc["p_cyclic_block", "status"] == "held"


def test_declared_mixture_gives_rates_and_fractions():
    fractions = {"..0": 0.5, "0.0": 0.3}
    reads = simulate_reads(params := make_params(contaminants=fractions), molecules=5000)
    idata = peptide.fit(reads, SEQUENCE, contaminants=list(fractions), seed=0)
    assert (
        abs(compute_z_scores(idata, params | {f"fraction[{k}]": v for k, v in fractions.items()})).max() < 4
    )
    total = peptide.log_likelihood(reads, SEQUENCE, peptide.params(idata)).sum()
    assert total == pytest.approx(idata.posterior.attrs["log_likelihood"], rel=1e-10)


def test_candidate_score_is_the_slope_of_the_mixture_likelihood():
    params = make_params(p_dud=0, p_contaminant=0.01)
    reads = simulate_reads(params, molecules=300)
    problem = make_problem(reads, SEQUENCE, params)
    evidence = compute_evidence(problem.runs[0], problem.start, names := ("..0..0", "fixed:00"))
    for name, gain in zip(names, evidence.gain[:, -2], strict=True):
        mixed = peptide.log_likelihood(reads, SEQUENCE, params | {"contaminants": {name: 0.03}})
        expected = (mixed - peptide.log_likelihood(reads, SEQUENCE, params)).sum()
        assert gain == pytest.approx(expected, abs=1e-5)  # the candidates' densities are float32


def test_single_precision_evidence_agrees_with_double_precision(monkeypatch):
    """Outliers and a contaminant supply reads that the fitted model explains poorly."""
    reads = simulate_reads(make_params(p_contaminant=0.05, contaminants={"fixed:00": 0.02}), molecules=2000)
    problem = make_problem(reads, SEQUENCE, make_params(), contaminant=False)
    arguments = problem.runs[0], problem.start, tuple(list_candidates(SEQUENCE, CYCLES))
    actual = compute_evidence(*arguments)
    monkeypatch.setattr(candidates, "MAX_SINGLE_LOG_SCALE", -np.inf)
    for part, reference in zip(actual, compute_evidence(*arguments), strict=True):
        np.testing.assert_allclose(part, reference, rtol=1e-4, atol=1e-5 * np.abs(reference).mean())


def test_retained_pass_gives_the_evidence_at_nearby_values(monkeypatch):
    problem = make_problem(simulate_reads(molecules=10_000), SEQUENCE, make_params(), contaminant=False)
    run, names = problem.runs[0], tuple(list_candidates(SEQUENCE, CYCLES))
    retained = problem.run_e_step(problem.start, retain=True).retained[0]
    at_start = compute_evidence(run, problem.start, names)
    np.testing.assert_equal(compute_evidence(run, problem.start, names, retained), at_start)

    values = problem.clip_values(problem.start * 1.01)  # the rates; the intensities are held
    actual, expected = compute_evidence(run, values, names, retained), compute_evidence(run, values, names)
    sd = np.sqrt(expected.variance)
    error, shift = (np.abs((other.score - expected.score) / sd).max() for other in (actual, at_start))
    assert error < 0.5 * shift  # the cross information only estimates the derivative of the score

    monkeypatch.setattr("smtrace.peptide.problem.MAX_RETAINED_BYTES", 1000)
    assert not problem.run_e_step(problem.start, retain=True).retained


def test_runs_that_differ_get_their_own_rate_unless_sharing_is_forced():
    runs = [simulate_reads(make_params(p_edman_failure=rate), seed=i) for i, rate in enumerate([0.06, 0.12])]
    idata = peptide.fit(runs, SEQUENCE, seed=0)
    assert list_added_terms(idata) == ["p_edman_failure"]
    table = peptide.compare_runs(idata, interval=0.999)
    assert table.loc["p_edman_failure", "lower"] < 0.06 < table.loc["p_edman_failure", "upper"]
    assert table.loc[["p_edman_failure", "p_detach"], "status"].tolist() == ["differs", "shared"]
    (problem,) = fit_untrusted(runs, SEQUENCE, share=["p_edman_failure"])
    assert problem.check == "sharing" and "p_edman_failure" in problem.message


def test_one_seed_gives_independent_draws_for_different_reads():
    fits = [peptide.fit(simulate_reads(seed=seed), SEQUENCE, seed=1) for seed in (1, 2)]
    draws = [idata.posterior["p_detach"].values.ravel() for idata in fits]
    assert abs(np.corrcoef(draws)[0, 1]) < 0.1
    row = peptide.compare_runs(*fits).loc["p_detach"]
    assert row["upper"] - row["lower"] == pytest.approx(2 * 1.96 * np.hypot(*np.std(draws, axis=1)), rel=0.1)


def test_reads_of_another_peptide_name_it():
    problem, *_ = fit_untrusted(simulate_reads(dye_seq="..0"), SEQUENCE)
    assert problem.check == "contaminants" and "are ..0 " in problem.message


def test_outliers_alone_are_a_problem():
    problems = fit_untrusted(simulate_reads(make_params(p_contaminant=0.999), molecules=500), SEQUENCE)
    assert {"outliers", "contaminants", "predictive_check"} & {problem.check for problem in problems}


def test_failed_check_names_the_run_channel_and_cycle():
    reads = simulate_reads().values
    reads[:, 3] *= 0.75
    problems = fit_untrusted([simulate_reads(seed=1), reads], SEQUENCE, select_terms=False)
    assert "Run 1 fails" in problems[0].message and "channel 0, cycle 3" in problems[0].message


def test_swapped_channels_are_named():
    reads = simulate_reads(TWO_COLOURS, dye_seq="0..1", molecules=1500).values[..., ::-1]
    problem, *_ = fit_untrusted(reads, "0..1")
    assert problem.check == "channel_order" and "channels 0 and 1" in problem.message


def test_controls_may_differ_in_colours_and_leave_a_channel_unlabelled():
    runs = [
        simulate_reads(),
        simulate_reads(TWO_COLOURS, dye_seq="0..1", seed=1),
        simulate_reads(TWO_COLOURS, seed=2),
    ]
    idata = peptide.fit(runs, [SEQUENCE, "0..1", SEQUENCE], seed=0)
    assert abs(compute_z_scores(idata, make_params())).max() < 4
    assert [len(peptide.params(idata, run)["channel_models"]) for run in range(3)] == [1, 2, 2]
    assert idata.posterior.attrs["unidentified"] == "mu[1]@2, sig[1]@2"
    assert len(peptide.plot_check(idata, 0).axes) == 2


def test_masked_reads_are_excluded_and_partial_masks_refused():
    reads = np.ma.masked_array(simulate_reads().values)
    reads[:500], reads[:500] = 1e9, np.ma.masked
    actual = peptide.log_likelihood(reads, SEQUENCE, make_params())
    np.testing.assert_array_equal(actual, peptide.log_likelihood(reads.data[500:], SEQUENCE, make_params()))
    reads[700, 3] = np.ma.masked
    with pytest.raises(ValueError, match=r"read 700 .* partly masked"):
        peptide.fit(reads, SEQUENCE)
