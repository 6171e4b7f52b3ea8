"""Traces sampled far faster than their filter lets them change.

Neighbouring frames then repeat each other, and a jump takes many of them. Frames about one rise time
apart hold the same information, with nearly white noise and each jump inside one frame.
"""

from functools import partial

import numpy as np
import xarray as xr

from smtrace.io.indexing import index_frames

# Roughness is the variance of second differences over that of first ones. It is 3 for white noise, and
# at least 2 for first-order correlated noise or a random walk. Only a steep filter brings it lower.
SMOOTH, PAST_FILTER, WHITE = 1.7, 2.0, 2.8
MAX_STRIDE = 100
MIN_FRAMES = 200  # that must remain
MAX_DIFFERENCES = 100_000


def _compute_roughness(signal: np.ndarray, trace: np.ndarray, stride: int) -> float:
    """Return that of the roughest channel, without the largest differences, which hold the jumps."""
    first = np.arange(0, len(trace) - 2 * stride, 1 + len(trace) // MAX_DIFFERENCES)
    first = first[trace[first] == trace[first + 2 * stride]]
    frames = signal[first + stride * np.arange(3)[:, None]]
    frames = frames[:, ~np.isnan(frames).any(axis=(0, 2))]
    if frames.shape[1] < MIN_FRAMES * min(stride, MAX_DIFFERENCES // MIN_FRAMES):
        return np.nan
    slope, curvature = (np.abs(np.diff(frames, order, axis=0)[0]) for order in (1, 2))
    slope, curvature = (
        np.sort(sizes, axis=0)[: len(sizes) * 3 // 4].mean(axis=0) for sizes in (slope, curvature)
    )
    return float(((curvature / slope) ** 2).max()) if slope.all() else np.nan


def find_stride(traces: xr.Dataset) -> int:
    """Return the fewest frames over which smooth traces become white; for other traces, 1.

    Noise that stays correlated past the filter is the model's to describe, so the stride stops soon after.
    """
    roughness = partial(_compute_roughness, traces["signal"].to_numpy(), traces["trace"].to_numpy())
    if not roughness(1) < SMOOTH:
        return 1
    past = next((stride for stride in range(2, MAX_STRIDE) if roughness(stride) > PAST_FILTER), None)
    if past is None:
        return 1
    max_stride = past + (past + 1) // 2
    return next((stride for stride in range(past, max_stride) if not roughness(stride) < WHITE), max_stride)


def apply_stride(traces: xr.Dataset, stride: int) -> xr.Dataset:
    """Keep the first of every `stride` frames of each trace."""
    if stride == 1:
        return traces
    index = index_frames(np.bincount(traces["trace"]))
    return traces.isel(frame=index % stride == 0).assign_attrs(dt=traces.attrs["dt"] * stride, filtered=1)


def expand_stride(along_frames: xr.Dataset, stride: int, lengths: np.ndarray) -> xr.Dataset:
    """Undo `apply_stride` for traces of these lengths: each frame takes the values of the nearest
    kept one."""
    if stride == 1:
        return along_frames
    fitted_lengths, dt = -(-lengths // stride), along_frames.attrs["dt"] / stride
    index = index_frames(lengths)
    nearest = np.minimum((index + stride // 2) // stride, np.repeat(fitted_lengths - 1, lengths))
    expanded = along_frames.isel(
        frame=nearest + np.repeat(np.cumsum(fitted_lengths) - fitted_lengths, lengths)
    )
    return expanded.assign_coords(
        time=expanded["time"].variable + (index - nearest * stride) * dt
    ).assign_attrs(dt=dt)
