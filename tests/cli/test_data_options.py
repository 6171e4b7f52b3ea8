"""The traces that `smtrace fit` passes to the fit, which is a substitute here."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import smtrace as smt
from smtrace import fitting
from smtrace.cli import main
from tests.app.driver import simulate_fret_csv

AGGREGATE = "m3"


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("day1")
    for index in range(7):
        Path(f"day1/m{index}.csv").write_bytes(simulate_fret_csv(300, index, 2500 if index == 3 else 1000))


@pytest.fixture
def capture_fit(monkeypatch):
    def run_command(arguments):
        calls = []

        def record_call(traces, model, masks, **options):
            calls.append(traces if masks or "mask" not in traces else traces.drop_vars("mask"))
            raise KeyboardInterrupt

        monkeypatch.setattr(fitting, "fit_unwarned", record_call)
        result = CliRunner().invoke(main, f"fit -o out {arguments}".split(), catch_exceptions=False)
        return calls[0] if calls else result.output

    return run_command


def list_rejected(traces):
    return smt.screen_molecules(traces).query("not included")["trace"].tolist()


def test_exclude_and_crop(capture_fit):
    traces = capture_fit("day1 --exclude m0 --exclude m1 --crop 10,5000")
    assert np.bincount(traces["trace"]).tolist() == [290] * 5
    assert list_rejected(traces) == [AGGREGATE]
    assert "mask" not in capture_fit("day1 --exclude m0 --published")


@pytest.mark.parametrize("option", [f"--include {AGGREGATE}", "--no-screen", "--selection selection.json"])
def test_a_rejection_can_be_overruled(capture_fit, option):
    Path("selection.json").write_text(json.dumps({"accepted": [AGGREGATE]}))
    assert list_rejected(capture_fit(f"day1 {option}")) == []


def test_corrections_and_a_laser_change(capture_fit):
    traces = capture_fit("day1 --gamma 1.2 --laser-change 100")
    assert smt.estimate_corrections(traces).set_index("factor").loc["gamma", "estimate"] == 1.2
    assert set(smt.mask_table(traces).query("reason == 'other laser'")["start"]) == {100}


def test_sample_sheet(capture_fit):
    Path("sheet.csv").write_text("path,condition,force\nday1/m0.csv,low,5\nday1/m[12].csv,high,9\n")
    assert capture_fit("--conditions sheet.csv")["force"].values.tolist() == [5, 9, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either FILES or --conditions"),
        ("day1 --conditions sheet.csv", "either FILES or --conditions"),
        ("day1 --exclude m9", "no trace 'm9'"),
        ("day1 --crop 50", "--crop needs START,STOP"),
        ("day1 --no-masks --laser-change 5", "--no-masks excludes"),
    ],
)
def test_invalid_options_are_refused(capture_fit, arguments, message):
    assert message in capture_fit(arguments)
