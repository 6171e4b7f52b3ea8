"""Frames in which the acceptor is dark, distinguished from a real state of low FRET."""

from functools import cached_property

import numpy as np

from smtrace.masks.background import BLOCK
from smtrace.masks.dark_segments import (
    INITIAL_COST,
    compute_dark_log_ratio,
    find_dark_segments,
    find_viterbi_path,
)
from smtrace.masks.donor import MAX_BLINK_FRACTION, estimate_brightness, find_dark_donor
from smtrace.masks.ragged import Ragged

# In units of apparent FRET efficiency.
LEVEL_TOLERANCE = 0.04  # closer levels count as the same
TYPICAL_LEAKAGE, MAX_LEAKAGE = 0.12, 0.2  # of donor emission into the acceptor channel
MIN_GAP, MAX_GAP = 0.1, 0.4  # from the dark level to the lowest real state
MIN_NOISE = 0.01

MAX_RECOVERY_FRACTION = 0.1  # dark time that ends in recovery, over that of final dwells
RECOVERY_WEIGHT = 4  # FRET after bleaching is an artefact if this many times as much darkness precedes it


def find_dark_acceptor(
    acceptor: np.ndarray, total: np.ndarray, traces: Ragged, *, untrimmed: bool, dark_level: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dark frames, and the bleached ones among them, of frames in which the donor emits.

    Data are `untrimmed` if they show donors bleach, which makes bleached acceptors likelier too.
    `dark_level` is the apparent efficiency of a dark acceptor, if the leakage is known.
    """
    min_trace_count = 2 if untrimmed else 5
    shared, trace_levels = _estimate_final_levels(acceptor, total, traces)
    if dark_level is not None and abs(shared - dark_level) > LEVEL_TOLERANCE:
        trace_levels = np.full_like(trace_levels, dark_level)
    level = _DarkLevel(acceptor - traces.repeat_values(trace_levels) * total, total, traces, MIN_GAP)
    if dark_level is None and shared > LEVEL_TOLERANCE and not level.is_leakage(shared, min_trace_count):
        # The level is a state, so any dark level lies below it.
        level = _DarkLevel(acceptor, total, traces, min(MIN_GAP, shared))
    if level.is_rarely_left():
        dark, bleached = level.refine_segments()
    else:
        dark = bleached = level.final if level.is_absorbing(min_trace_count) else level.find_overlong_dwells()
    bleached = level.refine_onset(bleached)
    return dark | bleached, bleached


def find_dark_acceptor_directly(direct: np.ndarray, traces: Ragged) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the same from the emission under direct excitation, or None if that shows no acceptor."""
    positions, lengths = traces.index_elements(), traces.repeat_values(traces.lengths)
    initial = traces.average_groups(direct, positions < 2 * BLOCK)
    final = traces.average_groups(direct, positions >= lengths - 2 * BLOCK)
    noise = traces.estimate_noise(direct)
    has_step = (initial - final > 3 * noise) & (final < 0.7 * initial)
    direct = direct - (np.median(final[has_step]) if has_step.any() else 0)
    brightness = estimate_brightness(direct, traces)
    if brightness is None or np.median(brightness) < 3 * np.median(noise):
        return None
    dark = find_dark_donor(
        direct / traces.repeat_values(np.maximum(brightness, np.median(brightness) / 2)), traces
    )
    return dark, traces.keep_final_run(dark)


def _estimate_final_levels(
    acceptor: np.ndarray, total: np.ndarray, traces: Ragged
) -> tuple[float, np.ndarray]:
    """Return the low efficiency that traces end on (zero if none does), and each trace's version of it."""
    excess = acceptor - MAX_LEAKAGE * total
    noise = np.maximum(traces.estimate_noise(excess), MIN_NOISE)
    low = traces.keep_final_run(
        find_viterbi_path(-excess * traces.repeat_values(MIN_GAP / noise**2), traces, INITIAL_COST)
    )
    lengths = traces.sum_groups(low)
    later_half = traces.index_elements() >= traces.repeat_values(traces.lengths - lengths // 2)
    intensity = traces.sum_groups(total * later_half)
    usable = (lengths >= BLOCK) & (intensity > 0)
    if not usable.any():
        return 0.0, np.zeros(len(intensity))
    levels = traces.sum_groups(acceptor * later_half) / np.where(usable, intensity, 1)
    shared = float(np.quantile(levels[usable], 0.4, weights=lengths[usable], method="inverted_cdf"))
    # Leakage and background errors differ between molecules, the more so the larger they are.
    is_similar = usable & (np.abs(levels - shared) < LEVEL_TOLERANCE + abs(shared) / 4)
    return shared, np.where(is_similar, levels, shared)


class _DarkLevel:
    """The frames at one low efficiency, and whether they behave like a dark acceptor."""

    def __init__(self, excess: np.ndarray, total: np.ndarray, traces: Ragged, gap: float) -> None:
        """`excess` is the acceptor signal above that level, and `gap` leads to the next level up."""
        self.excess, self.total, self.traces, self.gap = excess, total, traces, gap
        self.noise = traces.repeat_values(np.maximum(traces.estimate_noise(self.excess), MIN_NOISE))
        blocks, _ = traces.split_blocks(BLOCK)
        self.intensity = blocks.repeat_values(
            np.clip(blocks.average_groups(total), 0.1, 1)
        )  # dim segments narrow every gap
        self.dark = find_dark_segments(self._compute_log_ratio(gap), self.traces)
        self.final = self._find_final_segment(self.dark)
        self.recovering = self.dark & ~self.final
        self.fret = ~(self.dark | self.final)

    def is_rarely_left(self) -> bool:
        """Count on weak evidence too: noise hides most dwells of a real state at this level."""
        likely = (
            find_viterbi_path(self._compute_log_ratio(self.gap), self.traces, INITIAL_COST / 2) | self.dark
        )
        return bool(np.sum(likely & ~self.final) < MAX_BLINK_FRACTION * self.fret.sum())

    def is_absorbing(self, min_trace_count: int) -> bool:
        """Return whether enough traces go from FRET to this level and stay far longer than any return."""
        fret_evidence = -self.traces.sum_groups(self._compute_log_ratio(self.gap) * self.fret)
        final_lengths = self.traces.sum_groups(self.final)[fret_evidence > 3 * INITIAL_COST]
        return bool(
            np.count_nonzero(final_lengths >= BLOCK) >= min_trace_count
            and final_lengths.sum() > 3 * self.recovering.sum()
        )

    def is_leakage(self, efficiency: float, min_trace_count: int) -> bool:
        """Return whether this level, at an apparent `efficiency`, is that of a dark acceptor.

        A one-way step to a low level may be a reaction. It is taken as bleaching only if the level is
        typical of leakage, or if it ends an exchange between other levels.
        """
        is_typical = efficiency <= TYPICAL_LEAKAGE
        if self.is_absorbing(min_trace_count):
            return is_typical or self._has_exchange()
        # Too few traces end there, so the level must be one that FRET practically never returns from.
        if not is_typical or self.recovering.sum() > MAX_RECOVERY_FRACTION * self.final.sum():
            return False
        return self.is_absorbing(1) or self._has_exchange()

    def _has_exchange(self) -> bool:
        """Return whether at least half of the frames with FRET lie in traces that switch repeatedly."""
        traces, switch_counts = self.traces, 0
        efficiency = traces.sum_groups(self.excess * self.fret) / np.maximum(
            traces.sum_groups(self.total * self.fret), 1e-9
        )
        deviation = (self.excess - traces.repeat_values(efficiency) * self.total) * self.fret
        for sign in (1, -1):
            log_ratio = compute_dark_log_ratio(MIN_GAP - sign * deviation, MIN_GAP, self.noise)
            is_away = find_viterbi_path(log_ratio, traces, INITIAL_COST)
            switch_counts = switch_counts + traces.sum_groups(is_away & ~traces.get_previous(is_away))
        return bool(2 * traces.sum_groups(self.fret)[switch_counts >= 3].sum() > self.fret.sum())

    @cached_property
    def measured_gap(self) -> float:
        """The distance to the lowest state of FRET."""
        blocks, _ = self.traces.split_blocks(BLOCK)
        efficiency = blocks.average_groups(self.excess / self.intensity)[blocks.find_minima(self.fret)]
        return min(np.quantile(efficiency, 0.05), MAX_GAP) if len(efficiency) else 0

    def refine_onset(self, bleached: np.ndarray) -> np.ndarray:
        """Extend final segments over the dark frames before them, which would otherwise form a state."""
        log_ratio = self._compute_log_ratio(max(self.measured_gap, self.gap))
        log_ratio = np.where(bleached, INITIAL_COST, log_ratio)
        is_extended = self.traces.keep_final_run(find_viterbi_path(log_ratio, self.traces, 2 * INITIAL_COST))
        return bleached | (is_extended & self.traces.repeat_values(self.traces.find_maxima(bleached)))

    def refine_segments(self) -> tuple[np.ndarray, np.ndarray]:
        """Repeat the detection with the measured gap to the lowest state, which resolves short blinks."""
        if (gap := self.measured_gap) > self.gap:
            dark = find_dark_segments(self._compute_log_ratio(gap), self.traces)
            inside = ~self.traces.dilate_flags(~dark) & self.fret
            # Most frames gained must lie at the dark level, or they belong to a rare state just above it.
            above = self.excess[inside] > LEVEL_TOLERANCE * self.total[inside]
            if 2 * above.sum() <= len(above) + np.sqrt(len(above)):
                final = self._find_final_segment(dark)
                return dark | final, final
        return self.dark | self.final, self.final

    def find_overlong_dwells(self) -> np.ndarray:
        """Take the level for a state, except for final dwells that its other dwells cannot explain."""
        runs = Ragged.from_runs(self.recovering)
        dwells = runs.lengths[self.recovering[runs.starts]]
        final = self.traces.keep_final_run(self.dark)
        longest = 3 * dwells.max() if len(dwells) >= 10 else np.inf
        return final & self.traces.repeat_values(self.traces.sum_groups(final) > longest)

    def _compute_log_ratio(self, gap: float) -> np.ndarray:
        return compute_dark_log_ratio(self.excess, gap * self.intensity, self.noise)

    def _find_final_segment(self, dark: np.ndarray) -> np.ndarray:
        """Return each trace's final dark segment, bridging brief recoveries."""
        traces = self.traces
        remaining_score = np.cumsum(np.where(dark, 1, -RECOVERY_WEIGHT)[::-1])[::-1]
        positions = traces.index_elements()
        onset = traces.find_maxima(
            positions * (remaining_score == traces.repeat_values(traces.find_maxima(remaining_score)))
        )
        return positions >= traces.repeat_values(np.where(dark[traces.lasts], onset, traces.lengths))
