import numpy as np
import pandas as pd
import pytest
from scipy.stats import logistic

import smtrace
from smtrace import peptide
from smtrace.analysis.verdict import UntrustedFitWarning
from smtrace.peptide import abundance
from smtrace.peptide.abundance_sampler import Prior, sample_counts
from smtrace.peptide.diagnosis import diagnose_peptide_result
from tests.peptide.cases import draw_proteins, make_three_colour_params

PARAMS = make_three_colour_params(p_dud=0.4)
PROTEINS = draw_proteins(22, length=120) | {"single_sites": "DKACKAYK" * 3, "many_sites": "DDEECYYK" * 3}
LIBRARY = peptide.build_library(PROTEINS | {"copy": PROTEINS["protein0"], "=dark": "AAK"})
AMOUNTS = pd.Series(np.geomspace(1, 30, len(PROTEINS)), list(PROTEINS))


@pytest.fixture(scope="module")
def reads():
    return peptide.simulate_mixture(
        LIBRARY, PARAMS | {"p_contaminant": 0.03}, molecules=12_000, cycles=8, amounts=AMOUNTS, seed=0
    )


@pytest.fixture(scope="module")
def estimated(reads):
    return peptide.estimate_abundance(reads, LIBRARY, PARAMS, draws=400, seed=0)


def test_shares_are_corrected_for_unseen_peptides(estimated):
    table, truth = peptide.summary(estimated), AMOUNTS / AMOUNTS.sum()
    assert table["abundance"].sum() == pytest.approx(1)
    assert truth.between(table["lower"][truth.index], table["upper"][truth.index]).sum() >= 20
    # 40% of one protein's peptides are unseen, and 0.2% of the other's.
    ratio = estimated.posterior["abundance"].sel(protein="single_sites") / estimated.posterior[
        "abundance"
    ].sel(protein="many_sites")
    assert abs(ratio.mean() - truth["single_sites"] / truth["many_sites"]) < 4 * ratio.std() < 0.4
    assert estimated.constant_data["fraction"].sel(origin="outliers") == pytest.approx(0.03, abs=0.01)


def test_indistinguishable_and_unlabelled_proteins_are_marked(estimated):
    table = peptide.summary(estimated)
    members = table.loc[["protein0", "copy"]]
    assert members["group"].tolist() == ["protein0"] * 2 and (members["lower"] == 0).all()
    assert members["abundance"].sum() == pytest.approx(members["group_abundance"].iloc[0])
    assert np.isnan(table.loc["=dark", "abundance"])
    assert {"groups", "undetectable"} <= {note.check for note in diagnose_peptide_result(estimated).notes}


def test_saved_result_exports_the_same_table(estimated, tmp_path):
    smtrace.export(estimated, tmp_path)
    pd.testing.assert_frame_equal(
        peptide.summary(smtrace.load(tmp_path / "posterior.nc")),
        peptide.summary(estimated),
        check_dtype=False,
        check_index_type=False,
    )
    table = pd.read_csv(tmp_path / "abundance.csv")
    assert table.columns[:4].tolist() == ["protein", "abundance", "lower", "upper"]
    assert table["protein"].iloc[-1] == "'=dark"
    assert "simulated reads only" in (tmp_path / "report.html").read_text()


def test_wrong_error_rates_fail_the_check(reads):
    with pytest.warns(UntrustedFitWarning, match="predictive check: in channel"):
        peptide.estimate_abundance(reads[:5000], LIBRARY, PARAMS | {"p_detach": 0.15}, draws=80, seed=0)


@pytest.mark.filterwarnings("ignore:.*of the reads")  # each single sequence is a poor library
def test_surrogate_has_the_gradient_of_the_enumerated_likelihood(monkeypatch):
    library = peptide.build_library({"a": "DKADK", "b": "ADKCAYK", "c": "DKDDK"})
    reads = peptide.simulate_mixture(library, PARAMS, molecules=400, cycles=5, seed=0).values
    captured = []

    def capture_arguments(rng, log_likelihood, start, visibility, *arguments, **options):
        captured.extend([log_likelihood, start, visibility])
        return sample_counts(rng, log_likelihood, start, visibility, *arguments, **options)

    monkeypatch.setattr(abundance, "sample_counts", capture_arguments)
    peptide.estimate_abundance(reads, library, PARAMS, draws=400, seed=0)
    log_likelihood, start, visibility = captured
    by_sequence = np.array(
        [np.exp(peptide.classify_reads(reads, [name], PARAMS, cut=0)["log_z"]) for name in library.dye_seqs]
    )
    density = library.copies @ by_sequence / visibility[:, None]
    points = start[:, None] * np.array([[1, 1.2, 0.9], [1, 0.85, 1], [1, 1, 1.2]])
    expected = np.log(points.T @ density).sum(axis=1) - points.sum(axis=0)
    actual, gradient = log_likelihood(points)
    np.testing.assert_allclose(gradient[:, 0], density @ (1 / (start @ density)) - 1, atol=0.01)
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=0.15)


def test_sampler_matches_quadrature():
    observed, prior = np.array([0.0, 3, 200]), Prior(np.zeros((3, 1)), 1.0)

    def evaluate_poisson(counts):
        return observed @ np.log(counts) - counts.sum(axis=0), observed[:, None] / counts - 1

    draws = np.log(
        sample_counts(
            np.random.default_rng(0), evaluate_poisson, observed + 1, np.ones(3), 500, fixed_prior=prior
        ).counts
    )
    grid = np.linspace(-25, 7, 20_000)
    log_density = observed[:, None] * grid - np.exp(grid) + logistic.logpdf(grid)
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    for power in (1, 2):
        chain_means = (draws**power).mean(axis=1)
        error = chain_means.mean(axis=0) - density @ grid**power / density.sum(axis=1)
        assert (abs(error) < 5 * chain_means.std(axis=0, ddof=1) / np.sqrt(len(draws))).all()


def test_library_without_proteins_is_refused():
    with pytest.raises(ValueError, match="which protein each peptide comes from"):
        peptide.estimate_abundance(np.ones((2, 5, 3)), ["0", "1", "2"], PARAMS)
