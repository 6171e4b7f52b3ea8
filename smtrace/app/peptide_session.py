"""The state, commands and view of the peptide page."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from smtrace.app.forms import select_fields
from smtrace.app.peptide_run import (
    FILE_OPTIONS,
    OPEN_SAVED,
    TASK_KEYWORDS,
    TEXT_OPTIONS,
    PeptideResult,
    PeptideSpec,
    run_peptide_command,
)
from smtrace.app.results import Download
from smtrace.app.runner import FitRunner
from smtrace.app.sources import Uploads
from smtrace.app.tasks import Tasks
from smtrace.app.views import Region, View, build_region, render_macro
from smtrace.io.options import format_list

FIELD_PREFIX = "peptide_"
PARAMS_FILE = "params.json"


class PeptideSession:
    def __init__(self, tasks: Tasks, deliver: Callable[[Download], None]) -> None:
        self.tasks, self._deliver = tasks, deliver
        self.files: Mapping[str, Uploads] = {option.keyword: Uploads() for option in FILE_OPTIONS}
        self.texts: Mapping[str, str] = {}
        self.result: PeptideResult | None = None
        self.runner: FitRunner | None = None
        self.outcome = ""

    @property
    def spec(self) -> PeptideSpec:
        """The chosen task, with only the files and fields that the page shows for it."""
        keywords = TASK_KEYWORDS[task := self.texts.get("task", "fit")]
        files = tuple(
            (keyword, files) for keyword, files in self.files.items() if files and keyword in keywords
        )
        options = [option for option in TEXT_OPTIONS if option.keyword in keywords]
        return PeptideSpec(task, files, select_fields(self.texts, options))

    @property
    def outdated_reason(self) -> str:
        is_current = (
            self.result is None or self.result.spec.task == OPEN_SAVED or self.result.spec == self.spec
        )
        return "" if is_current else "Outdated: the task, files or settings have changed since this run."

    def apply_fields(self, texts: Mapping[str, str]) -> None:
        self.texts = {
            name.removeprefix(FIELD_PREFIX): text
            for name, text in texts.items()
            if name.startswith(FIELD_PREFIX)
        }

    def list_commands(self) -> dict[str, Callable[..., Any]]:
        return {
            **{f"load_{keyword}": partial(self._set_files, keyword) for keyword in self.files},
            "remove_files": lambda keyword: self._set_files(keyword, Uploads()),
            "use_error_rates": self._use_error_rates,
            "start_run": lambda: self._start_run(self.spec),
            "stop_run": self.stop_run,
            "download_results": lambda: self.tasks.start_task(self._download_results()),
        }

    def _set_files(self, keyword: str, uploads: Uploads) -> None:
        self.files = {**self.files, keyword: uploads}

    def _use_error_rates(self) -> None:
        if self.result:
            self._set_files("seqparams", Uploads((PARAMS_FILE,), (self.result.outputs[PARAMS_FILE],)))

    def open_saved_result(self, uploads: Uploads) -> None:
        if self.runner:
            raise ValueError("a peptide run is in progress; stop it before opening a saved result")
        self._start_run(PeptideSpec(OPEN_SAVED, (("result", uploads),)))

    def _start_run(self, spec: PeptideSpec) -> None:
        if not self.runner:
            self.runner, self.outcome = FitRunner(), "No result."
            self.runner.progress = ("running", 0, 0)
            self.tasks.start_task(self._run_command(spec, self.runner))

    def stop_run(self) -> None:
        if self.runner:
            self.runner.stop_requested.set()

    async def _run_command(self, spec: PeptideSpec, runner: FitRunner) -> None:
        try:
            run = asyncio.create_task(asyncio.to_thread(run_peptide_command, spec, runner.stop_requested))
            result = await self.tasks.wait_with_progress(run)
            self.result, self.outcome = result or self.result, "Finished." if result else "Stopped."
        finally:
            self.runner = None

    async def _download_results(self) -> None:
        if self.result:
            self._deliver(await asyncio.to_thread(self.result.build_download, self.outdated_reason))

    def build_view(self) -> View:
        result, notice = self.result, self.outdated_reason
        status = self.runner.describe_progress() if self.runner else self.outcome
        if notice and status == "Finished.":
            status = "The last result is outdated; press Run."
        regions = {
            f"peptide-{keyword}-files": build_region("message", format_list(list(files.names), 4), "aside")
            for keyword, files in self.files.items()
        }
        regions["peptide-status"] = build_region("message", status, "aside")
        regions["peptide-notice"] = build_region("message", notice, "notice")
        if result:
            regions["peptide-report"] = Region(
                result,
                lambda: render_macro("peptide_report", result.report_body, result.spec.format_command()),
            )
        flags = {
            **{f"uses-{keyword}": True for keyword in TASK_KEYWORDS[self.spec.task]},
            **{f"has-{keyword}": files for keyword, files in self.files.items()},
            "result": result,
            "outdated": notice,
            "has-error-rates": result and PARAMS_FILE in result.outputs,
            "running": self.runner,
            "idle": not self.runner,
        }
        return View(regions, flags={f"peptide-{flag}": value for flag, value in flags.items()})
