"""What each program's format states beside the samples: crops, exclusions, lasers, rates and units."""

import struct

import h5py
import nptdms
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import as_traces, read
from smtrace.io.formats.axon import import_pyabf
from smtrace.io.traces import split_traces
from tests.io import layouts
from tests.io.layouts import DT, DYES

RNG = np.random.default_rng(5)
CUBE = layouts.simulate_cube(RNG)
DIRECT = CUBE.sum(-1)
CURRENT = RNG.normal(-2, 0.5, (3, 2000))


def read_written(write_cube, directory, cube=CUBE, **keywords):
    path, options = write_cube(directory, cube, **keywords)
    return read(path, **options)


@pytest.mark.parametrize(("version", "name"), [(3, "a.traces"), (4, "a.rawtraces"), (5, "renamed.dat")])
def test_spartan_versions_are_recognized_by_signature(tmp_path, version, name):
    traces = read_written(layouts.write_spartan, tmp_path, version=version, name=name)
    assert_array_equal(split_traces(traces), CUBE)
    assert traces.dt == DT


def test_spartan_frame_numbers_and_extra_channels(tmp_path):
    extra = {"acceptorDirect": DIRECT, "stoichiometry": DIRECT / 1e4, "acceptor2": DIRECT + 1}
    traces = read_written(layouts.write_spartan, tmp_path, extra_channels=extra, first_time=1)
    assert (traces.time_unit, list(traces.channel)) == ("frame", [*DYES, "acceptor2"])
    assert_array_equal(traces.direct_excitation, DIRECT.ravel())


def test_spartan_dark_frames_are_not_data(tmp_path):
    fret = np.full(DIRECT.shape, 0.5)
    fret[0, [3, 4]] = fret[0, 30:] = fret[1] = 0
    traces = read_written(layouts.write_spartan, tmp_path, extra_channels={"fret": fret})
    assert list(traces.trace_name) == ["1", "3"] and np.bincount(traces.trace).tolist() == [30, 40]
    assert_array_equal(np.flatnonzero(np.isnan(traces.signal[:, 0])), [3, 4])
    assert "omitted 1 of 3" in traces.notes


def test_early_spartan_has_names_and_timestamps(tmp_path):
    samples = CUBE.swapaxes(0, 1).astype("<i2").tobytes()
    timestamps = (np.arange(40, dtype="<i4") * 25).tobytes()
    for tail, dt in [(b"", 1), (timestamps, 0.025)]:
        (tmp_path / "a.traces").write_bytes(struct.pack("<ih", 40, 6) + b"m_1-m_2-m_3-" + samples + tail)
        traces = read(tmp_path / "a.traces")
        assert_array_equal(split_traces(traces), CUBE.astype(int))
        assert (list(traces.trace_name), traces.dt) == (["m_1", "m_2", "m_3"], dt)


def test_spartan_text_exports_keep_dark_frames_missing(tmp_path, write_file):
    rows = np.delete(np.c_[1 + np.arange(40), CUBE[0]], [5, 6], axis=0)
    cube = CUBE.copy()
    cube[0, [5, 6]] = 0
    fret = np.where(cube[0, :, 0], CUBE[0, :, 1] / DIRECT[0], 0)
    for traces in (
        read(write_file([rows.ravel()], separator=" ")),
        read_written(layouts.write_spartan_vbfret, tmp_path, cube),
        read(write_file(fret[:, None], "a.qub.txt")),
    ):
        assert_array_equal(np.flatnonzero(np.isnan(traces.signal[:, 0])), [5, 6])


def test_ebfret_session_applies_crops_and_exclusions(tmp_path):
    traces = read_written(layouts.write_ebfret_session, tmp_path, crops={2: (11, 30)}, excluded=[1])
    assert list(traces.trace_name) == ["m0", "m2"] and "m1" in traces.notes
    assert_array_equal(split_traces(traces)[1], CUBE[2, 10:30])


def test_mash_project_applies_crops_exclusions_and_lasers(tmp_path):
    is_kept = np.ones((40, 3))
    is_kept[25:, 0] = 0
    fields = {"bool_intensities": is_kept, "coord_incl": [1, 0, 1]}
    traces = read_written(layouts.write_mash, tmp_path, direct=DIRECT, **fields)
    assert_array_equal(traces.signal, np.r_[CUBE[0, :25], CUBE[2]])
    assert_array_equal(traces.direct_excitation, np.r_[DIRECT[0, :25], DIRECT[2]])
    assert traces.dt == DT


@pytest.mark.parametrize("space", [" ", ""])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_mash_text_headers(write_file, fret, space, order):
    names = [
        f"{name} at {laser}nm".replace(" ", space) for laser in (486, 777) for name in ("time", "I_1", "I_2")
    ]
    rows = np.c_[fret, fret + np.array([0.025, 1, 2])]
    traces = read(write_file([names[order], *rows[:, order]], top="coordinates:\t11.1,86.4\t75.1,86.4\n"))
    assert_allclose(traces.signal, fret[:, 1:])
    assert_allclose(traces.direct_excitation, fret[:, 2] + 2)
    assert (traces.dt, traces.time[0], traces.notes) == (0.05, 0, "")


