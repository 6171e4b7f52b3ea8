"""Simulated experiments in continuous time, in plain NumPy. Nothing here is shared with the library."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm
from scipy.signal import lfilter


class Experiment(NamedTuple):
    traces: list[np.ndarray]  # each (frame, channel)
    state: np.ndarray  # (frame,) at mid-frame, traces end to end
    drift: np.ndarray  # (frame, channel), zero on average in each trace


def build_even_rates(states: int, dwell: float) -> np.ndarray:
    """Return rates per frame that leave each state once in `dwell` frames, for any other."""
    return (1 - np.eye(states)) / dwell / max(states - 1, 1)


def _draw_jumps(
    rng: np.random.Generator, rates: np.ndarray, start: int, frames: int
) -> tuple[np.ndarray, np.ndarray]:
    times, states = [0.0], [start]
    while times[-1] < frames:
        exits = rates[states[-1]].cumsum()
        times.append(times[-1] + (rng.exponential(1 / exits[-1]) if exits[-1] else frames))
        states.append(int(np.searchsorted(exits, rng.random() * exits[-1])))
    return np.array(times), np.array(states[:-1])


def simulate_experiment(
    seed: int,
    level: Sequence = (0.0, 1.0, 2.1),
    noise: float | Sequence[float] = 0.25,
    rates: np.ndarray | None = None,
    lengths: Sequence[int] = (2000,),
    *,
    drift: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None,
    blur: bool = False,
    correlation: float = 0.0,
    counts: bool = False,
    start: int | None = None,
) -> Experiment:
    """Simulate traces. `rates` are per frame; `drift` maps positions in [0, 1] to a curve."""
    rng, levels = np.random.default_rng(seed), np.reshape(level, (len(level), -1)).astype(float)
    rates = build_even_rates(len(levels), 30) if rates is None else np.asarray(rates, float)
    stationary = expm(1e4 * (rates - np.diag(rates.sum(axis=1)))).mean(axis=0).clip(0)
    traces, states, drifts = [], [], []
    for frames in lengths:
        first = rng.choice(len(levels), p=stationary / stationary.sum()) if start is None else start
        times, visited = _draw_jumps(rng, rates, first, frames)
        state = visited[np.searchsorted(times, np.arange(frames) + 0.5) - 1]
        mean = levels[state]
        if blur:
            area = np.vstack([0 * levels[0], (np.diff(times)[:, None] * levels[visited]).cumsum(axis=0)])
            mean = np.column_stack(
                [np.diff(np.interp(np.arange(frames + 1), times, part)) for part in area.T]
            )
        curve = (
            np.column_stack([drift(np.linspace(0, 1, frames), rng) for _ in mean.T]) if drift else 0 * mean
        )
        white = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=mean.shape), axis=0)
        drifts.append(curve - curve.mean(axis=0))
        noisy = mean + white * np.broadcast_to(noise, len(levels))[state, None]
        traces.append((rng.poisson(mean) if counts else noisy) + drifts[-1])
        states.append(state)
    return Experiment(traces, np.concatenate(states), np.concatenate(drifts))


def build_wave_drift(
    size: float, cycles: float = 1.5
) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """Return drift made of three random sines, `size` from peak to peak."""

    def draw_curve(position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        total = sum(
            np.sin(2 * np.pi * (rng.uniform(0.2, 1) * cycles * position + rng.random())) for _ in range(3)
        )
        return size * total / np.ptp(total)

    return draw_curve
