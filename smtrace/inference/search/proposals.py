"""Proposals that add a state: on a level of its own, or on a known one.

Each function yields unscored candidates. It first looks at the residuals, to skip hopeless ones.
"""

from collections.abc import Iterator

import numpy as np

from smtrace.inference.search.candidate import Candidate
from smtrace.models.level_grouping import compute_separation
from smtrace.models.residuals import compute_overdispersion
from smtrace.models.terms.drift import SIGNIFICANT

FAR = 3.5  # standard deviations from its state at which a frame may belong to a new one
BLOCK = 16
COMMON_OCCUPANCY = 0.2


def _duplicate_state(
    candidate: Candidate, state: int, exits: tuple[float, float], exchange: float, *, is_tied: bool = False
) -> Candidate:
    """Return the candidate with a copy of `state`. The two leave `exits` times as fast as it did, and
    exchange with probability `exchange` per frame."""
    count = candidate.state_count
    doubled = candidate.select_states([*range(count), state], tie_copies=is_tied)
    counts, pair = doubled.counts.copy(), [state, count]
    stay = candidate.counts[state, state] / 2
    counts[pair] *= np.array(exits)[:, None]
    trade = exchange * candidate.occupancy[state] / 2
    counts[np.ix_(pair, pair)] = [[stay, trade], [trade, stay]]
    return doubled.replace_counts(counts, doubled.occupancy)


def _get_state_residuals(candidate: Candidate, state: int) -> np.ndarray:
    residual = candidate.residuals.values[candidate.path == state]
    return np.clip(residual[~np.isnan(residual).any(axis=1)], -6, 6)


def _get_state_innovations(candidate: Candidate, state: int) -> np.ndarray:
    residuals = candidate.inlier_residuals
    white = (residuals.innovations if candidate.model.correlated else residuals.values)[
        candidate.path == state
    ]
    return np.clip(white[~np.isnan(white).any(axis=1)], -6, 6)


def _compute_moment(series: np.ndarray, power: int) -> float:
    """Return a standardised central moment."""
    return float(np.mean(((series - series.mean()) / (series.std() + 1e-12)) ** power))


