"""Baum-Welch, accelerated by quasi-Newton steps that are kept only when the likelihood does not fall."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from smtrace.peptide.curvature import compute_covariance, compute_scaled_information, find_identified
from smtrace.peptide.m_step import run_m_step
from smtrace.peptide.problem import Evaluation, Problem

DAMPING = 1e-8  # keeps steps off the directions that the reads say nothing about
SECANTS = 4
SECANT_TRUST = 10  # a secant may correct the curvature by at most this factor
ROUNDING = 1e-13  # relative error of a summed log-likelihood
# Next to 0 or 1 a step can be tiny and still matter, so it must also be small in standard errors.
MAX_REMAINING_STANDARD_ERRORS = 0.1
# A last step is not evaluated if the one before it shrank the distance to at most MAX_CONTRACTION.
MAX_CONTRACTION, MAX_EXTRAPOLATED_DECREMENT = 0.1, 0.1
CONTRACTION_MARGIN = 2  # the last step is assumed to contract this much less
PILOT_SIZES, PILOT_FACTOR, PILOT_ITERATIONS = (640, 10_000, 125_000), 4, 30
PILOT_TOLERANCE = 0.01  # from this distance, one more step ends within the pilot's sampling error
REFIT_ITERATIONS = 40
MAX_NEAR_DECREMENT = 100.0  # squared standard errors from the optimum


class Iterate(NamedTuple):
    """One accepted point."""

    at: Evaluation
    step: str  # how it was reached: start, em, newton, or extrapolated (a quasi-Newton step with no pass)
    passes: int  # over the reads so far, rejected steps included
    distance: float  # estimated, to the optimum: the largest over the identified parameters, in their units
    converged: bool
    newton_step: np.ndarray  # from this point


def compute_pilot_values(problem: Problem) -> np.ndarray:
    """Return a start for the full fit, from coarse fits to growing samples of the reads."""
    values = problem.clip_values(problem.start)
    for size in PILOT_SIZES:
        if problem.read_count > PILOT_FACTOR * size * len(problem.runs):
            for iterate in islice(iterate_em(problem.limit_reads(size), values, math.inf), PILOT_ITERATIONS):
                values = iterate.at.values
                if iterate.distance < PILOT_TOLERANCE:
                    values = problem.clip_values(values + iterate.newton_step)
                    break
    return values


def refit_problem(problem: Problem) -> Evaluation:
    """Return the optimum from a nearby start, precisely enough for a likelihood ratio."""
    *_, last = islice(iterate_em(problem, problem.clip_values(problem.start), math.inf), REFIT_ITERATIONS)
    return last.at


def iterate_em(
    problem: Problem, values: np.ndarray, tolerance: float, *, retain: bool = False
) -> Iterator[Iterate]:
    """Yield points of rising likelihood, ending with the first within `tolerance` of the optimum.

    `retain` is passed to `Problem.run_e_step`.
    """
    visited: deque[Evaluation] = deque(maxlen=SECANTS + 1)

    def evaluate_point(values: np.ndarray) -> Evaluation:
        evaluation = problem.run_e_step(values, retain=retain)
        visited.append(evaluation.drop_retained())
        return evaluation

    at, step, passes, step_length, last_distance = evaluate_point(values), "start", 1, 1.0, 0.0
    while True:
        if not np.isfinite(at.information).all():
            raise ValueError("the likelihood overflowed; check that the start intensities match the reads")
        newton = _compute_newton_step(problem, at, visited)
        distance = np.abs(newton / problem.unit)[find_identified(problem, at)].max(initial=0)
        converged = bool(distance < tolerance and at.score @ newton < MAX_REMAINING_STANDARD_ERRORS**2)
        yield Iterate(at, step, passes, distance, converged, newton)
        if converged:
            return
        if step == "newton" and distance < MAX_CONTRACTION * last_distance:
            next_distance = CONTRACTION_MARGIN * distance**2 / last_distance
            if next_distance < tolerance and _is_extrapolation_safe(problem, at, newton):
                at = problem.extrapolate_evaluation(at, problem.clip_values(at.values + newton))
                yield Iterate(at, "extrapolated", passes, next_distance, True, np.zeros_like(newton))
                return
        last_distance = distance

        is_near = at.score @ newton < MAX_NEAR_DECREMENT  # then the M-step is computed only as a fallback
        em_values, step = None if is_near else run_m_step(problem, at), "em"
        if em_values is None or at.score @ newton > at.score @ (em_values - at.values):
            trial = evaluate_point(problem.clip_values(at.values + step_length * newton))
            passes += 1
            if trial.log_likelihood >= at.log_likelihood - ROUNDING * (
                abs(at.log_likelihood) + problem.read_count
            ):
                at, step, step_length = trial, "newton", min(2 * step_length, 1)
                continue
            step_length /= 4
        at = evaluate_point(run_m_step(problem, at) if em_values is None else em_values)
        passes += 1


def _is_extrapolation_safe(problem: Problem, at: Evaluation, step: np.ndarray) -> bool:
    """Return whether `step` is so short that the information at `at` also holds at its end."""
    standard_errors = np.sqrt(compute_covariance(problem, at).diagonal()) * problem.unit
    return bool(
        at.score @ step < MAX_EXTRAPOLATED_DECREMENT
        and (np.abs(step) <= MAX_REMAINING_STANDARD_ERRORS * standard_errors).all()
    )


def _compute_newton_step(problem: Problem, at: Evaluation, visited: deque[Evaluation]) -> np.ndarray:
    """Return the step to the maximum, within bounds, of the local quadratic model.

    The empirical information is the true curvature only if the model is right. BFGS updates correct it.
    """
    free, unit = problem.free, problem.unit[problem.free]
    curvature = compute_scaled_information(problem, at, DAMPING)
    for before, after in pairwise(visited):
        displacement, score_change = (
            (after.values - before.values)[free] / unit,
            (before.score - after.score)[free] * unit,
        )
        predicted = curvature @ displacement
        expected, observed = displacement @ predicted, displacement @ score_change
        if (
            expected < SECANT_TRUST * observed
            and score_change @ np.linalg.solve(curvature, score_change) < SECANT_TRUST * observed
        ):
            curvature += (
                np.outer(score_change, score_change) / observed - np.outer(predicted, predicted) / expected
            )

    step = np.zeros(len(free))
    if free.any():
        scale = curvature.diagonal() ** -0.5
        factor = np.linalg.cholesky(curvature * np.outer(scale, scale))
        target = np.linalg.solve(factor, at.score[free] * unit * scale)
        bound_offsets = (problem.bounds - at.values)[:, free] / (unit * scale)
        step[free] = lsq_linear(factor.T, target, tuple(bound_offsets), method="bvls").x * unit * scale
    return step
