"""The mean and variance that parameters give a state. Parameters may have leading axes."""

import numpy as np

from smtrace.models.autoregression import compute_predictors
from smtrace.models.frames import Array
from smtrace.models.parameters import Parameters
from smtrace.models.terms.tails import TAIL_SCALES


def compute_trace_levels(parameters: Parameters, dark: Array, *, poisson: bool) -> Array:
    """Return each trace's (trace, channel, level) levels, of one draw. NumPy or JAX."""
    if poisson:
        return parameters.level.T * parameters.brightness[:, None, None] * parameters.factor
    brightened = dark[:, None] + parameters.brightness[:, None, None] * (parameters.level - dark).T
    return brightened + parameters.offset + parameters.baseline[..., None]


def get_partial_correlations(parameters: Parameters) -> Array:
    """Return the (..., channel, lag) partial autocorrelations from lag 1. NumPy or JAX."""
    xp = parameters.correlation.__array_namespace__()
    return xp.concat([parameters.correlation[..., None], parameters.partial_correlation], axis=-1)


def compute_noise_moments(parameters: Parameters, *, poisson: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the (..., 1, channel) mean and (..., level, channel) variance of the noise of one frame."""
    if poisson:
        return np.zeros_like(parameters.level[..., :1, :]), parameters.level
    weight = np.exp(parameters.tail_log_weight)[..., None, :]
    mean, square = (weight[..., 1:] @ parameters.tail_shift**power for power in (1, 2))
    core = 1 / parameters.precision + parameters.noise_loading[..., None, :] ** 2
    variance = core * (weight @ np.square(TAIL_SCALES))[..., None] + square - mean**2
    if not (partial := get_partial_correlations(parameters)).any():
        return mean, variance
    coefficients, ratio = compute_predictors(partial)
    gain = 1 - coefficients[..., -1, :].sum(axis=-1)
    return mean / gain[..., None, :], variance / ratio[..., None, :, 0] ** 2