def split_levels(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Split a state whose residuals are not plain noise into two levels."""
    misfits = []
    for state in range(candidate.state_count):
        residual = _get_state_residuals(candidate, state)
        if len(residual) < 12 or not np.ptp(residual, axis=0).all():
            continue
        axis = np.linalg.eigh(np.atleast_2d(np.cov((residual[1:] + residual[:-1]).T)))[1][:, -1]
        series = _get_state_innovations(candidate, state) @ axis
        if len(series) < 12:
            continue
        shape = (
            abs(_compute_moment(series, 3)) / np.sqrt(6),
            abs(_compute_moment(series, 4) - 3) / np.sqrt(24),
            (series.var() - 1) / np.sqrt(2),
        )
        z_score = max(
            compute_overdispersion(series, 2),
            compute_overdispersion(series, BLOCK),
            max(shape) * np.sqrt(len(series)),
        )
        misfits.append((z_score, state, axis * max(series.std(), 1)))
    # An autoregression absorbs the exchange between missed levels. So its innovations may show no misfit,
    # and its memory suggests their lifetime.
    partial = candidate.residuals.partial_correlation
    slowdown = max(np.sqrt(((1 + partial) / (1 - partial)).prod(axis=1).max()), 1)
    for z_score, state, axis in sorted(misfits, key=lambda misfit: -misfit[0]):
        is_common = candidate.occupancy[state] > COMMON_OCCUPANCY * candidate.occupancy.sum()
        if z_score > SIGNIFICANT or (candidate.has_term("correlated") and is_common):
            level, variance = candidate.level[state], candidate.variance[state]
            step = rng.uniform(0.6, 0.85) * axis * np.sqrt(variance)
            narrower = np.maximum(variance - step**2, variance / 4)
            halves = _duplicate_state(candidate, state, (1, 1), rng.uniform(0.02, 0.1) / slowdown)
            yield halves.replace_emission(state, level - step, narrower).replace_emission(
                candidate.state_count, level + step, narrower
            )


def create_levels(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Put a new state where the frames that fit no state gather."""
    # A broad state may be covering for several narrow ones, so distance is in the commonest noise.
    variance = candidate.variance[candidate.occupancy.argmax()]
    residual = (
        candidate.residuals.values * np.sqrt(np.maximum(candidate.variance / variance, 1))[candidate.path]
    )
    far = np.flatnonzero(np.abs(residual).max(axis=1) > FAR)
    values = (
        candidate.level[candidate.path[far]]
        + candidate.residuals.values[far] * np.sqrt(candidate.variance)[candidate.path[far]]
    )
    nearest = ((values[:, None] - candidate.level) ** 2 / variance).sum(axis=-1).min(axis=1)
    far, values = far[nearest > (FAR - 1) ** 2], values[nearest > (FAR - 1) ** 2]
    in_runs = np.isin(far + 1, far) | np.isin(far - 1, far)
    if in_runs.sum() < 2 + 1e-4 * len(residual) * (np.abs(residual[far]).max(initial=0) < 5) and len(
        far
    ) < 3 + 2e-3 * len(residual):
        return
    chosen = rng.permutation(len(far))[:500]
    far, weight, state = far[chosen], 1 + 3.0 * in_runs[chosen], candidate.path[far[chosen]]
    values = values[chosen]
    nearness = np.exp(-0.25 * ((values[:, None] - values) ** 2 / variance).sum(axis=-1))
    for _ in range(2):
        peak = (nearness @ weight).argmax()
        if nearness[peak] @ weight < 2.5:
            return
        count = candidate.state_count
        frames, larger = (
            nearness[peak].sum() * len(in_runs) / len(far) + 2,
            candidate.select_states([*range(count), state[peak]]),
        )
        counts = np.pad(candidate.counts, (0, 1), constant_values=0.3 * frames / count)
        counts[-1, -1] = frames * (candidate.substep_count - 0.3)
        born = larger.replace_counts(counts, np.append(candidate.occupancy, frames))
        yield born.replace_emission(
            count, np.average(values, axis=0, weights=nearness[peak] * weight), variance
        )
        weight = weight * (nearness[peak] < 0.1)


def split_dwells(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Split a state on its level: side by side if its dwells vary too much, in series if too little."""
    path, count, is_tied = candidate.path, candidate.state_count, candidate.problem.is_frozen
    starts = np.flatnonzero(
        (np.diff(path, prepend=-1) != 0) | (np.diff(candidate.problem.trace, prepend=-1) != 0)
    )
    lengths = np.diff(np.append(starts, len(path)))
    for state in np.argsort(-candidate.occupancy):
        dwells = lengths[path[starts] == state]
        if len(dwells) < 20 or (mean := dwells.mean()) <= 1:
            continue
        excess = dwells.var() / (mean * (mean - 1)) - 1
        if excess * np.sqrt(len(dwells)) / 2 > SIGNIFICANT:
            ratio = rng.uniform(2.5, 4)
            yield _duplicate_state(candidate, state, (1 / ratio, ratio), 0.05 / mean, is_tied=is_tied)
        elif excess < -max(0.25, 2 * SIGNIFICANT / np.sqrt(len(dwells))):
            serial = _duplicate_state(candidate, state, (0.02, 2), 0, is_tied=is_tied)
            counts = serial.counts.copy()
            counts[:count, state] += counts[:count, count] * (np.arange(count) != state)
            counts[:count, count] = len(dwells) * (np.arange(count) == state)
            yield serial.replace_counts(counts, serial.occupancy)


def split_bursts(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Add brief visits to the nearest other level, from a state whose noise is wider or leans towards it."""
    count, variance = candidate.state_count, candidate.variance
    distance = compute_separation(candidate.level, variance)
    distance[candidate.level_index[:, None] == candidate.level_index] = np.inf
    for state in np.argsort(-variance.sum(axis=1)) if candidate.level_count > 1 else ():
        other = distance[state].argmin()
        step = (candidate.level[other] - candidate.level[state]) / np.sqrt(variance[state])
        series = _get_state_innovations(candidate, state) @ step
        if len(series) < 200 or distance[state, other] > 2 * FAR:
            continue
        widening = np.log(variance[state] / variance[other]).mean() / 2
        if max(_compute_moment(series, 3) / np.sqrt(6), widening) < max(
            0.04, SIGNIFICANT / np.sqrt(len(series))
        ):
            continue
        larger = candidate.select_states([*range(count), other], tie_copies=candidate.problem.is_frozen)
        counts, visits = (
            np.pad(candidate.counts, (0, 1)),
            rng.uniform(0.03, 0.08) * candidate.occupancy[state],
        )
        counts[state, count] = counts[count, state] = visits
        counts[count, count] = visits * (2 * candidate.substep_count - 1)
        burst = larger.replace_counts(counts, np.append(candidate.occupancy, 2 * visits))
        level = candidate.level[state] + 0.1 * (candidate.level[state] - candidate.level[other])
        yield burst.replace_emission(state, level, np.minimum(variance[state], variance[other]))


def split_noise(candidate: Candidate, rng: np.random.Generator) -> Iterator[Candidate]:
    """Split a state whose noise rises and falls into a quiet and a noisy one."""
    for state in () if candidate.has_term("poisson") else np.argsort(-candidate.occupancy).tolist():
        squares = (_get_state_innovations(candidate, state) ** 2).sum(axis=1)
        if compute_overdispersion(squares, BLOCK) > max(2 * SIGNIFICANT, 0.3 * np.sqrt(len(squares) / BLOCK)):
            level, variance = candidate.level[state], candidate.variance[state]
            halves = _duplicate_state(candidate, state, (1, 1), 0.02).replace_emission(
                state, level, variance / 3
            )
            yield halves.replace_emission(candidate.state_count, level, variance * 2)
