"""Frames that hold a fill value, not a measurement."""

import numpy as np

from smtrace.masks.ragged import Ragged

MAX_TIE_FRACTION = 0.5  # if more frames repeat their predecessor, the data are too coarse to judge
CONTINUOUS_TIE_FRACTION = 0.01  # below this, noise practically never repeats a value
MAX_DROPPED_FRACTION = 0.2  # of frames that may be zero-filled gaps within traces


def find_padding(signal: np.ndarray, traces: Ragged) -> np.ndarray:
    """Return the padded frames of `(channel, frame)`.

    Padding is a constant run at either end of a trace, far longer than any run within a trace. In
    continuous data that are not clipped at zero, runs of zeros within a trace are dropped frames.
    """
    is_tie = (signal[:, 1:] == signal[:, :-1]).all(axis=0)
    is_zero = ~signal.any(axis=0)
    is_zero_edge = np.concatenate([is_zero[traces.starts], is_zero[traces.lasts]])
    if not (is_tie.any() or is_zero_edge.any()):
        return np.zeros(traces.size, bool)
    is_start = np.append(True, ~is_tie)
    is_start[traces.starts] = True
    runs = Ragged(np.flatnonzero(is_start), traces.size)
    is_edge, is_zero_run = traces.is_at_edge(runs), is_zero[runs.starts]
    measured = runs.lengths[~is_edge & ~is_zero_run]
    if len(measured) < 20 or (tie_fraction := 1 - len(measured) / measured.sum()) > MAX_TIE_FRACTION:
        return np.zeros(traces.size, bool)

    is_gap = np.zeros_like(is_edge)
    if tie_fraction < CONTINUOUS_TIE_FRACTION and not _is_clipped_at_zero(signal, is_zero):
        is_gap = is_zero_run & (is_edge | (runs.lengths > 1))
        if runs.lengths[is_gap & ~is_edge].sum() > MAX_DROPPED_FRACTION * traces.size:
            is_gap[:] = False  # a noise-free state
    max_length = runs.lengths[~is_edge & ~is_gap].max()
    return runs.repeat_values(is_gap | (is_edge & (runs.lengths > 3 * max_length)))


def _is_clipped_at_zero(signal: np.ndarray, is_zero: np.ndarray) -> bool:
    """Return whether zero is the lowest value, and noise reaches down to it."""
    measured = np.nan_to_num(signal[:, ~is_zero], nan=np.inf)
    noise = np.nanmedian(np.abs(np.diff(signal[:, ~is_zero])), axis=1)
    return bool((measured >= 0).all() and (measured.min(axis=1) < noise / 2).all())
