"""The outlier density: every intensity is independently background, or drawn from a broad Cauchy.

Its scales come from the reads and are never fitted, so outliers cannot bias the peptide's intensities.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from smtrace.peptide.reads import subsample_reads

SCALE_SAMPLE_READS = 20_000
BRIGHT_QUANTILE = 0.9
MODE_START_QUANTILE, MODE_ITERATIONS, MODE_WINDOW = 0.05, 12, 2.0
MIN_OFFSET = 1.5  # in background standard deviations; the term selection detects smaller offsets


class Scales(NamedTuple):
    """Robust estimates per channel: the background's centre and sd, and a bright first image above it."""

    centre: Any
    dark: Any  # 0 if the background is clipped or absent
    bright: Any


def estimate_scales(reads: np.ndarray) -> Scales:
    """Measure the scales. The intensities below the centre are the lower half of the background."""
    sample = subsample_reads(reads, SCALE_SAMPLE_READS).astype(float)
    centre = np.array([_find_background_offset(image) for image in sample[:, -1].T])
    sample -= centre
    bright = np.quantile(np.abs(sample[:, 0]), BRIGHT_QUANTILE, axis=0)
    dark = [_estimate_sd(-channel[channel < 0]) for channel in sample.T]
    return Scales(centre, np.array(dark), np.where(bright > 0, bright, 1.0))


def compute_outlier_log_density(images: Any, scales: Scales) -> Any:
    """Return the log density of each read of a NumPy or JAX (cycle, channel, read) block."""
    xp = images.__array_namespace__()
    dark, half = xp.where(scales.dark > 0, scales.dark, scales.bright)[:, None], scales.bright[:, None] / 2
    images = images - scales.centre[:, None]
    gaussian = xp.exp(-((images / dark) ** 2) / 2) / (dark * np.sqrt(2 * np.pi))
    cauchy = 1 / (np.pi * half * (1 + (images / half - 1) ** 2))
    log_density = xp.log((gaussian + cauchy) / 2).reshape(-1, images.shape[-1])
    return xp.ones(len(log_density)) @ log_density  # XLA would not vectorise logarithms fused into a sum


def _estimate_sd(distances: np.ndarray) -> float:
    return float(np.median(distances) / ndtri(0.75)) if distances.size else 0.0


def _find_background_offset(intensities: np.ndarray) -> float:
    """Return the lowest mode by mean shift, or 0 if it is within `MIN_OFFSET` of 0."""
    ordered = np.sort(intensities)
    centre, sd = ordered[int(MODE_START_QUANTILE * len(ordered))], 0.0
    for _ in range(MODE_ITERATIONS):
        below = ordered[: np.searchsorted(ordered, centre)]
        sd = (centre - below[len(below) // 2]) / ndtri(0.75) if below.size else 0.0
        end = np.searchsorted(ordered, centre + MODE_WINDOW * sd, side="right")
        centre = ordered[end // 2]
    return float(centre) if abs(centre) > MIN_OFFSET * sd > 0 else 0.0
