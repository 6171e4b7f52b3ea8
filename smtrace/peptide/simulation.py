"""Simulated reads. Every dye of every molecule is followed, with none of the likelihood's tables."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import xarray as xr

from smtrace.peptide.chemistry import compute_brightness, compute_detach_rates, compute_emission
from smtrace.peptide.library import Amounts, LibrarySource, as_library
from smtrace.peptide.parameters import Document, Parameters, Values, complete_parameters
from smtrace.peptide.reads import CHUNK_READS, DIMS, check_shape
from smtrace.peptide.sequence import count_required_channels, find_sites, is_fixed

OUTLIER = -1


def simulate(
    dye_seq: str, params: Document, *, molecules: int, cycles: int, seed: int | None = None
) -> xr.DataArray:
    """Return simulated reads of (read, cycle, channel).

    Molecules whose dyes are all duds are never seen, so there are fewer reads than `molecules`.
    `cycles` counts images, the one before all chemistry included. `params` is a mapping or JSON file in
    whatprot's layout. Its `p_contaminant` replaces that fraction of the reads with outliers, and its
    `contaminants` replace molecules with other peptides. The `contaminant` coordinate marks both.
    """
    parameters = complete_parameters(params)
    fractions = list(parameters.contaminants.values())
    reads, source = draw_reads(
        [dye_seq, *parameters.contaminants],
        [1 - sum(fractions), *fractions],
        parameters,
        molecules,
        cycles,
        seed,
    )
    return xr.DataArray(reads, {"contaminant": ("read", source != 0)}, DIMS, name="intensity")


def simulate_mixture(
    library: LibrarySource,
    params: Document,
    *,
    molecules: int,
    cycles: int,
    amounts: Amounts | None = None,
    seed: int | None = None,
) -> xr.DataArray:
    """Return simulated reads of `molecules` labelled peptides from a library, as `simulate` does.

    `amounts` gives the relative amount of each protein; by default they are equal. The `true_id` coordinate
    holds each read's id in the library, or -1 for an outlier.
    """
    library = as_library(library)
    weights = (library if amounts is None else library.apply_amounts(amounts)).weights
    reads, source = draw_reads(
        library.dye_seqs, weights, complete_parameters(params), molecules, cycles, seed
    )
    return xr.DataArray(
        reads, {"true_id": ("read", np.append(library.ids, OUTLIER)[source])}, DIMS, name="intensity"
    )


def draw_reads(
    dye_seqs: Sequence[str],
    weights: Sequence[float] | np.ndarray,
    parameters: Parameters,
    molecules: int,
    cycles: int,
    seed: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the reads of a mixture of peptides, and the index of each one's sequence, or `OUTLIER`."""
    if (required_count := count_required_channels(*dye_seqs)) > parameters.channel_count:
        raise ValueError(
            f"channel_models has {parameters.channel_count} entries, "
            f"but the dye sequence needs {required_count}"
        )
    if not isinstance(molecules, Integral) or not isinstance(cycles, Integral):
        raise ValueError(f"molecules and cycles must be integers, not {molecules!r} and {cycles!r}")
    check_shape(shape := (molecules, cycles, parameters.channel_count), "simulation")
    rng, value = np.random.default_rng(seed), parameters.by_key
    probabilities = np.divide(weights, np.sum(weights))
    reads, source = np.empty(shape), np.empty(molecules, dtype=int)
    read_count = 0
    for first in range(0, molecules, CHUNK_READS):
        sequence = rng.choice(len(dye_seqs), min(CHUNK_READS, molecules - first), p=probabilities)
        counts = _draw_live_counts(rng, [dye_seqs[index] for index in sequence], value, cycles)
        is_visible = counts[:, 0].any(axis=1)
        brightness = compute_brightness(value, counts[is_visible])
        is_outlier = rng.random(len(brightness)) < value["p_contaminant"]
        brightness[is_outlier] = _draw_outlier_brightness(rng, brightness[is_outlier].shape)
        mean, variance = compute_emission(value, brightness)
        rows = slice(read_count, read_count := read_count + len(mean))
        reads[rows] = rng.normal(mean, np.sqrt(variance))
        source[rows] = np.where(is_outlier, OUTLIER, sequence[is_visible])
    return reads[:read_count], source[:read_count]


def _draw_live_counts(
    rng: np.random.Generator, dye_seqs: list[str], value: Values, cycles: int
) -> np.ndarray:
    """Return the (molecule, cycle, channel) counts of live dyes, for one molecule of each sequence."""
    molecule, position, channel = find_sites(dye_seqs)
    shape = len(dye_seqs), len(value["mu"])
    is_permanent = np.array([is_fixed(dye_seq) for dye_seq in dye_seqs])[molecule]

    def draw_events(rate: np.ndarray, count: int = shape[0]) -> np.ndarray:
        return rng.random(count) < rate

    is_live = ~draw_events(value["p_dud"][channel], len(channel))
    is_blocked, removed_count = draw_events(value["p_initial_block"]), np.zeros(shape[0], dtype=int)
    counts = []
    for detach in compute_detach_rates(value, cycles):
        cells = (molecule * shape[1] + channel)[is_live | is_permanent]
        counts.append(np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape))
        is_blocked |= draw_events(value["p_cyclic_block"])
        removed_count += ~is_blocked & ~draw_events(value["p_edman_failure"])
        is_live &= ~draw_events(detach)[molecule] & (position >= removed_count[molecule])
        is_live &= ~draw_events(value["p_bleach"][channel], len(channel))
    return np.stack(counts, axis=1)


def _draw_outlier_brightness(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return equal fractions of erratic spots, blinking spots and slowly fading aggregates.

    None of them follows the outlier density that the fit assumes.
    """
    read_count, cycles, channel_count = shape
    erratic = rng.uniform(0, 4, shape)
    blinking = rng.uniform(0.5, 3, (read_count, 1, channel_count)) * (rng.random(shape) < 0.5)
    fading = rng.uniform(6, 20, (read_count, 1, channel_count)) * 0.95 ** np.arange(cycles)[:, None]
    return np.choose(rng.integers(3, size=(read_count, 1, 1)), [erratic, blinking, fading])
