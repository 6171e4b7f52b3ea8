"""Term selection: optional parameters, contaminants, and rates that differ between runs.

A score test at the current optimum ranks the terms, and a refit confirms the best by its likelihood ratio.
"""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from smtrace.peptide.candidates import TRIAL_FRACTIONS, compute_evidence
from smtrace.peptide.chemistry import compute_read_fractions
from smtrace.peptide.curvature import compute_covariance
from smtrace.peptide.diagnosis import MIN_DECLARED_FRACTION
from smtrace.peptide.initialization import START_RATES
from smtrace.peptide.likelihood import compute_fractions
from smtrace.peptide.parameters import EMISSION_KEYS, get_key
from smtrace.peptide.problem import Evaluation, Fit, Problem, tie_runs
from smtrace.peptide.sequence import list_candidates
from smtrace.peptide.states import StateLimitError
from smtrace.peptide.tables import TYPICAL_DECAY

MIN_STATISTIC = 9.0  # twice the log-likelihood gain that a term needs: three standard errors
MIN_SCORE_STATISTIC = 7.0  # for a refit to be tried
MAX_TERMS, MAX_REFITS_PER_ROUND = 16, 3
MIN_RELATIVE_STATISTIC = 0.6  # to the best term's, for a refit to be tried
MIN_RESIDUAL_INFORMATION = 1e-5  # relative; below it, the fitted parameters already span the term
START_RATE = 0.02

type Refit = Callable[[Problem], Evaluation]


class Term(NamedTuple):
    """One change to a problem."""

    kind: Literal["parameter", "contaminant", "unshared"]
    name: str  # of a parameter, or a dye sequence
    runs: tuple[int, ...]


class Selection(NamedTuple):
    """The selected model, with the test statistic of each term that was added or forbidden."""

    fit: Fit
    added: dict[Term, float]
    forbidden: dict[
        Term, float
    ]  # required by the reads, but excluded by `share`, `MAX_TERMS` or the state limit
    untested_runs: list[int]  # too many states for the contaminant test


def select_model_terms(fit: Fit, refit: Refit, *, may_unshare: bool, failed_runs: list[int]) -> Selection:
    """Add terms while the likelihood ratio supports them, then remove those that became redundant.

    `failed_runs` fail the predictive check at `fit`.
    """
    selection, rejected = Selection(fit, {}, {}, []), set[Term]()
    for number in failed_runs:
        selection = _try_replacement(selection, number, refit)
    while not has_minority_control(selection.fit):
        statistics, untested_runs = _score_terms(selection.fit)
        selection = selection._replace(untested_runs=untested_runs)
        statistics = {term: value for term, value in statistics.items() if term not in rejected}
        trials: dict[Term, tuple[float, Fit]] = {}
        for term in _list_proposals(statistics):
            try:
                trial = Fit(problem := add_term(selection.fit, term), refit(problem))
            except StateLimitError:
                selection.forbidden[term] = statistics[term]
                rejected.add(term)
                continue
            statistic = 2 * (trial.at.log_likelihood - selection.fit.at.log_likelihood)
            if statistic > _get_threshold(term):
                trials[term] = statistic, trial
            else:
                rejected.add(term)
        if not trials:
            break
        # Equivalent terms tie up to the tolerance of the refit, and then the first one listed wins.
        term = max(trials, key=lambda term: round(trials[term][0], 1))
        if (term.kind == "unshared" and not may_unshare) or len(selection.added) == MAX_TERMS:
            selection.forbidden[term] = trials[term][0]
            break
        selection.added[term] = trials[term][0]
        selection = selection._replace(fit=trials[term][1])
    return _prune_terms(selection, refit) if len(selection.added) > 1 else selection


