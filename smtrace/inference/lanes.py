"""Frames cut into lanes that run side by side, and loops over them.

All traces lie end to end and are cut into lanes of equal length, whatever the traces' own lengths.
A block holds a few rows, each with one frame of every lane. Each trace is padded to whole blocks, so the rows
of a block share their traces. Arrays are (block, ..., frame) and have spare blocks, which loops skip;
so data of similar size share one compiled program.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from smtrace import runtime
from smtrace.models.arrays import materialize_array
from smtrace.models.frames import MAX_ORDER, Array, Frames

BLOCK_ROWS = MAX_ORDER  # so that a frame's lags lie in its block or the one before
MIN_CAPACITY = 3072
LARGE = 1_500_000  # steps past which memory matters more than sharing compiled code


class Lanes(NamedTuple):
    """Frames in lanes."""

    frames: Frames  # each (block, ..., frame)
    blocks: Array  # how many blocks are in use

    @property
    def width(self) -> int:
        """The number of lanes."""
        return self.frames.first.shape[-1] // BLOCK_ROWS


def compute_lane_shape(steps: int) -> tuple[int, int]:
    """Return the blocks and lanes that hold this many steps and one of padding."""
    capacity = MIN_CAPACITY
    while capacity <= steps:
        capacity += capacity // 4 if capacity > LARGE else capacity * (3 if capacity == MIN_CAPACITY else 1)
    if runtime.is_on_cpu():  # noqa: SIM108
        # Wide enough to vectorise and narrow enough to stay in cache. Rows a power of two apart would
        # compete for the same cache lines.
        lanes = 40 if capacity == MIN_CAPACITY else 120
    else:
        lanes = min(capacity // 48, 65_536)
    return -(-capacity // (BLOCK_ROWS * lanes)), lanes


def mark_steps(step_counts: np.ndarray) -> np.ndarray:
    """Return which positions hold a step, once traces with so many steps are padded to whole blocks."""
    runs = np.column_stack([step_counts, -step_counts % BLOCK_ROWS])
    return np.tile([True, False], len(runs)).repeat(runs.ravel())


def to_lanes(frames: Frames, shape: tuple[int, int] | None = None) -> Lanes:
    """Arrange frames that are in time order. NumPy or JAX."""
    is_step = mark_steps(np.bincount(frames.trace))
    steps, source = len(is_step), np.cumsum(is_step, dtype=np.int32) - 1
    capacity, lanes = shape or compute_lane_shape(steps)
    blocks = _count_blocks(steps, lanes)

    def arrange_field(field: Array, padding: float) -> Array:
        if field is None:
            return None
        xp, leading = field.__array_namespace__(), [(0, 0)] * (field.ndim - 1)
        is_kept = is_step | (field is frames.trace)  # the padding after a trace belongs to it
        field = xp.where(is_kept, field[..., source], padding).astype(field.dtype)
        field = xp.pad(field, [*leading, (0, blocks * BLOCK_ROWS * lanes - steps)], constant_values=padding)
        field = xp.moveaxis(field.reshape(*field.shape[:-1], lanes, blocks, BLOCK_ROWS), (-2, -3), (0, -1))
        field = field.reshape(*field.shape[:-2], -1)
        spare = [(0, capacity - blocks)] + [(0, 0)] * (field.ndim - 1)
        return xp.pad(field, spare, constant_values=padding).copy()

    padding = Frames(
        np.nan, lag_count=0, trace=0, frame_index=0, position=0, first=True, real=False, brightness=1
    )
    return Lanes(Frames(*map(arrange_field, frames[:-1], padding[:-1], strict=True)), np.int32(blocks))


def from_lanes(values: Array, is_step: np.ndarray) -> Array:
    """Return (block, frame) values in time order. `is_step` comes from `mark_steps`."""
    lanes, steps = values.shape[-1] // BLOCK_ROWS, len(is_step)
    return values[: _count_blocks(steps, lanes)].reshape(-1, lanes).T.reshape(-1)[:steps][is_step]


def _count_blocks(steps: int, lanes: int) -> int:
    return steps // (BLOCK_ROWS * lanes) + 1


def get_block(arrays: Any, block: Array) -> Any:
    """Return one block of each array."""
    return jax.tree.map(
        lambda array: lax.dynamic_index_in_dim(array, block, keepdims=False, allow_negative_indices=False),
        arrays,
    )


def split_rows(field: Array) -> Array:
    """Return the (..., frame) values of a block as (row, ..., lane)."""
    return jnp.moveaxis(field.reshape(*field.shape[:-1], BLOCK_ROWS, -1), -2, 0)


def load_frames(lanes: Lanes, block: Array, order: int) -> Frames:
    """Return one block of frames with `order` lags."""
    frames = get_block(lanes.frames, block)
    if not order:
        return frames
    earlier = get_block(lanes.frames.signal, jnp.where(block == 0, lanes.blocks, block) - 1)
    earlier = jnp.where(block == 0, jnp.roll(earlier, 1, axis=-1), earlier)  # the end of the lane before
    joined, size = materialize_array(jnp.concatenate([earlier, frames.signal], axis=-1)), earlier.shape[-1]
    starts = (size - lag * lanes.width for lag in range(1, order + 1))
    return frames._replace(lags=tuple(joined[:, start : start + size] for start in starts))


def store_block(buffers: Any, values: Any, block: Array) -> Any:
    """Return the buffers with one block replaced."""

    def store_leaf(buffer: Array, value: Array) -> Array:
        return lax.dynamic_update_index_in_dim(
            buffer, value.astype(buffer.dtype), block, 0, allow_negative_indices=False
        )

    return jax.tree.map(store_leaf, buffers, values)


def scan_through_lanes(
    advance: Callable[[Array, Array], tuple[Array, Any]],
    initial_carry: Array,
    outputs: Any,
    blocks: Array,
    agree: Callable[[Array, Array], Array],
    *,
    reverse: bool = False,
) -> Any:
    """Return the outputs of a recursion that runs through all lanes in turn, computed side by side.

    `advance(carry, block)` returns the next carry and that block of `outputs`. Each lane first runs
    from `initial_carry`. Then it runs again from where its neighbour ended, until it agrees with its earlier
    self. A filter forgets its start within a few dwells, so the repair is usually short; if not, it
    repeats until every lane has the sequential answer.
    """
    capacity, lanes = len(jax.tree.leaves(outputs)[0]), initial_carry.shape[-1]

    def run_block(loop: tuple) -> tuple:
        count, carry, carries, outputs, _ = loop
        done = count % blocks
        block = blocks - 1 - done if reverse else done
        carries = store_block(carries, carry, done)
        carry, values = advance(carry, block)
        carry = jnp.where(done + 1 == blocks, jnp.roll(carry, -1 if reverse else 1, axis=-1), carry)
        settled = (count + 1 >= blocks) & agree(carry, get_block(carries, (count + 1) % blocks))
        return count + 1, carry, carries, store_block(outputs, values, block), settled

    def is_unsettled(loop: tuple) -> Array:
        return ~loop[-1] & (loop[0] < (lanes + 1) * blocks)

    carries = jnp.zeros((capacity, *initial_carry.shape), initial_carry.dtype)
    return lax.while_loop(is_unsettled, run_block, (jnp.int32(0), initial_carry, carries, outputs, False))[3]
