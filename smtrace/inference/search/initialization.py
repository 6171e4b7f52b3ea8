"""Initial values for a search. Each is drawn at random, so that chains agree only for good reasons."""

from collections.abc import Iterator

import numpy as np
import scipy

from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import Candidate, build_candidate, get_drift_settings
from smtrace.inference.search.drift_tracking import MIN_WINDOW, track_traces
from smtrace.inference.search.dwells import Clusters, cluster_dwells
from smtrace.models.drift import build_cosine_basis, build_design
from smtrace.models.level_grouping import has_clear_levels
from smtrace.models.settings import Model

MAX_INITIAL_STATES = 6
MAX_SEGMENT = 4000  # points in which dwells are sought; a longer trace is binned or sampled


def _draw_state_count(problem: Problem, rng: np.random.Generator, low: int, high: int) -> int:
    return min(int(rng.integers(low, high + 1)), problem.max_state_count)


def generate_steady_starts(problem: Problem, model: Model, rng: np.random.Generator) -> Iterator[Candidate]:
    """Yield a start for fast switching and one for slow switching, both with a flat baseline."""
    yield _initialize_from_histogram(
        problem, model, problem.signal, _draw_state_count(problem, rng, 2, 4), rng
    )
    if flat := _initialize_from_dwells(problem, model, rng, drifting=False, binned=rng.random()):
        yield flat


def generate_further_starts(problem: Problem, model: Model, rng: np.random.Generator) -> Iterator[Candidate]:
    """Yield a start with many states and, if the model allows it, several with drift."""
    signal, may_drift = problem.signal, "drift" in problem.open_terms or model.drift
    few, many = _draw_state_count(problem, rng, 2, 4), _draw_state_count(problem, rng, 5, MAX_INITIAL_STATES)
    crowded = _initialize_from_histogram(problem, model, signal, many, rng)
    yield crowded.replace_drift(np.zeros_like(signal)) if may_drift else crowded
    if may_drift:
        intervals = problem.get_sizes(model.replace_term("drift", True, **get_drift_settings(problem))).weight
        trend = np.concatenate(
            [
                _compute_running_mean(part, rng.uniform(0.7, 1.5) * len(part) / intervals)
                for part in problem.data.split_traces(signal)
            ]
        )
        yield _initialize_from_histogram(problem, model, signal - trend, few, rng).replace_drift(trend)
        for binned in (0.0, 1.0, 0.5, 1.0) if len(signal) < 30_000 else (0.0, 0.5, 1.0):
            if drifting := _initialize_from_dwells(problem, model, rng, drifting=True, binned=binned):
                yield drifting


def _compute_running_mean(values: np.ndarray, width: float) -> np.ndarray:
    size = max(int(width / 8), 1)
    sums, counts = _bin_values(values, size)
    sums, counts = (
        scipy.ndimage.gaussian_filter1d(part, max(width, 10) / size, axis=0) for part in (sums, counts)
    )
    return (sums / np.maximum(counts, 1e-9)).repeat(size, axis=0)[: len(values)]


