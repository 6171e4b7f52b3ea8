"""When two states show the same signal level."""

import numpy as np
import scipy

from smtrace.models.parameters import Parameters

# States are one level unless a frame tells them apart by a standard deviation, or a dwell by five.
# However long the dwells, a third of one frame's standard deviation is too little.
DWELL_RESOLUTION = 5.0
FINEST_RESOLUTION = 1 / 3
# Two levels must also keep their order from trace to trace, by this many standard deviations.
TRACE_RESOLUTION, MIN_TRACES = 2.0, 8
# A filter that correlates the noise also spreads a jump over a few frames, which are no level.
RISE_TIME, LONG_LIFETIME = 2.5, 10.0  # frames per visit
SHORT_LIFETIME = 1.5  # frames per visit
OVERLAP = 3.0  # standard deviations within which states have many frames that either could have made


def compute_separation(level: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the (state, state) distances between (state, channel) levels, in standard deviations."""
    return np.sqrt(((level[:, None] - level) ** 2 / ((variance[:, None] + variance) / 2)).sum(axis=-1))


def has_clear_levels(level: np.ndarray, variance: np.ndarray) -> bool:
    """Return whether no two of the (state, channel) levels overlap."""
    return bool((compute_separation(level, variance)[np.triu_indices(len(level), 1)] > OVERLAP).all())


def find_spike_states(
    level: np.ndarray, sd: np.ndarray, frames: np.ndarray, lifetime: np.ndarray
) -> np.ndarray:
    """Return which states are rare, last a frame, and are too broad to be a level."""
    commonest = frames.argmax()
    is_broad = (sd > OVERLAP * sd[commonest]) & (sd > np.abs(level - level[commonest]) / 8)
    return is_broad.any(axis=1) & (frames < 0.05 * frames.sum()) & (lifetime < SHORT_LIFETIME)


def _assign_transient_states(level: np.ndarray, variance: np.ndarray, lifetime: np.ndarray) -> np.ndarray:
    """Return each state or, for one that only lies on the way between long-lived ones, the nearest
    of those."""
    lasting, states = np.flatnonzero(lifetime > LONG_LIFETIME), np.arange(len(level))
    if len(lasting) < 2:
        return states
    is_between = ((level > level[lasting].min(axis=0)) & (level < level[lasting].max(axis=0))).any(axis=1)
    nearest = lasting[compute_separation(level, variance)[:, lasting].argmin(axis=1)]
    return np.where(is_between & (lifetime < RISE_TIME), nearest, states)


def group_levels(
    level: np.ndarray,
    variance: np.ndarray,
    lifetime: np.ndarray,
    correlation: float,
    offset_variance: np.ndarray | float = 0.0,
    *,
    is_filtered: bool = False,
) -> np.ndarray:
    """Return each state's group, numbered in order of first appearance.

    `lifetime` is in frames, and `offset_variance` is that of a level from trace to trace.
    """
    if is_filtered or correlation > 0:
        states = _assign_transient_states(level, variance, lifetime)
        level, variance, lifetime = level[states], variance[states], lifetime[states]
    memory = max(correlation, 0)
    independent_frames = np.maximum(lifetime * (1 - memory) / (1 + memory), 1)
    sharpening = np.clip(DWELL_RESOLUTION**2 / independent_frames, FINEST_RESOLUTION**2, 1)
    resolution = variance * sharpening[:, None]
    widened = np.maximum(resolution, 2 * TRACE_RESOLUTION**2 * offset_variance)
    within, between = (
        compute_separation(level, r)[np.triu_indices(len(level), 1)] for r in (resolution, widened)
    )
    if (between > 1).all():
        return np.arange(len(level))
    hierarchy = scipy.cluster.hierarchy
    tree = hierarchy.linkage(between, "average")
    groups = hierarchy.fcluster(tree, 1.0, "distance")
    if groups.max() == 1 and hierarchy.linkage(within, "average")[-1, 2] > 1:
        # Scatter between traces only groups substates; it cannot undo the switching within each trace.
        groups = hierarchy.cut_tree(tree, 2).ravel()
    return renumber_groups(groups)


def get_offset_variance(parameters: Parameters) -> np.ndarray:
    """Return the (channel,) variance of own levels about the shared ones, if enough traces show it."""
    is_measured = len(parameters.offset) >= MIN_TRACES and parameters.offset.any()
    return is_measured / parameters.offset_precision


def renumber_groups(groups: np.ndarray) -> np.ndarray:
    """Return the same groups, numbered from 0 in order of first appearance."""
    _, first, index = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[index]
