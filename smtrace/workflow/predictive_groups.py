"""The groups that ArviZ's prior and predictive checks read."""

from typing import Any

import numpy as np
import xarray as xr

from smtrace.analysis.access import find_sample_draws, get_draws, get_group, get_traces, model_of
from smtrace.io.results import InferenceData, get_groups, to_inference_data
from smtrace.models.context import build_structure
from smtrace.models.kinetics import count_substeps
from smtrace.runtime import double_precision
from smtrace.simulation import replicate
from smtrace.workflow.prior_sampling import DRAW, build_prior_groups, build_signal_group, count_signal_draws

PRIOR_DRAW_COUNT = 1000


def add_predictive_groups(
    idata: InferenceData, *, draws: int = 100, seed: int | None = None, memory_mb: float = 50
) -> InferenceData:
    """Return the result with `prior`, `prior_predictive`, `posterior_predictive` and `log_prior`.

    `arviz.plot_ppc_dist`, `plot_prior_posterior` and `psense_summary` read them. Each predictive group has
    `draws` replicates of the traces, or as many as fit in `memory_mb`. Masked frames are not modelled, so
    the replicates repeat their observed values. `log_prior` has a term for each top-level prior of the
    levels, the noise and the kinetics.
    """
    traces, posterior, rng = get_traces(idata), get_group(idata, "posterior"), np.random.default_rng(seed)
    count = count_signal_draws(traces, draws, memory_mb)
    budget_mb = (count + 0.5) * traces["signal"].nbytes / 1e6
    added = build_prior_groups(model_of(idata), traces, max(PRIOR_DRAW_COUNT, count), budget_mb, rng)
    replicates = replicate(idata, draws=count, seed=int(rng.integers(2**62)))["signal"].to_numpy()
    added["posterior_predictive"] = build_signal_group(replicates, traces)
    for name in ("prior_predictive", "posterior_predictive"):
        added[name]["signal"] = added[name]["signal"].where(traces["mask"] == 0, traces["signal"])
    states = dict.fromkeys(("state", "source", "target"), slice(posterior.sizes["state"]))
    added["prior"] = added["prior"].isel(states)
    return to_inference_data(get_groups(idata) | added | {"log_prior": _compute_log_prior(idata)})


def _compute_log_prior(idata: InferenceData) -> xr.Dataset:
    """Return each prior's log density at each draw, summed over states and channels."""
    import numpyro.distributions as dist

    posterior, model = get_group(idata, "posterior"), model_of(idata)
    priors: Any = model.priors  # filled, so none of the defaults is None
    terms: dict[str, Any] = {}
    channels = slice(-len(priors.level_mean), None)  # those that are modelled
    level, noise, rate = (get_draws(idata, name) for name in ("level", "noise", "rate"))
    # States that share a level and noise count once.
    _, distinct = np.unique(level[-1], axis=0, return_index=True)
    with double_precision():
        mean, sd = np.array(priors.level_mean), np.array(priors.level_sd)
        default = dist.Gamma((mean / sd) ** 2, mean / sd**2) if model.poisson else dist.Normal(mean, sd)
        terms["level"] = sum(
            np.asarray((priors.levels or {}).get(state, default).log_prob(level[:, state, channels])).sum(-1)
            for state in {*distinct.tolist(), *(priors.levels or ())}
        )
        if not model.poisson:
            precision = noise[:, distinct, channels] ** -2 * _estimate_variance_ratio(idata)[channels]
            prior = dist.Gamma(priors.noise_shape, priors.noise_shape * np.square(priors.noise))
            terms["noise"] = np.asarray(prior.log_prob(precision)).sum(axis=(1, 2))
        for (source, target), prior in (priors.rates or {}).items():
            terms[f"rate_{source}_{target}"] = np.asarray(prior.log_prob(rate[:, source, target]))
        hyperpriors = {
            "alpha": dist.Gamma(priors.alpha_prior[0], 1 / priors.alpha_prior[1]),
            "gamma": dist.Gamma(priors.gamma_prior[0], 1 / priors.gamma_prior[1]),
            "kappa": dist.LogNormal(np.log(priors.kappa_prior[0]), priors.kappa_prior[1]),
        }
        for name in hyperpriors.keys() & posterior.keys():
            terms[name] = np.asarray(hyperpriors[name].log_prob(get_draws(idata, name)))
    if priors.kappa and not priors.rates:  # a fixed stickiness multiplies the log probabilities of staying
        staying = np.diagonal(get_draws(idata, "transition"), axis1=1, axis2=2)
        terms["kappa"] = priors.kappa * np.log(staying).sum(axis=1) / count_substeps(build_structure(model))
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    variables = {name: (DRAW, np.reshape(terms[name], shape)) for name in sorted(terms)}
    return xr.Dataset(variables, {dim: posterior[dim].to_numpy() for dim in DRAW})


def _estimate_variance_ratio(idata: InferenceData) -> np.ndarray:
    """Return, per channel, the reported variance over that of the site `precision`, which has the prior.

    The two differ by what the noise terms add, which is taken as constant.
    """
    sites, index = get_group(idata, "sites"), find_sample_draws(idata)
    row = np.array(model_of(idata).level_index or range(sites.sizes["slot"]))
    paths = sites["path"].to_numpy()[:, :: 1 + sites.sizes["step"] // 10_000]
    log_precision = np.take_along_axis(np.log(sites["precision"].to_numpy()), row[paths, None], axis=1)
    log_noise = get_draws(idata, "occupancy")[index, None] @ np.log(get_draws(idata, "noise")[index])
    return np.exp(log_precision.mean(axis=(0, 1)) + 2 * log_noise.mean(axis=(0, 1)))
