import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import read

HEADER = "time (s),donor,acceptor\n"
RNG = np.random.default_rng(3)


def convert_to_decimal_commas(text, separator):
    return text.replace(",", separator).replace(".", ",")


def insert_line(text, row, extra):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:row], extra, *lines[row:]])


VARIANTS = {
    "plain": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned": lambda text: "  " + text.replace(",", "   ").replace("\n", " \n  "),
    "one space": lambda text: text.replace(",", " "),
    "comma and space": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: convert_to_decimal_commas(text, ";"),
    "decimal commas and tabs": lambda text: convert_to_decimal_commas(text, "\t"),
    "decimal commas and spaces": lambda text: convert_to_decimal_commas(text, " "),
    "capitals": str.upper,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CR": lambda text: text.replace("\n", "\r"),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n"),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "trailing cells": lambda text: text.replace("\n", ", , \n"),
    "empty first column": lambda text: "".join("," + line for line in text.splitlines(keepends=True)),
    "title": lambda text: "Hairpin run 2\n\n" + text,
    "padded title": lambda text: "Hairpin run 2,,\n,,\n" + text,
    "details": lambda text: "Exposure,0.05\nGain,300\nDate,2024-01-05\n" + text,
    "comment": lambda text: "# exported 2024, by hand\n" + text,
    "empty row": lambda text: insert_line(text, 9, "\n"),
    "row of separators": lambda text: insert_line(text, 9, ",,\n") + ",,\n,,\n",
    "typographic minus": lambda text: text.replace("-", "\u2212"),
}


@pytest.mark.parametrize("top", [HEADER, ""])
@pytest.mark.parametrize("form", VARIANTS)
def test_text_variants_read_equal(write_file, fret, form, top):
    clean = write_file(fret, separator=",", top=top).read_text()
    traces = read(write_file(VARIANTS[form](clean)))
    assert_allclose(traces.signal, fret[:, 1:], rtol=1e-14)
    assert (list(traces.channel), traces.dt) == (["donor", "acceptor"], 0.05)


@pytest.mark.parametrize("row", [0, 20, 39])
@pytest.mark.parametrize("top", [HEADER, ""])
def test_invalid_cell_is_reported_and_missing_cell_is_nan(write_file, fret, row, top):
    rows = fret.tolist()
    rows[row][1] = "oops"
    with pytest.raises(ValueError, match=f"column 2.*data row {row + 1}: 'oops'"):
        read(write_file(rows, separator=",", top=top))
    for missing in ("", "NaN", "#N/A"):
        rows[row][1] = missing
        traces = read(write_file(rows, separator=",", top=top))
        assert np.argwhere(np.isnan(traces.signal.values)).tolist() == [[row, 0]]


def test_an_extra_cell_is_refused(write_file, fret):
    rows = fret.tolist()
    rows[4].append(7)
    with pytest.raises(ValueError, match="line 6 has 4 cells"):
        read(write_file(rows, separator=",", top=HEADER))


def test_ambiguous_commas_need_the_decimal_mark(write_file):
    path = write_file("12,5\n11,25\n13,75\n12,5\n")
    with pytest.raises(ValueError, match="--decimal"):
        read(path)
    assert_array_equal(read(path, decimal=",").signal[0], [12.5])
    assert_array_equal(read(path, decimal=".").signal[0], [12, 5])
    assert_array_equal(read(write_file("force (pN)\n12,5\n11,25\n13,75\n")).signal[0], [12.5])
    assert_array_equal(read(write_file("d,a\n12,5\n11,25\n13,75\n")).signal[0], [12, 5])
    path = write_file("donor;acceptor\n1,234;987\n2,345;1,002\n")
    with pytest.raises(ValueError, match="decimals or thousands"):
        read(path)
    assert_array_equal(read(path, decimal=".").signal[0], [1234, 987])
    assert_array_equal(read(path, decimal=",").signal[0], [1.234, 987])


def test_unnamed_labels_indices_and_efficiencies_are_not_signals(write_file, fret):
    time, donor, acceptor = fret.T
    state = RNG.integers(3, size=40)
    for columns, expected in [
        ([time, donor, state], [donor]),
        ([time, donor, state * 0.37], [donor]),
        ([np.arange(40), time, donor, acceptor], [donor, acceptor]),
        ([time, donor, acceptor, (acceptor / (donor + acceptor)).round(3), state], [donor, acceptor]),
        ([donor, time], [donor]),
    ]:
        traces = read(write_file(np.transpose(columns)))
        assert_allclose(traces.signal.T, expected)
        assert traces.dt == 0.05


def test_photon_counts_are_not_labels(write_file, fret):
    counts = RNG.poisson([1, 3], (40, 2))
    assert_array_equal(read(write_file(np.column_stack([fret[:, 0], counts]))).signal, counts)


