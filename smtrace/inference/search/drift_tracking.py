"""Find drift by sliding short windows of a trace against known levels, along a smooth track.

Drift that slips by a level fits nearly as well as the truth, but it has to bend sharply to slip. So the
track pays for changes of slope: each offset keeps its best past (Viterbi), and with it a Kalman filter
of that past's position and slope.
"""

import numpy as np

MAX_OFFSETS = 200
MIN_WINDOW = 8
MAX_STEP_WINDOWS = 200
UNKNOWN_LEVEL = 0.01  # relative density of a frame that fits no level


def track_traces(
    traces: list[np.ndarray],
    level: np.ndarray,
    sd: np.ndarray,
    frames: np.ndarray,
    window: int,
    curvature: float,
) -> np.ndarray:
    """Return the (frame, channel) offsets of traces from their (trace, channel, state) levels.

    `sd` is (state, channel), and `frames` says how common each state is.
    """
    weight = np.sqrt(frames + 1)
    return np.vstack(
        [
            np.column_stack(
                [
                    track_offset(*series, weight, windows=max(len(trace) // window, 1), curvature=curvature)
                    for series in zip(trace.T, own, sd.T, strict=True)
                ]
            )
            for trace, own in zip(traces, level, strict=False)
        ]
    )


def _score_offsets(
    values: np.ndarray, level: np.ndarray, sd: np.ndarray, weight: np.ndarray, windows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of offsets, and how well each (window, offset) fits the levels."""
    is_observed, noise = ~np.isnan(values), float(np.median(sd))
    low, high = (
        np.quantile(values[is_observed][:: 1 + len(values) // 10_000], [0.002, 0.998])
        + np.array([-1, 1]) * noise
    )
    step = max(noise / 3, (high - low + np.ptp(level)) / MAX_OFFSETS)
    bins = np.round((np.clip(values[is_observed], low, high) - low) / step).astype(int)
    offsets = np.arange(low - level.max(), high - level.min() + step, step)
    width = bins.max() + 1
    window = np.flatnonzero(is_observed) * windows // len(values)
    histograms = np.bincount(window * width + bins, minlength=windows * width).reshape(windows, width)

    sd = np.hypot(sd, step / 2)
    shifted = low - offsets[-1] + step * np.arange(width + len(offsets) - 1)
    template = np.exp(-0.5 * ((shifted[:, None] - level) / sd) ** 2) @ (weight / weight.max() * sd.min() / sd)
    fits = np.lib.stride_tricks.sliding_window_view(np.log(template + UNKNOWN_LEVEL), len(offsets))[:, ::-1]
    # Frames of one dwell repeat each other, so a long window counts for less than its length.
    return offsets, histograms @ fits / max(1.0, np.sqrt(len(values) / windows / 20))


def track_steps(
    values: np.ndarray, level: np.ndarray, sd: np.ndarray, slope: float, *, jump_cost: float
) -> tuple[np.ndarray, list[int]]:
    """Return the offset of each frame of one channel, and the frames at which it jumps.

    Between jumps, the offset changes by about `slope` in each frame.
    """
    if (windows := min(len(values) // (3 * MIN_WINDOW), MAX_STEP_WINDOWS)) < 4 or np.isnan(values).all():
        return np.zeros(len(values)), []
    offsets, scores = _score_offsets(values, level, sd, np.ones(len(level)), windows)
    size = len(values) / windows
    scale = 2 * slope * size + (offsets[1] - offsets[0]) / 3
    costs = np.minimum(0.5 * ((offsets[:, None] - offsets) / scale) ** 2, jump_cost)
    best, came_from = scores[0], []
    for row in scores[1:]:
        came_from.append((options := best - costs).argmax(axis=1))
        best = options.max(axis=1) + row
    chosen = [best.argmax()]
    for earlier in reversed(came_from):
        chosen.insert(0, earlier[chosen[0]])
    curve, jump_frames = offsets[chosen][(np.arange(len(values)) / size).astype(int)], []
    for window in np.flatnonzero(costs[chosen[1:], chosen[:-1]] == jump_cost):
        start, stop = int(max(window - 0.5, 0) * size), int(min(window + 2.5, windows) * size)
        sides = offsets[[chosen[window], chosen[window + 1]]]
        z_scores = (values[start:stop, None] - level - sides[:, None, None]) / sd
        before, after = np.nan_to_num(np.log(np.exp(-0.5 * z_scores**2).sum(axis=-1) + UNKNOWN_LEVEL**2))
        frame = min(start + 1 + int((before - after).cumsum().argmax()), len(values) - 1)
        curve[start:frame], curve[frame:stop] = sides
        jump_frames.append(frame)
    return curve, jump_frames


def track_offset(
    values: np.ndarray,
    level: np.ndarray,
    sd: np.ndarray,
    weight: np.ndarray,
    *,
    windows: int,
    curvature: float,
) -> np.ndarray:
    """Return the offset of each frame of one channel.

    From one window to the next, the offset's slope changes by about `curvature` standard deviations.
    """
    if np.isnan(values).all():
        return np.zeros(len(values))
    offsets, scores = _score_offsets(values, level, sd, weight, windows)
    step, noise = offsets[1] - offsets[0], float(np.median(sd))
    chosen = _find_smoothest_track(scores - 1e-3 * np.abs(offsets / step), (curvature * noise / step) ** 2)
    return np.interp(
        np.arange(len(values)), (np.arange(windows) + 0.5) * len(values) / windows, offsets[chosen]
    )


def _find_smoothest_track(scores: np.ndarray, curvature_variance: float) -> list[int]:
    """Return the best track through (window, offset) scores."""
    offsets = np.arange(scores.shape[1])
    best, came_from = scores[0], np.zeros(scores.shape, int)
    position, slope = offsets.astype(float), np.zeros(len(offsets))
    design = np.column_stack([offsets, np.ones(len(offsets))])
    rounding = 0.25  # variance of an offset about the true offset
    advance, covariance = np.array([[1.0, 1], [0, 1]]), np.diag([rounding, 4 + 100 * curvature_variance])
    for number in range(1, len(scores)):
        covariance = advance @ covariance @ advance.T + curvature_variance
        spread = covariance[0, 0] + rounding
        gain, position = covariance[0] / spread, position + slope
        # The squared distance, expanded and without the part that no choice changes, is a matrix product.
        options = design @ np.array([position / spread, best - 0.5 / spread * position**2])
        came_from[number] = earlier = options.argmax(axis=1)
        surprise = offsets - position[earlier]
        best = best[earlier] - 0.5 / spread * surprise**2 + scores[number]
        position, slope = position[earlier] + gain[0] * surprise, slope[earlier] + gain[1] * surprise
        covariance = covariance - np.outer(gain, covariance[0])
    chosen = [best.argmax()]
    for number in range(len(scores) - 1, 0, -1):
        chosen.append(came_from[number, chosen[-1]])
    return chosen[::-1]
