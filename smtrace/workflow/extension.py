"""More draws for a finished fit."""

import warnings
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from smtrace.analysis.access import get_group, get_requested_model, get_traces, model_of
from smtrace.analysis.diagnose import diagnose
from smtrace.analysis.dwells import select_even_indices
from smtrace.analysis.verdict import UntrustedFitWarning
from smtrace.inference.chain import Batch
from smtrace.inference.checkpoint import Checkpoint
from smtrace.inference.plan import SamplingPlan
from smtrace.inference.problem import Problem
from smtrace.inference.sampler import Sampler
from smtrace.inference.search.pruning import get_support_test
from smtrace.inference.workers import Progress, open_workers
from smtrace.io.results import InferenceData, get_groups, to_inference_data
from smtrace.models.settings import check_count
from smtrace.models.sites import get_site_names
from smtrace.models.terms import OFFSETS
from smtrace.results.alignment import merge_slots
from smtrace.results.assemble import assemble_groups
from smtrace.results.kinetics import add_kinetics, restore_kinetics
from smtrace.results.posterior import Aligned
from smtrace.workflow.restoration import (
    convert_samples,
    restore_problem,
)

FIRST_ROUND = 10**7  # past those of any fit, so that the random numbers are new
AVERAGED = ("own_level", "drift", "outlier_probability", "drift_disagreement", *OFFSETS)


class _Continuation(Aligned):
    """New draws, with the states of an earlier posterior."""

    def __init__(self, problem: Problem, chains: list[list[Batch]], idata: InferenceData) -> None:
        earlier = get_group(idata, "posterior")
        self.state_count = earlier.sizes["state"]
        super().__init__(problem, model_of(idata), chains, get_traces(idata))
        if not (problem.model.has_scheme or problem.kinetics):  # there, slots are in the reported order
            (level, noise, exits), (old_level, old_noise, old_exits) = map(
                _describe_states, (self.posterior, earlier)
            )
            distance = (
                ((level[:, None] - old_level) / old_noise) ** 2 + np.log(noise[:, None] / old_noise) ** 2
            ).sum(-1)
            self.state = linear_sum_assignment(distance + 0.1 * (exits[:, None] - old_exits) ** 2)[1][
                self.state
            ]
            self.states = merge_slots(self.slots, self.state, self.weight)
        self.level_index = earlier["level_index"].to_numpy()
        for name in ("posterior", "state_brightness"):
            vars(self).pop(name, None)

    def _find_reference(self) -> tuple[int, np.ndarray]:
        batch = np.abs(self.supported.sum(axis=1) - self.state_count).argmin()
        rank = np.lexsort((-self.slots.occupancy[self.ends[batch]], ~self.supported[batch]))
        return self.ends[batch], np.sort(rank[: self.state_count])


