"""Initial values for the parameters that the user did not give."""

import numpy as np

from smtrace.peptide.likelihood import Run, compute_totals
from smtrace.peptide.reads import subsample_reads
from smtrace.peptide.tables import TYPICAL_DECAY

START_RATES = {
    "p_edman_failure": 0.1,
    "p_detach": 0.05,
    "p_initial_block": 0.1,
    "p_cyclic_block": 0.03,
    "p_contaminant": 0.01,
    "p_bleach": 0.07,
    "p_dud": 0.2,
}
START_VARIATION = 0.2  # sig / mu
SEARCH_READS, SEARCH_STEP = 128, 1.2


def compute_initial_values(run: Run) -> np.ndarray:
    """Return `run.start` with its NaN entries filled."""
    values = run.start.copy()
    value, given, max_counts = run.unpack_values(values), run.unpack_values(run.start), run.space.max_counts
    mu = run.scales.bright / np.maximum(max_counts, 1)
    component_count = len(run.components)
    defaults = START_RATES | {
        "p_initial_detach_decay": TYPICAL_DECAY * (given["p_initial_detach"] > 0),
        "mu": mu,
        "sig": START_VARIATION * np.where(np.isnan(given["mu"]), mu, given["mu"]),
        "bg_sig": run.scales.dark,
        "offset": run.scales.centre * run.unpack_values(run.is_free)["offset"],
        "fraction": 1 / (component_count + 1 - np.arange(component_count - 1)),  # the control counts twice
    }
    for key, entries in value.items():
        np.copyto(entries, defaults.get(key, 0), where=np.isnan(entries))

    for channel in np.flatnonzero(value["bg_sig"] == 0):
        raise ValueError(
            f"channel {channel} has no intensity below its background level, but the model needs background "
            "noise; subtract the background without clipping, or give bg_sig in the start parameters"
        )
    unknown = np.flatnonzero(np.isnan(given["mu"]) & (max_counts > 0))
    for channel in [*unknown, *unknown[:-1]]:  # all but the last were searched beside unfitted channels
        values = _search_brightness(run, values, channel, mu[channel])
    return values


def _search_brightness(run: Run, values: np.ndarray, channel: int, estimate: float) -> np.ndarray:
    """Return the most likely mu on a grid. The full likelihood distinguishes one dye from two."""
    sample = run._replace(reads=subsample_reads(run.reads, SEARCH_READS))
    max_mu = max(np.quantile(sample.reads[..., channel], 0.99) - run.scales.centre[channel], 2 * estimate)
    candidates = []
    for mu in np.exp(np.arange(np.log(estimate / 2), np.log(max_mu), np.log(SEARCH_STEP))):
        candidates.append(values.copy())
        value = run.unpack_values(candidates[-1])
        value["mu"][channel] = mu
        if np.isnan(run.unpack_values(run.start)["sig"][channel]):
            value["sig"][channel] = START_VARIATION * mu
    return max(candidates, key=lambda candidate: compute_totals(sample, candidate).log_likelihood)
