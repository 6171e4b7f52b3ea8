"""The one criterion of the search: the likelihood with the path summed out, less a cost for size."""

import numpy as np
import scipy

from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import Candidate
from smtrace.inference.sweep import MAX_RUN_SWEEPS
from smtrace.models.terms import TERMS
from smtrace.models.terms.baseline_jumps import compute_jump_cost

MAX_BATCHES = 12
PLATEAU_GAIN = 1e-4  # per frame: a batch that gains less has stopped rising
CLOSE_SCORES = 8.0  # scores nearer than this are measured again, for longer
# No model describes a real instrument exactly, and on enough frames spare states profit from any misfit. So
# levels must gain this fraction of the entropy of their occupancy. Splitting a level in halves then takes a
# distance of a quarter of the noise.
MISFIT_ALLOWANCE = 0.01
# Per dwell of a level, for a further state on it. This gain moves the survival curve by about 7%.
DWELL_ALLOWANCE = 0.025
# Per jump, for sharp or averaged jumps in correlated noise. A smaller gain over filtered jumps is not worth
# sweeps three times as slow.
JUMP_SHAPE_COST = 0.1


def compute_state_cost(problem: Problem) -> float:
    """Return the log-likelihood that a state must add to count: half of log(frames) for its level in
    each channel and for its kinetics, and 3 for having been picked from many."""
    return problem.model.priors.strictness * (
        0.5 * (problem.channels + 1) * float(np.log(problem.frames)) + 3
    )


def compute_size_cost(candidate: Candidate) -> float:
    """Return what a candidate's states and terms must gain in log-likelihood."""
    problem, model = candidate.problem, candidate.model
    frames = np.bincount(candidate.emission_index, candidate.occupancy)
    jump_count = candidate.counts.sum() - np.trace(candidate.counts)
    entropy = -scipy.special.xlogy(frames, frames / max(frames.sum(), 1)).sum()
    member = np.eye(len(frames))[candidate.emission_index]
    by_level = member.T @ candidate.counts @ member
    dwell_count = by_level.sum(axis=1) - np.diag(by_level)
    tied_cost = (member.sum(axis=0) - 1) @ (0.5 * np.log(problem.frames) + 3 + DWELL_ALLOWANCE * dwell_count)
    # A state's kinetics are learned from its dwells, not from each of their frames.
    lifetime = np.bincount(candidate.emission_index, candidate.lifetime) / np.bincount(
        candidate.emission_index
    )
    states = (
        len(frames) * compute_state_cost(problem)
        - model.priors.strictness * np.log(lifetime.clip(1)).sum() / 2
    )
    states += model.priors.strictness * (MISFIT_ALLOWANCE * entropy + tied_cost)
    sizes = problem.get_sizes(model)
    terms = sum(term.compute_cost(sizes, problem.frames) for term in TERMS if candidate.has_term(term.name))
    terms += JUMP_SHAPE_COST * jump_count * bool(model.correlated and (model.sharp_jumps or model.blur))
    return states + terms + len(model.jump_frames or ()) * compute_jump_cost(problem.frames)


class Scorer:
    """Runs sweeps for one search, and counts them."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.sweep_count = problem, rng, 0
        self.batch_size = 5 if problem.frames < 300_000 else 3  # sweeps between scores

    def run_sweeps(self, candidate: Candidate, count: int) -> Candidate:
        """Return the candidate after `count` sweeps, scored on all but the first."""
        run = self.problem.run_sweeps(
            int(self.rng.integers(2**63)), count, candidate.parameters, candidate.model
        )
        self.sweep_count += count
        draws = run.draws
        scores = draws.log_likelihood.sum(axis=1)[1:] - draws.cost[:-1]
        fields = (
            self.problem,
            candidate.model,
            run.parameters,
            draws.transitions[-1, :-1],
            draws.occupancy[-1],
        )
        score = scores.mean() + self.problem.log_jacobian.sum() - compute_size_cost(Candidate(*fields))
        return Candidate(
            *fields, run.labels, None, float(score) if np.isfinite(score) else -np.inf, float(scores.std())
        )

    def sweep_until_plateau(self, candidate: Candidate, reference_score: float = -np.inf) -> Candidate:
        """Sweep until the score stops rising, or until it is too slow to reach `reference_score`."""
        candidate = self.run_sweeps(candidate, self.batch_size)
        for _ in range(MAX_BATCHES):
            earlier, candidate = candidate.score, self.run_sweeps(candidate, self.batch_size)
            gap = reference_score - candidate.score
            if not candidate.score - earlier > max(
                2, PLATEAU_GAIN * self.problem.frames, candidate.score_sd / 2, gap / 6
            ):
                break
        if abs(candidate.score - reference_score) < CLOSE_SCORES:
            candidate = self.run_sweeps(
                candidate, MAX_RUN_SWEEPS if self.problem.frames < 20_000 else 2 * self.batch_size
            )
        return candidate
