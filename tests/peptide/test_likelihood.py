import numpy as np
import pytest
from scipy.stats import chi2

from smtrace import peptide
from smtrace.peptide.problem import make_problem
from tests.peptide.cases import CYCLES, SEQUENCE, make_params, simulate_reads
from tests.peptide.enumeration import draw_params, enumerate_likelihood

MIXTURE = {"..0": 0.2, "fixed:00": 0.1, "0.0.0": 0.15}


@pytest.mark.parametrize(("dye_seq", "cycles"), [("0.00", 6), ("10.0.21", 4)])
def test_likelihood_matches_enumeration_over_dyes(dye_seq, cycles):
    rng = np.random.default_rng(cycles)
    for seed in range(2):
        params = draw_params(rng, int(max(dye_seq)) + 1)
        reads = peptide.simulate(dye_seq, params, molecules=30, cycles=cycles, seed=seed).values
        for correction in ("exact", "none"):
            expected = enumerate_likelihood(reads, dye_seq, params, seen_only=correction == "exact")
            actual = peptide.log_likelihood(reads, dye_seq, params, correction=correction)
            np.testing.assert_allclose(actual, np.log(expected), rtol=0, atol=1e-10)


@pytest.mark.parametrize("correction", ["exact", "whatprot", "none"])
def test_score_is_the_gradient(correction):
    params = draw_params(np.random.default_rng(1), 1) | {"p_contaminant": 0.1, "contaminants": MIXTURE}
    reads = peptide.simulate("0.00", params, molecules=200, cycles=6, seed=1)
    problem = make_problem(reads, "0.00", params, refit_intensities=True, correction=correction)
    assert problem.free.all()
    values, steps = problem.start, 1e-6 * np.diag(problem.unit)
    rises = [
        problem.run_e_step(values + step).log_likelihood - problem.run_e_step(values - step).log_likelihood
        for step in steps
    ]
    np.testing.assert_allclose(2 * steps @ problem.run_e_step(values).score, rises, rtol=1e-5, atol=1e-10)


def test_simulator_follows_the_likelihood():
    """At the truth the score has mean zero, so this statistic is chi-squared."""
    params = draw_params(np.random.default_rng(2), 1) | {"contaminants": MIXTURE}
    reads = peptide.simulate("0.00", params, molecules=50_000, cycles=6, seed=2)
    problem = make_problem(reads, "0.00", params, refit_intensities=True, contaminant=False)
    at, free = problem.run_e_step(problem.start), problem.free
    statistic = at.score[free] @ np.linalg.solve(at.information[np.ix_(free, free)], at.score[free])
    assert statistic < chi2.isf(1e-4, free.sum())


def test_simulator_is_seeded_and_drops_unseen_molecules():
    params = make_params(p_dud=0.5)
    reads = simulate_reads(params, molecules=20_000)
    assert reads.identical(simulate_reads(params, molecules=20_000))
    assert not np.array_equal(reads[:10], simulate_reads(params, molecules=20_000, seed=1)[:10])
    assert abs(len(reads) - 15_000) < 4 * np.sqrt(20_000 * 0.25 * 0.75)


def test_reads_do_not_depend_on_their_chunk_and_never_recompile(forbid_compiling):
    reads = simulate_reads(molecules=9000).values
    expected = peptide.log_likelihood(reads, SEQUENCE, make_params())
    peptide.fit(reads[:1500], SEQUENCE, draws=10)
    forbid_compiling()
    np.testing.assert_allclose(
        peptide.log_likelihood(reads[8001:8004], SEQUENCE, make_params()), expected[8001:8004]
    )
    peptide.fit(reads[:777], SEQUENCE, draws=10)


def test_impossible_reads_keep_a_finite_likelihood_and_score():
    reads = simulate_reads(molecules=10).values
    reads[0, 4] = 1e12
    reads[1, :, 0] = 20_000 * (np.arange(CYCLES) % 2)
    params = make_params(sig=10.0, bg_sig=1.0, p_detach=0)
    problem = make_problem(reads, SEQUENCE, params, contaminant=False)
    at = problem.run_e_step(problem.start)
    assert np.isfinite(at.log_likelihood)
    assert np.isfinite(at.information).all()


def test_large_state_space_is_refused():
    with pytest.raises(ValueError, match=r"hidden states, above the limit of 2,000"):
        peptide.fit(np.ones((3, 40, 10)), "0123456789" * 30)
