"""tMAVEN's single-molecule datasets (SMD) in HDF5."""

from collections.abc import Mapping, Sequence

import h5py
import numpy as np

from smtrace.io.column_values import find_runs
from smtrace.io.formats.hdf5_datasets import get_text_attribute, wrap_dataset
from smtrace.io.formats.selection import apply_selection
from smtrace.io.limits import check_traces, check_values
from smtrace.io.options import ReadOptions
from smtrace.io.table import Column, Table, build_dye_columns, build_trace_table, join_names


def find_smd_groups(file: h5py.File, datasets: Mapping[str, h5py.Dataset], options: ReadOptions) -> list[str]:
    """Return the SMD groups of the file, or those of them that `variables` names."""
    groups = [name.removesuffix("/data/raw") for name in datasets if name.endswith("/data/raw")]
    groups = [group for group in groups if get_text_attribute(file[group], "format").upper() == "SMD"]
    return [group for group in groups if group in (options.variables or groups)]


def build_tmaven_tables(datasets: Mapping[str, h5py.Dataset], groups: Sequence[str]) -> list[Table]:
    """Return each molecule, without its padding and cropped as in tMAVEN."""
    check_values(sum(datasets[f"{group}/data/raw"].size for group in groups), "its SMD data")
    return [table for group in groups for table in _build_group_tables(datasets, group, len(groups) > 1)]


def _build_group_tables(datasets: Mapping[str, h5py.Dataset], group: str, is_named: bool) -> list[Table]:
    raw = datasets[f"{group}/data/raw"]
    if raw.ndim != 3 or not raw.size or raw.dtype.kind not in "iuf":
        raise ValueError(f"{group}/data/raw has shape {raw.shape}, not numbers by (molecule, frame, colour)")
    molecule_count, frame_count, colour_count = raw.shape
    check_traces(molecule_count)

    def load_bounds(name: str, default: int) -> list[int]:
        dataset = datasets.get(f"{group}/tMAVEN/{name}")
        if dataset is None or dataset.shape != (molecule_count,):
            return [default] * molecule_count
        return list(map(int, wrap_dataset(dataset).load_values()))

    tables = []
    for index, values in enumerate(wrap_dataset(raw).load_values()):
        channels = values[: _count_unpadded_frames(values)].T
        columns = build_dye_columns(*channels) if colour_count == 2 else list(map(Column, channels))
        tables.append(build_trace_table(columns, join_names(group * is_named, str(index + 1))))
    bounds = zip(load_bounds("pre_list", 0), load_bounds("post_list", frame_count), strict=True)
    return apply_selection(tables, list(bounds), "tMAVEN")


def _count_unpadded_frames(values: np.ndarray) -> int:
    """Shorter movies are padded with NaN or 0. Photon counts can end in a few zeros, which are data."""
    has_value = ~np.isnan(values).all(axis=1)
    frame_count = len(values) - int(has_value[::-1].argmax()) if has_value.any() else 0
    is_zero, lengths = find_runs((values[:frame_count] == 0).all(axis=1))
    if frame_count and is_zero[-1] and lengths[-1] > 2 * lengths[is_zero][:-1].max(initial=0):
        return frame_count - int(lengths[-1])
    return frame_count
