"""From one run's parameters to the tables that the forward-backward pass reads.

The code runs on NumPy arrays for EM, which saves a compilation, and on JAX arrays under NUTS.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from smtrace.peptide.chemistry import (
    compute_brightness,
    compute_detach_rates,
    compute_emission,
    count_neighbours,
)
from smtrace.peptide.parameters import Values, unpack_values
from smtrace.peptide.states import TRIAL_KEYS, Bundles, StateSpace

type Correction = Literal["exact", "whatprot", "none"]

MIN_PROBABILITY = 1e-300  # stands in for a probability of exactly 0 in logarithms and denominators
TYPICAL_DECAY = 0.4  # of early detachment: the direction of the score while p_initial_detach is 0


class Statistics(NamedTuple):
    """Complete-data sufficient statistics. The outcomes of a trial are: happened, avoided."""

    trials: Any  # (outcome, rate), in the order of TRIAL_KEYS
    detachments: Any  # (outcome, cycle), of emitting molecules
    moments: Any  # (power, channel, level): sums of the standardised residual to the powers 0, 1 and 2
    origins: Any  # (outcome,): outliers, peptides


class Tables(NamedTuple):
    """The hidden Markov model at one parameter value."""

    initial: Any  # (state,)
    forward: tuple[Any, ...]  # the panels of the transition matrix, given no detachment
    backward: tuple[Any, ...]
    detach: Any  # (cycle,), after each image
    mean: Any  # (channel, level)
    deviation: Any  # (channel, level)
    log_origin: Any  # weights of the outlier density and of the forward sum
    initial_trials: Any  # (outcome, rate, state): trials weighted by their route's probability
    edge_trials: Any  # (outcome, rate, edge)
    unseen_trials: Any  # (outcome, rate): expected trials of all-dud molecules, per peptide read
    score_map: Any  # (parameter, flattened statistic)


def build_tables(values: Any, space: StateSpace, cycle_count: int, correction: Correction) -> Tables:
    """Return the tables. Only the exact correction gives the all-dud start probability zero."""
    xp, value = values.__array_namespace__(), unpack_values(values, space.channel_count)
    log_outcomes = xp.log(stack_outcomes(gather_trial_rates(value)))
    initial, initial_trials = _sum_routes(space.labelling, log_outcomes)
    edge, edge_trials = _sum_routes(space.cycle, log_outcomes)
    edge = xp.append(edge, 0)
    is_allowed = np.append(np.ones(len(initial) - 1), correction != "exact")
    log_outlier, log_peptide = xp.log(stack_outcomes(value["p_contaminant"]))
    seen_fraction = 1 if correction == "none" else initial[:-1].sum()
    unseen_trials = initial_trials[..., -1] * (correction != "none") / seen_fraction
    mean, variance = compute_emission(value, compute_brightness(value, space.level_counts))
    return Tables(
        initial * is_allowed,
        tuple(edge[panel.edge] for panel in space.graph.forward),
        tuple(edge[panel.edge] for panel in space.graph.backward),
        compute_detach_rates(value, cycle_count),
        mean.T,
        xp.sqrt(variance.T),
        xp.append(
            xp.where(value["p_contaminant"] > 0, log_outlier, -xp.inf), log_peptide - xp.log(seen_fraction)
        ),
        initial_trials * is_allowed,
        edge_trials,
        unseen_trials,
        _build_score_map(values, space, cycle_count, unseen_trials),
    )


def stack_outcomes(rate: Any) -> Any:
    """Return the probabilities of happening and of being avoided, stacked."""
    xp = rate.__array_namespace__()
    return xp.maximum(xp.stack([rate, 1 - rate]), MIN_PROBABILITY)


def gather_trial_rates(value: Values) -> Any:
    """Return the entries that belong to the rates of `Statistics.trials`, in their order."""
    return value["p_dud"].__array_namespace__().concatenate([value[key] for key in TRIAL_KEYS])


def _sum_routes(bundles: Bundles, log_outcomes: Any) -> tuple[Any, Any]:
    """Return the probability of each bundle, and its trials weighted by probability."""
    xp = log_outcomes.__array_namespace__()
    probability = bundles.ways * xp.exp(xp.tensordot(bundles.trials, log_outcomes))
    return probability.sum(axis=1), xp.einsum("bs,bsor->orb", probability, bundles.trials)


def _compute_outcome_scores(rate: Any) -> Any:
    """Return the (outcome, rate) score of one trial; zero at exactly 0 or 1, where only held rates lie."""
    return np.array([[1], [-1]]) * ((rate > 0) & (rate < 1)) / stack_outcomes(rate)


def _build_score_map(values: Any, space: StateSpace, cycle_count: int, unseen_trials: Any) -> Any:
    """Return the linear map from expected statistics to the gradient (Fisher's identity)."""
    xp, value = values.__array_namespace__(), unpack_values(values, space.channel_count)
    basis = unpack_values(np.eye(len(values)), space.channel_count)  # gradients; the last axis is the vector
    trials = _compute_outcome_scores(gather_trial_rates(value))[..., None] * gather_trial_rates(basis)

    cycle, excess = np.arange(cycle_count)[:, None], value["p_initial_detach"]
    decay = math.e ** (-xp.where(excess > 0, value["p_initial_detach_decay"], TYPICAL_DECAY) * cycle)
    detach_gradient = basis["p_detach"] + decay * (
        basis["p_initial_detach"] - excess * cycle * basis["p_initial_detach_decay"]
    )
    detachments = (
        _compute_outcome_scores(compute_detach_rates(value, cycle_count))[..., None] * detach_gradient
    )

    truncation = xp.tensordot(unseen_trials, trials)
    origins = _compute_outcome_scores(value["p_contaminant"]) * basis["p_contaminant"]
    blocks = (
        trials,
        detachments,
        _build_moment_scores(value, basis, space),
        origins + xp.outer(np.arange(2), truncation),
    )
    return xp.concatenate([block.reshape(-1, len(values)) for block in blocks]).T


def _build_moment_scores(value: Values, basis: Values, space: StateSpace) -> Any:
    """Return the score of a unit of each moment, as (power, channel, level, parameter)."""
    xp, neighbours = value["mu"].__array_namespace__(), count_neighbours(space.level_counts)
    brightness = compute_brightness(value, space.level_counts)
    variance, brightness = compute_emission(value, brightness)[1][..., None], brightness[..., None]
    mu, sig, bg_sig = (value[key][:, None] for key in ("mu", "sig", "bg_sig"))
    brightness_gradient = -brightness * sum(
        xp.einsum("lco,cop->lcp", exponent / (1 - value[key]), basis[key])
        for key, exponent in (("effect", neighbours), ("flat_effect", np.minimum(neighbours, 1)))
    )
    mean_gradient = basis["offset"] + brightness * basis["mu"] + mu * brightness_gradient
    log_sd_gradient = (
        bg_sig * basis["bg_sig"] + brightness * sig * basis["sig"] + sig**2 * brightness_gradient / 2
    ) / variance
    return xp.stack([-log_sd_gradient, mean_gradient / xp.sqrt(variance), log_sd_gradient]).swapaxes(1, 2)
