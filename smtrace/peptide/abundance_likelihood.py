"""The likelihood of protein amounts: its maximum, and a compact approximation around it for sampling.

The parameters are `counts`, the expected numbers of reads from each group of proteins, and then from random
peptides and from outliers. The log-likelihood is sum_r log(sum_p counts_p f_p(r)) - sum_p counts_p, where
f_p is the density of a visible read. Dividing by the visibility is the correction for unseen peptides.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array, vstack

from smtrace.peptide.library_view import EncodedLibrary, LibraryView
from smtrace.peptide.scanning import Tile, count_threads, create_progress_bar, scan_reads
from smtrace.peptide.schedules import factorize_rows

ENTRY_CUT = 1e-5  # the posterior, under equal amounts, below which a node is dropped from a read
FULL_PRECISION_READS = 1_000_000  # beyond it the cut rises with the square of the reads, to bound the memory
MAX_LOG_RATIO = 50.0
PSEUDO_READS = 0.5
MAX_EM_ROUNDS, EM_TOLERANCE = 30, 1e-3  # a round is three passes; the tolerance is its gain in nats per count
SURROGATE_CUT = 1e-3  # a node below this posterior, times the root of the class size, is linearised
MIN_CONSTANT = 1e-9  # keeps the logarithm finite


class ReadBatch(NamedTuple):
    """Reads of one view. Their densities are divided by the library's under equal amounts."""

    reads: np.ndarray
    likelihood: csr_array  # (read, node)
    log_scale: np.ndarray


class ViewData(NamedTuple):
    """The reads of one view."""

    membership: csr_array  # (node, sequence): dud factors
    batches: list[ReadBatch]


