"""The files of a trace fit."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from smtrace import plot
from smtrace.analysis.access import get_group, model_of
from smtrace.analysis.conditions import list_conditions
from smtrace.analysis.idealize import idealize_fitted
from smtrace.io.idealized import write_dwt, write_smd
from smtrace.io.results import InferenceData
from smtrace.io.traces import get_frame_times
from smtrace.models.terms import TERMS
from smtrace.plot.overview import WIDTH, draw_trace_rows, list_row_channels, sort_traces_by_length
from smtrace.report.files import PRINT_DPI, write_pdf, write_table, write_text
from smtrace.report.page import render_template
from smtrace.report.panels import Figures, Panel, build_panel, draw_figures
from smtrace.report.summary import DWT_FILE, REPORT_FILES, SMD_FILE, TABLES, Summary

MAX_TRACE_ROWS = 8  # in the report, besides those of the summary figure
MAX_CHANNEL_HISTOGRAMS = 4
TIMED_TABLES = ("states", "levels", "rates", "level_rates", "dwells", "survival")


def list_file_names(idata: InferenceData) -> tuple[str, ...]:
    return REPORT_FILES


def write_files(idata: InferenceData, directory: Path) -> None:
    write_summary(Summary(idata), directory)


def write_summary(summary: Summary, directory: Path) -> None:
    idata = summary.idata
    time_unit = get_group(idata, "posterior").attrs["time_unit"]
    for stem, table in (
        {stem: summary.get_table(stem) for stem in TABLES} | summary.experiment_tables
    ).items():
        has_time = stem in TIMED_TABLES or (stem not in TABLES and "time_unit" in table.attrs)
        write_table(table.assign(time_unit=time_unit) if has_time else table, directory / f"{stem}.csv")
    _write_idealized(summary, directory)
    figures = draw_figures(idata, PRINT_DPI)
    figures.first_summary.save(directory / "summary.png", dpi=(PRINT_DPI, PRINT_DPI), compress_level=3)
    write_pdf(figures.pages, directory / "summary.pdf")
    page = render_template(
        "traces.html",
        **build_context(summary, figures),
        other_traces=_draw_other_traces(idata),
        channel_histograms=[] if list_conditions(idata) else _draw_channel_histograms(idata),
    )
    write_text(page, directory / "report.html")


def _write_idealized(summary: Summary, directory: Path) -> None:
    """Write the path for other programs. A .dwt file needs one frame time, in seconds."""
    idealized, traces = idealize_fitted(summary.idata), get_group(summary.idata, "observed_data")
    if traces.attrs["time_unit"] == "s" and np.ptp(get_frame_times(traces)) == 0:
        write_dwt(directory / DWT_FILE, idealized, traces)
    if summary.includes_smd:
        write_smd(directory / SMD_FILE, idealized, traces)


def build_context(summary: Summary, figures: Figures) -> dict[str, Any]:
    """Return the values of the templates that the report and the app share."""
    idata = summary.idata
    posterior, data, model = get_group(idata, "posterior"), get_group(idata, "observed_data"), model_of(idata)
    return {
        "summary": summary,
        "figures": figures,
        "about": posterior.attrs,
        "sizes": dict(posterior.sizes) | dict(data.sizes),
        "channels": data["channel"].to_numpy().tolist(),
        "model": model,
        "term_texts": [term.methods_text for term in TERMS if getattr(model, term.name)],
        "colours": {between: plot.state_colours(idata, between) for between in ("states", "levels")},
    }


def _draw_other_traces(idata: InferenceData) -> list[Panel]:
    others, row_count = sorted(sort_traces_by_length(idata)[1:]), len(list_row_channels(idata))
    panels = []
    for trace in others[:: -(-len(others) * row_count // MAX_TRACE_ROWS) or 1]:
        figure = Figure((WIDTH, 0.6 + 1.2 * row_count), layout="constrained")
        draw_trace_rows(idata, trace, figure)
        panels.append(build_panel(figure))
    return panels


def _draw_channel_histograms(idata: InferenceData) -> list[Panel]:
    channel_count, panels = get_group(idata, "observed_data").sizes["channel"], []
    for channel in range(min(channel_count, MAX_CHANNEL_HISTOGRAMS) if channel_count > 1 else 0):
        figure = Figure((WIDTH / 2, 2), layout="constrained")
        plot.histogram(idata, channel, ax=figure.add_subplot())
        panels.append(build_panel(figure))
    return panels
