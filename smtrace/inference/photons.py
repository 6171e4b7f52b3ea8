"""Conditionals of photon rates, and of each trace's brightness."""

from functools import partial

import jax
import jax.numpy as jnp

from smtrace.inference.factors import GammaStatistics, draw_factors, draw_shared, sum_by_level
from smtrace.inference.keys import split_key
from smtrace.inference.random_variates import draw_gamma, draw_positive
from smtrace.inference.stated_priors import accept_levels, compute_level_correction, get_level_prior
from smtrace.models.frames import Array
from smtrace.models.kinetics import FRACTION_CENTRES
from smtrace.models.moments import compute_trace_levels
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.signal import MIN_RATE
from smtrace.models.sites import compute_count_prior


def draw_count_brightness(
    key: Array, level: Array, parameters: Parameters, statistics: GammaStatistics, context: Context
) -> tuple[Array, Parameters, Array]:
    """Draw each trace's brightness with its factors summed out, trade all of them against the (channel,
    level) levels, then draw their spread. Return levels, parameters and the cost in log evidence."""
    keys, real, on = split_key(key, 3), context.traces, context.switches.own_levels
    factor_shape, precision = parameters.factor_shape, parameters.brightness_precision
    events, expected = statistics.events, level * statistics.exposure

    def compute_log_density(brightness: Array) -> Array:
        scaled = brightness[:, None, None]
        fit = events * jnp.log(scaled) - (factor_shape + events) * jnp.log(factor_shape + scaled * expected)
        return fit.sum(axis=(1, 2)) - 0.5 * precision * jnp.log(brightness) ** 2

    information = precision + (factor_shape * events / (factor_shape + events)).sum(axis=(1, 2))
    log = jnp.log(draw_positive(keys[0], parameters.brightness, compute_log_density, information**-0.5))
    cost = 0.5 * (real * (jnp.log(information / precision) + precision * log**2 - 1)).sum()
    shape, rate = statistics.prior

    def compute_scaling_density(g: Array) -> Array:
        prior = (shape * jnp.log(g) - rate * level * g + compute_level_correction(level * g, context)).sum()
        return prior - 0.5 * precision * (real * (log - jnp.log(g)) ** 2).sum()

    g = draw_positive(keys[1], 1.0, compute_scaling_density, (precision * real.sum()) ** -0.5)
    log = (log - jnp.log(g)) * real * on
    sums = jnp.stack([real.sum() * on, (log**2).sum()]) / 2
    precision = draw_gamma(keys[2], *(context.hyper.brightness_precision + sums))
    parameters = parameters._replace(brightness=jnp.exp(log), brightness_precision=precision)
    return level * jnp.where(on, g, 1.0), parameters, on * cost


def draw_photon_statistics(
    key: Array, parameters: Parameters, sums: Array, context: Context, structure: Structure
) -> GammaStatistics:
    """Draw which state each photon of a shared frame came from, and return the sums by level."""
    frames, photons = sums  # (trace, channel, source, target, component)
    fraction: Array = 1.0
    moved = photons
    if structure.blur:
        fraction = FRACTION_CENTRES
        rate = (
            compute_trace_levels(parameters, context.hyper.dark, poisson=True)[
                ..., context.switches.level_index
            ]
            + MIN_RATE
        )
        source, target = (1 - fraction) * rate[..., None, None], fraction * rate[..., None, :, None]
        moved = jax.random.binomial(
            jax.random.key(key, impl="philox4x32"), photons, target / (source + target)
        )

    def sum_by_origin(in_source: Array, in_target: Array) -> Array:
        return sum_by_level(in_source.sum(axis=(3, 4)) + in_target.sum(axis=(2, 4)), context)

    events, exposure = (
        sum_by_origin(photons - moved, moved),
        sum_by_origin(frames * (1 - fraction), frames * fraction),
    )
    return GammaStatistics(events, exposure, compute_count_prior(get_level_prior(context)))


def update_photon_rates(
    key: Array, parameters: Parameters, sums: Array, context: Context, structure: Structure
) -> tuple[Parameters, Array]:
    """Draw the count rates."""
    origin_key, rate_key, brightness_key, factor_key, accept_key = split_key(key, 5)
    statistics = draw_photon_statistics(origin_key, parameters, sums, context, structure)
    level = draw_shared(rate_key, parameters.brightness[:, None, None] * parameters.factor, statistics)
    level = accept_levels(accept_key, parameters.level.T, level, context)
    if not structure.own_levels:
        return parameters._replace(level=level.T), 0.0
    level, parameters, brightness_cost = draw_count_brightness(
        brightness_key, level, parameters, statistics, context
    )
    statistics = statistics._replace(exposure=statistics.exposure * parameters.brightness[:, None, None])
    level, parameters, factor_cost = draw_factors(
        factor_key, level, parameters, statistics, context, partial(compute_level_correction, context=context)
    )
    return parameters._replace(level=level.T), brightness_cost + factor_cost
