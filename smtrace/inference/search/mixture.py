"""Levels from the histogram alone.

When states switch within a frame or two, any spare state gains more by mimicking hidden kinetics than
a rare level gains by being found. The histogram knows nothing of kinetics, so it can arbitrate.
"""

import numpy as np

from smtrace.inference.search.candidate import Candidate, build_candidate
from smtrace.models.sites import SITES

MAX_CELLS = 3000
CELL = 0.25  # in standard deviations of the noise
BACKGROUND = 1e-6  # density of frames that fit no level
EM_STEPS = 40


class Histogram:
    """A candidate's frames without drift and own levels, counted in cells."""

    def __init__(self, candidate: Candidate, rng: np.random.Generator) -> None:
        values = (
            candidate.level[candidate.path]
            + candidate.residuals.values * np.sqrt(candidate.variance)[candidate.path]
        )
        values = values[:: 1 + len(values) // 200_000]
        values = values[~np.isnan(values).any(axis=1)]
        self.width = CELL * np.sqrt(candidate.variance[candidate.occupancy.argmax()])
        index = np.round(values / self.width)
        _, first, counts = np.unique(
            index @ rng.random(values.shape[1]), return_index=True, return_counts=True
        )
        kept = rng.permutation(len(counts))[:MAX_CELLS]
        self.cells, self.counts = index[first[kept]] * self.width, counts[kept]

    def _compute_densities(self, level: np.ndarray, variance: np.ndarray, frames: np.ndarray) -> np.ndarray:
        variance = variance + self.width**2 / 12
        exponent = (self.cells[:, None] - level) ** 2 / variance + np.log(2 * np.pi * variance)
        return frames / frames.sum() * np.exp(-0.5 * exponent.sum(axis=-1))

    def compute_log_likelihood(self, candidate: Candidate) -> float:
        """Return the log-likelihood of the histogram under a candidate's states."""
        densities = self._compute_densities(candidate.level, candidate.variance, candidate.occupancy)
        return float(self.counts @ np.log(densities.sum(axis=1) + BACKGROUND))

    def _run_em(
        self, level: np.ndarray, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Run EM for levels of equal noise. Return levels, variance, frames and each cell's density."""
        frames = np.ones(len(level))
        for _ in range(EM_STEPS):
            densities = self._compute_densities(level, variance, frames)
            total = densities.sum(axis=1) + BACKGROUND
            responsibility = densities * (self.counts / total)[:, None] + 1e-300
            frames = responsibility.sum(axis=0)
            level = responsibility.T @ self.cells / frames[:, None]
            variance = (responsibility[..., None] * (self.cells[:, None] - level) ** 2).sum(
                axis=(0, 1)
            ) / frames.sum() + 1e-6
        return level, variance, frames, total

    def find_more_levels(
        self, candidate: Candidate, max_count: int, cost: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Return the levels, variance and frames of a mixture with more levels that is worth their cost."""
        level, variance, _, density = self._run_em(candidate.level, (self.width / CELL) ** 2)
        best, mixture = self.compute_log_likelihood(candidate), None
        while len(level) < max_count and len(self.cells):
            expected = density * self.counts.sum() * self.width.prod()
            worst = ((self.counts - expected) / np.sqrt(expected + 1)).argmax()
            earlier = self.counts @ np.log(density)
            level, variance, frames, density = self._run_em(np.vstack([level, self.cells[worst]]), variance)
            if (fit := self.counts @ np.log(density)) < earlier + cost:
                break
            if fit > best + cost:
                best, mixture = fit, (level, variance, frames)
        return mixture


def replace_levels(
    candidate: Candidate, level: np.ndarray, variance: np.ndarray, frames: np.ndarray
) -> Candidate:
    """Return the candidate with other states, keeping its terms."""
    frames = frames * candidate.occupancy.sum() / frames.sum()
    fresh = build_candidate(candidate.problem, candidate.model, level, np.sqrt(variance), frames, 3)
    kept = [name for name, site in SITES.items() if not {"slot", "stick", "factor_slot"} & set(site.dims)]
    restored = fresh.replace_values(**{name: getattr(candidate.parameters, name) for name in kept})
    return restored.match_moments(level, np.broadcast_to(variance, level.shape))
