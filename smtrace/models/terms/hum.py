"""Periodic interference: tones whose amplitude and phase are constant within pieces of a trace."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from smtrace.models.frames import Array
from smtrace.models.offset import WHOLE_TRACE, Offset, OffsetInputs, build_weight_site
from smtrace.models.residuals import CLIP, Residuals
from smtrace.models.site import Sizes
from smtrace.models.terms.term import NEGLIGIBLE_GAIN, EffectEstimate, Term

MAX_TONES = 8
MAX_PIECES = 256
MIN_CYCLES = 8  # in a segment of the periodogram; anything slower is drift
MIN_PIECE_CYCLES = 3
MAX_SEGMENT = 2**15
BACKGROUND_BINS = 41  # frequencies whose median is the background
FALSE_ALARM_PROBABILITY = 1e-4


def count_piece_frames(model: Any, dt: float) -> int:
    return min(max(round(model.hum_timescale / dt), 1), WHOLE_TRACE) if model.hum_timescale else WHOLE_TRACE


def build_tones(model: Any, dt: float, sizes: Sizes) -> OffsetInputs:
    """Return each tone's phase step per frame in 2**-32 cycles, so that phases wrap exactly."""
    cycles = np.array(model.hum_frequencies) * dt % 1
    phase_steps = np.pad((cycles * 2**32).astype(np.uint32), (0, sizes.tone - len(cycles)))
    return OffsetInputs(phase_steps, np.int32(len(cycles)), np.int32(count_piece_frames(model, dt)))


def compute_tone(frame_index: Array, phase_step: Array, dtype: Any) -> tuple[Array, Array]:
    """Return a tone's cosine and sine in each frame."""
    xp = frame_index.__array_namespace__()
    phase = (frame_index.astype(np.uint32) * phase_step).astype(np.int32).astype(dtype) * (2 * np.pi / 2**32)
    return xp.cos(phase), xp.sin(phase)


def compute_hum_cost(sizes: Sizes, frame_count: int) -> float:
    """Return half the log of the frames for each amplitude, and their whole log for each frequency."""
    amplitude_pairs = sizes.piece * sizes.trace
    log_frames = math.log(max(frame_count / amplitude_pairs, 3))
    per_tone = sizes.channel * amplitude_pairs * log_frames + math.log(frame_count)
    return sizes.tone * (per_tone + NEGLIGIBLE_GAIN / 3 * frame_count)


