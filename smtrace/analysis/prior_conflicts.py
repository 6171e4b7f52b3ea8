"""Conflicts between the data and the priors that the user stated.

Each check estimates a quantity from the frames, given the posterior paths but not the prior, and tests that
estimate against its prior predictive distribution.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import ndtr, pdtr

from smtrace.analysis.access import get_draws, get_group, get_requested_model, model_of, sum_offsets
from smtrace.analysis.dwells import find_dwells, get_sampled_paths, select_even_indices
from smtrace.analysis.verdict import Finding
from smtrace.io.results import InferenceData
from smtrace.models.distribution_map import format_distribution
from smtrace.models.priors import Priors

MIN_P_VALUE = 1e-3  # two-sided
PRIOR_DRAW_COUNT = 20_000
MAX_PATH_FRAMES = 1e6
MIN_STATE_FRAMES = 10
# Standard errors added for the bias that noise terms cause in these simple estimates.
LEVEL_TOLERANCE, LOG_NOISE_TOLERANCE, LOG_RATE_TOLERANCE = 0.1, 0.05, 0.05  # the first in noise sd
MAX_NOISE_INFLATION = 4  # of the variance over its estimate from frame-to-frame steps
NUMBERING = "States are numbered from 0, by rising level in the first channel."
ADVICE = "Check that prior's value and unit, then widen it or omit it."


class FrameStatistics:
    """Estimates from the drift-corrected frames that lie inside a dwell of the last posterior path."""

    def __init__(self, idata: InferenceData) -> None:
        samples, observed = get_group(idata, "trajectory_samples"), get_group(idata, "observed_data")
        last = samples.isel(sample=-1)
        self.idata, self.channels = idata, observed["channel"].to_numpy().tolist()
        self.corrected = observed["signal"].to_numpy() - np.asarray(last.get("drift", 0.0))
        self.corrected -= sum_offsets(idata)
        state = last["state"].to_numpy()
        is_used = (state >= 0) & ~np.asarray(last.get("outlier", False)) & np.isfinite(self.corrected).all(1)
        is_used &= np.isfinite(last["emission"].to_numpy()).all(axis=1)
        self.all_frames = self.corrected[is_used]
        is_used[1:] &= state[1:] == state[:-1]
        is_used[:-1] &= state[1:] == state[:-1]
        self.state, self.signal = state[is_used], self.corrected[is_used]
        self.trace, self.residual = (
            observed["trace"].to_numpy()[is_used],
            self.signal - last["emission"].to_numpy()[is_used],
        )
        self.drift_samples = samples["drift"].to_numpy() if "drift" in samples else None
        self.frames = np.flatnonzero(is_used)

    @cached_property
    def autocorrelation_time(self) -> np.ndarray:
        """The number of frames that are worth one independent frame, per channel."""
        lag_product = (self.residual[1:] * self.residual[:-1]).sum(axis=0)
        correlation = np.clip(lag_product / np.maximum((self.residual**2).sum(axis=0), 1e-300), 0, 0.99)
        return (1 + correlation) / (1 - correlation)

    def estimate_level(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the mean signal in `states` and its standard error, per channel."""
        is_selected = np.isin(self.state, states)
        if (count := is_selected.sum()) < MIN_STATE_FRAMES:
            return None
        signal, trace = self.signal[is_selected], self.trace[is_selected]
        variance = signal.var(axis=0) * (self.autocorrelation_time / count + LEVEL_TOLERANCE**2)
        if model_of(self.idata).own_levels:
            emission = signal - self.residual[is_selected]
            variance += emission.var(axis=0) * ((np.bincount(trace) / count) ** 2).sum()
        if self.drift_samples is not None:
            chosen = select_even_indices(len(self.drift_samples), MAX_PATH_FRAMES / count)
            variance += 2 * self.drift_samples[np.ix_(chosen, self.frames[is_selected])].mean(1).var(axis=0)
        return signal.mean(axis=0), np.sqrt(variance)

    def format_channel(self, channel: int) -> str:
        return f" in channel {self.channels[channel]!r}" * (len(self.channels) > 1)


