"""The writers of QuB .dwt and SMD files."""

import json

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import as_traces, read, select_traces
from smtrace.io.idealized import write_dwt, write_smd

STATE = np.array([0, 0, 1, 2, 2, -1, -1, 0, 0, 0, 0, 2, 2, 1])  # two traces, of 9 and 5 frames
LEVEL_INDEX = np.array([0, 1, 1, -1])[STATE]  # states 1 and 2 share a level
LEVELS = np.array([[80.0, 20.0], [25.0, 75.0], [np.nan, np.nan]])


def build_idealized(level):
    by_channel = ("frame", "channel")
    return xr.Dataset(
        {
            "state": ("frame", STATE),
            "level_index": ("frame", LEVEL_INDEX),
            "level": (by_channel, level),
            "drift": (by_channel, level * 0 + 3),
        }
    )


@pytest.fixture
def idealized():
    return build_idealized(LEVELS[LEVEL_INDEX])


@pytest.fixture
def traces():
    signal = np.nan_to_num(LEVELS[LEVEL_INDEX]) + 3
    traces = as_traces({"a": signal[:9], "b": signal[9:]}, dt=0.05)
    return traces.assign_coords(channel=["donor", "acceptor"], condition=("trace_name", ["apo", "bound"]))


def test_dwt_has_a_segment_for_each_unmasked_run(tmp_path, idealized, traces):
    write_dwt(tmp_path / "a.dwt", idealized, traces)
    classes = "ClassCount: 2 0.2 0 0.75 0"
    assert (tmp_path / "a.dwt").read_text().splitlines() == [
        f"Segment: 1 Dwells: 2 Sampling(ms): 50 Start(ms): 0 {classes}",
        *("0\t100", "1\t150"),
        f"Segment: 2 Dwells: 1 Sampling(ms): 50 Start(ms): 350 {classes}",
        "0\t100",
        f"Segment: 3 Dwells: 2 Sampling(ms): 50 Start(ms): 450 {classes}",
        *("0\t100", "1\t150"),
    ]
    with pytest.raises(ValueError, match="list of dwells"):
        read(tmp_path / "a.dwt")


def test_dwt_of_one_channel_states_levels_without_drift_and_skips_missing_frames(tmp_path, idealized, traces):
    traces["signal"][11] = np.nan
    write_dwt(tmp_path / "a.dwt", idealized.isel(channel=[0]), traces.isel(channel=[0]))
    lines = (tmp_path / "a.dwt").read_text().splitlines()
    assert lines[-2:] == [
        "Segment: 4 Dwells: 1 Sampling(ms): 50 Start(ms): 600 ClassCount: 2 80 0 25 0",
        "1\t100",
    ]


@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a.mat"])
def test_smd_reads_back_as_the_traces(tmp_path, idealized, traces, name):
    traces["signal"][3, 0] = np.nan
    traces["direct_excitation"] = ("frame", np.arange(14.0))
    traces = traces.assign_coords(time=traces.time + 1).assign_attrs(signal_unit="counts")
    write_smd(tmp_path / name, idealized, traces)
    actual = read(tmp_path / name).drop_vars("source_file")
    xr.testing.assert_allclose(actual, traces)
    assert actual.attrs == traces.attrs


def test_smd_is_strict_json_with_null_for_masked_states(tmp_path, idealized, traces):
    write_smd(tmp_path / "a.json", idealized, traces)
    document = json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    assert document["columns"][2:] == ["state", "level_index", "idealized_donor", "idealized_acceptor"]
    values = np.array([row for entry in document["data"] for row in entry["values"]], dtype=float)
    assert_array_equal(values[:, 2], np.where(STATE < 0, np.nan, STATE))
    assert_allclose(values[:, 4:], LEVELS[LEVEL_INDEX] + 3)
    assert document["data"][1]["index"] == [[1], [2], [3], [4], [5]]


@pytest.mark.parametrize(("write", "name"), [(write_dwt, "a.dwt"), (write_smd, "a.json")])
def test_writers_validate_before_writing(tmp_path, idealized, traces, write, name):
    with pytest.raises(ValueError, match="traces that were fitted"):
        write(tmp_path / name, idealized, select_traces(traces, "a"))
    (tmp_path / name).write_text("earlier")
    with pytest.raises(ValueError, match="exists already"):
        write(tmp_path / name, idealized, traces)
    assert (tmp_path / name).read_text() == "earlier"
    write(tmp_path / name, idealized, traces, overwrite=True)
    assert (tmp_path / name).read_text() != "earlier"


def test_dwt_needs_a_frame_time_and_smd_a_known_suffix(tmp_path, idealized, traces):
    with pytest.raises(ValueError, match="--dt"):
        write_dwt(tmp_path / "a.dwt", idealized, traces.assign_attrs(time_unit="frame"))
    with pytest.raises(ValueError, match=r"\.json\.gz"):
        write_smd(tmp_path / "a.h5", idealized, traces)
