"""Prior draws, and the groups for ArviZ's checks."""

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive
from scipy.stats import kstest, lognorm, norm

import smtrace as smt
from tests.simulated.fits import BLEACHED_FROM, fit_fret_traces
from tests.simulated.paths import draw_white_noise

PRIORS = smt.Priors(
    levels={0: dist.Normal(10, 0.2), 1: dist.Normal(14, 0.1)},
    rates={(0, 1): dist.LogNormal(0.7, 0.3), (1, 0): dist.LogNormal(0, 0.1)},
    noise=0.01,
    noise_shape=100,
)


@pytest.mark.parametrize("blur", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_prior_draws_follow_the_stated_distributions(blur):
    result = smt.sample_prior(
        smt.HMM(2, blur=blur, priors=PRIORS), 12 + draw_white_noise(200), dt=0.02, seed=0
    )
    prior = result["prior"].sel(chain=0)
    assert kstest(prior["level"][:, 0, 0], norm(10, 0.2).cdf).pvalue > 0.001
    assert kstest(prior["rate"][:, 0, 1], lognorm(0.3, scale=np.exp(0.7)).cdf).pvalue > 0.001
    is_low = result["prior_predictive"]["signal"].to_numpy()[0, ..., 0] < 12
    jump_rate = (is_low[:, :-1] & ~is_low[:, 1:]).sum() / (is_low[:, :-1].sum() * 0.02)
    expected = np.average(prior["rate"][:, 0, 1], weights=is_low.mean(axis=1))
    assert jump_rate == pytest.approx(expected, rel=0.1)
    assert len(smt.plot.prior_predictive(result).axes) == 8
    plt.close("all")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_arviz_checks_read_the_predictive_groups():
    idata = smt.add_predictive_groups(fit_fret_traces(), draws=50, seed=0)
    replicates, observed = idata["posterior_predictive"]["signal"], idata["observed_data"]["signal"]
    assert replicates.shape == (1, 50, *observed.shape)
    np.testing.assert_allclose(replicates.std(), observed.std(), rtol=0.02)
    assert "signal" in az.plot_ppc_dist(idata, backend="none").data
    assert "level" in az.plot_prior_posterior(idata, backend="none").data
    assert (az.psense_summary(idata).filter(like="level", axis=0)["prior"] < 0.05).all()
    assert smt.diagnose(idata).summary == smt.diagnose(fit_fret_traces()).summary


@pytest.mark.slow
def test_the_fitted_model_applies_its_masks_to_the_traces_as_read():
    traces = fit_fret_traces()["observed_data"].to_dataset()
    drawn = Predictive(smt.model_of(fit_fret_traces()), smt.sites(fit_fret_traces()))(
        jax.random.key(0), traces, observed=False
    )
    assert drawn["signal"].shape[1] == pytest.approx(1600 + BLEACHED_FROM, abs=3)