def is_conflict(prior_draws: np.ndarray, estimate: float, standard_error: float) -> bool:
    """Return whether `estimate` lies in a far tail of the prior draws plus a Normal error."""
    return _is_extreme(ndtr((estimate - prior_draws) / standard_error).mean())


def _is_extreme(probability_below: float) -> bool:
    return 2 * min(probability_below, 1 - probability_below) < MIN_P_VALUE


def find_prior_conflicts(idata: InferenceData) -> Iterator[Finding]:
    """Yield a problem, with the check "prior", for each stated prior that the data contradict."""
    requested = get_requested_model(idata)
    stated = [name for name, value in vars(requested.priors).items() if value != getattr(Priors(), name)]
    if not stated:
        return
    statistics = FrameStatistics(idata)
    yield from _check_stated_levels(statistics, requested.priors)
    yield from _check_stated_rates(idata, requested.priors)
    for check, fields in [
        (_check_level_range, ("level_mean", "level_sd")),
        (_check_noise, ("noise", "noise_shape")),
        (_check_stickiness, ("kappa", "kappa_prior", "alpha", "alpha_prior")),
    ]:
        names = [name for name in fields if name in stated]
        if names and len(statistics.state) >= MIN_STATE_FRAMES and (evidence := check(statistics)):
            values = ", ".join(f"{name}={getattr(requested.priors, name)}" for name in names)
            affects: Literal["levels", "rates"] = "rates" if check is _check_stickiness else "levels"
            yield Finding(
                "prior", f"The prior {values} conflicts with the data: {evidence}.", ADVICE, affects
            )


def _check_stated_levels(statistics: FrameStatistics, priors: Priors) -> Iterator[Finding]:
    level_index = get_group(statistics.idata, "posterior")["level_index"].to_numpy()
    for state, draws in priors.levels.samples.items() if priors.levels else ():
        if state >= len(level_index):
            continue
        estimate = statistics.estimate_level(np.flatnonzero(level_index == level_index[state]))
        draws = np.broadcast_to(draws.reshape(len(draws), -1), (len(draws), len(statistics.channels)))
        for channel, (mean, error) in enumerate(zip(*estimate or (), strict=True)):
            if is_conflict(draws[:, channel], mean, error):
                message = (
                    f"The prior {format_distribution(priors.levels[state])} in levels for state {state} "
                    f"conflicts with the data: that state lies at {mean:.4g}"
                    f"{statistics.format_channel(channel)}."
                )
                yield Finding("prior", message, f"{NUMBERING} {ADVICE}")
                break


def _check_stated_rates(idata: InferenceData, priors: Priors) -> Iterator[Finding]:
    if not priors.rates:
        return
    (counts, expected), rates = _count_jumps(idata), get_draws(idata, "rate").mean(axis=0)
    for pair, draws in priors.rates.samples.items():
        if max(pair) >= len(rates) or not expected[pair] * rates[pair] > 0:
            continue
        exposure = expected[pair] / rates[pair]
        if _is_count_conflict(counts[pair], exposure * np.maximum(draws, 0)):
            message = (
                f"The prior {format_distribution(priors.rates[pair])} in rates for {pair} conflicts with the "
                f"data: their {counts[pair]:.0f} such jumps imply a rate of {counts[pair] / exposure:.3g} "
                f"per {get_group(idata, 'posterior').attrs['time_unit']}."
            )
            yield Finding("prior", message, f"{NUMBERING} {ADVICE}", "rates")


