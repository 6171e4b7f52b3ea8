from itertools import islice

import numpy as np
import pytest
from scipy.optimize import brentq

from smtrace import peptide
from smtrace.peptide.em import ROUNDING, iterate_em
from smtrace.peptide.m_step import run_m_step
from smtrace.peptide.messages import Totals
from smtrace.peptide.problem import Evaluation, make_problem
from smtrace.peptide.tables import Statistics
from tests.peptide.cases import SEQUENCE, compute_z_scores, make_params, simulate_reads


def make_misspecified_problem(seed):
    """Two runs with outliers, decaying detachment and intensities that the model gets wrong."""
    rng = np.random.default_rng(seed)
    params = make_params(p_contaminant=0.05, p_initial_detach=0.1, p_initial_detach_decay=0.6)
    runs = [simulate_reads(params, molecules=500, seed=[seed, run]).values for run in range(2)]
    runs = [reads * rng.lognormal(0, 0.15, (len(reads), 1, 1)) for reads in runs]
    problem = make_problem(
        runs, [SEQUENCE] * 2, params, share=["p_dud", "p_detach", "sig"], refit_intensities=True
    )
    size = len(problem.start)
    return problem, np.where(
        problem.is_rate, rng.uniform(0.01, 0.45, size), problem.start * rng.uniform(0.8, 1.3, size)
    )


@pytest.mark.parametrize("seed", range(3))
def test_plain_em_rises_and_rests_at_the_accelerated_optimum(seed):
    problem, values = make_misspecified_problem(seed)
    log_likelihoods = []
    for _ in range(6):
        at = problem.run_e_step(values)
        log_likelihoods.append(at.log_likelihood)
        values = run_m_step(problem, at)
    assert (np.diff(log_likelihoods) > 0).all()

    path = list(islice(iterate_em(problem, values, 1e-7), 300))
    log_likelihoods = np.array([iterate.at.log_likelihood for iterate in path])
    assert path[-1].converged
    assert (np.diff(log_likelihoods) >= 2 * ROUNDING * log_likelihoods[0]).all()
    np.testing.assert_allclose(run_m_step(problem, path[-1].at), path[-1].at.values, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
def test_stops_within_the_stated_distance(tolerance):
    for seed in range(3):
        problem = make_problem(simulate_reads(seed=seed), SEQUENCE)
        (*_, coarse), (*_, exact) = (iterate_em(problem, problem.start, limit) for limit in (tolerance, 1e-9))
        assert np.abs((coarse.at.values - exact.at.values) / problem.unit).max() < 2 * tolerance


@pytest.mark.parametrize("seed", range(20))
def test_correction_contracts_towards_its_fixed_point(seed):
    """Equations 85-90: with the E-step fixed, P moves towards its root from either side and never past it."""
    rng = np.random.default_rng(seed)
    channels = rng.integers(1, 4)
    sites, dud = rng.integers(1 + (channels == 1), 4, channels), rng.uniform(0.3, 0.8, channels)
    live = (1 - dud) / (1 - np.prod(dud**sites))
    root = brentq(lambda p: np.prod((1 - live + live * p) ** sites) - p, 0, 1 - 1e-6, xtol=1e-15)

    models = [{"p_dud": rng.uniform(0.05, 0.95), "mu": 1, "sig": 1, "bg_sig": 1} for _ in sites]
    dye_seq = "".join(str(c) * count for c, count in enumerate(sites))
    problem = make_problem(np.ones((1, 5, channels)), dye_seq, {"channel_models": models})
    trials = np.zeros((2, 3 + 2 * channels))
    trials[:, -channels:] = sites * (1 - live), sites * live
    moments = np.zeros((3, *problem.runs[0].space.level_counts.T.shape))
    statistics = Statistics(trials, np.zeros((2, 5)), moments, np.array([0.0, 1.0]))

    values, unseen = problem.start, []
    while len(unseen) < 2000 and not np.allclose(
        problem.runs[0].unpack_values(values)["p_dud"], dud, rtol=0, atol=1e-8
    ):
        unseen.append(np.prod(problem.runs[0].unpack_values(values)["p_dud"] ** sites))
        values = run_m_step(
            problem, Evaluation(values, 0, None, None, [Totals(0, None, None, statistics)], {})
        )
        np.testing.assert_allclose(
            problem.runs[0].unpack_values(values)["p_dud"], 1 - (1 - unseen[-1]) * live
        )  # equation 91
    gaps = np.array(unseen) - root
    assert 1 < len(gaps) < 2000
    assert (np.sign(gaps) == np.sign(gaps[0])).all()
    assert (np.diff(np.abs(gaps)) < 0).all()


@pytest.mark.filterwarnings("ignore:.*predictive check")  # the biased fits may fail it
@pytest.mark.parametrize(("bg_sig", "biased", "sign"), [(500.0, "none", -1), (4000.0, "whatprot", 1)])
def test_only_the_exact_correction_recovers_the_dud_rate(bg_sig, biased, sign):
    params = make_params(p_dud=0.4, bg_sig=bg_sig)
    reads = simulate_reads(params, molecules=30_000)
    exact, other = (
        peptide.fit(reads, SEQUENCE, params, correction=rule, seed=0) for rule in ("exact", biased)
    )
    assert abs(compute_z_scores(exact, params)).max() < 4
    assert sign * compute_z_scores(other, params)["p_dud[0]"] > 5


def test_start_next_to_a_bound_is_not_mistaken_for_convergence():
    start = make_params(p_edman_failure=1e-12, p_initial_block=1, p_bleach=1e-12)
    assert (
        abs(compute_z_scores(peptide.fit(simulate_reads(), SEQUENCE, start, seed=0), make_params())).max() < 4
    )


def test_pilot_fit_leads_to_the_same_optimum():
    reads = simulate_reads(molecules=25_000)
    problem = make_problem(reads, SEQUENCE)
    *_, direct = iterate_em(problem, problem.start, 1e-7)
    history = peptide.fit(reads, SEQUENCE, draws=10).em_history
    np.testing.assert_allclose(history["value"][-1], direct.at.values[:-3], rtol=1e-5, atol=1e-5)
    assert history["passes"][-1] < direct.passes


def test_extrapolated_last_step_agrees_with_a_pass_at_its_values():
    problem = make_problem(simulate_reads(molecules=25_000), SEQUENCE)
    *_, exact = iterate_em(problem, problem.start, 1e-10)
    start = problem.clip_values(exact.at.values * 1.002)
    *_, evaluated, last = iterate_em(problem, start, 1e-6)
    assert (last.step, last.converged, last.passes) == ("extrapolated", True, evaluated.passes)
    assert np.abs((last.at.values - exact.at.values) / problem.unit).max() < 1e-6
    assert last.at.log_likelihood == pytest.approx(
        problem.run_e_step(last.at.values).log_likelihood, abs=1e-4
    )
