"""States, levels and rates as tables. Each figure is a posterior median with its central 95% interval."""

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_draws, get_group, get_traces
from smtrace.analysis.conditions import join_tables, list_conditions, split_posteriors, tabulate_by_condition
from smtrace.analysis.corrections import CorrectionEstimator
from smtrace.analysis.intervals import summarize_draws
from smtrace.analysis.labels import Between, attach_units, get_state_labels
from smtrace.io.results import InferenceData
from smtrace.masks.detection import has_dye_pair
from smtrace.results.alignment import compute_group_fractions
from smtrace.results.generator import clip_logarithm, compute_generator, compute_logarithm

RELAXED = 0.1  # an eigenvalue below this is an exchange that is over within one frame
MIN_FLUX_FRACTION = 0.1  # of the states' summed rates; below it, those are the bounds of unseen jumps


def _build_membership(idata: InferenceData, between: Between) -> np.ndarray:
    """Return (state, row): 1 where a state belongs to a row of the table."""
    labels = get_state_labels(idata, between)
    return np.eye(labels.max() + 1)[labels]


def _compute_dwell_fractions(member: np.ndarray, occupancy: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """Return (draw, group, state): the fraction of a dwell in each group that the model spends in each state.

    The observed fractions would leave out how much the dwells scatter, and so narrow the intervals.
    """
    is_within = member @ member.T
    entries = ((occupancy[..., None] + 1e-9) * transition * (1 - is_within)).sum(axis=1) + 1e-12 * occupancy
    frames = np.linalg.solve(
        (1 + 1e-12) * np.eye(len(member)) - (transition * is_within).mT, entries[..., None]
    )
    return compute_group_fractions(member, frames[..., 0])


def compute_rate_draws(idata: InferenceData, between: Between = "states") -> np.ndarray:
    """Return (draw, source, target) rates with a zero diagonal: flux over time spent in the source."""
    member, rate = _build_membership(idata, between), get_draws(idata, "rate")
    if len(member) > member.shape[1]:
        transition = get_draws(idata, "transition")
        fractions = _compute_dwell_fractions(member, get_draws(idata, "occupancy"), transition)
        rate, lumped = fractions @ rate @ member, fractions @ transition @ member
        dt = get_group(idata, "posterior").attrs["dt"]
        if np.linalg.eigvals(transition.mean(axis=0)).real.min() < RELAXED:
            # The logarithm of such a matrix is mostly noise, which would leak into the rates between levels.
            rate = np.maximum(compute_generator(lumped), lumped * 1e-3) / dt
        else:
            # The data determine the flux between levels, but not how it divides among their states. Clipping
            # the rates of single states would therefore bias it.
            flux = clip_logarithm(fractions @ compute_logarithm(transition) @ member, lumped, rate > 0) / dt
            rate = np.where(flux > MIN_FLUX_FRACTION * rate, flux, rate)
    else:
        rate = member.T @ rate @ member
    return np.where(np.eye(member.shape[1]), 0, rate)


def compute_emission_draws(
    idata: InferenceData, between: Between
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (draw, row, channel) level and noise, and the (draw, row) occupancy."""
    member, occupancy, by_state = (
        _build_membership(idata, between),
        get_draws(idata, "occupancy"),
        get_draws(idata, "level"),
    )
    fractions = compute_group_fractions(member, occupancy)
    level = fractions @ by_state
    return (
        level,
        np.sqrt(fractions @ (get_draws(idata, "noise") ** 2 + (by_state - member @ level) ** 2)),
        occupancy @ member,
    )


def _describe_rows(idata: InferenceData, between: Between) -> pd.DataFrame:
    """Return the table of states or levels. All conditions share the FRET corrections."""
    traces, tables = get_traces(idata), {}
    estimator = CorrectionEstimator(traces) if has_dye_pair(traces) else None
    has_own_levels = list_conditions(idata) and "level" in idata["kinetics"]
    for condition, part in split_posteriors(idata).items():
        is_member = traces["condition"].to_numpy().astype(str) == condition if has_own_levels else True
        tables[condition] = _describe_condition(part, between, estimator, is_member)
    return join_tables(tables)


def _describe_condition(
    idata: InferenceData,
    between: Between,
    estimator: CorrectionEstimator | None,
    is_member: np.ndarray | bool,
) -> pd.DataFrame:
    level, noise, occupancy = compute_emission_draws(idata, between)
    channels = tuple(get_group(idata, "posterior")["channel"].values)
    columns: dict[str, np.ndarray] = {}
    for name, values in {"level": level, "noise": noise}.items():
        for number, channel in enumerate(channels):
            columns |= summarize_draws(
                name if len(channels) == 1 else f"{name}_{channel}", values[..., number]
            )
    if estimator:
        columns |= summarize_draws("efficiency", level[..., 1] / level[..., :2].sum(axis=-1))
        for name, values in estimator.compute_columns(level, is_member).items():
            columns |= summarize_draws(name, values)
    columns |= summarize_draws("occupancy", occupancy)
    with np.errstate(divide="ignore", over="ignore"):
        columns |= summarize_draws("lifetime", 1 / compute_rate_draws(idata, between).sum(axis=-1))
    table = pd.DataFrame(columns).rename_axis("state" if between == "states" else "level_index")
    labels = get_state_labels(idata, "levels")
    table.insert(0, *(("level_index", labels) if between == "states" else ("n_states", np.bincount(labels))))
    return attach_units(table, idata)


def states(idata: InferenceData) -> pd.DataFrame:
    """Return a row per state that the data support, by rising level in the first channel.

    The columns are `level_index`, `level`, `noise`, `occupancy` (the share of frames) and `lifetime`,
    each of the last four with `_lower` and `_upper`. With several channels, `level` and `noise` carry
    the channel's name, and FRET data add `efficiency` and `corrected_efficiency`. A finite HMM lists all its
    states. A joint fit has these rows for each `condition`.
    """
    return _describe_rows(idata, "states")


def levels(idata: InferenceData) -> pd.DataFrame:
    """Return a row per distinct signal level, like `states`; `n_states` says how many share it."""
    return _describe_rows(idata, "levels")


@tabulate_by_condition
def rates(idata: InferenceData, between: Between = "states") -> pd.DataFrame:
    """Return `source`, `target`, `rate`, `lower` and `upper` for each ordered pair of states or levels.

    Rates are per second, or per frame where the frame time is unknown; `.attrs["time_unit"]` says which.
    A joint fit has these rows for each `condition`. If rates vary between molecules, they are the medians.
    """
    draws = compute_rate_draws(idata, between)
    source, target = np.nonzero(1 - np.eye(draws.shape[1]))
    summary = summarize_draws("rate", draws[:, source, target], "")
    return attach_units(pd.DataFrame({"source": source, "target": target, **summary}), idata)


def counts(idata: InferenceData) -> pd.DataFrame:
    """Return the fraction of draws with each number of `levels`, supported `states` and `occupied` slots.

    Support is a test, so these are no posterior probabilities. A default fit samples just the states that its
    search chose, and has one row.
    """
    columns = {
        name: pd.Series(get_draws(idata, f"n_{name}")).value_counts(normalize=True)
        for name in ("levels", "states", "occupied")
    }
    return pd.DataFrame(columns).fillna(0.0).sort_index().rename_axis("count")
