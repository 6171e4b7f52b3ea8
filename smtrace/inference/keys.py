"""Random keys for the sweep: 64-bit integers, split and turned into bits by SplitMix64.

JAX's own generators take hundreds of operations, which the compiler copies into every draw: they made
up nine tenths of a compiled sweep. SplitMix64 (Steele, Lea and Flood 2014) takes nine.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from smtrace.models.frames import Array


def fold_in(key: Array, counter: Array) -> Array:
    """Return the key's output number `counter`, which serves as random bits or as a new key."""
    bits = key + (jnp.asarray(counter).astype(jnp.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def split_key(key: Array, count: int = 2) -> list[Array]:
    """Return independent keys: far-apart places in the generator's one cycle of 2**64 outputs."""
    scrambled = key * np.uint64(0xD1342543DE82EF95)
    return [scrambled + offset for offset in np.random.SeedSequence(0).generate_state(count, np.uint64)]


def draw_uniform(key: Array, shape: tuple[int, ...], dtype: np.dtype | type = np.float64) -> Array:
    """Draw uniforms that are never 0 or 1."""
    digits = np.finfo(dtype).nmant  # type: ignore[type-var]
    bits = fold_in(key, jnp.arange(math.prod(shape)).reshape(shape)) >> (64 - digits)
    return (bits.astype(jnp.int32 if digits < 31 else jnp.int64).astype(dtype) + 0.5) * 2.0**-digits


def draw_normal(key: Array, shape: tuple[int, ...], dtype: np.dtype | type = np.float64) -> Array:
    """Draw standard normals."""
    return 2**0.5 * lax.erf_inv(2 * draw_uniform(key, shape, dtype) - 1)
