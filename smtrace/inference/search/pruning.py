"""Which states the data support: those whose removal costs more log-likelihood than its cost."""

from dataclasses import replace

import numpy as np
import scipy

from smtrace.inference.chain import SupportTest
from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import Candidate
from smtrace.inference.search.scoring import MISFIT_ALLOWANCE, Scorer, compute_state_cost
from smtrace.inference.sweep import Draw
from smtrace.models.level_grouping import OVERLAP, SHORT_LIFETIME, compute_separation, find_spike_states
from smtrace.models.parameters import Parameters
from smtrace.models.settings import Model

FEW_FRAMES = 10
SPIKE_FRACTION = 5e-4  # of the frames; a rarer state that lasts one frame is left to the outliers


def _pool_emissions(candidate: Candidate, pair: list[int]) -> tuple[np.ndarray, np.ndarray]:
    weights = candidate.occupancy[pair] + 1e-9
    level = np.average(candidate.level[pair], axis=0, weights=weights)
    return level, np.average(
        candidate.variance[pair] + (candidate.level[pair] - level) ** 2, axis=0, weights=weights
    )


def _merge_counts(counts: np.ndarray, state: int, partner: int) -> np.ndarray:
    member = np.eye(len(counts))
    member[state] = member[partner]
    return member.T @ counts @ member


def merge_states(candidate: Candidate, state: int, partner: int) -> Candidate:
    """Return the candidate without `state`, whose frames go to `partner`; if near, they alter its
    emission."""
    joined = candidate
    if compute_separation(candidate.level, candidate.variance)[state, partner] < OVERLAP:
        joined = candidate.replace_emission(partner, *_pool_emissions(candidate, [state, partner]))
    occupancy = candidate.occupancy.copy()
    occupancy[partner] += occupancy[state]
    joined = joined.replace_counts(_merge_counts(candidate.counts, state, partner), occupancy)
    states = np.arange(candidate.state_count)
    new_states = np.where(states == state, partner, states)
    new_states -= new_states > state
    label_states = new_states if candidate.label_states is None else new_states[candidate.label_states]
    return replace(
        joined.select_states(np.delete(states, state)), labels=candidate.labels, label_states=label_states
    )


def merge_extra_states(candidate: Candidate) -> Candidate:
    """Return the candidate with one state on each level."""
    while candidate.extra_state_count:
        states = np.flatnonzero(candidate.level_index == np.bincount(candidate.level_index).argmax())
        smaller, *_, larger = states[np.argsort(candidate.occupancy[states])]
        candidate = merge_states(candidate, smaller, larger)
    return candidate


def compute_log_path(counts: np.ndarray) -> float:
    """Return the log probability of a path with these transition counts, under their frequencies."""
    return scipy.special.xlogy(counts, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)).sum()


def compute_merge_losses(candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
    """Return what each state adds to the log density of path and signal together, and the larger state
    that would best replace it. Summing the path out could only add to a state's case."""
    frames, level, variance = candidate.occupancy + 1e-9, candidate.level, candidate.variance
    both = (frames[:, None] + frames)[..., None]
    fraction = frames[:, None, None] / both
    pooled = (
        fraction * variance[:, None]
        + (1 - fraction) * variance
        + fraction * (1 - fraction) * (level[:, None] - level) ** 2
    )
    separate = fraction * np.log(variance)[:, None] + (1 - fraction) * np.log(variance)
    correlation = np.maximum(candidate.parameters.correlation, 0)
    emission_loss = (0.5 * both * (np.log(pooled) - separate) * (1 - correlation) / (1 + correlation)).sum(
        axis=-1
    )
    rank = np.argsort(np.argsort(frames))
    emission_loss[rank[:, None] >= rank] = np.inf
    partners = emission_loss.argmin(axis=1)

    merged = [compute_log_path(_merge_counts(candidate.counts, *pair)) for pair in enumerate(partners)]
    return emission_loss.min(axis=1) + compute_log_path(candidate.counts) - merged, partners


def find_weak_states(candidate: Candidate) -> list[tuple[int, int]]:
    """Return (state, partner) for each state that needs a test, the weakest first."""
    losses, partners = compute_merge_losses(candidate)
    frames = candidate.occupancy
    allowance = MISFIT_ALLOWANCE * frames * (1 + np.log1p(frames[partners] / (frames + 1)))
    # Averaged frames and spikes make convincing states that last about a frame.
    is_weak = losses < 3 * (compute_state_cost(candidate.problem) + allowance)
    is_weak |= (candidate.lifetime < SHORT_LIFETIME) & np.isfinite(losses)
    return [(int(state), int(partners[state])) for state in np.argsort(losses) if is_weak[state]]


def prune_states(
    scorer: Scorer, candidate: Candidate, trusted: frozenset[int] = frozenset(), *, quick: bool = False
) -> tuple[Candidate, np.ndarray]:
    """Remove unsupported states, weakest first. Also return the former numbers of those that stay.

    States in `trusted` are not tested. A quick test lets the other states adjust for three sweeps.
    """
    names, passed, cost = np.arange(candidate.state_count), set(trusted), compute_state_cost(scorer.problem)
    is_kept = candidate.occupancy > 0
    if not (candidate.has_term("poisson") or scorer.problem.model.outliers is False):
        is_kept &= ~find_spike_states(
            candidate.level, candidate.variance**0.5, candidate.occupancy, candidate.lifetime
        )
    # A few spikes fall on one value by chance, and the outlier density is too flat to compete for them.
    outlier_count = candidate.parameters.outlier_share * scorer.problem.frames
    max_spike_count = max(
        outlier_count * (outlier_count >= FEW_FRAMES),
        SPIKE_FRACTION * scorer.problem.frames * (scorer.problem.model.outliers is not False),
    )
    is_kept &= (candidate.lifetime >= SHORT_LIFETIME) | (candidate.occupancy > max_spike_count)
    if is_kept.any() and not is_kept.all():
        candidate, names = candidate.select_states(names[is_kept]), names[is_kept]
    while not passed.issuperset(names) and (
        untested := [pair for pair in find_weak_states(candidate) if names[pair[0]] not in passed]
    ):
        state, partner = untested[0]
        smaller = merge_states(candidate, state, partner)
        if candidate.occupancy[state] >= FEW_FRAMES or compute_merge_losses(candidate)[0][state] > cost / 2:
            if candidate.score == -np.inf:
                candidate = scorer.run_sweeps(candidate, 3 if quick else 5)
            smaller = (
                scorer.run_sweeps(smaller, 3)
                if quick
                else scorer.sweep_until_plateau(smaller, candidate.score)
            )
            if smaller.score < candidate.score:
                passed.add(int(names[state]))
                continue
        candidate, names = smaller, np.delete(names, state)
    return candidate, names


def find_supported_states(
    problem: Problem, model: Model, draws: Draw, trusted: frozenset[int], rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return which states of the last draw are supported, and how many levels they show."""
    last = Parameters(*(values[-1] for values in draws.parameters))
    candidate = Candidate(problem, model, last, draws.transitions[-1, :-1], draws.occupancy[-1])
    pruned, kept = prune_states(Scorer(problem, rng), candidate, trusted, quick=True)
    return np.isin(np.arange(model.slots), kept), pruned.level_count


def get_support_test(problem: Problem) -> SupportTest | None:
    """Return the test that `fit` applies to the chains' states; only a model with spare states has one."""
    return None if problem.is_frozen or problem.model.has_scheme else find_supported_states
