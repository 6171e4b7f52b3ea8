"""Simulated titrations and force series. They use NumPy and pandas only, and no code of the library."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


def simulate_occupancy(rng, rates, frame_count):
    """Return the fraction of each frame spent in state 1. `rates` are the exits of 0 and 1, per frame."""
    state, times = int(rng.random() < rates[0] / sum(rates)), [0.0]
    while times[-1] < frame_count:
        times.append(times[-1] + rng.exponential(1 / rates[(state + len(times) - 1) % 2]))
    occupied = np.append(0, np.cumsum(np.diff(times) * ((state + np.arange(len(times) - 1)) % 2)))
    return np.diff(np.interp(np.arange(frame_count + 1), times, occupied))


@dataclass(frozen=True)
class FretSample:
    """Molecules that switch between an unbound state of low FRET and a bound state of high FRET."""

    efficiencies: tuple = (0.3, 0.7)
    leakage: float = 0.08
    gamma: float = 1.3
    background: tuple = (60, 40)
    direct_excitation: float | None = None
    noise: float = 50  # per channel, beside a brightness of 1000
    frame_count: int = 1000
    lifetimes: tuple = (1200, 900)  # of donor and acceptor, in frames
    spread: float = 0  # log sd of the rates between molecules

    def simulate_molecule(self, rng, rates, kind="good"):
        """Return a DataFrame. `rates` are those of binding and unbinding, per frame."""
        dye_count = {"aggregate": rng.integers(2, 4)}.get(kind, 1)
        brightness = 1000 * rng.lognormal(0, 0.1)
        signal = brightness * sum(self._simulate_dye_pair(rng, rates, kind) for _ in range(dye_count))
        signal = rng.normal(
            signal + np.array([*self.background, 0]), self.noise * (5 if kind == "noisy" else 1)
        )
        table = pd.DataFrame(signal, columns=["donor", "acceptor", "direct_excitation"])
        return table.iloc[:, :2] if self.direct_excitation is None else table

    def _simulate_dye_pair(self, rng, rates, kind):
        bound = simulate_occupancy(rng, rates * rng.lognormal(0, self.spread, 2), self.frame_count)
        lifetimes = [6, 2000] if kind == "short" else 50 + rng.exponential(self.lifetimes)
        has_donor, has_acceptor = np.clip(np.array(lifetimes)[:, None] - np.arange(self.frame_count), 0, 1)
        has_acceptor *= kind != "donor only"
        efficiency = np.interp(bound, [0, 1], self.efficiencies) * has_acceptor
        donor, direct = has_donor * (1 - efficiency), 0.9 * has_acceptor
        acceptor = (
            self.gamma * has_donor * efficiency
            + self.leakage * donor
            + (self.direct_excitation or 0) * direct
        )
        return np.column_stack([donor, acceptor, direct])

    def simulate_molecules(self, rng, rates, kinds):
        return {
            f"{kind} {index}": self.simulate_molecule(rng, rates, kind) for index, kind in enumerate(kinds)
        }


MIXED_KINDS = (*["good"] * 19, "donor only", "donor only", "aggregate", "aggregate", "noisy", "short")


def simulate_hairpin(rng, force, frame_count, slopes=(0.9, -0.7), shift=0.4, curvature=0.0, rate=0.01):
    """Return the extension of a hairpin whose rates are `rate` per frame at a force of 12."""
    excess = force - 12
    rates = rate * np.exp(np.multiply(slopes, excess) + np.array([curvature * excess**2, 0]))
    unfolded = simulate_occupancy(rng, rates, frame_count)
    return rng.normal(shift * excess + unfolded * (10 + 0.5 * shift * excess), 2.0)
