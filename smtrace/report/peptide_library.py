"""The files of analyses against a peptide library: classified reads, and protein abundance."""

from pathlib import Path

import pandas as pd

from smtrace.analysis.verdict import Finding, Verdict
from smtrace.io.results import InferenceData
from smtrace.peptide.abundance_diagnosis import MIN_MISFIT_FRACTION
from smtrace.peptide.diagnosis import MAX_DEVIATION, diagnose_peptide_result
from smtrace.peptide.figure import plot_abundance, plot_calls, plot_check
from smtrace.peptide.library import Library
from smtrace.peptide.summaries import ABUNDANCE_RESULT, get_peptide_groups, summary
from smtrace.report.files import write_table, write_text
from smtrace.report.formatting import format_table
from smtrace.report.page import render_template
from smtrace.report.peptide_panels import write_panels

ABUNDANCE_FILES = ("abundance.csv", "abundance.png", "check.png", "report.html")
MAX_REPORTED_ROWS = 30


def write_abundance(idata: InferenceData, directory: Path) -> None:
    groups, table = get_peptide_groups(idata, ABUNDANCE_RESULT), summary(idata)
    write_table(table, directory / "abundance.csv")
    top = table.nlargest(MAX_REPORTED_ROWS, "abundance").dropna(subset="abundance")
    percent = (100 * top[["abundance", "lower", "upper"]]).assign(reads=top["reads"])
    percent.attrs["units"] = {"abundance": "%"}
    page = render_template(
        "peptide_abundance.html",
        attrs=groups["posterior"].attrs,
        verdict=diagnose_peptide_result(idata),
        sizes={name: groups["constant_data"][name].item() for name in ("reads", "cycles", "dye_seqs")},
        protein_count=len(table),
        draw_count=groups["posterior"].sizes["chain"] * groups["posterior"].sizes["draw"],
        interval=groups["estimates"].attrs["interval"],
        shares=format_table(percent),
        panels=write_panels(plot_abundance(idata), directory / "abundance.png"),
        check_panels=write_panels(plot_check(idata), directory / "check.png"),
        max_deviation=MAX_DEVIATION,
        min_misfit=MIN_MISFIT_FRACTION,
    )
    write_text(page, directory / "report.html")


def write_calls(calls: pd.DataFrame, library: Library, directory: Path) -> None:
    """Write the result of `classify_reads` as calls.csv, calls.png and report.html."""
    write_table(calls, directory / "calls.csv")
    accepted = calls.loc[calls["accepted"], ["dye_seq", "map_id"]].value_counts()[:MAX_REPORTED_ROWS]
    headline = (
        f"{calls['accepted'].sum():,} of {len(calls):,} reads are accepted at a false discovery rate of "
        f"{calls.attrs['fdr']:g}."
    )
    page = render_template(
        "peptide_calls.html",
        verdict=Verdict(headline, tuple(Finding("library", text) for text in calls.attrs["problems"]), ()),
        origins=calls.attrs["origins"],
        sequence_count=len(library),
        sequences=format_table(
            accepted.rename("accepted reads")
            .reset_index()
            .set_axis(["dye sequence", "id", "accepted reads"], axis=1)
        ),
        panels=write_panels(plot_calls(calls), directory / "calls.png"),
    )
    write_text(page, directory / "report.html")