def has_minority_control(fit: Fit) -> bool:
    """Return whether some run consists mostly of outliers and undeclared contaminants."""
    for run, indices in zip(fit.problem.runs, fit.problem.indices, strict=True):
        value = run.unpack_values(fit.at.values[indices])
        fractions = compute_read_fractions(value, run.components, compute_fractions(value["fraction"]))
        if fractions[: 1 + run.declared_count].sum() < MIN_DECLARED_FRACTION:
            return True
    return False


def add_term(fit: Fit, term: Term, fraction: float = START_RATE) -> Problem:
    """Return the problem with `term`, starting near the optimum of `fit`."""
    runs, shared = fit.problem.restart_runs(fit.at.values), fit.problem.shared
    if term.kind == "unshared":
        return tie_runs(runs, shared - {term.name})
    for number in term.runs:
        run = runs[number]
        if term.kind == "contaminant":
            runs[number] = run._replace(
                components=(*run.components, term.name),
                start=np.append(run.start, fraction),
                is_free=np.append(run.is_free, True),
                is_optional=np.append(run.is_optional, False),
            )
            continue
        index = run.names.index(term.name)
        run.is_free[index], run.start[index] = True, 0 if get_key(term.name) in EMISSION_KEYS else START_RATE
        if term.name == "p_initial_detach":  # the decay is the next entry
            run.is_free[index + 1] = run.is_optional[index + 1]
            run.start[index + 1] = run.start[index + 1] or TYPICAL_DECAY
    return tie_runs(runs, shared)


def remove_term(fit: Fit, term: Term) -> Problem:
    """Undo `add_term`."""
    runs, shared = fit.problem.restart_runs(fit.at.values), fit.problem.shared
    if term.kind == "unshared":
        return tie_runs(runs, shared | {term.name})
    for number in term.runs:
        run = runs[number]
        if term.kind == "contaminant":
            is_kept = np.array(run.names) != f"fraction[{term.name}]"
            runs[number] = run._replace(
                components=tuple(name for name in run.components if name != term.name),
                start=run.start[is_kept],
                is_free=run.is_free[is_kept],
                is_optional=run.is_optional[is_kept],
            )
            continue
        index = run.names.index(term.name)
        entries = slice(index, index + 1 + (term.name == "p_initial_detach"))
        run.is_free[entries], run.start[entries] = False, 0
    return tie_runs(runs, shared)


def _try_replacement(selection: Selection, number: int, refit: Refit) -> Selection:
    """Add the candidate that best explains most of run `number`, if there is one.

    A wrong dye sequence drives the rates to values at which no score finds the right one, so the
    candidates are ranked at generic rates.
    """
    problem, at = selection.fit
    generic = [
        START_RATES.get(get_key(label), value) for label, value in zip(problem.labels, at.values, strict=True)
    ]
    values, run = problem.clip_values(np.array(generic)), problem.runs[number]
    candidates = tuple(
        name for name in list_candidates(run.components[0], run.reads.shape[1]) if name not in run.components
    )
    try:
        gain = compute_evidence(run, values[problem.indices[number]], candidates).gain[:, -1]
        if gain.max() < MIN_STATISTIC:
            return selection
        term = Term("contaminant", candidates[gain.argmax()], (number,))
        extended = add_term(Fit(problem, at._replace(values=values)), term, TRIAL_FRACTIONS[-1])
        trial = Fit(extended, refit(extended))
    except StateLimitError:
        return selection
    if (statistic := 2 * (trial.at.log_likelihood - at.log_likelihood)) < MIN_STATISTIC:
        return selection
    return selection._replace(fit=trial, added=selection.added | {term: statistic})


def _get_threshold(term: Term) -> float:
    """Return the statistic whose tail probability is that of `MIN_STATISTIC` on one degree of freedom."""
    return chdtri(len(term.runs) - 1 if term.kind == "unshared" else 1, chdtrc(1, MIN_STATISTIC))


