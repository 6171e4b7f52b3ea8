"""Several independent searches, and the one model and the initial values that come out of them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from smtrace.inference.plan import SamplingPlan
from smtrace.inference.problem import SLOT_COUNTS, Problem
from smtrace.inference.search.candidate import Candidate
from smtrace.inference.search.excluded_terms import describe_excluded_terms
from smtrace.inference.search.greedy_search import LARGE_WORK, STAGE_COUNT, GreedySearch
from smtrace.inference.search.pruning import compute_merge_losses, merge_extra_states
from smtrace.inference.search.scheme import fit_scheme
from smtrace.inference.search.scoring import Scorer, compute_state_cost
from smtrace.inference.search.stated_priors import apply_stated_priors
from smtrace.inference.search.subsample import build_subsample, extend_candidate, has_frame_dependence
from smtrace.inference.workers import Workers, create_generator
from smtrace.models.settings import Model
from smtrace.models.terms import TERMS
from smtrace.models.terms.poisson import has_poisson_dispersion
from smtrace.models.unmasked_data import UnmaskedData

SEARCH_STREAM, FINISH_STREAM = 0, 1
EXTRA_ROUNDS = 2  # of two searches each, while only one has found the best mode
RARE_OCCUPANCY = 0.01
SPACING_TOLERANCE = 0.25  # standard deviations of the noise
FEW_PHOTONS = 5  # per frame; below this a Normal is no rival to the Poisson


class SearchOutcome(NamedTuple):
    candidate: Candidate
    term_gains: dict[str, float]
    rivals: dict[str, set[int]]
    rejected: set[tuple]


class Consensus(NamedTuple):
    """The best outcome of several searches."""

    best: SearchOutcome
    agreeing: list[Candidate]  # of the searches that reached its mode, by falling score
    outcomes: list[SearchOutcome]


def build_problems(data: UnmaskedData, model: Model) -> list[Problem]:
    """Return a problem for each family of noise that is worth a search, with `varying_brightness` decided."""
    if model.poisson and not data.is_counts():
        raise ValueError("poisson=True needs photon counts, but the signal has negative or fractional values")
    if model.varying_brightness is None:
        needs_both = model.shared_noise or isinstance(model.nodes, tuple) or model.priors.has_signal_units
        is_varying = not needs_both and bool(data.describe_varying_brightness())
        model = replace(model, varying_brightness=is_varying)
    families = [model.poisson or False]
    allows_counts = all(term.allows_counts or not getattr(model, term.name) for term in TERMS)
    if model.poisson is None and allows_counts and data.is_counts():
        total = data.signal.sum(axis=1) if model.varying_brightness else None
        if has_poisson_dispersion(data.signal, total):  # conditional on the total, scores are not comparable
            families = (
                [True] if total is not None or (data.scales.centre < FEW_PHOTONS).all() else [True, False]
            )
    priors = model.priors.drop_stated_priors()  # they name states, which exist only after the search
    return [Problem(data, replace(model, poisson=family, priors=priors)) for family in families]


def _run_search(
    problem: Problem, seed: int, index: int, start: Candidate | None = None, rejected: Iterable[tuple] = ()
) -> SearchOutcome:
    search = GreedySearch(problem, create_generator(seed, SEARCH_STREAM, index), rejected)
    stages = problem.search_stages
    search.report_stage = lambda stage: stages.update({index: max(stage, stages.get(index, 0))})
    return SearchOutcome(search.find_mode(start), search.term_gains, search.rivals, search.rejected)


def _run_searches(workers: Workers, seed: int, first_index: int, plans: list[tuple]) -> list[SearchOutcome]:
    """Run a search for each problem and further arguments in `plans`, and report progress in stages."""
    indexed = list(enumerate(plans, first_index))
    return workers.run_tasks(
        [partial(_run_search, problem, seed, index, *rest) for index, (problem, *rest) in indexed],
        "searching",
        first_index * STAGE_COUNT,
        (first_index + len(plans)) * STAGE_COUNT,
        size=len(plans) * STAGE_COUNT,
        count_parts=lambda: sum(problem.search_stages.get(index, 0) for index, (problem, *_) in indexed),
    )


def _count_main_levels(candidate: Candidate) -> int:
    """Count the levels. Large real data hold many rare ones, of which each search finds some."""
    occupancy = np.bincount(candidate.level_index, candidate.occupancy) / candidate.occupancy.sum()
    return int((occupancy >= RARE_OCCUPANCY * (candidate.problem.work > LARGE_WORK)).sum())


def _is_same_mode(one: Candidate, best: Candidate) -> bool:
    if one.model.poisson != best.model.poisson:
        return False
    if one.state_count == best.state_count and one.score > best.score - 2 * compute_state_cost(best.problem):
        return True
    distance = np.sqrt(((one.drift - best.drift) ** 2).mean(axis=0) / np.median(best.variance, axis=0))
    return _count_main_levels(one) == _count_main_levels(best) and bool((distance < 0.5).all())


def _explain_terms(
    best: Candidate, requested: Model, gains: dict[str, float], family_count: int
) -> dict[str, str]:
    problem, data, reasons = best.problem, best.problem.unmasked, {}
    for name in (term.name for term in TERMS):
        is_on = best.has_term(name)
        if getattr(requested, name) is not None:
            reasons[name] = "set by the model"
        elif name == "poisson" and family_count > 1:
            reasons[name] = f"scores {'higher' if is_on else 'lower'} than Normal noise"
        elif name == "poisson":
            reasons[name] = f"the signal {'is' if is_on else 'is not'} counts with a Poisson spread"
        elif name == "varying_brightness" and data.fret:
            cause = data.describe_varying_brightness()
            reasons[name] = (
                cause
                if is_on
                else "the model has a setting for each channel"
                if cause
                else "the total intensity is steady"
            )
        elif name not in problem.open_terms:
            reasons[name] = "does not apply to these data"
        elif name in gains and (gains[name] > 0) == is_on:
            reasons[name] = f"changes the search's score by {gains[name]:+.0f}"
        else:
            reasons[name] = f"is {'' if is_on else 'not '}part of the solution that scores highest"
    return reasons


def _has_ambiguous_jump(best: Candidate) -> bool:
    """Return whether a baseline jump moves one level onto another."""
    sd, spacings = np.sqrt(best.variance.mean(axis=0)), best.level[:, None] - best.level
    sizes = best.parameters.baseline_jump
    spacings = spacings[best.level_index[:, None] != best.level_index]
    jumps = sizes.mT[
        np.arange(sizes.shape[-1])
        < np.bincount([t for t, _ in best.model.jump_frames or ()], minlength=len(sizes))[:, None]
    ]
    return bool((np.abs(jumps[:, None] - spacings) < SPACING_TOLERANCE * sd).all(axis=-1).any())


def _choose_starts(best: Candidate, others: list[Candidate], chain_count: int) -> list[Candidate]:
    """Start each chain from its own search's result if that reached this model, or else from one that did."""
    problem, requested = best.problem, best.problem.model
    if problem.is_frozen:  # so that a slot holds the same state in every chain
        best, *others = (
            one.select_states(np.lexsort((one.lifetime, one.level[:, 0]))) for one in (best, *others)
        )
    starts = [one for one in others if one.model == best.model] or [best]
    if not (problem.is_frozen or requested.has_scheme):
        size = (
            next(count for count in SLOT_COUNTS if count > best.state_count)
            if requested.grows
            else requested.slots
        )
        starts = [one.select_states(np.argsort(-one.occupancy)).add_spare_states(size) for one in starts]
    return list(islice(cycle(starts), chain_count))


