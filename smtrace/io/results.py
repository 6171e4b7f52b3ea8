"""Results as ArviZ InferenceData: building, saving and opening them."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr

from smtrace.io.errors import wrap_library_errors
from smtrace.io.migrations import FORMAT_VERSION, upgrade_group
from smtrace.io.output import prepare_directory, write_atomically

type InferenceData = Any  # an xarray.DataTree; Any, since its groups are accessed as attributes


def build_provenance() -> dict[str, str | int]:
    """Return the attributes that every result carries on its posterior group."""
    return {
        "inference_library": "smtrace",
        "inference_library_version": version("smtrace"),
        "format_version": FORMAT_VERSION,
    }


def to_inference_data(groups: Mapping[str, xr.Dataset]) -> InferenceData:
    """Return the groups as the DataTree that ArviZ works on."""
    return xr.DataTree.from_dict(dict(groups))


def get_groups(idata: InferenceData) -> dict[str, xr.Dataset]:
    """Return every group of a result as a plain Dataset."""
    return {name: node.to_dataset() for name, node in idata.children.items()}


def save(idata: InferenceData, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a result as NetCDF, atomically. `arviz.from_netcdf` and `smtrace.load` open it.

    A full disk raises OSError and leaves any earlier file at `path` unchanged.
    """
    path = Path(path)
    prepare_directory(path.parent, [path.name], overwrite=overwrite)
    # HDF5 crashes the interpreter after a failed write, so it only ever writes to memory.
    content = to_inference_data(get_groups(idata)).to_netcdf(engine="h5netcdf")
    with write_atomically(path) as partial:
        partial.write_bytes(content)


def load(path: str | os.PathLike[str]) -> InferenceData:
    """Read a saved result into memory. A file with HDF5 links or external data is refused."""
    from smtrace.io.hdf5_links import check_self_contained

    try:
        # Given a path, xarray would reuse a cached handle, which may be of a file since replaced.
        with open(os.path.expanduser(path), "rb") as stream:
            check_self_contained(stream)
            with wrap_library_errors("NetCDF"), xr.open_datatree(stream, engine="h5netcdf") as tree:
                groups = get_groups(tree.load())
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: cannot be opened as a NetCDF result ({error})") from error
    saved = groups["posterior"].attrs.get("format_version") if "posterior" in groups else None
    if saved is None:
        raise ValueError(f"{path}: not a result saved by smtrace")
    if saved > FORMAT_VERSION:
        raise ValueError(f"{path}: saved in format {saved} by a newer smtrace; upgrade to open it")
    return to_inference_data({name: upgrade_group(name, group, saved) for name, group in groups.items()})
