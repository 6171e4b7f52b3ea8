"""Random draws that the conditionals share, written to compile and run quickly."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from smtrace.inference.keys import draw_normal, draw_uniform, fold_in, split_key
from smtrace.models.frames import Array

GRID_POINTS = 24


def choose_index(weights: Array, uniform: Array) -> Array:
    """Return an index into the first axis of `weights`, by inverting their running sum."""
    running = [weights[0]]
    for weight in weights[1:]:
        running.append(running[-1] + weight)
    threshold = uniform * running.pop()
    return sum(
        ((total < threshold).astype(jnp.int32) for total in running), jnp.zeros(threshold.shape, jnp.int32)
    )


def draw_log_gamma(key: Array, shape: Array) -> Array:
    """Draw log Gamma(shape, rate 1), exact for tiny shapes (Marsaglia and Tsang 2000), all in one loop."""
    centre, (loop_key, shrink_key) = shape + 2 / 3, split_key(key)

    def attempt_draw(loop: tuple) -> tuple:
        count, value = loop
        normal_key, accept_key = split_key(fold_in(loop_key, count))
        normal = draw_normal(normal_key, shape.shape)
        cube = (1 + normal / jnp.sqrt(9 * centre)) ** 3
        log_cube = jnp.log(cube)  # NaN, so rejected, below 0
        log_probability = normal**2 / 2 + centre * (log_cube + 1 - cube)
        accepted = draw_uniform(accept_key, shape.shape) < jnp.exp(log_probability)
        return count + 1, jnp.where(jnp.isnan(value) & accepted, log_cube, value)

    def is_unfinished(loop: tuple) -> Array:
        return (jnp.isnan(loop[1]) & jnp.isfinite(shape)).any()

    log_cube = lax.while_loop(is_unfinished, attempt_draw, (0, jnp.full(shape.shape, jnp.nan)))[1]
    return jnp.log(centre) + log_cube + jnp.log(draw_uniform(shrink_key, shape.shape)) / shape


def draw_gamma(key: Array, shape: Array, rate: Array) -> Array:
    """Draw Gamma(shape, rate)."""
    shape, rate = jnp.broadcast_arrays(shape, rate)
    return jnp.exp(draw_log_gamma(key, shape)) / rate


def draw_log_dirichlet(key: Array, concentration: Array) -> Array:
    """Draw the logarithm of a Dirichlet vector along the last axis."""
    return jax.nn.log_softmax(draw_log_gamma(key, concentration))


def draw_on_grid(
    key: Array,
    value: Array,
    log_density: Callable[[Array], Array],
    spacing: Array,
    point_count: int = GRID_POINTS,
) -> Array:
    """Update each entry of `value` by an exact Gibbs draw among evenly spaced candidates.

    The current value sits at a uniformly random place in the grid, so every candidate would have
    proposed the same grid and the density is left invariant. `spacing` must not depend on `value`.
    """
    position, stretch, pick = draw_uniform(key, (3, *jnp.shape(value)))
    steps = jnp.arange(point_count).reshape(-1, *[1] * jnp.ndim(value)) - jnp.floor(position * point_count)
    candidates = value + steps * spacing * (0.5 + stretch)
    running = jnp.cumsum(jax.nn.softmax(jax.vmap(log_density)(candidates), axis=0), axis=0)
    chosen = (running < pick * running[-1]).sum(axis=0, keepdims=True)
    return jnp.take_along_axis(candidates, chosen, axis=0)[0]


def draw_positive(
    key: Array,
    value: Array,
    log_density: Callable[[Array], Array],
    spacing: Array,
    point_count: int = GRID_POINTS,
) -> Array:
    """Like `draw_on_grid`, for logarithms. `log_density` takes the value, and includes the Jacobian."""
    return jnp.exp(
        draw_on_grid(key, jnp.log(value), lambda log: log_density(jnp.exp(log)), spacing, point_count)
    )
