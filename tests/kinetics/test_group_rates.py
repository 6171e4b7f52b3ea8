"""Proofs of the updates from transition counts."""

import arviz_stats.base
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import norm

from smtrace.inference.keys import fold_in
from smtrace.kinetics.design import build_design
from smtrace.kinetics.group_rates import SPREAD_SD, GroupRates, build_inputs, build_values, compute_transition
from smtrace.laws import Constant, Exponential, Proportional
from smtrace.runtime import QUICK_COMPILE, double_precision

TWO_STATES = np.array([(0, 1), (1, 0)])
THREE_STATES = np.argwhere(~np.eye(3, dtype=bool))
COVARIATES = {"x": np.array([1.0, 2.0, 5.0])}
CASES = {
    "laws and detailed balance": (
        THREE_STATES,
        {
            "laws": {(0, 1): Proportional("x"), (1, 0): Constant(), (1, 2): Exponential("x")},
            "detailed_balance": True,
        },
        False,
    ),
    "molecules and populations": (
        TWO_STATES,
        {"laws": {(0, 1): Proportional("x")}, "population_count": 2},
        True,
    ),
}
CHAIN_COUNT, SWEEP_COUNT, STEP_COUNT = 1500, 12, 12


def draw_prior(rng, inputs, state_count, has_variation):
    group_count, pair_count = len(inputs.condition), len(inputs.source)
    fraction = rng.dirichlet(np.ones(inputs.offset.shape[1] - 2))
    values = build_values(
        rng.normal(size=inputs.matrix.shape[-1]),
        has_variation * np.abs(rng.normal(0, SPREAD_SD, pair_count)),
        rng.normal(size=(group_count, pair_count)),
        rng.choice(len(fraction), group_count, p=fraction),
        inputs,
        state_count,
    )
    return values | {
        "log_fraction": np.log(fraction),
        "log_initial": np.log(rng.dirichlet(np.ones(state_count), 3)),
    }


def simulate_counts(rng, log_rows):
    """Return the counts of one simulated path for each (chain, group)."""
    counts, cumulative = np.zeros(log_rows.shape), np.exp(log_rows).cumsum(axis=-1)
    chain, group = np.indices(log_rows.shape[:2])
    state = np.full(chain.shape, log_rows.shape[-1])
    for _ in range(STEP_COUNT):
        target = (cumulative[chain, group, state, :-1] < rng.random((*chain.shape, 1))).sum(axis=-1)
        counts[chain, group, state, target] += 1
        state = target
    return counts


@pytest.mark.parametrize("case", CASES)
def test_geweke(case):
    """Alternating fresh counts with updates must preserve the prior. The chains are independent."""
    pairs, options, has_variation = CASES[case]
    rng, model = np.random.default_rng(0), GroupRates(has_variation)
    design = build_design(pairs, np.full(len(pairs), -1.5), 3, covariates=COVARIATES, **options)
    design = design._replace(matrix=design.matrix / 3)  # rates that 12 steps inform
    inputs = build_inputs(design, np.arange(3).repeat(1 + has_variation), np.array([1.0, 0.5, 1.0]))
    initial = [draw_prior(rng, inputs, pairs.max() + 1, has_variation) for _ in range(CHAIN_COUNT)]
    values = initial = jax.tree.map(lambda *leaves: np.stack(leaves), *initial)
    with double_precision():
        compute_rows = jax.jit(jax.vmap(lambda values: model.compute_log_transition(values, inputs)))
        update = jax.jit(
            lambda *batch: jax.lax.map(lambda item: model.update_values(*item, inputs), batch),
            compiler_options=QUICK_COMPILE,
        )
        for sweep in range(SWEEP_COUNT):
            counts = simulate_counts(rng, np.asarray(compute_rows(values)))
            values = update(fold_in(np.uint64(sweep), jnp.arange(CHAIN_COUNT)), values, counts)
        log_likelihood = (counts * np.asarray(compute_rows(values))).sum(axis=(1, 2, 3))
        log_rows = np.asarray(compute_rows(values))
        values = jax.tree.map(np.asarray, values)
    normals = [values["coefficients"]]
    statistics = [np.exp(values["log_initial"][..., 0]) - 1 / (pairs.max() + 1)]
    if has_variation:
        normals += [
            values["deviation"].reshape(CHAIN_COUNT, -1),
            norm.ppf(2 * norm.cdf(values["spread"] / SPREAD_SD) - 1),
        ]
        fraction, is_member = np.exp(values["log_fraction"][:, 1:]), values["population"] == 1
        statistics += [fraction - 0.5, is_member - fraction, is_member * fraction - 1 / 3]
    normals = np.hstack(normals)
    # The updated values must explain the counts as well as they explain counts simulated from themselves.
    replicate = (simulate_counts(rng, log_rows) * log_rows).sum(axis=(1, 2, 3))
    statistics = np.column_stack([*statistics, normals, normals**2 - 1, log_likelihood - replicate])
    scores = statistics.mean(axis=0) / statistics.std(axis=0) * CHAIN_COUNT**0.5
    assert np.abs(scores).max() < norm.isf(0.001 / len(scores))
    assert np.corrcoef(initial["coefficients"][:, 0], values["coefficients"][:, 0])[0, 1] < 0.7


