"""A sweep that holds the shared parameters fixed, and draws only each trace's path and its own parameters."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from smtrace.compilation import cache_compilation
from smtrace.inference.factors import GammaStatistics, draw_trace_factors, sum_by_factor
from smtrace.inference.keys import draw_normal, fold_in, split_key
from smtrace.inference.lanes import Lanes
from smtrace.inference.latents import FrameLatents
from smtrace.inference.levels import LocalRegression, draw_trace_brightness
from smtrace.inference.noise import build_noise_statistics
from smtrace.inference.offsets import draw_component, subtract_offsets
from smtrace.inference.packing import pack_parameters, unpack_parameters
from smtrace.inference.photons import draw_photon_statistics
from smtrace.inference.regression import sum_regression
from smtrace.inference.statistics import compute_statistics, sum_by_trace
from smtrace.inference.sweep import draw_path, prepare_sweep
from smtrace.models.frames import Array
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.signal import Emission
from smtrace.models.site import Sizes
from smtrace.runtime import QUICK_COMPILE

NEWTON_STEP_COUNT = 8


class TraceDraw(NamedTuple):
    """The outcome of one sweep. `log_likelihood` of the next sweep, less `cost`, is an importance weight."""

    log_likelihood: Array  # (trace,) at the parameters that the sweep began with, with the path summed out
    dominant: Array  # (block, frame) the state that holds most of each frame
    packed: Array  # the parameters, with new values of each trace's own
    cost: Array  # (trace,) the log density with which those were drawn, less their log prior


@partial(cache_compilation, static_argnames=("structure", "sizes"), compiler_options=QUICK_COMPILE)
def sweep_traces(
    key: Array,
    packed: Array,
    lanes: Lanes,
    context: Context,
    structure: Structure,
    sizes: Sizes,
) -> TraceDraw:
    """Draw the paths, then the parameters that belong to single traces."""
    keys, parameters, cost = (
        split_key(key, 5 + len(structure.offsets)),
        unpack_parameters(packed, sizes),
        jnp.zeros(sizes.trace),
    )
    path, log_density = draw_path(keys[0], parameters, lanes, context, structure)
    emission, kinetics, trace_group, corrected = prepare_sweep(parameters, lanes, context, structure, None)
    sums, latents = compute_statistics(keys[1], emission, kinetics, trace_group, corrected, path)

    if structure.own_levels:
        shared = parameters.precision.T
        if structure.poisson:
            statistics = draw_photon_statistics(keys[2], parameters, sums.emission, context, structure)
            parameters, cost = _draw_count_brightness(keys[3], parameters, statistics)
            shared = parameters.brightness[:, None, None] * parameters.level.T
        else:
            statistics = build_noise_statistics(sums.emission, context)
        by_factor = sum_by_factor(shared, parameters, statistics)
        factor, factor_cost = draw_trace_factors(keys[4], parameters.factor_shape, *by_factor)
        parameters, cost = parameters._replace(factor=factor), cost + factor_cost
    if not structure.poisson and (structure.drift or structure.own_levels):
        data = sum_regression(Emission(parameters, context, structure, emission.dtype), corrected, latents)
        regression, level = LocalRegression(parameters, data, context, structure), parameters.level.T
        brightness, brightness_cost = parameters.brightness, 0.0
        if structure.own_levels:
            brightness, brightness_cost = draw_trace_brightness(
                keys[2], regression.marginal, level, parameters.brightness_precision, context
            )
        parameters, local_cost = regression.draw_parameters(keys[3], level, brightness)
        cost += brightness_cost + local_cost
    for offset_key, name in zip(keys[5:], structure.offsets, strict=True):
        parameters, offset_cost = _draw_offset(offset_key, name, parameters, emission, lanes, latents)
        cost += offset_cost
    log_likelihood = sum_by_trace(log_density, lanes, sizes.trace)
    return TraceDraw(log_likelihood, latents.get_dominant_state(), pack_parameters(parameters), cost)


def _draw_count_brightness(
    key: Array, parameters: Parameters, statistics: GammaStatistics
) -> tuple[Parameters, Array]:
    """Draw each log brightness from the Laplace approximation of its conditional, with factors summed out."""
    shape, precision = parameters.factor_shape, parameters.brightness_precision
    events, expected = statistics.events, parameters.level.T * statistics.exposure

    def take_newton_step(_: int, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        scaled = jnp.exp(loop[0])[:, None, None] * expected
        fraction = scaled / (shape + scaled)
        gradient = (events - (shape + events) * fraction).sum(axis=(1, 2)) - precision * loop[0]
        information = ((shape + events) * fraction * (1 - fraction)).sum(axis=(1, 2)) + precision
        return loop[0] + jnp.clip(gradient / information, -0.5, 0.5), information

    start = jnp.log(parameters.brightness)
    mode, information = lax.fori_loop(0, NEWTON_STEP_COUNT, take_newton_step, (start, start))
    normal = draw_normal(key, mode.shape)
    log_brightness = mode + normal / jnp.sqrt(information)
    cost = jnp.log(information / precision) - normal**2 + precision * log_brightness**2
    return parameters._replace(brightness=jnp.exp(log_brightness)), cost / 2


def _draw_offset(
    key: Array, name: str, parameters: Parameters, emission: Emission, lanes: Lanes, latents: FrameLatents
) -> tuple[Parameters, Array]:
    def update_component(component: Array, loop: tuple[Parameters, Array]) -> tuple[Parameters, Array]:
        current = Emission(loop[0], emission.context, emission.structure, emission.dtype)
        corrected = subtract_offsets(current, lanes)
        drawn, cost = draw_component(
            fold_in(key, component), name, component, loop[0], current, corrected, latents
        )
        return drawn, loop[1] + cost

    start = parameters, jnp.zeros(len(parameters.brightness))
    return lax.fori_loop(0, emission.context.offsets[name].component_count, update_component, start)
