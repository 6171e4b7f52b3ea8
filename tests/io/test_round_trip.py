"""Seeded property tests: one simulated data set, written in every layout, reads back equal."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from smtrace import read
from smtrace.io.traces import split_traces
from tests.io.layouts import CUBE_WRITERS, DT, DYES, get_times, simulate_cube

TITLES = ["", "Hairpin run 7\n\n", "Time course experiment\n", "Cy3 Cy5 hairpin\n", "Date,2024-01-05\n"]
COMMENTS = [
    *("", "# exposure time in ms was 50\n", "# Exposure time [ms]: 50\n", "% donor bleached late\n"),
    *("# laser power: 20 mW\n", "# exported 2024, by hand, room 3\n", "# time zero corrected\n"),
]


def simulate_data(rng):
    return simulate_cube(rng, rng.integers(1, 5), rng.integers(20, 60))


def assert_reads_back(path, options, cube):
    traces = read(path, **options)
    assert_array_equal(split_traces(traces), cube)
    assert (list(traces.channel), traces.dt, traces.time_unit) == (DYES, pytest.approx(DT), "s")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("write_cube", CUBE_WRITERS)
def test_program_layout_round_trip(tmp_path, write_cube, seed):
    cube = simulate_cube(np.random.default_rng(seed), seed + 1, 30 + seed)
    assert_reads_back(*write_cube(tmp_path, cube), cube)


def build_file_per_trace(cube, time):
    return [(["time", *DYES], np.c_[time, trace]) for trace in cube], {}


def build_wide(cube, time):
    names = [f"{dye}_{index + 1}" for index in range(len(cube)) for dye in DYES]
    return [(["time", *names], np.c_[time, *cube])], {"layout": "pairs"}


def build_stacked(cube, time):
    blocks = [np.c_[np.full(len(time), index % 2 + 1), time, trace] for index, trace in enumerate(cube)]
    return [(["ROI", "time", *DYES], np.concatenate(blocks))], {}


def build_sorted_by_time(cube, time):
    rows = [[t, index + 1, *trace[frame]] for frame, t in enumerate(time) for index, trace in enumerate(cube)]
    return [(["time", "molecule", *DYES], np.array(rows))], None  # needs its header


@pytest.mark.parametrize(
    "build_tables", [build_file_per_trace, build_wide, build_stacked, build_sorted_by_time]
)
def test_text_layout_round_trip(tmp_path, build_tables):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        cube = simulate_data(rng)
        header_style = rng.choice(["none", "names", "brackets", "units", "origin", "commented"])
        has_unit = header_style in ("brackets", "units", "origin")
        tables, headerless_options = build_tables(cube, get_times(cube) * (1000 if has_unit else 1))
        if headerless_options is None and header_style == "none":
            header_style = "names"
        separator, decimal = rng.choice([",.", ";.", ";,", "\t.", "\t,", " ."])
        (directory := tmp_path / str(seed)).mkdir()
        for index, (names, rows) in enumerate(tables):
            units = ["ms" if name == "time" else "ADU" if name[:2] in "do ac" else "-" for name in names]
            header = {
                "none": [],
                "names": [names],
                "commented": [["# " + names[0], *names[1:]]],
                "brackets": [[n + f"({u})" * (u != "-") for n, u in zip(names, units, strict=True)]],
                "units": [names, units],
                "origin": [names, units, ["elapsed" if name == "time" else "raw" for name in names]],
            }[header_style]
            cells = [[f"{value:g}".replace(".", decimal) for value in row] for row in rows]
            text = rng.choice(TITLES) + rng.choice(COMMENTS)
            text += "".join(separator.join(row) + "\n" for row in [*header, *cells])
            encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
            (directory / f"{index}.txt").write_text(text, encoding, newline=rng.choice(["\n", "\r\n", "\r"]))
        assert_reads_back(directory, headerless_options if header_style == "none" else {}, cube)
