import numpy as np
import pytest
from scipy.signal import lfilter

import smtrace as smt
from smtrace.fitting import fit_unwarned
from smtrace.inference import sampler, slow_directions
from smtrace.inference.slow_directions import estimate_directions
from smtrace.models.settings import ADDED_TERMS
from studies.experiments import build_even_rates, simulate_experiment


def test_the_slowest_direction_is_found_at_its_scale():
    rng, expected = np.random.default_rng(0), np.array([3.0, -40, 0, 0.5])
    slow = lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], rng.normal(size=(4, 3000, 1)), axis=1)
    draws = slow * expected + rng.normal(size=(4, 3000, 4)) * [1, 10, 1, 0.2]
    constant, held = np.ones((4, 3000, 1)), np.where(slow > 2, np.nan, slow)
    vectors, weights = estimate_directions(list(np.concatenate([draws, constant, held], axis=-1)))
    np.testing.assert_allclose(vectors[0, :4] * np.sign(vectors[0, 0]), expected, rtol=0.2, atol=0.1)
    assert not vectors[:, 4:].any()
    assert weights[0] > 5 * weights[1:].max()


@pytest.mark.slow
def test_overlapping_levels_mix_in_fewer_draws_to_the_same_posterior(monkeypatch):
    traces = simulate_experiment(0, (0, 1), 0.8, build_even_rates(2, 4), [10_000]).traces
    model = smt.HMM(2, blur=False, correlated=False, tails=False, outliers=False)
    monkeypatch.setattr(sampler, "MIN_DIRECTED_DRAWS", np.inf)
    results = []
    for min_work in (np.inf, 0):
        monkeypatch.setattr(sampler, "MIN_DIRECTED_WORK", min_work)
        results.append(fit_unwarned(traces, model, seed=0, progress=False))
    levels = [idata["posterior"]["level"] for idata in results]
    plain, directed = (
        smt.convergence(idata)["ess"].min() / idata["posterior"].sizes["draw"] for idata in results
    )
    assert directed > 1.5 * plain
    difference = levels[0].mean(("chain", "draw")) - levels[1].mean(("chain", "draw"))
    assert (abs(difference) < 0.5 * levels[0].std(("chain", "draw"))).all()  # 3.5 errors at an ESS of 100


@pytest.mark.slow
def test_steps_keep_the_rates_of_each_condition(monkeypatch):
    monkeypatch.setattr(sampler, "MIN_DIRECTED_DRAWS", 0)
    monkeypatch.setattr(slow_directions, "MAX_JOINT_VALUES", 10)  # so that each trace takes its own steps
    monkeypatch.setattr("smtrace.fitting.find_mixing_problems", lambda _: [True])
    dwells = {"slow": 40, "fast": 10}
    molecules = {
        name: simulate_experiment(dwell, (0, 1), 0.2, build_even_rates(2, dwell), [700] * 2).traces
        for name, dwell in dwells.items()
    }
    model = smt.HMM(2, **dict.fromkeys(ADDED_TERMS, False) | {"own_levels": True}, rate_variation=False)
    options = {"chains": 2, "draws": 100, "max_draws": 200, "seed": 0, "progress": False}
    idata = fit_unwarned(smt.combine_conditions(molecules), model, **options)
    rates = smt.rates(idata)
    expected = 1 / rates["condition"].map(dwells)
    jump_counts = 700 * expected
    assert idata["posterior"].sizes["draw"] == 200
    assert (np.abs(np.log(rates["rate"] / expected)) < 3.5 / np.sqrt(jump_counts)).all()
    np.testing.assert_allclose(idata["posterior"]["noise"].mean(), 0.2, rtol=0.15)
