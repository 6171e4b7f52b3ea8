"""The groups of a result that have a value in every draw."""

from functools import cached_property

import numpy as np
import xarray as xr

from smtrace.inference.chain import SCALAR_SITES, Batch
from smtrace.inference.problem import Problem
from smtrace.models.context import build_structure
from smtrace.models.kinetics import count_substeps
from smtrace.models.level_grouping import get_offset_variance, group_levels
from smtrace.models.settings import Model
from smtrace.models.sites import get_site_names
from smtrace.results.alignment import Slots, match_slots, merge_slots
from smtrace.results.generator import bound_unseen_rates, compute_generator

DRAW = ("chain", "draw")
BRIGHTNESS_BLOCKS = 20  # whose scatter gives the error of a state's mean brightness


class Aligned:
    """The kept draws of all chains, with states numbered alike. Draws lie chain after chain."""

    def __init__(self, problem: Problem, model: Model, chains: list[list[Batch]], traces: xr.Dataset) -> None:
        self.problem, self.model, self.traces = problem, model, traces
        self.batches = [batch for chain in chains for batch in chain]
        self.sizes = np.array([len(batch.level) for batch in self.batches])
        self.shape = (len(chains), int(self.sizes.sum()) // len(chains))
        self.ends = np.cumsum(self.sizes) - 1  # the draws to which paths and support tests belong
        self.switches, self.substep_count = (
            problem.get_context(model).switches,
            count_substeps(build_structure(model)),
        )
        rows = np.exp(self.join_field("log_transition"))
        level, variance, occupancy = map(self.join_field, ("level", "variance", "occupancy"))
        self.slots = Slots(level, variance, rows[:, :-1], rows[:, -1], occupancy)
        self.supported = np.array([batch.supported for batch in self.batches])
        if problem.model.has_scheme or problem.kinetics:  # the slots are in the reported order
            self.state = np.broadcast_to(np.arange(model.slots), self.slots.start.shape)
            self.weight = occupancy + 1e-9
        else:
            self.state, self.weight = match_slots(
                self.slots.centre_levels() if model.own_levels else self.slots, *self._find_reference()
            )
            states = merge_slots(self.slots, self.state, self.weight)
            level = problem.level_sign * np.median(states.level[..., 0], axis=0)
            stay = np.median(np.diagonal(states.rows, axis1=1, axis2=2), axis=0)
            self.state = np.argsort(np.lexsort((-stay, level.round(6))))[self.state]
        self.states = merge_slots(self.slots, self.state, self.weight)
        self.level_index = self._group_levels()

    def join_field(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(batch, name) for batch in self.batches])

    def get_slots(self, batch_index: int) -> np.ndarray:
        """Return the slot of each frame in a batch's path."""
        dominant = self.batches[batch_index].dominant
        return np.maximum(dominant, ~dominant)

    def get_states(self, batch_index: int) -> np.ndarray:
        return self.state[self.ends[batch_index]].astype(np.int8)[self.get_slots(batch_index)]

    def _find_reference(self) -> tuple[int, np.ndarray]:
        """Return a draw with the most frequent number of states, and those states' slots."""
        counts = self.supported.sum(axis=1)
        typical = np.flatnonzero(counts == np.bincount(counts, self.sizes).argmax())
        unsupported_frames = (self.slots.occupancy[self.ends] * ~self.supported).sum(axis=1)
        fit = self.join_field("log_likelihood").sum(axis=1)[self.ends]
        best = typical[(fit - unsupported_frames)[typical].argmax()]
        return self.ends[best], np.flatnonzero(self.supported[best] | (not self.model.infinite))

    def _group_levels(self) -> np.ndarray:
        if self.problem.model.has_scheme:
            return self.switches.level_index.astype(int)
        level, variance, rows = (np.median(values, axis=0) for values in self.states[:3])
        lifetime = 1 / (self.substep_count * (1 - np.diag(rows)) + 1 / self.problem.frames)
        offset_variance = np.mean([get_offset_variance(batch.last) for batch in self.batches], axis=0)
        correlation = self.join_field("correlation").mean(axis=0).max()
        return group_levels(
            level, variance, lifetime, correlation, offset_variance, is_filtered=self.problem.data.is_filtered
        )

    @cached_property
    def state_brightness(self) -> np.ndarray:
        """(draw, state, 1): the mean brightness of each level's frames, with the error of that mean."""
        if (brightness := self.problem.data.brightness) is None:
            return np.ones((*self.states.start.shape, 1))
        rng, shape = np.random.default_rng(0), (BRIGHTNESS_BLOCKS, self.level_index.max() + 1)
        block = np.arange(len(brightness)) * BRIGHTNESS_BLOCKS // len(brightness)
        index = np.ravel_multi_index((block, self.level_index[self.get_states(-1)]), shape)
        is_fitted = ~np.isnan(self.problem.signal[:, 0])
        sums, counts = (
            np.bincount(index, w * is_fitted, np.prod(shape)).reshape(shape) + 1e-9 for w in (brightness, 1)
        )
        weights = rng.exponential(size=(len(self.states.start), BRIGHTNESS_BLOCKS))  # the Bayesian bootstrap
        return (weights @ sums / (weights @ counts))[:, self.level_index, None]

    def _build_dataset(
        self, variables: dict[str, tuple[tuple[str, ...], np.ndarray]], **coords: object
    ) -> xr.Dataset:
        shaped = {
            name: (DRAW + dims, values.reshape(self.shape + values.shape[1:]))
            for name, (dims, values) in variables.items()
        }
        return xr.Dataset(
            shaped, {**{name: np.arange(size) for name, size in zip(DRAW, self.shape, strict=True)}, **coords}
        )

    @cached_property
    def posterior(self) -> xr.Dataset:
        states, model, brightness = self.states, self.model, self.state_brightness
        allowed = self.switches.allowed[:-1] if self.problem.model.has_scheme else True
        rate = compute_generator(states.rows, allowed)
        if not model.priors.rates:
            rate = bound_unseen_rates(rate, states.occupancy * self.substep_count, allowed)
        level_counts = [batch.level_count or self.level_index.max() + 1 for batch in self.batches]
        noise = np.abs(self.problem.convert_to_recorded(np.sqrt(states.variance))) * brightness ** (
            0.5 if model.poisson else 1
        )
        variables = {
            "n_states": ((), self.supported.sum(axis=1).repeat(self.sizes)),
            "n_levels": ((), np.repeat(level_counts, self.sizes)),
            "n_occupied": ((), (self.slots.occupancy > 0).sum(axis=1)),
            "level": (
                ("state", "channel"),
                self.problem.convert_to_recorded(states.level, is_level=True) * brightness,
            ),
            "noise": (("state", "channel"), noise),
            "occupancy": (
                ("state",),
                states.occupancy / np.maximum(states.occupancy.sum(axis=1, keepdims=True), 1),
            ),
            "initial": (("state",), states.start),
            "transition": (("source", "target"), np.linalg.matrix_power(states.rows, self.substep_count)),
            "rate": (("source", "target"), rate * self.substep_count / self.problem.data.dt),
        }
        if model.drift:
            variables["drift_size"] = (
                ("channel",),
                np.abs(self.problem.convert_to_recorded(self.join_field("drift_size"))),
            )
        if model.correlated:
            variables["correlation"] = ("channel",), self.join_field("correlation") * np.ones(noise.shape[-1])
        variables |= {
            name: ((), self.join_field(name)) for name in SCALAR_SITES if name in get_site_names(model)
        }
        numbers = dict.fromkeys(("state", "source", "target"), np.arange(states.start.shape[1]))
        return self._build_dataset(
            variables,
            **numbers,
            channel=self.traces["channel"].values,
            level_index=("state", self.level_index),
        )

    def build_sample_stats(self) -> xr.Dataset:
        return self._build_dataset(
            {"total_log_likelihood": ((), self.join_field("log_likelihood").sum(axis=1))}
        )

    def build_log_likelihood(self) -> xr.Dataset:
        return self._build_dataset(
            {"signal": (("trace",), self.join_field("log_likelihood"))},
            trace=self.traces["trace_name"].values,
        )
