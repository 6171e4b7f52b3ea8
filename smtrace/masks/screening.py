"""Statistics of each molecule of a FRET experiment, and the reasons for which one is rejected.

No statistic depends on how often a molecule switches.
"""

from typing import NamedTuple

import numpy as np

from smtrace.io.mask_codes import (
    ACCEPTOR_BLEACHED,
    DONOR_ONLY,
    KEPT,
    MULTIPLE_DYES,
    TOO_FEW_FRAMES,
    TOO_NOISY,
)
from smtrace.masks.background import BLOCK, compute_robust_sd
from smtrace.masks.donor import estimate_brightness, find_dark_donor, is_binding
from smtrace.masks.ragged import Ragged

SCREENING_CODES = (DONOR_ONLY, MULTIPLE_DYES, TOO_FEW_FRAMES, TOO_NOISY)
MIN_MOLECULE_COUNT = 5  # to define what is typical
MIN_FRAMES = 10
MIN_OUTLIER_SCORE = 3.5  # robust standard deviations of a logarithm
MAX_BRIGHTNESS = 1.5  # over that of the typical molecule
MAX_STEP_BRIGHTNESS = 1.6  # the same for a molecule with a bleaching step, which needs no outlier score
MAX_BLEACHING_STEP = 1.7  # brightness before a step, over that after it
MAX_NOISE_RATIO = 2.5  # over that of the typical molecule
HARMLESS_NOISE = 0.15  # over the molecule's brightness


class MoleculeStatistics(NamedTuple):
    """One value for each trace; NaN where it has too few frames, and in binding experiments."""

    usable_frames: np.ndarray
    efficiency: np.ndarray  # apparent, above the background
    brightness: np.ndarray  # before the largest step down, relative to the typical molecule of its group
    bleaching_step: np.ndarray  # brightness before that step, over that after it
    noise: np.ndarray  # of the total intensity, over the molecule's brightness


def compute_molecule_statistics(
    signal: np.ndarray, trace: np.ndarray, is_usable: np.ndarray, group: np.ndarray
) -> MoleculeStatistics:
    """Measure background-subtracted `(channel, frame)` signals. `group` numbers each trace's condition."""
    counts = np.bincount(trace[is_usable], minlength=len(group))
    columns = np.full((4, len(group)), np.nan)
    is_measured = counts >= MIN_FRAMES
    if is_measured.any():
        is_usable = is_usable & is_measured[trace]
        signal, frames = signal[:, is_usable], Ragged.from_runs(trace[is_usable])
        if _has_steady_total(signal, frames):
            columns[:, is_measured] = _measure_traces(signal, frames)
    efficiency, brightness, step, noise = columns
    for members in _list_reference_sets(group, is_measured & (brightness > 0)):
        brightness[members] /= np.exp(_estimate_location(np.log(brightness[members])))
    return MoleculeStatistics(counts, efficiency, brightness, step, noise)


def _has_steady_total(signal: np.ndarray, frames: Ragged) -> bool:
    """Return False for one colour or a donor that binds and leaves, whose brightness reflects kinetics."""
    total = signal.sum(axis=0)
    brightness = estimate_brightness(total, frames)
    if brightness is None or not np.ptp(signal, axis=1).all():
        return False
    return not is_binding(find_dark_donor(total / frames.repeat_values(brightness), frames), frames)


def _measure_traces(signal: np.ndarray, frames: Ragged) -> np.ndarray:
    signal = remove_spikes(signal, frames)
    blocks, traces = frames.split_blocks(BLOCK)
    means = blocks.average_groups(signal)
    weights = np.array([1, _estimate_acceptor_weight(means, traces)])
    total = weights @ means
    # The split into two constant parts that leaves the least squared error.
    before_count = traces.index_elements() + 1
    after_count = traces.repeat_values(traces.lengths) - before_count
    running = np.cumsum(total)
    running -= traces.repeat_values(running[traces.starts] - total[traces.starts])
    before = running / before_count
    after = (traces.repeat_values(traces.sum_groups(total)) - running) / np.maximum(after_count, 1)
    is_valid = (before_count >= 2) & (after_count >= 2) & (before > after) & (after > 0)
    gain = is_valid * (before - after) ** 2 * before_count * after_count
    is_best = is_valid & (gain == traces.repeat_values(traces.find_maxima(gain)))
    mean = traces.average_groups(total)
    initial = traces.average_groups(before, is_best, mean)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Fading is gradual; a bleaching step completes within two blocks.
        is_sudden = traces.get_previous(total) - traces.get_following(traces.get_following(total)) > 0.6 * (
            before - after
        )
        step = traces.average_groups(np.where(is_best, before / after, 1), is_best & is_sudden, 1.0)
        efficiency = frames.sum_groups(signal[1]) / frames.sum_groups(signal.sum(axis=0))
        noise = frames.estimate_noise(weights @ signal) / np.where(mean > 0, mean, np.nan)
    return np.array([efficiency, np.where(step > 1.25, initial, mean), step, noise])


