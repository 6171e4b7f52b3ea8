"""What the curvature of the log-likelihood says: which parameters are identified, and how well.

The curvature is the empirical Fisher information, the sum of the outer products of the reads' scores.
It is singular exactly along the directions that leave every read's likelihood unchanged.
"""

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp, softmax

from smtrace.peptide.m_step import count_events
from smtrace.peptide.problem import Evaluation, Problem

RIDGE = 1e-11  # relative; above rounding error, and far below any real information
UNIDENTIFIED_ERROR = 0.5  # a standard error of half the range of a rate, or half an intensity
SLOPE_WEIGHT = 1e-3  # small enough to leave the exponential tail at a bound unchanged
PROPOSALS_PER_DRAW = 4


def compute_scaled_information(problem: Problem, at: Evaluation, ridge: float) -> np.ndarray:
    """Return the information of the free parameters in their units, made invertible."""
    information = (at.information * np.outer(problem.unit, problem.unit))[np.ix_(problem.free, problem.free)]
    return information + np.diag(ridge * (information.diagonal() + problem.read_count))


def compute_covariance(problem: Problem, at: Evaluation) -> np.ndarray:
    """Return the inverse information in the parameters' units, with zeros for those held."""
    # Rates that never occur have the same score in every read, like a ridge; but their slope pins them.
    on_bound = np.isclose(at.values, problem.bounds, rtol=1e-6, atol=0).any(axis=0)
    slope = (at.score * problem.unit * on_bound)[problem.free]
    information = compute_scaled_information(problem, at, RIDGE) + np.diag(SLOPE_WEIGHT * slope**2)
    scale = np.outer(*2 * [information.diagonal() ** -0.5])
    inverse = np.zeros_like(at.information)
    inverse[np.ix_(problem.free, problem.free)] = np.linalg.inv(information * scale) * scale
    return inverse


def find_identified(problem: Problem, at: Evaluation) -> np.ndarray:
    """Return a mask of the free parameters that the reads determine."""
    return problem.free & (compute_covariance(problem, at).diagonal() < UNIDENTIFIED_ERROR**2)


def draw_from_curvature(
    rng: np.random.Generator, problem: Problem, at: Evaluation, draws: int
) -> tuple[np.ndarray, float]:
    """Return approximate posterior (draw, parameter), and the log evidence up to a constant.

    Held and unidentified parameters stay at their estimate.
    The log-likelihood is taken as quadratic within the bounds, slope included, so a rate estimated at 0
    gets an exponential tail. Rates are bent towards the cube root, on which the likelihood of a rare
    event is nearly normal.
    """
    is_identified = find_identified(problem, at)
    estimate, unit = at.values[is_identified], problem.unit[is_identified]
    covariance = compute_covariance(problem, at)[np.ix_(is_identified, is_identified)]
    trials = count_events(problem, at)[1, is_identified]
    per_trial = np.maximum(trials * covariance.diagonal(), estimate * (1 - estimate))
    skew = np.divide(1 - 2 * estimate, 3 * per_trial, out=np.zeros_like(estimate), where=trials > 0)
    bound_offsets = (problem.bounds[:, is_identified] - estimate) / unit
    root = np.cbrt(1 + 3 * skew * bound_offsets)
    limits = 3 * bound_offsets / (root**2 + root + 1)  # the offsets that reach the bounds
    score = at.score[is_identified] * unit
    offset, log_mass = draw_truncated_normal(rng, covariance @ score, covariance, limits, draws)
    values = np.tile(at.values, (draws, 1))
    values[:, is_identified] += (offset + skew * offset**2 + skew**2 * offset**3 / 3) * unit
    log_volume = (np.linalg.slogdet(covariance)[1] + score @ covariance @ score) / 2 + np.log(unit).sum()
    return problem.clip_values(values), at.log_likelihood + log_volume + log_mass


def draw_truncated_normal(
    rng: np.random.Generator, mean: np.ndarray, covariance: np.ndarray, limits: np.ndarray, draws: int
) -> tuple[np.ndarray, float]:
    """Return draws from a normal in a (2, axis) box, and the log probability of the box.

    Axes are drawn in turn, the tightest first, and the draws are then resampled by weight.
    """
    lower, upper = limits - mean
    order = np.argsort(np.minimum(-lower, upper) / np.sqrt(covariance.diagonal()))
    factor = np.linalg.cholesky(covariance[np.ix_(order, order)])
    standard = np.zeros((draws * PROPOSALS_PER_DRAW, len(mean)))
    log_weight = np.zeros(len(standard))
    for i, axis in enumerate(order):
        ends = (np.array([[lower[axis]], [upper[axis]]]) - standard @ factor[i]) / factor[i, i]
        side = np.where(ends.sum(axis=0) > 0, -1, 1)  # only the lower tail is accurate
        low, high = log_ndtr(np.sort(side * ends, axis=0))
        inside = -np.expm1(low - high)
        standard[:, i] = side * ndtri_exp(high + np.log1p(-inside * rng.random(len(standard))))
        log_weight += high + np.log(inside)
    selected = np.searchsorted(softmax(log_weight).cumsum(), (np.arange(draws) + rng.random()) / draws)
    return mean + (standard[rng.permutation(selected)] @ factor.T)[:, np.argsort(order)], logsumexp(
        log_weight
    ) - np.log(len(log_weight))
