"""One step of Hamiltonian Monte Carlo, for a density that is already close to standard Normal."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from smtrace.inference.keys import draw_normal, draw_uniform, split_key


def draw_displacement(
    key: jax.Array, log_density: Callable[[jax.Array], jax.Array], shape: tuple[int, ...], step_count: int
) -> jax.Array:
    """Return a move from zero that leaves `log_density` invariant, or zeros where it is rejected.

    `log_density` maps `shape` to `shape[:-1]`; the leading axes are independent problems. A trajectory spans
    about a quarter period, which gives an independent draw from a Normal density.
    """
    momentum_key, uniform_key = split_key(key)
    jitter, uniform = draw_uniform(uniform_key, (2, *shape[:-1]))
    step = (jnp.pi / 2 / step_count * (0.4 + jitter))[..., None]

    def take_step(carry: tuple, weight: jax.Array) -> tuple[tuple, jax.Array]:
        position, momentum, _ = carry
        value, pullback = jax.vjp(log_density, position)
        momentum += weight * step * pullback(jnp.ones_like(value))[0]
        return (position + step * momentum, momentum, position), value

    origin, initial_momentum = jnp.zeros(shape), draw_normal(momentum_key, shape)
    weights = jnp.array([0.5, *[1.0] * (step_count - 1), 0.5])
    (_, momentum, position), values = lax.scan(take_step, (origin, initial_momentum, origin), weights)
    log_ratio = values[-1] - values[0] + (initial_momentum**2 - momentum**2).sum(axis=-1) / 2
    return jnp.where((jnp.log(uniform) < log_ratio)[..., None], position, 0)  # NaN is rejected
