"""The groups of a peptide fit, which hold everything that tables, figures and reports need."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from smtrace.io.results import InferenceData, build_provenance, to_inference_data
from smtrace.peptide.diagnosis import record_findings
from smtrace.peptide.em import Iterate
from smtrace.peptide.likelihood import compute_fractions
from smtrace.peptide.parameters import CHANNEL_KEYS, EMISSION_KEYS, PAIR_KEYS, RUN_KEYS, get_key
from smtrace.peptide.problem import Fit, Problem
from smtrace.peptide.selection import Selection
from smtrace.peptide.summaries import FIT_RESULT, MAX_PLOTTED_ENTRIES

MAX_CHAINS, MIN_CHAIN_LENGTH = 4, 4


class Draws(NamedTuple):
    """Uncertainty by one method."""

    method: str
    values: np.ndarray  # (chain, draw, parameter)
    is_identified: np.ndarray
    sample_stats: dict[str, np.ndarray]
    notes: list[str]


def split_chains(draws: np.ndarray) -> np.ndarray:
    """Return independent draws as (chain, draw, ...), since ArviZ's diagnostics need several chains."""
    is_long = len(draws) >= MAX_CHAINS * MIN_CHAIN_LENGTH
    return draws.reshape(math.gcd(len(draws), MAX_CHAINS) if is_long else 1, -1, *draws.shape[1:])


def build_result(
    selection: Selection,
    swaps: dict[int, tuple[int, int]],
    history: list[Iterate],
    stop: str,
    draws: Draws,
    check: xr.Dataset,
    interval: float,
) -> InferenceData:
    """Lay out a finished fit."""
    problem, at = selection.fit
    is_unidentified = problem.free & ~draws.is_identified
    values = np.where(is_unidentified, np.nan, _convert_sticks(problem, draws.values))
    posterior = _build_posterior(problem, values, draws.is_identified)
    posterior.attrs = build_provenance() | {
        "model": "peptide",
        "result_type": FIT_RESULT,
        "correction": problem.runs[0].correction,
        "uncertainty": draws.method,
        "approximate": int(draws.method == "curvature"),
        "converged": int(stop == "converged"),
        "stop_reason": stop,
        "log_likelihood": at.log_likelihood,  # type: ignore[dict-item]
        "unidentified": ", ".join(problem.labels[is_unidentified]),
        "uncertainty_notes": "\n".join(draws.notes),
    }
    groups = {
        "posterior": posterior,
        "estimates": _build_estimates(selection.fit, values, is_unidentified, interval),
        "em_history": _build_history(problem, history),
        "predictive_check": check,
        "model_tests": _build_model_tests(selection, swaps),
        "constant_data": _build_run_data(selection.fit),
    }
    if draws.sample_stats:
        statistics = {name: (("chain", "draw"), part) for name, part in draws.sample_stats.items()}
        groups["sample_stats"] = xr.Dataset(statistics, {dim: posterior[dim] for dim in ("chain", "draw")})
    return record_findings(to_inference_data(groups))


