"""The sites and detectors of the terms, on simulated residuals."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

import smtrace as smt
from smtrace.models.autoregression import compute_predictors, whiten_residuals
from smtrace.models.parameters import Parameters
from smtrace.models.residuals import Residuals
from smtrace.models.settings import Model
from smtrace.models.site import Sizes
from smtrace.models.sites import SITES
from smtrace.models.terms import TERMS, TERMS_BY_NAME
from smtrace.models.terms.varying_brightness import detect_varying_brightness
from studies.experiments import simulate_experiment

FRAMES = 8000
DETECTED_TERMS = ("hum", "correlated", "shared_noise", "tails", "blur")


def build_residuals(values):
    values = np.reshape(values, (FRAMES, -1))
    label, sd = np.arange(FRAMES) // 50 % 2, np.broadcast_to(values.std(axis=0), values.shape)
    level, partial = 5 * sd * label[:, None], np.zeros((values.shape[1], 0))
    return Residuals(values / sd, level, sd, label, np.array([FRAMES]), partial, 1e-4)


def find_estimates(name, values):
    """Return the estimates of a term that are worth their cost."""
    term, residuals = TERMS_BY_NAME[name], build_residuals(values)
    cost = term.compute_cost(Sizes(2, residuals.values.shape[1], 1, order=1, tone=1), FRAMES)
    return [estimate for estimate in term.estimate_effect(residuals) if estimate.gain > cost]


def test_every_parameter_is_a_site_and_every_term_a_setting():
    assert set(Parameters._fields) == set(SITES)
    assert {name for term in TERMS for name in (term.name, *term.settings)} <= set(vars(smt.ICON()))


def test_a_saved_model_that_lacks_a_term_loads_with_it_off():
    settings = json.loads(smt.ICON.published().to_json())
    del settings["hum"], settings["hum_frequencies"], settings["tails"]
    assert Model.from_json(json.dumps(settings)) == smt.ICON.published()


@pytest.mark.parametrize("seed", range(10))
def test_no_detector_responds_to_white_noise(seed):
    values = np.random.default_rng(seed).normal(size=(FRAMES, 2))
    assert [name for name in DETECTED_TERMS if find_estimates(name, values)] == []


@pytest.mark.parametrize("seed", range(3))
def test_partial_correlations_are_recovered_and_whiten_the_noise(seed):
    rng = np.random.default_rng(seed)
    partial = rng.uniform(0.3, 0.7, (1, 3)) * rng.choice([-1, 1], 3)
    white, (coefficients, ratio) = rng.normal(size=FRAMES), compute_predictors(partial)
    noise = lfilter([ratio[0, 0]], [1, *-coefficients[0, -1]], white)
    estimate = find_estimates("correlated", noise)[0]
    assert estimate.settings["noise_order"] == 3
    np.testing.assert_allclose(
        np.column_stack(list(estimate.values.values())), partial, atol=4 / np.sqrt(FRAMES)
    )
    whitened = whiten_residuals(noise[:, None], np.arange(FRAMES) > 0, partial)
    np.testing.assert_allclose(whitened[3:, 0], white[3:], atol=1e-9)


@pytest.mark.parametrize("mains", [49.93, 60.04])
def test_tones_are_found_with_their_amplitudes(mains):
    phase = 2 * np.pi * mains * 1e-4 * np.arange(FRAMES)
    values = np.random.default_rng(0).normal(size=FRAMES) + 2 * np.cos(phase) + 0.5 * np.sin(3 * phase)
    (estimate,) = find_estimates("hum", values)
    np.testing.assert_allclose(estimate.settings["hum_frequencies"], [mains, 3 * mains], atol=0.1)
    np.testing.assert_allclose(estimate.values["hum_amplitude"].squeeze(), [[2, 0], [0, 0.5]], atol=0.12)


def test_skewed_noise_gets_a_tail_on_its_long_side():
    (estimate,) = find_estimates("tails", -np.random.default_rng(0).gamma(3, size=FRAMES) + 3)
    assert estimate.values["tail_shift"][0, 0] < -0.5


def test_shared_noise_gets_loadings_of_the_right_signs():
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.5], [-0.5, 1]], FRAMES)
    (estimate,) = find_estimates("shared_noise", values)
    assert estimate.values["noise_loading"].prod() == pytest.approx(-0.5, abs=0.05)


@pytest.mark.parametrize("acceptor_yield", [0.6, 1, 1.7])
@pytest.mark.parametrize(("memory", "sd"), [(0, 0), (0, 0.2), (0.95, 0.1)])
def test_varying_brightness_is_told_from_unequal_dyes(acceptor_yield, memory, sd):
    efficiency, rng = np.array([0.2, 0.5, 0.8]), np.random.default_rng(1)
    level = np.column_stack([1 - efficiency, acceptor_yield * efficiency])
    gain = np.exp(sd * lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=FRAMES)))
    clean = simulate_experiment(0, level, noise=0, lengths=(FRAMES,), blur=True).traces[0]
    signal = gain[:, None] * clean + rng.normal(0, 0.08, clean.shape)
    assert bool(detect_varying_brightness(signal, np.array([FRAMES]))) == (sd > 0)
