"""Distributions of the drift-corrected signal: its histogram, and its values before and after jumps."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_draws, get_group, sum_offsets
from smtrace.analysis.dwells import find_dwells, get_sampled_paths, select_even_indices
from smtrace.analysis.labels import Between, attach_units, get_state_labels, relabel_states
from smtrace.analysis.samples import Sample, Samples
from smtrace.analysis.views import EFFICIENCY_RANGE, View, get_view
from smtrace.io.results import InferenceData
from smtrace.models.autoregression import compute_predictors
from smtrace.models.settings import check_count
from smtrace.models.terms.tails import TAIL_SCALES

MAX_VALUES = 2e6  # frames times replicates or paths
REPLICATE_COUNT_RANGE = (3, 100)
TAIL_FRACTION = 0.002  # the fraction of frames on each side, such as spikes, that need not fit in the range


def _get_mean_drift(idata: InferenceData) -> np.ndarray | float:
    return np.asarray(get_group(idata, "trajectory").get("drift", 0.0)) + sum_offsets(idata)


def compute_corrected_signal(idata: InferenceData) -> np.ndarray:
    """Return the (frame, channel) signal less its mean drift and offsets, with NaN in masked frames."""
    masked = get_group(idata, "trajectory")["state"].to_numpy()[:, None] < 0
    return np.where(
        masked, np.nan, get_group(idata, "observed_data")["signal"].to_numpy() - _get_mean_drift(idata)
    )


def _compute_range(idata: InferenceData, view: View, values: np.ndarray) -> tuple[float, float]:
    """Return a range that holds every occupied level and nearly every frame that is no outlier."""
    occupied = get_draws(idata, "occupancy").min(axis=0) > 0
    levels = view.project_values(np.median(get_draws(idata, "level"), axis=0))[occupied]
    summary = get_group(idata, "trajectory")
    if "outlier_probability" in summary:
        values = values[summary["outlier_probability"].to_numpy() < 0.5]
    ends = np.append(
        np.nanquantile(values[:: 1 + len(values) // 100_000], [TAIL_FRACTION, 1 - TAIL_FRACTION]), levels
    )
    low, high = np.nanmin(ends), np.nanmax(ends)
    margin = 0.08 * (high - low or np.nanmax(values) - np.nanmin(values) or 1)
    low, high = low - margin, high + margin
    return tuple(np.clip([low, high], *EFFICIENCY_RANGE)) if view.column is None else (low, high)


def _draw_replicate(samples: Samples, index: int, sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """Return a (frame, channel) signal with new noise around the path and drift of sample `index`."""
    model = samples.model
    mean = np.nan_to_num(sample.emission)
    if model.blur:  # the jump lies within half a frame of the boundary
        before = np.flatnonzero(sample.jumps)
        fraction, step = rng.uniform(-0.5, 0.5, (len(before), 1)), mean[before + 1] - mean[before]
        mean[before] += np.maximum(fraction, 0) * step
        mean[before + 1] += np.minimum(fraction, 0) * step
    if model.poisson and model.varying_brightness:  # the model conditions on each frame's total
        total, rate = np.nan_to_num(samples.signal.sum(axis=1)), np.maximum(mean, 1e-12)
        second = rng.binomial(total.astype(int), rate[:, 1] / rate.sum(axis=1))
        return np.column_stack([total - second, second])
    if model.poisson:
        return rng.poisson(np.maximum(mean, 0)).astype(float)
    if model.varying_brightness:
        return mean + sample.drift + _draw_noise(samples, index, sample.noise[:, 1:], rng) * [-1, 1]
    return mean + sample.drift + _draw_noise(samples, index, sample.noise, rng)


def _draw_noise(samples: Samples, index: int, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (frame, channel) noise of standard deviation `sd`, with the noise terms of sample `index`."""
    model, partial = samples.model, samples.get_partial_correlations()[-sd.shape[1] :]
    innovation_ratio = np.sqrt(1 - partial**2).prod(axis=1)
    core_sd, shift, scale = sd * innovation_ratio, 0.0, 1.0
    if model.tails:
        weight, shifts = np.exp(samples.sites["tail_log_weight"][index]), samples.sites["tail_shift"][index]
        shifts = np.pad(shifts, ((1, 0), (0, 0))) - weight[1:] @ shifts
        variance = np.maximum(core_sd**2 - weight @ shifts**2, core_sd**2 / 20)
        core_sd = np.sqrt(variance / (weight @ np.square(TAIL_SCALES)))
        component = rng.choice(len(weight), len(sd), p=weight / weight.sum())
        shift, scale = shifts[component], np.array(TAIL_SCALES)[component, None]
    core = rng.standard_normal(sd.shape)
    if model.shared_noise:
        loading = np.clip(samples.sites["noise_loading"][index] / core_sd, -1, 1)
        core = loading * rng.standard_normal((len(sd), 1)) + np.sqrt(1 - loading**2) * core
    noise = np.nan_to_num((shift + scale * core_sd * core) / sd)
    if model.correlated:
        from scipy.signal import lfilter  # slow to import

        for column, coefficients in zip(noise.T, compute_predictors(partial)[0][:, -1], strict=True):
            column[:] = lfilter([1], [1, *-coefficients], column)
    return sd * noise


