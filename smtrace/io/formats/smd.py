"""Single-molecule datasets (SMD), as loaded from JSON or a MAT file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from smtrace.io.formats.documents import convert_numbers, get_entries, get_label, get_mapping, get_positive
from smtrace.io.table import Column, Table


def is_smd(document: Any) -> bool:
    """Return whether a loaded document is a single-molecule dataset."""
    return isinstance(document, dict) and "data" in document and bool({"columns", "types"} & set(document))


def build_smd_tables(document: Mapping[str, Any]) -> list[Table]:
    """Return a table per molecule. ebFRET exports only the frames within `crop_min` and `crop_max`."""
    unit = get_mapping(document, "attr").get("signal_unit")
    return [
        _build_table(
            entry, get_label(entry.get("id"), index), document, unit if isinstance(unit, str) else ""
        )
        for index, entry in enumerate(get_entries(document, "data"))
    ]


def _build_table(entry: Mapping[str, Any], name: str, document: Mapping[str, Any], unit: str) -> Table:
    label, values = f"trace {name!r}", entry.get("values")
    if isinstance(values, dict):  # later SMD versions name each column
        titles, arrays = list(values), [convert_numbers(cells, label).ravel() for cells in values.values()]
    else:
        titles = [str(title) for title in np.ravel(np.array(document.get("columns"), dtype=object))]
        rows = np.atleast_1d(convert_numbers(values, label))
        if rows.shape[-1] != len(titles) and not (len(titles) == rows.ndim == 1):
            raise ValueError(f"{label}: values of shape {rows.shape} for {len(titles)} columns")
        arrays = list(rows.reshape(-1, len(titles)).T) if titles else []
    if len(set(map(len, arrays))) != 1:
        raise ValueError(f"{label}: its channels are missing or differ in length")
    index = convert_numbers(entry.get("index"), label).ravel()
    if len(index) not in (0, len(arrays[0])):
        raise ValueError(f"{label}: an index of {len(index):,} for {len(arrays[0]):,} frames")
    columns = [Column(array).replace_title(title) for array, title in zip(arrays, titles, strict=True)]
    table = Table([column._replace(unit=column.unit or unit) for column in columns], name, is_measured=True)
    attributes = get_mapping(entry, "attr")
    if isinstance(condition := attributes.get("condition"), str):
        table = table._replace(coordinates={"condition": condition})
    if not len(index):
        return table
    if frame_time := get_positive(attributes, "frame_time"):  # as `write_smd` stores it
        return table._replace(time=Column((index - 1) * frame_time, unit="s"), frame_time=frame_time)
    return table._replace(time=Column(index))
