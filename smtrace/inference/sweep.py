"""One Gibbs sweep, and a compiled run of several."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from smtrace.compilation import cache_compilation
from smtrace.inference.correlation import update_correlation
from smtrace.inference.keys import draw_uniform, fold_in, split_key
from smtrace.inference.lanes import Lanes, store_block
from smtrace.inference.latents import FrameLatents
from smtrace.inference.levels import update_levels, update_precisions
from smtrace.inference.messages import Messages, Path, follow_routes
from smtrace.inference.noise import (
    draw_outlier_share,
    update_noise,
    update_noise_exponent,
    update_noise_shape,
)
from smtrace.inference.offsets import subtract_offsets, update_offset
from smtrace.inference.packing import pack_parameters, unpack_parameters
from smtrace.inference.photons import update_photon_rates
from smtrace.inference.regression import sum_plain_regression, sum_regression
from smtrace.inference.stated_priors import update_rates
from smtrace.inference.statistics import Statistics, compute_statistics, sum_by_trace
from smtrace.inference.transitions import update_transitions
from smtrace.models.frames import Array
from smtrace.models.kinetics import Kinetics, compute_kinetics
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.signal import Emission
from smtrace.models.site import Sizes
from smtrace.runtime import QUICK_COMPILE

MAX_RUN_SWEEPS = 25
COSTLY_UPDATE_PROBABILITY = 1 / 3  # per sweep, for nuisance parameters that one draw nearly decorrelates


class KineticsModel(Protocol):
    """Kinetics with a transition matrix for each group of traces. It is static, so hashable."""

    def compute_log_transition(self, values: Any, inputs: Any) -> Array:
        """Return the (group, state + 1, state) log rows per substep."""

    def update_values(self, key: Array, values: Any, counts: Array, inputs: Any) -> Any:
        """Draw `values` given (group, state + 1, state) transition counts."""


class Draw(NamedTuple):
    """The parameters that a sweep began with, and sums over the path that it drew from them."""

    parameters: Parameters
    log_likelihood: Array  # (trace,) with the path summed out
    transitions: Array  # (state + 1, state) counts
    occupancy: Array  # (state,) frames
    cost: Array  # log posterior less log prior of the per-trace parameters drawn next
    kinetics: Any = None  # the values of a `KineticsModel`


class Labels(NamedTuple):
    """The path of a sweep, as (block, frame)."""

    after: Array  # the state at the end of each step: the site `path`
    dominant: Array  # the state that holds most of each frame
    is_inlier: Array


class Groups(NamedTuple):
    """The kinetics that each trace follows."""

    log_transition: Array  # (group, state + 1, state)
    trace_group: Array  # (trace,)


def prepare_sweep(
    parameters: Parameters, lanes: Lanes, context: Context, structure: Structure, groups: Groups | None
) -> tuple[Emission, Kinetics, Array, Lanes]:
    """Return the emission, each group's kinetics, each trace's group, and the lanes without offsets."""
    rows, trace_group = groups or (parameters.log_transition[None], jnp.zeros(len(context.traces), jnp.int32))
    emission = Emission(parameters, context, structure, lanes.frames.signal.dtype)
    kinetics = jax.vmap(partial(compute_kinetics, structure=structure))(rows)
    return emission, kinetics, trace_group, subtract_offsets(emission, lanes)


def draw_path(
    key: Array,
    parameters: Parameters,
    lanes: Lanes,
    context: Context,
    structure: Structure,
    groups: Groups | None = None,
) -> tuple[Path, Array]:
    """Draw the path given the parameters. Also return each frame's log predictive density."""
    emission, kinetics, trace_group, lanes = prepare_sweep(parameters, lanes, context, structure, groups)
    routes, log_density = Messages(emission, kinetics, trace_group).filter_forward(key, lanes)
    return follow_routes(routes, lanes, structure), log_density


