"""Priors that a user states for single levels and rates, as the arrays that densities need."""

from typing import Any, NamedTuple

import numpy as np

from smtrace.models.distribution_map import DistributionMap
from smtrace.models.frames import Array

# With any rate stated, the others are log-normal: the median per frame, and the sd of the logarithm.
DEFAULT_RATE_PRIOR = (0.02, 2.0)
SQUARING_COUNT = 16
MAX_SUBSTEP_RATE = 100.0  # faster rates are indistinguishable
MIN_PROBABILITY = 1e-30


class StatedPriors(NamedTuple):
    """NumPyro distributions in the data's units, with the approximations on which proposals are based."""

    levels: dict[int, Any]  # by row of the site `level`
    level_moments: Array  # (2, channel, slot): mean and sd in working units, for every row
    rates: dict[tuple[int, int], Any]
    rate_precision: Array  # (row, slot) of the logarithm
    frame_time: Array


def build_stated_priors(model: Any, hyper: Any, level_index: np.ndarray, dt: float) -> StatedPriors | None:
    """Return the stated priors of a decided model whose slots read the rows `level_index`."""
    if not model.priors.has_stated_priors:
        return None
    levels, rates = (given or DistributionMap({}) for given in (model.priors.levels, model.priors.rates))
    (origin, unit), slot_count = hyper.units, len(level_index)
    for state, distribution in levels.items():
        if distribution.batch_shape not in ((), (1,), unit.shape):
            raise ValueError(
                f"the prior in levels for state {state} has shape {distribution.batch_shape}, "
                f"but the data have {len(unit)} channels"
            )
    moments, precision = None, np.full((slot_count + 1, slot_count), DEFAULT_RATE_PRIOR[1] ** -2)
    if not model.priors.is_traced:  # only the sweep reads the approximations
        moments = np.repeat(hyper.level[..., None], slot_count, axis=-1)
        for state, draws in levels.samples.items():
            median, sd = estimate_moments(draws)
            if model.poisson and np.any(median <= 0):
                raise ValueError(f"the prior in levels for state {state} must be positive for photon counts")
            moments[..., level_index[state]] = (median - origin) / unit, sd / unit
        for pair, draws in rates.samples.items():
            precision[pair] = estimate_moments(np.log(draws[draws > 0]))[1] ** -2
        levels, rates = levels.rebuild_distributions(), rates.rebuild_distributions()
    by_row = {int(level_index[state]): distribution for state, distribution in levels.items()}
    return StatedPriors(by_row, moments, dict(rates), precision, np.float64(dt))


def estimate_moments(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sd of the Normal with the same central 68% as `draws`."""
    low, median, high = np.quantile(draws, [0.1587, 0.5, 0.8413], axis=0)
    return median, (high - low) / 2


def compute_rate_rows(jump_rate: Array, allowed: Array, substep_time: Array) -> Array:
    """Return `log_transition` for the site `jump_rate`, whose last row weights the first state of a trace.

    The rows are the exponential of the rate matrix, by scaling and squaring its difference from the identity.
    NumPy or JAX.
    """
    xp, identity = jump_rate.__array_namespace__(), np.eye(len(allowed) - 1)
    jumps = xp.minimum(jump_rate[:-1] * substep_time, MAX_SUBSTEP_RATE) * allowed[:-1] * (1 - identity)
    step = (jumps - identity * jumps.sum(axis=1)) / 2**SQUARING_COUNT
    change = step + step @ (step / 2 + step @ step / 6)
    for _ in range(SQUARING_COUNT):
        change = 2 * change + change @ change
    rows = xp.concat([identity + change, jump_rate[-1:]]) * allowed + MIN_PROBABILITY
    return xp.log(rows / rows.sum(axis=1, keepdims=True))
