"""The summaries of single-channel recording: dwell components, open probability and bursts."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from smtrace.analysis.access import get_draws, get_group
from smtrace.analysis.conditions import tabulate_by_condition
from smtrace.analysis.dwells import build_life_tables, draw_survival_curves, dwells
from smtrace.analysis.intervals import summarize_draws
from smtrace.analysis.labels import attach_units, get_state_labels
from smtrace.experiments.equilibrium import compute_stationary, count_jumps, find_irreversibility
from smtrace.io.results import InferenceData
from smtrace.models.settings import check_count


@tabulate_by_condition
def compute_dwell_components(idata: InferenceData) -> pd.DataFrame:
    """Return the exponential components of each level's dwell times, one for each of its states.

    The columns are `level_index`, `component` (by rising time constant), `time_constant` and `area` (the
    fraction of dwells), each of the last two with `_lower` and `_upper`.
    """
    labels, rate, parts = get_state_labels(idata, "levels"), get_draws(idata, "rate"), []
    for level in range(labels.max() + 1):
        time_constant, area = _compute_components(rate, get_draws(idata, "occupancy"), labels == level)
        columns = summarize_draws("time_constant", time_constant) | summarize_draws("area", area)
        parts.append(pd.DataFrame({"level_index": level, "component": range(area.shape[1]), **columns}))
    table = attach_units(pd.concat(parts, ignore_index=True), idata)
    table.attrs["units"] = {"time_constant": table.attrs["time_unit"]}
    return table


def _compute_components(
    rate: np.ndarray, occupancy: np.ndarray, is_inside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (draw, component) time constants and areas of visits to a set of states."""
    entry = (
        np.einsum("ds,dst->dt", occupancy[:, ~is_inside] + 1e-12, rate[:, ~is_inside][..., is_inside])
        + 1e-300
    )
    values, vectors = np.linalg.eig(-rate[:, is_inside][..., is_inside])
    area = (
        (entry[:, None] @ vectors)[:, 0] * np.linalg.inv(vectors).sum(axis=-1) / entry.sum(axis=-1)[:, None]
    )
    order = np.argsort(-values.real)
    with np.errstate(divide="ignore"):
        time_constant = 1 / np.abs(values.real)
    return np.take_along_axis(time_constant, order, -1), np.take_along_axis(area.real, order, -1)


@tabulate_by_condition
def compute_dwell_histogram(idata: InferenceData, *, bins_per_decade: int = 8) -> pd.DataFrame:
    """Return the histogram of each level's dwell times in logarithmic bins, beside the model's.

    The columns are `level_index`, the bin's `start` and `stop` (times halfway between whole frames), the
    `observed` number of dwells, averaged over posterior paths, and the `model` number with its interval.
    Both count the dwells that end within the recording, so censoring biases neither.
    """
    check_count("bins_per_decade", bins_per_decade, 1, 100)
    labels, dt = get_state_labels(idata, "levels"), get_group(idata, "posterior").attrs["dt"]
    parts = [np.empty((0, 7))]
    for level, life in build_life_tables(idata, "levels").items():
        max_age = len(life.ended)
        edges = 10 ** (np.arange(np.ceil(np.log10(max_age) * bins_per_decade) + 1) / bins_per_decade)
        edges = np.unique(np.append(0, np.minimum(edges.round(), max_age)).astype(int))
        survival = draw_survival_curves(idata, labels == level, edges)
        # The probability that a dwell is still observable at each age: Kaplan-Meier for censoring.
        observable = life.at_risk / np.maximum(life.survival()[:-1], 1e-300)
        exposure = np.add.reduceat(observable, edges[:-1]) / np.diff(edges)
        expected = summarize_draws("model", -np.diff(survival) * exposure)
        bounds, observed = (edges + 0.5) * dt, np.add.reduceat(life.ended, edges[:-1])
        parts.append(
            np.column_stack(
                [np.full(len(observed), level), bounds[:-1], bounds[1:], observed, *expected.values()]
            )
        )
    columns = ["level_index", "start", "stop", "observed", "model", "model_lower", "model_upper"]
    return attach_units(pd.DataFrame(np.vstack(parts), columns=columns).astype({"level_index": int}), idata)


