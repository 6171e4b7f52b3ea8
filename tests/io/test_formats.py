import gzip
import json
import struct
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import as_traces, read
from smtrace.io.formats.axon import import_pyabf
from smtrace.io.traces import split_traces

CUBE = np.random.default_rng(4).integers(-50, 900, (3, 30, 2)).astype(float)  # molecule, frame, dye
DONOR, ACCEPTOR = CUBE[..., 0], CUBE[..., 1]
TIME = np.arange(30) * 0.1


def assert_cube(traces, dt=1.0, channels=("donor", "acceptor")):
    assert_array_equal(split_traces(traces), CUBE)
    assert (traces.dt, tuple(traces.channel)) == (pytest.approx(dt), channels)


def test_ha_traces(tmp_path):
    path = tmp_path / "movie.traces"
    content = struct.pack("<ih", 30, 6) + CUBE.transpose(1, 0, 2).astype("<i2").tobytes()
    path.write_bytes(content)
    assert_cube(read(path))
    for damaged, cause in [(content[:-2], "truncated"), (b"\0\0\0\0TRCS" + content, "SPARTAN")]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=cause):
            read(path)


def test_headerless_binary(tmp_path):
    DONOR[0].astype(">f4").tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match="--dtype"):
        read(tmp_path / "a.bin")
    assert_array_equal(read(tmp_path / "a.bin", dtype=">f4").signal[:, 0], DONOR[0])


def test_smd_as_json_gzip_and_mat(tmp_path):
    entries = [
        {"id": f"m{n}", "index": [[i + 1] for i in range(30)], "values": np.c_[values, TIME**2].tolist()}
        for n, values in enumerate(CUBE)
    ]
    document = {"columns": ["donor", "acceptor", "fret"], "data": entries}
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(document).encode()))
    scipy.io.savemat(tmp_path / "a.mat", {**document, "columns": np.array(document["columns"], dtype=object)})
    for name in ("a.json.gz", "a.mat"):
        traces = read(tmp_path / name)
        assert_cube(traces)
        assert list(traces.trace_name) == ["m0", "m1", "m2"]


