"""Simulated traces: from a model's prior, from chosen values, or from a fit's posterior."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpyro import handlers
from scipy.linalg import expm

from smtrace.analysis.access import get_group, get_traces, model_of
from smtrace.io.results import InferenceData
from smtrace.io.traces import as_traces
from smtrace.models.context import build_structure, build_switches
from smtrace.models.kinetics import count_substeps
from smtrace.models.moments import compute_noise_moments
from smtrace.models.parameters import Parameters
from smtrace.models.settings import Model, check_count
from smtrace.models.site import Sizes
from smtrace.models.sites import build_neutral_values, get_site_names
from smtrace.models.unmasked_data import select_unmasked
from smtrace.results.generator import compute_generator
from smtrace.runtime import QUICK_COMPILE, double_precision

# Leaving these out lets the compiler skip their draws when the rows are given.
UNREPORTED = ("alpha", "gamma", "kappa", "log_stick")


def simulate(
    model: Model,
    frames: int | Sequence[int] = 1000,
    *,
    channels: int | None = None,
    dt: float | None = None,
    seed: int | None = None,
    level: Any = None,
    noise: Any = None,
    rate: Any = None,
    transition: Any = None,
    drift: Any = None,
    **sites: Any,
) -> xr.Dataset:
    """Draw traces from a model. Whatever is not given is drawn from its prior; undecided terms are off.

    Parameters
    ----------
    frames
        The length of the trace, or of each of several.
    level, noise
        `(state,)` or `(state, channel)`; `noise` may be one number. Give one row for each state of the model.
    rate, transition
        `(source, target)` rates per second (per frame without `dt`), or probabilities per frame.
    drift
        A `(frame,)` or `(frame, channel)` curve of your own to add, traces end to end.
    sites
        Values of any other sites, such as `correlation=0.7` or `outlier_share=0.01`.

    Returns
    -------
    xarray.Dataset
        Traces as `read` returns them, with `true_state` (at the end of each frame), `true_drift`,
        `true_level`, `true_noise` and `true_transition`.
    """
    if unknown := sorted(set(sites) - set(get_site_names(model))):
        raise ValueError(f"this model has no site {unknown[0]!r}; it has {', '.join(get_site_names(model))}")
    lengths = np.atleast_1d(frames)
    channels = channels or (np.shape(level)[1] if np.ndim(level) == 2 else 1)
    if "correlation" in sites:
        sites["correlation"] = np.broadcast_to(sites["correlation"], channels)
    if level is not None:
        sites["level"] = _expand_to_slots("level", level, model, channels)
    # The noise's variance over that of its innovations.
    inflation = (
        1
        / (1 - sites.get("correlation", 0) ** 2)
        / np.prod(1 - np.square(sites.get("partial_correlation", [0])), axis=-1)
    )
    if noise is not None:
        if not (np.asarray(noise) > 0).all():
            raise ValueError("noise must be positive")
        sites["precision"] = _expand_to_slots("noise", noise, model, channels) ** -2 * inflation
    if rate is not None or transition is not None:
        sites["log_transition"] = _compute_log_rows(model, rate, transition, dt or 1.0)
    shift = 0.0 if drift is None else np.reshape(drift, (lengths.sum(), -1))
    drawn = _draw_once(model, sites, seed, frames=lengths, channels=channels, dt=dt, shift=shift)

    signal, index = drawn["signal"], build_switches(model, model.slots).level_index
    path = drawn["path"] if model.paper else np.delete(drawn["path"], np.cumsum(lengths + 1) - lengths - 1)
    neutral = build_neutral_values(Sizes(model.slots, channels, len(lengths)))
    parameters = Parameters(**{name: drawn.get(name, value) for name, value in neutral.items()})
    variance = compute_noise_moments(parameters, poisson=bool(model.poisson))[1]
    return as_traces(np.split(signal, np.cumsum(lengths)[:-1]), dt=dt).assign(
        true_state=("frame", path),
        true_drift=(("frame", "channel"), np.zeros(signal.shape) + drawn.get("drift", 0) + shift),
        true_level=(("state", "channel"), drawn["level"][index]),
        true_noise=(("state", "channel"), np.sqrt(variance)[index]),
        true_transition=(("source", "target"), drawn["transition"]),
    )


def _expand_to_slots(name: str, values: Any, model: Model, channels: int) -> np.ndarray:
    """Return (slot, channel) values. States that share a level read the same row."""
    values = np.asarray(values, float)
    rows = int(build_switches(model, model.slots).level_index.max()) + 1
    if values.ndim and (len(values) != rows or values.size not in (rows, rows * channels)):
        raise ValueError(
            f"{name} has shape {values.shape}, but the model has {rows} levels and {channels} channels"
        )
    return np.resize(
        np.broadcast_to(values.reshape(rows, -1) if values.ndim else values, (rows, channels)),
        (model.slots, channels),
    )


def _compute_log_rows(model: Model, rate: Any, transition: Any, dt: float) -> np.ndarray:
    """Return the site `log_transition` for given kinetics, with traces starting at equilibrium."""
    if rate is not None and transition is not None:
        raise ValueError("give rate or transition, not both")
    given, same = np.asarray(transition if rate is None else rate, float), np.eye(model.slots)
    if given.shape != same.shape or not (given[same == 0] >= 0).all():
        raise ValueError(f"rate or transition must be {model.slots} by {model.slots}, with no negative jump")
    if rate is None and not (np.allclose(given.sum(axis=1), 1) and (given >= 0).all()):
        raise ValueError("each row of transition must be probabilities that sum to 1")
    substep_count = count_substeps(build_structure(model))
    rows = given
    if rate is not None or substep_count > 1:
        rows = expm(
            (compute_generator(given) if rate is None else dt * (given - same * given.sum(axis=1)))
            / substep_count
        )
    start = np.linalg.matrix_power(rows, 2**20).mean(axis=0)
    return np.log(np.maximum(np.vstack([rows, start / start.sum()]), 1e-300))


def _run_model(
    model: Model, key: jax.Array, values: dict[str, Any], data: Any, **options: Any
) -> dict[str, Any]:
    seeded = handlers.seed(handlers.substitute(model, values), key)
    trace = handlers.trace(seeded).get_trace(data, observed=False, **options)
    return {name: site["value"] for name, site in trace.items()}


def _create_key(rng: np.random.Generator) -> jax.Array:
    return jax.random.key(rng.integers(2**62), impl="philox4x32")


def _draw_once(
    model: Model, values: dict[str, Any], seed: int | None, **options: Any
) -> dict[str, np.ndarray]:
    """Return the value of every site of one run of the model without data."""

    def run_model(key: jax.Array, values: dict[str, Any]) -> dict[str, jax.Array]:
        drawn = _run_model(model, key, values, None, **options)
        return {name: value for name, value in drawn.items() if name not in UNREPORTED}

    with double_precision():
        key = _create_key(np.random.default_rng(seed))
        return jax.device_get(jax.jit(run_model, compiler_options=QUICK_COMPILE)(key, values))


def draw_sites(
    model: Model,
    traces: xr.Dataset,
    given: dict[str, np.ndarray],
    count: int,
    names: Iterable[str],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return `count` draws of the sites `names`. Each of `given` has a leading axis of that length."""

    def run_model(inputs: tuple[jax.Array, dict[str, Any]]) -> dict[str, jax.Array]:
        drawn = _run_model(model, *inputs, traces)
        return {name: drawn[name] for name in names}

    with double_precision():
        run_all = jax.jit(partial(jax.lax.map, run_model), compiler_options=QUICK_COMPILE)
        return jax.device_get(run_all((jax.random.split(_create_key(rng), count), given)))


