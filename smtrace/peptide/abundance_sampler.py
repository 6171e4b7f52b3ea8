"""Hamiltonian Monte Carlo on the log amounts of the protein groups.

The log amounts have a logistic prior, whose location and scale are fitted during warm-up (empirical Bayes).
Its tails are exponential, so it never outweighs about two reads. The chains advance together, as columns
of sparse matrix products, which NumPyro's samplers cannot do at this speed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from smtrace.peptide.scanning import create_progress_bar

CHAIN_COUNT, WARMUP_ITERATIONS = 8, 60
PRIOR_SCALE_BOUNDS = (0.55, 2.0)  # standard deviations of 1 to 3.6 in the natural logarithm
INITIAL_STEP_SIZE, TARGET_ACCEPTANCE = 0.3, 0.8
MEAN_TRAJECTORY_LENGTH, MAX_LEAPFROG_STEPS = 4.0, 64
VARIANCE_UPDATE_RATE, MIN_MASS = 0.12, 0.5
TARGET_R_HAT, MAX_THINNING = 1.08, 8
MAX_LOG_COUNT = 40.0

type LogLikelihood = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # of (group, chain) counts


class Prior(NamedTuple):
    """The logistic distribution of each group's log count."""

    location: np.ndarray  # (group, 1)
    scale: float


class Samples(NamedTuple):
    counts: np.ndarray  # (chain, draw, group)
    acceptance: np.ndarray  # (chain, draw)
    prior: Prior
    r_hat: np.ndarray


def sample_counts(
    rng: np.random.Generator,
    log_likelihood: LogLikelihood,
    start: np.ndarray,
    visibility: np.ndarray,
    draw_count: int,
    *,
    fixed_prior: Prior | None = None,
    progress: bool | None = False,
) -> Samples:
    """Return `draw_count` draws a chain of the expected reads. `visibility` is the reads per molecule.

    While the chains disagree, their length and their thinning are doubled.
    """
    log_visibility, mass = np.log(visibility)[:, None], start[:, None] + 1
    position = np.log(start)[:, None] + rng.normal(size=(len(start), CHAIN_COUNT)) / np.sqrt(mass)
    step_size = INITIAL_STEP_SIZE
    variances, draws, acceptances = np.array([mass, 1 / mass]), list[np.ndarray](), list[np.ndarray]()
    thinning = 1
    with create_progress_bar(progress, "Sampling", WARMUP_ITERATIONS + draw_count, "draws") as bar:
        for iteration in range(WARMUP_ITERATIONS):
            if fixed_prior is None:
                log_amounts = position - log_visibility
                scale = np.clip(log_amounts.std() * np.sqrt(3) / np.pi, *PRIOR_SCALE_BOUNDS)
            prior = fixed_prior or Prior(log_amounts.mean() + log_visibility, scale)
            position, gradient, acceptance = _draw_transition(
                rng, log_likelihood, prior, position, mass, step_size
            )
            step_size *= np.exp((acceptance.mean() - TARGET_ACCEPTANCE) / np.sqrt(1 + iteration / 5))
            # The geometric mean of the conditional and the marginal precision, as running averages.
            current = np.var([gradient, position], axis=2, ddof=1, keepdims=True)
            variances += VARIANCE_UPDATE_RATE * (current - variances)
            mass = np.maximum(np.sqrt(variances[0] / variances[1]), MIN_MASS)
            bar.update()
        while True:
            while len(draws) < draw_count:
                for _ in range(thinning):
                    position, _, acceptance = _draw_transition(
                        rng, log_likelihood, prior, position, mass, step_size
                    )
                    bar.update()
                draws.append(np.exp(position).T)
                acceptances.append(acceptance)
            counts = np.stack(draws, axis=1)
            r_hat = array_stats.rhat(counts, chain_axis=0, draw_axis=1)
            if r_hat.max() < TARGET_R_HAT or thinning == MAX_THINNING:
                return Samples(counts, np.stack(acceptances, axis=1), prior, r_hat)
            draws, acceptances, thinning = draws[1::2], acceptances[1::2], 2 * thinning
            bar.total += (draw_count - len(draws)) * thinning


def _draw_transition(
    rng: np.random.Generator,
    log_likelihood: LogLikelihood,
    prior: Prior,
    start: np.ndarray,
    mass: np.ndarray,
    step_size: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the next (group, chain) positions, their gradients, and each chain's acceptance probability."""

    def evaluate_posterior(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, half_z = (
            np.exp(position.clip(max=MAX_LOG_COUNT)),
            (position - prior.location) / (2 * prior.scale),
        )
        value, gradient = log_likelihood(counts)
        log_prior = -2 * np.logaddexp(half_z, -half_z).sum(axis=0)
        return value + log_prior, gradient * counts - np.tanh(half_z) / prior.scale

    step_count = min(int(rng.uniform(0.2, 1.8) * MEAN_TRAJECTORY_LENGTH / step_size) + 1, MAX_LEAPFROG_STEPS)
    step = step_size * rng.uniform(0.7, 1.2, start.shape[1])
    position, momentum = start, rng.normal(size=start.shape) * np.sqrt(mass)
    with np.errstate(all="ignore"):  # a diverging trajectory is rejected
        log_density, gradient = evaluate_posterior(position)
        initial_gradient = gradient
        initial_energy = (momentum**2 / mass).sum(axis=0) / 2 - log_density
        for _ in range(step_count):
            momentum = momentum + step / 2 * gradient
            position = position + step * momentum / mass
            log_density, gradient = evaluate_posterior(position)
            momentum = momentum + step / 2 * gradient
        log_ratio = initial_energy + log_density - (momentum**2 / mass).sum(axis=0) / 2
        acceptance = np.nan_to_num(np.exp(log_ratio.clip(max=0)))
    is_accepted = rng.random(len(acceptance)) < acceptance
    return (
        np.where(is_accepted, position, start),
        np.where(is_accepted, gradient, initial_gradient),
        acceptance,
    )
