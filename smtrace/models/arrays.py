"""Array operations written so that XLA vectorises them along the frame axis."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax

from smtrace import runtime
from smtrace.models.frames import Array

MAX_SELECTED_ENTRIES = 6  # up to here, vectorised comparisons beat loading the entries one by one
# The coefficients of 2**x between -1/2 and 1/2, with a relative error of 2e-7.
EXP2_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef.tolist()
)
# From this argument, the series with these terms, highest power first, has an error below 2e-11.
STIRLING_START, STIRLING_COEFFICIENTS = 7, (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def gather_entries(table: Array, *index: Array) -> Array:
    """Return `table[..., *index]` for indices known to be in range, which is much faster."""
    table, leading = jnp.asarray(table), table.shape[: table.ndim - len(index)]
    if (row_size := math.prod(table.shape[len(leading) :])) == 1:
        shape = jnp.broadcast_shapes(*map(jnp.shape, index))
        return jnp.broadcast_to(table.reshape(*leading, *[1] * len(shape)), leading + shape)
    if len(index) == 1 and row_size <= MAX_SELECTED_ENTRIES and runtime.is_on_cpu():
        first, *others = jnp.moveaxis(table, -1, 0).reshape(row_size, *leading, *[1] * jnp.ndim(index[0]))
        for position, entry in enumerate(others, 1):
            first = jnp.where(index[0] == position, entry, first)
        return first
    flat = jnp.ravel_multi_index(index, table.shape[len(leading) :], mode="ignore")
    if leading:  # XLA would lay gathered slices out with frames first, and then not vectorise
        rows = jnp.arange(math.prod(leading), dtype=flat.dtype) * row_size
        flat = rows.reshape(*leading, *[1] * flat.ndim) + flat
    dims = lax.GatherDimensionNumbers(offset_dims=(), collapsed_slice_dims=(0,), start_index_map=(0,))
    return lax.gather(materialize_array(table.ravel()), flat[..., None], dims, (1,), mode="promise_in_bounds")


def materialize_array(values: Array) -> Array:
    """Return `values`, computed once. On a CPU, XLA would copy their formulas into each of their users."""
    return lax.optimization_barrier(values) if runtime.is_on_cpu() else values


def compute_exponential(x: Array) -> Array:
    """Return exp(x) for x below 88. XLA's own takes about twice as long in single precision on a CPU."""
    if x.dtype != np.float32 or not runtime.is_on_cpu():
        return jnp.exp(x)
    power = lax.select(x < -88.0, jnp.full_like(x, -88.0), x) * math.log2(math.e)  # 2**-127 has zero bits
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    rest, c = power - whole, EXP2_COEFFICIENTS
    square = rest * rest
    polynomial = c[0] + c[1] * rest + square * (c[2] + c[3] * rest + square * (c[4] + c[5] * rest))
    # The last bits of this sum are the biased exponent.
    exponent = lax.bitcast_convert_type(whole + (2**23 + 127), jnp.int32)
    return polynomial * lax.bitcast_convert_type(exponent << 23, jnp.float32)


def compute_log_gamma(x: Array) -> Array:
    """Return log Gamma(x) for positive x, by Stirling's series. XLA's own does not vectorise."""
    is_small = x < STIRLING_START
    shifted = jnp.where(is_small, x + STIRLING_START, x)
    rising = jnp.where(is_small, math.prod(x + offset for offset in range(STIRLING_START)), 1)
    inverse: Array = 1 / shifted
    series = inverse * reduce(lambda total, c: total * inverse**2 + c, STIRLING_COEFFICIENTS)
    return (shifted - 0.5) * jnp.log(shifted) - shifted + series - jnp.log(rising / math.sqrt(2 * math.pi))


def sum_channels(term: Callable[..., Array], *arrays: Array) -> Array:
    """Sum `term` over the channels of its arguments. Unrolled sums fuse and vectorise; XLA's own do not."""
    return sum(term(*(array[..., channel, :] for array in arrays)) for channel in range(arrays[0].shape[-2]))


def find_maximum(parts: Iterable[Array]) -> Array:
    """Return each frame's largest value over the parts and their leading axes, unrolled likewise."""
    values = reduce(lambda a, b: jnp.where(a > b, a, b), parts)
    return values if values.ndim == 1 else find_maximum(materialize_array(values))
