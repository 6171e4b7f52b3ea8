import os
import subprocess
import sys
import zipfile

import pytest
from click.testing import CliRunner

from smtrace import read
from smtrace.cli import main
from smtrace.io.manifest import record_exported_files


def test_directory_is_read_in_natural_order_and_other_files_are_skipped(write_file, fret, tmp_path):
    for number in (10, 2, 1):
        write_file(fret[: 10 + number], f"run [1]/trace_{number}.DAT")
    write_file("Recorded on Monday.\nLaser at 20 mW, 2 hours\n", "run [1]/notes.txt")
    write_file("state\tt_start (s)\tt_dwell (s)\n1\t0\t2.5\n2\t2.5\t0.7\n", "run [1]/dwells.txt")
    write_file("gain 3\n", "run [1]/camera.cfg")
    write_file("\0", "run [1]/._trace_1.dat")
    for options in ({}, {"columns": [2, 3]}):
        traces = read(tmp_path / "run [1]", **options)
        assert list(traces.trace_name) == ["trace_1", "trace_2", "trace_10"]
        assert all(name in traces.notes for name in ("notes.txt", "dwells.txt", "camera.cfg"))


def test_corrupt_trace_in_a_directory_is_not_skipped(write_file, fret, tmp_path):
    write_file(fret, "a.dat")
    write_file([*fret, [2.0, "x", 3]], "b.dat")
    with pytest.raises(ValueError, match=r"b\.dat: column 2"):
        read(tmp_path)


def test_patterns_lists_and_repeated_names(write_file, fret, tmp_path):
    first, second = write_file(fret, "day1/a.dat"), write_file(fret, "day2/a.dat")
    assert list(read(tmp_path / "**" / "*.dat").trace_name) == ["day1/a", "day2/a"]
    assert list(read([second, first, second]).trace_name) == ["day2/a", "day1/a"]
    for source, cause in [
        (tmp_path, "only directories"),
        (tmp_path / "b.dat", "no such file"),
        (tmp_path / "*.csv", "no file matches"),
        ([], "no files"),
        ([1.0, 2.0], "as_traces"),
        (write_file("", "day1/empty.dat"), "is empty"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(source)


def test_info(write_file, fret):
    path = write_file(fret * [1000, 1, 1], "=1+1 <é>.dat")
    refused = CliRunner().invoke(main, ["info", str(path)])
    assert refused.exit_code == 2 and "--time-unit ms" in refused.stderr
    accepted = CliRunner().invoke(main, ["info", str(path), "--time-unit", "ms", "--columns", "2, 3"])
    assert accepted.exit_code == 0
    for part in ("frames      40", "frame time  0.05 s", "donor", "acceptor", "=1+1 <é>"):
        assert part in accepted.stdout


def test_help_imports_nothing_heavy():
    script = "import sys, smtrace.cli.info; assert not {'jax', 'pandas', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("params.txt", "0.05\n300\n20\n1\n"),
        ("acquisition.txt", "exposure 0.05\ngain 300\npower 20\nframes 1000\n"),
        ("camera.csv", "name,value\nexposure,0.05\ngain,300\ntime,12\n"),
        ("camera.txt", "frames = 1000\ntime = 50\ngain = 3\n"),
        ("laser.txt", "Laser power\n20\n"),
        ("laser.csv", "exposure,gain,power\n0.05,300,20\n"),
        ("day.txt", "Slide 3\n20 mW\n"),
    ],
)
def test_settings_and_notes_are_not_traces(write_file, fret, tmp_path, name, content):
    write_file(fret[:, 1:2], "trace.txt")
    write_file(content, name)
    traces = read(tmp_path)
    assert list(traces.trace_name) == ["trace"] and name in traces.notes


def test_zip_skips_hidden_directories_and_notes_unknown_extensions(write_file, fret, tmp_path):
    content = write_file(fret).read_text()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("day/a.dat", "day/b.dat", "day/.ipynb_checkpoints/a-checkpoint.dat", "day/c.trace"):
            archive.writestr(name, content)
    traces = read(tmp_path / "a.zip")
    assert list(traces.trace_name) == ["a", "b"] and "c.trace" in traces.notes


def test_pattern_inside_a_directory_with_brackets(write_file, fret, tmp_path):
    for name in ("day[1]/a.dat", "day[1]/b.dat", "day1/c.dat"):
        write_file(fret, name)
    assert list(read(tmp_path / "day[1]" / "*.dat").trace_name) == ["a", "b"]
    assert list(read(tmp_path / "day[1]" / "[ac].dat").trace_name) == ["a"]


def test_exported_files_are_not_read_again(write_file, fret, tmp_path):
    write_file(fret, "a.dat")
    write_file(fret, "levels.csv")
    write_file(fret, "checkpoint/draws.dat")
    record_exported_files(tmp_path, ["levels.csv"])
    for source in (tmp_path, tmp_path / "**" / "*"):
        traces = read(source, dt=0.05)
        assert list(traces.trace_name) == ["a"] and "skipped" not in traces.notes


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such a file name")
def test_undecodable_file_name_gives_valid_unicode(write_file, fret):
    traces = read(write_file(fret, os.fsdecode(b"5\xb5M.dat")))
    assert (traces.trace_name.item(), traces.source_file.item()) == (r"5\xb5M", r"5\xb5M.dat")
