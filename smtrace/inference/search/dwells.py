"""Levels and drift from dwells, before any state is known.

Within a dwell the signal changes only by drift. So we cut a trace at its jumps, give each dwell a
level of its own, and fit drift to the slopes. That fixes the difference between nearby dwells well and
between distant ones poorly. Then we declare dwells equal, the surest pair first; each such step pins the
drift further and makes the next pair surer.
"""

from typing import NamedTuple

import numpy as np

MAX_DWELLS = 200
MIN_DWELL = 3
MIN_LOG_ODDS, SIMILAR_LOG_ODDS = -3.0, 0.1  # that two dwells share a level
UNCLEAN = 0.15  # how far missed jumps move a dwell's mean, in standard deviations of the noise


class Clusters(NamedTuple):
    """Levels found in a segment of a trace."""

    level: np.ndarray  # (state, channel), the fullest first
    frames: np.ndarray  # (state,)
    weight: np.ndarray  # (weight, channel) of the drift
    noise: np.ndarray  # (channel,)
    lifetime: float


def segment_signal(values: np.ndarray, threshold: float) -> np.ndarray:
    """Return where each dwell of a (frame, channel) signal starts, by joining neighbours until every
    jump left lowers the sum of squares by `threshold`."""
    starts, running = np.arange(len(values)), np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
    while True:
        bounds = np.append(starts, len(values))
        sizes = np.diff(bounds)
        steps = np.diff(np.diff(running[bounds], axis=0) / sizes[:, None], axis=0)
        gain = (steps**2).sum(axis=1) / (1 / sizes[1:] + 1 / sizes[:-1]) + 1e-9 * (np.arange(len(steps)) % 2)
        padded = np.pad(gain, 1, constant_values=np.inf)
        weakest = (gain < threshold) & (gain < padded[:-2]) & (gain <= padded[2:])
        if not weakest.any():
            return starts
        starts = starts[np.append(True, ~weakest)]


def cluster_dwells(
    values: np.ndarray, columns: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> Clusters | None:
    """Return the levels of a NaN-free (frame, channel) signal whose drift is `columns @ weight`, or None
    if it has no dwells to speak of. Without columns, there is no drift."""
    threshold, looseness = rng.uniform(7, 13) + 2 * values.shape[1], rng.uniform(1, 8)
    weight = np.zeros((columns.shape[1], values.shape[1]))
    for _ in range(4 if columns.size else 2):
        starts = segment_signal((values - columns @ weight) / noise, threshold)
        sizes = np.diff(np.append(starts, len(values)))
        means, mean_columns = (np.add.reduceat(part, starts) / sizes[:, None] for part in (values, columns))
        within, slopes = values - means.repeat(sizes, axis=0), columns - mean_columns.repeat(sizes, axis=0)
        covariance = _compute_weight_covariance(slopes, within / noise, looseness)
        weight = covariance @ slopes.T @ within
        spread = ((within - slopes @ weight) ** 2).sum(axis=0) / max(len(values) - len(starts), 1)
        noise = np.maximum(np.sqrt(spread), noise / 2)
    kept = np.argsort(-sizes, kind="stable")[:MAX_DWELLS]
    kept = kept[sizes[kept] >= MIN_DWELL]
    if not kept.size:
        return None
    # The joint Normal of the dwells' levels, followed by the drift weights, in units of the noise.
    effect = np.vstack([-mean_columns[kept], np.eye(len(weight))])
    mean = (effect @ weight + np.pad(means[kept], ((0, len(weight)), (0, 0)))) / noise
    joint = effect @ covariance @ effect.T + np.diag(np.pad(1 / sizes[kept] + UNCLEAN**2, (0, len(weight))))
    mean, frames = _join_dwells(mean, joint, sizes[kept].astype(float))
    order = np.argsort(-frames)
    return Clusters(
        mean[order] * noise, frames[order], mean[len(frames) :] * noise, noise, float(sizes.mean())
    )


def _compute_weight_covariance(slopes: np.ndarray, within: np.ndarray, looseness: float) -> np.ndarray:
    """Return the weights' posterior covariance under a prior that is a little wider than the likeliest."""
    information, axes = np.linalg.eigh(slopes.T @ slopes)
    information, linear_term = np.maximum(information, 0), ((axes.T @ slopes.T @ within) ** 2).mean(axis=1)
    variances = np.geomspace(0.3, 1e9, 40)[:, None]
    evidence = (linear_term / (information + 1 / variances) - np.log1p(variances * information)).sum(axis=1)
    return axes / (information + 1 / (looseness * variances[evidence.argmax()])) @ axes.T


def _join_dwells(mean: np.ndarray, joint: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Condition on pairs of levels being equal while that is likelier than their being unrelated."""
    log_volume = np.log(np.ptp(mean[: len(frames)], axis=0) + 8).sum()
    while (count := len(frames)) > 1:
        levels, own = mean[:count], np.diag(joint)[:count]
        variance = own[:, None] + own - 2 * joint[:count, :count] + np.eye(count)
        gap = sum((channel[:, None] - channel) ** 2 for channel in levels.T)
        log_odds = log_volume - 0.5 * (gap / variance + mean.shape[1] * np.log(2 * np.pi * variance))
        log_odds = np.minimum(log_odds, log_odds.T)  # symmetric despite rounding
        np.fill_diagonal(log_odds, -np.inf)
        partner, best = log_odds.argmax(axis=1), log_odds.max(axis=1)
        if best.max() < MIN_LOG_ODDS:
            break
        # Pairs that prefer each other are disjoint, so those about as sure as the surest join at once.
        is_paired = (partner[partner] == np.arange(count)) & (partner > np.arange(count))
        first = np.flatnonzero(is_paired & (best >= max(best.max() - SIMILAR_LOG_ODDS, MIN_LOG_ODDS)))
        second = partner[first]
        link = joint[first] - joint[second]
        gain = np.linalg.solve(link[:, first] - link[:, second], link).T
        mean, joint = mean - gain @ (mean[first] - mean[second]), joint - gain @ link
        frames[first] += frames[second]
        rest = np.delete(np.arange(len(mean)), second)
        mean, joint, frames = mean[rest], joint[np.ix_(rest, rest)], np.delete(frames, second)
    return mean, frames