def _finish_search(best: Candidate, seed: int) -> tuple[Candidate, dict[str, str]]:
    rng, requested = create_generator(seed, FINISH_STREAM), best.problem.model
    doubts = {} if requested.paper else describe_excluded_terms(best, rng)
    return fit_scheme(Scorer(best.problem, rng), best, requested) if requested.has_scheme else best, doubts


def _find_consensus(problems: list[Problem], seed: int, workers: Workers, *, is_thorough: bool) -> Consensus:
    """Search from random starts, two at a time, until two reach the best mode."""
    outcomes: list[SearchOutcome] = []
    is_large, planned = problems[0].work > LARGE_WORK, (problems * 2)[:2]
    for round_index in range(1 + EXTRA_ROUNDS):
        outcomes += _run_searches(workers, seed, len(outcomes), [(problem,) for problem in planned])
        outcomes.sort(key=lambda outcome: -outcome.candidate.score)
        best = outcomes[0].candidate
        agreeing = [one for one, *_ in outcomes if _is_same_mode(one, best)]
        # Drift can slip by a level in two searches alike, so small data get two more.
        is_confirmed = len(agreeing) > 1 and (
            round_index or is_large or not (best.model.drift and is_thorough)
        )
        if is_confirmed or (is_large and round_index):
            break
        planned = [_select_family(problems, best)] * 2
    return Consensus(outcomes[0], agreeing, outcomes)


