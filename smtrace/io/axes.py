"""Which axis of an array runs over traces, which over channels and which over frames."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from smtrace.io.column_names import CLOCK_ROLES, Role, get_name_role, is_trace_numbering, normalize_name
from smtrace.io.limits import MAX_CHANNELS, MAX_IMPLICIT_CHANNELS
from smtrace.io.options import format_option

MIN_INFERRED_FRAMES = 10  # a shorter axis is not taken for frames, whatever the values
MIN_LENGTH_RATIO = 3  # without other evidence, the frame axis must be longer by this factor
SAMPLE_LENGTH = 300  # along each axis


class Axes(NamedTuple):
    """The index of each axis, or None if the array lacks it."""

    trace: int | None
    channel: int | None
    frame: int
    is_inferred: bool  # whether nothing stated the frame axis


def find_axes(
    values: np.ndarray, dims: Sequence[str], clock_sizes: Collection[int], layout: str | None
) -> Axes:
    """Identify the axes by name, by the length of a time vector, by `layout`, or by the values."""
    names = list(dims) or [""] * values.ndim
    shape = values.shape
    channel_axes = [axis for axis, name in enumerate(names) if _is_channel_dimension(name)][: values.ndim - 1]
    axes = [axis for axis in range(values.ndim) if axis not in channel_axes]
    candidates = [axis for axis in axes if get_name_role(names[axis]) in CLOCK_ROLES][:1]
    candidates = candidates or [axis for axis in axes if get_name_role(names[axis]) is not Role.TRACE] or axes
    if len(timed_axes := [axis for axis in candidates if shape[axis] in clock_sizes]) == 1:
        candidates = timed_axes
    is_inferred = len(candidates) > 1
    if len(candidates) == 3:
        candidates.remove(_find_shortest_axis(shape, candidates))
    frame = candidates[0] if len(candidates) == 1 else _find_frame_axis(values, candidates, dims, layout)
    other_axes = [axis for axis in range(values.ndim) if axis != frame]
    channel = channel_axes[0] if channel_axes else _find_channel_axis(shape, names, other_axes, layout)
    return Axes(next((axis for axis in other_axes if axis != channel), None), channel, frame, is_inferred)


def _is_channel_dimension(name: str) -> bool:
    return normalize_name(name).removesuffix("s") in ("channel", "colour", "color", "dye", "detector")


def _is_trace_dimension(name: str) -> bool:
    return bool(name) and (get_name_role(name) is Role.TRACE or is_trace_numbering([name]))


def _find_shortest_axis(shape: tuple[int, ...], axes: Sequence[int]) -> int:
    """Return an axis of length 2 if there is one, else the shortest."""
    return min(reversed(axes), key=lambda axis: shape[axis] if shape[axis] != 2 else 0)


def _find_frame_axis(values: np.ndarray, axes: Sequence[int], dims: Sequence[str], layout: str | None) -> int:
    first, last = axes
    shorter, longer = sorted(axes, key=lambda axis: values.shape[axis])
    if layout == "rows":
        return last if values.shape[last] > MAX_IMPLICIT_CHANNELS else first
    if values.ndim == 2 and not dims and (layout or values.shape[0] > 2):
        return 0  # a plain table, whose layout is resolved like that of a text file
    if values.shape[shorter] <= MAX_IMPLICIT_CHANNELS:
        return longer
    if layout == "traces":
        return first
    # Neighbouring frames share a molecule and usually a state, so they differ less than neighbouring traces.
    sample = values[(slice(SAMPLE_LENGTH),) * values.ndim].real.astype(float)
    margin = 1 + max(0.05, 4 / math.sqrt(max(sample.size, 1)))
    along_shorter, along_longer = (_compute_mean_difference(sample, axis) for axis in (shorter, longer))
    if along_longer * margin < along_shorter:
        return longer
    # The opposite finding is not conclusive: a stimulus that all molecules share would give it too.
    is_contradicted = along_shorter * margin < along_longer and values.shape[shorter] >= MIN_INFERRED_FRAMES
    if not is_contradicted and values.shape[longer] >= MIN_LENGTH_RATIO * values.shape[shorter]:
        return longer
    raise ValueError(
        f"nothing states whether an array holds {values.shape[first]:,} traces of {values.shape[last]:,} "
        f"frames or the reverse; use {format_option('layout', 'rows')} for {values.shape[first]:,} traces or "
        f"{format_option('layout', 'traces')} for {values.shape[last]:,}. In an xarray object, name the "
        "dimensions 'molecule' and 'frame'"
    )


def _compute_mean_difference(values: np.ndarray, axis: int) -> float:
    with np.errstate(all="ignore"):
        differences = np.abs(np.diff(values, axis=axis))
        finite = differences[np.isfinite(differences)]
        return float(finite.mean()) if len(finite) else np.nan


def _find_channel_axis(
    shape: tuple[int, ...], names: Sequence[str], axes: Sequence[int], layout: str | None
) -> int | None:
    candidates = [axis for axis in axes if not _is_trace_dimension(names[axis])]
    if len(axes) == 2:
        return _find_shortest_axis(shape, candidates or axes)
    if not candidates or layout == "rows":
        return None
    return candidates[0] if shape[candidates[0]] <= MAX_CHANNELS or layout else None