def draw_signals(
    model: Model, traces: xr.Dataset, given: dict[str, np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Return (draw, frame, channel) replicates of the traces at `given` sites, with NaN in masked frames."""
    drawn = draw_sites(model, traces, given, len(given["level"]), ["signal"], rng)["signal"]
    signals = np.full((len(drawn), *traces["signal"].shape), np.nan)
    signals[:, select_unmasked(traces).kept] = drawn
    return signals


def sites(idata: InferenceData) -> dict[str, np.ndarray]:
    """Return samples of the NumPyro sites of `model_of(idata)`, for `Predictive` and `log_density`."""
    return {
        str(name): values.to_numpy().astype(np.int32 if name == "path" else float)
        for name, values in get_group(idata, "sites").items()
    }


def replicate(idata: InferenceData, draws: int | None = None, *, seed: int | None = None) -> xr.Dataset:
    """Return the fitted traces as the posterior would repeat them: one sample's parameters, a new path.

    With `draws`, `signal` gains a leading dimension `draw` of that length. If rates differ between traces,
    each replicate keeps its sample's path.
    """
    if draws is not None:
        check_count("draws", draws, 1, 10**6)
    samples, traces, rng = sites(idata), get_traces(idata), np.random.default_rng(seed)
    chosen = np.resize(rng.permutation(len(samples["path"])), draws or 1)
    given = {
        name: values[chosen] for name, values in samples.items() if name != "path" or "kinetics" in idata
    }
    signals = draw_signals(model_of(idata), traces, given, rng)
    if draws is None:
        return traces.assign(signal=traces["signal"].copy(data=signals[0]))
    return traces.assign(signal=(("draw", "frame", "channel"), signals))
