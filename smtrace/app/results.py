"""A trace result together with the data sets and settings that it came from."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePath
from typing import NamedTuple

from smtrace.analysis.access import get_traces
from smtrace.app.edits import MaskedTraces
from smtrace.app.run_spec import RunSpec
from smtrace.figures import PAGE_DPI
from smtrace.io.options import format_list
from smtrace.io.results import InferenceData
from smtrace.report.export import export_summary
from smtrace.report.page import render_template
from smtrace.report.panels import draw_figures
from smtrace.report.summary import Summary
from smtrace.report.traces import build_context

SCRIPT = "repeat.py"
MAX_LISTED_EDITS = 50


class Download(NamedTuple):
    name: str
    content: bytes


def name_archive(file_name: str) -> str:
    """Return a stem such as "smtrace-trace1-20270107-153000"."""
    stem = re.sub(r"\W+", "-", PurePath(file_name).stem)[:40].strip("-")
    return f"smtrace-{stem}-{datetime.now():%Y%m%d-%H%M%S}"


def build_archive(stem: str, write_files: Callable[[Path], None], outdated_reason: str) -> Download:
    """Return a zip of what `write_files` writes. An outdated one says so in its name and in a file."""
    with tempfile.TemporaryDirectory() as temporary:
        (directory := Path(temporary, "contents")).mkdir()
        write_files(directory)
        if outdated_reason:
            (directory / "OUTDATED.txt").write_text(outdated_reason + "\n", encoding="utf-8")
        content = Path(shutil.make_archive(str(directory), "zip", directory)).read_bytes()
    return Download(f"{stem}{'-outdated' * bool(outdated_reason)}.zip", content)


@dataclass(frozen=True, eq=False)
class Result:
    """`spec` is None, and `script` empty, for a result that was opened from `file_name`."""

    summary: Summary
    file_name: str
    archive_stem: str
    spec: RunSpec | None
    script: str
    trace_names: list[str]
    results_html: str
    checks_html: str

    @property
    def idata(self) -> InferenceData:
        return self.summary.idata

    def build_download(self, outdated_reason: str, includes_smd: bool) -> Download:
        summary = copy(self.summary)
        summary.notice, summary.includes_smd = outdated_reason, includes_smd

        def write_files(directory: Path) -> None:
            (directory / "results").mkdir()
            export_summary(summary, directory / "results")
            if self.spec:
                (directory / SCRIPT).write_text(self.script, encoding="utf-8")
                self.spec.write_uploads(directory)

        return build_archive(self.archive_stem, write_files, outdated_reason)


def _build_result(summary: Summary, file_name: str, spec: RunSpec | None, script: str) -> Result:
    context = build_context(summary, draw_figures(summary.idata, PAGE_DPI))
    names = get_traces(summary.idata)["trace_name"].to_numpy().tolist()
    pages = (render_template(template, **context) for template in ("trace_results.html", "trace_checks.html"))
    return Result(summary, file_name, name_archive(file_name), spec, script, names, *pages)


def build_fit_result(idata: InferenceData, spec: RunSpec, readings: Sequence[MaskedTraces]) -> Result:
    summary, edits = Summary(idata, "app"), dict[str, list[str]]()
    for prefix, data_set, reading in zip(spec.list_prefixes(), spec.data_sets, readings, strict=True):
        for label, items in reading.describe_edits(data_set.edits).items():
            edits.setdefault(label, []).extend(prefix + item for item in items)
    file_names = [name for data_set in spec.data_sets for name in data_set.source.uploads.names]
    summary.description = (
        {"Files": ""}
        | summary.description
        | {"Files": format_list(file_names)}
        | (
            {label: format_list(items, MAX_LISTED_EDITS) for label, items in edits.items()}
            or {"Edits": "none"}
        )
    )
    script = spec.format_script(readings, int(idata["posterior"].attrs["seed"]))
    return _build_result(summary, file_names[0], spec, script)


def build_saved_result(idata: InferenceData, file_name: str) -> Result:
    return _build_result(Summary(idata, "app"), file_name, None, "")
