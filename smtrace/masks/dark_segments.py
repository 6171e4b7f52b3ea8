"""The most probable path of a dye that switches between emitting and dark."""

from math import isqrt

import numpy as np

from smtrace.masks.ragged import Ragged

INITIAL_COST = 8.0  # of a blink, as log odds against it, before any have been counted
MARGIN = 2.0  # added to the counted log odds, as real noise has heavier tails than a normal
MIN_EMITTING_FRAMES = 4  # anything briefer inside a dark segment is a spike


def compute_dark_log_ratio(signal: np.ndarray, emitting: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
    """Return each frame's log-likelihood ratio of a level of zero to the level `emitting`."""
    return (emitting / 2 - signal) * (emitting / noise**2)


def find_dark_segments(log_ratio: np.ndarray, traces: Ragged) -> np.ndarray:
    """Return the dark frames. The fewer segments all traces hold, the more evidence each one needs."""
    dark = find_viterbi_path(log_ratio, traces, INITIAL_COST)
    runs = Ragged.from_runs(dark)
    strengths = np.sort(runs.sum_groups(log_ratio)[dark[runs.starts]])[::-1]
    costs = np.log((1 + np.count_nonzero(~dark)) / np.arange(1, len(strengths) + 2)) + MARGIN
    accepted = np.flatnonzero(strengths > costs[:-1])
    cost = costs[accepted[-1] if len(accepted) else 0]
    return find_viterbi_path(log_ratio, traces, cost) if cost > INITIAL_COST and dark.any() else dark


def find_viterbi_path(log_ratio: np.ndarray, traces: Ragged, cost: float) -> np.ndarray:
    """Return the Viterbi path of two states, where going dark and coming back costs `cost` in all."""
    log_ratio = np.clip(log_ratio, -cost / (MIN_EMITTING_FRAMES - 0.5), 2 * cost)
    width = isqrt(traces.size // 8) + 1

    def reshape_to_blocks(values: np.ndarray) -> np.ndarray:
        return np.pad(values.astype(np.float32), (0, -len(values) % width)).reshape(-1, width).T.copy()

    switch = np.full(traces.size, cost / 2, np.float32)
    switch[traces.starts] = 0  # no transition cost at the first frame of a trace
    gain = reshape_to_blocks(log_ratio)
    before = _compute_score_differences(gain, reshape_to_blocks(switch))
    after = _compute_score_differences(gain[::-1, ::-1], reshape_to_blocks(np.roll(switch, -1))[::-1, ::-1])[
        ::-1, ::-1
    ]
    return (before + gain + after > 0).T.ravel()[: traces.size]


def _compute_score_differences(gain: np.ndarray, switch: np.ndarray) -> np.ndarray:
    """Return the score of the best dark path less the best emitting one on entering each `(step, block)`.

    Each step clips the difference and adds to it. A block of steps does the same, so blocks run side by side:
    once to find their bounds, and again from their true starting differences.
    """
    gain, upper = np.ascontiguousarray(gain), np.ascontiguousarray(switch)
    steps = list(zip(gain, -upper, upper, strict=True))
    bounds = np.full((2, gain.shape[1]), [[-np.inf], [np.inf]], np.float32)
    for added, low, high in steps:
        bounds = np.minimum(np.maximum(bounds, low), high) + added
    entering = [0.0]
    for added, low, high in zip(gain.sum(axis=0).tolist(), *bounds.tolist(), strict=True):
        entering.append(min(max(entering[-1] + added, low), high))
    difference, differences = np.array(entering[:-1], np.float32), np.empty_like(gain)
    for row, (added, low, high) in zip(differences, steps, strict=True):
        difference = np.minimum(np.maximum(difference, low), high, out=row) + added
    return differences
