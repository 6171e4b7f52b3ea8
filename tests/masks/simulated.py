"""Simulated FRET experiments whose dark frames are known."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from smtrace import as_traces

SUBSTEPS = 4  # per frame, so that frames at the edge of a dark segment are partly emitting


@dataclass(frozen=True)
class Experiment:
    efficiencies: tuple = (0.3, 0.7)
    dwell: float = 25  # frames, as are all times here
    snr: float = 8  # emitting total over its noise
    photons: float = 0  # emitting total of Poisson counts, in place of normal noise
    traces: int = 30
    frames: int = 600
    donor_life: float = np.inf
    acceptor_life: float = np.inf
    donor_blinks: float = 0  # per frame
    acceptor_blinks: float = 0
    blink_length: float = 3
    leakage: float = 0
    background: tuple = (0, 0)  # in units of the emitting total
    gamma: float = 1

    def simulate_traces(self, seed):
        """Return the traces, and the fraction of each frame for which a dye is dark."""
        rng = np.random.default_rng(seed)
        signals, dark = zip(*(self._simulate_trace(rng) for _ in range(self.traces)), strict=True)
        return build_fret_traces(list(signals)), np.concatenate(dark)

    def _simulate_trace(self, rng):
        substeps, states = self.frames * SUBSTEPS, len(self.efficiencies)
        jumps = (rng.random(substeps) < 1 / (self.dwell * SUBSTEPS)) * rng.integers(
            1, max(states, 2), substeps
        )
        efficiency = np.array(self.efficiencies)[(rng.integers(states) + jumps.cumsum()) % states]
        donor = self._simulate_emission(rng, self.donor_life, self.donor_blinks)
        acceptor = self._simulate_emission(rng, self.acceptor_life, self.acceptor_blinks)
        efficiency = np.where(acceptor, efficiency, self.leakage)
        light = donor[:, None] * np.column_stack([1 - efficiency, self.gamma * efficiency])
        light = light.reshape(-1, SUBSTEPS, 2).mean(axis=1) * rng.uniform(0.8, 1.25)
        if self.photons:
            signal = rng.poisson(self.photons * (light + self.background))
        else:
            noise = np.sqrt(0.25 + 0.5 * light) / self.snr
            signal = 1000 * rng.normal(light + self.background, noise)
        return signal, 1 - (donor & acceptor).reshape(-1, SUBSTEPS).mean(axis=1)

    def _simulate_emission(self, rng, life, blinks):
        emitting = np.arange(self.frames * SUBSTEPS) < rng.exponential(life * SUBSTEPS)
        for start in np.flatnonzero(rng.random(len(emitting)) < blinks / SUBSTEPS):
            emitting[start : start + rng.geometric(1 / (self.blink_length * SUBSTEPS))] = False
        return emitting


def build_fret_traces(signals):
    return as_traces(signals).assign_coords(channel=["donor", "acceptor"])


def simulate_segments(*segments, noise=0.04, seed=0):
    """Return one simulated trace from segments of (frames, donor, acceptor)."""
    segments = np.array(segments)
    levels = np.repeat(segments[:, 1:], segments[:, 0].astype(int), axis=0)
    return np.random.default_rng(seed).normal(levels, noise)


def simulate_exchange(frame_count, levels=((0.3, 0.7), (0.7, 0.3)), noise=0.04, seed=0):
    """Return the signal and the path of two states with dwells of 25 frames."""
    rng = np.random.default_rng(seed)
    path = (seed + np.cumsum(rng.random(frame_count) < 0.04)) % 2
    return rng.normal(np.array(levels)[path], noise), path


def build_result(data, path):
    """Return a minimal result whose states are those of `path` that occur in unmasked frames."""
    traces = as_traces(data)
    mask = traces["mask"] if "mask" in traces else xr.zeros_like(traces["trace"], np.int8)
    is_fitted, state = mask.to_numpy() == 0, np.full(len(path), -1)
    state[is_fitted] = np.unique(path[is_fitted], return_inverse=True)[1]
    by_state = [traces["signal"].to_numpy()[state == index] for index in range(state.max() + 1)]
    posterior = xr.Dataset(
        {
            name: (("chain", "draw", "state", "channel"), [[[reduce(x, axis=0) for x in by_state]] * 200])
            for name, reduce in {"level": np.mean, "noise": np.std}.items()
        },
        {"level_index": ("state", np.arange(len(by_state))), "channel": traces["channel"]},
    )
    groups = {
        "posterior": posterior,
        "observed_data": traces.drop_vars("mask", errors="ignore"),
        "constant_data": traces.drop_vars(["signal", "channel"]).assign(mask=mask),
        "trajectory": xr.Dataset({"state": ("frame", state)}),
    }
    return xr.DataTree.from_dict(groups)


def compute_error_fractions(mask, dark):
    """Return the fractions of dark frames that were kept and of emitting frames that were masked."""
    cut = np.asarray(mask) > 0
    missed = np.sum(~cut & (dark == 1)) / max(np.sum(dark == 1), 1)
    return missed, np.sum(cut & (dark == 0)) / max(np.sum(dark == 0), 1)