def remove_spikes(signal: np.ndarray, frames: Ragged) -> np.ndarray:
    """Replace single frames far above both neighbours, such as cosmic rays, by the higher neighbour."""
    neighbour = np.maximum(frames.get_previous(signal), frames.get_following(signal))
    neighbour[:, frames.starts] = frames.get_following(signal)[:, frames.starts]
    neighbour[:, frames.lasts] = frames.get_previous(signal)[:, frames.lasts]
    scale = frames.repeat_values(frames.find_peaks(np.abs(signal).sum(axis=0)))
    return np.where(signal - neighbour > 2 * scale, neighbour, signal)


def _estimate_acceptor_weight(means: np.ndarray, traces: Ragged) -> float:
    """Return the weight w for which donor + w * acceptor does not change with the efficiency."""
    total = means.sum(axis=0)
    is_bright = total > np.maximum(0.3 * traces.repeat_values(traces.average_groups(total)), 0)
    total = np.where(is_bright, total, 1.0)
    efficiency, log_total = (
        (values - traces.repeat_values(traces.average_groups(values, is_bright))) * is_bright
        for values in (np.clip(means[1] / total, -0.5, 1.5), np.log(total))
    )
    if efficiency.std() < 0.05:  # static molecules do not show it
        return 1.0
    return float(np.exp(-np.clip(efficiency @ log_total / (efficiency @ efficiency), -1.5, 1.5)))


def _list_reference_sets(group: np.ndarray, is_measured: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the measured traces of each group."""
    return [np.flatnonzero(is_measured & (group == label)) for label in np.unique(group[is_measured])]


def _estimate_location(values: np.ndarray) -> float:
    """Return the median of the values that are not high outliers."""
    median = np.median(values)
    return float(np.median(values[values <= median + 3 * _estimate_lower_sd(values, median)]))


def _estimate_lower_sd(values: np.ndarray, location: float) -> float:
    """Return a standard deviation that high outliers barely raise."""
    lower = values[values <= location] - location
    return min(compute_robust_sd(np.append(lower, -lower)), compute_robust_sd(values))


def _find_high_outliers(values: np.ndarray, min_ratio: float) -> np.ndarray:
    log_values = np.log(np.maximum(values, 1e-12))
    location = _estimate_location(log_values)
    threshold = max(np.log(min_ratio), MIN_OUTLIER_SCORE * _estimate_lower_sd(log_values, location))
    return log_values - location > threshold


def find_screening_codes(
    statistics: MoleculeStatistics, codes: np.ndarray, traces: Ragged, group: np.ndarray
) -> np.ndarray:
    """Return a code for each trace: KEPT, or the reason to reject it. `codes` are those of the frames."""
    counts, _, brightness, step, noise = statistics
    reasons = np.full(len(group), KEPT, np.int8)
    for members in _list_reference_sets(group, (brightness > 0) & (noise >= 0)):
        if len(members) < MIN_MOLECULE_COUNT:
            continue
        is_noisy = _find_high_outliers(noise[members], MAX_NOISE_RATIO) & (noise[members] > HARMLESS_NOISE)
        reasons[members[is_noisy]] = TOO_NOISY
        has_step = (step[members] > MAX_BLEACHING_STEP) & (brightness[members] > MAX_STEP_BRIGHTNESS)
        reasons[members[has_step | _find_high_outliers(brightness[members], MAX_BRIGHTNESS)]] = MULTIPLE_DYES
    if len(group) >= MIN_MOLECULE_COUNT and np.quantile(counts, 0.75) >= 5 * MIN_FRAMES:
        reasons[(counts > 0) & (counts < MIN_FRAMES)] = TOO_FEW_FRAMES
    reasons[(counts == 0) & traces.find_maxima(codes == ACCEPTOR_BLEACHED)] = DONOR_ONLY
    return reasons
