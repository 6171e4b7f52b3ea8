"""The hidden states of a mixture of peptides, and every route between them as a product of Bernoulli trials.

An emitting state is a level, which is a count of live dyes per channel, at a node. A node is what remains
of a dye sequence, so peptides with a common suffix share states. One node stands for every peptide that can
lose no further site, blocked ones included, and one for fixed spots. All dark states are one: the last.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from smtrace.peptide.sequence import count_sites, is_fixed

MAX_STATES = 2_000
PANEL_ROWS, MAX_PANELS = 32, 12
PADDED_SIZES, PADDED_EDGES_PER_STATE = (32, 63), 5  # small mixtures share a compiled kernel
TRIAL_KEYS = ("p_edman_failure", "p_initial_block", "p_cyclic_block", "p_bleach", "p_dud", "fraction")
EDMAN, INITIAL_BLOCK, CYCLIC_BLOCK, BLEACH = range(4)  # columns; bleach, then dud, has one per channel
HAPPENED, AVOIDED = range(2)
BLOCKED, FIXED = range(2)  # nodes


class StateLimitError(ValueError):
    """The state space is too large."""


class Routes(NamedTuple):
    """A route has probability ways * prod(rate ** happened * (1 - rate) ** avoided)."""

    source: np.ndarray  # a state; for labelling, a component
    target: np.ndarray
    ways: np.ndarray
    trials: np.ndarray  # (route, outcome, rate)


class Network(NamedTuple):
    """States and routes."""

    labelling: Routes  # from each component to the states at image 0
    cycle: Routes  # given no detachment
    level_counts: np.ndarray  # (level, channel); level 0 is dark
    level_of_state: np.ndarray
    is_mobile: np.ndarray  # (state,): whether it can detach


class Bundles(NamedTuple):
    """Routes that are summed, side by side. Unused slots have no ways."""

    ways: np.ndarray  # (bundle, slot)
    trials: np.ndarray  # (bundle, slot, outcome, rate)


class Panel(NamedTuple):
    """A range of rows of the sparse transition matrix, dense over the columns that it uses."""

    columns: np.ndarray
    edge: np.ndarray  # (row, used column): the edge index, or -1


class Graph(NamedTuple):
    """The arrays of the forward-backward pass that do not depend on the parameters."""

    source: np.ndarray  # (edge,)
    target: np.ndarray  # (edge,)
    forward: tuple[Panel, ...]  # rows are targets
    backward: tuple[Panel, ...]  # rows are sources
    level_of_state: np.ndarray
    is_mobile: np.ndarray  # (state,), as floats


class StateSpace(NamedTuple):
    """What the likelihood needs to know about a mixture."""

    graph: Graph
    labelling: Bundles  # by the state at image 0
    cycle: Bundles  # by edge
    level_counts: np.ndarray

    @property
    def channel_count(self) -> int:
        return self.level_counts.shape[1]

    @property
    def max_counts(self) -> np.ndarray:
        return self.level_counts.max(axis=0)


class Nodes(NamedTuple):
    """The suffixes of the components."""

    site_counts: np.ndarray  # (node, channel)
    first_channel: np.ndarray  # of the N-terminal residue, or -1
    successor: np.ndarray  # after an Edman step
    initial: np.ndarray  # (component,)


@lru_cache(maxsize=16)
def build_state_space(components: tuple[str, ...], cycle_count: int, channel_count: int) -> StateSpace:
    """Return the states reachable in `cycle_count` images. The components after the first have fractions."""
    network = build_network(components, cycle_count, channel_count, MAX_STATES)
    size, contaminant_count = len(network.level_of_state), len(components) - 1
    padded_size = min((n for n in PADDED_SIZES if n >= size and contaminant_count), default=size)

    def pad_index(state: np.ndarray) -> np.ndarray:
        return np.where(state == size - 1, padded_size - 1, state)

    # Stick breaking: a component avoids the trials of the contaminants before it, and the first avoids all.
    rank = (network.labelling.source[:, None] - 1) % len(components)
    sticks = np.stack([rank == np.arange(contaminant_count), rank > np.arange(contaminant_count)], axis=1)
    labelling = network.labelling._replace(trials=np.dstack([network.labelling.trials, sticks]))
    cycle = network.cycle._replace(
        trials=np.pad(network.cycle.trials, [(0, 0), (0, 0), (0, contaminant_count)])
    )
    edges, edge_of_route = np.unique(
        pad_index(cycle.source) * padded_size + pad_index(cycle.target), return_inverse=True
    )
    source, target = np.divmod(edges.astype(np.int32), padded_size)
    edge_count = max(len(edges), PADDED_EDGES_PER_STATE * padded_size * (padded_size > size))
    graph = Graph(
        np.resize(source, edge_count),
        np.resize(target, edge_count),
        _build_panels(target, source, padded_size, dense_index=np.s_[-1, :]),
        _build_panels(source, target, padded_size, dense_index=np.s_[:, -1]),
        np.pad(network.level_of_state, (0, padded_size - size)).astype(np.int32),
        np.pad(network.is_mobile, (0, padded_size - size)).astype(float),
    )
    return StateSpace(
        graph,
        _bundle_routes(labelling, pad_index(labelling.target), padded_size),
        _bundle_routes(cycle, edge_of_route, edge_count),
        network.level_counts,
    )


@lru_cache(maxsize=16)
def build_network(
    components: tuple[str, ...], cycle_count: int, channel_count: int, max_states: int
) -> Network:
    """Return the states and routes of the components, without their fractions."""
    sites = count_sites(components, channel_count)
    nodes = _build_nodes(components, sites, cycle_count)
    sizes = [math.prod(int(n) + 1 for n in counts) - 1 for counts in nodes.site_counts[FIXED + 1 :]]
    if (
        size := 1 + sum(sizes) + max(math.prod(int(n) + 1 for n in counts) - 1 for counts in sites)
    ) > max_states:
        name = repr(components[0]) + f" with {len(components) - 1} other(s)" * (len(components) > 1)
        raise StateLimitError(
            f"dye sequence {name} has {size:,} hidden states, above the limit of {max_states:,}"
        )
    boxes = [np.indices(counts + 1).reshape(channel_count, -1).T for counts in np.unique(sites, axis=0)]
    levels = np.unique(np.vstack(boxes), axis=0)
    level_index = {tuple(counts): level for level, counts in enumerate(levels.tolist())}
    full_level = np.array([level_index[tuple(counts)] for counts in sites.tolist()])

    is_state = (levels <= nodes.site_counts[:, None]).all(axis=-1)
    is_state[BLOCKED] = True
    is_state[FIXED, full_level[nodes.initial == FIXED]] = True
    is_state[:, 0] = False
    node, level = np.nonzero(is_state)
    index = np.full(is_state.shape, len(node))
    index[node, level] = np.arange(len(node))
    node, level = np.append(node, BLOCKED), np.append(level, 0)

    decrements = levels[:, None] - np.eye(channel_count, dtype=int)
    decremented = np.array([[level_index.get(tuple(n), 0) for n in row] for row in decrements.tolist()])
    return Network(
        _build_labelling_routes(nodes.initial, full_level, levels, index),
        _build_cycle_routes(nodes, node, level, levels, decremented, index),
        levels,
        level,
        (node != FIXED) & (level > 0),
    )


def _build_nodes(components: Sequence[str], sites: np.ndarray, cycle_count: int) -> Nodes:
    index: dict[tuple, int] = {}
    rows = [((0,) * sites.shape[1], -1, node) for node in (BLOCKED, FIXED)]
    initial = []
    for dye_seq, counts in zip(components, sites, strict=True):
        removable = "" if is_fixed(dye_seq) else dye_seq[: cycle_count - 1].rstrip(".")
        remaining = counts - count_sites([removable], len(counts))[0]
        node = FIXED if is_fixed(dye_seq) else BLOCKED
        for residue in reversed(removable):
            channel = -1 if residue == "." else int(residue)
            remaining = remaining + (np.arange(len(counts)) == channel)
            row = tuple(remaining.tolist()), channel, node
            if (node := index.setdefault(row, len(rows))) == len(rows):
                rows.append(row)
        initial.append(node)
    return Nodes(*map(np.array, (*zip(*rows, strict=True), initial)))


def _build_thinning_routes(
    node: np.ndarray, level: np.ndarray, levels: np.ndarray, index: np.ndarray, column: int
) -> tuple[Routes, np.ndarray]:
    """Return the routes of independent dye losses at the rates from `column` on, and their final levels."""
    is_reachable = (levels <= levels[level][:, None]).all(axis=-1)
    is_reachable[node == FIXED] = level[node == FIXED, None] == np.arange(len(levels))
    source, final_level = np.nonzero(is_reachable)
    before, after, channel_count = levels[level[source]], levels[final_level], levels.shape[1]
    trials = np.zeros((len(source), 2, BLEACH + 2 * channel_count), dtype=np.int16)
    trials[:, :, column : column + channel_count] = np.stack([before - after, after], axis=1)
    trials[node[source] == FIXED] = 0
    ways = comb(before, after).prod(axis=1)
    return Routes(source, index[node[source], final_level], ways, trials), final_level


def _branch_routes(
    routes: Routes, probability: np.ndarray, target: np.ndarray, *outcomes: tuple[int, int]
) -> Routes:
    """Continue the routes whose `probability` is positive through further trials."""
    parts = routes.source, target, routes.ways * probability, routes.trials
    branch = Routes(*(part[probability > 0] for part in parts))
    for outcome, column in outcomes:
        branch.trials[:, outcome, column] += 1
    return branch


def _join_routes(*branches: Routes) -> Routes:
    return Routes(*map(np.concatenate, zip(*branches, strict=True)))


def _build_labelling_routes(
    node: np.ndarray, full_level: np.ndarray, levels: np.ndarray, index: np.ndarray
) -> Routes:
    duds, level = _build_thinning_routes(node, full_level, levels, index, BLEACH + levels.shape[1])
    is_free = (node[duds.source] > FIXED) & (level > 0)
    return _join_routes(
        _branch_routes(duds, ~is_free, duds.target),
        _branch_routes(duds, is_free, duds.target, (AVOIDED, INITIAL_BLOCK)),
        _branch_routes(duds, is_free, index[BLOCKED, level], (HAPPENED, INITIAL_BLOCK)),
    )


def _build_cycle_routes(
    nodes: Nodes,
    node_of_state: np.ndarray,
    level_of_state: np.ndarray,
    levels: np.ndarray,
    decremented: np.ndarray,
    index: np.ndarray,
) -> Routes:
    """Bleach, block, then Edman. Bleaching commutes with both, and dark states have no further trials."""
    bleached, level = _build_thinning_routes(node_of_state, level_of_state, levels, index, BLEACH)
    node = node_of_state[bleached.source]
    is_free, channel, successor = (
        (node > FIXED) & (level > 0),
        nodes.first_channel[node],
        nodes.successor[node],
    )
    # Live dyes are uniformly distributed over the remaining sites of their channel.
    p_live = (channel >= 0) * levels[level, channel] / np.maximum(nodes.site_counts[node, channel], 1)
    unblocked, cleaved = (AVOIDED, CYCLIC_BLOCK), (AVOIDED, EDMAN)
    return _join_routes(
        _branch_routes(bleached, ~is_free, bleached.target),
        _branch_routes(bleached, is_free, index[BLOCKED, level], (HAPPENED, CYCLIC_BLOCK)),
        _branch_routes(bleached, is_free, bleached.target, unblocked, (HAPPENED, EDMAN)),
        _branch_routes(bleached, is_free * (1 - p_live), index[successor, level], unblocked, cleaved),
        _branch_routes(
            bleached, is_free * p_live, index[successor, decremented[level, channel]], unblocked, cleaved
        ),
    )


def _bundle_routes(routes: Routes, bundle: np.ndarray, bundle_count: int) -> Bundles:
    order = np.argsort(bundle)
    bundle = bundle[order]
    slot = np.arange(len(bundle)) - np.searchsorted(bundle, bundle)
    ways = np.zeros((bundle_count, slot.max() + 1))
    trials = np.zeros((*ways.shape, *routes.trials.shape[1:]), dtype=routes.trials.dtype)
    ways[bundle, slot], trials[bundle, slot] = routes.ways[order], routes.trials[order]
    return Bundles(ways, trials)


def _build_panels(rows: np.ndarray, columns: np.ndarray, size: int, dense_index: tuple) -> tuple[Panel, ...]:
    """Return panels that include the entries at `dense_index`: those of detachment, into the dark state."""
    edge = np.full((size, size), -1, dtype=np.int32)
    edge[rows, columns] = np.arange(len(rows))
    panel_count = np.clip(size // PANEL_ROWS, 1, MAX_PANELS)
    is_used = (edge >= 0) | (panel_count == 1)
    is_used[dense_index] = True
    blocks = np.array_split(edge, panel_count)
    used = [
        np.flatnonzero(block.any(axis=0)).astype(np.int32) for block in np.array_split(is_used, panel_count)
    ]
    return tuple(Panel(columns, block[:, columns]) for block, columns in zip(blocks, used, strict=True))
