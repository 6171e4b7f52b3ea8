"""Does the signal hold a sharp tone? Spare states can soak one up and leave the residuals nearly white."""

from collections.abc import Iterator

import numpy as np
import scipy
from scipy.fft import rfft
from scipy.special import fdtrc, gammaincinv

from smtrace.analysis.autocorrelation_check import MAX_EXCESS, describe_hum
from smtrace.analysis.outcome import Outcome
from smtrace.analysis.residuals import Residuals

SEGMENT, MIN_FRAMES = 4096, 256
NEIGHBOURS = 81  # frequencies whose median is the background
SLOWEST = 8  # cycles per segment; anything slower is drift
MAX_SEGMENTS = 8  # more are not counted, so a gentle bend of the spectrum never becomes certain
CLIP = 3.5  # standard deviations; keeps jumps and spikes from hiding a tone
TONE = "the sharpest tone"


def check_hum(residuals: Residuals, dt: float, time_unit: str) -> Iterator[Outcome]:
    """Yield an outcome per channel. Its size is the variance of the sharpest tone over that of the noise."""
    for changes, label in zip(residuals.changes.T, residuals.labels, strict=True):
        if (frames := np.count_nonzero(~np.isnan(changes))) < MIN_FRAMES:
            continue
        count = -(-len(changes) // SEGMENT)
        length = len(changes) // count
        segments = np.nan_to_num(changes[: count * length]).clip(-CLIP, CLIP).reshape(count, length)
        power = (np.abs(rfft(segments)) ** 2).mean(axis=0)[: (length + 1) // 2]
        # A mask or gap leaves fewer segments that vary independently.
        count = int(np.clip(frames // length, 1, MAX_SEGMENTS))
        background = (
            scipy.ndimage.median_filter(power, NEIGHBOURS, mode="mirror") * count / gammaincinv(count, 0.5)
            + 1e-12
        )
        peak = SLOWEST + int((power / background)[SLOWEST:].argmax())
        p_value = min(
            len(power) * fdtrc(2 * count, count * NEIGHBOURS // 2, power[peak] / background[peak]), 1
        )
        excess = (power - background)[peak - 1 : peak + 2].sum() * (len(changes) / frames) ** 2
        size = (
            max(2 * excess / length**2, 0) / (2 * np.sin(np.pi * peak / length)) ** 2
        )  # undoes the differencing
        cause, advice = describe_hum(peak / length, dt, time_unit)
        message = f"A tone{label} has {size:.0%} of the noise's variance, which points to {cause}."
        yield Outcome(
            "autocorrelation",
            f"{TONE}{label}",
            size,
            MAX_EXCESS,
            p_value,
            message,
            advice,
            residuals.frame_count * np.log1p(size) / 2,
        )
