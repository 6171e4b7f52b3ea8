import numpy as np
import pytest
from numpy.testing import assert_array_equal

from smtrace import read

RNG = np.random.default_rng(2)


@pytest.fixture
def write_timestamps(write_file):
    def write_timestamps(time, name="trace.txt", top=""):
        return write_file(zip(time, RNG.normal(size=len(time)), strict=True), name, top=top)

    return write_timestamps


@pytest.mark.parametrize("skipped", [[7], [1, 2, 50], range(20, 180)])
def test_skipped_timestamps_become_missing_frames(write_timestamps, skipped):
    traces = read(write_timestamps(np.delete(np.arange(200) * 0.1, skipped)))
    assert traces.dt == 0.1 and "skipped" in traces.notes
    assert_array_equal(np.flatnonzero(np.isnan(traces.signal)), skipped)


@pytest.mark.parametrize("step", [1 / 30, 0.015, 0.0625])
def test_timestamps_rounded_to_two_decimals(write_timestamps, step):
    traces = read(write_timestamps((np.arange(2000) * step).round(2)))
    assert traces.dt == pytest.approx(step, rel=1e-3) and traces.sizes["frame"] == 2000


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        (RNG.exponential(0.1, 200).cumsum().round(3), "uneven|must increase"),
        (np.r_[np.arange(100) * 0.1, 10 + np.arange(100) * 0.12], "uneven"),
        (np.r_[np.arange(50), np.arange(50)] * 0.1, "data row 51"),
        (np.repeat(np.arange(50) * 0.1, 2), "must increase"),
    ],
)
def test_uneven_timestamps_are_refused_unless_ignored(write_timestamps, time, cause):
    path = write_timestamps(time)
    with pytest.raises(ValueError, match=f"({cause}).*--time-unit ignore"):
        read(path, dt=0.1)
    assert read(path, time_unit="ignore", dt=0.1).signal.shape == (len(time), 1)


def test_a_step_above_one_needs_its_unit(write_timestamps):
    path = write_timestamps(13000 + 10 * np.arange(30))
    with pytest.raises(ValueError, match=r"time_unit='ms' \(--time-unit ms\)"):
        read(path)
    for traces in (read(path, time_unit="ms"), read(path, dt=0.01)):
        assert (traces.dt, traces.time[0]) == (0.01, pytest.approx(13))


def test_assumed_units_are_logged(write_timestamps, caplog):
    assert read(write_timestamps(np.arange(30) * 0.1)).time_unit == "s"
    assert "taken as seconds" in caplog.text
    assert read(write_timestamps(np.arange(30))).time_unit == "frame"
    assert "frame number" in caplog.text


@pytest.mark.parametrize(
    ("top", "dt"),
    [
        ("Time (ms)\tI\n", 5e-4),
        ("t_us\tI\n", 5e-7),
        ("time [µs]\tI\n", 5e-7),
        ("TimeMs\tI\n", 5e-4),
        ("t/min\tI\n", 30),
        ("time\tI\nms\tpA\n", 5e-4),
        ("time\tI\n(ms)\t\n", 5e-4),
        ("# first column: time in ms\n", 5e-4),
    ],
)
def test_stated_units(write_timestamps, top, dt):
    assert read(write_timestamps(np.arange(30) * 0.5, top=top)).dt == pytest.approx(dt)


def test_an_undecodable_unit_is_not_seconds(write_timestamps):
    path = write_timestamps(np.arange(30) * 0.5, top="time (µs)\tI\n")
    path.write_bytes(path.read_text(encoding="utf-8").encode("cp1252"))
    with pytest.raises(ValueError, match=r"unit.*is unknown"):
        read(path)


def test_files_must_share_a_frame_time(write_timestamps, write_file):
    fast, slow = (
        write_timestamps(np.arange(30) * 0.1, "a.txt"),
        write_timestamps(np.arange(30) * 0.2, "b.txt"),
    )
    with pytest.raises(ValueError, match="same frame time"):
        read([fast, slow], dt=0.1)
    bare = write_file(RNG.normal(size=(30, 1)), "c.txt")
    with pytest.raises(ValueError, match="'c' has none"):
        read([fast, bare])
    assert read([fast, bare], dt=0.1).sizes["frame"] == 60


def test_dt_overrides_with_a_note(write_timestamps):
    traces = read(write_timestamps(np.arange(30) * 0.1, top="time (s)\tx\n"), dt=1e-4)
    assert traces.dt == 1e-4 and "replaces" in traces.notes
