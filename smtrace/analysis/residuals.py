"""The noise that posterior samples leave, scaled so that a right model makes it white and standard Normal.

A posterior draw is distributed as the truth is, so its residuals need no replicate to compare them with.
"""

from typing import NamedTuple

import numpy as np
import scipy

from smtrace.analysis.access import get_draws, get_group, model_of
from smtrace.analysis.conditions import compute_frame_rates
from smtrace.analysis.dwells import select_even_indices
from smtrace.analysis.labels import get_state_labels, relabel_states
from smtrace.analysis.samples import Sample, Samples
from smtrace.io.results import InferenceData
from smtrace.models.autoregression import whiten_residuals
from smtrace.models.level_grouping import compute_separation
from smtrace.models.terms.tails import TAIL_SCALES

MAX_FRAMES = 300_000  # enough to settle any misfit that matters
WINDOWS = 100  # longer data are checked in this many segments
MAX_SAMPLES, FRAMES_OF_SAMPLES = 6, 60_000
COARSEST_ROUNDING = 1.0  # in standard deviations; coarser data hide the shape of their noise
HIDDEN_VISIT = 0.625  # frames; a visit about this brief holds less than half of any frame
PLAIN_VISIT = 8.0  # standard deviations between levels at which such a visit stands out of the noise
MAX_HIDDEN_VISITS = 0.02  # per frame


class Residuals(NamedTuple):
    """Residuals of a few samples."""

    values: np.ndarray  # (sample, frame, channel); NaN where a frame says nothing of the noise
    level: np.ndarray  # (sample, frame)
    correlation: np.ndarray  # (channel,) the fitted one, which `values` no longer hold
    changes: np.ndarray  # (frame - 1, channel) of the drift-corrected signal, in standard deviations of noise
    labels: list[str]  # how a message names each channel
    frame_count: int  # in the whole fit


def compute_residuals(idata: InferenceData) -> Residuals:
    """Return the residuals of frames that are not masked, outliers, or blurred by a jump."""
    observed, model = get_group(idata, "observed_data"), model_of(idata)
    frames: np.ndarray | slice = slice(None)
    if observed.sizes["frame"] > MAX_FRAMES:
        kept, width = (
            np.flatnonzero(get_group(idata, "trajectory")["state"].to_numpy() >= 0),
            MAX_FRAMES // WINDOWS,
        )
        starts = select_even_indices(max(len(kept) - width, 0) + 1, WINDOWS)
        frames = kept if len(kept) <= MAX_FRAMES else kept[(starts[:, None] + np.arange(width)).ravel()]
    samples, rng = Samples(idata, frames), np.random.default_rng(0)
    indices = select_even_indices(samples.count, min(MAX_SAMPLES, FRAMES_OF_SAMPLES / len(samples.trace)))
    chosen = [samples[index] for index in indices]
    follows = np.diff(samples.trace) == 0
    if not isinstance(frames, slice):
        follows &= np.diff(frames) == 1
    values = np.array(
        [_standardize_sample(samples, *pair, follows, rng) for pair in zip(indices, chosen, strict=True)]
    )
    state = np.array([sample.state for sample in chosen])
    level = relabel_states(state, get_state_labels(idata, "levels"))
    if model.blur:
        values[_find_blurred_states(idata)[state]] = np.nan
    changes = np.diff(
        samples.signal - chosen[0].drift - (chosen[0].emission if model.varying_brightness else 0), axis=0
    ) / np.sqrt(np.nanmean(chosen[0].noise ** 2, axis=0))
    changes[~follows | (state[0, 1:] < 0) | (state[0, :-1] < 0)] = np.nan
    names, partial = observed["channel"].to_numpy().tolist(), samples.get_partial_correlations()
    labels = [f" in channel {name!r}" * (len(names) > 1) for name in names]
    correlation = partial[:, 0] if partial.size else np.zeros(len(names))
    checked = (
        np.s_[-1:] if model.varying_brightness else np.s_[:]
    )  # given the total, one channel implies the other
    frame_count = int((get_group(idata, "trajectory")["state"] >= 0).sum())
    return Residuals(
        values[..., checked], level, correlation[checked], changes[:, checked], labels[checked], frame_count
    )


