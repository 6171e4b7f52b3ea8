"""Simulated paths and noise."""

import numpy as np

DT = 0.05


def build_transition(*lifetimes):
    """Return the transition matrix of states with these mean dwells, in frames, that go anywhere alike."""
    leave, same = 1 / np.array(lifetimes, float)[:, None], np.eye(len(lifetimes))
    return same * (1 - leave) + (1 - same) * leave / max(len(lifetimes) - 1, 1)


def simulate_markov_path(transition, frames, seed=0):
    rng, stay = np.random.default_rng(seed), np.diag(transition)
    onward = (transition - np.diag(stay)).cumsum(axis=1)
    path, state, start = np.zeros(frames, np.int8), 0, 0
    while start < frames:
        stop = start + rng.geometric(1 - stay[state])
        path[start:stop], start = state, stop
        state = np.searchsorted(onward[state], rng.random() * onward[state, -1])
    return path


def draw_white_noise(frames, seed=1):
    return np.random.default_rng(seed).normal(size=frames)
