"""A posterior applied to traces that were not fitted."""

from functools import cache

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import Covariance, multivariate_normal, norm

import smtrace as smt
from smtrace.workflow.restoration import convert_samples, restore_problem
from studies.experiments import build_wave_drift, simulate_experiment
from tests.simulated.fits import fit_drifting_trace, run_quick_fit
from tests.simulated.paths import DT


@cache
def fit_steady_trace():
    return run_quick_fit(simulate_experiment(1).traces, dt=DT)


def test_a_drifting_trace_with_another_baseline_is_decoded():
    new = simulate_experiment(2, noise=0.2, drift=build_wave_drift(4))
    signal = new.traces[0] + 0.7
    signal[100:110] = np.nan
    ideal = smt.decode_traces(fit_drifting_trace(), signal)
    assert set(ideal) == set(smt.idealize(fit_drifting_trace()))
    assert np.mean(ideal["level_index"] == new.state) > 0.99
    assert np.nanstd(signal - ideal["level"] - ideal["drift"]) == pytest.approx(0.2, rel=0.1)


def test_traces_that_the_fit_does_not_describe_are_reported():
    new = simulate_experiment(2).traces[0]
    with pytest.warns(smt.UntrustedFitWarning, match="1 of 1 new traces"):
        smt.decode_traces(fit_drifting_trace(), 10 * new)
    with pytest.raises(ValueError, match="the new traces have dt=3"):
        smt.decode_traces(fit_drifting_trace(), new, dt=3)
    with pytest.raises(ValueError, match="has the channels"):
        smt.score_traces(fit_drifting_trace(), np.hstack([new, new]))


@pytest.mark.slow
def test_the_score_equals_the_forward_algorithm():
    idata, signal = fit_steady_trace(), simulate_experiment(3).traces[0][:, 0]
    assert not smt.terms(idata)["used"].any()
    samples = smt.sites(idata)
    rows, level, sd = (
        np.exp(samples["log_transition"]),
        samples["level"][..., 0],
        samples["precision"][..., 0] ** -0.5,
    )
    probability, total = rows[:, -1], 0.0
    for value in signal:
        probability = np.einsum("si,sij->sj", probability, rows[:, :-1]) * norm.pdf(value, level, sd)
        total += np.log(probability.sum(axis=1))
        probability /= probability.sum(axis=1, keepdims=True)
    (actual,) = smt.score_traces(idata, signal)["log_predictive_density"]
    assert actual == pytest.approx(logsumexp(total, b=1 / len(total)), abs=0.01)


def test_the_score_integrates_the_drift_out():
    """With the levels far apart the path is known, and the drift's integral is a Normal density."""
    old, new = (simulate_experiment(seed, level=(0, 5), drift=build_wave_drift(2)) for seed in (4, 5))
    idata = run_quick_fit(old.traces, memory_mb=0)  # one stored sample
    problem, model = restore_problem(idata), smt.model_of(idata)
    (sample,), unit = convert_samples(problem, model, idata["sites"].to_dataset()), problem.units.unit[0]
    assert smt.terms(idata).query("used").index.tolist() == ["drift"]
    weights = np.eye(sample.drift_weight.size)[:, None, None]
    basis = np.hstack(
        [problem.compute_drift(sample._replace(drift_weight=weight), model) for weight in weights]
    )
    slot = np.argsort(sample.level[:, 0])[new.state]
    covariance = basis @ basis.T / sample.drift_precision + np.diag(1 / sample.precision[slot, 0])
    covariance += (2 * problem.compute_drift(sample, model).std()) ** 2  # the baseline
    residual = (new.traces[0][:, 0] - problem.units.origin) / unit - sample.level[slot, 0]
    rows = np.exp(sample.log_transition)
    expected = multivariate_normal.logpdf(
        residual, cov=Covariance.from_cholesky(np.linalg.cholesky(covariance))
    )
    expected += (
        np.log(rows[slot[:-1], slot[1:]]).sum() + np.log(rows[-1] @ rows[:-1, slot[0]]) - 2000 * np.log(unit)
    )
    (actual,) = smt.score_traces(idata, new.traces)["log_predictive_density"]
    assert actual == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
def test_the_true_model_scores_highest():
    new = simulate_experiment(6).traces
    merged = run_quick_fit(
        simulate_experiment(1).traces, model=smt.HMM(2, correlated=False, tails=False, blur=False), dt=DT
    )
    true, wrong = (
        smt.score_traces(idata, new)["log_predictive_density"].item()
        for idata in (fit_steady_trace(), merged)
    )
    assert true > wrong + 100


@pytest.mark.slow
def test_compare_holds_out_whole_traces():
    traces, simple = (
        simulate_experiment(7, lengths=(400,) * 4).traces,
        {"correlated": False, "tails": False, "blur": False},
    )
    models = {count: smt.HMM(count, own_levels=False, **simple) for count in (2, 3)}
    table = smt.compare(traces, models, hold_out="traces", folds=2, draws=50, seed=0, progress=False)
    assert list(table.index) == [3, 2]
    assert table["elpd_diff"][2] < -4 * table["dse"][2]
    with pytest.raises(ValueError, match="folds=5 needs as many"):
        smt.compare(traces, models, hold_out="traces", folds=5)
