"""The conditions of a joint fit, each as a result of its own."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.analysis.access import get_draws, get_group
from smtrace.io.results import InferenceData, to_inference_data
from smtrace.io.traces import get_frame_times

# Variables of the group `kinetics` that replace those of `posterior` in the result of one condition.
CONDITION_VARIABLES = ("transition", "initial", "occupancy", "level", "noise")


def list_conditions(idata: InferenceData) -> list[str]:
    """Return the names of the conditions of a joint fit; for any other fit, an empty list."""
    posterior = get_group(idata, "posterior")
    return posterior["condition"].to_numpy().tolist() if "condition" in posterior.dims else []


def select_condition(idata: InferenceData, condition: str) -> InferenceData:
    """Return the traces and the rates of one condition, as a result that every table and plot accepts."""
    if (condition := str(condition)) not in (conditions := list_conditions(idata)):
        available = f"its conditions are {conditions}" if conditions else "see combine_conditions"
        raise ValueError(f"the result has no condition {condition!r}; {available}")
    traces = get_group(idata, "observed_data")
    is_member = traces["condition"].to_numpy().astype(str) == condition
    is_frame = is_member[traces["trace"].to_numpy()]
    dt = float(get_frame_times(traces)[is_member][0])
    indexers = {"frame": is_frame, "trace_name": is_member}
    if "recorded_frame" in traces.dims:
        indexers["recorded_frame"] = is_member.repeat(get_group(idata, "constant_data")["recorded_frames"])

    def select_group(dataset: xr.Dataset) -> xr.Dataset:
        if "condition" in dataset.dims:
            dataset = dataset.sel(condition=condition, drop=True)
        dataset = dataset.isel(indexers, missing_dims="ignore")
        if "trace" in dataset.dims and "trace" not in dataset.coords:
            dataset = dataset.isel(trace=is_member)
        elif "trace" in dataset.dims:  # the log-likelihood is indexed by name
            dataset = dataset.isel(trace=np.isin(dataset["trace"], traces["trace_name"][is_member]))
        elif "trace" in dataset.coords:
            index = (np.cumsum(is_member, dtype=np.int32) - 1)[dataset["trace"].to_numpy()]
            dataset = dataset.assign_coords(trace=("frame", index))
        return dataset.assign_attrs(dt=dt) if "dt" in dataset.attrs else dataset

    groups = {
        name: select_group(get_group(idata, name)) for name in idata.children if name != "sampler_state"
    }
    groups["posterior"] = select_posterior(idata, condition)
    return to_inference_data(groups)


def select_posterior(idata: InferenceData, condition: str) -> xr.Dataset:
    """Return the `posterior` of one condition. It reads no group but that and `kinetics`."""
    posterior, kinetics = (
        get_group(idata, name).sel(condition=condition) for name in ("posterior", "kinetics")
    )
    posterior = posterior.drop_vars("condition").assign_attrs(
        dt=kinetics["dt"].item(), has_thinned_levels=int("level" in kinetics)
    )
    for name in set(CONDITION_VARIABLES) & set(kinetics):
        (posterior.coords if name in posterior.coords else posterior)[name] = kinetics[name].variable
    return posterior


def split_posteriors(idata: InferenceData) -> dict[str, InferenceData]:
    """Like `split_conditions`, but cheap: the parts of a joint fit have only a `posterior`."""
    return {name: {"posterior": select_posterior(idata, name)} for name in list_conditions(idata)} or {
        "": idata
    }


def compute_frame_rates(idata: InferenceData) -> np.ndarray:
    """Return the (condition, source, target) median rates per frame; one condition for an ordinary fit."""
    parts = split_posteriors(idata).values()
    return np.array(
        [np.median(get_draws(part, "rate"), axis=0) * part["posterior"].attrs["dt"] for part in parts]
    )


def split_conditions(idata: InferenceData) -> dict[str, InferenceData]:
    """Return the result of each condition. A fit without conditions is its own, under the name ""."""
    return {name: select_condition(idata, name) for name in list_conditions(idata)} or {"": idata}


def join_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack the tables of the parts that `split_conditions` returns, with a `condition` column."""
    first = next(iter(tables.values()))
    if "" in tables:
        return first
    table = pd.concat(tables.values(), ignore_index=first.index.name is None)
    table.insert(0, "condition", np.repeat(list(tables), [len(part) for part in tables.values()]))
    table.attrs = first.attrs
    return table


def tabulate_by_condition[**P](
    build_table: Callable[Concatenate[InferenceData, P], pd.DataFrame],
) -> Callable[Concatenate[InferenceData, P], pd.DataFrame]:
    """Make a table function accept a joint fit, for which it lists one condition after another."""

    @wraps(build_table)
    def build_joint_table(idata: InferenceData, *args: P.args, **kwargs: P.kwargs) -> pd.DataFrame:
        parts = split_conditions(idata)
        return join_tables({name: build_table(part, *args, **kwargs) for name, part in parts.items()})

    return build_joint_table
