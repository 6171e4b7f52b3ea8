"""Evenly spread segments of a large experiment, on which a search costs a fraction of the sweeps."""

from typing import NamedTuple

import numpy as np

from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import Candidate
from smtrace.models.residuals import Residuals
from smtrace.models.settings import Model
from smtrace.models.terms import OFFSETS, TERMS_BY_NAME
from smtrace.models.terms.hum import MAX_SEGMENT
from smtrace.models.terms.term import NEGLIGIBLE_GAIN

MIN_FRAMES, MAX_FRAMES = 12_000, 48_000  # in a subsample
REDUCTION, MIN_REDUCTION = 20, 4  # frames of the data for each one in the subsample
MIN_TRACE_FRAMES = 500
SEGMENT_FRAMES = 200


class Subsample(NamedTuple):
    problem: Problem
    frames: np.ndarray  # (frame,) the index of each in the full data


def _select_frames(length: int, fraction: float) -> np.ndarray:
    count = max(round(fraction * length), MIN_TRACE_FRAMES) // SEGMENT_FRAMES + 1
    if count * SEGMENT_FRAMES >= length:
        return np.arange(length)
    starts = np.linspace(0, length - SEGMENT_FRAMES, count).astype(int)
    return (starts[:, None] + np.arange(SEGMENT_FRAMES)).ravel()


def _detect_offset(problem: Problem) -> bool:
    """Return whether the start of the longest trace holds an offset, whose columns the gaps would break."""
    signal = max(problem.data.split_traces(problem.signal), key=len)[:MAX_SEGMENT].astype(float)
    centred = np.nan_to_num(signal - np.nan_to_num(signal).mean(axis=0))
    sd, label = np.broadcast_to(centred.std(axis=0) + 1e-9, signal.shape), np.zeros(len(signal), int)
    residuals = Residuals(centred / sd, 0 * sd, sd, label, np.array([len(signal)]), sd[:0].T, problem.data.dt)
    estimates = (estimate for name in OFFSETS for estimate in TERMS_BY_NAME[name].estimate_effect(residuals))
    return any(estimate.gain > 3 * NEGLIGIBLE_GAIN * len(signal) for estimate in estimates)


def has_frame_dependence(model: Model) -> bool:
    return any(getattr(model, name) for name in (*OFFSETS, "baseline_jumps"))


def build_subsample(problem: Problem) -> Subsample | None:
    """Return None if the data are small, or if the fit depends on the time of each frame."""
    data, model = problem.unmasked, problem.model
    fraction = np.clip(problem.frames / REDUCTION, MIN_FRAMES, MAX_FRAMES) / problem.frames
    if fraction * MIN_REDUCTION > 1 or has_frame_dependence(model):
        return None
    parts = [_select_frames(length, fraction) for length in data.lengths.tolist()]
    lengths = np.array([len(part) for part in parts])
    frames = np.concatenate(parts) + np.repeat(np.cumsum(data.lengths) - data.lengths, lengths)
    if len(frames) * MIN_REDUCTION > problem.frames or _detect_offset(problem):
        return None
    signal = data.signal[frames]
    signal[np.diff(frames, prepend=-1) > 1] = np.nan  # so that no lag reaches across a gap
    dt = data.dt * data.lengths.max() / lengths.max()  # so that a timescale gives as many nodes
    smaller = Problem(data._replace(signal=signal, lengths=lengths, dt=dt), model)
    smaller.cancelled = problem.cancelled
    return Subsample(smaller, frames)


def extend_candidate(candidate: Candidate, subsample: Subsample, problem: Problem) -> Candidate:
    """Return a candidate of the subsample as one of the full `problem`."""
    parameters = problem.units.compute_inverse().to_signal(
        candidate.problem.units.to_signal(candidate.parameters)
    )
    ratio = problem.frames / candidate.problem.frames
    extended = Candidate(
        problem, candidate.model, parameters, ratio * candidate.counts, ratio * candidate.occupancy
    )
    if not candidate.has_term("drift"):
        return extended
    drift = candidate.drift * candidate.problem.units.unit / problem.units.unit
    curve = [np.interp(np.arange(problem.frames), subsample.frames, channel) for channel in drift.T]
    return extended.replace_drift(np.transpose(curve))
