"""The HDF5 exports of Bluelake, the software of LUMICKS optical tweezers."""

from collections.abc import Mapping, Sequence

import h5py
import numpy as np

from smtrace.io.arrays import match_variables
from smtrace.io.column_names import Role
from smtrace.io.errors import NotTracesError
from smtrace.io.formats.hdf5_datasets import get_text_attribute, wrap_dataset
from smtrace.io.limits import check_values
from smtrace.io.options import ReadOptions, format_list, format_option
from smtrace.io.table import Column, Table

# The groups that are read by default, in order of preference, with their units.
GROUP_UNITS = {"Force HF": "pN", "Distance": "µm", "Force LF": "pN"}


def build_bluelake_tables(datasets: Mapping[str, h5py.Dataset], options: ReadOptions) -> list[Table]:
    """Return the requested channels or, by default, the x forces, or else the distances."""
    channels = {name: dataset for name, dataset in datasets.items() if _is_channel(dataset)}
    if not channels:
        raise NotTracesError("is a Bluelake file without a continuous or time-series channel")
    groups = list(dict.fromkeys(name.partition("/")[0] for name in channels))
    names = match_variables(channels, options.variables)
    notes: tuple[str, ...] = ()
    if not names:
        candidates = [name for name in channels if {name, name.rpartition("/")[2]} & set(options.columns)]
        candidate_groups = [name.partition("/")[0] for name in candidates] or groups
        group = next((group for group in GROUP_UNITS if group in candidate_groups), candidate_groups[0])
        names = [name for name in channels if name.startswith(f"{group}/")] or [group]
        if others := [repr(other) for other in groups if other != group]:
            notes = (f"read {group!r}; variables= (--variables) selects {format_list(others)}",)
    check_values(sum(channels[name].size for name in names), "its channels")
    if len({(channels[name].shape, _get_sample_rate(channels[name])) for name in names}) > 1:
        raise ValueError(
            f"the channels {format_list([*map(repr, names)])} differ in length or sampling rate; "
            f"select some, as in {format_option('variables', names[0])}"
        )
    return [_build_table(names, channels, is_default=not options.variables).add_notes(*notes)]


def _get_sample_rate(dataset: h5py.Dataset) -> float | None:
    rate = dataset.attrs.get("Sample rate (Hz)")
    is_valid = not dataset.dtype.names and isinstance(rate, float | np.number) and 0 < rate < np.inf
    return float(rate) if is_valid else None


def _is_channel(dataset: h5py.Dataset) -> bool:
    if dataset.ndim != 1 or dataset.size < 2 or get_text_attribute(dataset, "Kind") == "TimeTags":
        return False
    if dataset.dtype.names:
        return {"Timestamp", "Value"} <= set(dataset.dtype.names)
    return dataset.dtype.kind in "iuf" and _get_sample_rate(dataset) is not None


def _build_table(names: Sequence[str], channels: Mapping[str, h5py.Dataset], is_default: bool) -> Table:
    has_x_force = is_default and any(name.startswith("Force") and name.endswith("x") for name in names)
    columns = [
        Column(
            wrap_dataset(channels[name], "Value" if channels[name].dtype.names else None).load_values(),
            name,
            GROUP_UNITS.get(name.partition("/")[0], ""),
            Role.AUXILIARY if has_x_force and not name.endswith("x") else Role.SIGNAL,
        )
        for name in names
    ]
    table = Table(columns, is_measured=True, may_alternate=False)
    if any(column.role is Role.AUXILIARY for column in columns):
        table = table.add_notes("forces along x are read by default; columns= (--columns) selects others")
    if rate := _get_sample_rate(channels[names[0]]):
        return table._replace(frame_time=1 / rate)
    timestamps = wrap_dataset(channels[names[0]], "Timestamp").load_values()
    return table._replace(time=Column((timestamps - timestamps[0]) * 1e-9, "time", "s"))
