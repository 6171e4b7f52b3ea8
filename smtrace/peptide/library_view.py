"""The library as one class of reads sees it, and the likelihood of those reads under every sequence.

If a read is dark from image H on, only the first H residues matter. If a channel is always dark, its sites
are all duds. Sequences that agree on the rest are merged into nodes, and nodes with equal site counts form
a block. A node's likelihood is the sum over schedules of P(schedule | node) * P(read | schedule).
"""

from collections.abc import Iterator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from smtrace.peptide.chemistry import (
    build_thinning_matrix,
    compute_brightness,
    compute_detach_rates,
    compute_emission,
    compute_log_density,
)
from smtrace.peptide.parameters import Values
from smtrace.peptide.schedule_tree import Counts, ScheduleTree, build_complete_tree
from smtrace.peptide.schedules import enumerate_schedules, factorize_rows

MAX_COMPLETE_TREE_DEPTH = 10
SCHEDULE_CUT = 1e-2  # times `cut`: the probability below which a schedule is dropped
MIN_TERM_WEIGHT = 1e-40
ROUNDING_MARGIN = 0.999  # prepares the blocks that rounding could lift above the cut in another tile


class EncodedLibrary(NamedTuple):
    """A library and its parameters, as arrays."""

    site_counts: np.ndarray  # (sequence, channel)
    prefixes: np.ndarray  # (sequence, position), as `encode_prefixes` returns them
    weights: np.ndarray
    value: Values
    cut: float


class Term(NamedTuple):
    """A block's distinct schedules, cut to one depth."""

    codes: np.ndarray  # (schedule, group)
    rows: list[np.ndarray]  # for each group, in the output of its tree
    parent: np.ndarray | None = None  # index of each schedule of the next depth in this one


class BlockLikelihood(NamedTuple):
    """The scaled likelihoods of some reads under the nodes of one block."""

    nodes: slice
    reads: np.ndarray
    values: np.ndarray  # (node, read)


