"""Dwells of posterior paths, and their survival beside the model's."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_draws, get_group
from smtrace.analysis.conditions import tabulate_by_condition
from smtrace.analysis.idealize import map_recorded_frames
from smtrace.analysis.labels import Between, attach_units, get_state_labels, relabel_states
from smtrace.analysis.populations import draw_molecule_transitions, has_rate_variation
from smtrace.io.results import InferenceData
from smtrace.io.traces import get_frame_times
from smtrace.masks.ragged import Ragged

MAX_AGE_COUNT = 80  # a survival curve has at most this many points, evenly spaced in log time
MOLECULE_DRAWS = 40
MAX_MODEL_DRAWS = 200
MAX_BRIDGED_GAP = 0.1  # in mean dwells of the shortest-lived state; one missing frame is always bridged


class Dwells(NamedTuple):
    """Runs of one label, path after path. A neighbour of -1 is a mask, a gap or the end of a trace."""

    sample: np.ndarray
    first: np.ndarray  # position along `frame`
    frames: np.ndarray
    label: np.ndarray
    previous: np.ndarray
    following: np.ndarray

    def select_dwells(self, is_selected: np.ndarray) -> Dwells:
        return Dwells(*(column[is_selected] for column in self))


def find_dwells(paths: np.ndarray, trace: np.ndarray) -> Dwells:
    """Return the dwells of (sample, frame) labels, leaving out masked segments."""
    is_trace_start = np.append(True, trace[1:] != trace[:-1])
    is_start = np.tile(is_trace_start, (len(paths), 1))
    is_start[:, 1:] |= paths[:, 1:] != paths[:, :-1]
    starts = np.flatnonzero(is_start)
    sample, first = np.divmod(starts, len(trace))
    label, is_first = paths[sample, first], is_trace_start[first]
    previous = np.where(is_first, -1, np.roll(label, 1))
    following = np.where(np.roll(is_first, -1), -1, np.roll(label, -1))
    runs = Dwells(sample, first, np.diff(starts, append=paths.size), label, previous, following)
    return runs.select_dwells(label >= 0)


def get_sampled_paths(idata: InferenceData, between: Between, max_frames: float = np.inf) -> np.ndarray:
    """Return (sample, frame) labels of posterior paths: as many as fit in `max_frames`, and at least one."""
    state = get_group(idata, "trajectory_samples")["state"].to_numpy()
    return _label_paths(idata, state[select_even_indices(len(state), max_frames / state.shape[1])], between)


def _label_paths(idata: InferenceData, state: np.ndarray, between: Between) -> np.ndarray:
    """Return the labels of (sample, frame) states, with -1 in masks and in gaps that could hide a dwell."""
    paths, observed = (
        relabel_states(state, get_state_labels(idata, between)),
        get_group(idata, "observed_data"),
    )
    is_missing = np.isnan(observed["signal"].to_numpy()).all(axis=1)
    if is_missing.any():
        staying = np.median(np.diagonal(get_draws(idata, "transition"), axis1=-2, axis2=-1), axis=0)
        runs = Ragged.from_runs(observed["trace"].to_numpy(), is_missing)
        is_long = (runs.lengths > 1) & (runs.lengths * (1 - staying.min()) > MAX_BRIDGED_GAP)
        paths[:, is_missing & np.repeat(is_long, runs.lengths)] = -1
    return paths


def select_even_indices(size: int, max_count: float) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `size`, and at least one."""
    return np.linspace(0, size - 1, int(np.clip(max_count, 1, size))).round().astype(int)


@tabulate_by_condition
def dwells(
    idata: InferenceData, between: Between = "levels", *, paths: Literal["samples", "idealized"] = "samples"
) -> pd.DataFrame:
    """Return a row per dwell.

    Parameters
    ----------
    between
        Whether a dwell ends on leaving its level, or on leaving its state.
    paths
        "samples" lists every stored posterior path; compute a statistic for each `sample`, and its spread
        is the uncertainty of the path. "idealized" lists the one path of `idealize`, which lacks the
        briefest dwells.

    Returns
    -------
    pandas.DataFrame
        `sample`, `trace` (its name), `source` (the level or state), `target` (the next one; -1 if unseen),
        `start` and `frames` (in recorded frames, also under `stride`), `start_time`, `duration` and
        `censored`: whether an end of the trace, a mask or a gap of missing frames cuts the dwell.
        `left_censored` and `right_censored` say on which side.
    """
    if paths not in ("samples", "idealized"):
        raise ValueError(f"paths must be 'samples' or 'idealized', not {paths!r}")
    summary = get_group(idata, "trajectory")
    trace = summary["trace"].to_numpy()
    if paths == "samples":
        runs = find_dwells(get_sampled_paths(idata, between), trace)
    else:
        runs = find_dwells(_label_paths(idata, summary["state"].to_numpy()[None], between), trace)
    trace_index, attrs = trace[runs.first], get_group(idata, "posterior").attrs
    stride, trace_start = int(attrs["stride"]), Ragged.from_runs(trace).starts[trace_index]
    fitted_start = start = runs.first - trace_start
    stop = start + runs.frames
    if stride > 1:
        edges = np.append(0, np.bincount(map_recorded_frames(idata)).cumsum())
        start, stop = (edges[trace_start + index] - edges[trace_start] for index in (start, stop))
    frame_times = get_frame_times(get_group(idata, "observed_data"))
    frame_time = (frame_times / frame_times.min() * attrs["dt"] / stride)[trace_index]
    table = pd.DataFrame(
        {
            "sample": runs.sample,
            "trace": pd.Categorical(summary["trace_name"].to_numpy())[trace_index],
            "source": runs.label.astype(int),
            "target": runs.following.astype(int),
            "start": start,
            "start_time": summary["time"].to_numpy()[runs.first]
            + (start - fitted_start * stride) * frame_time,
            "frames": stop - start,
            "duration": (stop - start) * frame_time,
            "censored": (runs.previous < 0) | (runs.following < 0),
            "left_censored": runs.previous < 0,
            "right_censored": runs.following < 0,
        }
    )
    return attach_units(table if paths == "samples" else table.drop(columns="sample"), idata)