def _find_blurred_states(idata: InferenceData) -> np.ndarray:
    """Return whether each state's frames are often blurred by visits too brief to show in a path."""
    level, noise = (get_draws(idata, name).mean(axis=0) for name in ("level", "noise"))
    jumps = np.maximum(compute_frame_rates(idata), 0)
    plain = np.minimum(compute_separation(level, noise**2) / PLAIN_VISIT, 1) ** 2
    return (jumps * np.minimum(HIDDEN_VISIT * jumps.mT, 1) * plain).sum(axis=-1).max(
        axis=0
    ) > MAX_HIDDEN_VISITS


def _standardize_counts(sample: Sample, samples: Samples, uniform: np.ndarray) -> np.ndarray:
    """Return counts as standard Normals. Given their total, they are binomial."""
    counts, rate, special = samples.signal, np.maximum(sample.emission, 1e-12), scipy.special
    below, upper = (special.pdtr(np.maximum(k, 0), rate) for k in (counts - 1, counts))
    if samples.model.varying_brightness:
        total, fraction = counts.sum(axis=1, keepdims=True), rate / rate.sum(axis=1, keepdims=True)
        below, upper = (
            np.where(k >= total, 1, special.betainc(total - k, k + 1, 1 - fraction))
            for k in (counts - 1, counts)
        )
    below = np.where(counts > 0, below, 0)
    values = special.ndtri(np.clip(below + uniform * (upper - below), 1e-12, 1 - 1e-12))
    return np.where(np.isnan(rate), np.nan, values)


def _remove_tails(values: np.ndarray, sd: np.ndarray, samples: Samples, index: int) -> np.ndarray:
    """Return innovations of standard deviation `sd`, given over it, as the Normals of the same quantile."""
    weight, scales = np.exp(samples.sites["tail_log_weight"][index]), np.array(TAIL_SCALES)
    shift = np.pad(samples.sites["tail_shift"][index], ((1, 0), (0, 0)))
    shift = shift - weight @ shift
    core = np.sqrt(np.maximum(sd**2 - weight @ shift**2, sd**2 / 20) / (weight @ scales**2))
    parts = zip(weight, shift, scales, strict=True)
    quantile = sum(w * scipy.special.ndtr((values * sd - mean) / (scale * core)) for w, mean, scale in parts)
    return scipy.special.ndtri(np.clip(quantile, 1e-12, 1 - 1e-12))


def _standardize_sample(
    samples: Samples, index: int, sample: Sample, follows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    model, uniform = samples.model, rng.random(samples.signal.shape)  # it spreads integers over their step
    is_jump = np.append(False, sample.jumps)
    is_excluded = sample.outlier | (model.blur and is_jump | np.roll(is_jump, -1))
    if model.poisson:
        return np.where(is_excluded[:, None], np.nan, _standardize_counts(sample, samples, uniform))
    values = np.where(
        is_excluded[:, None], np.nan, (samples.signal - sample.drift - sample.emission) / sample.noise
    )
    partial = samples.get_partial_correlations()
    innovation_sd = sample.noise * np.sqrt(1 - partial**2).prod(axis=1)
    if model.correlated:
        values = whiten_residuals(values, np.append(False, follows) & ~is_jump, partial)
        values[is_jump] = np.nan
    step = samples.measure_rounding() / innovation_sd
    values = np.where(step > COARSEST_ROUNDING, np.nan, values + step * (uniform - 0.5))
    if "noise_exponent" in samples.sites:  # shifts are those at the mean brightness
        innovation_sd = np.nanmedian(innovation_sd[sample.state >= 0], axis=0)
    return _remove_tails(values, innovation_sd, samples, index) if model.tails else values
