"""Rates of groups of traces, and their updates given transition counts.

    log rate[group, pair] = table[pair, condition] + table[pair, population]
                            + spread[pair] * deviation[group, pair]

`table` is linear in standard Normal coefficients (see `Design`), `deviation` is standard Normal and `spread`
is half-Normal. A substep's transition matrix is the exponential of the rate matrix. A group is a condition,
or a single molecule if rates vary between molecules.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from smtrace.inference.keys import draw_normal, draw_uniform, split_key
from smtrace.inference.random_variates import choose_index, draw_log_dirichlet, draw_positive
from smtrace.kinetics.design import Design
from smtrace.kinetics.hamiltonian import draw_displacement

SPREAD_SD = 0.7  # scale of the half-Normal prior of `spread`
TAYLOR_ORDER, SQUARING_COUNT = 4, 4  # relative error below 1e-3 up to two exits per substep
MIN_PROBABILITY = 1e-200  # of a transition that the scheme excludes, so that its logarithm is finite
MAX_LOG_EXITS = 5.0  # per substep; faster rates are indistinguishable, and would overflow
PRIOR_JUMP_COUNT = 0.5  # scales the moves of a rate that has no jump; it does not enter the density

type Values = dict[str, jax.Array]


class RateInputs(NamedTuple):
    source: jax.Array  # (pair,)
    target: jax.Array  # (pair,)
    matrix: jax.Array  # (pair, column, coefficient)
    offset: jax.Array  # (pair, column)
    condition: jax.Array  # (group, condition) indicators
    log_substep: jax.Array  # (group,) logarithm of the duration of a substep


def build_inputs(design: Design, condition: np.ndarray, substep: np.ndarray) -> RateInputs:
    """`condition` is each group's index, and `substep` each condition's duration of a substep."""
    indicators = np.eye(len(substep))[condition]
    source, target = design.pairs.T
    return RateInputs(source, target, design.matrix, design.offset, indicators, np.log(substep)[condition])


def build_values(
    coefficients: np.ndarray,
    spread: np.ndarray,
    deviation: np.ndarray,
    population: np.ndarray,
    inputs: RateInputs,
    state_count: int,
) -> dict[str, np.ndarray]:
    """Return initial values. The last three entries are sums that `update` writes and never reads."""
    pair_count, column_count = inputs.offset.shape
    condition_count = inputs.condition.shape[1]
    population_count = column_count - condition_count + 1
    return {
        "coefficients": coefficients,
        "spread": spread,
        "deviation": deviation,
        "population": population.astype(np.int32),
        "log_fraction": np.full(population_count, -np.log(population_count)),
        "log_initial": np.full((condition_count, state_count), -np.log(state_count)),
        "substeps": np.zeros((condition_count, state_count)),
        "jumps": np.zeros((condition_count, pair_count)),
        "expected_jumps": np.zeros((condition_count, pair_count)),
    }


def compute_transition(log_rate: jax.Array, inputs: RateInputs, state_count: int) -> jax.Array:
    """Return the (source, target, group) matrices of one substep, from (group, pair) log rates.

    The matrix is shifted to have no negative entry, so that small probabilities lose no accuracy.
    """

    def multiply_matrices(left: jax.Array, right: jax.Array) -> jax.Array:
        return (left[:, :, None] * right).sum(axis=1)

    exits = jnp.exp(jnp.minimum(log_rate.T + inputs.log_substep, MAX_LOG_EXITS)) / 2**SQUARING_COUNT
    identity = jnp.eye(state_count)[..., None]
    jumps = jnp.zeros((state_count, state_count, len(log_rate))).at[inputs.source, inputs.target].set(exits)
    totals = jumps.sum(axis=1, keepdims=True)
    shifted = jumps + identity * (totals.max(axis=0) - totals)
    matrix = identity + shifted / TAYLOR_ORDER
    for order in range(TAYLOR_ORDER - 1, 0, -1):
        matrix = identity + multiply_matrices(shifted, matrix) / order
    matrix /= matrix.sum(axis=1, keepdims=True)
    return (
        jax.lax.fori_loop(0, SQUARING_COUNT, lambda _, power: multiply_matrices(power, power), matrix)
        + MIN_PROBABILITY
    )


@dataclass(frozen=True)
class GroupRates:
    """The kinetics model of a sweep. Without `has_variation` there is one population and no spread."""

    has_variation: bool

    def compute_log_transition(self, values: Values, inputs: RateInputs) -> jax.Array:
        """Return (group, state + 1, state) log rows per substep; the last row is the initial distribution."""
        log_initial = inputs.condition @ values["log_initial"]
        transition = compute_transition(compute_log_rate(values, inputs), inputs, log_initial.shape[1])
        return jnp.concatenate([jnp.log(transition).transpose(2, 0, 1), log_initial[:, None]], axis=1)

    def update_values(self, key: jax.Array, values: Values, counts: jax.Array, inputs: RateInputs) -> Values:
        """Draw every value given (group, state + 1, state) counts per substep.

        The hierarchy is updated both with `deviation` fixed and with the molecules' log rates fixed. The
        first mixes well when molecules have few jumps, and the second when they have many.
        """
        keys, likelihood = split_key(key, 5), _Likelihood(counts[:, :-1], inputs)
        if self.has_variation:
            values = _update_deviation(keys[0], values, likelihood)
            if len(values["log_fraction"]) > 1:
                values = _update_population(keys[1], values, likelihood)
            values = _update_given_log_rates(keys[2], values, inputs)
        values = _update_given_deviation(keys[3], values, likelihood, self.has_variation)
        transition = compute_transition(compute_log_rate(values, inputs), inputs, counts.shape[-1])
        return values | {
            "log_initial": draw_log_dirichlet(keys[4], 1 + inputs.condition.T @ counts[:, -1]),
            "substeps": inputs.condition.T @ counts[:, :-1].sum(axis=-1),
            "jumps": inputs.condition.T @ likelihood.jumps,
            "expected_jumps": inputs.condition.T
            @ (likelihood.substeps * transition[inputs.source, inputs.target].T),
        }


class _Likelihood:
    def __init__(self, counts: jax.Array, inputs: RateInputs) -> None:
        self.counts, self.inputs = counts.transpose(1, 2, 0), inputs
        self.jumps = counts[:, inputs.source, inputs.target]  # (group, pair)
        self.substeps = counts.sum(axis=-1)[:, inputs.source]

    def compute_log_likelihood(self, log_rate: jax.Array) -> jax.Array:
        """Return each group's log-likelihood."""
        return (self.counts * jnp.log(compute_transition(log_rate, self.inputs, len(self.counts)))).sum(
            axis=(0, 1)
        )