class LifeTable(NamedTuple):
    """For each age in frames, from 1: how many dwells could be seen to end at it, and how many did."""

    at_risk: np.ndarray
    ended: np.ndarray

    def survival(self) -> np.ndarray:
        """Return the Kaplan-Meier fraction of dwells that outlast each age, from 0."""
        return np.append(1, np.cumprod(1 - self.ended / self.at_risk))

    def list_ages(self) -> np.ndarray:
        """Return the ages at which curves are computed."""
        return np.unique(np.append(0, np.geomspace(1, len(self.ended), MAX_AGE_COUNT).round().astype(int)))


def build_life_tables(
    idata: InferenceData, between: Between, max_frames: float = np.inf
) -> dict[int, LifeTable]:
    """Return the mean counts per path, for each label that has a dwell whose start was seen."""
    paths = get_sampled_paths(idata, between, max_frames)
    runs = find_dwells(paths, get_group(idata, "trajectory")["trace"].to_numpy())
    is_complete = runs.following >= 0
    observed_frames = runs.frames - ~is_complete  # whether a cut dwell ended with its last frame is unknown
    is_usable, tables = (runs.previous >= 0) & (observed_frames > 0), {}
    for label in np.flatnonzero(np.bincount(runs.label[is_usable])):
        has_label = is_usable & (runs.label == label)
        at_risk = np.bincount(observed_frames[has_label])[:0:-1].cumsum()[::-1]
        ended = np.bincount(observed_frames[has_label], is_complete[has_label])[1:]
        tables[int(label)] = LifeTable(at_risk / len(paths), ended / len(paths))
    return tables


def compute_model_survival(
    transition: np.ndarray, occupancy: np.ndarray, is_member: np.ndarray, ages: np.ndarray
) -> np.ndarray:
    """Return the (draw, age) probability that a visit to the states in `is_member` outlasts each age."""
    entering = (occupancy[:, None, ~is_member] + 1e-12) @ transition[:, ~is_member][..., is_member] + 1e-300
    surviving = np.repeat(entering / entering.sum(axis=-1, keepdims=True), len(ages), axis=1)
    power = transition[:, is_member][..., is_member]
    for bit in range(int(ages.max()).bit_length()):
        has_bit = (ages >> bit) % 2 == 1
        surviving[:, has_bit] = surviving[:, has_bit] @ power
        power = power @ power
    return surviving.sum(axis=-1)


def draw_survival_curves(idata: InferenceData, is_member: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return (draw, age) fitted survival. If rates vary, it mixes the molecules by their visit counts."""
    transition, occupancy = (get_draws(idata, name) for name in ("transition", "occupancy"))
    if not has_rate_variation(idata):
        draws = select_even_indices(len(transition), MAX_MODEL_DRAWS)
        return compute_model_survival(transition[draws], occupancy[draws], is_member, ages)
    trace, state = (get_group(idata, "trajectory")[name].to_numpy() for name in ("trace", "state"))
    frames = np.zeros((trace.max() + 1, len(is_member) + 1))
    np.add.at(frames, (trace, state), 1)
    frames, curves = frames[:, :-1], []
    for transition in draw_molecule_transitions(idata, MOLECULE_DRAWS):
        visits = (
            np.einsum("ns,nst->n", frames[:, ~is_member], transition[:, ~is_member][..., is_member]) + 1e-300
        )
        curves.append(visits @ compute_model_survival(transition, frames, is_member, ages) / visits.sum())
    return np.array(curves)


@tabulate_by_condition
def survival(idata: InferenceData, between: Between = "levels") -> pd.DataFrame:
    """Return the fraction of dwells that last longer than each `time`, for each `source` level or state.

    `observed` is the Kaplan-Meier estimate, pooled over posterior paths, from the dwells whose start was
    seen; `at_risk` is their mean number per path. `model` is the posterior median, with its 95% interval
    from `model_lower` to `model_upper`. A level that is never entered has no rows.
    """
    labels, dt = get_state_labels(idata, between), get_group(idata, "posterior").attrs["dt"]
    rows = [np.empty((0, 7))]
    for label, table in build_life_tables(idata, between).items():
        ages = table.list_ages()
        model = draw_survival_curves(idata, labels == label, ages)
        observed = table.at_risk[np.maximum(ages - 1, 0)], table.survival()[ages]
        bands = np.quantile(model, [0.5, 0.025, 0.975], axis=0)
        rows.append(np.column_stack([np.full(len(ages), label), ages * dt, *observed, *bands]))
    columns = ["source", "time", "at_risk", "observed", "model", "model_lower", "model_upper"]
    return attach_units(pd.DataFrame(np.vstack(rows), columns=columns).astype({"source": int}), idata)