def _check_level_range(statistics: FrameStatistics) -> str | None:
    model, rng = model_of(statistics.idata), np.random.default_rng(0)
    mean, sd = np.array(model.priors.level_mean), np.array(model.priors.level_sd)
    first_channel = len(statistics.channels) - len(mean)  # 1 if only the second channel is modelled
    mean, sd = (np.pad(values, (first_channel, 0), "edge") for values in (mean, sd))
    stated = model.priors.levels or {}
    shape = PRIOR_DRAW_COUNT, len(mean)
    draws = rng.gamma((mean / sd) ** 2, sd**2 / mean, shape) if model.poisson else rng.normal(mean, sd, shape)
    level_index = get_group(statistics.idata, "posterior")["level_index"].to_numpy()
    for channel in range(first_channel, len(mean)):
        expected = f"{statistics.format_channel(channel)}, where it expects "
        expected += f"{mean[channel]:.4g} ± {sd[channel]:.3g}"
        for level in np.setdiff1d(level_index, level_index[[s for s in stated if s < len(level_index)]]):
            estimate = statistics.estimate_level(np.flatnonzero(level_index == level))
            if estimate and is_conflict(draws[:, channel], estimate[0][channel], estimate[1][channel]):
                return f"they have a level at {estimate[0][channel]:.4g}{expected}"
        # A narrow prior can merge the levels into one, whose mean agrees with it.
        values = statistics.all_frames[:, channel]
        excess = (
            np.mean((values - mean[channel]) ** 2) - MAX_NOISE_INFLATION * np.mean(np.diff(values) ** 2) / 2
        )
        if (
            not stated
            and get_requested_model(statistics.idata).slots > 1
            and excess > 0
            and _is_extreme(ndtr(np.sqrt(excess) / sd[channel]))
        ):
            low, high = np.quantile(values, [0.1, 0.9])
            return f"they range from {low:.4g} to {high:.4g}{expected}"
    return None


def _check_noise(statistics: FrameStatistics) -> str | None:
    model, sites = model_of(statistics.idata), get_group(statistics.idata, "sites")
    if model.poisson or model.varying_brightness:
        return None
    fitted = np.median(get_draws(statistics.idata, "noise"), axis=0)[statistics.state]
    # The prior is on the site `precision`, which leaves out the variance that the noise terms add.
    slot = np.array(getattr(model, "level_index", None) or range(sites.sizes["slot"]))[
        sites["path"].to_numpy()[-1]
    ]
    site_sd = np.exp(-0.5 * np.log(sites["precision"].to_numpy()[-1])[slot].mean(axis=0))
    estimates = site_sd * np.sqrt(np.mean((statistics.residual / fitted) ** 2, axis=0))
    errors = np.sqrt(statistics.autocorrelation_time / (2 * len(fitted)) + LOG_NOISE_TOLERANCE**2)
    shape = model.priors.noise_shape
    log_ratio = -0.5 * np.log(np.random.default_rng(0).gamma(shape, 1 / shape, PRIOR_DRAW_COUNT) + 1e-300)
    for channel, expected in enumerate(np.array(model.priors.noise)):
        if is_conflict(log_ratio, np.log(estimates[channel] / expected), errors[channel]):
            return (
                f"their noise is {estimates[channel]:.3g}{statistics.format_channel(channel)}, "
                f"where it expects {expected:.3g}"
            )
    return None


def _count_jumps(idata: InferenceData) -> tuple[np.ndarray, np.ndarray]:
    """Return (source, target) jumps per posterior path, and the numbers that the fitted kinetics expect."""
    paths = get_sampled_paths(idata, "states", MAX_PATH_FRAMES)
    runs = find_dwells(paths, get_group(idata, "trajectory")["trace"].to_numpy())
    transition, has_target = get_draws(idata, "transition").mean(axis=0), runs.following >= 0
    counts = np.zeros(transition.shape)
    np.add.at(counts, (runs.label[has_target], runs.following[has_target]), 1 / len(paths))
    frames = np.bincount(runs.label, runs.frames - ~has_target, len(counts)) / len(paths)
    return counts, frames[:, None] * transition * (1 - np.eye(len(counts)))


def _is_count_conflict(count: float, expected_counts: np.ndarray) -> bool:
    """Return whether a Poisson `count` lies in a far tail, given draws of its mean."""
    means = expected_counts * np.exp(np.random.default_rng(0).normal(0, LOG_RATE_TOLERANCE, PRIOR_DRAW_COUNT))
    at_most = pdtr(round(count), means).mean()
    at_least = 1 - pdtr(round(count) - 1, means).mean() if round(count) else 1
    return 2 * min(at_most, at_least) < MIN_P_VALUE


def _check_stickiness(statistics: FrameStatistics) -> str | None:
    counts, expected = (values.sum(axis=1) for values in _count_jumps(statistics.idata))
    for state, count in enumerate(counts):
        if _is_count_conflict(count, expected[state]):
            return f"state {state} has {count:.0f} exits, but the fitted rates imply {expected[state]:.3g}"
    return None
