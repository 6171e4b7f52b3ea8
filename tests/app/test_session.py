"""The fit uses what the page shows, and a result that no longer matches the page says so."""

import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import smtrace as smt
from smtrace.app.transfer import MAX_UPLOAD_BYTES, UploadBuffer
from smtrace.cli import main
from smtrace.models.terms import TERMS
from tests.app.driver import simulate_csv, simulate_fret_csv

DAY_1, DAY_2 = (
    {f"trace{index}.csv": simulate_csv(200, 3 * day + index) for index in range(3)} for day in range(2)
)
NO_UNIT = {"bare.csv": simulate_csv(200, 0, "time")}
UNREADABLE = {"bad.npy": b"not an array"}
MOLECULES = {
    f"m{index}.csv": simulate_fret_csv(300, index, 2500 if index == 3 else 1000) for index in range(12)
}


def list_names(traces):
    return traces["trace_name"].values.tolist()


def test_edits_do_not_pass_to_other_files_of_the_same_names(user):
    user.upload_files(DAY_1)
    user.send_command("loaded.toggle_inclusion")
    user.send_command("loaded.step_trace", "1")
    user.send_command("loaded.zoom_frames", "50", "120")
    user.send_command("loaded.crop_trace")
    assert dict(user.run_fit().sizes) == {"frame": 270, "channel": 1, "trace_name": 2}
    user.upload_files(DAY_2)
    assert user.get_text("edits") == ""
    assert user.run_fit().sizes["frame"] == 600


@pytest.mark.parametrize(("option", "dt"), [({"time_unit": "us"}, 2e-5), ({"dt": "3"}, 3)])
def test_reading_options_do_not_pass_to_the_next_files(user, option, dt):
    user.upload_files(NO_UNIT)
    user.set_data_fields(**option)
    assert user.run_fit().attrs["dt"] == pytest.approx(dt)
    stale_form = user.data_fields
    user.upload_files(DAY_1)
    user.page.apply_fields(stale_form)  # a command that left the browser before the new form arrived
    assert user.run_fit().attrs["dt"] == pytest.approx(0.02)


def test_reading_options_set_before_the_first_upload_apply_to_it(user):
    user.set_data_fields(time_unit="ms")
    user.upload_files(NO_UNIT)
    assert user.data_fields["time_unit"] == "ms"
    assert user.run_fit().attrs["dt"] == pytest.approx(0.02)


def test_fit_during_a_read_waits_for_the_new_files_and_frame_time(user):
    user.upload_files(DAY_1)
    user.upload_files(NO_UNIT, wait=False)
    user.data_fields["dt"] = "0.5"
    traces = user.run_fit()
    assert (list_names(traces), traces.attrs["dt"]) == (["bare"], 0.5)


def test_fit_after_a_failed_upload_is_refused_and_the_message_stays(user):
    user.upload_files(DAY_1)
    user.upload_files(UNREADABLE)
    user.send_command("start_fit")
    assert user.session.result is None
    assert user.get_text("alert").startswith("bad.npy: ")
    assert not user.view.flags["loaded"]


def test_ambiguous_file_names_the_apps_field(user):
    user.upload_files(NO_UNIT)
    assert "“Time unit”" in user.get_text("alert")
    assert "--" not in user.get_text("alert")
    user.set_data_fields(time_unit="ms", columns="[2]")
    assert user.get_text("alert") == ""


@pytest.mark.parametrize("channels", ["Donor, Acceptor", "Cy3, Cy5"])
def test_renamed_dye_channels_keep_their_bleach_masks(user, channels):
    user.upload_files(dict(list(MOLECULES.items())[:2]))
    user.set_data_fields(channels=channels)
    assert "donor bleached" in user.get_text("reasons")
    assert user.run_fit()["mask"].sum() > 0


@pytest.mark.parametrize(
    ("change", "subject"),
    [
        (lambda user: user.upload_files(DAY_2), "files"),
        (lambda user: user.set_data_fields(dt="0.2"), "reading options"),
        (lambda user: user.send_command("loaded.toggle_inclusion"), "edits"),
        (lambda user: user.set_settings(n_states="3"), "model"),
        (lambda user: user.set_settings(prior_noise="0.1"), "priors"),
    ],
)
def test_a_change_marks_the_result_as_outdated(user, change, subject):
    user.upload_files(DAY_1)
    user.run_fit()
    assert user.get_text("notice") == ""
    change(user)
    assert user.get_text("notice").startswith("Outdated")
    assert subject in user.get_text("notice")
    assert "Finished" not in user.get_text("status")


def test_undoing_a_change_makes_the_result_current_again(user):
    user.upload_files(DAY_1)
    user.run_fit()
    user.send_command("loaded.toggle_inclusion")
    user.send_command("loaded.clear_edits")
    assert user.get_text("notice") == ""


def test_a_fit_stopped_before_its_first_draw_marks_the_earlier_result(user):
    user.upload_files(DAY_1)
    user.run_fit()
    user.start_slow_fit()
    user.send_command("stop_fit")
    assert user.get_text("status") == "Stopped before the first draw."
    assert user.get_text("notice").startswith("Outdated")


def test_an_upload_during_a_fit_marks_its_result(user):
    user.upload_files(DAY_1)
    user.start_slow_fit()
    user.upload_files(DAY_2, wait=False)
    user.finish_work()
    assert "Finished" not in user.get_text("status")
    assert "files have changed" in user.get_text("notice")


