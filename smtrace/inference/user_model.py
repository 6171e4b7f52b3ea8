"""Inspect a user's NumPyro model that contains a trace model: its shift, and what depends on which site."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import init_to_sample
from numpyro.ops.provenance import eval_provenance

Sites = dict[str, Any]
ModelTrace = dict[str, dict[str, Any]]  # what `numpyro.handlers.trace` records


def trace_sample_sites(model: Callable[[], Any], values: Sites) -> ModelTrace:
    """Return the sample sites of `model` at `values`. Sites without a value are drawn from their priors."""

    def get_value(site: dict[str, Any]) -> Any:
        return values[site["name"]] if site.get("name") in values else init_to_sample(site)

    seeded = handlers.substitute(handlers.seed(model, 0), substitute_fn=get_value)
    return {name: site for name, site in handlers.trace(seeded).get_trace().items() if is_sample(site)}


def is_sample(site: dict[str, Any]) -> bool:
    return site["type"] == "sample"


def get_shift(model_trace: ModelTrace) -> jax.Array:
    """Return the `shift` with which the trace model was called."""
    return model_trace["signal"]["fn"].transforms[0].loc


def compute_log_densities(model_trace: ModelTrace) -> dict[str, jax.Array]:
    """Return each sample site's term of the joint log density."""
    return {
        name: jnp.sum(site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"]))
        for name, site in model_trace.items()
        if is_sample(site)
    }


def find_changed_sites(model_trace: ModelTrace, trace_model: Callable[..., Any], shift: Any) -> set[str]:
    """Return the sites of `trace_model(shift=shift)` whose log density is different in `model_trace`."""
    latent = {
        name: site["value"]
        for name, site in model_trace.items()
        if is_sample(site) and not site["is_observed"]
    }
    reference = trace_sample_sites(lambda: trace_model(shift=shift), latent)
    expected = compute_log_densities(reference)
    actual = compute_log_densities({name: model_trace[name] for name in reference if name in model_trace})
    return {
        name
        for name, value in expected.items()
        if not np.isclose(actual.get(name, np.inf), value, rtol=1e-9, equal_nan=True)
    }


def find_coupled_sites(model: Callable[[], Any], latent: Sites, swept: set[str]) -> set[str]:
    """Return the `swept` sites that the shift or a user's site reads, or whose prior reads a user's site."""

    def evaluate_sites(**values: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        model_trace = trace_sample_sites(model, values)
        return compute_log_densities(model_trace), jnp.asarray(get_shift(model_trace))

    site_inputs, shift_inputs = eval_provenance(evaluate_sites, **latent)
    coupled = set(shift_inputs)
    for name, inputs in site_inputs.items():
        if name in swept:
            coupled |= {name} if inputs - swept else set()
        elif name not in ("signal", "node_mean"):  # the trace model's observed sites
            coupled |= inputs
    return coupled & swept
