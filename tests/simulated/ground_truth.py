"""Results with the truth in place of the posterior, for cases that need no fit."""

from dataclasses import replace

import numpy as np
import xarray as xr

import smtrace as smt
from smtrace.io.results import to_inference_data
from tests.simulated.fits import fit_drifting_trace
from tests.simulated.paths import DT, build_transition, draw_white_noise, simulate_markov_path


def build_truth(data, state, level, noise, transition, *, level_index=None, correlation=None, **terms):
    """Return a result whose every draw is the given truth. A `state` of -1 masks the frame."""
    traces, state = smt.as_traces(data, dt=DT), np.asarray(state, np.int8)
    count, channels, masked = len(transition), traces.sizes["channel"], state < 0
    level = np.broadcast_to(np.reshape(level, (count, -1)), (count, channels)).astype(float)
    level_index = np.arange(count) if level_index is None else np.array(level_index)
    settings = dict.fromkeys(["blur", "outliers", "own_levels", "poisson"], False) | terms
    model = replace(smt.IHMM(16), correlated=correlation is not None, **settings)
    by_state, pairs, along = ("state", "channel"), ("source", "target"), ("sample", "frame", "channel")
    draw = {
        **dict.fromkeys(["n_states", "n_occupied"], count),
        "n_levels": level_index.max() + 1,
        "level": (by_state, level),
        "noise": (by_state, noise * np.ones_like(level)),
        "occupancy": ("state", np.bincount(state[~masked], minlength=count) / (~masked).sum()),
        "transition": (pairs, transition),
        "rate": (pairs, (transition - np.eye(count)) / DT),
        **({} if correlation is None else {"correlation": ("channel", [correlation] * channels)}),
    }
    posterior = xr.Dataset(draw).expand_dims(chain=[0, 1], draw=np.arange(10))
    posterior = posterior.assign_coords(channel=traces["channel"], level_index=("state", level_index))
    summary = {
        "state": ("frame", state),
        "probability": ("frame", 1.0 - masked),
        "own_level": (
            ("trace_name", "state_number", "channel"),
            np.tile(level, (traces.sizes["trace_name"], 1, 1)),
        ),
    }
    samples = {
        "state": (along[:2], state[None]),
        "emission": (along, np.where(masked[:, None], np.nan, level[state])[None]),
    }
    sites = {"level": (("sample", "slot", "channel"), level[None])}
    if correlation is not None:
        sites["correlation"] = ("sample", "channel"), [[correlation] * channels]
    groups = {
        "posterior": posterior.assign_attrs(
            fit_drifting_trace()["posterior"].attrs | {"model": model.to_json(), "min_level_gain": 0.0}
        ),
        "sample_stats": xr.Dataset({"total_log_likelihood": xr.zeros_like(posterior["n_states"], float)}),
        "observed_data": traces,
        "constant_data": traces.drop_vars(["signal", "channel"]).assign(
            mask=("frame", masked.astype(np.int8))
        ),
        "trajectory": xr.Dataset(summary, traces.coords),
        "trajectory_samples": xr.Dataset(
            samples, {name: ("sample", [0]) for name in ("sample_chain", "sample_draw")}
        ),
        "sites": xr.Dataset(sites),
    }
    return to_inference_data(groups)


def build_hopping_truth(*lifetimes, frames=2000, channels=1, **settings):
    """Return `known` for evenly spaced levels with white noise."""
    transition = build_transition(*lifetimes)
    path = simulate_markov_path(transition, frames)
    level = np.array(settings.get("level_index", range(len(lifetimes))))
    return build_truth(
        level[path, None] + 0.2 * draw_white_noise((frames, channels)),
        path,
        level,
        0.2,
        transition,
        **settings,
    )


def build_flat_truth(frames=500):
    return build_truth(draw_white_noise(frames), np.zeros(frames), [0], 1.0, np.ones((1, 1)))
