"""Given the route through each frame, draw the states at its substeps and count the transitions."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from smtrace.inference.keys import draw_uniform, fold_in
from smtrace.inference.lanes import Lanes
from smtrace.inference.messages import Path, get_probability_floor
from smtrace.inference.random_variates import choose_index
from smtrace.inference.scatter_add import add_at
from smtrace.models.arrays import gather_entries, materialize_array
from smtrace.models.frames import Array
from smtrace.models.kinetics import SUBSTEPS, Kinetics


def draw_substeps(
    key: Array, counts: Array, kinetics: Kinetics, group: Array, path: Path, real: Array, dtype: np.dtype
) -> Array:
    """Draw the state after each substep of frames with these routes, and add the transitions to `counts`."""
    powers = kinetics.powers.transpose(1, 2, 0, 3).astype(dtype)  # (power, source, group, target)
    excursions, floor = kinetics.excursions.swapaxes(0, 1).astype(dtype), get_probability_floor(dtype)
    states = jnp.arange(powers.shape[1])[:, None]

    def draw_substep(completed_count: Array, loop: tuple) -> tuple:
        counts, state, is_waiting = loop
        remaining_count = SUBSTEPS - 1 - completed_count
        ahead = gather_entries(powers[remaining_count], group, path.after)
        # An excursion either goes on waiting, or leaves for the visited state.
        later = gather_entries(excursions[remaining_count], group, path.after, path.visited)
        restricted = jnp.where(states == path.visited, ahead + floor, (states == state) * later)
        weights = (gather_entries(powers[1].T, group, state) + floor) * jnp.where(
            is_waiting, restricted, ahead
        )
        uniform = draw_uniform(fold_in(key, completed_count), state.shape, dtype)
        following = choose_index(materialize_array(weights), uniform)
        return add_at(counts, (group, state, following), real), following, is_waiting & (following == state)

    return lax.fori_loop(0, SUBSTEPS, draw_substep, (counts, path.before, path.visited != path.after))[0]


def count_transitions(key: Array, routes: Array, kinetics: Kinetics, lanes: Lanes, *, blur: bool) -> Array:
    """Return (group, state + 1, state) transitions, given how many frames took each route from each state.

    A route is the state after, or else the number of states plus the one that an excursion visited.
    Frames of one route are alike, so only their number matters, and those that stay put need no draw.
    """
    state_count = kinetics.start.shape[-1]
    if kinetics.powers is None:
        return routes
    stayed = jnp.eye(*routes.shape[1:]).at[-1].set(0) * blur * routes
    unknown = (routes - stayed).at[:, -1].set(0)
    ends, size = jnp.cumsum(unknown.astype(jnp.int32)), 4 * lanes.width

    def add_frames(batch: Array, counts: Array) -> Array:
        number = batch * size + jnp.arange(size, dtype=jnp.int32)
        row, route = jnp.divmod(
            jnp.searchsorted(ends[:-1], number, "right", method="scan_unrolled"), routes.shape[2]
        )
        group, before = jnp.divmod(row, state_count + 1)
        before = jnp.minimum(before, state_count - 1)
        path = materialize_array(
            Path(before, route % state_count, jnp.where(route < state_count, route, before))
        )
        dtype = lanes.frames.signal.dtype
        return draw_substeps(fold_in(key, batch), counts, kinetics, group, path, number < ends[-1], dtype)

    known = (routes - unknown + (SUBSTEPS - 1) * stayed)[..., :state_count]
    return lax.fori_loop(0, -(-ends[-1] // size), add_frames, known)
