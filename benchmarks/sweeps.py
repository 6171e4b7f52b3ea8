"""The cost of one sweep: against pyhsmm's recorded times, by term, and by size."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import smtrace as smt
from benchmarks.measure import get_core_clock, measure_seconds
from smtrace.inference.problem import MIN_SPECIALIZED_WORK
from smtrace.models.settings import ADDED_TERMS, Model
from studies.experiments import simulate_experiment

# Yardsticks per sweep of pyhsmm 4e73916 with 16 states, by (traces, frames).
PYHSMM = {(1, 1_000): 0.030, (1, 10_000): 0.061, (1, 100_000): 0.27, (100, 1_000): 0.85}
REPEATS = 3
TERMS_OFF = dict.fromkeys(ADDED_TERMS, False)


def time_sweep(traces: list[np.ndarray], *models: Model) -> np.ndarray:
    """Return each model's cost of a kept draw through `fit`: the slope between a shorter and a longer fit.
    The models take turns, and each fit counts at its median of `REPEATS`."""
    frame_count = sum(map(len, traces))
    more = int(np.clip(4e7 / frame_count, 1000, 5000))
    # Both fits must run one program, and only a published model's does not depend on the draws.
    few = 500 if models[0].paper else int(MIN_SPECIALIZED_WORK / frame_count) + 1

    def time_fits(draws: int) -> list[float]:
        fit = partial(smt.fit, traces, chains=1, draws=draws, seed=0, progress=False)
        return [measure_seconds(partial(fit, model), get_core_clock()) for model in models]

    time_fits(few)
    short, long = np.median([[time_fits(few), time_fits(few + more)] for _ in range(REPEATS)], axis=0)
    return (long - short) / more


def compare_pyhsmm(yardstick: float, seed: int) -> Iterator[str]:
    for (traces, frames), yardsticks in PYHSMM.items():
        data = simulate_experiment(seed, lengths=[frames] * traces).traces
        ihmm, icon = time_sweep(data, *(kind.published(max_states=16) for kind in (smt.IHMM, smt.ICON)))
        ratios = f"{yardsticks * yardstick / ihmm:.1f}x pyhsmm (scaled); ICON {icon / ihmm:.2f}x that"
        yield f"{traces} x {frames:,} frames: {ihmm * 1e3:.2f} ms, {ratios}"


def time_terms(yardstick: float, seed: int) -> Iterator[str]:
    data = simulate_experiment(seed, level=(20, 45, 80), lengths=[2_500] * 4, counts=True).traces
    for term in (None, "drift", "blur", "correlated", "tails", "outliers", "own_levels", "poisson"):
        model = smt.IHMM(6, **TERMS_OFF | ({term: True} if term else {}))
        yield f"{term or 'no term'}: {time_sweep(data, model)[0] / 1e4 * 1e9:.0f} ns a frame"


def time_scaling(
    yardstick: float, seed: int, sizes: Sequence[int] = (10_000, 100_000, 1_000_000)
) -> Iterator[str]:
    """CPU time of a whole compiled fit: two searches, and 100 draws of one chain."""
    ragged, model = np.geomspace(20, 20_000, 1000).astype(int), smt.IHMM(6, **TERMS_OFF)
    shapes = {f"1 x {frames:,}": [frames] for frames in sizes}
    shapes |= {f"{count} x 1,000": [1000] * count for count in (100, 1000)}
    shapes |= {"1,000 ragged": ragged, "1,000 equal": [int(ragged.mean())] * 1000}
    smt.fit(simulate_experiment(seed).traces, model, chains=1, draws=10, progress=False)  # the imports
    for name, lengths in shapes.items():
        traces = simulate_experiment(seed, lengths=lengths).traces
        run = partial(smt.fit, traces, model, chains=1, draws=100, seed=0, progress=False)
        run()  # compiles
        cost = measure_seconds(run, get_core_clock())
        yield f"{name}: {cost:.2f} s, {cost / sum(lengths) * 1e6:.1f} µs a frame"
