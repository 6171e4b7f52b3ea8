"""Adding up frames by trace, state or interval."""

import jax.numpy as jnp

from smtrace import runtime
from smtrace.inference.lanes import BLOCK_ROWS
from smtrace.models.arrays import materialize_array
from smtrace.models.frames import Array

MAX_VECTORIZED_ENTRIES = 24  # up to here, a vectorised pass for each entry beats adding frames one by one


def add_at(sums: Array, index: tuple[Array, ...], *terms: Array) -> Array:
    """Add the terms of each frame in a block to the entry of `sums` at its index. With several terms,
    `sums` ends in an axis for them."""
    flat = jnp.ravel_multi_index(index, sums.shape[: len(index)], mode="ignore")
    table = sums.reshape(-1, len(terms))
    floats = [term.astype(jnp.result_type(*terms, jnp.float32)) for term in terms]
    if not runtime.is_on_cpu():
        add = _add_in_copies
    else:
        add = _add_by_entry if len(table) <= MAX_VECTORIZED_ENTRIES else _add_by_frame
    return add(table, flat, floats).reshape(sums.shape)


def _add_by_entry(table: Array, index: Array, terms: list[Array]) -> Array:
    index, terms = materialize_array((index, terms))
    entries = jnp.arange(len(table), dtype=index.dtype)[:, None]

    def sum_lanes(term: Array) -> Array:
        rows = zip(jnp.split(index, BLOCK_ROWS), jnp.split(term, BLOCK_ROWS), strict=True)
        by_lane: Array = sum(jnp.where(at == entries, row, 0) for at, row in rows)
        return materialize_array(materialize_array(by_lane).astype(table.dtype)) @ jnp.ones(
            by_lane.shape[1], table.dtype
        )

    return table + jnp.stack([sum_lanes(term) for term in terms], axis=1)


def _add_by_frame(table: Array, index: Array, terms: list[Array]) -> Array:
    values = materialize_array(jnp.stack(terms)).T if len(terms) > 1 else terms[0][:, None]
    return table.at[index].add(
        values.astype(table.dtype), mode="promise_in_bounds", wrap_negative_indices=False
    )


def _add_in_copies(table: Array, index: Array, terms: list[Array]) -> Array:
    """A GPU's threads would queue to add to the same few entries, so they share out many copies."""
    values = jnp.stack(terms, axis=1).astype(table.dtype)
    if len(table) == 1:
        return table + values.sum(axis=0)
    copies = max(len(index) // (16 * len(table)), 1)
    copy_tables = jnp.zeros((copies, *table.shape), table.dtype)
    return table + copy_tables.at[jnp.arange(len(index)) % copies, index].add(values).sum(axis=0)
