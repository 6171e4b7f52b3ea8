"""FRET correction factors from bleaching steps, and efficiencies that carry their uncertainty.

With D and A the donor and acceptor signals above background, and X the acceptor's under its own laser:
F = A - leakage * D - direct_excitation * X, and E = F / (F + gamma * D).
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri, stdtrit

from smtrace.io.mask_codes import (
    ACCEPTOR_BLEACHED,
    DONOR_BLEACHED,
    DONOR_ONLY,
    KEPT,
    MULTIPLE_DYES,
    TOO_NOISY,
)
from smtrace.masks.declared import DeclaredCorrections, Measurement
from smtrace.masks.detection import get_direct_excitation
from smtrace.masks.donor import estimate_brightness, find_dark_donor
from smtrace.masks.ragged import Ragged

MIN_FRAMES = 5  # of a segment whose mean is used
STEP_WINDOW = 50  # frames averaged on each side of a bleaching step, short enough for steady brightness
EDGE_FRAMES = 2  # skipped at the start of a masked segment, which includes a margin
MAX_RELATIVE_GAMMA_SD = 0.25


class Factor(NamedTuple):
    """A correction factor. `value` is NaN if it is neither declared nor measurable."""

    value: float
    sd: float
    source: str
    molecule_count: int = 0

    def draw_values(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Return evenly spaced Normal quantiles in random order, which add no Monte Carlo error."""
        return self.value + self.sd * rng.permutation(ndtri((np.arange(size) + 0.5) / size))


class Corrections(NamedTuple):
    donor_background: Factor
    acceptor_background: Factor
    leakage: Factor
    gamma: Factor
    direct_excitation: Factor


class _Segments:
    """Means of the three signals D, A and X over one set of frames in each trace."""

    def __init__(self, signal: np.ndarray, frames: Ragged, is_selected: np.ndarray) -> None:
        self.count = frames.sum_groups(is_selected)
        self.is_valid = self.count >= MIN_FRAMES
        self.mean = frames.average_groups(signal, is_selected)
        deviation = signal - frames.repeat_values(self.mean)
        self.variance = frames.average_groups(deviation**2, is_selected) / np.maximum(
            self.count - 1, 1
        )  # of the mean


def _pool_ratios(numerator: np.ndarray, denominator: np.ndarray, noise: np.ndarray, source: str) -> Factor:
    """Return the ratio of two sums over molecules. `noise` holds the variances of both, as (2, molecule).

    The standard error is the larger of those from noise and from the scatter between molecules.
    """
    count, total = len(numerator), denominator.sum()
    ratio = numerator.sum() / total
    sd = np.sqrt((noise[0] + ratio**2 * noise[1]).sum())
    if count > 1:
        scatter = np.sqrt(((numerator - ratio * denominator) ** 2).sum() * count / (count - 1))
        sd = max(sd, scatter * stdtrit(max(count - 1, 2), 0.975) / ndtri(0.975))
    return Factor(float(ratio), float(sd / abs(total)), source, count)


def _choose_factor(declared: Measurement | None, measured: Factor) -> Factor:
    return measured if declared is None else Factor(*declared, "declared")


