import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import as_traces, read, select_traces
from smtrace.io.traces import split_traces

RNG = np.random.default_rng(1)
PAIR, SHORT = RNG.normal(size=(50, 2)), RNG.normal(size=(20, 2))
ONE = PAIR[:, 0]


def test_traces_are_concatenated():
    traces = as_traces({"a": PAIR, "b": SHORT[:1], "c": SHORT}, dt=0.1)
    assert_array_equal(traces.signal, np.concatenate([PAIR, SHORT[:1], SHORT]))
    assert_array_equal(traces.trace, np.repeat([0, 1, 2], [50, 1, 20]))
    assert_allclose(traces.time[49:53], [4.9, 0, 0, 0.1])
    assert (traces.signal.dtype, traces.trace.dtype) == (np.float64, np.int32)
    assert list(traces.trace_name) == ["a", "b", "c"] and list(traces.channel) == ["0", "1"]
    assert (traces.dt, traces.time_unit) == (0.1, "s")
    assert [len(signal) for signal in split_traces(traces)] == [50, 1, 20]
    assert as_traces(traces).identical(traces)


@pytest.mark.parametrize(
    "data",
    [
        [1, np.nan, 3],
        [1, None, 3],
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        np.float32([1, np.nan, 3]),
        pd.Series([1, None, 3], dtype="Int64", name="fret"),
        pd.Series([1, None, 3], dtype=object),
        xr.DataArray([1, np.nan, 3]),
    ],
)
def test_one_trace_with_a_missing_frame(data):
    traces = as_traces(data)
    assert_array_equal(traces.signal, [[1], [np.nan], [3]])
    assert (traces.dt, traces.time_unit, traces.notes) == (1.0, "frame", "")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "'0': is empty"),
        ({}, "no traces"),
        (pd.DataFrame(), "is empty"),
        ([ONE, np.array([])], "'1': is empty"),
        ({"x": [1, np.inf]}, "'x': frame 1 is infinite"),
        (["a", "b"], "not numeric"),
        ("trace.txt", "smtrace.read"),
        (ONE * 1j, "complex"),
        (pd.Series(ONE * 1j), "complex"),
        (3.0, "shape"),
        (np.zeros((3, 40, 2)), r"list\(data\)"),
        (PAIR.T, "transposed"),
        (PAIR.tolist(), "traces or frames"),
        (np.zeros((100, 17)), "limit is 16"),
        ([PAIR, ONE], "'1' has 1 channels"),
        ([ONE, np.full(5, np.nan)], "'1': every value is NaN"),
        ([PAIR * [1, np.nan]] * 2, "channel '1' is all NaN in every trace"),
        (np.column_stack([np.arange(50) * 0.1, PAIR]), "like time"),
        (np.broadcast_to(0.0, (3_000_000_000,)), "24.0 GB"),
        ([ONE] * 100_001, "limit is 100,000"),
        (pd.DataFrame({"time": np.arange(50) * 10, "x": ONE}), "seconds or milliseconds"),
        (pd.DataFrame({"time": [0, 0.1, 0.2, 1e9], "x": ONE[:4]}), "GB|uneven"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        as_traces(data)


@pytest.mark.parametrize("dt", [0, -1, np.nan, np.inf, "0.1", True])
def test_bad_dt(dt):
    with pytest.raises(ValueError, match="dt must be a positive number"):
        as_traces(ONE, dt=dt)


SECONDS = np.arange(50) * 0.02
DYES = {"Acceptor": PAIR[:, 1], "Donor": PAIR[:, 0]}


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({**DYES, "time_ms": SECONDS * 1000, "FRET": ONE, "state": 1}),
        pd.DataFrame(DYES, index=SECONDS),
        pd.DataFrame(DYES, index=pd.to_timedelta(SECONDS, unit="s")),
        pd.DataFrame(DYES, index=pd.date_range("2024-01-01", periods=50, freq="20ms", tz="UTC")),
        xr.DataArray(PAIR.T, {"channel": ["donor", "acceptor"], "time": SECONDS}),
        xr.Dataset({k: ("t", v) for k, v in DYES.items()}, {"t": ("t", SECONDS * 1e3, {"units": "ms"})}),
    ],
)
def test_labelled_time_is_time(data):
    traces = as_traces(data)
    assert_array_equal(traces.signal, PAIR)
    assert list(traces.channel) == ["donor", "acceptor"]
    assert (traces.dt, traces.time_unit) == (pytest.approx(0.02), "s")


