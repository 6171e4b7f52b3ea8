"""Titles, comments, units rows, punctuation and empty rows of text tables."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import as_traces, read
from smtrace.io.formats import text

COMMENTS = [
    *("# exposure time in ms was 50", "# Exposure time [ms]: 50", "# integration time (ms) 50"),
    *("# Sample A donor", "# donor bleached late", "# frame rate doubled", "# time zero corrected"),
    *("# FRET donor acceptor", "# Holliday junction data", "# acceptor bleaches first", "% state 2 only"),
    *(
        "# Cy5 then Cy3",
        "# molecule 12 good",
        "# 50 ms frames",
        "# time resolution: 50ms",
        "# time vs intensity",
    ),
    *("Time course experiment", "Cy3 Cy5 hairpin", "FRET time trace", "Donor and acceptor", "Buffer A only"),
    *("Hairpin, 5 mM Mg, day 2", "Sample A, slide D, field 3", "# gain=300, time=50ms, power=2"),
    *("Exposure time (ms),50,", "Frame time [ms]\t50\tnominal", "# frame time in ms", "Trace of molecule"),
]


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_comments_and_titles_are_not_headers(write_file, fret, separator):
    for comment in COMMENTS:
        traces = read(write_file(fret, top=comment + "\n", separator=separator))
        assert (traces.dt, list(traces.channel)) == (0.05, ["donor", "acceptor"]), comment
        assert_allclose(traces.signal, fret[:, 1:], err_msg=comment)


@pytest.mark.parametrize(
    ("header", "channels"),
    [
        ("# time acceptor donor", ["donor", "acceptor"]),
        ("step, acceptor, donor", ["donor", "acceptor"]),
        ("time (s), acceptor on, donor on", ["donor", "acceptor"]),
        ("# Columns: time, acceptor, donor", ["donor", "acceptor"]),
        ("t left right", ["left", "right"]),
        ("# time(s) left right", ["left", "right"]),
        ("# time green red", ["green", "red"]),
        ("Zeitpunkt  Grün  Rot", ["Grün", "Rot"]),
    ],
)
def test_real_headers_are_kept(write_file, fret, header, channels):
    traces = read(write_file(fret, top=header + "\n", separator=" "))
    assert list(traces.channel) == channels
    assert_allclose(traces.signal, fret[:, :0:-1] if "donor" in channels else fret[:, 1:])


@pytest.mark.parametrize(
    "header",
    [
        "Time,Cy3,Cy5\nms,a.u.,a.u.\n,molecule 1,molecule 1\n",
        "Time,Intensity,Intensity\nms,counts,counts\n,Cy3,Cy5\n",
        "A,B,C\nTime,Cy3,Cy5\nms,,\nraw,raw,raw\n",
        "time,donor,acceptor\nms,ADU,ADU\n",
        "time (ms),donor,acceptor\n-,-,-\n",
        "time_ms,donor,acceptor\n,photoelectrons,photoelectrons\n",
        "time [ms],Intensity (Cy3),Intensity (Cy5)\n",
        "time (ms),donor,acceptor\n# first movie\n",
    ],
)
def test_rows_of_units_and_comments(write_file, fret, header):
    traces = read(write_file(fret * [10, 1, 1], top=header, separator=","))
    assert_allclose(traces.signal, fret[:, 1:])
    assert (traces.dt, list(traces.channel)) == (pytest.approx(5e-4), ["donor", "acceptor"])


@pytest.mark.parametrize("units", ["ADU,ADU", "-,-", "a.u.,a.u."])
def test_units_do_not_replace_names(write_file, fret, units):
    traces = read(write_file(fret[:, 1:], top=f"acceptor,donor\n{units}\n", separator=","))
    assert_allclose(traces.signal, fret[:, :0:-1])
    assert traces.signal_unit == units.partition(",")[0].strip("-")


@pytest.mark.parametrize("names", [["donor", "acceptor"], ["force"]])
def test_empty_rows_are_missing_frames_in_csv_and_xlsx(write_file, fret, tmp_path, names):
    rows = [names, *fret[:, 1 : 1 + len(names)].tolist()]
    rows[4] = rows[9] = rows[10] = [""] * len(names)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([cell if cell != "" else None for cell in row])
    book.save(tmp_path / "a.xlsx")
    paths = [
        tmp_path / "a.xlsx",
        write_file(rows, "a.csv", separator=","),
        write_file(rows, separator=",", end="\r\r\n"),
    ]
    for path in paths:
        traces = read(path)
        assert traces.sizes["frame"] == 40
        assert_array_equal(np.flatnonzero(np.isnan(traces.signal[:, 0])), [3, 8, 9])


@pytest.mark.parametrize("first_large_row", [0, 450])
@pytest.mark.parametrize("is_mixed_in_column", [True, False])
def test_thousands_points_are_never_read_as_decimals(write_file, first_large_row, is_mixed_in_column):
    rng = np.random.default_rng(0)
    counts = rng.integers(500, 999, (600, 2))
    counts[first_large_row :: 1 + 2 * is_mixed_in_column, 0] += 600
    rows = [[frame, *(f"{count:,}".replace(",", ".") for count in pair)] for frame, pair in enumerate(counts)]
    path = write_file(rows, top="frame;donor;acceptor\n", separator=";")
    with pytest.raises(ValueError, match=r"decimal=','.*for thousands"):
        read(path)
    assert_array_equal(read(path, decimal=",").signal, counts)
    assert read(path, decimal=".").signal.min() < 2


def test_unambiguous_punctuation_needs_no_option(write_file):
    expected = [[1234.5, 767], [987.25, 1002]]
    for rows in (
        "1.234,5;767\n987,25;1.002,0\n",
        "1\xa0234,5;767\n987,25;1\xa0002\n",
        "\uff11\uff12\uff13\uff14\uff0e\uff15;767\n987.25;1002\n",
    ):
        assert_array_equal(read(write_file(rows, top="donor;acceptor\n")).signal, expected)
    decimals = np.random.default_rng(0).uniform(1, 900, (3000, 2)).round(3)
    assert_array_equal(read(write_file(decimals, top="donor;acceptor\n", separator=";")).signal, decimals)


@pytest.mark.parametrize("pattern", ["%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S.%f", "%H:%M:%S.%f"])
@pytest.mark.parametrize("top", ["", "recorded,donor,acceptor\n"])
def test_iso_timestamps(write_file, fret, pattern, top):
    timestamps = pd.date_range("2024-03-04 10:59:59", periods=40, freq="50ms").strftime(pattern)
    rows = [[timestamp, *pair] for timestamp, pair in zip(timestamps, fret[:, 1:], strict=True)]
    table = pd.DataFrame(rows, columns=["time", "donor", "acceptor"])
    for traces in (read(write_file(rows, top=top, separator=",")), as_traces(table)):
        assert_allclose(traces.signal, fret[:, 1:])
        assert (traces.dt, list(traces.channel)) == (0.05, ["donor", "acceptor"])


def test_other_dates_are_refused_with_advice(write_file, fret):
    timestamps = pd.date_range("2024-03-04", periods=40, freq="2s").strftime("%d/%m/%Y %H:%M:%S")
    for time in (timestamps, 45355.5 + np.arange(40) * 2 / 86400):
        path = write_file(zip(time, fret[:, 1], strict=True), top="timestamp,force\n", separator=",")
        with pytest.raises(ValueError, match="--dt"):
            read(path)
        assert_allclose(read(path, time_unit="ignore", dt=2).signal[:, 0], fret[:, 1])


def test_one_long_row_is_one_trace(write_file):
    values = np.random.default_rng(0).normal(size=100_001).round(3)
    assert_array_equal(read(write_file([values], separator=",")).signal[:, 0], values)


def test_rows_may_be_named_and_differ_in_length(write_file, fret):
    traces = read(write_file([["short", *fret[:9, 1]], ["long", *fret[:, 2]]], separator=","), layout="rows")
    assert list(traces.trace_name) == ["short", "long"]
    assert_allclose(traces.signal[:, 0], np.r_[fret[:9, 1], fret[:, 2]])


def test_only_the_chunk_with_a_bad_cell_is_parsed_as_text(write_file, fret, monkeypatch):
    converted_counts = []
    parse_numbers = text.parse_numbers
    monkeypatch.setattr(text, "CHUNK_ROWS", 10)
    monkeypatch.setattr(
        text, "parse_numbers", lambda c, *m: converted_counts.append(len(c)) or parse_numbers(c, *m)
    )
    rows = fret.tolist()
    rows[33][2] = "1.2.3"
    with pytest.raises(ValueError, match=r"column 3, data row 34: '1\.2\.3'"):
        read(write_file(rows))
    assert converted_counts == [10]
    rows[30].append(7)  # the first row of a chunk
    with pytest.raises(ValueError, match="line 31 has 4 cells"):
        read(write_file([*rows, *fret.tolist() * 10]))


def test_a_bad_first_row_is_not_a_header(write_file, fret):
    for content in ("force (pN)\nabout 3.2\n3.3\n3.1\n2.9\n", "mol,x\na,about 3\na,4\na,5\nb,3\nb,2\n"):
        with pytest.raises(ValueError, match=r"about|line 2"):
            read(write_file(content))
