"""Recordings from data in memory: arrays, containers of them, pandas and xarray objects."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.io.arrays import build_array_tables, list_dataset_arrays
from smtrace.io.column_names import CLOCK_ROLES, DYE_ROLES, ID_ROLES, Role, get_name_role, split_unit
from smtrace.io.column_values import is_evenly_increasing
from smtrace.io.formats.papylio import build_papylio_tables, is_papylio
from smtrace.io.layout import build_recordings
from smtrace.io.limits import MAX_IMPLICIT_CHANNELS, check_traces, check_values
from smtrace.io.mask_codes import check_mask
from smtrace.io.options import ReadOptions
from smtrace.io.recording import DIRECT_EXCITATION, Recording
from smtrace.io.table import Column, Table, build_column, join_names

MIN_CONCATENATED_ROWS = 3  # an index that decreases more often than this is shuffled, not restarted


def extract_recordings(data: Any, dt: float | None = None) -> list[Recording]:
    """Return the traces in `data`, not yet validated."""
    if isinstance(data, Mapping) and not isinstance(data, xr.Dataset):
        check_traces(len(data))
        return [recording for name, item in data.items() for recording in _extract_item(item, str(name), dt)]
    if isinstance(data, list | tuple) and data and _is_sequence(data[0]):
        check_traces(len(data))
        widths = {len(item) if isinstance(item, list | tuple) else np.inf for item in data}
        if len(widths) == 1 and max(widths) <= MAX_IMPLICIT_CHANNELS < len(data):
            raise ValueError(
                f"a list of {len(data):,} short lists could be traces or frames; pass numpy.array(data) for "
                "one trace of shape (frame, channel), or a list of arrays for several traces"
            )
        return [part for index, item in enumerate(data) for part in _extract_item(item, str(index), dt)]
    return _extract_item(data, "", dt)


def _is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple | xr.Dataset) or getattr(item, "ndim", 0) > 0


def _extract_item(item: Any, name: str, dt: float | None) -> list[Recording]:
    """Return the traces in one array or labelled object; `name` is empty unless a container holds it."""
    if isinstance(item, xr.Dataset | xr.DataArray) and is_ragged(item):
        return [part._replace(name=join_names(name, part.name)) for part in _split_ragged(item)]
    if isinstance(item, xr.Dataset | xr.DataArray | pd.Series | pd.DataFrame):
        options = ReadOptions(dt=dt)
        try:
            if isinstance(item, pd.Series | pd.DataFrame):
                tables = [_build_pandas_table(pd.DataFrame(item))]
            else:
                data = item if isinstance(item, xr.Dataset) else item.to_dataset(name=item.name or "")
                tables = build_dataset_tables(data, options)
            parts = [part for table in tables for part in build_recordings(table, options, is_strict=False)]
        except ValueError as error:
            raise ValueError(f"trace {name or '0'!r}: {error}") from error
        return [part._replace(name=join_names(name, part.name) or "0") for part in parts]
    name = name or "0"
    if isinstance(item, str) or hasattr(item, "__fspath__"):
        raise ValueError(f"{str(item)!r} is text, not a trace; open files with smtrace.read")
    try:
        signal = np.asanyarray(item)
    except ValueError as error:
        raise ValueError(f"trace {name!r}: its rows differ in length") from error
    if signal.ndim == 2 and len(signal) > 10 and signal.shape[1] > 1 and signal.dtype.kind in "fiu":
        first, second = np.asarray(signal).T[:2]
        if is_evenly_increasing(first) and not is_evenly_increasing(second):
            raise ValueError(
                f"trace {name!r}: its first column increases evenly, like time; pass data[:, 1:] and give dt"
            )
    return [Recording(name, signal, may_alternate=True)]


def build_dataset_tables(data: xr.Dataset, options: ReadOptions) -> list[Table]:
    """Return the tables of a Dataset: in smtrace's layout, in Papylio's, or with any named arrays."""
    if is_ragged(data):
        check_values(data["signal"].size, "its signal")
        return [_build_recording_table(recording) for recording in _split_ragged(data)]
    if is_papylio(data, options):
        return build_papylio_tables(data, options)
    return build_array_tables(list_dataset_arrays(data), options)


def _build_pandas_table(frame: pd.DataFrame) -> Table:
    if not frame.size:
        raise ValueError("is empty")
    check_values(frame.size, "the table")
    labels = [label if isinstance(label, tuple) else (label,) for label in frame.columns]
    # pandas.concat({"a": df, "b": df}, axis=1) repeats donor and acceptor under each key.
    is_keyed = frame.columns.nlevels == 2 and any(
        get_name_role(str(label[1])) in DYE_ROLES for label in labels
    )
    titles = [" ".join(map(str, label[is_keyed:])) for label in labels]
    if titles == [str(index) for index in range(len(titles))]:
        titles = [""] * len(titles)
    columns = [
        _build_pandas_column(cells, title)._replace(group=str(label[0]) * is_keyed)
        for (_, cells), label, title in zip(frame.items(), labels, titles, strict=True)
    ]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    roles = [get_name_role(split_unit(str(level.name or ""))[0]) for level in levels]
    row_level = next((index for index, role in enumerate(roles) if role in CLOCK_ROLES), len(levels) - 1)
    id_columns = [
        _build_pandas_column(level, str(level.name or ""))._replace(
            role=role if role in ID_ROLES else Role.TRACE
        )
        for index, (level, role) in enumerate(zip(levels, roles, strict=True))
        if index != row_level or role in ID_ROLES
    ]
    table = Table([*id_columns, *columns], is_measured=True)
    return (
        table if roles[row_level] in ID_ROLES else _attach_index(table, levels[row_level], roles[row_level])
    )


def _attach_index(table: Table, index: pd.Index, role: Role | None) -> Table:
    """Use the index as time. It restarts where tables were concatenated, and skips dropped rows."""
    is_time = index.dtype.kind in "fmM" or role in CLOCK_ROLES
    if not is_time and index.dtype.kind not in "iu":
        return table
    time = _build_pandas_column(index, str(index.name or "") * is_time)
    steps = np.diff(time.values)
    restart_count = int(np.count_nonzero(steps < 0))
    is_concatenated = 0 < restart_count < len(index) / MIN_CONCATENATED_ROWS
    if is_time:
        return table._replace(time=time._replace(role=role), is_concatenated=is_concatenated)
    is_concatenated = is_concatenated and int(np.count_nonzero(steps == 1)) > len(steps) / 4
    if not steps.all() or (restart_count and not is_concatenated):
        return table
    return table._replace(time=time._replace(role=Role.FRAME), is_concatenated=is_concatenated)


def _build_pandas_column(cells: pd.Series | pd.Index, title: str) -> Column:
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(dtype=float, na_value=np.nan)
    elif cells.dtype.kind == "M":
        values = cells.to_numpy(dtype="datetime64[ns]")
    else:
        values = np.asarray(cells)
    return build_column(values).replace_title(title)


def is_ragged(data: xr.Dataset | xr.DataArray) -> bool:
    """Return whether an xarray object has smtrace's layout."""
    has_signal = isinstance(data, xr.DataArray) or "signal" in data
    return has_signal and all(
        name in data.coords and data[name].dims == ("frame",) for name in ("trace", "time")
    )


