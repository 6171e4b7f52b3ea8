"""Reads in memory: an array of (read, cycle, channel), where cycle 0 precedes all chemistry."""

import zlib
from typing import Any

import numpy as np

DIMS = ("read", "cycle", "channel")
MAX_CYCLES, MAX_CHANNELS, MAX_VALUES = 500, 10, 1_000_000_000
MAX_INTENSITY = 1e60  # the fourth power must not overflow
CHUNK_READS = 16_384


def check_shape(shape: tuple[int, ...], origin: str) -> None:
    """Refuse a shape past the limits, before any memory is taken."""
    reads, cycles, channels = shape
    if min(shape) < 1:
        raise ValueError(f"{origin}: empty, with {reads} reads, {cycles} cycles and {channels} channels")
    if cycles > MAX_CYCLES or channels > MAX_CHANNELS:
        raise ValueError(
            f"{origin}: {cycles:,} cycles and {channels:,} channels, but the limits are {MAX_CYCLES} and "
            f"{MAX_CHANNELS}; check the order of the axes"
        )
    if (values := reads * cycles * channels) > MAX_VALUES:
        raise ValueError(
            f"{origin}: {reads:,} reads would need {values * 8e-9:,.0f} GB; "
            f"the limit is {MAX_VALUES:,} intensities"
        )


def as_reads(reads: Any, origin: str = "reads") -> np.ndarray:
    """Return checked reads without copying them. A (read, cycle) array has one channel."""
    if set(getattr(reads, "dims", ())) == set(DIMS):
        reads = reads.transpose(*DIMS)
    if np.ma.is_masked(reads) or (isinstance(reads, list | tuple) and any(map(np.ma.is_masked, reads))):
        reads = _drop_masked_reads(np.ma.asarray(reads), origin)
    array = np.asarray(reads)
    if array.ndim not in (2, 3) or array.dtype.kind not in "fiu":
        raise ValueError(
            f"{origin}: expected real numbers of shape (read, cycle, channel), "
            f"not {array.dtype} of shape {array.shape}"
        )
    array = np.atleast_3d(array)
    check_shape(array.shape, origin)
    for first in range(0, len(array), CHUNK_READS):
        is_finite = np.abs(array[first : first + CHUNK_READS], dtype=float) < MAX_INTENSITY
        if not is_finite.all():
            read, cycle, channel = np.argwhere(~is_finite)[0] + (first, 0, 0)
            value = array[read, cycle, channel]
            raise ValueError(
                f"{origin}: read {read} (counting from 0) has {'NaN' if np.isnan(value) else value} in "
                f"cycle {cycle}, channel {channel}; remove the reads that lack a finite intensity"
            )
    return array


def _drop_masked_reads(reads: np.ma.MaskedArray, origin: str) -> np.ndarray:
    """Return the unmasked reads. The model has no missing images, so a partly masked read is refused."""
    mask = np.ma.getmaskarray(reads).reshape(len(reads), -1)
    if (is_partial := mask.any(axis=1) & ~mask.all(axis=1)).any():
        raise ValueError(
            f"{origin}: read {is_partial.argmax()} (counting from 0) is partly masked, as are "
            f"{is_partial.sum() - 1:,} others; mask or remove entire reads, or drop the masked cycles"
        )
    return reads.data[~mask.any(axis=1)]


def create_generator(seed: int | None, *arrays: np.ndarray) -> np.random.Generator:
    """Return a generator keyed by `seed` and the data, so that different data get independent draws."""
    if seed is None:
        return np.random.default_rng()
    checksum = 0
    for array in arrays:
        for start in range(0, len(array), CHUNK_READS):
            checksum = zlib.crc32(np.ascontiguousarray(array[start : start + CHUNK_READS]).data, checksum)
    return np.random.default_rng([checksum, *np.atleast_1d(seed)])


def subsample_reads(reads: np.ndarray, max_count: int) -> np.ndarray:
    """Return a view of at most `max_count` reads, spread through the whole run."""
    return reads[:: -(-len(reads) // max_count)]
