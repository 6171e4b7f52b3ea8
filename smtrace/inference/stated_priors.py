"""The parts of a sweep that honour priors stated for single levels and rates.

The conditionals of the levels use a conjugate approximation of each stated prior, and a Metropolis step
corrects for it. Rates are drawn one at a time, given the counts of transitions.
"""

import jax.numpy as jnp
from jax import lax
from jax.scipy.stats import gamma, norm

from smtrace.inference.keys import draw_uniform, fold_in
from smtrace.inference.random_variates import draw_positive
from smtrace.models.frames import Array
from smtrace.models.kinetics import count_substeps
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.sites import compute_count_prior
from smtrace.models.stated_priors import compute_rate_rows

GRID_SPACING = 0.5  # in standard deviations of a log rate


def get_level_prior(context: Context) -> Array:
    """Return the (2, channel, level or 1) mean and sd of the prior that the conditionals use."""
    return context.stated.level_moments if context.stated else context.hyper.level[..., None]


def compute_level_correction(level: Array, context: Context) -> Array:
    """Return the log ratio of the stated prior to its approximation, for (channel, level) levels."""
    correction = jnp.zeros_like(level)
    if not (context.stated and context.stated.levels):
        return correction
    from smtrace.models.distributions import compute_log_density

    origin, unit = context.hyper.units
    for row, distribution in context.stated.levels.items():
        value, moments = level[:, row], context.stated.level_moments[..., row]
        shape, rate = compute_count_prior(moments)
        approximation = jnp.where(
            context.switches.poisson, gamma.logpdf(value, shape, scale=1 / rate), norm.logpdf(value, *moments)
        )
        stated = compute_log_density(distribution, origin + unit * value)
        correction = correction.at[:, row].set(stated - approximation)
    return correction


def accept_levels(key: Array, current: Array, proposed: Array, context: Context) -> Array:
    """Accept or reject each channel's levels, which were drawn under the approximate prior."""
    if not (context.stated and context.stated.levels):
        return proposed
    log_ratio = compute_level_correction(proposed, context) - compute_level_correction(current, context)
    is_accepted = jnp.log(draw_uniform(key, (len(current),))) < log_ratio.sum(axis=1)
    return jnp.where(is_accepted[:, None], proposed, current)


def update_rates(
    key: Array, parameters: Parameters, counts: Array, context: Context, structure: Structure
) -> Parameters:
    """Draw each entry of `jump_rate` given the others, and the rows that follow from them."""
    from smtrace.models.distributions import build_rate_prior

    stated, allowed = context.stated, context.switches.allowed
    assert stated is not None
    prior, substep_time = build_rate_prior(stated), stated.frame_time / count_substeps(structure)
    is_used = (
        allowed
        & jnp.append(allowed[-1], True)[:, None]
        & ~jnp.eye(len(allowed), allowed.shape[1], dtype=bool)
    )
    rows, columns = jnp.nonzero(is_used, size=is_used.size)
    spacing = GRID_SPACING * (counts + stated.rate_precision) ** -0.5

    def update_entry(index: Array, jump_rate: Array) -> Array:
        entry = rows[index], columns[index]

        def compute_conditional(value: Array) -> Array:
            changed = jump_rate.at[entry].set(value)
            log_likelihood = (counts * compute_rate_rows(changed, allowed, substep_time)).sum()
            return log_likelihood + prior.compute_entry_densities(changed)[entry] + jnp.log(value)

        drawn = draw_positive(fold_in(key, index), jump_rate[entry], compute_conditional, spacing[entry])
        return jump_rate.at[entry].set(drawn)

    jump_rate = lax.fori_loop(0, is_used.sum(), update_entry, jnp.asarray(parameters.jump_rate))
    return parameters._replace(
        jump_rate=jump_rate, log_transition=compute_rate_rows(jump_rate, allowed, substep_time)
    )