class Surrogate(NamedTuple):
    """sum_c size_c log(constant_c + posterior_c @ ratios @ composition @ counts) - cost @ counts."""

    size: np.ndarray
    constant: np.ndarray
    posterior: csr_array  # (class, node), at the reference counts
    ratios: csr_array  # (node, sequence): a node's amount relative to the reference
    composition: csr_array  # (sequence, group)
    cost: np.ndarray

    def evaluate_counts(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood of (group, chain) counts, and its gradient."""
        amounts = self.composition @ counts.astype(np.float32)
        density = self.posterior @ (self.ratios @ amounts) + self.constant[:, None]
        gradient = self.composition.T @ (self.ratios.T @ (self.posterior.T @ (self.size[:, None] / density)))
        log_likelihood = np.einsum("c,ck->k", self.size, np.log(density), dtype=float) - self.cost @ counts
        return log_likelihood, gradient - self.cost[:, None]


class AbundanceLikelihood:
    """The stored likelihoods of all reads."""

    def __init__(
        self,
        reads: np.ndarray,
        library: EncodedLibrary,
        composition: csr_array,
        background: np.ndarray,
        visible_weight: float,
        progress: bool | None,
    ) -> None:
        """Scan the reads. `background`, of (2, read) log densities, is overwritten.

        `composition` is (sequence, group): the peptide molecules behind one visible read.
        """
        self.composition, self.background, self.progress = composition, background, progress
        cut = ENTRY_CUT * max(len(reads) / FULL_PRECISION_READS, 1) ** 2
        self.views, is_matched = [], np.zeros(len(reads), bool)
        sequences = np.arange(len(library.weights), dtype=np.int32)
        for view, batches in scan_reads(
            reads, library, lambda view: partial(_store_tile, view, visible_weight, cut), progress=progress
        ):
            membership = csr_array((view.dud_factor, (view.node_of_sequence.astype(np.int32), sequences)))
            self.views.append(ViewData(membership, batches))
            for batch in batches:
                is_matched[batch.reads] = True
                background[:, batch.reads] -= batch.log_scale
        background[:, ~is_matched] -= background[:, ~is_matched].max(axis=0)
        excess = np.maximum(background.max(axis=0) - MAX_LOG_RATIO, 0)
        self.background = np.exp(background - excess)

    def maximize_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return counts near the fixed point of EM with `PSEUDO_READS` added to each, by SQUAREM."""
        with (
            ThreadPoolExecutor(count_threads()) as threads,
            create_progress_bar(self.progress, "Maximising", None, "rounds") as bar,
        ):
            update, max_step = partial(self._update_counts, threads.map), 4.0
            point = np.log(counts)
            for _ in range(MAX_EM_ROUNDS):
                first, objective = update(point)
                second, _ = update(first)
                change, curvature = first - point, second - 2 * first + point
                weight = np.exp(second)
                step = np.clip(np.sqrt(weight @ change**2 / (weight @ curvature**2 + 1e-300)), 1, max_step)
                proposal = second + (point + 2 * step * change + step**2 * curvature - second).clip(-3, 3)
                stabilised, proposed_objective = update(proposal)
                is_better = proposed_objective >= objective - 1e-7 * weight.sum()  # single-precision rounding
                point = stabilised if is_better else second
                max_step = max_step * (4 if step == max_step else 1) if is_better else max(step / 4, 1)
                bar.update()
                if is_better and proposed_objective - objective < EM_TOLERANCE * len(point):
                    break
        return np.exp(point)

    def compute_origins(self, counts: np.ndarray) -> np.ndarray:
        """Return each read's posterior of (library, random peptide, outlier)."""
        density = np.vstack([np.zeros(self.background.shape[1]), counts[-2:, None] * self.background])
        amounts = self.composition @ counts[:-2]
        for membership, batches in self.views:
            for batch in batches:
                density[0, batch.reads] = batch.likelihood @ (membership @ amounts).astype(np.float32)
        return density / density.sum(axis=0)

    def build_surrogate(self, counts: np.ndarray) -> Surrogate:
        """Return an approximation with the exact gradient at `counts`, and no more curvature.

        Reads with the same most likely and most probable nodes are replaced by their mean posterior.
        """
        amounts, background = self.composition @ counts[:-2], counts[-2:] @ self.background
        sizes, posteriors, ratios = [], [], []
        linear = np.zeros(len(amounts))
        for membership, batches in self.views:
            nodes = np.maximum(membership @ amounts, 1e-30)
            parts = [_merge_reads(batch, nodes, background) for batch in batches]
            keys, size, total = zip(*parts, strict=True)
            _, size, total = _sum_by_key(np.hstack(keys), np.concatenate(size), vstack(total, "csr"))
            is_small = total.data < SURROGATE_CUT * np.repeat(np.sqrt(size), np.diff(total.indptr))
            ratio = diags_array(1 / nodes) @ membership
            linear += np.bincount(total.indices, total.data * is_small, len(nodes)) @ ratio
            total.data[is_small] = 0
            total.eliminate_zeros()
            used = np.unique(total.indices)
            sizes.append(size)
            posteriors.append(diags_array(1 / size) @ total[:, used])
            ratios.append(ratio[used])
        posterior = block_diag(posteriors, "csr", np.float32)
        return Surrogate(
            np.concatenate(sizes).astype(np.float32),
            np.maximum(1 - posterior.sum(axis=1), MIN_CONSTANT),
            posterior,
            vstack(ratios, "csr", np.float32),
            self.composition.astype(np.float32),
            np.maximum(1 - linear @ self.composition, PSEUDO_READS / counts[:-2] / 2),
        )

    def _update_counts(self, map_batches: Callable, log_counts: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the log counts after one EM step, and the penalised log-likelihood before it."""
        counts = np.exp(log_counts)
        amounts, density = self.composition @ counts[:-2], counts[-2:] @ self.background

        def compute_gradient(view: ViewData) -> np.ndarray:
            nodes = (view.membership @ amounts).astype(np.float32)
            gradient = np.zeros(len(nodes))
            for batch in view.batches:
                density[batch.reads] += batch.likelihood @ nodes
                gradient += (1 / density[batch.reads]).astype(np.float32) @ batch.likelihood
            return gradient @ view.membership

        by_group = sum(map_batches(compute_gradient, self.views)) @ self.composition
        expected = counts * np.append(by_group, self.background @ (1 / density))
        objective = np.log(density).sum() - counts.sum() + PSEUDO_READS * log_counts.sum()
        return np.log(expected + PSEUDO_READS), objective


def _store_tile(view: LibraryView, visible_weight: float, cut: float, tile: Tile) -> ReadBatch:
    is_possible = tile.total > 0
    row_of_read = (is_possible.cumsum() - 1).astype(np.int32)
    total = np.where(is_possible, tile.total, np.inf)
    rows, columns, entries = [np.empty(0, np.int32)], [np.empty(0, np.int32)], [np.empty(0, np.float32)]
    for nodes, reads, values in tile.blocks:
        weights = view.node_weights[nodes, None].astype(values.dtype)
        index = np.flatnonzero(values * weights > (cut * total[reads]).astype(values.dtype))
        node, column = np.divmod(index.astype(np.int32), len(reads))
        rows.append(row_of_read[reads][column])
        columns.append(node + np.int32(nodes.start))
        entries.append((values.ravel()[index] * (visible_weight / total[reads])[column]).astype(np.float32))
    indices, shape = (
        (np.concatenate(rows), np.concatenate(columns)),
        (is_possible.sum(), len(view.node_weights)),
    )
    log_scale = np.log(total / visible_weight) + tile.log_scale
    return ReadBatch(
        tile.reads[is_possible], csr_array((np.concatenate(entries), indices), shape), log_scale[is_possible]
    )


def _merge_reads(
    batch: ReadBatch, nodes: np.ndarray, background: np.ndarray
) -> tuple[np.ndarray, np.ndarray, csr_array]:
    """Return the keys, sizes and summed posteriors of the classes of a batch."""
    likelihood = batch.likelihood
    density = likelihood @ nodes + background[batch.reads]
    entries = likelihood.data * nodes[likelihood.indices] / np.repeat(density, np.diff(likelihood.indptr))
    posterior = csr_array((entries, likelihood.indices, likelihood.indptr), likelihood.shape)
    keys = np.array([_find_row_maxima(likelihood), _find_row_maxima(posterior)])
    return _sum_by_key(keys, np.ones(len(density)), posterior)


def _find_row_maxima(matrix: csr_array) -> np.ndarray:
    """Return the column of each row's largest stored entry, or 0 for an empty row."""
    sizes, columns = np.diff(matrix.indptr), np.zeros(matrix.shape[0], int)
    if matrix.nnz:
        starts = matrix.indptr[:-1][sizes > 0]
        is_largest = matrix.data == np.repeat(np.maximum.reduceat(matrix.data, starts), sizes[sizes > 0])
        columns[sizes > 0] = np.maximum.reduceat(matrix.indices * is_largest, starts)
    return columns


def _sum_by_key(
    keys: np.ndarray, size: np.ndarray, matrix: csr_array
) -> tuple[np.ndarray, np.ndarray, csr_array]:
    """Return the distinct columns of `keys`, with the sums of `size` and of the rows of `matrix` for each."""
    first, inverse = factorize_rows(keys)
    rows = inverse.astype(np.int32), np.arange(len(inverse), dtype=np.int32)
    summation = csr_array((np.ones(len(inverse)), rows), (len(first), len(inverse)))
    return keys[:, first], summation @ size, summation @ matrix
