"""Frames in which the donor is dark, so that both channels read their background."""

import numpy as np
from scipy.ndimage import median_filter

from smtrace.masks.background import BLOCK
from smtrace.masks.dark_segments import (
    INITIAL_COST,
    compute_dark_log_ratio,
    find_dark_segments,
    find_viterbi_path,
)
from smtrace.masks.ragged import Ragged

MIN_EMITTING_LEVEL = 0.4  # the lowest emitting level considered, as a fraction of the trace's brightness
MAX_DARK_LEVEL = 0.25  # in the same unit
MIN_NOISE = 0.02  # in the same unit; keeps the log ratio of noise-free traces finite
MAX_LEVEL = 4.0  # in the same unit; spikes are clipped here
LOCAL_FRAMES = 24  # frames over which brightness is taken to be steady
MAX_BLINK_FRACTION = 0.15  # dark time that ends in recovery, over emitting time
MIN_BLINK_DEPTH = 0.3  # of a partly dark frame, as a fraction of the local brightness
MAX_FALSE_DIP_FRACTION = 0.2
PRIOR_FALSE_DIP_COUNT = 3  # the 95% upper bound of a Poisson mean when no peak is observed


def estimate_brightness(total: np.ndarray, frames: Ragged) -> np.ndarray | None:
    """Return each trace's emitting total above background, or None if no trace is ever emitting."""
    blocks, traces = frames.split_blocks(BLOCK)
    means, noise = blocks.average_groups(total), frames.estimate_noise(total)
    peak = traces.repeat_values(traces.find_peaks(means))
    level = traces.average_groups(np.minimum(means, peak), means > 0.3 * peak)
    flash = frames.find_peaks(total)  # of a trace emitting for less than two blocks
    level = np.where((level <= noise) & (flash > 8 * noise), flash, level)
    emitting = level > noise
    if not emitting.any():
        return None
    # A trace that is dark throughout takes the median scale of the others.
    typical = np.median(level[emitting])
    return np.maximum(level, np.where(level > 4 * noise, 0, np.minimum(typical, 8 * noise + 1e-3 * typical)))


def find_dark_donor(total: np.ndarray, traces: Ragged, *, partial_blinks: bool = False) -> np.ndarray:
    """Find dark frames in the sum of both channels, given in units of each trace's brightness."""
    total = np.clip(total, -MAX_LEVEL, MAX_LEVEL)
    noise = np.maximum(traces.estimate_noise(total), MIN_NOISE)
    emitting = ~find_viterbi_path(
        compute_dark_log_ratio(total, MIN_EMITTING_LEVEL, traces.repeat_values(noise)), traces, INITIAL_COST
    )

    # Outside the long dark segments, the local brightness resolves edges and short blinks.
    blocks, groups = traces.split_blocks(LOCAL_FRAMES)
    local = blocks.average_groups(total, emitting, empty=1.0)
    noise = np.maximum(noise, traces.estimate_sd(total - blocks.repeat_values(local), emitting))
    nearby = np.minimum.reduce([groups.get_previous(local), local, groups.get_following(local)])
    level = blocks.repeat_values(np.maximum(nearby, MIN_EMITTING_LEVEL))
    dark = find_dark_segments(compute_dark_log_ratio(total, level, traces.repeat_values(noise)), traces)
    dark = _reclassify_segments(dark, total, traces)
    return dark | _find_partial_blinks(total, dark, traces) if partial_blinks else dark


def _find_partial_blinks(total: np.ndarray, dark: np.ndarray, traces: Ragged) -> np.ndarray:
    """Return dips of one or two frames that are too deep for noise, though no frame is wholly dark.

    Noise and changes of state raise a frame above its neighbours as often as they lower it, so peaks
    estimate the number of false dips at each depth. That keeps the false discovery rate below a limit.
    """
    is_usable = ~traces.dilate_flags(dark)
    filled = np.where(
        is_usable, total, traces.repeat_values(traces.average_groups(total, is_usable, empty=1.0))
    )
    local = median_filter(filled, 2 * BLOCK - 1, mode="nearest")
    residual = filled - local
    score = residual / traces.repeat_values(np.maximum(traces.estimate_sd(residual, is_usable), MIN_NOISE))
    is_large = np.abs(residual) > MIN_BLINK_DEPTH * local
    dips, peaks = (np.sort(sign * score[is_large & (sign * score > 3)])[::-1] for sign in (-1, 1))
    false_counts = PRIOR_FALSE_DIP_COUNT + np.searchsorted(-peaks, -dips, side="right")
    accepted = np.flatnonzero(false_counts <= MAX_FALSE_DIP_FRACTION * np.arange(1, len(dips) + 1))
    if not len(accepted):
        return np.zeros_like(dark)
    is_dip = is_large & (-score >= dips[accepted[-1]])
    runs = Ragged.from_runs(is_dip)
    is_brief = is_dip & runs.repeat_values(runs.lengths <= 2)
    # Dips that often last longer are visits to a dim state.
    return is_brief & (is_brief.sum() > 0.8 * is_dip.sum())


def is_binding(dark: np.ndarray, traces: Ragged) -> bool:
    """Return whether dark periods are too recurrent and long for blinks, as when a donor binds and leaves."""
    lengths = _get_interior_lengths(dark, traces)
    is_recurrent = len(lengths) >= max(3, 2 * np.count_nonzero(traces.find_maxima(~dark)))
    return bool(is_recurrent and lengths.sum() > MAX_BLINK_FRACTION * np.count_nonzero(~dark))


def find_overlong_dark(dark: np.ndarray, traces: Ragged) -> np.ndarray:
    """Return the final dark periods that are far longer than every period that ends."""
    final = traces.keep_final_run(dark)
    return final & traces.repeat_values(
        traces.sum_groups(final) > 3 * _get_interior_lengths(dark, traces).max()
    )


def _get_interior_lengths(dark: np.ndarray, traces: Ragged) -> np.ndarray:
    """Return the lengths of the dark periods that touch neither end of their trace."""
    runs = Ragged.from_runs(traces.label_elements(), dark)
    return runs.lengths[dark[runs.starts] & ~traces.is_at_edge(runs)]


def _reclassify_segments(dark: np.ndarray, total: np.ndarray, traces: Ragged) -> np.ndarray:
    """Unmask dips that stay above the background, and mask faint emission between dark segments."""
    trace = traces.label_elements()
    runs = Ragged.from_runs(trace, dark)
    in_trace, is_dark = Ragged.from_runs(trace[runs.starts]), dark[runs.starts]
    # A blink of one or two frames may darken neither of them wholly.
    deep = (runs.average_groups(total < MAX_DARK_LEVEL) > 0.3) | (runs.lengths <= 2)
    beside = np.minimum(in_trace.get_previous(runs.lengths), in_trace.get_following(runs.lengths))
    is_faint = (runs.average_groups(total) < MIN_EMITTING_LEVEL) & (runs.lengths < beside)
    return runs.repeat_values(np.where(is_dark, deep, is_faint))
