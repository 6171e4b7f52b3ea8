"""Whether rates vary between molecules, and how many populations there are, from counts of jumps.

The counts are taken as Poisson, and each molecule's log rates are integrated out by Laplace's method.
These fits only select the model and its initial values. The sampler uses the exact likelihood.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtrc, comb, log_softmax, logsumexp, wrightomega

from smtrace.kinetics.design import LOG_RATE_SD, Design, build_design

MIN_SPREAD, INITIAL_SPREAD, MAX_SPREAD = 1e-3, 0.3, 3.0
MIN_JUMP_COUNT = 5  # of a pair, for its spread to count as a degree of freedom
MAX_POPULATION_COUNT = 3
MIN_MOLECULES_PER_POPULATION = 4  # on average
POPULATION_PENALTY = 4.0  # in nats, besides that of the Bayesian information criterion
MIN_ACTIVITY = 0.1  # of the main population, in jumps per molecule over those of the most active one


class JumpCounts(NamedTuple):
    pairs: np.ndarray  # (pair, 2) source and target
    jumps: np.ndarray  # (molecule, pair)
    exposure: np.ndarray  # (molecule, pair) time in the source state
    condition: np.ndarray  # (molecule,)

    def select_molecules(self, is_selected: np.ndarray) -> JumpCounts:
        return JumpCounts(self.pairs, *(values[is_selected] for values in self[1:]))

    def build_design(self, **options: object) -> Design:
        """Return a design whose prior is centred on the pooled rates."""
        centre = np.log(
            (self.jumps.sum(axis=0) + 0.5) / (self.exposure.sum(axis=0) + self.exposure.mean() / 100)
        )
        return build_design(self.pairs, centre, int(self.condition.max()) + 1, **options)  # type: ignore[arg-type]


class CountFit(NamedTuple):
    score: float  # log marginal likelihood plus log prior of the coefficients
    coefficients: np.ndarray
    spread: np.ndarray  # (pair,)
    deviation: np.ndarray  # (molecule, pair) in units of `spread`
    population: np.ndarray  # (molecule,)


def fit_counts(
    counts: JumpCounts,
    design: Design,
    has_variation: bool,
    population: np.ndarray | None = None,
    *,
    reassign: bool = False,
) -> CountFit:
    """Maximize the score. `population` assigns the molecules; with `reassign` it is only the start."""
    molecule_count, pair_count = counts.jumps.shape
    population = np.zeros(molecule_count, int) if population is None else population
    condition_count, size = int(counts.condition.max()) + 1, design.matrix.shape[-1]
    population_count = design.offset.shape[1] - condition_count + 1
    indicators = np.eye(condition_count)[counts.condition]
    log_assignment = np.where(population == np.arange(population_count)[:, None], 0, -np.inf)
    log_exposure = np.log(counts.exposure + 1e-300)
    # Scaling by the expected curvature makes the problem well conditioned.
    features = np.hstack([indicators, np.exp(log_assignment[1:].T)])
    curvature = np.einsum("pck,pc->k", design.matrix**2, (counts.jumps.T + 0.1) @ features)
    scale = np.append(
        (1 + curvature) ** -0.5, np.full(pair_count + population_count, 2 / molecule_count**0.5)
    )

    def compute_objective(scaled: np.ndarray, is_mixture: bool) -> tuple[float, np.ndarray, CountFit]:
        coefficients, log_variance, logits = np.split(scaled * scale, [size, size + pair_count])
        table, variance = design.offset + design.matrix @ coefficients, np.exp(log_variance)
        log_rate = (
            indicators @ table[:, :condition_count].T
            + np.pad(table[:, condition_count:].T, ((1, 0), (0, 0)))[:, None]
        )
        omega = wrightomega(log_variance + log_exposure + log_rate + variance * counts.jumps)
        mode, expected = variance * counts.jumps - omega, omega / variance
        terms = counts.jumps * (log_rate + mode) - expected - (mode**2 / variance + np.log1p(omega)) / 2
        log_fraction = log_softmax(logits)
        joint = terms.sum(axis=-1) + (log_fraction[:, None] if is_mixture else log_assignment)
        marginal = logsumexp(joint, axis=0)
        weight, correction = np.exp(joint - marginal)[..., None], omega / (1 + omega) ** 2 / 2
        by_rate = weight * (counts.jumps - expected - correction)
        by_table = np.hstack([by_rate.sum(axis=0).T @ indicators, by_rate[1:].sum(axis=1).T])
        gradient = np.concatenate(
            [
                np.einsum("pck,pc->k", design.matrix, by_table) - coefficients,
                (weight * (mode**2 / variance / 2 - correction * (1 + variance * counts.jumps))).sum(
                    axis=(0, 1)
                ),
                is_mixture * (weight.sum(axis=(1, 2)) - molecule_count * np.exp(log_fraction)),
            ]
        )
        score, best = marginal.sum() - coefficients @ coefficients / 2, joint.argmax(axis=0)
        spread = np.sqrt(variance)
        result = CountFit(score, coefficients, spread, mode[best, np.arange(molecule_count)] / spread, best)
        return -score, -gradient * scale, result

    spreads = (MIN_SPREAD, INITIAL_SPREAD, MAX_SPREAD) if has_variation else (MIN_SPREAD,) * 3
    lower, position, upper = (
        np.concatenate(
            [np.full(size, bound), np.full(pair_count, 2 * np.log(spread)), np.full(population_count, bound)]
        )
        / scale
        for bound, spread in zip((-3 * LOG_RATE_SD, 0, 3 * LOG_RATE_SD), spreads, strict=True)
    )
    for is_mixture in (False, True)[: 1 + reassign]:
        position = minimize(
            lambda scaled, flag: compute_objective(scaled, flag)[:2],
            position,
            args=(is_mixture,),
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([lower, upper]),
            options={"maxiter": 200, "ftol": 1e-4 / (1 + counts.jumps.sum() * 5)},
        ).x
    return compute_objective(position, reassign)[2]


def compute_variation_p_value(counts: JumpCounts) -> float:
    """Return the likelihood-ratio p-value of equal rates for all molecules of a condition."""
    is_tested = counts.jumps.sum(axis=0) >= MIN_JUMP_COUNT
    if not is_tested.any() or np.bincount(counts.condition).max() < 2:
        return 1.0
    counts = JumpCounts(
        counts.pairs[is_tested], counts.jumps[:, is_tested], counts.exposure[:, is_tested], counts.condition
    )
    null, alternative = (fit_counts(counts, counts.build_design(), flag).score for flag in (False, True))
    # Under the null hypothesis, each spread is estimated at its bound with probability 1/2.
    degrees = np.arange(1, len(counts.pairs) + 1)
    weights = comb(degrees[-1], degrees) / 2.0 ** degrees[-1]
    return float(weights @ chdtrc(degrees, 2 * max(alternative - null, 0)))


def find_populations(counts: JumpCounts) -> np.ndarray:
    """Return each molecule's population. Population 0 is the largest of those that are not static."""
    molecule_count = len(counts.condition)
    parameter_count = np.count_nonzero(counts.jumps.sum(axis=0) >= MIN_JUMP_COUNT) + 1
    penalty = parameter_count / 2 * np.log(molecule_count) + POPULATION_PENALTY
    best = fit_counts(counts, counts.build_design(), True)
    for count in range(2, min(MAX_POPULATION_COUNT, molecule_count // MIN_MOLECULES_PER_POPULATION) + 1):
        design = counts.build_design(population_count=count)
        starts = [np.where(is_moved, count - 1, best.population) for is_moved in _propose_splits(best)]
        fits = [fit_counts(counts, design, True, start, reassign=True) for start in starts]
        candidate = max(fits, key=lambda fit: fit.score)
        if candidate.score < best.score + penalty or len(np.unique(candidate.population)) < count:
            break
        best = candidate
    sizes = np.bincount(best.population)
    activity = np.bincount(best.population, counts.jumps.sum(axis=1)) / sizes
    order = np.lexsort((-sizes, activity < MIN_ACTIVITY * activity.max()))
    return np.argsort(order)[best.population]


def _propose_splits(fit: CountFit) -> list[np.ndarray]:
    """Return sets of molecules at each end of the leading direction of variation."""
    residual = fit.deviation * fit.spread
    projection = residual @ np.linalg.svd(residual, full_matrices=False).Vh[0]
    return [
        values > threshold * values.max() for values in (projection, -projection) for threshold in (0.15, 0.6)
    ]
