"""The evidence for each likely contaminant in a fitted run.

One backward pass in NumPy gives every candidate's likelihood, so a clean fit compiles nothing for them.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from smtrace.peptide.chemistry import (
    LevelDensity,
    compute_detach_rates,
)
from smtrace.peptide.likelihood import RetainedPass, Run, sum_per_read, sum_trees
from smtrace.peptide.messages import PerRead
from smtrace.peptide.parameters import Values
from smtrace.peptide.states import Network, Routes, build_network
from smtrace.peptide.tables import gather_trial_rates, stack_outcomes

MAX_SCREENED_STATES = 8_000
TILE_VALUES = 256_000  # states x reads of one step: in the CPU cache, with little overhead per call
# Messages start at MESSAGE_SCALE. A floor keeps them clear of slow subnormal numbers in single precision.
MESSAGE_SCALE, SINGLE_MESSAGE_FLOOR = 1e30, 1e-24
# Where the fit's likelihood is this far below the best levels', the floor could matter, so float64 is used.
MAX_SINGLE_LOG_SCALE = 35.0
MAX_LOG_PRODUCT = 700.0
MAX_RATIO = 100.0  # likelihood ratios are clipped in the score, whose normal approximation needs light tails
TRIAL_FRACTIONS = np.array([3e-4, 3e-3, 3e-2, 0.5])


class Evidence(NamedTuple):
    """Sums over reads, at a fraction of 0 of each candidate."""

    score: np.ndarray  # (candidate,)
    variance: np.ndarray  # (candidate,), of the score
    cross_information: np.ndarray  # (candidate, parameter of the run); 0 for held parameters
    gain: np.ndarray  # (candidate, trial fraction): log-likelihood gain with all other parameters held


def compute_evidence(
    run: Run, values: np.ndarray, candidates: tuple[str, ...], retained: RetainedPass | None = None
) -> Evidence:
    """Return the evidence for adding each candidate to the run's mixture, fitted at `values`.

    `retained` is a pass at `values` or a fraction of a standard error from them, which is then not repeated.
    """
    pass_values = retained.values if retained else values
    value = run.unpack_values(pass_values)
    network = build_network(candidates, *run.reads.shape[1:], MAX_SCREENED_STATES)
    likelihood = _CandidateLikelihood(network, value, run.reads.shape[1])
    tile_size = max(TILE_VALUES // len(network.level_of_state), 64)

    def summarize_tile(reads: np.ndarray, rows: PerRead, dtype: type) -> Evidence:
        density, log_scale = likelihood.compute_densities(reads, dtype)
        log_scale = np.minimum(log_scale - rows.log_likelihood, 300)
        change = density * (np.exp(log_scale) * (1 - value["p_contaminant"]))
        change -= rows.peptide_probability
        if dtype is np.float32 and (is_unlikely := log_scale > MAX_SINGLE_LOG_SCALE).any():
            change[:, is_unlikely] = 0
            unlikely_rows = PerRead(*(part[is_unlikely] for part in rows))
            precise = summarize_tile(reads[is_unlikely], unlikely_rows, np.float64)
            return sum_trees([_sum_changes(change, rows.score), precise])
        return _sum_changes(change, rows.score)

    def summarize_chunk(reads: np.ndarray, rows: PerRead) -> Evidence:
        tiles = (slice(first, first + tile_size) for first in range(0, len(reads), tile_size))
        return sum_trees(
            summarize_tile(reads[tile], PerRead(*(part[tile] for part in rows)), np.float32) for tile in tiles
        )

    evidence = sum_per_read(run, pass_values, summarize_chunk, retained)
    cross_information = evidence.cross_information @ np.eye(len(values))[run.is_free]
    score = evidence.score - cross_information @ (values - pass_values)
    gain = evidence.gain + np.outer(score - evidence.score, TRIAL_FRACTIONS)
    return Evidence(score, evidence.variance, cross_information, gain)


def _sum_changes(change: np.ndarray, scores: np.ndarray) -> Evidence:
    """Return the evidence from each (candidate, read) derivative of the log-likelihood by the fraction."""
    # Logarithms are slow, so each is taken of a product of as many factors as cannot overflow.
    group_count = math.ceil(change.shape[1] / int(MAX_LOG_PRODUCT / math.log(2 + max(change.max(), 0))))
    groups = np.arange(group_count) * change.shape[1] // group_count
    gain = [np.log(np.multiply.reduceat(1 + f * change, groups, axis=1)).sum(axis=1) for f in TRIAL_FRACTIONS]
    change = np.minimum(change, MAX_RATIO)
    return Evidence(
        change.sum(axis=1), np.vecdot(change, change), change @ scores.astype(float), np.array(gain).T
    )


class _CandidateLikelihood:
    """The likelihood of a visible read under each component of a network."""

    def __init__(self, network: Network, value: Values, cycle_count: int) -> None:
        log_outcomes = np.log(stack_outcomes(gather_trial_rates(value | {"fraction": np.empty(0)})))
        size = len(network.level_of_state)

        def build_matrix(routes: Routes) -> csr_array:
            probability = routes.ways * np.exp(np.tensordot(routes.trials, log_outcomes))
            return csr_array((probability, (routes.source, routes.target)), (routes.source.max() + 1, size))

        cycle, states = build_matrix(network.cycle).tocoo(), np.arange(size)
        indices = np.append(cycle.row, states), np.append(cycle.col, np.full(size, size - 1))
        membership = _build_membership(network.level_of_state, len(network.level_counts))
        steps = []
        for detach in compute_detach_rates(value, cycle_count - 1)[::-1, None] * network.is_mobile:
            probability = np.append(cycle.data * (1 - detach[cycle.row]), detach)
            transition = csr_array((probability, indices)) @ membership
            representatives, membership = _lump_states(transition, network.level_of_state)
            steps.append((transition[representatives], network.level_of_state[representatives]))
        self.steps = {
            dtype: [(transition.astype(dtype), levels) for transition, levels in steps]
            for dtype in (np.float32, np.float64)
        }
        visible = build_matrix(network.labelling)[:, :-1]
        initial = csr_array(visible / np.maximum(visible.sum(axis=1), 1e-300)[:, None])
        self.initial = initial @ membership[:-1] / MESSAGE_SCALE
        self.density = LevelDensity(value, network.level_counts)

    def compute_densities(self, reads: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """Return scaled float64 (candidate, read) densities, and each read's log scale."""
        density, log_scale = self.density.compute_scaled(reads, dtype)
        message = density[-1] * MESSAGE_SCALE
        for (transition, levels), image in zip(self.steps[dtype], density[-2::-1], strict=True):
            if dtype is np.float32:
                message += SINGLE_MESSAGE_FLOOR * MESSAGE_SCALE
            message = transition @ message
            message *= image.take(levels, axis=0)
        return self.initial @ message, log_scale


def _lump_states(transition: csr_array, level_of_state: np.ndarray) -> tuple[np.ndarray, csr_array]:
    """Return one state of each class, and the (state, class) membership matrix.

    States of one level with equal rows of `transition` have equal backward messages, and form a class.
    Late in a read, that merges the sequences that differ only beyond the remaining cycles.
    """
    transition.sort_indices()
    class_of_key: dict[tuple, int] = {}
    columns, weights = transition.indices, transition.data.astype(np.float32)  # equal up to rounding
    class_of_state = np.array(
        [
            class_of_key.setdefault(
                (level, columns[first:end].tobytes(), weights[first:end].tobytes()), len(class_of_key)
            )
            for level, (first, end) in zip(
                level_of_state.tolist(), pairwise(transition.indptr.tolist()), strict=True
            )
        ]
    )
    return np.unique(class_of_state, return_index=True)[1], _build_membership(
        class_of_state, len(class_of_key)
    )


def _build_membership(class_of_state: np.ndarray, class_count: int) -> csr_array:
    return eye_array(class_count, format="csr")[class_of_state]
