"""Does the signal around each level have the histogram that the model gives it?"""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, ndtr

from smtrace.analysis.outcome import Outcome
from smtrace.analysis.residuals import Residuals

BINS = 12  # equally probable under the model
MIN_FRAMES = 5 * BINS
MAX_MISPLACED_SHARE = 0.1


def check_histograms(residuals: Residuals) -> Iterator[Outcome]:
    """Yield an outcome per level and channel. Its size is the share of frames in the wrong bin."""
    for level in range(residuals.level.max() + 1):
        for values, label in zip(residuals.values[residuals.level == level].T, residuals.labels, strict=True):
            values = values[~np.isnan(values)]
            if (frames := len(values) / len(residuals.values)) < MIN_FRAMES:
                continue
            bins = np.minimum(BINS * ndtr(values), BINS - 1).astype(int)
            excess = np.bincount(bins, minlength=BINS) / len(values) - 1 / BINS
            size, p_value = np.abs(excess).sum() / 2, chdtrc(BINS - 1, frames * BINS * (excess**2).sum())
            gain = frames * residuals.frame_count / residuals.level.shape[1] * BINS * (excess**2).sum() / 2
            where, (shape, advice) = f"level {level}{label}", _find_cause(values)
            message = f"The histogram of {where} misplaces {size:.0%} of its frames: it is {shape}."
            yield Outcome("histogram", where, size, MAX_MISPLACED_SHARE, p_value, message, advice, gain)


def _find_cause(values: np.ndarray) -> tuple[str, str]:
    """Return the shape of a misfit with its likely cause, and what to do."""
    lowest, low, middle, high, highest = np.quantile(
        values[:: 1 + len(values) // 20_000], [0.03, 0.25, 0.5, 0.75, 0.97]
    )
    span, core = highest - lowest, high - low  # 3.76 and 1.35 for a standard Normal
    if abs(highest + lowest - 2 * middle) > 0.12 * span:
        return (
            "lopsided, which points to skewed noise or a missed level",
            "Look at plot.histogram. Set tails=True or, if it is on, allow more states.",
        )
    if core > 0.38 * span:
        return (
            "flat or split, which points to a missed level, or to hum",
            "Look at plot.histogram and plot.trace, and allow more states.",
        )
    if core > 1.6:
        return "wider than the fitted noise", "For counts, set poisson=False; otherwise allow more states."
    return (
        "sharply peaked with long tails, which points to spikes, or to noise that varies",
        "Set tails=True or, if it is on, mask the noisy segments.",
    )
