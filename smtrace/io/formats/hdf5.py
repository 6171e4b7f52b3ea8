"""HDF5 and NetCDF files: dispatches on the program's signature, or else reads the named arrays."""

from pathlib import Path

import h5py
import xarray as xr

from smtrace.io.arrays import build_array_tables
from smtrace.io.errors import wrap_library_errors
from smtrace.io.formats.bluelake import build_bluelake_tables
from smtrace.io.formats.hdf5_datasets import list_datasets, open_hdf5, wrap_dataset
from smtrace.io.formats.matlab import read_mat
from smtrace.io.formats.tmaven import build_tmaven_tables, find_smd_groups
from smtrace.io.in_memory import build_dataset_tables
from smtrace.io.limits import check_values
from smtrace.io.options import ReadOptions
from smtrace.io.table import Table, join_names


def read_hdf5(path: Path, options: ReadOptions) -> list[Table]:
    """Read a file of Bluelake, tMAVEN, MATLAB or xarray, or any other tree of arrays."""
    with open_hdf5(path) as file:
        datasets = list_datasets(file)
        if "Bluelake version" in file.attrs:
            return build_bluelake_tables(datasets, options)
        if groups := find_smd_groups(file, datasets, options):
            return build_tmaven_tables(datasets, groups)
        if any("MATLAB_class" in dataset.attrs for dataset in datasets.values()):
            return read_mat(path, options)
        if "_NCProperties" in file.attrs and not any("/" in name for name in datasets):
            return read_netcdf(path, options)
        if "photon_data/timestamps" in datasets and not options.variables:
            raise ValueError(
                "smtrace does not read Photon-HDF5 files; bin the photons into a table of counts"
            )
        arrays = {
            join_names(name, field or ""): wrap_dataset(dataset, field)
            for name, dataset in datasets.items()
            for field in dataset.dtype.names or (None,)
            if (dataset.dtype[field] if field else dataset.dtype).kind in "biuf"
        }
        return build_array_tables(arrays, options)


def read_netcdf(path: Path, options: ReadOptions) -> list[Table]:
    """Read the root group of a NetCDF-4 or classic file, with fill values and scale factors applied."""
    engine_options = {"engine": "scipy"}
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:  # xarray loads the coordinates as it opens a file
            sizes = [dataset.size for dataset in list_datasets(file).values() if dataset.ndim == 1]
        check_values(max(sizes, default=0), "its longest axis")
        engine_options = {"engine": "h5netcdf", "phony_dims": "sort"}
    with wrap_library_errors("NetCDF"):
        data = xr.open_dataset(path, decode_times=False, decode_timedelta=False, **engine_options)  # type: ignore[arg-type]
    with data:
        return build_dataset_tables(data, options)
