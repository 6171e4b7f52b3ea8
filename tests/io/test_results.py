"""Saving and loading results, and HDF5 files that refer to other files."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray as xr

from smtrace import load, read, save
from smtrace.io.results import build_provenance, to_inference_data


def build_result(value):
    posterior = xr.Dataset({"rate": (("chain", "draw"), np.full((2, 5), value))}, attrs=build_provenance())
    return to_inference_data({"posterior": posterior})


def add_external_link(group, target):
    group["force"] = h5py.ExternalLink(target, "/secret")


def add_soft_link(group, target):
    group["force"] = h5py.SoftLink("/posterior/rate")


def add_external_storage(group, target):
    group.create_dataset("force", (10,), "f8", external=[(target, 0, 80)])


def add_virtual_dataset(group, target):
    layout = h5py.VirtualLayout((10,), "f8")
    layout[:] = h5py.VirtualSource(target, "secret", (10,))
    group.create_virtual_dataset("force", layout)


@pytest.mark.parametrize("group_name", ["/", "posterior"])
@pytest.mark.parametrize(
    "add_reference", [add_external_link, add_soft_link, add_external_storage, add_virtual_dataset]
)
def test_references_to_other_files_are_refused(tmp_path, add_reference, group_name):
    with h5py.File(tmp_path / "target.h5", "w") as file:
        file["secret"] = np.arange(10.0) ** 2
    path = tmp_path / "a.nc"
    save(build_result(1.0), path)
    with h5py.File(path, "a") as file:
        add_reference(file[group_name], str(tmp_path / "target.h5"))
    with pytest.raises(ValueError, match=r"force.*another file"):
        load(path)
    for file_format in (None, "hdf5", "netcdf", "mat"):
        with pytest.raises(ValueError, match=r"force.*another file"):
            read(path, format=file_format)


def test_load_returns_the_new_result_while_the_old_file_is_open(tmp_path):
    path = tmp_path / "z.nc"
    save(build_result(1.0), path)
    with xr.open_datatree(path, engine="h5netcdf") as earlier:  # what arviz.from_netcdf does
        save(build_result(2.0), path, overwrite=True)
        assert (load(path)["posterior"]["rate"] == 2).all()
        assert (earlier["posterior"]["rate"] == 1).all()


FAILED_WRITE = """
import resource, sys, numpy, xarray, smtrace
idata = xarray.DataTree.from_dict({"posterior": xarray.Dataset({"rate": ("draw", numpy.ones(100_000))})})
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    smtrace.save(idata, sys.argv[1], overwrite=True)
except OSError:
    print(int(idata["posterior"]["rate"].sum()))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_failed_write_raises_oserror_and_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "posterior.nc"
    save(build_result(1.0), path)
    process = subprocess.run([sys.executable, "-c", FAILED_WRITE, path], capture_output=True, text=True)
    assert (process.returncode, process.stdout.strip()) == (0, "100000")
    assert list(tmp_path.iterdir()) == [path]
    assert (load(path)["posterior"]["rate"] == 1).all()
