"""Cholesky factors and triangular solves of stacks of matrices."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from smtrace import runtime
from smtrace.inference.keys import draw_normal
from smtrace.models.frames import Array


def _map_matrices(function: Callable[..., Array], *stacks: Array) -> Array:
    """Apply `function` matrix by matrix.

    On a CPU, JAX shares a stack among its worker threads and waits for them. With a chain running on
    every one of those threads, nobody is left to do the work, and the fit hangs.
    """
    if not runtime.is_on_cpu():
        return function(*stacks)
    flat = [stack.reshape(-1, *stack.shape[-2:]) for stack in stacks]
    return jax.lax.map(lambda matrices: function(*matrices), flat).reshape(stacks[-1].shape)


def compute_cholesky(precision: Array) -> Array:
    """Return the lower factors."""
    return _map_matrices(partial(jax.lax.linalg.cholesky, symmetrize_input=False), precision)


def solve_lower(root: Array, columns: Array) -> Array:
    """Solve `root @ x = columns`."""
    return _map_matrices(partial(solve_triangular, lower=True), root, columns)


def solve_upper(root: Array, vector: Array) -> Array:
    """Solve `root.T @ x = vector`."""
    return _map_matrices(partial(solve_triangular, lower=True, trans=1), root, vector[..., None])[..., 0]


def draw_gaussian(key: Array, precision: Array, linear_term: Array) -> Array:
    """Draw x from the log density `linear_term @ x - x @ precision @ x / 2`."""
    root = compute_cholesky(precision)
    return solve_upper(
        root, solve_lower(root, linear_term[..., None])[..., 0] + draw_normal(key, linear_term.shape)
    )


def transform_normals(normal: Array, precision: Array, linear_term: Array) -> tuple[Array, Array]:
    """Like `draw_gaussian`, for many small matrices along the leading axes, from standard Normals.

    Also return the log determinants. The elimination is unrolled, so it calls no LAPACK routine.
    """
    pivot, row = precision[0, 0], precision[0, 1:]
    rest, log_determinant = normal[1:], 0.0
    if len(rest):
        rest, log_determinant = transform_normals(
            rest,
            precision[1:, 1:] - row[:, None] * row / pivot,
            linear_term[1:] - row * linear_term[0] / pivot,
        )
    first = (linear_term[0] - (row * rest).sum(axis=0)) / pivot + normal[0] / jnp.sqrt(pivot)
    return jnp.concatenate([first[None], rest]), log_determinant + jnp.log(pivot)
