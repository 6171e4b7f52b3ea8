"""Papylio's datasets, from a NetCDF file or in memory."""

import numpy as np
import xarray as xr

from smtrace.io.column_names import Role
from smtrace.io.limits import check_traces, check_values
from smtrace.io.options import ReadOptions
from smtrace.io.recording import DIRECT_EXCITATION
from smtrace.io.table import Column, Table, build_column, build_dye_columns, build_trace_table

DIMENSIONS = ("molecule", "channel", "frame")


def is_papylio(data: xr.Dataset, options: ReadOptions) -> bool:
    """Return whether the dataset is Papylio's, and `variables` selects at most one of its intensities."""
    name, *others = options.variables or ("intensity",)
    has_signature = "illumination" in data.variables or "molecule_in_file" in data.variables
    return has_signature and not others and name in data and set(data[name].dims) == set(DIMENSIONS)


def build_papylio_tables(data: xr.Dataset, options: ReadOptions) -> list[Table]:
    """Return each molecule. Frames of an illumination other than the first are direct excitation."""
    intensity = data[(*options.variables, "intensity")[0]]
    check_values(intensity.size, f"array {intensity.name!r}")
    check_traces(intensity.sizes["molecule"])
    unit = str(intensity.attrs.get("units", ""))
    time, is_donor_frame = None, np.ones(intensity.sizes["frame"], bool)
    if "time" in data.variables and data["time"].dims == ("frame",):
        time = build_column(data["time"].to_numpy())
        time = time._replace(name="time", unit=time.unit or str(data["time"].attrs.get("units", "")))
    if "illumination" in data.variables and data["illumination"].dims == ("frame",):
        illumination = data["illumination"].to_numpy()
        is_donor_frame = (illumination == illumination.min()) | (options.excitation == "continuous")
    notes = []
    if "selected" in data.variables and 0 < (count := int(data["selected"].sum())) < data["selected"].size:
        notes.append(f"all molecules are read, of which {count:,} are marked as selected in Papylio")

    def build_columns(channels: np.ndarray) -> list[Column]:
        if len(channels) != 2:
            return [Column(values, unit=unit, role=Role.SIGNAL) for values in channels]
        donor, acceptor = np.where(is_donor_frame, channels, np.nan)
        direct = Column(np.where(is_donor_frame, np.nan, channels[1]), DIRECT_EXCITATION, role=Role.DIRECT)
        return [*build_dye_columns(donor, acceptor, unit), direct]

    return [
        build_trace_table(build_columns(channels), str(index + 1), time=time, notes=tuple(notes))
        for index, channels in enumerate(intensity.transpose(*DIMENSIONS).to_numpy())
    ]
