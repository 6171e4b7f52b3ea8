"""One user's page: commands in, a view out. It does not depend on Panel or on a browser."""

import asyncio
import inspect
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import smtrace as smt
from smtrace.app import peptide_run, viewer
from smtrace.app.browser import FittedBrowser, MoleculeBrowser
from smtrace.app.data_set import CONDITION_OPTIONS, DataSet
from smtrace.app.edits import MaskedTraces
from smtrace.app.examples import EXAMPLES, simulate_uploads
from smtrace.app.forms import PRIOR_OPTIONS
from smtrace.app.peptide_session import PeptideSession
from smtrace.app.results import Download, Result, build_saved_result
from smtrace.app.runner import run_drawing
from smtrace.app.selection_file import format_selection, parse_selection
from smtrace.app.session import DATA_SET_KEY, Session
from smtrace.app.sources import Uploads
from smtrace.app.tasks import Tasks
from smtrace.app.transfer import MAX_UPLOAD_BYTES
from smtrace.app.views import Region, View, build_region, build_static_region, render_macro
from smtrace.io.options import format_list
from smtrace.io.results import InferenceData
from smtrace.options import (
    CORRECTION_OPTIONS,
    MASK_OPTIONS,
    MODEL_OPTIONS,
    READING_OPTIONS,
    SAMPLING_OPTIONS,
    SCHEME_OPTIONS,
    TERM_OPTIONS,
)
from smtrace.report.controls import name_controls
from smtrace.report.export import get_result_type
from smtrace.report.page import get_environment
from smtrace.report.provenance import format_frame_time

DATA_FORMS = {
    "reading-fields": READING_OPTIONS,
    "correction-fields": (*CORRECTION_OPTIONS, *MASK_OPTIONS),
    "condition-fields": CONDITION_OPTIONS,
}
RESULT_TABS = {"results": "Results", "fitted": "Fitted traces", "checks": "Checks", "python": "Python"}


def _load_result(uploads: Uploads) -> InferenceData:
    with tempfile.TemporaryDirectory() as temporary:
        (path,) = uploads.write_files(Path(temporary))
        try:
            return smt.load(path)
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), path.name)) from error


def _describe_traces(uploads: Uploads, masked: MaskedTraces) -> str:
    traces = masked.traces
    channels = traces["channel"].to_numpy().tolist()
    facts = {
        "Traces": f"{len(masked.names):,}",
        "Frames": f"{traces.sizes['frame']:,}",
        "Channels": len(channels) if channels[0].isdigit() else format_list(channels),
        "Frame time": format_frame_time(traces),
    }
    notes = [name_controls(note, "app") for note in traces.attrs["notes"].splitlines()]
    return render_macro("data_description", facts, format_list(list(uploads.names), 4), notes)


