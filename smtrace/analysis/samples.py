"""Posterior samples frame by frame, beside the signal: what predictive checks and histograms start from."""

from typing import NamedTuple

import numpy as np

from smtrace.analysis.access import find_sample_draws, get_draws, get_group, model_of, sum_offsets
from smtrace.io.results import InferenceData


class Sample(NamedTuple):
    """One draw. Arrays are (frame, channel) unless noted, and `emission` is NaN in masked frames."""

    state: np.ndarray  # (frame,)
    emission: np.ndarray
    drift: np.ndarray | float  # with the offsets
    noise: np.ndarray  # standard deviation
    outlier: np.ndarray  # (frame,)
    jumps: np.ndarray  # (frame - 1,) whether the next frame, in the same trace, shows another level


class Samples:
    """The stored samples of a result, on some of its frames."""

    def __init__(self, idata: InferenceData, frames: np.ndarray | slice = slice(None)) -> None:
        observed = get_group(idata, "observed_data")
        samples, sites = get_group(idata, "trajectory_samples"), get_group(idata, "sites")
        self.frames, self.count = frames, samples.sizes["sample"]
        self.signal, self.trace = observed["signal"].to_numpy()[frames], observed["trace"].to_numpy()[frames]
        self.stored = {name: values.to_numpy() for name, values in samples.items()}
        self.noise = get_draws(idata, "noise")[find_sample_draws(idata)]
        self.level, self.model = get_draws(idata, "level")[find_sample_draws(idata)], model_of(idata)
        self.sites = {name: values.to_numpy() for name, values in sites.items() if name != "path"}
        summary = get_group(idata, "trajectory")
        self.offsets = sum_offsets(idata, frames)
        self.mean_total = None
        if "noise_exponent" in sites:
            self.mean_total = np.nanmean(
                observed["signal"].to_numpy()[summary["state"].to_numpy() >= 0].sum(axis=1)
            )

    def __getitem__(self, index: int) -> Sample:
        drawn = {name: values[index][self.frames] for name, values in self.stored.items()}
        state, emission = drawn["state"], drawn["emission"]
        noise, level = self.noise[index].take(state, axis=0), self.level[index].take(state, axis=0)
        if "factor" in self.sites:
            noise = noise * self.sites["factor"][index, ..., 0].take(self.trace, axis=0) ** -0.5
        if (
            self.mean_total is not None
        ):  # `noise` is that at the level's mean brightness, as if it scaled with it
            brightness = np.maximum(self.signal.sum(axis=1, keepdims=True) / self.mean_total, 1e-3)
            power = 1 - self.sites["noise_exponent"][index] / 2
            noise = noise * self.mean_total / level.sum(axis=1, keepdims=True) * brightness**power
        signature = level if self.model.varying_brightness else emission
        jumps = (np.abs(np.diff(signature[:, 0])) > 0) & (np.diff(self.trace) == 0)
        outlier = drawn["outlier"] if "outlier" in drawn else np.zeros(len(state), bool)
        return Sample(state, emission, drawn.get("drift", 0.0) + self.offsets, noise, outlier, jumps)

    def get_partial_correlations(self) -> np.ndarray:
        """Return the mean (channel, lag) partial autocorrelations of the noise."""
        parts = [
            self.sites[name].mean(axis=0)
            for name in ("correlation", "partial_correlation")
            if name in self.sites
        ]
        partial = np.column_stack(parts) if parts else np.zeros((1, 0))
        return np.broadcast_to(partial, (self.signal.shape[1], partial.shape[1]))

    def measure_rounding(self) -> np.ndarray:
        """Return the step to which each channel is rounded; it is tiny for continuous data."""
        thinned = self.signal[:: 1 + len(self.signal) // 20_000]
        gaps = (np.diff(np.unique(values[~np.isnan(values)])) for values in thinned.T)
        return np.array([gap.min() if gap.size else 0.0 for gap in gaps])
