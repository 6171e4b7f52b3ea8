"""The M-step. Each update is a ratio of sums, and runs that share a parameter pool both sums."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.optimize import minimize

from smtrace.peptide.chemistry import compute_brightness, compute_detach_rates, compute_emission
from smtrace.peptide.likelihood import Run, build_run_tables
from smtrace.peptide.parameters import get_key
from smtrace.peptide.problem import Evaluation, Problem
from smtrace.peptide.tables import Statistics, gather_trial_rates, stack_outcomes

DETACH_KEYS = ("p_detach", "p_initial_detach", "p_initial_detach_decay")
VARIANCE_ROUNDS = 4

type Fraction = tuple[np.ndarray, Any, Any]  # indices in the joint vector, numerators, denominators


def run_m_step(problem: Problem, at: Evaluation) -> np.ndarray:
    """Return values whose expected complete-data log-likelihood is no lower, and so neither is their own.

    Offsets and interactions have no update here; the quasi-Newton steps fit them.
    """
    values = problem.clip_values(_compute_ratio(count_events(problem, at), otherwise=at.values))
    values = _update_decaying_detachment(problem, at, values)
    for _ in range(VARIANCE_ROUNDS):
        growth = _compute_ratio(
            _pool_fractions(values, _iterate_variance_fractions(problem, at, values)), otherwise=1
        )
        values = problem.clip_values(values * np.maximum(growth, 0) ** 0.25)
    shift = _compute_ratio(_pool_fractions(values, _iterate_mean_fractions(problem, at, values)), otherwise=0)
    return problem.clip_values(values + shift)


def count_events(problem: Problem, at: Evaluation) -> np.ndarray:
    """Return the expected events and trials of each plain rate; zeros for the other parameters."""
    return _pool_fractions(at.values, _iterate_rate_fractions(problem, at))


def _iterate_runs(problem: Problem, at: Evaluation) -> Iterator[tuple[Run, np.ndarray, Statistics]]:
    return zip(problem.runs, problem.indices, (part.statistics for part in at.totals), strict=True)


def _pool_fractions(values: np.ndarray, fractions: Iterable[Fraction]) -> np.ndarray:
    sums = np.zeros((2, len(values)))
    for indices, numerator, denominator in fractions:
        sums[0, indices] += numerator
        sums[1, indices] += denominator
    return sums


def _compute_ratio(sums: np.ndarray, otherwise: Any) -> np.ndarray:
    numerator, denominator = sums
    return np.divide(numerator, denominator, out=np.zeros_like(numerator) + otherwise, where=denominator > 0)


def _iterate_rate_fractions(problem: Problem, at: Evaluation) -> Iterator[Fraction]:
    for run, indices, statistics in _iterate_runs(problem, at):
        index = run.unpack_values(indices)
        # Equation 91 of Smith et al. 2024, S4: impute the molecules that were not seen, all dyes dud.
        unseen_trials = statistics.origins[1] * build_run_tables(run, at.values[indices]).unseen_trials
        counts = [
            (gather_trial_rates(index), statistics.trials + unseen_trials),
            (index["p_contaminant"], statistics.origins),
        ]
        if at.values[index["p_initial_detach"]] == 0:
            counts.append((index["p_detach"], statistics.detachments.sum(axis=1)))
        for position, (happened, avoided) in counts:
            yield position, happened, happened + avoided


def _update_decaying_detachment(problem: Problem, at: Evaluation, values: np.ndarray) -> np.ndarray:
    """Maximise the binomial likelihood of the detachments by cycle, which has no closed form."""
    keys = np.array([get_key(label) for label in problem.labels])
    is_updated = problem.free & np.isin(keys, DETACH_KEYS)
    if not is_updated.any() or not values[keys == "p_initial_detach"].any():
        return values

    def insert_values(proposal: np.ndarray) -> np.ndarray:
        result = values.copy()
        result[is_updated] = proposal
        return result

    def compute_loss(proposal: np.ndarray) -> float:
        total = 0.0
        for run, indices, statistics in _iterate_runs(problem, at):
            rates = compute_detach_rates(
                run.unpack_values(insert_values(proposal)[indices]), run.reads.shape[1]
            )
            total -= np.vdot(statistics.detachments, np.log(stack_outcomes(rates)))
        return total / problem.read_count

    optimum = minimize(compute_loss, at.values[is_updated], bounds=problem.bounds.T[is_updated], tol=1e-12)
    return insert_values(min(optimum.x, at.values[is_updated], key=compute_loss))


def _compute_levels(run: Run, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the brightness and the variance of each (channel, level)."""
    value = run.unpack_values(values)
    brightness = compute_brightness(value, run.space.level_counts)
    return brightness.T, compute_emission(value, brightness)[1].T


def _iterate_variance_fractions(problem: Problem, at: Evaluation, values: np.ndarray) -> Iterator[Fraction]:
    """The minorise-maximise update of variance components: each scales by the root of its ratio."""
    for run, indices, statistics in _iterate_runs(problem, at):
        count, _, second = statistics.moments
        (brightness, previous), (_, current) = (
            _compute_levels(run, point[indices]) for point in (at.values, values)
        )
        for key, loading in (("sig", brightness), ("bg_sig", 1)):
            weight = loading / current
            yield (
                run.unpack_values(indices)[key],
                (weight * second * previous / current).sum(axis=1),
                (weight * count).sum(axis=1),
            )


def _iterate_mean_fractions(problem: Problem, at: Evaluation, values: np.ndarray) -> Iterator[Fraction]:
    """Weighted least squares of the residuals on brightness."""
    for run, indices, statistics in _iterate_runs(problem, at):
        count, first, _ = statistics.moments
        (brightness, previous), (_, current) = (
            _compute_levels(run, point[indices]) for point in (at.values, values)
        )
        weight = brightness / current
        yield (
            run.unpack_values(indices)["mu"],
            (weight * first * np.sqrt(previous)).sum(axis=1),
            (weight * brightness * count).sum(axis=1),
        )
