"""Put the groups of a result together, with a record of how it was made."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr

from smtrace.inference.plan import SamplingPlan
from smtrace.io.arviz_layout import arrange_group
from smtrace.io.results import build_provenance
from smtrace.models.context import fill_priors
from smtrace.models.settings import Model
from smtrace.models.terms import TERMS_BY_NAME
from smtrace.results.posterior import Aligned
from smtrace.results.trajectories import Trajectories


def assemble_groups(
    aligned: Aligned, requested: Model, plan: SamplingPlan, lengths: np.ndarray, memory_mb: float, **run: int
) -> dict[str, xr.Dataset]:
    """Return every group of the result. `lengths` are those of the traces as given, and `run` holds the
    seed and other facts about the run."""
    model, traces, trajectories = aligned.model, aligned.traces, Trajectories(aligned)
    terms = {
        n: {"used": bool(getattr(model, n)), "reason": plan.reasons.get(n, "set by the model")}
        for n in TERMS_BY_NAME
    }
    if reason := plan.reasons.get("rate_variation"):
        terms["rate_variation"] = {"used": bool(model.rate_variation), "reason": reason}
    posterior = aligned.posterior.assign_attrs(
        **build_provenance(),
        **traces.attrs,
        **run,
        result_type="traces",
        model=replace(model, priors=fill_priors(model, aligned.problem.data.scales)).to_json(),
        requested_model=requested.to_json(),
        terms=json.dumps(terms),
        term_doubts=json.dumps(plan.doubts),
        min_level_gain=plan.min_level_gain,
        states_found=plan.state_count,
        states_pooled=0,
        searches=plan.search_count,
        searches_agreeing=plan.agreeing_count,
    )
    groups = {
        "posterior": posterior,
        "sample_stats": aligned.build_sample_stats(),
        "log_likelihood": aligned.build_log_likelihood(),
        "observed_data": traces[
            [name for name in ("signal", "direct_excitation") if name in traces]
        ].assign_coords(traces.coords),
        "constant_data": traces.drop_vars(["signal", "channel"]).assign(
            recorded_frames=("trace_name", lengths)
        ),
        "trajectory": trajectories.build_summary(),
        "trajectory_samples": trajectories.build_samples(memory_mb),
        "sites": trajectories.build_sites(memory_mb),
        "sampler_state": trajectories.build_sampler_state(),
    }
    return {name: arrange_group(name, group) for name, group in groups.items()}
