"""Data made ready for sweeps: in working units, in lanes, padded to a few shapes."""

import threading
from concurrent.futures import CancelledError
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from smtrace.inference.lanes import Lanes, from_lanes, mark_steps, to_lanes
from smtrace.inference.packing import Padding
from smtrace.inference.sweep import MAX_RUN_SWEEPS, Draw, KineticsModel, Labels, run_sweeps
from smtrace.io.indexing import index_frames
from smtrace.models.context import build_context, build_hyper, build_structure, compute_sizes
from smtrace.models.drift import evaluate_drift
from smtrace.models.frames import MAX_ORDER, Timeline
from smtrace.models.kinetics import count_substeps
from smtrace.models.parameters import Context, Parameters, Structure, Units, build_neutral_parameters
from smtrace.models.settings import MAX_SEARCHED_STATES, Model
from smtrace.models.site import Sizes
from smtrace.models.stated_priors import compute_rate_rows
from smtrace.models.terms import OFFSETS, TERMS, Term
from smtrace.models.terms.hum import MAX_TONES
from smtrace.models.unmasked_data import UnmaskedData
from smtrace.runtime import choose_device, double_precision

LARGE_EXPERIMENT = 30_000  # frames past which a program with pairs of states lacks the drift that is off
HUGE_EXPERIMENT = 1_000_000  # and past which every spare slot and lag counts
# Frames times sweeps that repay a program without padded states and terms. Many fits share a plain one.
MIN_PLAIN_WORK, MIN_SPECIALIZED_WORK = 1.1e7, 4.5e7
FRAMES_PER_TRACE = 100  # as costly as a trace's own parameters
SLOT_COUNTS = (6, 10, 16, 24, 32, 64)  # each compiles once


class GroupKinetics(NamedTuple):
    """Kinetics that replace the one transition matrix of all traces."""

    model: KineticsModel
    inputs: Any
    trace_group: np.ndarray  # (trace,)


class Run(NamedTuple):
    """The outcome of a few sweeps, on the host."""

    parameters: Parameters  # to continue from
    draws: Draw  # with a leading axis of sweeps
    labels: Labels  # of the last sweep
    kinetics: Any  # the values of the `GroupKinetics`, to continue from


class Program(NamedTuple):
    """The arguments with which the compiled sweep runs one model."""

    structure: Structure
    sizes: Sizes
    context: Context
    padding: Padding


