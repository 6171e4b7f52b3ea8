"""The conditional of the noise's partial autocorrelations."""

import jax.numpy as jnp
from jax import lax

from smtrace.inference.keys import fold_in
from smtrace.inference.lanes import Lanes
from smtrace.inference.latents import FrameLatents, compute_frame_noise, sum_blocks
from smtrace.inference.random_variates import draw_on_grid
from smtrace.models.arrays import materialize_array
from smtrace.models.autoregression import MAX_CORRELATION, compute_predictors
from smtrace.models.frames import Array, Frames
from smtrace.models.moments import get_partial_correlations
from smtrace.models.parameters import Parameters
from smtrace.models.signal import Emission

COARSE_SPACING = 0.08  # that grid spans the whole range, to leave a poor start at once


def sum_lagged_products(emission: Emission, lanes: Lanes, latents: FrameLatents) -> tuple[Array, Array]:
    """Return, by (channel, order of the predictor), the frame count and the weighted products of a frame's
    deviation, its lags' deviations and its explained noise."""
    max_order = emission.structure.order

    def add_block(totals: tuple[Array, Array], frames: Frames, latents: FrameLatents, drift: Array) -> tuple:
        noise = compute_frame_noise(emission, frames, latents, drift)
        begin, end = (emission.get_state(state, frames.trace).mean for state in latents.get_states())
        mean = begin + latents.get_fraction() * (end - begin)
        lag_mean = begin if emission.structure.sharp_jumps else mean
        order = jnp.minimum(emission.count_lags(frames), max_order)
        order = order if latents.order is None else jnp.minimum(order, latents.order)
        deviations = [jnp.where(noise.weight > 0, frames.signal - drift - mean, 0)]
        deviations += [jnp.where(order > lag, x - drift - lag_mean, 0) for lag, x in enumerate(frames.lags)]
        scale = jnp.exp(emission.compute_log_brightness_scale(frames))
        columns = [scale * deviation for deviation in deviations] + [
            jnp.broadcast_to(noise.explained, order.shape)
        ]
        columns = materialize_array(
            jnp.stack(columns, axis=1) * jnp.sqrt(noise.weight * noise.precision)[:, None]
        )
        has_order = (order[:, None] == jnp.arange(max_order + 1)[:, None]) & (noise.weight > 0)[:, None]
        by_order = materialize_array(jnp.where(has_order[:, :, None], columns[:, None], 0))
        return totals[0] + has_order.sum(axis=-1), totals[1] + jnp.einsum("ckin,cjn->ckij", by_order, columns)

    shape = (lanes.frames.signal.shape[1], max_order + 1)
    empty = jnp.zeros(shape), jnp.zeros((*shape, max_order + 2, max_order + 2))
    return sum_blocks(emission, lanes, latents, add_block, empty)


def update_correlation(
    key: Array, parameters: Parameters, emission: Emission, lanes: Lanes, latents: FrameLatents
) -> Parameters:
    """Draw each partial autocorrelation in turn, on a coarse grid and then on a fine one."""
    counts, products = sum_lagged_products(emission, lanes, latents)

    def draw_lag(step: Array, partial: Array) -> Array:
        def compute_log_density(value: Array) -> Array:
            bounded = value.clip(-MAX_CORRELATION, MAX_CORRELATION)
            coefficients, ratio = compute_predictors(jnp.where(is_drawn, bounded[:, None], partial))
            ratio = ratio[..., None]
            weights = jnp.concatenate([ratio, -ratio * coefficients, -jnp.ones_like(ratio)], axis=-1)
            squares = (weights[..., None] * products * weights[..., None, :]).sum(axis=(1, 2, 3))
            return jnp.where(
                value == bounded, (counts * jnp.log(ratio[..., 0])).sum(axis=1) - squares / 2, -jnp.inf
            )

        is_drawn = jnp.arange(partial.shape[1]) == step // 2
        spacing = jnp.where(step % 2, 0.7 / jnp.sqrt(counts.sum(axis=1) + 10), COARSE_SPACING)
        drawn = draw_on_grid(fold_in(key, step), partial[:, step // 2], compute_log_density, spacing)
        return jnp.where(is_drawn, drawn[:, None], partial)

    partial = lax.fori_loop(
        0, 2 * emission.context.switches.order, draw_lag, get_partial_correlations(parameters)
    )
    return parameters._replace(correlation=partial[:, 0], partial_correlation=partial[:, 1:])