def _convert_sticks(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Return (..., parameter) values with the stick-breaking weights replaced by fractions of molecules."""
    values = values.copy()
    for run, indices in zip(problem.runs, problem.indices, strict=True):
        index = run.unpack_values(indices)["fraction"]
        values[..., index] = compute_fractions(values[..., index])
    return values


def _build_posterior(problem: Problem, values: np.ndarray, is_identified: np.ndarray) -> xr.Dataset:
    """Return an array for each key that has an estimated entry.

    ArviZ fails on constant or NaN entries and on too many panels, and skips coordinates. So an array with
    such entries is a coordinate, and its estimated entries are also scalar variables, named by their labels.
    """
    keys = np.array([get_key(label) for label in problem.labels])
    is_plotted = is_identified.copy()
    if is_plotted.sum() > MAX_PLOTTED_ENTRIES:
        is_plotted &= ~np.isin(keys, EMISSION_KEYS)
        is_plotted &= is_plotted.cumsum() <= MAX_PLOTTED_ENTRIES
    padded = np.dstack([values, np.full(values.shape[:2], np.nan)])  # index -1: a channel that a run lacks
    variables, coordinates = {}, {}
    for key in (key for key in (*RUN_KEYS, *CHANNEL_KEYS) if is_identified[keys == key].any()):
        rows = [
            run.unpack_values(indices)[key]
            for run, indices in zip(problem.runs, problem.indices, strict=True)
        ]
        index = np.array(
            [np.pad(row, (0, max(map(len, rows)) - len(row)), constant_values=-1) for row in rows]
        )
        dims = ["run", "channel"]
        if ((index == index.max(axis=0)) | (index < 0)).all():
            index, dims = index.max(axis=0), ["channel"]
        if key in RUN_KEYS:
            index, dims = index[..., 0], dims[:-1]
        if (is_plotted[index] & (index >= 0)).all():
            variables[key], is_plotted[index] = (("chain", "draw", *dims), padded[..., index]), False
        else:
            coordinates[key] = ("chain", "draw", *dims), padded[..., index]
    for entry in np.flatnonzero(is_plotted):
        variables[str(problem.labels[entry])] = ("chain", "draw"), values[..., entry]
    posterior = xr.Dataset(variables, coordinates)
    sizes = {"chain": values.shape[0], "draw": values.shape[1], **posterior.sizes}
    return posterior.assign_coords({dim: np.arange(size) for dim, size in sizes.items()})


def _build_estimates(
    fit: Fit, values: np.ndarray, is_unidentified: np.ndarray, interval: float
) -> xr.Dataset:
    problem, at = fit
    estimate = np.where(is_unidentified, np.nan, _convert_sticks(problem, at.values))
    drawn = np.where(problem.free, values, np.nan)
    lower, upper = np.quantile(drawn, [(1 - interval) / 2, (1 + interval) / 2], axis=(0, 1))
    columns = {
        "estimate": estimate,
        "sd": drawn.std(axis=(0, 1), ddof=1),
        "lower": np.minimum(lower, estimate),  # one-sided, for an estimate on a bound
        "upper": np.maximum(upper, estimate),
        "status": np.select([is_unidentified, problem.free], ["unidentified", "estimated"], "held"),
    }
    variables = {name: ("parameter", column) for name, column in columns.items()}
    return _index_by_parameter(problem, variables).assign_attrs(interval=interval)


def _build_history(problem: Problem, history: list[Iterate]) -> xr.Dataset:
    values = _convert_sticks(problem, np.array([iterate.at.values for iterate in history]))
    variables = {
        "log_likelihood": ("iteration", [iterate.at.log_likelihood for iterate in history]),
        "distance": ("iteration", [iterate.distance for iterate in history]),
        "step": ("iteration", [iterate.step for iterate in history]),
        "passes": ("iteration", [iterate.passes for iterate in history]),
        "value": (("iteration", "parameter"), values),
    }
    return _index_by_parameter(problem, variables).assign_coords(iteration=np.arange(len(history)))


def _index_by_parameter(problem: Problem, variables: dict[str, tuple]) -> xr.Dataset:
    """Return the variables without the offsets and interactions that are absent from the model."""
    is_term = np.isin([get_key(label) for label in problem.labels], ("offset", *PAIR_KEYS))
    is_absent = is_term & ~problem.free & (problem.start == 0)
    return xr.Dataset(variables, {"parameter": problem.labels}).isel(parameter=~is_absent)


def _build_model_tests(selection: Selection, swaps: dict[int, tuple[int, int]]) -> xr.Dataset:
    """Return a row for each test that changed the model or counts against it. Run -1 means several runs."""
    rows: list[tuple] = [
        (term.kind, term.name, term.runs[0] if len(term.runs) == 1 else -1, outcome, statistic)
        for outcome, terms in (("added", selection.added), ("excluded", selection.forbidden))
        for term, statistic in terms.items()
    ]
    rows += [("contaminant", "", run, "untested", math.nan) for run in selection.untested_runs]
    rows += [("channel_swap", f"{a} and {b}", run, "excluded", math.nan) for run, (a, b) in swaps.items()]
    dtypes = {"kind": str, "name": str, "run_number": int, "outcome": str, "statistic": float}
    return xr.Dataset(
        {
            name: ("test", np.array([row[column] for row in rows], dtype))
            for column, (name, dtype) in enumerate(dtypes.items())
        }
    )


def _build_run_data(fit: Fit) -> xr.Dataset:
    runs = fit.problem.runs
    shapes = np.array([run.reads.shape for run in runs])
    variables: dict[str, tuple] = {
        "dye_seq": ("run", [run.components[0] for run in runs]),
        **{name: ("run", shapes[:, axis]) for axis, name in enumerate(("reads", "cycles", "channels"))},
    }
    for key in PAIR_KEYS:
        matrices = [
            run.unpack_values(fit.at.values[index])[key]
            for run, index in zip(runs, fit.problem.indices, strict=True)
        ]
        padded = [np.pad(matrix, (0, int(shapes[:, 2].max()) - len(matrix))) for matrix in matrices]
        variables[key] = ("run", "channel", "other_channel"), padded
    return xr.Dataset(variables, {"run": np.arange(len(runs))})