def _select_family(problems: list[Problem], candidate: Candidate) -> Problem:
    return next(problem for problem in problems if problem.model.poisson == candidate.model.poisson)


def _find_consensus_on_subsample(problems: list[Problem], seed: int, workers: Workers) -> Consensus | None:
    """Search a subsample, and go on from its best outcome on all frames. Return None if none serves."""
    subsamples = [subsample for problem in problems if (subsample := build_subsample(problem))]
    if len(subsamples) < len(problems):
        return None
    consensus = _find_consensus([part.problem for part in subsamples], seed, workers, is_thorough=False)
    best, count = consensus.best.candidate, len(consensus.outcomes)
    if has_frame_dependence(best.model):
        return None
    problem = _select_family(problems, best)
    starts = [one for one, *_ in consensus.outcomes if one.model.poisson == best.model.poisson]
    # A subsample may be too small to settle a level. The runner-up then goes on too, and all frames decide.
    starts = [one for one in starts if not has_frame_dependence(one.model)][
        : 1 + (len(consensus.agreeing) < 2)
    ]
    subsample = subsamples[problems.index(problem)]
    plans = [
        (problem, extend_candidate(start, subsample, problem), consensus.best.rejected) for start in starts
    ]
    outcomes = _run_searches(workers, seed, count, plans)
    outcome = max(outcomes, key=lambda outcome: outcome.candidate.score)
    confirmed_count = sum(_is_same_mode(one, outcome.candidate) for one, *_ in outcomes)
    agreeing_count = max(len(consensus.agreeing), confirmed_count)
    return Consensus(outcome, [outcome.candidate] * agreeing_count, [outcome] * count)


def find_plan(
    problems: list[Problem], requested: Model, chain_count: int, seed: int, workers: Workers
) -> SamplingPlan:
    """Decide the model, and where each chain starts."""
    (best, gains, *_), agreeing, outcomes = _find_consensus_on_subsample(
        problems, seed, workers
    ) or _find_consensus(problems, seed, workers, is_thorough=chain_count > 2)
    completed_count = (len(outcomes) + 2) * STAGE_COUNT
    ((finished, doubts),) = workers.run_tasks(
        [partial(_finish_search, best, seed)], "searching", completed_count, completed_count + 1
    )
    for term, counts in (pair for outcome in outcomes for pair in outcome.rivals.items()):
        if best.level_count in counts:
            low, high = sorted(counts)
            doubts[term] = (
                f"The data fit {low} level{'s' * (low > 1)} with {term.replace('_', ' ')} "
                f"about as well as {high} without."
            )
    if requested.baseline_jumps is None and _has_ambiguous_jump(best):
        doubts["baseline_jumps"] = (
            "The baseline seems to jump by one level spacing, which another level would explain too."
        )
    starts = _choose_starts(finished, agreeing, chain_count)
    plan = SamplingPlan(
        starts[0].model,
        [start.parameters for start in starts],
        finished.state_count,
        finished.level_count,
        len(outcomes),
        len(agreeing),
        _explain_terms(finished, requested, gains, len(problems)),
        doubts,
        float(min(compute_merge_losses(merge_extra_states(best))[0].min(), 1e30)),
    )
    return apply_stated_priors(best.problem, plan, requested.priors)