def draw_parameters(
    key: Array,
    parameters: Parameters,
    path: Path,
    lanes: Lanes,
    context: Context,
    structure: Structure,
    groups: Groups | None = None,
) -> tuple[Parameters, Statistics, FrameLatents, Array]:
    """Draw every parameter given the path. Also return the sums, the frames' latents and the cost."""
    keys, recorded_lanes = split_key(key, 9 + len(structure.offsets)), lanes
    emission, kinetics, trace_group, lanes = prepare_sweep(parameters, lanes, context, structure, groups)
    sums, latents = compute_statistics(keys[0], emission, kinetics, trace_group, lanes, path)

    def build_emission(parameters: Parameters) -> Emission:
        return Emission(parameters, context, structure, emission.dtype)

    def apply_update(key: Array, update: Callable[..., Parameters], parameters: Parameters) -> Parameters:
        return update(key, parameters, build_emission(parameters), lanes, latents)

    def apply_at_random(key: Array, update: Callable[..., Parameters], parameters: Parameters) -> Parameters:
        choice_key, key = split_key(key)
        is_due = draw_uniform(choice_key, ()) < COSTLY_UPDATE_PROBABILITY
        return lax.cond(is_due, partial(apply_update, key, update), lambda same: same, parameters)

    update_kinetics = update_rates if context.stated and context.stated.rates else update_transitions
    parameters = update_kinetics(keys[1], parameters, sums.transitions.sum(axis=0), context, structure)
    if structure.outliers:
        share = draw_outlier_share(keys[2], sums.outliers, sums.occupancy.sum(), context.hyper.outlier_share)
        parameters = parameters._replace(outlier_share=share * context.switches.outliers)
    if structure.poisson:
        parameters, cost = update_photon_rates(keys[3], parameters, sums.emission, context, structure)
        return parameters, sums, latents, cost
    parameters, noise_cost = update_noise(keys[3], parameters, sums.emission, context, structure)

    def draw_linear_terms(structure: Structure, parameters: Parameters) -> tuple[Parameters, Array]:
        current = Emission(parameters, context, structure, emission.dtype)
        if structure.is_plain:
            regression = sum_plain_regression(current, sums.emission)
        else:
            regression = sum_regression(current, lanes, latents)
        is_visited = jnp.diagonal(regression.precision, axis1=-2, axis2=-1)[..., : len(parameters.level)] > 0
        parameters = update_precisions(keys[4], parameters, is_visited, context, structure)
        return update_levels(keys[5], parameters, regression, context, structure)

    if structure.optional_drift:
        branches = (partial(draw_linear_terms, one) for one in (structure, structure.drop_optional_drift()))
        parameters, level_cost = lax.cond(context.switches.drift, *branches, parameters)
    else:
        parameters, level_cost = draw_linear_terms(structure, parameters)
    if structure.tails or structure.shared_noise:
        parameters = apply_update(keys[6], update_noise_shape, parameters)
    if structure.order:
        parameters = apply_at_random(keys[7], update_correlation, parameters)
    if structure.varying_brightness:
        parameters = apply_at_random(keys[8], update_noise_exponent, parameters)
    for index, name in enumerate(structure.offsets):  # last, because each update outdates `lanes`
        lanes = subtract_offsets(build_emission(parameters), recorded_lanes) if index else lanes
        parameters = apply_update(keys[9 + index], partial(update_offset, name=name), parameters)
    return parameters, sums, latents, noise_cost + level_cost


def sweep(
    key: Array,
    parameters: Parameters,
    lanes: Lanes,
    context: Context,
    structure: Structure,
    groups: Groups | None = None,
) -> tuple[Parameters, Draw, Labels]:
    """Draw the path, then the parameters. The draw's transitions have a leading axis of groups."""
    (path_key, parameter_key), inputs = split_key(key), (lanes, context, structure, groups)
    path, log_density = draw_path(path_key, parameters, *inputs)
    drawn, sums, latents, cost = draw_parameters(parameter_key, parameters, path, *inputs)
    log_likelihood = sum_by_trace(log_density, lanes, len(context.traces))
    draw = Draw(parameters, log_likelihood, sums.transitions, sums.occupancy, jnp.asarray(cost, float))
    return drawn, draw, Labels(path.after, latents.get_dominant_state(), latents.is_inlier)


@partial(
    cache_compilation, static_argnames=("structure", "sizes", "kinetics"), compiler_options=QUICK_COMPILE
)
def run_sweeps(
    key: Array,
    count: Array,
    state: tuple[Array, Any],
    lanes: Lanes,
    context: Context,
    kinetics_inputs: tuple[Any, Array] | None,
    structure: Structure,
    sizes: Sizes,
    kinetics: KineticsModel | None,
) -> tuple[tuple[Array, Any], Draw, Labels]:
    """Run up to `MAX_RUN_SWEEPS` sweeps. Return the new state, every draw and the last path.

    The state is the packed parameters and the values of `kinetics`, which takes inputs and each
    trace's group.
    """

    def advance_state(index: Array, loop: tuple) -> tuple:
        (packed, values), draws, _ = loop
        (sweep_key, kinetics_key), groups, next_values = split_key(fold_in(key, index)), None, None
        if kinetics and kinetics_inputs:
            groups = Groups(kinetics.compute_log_transition(values, kinetics_inputs[0]), kinetics_inputs[1])
        parameters, draw, labels = sweep(
            sweep_key, unpack_parameters(packed, sizes), lanes, context, structure, groups
        )
        if kinetics and kinetics_inputs:
            next_values = kinetics.update_values(kinetics_key, values, draw.transitions, kinetics_inputs[0])
        draw = draw._replace(parameters=packed, transitions=draw.transitions.sum(axis=0), kinetics=values)
        return (pack_parameters(parameters), next_values), store_block(draws, draw, index), labels

    switches = context.switches
    shapes = Draw(state[0], context.traces, switches.allowed, switches.level_index, switches.order, state[1])
    draws = jax.tree.map(lambda value: jnp.zeros((MAX_RUN_SWEEPS, *value.shape)), shapes)
    blank = jnp.zeros(lanes.frames.first.shape, jnp.int8)
    return lax.fori_loop(0, count, advance_state, (state, draws, Labels(blank, blank, blank.astype(bool))))
