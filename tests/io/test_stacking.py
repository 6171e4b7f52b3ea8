"""Tables that hold several molecules below one another."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from smtrace import as_traces, read
from smtrace.io.traces import split_traces
from tests.io.layouts import DYES, simulate_cube

CUBE = simulate_cube(np.random.default_rng(6), 6, 20)
SIGNALS = dict(zip(DYES, CUBE.reshape(-1, 2).T, strict=True))
MOVIE, MOLECULE = np.repeat([1, 2], 60), np.repeat([1, 2, 3, 1, 2, 3], 20)
TIME = np.tile(np.arange(20) * 0.5, 6)


def assert_cube(traces, cube=CUBE):
    assert_array_equal(split_traces(traces), cube)
    assert list(traces.channel) == DYES


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("names", ["molecule", "movie molecule", "molecule time", "movie molecule time"])
def test_restarting_molecule_numbers_are_new_traces(tmp_path, names, has_header):
    columns = {"movie": MOVIE, "molecule": MOLECULE, "time": TIME}
    table = pd.DataFrame({**{name: columns[name] for name in names.split()}, **SIGNALS})
    table.to_csv(tmp_path / "a.csv", index=False, header=has_header)
    for traces in (read(tmp_path / "a.csv"), as_traces(table)):
        assert_cube(traces)
        assert traces.trace_name[3] == ("2/1" if "movie" in names else "1 (2)")


@pytest.mark.parametrize("name", ["ROI", "AOI", "bead", "peak", "file", "Bead ID", "Molekül"])
@pytest.mark.parametrize("ids", [np.repeat([4, 8, 15, 16, 23, 42], 20), np.repeat(list("uvwxyz"), 20)])
def test_id_columns_of_other_names(tmp_path, name, ids):
    for table in (pd.DataFrame({name: ids, **SIGNALS}), pd.DataFrame({"time": TIME, **SIGNALS, name: ids})):
        table.to_csv(tmp_path / "a.csv", index=False)
        assert_cube(read(tmp_path / "a.csv"))


def test_a_measurement_named_peak_is_a_signal():
    table = pd.DataFrame({"peak": CUBE[0, :, 0].round(), "area": CUBE[0, :, 1]})
    assert list(as_traces(table).channel) == ["peak", "area"]


@pytest.mark.parametrize("labels", [[0, 1], ["open", "closed"]])
def test_labels_that_recur_while_time_increases_are_not_ids(write_file, labels):
    rows = zip(np.arange(120) * 0.5, np.repeat(labels * 3, 20), SIGNALS["donor"], strict=True)
    assert read(write_file(rows, top="time\tsegment\tforce\n")).signal.shape == (120, 1)


def test_two_ids_that_could_be_states_need_an_option(write_file):
    path = write_file(np.c_[np.repeat([1, 2, 1, 2, 1, 2], 20), CUBE.reshape(-1, 2)])
    with pytest.raises(ValueError, match=r"layout='stacked'.*columns=\[2, 3\]"):
        read(path)
    assert_cube(read(path, layout="stacked"))
    assert read(path, columns=[2, 3]).signal.shape == (120, 2)


def test_restarting_time_alone_needs_an_option(write_file):
    path = write_file(np.c_[TIME, CUBE.reshape(-1, 2)])
    with pytest.raises(ValueError, match="--layout stacked"):
        read(path)
    assert_cube(read(path, layout="stacked"))


def test_blocks_are_joined_where_time_continues():
    table = pd.DataFrame({"molecule": MOLECULE, "time": TIME + 10 * (MOVIE - 1), **SIGNALS})
    assert_cube(as_traces(table), np.concatenate([CUBE[:3], CUBE[3:]], axis=1))


@pytest.mark.parametrize("names", ["", "time", "molecule", "molecule time"])
def test_concatenated_dataframes(names):
    row_count = 60 if "molecule" in names else 20
    table = pd.DataFrame({"molecule": MOLECULE, "time": TIME, **SIGNALS})[[*names.split(), *DYES]][:row_count]
    expected = np.tile(CUBE[: row_count // 20], (2, 1, 1))
    assert_cube(as_traces(pd.concat([table, table])), expected)
    keyed = as_traces(pd.concat({"a": table, "b": table}))
    assert_cube(keyed, expected)
    assert keyed.trace_name[-1] == ("b/3" if "molecule" in names else "b")


def test_dataframes_side_by_side_and_parts_of_one_trace():
    table = pd.DataFrame(SIGNALS)[:20]
    assert_cube(as_traces(pd.concat({"a": table, "b": table}, axis=1)), CUBE[[0, 0]])
    parts = [table.assign(time=TIME[:20] + start) for start in (0, 10)]
    assert as_traces(pd.concat(parts)).sizes["trace_name"] == 1


def test_rows_sorted_by_time_with_unequal_lengths():
    table = pd.DataFrame({"molecule": MOLECULE, "order": TIME, **SIGNALS})[:50]
    table = table.sort_values("order", kind="stable", ignore_index=True).drop(columns="order")
    assert_array_equal(as_traces(table).signal, CUBE.reshape(-1, 2)[:50])


def test_condition_column_becomes_a_coordinate(tmp_path):
    table = pd.DataFrame({"condition": np.repeat(["5 nM", "50 nM"], 60), "molecule": MOLECULE, **SIGNALS})
    table.to_csv(tmp_path / "a.csv", index=False)
    traces = read(tmp_path / "a.csv")
    assert_cube(traces)
    assert list(traces.condition) == ["5 nM"] * 3 + ["50 nM"] * 3


@pytest.mark.parametrize(("label", "cause"), [("Total", "summary"), ("Z.", "spell")])
def test_ids_that_would_make_a_false_trace(label, cause):
    with pytest.raises(ValueError, match=cause):
        as_traces(pd.DataFrame({"molecule": [*np.repeat(list("uvwxyz"), 20)[:-1], label], **SIGNALS}))


@pytest.mark.parametrize("coords", [{}, {"channel": [0, 1]}])
def test_dataarray_with_units_keeps_its_channels(coords):
    traces = as_traces(xr.DataArray(CUBE, coords, ("molecule", "frame", "channel"), attrs={"units": "a.u."}))
    assert_array_equal(split_traces(traces), CUBE)
    assert traces.signal_unit == "a.u."
