"""The predictive check of an abundance result: the reads beside simulated reads of the fitted mixture."""

import numpy as np
import xarray as xr

from smtrace.peptide.parameters import Parameters, Values
from smtrace.peptide.reads import subsample_reads
from smtrace.peptide.simulation import draw_reads

CHECK_READS, SIMULATED_MOLECULES = 20_000, 60_000
MAX_APPARENT_DYES = 3  # the last bin is open-ended


def compute_mixture_check(
    rng: np.random.Generator,
    reads: np.ndarray,
    p_library: np.ndarray,
    dye_seqs: list[str],
    weights: np.ndarray,
    parameters: Parameters,
) -> xr.Dataset:
    """Return observed and expected reads by apparent dyes. Reads count by `p_library`."""
    reads, p_library = subsample_reads(reads, CHECK_READS), subsample_reads(p_library, CHECK_READS)
    value = parameters.by_key
    value["p_contaminant"][:] = 0
    simulated, _ = draw_reads(
        dye_seqs, weights, parameters, SIMULATED_MOLECULES, reads.shape[1], int(rng.integers(2**63))
    )
    total, observed = p_library.sum(), _count_apparent_dyes(reads, p_library, value)
    expected = _count_apparent_dyes(simulated, np.full(len(simulated), total / max(len(simulated), 1)), value)
    mean = (observed + expected) / 2
    variance = np.maximum(mean * (1 - mean / max(total, 1)), 1) * (1 + total / max(len(simulated), 1))
    arrays = {
        "observed": observed,
        "expected": expected,
        "deviation": (observed - expected) / np.sqrt(variance),
    }
    dims = "channel", "cycle", "dyes"
    return xr.Dataset(
        {f"dyes_{name}": (dims, array) for name, array in arrays.items()} | {"reads_checked": total},
        {dim: np.arange(size) for dim, size in zip(dims, observed.shape, strict=True)},
    )


def _count_apparent_dyes(reads: np.ndarray, weights: np.ndarray, value: Values) -> np.ndarray:
    dyes = np.rint((reads - value["offset"]) / value["mu"]).clip(0, MAX_APPARENT_DYES).astype(int)
    return np.array(
        [[np.bincount(image, weights, MAX_APPARENT_DYES + 1) for image in channel] for channel in dyes.T]
    )
