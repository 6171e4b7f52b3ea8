"""Downloads and the report in Firefox. Playwright cannot drive a stock one, so this uses WebDriver BiDi."""

import asyncio
import json
import re
import shutil
import subprocess
import zipfile

import pytest
from tornado.websocket import websocket_connect

import smtrace as smt
from tests.simulated.ground_truth import build_hopping_truth

FIREFOX = shutil.which("firefox")
TIMEOUT, POLL_INTERVAL = 180, 0.2  # seconds


@pytest.fixture
def firefox_url(tmp_path):
    """The socket of a Firefox that saves downloads in `tmp_path`."""
    (profile := tmp_path / "profile").mkdir()
    preferences = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [FIREFOX, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(match[0] for line in process.stderr if (match := re.search(r"ws://\S+", line)))
        finally:
            process.terminate()


class Tab:
    def __init__(self, socket):
        self.socket, self.context = socket, None

    async def send_command(self, method, **params):
        await self.socket.write_message(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(await self.socket.read_message())
        assert reply["type"] == "success", reply
        return reply["result"]

    async def open_url(self, url):
        self.context = (await self.send_command("browsingContext.create", type="tab"))["context"]
        await self.send_command("browsingContext.navigate", context=self.context, url=url, wait="complete")

    async def evaluate_script(self, expression):
        options = {"target": {"context": self.context}, "awaitPromise": False, "userActivation": True}
        reply = await self.send_command("script.evaluate", expression=expression, **options)
        assert reply["type"] == "success", reply
        return reply["result"]

    async def wait_for_element(self, selector, text):
        """Return the first visible match that holds `text`, shadow roots included."""
        script = f"""(function find(root) {{
            const all = [...root.querySelectorAll("*")];
            const visible = all.filter(e => e.matches("{selector}") && e.checkVisibility());
            return visible.find(e => e.textContent.includes("{text}"))
                ?? all.map(e => e.shadowRoot && find(e.shadowRoot)).find(Boolean);
        }})(document)"""
        while (element := await self.evaluate_script(f"window.element = {script}"))["type"] != "node":
            await asyncio.sleep(POLL_INTERVAL)
        return element


async def download_and_open_report(url, address, directory):
    """Return the report's width at 390 pixels, and the width of its narrowest image."""
    tab = Tab(await websocket_connect(f"{url}/session"))
    await tab.send_command("session.new", capabilities={})
    await tab.open_url(address)
    await tab.wait_for_element("p, div", "Choose trace files, or")
    await tab.wait_for_element("label", "Open a saved result")
    field = await tab.evaluate_script("element.control")
    files = [str(directory / "saved.nc")]
    await tab.send_command("input.setFiles", context=tab.context, element=field, files=files)
    await tab.wait_for_element("p, div", "Opened from saved.nc")
    await tab.wait_for_element("button", "Download results")
    await tab.evaluate_script("element.click()")
    while not (archives := list(filter(zipfile.is_zipfile, directory.glob("*.zip")))):
        await asyncio.sleep(POLL_INTERVAL)
    shutil.unpack_archive(archives[0], directory)
    await tab.open_url((directory / "results/report.html").as_uri())
    viewport = {"width": 390, "height": 800}
    await tab.send_command("browsingContext.setViewport", context=tab.context, viewport=viewport)
    await tab.wait_for_element("body", "Rates between states")
    scripts = (
        "document.documentElement.scrollWidth",
        "Math.min(...[...document.images].map(i => i.naturalWidth))",
    )
    widths = [(await tab.evaluate_script(script))["value"] for script in scripts]
    tab.socket.close()
    return widths


@pytest.mark.slow
@pytest.mark.skipif(not FIREFOX, reason="there is no firefox on PATH")
def test_download_of_a_saved_result_and_its_report(firefox_url, address, tmp_path):
    smt.save(build_hopping_truth(20, 20), tmp_path / "saved.nc")
    scenario = download_and_open_report(firefox_url, address, tmp_path)
    page_width, min_image_width = asyncio.run(asyncio.wait_for(scenario, TIMEOUT))
    assert page_width <= 390
    assert min_image_width > 100