def _build_features(values: Values, inputs: RateInputs) -> jax.Array:
    """Return the (group, column) indicators of condition and population."""
    population = values["population"][:, None] == jnp.arange(1, len(values["log_fraction"]))
    return jnp.concatenate([inputs.condition, population], axis=1)


def _compute_mean(values: Values, inputs: RateInputs) -> jax.Array:
    return _build_features(values, inputs) @ (inputs.offset + inputs.matrix @ values["coefficients"]).T


def compute_log_rate(values: Values, inputs: RateInputs) -> jax.Array:
    """Return the (group, pair) log rates per unit of time."""
    return _compute_mean(values, inputs) + values["spread"] * values["deviation"]


def _compute_precision(features: jax.Array, weight: jax.Array, inputs: RateInputs) -> jax.Array:
    """Return the coefficients' precision, if each (group, pair) log rate is observed with `weight`."""
    gram = jnp.einsum("gp,gc,gd->pcd", weight, features, features)
    return jnp.eye(inputs.matrix.shape[-1]) + jnp.einsum("pck,pcl->kl", inputs.matrix, gram @ inputs.matrix)


def _update_deviation(key: jax.Array, values: Values, likelihood: _Likelihood) -> Values:
    mean, spread = _compute_mean(values, likelihood.inputs), values["spread"]
    expected = likelihood.substeps * jnp.exp(jnp.minimum(mean + likelihood.inputs.log_substep[:, None], 0))
    scale = (1 + spread**2 * (0.8 * likelihood.jumps + 0.2 * expected + PRIOR_JUMP_COUNT)) ** -0.5

    def compute_log_density(displacement: jax.Array) -> jax.Array:
        deviation = values["deviation"] + scale * displacement
        return likelihood.compute_log_likelihood(mean + spread * deviation) - (deviation**2).sum(axis=1) / 2

    displacement = draw_displacement(key, compute_log_density, mean.shape, 3)
    return values | {"deviation": values["deviation"] + scale * displacement}


