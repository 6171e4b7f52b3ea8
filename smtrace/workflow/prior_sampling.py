"""Draws from a model's prior, in the units of a result."""

from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from smtrace.inference.chain import SCALAR_SITES, summarize_draws
from smtrace.inference.problem import Problem
from smtrace.io.results import InferenceData, to_inference_data
from smtrace.models.context import build_structure
from smtrace.models.kinetics import count_substeps
from smtrace.models.parameters import Parameters
from smtrace.models.settings import Model, check_count
from smtrace.models.sites import get_site_names
from smtrace.models.unmasked_data import select_unmasked
from smtrace.preparation import prepare_traces
from smtrace.results.generator import compute_generator
from smtrace.simulation import draw_signals, draw_sites

DRAW = ("chain", "draw")


def sample_prior(
    model: Model,
    data: Any,
    *,
    draws: int = 1000,
    dt: float | None = None,
    masks: bool = True,
    stride: int | None = None,
    seed: int | None = None,
    memory_mb: float = 50,
) -> InferenceData:
    """Draw parameters and traces from a model's prior. `smtrace.plot.prior_predictive` shows the result.

    `data` set the lengths, the units and the default priors, with `dt`, `masks` and `stride` as in `fit`.
    Undecided terms are off, except ICON's drift.

    Returns
    -------
    xarray.DataTree
        `prior` has the variables of a fit's `posterior`, such as `level`, `noise` and `rate`. A state keeps
        the number under which its prior was stated, so states are not sorted by level. `prior_predictive`
        has the `signal` of as many of the first draws as fit in `memory_mb`. Masked frames are NaN there and
        in `observed_data`.
    """
    if not isinstance(model, Model):
        raise ValueError(f"model must be a model such as ICON(), IHMM() or HMM(3), not {model!r}")
    traces = prepare_traces(data, dt=dt, masks=masks, stride=stride, automatic=not model.paper).traces
    groups = build_prior_groups(model, traces, draws, memory_mb, np.random.default_rng(seed))
    observed = traces[["signal"]].where(traces["mask"] == 0).assign_coords(traces.coords)
    return to_inference_data(groups | {"observed_data": observed})


def count_signal_draws(traces: xr.Dataset, draws: int, memory_mb: float) -> int:
    """Return how many replicates of the traces fit in `memory_mb`; at least 1 and at most `draws`."""
    check_count("draws", draws, 1, 10**6)
    if not (isinstance(memory_mb, Real) and memory_mb >= 0):
        raise ValueError(f"memory_mb must be a number from 0 up, not {memory_mb!r}")
    return int(np.clip(memory_mb * 1e6 / traces["signal"].nbytes, 1, draws))


def build_signal_group(signals: np.ndarray, traces: xr.Dataset) -> xr.Dataset:
    """Return (draw, frame, channel) replicates of the traces as a predictive group."""
    coords = {**traces["signal"].coords, "chain": [0], "draw": np.arange(len(signals))}
    return xr.Dataset({"signal": ((*DRAW, "frame", "channel"), signals[None])}, coords, traces.attrs)


def build_prior_groups(
    model: Model, traces: xr.Dataset, draws: int, memory_mb: float, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """Return the groups `prior` and `prior_predictive`."""
    signal_count = count_signal_draws(traces, draws, memory_mb)
    sites = draw_sites(model, traces, {}, draws, {*get_site_names(model), "log_transition"}, rng)
    signals = draw_signals(
        model, traces, {name: values[:signal_count] for name, values in sites.items()}, rng
    )
    variables = _summarize_sites(Problem(select_unmasked(traces), model), sites)
    coords = dict.fromkeys(("state", "source", "target"), np.arange(model.slots))
    coords |= {"chain": np.arange(1), "draw": np.arange(draws), "channel": traces["channel"].to_numpy()}
    shaped = {name: ((*DRAW, *dims), values[None]) for name, (dims, values) in variables.items()}
    return {
        "prior": xr.Dataset(shaped, coords, traces.attrs),
        "prior_predictive": build_signal_group(signals, traces),
    }


def _summarize_sites(problem: Problem, sites: dict[str, np.ndarray]) -> dict[str, tuple[tuple, np.ndarray]]:
    """Return the dimensions and the draws of each variable that `posterior` has."""
    model, count = problem.model, len(sites["level"])
    neutral = problem.units.to_signal(problem.build_neutral_parameters(model))
    repeated = Parameters(*(np.broadcast_to(value, (count, *np.shape(value))) for value in neutral))
    drawn = summarize_draws(
        problem, model, problem.units.compute_inverse().to_signal(repeated._replace(**sites))
    )
    rows, allowed = np.exp(drawn["log_transition"]), problem.get_context(model).switches.allowed[:-1]
    if model.priors.rates:
        rate = sites["jump_rate"][:, :-1] * allowed * (1 - np.eye(model.slots))
        rate -= rate.sum(axis=-1, keepdims=True) * np.eye(model.slots)
    else:
        substep_time = problem.data.dt / count_substeps(build_structure(model))
        rate = compute_generator(rows[:, :-1], allowed) / substep_time
    by_state, by_channel = ("state", "channel"), ("channel",)
    variables = {
        "level": (by_state, problem.convert_to_recorded(drawn["level"], is_level=True)),
        "noise": (by_state, np.abs(problem.convert_to_recorded(np.sqrt(drawn["variance"])))),
        "occupancy": (
            ("state",),
            (rows[:, -1:] @ np.linalg.matrix_power(rows[:, :-1], problem.frames))[:, 0],
        ),
        "rate": (("source", "target"), rate),
        **{name: ((), sites[name]) for name in SCALAR_SITES if name in sites},
    }
    if model.has_term("drift"):
        variables["drift_size"] = by_channel, np.abs(problem.convert_to_recorded(drawn["drift_size"]))
    if model.correlated:
        variables["correlation"] = (
            by_channel,
            drawn["correlation"] * np.ones(problem.unmasked.signal.shape[1]),
        )
    return variables
