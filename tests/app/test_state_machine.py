"""Random sequences of actions. The reference is built from the page's text, never from its state."""

import random
import re
from io import BytesIO

import numpy as np
import pandas as pd
import pytest

import smtrace as smt
from tests.app.driver import simulate_csv

# The same names hold different molecules in each upload.
UPLOADS = [{f"t{index}.csv": simulate_csv(40, 3 * day + index) for index in range(3)} for day in range(2)]
UPLOADS += [{"t0.csv": simulate_csv(30, 9)}, {"bad.npy": b"not an array"}]
STEP_COUNT = 120


def perform_random_action(user, rng, files):
    """Return the files that the user chose last."""
    wait = user.may_finish_fit.is_set() and rng.random() < 0.5
    match rng.choice(
        ["upload", "dt", "model", "step", "include", "crop", "clear", "slow", "stop", *["fit"] * 3]
    ):
        case "upload":
            user.upload_files(files := rng.choices(UPLOADS, [3, 3, 2, 1])[0], wait=wait)
        case "dt":
            user.set_data_fields(dt=rng.choice(["", "", "0.5", "2", "fast"]), wait=wait)
        case "model":
            user.set_settings(n_states=rng.choice(["", "2", "3"]), seed=rng.choice(["", "1"]), wait=wait)
        case "step":
            user.send_command("loaded.step_trace", "1", wait=wait)
        case "include":
            user.send_command("loaded.toggle_inclusion", wait=wait)
        case "crop":
            user.send_command(
                "loaded.zoom_frames", str(rng.randrange(10)), str(rng.randrange(20, 50)), wait=wait
            )
            user.send_command("loaded.crop_trace", wait=wait)
        case "clear":
            user.send_command("loaded.clear_edits", wait=wait)
        case "slow":
            user.start_slow_fit()
        case "stop":
            user.send_command("stop_fit", wait=False)
            user.wait_until(lambda: not user.session.runner)
        case "fit":
            user.send_command("start_fit", wait=False)
            user.finish_work()
    return files


def assert_result_matches_page(user, files):
    user.wait_until(lambda: user.session.get_reading(user.session.data_set))
    fitted, edits = user.session.result.idata, user.get_text("edits")
    excluded = re.search(r"Excluded: ((?:t\d(?:, )?)+)", edits)
    signals = {}
    for file_name, content in files.items():
        name = file_name.removesuffix(".csv")
        crop = re.search(rf"{name} \(frames (\d+) to (\d+)\)", edits)
        if not (excluded and name in excluded[1]):
            signals[name] = pd.read_csv(BytesIO(content))["signal"][
                slice(*map(int, crop.groups())) if crop else slice(None)
            ]
    assert fitted["traces"]["trace_name"].values.tolist() == list(signals)
    np.testing.assert_allclose(fitted["traces"]["signal"][:, 0], np.concatenate(list(signals.values())))
    assert fitted["traces"].attrs["dt"] == pytest.approx(float(user.data_fields["dt"] or 0.02))
    assert f"Frame time: {fitted['traces'].attrs['dt']:.6g} s" in user.get_text("data-description")
    state_count, seed = user.settings.get("n_states"), user.settings.get("seed")
    assert fitted["model"] == (smt.HMM(int(state_count)) if state_count else smt.ICON())
    assert fitted["sampling"] == ({"seed": int(seed)} if seed else {})


@pytest.mark.parametrize("seed", range(4))
def test_a_result_shown_as_current_matches_the_data_and_settings_shown(user, seed):
    rng, files, current_count, outdated_count = random.Random(seed), {}, 0, 0
    for _ in range(STEP_COUNT):
        files = perform_random_action(user, rng, files)
        assert "unexpectedly" not in user.get_text("alert")
        if user.view.flags.get("result") and not user.get_text("notice"):
            assert_result_matches_page(user, files)
            current_count += 1
        elif user.view.flags.get("result"):
            assert user.get_text("status") != "Finished."
            outdated_count += 1
    assert min(current_count, outdated_count) >= 5