def _update_population(key: jax.Array, values: Values, likelihood: _Likelihood) -> Values:
    """Draw each molecule's population with its deviation fixed, then with its log rates fixed."""
    inputs, (uniform_key, fraction_key) = likelihood.inputs, split_key(key)
    uniforms, indices = (
        draw_uniform(uniform_key, (2, len(inputs.condition))),
        jnp.arange(len(values["log_fraction"])),
    )
    means = jax.vmap(
        lambda index: _compute_mean(values | {"population": jnp.full(uniforms.shape[1], index)}, inputs)
    )(indices)
    log_prior, groups = values["log_fraction"][:, None], jnp.arange(uniforms.shape[1])

    log_rates = means + values["spread"] * values["deviation"]
    population = choose_index(
        jax.nn.softmax(log_prior + jax.vmap(likelihood.compute_log_likelihood)(log_rates), axis=0),
        uniforms[0],
    )
    deviations = (log_rates[population, groups] - means) / values["spread"]
    population = choose_index(
        jax.nn.softmax(log_prior - (deviations**2).sum(axis=-1) / 2, axis=0), uniforms[1]
    )
    return values | {
        "population": population,
        "deviation": deviations[population, groups],
        "log_fraction": draw_log_dirichlet(fraction_key, 1.0 + (population == indices[:, None]).sum(axis=1)),
    }


def _update_given_log_rates(key: jax.Array, values: Values, inputs: RateInputs) -> Values:
    """Draw the coefficients, which are then Normal, and the spreads."""
    normal_key, spread_key = split_key(key)
    log_rate, features = compute_log_rate(values, inputs), _build_features(values, inputs)
    weight = jnp.broadcast_to(values["spread"] ** -2, log_rate.shape)
    # Solving for the change avoids cancellation when a spread is tiny.
    gradient = jnp.einsum("pck,gc,gp->k", inputs.matrix, features, values["deviation"] / values["spread"])
    factor = jnp.linalg.cholesky(_compute_precision(features, weight, inputs))
    whitened = solve_triangular(factor, gradient - values["coefficients"], lower=True)
    change = solve_triangular(factor, whitened + draw_normal(normal_key, whitened.shape), lower=True, trans=1)
    values = values | {"coefficients": values["coefficients"] + change}

    residual, group_count = log_rate - _compute_mean(values, inputs), len(log_rate)
    squares = (residual**2).sum(axis=0)

    def compute_log_density(spread: jax.Array) -> jax.Array:
        return (1 - group_count) * jnp.log(spread) - (squares / spread**2 + (spread / SPREAD_SD) ** 2) / 2

    spread = draw_positive(spread_key, values["spread"], compute_log_density, 0.4 / group_count**0.5)
    return values | {"spread": spread, "deviation": residual / spread}


def _update_given_deviation(
    key: jax.Array, values: Values, likelihood: _Likelihood, has_variation: bool
) -> Values:
    """Move the coefficients and spreads together. A spread is then a signed regression coefficient."""
    inputs, deviation, size = likelihood.inputs, values["deviation"], len(values["coefficients"])
    features = _build_features(values, inputs)
    weight = (
        likelihood.jumps + PRIOR_JUMP_COUNT * (inputs.condition @ (1 / inputs.condition.sum(axis=0)))[:, None]
    )
    position, precision = values["coefficients"], _compute_precision(features, weight, inputs)
    if has_variation:
        cross = SPREAD_SD * jnp.einsum("pck,gc,gp->kp", inputs.matrix, features, weight * deviation)
        corner = jnp.diag(1 + SPREAD_SD**2 * (weight * deviation**2).sum(axis=0))
        position = jnp.append(position, values["spread"] / SPREAD_SD)
        precision = jnp.block([[precision, cross], [cross.T, corner]])
    scale = solve_triangular(jnp.linalg.cholesky(precision), jnp.eye(len(position)), lower=True)

    def unpack_position(moved: jax.Array) -> Values:
        spread = SPREAD_SD * moved[size:] if has_variation else values["spread"]
        return values | {"coefficients": moved[:size], "spread": spread}

    def compute_log_density(displacement: jax.Array) -> jax.Array:
        moved = position + displacement @ scale
        return (
            likelihood.compute_log_likelihood(compute_log_rate(unpack_position(moved), inputs)).sum()
            - moved @ moved / 2
        )

    values = unpack_position(
        position + draw_displacement(key, compute_log_density, position.shape, 5) @ scale
    )
    sign = jnp.where(values["spread"] < 0, -1, 1)
    return values | {"spread": sign * values["spread"], "deviation": sign * deviation}
