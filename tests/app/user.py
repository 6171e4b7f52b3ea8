"""Operate a `Page` as app.js does, with a substitute for the fit and for drawing its result."""

import asyncio
import re
from html import unescape
from threading import Event
from types import SimpleNamespace

import xarray as xr

from smtrace import fitting
from smtrace.app import session
from smtrace.app.page import DATA_FORMS, Page
from smtrace.app.results import Result
from smtrace.app.sources import Uploads


class User:
    def __init__(self, runner, monkeypatch):
        self.runner, self.downloads = runner, []
        self.page = Page(lambda: None, self.downloads.append)
        self.session = self.page.session
        self.settings, self.data_fields, self._form_key = {}, {}, None
        self.may_finish_fit, self.has_started_fit = Event(), Event()
        self.may_finish_fit.set()
        monkeypatch.setattr(fitting, "fit_unwarned", self._fake_fit)
        monkeypatch.setattr(session, "build_fit_result", self._build_result)
        self._receive_view()

    def _fake_fit(self, traces, model, progress, **sampling):
        self.has_started_fit.set()
        while not self.may_finish_fit.wait(0.001):
            progress("searching", 0, 4)
        progress("sampling", 0, 4)
        posterior = xr.Dataset(attrs={"complete": 1})
        return {"posterior": posterior, "traces": traces, "model": model, "sampling": sampling}

    def _build_result(self, idata, spec, readings):
        script = spec.format_script(readings, seed=0)
        return Result(SimpleNamespace(idata=idata), "", "", spec, script, [], "", "")

    def _receive_view(self):
        """Replace the fields of the data set whenever the page renders them again."""
        self.view = self.page.build_view()
        if (form := self.view.regions["reading-fields"]).key != self._form_key:
            html = "".join(self.view.regions[element].render() for element in DATA_FORMS)
            pairs = re.findall(r'name="(\w+)" value="([^"]*)"', html)
            pairs += re.findall(
                r'<select[^>]* name="(\w+)">(?:(?!</select>).)*?<option selected>([^<]*)', html, re.S
            )
            self._form_key, self.data_fields = form.key, {name: unescape(text) for name, text in pairs}

    def send_command(self, command, *arguments, wait=True):
        async def run_command():
            self.page.apply_fields(self.settings | self.data_fields)
            self.page.run_command(command, *arguments)
            if wait:
                await self.page.tasks.wait_until_idle()

        self.runner.run(run_command())
        self._receive_view()

    def upload_files(self, files, command="load_files", wait=True):
        self.send_command(command, Uploads(tuple(files), tuple(files.values())), wait=wait)

    def set_data_fields(self, wait=True, **texts):
        self.data_fields |= texts
        self.send_command("change_field", wait=wait)

    def set_settings(self, wait=True, **texts):
        self.settings |= texts
        self.send_command("change_field", wait=wait)

    def wait_until(self, predicate):
        async def poll_predicate():
            async with asyncio.timeout(30):
                while not predicate():
                    await asyncio.sleep(0.001)

        self.runner.run(poll_predicate())
        self._receive_view()

    def start_slow_fit(self):
        if self.session.runner:
            self.finish_work()
        self.may_finish_fit.clear()
        self.has_started_fit.clear()
        self.send_command("start_fit", wait=False)
        self.wait_until(lambda: self.has_started_fit.is_set() or not self.session.runner)

    def finish_work(self):
        self.may_finish_fit.set()
        self.runner.run(self.page.tasks.wait_until_idle())
        self._receive_view()

    def run_fit(self):
        """Return the traces that were fitted."""
        self.send_command("start_fit")
        assert self.get_text("status") == "Finished.", self.get_text("alert")
        return self.session.result.idata["traces"]

    def get_text(self, element):
        html = self.view.regions[element].render()
        return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())
