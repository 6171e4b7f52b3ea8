"""Per-trace coordinates, direct excitation and notes survive every operation on traces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import as_traces, read, select_traces
from smtrace.io.traces import concatenate_traces, get_frame_times

SIGNAL = np.random.default_rng(0).normal(size=(30, 2))


@pytest.fixture
def combined():
    fast = as_traces({"a": SIGNAL, "b": SIGNAL[:10]}, dt=0.1)
    fast["direct_excitation"] = ("frame", np.arange(40.0))
    slow = as_traces({"c": SIGNAL[:20]}, dt=0.25)
    return concatenate_traces([fast, slow]).assign_coords(
        condition=("trace_name", ["low", "low", "high"]),
        concentration=("trace_name", [5.0, 5.0, 50.0]),
        source_file=("trace_name", ["a.dat", "b.dat", "c.dat"]),
    )


def test_each_trace_keeps_its_frame_time(combined):
    assert_array_equal(get_frame_times(combined), [0.1, 0.1, 0.25])
    assert combined.dt == 0.1
    assert_allclose(combined.time[40:], np.arange(20) * 0.25)
    assert_array_equal(combined.direct_excitation, np.r_[np.arange(40), np.full(20, np.nan)])
    assert_allclose(as_traces(combined.isel(frame=slice(None, None, 2))).frame_time, [0.2, 0.2, 0.5])
    with pytest.raises(ValueError, match="same frame time"):
        as_traces(combined, dt=0.1)
    with pytest.raises(ValueError, match="has none"):
        concatenate_traces([select_traces(combined, "a"), as_traces(SIGNAL)])


def test_coordinates_survive_as_traces_and_netcdf(combined, tmp_path):
    assert as_traces(combined).identical(combined)
    combined.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    assert read(tmp_path / "a.nc").identical(combined)


def test_coordinates_follow_selection(combined):
    selected = select_traces(combined, keep=["c", "b"], crop={"b": (2, 5)})
    assert list(selected.condition) == ["high", "low"] and list(selected.concentration) == [50, 5]
    assert list(selected.frame_time) == [0.25, 0.1]
    assert_array_equal(selected.direct_excitation[20:], [32, 33, 34])
    assert select_traces(combined, keep="c").dt == 0.25


def test_source_file_is_relative_to_the_common_directory(write_file, fret):
    traces = read([write_file(fret, "day1/a.dat"), write_file(fret, "day2/a.dat")])
    assert list(traces.source_file) == ["day1/a.dat", "day2/a.dat"]


def test_assumed_time_unit_stays_in_the_notes_until_dt_is_given(write_file, fret, tmp_path):
    traces = read(write_file(fret))
    traces.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    for result in (as_traces(traces), as_traces([traces]), select_traces(traces, 0), read(tmp_path / "a.nc")):
        assert "taken as seconds" in result.notes
    assert "taken as seconds" not in as_traces(traces, dt=0.05).notes


def test_max_frames_is_checked_before_the_data_are_copied():
    with pytest.raises(ValueError, match=r"50,000,001 frames.*50,000,000"):
        as_traces(np.broadcast_to(np.inf, 50_000_001), max_frames=50_000_000)


def test_selection_records_crops_and_exclusions(combined):
    once = select_traces(combined, keep=["a", "c"], crop={"a": (5, -5)})
    twice = select_traces(once, crop={"a": (2, 10)})
    assert (list(once.crop_start), list(once.crop_stop)) == ([5, 0], [25, -1])
    assert (list(twice.crop_start), list(twice.crop_stop)) == ([7, 0], [15, -1])
    assert twice.notes == "excluded 1 of 3 traces: b"