def _bin_values(values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    bounds, is_observed = np.arange(0, len(values), size), ~np.isnan(values)
    return np.add.reduceat(np.where(is_observed, values, 0), bounds, dtype=float), np.add.reduceat(
        is_observed, bounds, dtype=float
    )


def _initialize_from_histogram(
    problem: Problem, model: Model, signal: np.ndarray, states: int, rng: np.random.Generator
) -> Candidate:
    """Cluster a sample of frames by k-means, from equal slices along their main axis."""
    sample = signal[rng.integers(len(signal), size=3000)].astype(float)
    sample = np.where(np.isnan(sample), np.nanmedian(signal[:: 1 + len(signal) // 100_000], axis=0), sample)
    sample = np.nan_to_num(np.clip(sample, *np.quantile(sample, [0.002, 0.998], axis=0)))
    along = sample @ np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))[1][:, -1]
    label = np.digitize(along, np.linspace(along.min(), along.max(), states + 1)[1:-1])
    for _ in range(10):
        level = np.array([sample[label == state].mean(axis=0) for state in np.unique(label)])
        label = ((sample[:, None] - level) ** 2).sum(axis=-1).argmin(axis=1)
    sd = np.maximum((sample - level[label]).std(axis=0), 0.5)
    return build_candidate(
        problem,
        model,
        level,
        sd,
        (np.bincount(label, minlength=len(level)) + 1) * len(signal) / len(sample),
        10,
    )


def _count_clear_levels(clusters: Clusters) -> int:
    """Return how many levels hold nearly all frames, or 0 if any of those overlap, as slices of noise do."""
    level = clusters.level[: np.searchsorted(clusters.frames.cumsum(), 0.97 * clusters.frames.sum()) + 1]
    return len(level) * has_clear_levels(level, np.broadcast_to(clusters.noise**2, level.shape))


def _initialize_from_dwells(
    problem: Problem, model: Model, rng: np.random.Generator, *, drifting: bool, binned: float
) -> Candidate | None:
    """Find levels in one segment, and follow them through the rest. With `binned` from 0 to 1, a long
    trace gives anything from a short segment of single frames to all of itself in coarse bins."""
    lengths, signal = problem.data.lengths, problem.signal
    trace = rng.choice(len(lengths), p=lengths**2.0 / (lengths**2.0).sum())
    first, length = (int(lengths[:trace].sum()), int(lengths[trace])) if drifting else (0, len(signal))
    size = int(np.ceil((length / MAX_SEGMENT) ** binned - 1e-9)) if length > MAX_SEGMENT else 1
    span = min(length, size * MAX_SEGMENT)
    first += int(rng.integers(length - span + 1))
    sums, counts = _bin_values(signal[first : first + span], size)
    whole = (counts > 0).all(axis=1)
    if whole.sum() < 10:
        return None
    values, position = sums[whole] / counts[whole], np.linspace(0, 1, len(counts))[whole]
    pieces = build_cosine_basis(
        min(int(rng.choice([7, 9, 13, 17, 33])), 3 + len(values) // 25), "cubic", True
    )
    noise = np.maximum(np.quantile(np.abs(np.diff(values, axis=0)), 0.5, axis=0), 0.3 / np.sqrt(size))
    clusters = cluster_dwells(
        values, build_design(position, pieces) if drifting else np.zeros((len(values), 0)), noise, rng
    )
    if clusters is None:
        return None
    count = min(
        max(MAX_INITIAL_STATES, 0 if drifting else _count_clear_levels(clusters)), problem.max_state_count
    )
    level, frames = clusters.level[:count], clusters.frames[:count]
    sd = np.maximum(clusters.noise, 1.0) if size > 1 else clusters.noise
    candidate = build_candidate(
        problem, model, level, sd, frames * len(signal) / frames.sum(), clusters.lifetime * size
    )
    if not drifting:
        return candidate
    own = (build_design(np.linspace(0, 1, len(counts)), pieces) @ clusters.weight).repeat(size, axis=0)[:span]
    if span == len(signal):
        return candidate.replace_drift(own)
    window = int(max(span / 128, lengths.max() / 1000, MIN_WINDOW))
    curvature = (
        np.sqrt(np.mean((np.diff(own[:: max(min(window, span // 4), 1)], 2, axis=0) / sd) ** 2)) + 0.02
    )
    levels = np.broadcast_to(level.T, (len(lengths), *level.T.shape))
    curve = track_traces(
        problem.data.split_traces(signal), levels, np.broadcast_to(sd, level.shape), frames, window, curvature
    )
    return candidate.replace_drift(curve)


def has_hidden_levels(candidate: Candidate) -> bool:
    """Return whether a few traces that never switch, at levels far apart, pass as one state."""
    if candidate.state_count > 1 or not candidate.has_term("own_levels"):
        return False
    levels = candidate.trace_levels[..., 0]
    is_far = (np.ptp(levels, axis=0) > 3 * np.sqrt(candidate.variance[0])).any()
    return bool(is_far) and len(levels) < min(candidate.problem.max_state_count, MAX_INITIAL_STATES)


def assign_state_per_trace(candidate: Candidate) -> Candidate:
    """Turn the own levels of a one-state candidate into states."""
    model, frames = candidate.model.replace_term("own_levels", False), 1.0 * candidate.problem.data.lengths
    sd = np.sqrt(candidate.variance[0])
    return build_candidate(candidate.problem, model, candidate.trace_levels[..., 0], sd, frames, frames.max())
