"""The app inside JupyterLab."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.app.driver import click_button, simulate_csv, upload_files, wait_for_text

nbformat = pytest.importorskip("nbformat")
pytest.importorskip("jupyterlab")


@contextmanager
def serve_jupyter(directory):
    """Yield the address and token of a server that keeps all its files in `directory`."""
    token = secrets.token_hex()
    paths = {f"JUPYTER_{kind}_DIR": str(directory / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    environment = os.environ | paths | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(directory / "ipython")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
    ]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            info = directory / "RUNTIME" / f"jpserver-{server.pid}.json"
            while not (info.exists() and info.stat().st_size):
                assert server.poll() is None
                time.sleep(0.2)
            yield json.loads(info.read_text())["url"], token
        finally:
            server.terminate()


@pytest.mark.slow
def test_upload_edit_and_save_inside_jupyterlab(chromium, tmp_path):
    cell = nbformat.v4.new_code_cell("import smtrace as smt\nsmt.app.view()")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "app.ipynb")
    with serve_jupyter(tmp_path) as (address, token), chromium.new_page() as page:
        page.route(lambda url: not url.startswith((address, "blob:")), lambda route: route.abort())
        page.set_default_timeout(90_000)
        page.goto(f"{address}lab/tree/app.ipynb?token={token}")
        wait_for_text(page, "| Idle")
        page.get_by_text("import smtrace").click()
        page.keyboard.press("Control+Enter")
        wait_for_text(page, "Choose trace files, or")
        # Together larger than the 10 MiB that Jupyter allows in a message.
        upload_files(page, {f"t{index}.csv": simulate_csv(300_000, index) for index in range(2)})
        page.get_by_alt_text("Trace t0").wait_for()
        click_button(page, "Next")
        page.keyboard.press("x")  # which would cut the cell, if it reached Jupyter
        wait_for_text(page, "Excluded: t1")
        with page.expect_download() as download:
            click_button(page, "Save the selection")
        assert json.loads(download.value.path().read_text())["excluded"] == ["t1"]