def test_ambiguous_columns_require_an_option(write_file, fret):
    efficiency = np.column_stack([fret[:, :2], RNG.random(40)])
    for rows, top in [(efficiency, ""), (fret, "t\tforce (pN)\textension (nm)\n")]:
        with pytest.raises(ValueError, match=r"columns=2 \(--columns 2\)"):
            read(write_file(rows, top=top))
    path = write_file(efficiency[:, ::2], top="time\tFRET\n")
    assert list(read(path).channel) == list(read(path, columns="fret").channel) == ["FRET"]
    assert_allclose(read(path).signal[:, 0], efficiency[:, 2])
    with pytest.raises(ValueError, match="no measured signal"):
        read(write_file(efficiency[:, ::2], top="time\tviterbi\n"))


def test_columns_option(write_file, fret):
    path = write_file(fret, top="t (s)\tforce (pN)\textension (nm)\n")
    for columns in (3, "3", "Extension", "extension (nm)", [1, 3]):
        traces = read(path, columns=columns)
        assert_allclose(traces.signal[:, 0], fret[:, 2])
        assert (list(traces.channel), traces.signal_unit, traces.dt) == (["extension"], "nm", 0.05)
    assert_allclose(read(path, columns=[2, 3], channels=["acceptor", "donor"]).signal, fret[:, :0:-1])
    for columns, cause in [(0, "no column 0"), (4, "no column 4"), ("x", "2 'force"), (1, "is time")]:
        with pytest.raises(ValueError, match=cause):
            read(path, columns=columns)


def test_stacked_traces(write_file, fret):
    molecule = np.repeat([7, 3], [25, 15])
    time = np.r_[fret[:25, 0], fret[:15, 0]]
    for columns, dt in [([molecule], 1), ([molecule, time], 0.05)]:
        traces = read(write_file(np.column_stack([*columns, fret[:, 1:]])))
        assert (list(traces.trace_name), list(traces.channel)) == (["7", "3"], ["donor", "acceptor"])
        assert traces.dt == dt and np.bincount(traces.trace).tolist() == [25, 15]
        assert_allclose(traces.signal, fret[:, 1:])


def test_wide_tables(write_file, fret):
    wide = np.column_stack([fret[:, 1:], -fret[:, 1:]])
    with pytest.raises(ValueError, match="--layout pairs"):
        read(write_file(wide))
    pairs = np.concatenate([wide[:, :2], wide[:, 2:]])
    assert_allclose(read(write_file(wide), layout="pairs").signal, pairs)
    assert_allclose(read(write_file(wide, top="1\t1\t2\t2\n"), layout="pairs").signal, pairs)
    assert_allclose(read(write_file(wide, top="D1\tA1\tD2\tA2\n")).signal, pairs)
    assert_allclose(read(write_file(wide), layout="traces").signal[:, 0], wide.T.ravel())
    assert_allclose(read(write_file(wide.T), layout="rows").signal[:, 0], wide.T.ravel())
    with pytest.raises(ValueError, match="belong together"):
        read(write_file(wide, top="donor raw\tacceptor raw\tdonor smooth\tacceptor smooth\n"))


def test_a_trace_per_column_with_unequal_lengths(tmp_path, fret):
    table = pd.DataFrame({"time (s)": fret[:, 0], "mol 1": fret[:, 1], "mol 2": fret[:, 2]})
    table.loc[5:, "mol 2"] = np.nan
    table.to_csv(tmp_path / "wide.csv")
    traces = read(tmp_path / "wide.csv")
    assert list(traces.trace_name) == ["mol 1", "mol 2"] and traces.dt == 0.05
    assert_allclose(traces.signal[:, 0], [*fret[:, 1], *fret[:5, 2]])


def test_column_numbers_written_by_pandas_are_not_a_frame(tmp_path, fret):
    for index in (True, False):
        pd.DataFrame(fret).to_csv(tmp_path / "a.csv", index=index)
        assert_allclose(read(tmp_path / "a.csv").signal, fret[:, 1:])


def test_backgrounds_are_subtracted_from_raw_intensities(write_file, fret):
    rows = np.column_stack([np.full((40, 2), [10, 20]), fret[:, 1:]])
    traces = read(write_file(rows, top="D-Dexc-bg\tA-Dexc-bg\tD-Dexc-rw\tA-Dexc-rw\n"))
    assert_allclose(traces.signal, fret[:, 1:] - [10, 20])


@pytest.mark.parametrize(
    ("top", "channel"), [("time,trace\n", "0"), ("s,pA\n", "pA"), ('"time","x"\n', "x"), ("x,y\n", "y")]
)
def test_ambiguous_column_names(write_file, fret, top, channel):
    rows = [[number + 1] * top.startswith('"') + [row[0], int(row[1])] for number, row in enumerate(fret)]
    traces = read(write_file(rows, separator=",", top=top))
    assert_array_equal(traces.signal[:, 0], fret[:, 1].astype(int))
    assert (traces.dt, list(traces.channel)) == (0.05, [channel])


def test_time_alone_is_not_a_trace(write_file, fret):
    with pytest.raises(ValueError, match="no column of signal"):
        read(write_file(fret[:, :1]))
