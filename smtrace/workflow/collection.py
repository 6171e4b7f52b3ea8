"""Turn a NumPyro run of a `Sweep`, with a user's own sites, into a result like `fit`'s."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr

from smtrace.inference.chain import SCALAR_SITES, Batch, advance_chain
from smtrace.inference.kernel import Sweep
from smtrace.inference.problem import Problem
from smtrace.inference.sampler import PATHS_PER_CHAIN
from smtrace.inference.search.pruning import get_support_test
from smtrace.inference.user_model import get_shift, trace_sample_sites
from smtrace.io.results import InferenceData, to_inference_data
from smtrace.results.assemble import assemble_groups
from smtrace.results.posterior import Aligned
from smtrace.runtime import double_precision

DRAW_FIELDS = (
    *("level", "variance", "log_transition", "occupancy", "log_likelihood"),
    *("drift_weight", "drift_size", "correlation", *SCALAR_SITES),
)
DETERMINISTIC_SITES = ("transition", "log_transition", "drift")  # of the trace model


def collect_draws(sweep: Sweep, mcmc: Any, *, memory_mb: float = 50) -> InferenceData:
    """Return a finished `numpyro.infer.MCMC` run as a result like `fit`'s, with its states aligned.

    The run's kernel is `sweep`, or one from its `build_kernel` or `block`. Your own sites join `posterior`,
    and `diagnose` checks their mixing; a name that is taken there gains the prefix "user_". The `shift` that
    your model adds is included in the drift. Each path is drawn again, given its draw's parameters.
    """
    draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
    for name, value in sweep.initial_values.items():
        if name not in draws or draws[name].shape[2:] != value.shape:
            raise ValueError(
                f"mcmc has no site {name!r} of shape {value.shape}; it is not a run of this Sweep"
            )
    model = partial(mcmc.sampler.model, *mcmc._args, **mcmc._kwargs)
    compute_shift = jax.jit(lambda sites: get_shift(trace_sample_sites(model, sites)))
    problem = Problem(sweep.problem.unmasked, sweep.problem.model)  # a copy, since its lanes are replaced

    def get_draw(chain: int, draw: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        sites = {name: values[chain, draw] for name, values in draws.items()}
        with double_precision():
            return sites, np.broadcast_to(compute_shift(sites), problem.signal.shape)

    chain_count, draw_count = draws["level"].shape[:2]
    spans = np.array_split(np.arange(draw_count), min(PATHS_PER_CHAIN, draw_count))
    rng = np.random.default_rng(sweep.seed)
    chains = [
        [_build_batch(sweep, problem, partial(get_draw, chain), span, rng) for span in spans]
        for chain in range(chain_count)
    ]
    traces = sweep.traces
    if "mask" not in traces:
        traces = traces.assign(mask=xr.zeros_like(traces["trace"], "int8")).assign_attrs(masks_disabled=1)
    aligned = Aligned(problem, sweep.plan.model, chains, traces)
    run = {"seed": sweep.seed, "warmup": mcmc.num_warmup, "complete": 1, "stride": 1}
    groups = assemble_groups(
        aligned, sweep.requested_model, sweep.plan, np.bincount(traces["trace"]), memory_mb, **run
    )
    del groups["sampler_state"]  # the sweep alone cannot resume the user's sites
    user_sites = {n: v for n, v in draws.items() if n not in (*sweep.initial_values, *DETERMINISTIC_SITES)}
    groups["posterior"] = _add_user_sites(groups["posterior"], user_sites)
    samples = groups["trajectory_samples"]
    pairs = zip(samples["sample_chain"].to_numpy(), samples["sample_draw"].to_numpy(), strict=True)
    if (shifts := np.array([get_draw(*pair)[1] for pair in pairs])).any():
        groups |= _add_shifts(groups, shifts, problem.data.kept)
    return to_inference_data(groups)


def _build_batch(
    sweep: Sweep, problem: Problem, get_draw: Callable[..., Any], span: np.ndarray, rng: np.random.Generator
) -> Batch:
    """Return the draws of `span`, each with the likelihood and the path that one sweep computes for it."""
    model, fields = sweep.plan.model, []
    for draw in span:
        sites, shift = get_draw(draw)
        parameters = problem.convert_sites({name: sites[name] for name in sweep.initial_values}, model)
        problem.lanes = problem.build_lanes(
            (problem.signal - shift / problem.units.unit).astype(problem.dtype)
        )
        support_test = get_support_test(problem) if draw == span[-1] else None
        batch = advance_chain(problem, model, (parameters, None), 1, rng, support_test, frozenset())
        fields.append([getattr(batch, name) for name in DRAW_FIELDS])
    return batch._replace(
        **dict(zip(DRAW_FIELDS, map(np.concatenate, zip(*fields, strict=True)), strict=True))
    )


def _add_user_sites(posterior: xr.Dataset, sites: dict[str, np.ndarray]) -> xr.Dataset:
    variables = {}
    for site, values in sites.items():
        name = f"user_{site}" if site in posterior.variables else site
        variables[name] = (
            ("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))),
            values,
        )
    return posterior.assign(variables).assign_attrs(user_sites=json.dumps(list(variables)))


def _add_shifts(groups: dict[str, xr.Dataset], shifts: np.ndarray, kept: np.ndarray) -> dict[str, xr.Dataset]:
    """Return the groups along frames, with the (sample, unmasked frame, channel) shifts in their drift."""
    summary, samples = groups["trajectory"], groups["trajectory_samples"]
    shift = xr.zeros_like(samples["emission"].variable)
    shift[:, kept] = shifts
    shift += 0 * samples["emission"].variable  # NaN in masked frames
    drift = summary["drift"].variable if "drift" in summary else 0.0
    variance = summary["drift_sd"].variable ** 2 if "drift" in summary else 0.0
    return {
        "trajectory": summary.assign(
            drift=drift + shift.mean("sample", skipna=False),
            drift_sd=(variance + shift.var("sample", skipna=False)) ** 0.5,
        ),
        "trajectory_samples": samples.assign(drift=shift + samples.variables.get("drift", 0.0)),
    }
