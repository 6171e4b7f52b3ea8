"""Rate matrices from transition matrices."""

import numpy as np

MIN_EIGENVALUE = 1e-6  # a relaxation faster than this is over within one step, however fast it is
MIN_EVENT_COUNT = 1e-3  # a rate that implies fewer jumps in the whole recording shows none
UNSEEN_EVENT_COUNT = 0.5  # Jeffreys' prior count, divided among a state's targets


def compute_logarithm(transition: np.ndarray) -> np.ndarray:
    """Return the real part of the logarithm of each (..., source, target) matrix."""
    size = transition.shape[-1]
    # The nudge splits repeated eigenvalues, as of a one-way chain with equal rates.
    values, vectors = np.linalg.eig(transition + 1e-9 * np.sqrt(np.arange(size**2)).reshape(size, size))
    values = np.where(np.abs(values) < MIN_EIGENVALUE, MIN_EIGENVALUE, values).astype(complex)
    return ((vectors * np.log(values)[..., None, :]) @ np.linalg.inv(vectors)).real


def compute_generator(transition: np.ndarray, allowed: np.ndarray | bool = True) -> np.ndarray:
    """Return the rates Q, per step, for which expm(Q) is nearest each (..., source, target) matrix."""
    return clip_logarithm(compute_logarithm(transition), transition, allowed)


def clip_logarithm(logarithm: np.ndarray, transition: np.ndarray, allowed: np.ndarray | bool) -> np.ndarray:
    """Return the logarithm as a generator.

    A negative or forbidden rate, which no process has, becomes zero, and the row's other rates shrink to keep
    its total exit rate.
    """
    size = transition.shape[-1]
    between = logarithm * (1 - np.eye(size))
    rates = np.maximum(between, 0) * allowed
    total = rates.sum(axis=-1, keepdims=True)
    exits = np.maximum(
        between.sum(axis=-1, keepdims=True), 1 - np.diagonal(transition, axis1=-2, axis2=-1)[..., None]
    )
    rates *= np.minimum(exits, 2 * total) / np.maximum(total, 1e-300)
    return rates - rates.sum(axis=-1, keepdims=True) * np.eye(size)


def bound_unseen_rates(rates: np.ndarray, steps: np.ndarray, allowed: np.ndarray | bool) -> np.ndarray:
    """Return (draw, source, target) rates in which none that is allowed is zero.

    Where a draw shows no direct jump, the rate is drawn from its posterior given no event in the (draw,
    source) `steps` spent in the source, so that its interval has an upper bound.
    """
    size, exposure = rates.shape[-1], steps[..., None] + 1
    is_unseen = (rates * exposure < MIN_EVENT_COUNT) & allowed & ~np.eye(size, dtype=bool)
    rng = np.random.default_rng(np.frombuffer(rates[-1].astype(np.float16).tobytes(), np.uint16))
    events = rng.gamma(UNSEEN_EVENT_COUNT / max(size - 1, 1), size=rates.shape) + 1e-30
    rates = np.where(is_unseen, events / exposure, rates) * (1 - np.eye(size))
    return rates - rates.sum(axis=-1, keepdims=True) * np.eye(size)
