"""Metropolis steps with the path summed out, along the directions in which sweeps move slowly.

Where levels overlap or states are hidden, a path constrains the parameters far more than the data do, so
a sweep moves them by a fraction of their posterior spread. Earlier draws show in which directions. Where
chains sit in different modes, such as drift that differs by a level, the first direction joins those.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from smtrace.compilation import cache_compilation
from smtrace.inference.keys import draw_normal, draw_uniform, fold_in, split_key
from smtrace.inference.lanes import Lanes
from smtrace.inference.problem import Problem
from smtrace.inference.random_variates import choose_index
from smtrace.inference.statistics import sum_by_trace
from smtrace.inference.sweep import Groups, KineticsModel, draw_path
from smtrace.models.context import build_structure
from smtrace.models.frames import Array
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.settings import Model
from smtrace.models.sites import SITES, STICKY_ROW_SITES, get_site_names
from smtrace.runtime import QUICK_COMPILE, double_precision

DIRECTION_COUNT = 6
MAX_JOINT_VALUES = 100  # of per-trace sites; more would need too many draws to estimate a direction
MAX_SEPARATE_VALUES = 2000  # of all traces, since every draw stores them
STEP_COUNT, SWEEP_COUNT = 6, 4  # Metropolis steps, then sweeps, in turn
STEP_MEAN, STEP_SD = 2.2, 0.7  # of a step's length, in posterior standard deviations
MAX_SLOWNESS = 50  # variance over that of one sweep's change, so that no direction takes every step
MIN_LOG_PROBABILITY = -15  # an unused transition's falls far below this, and is nothing like Normal
RIDGE = 1e-4  # on covariances of standardised values, which the probabilities of a row make singular


class Directions(NamedTuple):
    """Displacements by one posterior standard deviation. Separate ones have a leading axis of traces."""

    vectors: np.ndarray  # (direction, value), ordered as by `pack_sites`
    weights: np.ndarray  # (direction,) relative probabilities


class MovedSites(NamedTuple):
    """The names of the sites that steps move."""

    joint: tuple[str, ...]
    separate: tuple[str, ...]  # every trace accepts or rejects its own step


def list_moved_sites(problem: Problem, model: Model) -> MovedSites:
    """Return all sites but the rows' prior. Per-trace ones move with the rest only if they are few."""
    held = {*STICKY_ROW_SITES, "jump_rate"} - ({"log_transition"} if problem.kinetics is None else set())
    names, sizes = [name for name in get_site_names(model) if name not in held], problem.get_sizes(model)
    per_trace = tuple(name for name in names if "trace" in SITES[name].dims)
    value_count = sum(math.prod(SITES[name].get_shape(sizes)) for name in per_trace)
    if value_count <= MAX_JOINT_VALUES:
        return MovedSites(tuple(names), ())
    is_separable = value_count <= min(MAX_SEPARATE_VALUES, MAX_JOINT_VALUES * sizes.trace)
    return MovedSites(tuple(name for name in names if name not in per_trace), per_trace * is_separable)


def pack_sites(drawn: Parameters, names: tuple[str, ...], leading_shape: tuple[int, ...]) -> np.ndarray:
    """Return these sites of several draws, joined along a last axis. NaN marks a value to hold."""
    parts = [np.zeros((*leading_shape, 0))]
    for name in names:
        values = getattr(drawn, name).reshape(*leading_shape, -1)
        parts.append(np.where(SITES[name].is_log_simplex & (values < MIN_LOG_PROBABILITY), np.nan, values))
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def estimate_directions(batches: list[np.ndarray]) -> Directions:
    """Return the directions in (draw, value) batches that one sweep changes least for their spread."""
    draws = np.concatenate(batches, dtype=float)
    is_used = np.ptp(draws, axis=0) > 0  # False with NaN
    sd = draws[:, is_used].std(axis=0)
    scaled = (draws - draws.mean(axis=0))[:, is_used] / sd
    follows_sweep = np.concatenate([np.arange(len(batch)) % SWEEP_COUNT > 0 for batch in batches])
    increments = np.diff(scaled, axis=0)[follows_sweep[1:]]
    covariance, change = (
        part.T @ part / len(part) + RIDGE * np.eye(len(sd)) for part in (scaled, increments)
    )
    slowness, duals = scipy.linalg.eigh(covariance, change)
    slowest = np.argsort(-slowness)[:DIRECTION_COUNT]
    directions = Directions(np.zeros((DIRECTION_COUNT, len(is_used))), np.zeros(DIRECTION_COUNT))
    directions.vectors[: len(slowest), is_used] = (change @ duals * slowness**0.5)[:, slowest].T * sd
    directions.weights[: len(slowest)] = np.minimum(slowness[slowest], MAX_SLOWNESS)
    return directions


def estimate_trace_directions(batches: list[np.ndarray]) -> Directions | None:
    """Like `estimate_directions`, for each trace of (draw, trace, value) batches, if they hold any value."""
    if not batches[0].size:
        return None
    by_trace = [
        estimate_directions([batch[:, trace] for batch in batches]) for trace in range(batches[0].shape[1])
    ]
    return Directions(*map(np.stack, zip(*by_trace, strict=True)))


