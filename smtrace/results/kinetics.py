"""Add the draws of the kinetics model to the groups of a result."""

import json

import numpy as np
import xarray as xr
from scipy.linalg import expm

from smtrace.kinetics.design import build_design
from smtrace.kinetics.planning import KineticsPlan, build_plan, describe_experiment
from smtrace.laws import format_rate_laws
from smtrace.models.context import build_structure
from smtrace.models.kinetics import count_substeps
from smtrace.models.settings import Model
from smtrace.results.posterior import DRAW, Aligned
from smtrace.results.trajectories import Trajectories

VALUE_DIMS = {
    "coefficients": ("coefficient",),
    "spread": ("pair",),
    "deviation": ("group", "pair"),
    "population": ("group",),
    "log_fraction": ("population_index",),
    "log_initial": ("condition", "state"),
    "substeps": ("condition", "state"),
    "jumps": ("condition", "pair"),
    "expected_jumps": ("condition", "pair"),
}
QUANTILES = (0.5, 0.025, 0.975)


def add_kinetics(
    groups: dict[str, xr.Dataset], plan: KineticsPlan, aligned: Aligned
) -> dict[str, xr.Dataset]:
    """Return the groups with the draws of the kinetics model. Only `posterior` is required.

    `posterior.rate` becomes the median rate of the main population, for each condition if there are any.
    """
    values = {
        name: np.concatenate([batch.kinetics[name] for batch in aligned.batches]).reshape(
            *aligned.shape, *value.shape
        )
        for name, value in plan.values.items()
    }
    experiment, design, posterior = plan.experiment, plan.design, groups["posterior"]
    condition_count, state_count = len(experiment.frame_time), posterior.sizes["state"]
    table = design.offset.T + np.einsum("pck,...k->...cp", design.matrix, values["coefficients"])
    rate = np.zeros((*table.shape[:2], condition_count, state_count, state_count))
    rate[..., *design.pairs.T] = np.exp(table[:, :, :condition_count])
    rate -= rate.sum(axis=-1, keepdims=True) * np.eye(state_count)
    by_condition = {
        "rate": (("source", "target"), rate),
        "transition": (("source", "target"), expm(rate * experiment.frame_time[:, None, None])),
        "initial": (("state",), np.exp(values["log_initial"])),
        "occupancy": (
            ("state",),
            values["substeps"] / np.maximum(values["substeps"].sum(axis=-1, keepdims=True), 1),
        ),
    }
    variables: dict[str, tuple] = {}
    coords: dict[str, object] = {
        name: posterior[name].variable for name in (*DRAW, "state", "source", "target")
    }
    coords["pair"] = [f"{source}-{target}" for source, target in design.pairs]
    groups = dict(groups)
    posterior = posterior.drop_vars(["alpha", "gamma", "kappa"], errors="ignore")  # of the pooled rows only
    if plan.model.has_variation:
        posterior = posterior.assign(rate_spread=((*DRAW, "pair"), values["spread"])).assign_coords(
            pair=coords["pair"]
        )
        ratio = np.pad(table[:, :, condition_count:], ((0, 0), (0, 0), (1, 0), (0, 0)))
        variables["population_fraction"] = ("population",), np.exp(values["log_fraction"])
        variables["population_ratio"] = ("population", "pair"), np.exp(ratio)
        if "trajectory" in groups:
            groups["trajectory"] = groups["trajectory"].assign(
                _summarize_molecules(plan, values, table, ratio)
            )
    if experiment.laws:
        variables |= _build_law_variables(plan, values)
        coefficient = design.law_offset + values["coefficients"] @ design.law_matrix.T
        is_rate = np.array([name == "rate" for *_, name in design.labels])
        coefficient[..., is_rate] = np.exp(coefficient[..., is_rate])
        posterior = posterior.assign(law_coefficient=((*DRAW, "coefficient"), coefficient))
        posterior = posterior.assign_coords(
            coefficient=["{}-{} {}".format(*label) for label in design.labels]
        )
    if experiment.names:
        variables |= {name: (("condition", *dims), draws) for name, (dims, draws) in by_condition.items()}
        coords["condition"] = experiment.names
        coords["dt"] = "condition", experiment.frame_time
        if aligned.model.own_levels and "trajectory" in groups:
            variables |= _build_condition_emission(plan, aligned)
        posterior = posterior.assign(rate=((*DRAW, *variables.pop("rate")[0]), rate))
        posterior = posterior.assign_coords(condition=experiment.names)
    else:
        for name in ("rate", "transition", "initial"):
            dims, draws = by_condition[name]
            posterior = (posterior.assign_coords if name in posterior.coords else posterior.assign)(
                {name: ((*DRAW, *dims), draws[:, :, 0])}
            )
    kinetics = xr.Dataset(
        {name: ((*DRAW, *dims), draws) for name, (dims, draws) in variables.items()},
        coords,
        {"rate_laws": json.dumps(format_rate_laws(experiment.laws.items()))},
    )
    if "sampler_state" in groups:
        groups["sampler_state"] = groups["sampler_state"].assign(_build_resume_variables(plan, aligned))
    return groups | {"posterior": posterior, "kinetics": kinetics}


