"""Find out whether a term that the model turns off would change the answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from smtrace.inference.problem import Problem
from smtrace.inference.search.baseline_proposals import find_baseline_jumps
from smtrace.inference.search.candidate import Candidate
from smtrace.inference.search.greedy_search import NOISE_TERMS, GreedySearch
from smtrace.inference.search.term_proposals import coarsen_states, propose_term
from smtrace.models.terms import TERMS_BY_NAME


def _count_level_exits(candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
    """Return each level's exits and frames, in the order of the last channel."""
    member = np.eye(candidate.level_count)[candidate.level_index]
    member = member[:, np.argsort(candidate.level[:, -1] @ member / member.sum(axis=0))]
    counts = member.T @ candidate.counts @ member
    return counts.sum(axis=1) - np.diag(counts) + 1, candidate.occupancy @ member + 1


def _describe_change(best: Candidate, reference: Candidate) -> str:
    if reference.level_count != best.level_count:
        return f"the search finds {reference.level_count} in place of {best.level_count} levels"
    (exits, frames), (reference_exits, reference_frames) = map(_count_level_exits, (best, reference))
    log_ratio = np.log(reference_exits / reference_frames * frames / exits)
    worst = (np.abs(log_ratio) * np.sqrt(exits)).argmax()
    if abs(log_ratio[worst]) * np.sqrt(exits[worst]) > 2:  # beyond its 95% interval
        return f"a rate changes by {np.expm1(log_ratio[worst]):+.0%}"
    return ""


def describe_excluded_terms(best: Candidate, rng: np.random.Generator) -> dict[str, str]:
    """Return a sentence for each such term. Only one whose detector responds costs a further search."""
    problem, data = best.problem, best.problem.unmasked
    names = [n for n in ("drift", "baseline_jumps", *NOISE_TERMS) if getattr(problem.model, n) is False]
    names = [name for name in names if problem.is_applicable(TERMS_BY_NAME[name])]
    if not best.model.varying_brightness and data.describe_varying_brightness():
        nodes = None if isinstance(problem.model.nodes, tuple) else problem.model.nodes
        model = replace(problem.model, varying_brightness=True, shared_noise=False, nodes=nodes)
        names, reference = ["varying_brightness"], GreedySearch(Problem(data, model), rng).find_mode()
    else:
        undecided: dict[str, Any] = dict.fromkeys(names)
        opened = Problem(data, replace(problem.model, **undecided))
        start = replace(best, problem=opened)
        hierarchy = coarsen_states(start)
        if not any(
            any(
                find_baseline_jumps(start, rng)
                if name == "baseline_jumps"
                else propose_term(hierarchy, TERMS_BY_NAME[name])
            )
            for name in names
        ):
            return {}
        search = GreedySearch(opened, rng)
        reference = search.find_levels(start, max_rounds=2)
    change = _describe_change(best, reference)
    return {
        name: f"With {name}=True, which the data support, {change}."
        for name in names
        if change and reference.has_term(name)
    }