def round_up_size(required: int, minimum: int) -> int:
    """Return `minimum`, doubled until it holds `required`."""
    return minimum << ((max(required, 1) - 1) // minimum).bit_length()


def pad_trace_count(count: int) -> int:
    """Round up to a power of two or, for many traces, whose padding costs more, to an eighth of one."""
    size = round_up_size(count, 4)
    return 1 if count == 1 else size if size <= 32 else count + -count % (size // 8)


class Problem:
    """One experiment, for the models that `model` leaves open.

    `poisson` and `varying_brightness` set the working data, so undecided means off. Methods that take a model
    require all of it to be decided, and their parameters have its exact shapes.
    """

    def __init__(self, unmasked: UnmaskedData, model: Model, kinetics: GroupKinetics | None = None) -> None:
        self.unmasked, self.model, self.kinetics = unmasked, model, kinetics
        self.data = data = unmasked.prepare_for(model)
        (self.frames, self.channels), self.traces = data.signal.shape, len(data.lengths)
        self.units = Units(data.scales.centre, data.scales.noise)
        if model.poisson:
            self.units = Units(np.zeros(self.channels), np.ones(self.channels))
        self.hyper = build_hyper(model, data.scales, self.units)
        self.timeline = Timeline(data.lengths, lead_in=not model.paper)
        self.is_step = mark_steps(self.timeline.lengths + self.timeline.lead_in)
        # Single precision holds a frame to a thousandth of the noise only while the levels are this near.
        is_narrow = (data.scales.reach < 1e4 * data.scales.noise).all()
        self.dtype = (
            np.float32 if is_narrow and not (model.poisson and data.scales.centre.max() > 1e3) else np.float64
        )
        self.work = self.channels * (self.frames + FRAMES_PER_TRACE * self.traces)  # of a sweep, in frames
        self.max_state_count = MAX_SEARCHED_STATES if model.grows else model.slots
        self.is_frozen = model.grows and not model.paper  # whether the chains hold just the states searched
        self.open_terms = frozenset(
            t.name for t in TERMS if getattr(model, t.name) is None and self.is_applicable(t)
        )
        self.is_projected = self.channels < unmasked.signal.shape[1]  # onto the second of two channels
        self.level_sign = (
            -1 if self.is_projected else 1
        )  # of the first recorded channel along the first fitted one
        length = (
            self.frames / self.traces
        )  # of the drift in the longest trace: as many as the traces can bear
        self.default_intervals = (
            32 if length >= (400 if self.traces == 1 else 1500) else 16 if length >= 200 else 8
        )
        self.device = choose_device(self.frames)
        self.cancelled, self.planned_sweeps = threading.Event(), dict[Model, int]()
        self.search_stages: dict[int, int] = {}  # completed by each search that runs in this process
        self.get_sizes = lru_cache(256)(lambda model: compute_sizes(model, data))
        self.get_context = lru_cache(8)(
            lambda model: build_context(model, data, self.hyper, self.get_sizes(model))
        )
        self.get_program = lru_cache(16)(self._build_program)

    def __reduce__(self) -> tuple[Any, ...]:  # send the data to a worker, not what is derived from them
        return Problem, (self.unmasked, self.model, self.kinetics), {"planned_sweeps": self.planned_sweeps}

    def plan_sweeps(self, model: Model, sweep_count: int) -> None:
        """From now on, run `model` without padding if this many sweeps repay the compilation."""
        self.planned_sweeps = {model: sweep_count}
        self.get_program.cache_clear()

    def end_sweeps(self) -> None:
        """Cancel the sweeps that other threads still run, and free the lanes."""
        self.cancelled.set()
        vars(self).pop("lanes", None)

    def is_applicable(self, term: Term) -> bool:
        """Return whether a term can have an effect on these data."""
        return term.is_applicable(self.traces, self.channels) and (
            term.allows_counts or not self.model.poisson
        )

    def attach_kinetics(self, kinetics: GroupKinetics) -> Problem:
        return Problem(self.unmasked, self.model, kinetics)

    @cached_property
    def signal(self) -> np.ndarray:
        """The (frame, channel) signal in working units."""
        return ((self.data.signal - self.units.origin) / self.units.unit).astype(self.dtype)

    @cached_property
    def trace(self) -> np.ndarray:
        """The trace of each frame."""
        return self.timeline.trace[self.timeline.shown]

    @cached_property
    def mean_total(self) -> float:
        """With `varying_brightness`, the total of the channels at a brightness of 1."""
        return float(self.unmasked.signal[~np.isnan(self.signal[:, 0])].sum(axis=1).mean())

    def convert_to_recorded(self, working: np.ndarray, *, is_level: bool = False) -> np.ndarray:
        """Return (..., channel) levels or differences in signal units, in the channels as recorded."""
        values = self.units.unit * working + is_level * self.units.origin
        if not self.is_projected:
            return values
        return np.concatenate([is_level * self.mean_total - values, values], axis=-1)

    def compute_log_jacobian(self) -> np.ndarray:
        """Return what each frame's log density gains on going from working to signal units."""
        log_unit = np.log(self.units.unit)
        if self.is_projected and self.data.brightness is not None:
            log_unit = log_unit + np.log(self.data.brightness)[:, None]
        return -(~np.isnan(self.signal) * log_unit).sum(axis=1)

    @cached_property
    def log_jacobian(self) -> np.ndarray:
        """The same for each trace."""
        return np.bincount(self.trace, self.compute_log_jacobian())

    def build_lanes(self, signal: Any) -> Lanes:
        """Return a (frame, channel) signal, with the data's gaps and brightness, in lanes. NumPy or JAX."""
        return to_lanes(self.timeline.build_frames(signal, np.isnan(self.signal), self.data.brightness))

    @cached_property
    def lanes(self) -> Lanes:
        with double_precision(), jax.default_device(self.device):
            return jax.device_put(self.build_lanes(self.signal))

    def build_neutral_parameters(self, model: Model) -> Parameters:
        return build_neutral_parameters(self.get_sizes(model), self.hyper)

    def convert_sites(self, sites: dict[str, Any], model: Model) -> Parameters:
        """Return values of the model's sites, which are in signal units, as working parameters."""
        values = {name: value for name, value in sites.items() if name != "path"}
        neutral = self.units.to_signal(self.build_neutral_parameters(model))
        return self.derive_rows(self.units.compute_inverse().to_signal(neutral._replace(**values)), model)

    def derive_rows(self, parameters: Parameters, model: Model) -> Parameters:
        """Return the parameters with the rows that `jump_rate` implies, if the model has stated rates."""
        if not model.priors.rates:
            return parameters
        substep_time = self.data.dt / count_substeps(build_structure(model))
        rows = compute_rate_rows(parameters.jump_rate, self.get_context(model).switches.allowed, substep_time)
        return parameters._replace(log_transition=rows)

    def _build_program(self, model: Model) -> Program:
        """Pad the model, and keep cheap terms compiled in while they are off, so that few programs serve."""
        sizes, structure = self.get_sizes(model), build_structure(model)
        is_huge, is_single = self.frames > HUGE_EXPERIMENT, self.traces == 1
        min_work = MIN_PLAIN_WORK if structure.is_plain else MIN_SPECIALIZED_WORK
        is_exact = self.frames * self.planned_sweeps.get(model, 0) > min_work
        if not (model.paper or is_exact):
            is_small = is_single and self.frames <= LARGE_EXPERIMENT
            is_shared = bool(structure.order) or is_small or not structure.uses_state_pairs
            optional_drift = is_shared and not (is_huge or model.poisson)
            is_short = is_huge or (structure.sharp_jumps and structure.order <= 2)  # each lag then costs much
            structure = structure._replace(
                outliers=True,
                own_levels=structure.own_levels or not is_single,
                drift=structure.drift or optional_drift,
                optional_drift=optional_drift,
                order=structure.order and round_up_size(structure.order, 2 if is_short else MAX_ORDER),
            )
        slot_counts = (3,) * is_huge + (4,) * (is_huge or structure.uses_state_pairs) + SLOT_COUNTS
        slot = next(count for count in slot_counts if count >= sizes.slot)
        if self.kinetics or (is_exact and sizes.slot > 1):
            slot = sizes.slot
        padded = sizes._replace(
            slot=slot,
            trace=pad_trace_count(self.traces),
            order=structure.order,
            tone=sizes.tone and MAX_TONES,
            piece=round_up_size(sizes.piece, 16 if is_single else 1) if sizes.tone else 1,
            factor_slot=slot if model.poisson else 1,
        )
        if structure.drift and (is_single or self.model.nodes is None):
            padded = padded._replace(
                weight=round_up_size(sizes.weight, 32 if is_single else self.default_intervals)
            )
        if sizes.jump or (structure.optional_drift and is_single):
            padded = padded._replace(jump=round_up_size(sizes.jump, 8))
        with double_precision(), jax.default_device(self.device):
            context = jax.device_put(build_context(model, self.data, self.hyper, padded))
        return Program(structure, padded, context, Padding(sizes, padded))

    def run_sweeps(
        self, key: int, count: int, parameters: Parameters, model: Model, kinetics: Any = None
    ) -> Run:
        """Run `count` sweeps. `kinetics` holds the values of the problem's `GroupKinetics`."""
        structure, sizes, context, padding = self.get_program(model)
        state, parts, kinetics_model, inputs = (padding.pad_parameters(parameters), kinetics), [], None, None
        if self.kinetics:
            trace_group = np.pad(self.kinetics.trace_group, (0, sizes.trace - self.traces)).astype(np.int32)
            kinetics_model, inputs = self.kinetics.model, (self.kinetics.inputs, trace_group)
        for completed_count in range(0, count, MAX_RUN_SWEEPS):
            if self.cancelled.is_set():
                raise CancelledError
            size = min(count - completed_count, MAX_RUN_SWEEPS)
            with double_precision(), jax.default_device(self.device):
                arrays = np.uint64(key + completed_count), np.int32(size), state, self.lanes, context, inputs
                outputs = run_sweeps(*arrays, structure, sizes, kinetics_model)
                state, draws, labels = jax.tree.map(np.asarray, outputs)
            parts.append(draws)
        draws = jax.tree.map(lambda *values: np.concatenate(values)[:count], *parts)
        draws = draws._replace(
            parameters=padding.crop_parameters(draws.parameters),
            log_likelihood=draws.log_likelihood[:, : self.traces],
            transitions=draws.transitions[:, padding.rows, : model.slots],
            occupancy=draws.occupancy[:, : model.slots],
        )
        return Run(padding.crop_parameters(state[0]), draws, labels, state[1])

    def order_steps(self, in_lanes: np.ndarray) -> np.ndarray:
        """Return labels in time order, one for each step of the chain."""
        return from_lanes(in_lanes, self.is_step)

    def order_frames(self, in_lanes: np.ndarray) -> np.ndarray:
        """Return labels in time order, one for each frame."""
        return self.order_steps(in_lanes)[self.timeline.shown]

    def compute_polynomials(self, weight: np.ndarray, model: Model) -> np.ndarray:
        """Return the drift of `get_drift_weights` as (..., trace, channel, piece, power)."""
        return np.einsum("tcipw,...tcw->...tcip", self.get_context(model).basis.pieces, weight)

    def evaluate_polynomials(self, polynomials: np.ndarray, model: Model) -> np.ndarray:
        """Return the (frame, channel) values of (trace, channel, piece, power) polynomials."""
        basis = self.get_context(model).basis
        return evaluate_drift(polynomials, basis.intervals, basis.jump_frames, self.data.lengths)

    def compute_drift(self, parameters: Parameters, model: Model) -> np.ndarray:
        """Return the (frame, channel) drift, with the baseline jumps."""
        return self.evaluate_polynomials(
            self.compute_polynomials(get_drift_weights(parameters), model), model
        )

    def compute_offset(self, name: str, parameters: Parameters, model: Model) -> np.ndarray:
        """Return the (frame, channel) values of a term that has an `Offset`."""
        offset, inputs = OFFSETS[name], self.get_context(model).offsets[name]
        frame_index, total = index_frames(self.data.lengths), np.zeros(self.signal.shape)
        weights, piece = offset.get_weights(parameters, inputs), frame_index // inputs.piece_frames
        for component, constant in enumerate(inputs.constants):
            for index, column in enumerate(offset.compute_columns(frame_index, constant, np.float32)):
                total += weights[self.trace, :, component, piece, index] * column[:, None]
        return total


def get_drift_weights(parameters: Parameters) -> np.ndarray:
    """Return the weights of the drift basis: those of the smooth drift, then the baseline jumps."""
    return np.concatenate([parameters.drift_weight, parameters.baseline_jump], axis=-1)