def test_tmaven_padding_is_not_data_but_zero_counts_are(tmp_path):
    counts = RNG.poisson(0.5, (2, 200, 2)).astype(float)
    counts[:, -3:] = [[1, 1], [0, 0], [0, 0]]
    assert_array_equal(split_traces(read_written(layouts.write_tmaven, tmp_path, counts, padding=0)), counts)
    traces = read_written(layouts.write_tmaven, tmp_path, pre_list=[0, 5, 0], post_list=[47, 20, 47])
    assert np.bincount(traces.trace).tolist() == [40, 15, 40]


def test_openfret_direct_excitation_is_not_a_channel(tmp_path):
    assert_array_equal(read_written(layouts.write_openfret, tmp_path).direct_excitation, DIRECT.ravel())


def test_papylio_illumination():
    alternating = as_traces(layouts.build_papylio(CUBE, np.arange(40) % 2))
    assert_array_equal(split_traces(alternating), CUBE[:, ::2])
    assert_array_equal(alternating.direct_excitation, CUBE[:, 1::2, 1].ravel())
    assert (alternating.dt, alternating.signal_unit) == (2 * DT, "a.u.")
    red_first = as_traces(layouts.build_papylio(CUBE, (np.arange(40) < 5).astype(int)))
    assert np.isnan(red_first.signal[:5]).all() and red_first.dt == DT
    assert_array_equal(red_first.signal[5:40], CUBE[0, 5:])
    assert_array_equal(red_first.direct_excitation[:5], CUBE[0, :5, 1])


@pytest.mark.parametrize("count", [2, 3])
def test_equally_long_cells_are_traces(tmp_path, count):
    scipy.io.savemat(tmp_path / "a.mat", {"data": layouts.build_cells(CURRENT[:count])})
    assert_array_equal(split_traces(read(tmp_path / "a.mat")), CURRENT[:count, :, None])


def test_advice_for_several_cell_arrays_reads_every_cell(tmp_path):
    scipy.io.savemat(
        tmp_path / "a.mat", {"data": layouts.build_cells(CUBE), "spare": layouts.build_cells(DIRECT)}
    )
    with pytest.raises(ValueError, match="variables='data' "):
        read(tmp_path / "a.mat")
    assert_array_equal(split_traces(read(tmp_path / "a.mat", variables="data")), CUBE)


def test_piezo_arrays_are_not_traces(tmp_path):
    variables = {
        f"{name}{index}": CURRENT[index] * sign
        for name, sign in [("trace", 1), ("piezo", -1)]
        for index in range(3)
    }
    scipy.io.savemat(tmp_path / "a.mat", {"time": np.arange(2000) * 25e-6, **variables})
    traces = read(tmp_path / "a.mat")
    assert_array_equal(traces.signal[:, 0], CURRENT.ravel())
    assert traces.dt == 25e-6


def test_mat73_reference_cycle_is_an_error(tmp_path):
    layouts.write_mat73(tmp_path / "a.mat", {"data": [CUBE[0]]})
    with h5py.File(tmp_path / "a.mat", "a") as file:
        file["data"][0, 0] = file["data"].ref
    with pytest.raises(ValueError, match=r"MAT 7\.3"):
        read(tmp_path / "a.mat")


@pytest.mark.parametrize("shape", [(60, 50), (200, 30), (50, 50)])
def test_more_molecules_than_frames_is_never_transposed(tmp_path, shape):
    cube = layouts.simulate_cube(RNG, *shape)
    np.savez(tmp_path / "rows.npz", donor=cube[..., 0], acceptor=cube[..., 1])
    np.savez(tmp_path / "columns.npz", donor=cube[..., 0].T, acceptor=cube[..., 1].T)
    for name, layout in [("rows.npz", "rows"), ("columns.npz", "traces")]:
        try:
            traces = read(tmp_path / name)
        except ValueError as error:
            assert f"(--layout {layout}) for {shape[0]}" in str(error)
            traces = read(tmp_path / name, layout=layout)
        assert_array_equal(split_traces(traces), cube)
        assert list(traces.channel) == DYES


@pytest.fixture
def bluelake(tmp_path):
    timestamps = 1_700_000_000 * 10**9 + np.rint(np.arange(50) * 1e9 / 15).astype(np.int64)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["Bluelake version"] = "2.5"
        for name, values in zip(["Force 1x", "Force 1y"], CURRENT, strict=False):
            file[f"Force HF/{name}"] = values
            file[f"Force HF/{name}"].attrs.update({"Kind": "Continuous", "Sample rate (Hz)": 78125.0})
        file["Distance/Distance 1"] = np.rec.fromarrays(
            [timestamps, CURRENT[2, :50]], names="Timestamp,Value"
        )
        file["Calibration/1/Force 1x/Fit"] = CURRENT[2]
        file["Photon Time Tags/Red"] = timestamps
    return tmp_path / "a.h5"


