"""Autoregressive noise, parametrised by partial autocorrelations so that it is stationary."""

import numpy as np

from smtrace.models.frames import MAX_ORDER, Array

MAX_CORRELATION = 0.99


def compute_predictors(partial: Array) -> tuple[Array, Array]:
    """Return the best predictor of each order from 0 (Levinson-Durbin). NumPy or JAX.

    For (..., lag) partial autocorrelations, the coefficients are (..., order, lag). The (..., order)
    second result is the standard deviation of the full predictor's error over that of each order's.
    """
    xp, order = partial.__array_namespace__(), partial.shape[-1]
    rows, lags = [0 * partial], np.arange(order)
    for lag in lags:
        reversal = 1.0 * (lags[:, None] + lags == lag - 1)
        rows.append(rows[-1] + partial[..., lag, None] * (1.0 * (lags == lag) - rows[-1] @ reversal))
    log_ratio = 0.5 * xp.log1p(-(partial**2)) @ np.tri(order, order + 1)
    return xp.stack(rows, axis=-2), xp.exp(log_ratio)


def _advance_lattice(forward: np.ndarray, backward: np.ndarray, partial: Array) -> tuple[np.ndarray, ...]:
    return forward - partial * backward, backward - partial * forward


def _delay_errors(backward: np.ndarray, continues: np.ndarray) -> np.ndarray:
    return np.where(continues[:, None], np.roll(backward, 1, axis=0), np.nan)


def whiten_residuals(values: np.ndarray, continues: np.ndarray, partial: np.ndarray) -> np.ndarray:
    """Return the innovations of (frame, channel) residuals, scaled to the residuals' own variance.

    A frame is predicted from those before it back to a NaN, or to a frame where `continues` is False.
    """
    white, forward, backward = values, values, values
    for coefficient in partial.T:
        errors = _advance_lattice(forward, _delay_errors(backward, continues), coefficient)
        forward, backward = (error / np.sqrt(1 - coefficient**2) for error in errors)
        white = np.where(np.isnan(forward), white, forward)
    return white


def estimate_partial_correlations(values: np.ndarray, continues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Burg's (channel, lag) estimates for such residuals, and the log-likelihood that each adds."""
    forward, backward, estimates, gains = values, values, [], []
    for _ in range(MAX_ORDER):
        backward = _delay_errors(backward, continues)
        product = forward * backward
        partial = 2 * np.nansum(product, axis=0) / (np.nansum(forward**2 + backward**2, axis=0) + 1e-9)
        estimates.append(partial.clip(-0.98, 0.98))
        gains.append(-0.5 * (~np.isnan(product)).sum(axis=0) * np.log1p(-(estimates[-1] ** 2)))
        forward, backward = _advance_lattice(forward, backward, estimates[-1])
    return np.transpose(estimates), np.transpose(gains)