def _build_resume_variables(plan: KineticsPlan, aligned: Aligned) -> dict[str, tuple]:
    step = len(aligned.batches) // aligned.shape[0]
    variables: dict[str, tuple] = {
        "kinetics_pairs": (("kinetics_pair", "kinetics_end"), plan.design.pairs),
        "kinetics_centre": ("kinetics_pair", plan.design.centre),
        "kinetics_is_fitted": ("kinetics_trace", plan.is_fitted),
    }
    for name, dims in VALUE_DIMS.items():
        values = np.stack([batch.resume_kinetics[name] for batch in aligned.batches[step - 1 :: step]])
        variables[f"kinetics_{name}"] = ("chain_index", *(f"kinetics_{dim}" for dim in dims)), values
    return variables


def restore_kinetics(
    sampler_state: xr.Dataset, traces: xr.Dataset, model: Model
) -> tuple[KineticsPlan, list[dict[str, np.ndarray]]]:
    """Return the plan of a result with the group `kinetics`, and each chain's last values."""
    experiment = describe_experiment(traces, model)
    pairs, centre, is_fitted = (
        sampler_state[f"kinetics_{name}"].to_numpy() for name in ("pairs", "centre", "is_fitted")
    )
    design = build_design(
        pairs,
        centre,
        len(experiment.frame_time),
        population_count=sampler_state.sizes["kinetics_population_index"],
        laws=experiment.laws,
        covariates=experiment.covariates,
        detailed_balance=experiment.detailed_balance,
    )
    values = [
        {name: sampler_state[f"kinetics_{name}"].to_numpy()[chain] for name in VALUE_DIMS}
        for chain in range(sampler_state.sizes["chain_index"])
    ]
    plan = build_plan(
        experiment, design, bool(model.rate_variation), is_fitted, count_substeps(build_structure(model))
    )
    return plan._replace(values=values[0]), values


def _build_condition_emission(plan: KineticsPlan, aligned: Aligned) -> dict[str, tuple]:
    """Return each condition's mean levels and noise. A batch's draws repeat those of its last draw."""
    trajectories, problem = Trajectories(aligned), aligned.problem
    is_fitted = ~np.isnan(problem.signal).all(axis=1)
    weight = (plan.experiment.condition == np.arange(len(plan.experiment.names))[:, None]) * np.bincount(
        problem.trace, is_fitted
    )
    weight /= weight.sum(axis=1, keepdims=True)
    brightness = np.ones(len(is_fitted)) if problem.data.brightness is None else problem.data.brightness
    brightness = weight @ (
        np.bincount(problem.trace, brightness * is_fitted)
        / np.maximum(np.bincount(problem.trace, is_fitted), 1)
    )
    levels = np.array(
        [np.tensordot(weight, trajectories.compute_trace_levels(batch.last), 1) for batch in aligned.batches]
    )
    level = (
        problem.convert_to_recorded(levels.repeat(aligned.sizes, axis=0), is_level=True)
        * aligned.state_brightness[:, None]
    )
    level *= brightness[:, None, None]
    if aligned.model.poisson:
        noise = np.sqrt(level)
    else:
        factors = np.array([weight @ batch.last.factor[..., 0] ** -0.5 for batch in aligned.batches])
        shared = aligned.posterior["noise"].to_numpy().reshape(-1, 1, *level.shape[2:])
        noise = shared * factors.repeat(aligned.sizes, axis=0)[:, :, None]
    variables = {"level": level, "noise": noise}
    dims = ("condition", "state", "channel")
    return {
        name: (dims, draws.reshape(*aligned.shape, *draws.shape[1:])) for name, draws in variables.items()
    }


def _summarize_molecules(
    plan: KineticsPlan, values: dict[str, np.ndarray], table: np.ndarray, ratio: np.ndarray
) -> dict[str, tuple]:
    """Return each trace's rates and the probabilities of its population; NaN for a trace that is masked."""
    log_rate = table[:, :, plan.experiment.condition] + values["spread"][:, :, None] * values["deviation"]
    log_rate += np.take_along_axis(ratio, values["population"][..., None].astype(int), axis=2)
    scale = np.where(plan.is_fitted, 1, np.nan)[:, None]
    quantiles = scale * np.exp(np.quantile(log_rate, QUANTILES, axis=(0, 1)))
    probability = (values["population"][..., None] == np.arange(ratio.shape[2])).mean(axis=(0, 1))
    names = ("trace_rate", "trace_rate_lower", "trace_rate_upper")
    return {
        **{name: (("trace_name", "pair"), rates) for name, rates in zip(names, quantiles, strict=True)},
        "population_probability": (("trace_name", "population"), scale * probability),
    }


def _build_law_variables(plan: KineticsPlan, values: dict[str, np.ndarray]) -> dict[str, tuple]:
    """Return what `check_rate_laws` compares with the laws."""
    member = np.asarray(plan.inputs.condition)
    if plan.model.has_variation:
        member = member * (plan.is_fitted & ((values["population"] == 0).mean(axis=(0, 1)) > 0.5))[:, None]
    sizes, deviation = np.maximum(member.sum(axis=0), 1), values["deviation"] * values["spread"][:, :, None]
    mean, degrees = (member / sizes).T @ deviation, max((sizes - 1).sum(), 1)
    # A wrong law inflates `spread`, but not the variance within conditions.
    variance = member.sum(axis=1) @ (deviation - member @ mean) ** 2 / degrees
    variables = {"mean_deviation": mean, "mean_deviation_variance": variance[:, :, None] / sizes[:, None]}
    variables |= {name: values[name] for name in ("jumps", "expected_jumps")}
    return {name: (("condition", "pair"), draws) for name, draws in variables.items()}
