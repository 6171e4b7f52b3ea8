import numpy as np
import pytest
import xarray as xr

import smtrace as smt
from smtrace.masks import MASK_REASONS
from smtrace.preparation import prepare_traces


@pytest.fixture
def traces():
    traces = smt.as_traces({"a": np.ones(5), "b": np.ones(6)}, dt=0.5)
    return traces.assign(mask=smt.find_masks(traces))


def test_the_mask_describes_its_codes(traces):
    mask = traces["mask"]
    assert (mask.dtype, mask.dims) == (np.int8, ("frame",))
    assert [word.replace("_", " ") for word in mask.flag_meanings.split()] == list(MASK_REASONS)
    assert mask.flag_values.tolist() == list(range(len(MASK_REASONS)))
    assert smt.mask_table(traces).empty


def test_strided_results_list_recorded_frames():
    traces = smt.as_traces([np.arange(1501.0), np.arange(2002.0)], dt=0.5)
    traces["mask"] = "frame", np.zeros(3503, np.int8)
    traces["mask"][1501 + 1001 : 1501 + 1202] = 1
    fitted, stride, lengths = prepare_traces(traces, dt=None, masks=True, stride=4, automatic=True)
    groups = {
        "posterior": xr.Dataset(attrs={"stride": stride}),
        "constant_data": fitted.assign(recorded_frames=("trace_name", lengths)),
    }
    table = smt.mask_table(xr.DataTree.from_dict(groups))
    assert table[["start", "stop", "start_time"]].to_numpy().tolist() == [[1001, 1202, 500.5]]
    assert table.equals(smt.mask_table(traces))


def test_edits_are_listed_trace_by_trace_for_traces_and_results(traces):
    traces["mask"][3:7] = MASK_REASONS.index("excluded")
    expected = [["a", "excluded", 3, 5, 1.5, 2.0], ["b", "excluded", 0, 2, 0.0, 0.5]]
    for data in (traces, xr.DataTree.from_dict({"constant_data": traces})):
        assert smt.mask_table(data).to_numpy().tolist() == expected


def test_unknown_codes_are_refused(traces):
    traces["mask"][0] = len(MASK_REASONS)
    with pytest.raises(ValueError, match="integers from 0 to"):
        smt.mask_table(traces)
