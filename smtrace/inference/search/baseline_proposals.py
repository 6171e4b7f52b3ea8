"""Proposals that explain the baseline in another way: a slipped drift, more nodes, jumps, or states."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from smtrace.inference.search.candidate import Candidate, build_candidate, get_drift_settings
from smtrace.inference.search.drift_tracking import MIN_WINDOW, track_steps, track_traces
from smtrace.inference.search.dwells import cluster_dwells
from smtrace.inference.search.scoring import compute_state_cost
from smtrace.models.level_grouping import OVERLAP, compute_separation, has_clear_levels
from smtrace.models.settings import MAX_NODES
from smtrace.models.terms.baseline_jumps import compute_jump_cost
from smtrace.models.terms.drift import estimate_drift_gain

MAX_TRACKED_SERIES = 32  # traces times channels in which baseline jumps are sought
MIN_VISITS = 3  # to each level of a pattern; a staircase has none that repeats
REVISIT_COST = 4.0  # of a dwell on a known level: `noise` was measured about each dwell's own mean
MAX_STAIRCASE_FRAMES = 200_000


def retrack_drift(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Follow the levels through the data again: all of them, or all but one, along stiffer and looser tracks.

    Drift that slips by one level along part of a trace leaves an extra state at the top or bottom.
    """
    if not candidate.has_term("drift") or candidate.model.jump_frames:
        return
    problem, states = candidate.problem, np.arange(candidate.state_count)
    noise = np.sqrt(np.median(candidate.variance, axis=0))
    window = max(problem.data.lengths.max() // (4 * problem.get_sizes(candidate.model).weight), MIN_WINDOW)
    curvatures = np.concatenate(
        [np.diff(part[::window], 2, axis=0) for part in problem.data.split_traces(candidate.drift)]
    )
    if not len(curvatures):
        return
    curvature = max(float(np.sqrt(np.mean((curvatures / noise) ** 2))), 0.02)
    ends = {*candidate.level.argmin(axis=0), *candidate.level.argmax(axis=0), candidate.occupancy.argmin()}
    few_series = problem.traces * problem.channels <= 4 and problem.frames < 30_000
    # Drift that slipped would not make the many clear jumps of the only two states.
    is_clear_pair = (
        len(states) == 2
        and candidate.counts[0, 1] > 30
        and compute_separation(candidate.level, candidate.variance).max() > OVERLAP
    )
    for left_out in [*(sorted(ends) if len(states) > 1 and not is_clear_pair else []), -1]:
        kept, tried = states[states != left_out], [candidate.drift]
        emission = (
            candidate.trace_levels[..., kept],
            np.minimum(np.sqrt(candidate.variance[kept]), 1.5 * noise),
            candidate.occupancy[kept],
        )
        for stiffness in (0.6, 0.25, 1.5) if few_series else (0.6,):
            curve = track_traces(
                problem.data.split_traces(problem.signal),
                *emission,
                window,
                curvature * stiffness * rng.uniform(0.7, 1.4),
            )
            moved = (
                np.ptp(np.quantile(curve - other, [0.02, 0.98], axis=0), axis=0) / noise for other in tried
            )
            if all(distance.max() > 1.2 for distance in moved):
                tried.append(curve)
                yield candidate.select_states(kept).replace_drift(curve)


def realign_traces(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Put every trace back on the shared levels, if some trace's own level is nearer to another of them.

    A trace that seldom switches fits as well in the wrong state, with its own levels shifted to match.
    """
    if candidate.has_term("own_levels"):
        distances = ((candidate.trace_levels.mT[:, :, None] - candidate.level) ** 2 / candidate.variance).sum(
            axis=-1
        )
        if (candidate.level_index[distances.argmin(axis=-1)] != candidate.level_index).any():
            yield candidate.replace_term("own_levels", True)


def double_nodes(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Double the nodes while the residuals still drift."""
    problem, current = candidate.problem, candidate.problem.get_sizes(candidate.model).weight
    intervals = min(2 * current, MAX_NODES - 1)
    spacing, settings = problem.data.lengths.max() // intervals, get_drift_settings(problem, intervals)
    is_affordable = problem.traces * intervals**2 <= 12 * problem.frames  # each trace has its own matrices
    is_possible = candidate.has_term("drift") and settings and intervals > current and spacing >= 8
    if is_possible and is_affordable and estimate_drift_gain(candidate.inlier_residuals, spacing) > 0:
        yield candidate.replace_drift(
            candidate.drift, candidate.model.replace_term("drift", True, **settings)
        )


def _find_repeated_patterns(candidate: Candidate) -> list[list[int]]:
    """Return the commonest sets of two or more states that are each visited often within a window."""
    entered = np.where(np.diff(candidate.path, prepend=-1) != 0, candidate.path, -1)
    window_count = max(min(len(entered) // 250, 8 * candidate.problem.traces), 1)
    visits = (np.bincount(window + 1)[1:] for window in np.array_split(entered, window_count))
    patterns = Counter(
        tuple(np.flatnonzero(count >= max(MIN_VISITS, count.max(initial=0) / 10)).tolist())
        for count in visits
    )
    return [list(pattern) for pattern, _ in patterns.most_common() if len(pattern) > 1][:3]


def find_baseline_jumps(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Follow a repeated pattern of levels through the data, and let the baseline jump with it."""
    problem, has_drift = candidate.problem, candidate.has_term("drift")
    if problem.traces * problem.channels > MAX_TRACKED_SERIES or problem.model.jump_frames:
        return
    cost, tried = compute_jump_cost(problem.frames), {len(candidate.model.jump_frames or ())}
    signal = candidate.subtract_offsets()
    for states in _find_repeated_patterns(candidate):
        savings = (candidate.state_count - len(states)) * 3 * compute_state_cost(
            problem
        ) + 3 * cost * has_drift
        # Overlapping levels do not show where the baseline is.
        if not (savings and has_clear_levels(candidate.level[states], candidate.variance[states])):
            continue
        sd, curves, jump_frames = np.sqrt(candidate.variance[states]), [], set()
        for trace, (values, drift) in enumerate(
            zip(*map(problem.data.split_traces, (signal, candidate.drift)), strict=True)
        ):
            slopes = np.median(np.abs(np.diff(drift, axis=0, prepend=drift[:1])), axis=0)
            channels = zip(values.T, candidate.trace_levels[trace][:, states], sd.T, slopes, strict=True)
            tracks = [track_steps(*channel, jump_cost=cost) for channel in channels]
            curves.append(np.column_stack([curve for curve, _ in tracks]))
            frames = np.unique([frame for _, frames in tracks for frame in frames]).astype(int)
            jump_frames |= {
                (trace, int(frame)) for frame in frames[np.diff(frames, prepend=-99) > MIN_WINDOW]
            }
        new_count = len(jump_frames) - len(candidate.model.jump_frames or ())
        if jump_frames and len(jump_frames) not in tried and new_count * cost < savings:
            tried.add(len(jump_frames))
            kept = candidate.select_states(states)
            model = kept.model.replace_term("baseline_jumps", True, jump_frames=tuple(jump_frames))
            yield kept.replace_drift(np.vstack(curves), model)


def replace_memory_by_steps(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Give each dwell's level a state and drop drift and correlation, if the dwells explain about as much."""
    problem = candidate.problem
    has_memory = any(candidate.has_term(term) for term in {"drift", "correlated"} & problem.open_terms)
    if not has_memory or problem.model.drift or not 10 < problem.frames < MAX_STAIRCASE_FRAMES:
        return
    signal = problem.signal[~np.isnan(problem.signal).any(axis=1)].astype(float)
    noise = candidate.inlier_residuals.innovation_sd
    clusters = cluster_dwells(signal, np.zeros((len(signal), 0)), noise, rng) if len(signal) > 10 else None
    if clusters is None or len(clusters.level) >= problem.max_state_count:
        return
    log_likelihood = -len(signal) * (np.log(clusters.noise * np.sqrt(2 * np.pi)) + 0.5).sum()
    dwell_count = len(signal) / clusters.lifetime
    log_likelihood -= dwell_count * (np.log(clusters.lifetime) + 1)
    log_likelihood -= (dwell_count - len(clusters.level)) * REVISIT_COST
    estimate = log_likelihood + problem.log_jacobian.sum() - len(clusters.level) * compute_state_cost(problem)
    if estimate > candidate.score - 4 * compute_state_cost(problem) and clusters.frames.sum() > 0.9 * len(
        signal
    ):
        model = candidate.model.replace_term("drift", False)
        for term in {"correlated", "baseline_jumps"} & problem.open_terms:
            model = model.replace_term(term, False)
        yield build_candidate(
            problem, model, clusters.level, clusters.noise, clusters.frames, clusters.lifetime
        )
