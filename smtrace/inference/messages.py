"""Forward filtering and backward sampling, in scaled probabilities.

While it filters, the forward pass also draws a route into every state that a frame could end in.
Backward sampling then only follows the routes. With sharp jumps in correlated noise, the filter also
holds each state's age: the frames since the last jump or outlier, up to the order of the noise.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from smtrace.inference.keys import draw_uniform, fold_in
from smtrace.inference.lanes import BLOCK_ROWS, Lanes, get_block, load_frames, scan_through_lanes, split_rows
from smtrace.inference.random_variates import choose_index
from smtrace.models.arrays import compute_exponential, find_maximum, gather_entries, materialize_array
from smtrace.models.frames import Array, Frames
from smtrace.models.kinetics import EXCURSION_WEIGHTS, Kinetics
from smtrace.models.parameters import Structure
from smtrace.models.signal import Emission

SATURATED = 16  # added to an age: the oldest age was reached from itself


class Path(NamedTuple):
    """The states around each frame."""

    before: Array  # at the end of the previous step
    visited: Array  # `after`, unless the frame holds an excursion to this state
    after: Array
    age: Array = None  # with sharp jumps: as `Emission.get_order` takes it


class Evidence(NamedTuple):
    """The probability of each route through a frame, times its density, divided by exp(shift)."""

    shift: Array  # (lane,)
    arriving: Array = None  # (state, lane) the density, if it depends only on where the frame ends
    jumps: Array = None  # (source, target, lane) otherwise
    excursions: Array = None  # (state, visited, lane) of leaving a state and coming back
    stays: Array = None  # (age, state, lane) with sharp jumps; `jumps` then lacks these routes


class Probabilities(NamedTuple):
    """The fields of `Kinetics` that the filter reads, with a last axis of groups or of lanes."""

    start: Array
    direct: Array
    excursions: Array


def get_probability_floor(dtype: np.dtype) -> float:
    """Return the floor under transition and filter probabilities: 1e-18 in single precision.

    The product of two floors does not underflow, so every frame keeps a possible state.
    """
    return 10 * float(np.sqrt(np.finfo(dtype).tiny))


class Messages:
    """The recursions for one value of the parameters. `kinetics` has a leading axis of groups."""

    def __init__(self, emission: Emission, kinetics: Kinetics, trace_group: Array) -> None:
        self.emission, self.dtype, self.structure = emission, emission.dtype, emission.structure
        self.floor, self.trace_group = get_probability_floor(self.dtype), trace_group
        excursions = kinetics.excursions[:, -1] if self.structure.blur else None
        self.probabilities = jax.tree.map(
            lambda table: jnp.moveaxis(table, 0, -1).astype(self.dtype),
            Probabilities(kinetics.start + self.floor, kinetics.direct + self.floor, excursions),
        )
        self.log_in_use = jnp.where(emission.context.switches.allowed[-1], 0, -jnp.inf).astype(self.dtype)[
            :, None
        ]

    def _gather_probabilities(self, trace: Array) -> Probabilities:
        if self.probabilities.start.shape[-1] == 1:
            return self.probabilities
        group = gather_entries(self.trace_group, trace)
        return materialize_array(jax.tree.map(lambda table: gather_entries(table, group), self.probabilities))

    def _compute_evidence(self, probabilities: Probabilities, frames: Frames) -> Evidence:
        emission, structure, direct = self.emission, self.structure, probabilities.direct
        drift, states = (
            materialize_array(emission.compute_drift(frames)),
            emission.get_all_states(frames.trace),
        )
        if structure.sharp_jumps:
            orders = materialize_array(emission.observe_orders(frames, drift))
            ages = [
                orders[min(emission.get_order(age), structure.order)] for age in range(structure.order + 1)
            ]
            staying = materialize_array(jax.tree.map(lambda *parts: jnp.stack(parts)[:, None], *ages))
            moving = orders[emission.get_order(-1)]
        else:
            staying = moving = emission.observe_frames(frames, drift)
        log_stays = [
            d + self.log_in_use for d in emission.compute_components(staying, states, states).exponents
        ]
        log_moves = []
        if structure.uses_state_pairs:
            pairs = emission.compute_jump_components(moving, states.select_states(np.s_[:, None]), states)
            log_moves = [d + (self.log_in_use + self.log_in_use[:, None]) for d in pairs.exponents]
        log_outlier = emission.compute_log_outlier(frames)
        maxima = [find_maximum(materialize_array(parts)) for parts in (log_stays, log_moves) if parts]
        shift = materialize_array(find_maximum([*maxima, log_outlier]))
        outlier = materialize_array(compute_exponential(log_outlier - shift)) if structure.outliers else 0.0
        stay: Array = sum(compute_exponential(d - shift) for d in log_stays)
        if not structure.uses_state_pairs:
            return Evidence(shift, arriving=materialize_array(stay + outlier))

        moves = materialize_array([pairs.factor * compute_exponential(d - shift) for d in log_moves])
        excursions = stays = None
        if structure.blur:
            away = sum(weight * move for weight, move in zip(EXCURSION_WEIGHTS.tolist(), moves, strict=True))
            excursions = probabilities.excursions * (away + outlier)
        if structure.sharp_jumps:
            stays, stay = stay * jnp.diagonal(direct).T, 0.0
        move, is_same = sum(moves) / (len(moves) if structure.blur else 1), np.eye(len(direct), dtype=bool)
        jumps = direct * (jnp.where(is_same[..., None], materialize_array(stay), move) + outlier)
        return materialize_array(Evidence(shift, None, jumps, excursions, stays))

    def _filter_row(self, probabilities: Probabilities, by_age: Array, row: tuple) -> tuple[Array, tuple]:
        """Advance the (age, state, lane) filter by one frame. Also return the route into each state at age 0,
        each state's age before the frame, and the factor that normalised the filter."""
        (evidence, first, uniform), structure = row, self.structure
        before = materialize_array(sum(by_age)) if structure.sharp_jumps else by_age[0]
        jumps = evidence.jumps if structure.uses_state_pairs else probabilities.direct
        weights = [source * targets for source, targets in zip(before, jumps, strict=True)]
        if structure.blur:
            weights += [before * away for away in evidence.excursions.swapaxes(0, 1)]
        # Where a trace begins, the state before it is independent of the state after.
        independent = materialize_array(choose_index(before, uniform[0]))
        routes, ages = jnp.where(first, independent, choose_index(weights, uniform[0])), None

        joint = jnp.where(first, probabilities.start, sum(weights))
        # With state pairs, a trace's first step is a lead-in, which shows nothing.
        joints = [joint + self.floor**2 if structure.uses_state_pairs else joint * evidence.arriving]
        if structure.sharp_jumps:
            *older, oldest, saturated = (a * b for a, b in zip(by_age, evidence.stays, strict=True))
            joints += [jnp.where(first, 0, part) for part in (*older, oldest + saturated)]
            ages = choose_index(by_age, uniform[1]) + SATURATED * choose_index(
                [oldest, saturated], uniform[1]
            )
        joint, routes, ages = materialize_array((jnp.stack(joints), routes, ages))
        scale = materialize_array(1 / sum(materialize_array(sum(joint))))
        floor = self.floor * structure.uses_state_pairs * (np.arange(len(joint)) == 0)[:, None, None]
        return joint * scale + floor.astype(self.dtype), ((routes, ages), scale)

    def filter_forward(self, key: Array, lanes: Lanes) -> tuple[tuple[Array, Array], Array]:
        """Return routes and ages as (block, row, state, lane), and each frame's log predictive density, whose
        sum is the log-likelihood with the path summed out.

        A route below the number of states is a jump from that state; the others are excursions.
        """
        (capacity, size), state_count = lanes.frames.first.shape, len(self.log_in_use)
        is_sharp = self.structure.sharp_jumps

        def filter_block(filtered: Array, block: Array) -> tuple[Array, tuple]:
            frames = materialize_array(load_frames(lanes, block, self.structure.order))
            trace, rows = frames.trace[: lanes.width], materialize_array(jax.tree.map(split_rows, frames))
            probabilities = self._gather_probabilities(trace)
            evidence = jax.vmap(lambda row: self._compute_evidence(probabilities, row._replace(trace=trace)))(
                rows
            )
            uniform = draw_uniform(fold_in(key, block), (BLOCK_ROWS, 1 + is_sharp, lanes.width), self.dtype)
            filtered, (routes, scale) = lax.scan(
                partial(self._filter_row, probabilities), filtered, (evidence, rows.first, uniform)
            )
            return filtered, (routes, materialize_array(evidence.shift - jnp.log(scale)).ravel())

        def is_close(new: Array, old: Array) -> Array:
            tolerance = 1000 * jnp.finfo(self.dtype).eps
            return (jnp.abs(new - old) <= tolerance * old + tolerance**3).all()

        routes = jnp.zeros((capacity, BLOCK_ROWS, state_count, lanes.width), jnp.int8)
        outputs = (routes, routes if is_sharp else None), jnp.zeros((capacity, size), self.dtype)
        shape = 1 + is_sharp * self.structure.order, state_count, lanes.width
        initial = jnp.full(shape, 1 / (shape[0] * state_count), self.dtype)
        return scan_through_lanes(filter_block, initial, outputs, lanes.blocks, is_close)


