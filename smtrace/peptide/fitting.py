"""A complete fit: the estimate, the term selection, the uncertainty and the predictive check."""

import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from smtrace.io.results import InferenceData
from smtrace.peptide.bootstrap import run_bootstrap
from smtrace.peptide.channel_swaps import find_channel_swaps
from smtrace.peptide.check import compute_predictive_check
from smtrace.peptide.decay_grid import draw_approximate_posterior
from smtrace.peptide.diagnosis import MAX_DEVIATION, get_largest_deviations, warn_if_untrusted
from smtrace.peptide.em import Iterate, compute_pilot_values, iterate_em, refit_problem
from smtrace.peptide.library import Library
from smtrace.peptide.parameters import Holds
from smtrace.peptide.problem import Assumptions, Evaluation, Fit, Problem, Starts, make_problem
from smtrace.peptide.reads import create_generator
from smtrace.peptide.result import Draws, build_result, split_chains
from smtrace.peptide.selection import Selection, has_minority_control, select_model_terms
from smtrace.peptide.tables import Correction

Uncertainty = Literal["curvature", "bootstrap", "nuts"]
DEFAULT_DRAWS = {"curvature": 4000, "bootstrap": 200, "nuts": 1000}
MIN_DRAWS = 2
SELECTION_START_ITERATIONS = 60


@dataclass(frozen=True)
class Settings:
    """When to stop, and how to measure uncertainty. `fit` documents the fields."""

    uncertainty: Uncertainty = "curvature"
    draws: int | None = None
    interval: float = 0.95
    tolerance: float = 1e-6
    max_iterations: int = 500
    max_minutes: float = math.inf
    seed: int | None = None
    select_terms: bool = True
    may_unshare: bool = True

    def __post_init__(self) -> None:
        if self.uncertainty not in DEFAULT_DRAWS:
            raise ValueError(f"uncertainty is {self.uncertainty!r}, but must be one of {list(DEFAULT_DRAWS)}")
        if self.draws is not None and not (isinstance(self.draws, Integral) and self.draws >= MIN_DRAWS):
            raise ValueError(f"draws is {self.draws}, but must be an integer, at least {MIN_DRAWS}")
        if not 0 < self.interval < 1:
            raise ValueError(f"the interval's probability is {self.interval}, but must lie between 0 and 1")
        for name in ("tolerance", "max_iterations", "max_minutes"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} is {getattr(self, name)}, but must be positive")


def fit(
    reads: Any,
    dye_seq: str | Sequence[str] | Library,
    start: Starts = None,
    *,
    hold: Holds = Assumptions.hold,
    share: Iterable[str] | None = None,
    contaminants: Iterable[str] = (),
    select_terms: bool = True,
    refit_intensities: bool = Assumptions.refit_intensities,
    contaminant: bool = Assumptions.contaminant,
    correction: Correction = Assumptions.correction,
    uncertainty: Uncertainty = Settings.uncertainty,
    draws: int | None = None,
    interval: float = Settings.interval,
    tolerance: float = Settings.tolerance,
    max_iterations: int = Settings.max_iterations,
    max_minutes: float = Settings.max_minutes,
    executor: Executor | None = None,
    seed: int | None = None,
) -> InferenceData:
    """Estimate fluorosequencing error rates from the reads of a known peptide.

    A result that `smtrace.diagnose` does not pass comes with an `UntrustedFitWarning`.

    Parameters
    ----------
    reads
        What `read` or `simulate` returns, or an array of (read, cycle, channel). A list, for a joint fit.
    dye_seq
        The peptide, such as ".0..1". In a joint fit, one for all runs or a list.
        A small `Library` is a mixture: its most abundant sequence, with the others as `contaminants`.
    start
        A mapping or JSON file in whatprot's layout, or one for each run. Any key may be absent.
        Intensities that it gives are held. A rate that it sets to 0 is an optional term: see `select_terms`.
    hold
        Names such as "p_detach" or "p_dud[0]", or a mapping or file of whatprot's fit settings.
    share
        What the runs of a joint fit have in common. By default, every chemistry rate on which they agree.
    contaminants
        Dye sequences of other peptides in the sample, whose fractions are fitted. "fixed:0" is a fixed spot.
    select_terms
        Add what the reads require: early detachment, interactions, offsets, rates that start at 0, likely
        contaminants, and separate rates for runs that differ.
    refit_intensities
        Treat given intensities as start values.
    contaminant
        Fit a fraction of outlier reads.
    correction
        "exact" conditions on a molecule having a live dye. "none" ignores unseen molecules, and
        "whatprot" imputes them but still lets a read be all duds. Both are biased, and select no terms.
    uncertainty
        "curvature" (fast and approximate), "bootstrap" or "nuts".
    draws
        The number of draws or bootstrap rounds. By default 4000, 200 and 1000 for the three methods.
    interval
        The probability of the reported intervals.
    tolerance
        The estimated distance to the optimum at which to stop: absolute for rates, relative for intensities.
    max_iterations, max_minutes
        Limits of the EM. A fit that reaches one, or is interrupted, is marked as not converged and warns.
    executor
        Where bootstrap rounds run. By default, in this process.
    seed
        Fixes the draws, together with the reads. The estimate involves no randomness.
    """
    settings = Settings(
        uncertainty,
        draws,
        interval,
        tolerance,
        max_iterations,
        max_minutes,
        seed,
        select_terms,
        share is None,
    )
    problem = make_problem(
        reads,
        dye_seq,
        start,
        hold=hold,
        share=share,
        refit_intensities=refit_intensities,
        contaminant=contaminant,
        contaminants=contaminants,
        correction=correction,
    )
    idata = solve_problem(problem, settings, executor)
    warn_if_untrusted(idata)
    return idata


