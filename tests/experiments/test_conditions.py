import numpy as np
import pytest

import smtrace as smt
from smtrace.experiments import combine_conditions, read_conditions
from smtrace.laws import Constant, Exponential, Proportional, format_rate_laws, normalize_rate_laws
from tests.masks.simulated import build_fret_traces, simulate_segments

SIGNAL = np.random.default_rng(0).normal(size=40)


def test_conditions_keep_their_covariates_and_frame_times():
    parts = {"a": smt.as_traces([SIGNAL, SIGNAL], dt=0.1), 5: smt.as_traces(SIGNAL, dt=0.02)}
    traces = combine_conditions(parts, force=[3, 5])
    assert traces["trace_name"].to_numpy().tolist() == ["a/0", "a/1", "5/0"]
    assert traces["condition"].to_numpy().tolist() == ["a", "a", "5"]
    assert traces["force"].to_numpy().tolist() == [3, 3, 5]
    assert traces["frame_time"].to_numpy().tolist() == [0.1, 0.1, 0.02]


def test_a_mask_in_one_condition_does_not_leave_the_others_unmasked():
    traces = build_fret_traces([simulate_segments((100, 0.4, 0.6), (100, 0, 0))])
    combined = combine_conditions({"a": traces.assign(mask=0 * traces["trace"]), "b": traces})
    assert np.flatnonzero(combined["mask"]).tolist() == list(range(299, 400))


@pytest.mark.parametrize(
    ("conditions", "covariates", "message"),
    [
        ([SIGNAL], {}, "must be a dict"),
        ({1: SIGNAL, "1": SIGNAL}, {}, "distinct"),
        ({"a": SIGNAL}, {"force": [1, 2]}, "one finite number for each of 1"),
        ({"a": SIGNAL}, {"force": ["1"]}, "one finite number"),
        ({"a": SIGNAL}, {"time": [1]}, "reserved"),
        ({"a": SIGNAL, "b": SIGNAL * np.nan}, {}, "condition 'b'"),
        ({"a": SIGNAL, "b": smt.as_traces(SIGNAL, dt=0.1)}, {}, "frame time"),
    ],
)
def test_invalid_conditions_are_refused(conditions, covariates, message):
    with pytest.raises(ValueError, match=message):
        combine_conditions(conditions, **covariates)


@pytest.fixture
def sheet(tmp_path):
    for name in "abc":
        np.savetxt(tmp_path / f"{name}.txt", SIGNAL)
    return tmp_path / "sheet.csv"


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_sample_sheet_gives_replicates_covariates_and_cropping(sheet, separator):
    text = "\ufeffPath,Condition,dt,stop,force,comment\r\na.txt,NA,0.1,,1,x\r\n"
    text += "b.txt,05,0.2,30,2.5,\r\nc.txt,NA,0.1,,1,\r\n,,,,,\r\n"
    sheet.write_text(text.replace(",", separator), encoding="utf-8")
    traces = read_conditions(sheet)
    assert traces["condition"].to_numpy().tolist() == ["NA", "NA", "05"]
    assert traces["force"].to_numpy().tolist() == [1, 1, 2.5]
    assert np.bincount(traces["trace"]).tolist() == [40, 40, 30]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,force\na.txt,1", "needs a 'path' and a 'condition'"),
        ("path,condition,force\na.txt,x,1\nb.txt,y,5 pN", "'force' must be a number for 'b.txt'"),
        ("path,condition,force\na.txt,x,1\nb.txt,x,2", "differ in 'force'"),
        ("", "cannot be read"),
    ],
)
def test_an_invalid_sample_sheet_is_refused(sheet, text, message):
    sheet.write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        read_conditions(sheet)


def test_rate_laws_survive_their_text_form():
    laws = normalize_rate_laws({(1, 0): Proportional("c"), (0, 1): Constant(), (1, 2): Exponential("c")})
    assert normalize_rate_laws(format_rate_laws(laws)) == normalize_rate_laws(laws) == laws
    assert Proportional("c") != Exponential("c")


@pytest.mark.parametrize(
    "laws", [{(0, 0): Constant()}, {0: Constant()}, {(0, 1): Constant}, ["0-1=linear"], 3]
)
def test_invalid_rate_laws_are_refused(laws):
    with pytest.raises(ValueError, match=r"rate.law"):
        normalize_rate_laws(laws)
