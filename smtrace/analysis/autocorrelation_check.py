"""Are the residuals as correlated in time as the model says, and no more?"""

from collections.abc import Iterator

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import ndtr

from smtrace.analysis.outcome import MAX_P_VALUE, Outcome
from smtrace.analysis.residuals import Residuals

LAGS = 100
MIN_PAIRS = 50
MAX_EXCESS = 0.15
CLIP = 4.0  # standard deviations; keeps a few spikes from deciding
SHORT_LAGS = 5  # a filter is felt over about this many frames


def check_autocorrelation(residuals: Residuals, dt: float, time_unit: str) -> Iterator[Outcome]:
    """Yield an outcome per channel. Its size is the largest gap from the fitted autocorrelation."""
    by_channel = np.moveaxis(residuals.values, -1, 0)
    for values, correlation, label in zip(by_channel, residuals.correlation, residuals.labels, strict=True):
        seen = ~np.isnan(values)
        products, pairs = (
            _sum_lagged_products(np.where(seen, values, 0).clip(-CLIP, CLIP)),
            _sum_lagged_products(seen * 1.0),
        )
        if not (enough := pairs[1:] >= MIN_PAIRS).any():
            continue
        pairs = np.maximum(pairs, MIN_PAIRS)
        white = enough * products[1:] / pairs[1:] / max(products[0] / pairs[0], 1e-12)
        colouring = _build_colouring_matrix(correlation)
        excess, error = colouring @ white, np.sqrt(colouring**2 @ (1 / pairs[1:]))
        p_values = np.minimum(2 * LAGS * ndtr(-np.abs(excess) / error), 1)
        certain = p_values < MAX_P_VALUE
        worst = np.argmax(np.abs(excess) * certain) if certain.any() else np.argmax(np.abs(excess) / error)
        cause, advice = _find_cause(excess, white, worst, dt, time_unit)
        message = (
            f"The autocorrelation of the noise{label} is off by {excess[worst]:+.2f} at lag {worst + 1}, "
            f"which points to {cause}."
        )
        yield Outcome(
            "autocorrelation",
            f"lag {worst + 1}{label}",
            abs(excess[worst]),
            MAX_EXCESS,
            p_values[worst],
            message,
            advice,
            residuals.frame_count * (white**2 - enough / pairs[1:]).sum() / 2,
        )


def _sum_lagged_products(values: np.ndarray) -> np.ndarray:
    """Return the sum of products at each lag from 0 of (sample, frame) values, averaged over samples."""
    size = next_fast_len(values.shape[1] + 2 * LAGS, real=True)
    return irfft((np.abs(rfft(values, size)) ** 2).mean(axis=0), size)[: LAGS + 1]


def _build_colouring_matrix(correlation: float) -> np.ndarray:
    """Return the matrix from the autocorrelation of whitened noise to the excess in the noise's own."""
    lags = np.arange(1, LAGS + 1)
    return correlation ** np.abs(lags[:, None] - lags) - correlation ** (lags[:, None] + lags)


def describe_hum(cycles: float, dt: float, time_unit: str) -> tuple[str, str]:
    """Return the cause of a tone of so many cycles per frame, and what to do."""
    pitch = f"{cycles / dt:.3g} Hz" if time_unit == "s" else f"a period of {1 / cycles:.3g} frames"
    advice = "Set hum=True or, if it is on, give the tones as hum_frequencies=; they can pass for states."
    return f"mains hum or a vibration, seen at {pitch}", advice


def _find_cause(
    excess: np.ndarray, white: np.ndarray, worst: np.intp, dt: float, time_unit: str
) -> tuple[str, str]:
    late, size = excess[SHORT_LAGS:], abs(excess[worst])
    spectrum = np.abs(rfft(white * np.hanning(LAGS), 100 * LAGS))
    cycles = spectrum.argmax() / (100 * LAGS)  # per frame
    swing = np.ptp(excess[LAGS // 4 :])
    if cycles > 1.2 / LAGS and swing > 0.8 * size and spectrum.max() ** 2 > 8 * np.mean(spectrum**2):
        return describe_hum(cycles, dt, time_unit)
    if late[:SHORT_LAGS].mean() > 0.5 * size:
        return (
            "leftover drift, or a missed level",
            "Look at plot.trace. Set drift=True or, if it is on, raise nodes=.",
        )
    return (
        "filtering, or a missed short-lived level",
        "Set correlated=True; if it is on, set stride= to the filter's rise time in frames.",
    )