def _describe_states(posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each state's median level and noise, and the logarithm of its exit probability."""
    level, noise, transition = (
        np.median(posterior[name].to_numpy(), axis=(0, 1)) for name in ("level", "noise", "transition")
    )
    return level, noise, np.log(1 - np.diag(transition) + 1e-9)


def extend_fit(
    idata: InferenceData,
    draws: int = 500,
    *,
    progress: bool | Progress = True,
    memory_mb: float = 50,
    executor: Executor | None = None,
) -> InferenceData:
    """Return the result with `draws` more draws in each chain, also after `save` and `load`.

    Each chain resumes from its last state, and the earlier draws stay as they are. Ctrl-C returns the draws
    made so far. Other options, and the warning, are those of `fit`.
    """
    check_count("draws", draws, 1, 10**6)
    posterior, model = get_group(idata, "posterior"), replace(model_of(idata))
    if "sampler_state" not in idata:
        raise ValueError(
            "this result has no sampler state to resume, as it comes from collect_draws or from an earlier "
            "version of smtrace; fit again with a larger draws="
        )
    problem, attrs, offset = restore_problem(idata), posterior.attrs, int(posterior["draw"].max()) + 1
    state = get_group(idata, "sampler_state")
    if state.sizes["chain_index"] > posterior.sizes["chain"]:  # after a selection of chains
        state = state.isel(chain_index=posterior["chain"].to_numpy())
    counts = posterior.sizes["state"], int(posterior["level_index"].max()) + 1
    plan = SamplingPlan(model, convert_samples(problem, model, state[get_site_names(model)]), *counts)
    kinetics, values, support_test = None, None, get_support_test(problem)
    if "kinetics" in idata:
        kinetics, values = restore_kinetics(state, get_traces(idata), model)
        problem, support_test = kinetics.attach_to(problem), None
    with open_workers(executor, progress) as workers:
        checkpoint = Checkpoint(None, problem.unmasked, {}, int(attrs["seed"]))
        options = {"support_test": support_test, "kinetics": values, "first_round": FIRST_ROUND + offset}
        sampler = Sampler(problem, plan, workers, checkpoint, **options)  # type: ignore[arg-type]
        try:
            sampler.sample(0, draws)
        except KeyboardInterrupt:
            if not sampler.kept:
                raise
        finally:
            problem.cancelled.set()
    lengths = get_group(idata, "constant_data")["recorded_frames"].to_numpy()
    aligned = _Continuation(problem, sampler.get_chains(), idata)
    added = assemble_groups(aligned, get_requested_model(idata), plan, lengths, memory_mb)
    added = add_kinetics(added, kinetics, aligned) if kinetics else added
    extended = to_inference_data(_merge_groups(idata, added, memory_mb))
    extended["posterior"].attrs["complete"] = int(sampler.draw_count == draws)
    if not (verdict := diagnose(extended)).ok:
        warnings.warn(str(verdict), UntrustedFitWarning, stacklevel=2)
    return extended


def _merge_groups(
    idata: InferenceData, added: dict[str, xr.Dataset], memory_mb: float
) -> dict[str, xr.Dataset]:
    """Return the groups of `idata` with those of a continuation. `log_prior` would lack the new draws."""
    groups = {name: get_group(idata, name) for name in get_groups(idata) if name != "log_prior"}
    chains, offset = groups["posterior"]["chain"].to_numpy(), int(groups["posterior"]["draw"].max()) + 1
    fraction = 1 / (1 + groups["posterior"].sizes["draw"] / added["posterior"].sizes["draw"])
    join = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "exact"}
    for name in {"posterior", "sample_stats", "log_likelihood", "kinetics"} & set(added):
        later = added[name].assign_coords(chain=chains, draw=added[name]["draw"] + offset)
        groups[name] = xr.concat([groups[name], later], "draw", **join)  # type: ignore[call-overload]
    earlier_count = groups["sites"].sizes["sample"]
    max_count = max(earlier_count, memory_mb * 1e6 * earlier_count / groups["trajectory_samples"].nbytes)
    kept = select_even_indices(earlier_count + added["sites"].sizes["sample"], max_count)
    for name in ("trajectory_samples", "sites"):
        later = added[name].assign_coords(
            sample_chain=("sample", chains[added[name]["sample_chain"]]),
            sample_draw=added[name]["sample_draw"] + offset,
        )
        joined = xr.concat([groups[name], later], "sample", **join)  # type: ignore[call-overload]
        groups[name] = joined.isel(sample=kept).assign_coords(sample=np.arange(len(kept)))
    trajectory = _merge_summaries(groups["trajectory"], added["trajectory"], fraction)
    return groups | {"trajectory": trajectory, "sampler_state": added["sampler_state"]}


def _merge_summaries(earlier: xr.Dataset, later: xr.Dataset, fraction: float) -> xr.Dataset:
    """Return the per-frame summary of both runs; `later` has this `fraction` of the draws."""

    def average_runs(first: xr.Variable, second: xr.Variable) -> xr.Variable:
        return ((1 - fraction) * first + fraction * second).astype(first.dtype)

    old, new = earlier.variables, later.variables
    merged = {name: average_runs(old[name], new[name]) for name in AVERAGED if name in earlier}
    if "drift" in earlier:
        between = fraction * (1 - fraction) * (old["drift"] - new["drift"]) ** 2
        merged["drift_sd"] = (average_runs(old["drift_sd"] ** 2, new["drift_sd"] ** 2) + between) ** 0.5
    # Where the runs favour different states, each is taken to give its other votes to the other's state.
    agrees, p, q = old["state"] == new["state"], old["probability"], new["probability"]
    for_old = average_runs(p, q.where(agrees, np.minimum(q, 1 - q)))
    for_new = average_runs(p.where(agrees, np.minimum(p, 1 - p)), q)
    merged["state"] = old["state"].where(for_old >= for_new, new["state"])
    return earlier.assign(merged | {"probability": np.maximum(for_old, for_new)})
