"""The offset stage: subtract the terms that have an `Offset` from the frames, and draw their weights."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from smtrace.inference.keys import draw_normal, draw_uniform, split_key
from smtrace.inference.lanes import Lanes, get_block, store_block
from smtrace.inference.latents import FrameLatents, compute_frame_noise, sum_blocks
from smtrace.inference.matrices import transform_normals
from smtrace.inference.scatter_add import add_at
from smtrace.models.arrays import materialize_array
from smtrace.models.frames import Array, Frames
from smtrace.models.parameters import Parameters
from smtrace.models.signal import Emission
from smtrace.models.terms import OFFSETS


def subtract_offsets(emission: Emission, lanes: Lanes) -> Lanes:
    """Return the lanes with the offsets subtracted from their signal."""
    if not emission.structure.offsets:
        return lanes

    def subtract_block(block: Array, signal: Array) -> Array:
        frames = get_block(lanes.frames, block)
        return store_block(signal, frames.signal - emission.sum_offsets(frames), block)

    signal = lax.fori_loop(0, lanes.blocks, subtract_block, jnp.asarray(lanes.frames.signal))
    return lanes._replace(frames=lanes.frames._replace(signal=signal))


def update_offset(
    key: Array, parameters: Parameters, emission: Emission, lanes: Lanes, latents: FrameLatents, *, name: str
) -> Parameters:
    """Draw the weights of one component, picked at random with the first ones favoured."""
    component_key, normal_key = split_key(key)
    count = emission.context.offsets[name].component_count
    component = (draw_uniform(component_key, ()) ** 2 * count).astype(jnp.int32)
    return draw_component(normal_key, name, component, parameters, emission, lanes, latents)[0]


def draw_component(
    key: Array,
    name: str,
    component: Array,
    parameters: Parameters,
    emission: Emission,
    lanes: Lanes,
    latents: FrameLatents,
) -> tuple[Parameters, Array]:
    """Draw the weights of one component of an offset. Also return what they cost each trace in log evidence.

    `lanes` comes from `subtract_offsets` at `parameters`.
    """
    offset, inputs, order = OFFSETS[name], emission.context.offsets[name], emission.structure.order
    weights = offset.get_weights(parameters, inputs)
    current = jnp.moveaxis(weights[:, :, component], -1, 0)  # (column, trace, channel, piece)
    pairs = np.triu_indices(offset.column_count)

    def add_block(totals: list[Array], frames: Frames, latents: FrameLatents, drift: Array) -> list[Array]:
        size, first_row = len(frames.first), frames.frame_index[: lanes.width]
        earlier = [jnp.maximum(first_row - lag, 0) for lag in range(order, 0, -1)]

        def filter_column(column: Array) -> Array:
            signal, *lags = (column[row * lanes.width :][:size] for row in range(order, -1, -1))
            lagged = frames._replace(signal=0 * frames.signal + signal, lags=tuple(lags))
            return emission.observe_frames(lagged, 0.0, latents.order).value

        frame_index = jnp.concatenate([*earlier, frames.frame_index])
        columns = list(map(filter_column, emission.compute_columns(name, component, frame_index)))
        noise = compute_frame_noise(emission, frames, latents, drift)
        weight, residual = materialize_array(
            (noise.weight * noise.precision, noise.residual - noise.explained)
        )
        terms = [column * residual for column in columns]
        terms += [columns[row] * columns[other] for row, other in zip(*pairs, strict=True)]
        index = frames.trace, frames.frame_index // inputs.piece_frames
        return [
            add_at(total, index, *((weight * term)[channel] for term in terms))
            for channel, total in enumerate(totals)
        ]

    column_count, trace_count, channel_count, piece_count = current.shape
    empty = [jnp.zeros((trace_count, piece_count, column_count + len(pairs[0])))] * channel_count
    sums = jnp.moveaxis(jnp.stack(sum_blocks(emission, lanes, latents, add_block, empty), axis=1), -1, 0)
    pair_index = np.zeros((column_count, column_count), int)
    pair_index[pairs] = pair_index[pairs[::-1]] = column_count + np.arange(len(pairs[0]))
    products, prior = sums[pair_index], emission.context.hyper.offset_sd[:, None] ** -2
    normal = draw_normal(key, current.shape)
    drawn, log_determinant = transform_normals(
        normal,
        products + np.eye(column_count)[..., None, None, None] * prior,
        sums[:column_count] + (products * current).sum(axis=1),
    )
    weights = weights.at[:, :, component].set(jnp.moveaxis(drawn, 0, -1))
    cost = log_determinant + (prior * drawn**2 - normal**2 - jnp.log(prior)).sum(axis=0)
    site = {offset.site_name: weights.reshape(getattr(parameters, offset.site_name).shape)}
    return parameters._replace(**site), cost.sum(axis=(1, 2)) / 2