class CorrectionEstimator:
    """The factors of FRET traces that have a `mask`. `corrections` holds them."""

    def __init__(self, traces: xr.Dataset) -> None:
        self.declared, self.frames = (
            DeclaredCorrections.from_traces(traces),
            Ragged.from_runs(traces["trace"].data),
        )
        direct = get_direct_excitation(traces)
        self.has_direct, direct = direct is not None, np.zeros(self.frames.size) if direct is None else direct
        signal, codes = np.vstack([traces["signal"].to_numpy().T[:2], direct]), traces["mask"].to_numpy()
        is_rejected = self.frames.repeat_values(
            self.frames.find_maxima(np.isin(codes, (MULTIPLE_DYES, TOO_NOISY)))
        )
        runs = Ragged.from_runs(self.frames.label_elements(), codes)
        is_interior = (runs.index_elements() >= EDGE_FRAMES) | (codes == KEPT)
        self.codes = np.where(is_interior & ~is_rejected & ~np.isnan(signal).any(axis=0), codes, -1)
        self.signal = np.nan_to_num(signal)

        is_dark = self.codes == DONOR_BLEACHED
        has_acceptor = self._find_emitting_acceptor()
        backgrounds = self._subtract_background(is_dark & ~has_acceptor)
        direct_factor = self._estimate_direct_excitation(is_dark & has_acceptor)
        direct_factor = _choose_factor(self.declared.direct_excitation, direct_factor)
        self.signal[1] -= np.nan_to_num(direct_factor.value) * self.signal[2]
        is_donor_only = self._find_donor_only()
        leakage = _choose_factor(self.declared.leakage, self._estimate_leakage(is_donor_only))
        gamma = _choose_factor(self.declared.gamma, self._estimate_gamma(is_donor_only, leakage))
        self.corrections = Corrections(backgrounds[0], backgrounds[1], leakage, gamma, direct_factor)

    def _measure_segments(self, is_selected: np.ndarray) -> _Segments:
        return _Segments(self.signal, self.frames, is_selected)

    def _find_emitting_acceptor(self) -> np.ndarray:
        """Return the frames in which the acceptor's own laser shows it, and subtract that signal's floor."""
        direct, frames = self.signal[2], self.frames
        is_bleached = np.isin(self.codes, (ACCEPTOR_BLEACHED, DONOR_ONLY))
        if not (self.has_direct and (self.codes == KEPT).any()):
            return np.zeros(frames.size, bool)
        direct -= direct[is_bleached].mean() if is_bleached.any() else 0
        brightness = frames.average_groups(
            direct, self.codes == KEPT, float(direct[self.codes == KEPT].mean())
        )
        if brightness.min() <= 0:
            return np.zeros(frames.size, bool)
        return ~find_dark_donor(direct / frames.repeat_values(brightness), frames)

    def _subtract_background(self, is_dark: np.ndarray) -> list[Factor]:
        dark = self._measure_segments(is_dark)
        valid = dark.is_valid
        if self.declared.background is not None:
            factors = [Factor(value, 0.0, "declared") for value in self.declared.background]
            valid = np.zeros_like(valid)
        elif valid.any():
            weight = np.minimum(dark.count[valid], STEP_WINDOW)
            factors = [
                _pool_ratios(weight * mean, weight, np.outer([1, 0], weight**2 * variance), "bleached donors")
                for mean, variance in zip(dark.mean[:2, valid], dark.variance[:2, valid], strict=True)
            ]
        else:
            factors = [Factor(np.nan, np.nan, "not determined: no donor bleaches")] * 2
        shared = np.nan_to_num([[factor.value] for factor in factors])
        self.trace_background = np.where(valid, dark.mean[:2], shared)  # (channel, trace)
        self.signal[:2] -= self.frames.repeat_values(self.trace_background)
        return factors

    def _estimate_direct_excitation(self, is_acceptor_only: np.ndarray) -> Factor:
        segments = self._measure_segments(is_acceptor_only)
        if not self.has_direct:
            return Factor(np.nan, np.nan, "not determined: no alternating excitation")
        if not (valid := segments.is_valid).any():
            return Factor(np.nan, np.nan, "not determined: no acceptor outlasts its donor")
        first, second = segments.mean[1:, valid]
        return _pool_ratios(first, second, segments.variance[1:, valid], "acceptor-only frames")

    def _find_donor_only(self) -> np.ndarray:
        """Return the frames with a bleached acceptor in which the donor emits."""
        is_selected = np.isin(self.codes, (ACCEPTOR_BLEACHED, DONOR_ONLY))
        if is_selected.any():
            donor, frames = (
                self.signal[0, is_selected],
                Ragged.from_runs(self.frames.label_elements()[is_selected]),
            )
            if (brightness := estimate_brightness(donor, frames)) is None:
                return np.zeros_like(is_selected)
            is_dark = find_dark_donor(donor / frames.repeat_values(brightness), frames)
            is_selected[is_selected] = ~frames.dilate_flags(is_dark)
        return is_selected

    def _estimate_leakage(self, is_donor_only: np.ndarray) -> Factor:
        segments = self._measure_segments(is_donor_only)
        if not (valid := segments.is_valid).any():
            return Factor(np.nan, np.nan, "not determined: no donor emits without its acceptor")
        weight = np.minimum(segments.count[valid], STEP_WINDOW)
        mean, variance = segments.mean[1::-1, valid], segments.variance[1::-1, valid]
        first, second = weight * mean
        return _pool_ratios(first, second, weight**2 * variance, "donor-only frames")

    def _estimate_gamma(self, is_donor_only: np.ndarray, leakage: Factor) -> Factor:
        """Use gamma = leakage + acceptor lost / donor gained at each step, whichever states precede it."""
        frames, is_kept = self.frames, self.codes == KEPT
        after = self._measure_segments(is_donor_only & (self._count_running(is_donor_only) <= STEP_WINDOW))
        remaining_count = frames.repeat_values(frames.sum_groups(is_kept)) - self._count_running(is_kept)
        is_before = is_kept & (remaining_count < STEP_WINDOW)
        before = self._measure_segments(is_before)
        if not (valid := before.is_valid & after.is_valid).any():
            return Factor(np.nan, np.nan, "not determined: no acceptor bleaches before its donor")
        # Jumps between states move both signals along the same line as the step, so only noise counts.
        noise = (
            frames.estimate_noise(self.signal[:2], is_before) ** 2 / np.maximum(before.count, 1)
            + after.variance[:2]
        )
        weight = 1 / (1 / before.count[valid] + 1 / after.count[valid])
        gained, lost = weight * (after.mean - before.mean)[:2, valid] * [[1], [-1]]
        ratio = _pool_ratios(lost, gained, weight**2 * noise[::-1, valid], "acceptor bleaching steps")
        gamma = ratio._replace(value=ratio.value + leakage.value, sd=float(np.hypot(ratio.sd, leakage.sd)))
        if not gamma.sd < MAX_RELATIVE_GAMMA_SD * gamma.value:
            return Factor(np.nan, np.nan, "not determined: the acceptor bleaching steps are too noisy")
        return gamma

    def _count_running(self, flags: np.ndarray) -> np.ndarray:
        running = np.cumsum(flags)
        return running - self.frames.repeat_values((running - flags)[self.frames.starts])

    def compute_columns(
        self, level: np.ndarray, is_member: np.ndarray | bool = True
    ) -> dict[str, np.ndarray]:
        """Return draws of the corrected efficiency of `(draw, row, channel)` levels, and the stoichiometry.

        The levels are those of the traces `is_member`. An undetermined background or direct excitation is
        not applied. An undetermined leakage or gamma gives NaN.
        """
        rng, is_fitted = (
            np.random.default_rng(0),
            (self.codes == KEPT)
            & self.frames.repeat_values(np.broadcast_to(is_member, self.frames.starts.shape)),
        )
        weight = self.frames.sum_groups(is_fitted) / max(is_fitted.sum(), 1)
        *backgrounds, leakage, gamma, direct = (
            factor.draw_values(rng, len(level))[:, None] for factor in self.corrections
        )
        donor, acceptor = (
            level[..., channel]
            - weight @ self.trace_background[channel]
            - np.nan_to_num(draws - draws.mean())
            for channel, draws in enumerate(backgrounds)
        )
        direct_signal = weight @ self.frames.average_groups(self.signal[2], is_fitted)
        sensitized = acceptor - leakage * donor - np.nan_to_num(direct) * direct_signal
        total = sensitized + gamma * donor
        columns = {"corrected_efficiency": sensitized / total}
        return columns | ({"stoichiometry": total / (total + direct_signal)} if self.has_direct else {})
