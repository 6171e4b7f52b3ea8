"""Conditionals of the transition prior (equations 4-5), given counts of transitions.

The rows are summed out until last. That leaves a product of rising factorials, which splits into
"tables": the transitions that drew their target from beta, not from the row's past or from kappa.
"""

import jax.numpy as jnp
from jax import lax

from smtrace.inference.keys import draw_uniform, fold_in, split_key
from smtrace.inference.random_variates import draw_log_dirichlet, draw_positive
from smtrace.models.arrays import compute_log_gamma
from smtrace.models.frames import Array
from smtrace.models.kinetics import MIN_CONCENTRATION, compute_row_concentration, compute_stick_weights
from smtrace.models.parameters import Context, Parameters, Structure

LOG_SPACING, POINT_COUNT = 0.4, 8  # of the grids, on which small data spend much of a sweep


def sum_log_rising(base: Array, count: Array) -> Array:
    """Return the summed logarithms of base * (base + 1) * ... * (base + count - 1)."""
    base = jnp.maximum(base, MIN_CONCENTRATION)
    return (compute_log_gamma(base + count) - compute_log_gamma(base)).sum()


def draw_kappa(key: Array, kappa: Array, base: Array, counts: Array, prior: Array) -> Array:
    """Draw the stickiness given `base`, the rows' concentrations without it."""

    def compute_log_density(kappa: Array) -> Array:
        staying = sum_log_rising(jnp.diag(base) + kappa, jnp.diag(counts))
        leaving = sum_log_rising(base[:-1].sum(axis=1) + kappa, counts[:-1].sum(axis=1))
        return staying - leaving - 0.5 * ((jnp.log(kappa) - prior[0]) / prior[1]) ** 2

    return draw_positive(key, kappa, compute_log_density, LOG_SPACING, POINT_COUNT)


def draw_tables(key: Array, base: Array, kappa: Array, counts: Array) -> Array:
    """Draw the tables: transition i of a pair opens one with probability base / (base + kappa + i).

    That probability only falls, so we skip ahead geometrically and thin, in about log(count) steps.
    """
    total = base + kappa * jnp.eye(*base.shape)

    def skip_ahead(loop: tuple) -> tuple:
        count, seated, tables = loop
        wait, accept = draw_uniform(fold_in(key, count), (2, *base.shape))
        candidate = seated + jnp.floor(jnp.log(wait) / jnp.log1p(-base / (total + seated)))
        opened = (candidate < counts) & (accept * (total + candidate) < total + seated)
        return count + 1, jnp.minimum(candidate + 1, counts), tables + opened

    zeros = jnp.zeros(base.shape)
    return lax.while_loop(lambda loop: (loop[1] < counts).any(), skip_ahead, (0, zeros, zeros))[2]


def draw_alpha(
    key: Array, alpha: Array, reach: Array, kappa: Array, tables: Array, counts: Array, prior: Array
) -> Array:
    """Draw the rows' concentration. `reach` is the share of beta that each row may move to."""
    sticky = jnp.append(jnp.full(len(reach) - 1, kappa), 0)

    def compute_log_density(alpha: Array) -> Array:
        rows = sum_log_rising(alpha * reach + sticky, counts.sum(axis=1))
        return (prior[0] + tables.sum()) * jnp.log(alpha) - prior[1] * alpha - rows

    return draw_positive(key, alpha, compute_log_density, LOG_SPACING, POINT_COUNT)


def count_stick_tables(tables: Array, in_use: Array) -> Array:
    """Return, for each stick, the tables that it took and those that it passed on."""
    taken = tables.sum(axis=0)
    return jnp.stack([taken, taken.sum() - jnp.cumsum(taken)], axis=1)[:-1] * in_use[1:, None]


def draw_gamma_concentration(key: Array, gamma: Array, stick_tables: Array, prior: Array) -> Array:
    """Draw the sticks' concentration, with the sticks summed out."""
    taken, passed = stick_tables.T

    def compute_log_density(gamma: Array) -> Array:
        return (
            (prior[0] + len(taken)) * jnp.log(gamma)
            - prior[1] * gamma
            - sum_log_rising(gamma + passed, taken + 1)
        )

    return draw_positive(key, gamma, compute_log_density, LOG_SPACING, POINT_COUNT)


def draw_sticks(key: Array, gamma: Array, stick_tables: Array) -> Array:
    """Draw the sticks of equation 4, each a Beta."""
    return draw_log_dirichlet(key, stick_tables + jnp.array([1.0, gamma]))


def draw_rows(key: Array, concentration: Array, counts: Array) -> Array:
    """Draw the rows of equation 5, each a Dirichlet."""
    return draw_log_dirichlet(key, concentration + counts)


def update_transitions(
    key: Array, parameters: Parameters, counts: Array, context: Context, structure: Structure
) -> Parameters:
    """Draw stickiness, concentrations, sticks and rows."""
    keys = split_key(key, 6)
    hyper, allowed = context.hyper, context.switches.allowed
    alpha, gamma, kappa, log_stick = (
        parameters.alpha,
        parameters.gamma,
        parameters.kappa,
        parameters.log_stick,
    )
    learn_alpha, learn_gamma, learn_kappa = jnp.isnan(hyper.fixed)

    beta = compute_stick_weights(log_stick, context.switches)
    base = compute_row_concentration(alpha, 0.0, beta, allowed)
    if not structure.paper:
        kappa = jnp.where(learn_kappa, draw_kappa(keys[0], kappa, base, counts, hyper.kappa), kappa)
    tables = draw_tables(keys[1], base, kappa, counts)
    alpha = jnp.where(
        learn_alpha, draw_alpha(keys[2], alpha, allowed @ beta, kappa, tables, counts, hyper.alpha), alpha
    )
    stick_tables = count_stick_tables(tables, allowed[-1])  # a finite HMM ignores what follows from these
    gamma = jnp.where(learn_gamma, draw_gamma_concentration(keys[3], gamma, stick_tables, hyper.gamma), gamma)
    log_stick = draw_sticks(keys[4], gamma, stick_tables)
    rows = draw_rows(
        keys[5],
        compute_row_concentration(alpha, kappa, compute_stick_weights(log_stick, context.switches), allowed),
        counts,
    )
    return parameters._replace(
        alpha=alpha, gamma=gamma, kappa=kappa, log_stick=log_stick, log_transition=rows
    )