def test_a_download_during_a_refit_holds_the_new_result(user, monkeypatch):
    monkeypatch.setattr(
        "smtrace.app.results.Result.build_download", lambda result, reason, _: (result, reason)
    )
    user.upload_files(DAY_1)
    user.run_fit()
    user.set_settings(n_states="2")
    user.start_slow_fit()
    user.send_command("download_results", wait=False)
    user.finish_work()
    [(result, outdated_reason)] = user.downloads
    assert (result.idata["model"], outdated_reason) == (smt.HMM(2), "")


def test_a_shorter_trace_opens_whole_after_a_crop(user):
    user.upload_files({"long.csv": simulate_csv(900, 0), "short.csv": simulate_csv(60, 1)})
    user.send_command("loaded.zoom_fractions", 0.9, 0.5)
    assert user.page.loaded.window == (450, 810)
    user.send_command("loaded.crop_trace")
    user.send_command("loaded.step_trace", "1")
    assert user.page.loaded.window == (0, 60)
    user.send_command("loaded.zoom_frames", "70", "500")
    assert user.page.loaded.window == (59, 60)
    assert user.get_text("loaded-trace") == "long (cropped) short"


def test_traces_sort_by_a_statistic_and_a_rejection_can_be_overruled(user):
    user.upload_files(MOLECULES)
    assert "m3 (rejected: multiple dyes)" in user.get_text("loaded-trace")
    assert not smt.select_traces(user.run_fit(), "m3")["mask"].isin(0).any()
    user.send_command("loaded.sort_traces", "brightness")
    user.send_command("loaded.sort_traces", "brightness")
    assert (user.page.loaded.name, user.view.values["included"]) == ("m3", False)
    user.send_command("loaded.toggle_inclusion")
    assert np.mean(smt.select_traces(user.run_fit(), "m3")["mask"] == 0) == pytest.approx(0.8, abs=0.02)
    user.send_command("loaded.turn_page", "1")
    assert "Trace 11 of 12" in user.get_text("trace-list")


def test_a_saved_selection_restores_the_edits_and_is_refused_for_other_traces(user):
    user.upload_files(MOLECULES)
    user.send_command("loaded.zoom_frames", "5", "100")
    for command in ("crop_trace", "toggle_masks", "toggle_inclusion"):
        user.send_command(f"loaded.{command}")
    user.send_command("loaded.toggle_reason", "2")
    user.send_command("loaded.select_trace", "3")
    user.send_command("loaded.toggle_inclusion")
    edits = user.session.data_set.edits
    user.send_command("save_selection")
    selection = dict(user.downloads)
    user.upload_files(MOLECULES)
    user.upload_files(selection, "open_selection")
    assert user.session.data_set.edits == edits
    user.upload_files(DAY_1)
    user.upload_files(selection, "open_selection")
    assert "not in these files: m0, m3" in user.get_text("alert")


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"exclude": []}, "no keys but"),
        ({"excluded": "trace0"}, "must be a list"),
        ({"crop": {"trace0": [10, 900]}}, "within 0 to 200"),
        ({"masks_off": ["dim"]}, "holds 'dim'"),
    ],
)
def test_an_invalid_selection_is_refused(user, selection, message):
    user.upload_files(DAY_1)
    user.upload_files({"selection.json": json.dumps(selection).encode()}, "open_selection")
    assert message in user.get_text("alert")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "hmm"}, "“Model” = hmm needs “States”"),
        ({"prior_level_mean": "1,5"}, "“level_mean”: '1,5' is ambiguous"),
        ({"prior_noise": "-1"}, "prior noise must be positive"),
        ({"chains": "many"}, "“Chains”: 'many' is not an integer"),
    ],
)
def test_invalid_settings_are_refused_by_their_label(user, settings, message):
    user.upload_files(DAY_1)
    user.set_settings(**settings)
    user.send_command("start_fit")
    assert message in user.get_text("alert")
    assert user.get_text("status") == "Not fitted."


@pytest.mark.parametrize("term", TERMS, ids=lambda term: term.name)
def test_every_term_has_a_field(user, term):
    assert f'name="{term.name}"' in user.page.render_layout()
    user.set_settings(**{term.name: "off"})
    assert getattr(user.session.spec.build_model(), term.name) is False


def test_a_simulated_example_is_read_like_any_upload(user):
    user.send_command("load_example", "FRET")
    assert "Traces: 3 · Frames: 2,400 · Channels: donor, acceptor" in user.get_text("data-description")
    assert "simulated-FRET-1.csv" in user.get_text("data-description")


def test_an_oversized_or_truncated_upload_is_refused():
    buffer = UploadBuffer()
    with pytest.raises(ValueError, match="the limit is 1 GB"):
        buffer.pop_uploads(["a.csv"], [MAX_UPLOAD_BYTES + 1])
    buffer.append_chunk(0, "MTIz")
    with pytest.raises(ValueError, match="choose them again"):
        buffer.pop_uploads(["a.csv"], [4])


def test_the_command_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "panel", None)
    monkeypatch.delitem(sys.modules, "smtrace.app.launch", raising=False)
    result = CliRunner().invoke(main, ["app"])
    assert result.exit_code == 2
    assert 'pip install ".[app]"' in result.stderr