def test_bluelake_channels(bluelake):
    for options, expected, dt, unit in [
        ({}, CURRENT[0], 12.8e-6, "pN"),
        ({"columns": "Force 1y"}, CURRENT[1], 12.8e-6, "pN"),
        ({"variables": "Force HF/Force 1y"}, CURRENT[1], 12.8e-6, "pN"),
        ({"variables": "Distance"}, CURRENT[2, :50], 1 / 15, "µm"),
        ({"columns": "Distance 1"}, CURRENT[2, :50], 1 / 15, "µm"),
    ]:
        traces = read(bluelake, **options)
        assert_array_equal(traces.signal, expected[:, None])
        assert (traces.dt, traces.signal_unit) == (pytest.approx(dt), unit)
    with pytest.raises(ValueError, match=r"sampling rate.*--variables"):
        read(bluelake, variables=["Force 1x", "Distance 1"])


def test_tdms_channels_of_different_rates_need_a_selection(tmp_path):
    with nptdms.TdmsWriter(tmp_path / "a.tdms") as writer:
        fast = nptdms.ChannelObject("g", "current", CURRENT[0], {"wf_increment": 1e-5, "unit_string": "pA"})
        writer.write_segment(
            [fast, nptdms.ChannelObject("g", "bath", CURRENT[1, :20], {"wf_increment": 0.1})]
        )
    with pytest.raises(ValueError, match="variables='current'"):
        read(tmp_path / "a.tdms")
    traces = read(tmp_path / "a.tdms", variables="current")
    assert_array_equal(traces.signal[:, 0], CURRENT[0])
    assert (traces.dt, traces.signal_unit) == (1e-5, "pA")
    (tmp_path / "a.tdms").write_bytes((tmp_path / "a.tdms").read_bytes()[:-1000])
    with pytest.raises(ValueError, match="truncated"):
        read(tmp_path / "a.tdms", variables="current")


def test_qdf_segments_are_scaled(tmp_path):
    samples = np.rint(CURRENT * 100)
    layouts.write_qdf(tmp_path / "a.qdf", samples)
    traces = read(tmp_path / "a.qdf")
    assert_array_equal(split_traces(traces), samples[..., None] / 100)
    assert traces.dt == DT


def test_abf_rate_is_exact_and_float_samples_are_read(tmp_path):
    import_pyabf().abfWriter.writeABF1(CURRENT, str(tmp_path / "a.abf"), 1 / 0.00248, units="pA")
    assert read(tmp_path / "a.abf").dt == 0.00248
    header = bytearray((tmp_path / "a.abf").read_bytes()[:2048].ljust(6144, b"\0"))
    struct.pack_into("<i", header, 40, 12)  # the block at which the samples start
    struct.pack_into("<h", header, 100, 1)  # float samples
    (tmp_path / "a.abf").write_bytes(header + CURRENT.astype("<f4").tobytes())
    traces = read(tmp_path / "a.abf")
    assert_array_equal(split_traces(traces), CURRENT.astype("f4")[..., None])
    assert (traces.dt, traces.signal_unit) == (0.00248, "pA")


def test_atf_reads_the_current_only_under_voltage_clamp(tmp_path):
    names = {"units": ("pA", "mV"), "signals": ("IN 0", "IN 1")}
    clamped = np.dstack([CURRENT[:, :50], -60 + 0.1 * CURRENT[:, 50:100]]).round(3)
    assert_array_equal(
        split_traces(read_written(layouts.write_atf, tmp_path, clamped, **names)), clamped[..., :1]
    )
    path, _ = layouts.write_atf(tmp_path, CUBE, **names)
    with pytest.raises(ValueError, match=r"columns='IN 0'.* for pA; columns='IN 1'.* for mV"):
        read(path)
    for options in ({"columns": "IN 1"}, {"columns": [3, 5, 7], "layout": "traces"}):
        assert_array_equal(split_traces(read(path, **options)), CUBE[..., 1:])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"DAT2\0\0\0\0v2x90".ljust(300, b"\0"), "HEKA"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "PNG picture"),
        (b"II*\0" + bytes(100), "TIFF"),
        (b"\x80\x04\x95" + bytes(20), "pickle"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), r"\.xls"),
        (CURRENT.round().tobytes(), r"binary file.*--dtype"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_binary_files_are_named(tmp_path, content, cause):
    (tmp_path / "a.dat").write_bytes(content)
    with pytest.raises(ValueError, match=cause) as error:
        read(tmp_path / "a.dat")
    assert "UTF" not in str(error.value)
