"""Samples clipped at the end of a detector's range."""

import numpy as np

from smtrace.masks.ragged import Ragged

MIN_RUN_LENGTH = 3
MAX_TIE_PROBABILITY = 1e-4  # that noise alone repeats the extreme value for so long
MAX_TIE_FRACTION = 0.3  # above this fraction of repeated values, the data are too coarse to judge
SAMPLE_SIZE = 20_000  # frames, enough to measure the noise


def find_saturated(values: np.ndarray, traces: Ragged) -> np.ndarray:
    """Return the frames of one channel that sit on a rail."""
    is_saturated = np.zeros(len(values), bool)
    lowest, highest = traces.find_minima(values), traces.find_maxima(values)
    for extreme in (lowest, highest):
        is_clipped = values == traces.repeat_values(extreme)
        repeats = traces.find_maxima(is_clipped & np.roll(is_clipped, 1) & np.roll(is_clipped, -1))
        # Exact zeros mean that nothing was counted.
        for trace in np.flatnonzero(repeats & (extreme != 0)):
            frames = slice(traces.starts[trace], traces.lasts[trace] + 1)
            if extreme is lowest and is_clipped[frames].mean() > 0.5:  # a baseline with bursts
                continue
            free = (values[frames] > lowest[trace]) & (values[frames] < highest[trace])
            if _is_rail(values[frames], is_clipped[frames], free, extreme[trace]):
                is_saturated[frames] |= is_clipped[frames]
    return is_saturated


def _is_rail(values: np.ndarray, is_clipped: np.ndarray, free: np.ndarray, extreme: float) -> bool:
    middle = np.flatnonzero(free[:-2] & free[1:-1] & free[2:]) + 1
    middle = middle[:: len(middle) // SAMPLE_SIZE + 1]
    rise, next_rise = (np.sign(values[middle + lag] - values[middle + lag - 1]) for lag in (0, 1))
    if np.count_nonzero(rise * next_rise < 0) < 5 + 0.05 * len(middle):  # noise changes direction often
        return False
    beside = np.abs(values[free & (np.roll(is_clipped, 1) | np.roll(is_clipped, -1))] - extreme)
    if len(beside) >= 10 and np.mean(beside == beside.min()) > 0.5:  # a quiet level, left one count at a time
        return False
    # Noise can depend on the level, so count repeats among the samples nearest to the extreme too.
    distance = np.abs(values[middle] - extreme)
    nearest = np.argsort(distance, kind="stable")[: max(len(middle) // 10, 20)]
    ties = max((np.count_nonzero(steps == 0) + 1) / (len(steps) + 1) for steps in (rise, rise[nearest]))
    runs = Ragged.from_runs(is_clipped)
    lengths = runs.lengths[is_clipped[runs.starts]]
    longest = lengths.max()
    return bool(
        ties < MAX_TIE_FRACTION
        and longest >= MIN_RUN_LENGTH
        and len(lengths) * ties ** (longest - 1) < MAX_TIE_PROBABILITY
    )
