"""The files of a peptide fit. An abundance result is passed on to `peptide_library`."""

import json
from pathlib import Path

import pandas as pd

from smtrace.io.results import InferenceData
from smtrace.peptide.diagnosis import MAX_DEVIATION, diagnose_peptide_result, get_largest_deviations
from smtrace.peptide.figure import plot_check
from smtrace.peptide.parameters import get_key
from smtrace.peptide.summaries import ABUNDANCE_RESULT, get_peptide_groups, get_result_type, params, summary
from smtrace.report.files import write_table, write_text
from smtrace.report.formatting import format_interval
from smtrace.report.page import render_template
from smtrace.report.peptide_files import list_fit_files, list_run_files
from smtrace.report.peptide_library import ABUNDANCE_FILES, write_abundance
from smtrace.report.peptide_panels import write_panels

INTENSITY_UNIT = "intensity units of the reads"
# The title, unit and meaning of each key. A title is formatted with the parameter's indices.
DESCRIPTIONS = {
    "p_edman_failure": (
        "Edman failure",
        "probability per cycle",
        "No residue is removed from an unblocked peptide.",
    ),
    "p_detach": ("Detachment", "probability per cycle", "The peptide leaves the surface, with all its dyes."),
    "p_initial_detach": ("Early detachment", "probability", "Extra detachment in the first cycle."),
    "p_initial_detach_decay": (
        "Decay of early detachment",
        "per cycle",
        "The exponential rate at which that excess falls.",
    ),
    "p_initial_block": (
        "Initial block",
        "probability per molecule",
        "The N-terminus is blocked from the start.",
    ),
    "p_cyclic_block": (
        "Cyclic block",
        "probability per cycle",
        "The N-terminus becomes blocked permanently.",
    ),
    "p_contaminant": ("Outliers", "fraction of reads", "Reads that no peptide of the model could have made."),
    "p_bleach": (
        "Bleaching, channel {}",
        "probability per dye and cycle",
        "A dye is destroyed by light or chemistry.",
    ),
    "p_dud": ("Duds, channel {}", "probability per dye", "A dye is missing or dark from the start."),
    "mu": ("Dye intensity, channel {}", INTENSITY_UNIT, "The mean signal of one dye."),
    "sig": ("Dye noise, channel {}", INTENSITY_UNIT, "The standard deviation of one dye's signal."),
    "bg_sig": ("Background noise, channel {}", INTENSITY_UNIT, "The standard deviation of a dark image."),
    "offset": ("Background offset, channel {}", INTENSITY_UNIT, "The mean of a dark image."),
    "effect": ("Dimming of channel {} by {}", "fraction per other dye", "Negative values mean brightening."),
    "flat_effect": (
        "Flat dimming of channel {} by {}",
        "fraction",
        "Applies once, if any other such dye is live.",
    ),
    "fraction": (
        "Contaminant {}",
        "fraction of molecules",
        "Another peptide, or a fixed spot, in the sample.",
    ),
}


def list_file_names(idata: InferenceData) -> list[str]:
    if get_result_type(idata) == ABUNDANCE_RESULT:
        return list(ABUNDANCE_FILES)
    return list_fit_files(get_peptide_groups(idata)["constant_data"].sizes["run"])


def write_files(idata: InferenceData, directory: Path) -> None:
    if get_result_type(idata) == ABUNDANCE_RESULT:
        write_abundance(idata, directory)
        return
    groups, estimates = get_peptide_groups(idata), summary(idata)
    runs = groups["constant_data"][["dye_seq", "reads", "cycles"]].to_dataframe()
    write_table(estimates, directory / "estimates.csv")
    for run, name in enumerate(list_run_files("params", ".json", len(runs))):
        write_text(json.dumps(params(idata, run), indent=2) + "\n", directory / name)
    figure_names = list_run_files("check", ".png", len(runs))
    page = render_template(
        "peptide.html",
        attrs=groups["posterior"].attrs,
        verdict=diagnose_peptide_result(idata),
        draw_count=groups["posterior"].sizes["chain"] * groups["posterior"].sizes["draw"],
        iteration_count=groups["em_history"].sizes["iteration"] - 1,
        interval=groups["estimates"].attrs["interval"],
        estimates=[_describe_estimate(str(label), row) for label, row in estimates.iterrows()],
        runs=runs.assign(deviation=get_largest_deviations(groups["predictive_check"])),
        max_deviation=MAX_DEVIATION,
        panels=[
            write_panels(plot_check(idata, run), directory / name) for run, name in enumerate(figure_names)
        ],
    )
    write_text(page, directory / "report.html")


def _describe_estimate(label: str, row: pd.Series) -> dict[str, str]:
    name, _, run = label.partition("@")
    title, unit, meaning = DESCRIPTIONS[get_key(name)]
    texts = {"held": f"{row['estimate']:.4g}, held", "unidentified": "not identified"}
    return {
        "title": title.format(*name.partition("[")[2].removesuffix("]").split(","))
        + f", run {run}" * bool(run),
        "label": label,
        "unit": unit,
        "meaning": meaning,
        "value": texts.get(row["status"]) or format_interval(row["estimate"], row["lower"], row["upper"]),
    }
