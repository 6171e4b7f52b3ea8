"""Conditionals of Normal noise: its precision, tails, shared part and dependence on brightness."""

import jax.numpy as jnp
import numpy as np

from smtrace.inference.factors import GammaStatistics, draw_factors, draw_shared, sum_by_level
from smtrace.inference.keys import split_key
from smtrace.inference.lanes import Lanes
from smtrace.inference.latents import FrameLatents, compute_frame_noise, sum_blocks
from smtrace.inference.matrices import draw_gaussian
from smtrace.inference.random_variates import draw_log_dirichlet, draw_on_grid
from smtrace.models.arrays import materialize_array
from smtrace.models.frames import Array, Frames
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.signal import Emission
from smtrace.models.terms.tails import TAIL_CONCENTRATION
from smtrace.models.terms.varying_brightness import NOISE_EXPONENT_PRIOR


def build_noise_statistics(sums: Array, context: Context) -> GammaStatistics:
    frames, square = sum_by_level(sums, context)[:2]
    square = square + frames * context.hyper.roundoff[:, None]
    return GammaStatistics(frames / 2, square / 2, context.hyper.precision[..., None])


def update_noise(
    key: Array, parameters: Parameters, sums: Array, context: Context, structure: Structure
) -> tuple[Parameters, Array]:
    """Draw the precisions (equation 6). Also return the cost in log evidence."""
    precision_key, factor_key = split_key(key)
    statistics, cost = build_noise_statistics(sums, context), 0.0
    precision = draw_shared(precision_key, parameters.factor, statistics)
    if structure.own_levels:
        precision, parameters, cost = draw_factors(factor_key, precision, parameters, statistics, context)
    return parameters._replace(precision=precision.T), cost


def draw_outlier_share(key: Array, outlier_count: Array, inlier_count: Array, prior: Array) -> Array:
    """Draw the share of outliers, a Beta."""
    return jnp.exp(draw_log_dirichlet(key, prior + jnp.array([outlier_count, inlier_count]))[0])


def update_noise_shape(
    key: Array, parameters: Parameters, emission: Emission, lanes: Lanes, latents: FrameLatents
) -> Parameters:
    """Draw the tails' weights, and their shifts jointly with the loadings of the shared noise."""
    structure, (weight_key, normal_key) = emission.structure, split_key(key)
    components = np.arange(len(TAIL_CONCENTRATION) if structure.tails else 0)

    def add_block(totals: tuple[Array, Array], frames: Frames, latents: FrameLatents, drift: Array) -> tuple:
        noise, (products, counts) = compute_frame_noise(emission, frames, latents, drift), totals
        features = [latents.component == component for component in components]
        if structure.tails:
            is_counted = (noise.weight > 0).any(axis=0)
            if structure.blur:  # an averaged jump has no tails
                is_counted &= latents.source == latents.target
            counts += (jnp.stack(features) & is_counted).sum(axis=1)
        features = features[1:]
        if structure.shared_noise:
            component = latents.component.astype(jnp.int32) if structure.tails else None
            features.append(latents.shared * emission.get_tail(component)[1])
        design = jnp.stack(features).astype(emission.dtype)
        weighted = materialize_array((noise.weight * noise.precision)[:, None] * design)
        columns = jnp.concatenate([jnp.broadcast_to(design, weighted.shape), noise.residual[:, None]], axis=1)
        return products + weighted @ materialize_array(columns).mT, counts

    size, noise_sd = len(components[1:]) + structure.shared_noise, emission.context.hyper.noise_sd
    empty = jnp.zeros((len(noise_sd), size, size + 1)), jnp.zeros(len(components))
    products, counts = sum_blocks(emission, lanes, latents, add_block, empty)
    precision = products[..., :-1] + jnp.eye(size) / noise_sd[:, None, None] ** 2
    drawn = draw_gaussian(normal_key, precision, products[..., -1]).T
    if structure.tails:
        log_weight = draw_log_dirichlet(weight_key, counts + np.array(TAIL_CONCENTRATION))
        parameters = parameters._replace(tail_log_weight=log_weight, tail_shift=drawn[: len(components) - 1])
    return parameters._replace(noise_loading=drawn[-1]) if structure.shared_noise else parameters


def update_noise_exponent(
    key: Array, parameters: Parameters, emission: Emission, lanes: Lanes, latents: FrameLatents
) -> Parameters:
    """Draw the power of the brightness by which the noise's variance falls."""
    current, (mean, sd) = parameters.noise_exponent, NOISE_EXPONENT_PRIOR

    def compute_log_density(exponent: Array) -> Array:
        def add_block(total: Array, frames: Frames, latents: FrameLatents, drift: Array) -> Array:
            noise = materialize_array(compute_frame_noise(emission, frames, latents, drift))
            log_ratio = (0.5 * (exponent - current)).astype(emission.dtype) * jnp.log(frames.brightness)
            excess = noise.residual * jnp.expm1(log_ratio)  # differences keep their single precision
            squares = excess * (excess + 2 * (noise.residual - noise.explained))
            return (
                total
                + ((noise.weight > 0) * log_ratio - 0.5 * noise.weight * noise.precision * squares).sum()
            )

        return sum_blocks(emission, lanes, latents, add_block, -0.5 * ((exponent - mean) / sd) ** 2)

    information = sd**-2 + 0.5 * (jnp.log(lanes.frames.brightness) ** 2).sum()
    return parameters._replace(
        noise_exponent=draw_on_grid(key, current, compute_log_density, 1.5 * information**-0.5)
    )
