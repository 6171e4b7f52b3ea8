"""One independent search: try proposals, keep what raises the score, and stop when nothing does."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from smtrace.inference.problem import Problem
from smtrace.inference.search import baseline_proposals, proposals
from smtrace.inference.search.candidate import Candidate, get_drift_settings
from smtrace.inference.search.initialization import (
    assign_state_per_trace,
    generate_further_starts,
    generate_steady_starts,
    has_hidden_levels,
)
from smtrace.inference.search.mixture import Histogram, replace_levels
from smtrace.inference.search.pruning import (
    compute_merge_losses,
    merge_extra_states,
    merge_states,
    prune_states,
)
from smtrace.inference.search.scoring import Scorer, compute_state_cost
from smtrace.inference.search.term_proposals import coarsen_states, propose_term, revise_term
from smtrace.models.level_grouping import LONG_LIFETIME, has_clear_levels
from smtrace.models.settings import Model
from smtrace.models.terms import TERMS, TERMS_BY_NAME
from smtrace.models.terms.drift import estimate_drift

log = logging.getLogger("smtrace.search")

MIN_GAIN = 4.0  # that counts when a proposal leaves the number of states as it was
SCORE_ERROR = 2.0  # two Monte Carlo errors of a close difference of scores; a new noise term must gain more
NEGLIGIBLE_GAIN = 2e-3  # per frame: the gain from moving the fit by a sixteenth of the noise
AMBIGUOUS_GAIN = 4.0  # below it, the data do not choose between two explanations of the baseline
LARGE_WORK = 40_000  # `Problem.work` past which less is tried
MAX_DEFICIT = 0.03  # per frame: of a coarsened trial on large data, if it is to regain its levels
MAX_ROUNDS = 6
STAGE_COUNT = 6  # of a search: the start, three parts of the first round, the other rounds, hidden states
MAX_EXTRA_STATES = 4  # beyond the levels, in a model whose size is open
FAST_LIFETIME = 6  # frames per visit below which levels are also sought in the histogram
NOISE_TERMS = tuple(
    name
    for _, name in sorted((term.search_rank, term.name) for term in TERMS if term.search_rank is not None)
)

type Proposer = Callable[[Candidate, np.random.Generator], Iterable[Candidate]]


def build_initial_model(problem: Problem) -> Model:
    """Decide every term: on if it is forced, or makes a search robust."""
    robust_terms = problem.open_terms & {"outliers", "own_levels"}
    is_on: dict[str, Any] = {
        t.name: bool(getattr(problem.model, t.name)) or t.name in robust_terms for t in TERMS
    }
    model = replace(problem.model, **is_on)
    return model.replace_term("drift", True, **get_drift_settings(problem)) if model.drift else model


def _has_clear_levels(candidate: Candidate) -> bool:
    return candidate.state_count > 1 and has_clear_levels(candidate.level, candidate.variance)


def _is_short_of_states(candidate: Candidate) -> bool:
    """Return whether clear, long-lived states fill a truncation. Correlated noise would imitate the rest."""
    problem = candidate.problem
    is_full = problem.model.infinite and candidate.state_count == problem.max_state_count
    return bool(is_full and _has_clear_levels(candidate) and candidate.lifetime.min() > LONG_LIFETIME)


class GreedySearch:
    """The state of one search. It skips the trials of terms that an earlier one has `rejected`."""

    def __init__(self, problem: Problem, rng: np.random.Generator, rejected: Iterable[tuple] = ()) -> None:
        self.problem, self.rng, self.scorer = problem, rng, Scorer(problem, rng)
        self.report_stage: Callable[[int], None] = lambda stage: None
        self.max_level_count = len(set(problem.model.level_index or ())) or problem.max_state_count
        self.budget = int(np.clip(3e7 / problem.work, 600, 6000))  # sweeps
        self.term_gains: dict[str, float] = {}  # each term's score on, less its score off
        self.rivals: dict[str, set[int]] = {}  # by term: level counts, with and without it, that score alike
        self.rejected: set[tuple] = set()  # settings of terms that clearly lost their latest trial
        self._skipped, self._tried = frozenset(rejected), set[tuple]()
        self._steady_start: Candidate | None = None  # the best without drift

    def refine_and_prune(
        self, candidate: Candidate, reference_score: float = -np.inf, *, always_prune: bool = False
    ) -> Candidate:
        """Sweep a proposal to its plateau, and prune it unless it is far behind."""
        candidate = self.scorer.sweep_until_plateau(candidate, reference_score)
        if always_prune or candidate.score > reference_score - 5 * compute_state_cost(self.problem):
            candidate = prune_states(self.scorer, candidate)[0]
            if candidate.score == -np.inf:
                candidate = self.scorer.sweep_until_plateau(candidate, reference_score)
        return candidate

    def _compute_margin(self, candidate: Candidate) -> float:
        return MIN_GAIN + 2 * candidate.score_sd + NEGLIGIBLE_GAIN * self.problem.frames

    def _keep_one_state_per_level(self, candidate: Candidate) -> Candidate:
        return (
            self.refine_and_prune(merge_extra_states(candidate)) if candidate.extra_state_count else candidate
        )

    def _refine_starts(self, starts: Iterable[Candidate], best: Candidate | None = None) -> Candidate:
        for start in starts:
            start = start.select_states(np.argsort(-start.occupancy)[: self.max_level_count])
            start = self.refine_and_prune(start, best.score if best else -np.inf)
            log.debug("start: %s", start)
            best = start if best is None or start.score > best.score else best
        assert best is not None
        return best

    def find_best_start(self) -> Candidate:
        model = build_initial_model(self.problem)
        best = self._refine_starts(generate_steady_starts(self.problem, model, self.rng))
        self._steady_start = None if model.drift else best
        if model.drift or not _has_clear_levels(best) or any(estimate_drift(best.inlier_residuals)):
            best = self._refine_starts(generate_further_starts(self.problem, model, self.rng), best)
        best = self._keep_one_state_per_level(best)
        if "own_levels" in self.problem.open_terms and has_hidden_levels(best):
            return self.refine_and_prune(assign_state_per_trace(best))
        return best

    def apply_proposals(
        self, current: Candidate, propose: Proposer, *, max_extra_count: int = 0
    ) -> Candidate:
        """Accept proposals until none helps. At most `max_extra_count` states may share a level
        with another."""
        pending = iter(propose(current, self.rng))
        while self.scorer.sweep_count < self.budget and (proposal := next(pending, None)):
            initial_count, is_larger = self.scorer.sweep_count, proposal.state_count > current.state_count
            extra_limit = max(max_extra_count, current.extra_state_count)
            if is_larger:  # a few sweeps often decide it
                proposal = self.scorer.run_sweeps(proposal, 2 * self.scorer.batch_size)
                if proposal.extra_state_count > extra_limit:
                    continue
            trial = self.refine_and_prune(proposal, current.score)
            log.debug("%s: %+.0f to %s", propose.__name__, trial.score - current.score, trial)
            self._record_rivals(current, trial)
            margin = self._compute_margin(trial) if trial.state_count == current.state_count else 0
            is_resolved = trial.extra_state_count <= extra_limit and not trial.has_undetectable_state
            if trial.score > current.score + margin and is_resolved:
                if trial.state_count > current.state_count:  # only the truncation limits these
                    self.budget += self.scorer.sweep_count - initial_count
                current, pending = trial, iter(propose(trial, self.rng))
        return current

    def _record_rivals(self, current: Candidate, trial: Candidate) -> None:
        """Note two explanations of the baseline that differ in their levels, and hardly in their score."""
        difference, gap = abs(trial.level_count - current.level_count), abs(trial.score - current.score)
        for term in ("drift", "baseline_jumps"):
            # A jump of one level spacing and one more level fit alike, so only their costs differ.
            limit = (
                compute_state_cost(self.problem)
                if (term, difference) == ("baseline_jumps", 1)
                else AMBIGUOUS_GAIN
            )
            if trial.has_term(term) != current.has_term(term) and difference and gap < limit:
                self.rivals[term] = {trial.level_count, current.level_count}

    def _add_levels(self, current: Candidate, max_count: int) -> Candidate:
        def add_level(candidate: Candidate, rng: np.random.Generator) -> Iterable[Candidate]:
            if candidate.state_count >= min(max_count, self.max_level_count):  # replace the weakest
                if candidate.state_count < 3:
                    return []
                losses, partners = compute_merge_losses(candidate)
                candidate = self.scorer.run_sweeps(
                    merge_states(candidate, int(losses.argmin()), partners[losses.argmin()]), 3
                )
            return chain(proposals.split_levels(candidate, rng), proposals.create_levels(candidate, rng))

        return self.apply_proposals(current, add_level)

    def _add_extra_states(self, current: Candidate, max_extra_count: int) -> Candidate:
        def add_hidden_state(candidate: Candidate, rng: np.random.Generator) -> Iterable[Candidate]:
            if (
                candidate.extra_state_count < max_extra_count
                and candidate.state_count < self.problem.max_state_count
            ):
                for propose in (proposals.split_bursts, proposals.split_dwells, proposals.split_noise):
                    yield from propose(candidate, rng)

        return self.apply_proposals(current, add_hidden_state, max_extra_count=max_extra_count)

    def _restore_states(self, coarsened: Candidate, original: Candidate) -> Candidate:
        """Offer a trial the levels and hidden states of its rival, since coarsening may merge true ones."""
        restored = self._add_levels(coarsened, original.state_count)
        return self._add_extra_states(restored, original.extra_state_count)

    def _take_histogram_levels(self, current: Candidate) -> Candidate:
        """Take the histogram's levels if it has more, they survive pruning, and they explain it better."""
        if (
            current.has_term("blur")
            or current.has_term("poisson")
            or np.median(current.lifetime) > FAST_LIFETIME
        ):
            return current
        histogram, cost = Histogram(current, self.rng), compute_state_cost(self.problem)
        if levels := histogram.find_more_levels(current, self.max_level_count, cost):
            trial = self.refine_and_prune(replace_levels(current, *levels))
            log.debug("histogram: %+.0f to %s", trial.score - current.score, trial)
            gain = histogram.compute_log_likelihood(trial) - histogram.compute_log_likelihood(current)
            if (
                trial.level_count > current.level_count
                and gain > cost
                and trial.score > current.score - 5 * cost
            ):
                return trial
        return current

    def _identify_trial(self, term: str, current: Candidate, proposal: Candidate) -> tuple:
        """Return what makes a proposal a repetition of an earlier one."""
        model, is_refinement = proposal.model, current.has_term(term) and proposal.has_term(term)
        settings = model.sharp_jumps, model.blur, len(model.hum_frequencies or ())
        terms = () if is_refinement else tuple(proposal.has_term(term.name) for term in TERMS)
        return (term, settings, terms), proposal.state_count, ((model.noise_order or 0) + 1) // 3

    def select_terms(self, current: Candidate, *names: str) -> Candidate:
        """Switch or revise each term if that raises the score."""
        hierarchy = None
        for name in names:
            term, was_on, best, gains = TERMS_BY_NAME[name], current.has_term(name), current, []
            if not (was_on or name in self.problem.open_terms):
                continue
            if name == "correlated" and not was_on and _is_short_of_states(current):
                continue
            if not was_on and name in NOISE_TERMS:
                hierarchy = hierarchy or coarsen_states(current)
            trials = (
                revise_term(current, term, may_coarsen=not current.extra_state_count)
                if was_on
                else propose_term(hierarchy or [current] if name in NOISE_TERMS else [current], term)
            )
            for proposal in trials:
                key = self._identify_trial(name, current, proposal)
                settings = key[0]  # whatever the numbers of states and lags
                if key in self._tried or settings in self._skipped:
                    continue
                is_new = proposal.has_term(name) and name in NOISE_TERMS
                trial = self.refine_and_prune(proposal, best.score, always_prune=is_new and not was_on)
                is_promising = (
                    self.problem.work < LARGE_WORK
                    or trial.score > best.score - MAX_DEFICIT * self.problem.frames
                )
                if is_new and is_promising and proposal.state_count < current.state_count:
                    trial = self._restore_states(trial, current)
                log.debug("%s: %+.0f to %s", name, trial.score - current.score, trial)
                if is_new or abs(trial.score - current.score) > 10 * MIN_GAIN:
                    self._tried |= {key, self._identify_trial(name, trial, trial)} if is_new else {key}
                self.rejected.discard(settings)
                if trial.score < current.score - compute_state_cost(self.problem):
                    self.rejected.add(settings)
                if proposal.has_term(name) != was_on:
                    gains.append(trial.score - current.score)
                margin = is_new * (MIN_GAIN if was_on else SCORE_ERROR)
                if trial.score > best.score + margin and not has_hidden_levels(trial):
                    best = trial
            if gains:
                self.term_gains[name] = -max(gains) if was_on else max(gains)
            if best is not current:
                current, hierarchy = best, None
        return current

    def _select_noise_before_drift(self, current: Candidate) -> Candidate:
        """Try the two terms in the other order, once.

        Under white noise, drift gains by following correlated noise, and may follow slow jumps with it.
        """
        start = self._steady_start
        if not (start and current.has_term("drift") and current.has_term("correlated")):
            return current
        self._steady_start = None
        trial = self.select_terms(self._keep_one_state_per_level(start), *NOISE_TERMS, "drift")
        return max(current, trial, key=lambda candidate: candidate.score)

    def find_levels(self, current: Candidate, max_rounds: int = MAX_ROUNDS) -> Candidate:
        """Settle the levels, the baseline and the terms."""
        for round_index in range(max_rounds):
            start = current
            self.report_stage(4 if round_index else 1)
            current = self.select_terms(
                self.apply_proposals(current, baseline_proposals.realign_traces), "own_levels", "drift"
            )
            if "baseline_jumps" in self.problem.open_terms or self.problem.model.baseline_jumps:
                current = self.apply_proposals(current, baseline_proposals.find_baseline_jumps)
            self.report_stage(2)
            current = self._keep_one_state_per_level(self.select_terms(current, *NOISE_TERMS))
            current = self._take_histogram_levels(self._select_noise_before_drift(current))
            self.report_stage(3)
            for propose in (
                baseline_proposals.replace_memory_by_steps,
                baseline_proposals.retrack_drift,
                baseline_proposals.double_nodes,
            ):
                current = self.apply_proposals(current, propose)
            # Until every term has had its turn, further states may only be standing in for one.
            max_count = max(current.state_count, 6) if round_index == 0 else self.max_level_count
            current = self._add_levels(current, max_count)
            current = self.select_terms(current, "outliers")
            has_risen = current.score > start.score + 4 * MIN_GAIN + self._compute_margin(current)
            is_full = round_index == 0 and current.state_count >= max_count
            if not (has_risen or is_full or current.state_count != start.state_count):
                break
            if self.scorer.sweep_count >= self.budget:
                return self.select_terms(current, "drift", *NOISE_TERMS)
        return current

    def add_hidden_states(self, current: Candidate) -> Candidate:
        """Add the states that differ only in their kinetics or noise."""
        self.budget = self.scorer.sweep_count + int(np.clip(1e7 / self.problem.work, 200, 2000))
        max_extra_count = MAX_EXTRA_STATES if self.problem.model.grows else self.problem.max_state_count
        larger = self._add_extra_states(current, max_extra_count)
        if larger is current:
            return current
        self.budget += 100  # a term may have stood in for those states
        return self.select_terms(larger, *(name for name in NOISE_TERMS if larger.has_term(name)))

    def find_mode(self, start: Candidate | None = None) -> Candidate:
        """Search from random starts, or go on from an unscored `start`."""
        current = (
            self._keep_one_state_per_level(self.refine_and_prune(start)) if start else self.find_best_start()
        )
        current = self.find_levels(current)
        self.report_stage(STAGE_COUNT - 1)
        return current if self.problem.model.has_scheme else self.add_hidden_states(current)
