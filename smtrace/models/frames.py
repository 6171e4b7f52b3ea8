"""Traces end to end as the arrays that densities read. The frame axis comes last, to vectorise."""

from typing import Any, NamedTuple

import numpy as np

from smtrace.io.indexing import index_frames

type Array = Any  # NumPy on the host, JAX in compiled code
MAX_ORDER = 8  # of the autoregression


class Frames(NamedTuple):
    """A run of frames in any order. A step of the chain that shows no data has a NaN signal."""

    signal: Array  # (channel, frame)
    lag_count: Array  # (channel, frame): how many frames just before this one were observed
    trace: Array  # (frame,)
    frame_index: Array  # (frame,) within the trace
    position: Array  # (frame,) from 0 to 1 along the trace
    first: Array  # (frame,) the chain starts afresh here
    real: Array  # (frame,) False for padding
    brightness: Array = None  # (frame,) relative to its mean, with `varying_brightness`
    lags: tuple[Array, ...] = ()  # the signal 1, 2, ... frames earlier; valid up to `lag_count`


class Timeline:
    """The steps of the hidden chain: each frame's end, after an optional lead-in step per trace.

    The lead-in is the state at the start of the first frame, which frame averaging needs.
    """

    def __init__(self, lengths: np.ndarray, *, lead_in: bool) -> None:
        self.lengths = np.asarray(lengths)
        self.lead_in = lead_in
        steps = self.lengths + lead_in
        self.size = int(steps.sum())
        self.trace = np.repeat(np.arange(len(steps), dtype=np.int32), steps)
        self.first = np.zeros(self.size, bool)
        self.first[np.cumsum(steps) - steps] = True
        self.shown = ~self.first if lead_in else np.ones(self.size, bool)

    def to_steps(self, values: Array, fill: float = np.nan) -> Array:
        """Return (frame, ...) values as (..., step), with `fill` in the lead-in steps. NumPy or JAX."""
        xp = values.__array_namespace__()
        return xp.where(self.shown, values.T[..., np.maximum(np.cumsum(self.shown) - 1, 0)], fill)

    def build_frames(self, signal: Array, is_missing: np.ndarray, brightness: Array = None) -> Frames:
        """Return the steps of a (frame, channel) signal in time order, without their `lags`."""
        frame_index = np.maximum(index_frames(self.lengths + self.lead_in) - self.lead_in, 0).astype(np.int32)
        position = frame_index / np.maximum(self.lengths - 1, 1)[self.trace]
        steps = np.arange(self.size, dtype=np.int32)
        follows_gap = np.roll(self.to_steps(is_missing, True), 1, axis=1) | self.first
        lag_count = np.minimum(steps - np.maximum.accumulate(steps * follows_gap, axis=1), MAX_ORDER)
        return Frames(
            self.to_steps(signal),
            lag_count.astype(np.int8),
            self.trace,
            frame_index,
            position.astype(signal.dtype),
            self.first,
            np.ones(self.size, bool),
            None if brightness is None else self.to_steps(brightness, 1.0).astype(signal.dtype),
        )
