"""The bootstrap: refit resampled reads, in this process or on any executor."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from smtrace.peptide.em import iterate_em
from smtrace.peptide.problem import Problem


class Rounds(NamedTuple):
    """The rounds that finished, and why the others did not."""

    values: list[np.ndarray]
    log_likelihood: list[float]
    failures: list[str]
    interrupted: bool


def run_bootstrap(
    rng: np.random.Generator,
    problem: Problem,
    estimate: np.ndarray,
    rounds: int,
    tolerance: float,
    max_iterations: int,
    executor: Executor | None,
) -> Rounds:
    """Refit `rounds` resamples. Seeds are drawn here, so the executor cannot change the result."""
    jobs = [
        (problem, seeds, estimate, tolerance, max_iterations)
        for seeds in rng.integers(2**63, size=(rounds, len(problem.runs))).tolist()
    ]
    futures = [executor.submit(refit_resample, *job) for job in jobs] if executor else []
    results: list[Callable[[], tuple[np.ndarray, float]]]
    results = [future.result for future in futures] or [partial(refit_resample, *job) for job in jobs]
    completed = Rounds([], [], [], interrupted=False)
    try:
        for result in results:
            try:
                values, log_likelihood = result()
            except Exception as error:
                completed.failures.append(f"{type(error).__name__}: {error}")
            else:
                completed.values.append(values)
                completed.log_likelihood.append(log_likelihood)
    except KeyboardInterrupt:
        for future in futures:
            future.cancel()
        return completed._replace(interrupted=True)
    return completed


def refit_resample(
    problem: Problem, seeds: list[int], start: np.ndarray, tolerance: float, max_iterations: int
) -> tuple[np.ndarray, float]:
    """Return the estimate and log-likelihood of one round. Each run is resampled by itself."""
    runs = [run._replace(resampling_seed=seed) for run, seed in zip(problem.runs, seeds, strict=True)]
    *_, last = islice(iterate_em(problem._replace(runs=runs), start, tolerance), max_iterations + 1)
    if not last.converged:
        raise RuntimeError(f"no convergence in {max_iterations} iterations")
    return last.at.values, last.at.log_likelihood