def _count_replicates(
    idata: InferenceData, samples: Samples, view: View, edges: np.ndarray, is_observed: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the (level, bin) counts of each replicate. Outliers stay as they were observed."""
    drift, rng = _get_mean_drift(idata), np.random.default_rng(0)
    levels, bins = get_state_labels(idata, "levels"), len(edges) - 1
    count = int(np.clip(MAX_VALUES / samples.signal.size, *REPLICATE_COUNT_RANGE))
    for index in islice(cycle(select_even_indices(samples.count, count)), count):
        sample = samples[index]
        signal = np.where(
            sample.outlier[:, None], samples.signal, _draw_replicate(samples, index, sample, rng)
        )
        bin_position = (view.project_values(signal - drift) - edges[0]) / (edges[1] - edges[0])
        is_in_range = is_observed & (bin_position >= 0) & (bin_position < bins)
        cell = relabel_states(sample.state[is_in_range], levels).astype(int) * bins + bin_position[
            is_in_range
        ].astype(int)
        yield np.bincount(cell, minlength=(levels.max() + 1) * bins).reshape(-1, bins)


def histogram(
    idata: InferenceData, channel: int | str | None = None, *, bins: int | None = None
) -> pd.DataFrame:
    """Return the histogram of the drift-corrected signal of all traces, beside the model's prediction.

    A row is a bin from `left` to `right`, with the `observed` and `predicted` numbers of frames, the 95%
    band `predicted_lower` to `predicted_upper`, and each level's part as `level_0`, `level_1` and so on.
    The prediction puts new noise on posterior paths. `channel` is a name, a position or "efficiency".
    Bins of rounded data are an integer number of steps wide, so there may be fewer than `bins`.
    """
    view, samples = get_view(get_group(idata, "observed_data"), channel), Samples(idata)
    values = view.project_values(compute_corrected_signal(idata))
    is_observed = ~np.isnan(values)
    low, high = _compute_range(idata, view, values)
    values = values[is_observed]
    bins = int(np.clip(1.3 * np.sqrt(len(values)), 10, 150)) if bins is None else bins
    check_count("bins", bins, 1, 10_000)
    width = (high - low) / bins
    if view.column is not None and (step := samples.measure_rounding()[view.column]) > width / 50:
        low, width = (
            values[0] + step * (np.round((low - values[0]) / step) - 0.5),
            step * np.ceil(width / step),
        )
        bins = int(np.ceil((high - low) / width))
    observed, edges = np.histogram(values, bins, (low, low + bins * width))
    counts = np.array(list(_count_replicates(idata, samples, view, edges, is_observed)))
    mean, half_width = counts.sum(axis=1).mean(axis=0), 1.96 * counts.sum(axis=1).std(axis=0, ddof=1)
    columns = {
        "left": edges[:-1],
        "right": edges[1:],
        "observed": observed,
        "predicted": mean,
        "predicted_lower": np.maximum(mean - half_width, 0),
        "predicted_upper": mean + half_width,
        **{f"level_{level}": row for level, row in enumerate(counts.mean(axis=0))},
    }
    return attach_units(pd.DataFrame(columns), idata)


def transition_density(
    idata: InferenceData, channel: int | str | None = None, *, between: Between = "levels", bins: int = 50
) -> pd.DataFrame:
    """Return the mean number of `jumps` per posterior path in each cell of a square grid.

    `before` and `after` are the centres of a cell, in the mean drift-corrected signal of the two dwells
    that a jump joins. `channel` is a name, a position or "efficiency".
    """
    check_count("bins", bins, 2, 1000)
    traces, signal = get_group(idata, "observed_data"), compute_corrected_signal(idata)
    view, paths = get_view(traces, channel), get_sampled_paths(idata, between, MAX_VALUES)
    runs = find_dwells(paths, traces["trace"].to_numpy())

    def sum_by_dwell(values: np.ndarray) -> np.ndarray:
        running = np.pad(values.cumsum(axis=0), ((1, 0), (0, 0)))
        return running[runs.first + runs.frames] - running[runs.first]

    is_observed, origin = ~np.isnan(signal), get_draws(idata, "level")[0, 0]  # keeps long sums precise
    frames = sum_by_dwell(is_observed)
    means = view.project_values(
        origin + sum_by_dwell(np.where(is_observed, signal - origin, 0)) / np.where(frames, frames, np.nan)
    )
    jumps, limits = (
        np.flatnonzero(runs.following >= 0),
        _compute_range(idata, view, view.project_values(signal)),
    )
    counts, edges, _ = np.histogram2d(means[jumps], means[jumps + 1], bins, [limits, limits])
    centres = (edges[1:] + edges[:-1]) / 2
    columns = {
        "before": centres.repeat(bins),
        "after": np.tile(centres, bins),
        "jumps": counts.ravel() / len(paths),
    }
    return attach_units(pd.DataFrame(columns), idata)