def _build_recording_table(recording: Recording) -> Table:
    """Return a saved trace as a table, from which `columns` can select."""
    channels = recording.signal.reshape(len(recording.signal), -1).T
    columns = [
        Column(values, name, recording.signal_unit, Role.SIGNAL)
        for values, name in zip(channels, recording.channels or [""] * len(channels), strict=True)
    ]
    if recording.direct_excitation is not None:
        columns.append(Column(recording.direct_excitation, DIRECT_EXCITATION, role=Role.DIRECT))
    return Table(
        columns,
        recording.name,
        None if recording.time is None else Column(recording.time, "time", recording.time_unit or ""),
        is_measured=True,
        is_one_trace=True,
        may_alternate=False,
        notes=recording.notes,
        mask=recording.mask,
        coordinates=recording.coordinates,
    )


def _split_ragged(data: xr.Dataset | xr.DataArray) -> list[Recording]:
    """Split smtrace's layout into its traces, whichever frames and channels remain in it."""
    signal = data["signal"] if isinstance(data, xr.Dataset) else data
    channels = tuple(map(str, np.atleast_1d(signal["channel"]))) if "channel" in signal.coords else None
    values = signal.transpose("frame", ...).to_numpy()
    trace, time = data["trace"].to_numpy(), data["time"].to_numpy()
    names = np.atleast_1d(data["trace_name"]).tolist() if "trace_name" in data.coords else []
    if not len(trace):
        raise ValueError("no traces: the selection holds no frames")
    edges = [0, *np.flatnonzero(np.diff(trace)) + 1, len(trace)]
    if names and trace.max() >= len(names):
        raise ValueError("selecting by trace_name leaves every trace's frames; use smtrace.select_traces")
    variables = data.variables if isinstance(data, xr.Dataset) else {}
    mask, direct = (
        data[name].to_numpy() if name in variables else None for name in ("mask", DIRECT_EXCITATION)
    )
    if mask is not None:
        check_mask(mask)
    coordinates = {
        str(name): variable.to_numpy()
        for name, variable in data.coords.variables.items()
        if variable.dims == ("trace_name",) and name != "trace_name"
    }
    attributes = {**signal.attrs, **data.attrs}
    notes = tuple(attributes.get("notes", "").splitlines())
    return [
        Recording(
            str(names[int(trace[start])]) if names else str(trace[start]),
            values[start:stop],
            channels,
            time[start:stop],
            coordinates["frame_time"][trace[start]] if "frame_time" in coordinates else attributes.get("dt"),
            attributes.get("time_unit"),
            attributes.get("signal_unit", ""),
            notes,
            None if mask is None else mask[start:stop],
            None if direct is None else direct[start:stop],
            {name: column[trace[start]] for name, column in coordinates.items()},
        )
        for start, stop in pairwise(edges)
    ]