def find_strongest_tone(values: np.ndarray, lengths: np.ndarray) -> tuple[float, float, float] | None:
    """Return a tone's cycles per frame, their uncertainty, and the noise's spectral density beside it."""
    size = int(min(lengths[lengths >= np.average(lengths, weights=lengths) / 2].min(), MAX_SEGMENT))
    if size < 2 * BACKGROUND_BINS:
        return None
    traces = np.split(values, np.cumsum(lengths)[:-1])
    segments = np.concatenate([trace[: len(trace) // size * size] for trace in traces]).reshape(
        -1, size, values.shape[1]
    )
    window = np.minimum(np.hanning(size) * 8, 1)
    power = (np.abs(scipy.fft.rfft(segments * window[:, None], 2 * size, axis=1)) ** 2).mean(axis=0)
    background = scipy.ndimage.median_filter(power[::2], (BACKGROUND_BINS, 1), mode="mirror").repeat(
        2, axis=0
    )
    # Past this many segments, a gentle bend of the spectrum would count as a peak.
    averaged_count = min(len(segments), 16)
    background = (
        background[: len(power)] * averaged_count / scipy.special.gammaincinv(averaged_count, 0.5) + 1e-12
    )
    ratio = (power / background)[2 * MIN_CYCLES : -2]
    peak, channel = np.unravel_index(ratio.argmax(), ratio.shape)
    p_value = scipy.special.fdtrc(2 * averaged_count, averaged_count * BACKGROUND_BINS, ratio.max())
    if p_value * ratio.size > FALSE_ALARM_PROBABILITY:
        return None
    peak += 2 * MIN_CYCLES
    before, top, after = np.log(power[peak - 1 : peak + 2, channel])
    offset = np.clip(0.5 * (before - after) / min(before - 2 * top + after, -1e-9), -1, 1)
    return (peak + offset) / (2 * size), 0.5 / size, background[peak, channel] / (window**2).sum()


def _sum_pieces(values: np.ndarray, residuals: Residuals, piece_frames: int) -> np.ndarray:
    return np.add.reduceat(values, np.flatnonzero(residuals.frame_index % piece_frames == 0))


def _fit_tone(
    values: np.ndarray, residuals: Residuals, cycles: float, piece_frames: int
) -> tuple[np.ndarray, ...]:
    """Return each piece's complex amplitude, the sum of squares that it explains, and the tone itself."""
    carrier = np.exp(2j * np.pi * cycles * residuals.frame_index)[:, None]
    counts = _sum_pieces(1.0 * ~np.isnan(residuals.values), residuals, piece_frames)
    amplitude = 2 * _sum_pieces(values * carrier, residuals, piece_frames) / np.maximum(counts, 2 / cycles)
    piece = np.cumsum(residuals.frame_index % piece_frames == 0) - 1
    tone = (amplitude[piece] * carrier.conj()).real * ~np.isnan(residuals.values)
    return amplitude, (counts * np.abs(amplitude) ** 2).sum() / 2, tone


def _choose_piece_frames(values: np.ndarray, residuals: Residuals, cycles: float, density: float) -> int:
    """Return the piece length at which the amplitudes of a tone gain most, less their cost."""
    longest = int(residuals.lengths.max())
    scores: dict[int, float] = {}
    demodulated = values * np.exp(2j * np.pi * cycles * residuals.frame_index)[:, None]
    for piece_count in 2 ** np.arange(MAX_PIECES.bit_length()):
        if (size := -(-longest // int(piece_count))) * cycles < MIN_PIECE_CYCLES and scores:
            break
        sums = _sum_pieces(demodulated, residuals, size)
        scores[size] = (np.abs(sums) ** 2).sum() / (size * density) - sums.size * math.log(size)
    return max(scores, key=scores.__getitem__)


def estimate_hum(residuals: Residuals) -> Iterator[EffectEstimate]:
    """Yield the sharp peaks of the spectrum, taken out one by one, the strongest first."""
    sd, lengths = np.nanmedian(residuals.sd[:: 1 + len(residuals.sd) // 1000], axis=0), residuals.lengths
    values = np.nan_to_num(residuals.values * residuals.sd / sd).clip(-2 * CLIP, 2 * CLIP)
    frequencies: list[float] = []
    amplitudes, gain, piece_frames = [], 0.0, 0
    while len(frequencies) < MAX_TONES and (peak := find_strongest_tone(values, lengths)):
        cycles, uncertainty, density = peak
        piece_frames = piece_frames or _choose_piece_frames(values, residuals, cycles, density)
        if piece_frames * uncertainty > 0.1:  # the phase must hold through a piece
            bounds = cycles - uncertainty, cycles + uncertainty
            cycles = scipy.optimize.minimize_scalar(
                lambda trial: -_fit_tone(values, residuals, trial, piece_frames)[1],  # noqa: B023
                bounds=bounds,
                method="bounded",
                options={"xatol": 0.01 / piece_frames},
            ).x
            piece_frames = (
                piece_frames if frequencies else _choose_piece_frames(values, residuals, cycles, density)
            )
        amplitude, squares, tone = _fit_tone(values, residuals, cycles, piece_frames)
        piece_counts = -(-lengths // piece_frames)
        sizes = Sizes(1, len(sd), len(lengths), tone=1, piece=int(piece_counts.max()))
        tone_gain = (
            min(squares / density, -len(values) * math.log1p(-min(squares / (values**2).sum(), 0.999))) / 2
        )
        if tone_gain < compute_hum_cost(sizes, len(values)):
            break
        by_trace = np.zeros((len(lengths), sizes.piece, len(sd)), complex)
        by_trace[np.arange(sizes.piece) < piece_counts[:, None]] = amplitude * sd
        values, gain = values - tone, gain + tone_gain
        frequencies.append(float(cycles / residuals.dt))
        amplitudes.append(np.stack([by_trace.real, by_trace.imag], axis=-1))
    if frequencies:
        settings = {"hum_frequencies": tuple(frequencies), "hum_timescale": piece_frames * residuals.dt}
        yield EffectEstimate(gain, settings, {"hum_amplitude": np.transpose(amplitudes, (1, 3, 0, 2, 4))})


HUM = Term(
    "hum",
    "Mains hum or a vibration adds tones to the signal.",
    "periodic interference",
    stage="offset",
    sites=(
        build_weight_site(
            "hum_amplitude", ("tone", "piece", "part"), is_used=lambda model: bool(model.hum_frequencies)
        ),
    ),
    offset=Offset("hum_amplitude", 2, compute_tone, build_tones),
    settings=("hum_frequencies", "hum_timescale"),
    compute_cost=compute_hum_cost,
    estimate_effect=estimate_hum,
    search_rank=0,
)
