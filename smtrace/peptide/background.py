"""Reads from outside the library: random peptides with the library's composition, and outliers.

Under one generator of `composition`, an Edman step removes a live dye, chosen uniformly, with a probability
that does not depend on their number. So one small hidden Markov model sums over all such peptides.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import gammaln

from smtrace.peptide.chemistry import (
    LevelDensity,
    build_thinning_matrix,
    compute_brightness,
    compute_detach_rates,
    compute_emission,
)
from smtrace.peptide.composition import Composition
from smtrace.peptide.contaminant import Scales, compute_outlier_log_density
from smtrace.peptide.parameters import Values
from smtrace.peptide.reads import CHUNK_READS
from smtrace.peptide.schedules import factorize_rows

MAX_COUNT_STEPS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])  # reads share a few state spaces
MAX_STATES = 6000
COUNT_MARGIN = 3.0  # standard deviations
TILE_VALUES = 2**14
OUTLIER_BRIGHTNESS = 4.0  # dyes


def compute_background_densities(reads: np.ndarray, value: Values, composition: Composition) -> np.ndarray:
    """Return two rows: the log density of each read as a random peptide, and as an outlier.

    The first is NaN for a read with more than `MAX_STATES` possible dye counts.
    """
    log_density, max_counts = np.full((2, len(reads)), np.nan), np.empty((len(reads), reads.shape[2]), int)
    scales = Scales(value["offset"], value["bg_sig"], OUTLIER_BRIGHTNESS * value["mu"])
    for start in range(0, len(reads), CHUNK_READS):
        chunk = reads[rows := slice(start, start + CHUNK_READS)].astype(float)
        log_density[1, rows] = compute_outlier_log_density(chunk.transpose(1, 2, 0), scales)
        max_counts[rows] = _bound_counts(chunk.max(axis=1), value)
    first, box = factorize_rows(max_counts.T)
    order = np.argsort(box, kind="stable")
    for counts, indices in zip(
        max_counts[first], np.split(order, np.bincount(box).cumsum()[:-1]), strict=True
    ):
        if (state_count := np.prod(counts + 1.0)) <= MAX_STATES:
            model = _RandomPeptideModel(value, composition, counts, reads.shape[1])
            for tile in np.array_split(indices, -(-len(indices) // max(TILE_VALUES // int(state_count), 8))):
                log_density[0, tile] = model.compute_log_likelihood(reads[tile].astype(float))
    return log_density


def _bound_counts(intensity: np.ndarray, value: Values) -> np.ndarray:
    """Return an upper bound on the live dyes behind each (read, channel) intensity."""
    counts = np.arange(1, MAX_COUNT_STEPS[-1] + 1)[:, None]
    mean, variance = compute_emission(value, counts)
    thresholds = np.maximum.accumulate(mean - COUNT_MARGIN * np.sqrt(variance)).T
    bound = np.array(
        [row.searchsorted(column) for row, column in zip(thresholds, intensity.T, strict=True)]
    ).T
    if value["effect"].any() or value["flat_effect"].any():
        bound = np.maximum(bound, 1)
        bound = np.ceil(bound * np.maximum(bound / compute_brightness(value, bound), 1))
    return MAX_COUNT_STEPS.take(MAX_COUNT_STEPS.searchsorted(bound), mode="clip")


class _RandomPeptideModel:
    """The states are (density class or blocked, live dyes by channel), up to `max_counts`."""

    def __init__(
        self, value: Values, composition: Composition, max_counts: np.ndarray, cycle_count: int
    ) -> None:
        counts = np.indices(max_counts + 1).reshape(len(max_counts), -1).T
        total = counts.sum(axis=1)
        survival = (1 - value["p_dud"]) * (1 - value["p_bleach"]) ** np.arange(cycle_count)[:, None]
        live = composition.sites * survival[0]
        ratio = live / (live.sum(axis=-1) + composition.end)[..., None]
        log_ways = gammaln(total + 1) - gammaln(counts + 1).sum(axis=1)
        visibility = composition.compute_visibility(value["p_dud"])
        by_generator = np.exp(log_ways + np.log(np.maximum(ratio, 1e-300)) @ counts.T) * (total > 0)
        initial = np.einsum("dg,dgs->ds", composition.weight * (1 - visibility), by_generator)
        initial /= np.vdot(composition.weight, visibility)
        p_blocked = value["p_initial_block"]
        self.initial = np.vstack([(1 - p_blocked) * initial, p_blocked * initial.sum(axis=0)])
        p_live = composition.sites @ survival[1:].T + composition.end[..., None]  # of the N-terminal residue
        weight = composition.weight / composition.weight.sum(axis=1, keepdims=True)
        self.p_removal = (1 - value["p_edman_failure"]) * np.einsum("dg,dgt->td", weight, p_live)
        self.detach, self.p_block = (
            compute_detach_rates(value, cycle_count - 1),
            value["p_cyclic_block"].item(),
        )
        self.bleach = [
            build_thinning_matrix(*pair) for pair in zip(value["p_bleach"], max_counts, strict=True)
        ]
        # One Edman step that removes a dye, minus the identity.
        state, channel = np.nonzero(counts)
        target = np.ravel_multi_index(
            (counts[state] - np.eye(len(max_counts), dtype=int)[channel]).T, max_counts + 1
        )
        removal = csr_array((counts[state, channel] / total[state], (target, state)), (len(counts),) * 2)
        self.removal = removal - diags_array((total > 0).astype(float))
        self.density = LevelDensity(value, counts)

    def compute_log_likelihood(self, reads: np.ndarray) -> np.ndarray:
        density, log_scale = self.density.compute_scaled(reads)
        message = self.initial[..., None] * density[0]
        for image, detach, p_removal in zip(density[1:], self.detach, self.p_removal, strict=True):
            total, leading_size = message.sum(axis=(0, 1)), len(message)
            for matrix in self.bleach:
                if len(matrix) > 1:
                    message = matrix @ message.reshape(leading_size, len(matrix), -1)
                leading_size *= len(matrix)
            *layers, blocked = message = message.reshape(-1, *image.shape)
            blocked += self.p_block * message[:-1].sum(axis=0)
            for free, probability in zip(layers, p_removal, strict=True):
                free += probability * (self.removal @ free)
            message[:-1] *= (1 - self.p_block) * (1 - detach) * image
            blocked *= (1 - detach) * image
            blocked[0] += detach * total * image[0]
        with np.errstate(divide="ignore"):
            return np.log(message.sum(axis=(0, 1))) + log_scale