class Page:
    """`notify` is called when background work changes the view, and `deliver` with each download."""

    def __init__(self, notify: Callable[[], None], deliver: Callable[[Download], None]) -> None:
        self.tasks, self._deliver = Tasks(notify), deliver
        self.session = Session(self.tasks)
        self.loaded, self.fitted = MoleculeBrowser(self.session), FittedBrowser(self.session)
        self.peptides = PeptideSession(self.tasks, deliver)
        self.viewport, self.name, self.tab = viewer.Viewport(), "traces", "traces"
        self.activity = ""  # background work other than a fit
        self._texts: Mapping[str, str] = {}
        self._shown_result: Result | None = None

    def render_layout(self) -> str:
        """Return the HTML that never changes, with the text last seen in its fields."""
        template = get_environment("smtrace.app").get_template("app.html")
        return template.render(
            texts=self._texts,
            options={
                "model": MODEL_OPTIONS,
                "scheme": SCHEME_OPTIONS,
                "terms": TERM_OPTIONS,
                "priors": PRIOR_OPTIONS,
                "sampling": SAMPLING_OPTIONS,
            },
            prior_help=inspect.cleandoc(smt.Priors.__doc__ or "").replace("Parameters\n----------\n", ""),
            peptide={
                "tasks": peptide_run.TASKS,
                "files": peptide_run.FILE_OPTIONS,
                "options": peptide_run.TEXT_OPTIONS,
            },
            examples=EXAMPLES,
            result_tabs=RESULT_TABS,
            max_upload_bytes=MAX_UPLOAD_BYTES,
            margins=(viewer.LEFT_MARGIN, viewer.RIGHT_MARGIN),
        )

    def apply_fields(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self.session.apply_fields(texts)
        self.peptides.apply_fields(texts)

    def run_command(self, name: str, *arguments: Any) -> None:
        """Run a command, such as "start_fit" or "loaded.step_trace". Its error replaces the last one."""
        self.tasks.error = ""
        with self.tasks.catch_errors():
            prefix, _, command = name.rpartition(".")
            if not prefix:
                self._list_commands()[command](*arguments)
            elif prefix == "peptides":
                self.peptides.list_commands()[command](*arguments)
            elif (browser := {"loaded": self.loaded, "fitted": self.fitted}[prefix]).refresh_cursor():
                browser.list_commands()[command](*arguments)

    def _list_commands(self) -> dict[str, Callable[..., Any]]:
        session = self.session
        return {
            "change_field": lambda: None,
            "show_page": lambda name: setattr(self, "name", name),
            "show_tab": lambda tab: setattr(self, "tab", tab),
            "load_files": self._load_files,
            "load_example": lambda example: self._load_files(simulate_uploads(example)),
            "open_result": lambda uploads: self._start_activity("Opening…", self._open_result(uploads)),
            "open_selection": self._open_selection,
            "save_selection": self._save_selection,
            "add_data_set": session.add_data_set,
            "select_data_set": session.select_data_set,
            "remove_data_set": session.remove_data_set,
            "start_fit": session.start_fit,
            "stop_fit": session.stop_fit,
            "download_results": lambda: self._start_activity(
                "Writing the archive…", self._download_results()
            ),
        }

    def _start_activity(self, description: str, coroutine: Any) -> None:
        async def run_activity() -> None:
            try:
                await coroutine
            finally:
                self.activity = ""

        self.activity = description
        self.tasks.start_task(run_activity())

    def _load_files(self, uploads: Uploads) -> None:
        self.session.load_files(uploads)
        self.tab = "traces"

    def _get_masked(self) -> MaskedTraces:
        if self.session.masked is None:
            raise ValueError("a selection needs traces; upload their files first")
        return self.session.masked

    def _open_selection(self, uploads: Uploads) -> None:
        if uploads:
            self.session.set_edits(parse_selection(uploads.contents[0], self._get_masked()))

    def _save_selection(self) -> None:
        text = format_selection(self._get_masked(), self.session.data_set.edits)
        self._deliver(Download("selection.json", text.encode()))

    async def _open_result(self, uploads: Uploads) -> None:
        if not uploads:
            return
        idata = await asyncio.to_thread(_load_result, uploads)
        if get_result_type(idata) == "traces":
            self.session.show_saved_result(await run_drawing(build_saved_result, idata, uploads.names[0]))
            self.name = "traces"
        else:
            self.peptides.open_saved_result(uploads)
            self.name = "peptides"

    async def _download_results(self) -> None:
        self._deliver(await self.session.build_download(bool(self._texts.get("smd"))))

    def _build_data_view(self, data_set: DataSet) -> View:
        reading, uploads = self.session.get_reading(data_set), data_set.source.uploads
        texts = dict(data_set.source.fields + data_set.condition_fields) | {DATA_SET_KEY: str(data_set.key)}
        if isinstance(reading, MaskedTraces):
            description = Region(reading, lambda: _describe_traces(uploads, reading))
        else:
            state = "failed" if reading else "reading" if uploads else "empty"
            description = build_region("data_placeholder", state, format_list(list(uploads.names), 4))
        conditions = self.session.spec.list_conditions()
        # Keyed by the data set alone, since rendering them again would discard what is being typed.
        forms = {
            element: Region(data_set.key, partial(render_macro, "data_fields", options, texts, DATA_SET_KEY))
            for element, options in DATA_FORMS.items()
        }
        return View(
            forms
            | {"data-description": description, "data-set": build_region("numbered_options", conditions)},
            {"data-set": self.session.data_set_index},
            {
                "many-data-sets": len(conditions) > 1,
                "has-files": uploads,
                "loaded": isinstance(reading, MaskedTraces),
                "read-failed": isinstance(reading, str),
                "edited": data_set.edits,
            },
        )

    def _build_result_view(self, result: Result) -> View:
        is_complete = result.idata["posterior"].attrs["complete"]
        origin = f"Opened from {result.file_name}. It does not depend on the data or settings on this page."
        notice = self.session.outdated_reason or origin * (result.spec is None)
        regions = {
            "notice": build_region("message", notice, "notice"),
            "results": build_static_region(result.results_html),
            "checks": build_static_region(result.checks_html),
            "python": build_region("script", result.script, is_complete),
        }
        return View(regions, flags={"result": True, "outdated": self.session.outdated_reason})

    def _describe_status(self) -> str:
        session = self.session
        if session.runner:
            return session.runner.describe_progress()
        if session.outdated_reason and session.outcome.startswith(("Finished", "Stopped.")):
            return "The last result is outdated; press Fit."
        return session.outcome

    def build_view(self) -> View:
        session, result = self.session, self.session.result
        if result is not self._shown_result:
            self._shown_result, self.tab = result, "results"
        reading = session.get_reading(session.data_set)
        error = self.tasks.error or (reading if isinstance(reading, str) and self.name == "traces" else "")
        view = View(
            {
                "alert": build_region("message", error, "verdict"),
                "status": build_region("message", self.activity or self._describe_status(), "aside"),
            },
            {"progress": session.runner.fraction if session.runner else 0},
            {
                f"page-{self.name}": True,
                f"tab-{self.tab}": True,
                "result-tab": self.tab in RESULT_TABS,
                "running": session.runner,
                "idle": not session.runner,
                "downloadable": not (session.runner or self.activity),
                "unsaved": result
                or self.peptides.result
                or any(data_set.edits for data_set in session.data_sets),
            },
        )
        view |= self._build_data_view(session.data_set) | self.peptides.build_view()
        view |= self.loaded.build_view(self.viewport, self.tab == "traces")
        view |= self.fitted.build_view(self.viewport, self.tab == "fitted")
        return view | self._build_result_view(result) if result else view
