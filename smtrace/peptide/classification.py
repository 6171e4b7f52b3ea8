"""Which sequence of a library each read comes from, with calibrated posteriors."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from smtrace.peptide.background import (
    compute_background_densities,
)
from smtrace.peptide.composition import compute_sequence_priors, estimate_composition
from smtrace.peptide.diagnosis import UntrustedPeptideWarning, check_library_fit
from smtrace.peptide.library import LibrarySource
from smtrace.peptide.library_view import EncodedLibrary, LibraryView
from smtrace.peptide.parameters import Document
from smtrace.peptide.reads import subsample_reads
from smtrace.peptide.scanning import DEFAULT_CUT, Tile, prepare_scan, scan_reads

ORIGIN_PRIOR = np.array([10.0, 0.5, 0.5])  # pseudo-reads: library, other peptides, outliers
ORIGIN_SAMPLE_READS, ORIGIN_ITERATIONS, ORIGIN_TOLERANCE = 50_000, 500, 1e-6
# Likelihoods are scaled: multiply them by exp(log_scale).
MATCH_DTYPE = np.dtype(
    [
        ("log_scale", float),
        ("total", float),  # sum of weight x likelihood
        ("random_total", float),  # sum of the random peptide's prior x likelihood
        ("best", int),
        ("best_likelihood", float),
        ("map", int),
        ("map_product", float),  # weight x likelihood
    ]
)


def classify_reads(
    reads: Any,
    library: LibrarySource,
    params: Document,
    *,
    fdr: float = 0.05,
    cut: float = DEFAULT_CUT,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Return a row for each read, with its most probable dye sequence and whatprot's call.

    Parameters
    ----------
    reads
        What `read` returns, or an array of (read, cycle, channel).
    library
        A `Library`, whatprot's dye sequence file, or a list of dye sequences.
    params
        The error rates and intensities: a result of `fit`, or a mapping or JSON file in whatprot's layout.
    fdr
        The expected fraction of wrong sequences among the accepted reads.
    cut
        Site counts with a lower posterior, given the first image, are skipped. 0 skips nothing.
    progress
        Whether to show a progress bar. By default, on a terminal.

    Returns
    -------
    DataFrame
        `dye_seq` and `map_id` are the most probable sequence. `posterior` is its probability, allowing for
        reads from outside the library, and `library_posterior` is that within the library.
        `p_contaminant` is the probability of no library sequence, and `contaminant` marks the reads where
        it exceeds 1/2. `q_value` is the lowest false discovery rate that accepts the read, and `accepted`
        compares it with `fdr`. `best_id` and `score` are whatprot's pick and score. `log_z` is the log of
        the weighted sum of likelihoods, in units of mu. `attrs["origins"]` holds the fitted fractions.
    """
    if not 0 < fdr < 1:
        raise ValueError(f"fdr is {fdr}, but must lie between 0 and 1")
    reads, library, encoded = prepare_scan(reads, library, params, cut)
    composition = estimate_composition(library, encoded.site_counts)
    random_prior = compute_sequence_priors(library, encoded.site_counts, composition, encoded.value["p_dud"])
    matches = np.zeros(len(reads), MATCH_DTYPE)
    for _, outputs in scan_reads(
        reads, encoded, lambda view: _build_reducer(view, random_prior), progress=progress
    ):
        for indices, rows in outputs:
            matches[indices] = rows

    visible_weight = library.weights @ compute_visibility(encoded)
    with np.errstate(divide="ignore"):
        log_z = np.log(matches["total"]) + matches["log_scale"]
    background = compute_background_densities(reads, encoded.value, composition)
    log_library = log_z - np.log(visible_weight)
    np.copyto(background[0], log_library, where=np.isnan(background[0]))  # no evidence either way
    fractions, origins = estimate_origins(np.vstack([log_library, background]))

    # A random peptide may have a library sequence, so that part of its mass belongs to the sequences.
    total = np.where(matches["total"] > 0, matches["total"], np.inf)
    library_posterior, best, top = matches["map_product"] / total, matches["best"], matches["map"]
    odds = origins[0] * fractions[1] / fractions[0] * visible_weight
    overlap = np.minimum(odds * matches["random_total"] / total, origins[1])
    prior_ratio = np.divide(
        random_prior, library.weights, out=np.zeros(len(library)), where=library.weights > 0
    )
    posterior = library_posterior * origins[0] + np.minimum(
        library_posterior * odds * prior_ratio[top], overlap
    )
    posterior, p_contaminant = posterior.clip(0, 1), (origins[1:].sum(axis=0) - overlap).clip(0, 1)
    q_value = compute_q_values(1 - posterior)
    calls = pd.DataFrame(
        {
            "dye_seq": pd.Series(library.dye_seqs).array.take(top),
            "map_id": library.ids[top],
            "posterior": posterior,
            "p_contaminant": p_contaminant,
            "contaminant": p_contaminant > 0.5,
            "q_value": q_value,
            "accepted": (q_value <= fdr) & (p_contaminant <= 0.5),
            "library_posterior": library_posterior.clip(max=1),
            "best_id": library.ids[best],
            "score": (
                matches["best_likelihood"] * (library.weights / library.peptide_counts)[best] / total
            ).clip(max=1),
            "log_z": log_z + reads.shape[1] * np.log(encoded.value["mu"]).sum(),
        }
    ).rename_axis("read")
    outliers = float(origins[2].mean())
    foreign = max(float(p_contaminant.mean()) - outliers, 0)
    problems = [str(problem) for problem in check_library_fit(params, foreign, outliers)]
    calls.attrs = {
        "origins": {"library": 1 - foreign - outliers, "other_peptides": foreign, "outliers": outliers},
        "fdr": fdr,
        "problems": problems,
    }
    if problems:
        warnings.warn(" ".join(problems), UntrustedPeptideWarning, stacklevel=2)
    return calls