def test_labelled_sets_of_traces():
    cube = xr.DataArray(np.stack([PAIR, -PAIR]), {"molecule": ["m", "n"]}, ("molecule", "frame", "channel"))
    long = pd.DataFrame({"molecule": np.repeat(["m", "n"], 50), "x": [*ONE, *-ONE]})
    for data in (cube.transpose(), cube.isel(channel=0), long):
        traces = as_traces(data)
        assert list(traces.trace_name) == ["m", "n"]
        assert_array_equal(traces.signal[:, 0], [*ONE, *-ONE])


def test_dropped_rows_of_a_table_are_missing_frames():
    traces = as_traces(pd.Series(ONE).drop([3, 4]), dt=0.5)
    assert_array_equal(np.flatnonzero(np.isnan(traces.signal)), [3, 4])


def test_selections_made_with_xarray():
    traces = as_traces({"a": PAIR, "b": SHORT}, dt=2.0)
    second = as_traces(traces.isel(frame=traces.trace == 1))
    assert list(second.trace_name) == ["b"] and set(second.trace.values) == {0}
    gapped = as_traces(traces.isel(frame=[2, 3, 6, 9]))
    assert_array_equal(gapped.time, np.arange(4, 20, 2))
    assert_array_equal(np.flatnonzero(np.isfinite(gapped.signal[:, 0])), [0, 1, 4, 7])
    assert as_traces(traces.isel(frame=slice(None, None, 5))).dt == 10
    assert list(as_traces(traces.sel(channel="1")).channel) == ["1"]
    assert as_traces(traces.isel(frame=[3])).dt == 2
    assert_allclose(as_traces(traces, dt=0.5).time[:3], [0, 0.5, 1])


def test_xarray_selection_by_trace_name_is_rejected():
    with pytest.raises(ValueError, match="select_traces"):
        as_traces(as_traces({"a": PAIR, "b": SHORT}).sel(trace_name="b"))


@pytest.mark.parametrize("code", [100, 256, -1, 0.5, np.nan])
def test_a_mask_holds_only_known_codes(code):
    with pytest.raises(ValueError, match="mask must hold"):
        as_traces(as_traces(ONE).assign(mask=("frame", np.full(len(ONE), code))))


def test_an_edited_mask_survives_saving_and_reading(tmp_path):
    traces = as_traces({"a": PAIR, "b": SHORT}, dt=0.1)
    traces["mask"] = (traces.time > 1).astype("int8")
    traces.to_netcdf(tmp_path / "edited.nc", engine="h5netcdf")
    assert_array_equal(read(tmp_path / "edited.nc").mask, traces.mask)


def test_select_and_crop():
    traces = as_traces({"a": PAIR, "b": SHORT, "c": PAIR}, dt=0.1)
    selected = select_traces(traces, keep=[1, "a"], crop={"a": (10, 15)})
    assert list(selected.trace_name) == ["b", "a"]
    assert_array_equal(selected.signal, np.concatenate([SHORT, PAIR[10:15]]))
    assert selected.time[20] == pytest.approx(1.0)
    for options, cause in [
        ({"keep": ["z"]}, "no trace 'z'"),
        ({"keep": [3]}, "no trace 3"),
        ({"keep": []}, "no traces"),
        ({"crop": {"b": (30, 40)}}, "leaves none"),
    ]:
        with pytest.raises(ValueError, match=cause):
            select_traces(traces, **options)


def test_an_unnamed_time_column_takes_precedence_over_row_numbers():
    traces = as_traces(pd.DataFrame(np.column_stack([SECONDS, PAIR])))
    assert_array_equal(traces.signal, PAIR)
    assert traces.dt == 0.02
