"""The sweep under NumPyro's own MCMC."""

import pickle
from dataclasses import replace

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Gibbs

import smtrace as smt
from smtrace.runtime import double_precision
from studies.experiments import simulate_experiment

DATA = simulate_experiment(31, level=(10, 20), noise=1.5, lengths=(600,))
SIGNAL = DATA.traces[0]
HUM = np.sin(np.arange(600) / 2)[:, None]
MODEL = smt.HMM.published(2)
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def sweep():
    with double_precision():
        return smt.Sweep(MODEL, SIGNAL)


def run_mcmc(kernel, *arguments, draws=200, **options):
    mcmc = MCMC(kernel, num_warmup=100, num_samples=draws, progress_bar=False, **options)
    mcmc.run(KEY, *arguments)
    return mcmc


def trace_sites(model, **options):
    with handlers.trace() as model_trace:
        model(**options)
    return {name: site["value"] for name, site in model_trace.items()}


def test_vectorized_chains_pickle_and_convert_to_arviz(x64, sweep):
    mcmc = pickle.loads(pickle.dumps(run_mcmc(sweep, num_chains=2, chain_method="vectorized")))
    draws = jax.device_get(mcmc.get_samples())
    signal = np.take_along_axis(draws["level"][..., 0], draws["path"], axis=1)
    np.testing.assert_allclose(signal.mean(axis=0), 10 + 10 * DATA.state, atol=5)
    np.testing.assert_allclose(np.sort(draws["level"].mean(axis=0)[:, 0]), [10, 20], atol=0.4)
    np.testing.assert_allclose(draws["level"].std(axis=0), 1.5 / np.sqrt(300), rtol=0.4)
    idata = az.from_numpyro(mcmc)
    np.testing.assert_array_equal(idata["observed_data"]["signal"], SIGNAL)
    assert abs(np.corrcoef(idata["posterior"]["level"][:, :, 0, 0])[0, 1]) < 4 / np.sqrt(200)


def test_model_arguments_must_match_the_sweep(x64, sweep):
    sweep.init(KEY, 0, None, (SIGNAL,), {})
    with pytest.raises(ValueError, match="other data"):
        run_mcmc(sweep, SIGNAL + 100)
    with pytest.raises(ValueError, match="takes no shift"):
        sweep.init(KEY, 0, None, (), {"shift": HUM})
    with pytest.raises(ValueError, match="init_params has"):
        sweep.init(KEY, 0, {"levels": 0}, (), {})


@pytest.mark.slow
def test_a_block_composes_with_nuts_and_its_draws_are_collected(x64, tmp_path):
    signal = SIGNAL + 0.8 * HUM
    sweep = smt.Sweep(MODEL, signal)

    def declare_model():
        sweep.model(signal, shift=numpyro.sample("amplitude", dist.Normal(0, 5)) * HUM)

    kernel = Gibbs([sweep.block(lambda sites: sites["amplitude"] * HUM), (NUTS(declare_model), None)])
    idata = smt.collect_draws(sweep, run_mcmc(kernel, num_chains=2, chain_method="sequential"))
    amplitude, error = idata["posterior"]["amplitude"].to_numpy(), 1.5 / np.sqrt(300)
    assert amplitude.mean() == pytest.approx(0.8, abs=4 * error)
    assert amplitude.std() == pytest.approx(error, rel=0.3)
    np.testing.assert_allclose(smt.levels(idata)["level"], [10, 20], atol=0.4)
    np.testing.assert_allclose(smt.idealize(idata)["drift"], 0.8 * HUM, atol=4 * error)
    assert np.mean(smt.idealize(idata)["state"] == DATA.state) > 0.99
    assert smt.diagnose(idata).ok
    smt.export(idata, tmp_path)
    assert "amplitude" in smt.load(tmp_path / "posterior.nc")["posterior"]


@pytest.mark.slow
def test_a_hyperparameter_of_a_prior_is_sampled(x64, sweep):
    def declare_model():
        mean = numpyro.sample("mean", dist.Normal(0, 1000))
        replace(sweep.model, priors=smt.Priors(level_mean=mean, level_sd=6))(SIGNAL)

    mean = np.asarray(run_mcmc(sweep.build_kernel(declare_model), draws=400).get_samples()["mean"])
    assert mean.mean() == pytest.approx(15, abs=4 * 6 / np.sqrt(2 * 150))
    assert mean.std() == pytest.approx(6 / np.sqrt(2), rel=0.25)


@pytest.mark.slow
def test_a_likelihood_on_a_level_is_honoured_or_refused(x64, sweep):
    slot, frames = int(np.argmin(sweep.initial_values["level"])), SIGNAL[DATA.state == 0]
    error = frames.std() / np.sqrt(len(frames))

    def declare_model():  # a second measurement, as precise as the trace and 4 standard errors above it
        level = trace_sites(sweep.model)["level"][slot, 0]
        numpyro.sample("calibration", dist.Normal(level, error), obs=frames.mean() + 4 * error)

    with pytest.raises(ValueError, match=r"calibration.*build_kernel"):
        run_mcmc(Gibbs([sweep.block(), (NUTS(declare_model), None)]))
    level = np.asarray(
        run_mcmc(sweep.build_kernel(declare_model), draws=400).get_samples()["level"][:, slot, 0]
    )
    assert level.mean() == pytest.approx(frames.mean() + 2 * error, abs=0.3 * error)
    assert level.std() == pytest.approx(error / np.sqrt(2), rel=0.25)


def test_models_that_the_sweep_would_sample_wrongly_are_refused(x64, sweep):
    def read_kinetics():
        numpyro.factor("known_rate", trace_sites(sweep.model)["transition"][0, 1])

    with pytest.raises(ValueError, match="log_transition"):
        sweep.build_kernel(read_kinetics)
    with pytest.raises(ValueError, match="data that the Sweep was made for"):
        sweep.build_kernel(lambda: sweep.model(SIGNAL + 100))
    other_prior = replace(sweep.model, priors=smt.Priors(level_sd=1))
    for model, site in [(lambda: sweep.model(shift=HUM), "signal"), (lambda: other_prior(SIGNAL), "level")]:
        with pytest.raises(ValueError, match=f"density of .'{site}'"):
            run_mcmc(Gibbs([sweep.block(), (NUTS(model), None)]))


def test_single_precision_is_refused():
    with pytest.raises(ValueError, match="enable_x64"):
        smt.Sweep(MODEL, DATA.traces)