class LibraryView:
    """The nodes and blocks for reads that are dark after `depth` cycles, and in all but `channels`."""

    def __init__(self, library: EncodedLibrary, depth: int, channels: np.ndarray) -> None:
        self.library, self.depth, self.channels = library, depth, channels
        value, is_dark = library.value, ~np.isin(np.arange(library.site_counts.shape[1]), channels)
        interacts = ((value["effect"] != 0) | (value["flat_effect"] != 0))[np.ix_(channels, channels)]
        group_count, group = connected_components(interacts, directed=False)
        self.groups = [channels[group == index] for index in range(group_count)]

        counts = library.site_counts * ~is_dark
        prefixes = library.prefixes[:, :depth] * np.append(False, ~is_dark)[library.prefixes[:, :depth]]
        first, self.node_of_sequence = factorize_rows([*counts.T, *prefixes.T])
        self.dud_factor = (value["p_dud"][is_dark] ** library.site_counts[:, is_dark]).prod(axis=1)
        self.node_weights = self.sum_by_node(library.weights)
        self.block_starts = np.append(factorize_rows(counts[first].T)[0], len(first))
        self.block_weights = np.add.reduceat(self.node_weights, self.block_starts[:-1])
        # For each group: its distinct site counts, and the index of each block's among them.
        self.group_counts, self.count_index = [], []
        for members in self.groups:
            block_counts = counts[first[self.block_starts[:-1]]][:, members]
            distinct, inverse = factorize_rows(block_counts.T)
            self.group_counts.append(block_counts[distinct])
            self.count_index.append(inverse)
        self._prefixes = prefixes[first]
        self._matrices: dict[int, csr_array] = {}
        self._terms: dict[tuple[int, int], Term] = {}
        self._codes: dict[int, np.ndarray] = {}
        self._trees: dict[tuple[int, int], ScheduleTree] = {}
        self._get_matrix = cache(self._build_cycle_matrix)

    def sum_by_node(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of each node's `values`, which are by sequence, times their dud factors."""
        return np.bincount(self.node_of_sequence, values * self.dud_factor)

    def find_best_members(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's first sequence with the largest `values` times dud factor, and that product."""
        products, best = values * self.dud_factor, np.zeros(len(self.node_weights))
        np.maximum.at(best, self.node_of_sequence, products)
        members = np.flatnonzero(products == best[self.node_of_sequence])[::-1]
        sequence = np.empty(len(best), int)
        sequence[self.node_of_sequence[members]] = members
        return sequence, best

    def prepare_blocks(self, reads: np.ndarray, tile_size: int) -> None:
        """Build the schedules of the blocks that `reads` select. Afterwards the view is safe for threads."""
        is_used = np.zeros(len(self.block_weights), bool)
        for start in range(0, len(reads), tile_size):
            is_used |= self._select_blocks(reads[start : start + tile_size, 0], ROUNDING_MARGIN).any(axis=1)
        sizes = np.diff(self.block_starts)
        blocks = np.flatnonzero(is_used)
        max_nodes = 2**23 >> min(self.depth, 13)  # bounds the memory of one enumeration
        for batch in np.split(blocks, np.flatnonzero(np.diff(sizes[blocks].cumsum() // max_nodes)) + 1):
            self._build_matrices(batch, sizes[batch])

    def compute_likelihoods(
        self, reads: np.ndarray, dtype: type
    ) -> tuple[Iterator[BlockLikelihood], np.ndarray]:
        """Return the scaled likelihoods of the selected blocks, and the log of each read's scale."""
        value = self.library.value
        is_selected = self._select_blocks(reads[:, 0])
        blocks = np.flatnonzero(is_selected.any(axis=1))
        images = reads[:, : self.depth + 1].transpose(1, 2, 0)
        log_scale = compute_log_density(reads, value["offset"], value["bg_sig"] ** 2)
        log_scale[:, : self.depth + 1, self.channels] = 0
        log_scale, log_dark = log_scale.sum(axis=(1, 2)), np.zeros(images[:, 0].shape)
        densities: list[np.ndarray] = []
        for members, counts, index in zip(self.groups, self.group_counts, self.count_index, strict=True):
            log_density = self._compute_log_density(
                images, members, counts[index[blocks]].max(axis=0, initial=0)
            )
            flat = log_density.reshape(self.depth + 1, -1, len(reads))
            flat -= (peak := flat.max(axis=1))[:, None]
            log_scale += peak.sum(axis=0)
            log_dark += flat[:, 0]
            densities.append(np.exp(log_density.astype(dtype)))

        # A molecule contributes images 0 to j, and detaches after image j or, for the last j, not before it.
        detach = np.append(compute_detach_rates(value, self.depth), 1)
        prior = detach * np.append(1, np.cumprod(1 - detach[:-1]))
        term_weights = prior[:, None] * np.exp(
            np.vstack([log_dark[:0:-1].cumsum(axis=0)[::-1], 0 * log_scale])
        )
        is_relevant = term_weights.max(axis=1) > max(self.library.cut**2, MIN_TERM_WEIGHT)
        min_depth = int(np.append(is_relevant[:-1], True).argmax())
        blocks = blocks[np.argsort(-self.block_weights[blocks] * is_selected[blocks].sum(axis=1))]
        return self._iterate_blocks(
            blocks, is_selected, densities, term_weights.astype(dtype), min_depth
        ), log_scale

    def _iterate_blocks(
        self,
        blocks: np.ndarray,
        is_selected: np.ndarray,
        densities: list[np.ndarray],
        term_weights: np.ndarray,
        min_depth: int,
    ) -> Iterator[BlockLikelihood]:
        dtype = term_weights.dtype

        @cache
        def compute_group_sums(group: int, count_index: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
            """Return the column of each read, and the sums of the reads that need these site counts."""
            is_required = is_selected[blocks[self.count_index[group][blocks] == count_index]].any(axis=0)
            members, counts = self.groups[group], self.group_counts[group][count_index]
            duds = [
                self._get_dud_matrix(channel, count)[:, -1]
                for channel, count in zip(members, counts, strict=True)
            ]
            sums = self._get_tree(group, count_index).compute_sums(
                reduce(np.multiply.outer, duds).astype(dtype),
                densities[group][:, *map(slice, counts + 1)].compress(is_required, axis=-1),
                lambda axis, sites, is_removed: self._get_matrix(members[axis], sites, is_removed, dtype),
                min_depth,
            )
            return is_required.cumsum() - 1, sums

        for block in blocks.tolist():
            reads = is_selected[block].nonzero()[0]
            tables = [compute_group_sums(group, index[block]) for group, index in enumerate(self.count_index)]
            total = None
            for depth in range(min_depth, self.depth + 1):
                term, product = self._get_term(block, depth), term_weights[depth, None].take(reads, axis=1)
                for rows, (columns, sums) in zip(term.rows, tables, strict=True):
                    factor = _gather_submatrix(sums[depth], rows, columns[reads])
                    product = np.multiply(factor, product, out=factor)
                if total is not None:
                    product += total
                total = product if term.parent is None else product.take(term.parent, axis=0)
            nodes = slice(*self.block_starts[block : block + 2])
            yield BlockLikelihood(nodes, reads, self._matrices[block] @ total)

    def _compute_log_density(
        self, images: np.ndarray, members: np.ndarray, max_counts: np.ndarray
    ) -> np.ndarray:
        """Return the log density of (image, channel, read) as (image, live dyes by member..., read)."""
        value = self.library.value
        counts = np.zeros((*(max_counts + 1), len(value["mu"])), int)
        counts[..., members] = np.moveaxis(np.indices(max_counts + 1), 0, -1)
        mean, variance = compute_emission(value, compute_brightness(value, counts))
        shape = len(images), *(1,) * len(members), -1
        return reduce(
            np.add,
            (
                compute_log_density(images[:, c].reshape(shape), mean[..., c, None], variance[..., c, None])
                for c in members
            ),
        )

    def _select_blocks(self, first_image: np.ndarray, margin: float = 1.0) -> np.ndarray:
        """Return (block, read): whether the block's posterior, given the first image, reaches the cut."""
        if not self.library.cut:
            return np.ones((len(self.block_weights), len(first_image)), bool)
        posterior = np.repeat(self.block_weights[:, None].astype(np.float32), len(first_image), axis=1)
        for members, counts, index in zip(self.groups, self.group_counts, self.count_index, strict=True):
            density = self._compute_log_density(first_image.T[None], members, counts.max(axis=0))[0]
            density = np.exp(density - density.max(axis=tuple(range(len(members)))))
            for axis, (channel, count) in enumerate(zip(members, counts.max(axis=0), strict=True)):
                density = np.moveaxis(
                    np.tensordot(self._get_dud_matrix(channel, count).T, density, (1, axis)), 0, axis
                )
            posterior *= np.maximum(density[*counts.T], 1e-12).astype(np.float32)[index]
        return posterior > margin * np.minimum(
            self.library.cut * posterior.sum(axis=0), posterior.max(axis=0) / 2
        )

    def _get_dud_matrix(self, channel: int, count: int) -> np.ndarray:
        return build_thinning_matrix(self.library.value["p_dud"][channel], count)

    def _build_cycle_matrix(self, channel: int, sites: int, is_removed: bool, dtype: np.dtype) -> np.ndarray:
        """Return P(live dyes after | before) for bleaching, and then the removal of one of `sites` sites."""
        matrix = build_thinning_matrix(self.library.value["p_bleach"][channel], sites)
        if is_removed:
            p_live = np.arange(sites + 1)[:, None] / sites
            matrix = ((1 - p_live) * matrix)[:-1] + (p_live * matrix)[1:]
        return matrix.astype(dtype)

    def _build_matrices(self, blocks: np.ndarray, sizes: np.ndarray) -> None:
        """Store P(schedule | node) and the schedules' codes for each of `blocks`."""
        starts = np.append(0, sizes.cumsum())
        nodes = np.arange(starts[-1]) + np.repeat(self.block_starts[blocks] - starts[:-1], sizes)
        cut = self.library.cut
        node, probability, codes = enumerate_schedules(
            self._prefixes[nodes], self.groups, self.library.value, cut * SCHEDULE_CUT
        )
        block = np.repeat(np.arange(len(blocks)), sizes)[node]
        first, column = factorize_rows([block, *codes.T])
        column_starts = np.searchsorted(block[first], np.arange(len(blocks) + 1))
        indices = node.astype(np.int32), column.astype(np.int32)
        matrix = csr_array(
            (probability.astype(np.float32 if cut else float), indices), (len(nodes), len(first))
        )
        for index, number in enumerate(blocks.tolist()):
            pointers = matrix.indptr[starts[index] : starts[index + 1] + 1]
            entries, (start, end) = (
                slice(pointers[0], pointers[-1]),
                column_starts[index : index + 2].tolist(),
            )
            parts = matrix.data[entries], matrix.indices[entries] - start, pointers - pointers[0]
            self._matrices[number] = csr_array(parts, (sizes[index], end - start))
            self._codes[number] = codes[first[start:end]]

    def _get_tree(self, group: int, count_index: int) -> ScheduleTree:
        counts: Counts = tuple(self.group_counts[group][count_index].tolist())
        if len(counts) == 1 and self.depth <= MAX_COMPLETE_TREE_DEPTH:
            return build_complete_tree(min(counts[0], self.depth), self.depth)
        if (group, count_index) not in self._trees:
            index = self.count_index[group]
            codes = [codes[:, group] for block, codes in self._codes.items() if index[block] == count_index]
            self._trees[group, count_index] = ScheduleTree(
                counts, self.depth, np.unique(np.concatenate(codes))
            )
        return self._trees[group, count_index]

    def _get_term(self, block: int, depth: int) -> Term:
        if (block, depth) not in self._terms:
            codes, parent = self._codes[block], None
            if depth < self.depth:
                codes = self._get_term(block, depth + 1).codes % [
                    (len(group) + 1) ** depth for group in self.groups
                ]
                first, parent = factorize_rows(codes.T)
                codes = codes[first]
            rows = [
                self._get_tree(group, index[block]).find_rows(codes[:, group], depth)
                for group, index in enumerate(self.count_index)
            ]
            self._terms[block, depth] = Term(codes, rows, parent)
        return self._terms[block, depth]


def _gather_submatrix(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a copy of `matrix[rows][:, columns]`, by the cheaper order. `columns` is increasing."""
    if columns[-1] - columns[0] + 1 == len(columns):
        return matrix[rows, columns[0] : columns[-1] + 1]
    if len(rows) * matrix.shape[1] < 4 * len(matrix) * len(columns) and len(rows) < len(matrix):
        return matrix.take(rows, axis=0).take(columns, axis=1)
    return matrix.take(columns, axis=1).take(rows, axis=0)
