"""The predictive check: what the reads show beside what the fitted model expects of them."""

import numpy as np
import xarray as xr
from scipy.special import ndtr

from smtrace.peptide.likelihood import Run, build_run_tables, compute_per_read
from smtrace.peptide.problem import Problem
from smtrace.peptide.tables import Tables

CHECK_READS = 20_000
BINS = 60
MIN_EXPECTED_COUNT = 5  # smaller expected counts are judged as this, where the normal approximation holds


def compute_predictive_check(problem: Problem, values: np.ndarray) -> xr.Dataset:
    """Return counts of apparent dyes by cycle, and intensity histograms, for a sample of each run.

    Reads count by their probability of being a peptide. Apparent dyes are (intensity - offset) / mu,
    rounded; the expected counts include the errors of that rounding.
    """
    runs = zip(problem.limit_reads(CHECK_READS).runs, problem.indices, strict=True)
    check = xr.concat([_check_run(run, values[indices]) for run, indices in runs], dim="run", join="outer")
    check.attrs["largest_deviation"] = float(
        max(abs(check[name]).max() for name in ("dyes_deviation", "intensity_deviation"))
    )
    return check.assign_coords(run=np.arange(len(problem.runs)))


def _check_run(run: Run, values: np.ndarray) -> xr.Dataset:
    model, value = build_run_tables(run._replace(correction="exact"), values), run.unpack_values(values)
    weights = compute_per_read(run, values)[1]
    levels = _compute_level_probabilities(run, model)
    dyes = np.arange(run.space.max_counts.max() + 1)
    edges = np.linspace(
        (model.mean - 4 * model.deviation)[:, 0], (model.mean + 4 * model.deviation).max(axis=1), BINS + 1
    ).T

    cuts = value["offset"][:, None] + value["mu"][:, None] * (dyes[:-1] + 0.5)
    observed, expected = _count_bins(run, model, levels, weights, cuts)
    by_cycle = observed, expected, _compute_deviation(observed, expected, weights.sum())
    observed, expected = _count_bins(run, model, levels, weights, edges[:, 1:-1])
    # The images of one read are dependent, so bins are tested cycle by cycle and the worst is stored.
    deviation = _compute_deviation(observed, expected, weights.sum())
    worst_cycle = np.abs(deviation).argmax(axis=1)
    worst = np.take_along_axis(deviation, worst_cycle[:, None], axis=1)[:, 0]
    pooled = observed.sum(axis=1), expected.sum(axis=1), worst, worst_cycle

    kinds = "observed", "expected", "deviation"
    variables: dict[str, tuple] = {
        f"dyes_{kind}": (("channel", "cycle", "dyes"), part)
        for kind, part in zip(kinds, by_cycle, strict=True)
    }
    variables |= {
        f"intensity_{kind}": (("channel", "bin"), part)
        for kind, part in zip((*kinds, "worst_cycle"), pooled, strict=True)
    }
    return xr.Dataset(
        {**variables, "intensity_edge": (("channel", "edge"), edges), "reads_checked": len(weights)},
        {"channel": np.arange(len(cuts)), "cycle": np.arange(len(levels)), "dyes": dyes},
    )


def _compute_level_probabilities(run: Run, model: Tables) -> np.ndarray:
    """Return the prior probability of each (cycle, level)."""
    graph, state, states = run.space.graph, model.initial / model.initial.sum(), []
    for detach in model.detach:
        states.append(state)
        detached = detach * graph.is_mobile * state
        panels = zip(model.forward, graph.forward, strict=True)
        state = np.concatenate([weight @ (state - detached)[panel.columns] for weight, panel in panels])
        state[-1] += detached.sum()
    return np.array(states) @ np.eye(model.mean.shape[1])[graph.level_of_state]


def _count_bins(
    run: Run, model: Tables, levels: np.ndarray, weights: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return observed and expected (channel, cycle, bin) counts. The outer bins are open-ended."""
    observed = [
        [np.bincount(np.searchsorted(cut, image), weights, len(cut) + 1) for image in channel]
        for channel, cut in zip(run.reads.T, cuts, strict=True)
    ]
    below = ndtr((cuts[:, None] - model.mean[..., None]) / model.deviation[..., None])
    return np.array(observed), weights.sum() * levels @ np.diff(below, prepend=0, append=1)


def _compute_deviation(observed: np.ndarray, expected: np.ndarray, total: float) -> np.ndarray:
    """Return the difference in binomial standard deviations, on the square-root scale of rare counts."""
    sd = (
        np.sqrt(np.maximum(observed, MIN_EXPECTED_COUNT)) + np.sqrt(np.maximum(expected, MIN_EXPECTED_COUNT))
    ) / 2
    return (observed - expected) / (sd * np.sqrt(1 - np.minimum(expected / max(total, 1), 0.9)))
