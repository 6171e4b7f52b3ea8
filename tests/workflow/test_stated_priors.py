"""Priors on single levels and rates."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.linalg import expm
from scipy.stats import gamma, lognorm, t

import smtrace as smt
from smtrace.fitting import fit_unwarned
from smtrace.models.settings import Model
from smtrace.models.stated_priors import DEFAULT_RATE_PRIOR
from tests.simulated.fits import run_quick_fit
from tests.simulated.paths import build_transition, draw_white_noise, simulate_markov_path

NO_TERMS = dict.fromkeys(["blur", "correlated", "outliers", "tails", "hum", "baseline_jumps"], False)


def assert_moments_match(draws, grid, log_density):
    weight = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weight)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weight))
    error = 4 / np.sqrt(draws.size / 10)  # the level's autocorrelation time is 4 to 8 draws
    assert draws.mean() == pytest.approx(mean, abs=error * sd)
    assert draws.std() == pytest.approx(sd, rel=error)


@pytest.mark.slow
def test_the_posterior_matches_quadrature():
    """The levels are 20 noise sd apart, so the path is known. The noise is fixed by its prior."""
    path, dt = simulate_markov_path(build_transition(5, 8), 60), 0.1
    signal = 10 + 2 * path + 0.1 * draw_white_noise(60)
    priors = smt.Priors(
        levels={0: dist.StudentT(3, 10.04, 0.02)},
        rates={(0, 1): dist.Gamma(8, 2)},
        noise=0.1,
        noise_shape=1e6,
    )
    idata = fit_unwarned(
        signal, smt.HMM(2, priors=priors, **NO_TERMS), dt=dt, draws=10_000, chains=2, seed=0, progress=False
    )
    posterior = idata["posterior"]

    level = np.linspace(9.8, 10.2, 1001)
    log_likelihood = -0.5 * (((signal[path == 0, None] - level) / 0.1) ** 2).sum(axis=0)
    draws = posterior["level"].to_numpy()[..., 0, 0]
    assert_moments_match(draws, level, log_likelihood + t.logpdf(level, 3, 10.04, 0.02))

    up, down = np.meshgrid(*[np.geomspace(0.02, 30, 150)] * 2)
    transition = expm(dt * np.moveaxis([[-up, up], [down, -down]], (0, 1), (2, 3)))
    log_density = np.log(transition[..., path[:-1], path[1:]]).sum(axis=-1) + np.log(up * down)
    log_density += np.log(transition[..., path[0]].mean(axis=-1))  # from the unseen start of the first frame
    log_density += gamma.logpdf(up, 8, scale=1 / 2)
    log_density += lognorm.logpdf(down, DEFAULT_RATE_PRIOR[1], scale=DEFAULT_RATE_PRIOR[0] / dt)
    assert_moments_match(posterior["rate"].to_numpy()[..., 0, 1], up, log_density)
    assert_moments_match(posterior["rate"].to_numpy()[..., 1, 0], down, log_density)
    assert smt.model_of(idata).priors.rates == priors.rates


def test_priors_are_stored_as_json_and_shown_as_given():
    priors = smt.Priors(
        levels={1: dist.TruncatedNormal(1, 2, low=0)}, rates={(0, 1): dist.LogNormal(0.7, 0.3)}
    )
    model = smt.HMM(2, priors=priors)
    assert Model.from_json(model.to_json()) == model != smt.HMM(2)
    assert "rates={(0, 1): LogNormal(0.7, 0.3)}" in repr(model)
    with pytest.raises(ValueError, match="not a class of numpyro"):
        Model.from_json(model.to_json().replace("LogNormal", "constraints"))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"levels": {0: 10.0}}, "dict of NumPyro distributions"),
        ({"levels": {2: dist.Normal()}}, "state 2, but the states are 0 to 1"),
        ({"levels": {0: dist.Poisson(3)}}, "continuous"),
        ({"rates": {(1, 1): dist.Exponential()}}, "has the key"),
        ({"rates": {(1, 0): dist.Exponential()}}, "forbidden"),
    ],
)
def test_invalid_priors_are_refused(priors, message):
    with pytest.raises(ValueError, match=message):
        smt.HMM(2, forbidden=[(1, 0)], priors=smt.Priors(**priors))


def test_a_prior_on_a_state_that_the_search_lacks_is_refused():
    signal = simulate_markov_path(build_transition(20, 20), 2000) + 0.2 * draw_white_noise(2000)
    with pytest.raises(ValueError, match="state 2, but the search found 2 states"):
        run_quick_fit(signal, model=smt.ICON(priors=smt.Priors(levels={2: dist.Normal()})))