def compute_visibility(library: EncodedLibrary) -> np.ndarray:
    """Return the probability that a molecule of each sequence has a live dye."""
    visibility = 1 - (library.value["p_dud"] ** library.site_counts).prod(axis=1)
    if not visibility @ library.weights > 0:
        raise ValueError("with p_dud at 1, no peptide of the library could be seen")
    return visibility


def estimate_origins(log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the fractions of (origin, read) densities by EM. Return them, and each read's posterior."""
    density = np.exp(log_density - log_density.max(axis=0))
    sample, fractions = (
        subsample_reads(density.T, ORIGIN_SAMPLE_READS).copy(),
        ORIGIN_PRIOR / ORIGIN_PRIOR.sum(),
    )
    for _ in range(ORIGIN_ITERATIONS):
        counts = fractions * ((1 / (sample @ fractions)) @ sample) + ORIGIN_PRIOR
        previous, fractions = fractions, counts / counts.sum()
        if np.abs(fractions - previous).max() < ORIGIN_TOLERANCE:
            break
    return fractions, density * fractions[:, None] / (fractions @ density)


def compute_q_values(error_probability: np.ndarray) -> np.ndarray:
    """Return, for each read, the mean error probability of the reads that are at least as certain."""
    _, inverse, counts = (distinct := np.unique(error_probability, return_inverse=True, return_counts=True))
    return ((distinct[0] * counts).cumsum() / counts.cumsum())[inverse]


def _build_reducer(
    view: LibraryView, random_prior: np.ndarray
) -> Callable[[Tile], tuple[np.ndarray, np.ndarray]]:
    weights = view.library.weights
    rules = {
        ("best", "best_likelihood"): view.find_best_members((weights > 0).astype(float)),
        ("map", "map_product"): view.find_best_members(weights),
    }
    node_prior = view.sum_by_node(random_prior)

    def reduce_tile(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        matches = np.zeros(len(tile.reads), MATCH_DTYPE)
        matches["log_scale"], matches["total"] = tile.log_scale, tile.total
        dtype = tile.blocks[0].values.dtype if tile.blocks else float
        prior, random_total = node_prior.astype(dtype), matches["random_total"]
        for nodes, reads, values in tile.blocks:
            random_total[reads] += prior[nodes] @ values
        for (index_field, value_field), (sequence, factor) in rules.items():
            index, largest, factor = matches[index_field], matches[value_field], factor.astype(dtype)[:, None]
            for nodes, reads, values in tile.blocks:
                products = values * factor[nodes]
                maximum = products.max(axis=0)
                if (columns := (maximum > largest[reads]).nonzero()[0]).size:
                    largest[reads[columns]] = maximum[columns]
                    index[reads[columns]] = sequence[nodes][products.T[columns].argmax(axis=1)]
        return tile.reads, matches

    return reduce_tile