def _draw_displacement(key: Array, directions: Directions) -> Array:
    (uniform_key, normal_key), shape = split_key(key), directions.weights.shape[:-1]
    choice, sign = draw_uniform(uniform_key, (2, *shape))
    length = jnp.sign(sign - 0.5) * (STEP_MEAN + STEP_SD * draw_normal(normal_key, shape))
    is_chosen = choose_index(directions.weights.T, choice)[..., None] == jnp.arange(DIRECTION_COUNT)
    return length[..., None] * (is_chosen[..., None] * directions.vectors).sum(axis=-2)


def _add_displacement(parameters: Parameters, names: tuple[str, ...], displacement: Array) -> Parameters:
    values, start = {}, 0
    for name in names:
        value = getattr(parameters, name)
        size = math.prod(value.shape[displacement.ndim - 1 :])
        value = value + displacement[..., start : (start := start + size)].reshape(value.shape)
        values[name] = jax.nn.log_softmax(value) if SITES[name].is_log_simplex else value
    return parameters._replace(**values)


def _select_values(
    condition: Array, first: Parameters, second: Parameters, names: tuple[str, ...]
) -> Parameters:
    """Return `first`, with these sites from `second` where `condition`, a scalar or (trace,), is False."""
    return first._replace(
        **{n: jnp.where(condition, getattr(first, n).T, getattr(second, n).T).T for n in names}
    )


def _compute_log_priors(
    parameters: Parameters, names: tuple[str, ...], context: Context, structure: Structure
) -> Array:
    """Return (trace,) terms of the log prior. The shared sites count towards the first trace."""
    import numpyro.distributions as dist

    context = context._replace(switches=context.switches._replace(poisson=structure.poisson))  # not traced
    total, values = jnp.zeros(len(context.traces)), parameters._asdict()
    for name in names:
        prior = SITES[name].prior(dist, values, context)
        terms = jnp.where(prior.support(values[name]), prior.log_prob(values[name]), -jnp.inf)
        is_per_trace = "trace" in SITES[name].dims
        total = (
            total + terms.reshape(len(total), -1).sum(axis=1)
            if is_per_trace
            else total.at[0].add(terms.sum())
        )
    return total


def take_steps(
    key: Array,
    parameters: Parameters,
    directions: tuple[Directions, Directions | None],
    lanes: Lanes,
    context: Context,
    structure: Structure,
    site_names: tuple[str, ...],
    moved: MovedSites,
    kinetics: KineticsModel | None = None,
    kinetics_inputs: Any = None,
) -> Parameters:
    """Return the parameters, which have no padding, after `STEP_COUNT` random-walk steps.

    Joint and separate steps take turns. `kinetics_inputs` holds the values and inputs of `kinetics`, and each
    trace's group.
    """
    (joint, separate), trace_count, groups = directions, len(context.traces), None
    if kinetics:
        groups = Groups(kinetics.compute_log_transition(*kinetics_inputs[:2]), kinetics_inputs[2])

    def take_step(index: Array, loop: tuple[Parameters, Array]) -> tuple[Parameters, Array]:
        (current, log_densities), keys = loop, split_key(fold_in(key, index), 3)
        is_separate = (index % 2 == 1) & bool(separate)
        is_joint = (index > 0) & ~is_separate  # step 0 only scores the start
        proposed = _add_displacement(current, moved.joint, is_joint * _draw_displacement(keys[0], joint))
        if separate:
            proposed = _add_displacement(
                proposed, moved.separate, is_separate * _draw_displacement(keys[1], separate)
            )
        log_priors = _compute_log_priors(proposed, site_names, context, structure)
        # A value outside its support would give NaN, which the filter carries into other traces.
        proposed = _select_values(log_priors > -jnp.inf, proposed, current, moved.separate)
        by_frame = draw_path(key, proposed, lanes, context, structure, groups)[1]  # the path is not compiled
        scores = sum_by_trace(by_frame, lanes, trace_count) + log_priors
        gains, thresholds = scores - log_densities, jnp.log(draw_uniform(keys[2], (trace_count,)))
        is_accepted = jnp.where(is_separate, thresholds < gains, thresholds[0] < gains.sum())
        proposed = _select_values(is_accepted[0], proposed, current, moved.joint)
        proposed = _select_values(is_accepted, proposed, current, moved.separate)
        return proposed, jnp.where(is_accepted, scores, log_densities)

    return lax.fori_loop(0, STEP_COUNT + 1, take_step, (parameters, jnp.full(trace_count, -jnp.inf)))[0]


_take_compiled_steps = cache_compilation(
    take_steps,
    static_argnames=("structure", "site_names", "moved", "kinetics"),
    compiler_options=QUICK_COMPILE,
)


def move_parameters(
    key: int,
    state: tuple[Parameters, Any],
    directions: tuple[Directions, Directions | None],
    problem: Problem,
    model: Model,
) -> Parameters:
    """Apply `take_steps` on the problem's device, given parameters and kinetics."""
    inputs = problem.lanes, problem.get_context(model), build_structure(model)
    names, options = (tuple(get_site_names(model)), list_moved_sites(problem, model)), {}
    if groups := problem.kinetics:
        options = {
            "kinetics": groups.model,
            "kinetics_inputs": (state[1], groups.inputs, groups.trace_group.astype(np.int32)),
        }
    with double_precision(), jax.default_device(problem.device):
        return jax.device_get(
            _take_compiled_steps(np.uint64(key), state[0], directions, *inputs, *names, **options)
        )