def test_smd_as_hdf5_keeps_the_crop(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["set/data/raw"] = CUBE
        file["set"].attrs["format"] = "SMD"
    assert_cube(read(tmp_path / "a.h5"))
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["set/tMAVEN/pre_list"], file["set/tMAVEN/post_list"] = [0, 5, 0], [30, 20, 30]
    traces = read(tmp_path / "a.h5", dt=0.1)
    assert_array_equal(split_traces(traces)[1], CUBE[1, 5:20])
    assert traces.time[30] == pytest.approx(0.5) and "cropped" in traces.notes


def test_openfret_in_a_zip(tmp_path):
    def build_channel(name, data):
        return {"channel_type": name, "data": data.tolist(), "exposure_time": 0.1, "emission_wavelength": []}

    traces = [
        {"channels": [build_channel("acceptor", one[:, 1]), build_channel("donor", one[:, 0])]}
        for one in CUBE
    ]
    with zipfile.ZipFile(tmp_path / "a.json.zip", "w") as archive:
        archive.writestr("a.json", json.dumps({"date": "YYYY-MM-DD", "traces": traces}))
        archive.writestr("__MACOSX/._a.json", "\0")
    assert_cube(read(tmp_path / "a.json.zip"), 0.1)


def test_numpy_files(tmp_path):
    np.save(tmp_path / "cube.npy", CUBE)
    np.savez(tmp_path / "list.npz", *CUBE)
    np.savez(tmp_path / "dyes.npz", donor=DONOR, acceptor=ACCEPTOR, fret=DONOR, time_ms=TIME * 1e3, gain=3)
    assert_cube(read(tmp_path / "cube.npy"), channels=("0", "1"))
    assert_cube(read(tmp_path / "list.npz", channels=["donor", "acceptor"]))
    assert_cube(read(tmp_path / "dyes.npz"), 0.1)
    table = np.c_[TIME, CUBE[0]]
    for stored in (table, table.T, np.rec.fromarrays(table.T, names="t,donor,acceptor")):
        np.save(tmp_path / "a.npy", stored)
        traces = read(tmp_path / "a.npy")
        assert_array_equal(traces.signal, CUBE[0])
        assert traces.dt == 0.1
    np.save(tmp_path / "a.npy", DONOR)
    with pytest.raises(ValueError, match="--layout rows"):
        read(tmp_path / "a.npy")
    assert_array_equal(read(tmp_path / "a.npy", layout="rows").signal[:, 0], DONOR.ravel())


def test_matlab_files(tmp_path):
    scipy.io.savemat(tmp_path / "a.mltraces", {"traces": {"donor": DONOR, "acceptor": ACCEPTOR, "n": 3}})
    assert_cube(read(tmp_path / "a.mltraces"))
    cells = np.empty(3, dtype=object)
    cells[:] = list(CUBE)
    scipy.io.savemat(tmp_path / "a.mat", {"data": cells, "other": np.eye(4)}, do_compression=True)
    with pytest.raises(ValueError, match=r"'other' \(4, 4\).*--variables"):
        read(tmp_path / "a.mat")
    assert_cube(read(tmp_path / "a.mat", variables="data"), channels=("0", "1"))
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["data"] = np.c_[TIME, CUBE[0]].T
        file["data"].attrs["MATLAB_class"] = np.bytes_("double")
    assert_array_equal(read(tmp_path / "new.mat").signal, CUBE[0])


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf(tmp_path, engine):
    data = xr.Dataset(
        {"intensity": (("molecule", "time", "channel"), CUBE, {"units": "counts"})},
        {"channel": ["donor", "acceptor"], "time": ("time", TIME * 1e3, {"units": "milliseconds"})},
    )
    packed = {"intensity": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -999}}
    data.to_netcdf(tmp_path / "a.nc", engine=engine, encoding=packed)
    traces = read(tmp_path / "a.nc")
    assert_cube(traces, 0.1)
    assert traces.signal_unit == "counts"


@pytest.mark.parametrize("dt", [None, 2.0])
def test_saved_traces_round_trip(tmp_path, dt):
    traces = as_traces({"a": CUBE[0], "b": CUBE[1, :9]}, dt=dt)
    traces.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    assert read(tmp_path / "a.nc").drop_vars("source_file").identical(traces)


def test_abf_sweeps_do_not_change_global_settings(tmp_path):
    sweeps = np.tile(DONOR, 100) / 100
    before = np.get_printoptions(), list(sys.path)
    import_pyabf().abfWriter.writeABF1(sweeps, str(tmp_path / "a.abf"), 20_000, units="pA")
    traces = read(tmp_path / "a.abf")
    assert_allclose(traces.signal[:, 0], sweeps.ravel(), atol=1e-3)
    assert (traces.dt, traces.signal_unit) == (pytest.approx(5e-5), "pA")
    assert list(traces.trace_name) == ["sweep 1", "sweep 2", "sweep 3"]
    assert (np.get_printoptions(), sys.path) == before


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Buffer", "PBS"])
    book.active.append(["Temperature", 22])
    for number, values in enumerate(CUBE):
        sheet = book.create_sheet(f"mol {number}")
        for row in [["Run 4"], [], [None, "Time (s)", "Donor", "Acceptor", "E"]]:
            sheet.append(row)
        for time, (donor, acceptor) in zip(TIME, values, strict=True):
            sheet.append([None, time, donor, str(acceptor), "=1+1"])
    book.save(tmp_path / "a.xlsx")
    traces = read(tmp_path / "a.xlsx")
    assert_cube(traces, 0.1)
    assert list(traces.trace_name) == ["mol 0", "mol 1", "mol 2"] and "'Sheet'" in traces.notes
    assert_array_equal(read(tmp_path / "a.xlsx", variables="mol 1", columns=3).signal[:, 0], DONOR[1])