@threadpool_limits.wrap(limits=1, user_api="blas")  # the passes have their own threads
def solve_problem(problem: Problem, settings: Settings, executor: Executor | None = None) -> InferenceData:
    """Return the result, without importing ArviZ."""
    rng = create_generator(settings.seed, *(run.reads for run in problem.runs))
    deadline = time.monotonic() + 60 * settings.max_minutes
    # A wrong model can converge slowly, so the terms are selected before the iteration limit is spent.
    first_limit = min(
        settings.max_iterations, SELECTION_START_ITERATIONS if settings.select_terms else math.inf
    )
    history, stop = _maximize_likelihood(
        problem, compute_pilot_values(problem), settings, first_limit, deadline, retain=settings.select_terms
    )
    is_paused = stop == "iteration limit" and first_limit < settings.max_iterations
    selection, swaps = Selection(Fit(problem, history[-1].at), {}, {}, []), {}
    check = compute_predictive_check(problem, history[-1].at.values)
    if stop == "converged" or is_paused:
        try:
            failed_runs = np.flatnonzero(get_largest_deviations(check) > MAX_DEVIATION).tolist()
            if failed_runs or has_minority_control(selection.fit):
                swaps = find_channel_swaps(selection.fit)
            if settings.select_terms and not swaps and problem.runs[0].correction == "exact":
                selection = select_model_terms(
                    selection.fit,
                    partial(_refit_until, deadline),
                    may_unshare=settings.may_unshare,
                    failed_runs=failed_runs,
                )
        except (KeyboardInterrupt, TimeoutError) as error:
            stop, is_paused = "time limit" if isinstance(error, TimeoutError) else "interrupted", False
    if selection.fit.problem is not problem or is_paused:
        problem, start = selection.fit.problem, selection.fit.at.values
        history, stop = _maximize_likelihood(problem, start, settings, settings.max_iterations, deadline)
        check = compute_predictive_check(problem, history[-1].at.values)
    selection = selection._replace(fit=Fit(problem, history[-1].at))
    draws = _draw_parameters(rng, selection.fit, stop == "converged", settings, executor)
    return build_result(selection, swaps, history, stop, draws, check, settings.interval)


def _refit_until(deadline: float, problem: Problem) -> Evaluation:
    if time.monotonic() > deadline:
        raise TimeoutError
    return refit_problem(problem)


def _maximize_likelihood(
    problem: Problem,
    start: np.ndarray,
    settings: Settings,
    max_iterations: float,
    deadline: float,
    *,
    retain: bool = False,
) -> tuple[list[Iterate], str]:
    """Return the iterates, and why they ended. With `retain`, the last keeps its per-read output."""
    history: list[Iterate] = []
    try:
        for iterate in iterate_em(problem, start, settings.tolerance, retain=retain):
            history[-1:] = [*(last._replace(at=last.at.drop_retained()) for last in history[-1:]), iterate]
            if not iterate.converged and len(history) > max_iterations:
                return history, "iteration limit"
            if not iterate.converged and time.monotonic() > deadline:
                return history, "time limit"
    except KeyboardInterrupt:
        if not history:
            raise
        return history, "interrupted"
    return history, "converged"


def _draw_parameters(
    rng: np.random.Generator, fit: Fit, is_converged: bool, settings: Settings, executor: Executor | None
) -> Draws:
    problem, best = fit
    method = settings.uncertainty if is_converged and problem.free.any() else "curvature"
    count = (settings.draws if method == settings.uncertainty else None) or DEFAULT_DRAWS[method]
    approximate_count = count if method == "curvature" else DEFAULT_DRAWS["curvature"]
    values, is_identified = draw_approximate_posterior(rng, fit, approximate_count, may_refit=is_converged)
    approximate = Draws("curvature", split_chains(values), is_identified, {}, [])
    if method == "curvature":
        return approximate
    if method == "nuts":
        from smtrace.peptide.nuts import draw_with_nuts  # NumPyro is slow to import

        values, diverging = draw_with_nuts(rng, problem, values, count)
        notes = [f"{diverging.sum()} NUTS transitions diverged."] if diverging.any() else []
        return Draws(method, values, is_identified, {"diverging": diverging}, notes)

    rounds = run_bootstrap(
        rng, problem, best.values, count, settings.tolerance, settings.max_iterations, executor
    )
    notes = [
        f"The bootstrap is incomplete: interrupted after {len(rounds.values)} rounds."
    ] * rounds.interrupted
    if rounds.failures:
        notes.append(f"{len(rounds.failures)} of {count} bootstrap rounds failed ({rounds.failures[0]}).")
    if len(rounds.values) < MIN_DRAWS:
        return approximate._replace(notes=[*notes, "The intervals come from the curvature instead."])
    sample_stats = {"round_log_likelihood": split_chains(np.array(rounds.log_likelihood))}
    return Draws(method, split_chains(np.array(rounds.values)), is_identified, sample_stats, notes)
