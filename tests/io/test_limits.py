"""Files that declare or unpack to more than the limits, or would run code."""

import gzip
import struct
import zipfile
import zlib

import h5py
import numpy as np
import openpyxl
import pytest
from numpy.lib import format as npy

from smtrace import read
from smtrace.io import limits


def write_oversized_ha(path):
    path.write_bytes(struct.pack("<ih", 2_000_000_000, 2))


def write_oversized_npy(path):
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (4_000_000_000,)})


def write_oversized_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("force", (4_000_000_000,), "f8", chunks=(1000,))


def write_oversized_abf(path):
    path.write_bytes((b"ABF " + bytes(6) + struct.pack("<i", 2_000_000_000)).ljust(2048, b"\0"))


def write_oversized_mat(path):
    path.write_bytes(struct.pack("<5i", 0, 2_000_000_000, 1, 0, 2) + b"x\0" + bytes(200))


def write_oversized_xlsx(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(path)


def write_oversized_text(path):
    with path.open("wb") as file:
        file.write(b"1.5\n" * 1000)
        file.truncate(4_000_000_000)  # a sparse file, which uses no disk space


@pytest.mark.parametrize(
    ("name", "write_oversized"),
    [
        ("a.traces", write_oversized_ha),
        ("a.npy", write_oversized_npy),
        ("a.h5", write_oversized_hdf5),
        ("a.nc", write_oversized_hdf5),
        ("a.abf", write_oversized_abf),
        ("a.mat", write_oversized_mat),
        ("a.xlsx", write_oversized_xlsx),
        ("a.txt", write_oversized_text),
        ("a.json", write_oversized_text),
    ],
)
def test_oversized_header_is_rejected_with_its_memory_estimate(tmp_path, name, write_oversized):
    write_oversized(tmp_path / name)
    with pytest.raises(ValueError, match=r"\d GB of memory"):
        read(tmp_path / name)
    (tmp_path / name).unlink()


def test_the_limit_holds_across_files(write_file, fret, tmp_path, monkeypatch):
    for name in "abc":
        write_file(fret, f"{name}.dat")
    monkeypatch.setattr(limits, "MAX_VALUES", 150)
    with pytest.raises(ValueError, match=r"up to .*b\.dat"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["a.txt.gz", "a.zip", "a.npz", "a.xlsx", "a.mat"])
def test_compression_ratio_limit(tmp_path, name, monkeypatch):
    monkeypatch.setattr(limits, "MIN_UNPACKED_LIMIT", 100_000)
    content, path = bytes(2_000_000), tmp_path / name
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(content))
    elif name.endswith(".mat"):
        packed = zlib.compress(struct.pack("<II", 14, len(content)) + content)
        path.write_bytes(b"MATLAB".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(packed)) + packed)
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.txt", content)
    with pytest.raises(ValueError, match="unpacks from"):
        read(path)


class PickleProbe:
    """Creates a file when unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_pickles_are_never_loaded(tmp_path):
    probes = np.array([PickleProbe(tmp_path / "ran")] * 2)
    np.save(tmp_path / "a.npy", probes)
    np.savez(tmp_path / "a.npz", probes)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="pickled"):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_hdf5_external_storage_is_rejected(tmp_path):
    np.arange(10.0).tofile(tmp_path / "other")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("force", (10,), "f8", external=[(str(tmp_path / "other"), 0, 80)])
    with pytest.raises(ValueError, match="another file"):
        read(tmp_path / "a.h5")


@pytest.mark.parametrize(
    "suffix", ["xlsx", "traces", "json", "h5", "nc", "mat", "npy", "npz", "abf", "gz", "zip"]
)
def test_mismatched_extension_raises_value_error(write_file, suffix):
    with pytest.raises(ValueError, match=rf"a\.{suffix}: "):
        read(write_file("not what it seems\n" * 50, f"a.{suffix}"))
