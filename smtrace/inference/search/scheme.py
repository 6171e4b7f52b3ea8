"""From the levels that a free search found to the states of a kinetic scheme."""

from dataclasses import replace
from typing import Any

import numpy as np

from smtrace.inference.search.candidate import Candidate
from smtrace.inference.search.scoring import Scorer
from smtrace.inference.sweep import MAX_RUN_SWEEPS
from smtrace.models.settings import HMM, Model

TRIES = 12  # random assignments of lifetimes to the states of each level
FINALISTS = 3


def fit_scheme(scorer: Scorer, free: Candidate, requested: Model) -> Candidate:
    """Return the best of several starts that obey the scheme of `requested`."""
    index = np.array(requested.level_index or range(requested.slots))
    level_count = index.max() + 1
    states = np.append(
        np.arange(free.state_count), np.full(level_count - free.state_count, free.occupancy.argmax())
    )
    ordered = free.select_states(
        states[np.argsort(free.level[states, 0] * free.problem.level_sign, kind="stable")]
    )
    scheme: dict[str, Any] = {"forbidden": requested.forbidden} if isinstance(requested, HMM) else {}
    padded = ordered.add_spare_states(len(index))  # its first rows are the levels
    tied = padded.replace_values(replace(padded.model, level_index=requested.level_index, **scheme))
    allowed = scorer.problem.get_context(tied.model).switches.allowed[:-1]
    frames, rng = (ordered.occupancy / np.bincount(index))[index] + 1, scorer.rng

    def run_random_start() -> Candidate:
        leaving = allowed * rng.lognormal(0, 1, allowed.shape) * (1 - np.eye(len(index)))
        exits = frames / (ordered.lifetime[index] + 1e-3) * rng.lognormal(0, 1.2, len(index))
        counts = leaving * (np.minimum(exits, frames / 2) / np.maximum(leaving.sum(axis=1), 1e-9))[:, None]
        start = tied.replace_counts(counts + np.diag(frames * tied.substep_count), frames)
        return scorer.run_sweeps(scorer.run_sweeps(start, 10), 5)

    starts = [run_random_start() for _ in range(TRIES if level_count < len(index) else 1)]
    finalists = sorted(starts, key=lambda start: -start.score)[:FINALISTS]
    finalists = [
        scorer.run_sweeps(scorer.run_sweeps(one, MAX_RUN_SWEEPS), MAX_RUN_SWEEPS) for one in finalists
    ]
    return max(finalists, key=lambda one: one.score)
