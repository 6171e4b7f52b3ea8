"""Given the path, the signal is linear in levels and drift. This adds up that regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from smtrace.inference.factors import sum_by_level
from smtrace.inference.lanes import Lanes
from smtrace.inference.latents import FrameLatents, compute_frame_noise, sum_blocks
from smtrace.inference.scatter_add import add_at
from smtrace.models.arrays import gather_entries, materialize_array
from smtrace.models.drift import POWERS
from smtrace.models.frames import Array, Frames
from smtrace.models.signal import Emission


class Quadratic(NamedTuple):
    """The log density `linear_term @ x - x @ precision @ x / 2`, with any leading axes."""

    precision: Array
    linear_term: Array


class _Sums(NamedTuple):
    """Precision-weighted sums of one channel; u is the position within an interval between nodes.

    The coefficients of a frame's levels add up to that of its drift, so these few sums imply the rest.
    """

    by_level: Array  # (trace, interval, level, sum): the coefficient times the signal, then times powers of u
    pairs: Array  # (trace, level, level): products of the coefficients of a frame's two levels
    by_interval: Array  # (trace, interval, sum): the signal times u to u**3, then u**4 to u**6


def _add_frames(
    emission: Emission, totals: list[_Sums], frames: Frames, latents: FrameLatents
) -> list[_Sums]:
    structure, trace, noise = (
        emission.structure,
        frames.trace,
        compute_frame_noise(emission, frames, latents, 0.0),
    )
    weights, values = materialize_array(
        (noise.weight * noise.precision, noise.observed.value - noise.explained)
    )
    source, target = (
        gather_entries(emission.context.switches.level_index, state) for state in latents.get_states()
    )
    pieces = materialize_array(emission.locate_pieces(frames)) if structure.drift else None

    def add_channel(channel: int, sums: _Sums) -> _Sums:
        weight, gain, value = weights[channel], noise.observed.gain[channel], values[channel]
        by_level, pairs, by_interval = sums
        sides, piece, powers = [(target, gain)], jnp.zeros_like(trace), [gain]
        if structure.uses_state_pairs:
            moved = (
                latents.get_fraction() * (source != target) * emission.get_jump_gain(noise.observed)[channel]
            )
            sides = [(source, gain - moved), (target, moved)]
            pairs = add_at(pairs, (trace, source, target), weight * (gain - moved) * moved)
        if pieces:
            piece, within = pieces[channel]
            powers = [gain * within**power for power in range(2 * POWERS - 1)]
            terms = [value * power for power in powers[1:POWERS]] + [
                gain * power for power in powers[POWERS:]
            ]
            by_interval = add_at(by_interval, (trace, piece), *(weight * term for term in terms))
        for level, part in sides:
            terms = [weight * part * term for term in (value, *powers[:POWERS])]
            by_level = add_at(by_level, (trace, piece, level), *terms)
        return _Sums(by_level, pairs, by_interval)

    return [add_channel(channel, sums) for channel, sums in enumerate(totals)]


def sum_regression(emission: Emission, lanes: Lanes, latents: FrameLatents) -> Quadratic:
    """Return each (trace, channel)'s log-likelihood in its levels, then its drift weights and jumps."""
    drift, context = emission.structure.drift, emission.context
    (traces, channels, intervals, *_), count = context.basis.pieces.shape, len(context.switches.level_index)
    intervals, powers = (intervals, POWERS) if drift else (1, 1)
    empty = _Sums(
        jnp.zeros((traces, intervals, count, 1 + powers)),
        jnp.zeros((traces, count, count)),
        jnp.zeros((traces, intervals, 2 * powers - 2)),
    )
    totals = sum_blocks(
        emission,
        lanes,
        latents,
        lambda totals, *block: _add_frames(emission, totals, *block[:2]),
        [empty] * channels,
    )
    by_level, pairs, by_interval = jax.tree.map(lambda *sums: jnp.stack(sums, axis=1), *totals)
    pairs, over_intervals = pairs + pairs.mT, by_level.sum(axis=2)
    linear_term = over_intervals[..., 0]
    precision = (over_intervals[..., 1] - pairs.sum(axis=-1))[..., None] * jnp.eye(count) + pairs
    if not drift:
        return Quadratic(precision, linear_term)

    pieces, over_levels = context.basis.pieces, by_level.sum(axis=3)
    signal = jnp.concatenate([over_levels[..., :1], by_interval[..., : POWERS - 1]], axis=-1)
    moments = jnp.concatenate([over_levels[..., 1:], by_interval[..., POWERS - 1 :]], axis=-1)
    weighted = sum(moments[..., p : p + POWERS, None] * pieces[..., p, None, :] for p in range(POWERS))
    sides = jnp.concatenate([by_level[..., 1:].mT, weighted, signal[..., None]], axis=-1)
    of_drift = jnp.einsum("tcipk,tcipw->tckw", sides, pieces).mT  # this order does not transpose `pieces`
    of_levels = jnp.concatenate([precision, of_drift[..., :count].mT], axis=-1)
    return Quadratic(
        jnp.concatenate([of_levels, of_drift[..., :-1]], axis=-2),
        jnp.concatenate([linear_term, of_drift[..., -1]], -1),
    )


def sum_plain_regression(emission: Emission, noise_sums: Array) -> Quadratic:
    """Return the same for a plain emission, whose sums for the noise hold all that it takes."""
    (frames, _, residual), (mean, precision, _) = noise_sums, (table.T for table in emission.states)
    weight, linear_term = (
        sum_by_level(precision * part, emission.context) for part in (frames, frames * mean + residual)
    )
    return Quadratic(weight[..., None] * jnp.eye(weight.shape[-1]), linear_term)
