"""The per-cycle model that the fit, the classifier and the simulator share.

The functions accept NumPy or JAX parameter values, and do not import JAX.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import comb

from smtrace.peptide.parameters import Values
from smtrace.peptide.sequence import count_sites, is_fixed

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
MIN_LOG_DENSITY = -60.0  # relative to the best level; keeps products clear of slow subnormal numbers


def compute_detach_rates(value: Values, cycle_count: int) -> Any:
    """Return the probability of detaching after each image."""
    excess = value["p_initial_detach"] * math.e ** (-value["p_initial_detach_decay"] * np.arange(cycle_count))
    return (value["p_detach"] + excess).clip(max=1)


def count_neighbours(counts: np.ndarray) -> np.ndarray:
    """Return the (..., channel, other channel) number of other live dyes, from (..., channel) live dyes."""
    return np.maximum(counts[..., None, :] - np.eye(counts.shape[-1], dtype=int), 0)


def compute_brightness(value: Values, counts: np.ndarray) -> Any:
    """Return the mean intensity, in units of mu, of (..., channel) live dyes."""
    neighbours = count_neighbours(counts)
    factors = (1 - value["flat_effect"] * (neighbours > 0)) * (1 - value["effect"]) ** neighbours
    return counts * factors.prod(axis=-1)


def compute_emission(value: Values, brightness: Any) -> tuple[Any, Any]:
    """Return the mean and variance of the intensity at (..., channel) brightness."""
    return value["offset"] + brightness * value["mu"], value["bg_sig"] ** 2 + brightness * value["sig"] ** 2


def compute_log_density(intensity: Any, mean: Any, variance: Any) -> Any:
    """Return the normal log density."""
    log = variance.__array_namespace__().log
    return (intensity - mean) ** 2 * (-0.5 / variance) - (log(variance) / 2 + LOG_SQRT_TWO_PI)


class LevelDensity:
    """The densities of images at (level, channel) live dyes, as one NumPy matrix product."""

    def __init__(self, value: Values, counts: np.ndarray) -> None:
        # The log density is linear in (1, z, z^2) of each channel's standardised intensity z.
        self.centre, self.unit = value["offset"], value["mu"]
        mean, variance = compute_emission(value, compute_brightness(value, counts))
        constant = compute_log_density(self.centre, mean, variance).sum(axis=1, keepdims=True)
        slope, curvature = (mean - self.centre) * self.unit / variance, -(self.unit**2) / (2 * variance)
        self.coefficients = np.hstack([constant, slope, curvature])

    def compute_scaled(self, reads: np.ndarray, dtype: type = np.float64) -> tuple[np.ndarray, np.ndarray]:
        """Return (cycle, level, read) densities whose maximum over levels is 1, and each read's log scale."""
        standardised = ((reads - self.centre) / self.unit).transpose(1, 2, 0)
        density = self.coefficients @ np.hstack(
            [np.ones_like(standardised[:, :1]), standardised, standardised**2]
        )
        density -= (peak := density.max(axis=1, keepdims=True))
        density = density.astype(dtype, copy=False)
        return np.exp(np.maximum(density, MIN_LOG_DENSITY, out=density), out=density), peak.sum(axis=(0, 1))


def build_thinning_matrix(loss_rate: float, max_count: int) -> np.ndarray:
    """Return P(dyes after | dyes before) as (after, before), for independent losses: duds or bleaching."""
    after, before = np.ogrid[: max_count + 1, : max_count + 1]
    return comb(before, after) * (1 - loss_rate) ** after * loss_rate ** np.maximum(before - after, 0)


def compute_read_fractions(value: Values, dye_seqs: Sequence[str], fractions: np.ndarray) -> np.ndarray:
    """Return the fraction of all reads from each sequence, given the `fractions` of all but the first."""
    p_unseen = (value["p_dud"] ** count_sites(dye_seqs, len(value["p_dud"]))).prod(axis=1)
    visible = np.append(1 - fractions.sum(), fractions) * np.where(
        list(map(is_fixed, dye_seqs)), 1, 1 - p_unseen
    )
    return visible / visible.sum() * (1 - value["p_contaminant"])
