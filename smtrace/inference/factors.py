"""Conditionals of a shared quantity with a Gamma prior, times a factor for each trace.

Noise precisions and photon rates are both of this kind.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from smtrace.inference.keys import split_key
from smtrace.inference.random_variates import draw_gamma, draw_positive
from smtrace.models.arrays import compute_log_gamma
from smtrace.models.frames import Array
from smtrace.models.parameters import Context, Parameters
from smtrace.models.terms.own_levels import FACTOR_SHAPE_PRIOR


class GammaStatistics(NamedTuple):
    """The likelihood of the product x is x**events * exp(-x * exposure), in each (trace, channel, level)."""

    events: Array
    exposure: Array
    prior: Array  # (2, channel, level or 1): shape and rate of the shared quantity


def sum_by_level(by_state: Array, context: Context) -> Array:
    """Sum a last axis of states into levels."""
    index = context.switches.level_index
    return by_state @ jax.nn.one_hot(index, len(index))


def draw_shared(key: Array, factor: Array, statistics: GammaStatistics) -> Array:
    """Draw the (channel, level) shared quantity."""
    shape, rate = statistics.prior
    return draw_gamma(
        key, shape + statistics.events.sum(axis=0), rate + (factor * statistics.exposure).sum(axis=0)
    )


def _sum_shared_slots(values: Array, parameters: Parameters) -> Array:
    return values.sum(axis=-1, keepdims=True) if parameters.factor.shape[-1] == 1 else values


def sum_by_factor(shared: Array, parameters: Parameters, statistics: GammaStatistics) -> tuple[Array, Array]:
    """Return the events of each factor, and the number expected at a factor of 1."""
    events, expected = statistics.events, shared * statistics.exposure
    return _sum_shared_slots(events, parameters), _sum_shared_slots(expected, parameters)


def _compute_log_evidence(factor_shape: Array, events: Array, expected: Array) -> Array:
    normaliser = factor_shape * jnp.log(factor_shape) - compute_log_gamma(factor_shape)
    return (
        normaliser
        + compute_log_gamma(factor_shape + events)
        - (factor_shape + events) * jnp.log(factor_shape + expected)
    )


def draw_trace_factors(
    key: Array, factor_shape: Array, events: Array, expected: Array
) -> tuple[Array, Array]:
    """Draw the factors. Also return what they cost each trace in log evidence."""
    factor = draw_gamma(key, factor_shape + events, factor_shape + expected)
    cost = (
        events * jnp.log(factor) - expected * factor - _compute_log_evidence(factor_shape, events, expected)
    )
    return factor, cost.sum(axis=(1, 2))


def draw_factors(
    key: Array,
    shared: Array,
    parameters: Parameters,
    statistics: GammaStatistics,
    context: Context,
    compute_correction: Callable[[Array], Array] = lambda shared: 0.0,
) -> tuple[Array, Parameters, Array]:
    """Draw the factors and their Gamma shape. Return the shared quantity, which moves with them, the
    parameters, and what the factors cost in log evidence. `compute_correction` adds to its log prior."""
    keys, (shape, rate) = split_key(key, 3), statistics.prior
    events, expected = sum_by_factor(shared, parameters, statistics)

    def compute_log_density(factor_shape: Array) -> Array:
        return (
            _compute_log_evidence(factor_shape, events, expected).sum()
            - 0.5 * ((jnp.log(factor_shape) - FACTOR_SHAPE_PRIOR[0]) / FACTOR_SHAPE_PRIOR[1]) ** 2
        )

    factor_shape = draw_positive(keys[0], parameters.factor_shape, compute_log_density, 0.25)
    factor, cost = draw_trace_factors(keys[1], factor_shape, events, expected)

    # The data see only the product, so slide along it: shared * g, factor / g.
    real = context.traces[:, None, None]
    power = _sum_shared_slots(jnp.broadcast_to(shape, shared.shape), parameters) - factor_shape * real.sum()

    def compute_scaling_density(g: Array) -> Array:
        return (
            power * jnp.log(g)
            - _sum_shared_slots(rate * shared, parameters) * g
            + compute_correction(shared * g)
            - factor_shape * (real * factor).sum(axis=0) / g
        )

    g = draw_positive(
        keys[2], jnp.ones(factor.shape[1:]), compute_scaling_density, (factor_shape * real.sum()) ** -0.5
    )
    on = context.switches.own_levels
    factor = jnp.where(on, jnp.where(real, factor / g, factor), 1.0)
    return (
        shared * jnp.where(on, g, 1.0),
        parameters._replace(factor_shape=factor_shape, factor=factor),
        on * cost.sum(),
    )
