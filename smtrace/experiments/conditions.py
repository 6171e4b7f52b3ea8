"""Join the traces of several experimental conditions, for one fit."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.io.reader import read
from smtrace.io.traces import as_traces, concatenate_traces, select_traces
from smtrace.masks import find_masks

RESERVED_NAMES = (
    *("signal", "mask", "direct_excitation", "frame", "channel", "trace", "time", "trace_name", "condition"),
    *("frame_time", "source_file", "recorded_frames", "chain", "draw", "sample", "state", "source", "target"),
    *("level", "noise", "rate", "occupancy", "transition", "initial", "probability", "drift", "emission"),
)
SHEET_COLUMNS = ("path", "condition", "dt", "start", "stop")


def combine_conditions(conditions: Mapping[Any, Any], **covariates: Sequence[float]) -> xr.Dataset:
    """Return traces from which `fit` infers one set of states, with rates for each condition.

    Parameters
    ----------
    conditions
        For each condition's name, anything that `fit` takes. Frame times may differ between conditions.
    **covariates
        For each name, such as `concentration` or `force`, one number per condition, in the same order.

    Returns
    -------
    xarray.Dataset
        Like that of `as_traces`, with the coordinates `condition`, `frame_time` and each covariate along
        `trace_name`. Traces are named "condition/trace".
    """
    if not isinstance(conditions, Mapping) or isinstance(conditions, xr.Dataset) or not conditions:
        raise ValueError("conditions must be a dict from each condition's name to its traces")
    names = [str(name) for name in conditions]
    if "" in names or len(set(names)) < len(names):
        raise ValueError(f"the names of the conditions must be distinct and not empty, but are {names}")
    values = {name: _check_covariate(name, numbers, len(names)) for name, numbers in covariates.items()}
    parts = []
    for index, (name, data) in enumerate(zip(names, conditions.values(), strict=True)):
        try:
            traces = as_traces(data)
        except ValueError as error:
            raise ValueError(f"condition {name!r}: {error}") from error
        labels = {"condition": name} | {key: numbers[index] for key, numbers in values.items()}
        trace_names = [f"{name}/{trace}" for trace in traces["trace_name"].to_numpy()]
        coordinates = {key: ("trace_name", [label] * len(trace_names)) for key, label in labels.items()}
        parts.append(traces.assign_coords(coordinates).assign_coords(trace_name=trace_names))
    if any("mask" in part for part in parts):  # `fit` seeks no masks in traces that have one
        parts = [part if "mask" in part else part.assign(mask=find_masks(part)) for part in parts]
    return concatenate_traces(parts)


def _check_covariate(name: str, values: Any, count: int) -> np.ndarray:
    if name in RESERVED_NAMES:
        raise ValueError(f"the covariate name {name!r} is reserved; choose another")
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "biuf" or numbers.shape != (count,) or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must hold one finite number for each of {count} conditions, not {values!r}")
    return numbers.astype(float)


def read_conditions(sheet: str | os.PathLike[str], **options: Any) -> xr.Dataset:
    """Read the files that a sample sheet lists, and return them as `combine_conditions` does.

    Parameters
    ----------
    sheet
        A CSV file in UTF-8. `path` is a file, directory or pattern, relative to the sheet, and rows with the
        same `condition` are replicates. `dt` (seconds per frame), and `start` and `stop` (the frames to keep
        of each trace) are optional. Every other numeric column is a covariate.
    **options
        Passed to `read`.
    """
    table = _read_sheet(Path(sheet))
    covariates = table.drop(columns=list(SHEET_COLUMNS)).groupby(table["condition"], sort=False)
    for name, counts in covariates.nunique().items():
        if counts.max() > 1:
            raise ValueError(f"{sheet}: the rows of condition {counts.idxmax()!r} differ in {name!r}")
    conditions: dict[str, list[xr.Dataset]] = {}
    for path, condition, dt, *bounds in table[list(SHEET_COLUMNS)].itertuples(index=False):
        traces = read(
            Path(sheet).parent / Path(path).expanduser(), **options | ({} if pd.isna(dt) else {"dt": dt})
        )
        start, stop = (None if pd.isna(bound) else int(bound) for bound in bounds)
        if (start, stop) != (None, None):
            traces = select_traces(
                traces, crop=dict.fromkeys(range(traces.sizes["trace_name"]), (start, stop))
            )
        conditions.setdefault(condition, []).append(traces)
    return combine_conditions(
        {name: concatenate_traces(parts) for name, parts in conditions.items()},
        **{str(name): column.to_numpy() for name, column in covariates.first().items()},
    )


def _read_sheet(sheet: Path) -> pd.DataFrame:
    """Return the rows, with every one of SHEET_COLUMNS."""
    try:
        text = pd.read_csv(sheet, sep=None, engine="python", encoding="utf-8-sig", dtype=str, na_filter=False)
    except (OSError, ValueError, csv.Error) as error:
        raise ValueError(f"{sheet}: cannot be read as a CSV file in UTF-8 ({error})") from error
    text = text.rename(
        columns=lambda name: name.strip().lower() if name.strip().lower() in SHEET_COLUMNS else name.strip()
    )
    text = text.map(str.strip).replace("", np.nan).dropna(how="all")
    if (
        not {"path", "condition"} <= set(text)
        or text.empty
        or text[["path", "condition"]].isna().any(axis=None)
    ):
        raise ValueError(f"{sheet}: every row needs a 'path' and a 'condition'; the columns are {list(text)}")
    table = text.reindex(columns=list(dict.fromkeys([*SHEET_COLUMNS, *text])))
    for name in table.columns[2:]:
        numbers = pd.to_numeric(table[name], errors="coerce")
        is_text = numbers.isna() & table[name].notna()
        if name not in SHEET_COLUMNS and numbers.isna().all():  # text, such as comments
            del table[name]
        elif (is_invalid := is_text if name in SHEET_COLUMNS else numbers.isna()).any():
            row = table[is_invalid].iloc[0]
            raise ValueError(f"{sheet}: {name!r} must be a number for {row['path']!r}, not {row[name]!r}")
        else:
            table[name] = numbers
    return table
