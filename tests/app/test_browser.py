import asyncio
import re
import runpy
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.websocket import websocket_connect

import smtrace as smt
from tests.app.driver import (
    click_button,
    fill_field,
    get_field,
    open_section,
    open_tab,
    simulate_csv,
    upload_files,
    wait_for_text,
)

ODD_NAME = """=1+1 <script>alert(1)<img src=x onerror=alert(2)> $$a$$ "é' """.strip()
FRAME_COUNT, DT = 2000, 0.02


def download_archive(page, directory):
    with page.expect_download() as download:
        click_button(page, "Download results")
    with zipfile.ZipFile(download.value.path()) as archive:
        archive.extractall(directory)
    return download.value.suggested_filename


def assert_no_horizontal_overflow(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    controls = page.locator(":is(button, select, input):not(.scroll *)").locator("visible=true")
    assert (
        controls.evaluate_all("all => Math.max(0, ...all.map(c => c.getBoundingClientRect().right))") <= width
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::smtrace.analysis.verdict.UntrustedFitWarning")  # the app picks the seed
def test_upload_to_download_and_the_script_repeats_the_fit(page, tmp_path):
    click_button(page, "Fit")
    wait_for_text(page, "there are no traces yet")
    names = [ODD_NAME, "spare"]
    upload_files(
        page, {f"{name}.csv": simulate_csv(FRAME_COUNT, seed, "time") for seed, name in enumerate(names)}
    )
    wait_for_text(page, "“Time unit”")
    get_field(page, "Time unit").select_option("us")
    wait_for_text(page, "Traces: 2 · Frames: 4,000 · Channels: signal · Frame time: 2e-05 s")

    fill_field(page, "From frame", "100")
    page.get_by_alt_text(f"Trace {ODD_NAME}, frames 100 to").wait_for()
    click_button(page, "Crop to the frames shown")
    click_button(page, "Next")
    page.get_by_text("Include this trace").click()
    wait_for_text(page, "Excluded: spare")
    open_section(page, "Sampling")
    fill_field(page, "Chains", "2")
    get_field(page, "Frame time (s)").fill(str(DT))  # and no Enter
    click_button(page, "Fit")
    wait_for_text(page, "Finished.")
    for text in ("2 levels", f"{ODD_NAME} (frames 100 to {FRAME_COUNT})", "spare.csv", "0.02 s"):
        expect(page.locator("#results")).to_contain_text(text)
    open_tab(page, "Fitted traces")
    page.get_by_alt_text(f"Trace {ODD_NAME}, frames 0 to 1900").wait_for()
    open_tab(page, "Python")
    assert re.fullmatch(r"smtrace-1-1-script.*-\d{8}-\d{6}\.zip", download_archive(page, tmp_path))
    assert page.locator("pre").text_content() == (tmp_path / "repeat.py").read_text(encoding="utf-8")

    fitted = smt.load(tmp_path / "results" / "posterior.nc")
    assert fitted["observed_data"]["trace_name"].values.tolist() == [ODD_NAME]
    np.testing.assert_allclose(np.diff(fitted["observed_data"]["time"]), [DT] * 1899)
    np.testing.assert_allclose(smt.levels(fitted)["level"], [0, 1], atol=0.1)
    assert set(pd.read_csv(tmp_path / "results" / "idealized.csv")["trace"]) == {f"'{ODD_NAME}"}
    with chdir(tmp_path):
        repeated = runpy.run_path("repeat.py")["idata"]
    np.testing.assert_array_equal(repeated["posterior"]["rate"], fitted["posterior"]["rate"])

    fill_field(page, "Draws", "1000000")
    wait_for_text(page, "Outdated: the model, priors or sampling settings have changed")
    assert download_archive(page, tmp_path / "old").endswith("-outdated.zip")
    assert "Outdated" in (tmp_path / "old/results/report.html").read_text(encoding="utf-8")
    click_button(page, "Fit")
    wait_for_text(page, re.compile(r"Sampling: [1-9]\d\d"))
    click_button(page, "Stop")
    wait_for_text(page, "Stopped. The draws so far are shown.")
    wait_for_text(page, "interrupted")

    upload_files(page, {"saved.nc": (tmp_path / "results/posterior.nc").read_bytes()}, "Open a saved result")
    wait_for_text(page, "Opened from saved.nc")
    for width in (800, 390):
        assert_no_horizontal_overflow(page, width)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto((tmp_path / "results/report.html").as_uri())
    assert_no_horizontal_overflow(page, 390)
    assert page.locator("table").first.bounding_box()["width"] <= 390
    assert page.get_by_alt_text("Dwell survival").bounding_box()["width"] >= 190  # 85 px per inch


def test_editing_with_mouse_and_keyboard(page, tmp_path):
    upload_files(page, {f"t{index}.csv": simulate_csv(300, index) for index in range(6)})
    page.get_by_alt_text("Trace t0").wait_for()
    for _ in range(3):  # faster than the figures are drawn
        click_button(page, "Next")
        get_field(page, "Include this trace").click()
    wait_for_text(page, "Excluded: t1, t2, t3")
    expect(get_field(page, "Include this trace")).not_to_be_checked()
    for key in ("ArrowLeft", "x", "ArrowRight", "ArrowRight", "x"):
        page.keyboard.press(key)
    wait_for_text(page, "Excluded: t1, t3, t4")

    page.get_by_alt_text("Trace t4").wait_for()
    box = page.locator("[data-zoom]").locator("visible=true").bounding_box()  # a redraw replaces the image
    page.mouse.move(box["x"] + 62 + (box["width"] - 72) / 2, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + 100)
    page.mouse.up()
    page.keyboard.press("c")
    wait_for_text(page, "Cropped: t4 (frames 150 to 300)")
    for width in (800, 390):
        assert_no_horizontal_overflow(page, width)

    prompts = []
    page.on("dialog", lambda dialog: (prompts.append(dialog.type), dialog.dismiss()))
    upload_files(page, {"other.csv": simulate_csv(50, 0)})
    page.evaluate("setTimeout(() => location.reload())")
    upload_files(page, {"bad.nc": b"not a result"}, "Open a saved result")
    page.mouse.wheel(0, 5000)
    expect(page.get_by_text("bad.nc: cannot be opened")).to_be_in_viewport(ratio=1, timeout=60_000)
    assert sorted(prompts) == ["beforeunload", "confirm"]
    wait_for_text(page, "Excluded: t1, t3, t4")


def test_choosing_a_corrected_file_again_reads_it(page, tmp_path):
    for frame_count in (100, 250_000):  # the second arrives in several chunks
        (tmp_path / "trace.csv").write_bytes(simulate_csv(frame_count, 0))
        (chooser := page.get_by_label("Choose or drop trace files")).set_input_files(tmp_path / "trace.csv")
        wait_for_text(page, f"Frames: {frame_count:,}")
        assert chooser.input_value() == ""  # or a browser would not report the same choice as a change


def test_only_the_apps_own_page_may_connect(address):
    url = urlsplit(address)
    assert url.hostname == "127.0.0.1"

    async def connect_from_other_origin():
        origin = {"Origin": f"http://127.0.0.1:{url.port + 1}"}
        await websocket_connect(HTTPRequest(f"ws://{url.netloc}/ws", headers=origin))

    with ThreadPoolExecutor() as thread, pytest.raises(HTTPClientError, match="403"):
        thread.submit(
            asyncio.run, connect_from_other_origin()
        ).result()  # Playwright holds this thread's loop