def test_the_transition_matrix_is_the_exponential_of_the_rates():
    rates = np.exp(np.random.default_rng(0).uniform(-14, 0, (50, 6)))
    inputs = build_inputs(build_design(THREE_STATES, np.zeros(6), 1), np.zeros(50, int), np.ones(1))
    generator = np.zeros((50, 3, 3))
    generator[:, *THREE_STATES.T] = rates
    with double_precision():
        actual = np.asarray(compute_transition(jnp.log(rates), inputs, 3)).transpose(2, 0, 1)
    np.testing.assert_allclose(
        actual, expm(generator - generator.sum(axis=-1, keepdims=True) * np.eye(3)), rtol=1e-3
    )


def test_draws_match_quadrature_and_are_nearly_independent():
    counts = np.array([[[9000.0, 1000], [990, 1500], [1, 0]]])
    inputs = build_inputs(build_design(TWO_STATES, np.array([-2.0, -1.0]), 1), np.zeros(1, int), np.ones(1))
    values = build_values(np.zeros(2), np.zeros(2), np.zeros((1, 2)), np.zeros(1), inputs, 2)

    def advance_chain(values, key):
        values = GroupRates(False).update_values(key, values, counts, inputs)
        return values, values["coefficients"]

    with double_precision():
        draws = np.asarray(jax.lax.scan(advance_chain, values, fold_in(np.uint64(1), jnp.arange(4100)))[1])[
            100:
        ]
    grid = np.stack(np.meshgrid(*[np.linspace(-0.3, 0.3, 400)] * 2)).reshape(2, -1)
    rates = np.exp(3 * grid + [[-2], [-1]])
    leaving = rates / rates.sum(axis=0) * -np.expm1(-rates.sum(axis=0))
    log_density = (
        [1000, 990] @ np.log(leaving) + [9000, 1500] @ np.log1p(-leaving) - (grid**2).sum(axis=0) / 2
    )
    weight = np.exp(log_density - log_density.max())
    mean, sd = np.average(grid, 1, weight), np.sqrt(np.diag(np.cov(grid, aweights=weight)))
    ess = arviz_stats.base.array_stats.ess(draws.T[:, None])
    assert ess.min() > 1500
    assert (np.abs(draws.mean(axis=0) - mean) < 4 * sd / np.sqrt(ess)).all()
    assert (np.abs(draws.std(axis=0) / sd - 1) < 4 / np.sqrt(ess)).all()


def test_detailed_balance_holds_for_any_coefficients():
    design = build_design(THREE_STATES, np.arange(6.0), 3, detailed_balance=True)
    log_rate = np.zeros((3, 3, 3))
    log_rate[*THREE_STATES.T] = design.offset + design.matrix @ np.random.default_rng(0).normal(size=15)
    np.testing.assert_allclose(
        log_rate[[0, 1, 2], [1, 2, 0]].sum(axis=0), log_rate[[1, 2, 0], [0, 1, 2]].sum(axis=0)
    )


def test_laws_that_drive_a_cycle_contradict_detailed_balance():
    laws = {tuple(pair): Constant() for pair in THREE_STATES.tolist()} | {(0, 1): Proportional("x")}
    with pytest.raises(ValueError, match="contradict detailed_balance"):
        build_design(THREE_STATES, np.zeros(6), 3, laws=laws, covariates=COVARIATES, detailed_balance=True)
