"""Chains on traces that were not fitted, with the shared parameters taken from a posterior."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import jax
import numpy as np

from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import Candidate
from smtrace.inference.search.drift_tracking import MIN_WINDOW, track_traces
from smtrace.inference.trace_sweep import sweep_traces
from smtrace.models.context import build_structure
from smtrace.models.moments import compute_noise_moments, compute_trace_levels
from smtrace.models.parameters import Parameters
from smtrace.models.settings import MAX_NODES, Model
from smtrace.models.sites import SITES
from smtrace.models.terms.varying_brightness import compute_brightness
from smtrace.models.unmasked_data import UnmaskedData
from smtrace.runtime import double_precision

TRACE_SITES = tuple(name for name, site in SITES.items() if "trace" in site.dims)
TRIAL_SWEEP_COUNT = 4
CURVATURE_FACTORS = (0.25, 0.6, 1.5)
NEGLIGIBLE_PRECISION = 1e8  # switches off one part of `own_levels`
BASELINE_SD = 2.0  # of a new trace, in sizes of the drift, if the fit could not learn it
FLEXIBLE_INTERVAL_COUNT = 32


class _PreparedData(UnmaskedData):
    def prepare_for(self, model: Model) -> UnmaskedData:
        return self


class TraceSample(NamedTuple):
    """One draw for all new traces."""

    parameters: Parameters
    slot: np.ndarray  # (frame,) that holds most of each frame
    log_weight: np.ndarray  # (trace,) whose exponential is an unbiased estimate of the trace's density


def _prepare_like(fitted: Problem, data: UnmaskedData) -> UnmaskedData:
    """Return new data with the scales, and so the priors and working units, of the fitted data."""
    signal, brightness = data.signal, None
    if fitted.data.brightness is not None:
        relative = compute_brightness(signal, data.lengths, poisson=bool(fitted.model.poisson))
        signal = np.where(np.isnan(relative)[:, None], np.nan, signal)
        brightness = np.nan_to_num(signal.sum(axis=1) / fitted.mean_total, nan=1.0)
        signal = signal[:, 1:] / brightness[:, None] if fitted.is_projected else signal
    return _PreparedData(*data._replace(signal=signal, scales=fitted.data.scales, brightness=brightness))


class TraceSampler:
    """Draws the paths, drift and own levels of new traces under each sample of a fit's parameters.

    With `is_flexible`, the traces may drift as far as the levels reach, whatever the fit found.
    """

    def __init__(
        self,
        fitted: Problem,
        model: Model,
        samples: list[Parameters],
        data: UnmaskedData,
        seed: int,
        *,
        is_flexible: bool = False,
    ) -> None:
        self.keys, self.is_flexible = count(seed), is_flexible
        self.fitted, self.fitted_model, self.samples = fitted, model, samples
        has_drift = bool(model.drift) and not model.paper
        self.has_free_baseline = is_flexible or (has_drift and fitted.traces == 1)
        self.length_ratio = data.lengths.max() / fitted.data.lengths.max() if has_drift else 1.0
        self.model = self._adapt_model(int(data.lengths.max()))
        self.problem = Problem(_prepare_like(fitted, data), self.model)
        self.fitted_drift = fitted.compute_drift(samples[-1], model) if model.drift else None
        self.current = self._share_parameters(samples[-1], self.problem.build_neutral_parameters(self.model))

    def _adapt_model(self, longest: int) -> Model:
        """Return the fitted model without its baseline jumps, and with nodes at its spacing."""
        fitted, model = self.fitted, self.fitted_model.replace_term("baseline_jumps", False)
        intervals = fitted.get_sizes(self.fitted_model).weight * self.length_ratio
        if self.is_flexible:
            intervals = max(intervals, min(FLEXIBLE_INTERVAL_COUNT, longest / MIN_WINDOW))
        if self.is_flexible or (model.drift and not model.paper and fitted.model.nodes is None):
            timescale = max(longest - 1, 1) * fitted.data.dt / min(intervals, MAX_NODES - 1)
            model = replace(model, drift=True, nodes=None, timescale=timescale)
        return replace(model, own_levels=True) if self.has_free_baseline else model

    def _share_parameters(self, sample: Parameters, local: Parameters) -> Parameters:
        """Return the shared values of `sample`, with the per-trace values of `local`."""
        values = {name: getattr(local, name) for name in TRACE_SITES}
        # Slots are unaligned between samples, so each takes the own levels of the nearest earlier one.
        nearest = ((sample.level[:, None] - local.level) ** 2).sum(axis=-1).argmin(axis=1)
        for name in ("offset", "factor") if self.model.poisson else ("offset",):
            values[name] = values[name][..., nearest]
        # The basis scales a trace's drift by its length relative to the longest.
        values["drift_precision"] = sample.drift_precision / self.length_ratio**2
        if self.has_free_baseline:
            scales = self.fitted.data.scales
            size = scales.reach / scales.noise if self.is_flexible else self.fitted_drift.std(axis=0)  # type: ignore[union-attr]
            values["baseline_precision"] = np.maximum(BASELINE_SD * size, 1e-3) ** -2.0
            if self.is_flexible:
                values["drift_precision"] = np.minimum(
                    values["drift_precision"], (BASELINE_SD * size) ** -2.0
                )
            if not self.fitted_model.own_levels:
                for name in ("offset_precision", "brightness_precision", "factor_shape"):
                    values[name] = np.full_like(getattr(sample, name), NEGLIGIBLE_PRECISION)
        return sample._replace(**values)

    def _run_sweep(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray, Parameters, np.ndarray]:
        problem = self.problem
        padded, sizes, context, padding = problem.get_program(self.model)
        structure = padded._replace(own_levels=bool(self.model.own_levels))
        with double_precision():
            key, packed = np.uint64(next(self.keys)), padding.pad_parameters(parameters)
            draw = jax.tree.map(
                np.asarray, sweep_traces(key, packed, problem.lanes, context, structure, sizes)
            )
        log_likelihood = draw.log_likelihood[: problem.traces] + problem.log_jacobian
        cost = draw.cost[: problem.traces] * self.has_trace_parameters
        return log_likelihood, draw.dominant, padding.crop_parameters(draw.packed), cost

    @property
    def has_trace_parameters(self) -> bool:
        structure = build_structure(self.model)
        return structure.drift or structure.own_levels or bool(structure.offsets)

    def _advance_chain(self, parameters: Parameters, sweep_count: int) -> tuple[TraceSample, Parameters]:
        """Return the sample at which the last of some sweeps began, and the parameters that it drew."""
        drawn, cost = parameters, np.zeros(self.problem.traces)
        for _ in range(sweep_count if self.has_trace_parameters else 1):
            parameters, previous_cost = drawn, cost
            log_likelihood, dominant, drawn, cost = self._run_sweep(parameters)
        sample = TraceSample(parameters, self.problem.order_frames(dominant), log_likelihood - previous_cost)
        return sample, drawn

    def find_main_modes(self, occupancy: np.ndarray) -> None:
        """Start each trace from the best of several initial values. `occupancy` is that of the last sample's
        slots in the fitted traces."""
        if not self.has_trace_parameters:
            return
        trials = [self._advance_chain(start, TRIAL_SWEEP_COUNT) for start in self._list_starts(occupancy)]
        best = np.nan_to_num([sample.log_weight for sample, _ in trials], nan=-np.inf).argmax(axis=0)
        values = {
            name: np.stack([getattr(drawn, name) for _, drawn in trials])[best, np.arange(len(best))]
            for name in TRACE_SITES
        }
        self.current = self._advance_chain(self.current._replace(**values), TRIAL_SWEEP_COUNT)[1]

    def _list_starts(self, occupancy: np.ndarray) -> Iterator[Parameters]:
        problem, model, start = self.problem, self.model, self.current
        yield start
        candidate = Candidate(problem, model, start, np.diag(occupancy), occupancy)
        traces = problem.data.split_traces(problem.signal)
        if model.own_levels:  # match each trace's mean, by its brightness or by its baseline
            expected = np.average(candidate.level, axis=0, weights=occupancy)
            means = np.array(
                [np.nansum(part, 0) / np.maximum((~np.isnan(part)).sum(0), 1) for part in traces]
            )
            dark, unit = (0 if model.poisson else problem.hyper.dark), problem.units.unit
            if self.fitted_model.own_levels and (total := (expected - dark) @ unit) > 0:
                yield start._replace(brightness=np.clip((means - dark) @ unit / total, 0.1, 10))
            if not model.poisson:
                yield start._replace(baseline=means - expected)
        if not model.drift:
            return
        window = max(problem.data.lengths.max() // (2 * problem.get_sizes(model).weight), MIN_WINDOW)
        is_used, sd = occupancy > 0, np.sqrt(candidate.variance)
        emission = candidate.trace_levels[..., is_used], sd[is_used], occupancy[is_used]
        for factor in CURVATURE_FACTORS:
            curvature = factor * self._measure_curvature(window, np.median(sd[is_used], axis=0))
            moved = candidate.replace_drift(
                track_traces(traces, *emission, window, curvature), model
            ).parameters
            baseline = (moved.baseline + moved.level[0] - start.level[0]) * bool(model.own_levels)
            yield start._replace(drift_weight=moved.drift_weight, baseline=baseline)

    def _measure_curvature(self, window: int, noise: np.ndarray) -> float:
        """Return the fitted drift's typical change of slope between windows, in noise sd."""
        if self.fitted_drift is None or self.is_flexible:
            return 0.3
        parts = self.fitted.data.split_traces(self.fitted_drift / noise)
        changes = np.concatenate([np.diff(part[::window], 2, axis=0) for part in parts])
        return max(float(np.sqrt(np.mean(changes**2))), 0.02) if len(changes) else 0.3

    def draw_sample(self, index: int) -> TraceSample:
        """Advance the chain under the fit's sample `index`."""
        sample, self.current = self._advance_chain(
            self._share_parameters(self.samples[index], self.current), 2
        )
        return sample

    def compute_slot_levels(self, parameters: Parameters) -> np.ndarray:
        """Return (trace, slot, channel) levels in working units."""
        poisson, index = bool(self.model.poisson), self.problem.get_context(self.model).switches.level_index
        levels = compute_trace_levels(parameters, self.problem.hyper.dark, poisson=poisson)
        return levels[..., index].mT + compute_noise_moments(parameters, poisson=poisson)[0]