def _list_proposals(statistics: dict[Term, float]) -> list[Term]:
    """Return the terms to refit: the best by score, and every rate held at 0, whose score is undefined."""
    undefined = [term for term, value in statistics.items() if np.isnan(value)]
    scored = {term: value for term, value in statistics.items() if value > MIN_SCORE_STATISTIC}
    ranked = sorted(scored, key=lambda term: -round(scored[term], 3))[:MAX_REFITS_PER_ROUND]
    return undefined + [term for term in ranked if scored[term] > MIN_RELATIVE_STATISTIC * scored[ranked[0]]]


def _prune_terms(selection: Selection, refit: Refit) -> Selection:
    for term in list(selection.added)[:-1]:
        trial = Fit(problem := remove_term(selection.fit, term), refit(problem))
        selection.added[term] = 2 * (selection.fit.at.log_likelihood - trial.at.log_likelihood)
        if selection.added[term] < _get_threshold(term):
            del selection.added[term]
            selection = selection._replace(fit=trial)
    return selection


def _score_terms(fit: Fit) -> tuple[dict[Term, float], list[int]]:
    """Return the efficient score statistic of each absent term, and the runs with untested contaminants."""
    problem, at = fit
    covariance = compute_covariance(problem, at) * np.outer(problem.unit, problem.unit)
    newton_step = covariance @ at.score

    def compute_z(score: np.ndarray, variance: np.ndarray, cross_information: np.ndarray) -> np.ndarray:
        residual = variance - np.vecdot(cross_information @ covariance, cross_information)
        is_testable = residual > MIN_RESIDUAL_INFORMATION * variance
        return (score - cross_information @ newton_step) / np.sqrt(np.where(is_testable, residual, np.inf))

    statistics: dict[Term, float] = {}
    joint_z = compute_z(at.score, at.information.diagonal(), at.information)
    for index, term in _iterate_optional_terms(problem):
        z = joint_z[index] if get_key(term.name) in EMISSION_KEYS else max(joint_z[index], 0)
        statistics[term] = np.nan if problem.is_rate[index] and term.name != "p_initial_detach" else z**2

    untested_runs = []
    for number, (run, indices, totals) in enumerate(
        zip(problem.runs, problem.indices, at.totals, strict=True)
    ):
        to_joint = np.eye(len(at.values))[indices]
        run_z = compute_z(totals.score, totals.information.diagonal(), totals.information @ to_joint)
        for name, is_free, z in zip(run.names, run.is_free, run_z, strict=True):
            runs = tuple(i for i, other in enumerate(problem.runs) if name in other.names)
            if is_free and name in problem.shared and len(runs) > 1:
                term = Term("unshared", name, runs)
                statistics[term] = max(statistics.get(term, 0), z**2)
        candidates = tuple(list_candidates(run.components[0], run.reads.shape[1]))
        try:
            evidence = compute_evidence(run, at.values[indices], candidates, at.retained.get(number))
        except StateLimitError:
            untested_runs.append(number)
            continue
        z = compute_z(evidence.score, evidence.variance, evidence.cross_information @ to_joint)
        for name, statistic in zip(
            candidates, np.maximum(z.clip(0) ** 2, 2 * evidence.gain.max(axis=1)), strict=True
        ):
            if name not in run.components:
                statistics[Term("contaminant", name, (number,))] = statistic
    return statistics, untested_runs


def _iterate_optional_terms(problem: Problem) -> Iterator[tuple[int, Term]]:
    """Yield the joint index and the term of each parameter that is held at 0 by default."""
    runs_by_index: dict[int, list[int]] = {}
    for number, (run, indices) in enumerate(zip(problem.runs, problem.indices, strict=True)):
        for index in indices[run.is_optional & ~run.is_free]:
            runs_by_index.setdefault(index, []).append(number)
    for index, runs in runs_by_index.items():
        if (name := str(problem.labels[index]).partition("@")[0]) != "p_initial_detach_decay":
            yield index, Term("parameter", name, tuple(runs))
