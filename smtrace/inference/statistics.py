"""One pass over the frames, which draws their latents and adds up what the conditionals need."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from smtrace.inference.keys import fold_in, split_key
from smtrace.inference.lanes import Lanes, get_block, load_frames, store_block
from smtrace.inference.latents import FrameLatents, compute_frame_noise, draw_latents
from smtrace.inference.messages import Path
from smtrace.inference.scatter_add import add_at
from smtrace.inference.substeps import count_transitions
from smtrace.models.arrays import gather_entries, materialize_array
from smtrace.models.frames import Array, Frames
from smtrace.models.kinetics import FRACTION_CENTRES, Kinetics
from smtrace.models.signal import Emission


class Statistics(NamedTuple):
    """Sums over frames."""

    transitions: Array  # (group, state + 1, state), per substep; the last row counts starts
    occupancy: Array  # (state,) frames that show each state
    outliers: Array  # ()
    emission: Array  # (sum, trace, channel, ...): see `_compute_emission_terms`


def sum_by_trace(values: Array, lanes: Lanes, trace_count: int) -> Array:
    """Return each trace's sum of (block, frame) values over the frames that show something."""

    def add_block(block: Array, sums: Array) -> Array:
        frames, terms = get_block((lanes.frames, values), block)
        return add_at(sums, (frames.trace,), jnp.where(jnp.isnan(frames.signal).all(axis=0), 0, terms))

    return lax.fori_loop(0, lanes.blocks, add_block, jnp.zeros(trace_count))


def _compute_emission_terms(
    emission: Emission, frames: Frames, drift: Array, latents: FrameLatents
) -> tuple[tuple[Array, ...], list[Array]]:
    """Return each frame's index into the sums, and its terms.

    For photons these are the exposure and the count. Otherwise they are 1 and the squared residual and, with
    a plain emission, the residual itself.
    """
    source, target = latents.get_states()
    if emission.structure.poisson:
        observed, index = (
            emission.observe_frames(frames, drift),
            (source, target, latents.component.astype(jnp.int32)),
        )
        return (frames.trace, *index), [latents.is_inlier * term for term in (observed.gain, observed.value)]
    noise = compute_frame_noise(emission, frames, latents, drift)
    residual = noise.residual - noise.explained
    terms = [noise.weight > 0, noise.weight * residual**2, noise.weight * residual]
    return (frames.trace, target), terms[: 2 + emission.structure.drop_optional_drift().is_plain]


def compute_statistics(
    key: Array, emission: Emission, kinetics: Kinetics, trace_group: Array, lanes: Lanes, path: Path
) -> tuple[Statistics, FrameLatents]:
    """Draw the latents of every frame and return the sums, with those latents as (block, frame)."""
    (latent_key, substep_key), structure = split_key(key), emission.structure
    (group_count, state_count), (capacity, channel_count, _) = kinetics.start.shape, lanes.frames.signal.shape

    def draw_block(block: Array) -> tuple[Frames, Path, Array, FrameLatents]:
        frames = load_frames(lanes, block, structure.order)
        steps = jax.tree.map(lambda field: field.astype(jnp.int32), get_block(path, block))
        drift = materialize_array(emission.compute_drift(frames))
        latents = draw_latents(fold_in(latent_key, block), emission, frames, drift, steps)
        return frames, steps, drift, materialize_array(latents)

    def add_block(block: Array, loop: tuple[Statistics, FrameLatents]) -> tuple[Statistics, FrameLatents]:
        (sums, all_latents), (frames, steps, drift, latents) = loop, draw_block(block)
        route = jnp.where(steps.visited == steps.after, steps.after, state_count + steps.visited)
        row = jnp.where(frames.first, state_count, steps.before)
        index, terms = _compute_emission_terms(emission, frames, drift, latents)
        is_shown = ~jnp.isnan(frames.signal).all(axis=0)
        group = gather_entries(trace_group, frames.trace) if group_count > 1 else 0
        sums = Statistics(
            transitions=add_at(sums.transitions, (group, row, route), frames.real),
            occupancy=add_at(
                sums.occupancy,
                (latents.get_dominant_state().astype(jnp.int32),),
                is_shown & latents.is_inlier,
            ),
            outliers=sums.outliers + (is_shown & ~latents.is_inlier).sum(),
            emission=[add_at(total, index, *(t[c] for t in terms)) for c, total in enumerate(sums.emission)],
        )
        return sums, store_block(all_latents, latents, block)

    shape = (
        (state_count, len(FRACTION_CENTRES), 2)
        if structure.poisson
        else (2 + structure.drop_optional_drift().is_plain,)
    )
    empty = Statistics(
        jnp.zeros(
            (group_count, state_count + 1, state_count * (1 + structure.blur))
        ),  # routes, until the end
        jnp.zeros(state_count),
        jnp.zeros(()),
        [jnp.zeros((len(trace_group), state_count, *shape))] * channel_count,
    )
    shapes = jax.eval_shape(lambda: draw_block(jnp.int32(0))[-1])
    blank = jax.tree.map(lambda field: jnp.ones((capacity, *field.shape), field.dtype), shapes)
    sums, latents = lax.fori_loop(0, lanes.blocks, add_block, (empty, blank))
    transitions = count_transitions(substep_key, sums.transitions, kinetics, lanes, blur=structure.blur)
    return sums._replace(
        transitions=transitions * emission.context.switches.allowed,
        emission=jnp.moveaxis(jnp.stack(sums.emission, axis=1), -1, 0),
    ), latents._replace(target=path.visited)  # known beforehand, so the loop need not store it
