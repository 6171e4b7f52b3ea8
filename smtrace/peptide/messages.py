"""The forward-backward pass. Reads lie along the last axis, so every step is one vector operation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from smtrace.peptide.chemistry import compute_log_density
from smtrace.peptide.contaminant import Scales, compute_outlier_log_density
from smtrace.peptide.states import Graph, Panel
from smtrace.peptide.tables import Statistics, Tables

# No state explains an image worse than this, relative to the best levels, so no read underflows to -inf.
EMISSION_FLOOR = 1e-200
# Backward messages of states that the forward pass rules out can grow without bound.
MESSAGE_CEILING = 1e280


class Totals(NamedTuple):
    """Sums over reads."""

    log_likelihood: Any
    score: Any
    information: Any  # outer products of the reads' scores
    statistics: Statistics


class PerRead(NamedTuple):
    """One row per read."""

    log_likelihood: Any
    peptide_probability: Any
    score: Any  # (read, parameter)


def expect_blocks(
    tables: Tables, graph: Graph, scales: Scales, blocks: Array, count: int
) -> tuple[Totals, PerRead]:
    """Run the first `count` reads of (block, read, cycle, channel); blocks of padding cost nothing."""
    width = blocks.shape[1]

    @jax.jit(inline=True)
    def process_block(i: Array) -> tuple[Totals, PerRead]:
        is_real = i * width + jnp.arange(width) < count
        return _expect_block(tables, graph, scales, jnp.moveaxis(blocks[i], 0, -1), is_real)

    def add_block(i: Array, accumulated: tuple[Totals, PerRead]) -> tuple[Totals, PerRead]:
        totals, per_read = process_block(i)
        return (
            jax.tree.map(jnp.add, accumulated[0], totals),
            jax.tree.map(lambda rows, row: rows.at[i].set(row), accumulated[1], per_read),
        )

    first, last = jnp.int32(0), jnp.int32(-(-count // width))
    totals, per_read = process_block.eval_shape(first)
    zeros = (
        jax.tree.map(jnp.zeros_like, totals),
        jax.tree.map(lambda row: jnp.zeros((len(blocks), *row.shape)), per_read),
    )
    return lax.fori_loop(first, last, add_block, zeros)


def _gather_rows(matrix: Array, index: Any) -> Array:
    """Gather rows without index checks, which would stop XLA from vectorising."""
    return matrix.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _multiply_panels(weights: Sequence[Array], panels: tuple[Panel, ...], vectors: Array) -> Array:
    return jnp.concatenate(
        [
            weight @ (vectors if len(panel.columns) == len(vectors) else _gather_rows(vectors, panel.columns))
            for weight, panel in zip(weights, panels, strict=True)
        ]
    )


def _expect_block(
    tables: Tables, graph: Graph, scales: Scales, images: Array, is_real: Array
) -> tuple[Totals, PerRead]:
    log_density = sum(
        compute_log_density(images[:, channel, None], mean[:, None], deviation[:, None] ** 2)
        for channel, (mean, deviation) in enumerate(zip(tables.mean, tables.deviation, strict=True))
    )
    peak = jnp.max(log_density, axis=1, keepdims=True)
    density = jnp.maximum(jnp.exp(log_density - peak), EMISSION_FLOOR)
    filtered, evidence, mobile_mass = _run_forward(tables, graph, density)
    counts = _run_backward(tables, graph, density, images, filtered, evidence, mobile_mass)

    log_peptide = jnp.ones(len(evidence)) @ (jnp.log(evidence) + peak[:, 0])
    joint = jnp.stack([compute_outlier_log_density(images, scales), log_peptide]) + tables.log_origin[:, None]
    log_likelihood = jnp.logaddexp(*joint)
    origins = jnp.exp(joint - log_likelihood) * is_real
    statistics = Statistics._make([*(count * origins[1] for count in counts), origins])
    flattened = jnp.concatenate([part.reshape(-1, len(is_real)) for part in statistics])
    scores = tables.score_map @ flattened
    totals = Totals(
        (log_likelihood * is_real).sum(),
        scores.sum(axis=1),
        scores @ scores.T,
        Statistics(*(part @ jnp.ones(len(is_real)) for part in statistics)),
    )
    return totals, PerRead(log_likelihood, origins[1], scores.T)


def _run_forward(tables: Tables, graph: Graph, density: Array) -> tuple[Array, Array, Array]:
    """Return P(state | images so far), p(image | earlier images), and P(mobile | images so far)."""
    state_count, width = len(tables.initial), density.shape[-1]

    def filter_cycle(moved: Array, image: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array, Array]]:
        density, detach = image
        joint = moved[:state_count] * (1 / moved[-2]) * _gather_rows(density, graph.level_of_state)
        # Detachment is applied to the weights, which are fewer than the messages.
        state_detach = detach * graph.is_mobile
        *weights, last = (
            weight * (1 - _gather_rows(state_detach, panel.columns))
            for weight, panel in zip(tables.forward, graph.forward, strict=True)
        )
        # Two further rows give the total and the mobile mass.
        last = jnp.vstack([last[:-1], last[-1] + state_detach, jnp.ones(state_count), graph.is_mobile])
        moved = _multiply_panels([*weights, last], graph.forward, joint)
        evidence, mobile_mass = moved[-2:]
        return moved, (joint * (1 / evidence), evidence, mobile_mass / evidence)

    initial = jnp.broadcast_to(jnp.append(tables.initial, jnp.ones(2))[:, None], (state_count + 2, width))
    return lax.scan(filter_cycle, initial, (density, tables.detach))[1]


def _run_backward(
    tables: Tables,
    graph: Graph,
    density: Array,
    images: Array,
    filtered: Array,
    evidence: Array,
    mobile_mass: Array,
) -> tuple[Array, Array, Array]:
    """Return each read's expected trials, detachments and moments, given that it is a peptide."""
    cycle_count, level_count, width = density.shape
    in_level = jax.nn.one_hot(graph.level_of_state, level_count, axis=0, dtype=density.dtype)
    sum_weights = jnp.vstack([in_level, graph.is_mobile])
    mobile_by_panel = jnp.split(graph.is_mobile[:, None], np.cumsum([len(w) for w in tables.backward])[:-1])

    def smooth_cycle(carry: tuple[Array, Array, Array], image: Any) -> tuple[Any, Array]:
        message, edges, moments = carry
        density, intensity, filtered, evidence, mobile_mass, detach, has_successor = image
        weights = [
            weight + detach * is_mobile * ((jnp.arange(weight.shape[1]) == weight.shape[1] - 1) - weight)
            for weight, is_mobile in zip(tables.backward, mobile_by_panel, strict=True)
        ]
        backward = _multiply_panels(weights, graph.backward, message)
        # Edges from fixed and dark states have no trials, so their weight is irrelevant.
        edges += (
            has_successor
            * (1 - detach)
            * _gather_rows(filtered, graph.source)
            * _gather_rows(message, graph.target)
        )
        sums = sum_weights @ (filtered * backward)
        occupancy = sums[:-1]
        residual = (intensity[:, None] - tables.mean[..., None]) * (1 / tables.deviation[..., None])
        moments += jnp.stack(
            [jnp.broadcast_to(occupancy, residual.shape), occupancy * residual, occupancy * residual**2]
        )
        detached = detach * mobile_mass * message[-1]
        emission = _gather_rows(density, graph.level_of_state)
        message = jnp.minimum(backward * emission * (1 / evidence), MESSAGE_CEILING)
        return (message, edges, moments), has_successor * jnp.stack([detached, sums[-1] - detached])

    start = jnp.ones_like(filtered[0]), jnp.zeros((len(graph.source), width))
    (message, edges, moments), detachments = lax.scan(
        smooth_cycle,
        (*start, jnp.zeros((3, *tables.mean.shape, width))),
        (
            density,
            images,
            filtered,
            evidence,
            mobile_mass,
            tables.detach,
            np.arange(cycle_count) < cycle_count - 1,
        ),
        reverse=True,
    )
    trials = jnp.tensordot(tables.initial_trials, message, 1) + jnp.tensordot(tables.edge_trials, edges, 1)
    return trials, jnp.moveaxis(detachments, 0, 1), moments