def follow_routes(routes: tuple[Array, Array], lanes: Lanes, structure: Structure) -> Path:
    """Return the (block, frame) path. The padding after the last trace starts the recursion."""
    state_count, lane = routes[0].shape[2], jnp.arange(lanes.width, dtype=jnp.int32)

    def decode_route(route: Array, after: Array) -> tuple[Array, Array]:
        if not structure.blur:
            return route, after
        has_jumped = route < state_count
        return jnp.where(has_jumped, route, after), jnp.where(has_jumped, after, route - state_count)

    def follow_block(carry: Array, block: Array) -> tuple[Array, Path]:
        (block_routes, block_ages), (state, age) = get_block(routes, block), carry
        rows: list[tuple] = []
        for row in reversed(range(BLOCK_ROWS)):
            route, after = materialize_array(
                (gather_entries(block_routes, row, state, lane).astype(jnp.int32), state)
            )
            frame_age = None
            if structure.sharp_jumps:
                route = jnp.where(age > 0, after, route)
            state = decode_route(route, after)[0]
            if structure.sharp_jumps:
                drawn = gather_entries(block_ages, row, state, lane).astype(jnp.int32)
                frame_age = age - 1 + ((age == structure.order) & (drawn >= SATURATED))
                frame_age, age = materialize_array(
                    (frame_age, jnp.where(age > 0, frame_age, drawn % SATURATED))
                )
            rows.insert(0, (route, after, frame_age))
        route, after, ages = materialize_array(jax.tree.map(lambda *parts: jnp.concatenate(parts), *rows))
        return jnp.stack([state, age]), Path(*decode_route(route, after), after, ages)

    blank = jnp.zeros(lanes.frames.first.shape, jnp.int8)
    outputs = Path(blank, blank, blank, blank if structure.sharp_jumps else None)
    initial = jnp.zeros((2, lanes.width), jnp.int32)
    path = scan_through_lanes(follow_block, initial, outputs, lanes.blocks, jnp.array_equal, reverse=True)
    return path if structure.blur else path._replace(visited=path.after)
