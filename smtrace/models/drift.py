"""Drift as an interpolant through evenly spaced nodes (equations 18-20).

The nodes are a sum of cosines with independent Normal(0, 1/w*) weights. With all cosines at equal
size this is the paper's prior, conditioned on our constraint that the nodes sum to zero. The smooth
prior shrinks the j-th cosine by 1/j**2 and makes the drift average zero over its trace.
"""

import math
from functools import lru_cache

import numpy as np
import scipy

from smtrace.io.indexing import index_frames

POWERS = 4  # each interval between nodes holds a cubic
NO_JUMP = 2**30  # the frame of a baseline jump that is only padding


@lru_cache(maxsize=512)
def build_cosine_basis(nodes: int, basis: str, smooth: bool) -> np.ndarray:
    """Return (interval, power, weight): each weight's polynomial in the position within an interval."""
    order = np.arange(1, nodes)
    knots = np.arange(nodes)
    cosines = np.sqrt(2) * np.cos(np.pi * np.outer(knots + 0.5, order) / nodes)
    cosines /= order**2 if smooth else np.sqrt(nodes)
    spline = scipy.interpolate.make_interp_spline(
        knots, cosines, k=min(3 if basis == "cubic" else 1, nodes - 1)
    )
    pieces = np.zeros((nodes - 1, POWERS, nodes - 1))
    for power in range(spline.k + 1):
        pieces[:, power] = spline(knots[:-1], nu=power) / math.factorial(power)
    if smooth:
        pieces[:, 0] -= (pieces / np.arange(1, POWERS + 1)[:, None]).sum(axis=1).mean(axis=0)
    return pieces


def stack_bases(nodes: np.ndarray, width: int, basis: str, smooth: bool) -> np.ndarray:
    """Return (trace, channel, interval, power, weight), zero past each (trace, channel) node count."""
    stacked = np.zeros((*nodes.shape, width, POWERS, width))
    for count in np.unique(nodes[nodes > 1]):
        stacked[nodes == count, : count - 1, :, : count - 1] = build_cosine_basis(int(count), basis, smooth)
    return stacked


def add_baseline_jumps(
    pieces: np.ndarray, intervals: np.ndarray, jump_frames: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return `pieces` with a piece and a weight for each jump. A step averages zero over its trace."""
    width, jump_count = pieces.shape[-1], len(jump_frames)
    pieces = np.pad(pieces, [(0, 0), (0, 0), (0, jump_count), (0, 0), (0, jump_count)])
    for trace in np.flatnonzero((jump_frames < NO_JUMP).any(axis=0)):
        frames = jump_frames[jump_frames[:, trace] < NO_JUMP, trace]
        for own, count in zip(pieces[trace], intervals[trace], strict=True):
            split = locate_interval(frames / (lengths[trace] - 1), count)[0]
            parent = np.sort(np.concatenate([np.arange(max(count, 1)), split]))
            is_past = (np.arange(len(parent)) - parent)[:, None] > np.arange(len(frames))
            own[: len(parent)] = own[parent]
            own[: len(parent), 0, width : width + len(frames)] = is_past - 1 + frames / lengths[trace]
    return pieces


def locate_interval(position: np.ndarray, intervals: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval that holds each position in [0, 1], and the position within it. NumPy or JAX."""
    scaled = position * intervals
    interval = scaled.astype(np.int32)
    interval = interval - ((interval == intervals) & (interval > 0))
    return interval, scaled - interval


def build_design(position: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Return (position, weight): the drift that each weight of one trace and channel makes."""
    interval, within = locate_interval(position, len(pieces))
    return np.einsum("np,npw->nw", within[:, None] ** np.arange(POWERS), pieces[interval])


def evaluate_drift(
    polynomials: np.ndarray, intervals: np.ndarray, jump_frames: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return the (frame, channel) values of (trace, channel, piece, power) polynomials."""
    trace_count, channel_count, width, powers = polynomials.shape
    trace, frame_index = np.repeat(np.arange(len(lengths)), lengths), index_frames(lengths)
    position = frame_index / np.maximum(lengths - 1, 1)[trace]
    first_piece = trace * width + sum(frame_index >= jump[trace] for jump in jump_frames)
    values = np.empty((len(trace), channel_count))
    for channel in range(channel_count):  # one piecewise polynomial, with each trace on a range of its own
        coefficients = polynomials[:, channel].reshape(-1, powers).T[::-1].copy()
        curve = scipy.interpolate.PPoly.construct_fast(coefficients, np.arange(trace_count * width + 1.0))
        values[:, channel] = curve(first_piece + position * np.maximum(intervals[trace, channel] - 1e-9, 0))
    return values
