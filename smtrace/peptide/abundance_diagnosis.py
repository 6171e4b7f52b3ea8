"""The verdict on an abundance result."""

import json

import xarray as xr

from smtrace.analysis.verdict import Finding, Verdict
from smtrace.io.results import InferenceData, get_groups
from smtrace.peptide.diagnosis import MAX_DEVIATION, Findings, build_verdict, check_library_fit

MAX_R_HAT = 1.1
MIN_MISFIT_FRACTION = 0.04  # of the reads in one bin; error rates from a finite control miss by less
NOTABLE_BACKGROUND_FRACTION = 0.02
MAX_INFORMATIVE_RATIO = 10  # of an interval's ends
MAX_LISTED_NAMES = 5


def diagnose_abundance(idata: InferenceData) -> Verdict:
    """Return whether a result of `estimate_abundance` can be trusted."""
    groups = get_groups(idata)
    summary = (
        f"Abundance of {groups['estimates'].sizes['protein']:,} proteins from "
        f"{groups['constant_data']['reads'].item():,} reads, taking the error rates as exact."
    )
    return build_verdict(summary, _iterate_findings(groups))


def find_misfit(check: xr.Dataset) -> xr.Dataset | None:
    """Return the bin of the predictive check that fails by the most, if any does."""
    difference = abs(check["dyes_observed"] - check["dyes_expected"])
    deviation = abs(check["dyes_deviation"]) * (difference > MIN_MISFIT_FRACTION * check["reads_checked"])
    return check.isel(deviation.argmax(...)) if deviation.max() > MAX_DEVIATION else None  # type: ignore[arg-type]


def _format_names(names: list[str]) -> str:
    remainder = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {remainder:,} more" * (remainder > 0)


def _iterate_findings(groups: dict[str, xr.Dataset]) -> Findings:
    table = groups["estimates"].to_dataframe()
    _, foreign, outliers = groups["constant_data"]["fraction"].values
    for problem in check_library_fit(json.loads(groups["posterior"].attrs["params"]), foreign, outliers):
        yield True, problem
    if (cell := find_misfit(groups["predictive_check"])) is not None:
        message = (
            f"The reads fail the predictive check: in channel {cell['channel'].item()}, cycle "
            f"{cell['cycle'].item()}, {cell['dyes_observed'].item():,.0f} reads show {cell['dyes'].item()} "
            f"dye(s) where {cell['dyes_expected'].item():,.0f} are expected."
        )
        advice = "Check that the error rates and intensities are those of this run, and the order of labels=."
        yield True, Finding("predictive_check", message, advice)
    if unmixed := table.index[table["r_hat"] > MAX_R_HAT].tolist():
        message = f"The chains disagree on {_format_names(unmixed)} (R-hat up to {table['r_hat'].max():.2f})."
        yield True, Finding("r_hat", message, "Run it again with a higher draws=.")

    if foreign + outliers > NOTABLE_BACKGROUND_FRACTION:
        message = f"{foreign:.1%} of the reads are other peptides and {outliers:.1%} are outliers."
        yield False, Finding("contaminants", message, "The shares exclude them.")
    is_detectable = table["abundance"].notna()
    if grouped := table.index[is_detectable & table["group"].duplicated(keep=False)].tolist():
        message = f"These proteins cannot be told from another of their group: {_format_names(grouped)}."
        yield False, Finding("groups", message, "Use group_abundance, or other labels or more cycles.")
    if undetectable := table.index[~is_detectable].tolist():
        message = (
            f"These proteins have no labelled peptide, and so no estimate: {_format_names(undetectable)}."
        )
        yield False, Finding("undetectable", message)
    if vague_count := int((table["group_upper"] > MAX_INFORMATIVE_RATIO * table["group_lower"]).sum()):
        message = (
            f"For {vague_count:,} protein(s) the interval spans over a factor of {MAX_INFORMATIVE_RATIO}: "
            "they may be absent, and their estimates depend on the prior."
        )
        yield False, Finding("prior", message, "Read their upper limits, or collect more reads.")
