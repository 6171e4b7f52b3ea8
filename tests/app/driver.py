"""Run `smtrace app` and operate its page."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
# A process started in the background inherits an ignored Ctrl-C.
LAUNCH = "from signal import *; signal(SIGINT, default_int_handler); from smtrace.cli import main; main()"
COMMAND = [sys.executable, "-c", LAUNCH, "app", "--no-browser"]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)


@contextmanager
def serve_app(stderr=None):
    """Yield the address of the app, which must then quit on Ctrl-C."""
    with subprocess.Popen(COMMAND, stdout=subprocess.PIPE, stderr=stderr, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            assert server.wait(120) == 0
        finally:
            server.kill()


def simulate_csv(frame_count, seed, time_heading="time (ms)"):
    """Return levels 0 and 1, with timestamps 20 apart."""
    rng = np.random.default_rng(seed)
    values = np.cumsum(rng.random(frame_count) < 0.05) % 2 + rng.normal(0, 0.15, frame_count)
    table = pd.DataFrame({time_heading: 20 * np.arange(frame_count), "signal": values.round(4)})
    return table.to_csv(index=False).encode()


def simulate_fret_csv(frame_count, seed, brightness=1000):
    """Return efficiencies 0.3 and 0.7, with the donor bleached in the last fifth."""
    rng = np.random.default_rng(seed)
    efficiency = 0.3 + 0.4 * (np.cumsum(rng.random(frame_count) < 0.05) % 2)
    total = brightness * (np.arange(frame_count) < 0.8 * frame_count)
    donor, acceptor = total * np.array([1 - efficiency, efficiency]) + rng.normal(0, 50, (2, frame_count))
    table = pd.DataFrame({"time (s)": np.arange(frame_count) / 10, "donor": donor, "acceptor": acceptor})
    return table.round(1).to_csv(index=False).encode()


def upload_files(page, files, label="Choose or drop trace files"):
    payloads = [
        {"name": name, "mimeType": "text/plain", "buffer": content} for name, content in files.items()
    ]
    page.get_by_label(label).locator("visible=true").set_input_files(payloads)


def click_button(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def get_field(page, label):
    return page.get_by_label(label, exact=True).locator("visible=true")


def fill_field(page, label, text):
    get_field(page, label).fill(text)
    page.keyboard.press("Tab")


def wait_for_text(page, text):
    page.get_by_text(text).locator("visible=true").first.wait_for()


def open_section(page, title):
    page.locator("summary").get_by_text(title, exact=True).click()


def open_tab(page, title):
    page.get_by_role("tab", name=title, exact=True).click()
