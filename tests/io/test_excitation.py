"""Alternating lasers."""

import struct

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import as_traces, read
from smtrace.io.traces import split_traces
from tests.io.layouts import DYES, simulate_cube

RNG = np.random.default_rng(7)
CUBE = simulate_cube(RNG, 4, 100).round()
DIRECT = RNG.normal([0, 1100], 40, CUBE.shape).round()
HEADER = "time (s)\tdonor\tacceptor\n"


def interleave_frames(first, second):
    return np.stack([first, second], axis=-2).reshape(*first.shape[:-2], -1, 2)


def add_time(rows):
    return np.c_[np.arange(len(rows)) * 0.05, rows]


@pytest.mark.parametrize("offset", [0, 3000])
@pytest.mark.parametrize("is_donor_first", [True, False])
def test_interleaved_rows_are_separated(write_file, is_donor_first, offset):
    rows = add_time(interleave_frames(*[CUBE[0], DIRECT[0]][:: 1 if is_donor_first else -1]) + offset)
    path = write_file(rows, top=HEADER)
    for traces in (read(path), read(path, dt=0.05), as_traces(pd.read_csv(path, sep="\t"))):
        assert_array_equal(traces.signal, CUBE[0] + offset)
        assert_array_equal(traces.direct_excitation, DIRECT[0, :, 1] + offset)
        assert (traces.dt, traces.time[0]) == (0.1, 0 if is_donor_first else 0.05)
        assert "two lasers" in traces.notes and as_traces(traces).identical(traces)
    continuous = read(path, excitation="continuous")
    assert_array_equal(as_traces(continuous).signal, rows[:, 1:])


def test_a_skipped_row_keeps_the_phase(write_file):
    traces = read(
        write_file(np.delete(add_time(interleave_frames(CUBE[0], DIRECT[0])), 21, axis=0), top=HEADER)
    )
    assert_array_equal(traces.signal, CUBE[0])
    assert_array_equal(np.flatnonzero(np.isnan(traces.direct_excitation)), [10])


def test_a_movie_shares_its_phase_with_dark_and_bleached_molecules(tmp_path):
    cube = CUBE.copy()
    cube[1] = RNG.normal(0, 40, cube[1].shape).round()
    cube[2, 30:] = RNG.normal(0, 40, (70, 2)).round()
    samples = interleave_frames(DIRECT, cube).swapaxes(0, 1).astype("<i2").tobytes()
    (tmp_path / "a.traces").write_bytes(struct.pack("<ih", 200, 8) + samples)
    assert_array_equal(split_traces(read(tmp_path / "a.traces")), cube)


def test_unclear_cases_need_the_option(write_file):
    unnamed = write_file(interleave_frames(CUBE[0], DIRECT[0]), "unnamed.txt")
    alternating = write_file(add_time(interleave_frames(CUBE[0], DIRECT[0])), "a.txt")
    hum = RNG.normal(900, 20, (200, 2)) + 100 * (np.arange(200) % 2)[:, None]
    for source in (
        unnamed,
        [alternating, write_file(add_time(CUBE[1]), "b.txt")],
        write_file(add_time(hum), "c.txt"),
    ):
        with pytest.raises(ValueError, match=r"--excitation alternating.*--excitation continuous"):
            read(source)
    rows = interleave_frames(CUBE[0], DIRECT[0])
    with pytest.raises(ValueError, match="excitation='alternating'"):
        as_traces(rows)
    assert_array_equal(as_traces(rows, excitation="alternating").signal, CUBE[0])
    assert_array_equal(as_traces(rows, excitation="continuous").signal, rows)
    for options in ({"excitation": "alternating"}, {"channels": ["Cy3", "Cy5"]}):
        assert_array_equal(read(unnamed, **options).sel(channel=DYES).signal, CUBE[0])


def test_noise_trends_and_fast_switching_are_not_alternation():
    noise = RNG.normal(size=(1500, 120, 2))
    switching = np.array([[900, 300], [20, 1100]])[RNG.integers(2, size=(300, 120))] + noise[:300]
    trend = np.linspace([1000, 0], [0, 1000], 120) + 0.01 * noise[:100]
    assert as_traces([*noise, *switching, *trend]).sizes["frame"] == 1900 * 120


def test_a_laser_column_states_any_pattern():
    laser = np.resize(["green", "green", "red"], 100)
    signal = np.where((laser == "green")[:, None], CUBE[0], DIRECT[0])
    for column in (laser, np.where(laser == "green", 532, 640)):
        traces = as_traces(pd.DataFrame(signal, columns=DYES).assign(laser=column))
        assert_array_equal(traces.signal, np.where((laser == "green")[:, None], CUBE[0], np.nan))
        assert_array_equal(traces.direct_excitation[2::3], DIRECT[0, 2::3, 1])


@pytest.mark.parametrize("name", ["Iaa", "A-Aexc", "AexAem", "acceptor_direct"])
def test_a_direct_excitation_column_is_not_a_channel(write_file, tmp_path, name):
    columns = {"donor": CUBE[0, :, 0], "acceptor": CUBE[0, :, 1], name: DIRECT[0, :, 1]}
    np.savez(tmp_path / "a.npz", **columns)
    rows = np.transpose(list(columns.values()))
    for traces in (
        read(write_file([list(columns), *rows])),
        read(tmp_path / "a.npz"),
        read(write_file(rows), layout="channels", channels=[*DYES, "direct_excitation"]),
    ):
        assert_allclose(traces.signal, CUBE[0])
        assert_allclose(traces.direct_excitation, DIRECT[0, :, 1])
