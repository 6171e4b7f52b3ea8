"""The groups of a result that run along frames: their summary, and a thinned set of samples."""

import jax
import numpy as np
import xarray as xr

from smtrace.inference.problem import get_drift_weights
from smtrace.models.context import build_structure
from smtrace.models.drift import POWERS
from smtrace.models.moments import compute_noise_moments, compute_trace_levels
from smtrace.models.parameters import Parameters
from smtrace.models.sites import SITES, get_site_names
from smtrace.results.posterior import Aligned

MASKED = -1  # the state of a masked frame
BY_CHANNEL = ("frame", "channel")


class Trajectories:
    """Per-frame results of aligned draws."""

    def __init__(self, aligned: Aligned) -> None:
        self.aligned, self.problem, self.traces, self.model = (
            aligned,
            aligned.problem,
            aligned.traces,
            aligned.model,
        )
        self.masked = self.traces["mask"].to_numpy() != 0
        self.coords = {name: self.traces.coords[name] for name in ("trace", "time", "channel", "trace_name")}
        self.has_drift = build_structure(self.model).drift
        self.intervals = self.problem.get_context(self.model).basis.intervals

    def _insert_masked(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Spread values of the unmasked frames over all frames, with `fill` in the masked ones."""
        if not self.masked.any():
            return values
        spread = np.empty((len(self.masked), *values.shape[1:]), values.dtype)
        spread[self.problem.data.kept] = values
        spread[self.masked] = fill
        return spread

    def _to_recorded(self, working: np.ndarray, *, is_level: bool = False) -> np.ndarray:
        """Return (frame, channel) values as recorded: in signal units, at each frame's brightness."""
        values, brightness = (
            self.problem.convert_to_recorded(working, is_level=is_level),
            self.problem.data.brightness,
        )
        return self._insert_masked(values if brightness is None else values * brightness[:, None], np.nan)

    def compute_trace_levels(self, parameters: Parameters) -> np.ndarray:
        """Return (trace, slot, channel) levels in working units."""
        poisson = bool(self.model.poisson)
        levels = compute_trace_levels(parameters, self.problem.hyper.dark, poisson=poisson)
        return (
            levels[..., self.aligned.switches.level_index].mT
            + compute_noise_moments(parameters, poisson=poisson)[0]
        )

    def _compute_polynomials(self, weight: np.ndarray) -> np.ndarray:
        return self.problem.compute_polynomials(weight, self.model)

    def _evaluate_frames(self, polynomials: np.ndarray) -> np.ndarray:
        return self.problem.evaluate_polynomials(polynomials, self.model)

    def _summarize_drift(self) -> dict[str, tuple]:
        """Return the drift's mean and standard deviation, and how far the chains disagree on it."""
        aligned = self.aligned
        weights = aligned.join_field("drift_weight")
        mean = self._compute_polynomials(weights.mean(axis=0, dtype=float))
        variance = np.zeros((*mean.shape[:-1], 2 * POWERS - 1))
        for part in np.array_split(weights, 1 + len(weights) // 20):
            deviation = self._compute_polynomials(part) - mean
            for power in range(POWERS):
                variance[..., power : power + POWERS] += (deviation * deviation[..., power, None]).sum(
                    axis=0
                ) / len(weights)
        by_chain = self._compute_polynomials(
            weights.reshape(aligned.shape[0], -1, *weights.shape[1:]).mean(axis=1)
        )
        squared_distance = ((by_chain - mean)[..., 0] ** 2).sum(axis=-1).max(axis=0)
        noise = (aligned.states.variance * aligned.states.occupancy[..., None]).sum(
            axis=(0, 1)
        ) / aligned.states.occupancy.sum()
        disagreement = np.sqrt(
            squared_distance / (np.maximum(self.intervals, 1) * noise + 9 * variance[..., 0].sum(axis=-1))
        ).max(axis=1)
        drift_sd = np.abs(self._to_recorded(np.sqrt(np.abs(self._evaluate_frames(variance))))).astype(
            np.float32
        )
        return {
            "drift": (BY_CHANNEL, self._to_recorded(self._evaluate_frames(mean))),
            "drift_sd": (BY_CHANNEL, drift_sd),
            "drift_disagreement": ("trace_name", disagreement),
        }

    def build_summary(self) -> xr.Dataset:
        """Return each frame's most probable state, the mean drift and offsets, and each trace's
        mean levels."""
        aligned, problem, count = self.aligned, self.problem, self.aligned.states.start.shape[1]
        votes, outliers = np.zeros((count, problem.frames), np.uint16), np.zeros(problem.frames, np.uint16)
        levels, path_count = np.zeros((problem.traces, count, problem.channels)), len(aligned.batches)
        for index, (draw, batch) in enumerate(zip(aligned.ends, aligned.batches, strict=True)):
            votes += aligned.get_states(index) == np.arange(count, dtype=np.int8)[:, None]
            outliers += batch.dominant < 0
            weight = (aligned.state[draw] == np.arange(count)[:, None]) * aligned.weight[draw]
            levels += (
                weight
                / weight.sum(axis=1, keepdims=True)
                @ self.compute_trace_levels(batch.last)
                / path_count
            )
        if not self.model.own_levels:
            levels[:] = aligned.states.level.mean(axis=0)
        levels = problem.convert_to_recorded(levels, is_level=True) * aligned.state_brightness.mean(axis=0)
        if problem.data.brightness is not None:
            levels *= (np.bincount(problem.trace, problem.data.brightness) / problem.data.lengths)[
                :, None, None
            ]
        # The most probable level comes first, because the states within one divide its votes.
        is_same_level = aligned.level_index[:, None] == aligned.level_index
        level_votes = is_same_level.astype(np.float32) @ votes if is_same_level.sum() > count else votes
        state = (votes * (level_votes == level_votes.max(axis=0))).argmax(axis=0)
        probability = np.take_along_axis(votes, state[None], axis=0)[0] / np.float32(path_count)
        variables = {
            "state": ("frame", self._insert_masked(state.astype(np.int8), MASKED)),
            "probability": ("frame", self._insert_masked(probability, 0)),
            "own_level": (("trace_name", "state_number", "channel"), levels),
        }
        if self.model.outliers:
            variables["outlier_probability"] = (
                "frame",
                self._insert_masked(outliers / np.float32(path_count), 0),
            )
        for name in build_structure(self.model).offsets:
            mean = jax.tree.map(lambda *draws: np.mean(draws, axis=0), *(b.last for b in aligned.batches))
            variables[name] = BY_CHANNEL, self._to_recorded(problem.compute_offset(name, mean, self.model))
        return xr.Dataset(variables | (self._summarize_drift() if self.has_drift else {}), self.coords)

    def _select_batches(self, memory_mb: float) -> tuple[np.ndarray, dict[str, tuple]]:
        """Return the batches whose paths fit the budget, and coordinates that name their draws."""
        each = len(self.masked) * (3 + 16 * self.traces.sizes["channel"])
        count = int(np.clip(memory_mb * 1e6 / each, 1, len(self.aligned.ends)))
        numbers = np.round(np.linspace(len(self.aligned.ends) - 1, 0, count)).astype(int)[::-1]
        chain, draw = np.divmod(self.aligned.ends[numbers], self.aligned.shape[1])
        return numbers, {
            "sample": ("sample", np.arange(count)),
            "sample_chain": ("sample", chain),
            "sample_draw": ("sample", draw),
        }

    def build_samples(self, memory_mb: float) -> xr.Dataset:
        """Return individual draws of the state, emission and drift of every frame."""
        (indices, coords), aligned = self._select_batches(memory_mb), self.aligned

        def build_sample(index: int) -> dict[str, np.ndarray]:
            batch = aligned.batches[index]
            levels = self.compute_trace_levels(batch.last)[self.problem.trace, aligned.get_slots(index)]
            if self.problem.is_projected:  # a frame too dim to be fitted has no expected value
                levels = np.where(np.isnan(self.problem.signal), np.nan, levels)
            values = {
                "state": self._insert_masked(aligned.get_states(index), MASKED),
                "emission": self._to_recorded(levels, is_level=True),
            }
            if self.has_drift:
                values["drift"] = self._to_recorded(
                    self._evaluate_frames(self._compute_polynomials(get_drift_weights(batch.last)))
                )
            if self.model.outliers:
                values["outlier"] = self._insert_masked(batch.dominant < 0, False)
            return values

        drawn = [build_sample(index) for index in indices]
        stacked = {name: np.stack([values[name] for values in drawn]) for name in drawn[0]}
        variables = {
            name: (("sample", *BY_CHANNEL)[: values.ndim], values) for name, values in stacked.items()
        }
        return xr.Dataset(variables, {**coords, "channel": self.coords["channel"]})

    def _stack_sites(self, parameters: list[Parameters], dim: str) -> dict[str, tuple]:
        drawn = self.problem.units.to_signal(Parameters(*map(np.stack, zip(*parameters, strict=True))))
        return {name: ((dim, *SITES[name].dims), getattr(drawn, name)) for name in get_site_names(self.model)}

    def build_sites(self, memory_mb: float) -> xr.Dataset:
        """Return the same draws as the NumPyro model's own sites, slots unaligned, for `Predictive`."""
        indices, coords = self._select_batches(memory_mb)
        batches = [self.aligned.batches[index] for index in indices]
        path = ("sample", "step"), np.stack([batch.path for batch in batches])
        return xr.Dataset(
            self._stack_sites([batch.last for batch in batches], "sample") | {"path": path}, coords
        )

    def build_sampler_state(self) -> xr.Dataset:
        """Return the sites from which each chain would go on."""
        step = len(self.aligned.batches) // self.aligned.shape[0]
        return xr.Dataset(
            self._stack_sites([b.resume for b in self.aligned.batches[step - 1 :: step]], "chain_index")
        )
