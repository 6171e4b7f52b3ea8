"""Donor blinks down to a background that no bleaching step shows, as in trimmed confocal traces."""

import numpy as np

from smtrace.masks.background import BLOCK, compute_robust_sd
from smtrace.masks.dark_segments import compute_dark_log_ratio, find_dark_segments
from smtrace.masks.donor import MAX_BLINK_FRACTION, MIN_NOISE
from smtrace.masks.ragged import Ragged

BLOCK_NOISE = 0.06  # of a block's total, in units of the brightness
LOW_QUANTILE = 0.1  # of a channel's block means, taken as its lowest emitting level
MAX_FLOOR = 0.75  # of the total
MIN_BLINK_COUNT = 3
MIN_DEPTH = 4.0  # in standard deviations of the blocks' totals


def find_raised_blinks(signal: np.ndarray, traces: Ragged) -> np.ndarray:
    """Return the frames in which both channels are at their lowest at once.

    Energy transfer moves light from one channel to the other, so no emitting state does that, whatever the
    dyes' yields. `signal` is (channel, frame), with each trace's brightness near 1.
    """
    signal = signal / traces.repeat_values(np.maximum(traces.average_groups(signal.sum(axis=0)), MIN_NOISE))
    total = signal.sum(axis=0)
    noise, no_blinks = traces.estimate_noise(total), np.zeros(len(total), bool)
    blocks, groups = traces.split_blocks(max(BLOCK, int((np.median(noise) / BLOCK_NOISE) ** 2)))
    means = blocks.average_groups(signal)
    lowest = np.transpose(
        [np.quantile(part, LOW_QUANTILE, axis=1) for part in np.split(means, groups.starts[1:], axis=1)]
    )
    ceiling = lowest + (1 - lowest.sum(axis=0)) / 4
    has_transfer = lowest.sum(axis=0) < MAX_FLOOR
    is_floor = (means < groups.repeat_values(ceiling)).all(axis=0) & (means.sum(axis=0) < MAX_FLOOR)
    is_floor &= groups.repeat_values(has_transfer)
    is_floor &= groups.get_previous(is_floor) | groups.get_following(is_floor)
    if np.count_nonzero(is_floor & ~groups.get_previous(is_floor)) < MIN_BLINK_COUNT:
        return no_blinks
    floor = np.median(means.sum(axis=0)[is_floor])
    if 1 - floor < MIN_DEPTH * compute_robust_sd(means.sum(axis=0)):  # the tail of a varying brightness
        return no_blinks
    dark = find_dark_segments(
        compute_dark_log_ratio(total - floor, 1 - floor, traces.repeat_values(noise)), traces
    )
    trace = traces.label_elements()
    runs = Ragged.from_runs(trace, dark)
    owner = trace[runs.starts]
    is_blink = (runs.average_groups(signal) < ceiling[:, owner]).all(axis=0) & has_transfer[owner]
    dark &= runs.repeat_values(is_blink & ~traces.is_at_edge(runs))
    return dark if dark.mean() < MAX_BLINK_FRACTION / 3 else no_blinks  # a common one is a state
