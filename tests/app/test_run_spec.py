"""The exported script builds the traces and the model that the app fitted."""

import pytest
import xarray as xr

import smtrace as smt
from smtrace.app.data_set import Source
from smtrace.app.sources import Uploads
from tests.app.driver import simulate_csv, simulate_fret_csv

NAMES = ["a'\"$é", "=1+1", "<script>", "aggregate", "e", "f", "g"]
FILES = {
    f"{name}.csv": simulate_fret_csv(300, seed, 2500 if name == "aggregate" else 1000)
    for seed, name in enumerate(NAMES)
}


def assert_script_matches_fit(user, directory, monkeypatch):
    traces, result = user.run_fit(), user.session.result
    result.spec.write_uploads(directory)
    monkeypatch.chdir(directory)
    exec(result.script.partition("idata = ")[0], scope := {})
    xr.testing.assert_equal(scope["traces"].drop_vars("source_file"), traces.drop_vars("source_file"))
    assert scope["model"] == result.idata["model"]
    return traces


@pytest.mark.parametrize(
    ("commands", "frame_count", "fitted_count"),
    [
        ([], 2100, 6 * 240),
        ([("aggregate", "toggle_inclusion")], 2100, 7 * 240),
        ([("e", "toggle_reason", "2"), ("aggregate", "toggle_masks")], 2100, 6 * 300),
        ([(NAMES[0], "toggle_masks"), (NAMES[1], "toggle_inclusion")], 1800, 4 * 240 + 300),
        ([(NAMES[2], "zoom_frames", "200", ""), (None, "crop_trace")], 1900, 5 * 240 + 40),
    ],
)
def test_script_repeats_the_edits(user, tmp_path, monkeypatch, commands, frame_count, fitted_count):
    user.upload_files(FILES)
    for name, command, *arguments in commands:
        if name:
            user.send_command("loaded.select_trace", user.session.masked.names.index(name))
        user.send_command(f"loaded.{command}", *arguments)
    traces = assert_script_matches_fit(user, tmp_path, monkeypatch)
    assert traces.sizes["frame"] == frame_count
    assert (traces["mask"] == 0).sum() == pytest.approx(fitted_count, abs=14)  # frames beside a bleach


def test_script_repeats_the_model(user, tmp_path, monkeypatch):
    user.upload_files({"a.csv": simulate_csv(50, 0)})
    user.set_settings(published="on", nodes="5, 7", basis="linear", prior_noise="0.1 0.2", prior_gamma="2")
    assert_script_matches_fit(user, tmp_path, monkeypatch)
    priors = smt.Priors(noise=(0.1, 0.2), gamma=2)
    assert user.session.result.idata["model"] == smt.ICON.published(
        nodes=(5, 7), basis="linear", priors=priors
    )


def test_excluding_every_trace_is_refused(user):
    user.upload_files({"a.csv": simulate_csv(50, 0)})
    user.send_command("loaded.toggle_inclusion")
    user.send_command("start_fit")
    assert "every trace is excluded" in user.get_text("alert")


@pytest.mark.parametrize("name", ["../x.csv", "../../x.csv", "..\\x.csv", "C:x.csv", "{outside}/x.csv"])
def test_an_upload_stays_in_its_directory(tmp_path, name):
    directory = tmp_path / "deep" / "temporary" / "data"
    Uploads((name.format(outside=tmp_path),), (b"1",)).write_files(directory)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [directory / "x.csv"]


@pytest.mark.parametrize("names", [("..",), ("",), ("a\0b",), ("x" * 300,), ("a/x.csv", "b/x.csv")])
def test_a_name_that_cannot_be_kept_is_refused(names):
    with pytest.raises(ValueError, match="rename the file"):
        Source(Uploads(names, (b"1\n2\n",) * len(names))).read_traces()


def load_two_conditions(user):
    user.upload_files(FILES)
    user.set_data_fields(leakage="0.05 0.01", laser_change="280")
    user.send_command("loaded.toggle_inclusion")
    user.send_command("add_data_set")
    user.set_data_fields(condition="50 nM", covariates="concentration = 50", dt="0.2")
    user.upload_files(FILES)
    assert user.get_text("edits") == ""
    user.send_command("select_data_set", "0")


def test_script_repeats_conditions_and_corrections(user, tmp_path, monkeypatch):
    load_two_conditions(user)
    user.set_data_fields(condition="5 nM", covariates="concentration = 5")
    traces = assert_script_matches_fit(user, tmp_path, monkeypatch)
    assert traces["concentration"].values.tolist() == [5] * 6 + [50] * 7
    assert traces["frame_time"].values.tolist() == pytest.approx([0.1] * 6 + [0.2] * 7)
    assert set(traces["declared_leakage"].values) == {0.05}
    assert smt.mask_table(traces)["reason"].value_counts()["other laser"] == 6
    user.send_command("remove_data_set")
    assert user.get_text("notice").startswith("Outdated")
    assert user.run_fit().attrs["dt"] == 0.2


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({}, "only one of 'condition 1' and '50 nM' has the covariate 'concentration'"),
        ({"condition": "50 nM", "covariates": "concentration=5"}, "two conditions are named '50 nM'"),
        ({"covariates": "concentration=5", "leakage": ""}, "must have the same FRET corrections"),
        ({"covariates": "5"}, "“Covariates”: '5' must be"),
    ],
)
def test_conditions_that_cannot_be_fitted_together_are_refused(user, texts, message):
    load_two_conditions(user)
    user.set_data_fields(**texts)
    user.send_command("start_fit")
    assert message in user.get_text("alert")