def _get_closed_level(idata: InferenceData, closed_level: int | None) -> int:
    labels = get_state_labels(idata, "levels")
    if labels.max() == 0:
        raise ValueError("the fit has one level, so it shows no opening")
    if closed_level is None:
        return int(labels[np.abs(np.median(get_draws(idata, "level")[..., 0], axis=0)).argmin()])
    check_count("closed_level", closed_level, 0, int(labels.max()))
    return closed_level


@tabulate_by_condition
def compute_open_probability(idata: InferenceData, *, closed_level: int | None = None) -> pd.DataFrame:
    """Return the stationary probability of any level but the closed one, by default that nearest zero.

    The columns are `closed_level`, `open_probability`, `lower` and `upper`. Raises ValueError if a level is
    never left or never entered.
    """
    closed_level = _get_closed_level(idata, closed_level)
    jumps = count_jumps(idata, "levels")
    is_open = np.arange(len(jumps)) != closed_level
    member = np.eye(2)[is_open.astype(int)]
    if find_irreversibility(member.T @ jumps @ member, "levels"):
        raise ValueError(
            f"no open probability: level {closed_level} was not observed both to open and to close"
        )
    probability = compute_stationary(get_draws(idata, "rate")) @ is_open[get_state_labels(idata, "levels")]
    return pd.DataFrame(
        {"closed_level": closed_level, **summarize_draws("open_probability", probability[:, None], "")}
    )


@tabulate_by_condition
def find_bursts(
    idata: InferenceData,
    critical_time: float | None = None,
    *,
    closed_level: int | None = None,
    paths: Literal["samples", "idealized"] = "idealized",
) -> pd.DataFrame:
    """Return a row per burst: a series of openings separated by closures shorter than `critical_time`.

    Parameters
    ----------
    critical_time
        By default it lies in the widest gap between the time constants of the closed level, where equal
        numbers of short and long closures are misclassified.
    closed_level
        By default, the level nearest zero.
    paths
        As in `dwells`. The idealized path lacks the briefest closures; "samples" has them.

    Returns
    -------
    pandas.DataFrame
        `trace`, `start_time`, `duration`, `openings`, `open_time`, `critical_time` and `censored`: whether an
        end of the trace or a mask may cut the burst. With `paths="samples"` there is also `sample`.
    """
    closed_level = _get_closed_level(idata, closed_level)
    if critical_time is None:
        critical_time = _compute_critical_time(idata, closed_level)
    elif not 0 < critical_time < np.inf:
        raise ValueError(f"critical_time must be a positive number, not {critical_time!r}")
    table = dwells(idata, "levels", paths=paths)
    is_closed = table["source"] == closed_level
    is_gap = is_closed & ((table["duration"] >= critical_time) | table["censored"])
    is_short_gap = is_gap & (table["duration"] < critical_time)
    table = table.assign(
        openings=~is_closed & (table["left_censored"] | is_closed.shift(fill_value=True)),
        open_time=table["duration"] * ~is_closed,
        censored=table["censored"]
        | (is_short_gap.shift(fill_value=False) & ~table["left_censored"])
        | (is_short_gap.shift(-1, fill_value=False) & ~table["right_censored"]),
    )
    burst_index = (is_gap | table["left_censored"]).cumsum()
    aggregations = dict.fromkeys([*["sample"] * (paths == "samples"), "trace", "start_time"], "first")
    aggregations |= dict.fromkeys(["duration", "openings", "open_time"], "sum") | {"censored": "any"}
    bursts = table[~is_gap].groupby(burst_index[~is_gap]).agg(aggregations).reset_index(drop=True)
    return attach_units(bursts.assign(critical_time=critical_time), idata)


def _compute_critical_time(idata: InferenceData, closed_level: int) -> float:
    components = compute_dwell_components(idata)
    time_constant, area = (
        components[components["level_index"] == closed_level][["time_constant", "area"]].to_numpy().T
    )
    if len(area) < 2:
        raise ValueError(f"the closed level {closed_level} has one dwell component; give critical_time")
    is_long = np.arange(len(area)) > np.diff(np.log(time_constant)).argmax()

    def compute_imbalance(time: float) -> float:
        return float(np.abs(area) @ (np.exp(-time / time_constant) - is_long))

    return float(brentq(compute_imbalance, 0, 100 * time_constant[is_long].min()))
