"""Apply a posterior to traces that were not fitted."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import expm
from scipy.special import logsumexp

from smtrace.analysis.access import find_sample_draws, get_draws, get_group, model_of
from smtrace.analysis.dwells import select_even_indices
from smtrace.analysis.idealize import idealize
from smtrace.analysis.labels import attach_units
from smtrace.analysis.verdict import UntrustedFitWarning
from smtrace.io.options import format_list
from smtrace.io.results import InferenceData
from smtrace.io.traces import as_traces, get_frame_times
from smtrace.models.context import build_structure
from smtrace.models.kinetics import count_substeps
from smtrace.models.unmasked_data import select_unmasked
from smtrace.preparation import prepare_traces
from smtrace.workflow.restoration import convert_samples, restore_problem
from smtrace.workflow.trace_sampler import TraceSampler

DECODED_PATH_COUNT = 40
MIN_SCORED_SAMPLES = 20  # stored samples are reused up to this count, to average over each trace's parameters
MAX_MATCHED_FRAMES = 20_000
# By how much a trace's log density per value falls short of the fitted traces'.
RETRY_DEFICIT, WARNING_DEFICIT = 0.1, 0.5


class Decoding(NamedTuple):
    """Posterior summaries of new traces in working units, along their unmasked frames."""

    votes: np.ndarray  # (frame, state) fractions of the paths
    level: np.ndarray  # (trace, state, channel)
    drift: np.ndarray  # (frame, channel)
    drift_sd: np.ndarray
    log_density: np.ndarray  # (trace,)


class NewTraces:
    """Traces prepared as a fit's were, together with that fit's samples."""

    def __init__(
        self, idata: InferenceData, data: Any, dt: float | None, masks: bool, condition: str | None, seed: int
    ) -> None:
        self.idata, self.model, self.fitted = idata, model_of(idata), restore_problem(idata)
        self.posterior, sites = get_group(idata, "posterior"), get_group(idata, "sites")
        self.stride, self.seed = int(self.posterior.attrs["stride"]), seed
        self.traces, _, self.lengths = prepare_traces(
            self._check_traces(as_traces(data, dt=dt)),
            dt=None,
            masks=masks,
            stride=self.stride,
            automatic=not self.model.paper,
        )
        self.data = select_unmasked(self.traces)._replace(dt=self.fitted.data.dt)
        if self.model.poisson and not self.data.is_counts():
            raise ValueError(
                "the fit is of photon counts, but the new traces have negative or fractional values"
            )
        self.samples = convert_samples(self.fitted, self.model, sites)
        self._match_slots(sites["path"].to_numpy())
        self._select_condition(condition)

    def _check_traces(self, traces: xr.Dataset) -> xr.Dataset:
        attrs, expected = self.posterior.attrs, self.posterior["channel"].to_numpy().tolist()
        actual = traces["channel"].to_numpy().tolist()
        if sorted(actual) == sorted(expected):
            traces = traces.sel(channel=expected)
        elif len(actual) != len(expected):
            raise ValueError(f"the fit has the channels {expected}, but the new traces have {actual}")
        if len({unit for unit in (attrs["signal_unit"], traces.attrs["signal_unit"]) if unit}) > 1:
            raise ValueError(
                f"the fit is in {attrs['signal_unit']}, but the data are in {traces.attrs['signal_unit']}"
            )
        frame_time, frame_times = attrs["dt"] / self.stride, get_frame_times(traces)
        if attrs["time_unit"] != "frame" and traces.attrs["time_unit"] == "frame":
            traces = as_traces(traces, dt=frame_time)
        elif attrs["time_unit"] != "frame" and not np.allclose(frame_times, frame_time, rtol=1e-3, atol=0):
            raise ValueError(
                f"the fit has dt={frame_time:g}, but the new traces have dt={frame_times.max():g}; "
                "its noise and kinetics per frame do not apply to them"
            )
        return traces.assign_coords(channel=expected)

    def _match_slots(self, paths: np.ndarray) -> None:
        """Find the reported state of each (sample, slot) from the stored paths. A slot that a path lacks
        takes the state of the slot with the nearest level."""
        fitted, shape = self.fitted, (self.model.slots, self.posterior.sizes["state"])
        frames = select_even_indices(fitted.frames, MAX_MATCHED_FRAMES)
        states = get_group(self.idata, "trajectory_samples")["state"].to_numpy()
        states = states[:, np.flatnonzero(fitted.data.kept)[frames]]
        slots, row = (
            paths[:, np.flatnonzero(fitted.timeline.shown)[frames]],
            list(self.model.level_index or range(shape[0])),
        )
        self.slot_state, self.slot_frames = np.zeros((2, len(paths), shape[0]), int)
        for index, (slot, state, sample) in enumerate(zip(slots, states, self.samples, strict=True)):
            cell = np.ravel_multi_index((slot[state >= 0], state[state >= 0]), shape)
            counts, level = np.bincount(cell, minlength=np.prod(shape)).reshape(shape), sample.level[row]
            distance = ((level[:, None] - level) ** 2).sum(axis=-1) + 1 - np.eye(shape[0])
            nearest = np.where(counts.any(axis=1), distance, np.inf).argmin(axis=1)
            self.slot_state[index], self.slot_frames[index] = (
                counts.argmax(axis=1)[nearest],
                counts.sum(axis=1),
            )

    def _select_condition(self, condition: str | None) -> None:
        """Replace the pooled kinetics of the samples by those of one condition."""
        names = self.posterior["condition"].to_numpy().tolist() if "condition" in self.posterior.dims else []
        if condition is None and not names:
            return
        if condition not in names:
            raise ValueError(f"condition is {condition!r}, but the fit has rates for the conditions {names}")
        rates = get_draws(self.idata, "rate")[find_sample_draws(self.idata), names.index(condition)]
        rows = expm(rates * self.fitted.data.dt / count_substeps(build_structure(self.model)))
        for index, state in enumerate(self.slot_state):
            log_rows = np.log(
                np.maximum(rows[index][np.ix_(state, state)] / np.bincount(state)[state], 1e-30)
            )
            start = self.samples[index].log_transition[-1]
            self.samples[index] = self.samples[index]._replace(log_transition=np.vstack([log_rows, start]))

    def start_sampler(self, *, is_flexible: bool = False) -> TraceSampler:
        seed = int(np.random.default_rng([self.seed, is_flexible]).integers(2**62))
        sampler = TraceSampler(
            self.fitted, self.model, self.samples, self.data, seed, is_flexible=is_flexible
        )
        sampler.find_main_modes(self.slot_frames[-1].astype(float))
        return sampler

    def decode_paths(self, sampler: TraceSampler) -> Decoding:
        problem, state_count = sampler.problem, self.posterior.sizes["state"]
        votes, weights = np.zeros((problem.frames, state_count)), []
        level, drift = (
            np.zeros((problem.traces, state_count, problem.channels)),
            np.zeros((2, *problem.signal.shape)),
        )
        for index in np.linspace(len(self.samples) - 1, 0, DECODED_PATH_COUNT).round().astype(int):
            sample, state = sampler.draw_sample(index), self.slot_state[index]
            votes[np.arange(problem.frames), state[sample.slot]] += 1
            member = (state == np.arange(state_count)[:, None]) * (self.slot_frames[index] + 1e-6) + 1e-12
            level += member / member.sum(axis=1)[:, None] @ sampler.compute_slot_levels(sample.parameters)
            if sampler.model.drift:
                curve = problem.compute_drift(sample.parameters, sampler.model)
                drift += curve, curve**2
            weights.append(sample.log_weight)
        votes, level, (mean, square) = (total / DECODED_PATH_COUNT for total in (votes, level, drift))
        return Decoding(votes, level, mean, np.sqrt(np.abs(square - mean**2)), _average_weights(weights))

    def measure_deficit(self, sampler: TraceSampler, decoding: Decoding) -> np.ndarray:
        """Return by how much each trace's log density per value is below the fitted traces', beyond chance.

        Both are taken relative to the noise of the states that the frames are in.
        """
        problem, fitted = sampler.problem, self.fitted
        log_noise = np.log(np.median(get_draws(self.idata, "noise"), axis=0)[:, -fitted.channels :]).mean(
            axis=1
        )
        value_count = (~np.isnan(problem.signal)).sum(axis=1)
        total = decoding.log_density + np.bincount(problem.trace, decoding.votes @ log_noise * value_count)
        expected = get_group(self.idata, "sample_stats")["total_log_likelihood"].to_numpy().mean()
        expected /= (~np.isnan(fitted.signal)).sum()
        expected += get_draws(self.idata, "occupancy").mean(axis=0) @ log_noise
        counts = np.maximum(np.bincount(problem.trace, value_count), 1)
        return np.where(counts > 1, expected - total / counts - 3 / np.sqrt(counts), 0)

    def build_ideal(self, sampler: TraceSampler, decoding: Decoding) -> xr.Dataset:
        """Return what `idealize` would for a fit with these summaries."""
        fitted, problem, traces = self.fitted, sampler.problem, self.traces
        level_index = self.posterior["level_index"].to_numpy()
        level_votes = decoding.votes @ (level_index[:, None] == level_index)
        state = (decoding.votes * (level_votes == level_votes.max(axis=1)[:, None])).argmax(axis=1)
        level = fitted.convert_to_recorded(decoding.level, is_level=True)
        drift = fitted.convert_to_recorded(decoding.drift)
        drift_sd = np.abs(fitted.convert_to_recorded(decoding.drift_sd))
        if (brightness := problem.data.brightness) is not None:
            level *= (np.bincount(problem.trace, brightness) / problem.data.lengths)[:, None, None]
            drift, drift_sd = drift * brightness[:, None], drift_sd * brightness[:, None]

        def insert_masked(values: np.ndarray, fill: float) -> tuple:
            full = np.empty((traces.sizes["frame"], *values.shape[1:]), values.dtype)
            full[self.data.kept] = values
            full[traces["mask"].to_numpy() != 0] = fill
            return ("frame", "channel")[: values.ndim], full

        summary = {
            "state": insert_masked(state, -1),
            "probability": insert_masked(decoding.votes[np.arange(len(state)), state], 0),
            "drift": insert_masked(drift, np.nan),
            "drift_sd": insert_masked(drift_sd, np.nan),
            "own_level": (("trace_name", "state_number", "channel"), level),
        }
        coords = {name: traces.coords[name] for name in ("trace", "time", "channel", "trace_name")}
        groups = {
            "posterior": self.posterior,
            "trajectory": xr.Dataset(summary, coords),
            "observed_data": traces,
            "constant_data": traces.assign(recorded_frames=("trace_name", self.lengths)),
        }
        return idealize(groups)


def _average_weights(log_weights: list[np.ndarray]) -> np.ndarray:
    return logsumexp(log_weights, axis=0, b=1 / len(log_weights))


def decode_traces(
    idata: InferenceData,
    data: Any,
    *,
    dt: float | None = None,
    masks: bool = True,
    condition: str | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Return what `idealize` does, for traces that were not fitted. States keep the numbers of `idata`.

    Levels, noise and rates come from the posterior. Each trace's drift, own levels and hum are inferred.
    Warns with `UntrustedFitWarning` of traces that the posterior describes far worse than the fitted ones.

    Parameters
    ----------
    data, dt, masks
        As in `fit`. The channels and the frame time must be those of the fit.
    condition
        Whose rates to use, if the fit has several conditions.
    """
    new = NewTraces(idata, data, dt, masks, condition, seed)
    sampler = new.start_sampler()
    decoding = new.decode_paths(sampler)
    deficit = new.measure_deficit(sampler, decoding)
    if (
        new.fitted.model.drift is not False
        and not (new.model.poisson or new.model.paper)
        and deficit.max() > RETRY_DEFICIT
    ):
        flexible = new.decode_paths(new.start_sampler(is_flexible=True))
        is_better = flexible.log_density > decoding.log_density
        by_frame = is_better[sampler.problem.trace, None]
        choices = by_frame, is_better[:, None, None], by_frame, by_frame, is_better
        decoding = Decoding(*map(np.where, choices, flexible, decoding, strict=True))
        deficit = new.measure_deficit(sampler, decoding)
    if names := new.traces["trace_name"].to_numpy()[deficit > WARNING_DEFICIT].tolist():
        warnings.warn(
            f"the fit describes {len(names)} of {len(deficit)} new traces far worse than its own, so "
            f"their states may be wrong: {format_list(names)}. Check their unit and baseline",
            UntrustedFitWarning,
            stacklevel=2,
        )
    return new.build_ideal(sampler, decoding)


def score_traces(
    idata: InferenceData,
    data: Any,
    *,
    dt: float | None = None,
    masks: bool = True,
    condition: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return a row per new trace: its name, its scored `frames`, and its `log_predictive_density`.

    The density is in signal units, averaged over the stored posterior samples. The path is summed out
    exactly, and the trace's drift, own levels and hum by importance sampling. Options are those of
    `decode_traces`. Scores are comparable between fits with the same `stride` and `varying_brightness`.
    """
    new = NewTraces(idata, data, dt, masks, condition, seed)
    sampler, sample_count = new.start_sampler(), len(new.samples)
    repeat_count = -(-MIN_SCORED_SAMPLES // sample_count) if sampler.has_trace_parameters else 1
    weights = [
        sampler.draw_sample(index).log_weight for index in np.arange(sample_count)[::-1].repeat(repeat_count)
    ]
    is_observed = ~np.isnan(sampler.problem.signal).all(axis=1)
    frames = np.bincount(sampler.problem.trace, is_observed).astype(int)
    columns = {
        "trace": new.traces["trace_name"].to_numpy(),
        "frames": frames,
        "log_predictive_density": np.where(frames > 0, _average_weights(weights), 0),
    }
    return attach_units(pd.DataFrame(columns), idata)
