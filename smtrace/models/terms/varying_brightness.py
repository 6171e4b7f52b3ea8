"""A total intensity that varies within a trace: focus, laser noise, dye orientation and blinks.

The model then conditions on each frame's total, so no state can gain by describing it. The variance of
the second channel at the mean brightness falls as a learned power of the brightness: 2 for read noise, and
1 for shot and camera noise. Photon counts become binomial.
"""

import numpy as np

from smtrace.models.residuals import CLIP
from smtrace.models.site import Site, has_normal_noise
from smtrace.models.terms.term import Term

NOISE_EXPONENT_PRIOR = (1.5, 1.0)  # Normal: mean and standard deviation
MIN_BRIGHTNESS = 0.1  # of the trace's median; a dimmer frame says nothing of how the light divides
MIN_CORRELATION = 0.08  # a weaker one changes error bars by under a tenth
MIN_SKEW = 0.15
MIN_Z_SCORE = 4.5
MIN_SIGNAL_TO_NOISE = 1.5  # of the total; below it, the channels are not intensities
MIN_FRAMES = 16
MIN_BLINK_COUNT = 10
BLOCK_SIZES = (4, 16, 64, 256, 1024)
MIN_EXCESS = 0.25  # of the variance of block means


def _split_traces(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.cumsum(lengths)[:-1])


def _compute_trace_medians(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    observed = (part[~np.isnan(part)] for part in _split_traces(values, lengths))
    return np.repeat([np.median(part) if len(part) else np.nan for part in observed], lengths)


def compute_brightness(signal: np.ndarray, lengths: np.ndarray, *, poisson: bool) -> np.ndarray:
    """Return each frame's total over the mean total; NaN where the frame is missing or too dim."""
    if signal.shape[1] != 2:
        raise ValueError(f"varying_brightness needs two channels, but the data have {signal.shape[1]}")
    total = signal.sum(axis=1)
    if not poisson:
        total[~(total > MIN_BRIGHTNESS * np.abs(_compute_trace_medians(total, lengths)))] = np.nan
    if not (total > 0).any():
        raise ValueError(
            "varying_brightness needs intensities, but the channels never sum to a positive value"
        )
    return total / np.nanmean(total)


def detect_varying_brightness(signal: np.ndarray, lengths: np.ndarray, blink_count: int = 0) -> str:
    """Return how the total of a donor and an acceptor varies beyond what states explain, or else "".

    At a constant brightness the levels lie on a line, whatever the dyes' relative yield, and the signal
    across that line is white noise.
    """
    medians = _compute_trace_medians(signal.sum(axis=1), lengths)
    noise = np.nanstd(np.diff(signal.sum(axis=1))) / np.sqrt(2)
    if not np.nanmedian(medians) > MIN_SIGNAL_TO_NOISE * noise > 0:
        return ""
    if blink_count >= MIN_BLINK_COUNT:
        return "the dyes blink, so some blinks are too brief to mask"
    traces = [part[~np.isnan(part).any(axis=1)] for part in _split_traces(signal, lengths)]
    traces = [part - part.mean(axis=0) for part in traces if len(part) > MIN_FRAMES]
    if not traces:
        return ""
    centred, yields = (
        np.concatenate(traces),
        np.geomspace(1 / 4, 4, 801),
    )  # of the acceptor, relative to the donor
    directions = np.stack([yields**0.5, yields**-0.5])

    def compute_variances(values: np.ndarray) -> np.ndarray:
        return (directions * (values.T @ values @ directions)).sum(axis=0) / len(values)

    def compute_block_ratios(size: int) -> np.ndarray:
        """Return, for each direction, the variance of means of `size` frames over that of white noise."""
        means = centred[: len(centred) // size * size].reshape(-1, size, 2).mean(axis=1)
        return size * compute_variances(means) / (compute_variances(centred) + 1e-300)

    for size in (size for size in BLOCK_SIZES if len(centred) >= 10 * size):
        if compute_block_ratios(size).min() - 1 > max(
            MIN_EXCESS, MIN_Z_SCORE * np.sqrt(2 * size / len(centred))
        ):
            return "the total intensity changes within traces"
    total = centred @ directions[:, compute_block_ratios(BLOCK_SIZES[0]).argmin()]
    total /= 1.4826 * np.median(np.abs(total)) + 1e-3 * total.std() + 1e-300
    if (total < -CLIP).sum() > 2 * (total > CLIP).sum() + 4 + 2e-4 * len(total):
        return "the total intensity has brief dips"
    total = total.clip(-CLIP, CLIP) - total.clip(-CLIP, CLIP).mean()
    steps = np.sign(np.diff(centred, axis=0))
    if np.pi / 2 * steps.prod(axis=1).mean() > 2 * max(MIN_CORRELATION, MIN_Z_SCORE / np.sqrt(len(centred))):
        return "the channels rise and fall together"
    is_counts = not (signal % 1 > 0).any()  # whose skew the Poisson family describes
    if (
        not is_counts
        and abs(np.mean(total**3)) > max(MIN_SKEW, MIN_Z_SCORE * np.sqrt(6 / len(total))) * total.std() ** 3
    ):
        return "the total intensity is skewed, as a camera's gain makes it"
    return ""


VARYING_BRIGHTNESS = Term(
    "varying_brightness",
    "The total intensity of the two dyes varies within a trace.",
    "changes of the total intensity, by conditioning on it",
    stage="levels",
    sites=(
        Site(
            "noise_exponent",
            (),
            lambda dist, *_: dist.Normal(*NOISE_EXPONENT_PRIOR),
            is_used=has_normal_noise,
        ),
    ),
    allows_counts=True,
)
