"""Proposals that switch a term of the model on or off, or change its settings."""

from collections.abc import Iterator

import numpy as np

from smtrace.inference.search.candidate import Candidate
from smtrace.inference.search.pruning import compute_log_path, compute_merge_losses, merge_states
from smtrace.inference.search.scoring import compute_size_cost
from smtrace.models.level_grouping import compute_separation
from smtrace.models.terms import Term

MAX_SLICE_SEPARATION = 3.7  # standard deviations between states that may only describe one level's noise
MAX_TRANSIENT_LIFETIME = 2.5  # frames per visit


def coarsen_states(candidate: Candidate) -> list[Candidate]:
    """Return the candidate, then with ever fewer of the states that could stand in for a missing term."""
    hierarchy = [candidate]
    while True:
        losses, partners = compute_merge_losses(candidate)
        distance = compute_separation(candidate.level, candidate.variance)[np.arange(len(partners)), partners]
        is_transient = (candidate.lifetime < MAX_TRANSIENT_LIFETIME) & (
            candidate.occupancy < candidate.occupancy.max() / 2
        )
        losses = np.where((distance < MAX_SLICE_SEPARATION) | is_transient, losses, np.inf)
        if not np.isfinite(losses).any():
            return hierarchy
        hierarchy.append(
            candidate := merge_states(candidate, int(losses.argmin()), partners[losses.argmin()])
        )


def estimate_score(candidate: Candidate) -> float:
    """Return the score with the path held, up to a constant. It takes no sweep, and so no compilation."""
    residuals, path, count = candidate.inlier_residuals, candidate.path.astype(int), candidate.state_count
    white = np.where(np.isnan(residuals.innovations), residuals.values, residuals.innovations)
    counts = np.bincount(path[:-1] * count + path[1:], minlength=count**2).reshape(count, count)
    log_signal = -np.nansum(np.minimum(white**2, 25) / 2 + np.log(residuals.sd))
    return float(log_signal + compute_log_path(counts) - compute_size_cost(candidate))


def propose_term(hierarchy: list[Candidate], term: Term) -> Iterator[Candidate]:
    """Yield candidates with a term that is off turned on, where its detector promises a higher score.

    `hierarchy` comes from `coarsen_states`. Of the members that promise a gain, the coarsest and
    the best are tried. So is the one with two states: with one, nothing keeps the drift from absorbing
    slow jumps.
    """
    options, reference = [], None
    for candidate in hierarchy:
        proposals = list(_apply_estimates(candidate, term))
        if proposals and candidate is not hierarchy[0]:
            reference = estimate_score(hierarchy[0]) if reference is None else reference
            options.append((proposals[0][0] + estimate_score(candidate) - reference, proposals))
        elif proposals:
            options.append((proposals[0][0], proposals))
    if promising := [option for option in options if option[0] > 0]:
        is_single = promising[-1][1][0][1].state_count == 1
        selected = [*promising[: -2 - is_single : -1], max(promising, key=lambda option: option[0])]
        for _, proposals in {id(option): option for option in selected}.values():
            yield from (proposal for _, proposal in proposals)


def _apply_estimates(candidate: Candidate, term: Term) -> Iterator[tuple[float, Candidate]]:
    """Yield each estimate that keeps the user's settings and is worth its cost, with its net gain."""
    problem = candidate.problem
    for gain, settings, values in term.estimate_effect(candidate.inlier_residuals):
        if all(getattr(problem.model, name) in (None, value) for name, value in settings.items()):
            cost = term.compute_cost(
                problem.get_sizes(candidate.model.replace_term(term.name, True, **settings)), problem.frames
            )
            if gain > cost * (term.name in problem.open_terms):
                yield gain - cost, candidate.replace_term(term.name, True, settings, **values)


def revise_term(candidate: Candidate, term: Term, *, may_coarsen: bool) -> Iterator[Candidate]:
    """Yield a candidate without a term that is on and may not be needed, or with that term estimated anew."""
    problem, without = candidate.problem, candidate.replace_term(term.name, False)
    estimates = list(_apply_estimates(without, term))
    cost = term.compute_cost(problem.get_sizes(candidate.model), problem.frames)
    if term.name in problem.open_terms and all(gain <= 2 * cost for gain, _ in estimates):
        yield without
    elif term.name != "drift" and (term.settings or (term.name == "tails" and problem.model.tails)):
        # States that slice an offset hide part of its amplitude.
        if may_coarsen and term.offset and len(hierarchy := coarsen_states(without)) > 1:
            yield from (proposal for _, proposal in _apply_estimates(hierarchy[-1], term))
        yield from (proposal for _, proposal in estimates)
