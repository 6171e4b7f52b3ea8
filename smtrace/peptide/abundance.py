"""Protein abundance from the reads of a digest."""

import json
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from scipy.sparse import diags_array
from threadpoolctl import threadpool_limits

from smtrace.io.results import InferenceData, build_provenance, to_inference_data
from smtrace.peptide.abundance_check import compute_mixture_check
from smtrace.peptide.abundance_likelihood import AbundanceLikelihood
from smtrace.peptide.abundance_sampler import CHAIN_COUNT, Samples, sample_counts
from smtrace.peptide.ambiguity import UNDETECTABLE, compute_signatures, group_proteins, name_groups
from smtrace.peptide.background import compute_background_densities
from smtrace.peptide.classification import compute_visibility
from smtrace.peptide.composition import estimate_composition
from smtrace.peptide.diagnosis import record_findings, warn_if_untrusted
from smtrace.peptide.library import Library, LibrarySource, as_library
from smtrace.peptide.parameters import Document, complete_parameters, load_document
from smtrace.peptide.reads import create_generator
from smtrace.peptide.scanning import DEFAULT_CUT, prepare_scan
from smtrace.peptide.summaries import ABUNDANCE_RESULT, MAX_PLOTTED_ENTRIES

DEFAULT_DRAWS, MIN_DRAWS = 1000, 80
START_BACKGROUND_FRACTION = 0.01
MAX_ESTIMATE_QUANTILE, SCALING_ROUNDS = 0.9, 200


