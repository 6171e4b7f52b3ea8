"""One pass of all reads against a library, in tiles of similar reads, on all cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from smtrace.peptide.chemistry import compute_brightness, compute_emission, compute_log_density
from smtrace.peptide.library import Library, LibrarySource, as_library
from smtrace.peptide.library_view import BlockLikelihood, EncodedLibrary, LibraryView
from smtrace.peptide.parameters import PAIR_KEYS, Document, check_channels, complete_parameters
from smtrace.peptide.reads import CHUNK_READS, as_reads
from smtrace.peptide.schedules import encode_prefixes
from smtrace.peptide.sequence import count_required_channels, count_sites

DEFAULT_CUT = 3e-5
MAX_LIBRARY_CYCLES = 20
DARK_CUT, MIN_DARK_RATIO = 1e-2, 1e-9  # an intensity is dark if a dye is `cut * DARK_CUT` times as likely
TILE_READS, MIN_TILE_READS, TILE_DEPTH = 4096, 128, 10  # tiles are halved for each cycle beyond TILE_DEPTH
MIN_SINGLE_PRECISION = 1e-25  # reads with a smaller scaled likelihood are repeated in double precision


class Tile(NamedTuple):
    """The likelihoods of some reads. The likelihood is `exp(log_scale)` times the blocks' values."""

    reads: np.ndarray  # indices
    blocks: list[BlockLikelihood]
    log_scale: np.ndarray
    total: np.ndarray  # of weight times scaled likelihood; 0 if the read is impossible, or is in a later tile


def prepare_scan(
    reads: Any, source: LibrarySource, params: Document, cut: float
) -> tuple[np.ndarray, Library, EncodedLibrary]:
    """Validate the inputs of a scan."""
    if not 0 <= cut < 1:
        raise ValueError(f"cut is {cut}, but must be at least 0 and below 1")
    reads, library, parameters = as_reads(reads), as_library(source), complete_parameters(params)
    check_channels(reads, count_required_channels(max(map(max, library.dye_seqs))), parameters, "the library")
    if parameters.channel_count != reads.shape[2]:
        raise ValueError(
            f"the reads have {reads.shape[2]} channel(s), "
            f"but channel_models has {parameters.channel_count} entries"
        )
    if reads.shape[1] > MAX_LIBRARY_CYCLES:
        raise ValueError(
            f"the reads have {reads.shape[1]} cycles, but the limit for a library is {MAX_LIBRARY_CYCLES}; "
            f"pass the first {MAX_LIBRARY_CYCLES}"
        )
    site_counts = count_sites(library.dye_seqs, reads.shape[2])
    prefixes = encode_prefixes(library.dye_seqs, reads.shape[1] - 1)
    return reads, library, EncodedLibrary(site_counts, prefixes, library.weights, parameters.by_key, cut)


def scan_reads[Output](
    reads: np.ndarray,
    library: EncodedLibrary,
    build_reducer: Callable[[LibraryView], Callable[[Tile], Output]],
    *,
    progress: bool | None,
) -> Iterator[tuple[LibraryView, list[Output]]]:
    """Yield each view with the outputs of its reducer, in order. A read may appear in two."""
    class_key, order_key = np.hstack(
        [
            _classify_darkness(reads[start : start + CHUNK_READS], library)
            for start in range(0, len(reads), CHUNK_READS)
        ]
    )
    order = np.lexsort([order_key, -class_key])
    classes = np.split(order, np.flatnonzero(np.diff(class_key[order])) + 1)
    with (
        threadpool_limits(1),
        ThreadPoolExecutor(count_threads()) as threads,
        create_progress_bar(progress, "Matching", len(reads), "reads") as bar,
    ):
        for indices in classes:
            depth, mask = divmod(int(class_key[indices[0]]), 2 ** reads.shape[2])
            view = LibraryView(library, depth, np.flatnonzero(mask >> np.arange(reads.shape[2]) & 1))
            max_size = max(TILE_READS >> max(depth - TILE_DEPTH, 0) >> 3 * (not library.cut), MIN_TILE_READS)
            tiles = np.array_split(indices, -(-len(indices) // max_size))
            view.prepare_blocks(reads[indices, :1], max_size)
            outputs = []
            for tile, output in zip(
                tiles,
                threads.map(partial(_process_tile, reads, view, build_reducer(view)), tiles),
                strict=True,
            ):
                outputs += output
                bar.update(len(tile))
            yield view, outputs


def count_threads() -> int:
    return os.process_cpu_count() or 1


def create_progress_bar(progress: bool | None, description: str, total: int | None, unit: str) -> tqdm:
    """Return a bar that is shown if `progress` is true or, if it is None, on a terminal."""
    disable = None if progress is None else not progress
    return tqdm(desc=description, total=total, unit=f" {unit}", disable=disable, leave=False, delay=1)


def _process_tile[Output](
    reads: np.ndarray, view: LibraryView, reducer: Callable[[Tile], Output], indices: np.ndarray
) -> list[Output]:
    tile = _compute_tile(reads, view, indices, np.float32 if view.library.cut else np.float64)
    if not view.library.cut or not (is_small := tile.total < MIN_SINGLE_PRECISION).any():
        return [reducer(tile)]
    tile.total[is_small] = 0
    return [reducer(tile), reducer(_compute_tile(reads, view, indices[is_small], np.float64))]


def _compute_tile(reads: np.ndarray, view: LibraryView, indices: np.ndarray, dtype: type) -> Tile:
    iterator, log_scale = view.compute_likelihoods(reads[indices].astype(float), dtype)
    blocks, total = list(iterator), np.zeros(len(indices))
    weights: np.ndarray = view.node_weights.astype(dtype)
    for block in blocks:
        total[block.reads] += weights[block.nodes] @ block.values
    return Tile(indices, blocks, log_scale, total)


def _classify_darkness(reads: np.ndarray, library: EncodedLibrary) -> np.ndarray:
    """Return each read's class, from its depth and emitting channels, and a key that groups similar reads."""
    value, (_, cycle_count, channel_count) = library.value, reads.shape
    dimming = value | {key: value[key].clip(0) for key in PAIR_KEYS}
    max_counts = np.maximum(library.site_counts.max(axis=0), 1)
    dimmest = compute_brightness(dimming, max_counts) / max_counts  # a lower bound on any brightness above 0
    one_dye, background = (
        compute_log_density(reads, *compute_emission(value, a)) for a in (dimmest, 0 * dimmest)
    )
    is_emitting = one_dye - background > np.log(max(library.cut * DARK_CUT, MIN_DARK_RATIO))
    is_emitting |= reads > value["offset"] + dimmest * value["mu"] / 2
    depth = np.minimum((is_emitting.any(axis=2) * np.arange(1, cycle_count + 1)).max(axis=1), cycle_count - 1)
    mask = is_emitting.any(axis=1) @ 2 ** np.arange(channel_count)

    apparent = np.rint((reads - value["offset"]) / value["mu"]).clip(0, 31).astype(np.int64)
    last_bright = (apparent.any(axis=2) * np.arange(cycle_count)).max(axis=1)
    order_key = last_bright * 32**channel_count + apparent[:, 0] @ 32 ** np.arange(channel_count)
    return np.array([depth * 2**channel_count + mask, order_key])