def estimate_abundance(
    reads: Any,
    library: LibrarySource,
    params: Document,
    *,
    draws: int = DEFAULT_DRAWS,
    interval: float = 0.95,
    cut: float = DEFAULT_CUT,
    seed: int | None = None,
    progress: bool | None = None,
) -> InferenceData:
    """Estimate each protein's share of the protein molecules in a sample. `summary` tabulates the result.

    A result that `smtrace.diagnose` does not pass comes with an `UntrustedFitWarning`.

    Parameters
    ----------
    reads, params, cut, progress
        As in `classify_reads`.
    library
        A `Library` with proteins, from `build_library` or from `read_library` with `proteins`.
    draws
        The number of posterior draws over all chains.
    interval
        The probability of the reported intervals.
    seed
        Fixes the draws, together with the reads.
    """
    if not isinstance(draws, Integral) or draws < MIN_DRAWS:
        raise ValueError(f"draws is {draws}, but must be an integer, at least {MIN_DRAWS}")
    if not 0 < interval < 1:
        raise ValueError(f"interval is {interval}, but must lie between 0 and 1")
    library = as_library(library)
    library = replace(library, weights=library.get_copies().sum(axis=0))
    reads, library, encoded = prepare_scan(reads, library, params, cut)
    copies, rng = library.get_copies(), create_generator(seed, reads)

    visibility = copies @ compute_visibility(encoded)  # reads per protein molecule
    group = np.where(
        visibility > 0, group_proteins(library, compute_signatures(library, reads.shape[1])), UNDETECTABLE
    )
    detectable = np.flatnonzero(group != UNDETECTABLE)
    _, first, group[detectable] = np.unique(group[detectable], return_index=True, return_inverse=True)
    first = detectable[first]
    composition = (diags_array(1 / visibility[first]) @ copies[first]).T.tocsr()
    background = compute_background_densities(
        reads, encoded.value, estimate_composition(library, encoded.site_counts)
    )
    background[np.isnan(background)] = -np.inf
    likelihood = AbundanceLikelihood(reads, encoded, composition, background, visibility.sum(), progress)

    start = np.append(visibility[first] / visibility[first].sum(), [START_BACKGROUND_FRACTION] * 2)
    with threadpool_limits(1):
        counts = likelihood.maximize_counts(len(reads) * start)
        origins, surrogate = likelihood.compute_origins(counts), likelihood.build_surrogate(counts)
        del likelihood
        samples = sample_counts(
            rng,
            surrogate.evaluate_counts,
            counts[:-2],
            visibility[first],
            -(-draws // CHAIN_COUNT),
            progress=progress,
        )
    weights = composition @ samples.counts.mean(axis=(0, 1))
    check = compute_mixture_check(
        rng, reads, origins[0], library.dye_seqs, weights, complete_parameters(params)
    )
    posterior, estimates = _summarize_samples(library, group, visibility, samples, interval)
    document = load_document(params, "parameters")[0]
    posterior.attrs = build_provenance() | {
        "model": "peptide",
        "result_type": ABUNDANCE_RESULT,
        "prior_sd": float(samples.prior.scale * np.pi / np.sqrt(3)),  # type: ignore[dict-item]
        "params": json.dumps(document, default=float),
    }
    sizes = {"reads": len(reads), "cycles": reads.shape[1], "dye_seqs": len(library)}
    origin_names = ["library", "other_peptides", "outliers"]
    groups = {
        "posterior": posterior,
        "sample_stats": xr.Dataset(
            {"acceptance_rate": (("chain", "draw"), samples.acceptance)},
            {dim: posterior[dim].values for dim in ("chain", "draw")},
        ),
        "estimates": estimates,
        "predictive_check": check,
        "constant_data": xr.Dataset(
            sizes | {"fraction": ("origin", origins.mean(axis=1))}, {"origin": origin_names}
        ),
    }
    idata = record_findings(to_inference_data(groups))
    warn_if_untrusted(idata)
    return idata


def _estimate_shares(draws: np.ndarray) -> np.ndarray:
    """Return the geometric means of (chain, draw, group) shares, scaled up to sum to 1.

    The arithmetic mean would overstate rare proteins. No share is scaled past `MAX_ESTIMATE_QUANTILE`,
    so the uncertain ones take up the remainder.
    """
    estimate = np.exp(np.log(draws).mean(axis=(0, 1)))
    limit = np.quantile(draws, MAX_ESTIMATE_QUANTILE, axis=(0, 1))
    for _ in range(SCALING_ROUNDS):
        estimate = np.minimum(estimate / estimate.sum(), limit)
    return estimate / estimate.sum()


def _summarize_samples(
    library: Library, group: np.ndarray, visibility: np.ndarray, samples: Samples, interval: float
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the posterior and the estimates. A group's reads are divided equally among its members."""
    is_detectable, names = group != UNDETECTABLE, np.array(library.proteins)
    index = group[is_detectable]
    size = np.bincount(index)[index]
    read_counts = samples.counts[..., index] / size
    shares = read_counts / visibility[is_detectable]
    shares /= shares.sum(axis=-1, keepdims=True)
    group_shares = np.zeros(samples.counts.shape)
    np.add.at(group_shares.T, index, shares.T)
    lower, upper = np.quantile(group_shares, [(1 - interval) / 2, (1 + interval) / 2], axis=(0, 1))
    group_estimate = _estimate_shares(group_shares)
    lower, upper = np.minimum(lower, group_estimate)[index], np.maximum(upper, group_estimate)[index]
    part = shares[0, 0] / group_shares[0, 0, index]  # of its group; the same in every draw
    estimate = part * group_estimate[index]
    columns = {
        "abundance": estimate,
        "lower": lower * (size == 1),  # a member may be any part of its group
        "upper": np.minimum(upper * size * part, 1),
        "reads": read_counts.mean(axis=(0, 1)),
        "group_abundance": group_estimate[index],
        "group_lower": lower,
        "group_upper": upper,
        "r_hat": samples.r_hat[index],
        "ess": array_stats.ess(samples.counts, chain_axis=0, draw_axis=1)[index],
    }
    detectable = {"protein": names[is_detectable]}
    estimates = xr.Dataset({name: ("protein", column) for name, column in columns.items()}, detectable)
    estimates = estimates.reindex(protein=names).assign(group=("protein", name_groups(library, group)))

    coordinates = {"chain": np.arange(shares.shape[0]), "draw": np.arange(shares.shape[1]), **detectable}
    posterior = xr.Dataset({"abundance": (("chain", "draw", "protein"), shares)}, coordinates)
    if len(estimate) > MAX_PLOTTED_ENTRIES:  # ArviZ refuses so many panels, and skips coordinates
        top = np.argsort(-estimate, kind="stable")[:MAX_PLOTTED_ENTRIES]
        posterior = posterior.assign_coords(top_protein=detectable["protein"][top]).set_coords("abundance")
        posterior["top_abundance"] = ("chain", "draw", "top_protein"), shares[..., top]
    return posterior, estimates.assign_attrs(interval=interval)
