"""The verdict on a peptide result, computed from its stored groups."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.analysis.verdict import Finding, UntrustedFitWarning, Verdict
from smtrace.io.results import InferenceData, get_groups
from smtrace.peptide.chemistry import compute_read_fractions
from smtrace.peptide.parameters import Document, get_key, load_document
from smtrace.peptide.sequence import list_candidates
from smtrace.peptide.summaries import ABUNDANCE_RESULT, get_result_type, get_run_labels

MAX_DEVIATION = 5.0  # standard deviations, in the predictive check
MIN_DECLARED_FRACTION = 0.5  # of a run, for the control peptide and the declared contaminants together
NOTABLE_OUTLIER_FRACTION, MAX_LIBRARY_OUTLIER_FRACTION = 0.1, 0.25
TERM_DESCRIPTIONS = {
    "p_initial_detach": "extra detachment in the first cycles",
    "offset": "a background offset",
    "effect": "an interaction between dyes",
    "flat_effect": "an interaction between dyes",
}

type Findings = Iterator[tuple[bool, Finding]]  # whether it is a problem, and the finding


class UntrustedPeptideWarning(UntrustedFitWarning, RuntimeWarning):
    """A peptide result failed its checks."""


def diagnose_peptide_result(idata: InferenceData) -> Verdict:
    """Return whether a result of `fit` or `estimate_abundance` can be trusted and, if not, why."""
    if get_result_type(idata) == ABUNDANCE_RESULT:
        from smtrace.peptide.abundance_diagnosis import diagnose_abundance

        return diagnose_abundance(idata)
    runs = get_groups(idata)["constant_data"]
    dye_seqs = ", ".join(dict.fromkeys(runs["dye_seq"].values))
    summary = f"Error rates from {runs['reads'].sum().item():,} reads of {dye_seqs}."
    return build_verdict(summary, _iterate_findings(idata))


def build_verdict(summary: str, findings: Findings) -> Verdict:
    """Return the verdict of `findings`, in their order."""
    pairs = list(findings)
    problems, notes = (tuple(finding for flag, finding in pairs if flag == kind) for kind in (True, False))
    return Verdict(summary, problems, notes)


def record_findings(idata: InferenceData) -> InferenceData:
    """Store the findings, one a line and problems first, as the `notes` attribute of the posterior."""
    verdict = diagnose_peptide_result(idata)
    idata["posterior"].attrs["notes"] = "\n".join(map(str, (*verdict.problems, *verdict.notes)))
    return idata


def warn_if_untrusted(idata: InferenceData) -> None:
    """Warn the caller of a public function if the result has a problem."""
    if problems := diagnose_peptide_result(idata).problems:
        warnings.warn(" ".join(map(str, problems)), UntrustedPeptideWarning, stacklevel=3)


def check_library_fit(params: Document, foreign_fraction: float, outlier_fraction: float) -> list[Finding]:
    """Return the problems of matching reads to a library: untrusted parameters, or reads that do not fit."""
    document, problems = load_document(params, "parameters")[0], []
    if marks := document.get("problems"):
        message = f"The parameters come from a fit that cannot be trusted: {' '.join(map(str, marks))}"
        problems.append(Finding("parameters", message, "Repeat that fit first."))
    if names := document.get("unidentified"):
        message = f"The parameters hold arbitrary values of {', '.join(map(str, names))}."
        problems.append(Finding("parameters", message, "Fit controls that have two dyes in every channel."))
    if outlier_fraction > MAX_LIBRARY_OUTLIER_FRACTION:
        message = f"{outlier_fraction:.0%} of the reads fit no peptide under these parameters."
        advice = "Check mu, sig and bg_sig, the order of the channels, and mock_cycles=."
        problems.append(Finding("outliers", message, advice))
    elif 1 - foreign_fraction - outlier_fraction < MIN_DECLARED_FRACTION:
        message = f"{foreign_fraction + outlier_fraction:.0%} of the reads come from outside the library."
        advice = "Check the proteins, protease=, the order of labels=, and mock_cycles=."
        problems.append(Finding("library", message, advice))
    return problems


def get_largest_deviations(check: xr.Dataset) -> np.ndarray:
    """Return the largest absolute deviation of each run in the predictive check."""
    deviations = [
        check[f"{kind}_deviation"].values.reshape(check.sizes["run"], -1) for kind in ("dyes", "intensity")
    ]
    return np.nanmax(np.abs(np.hstack(deviations)), axis=1)


def _iterate_findings(idata: InferenceData) -> Findings:
    groups = get_groups(idata)
    attrs, runs = groups["posterior"].attrs, groups["constant_data"]
    final = groups["em_history"]["value"][-1].to_series()
    tests = pd.DataFrame(columns=["kind", "name", "run_number", "outcome", "statistic"])
    if "model_tests" in groups:
        tests = groups["model_tests"].to_dataframe()
    else:
        message = "This result predates the tests for contaminants, early detachment and unequal runs."
        yield False, Finding("untested", message, "Fit the reads again to run them.")

    for test in tests[tests["outcome"] != "added"].itertuples():
        yield _describe_excluded_term(test)
    for run, dye_seq in enumerate(runs["dye_seq"].values):
        values = final[list((labels := get_run_labels(idata, run)).values())].set_axis(list(labels))
        detected = tests.query("kind == 'contaminant' and outcome == 'added'")
        names = detected.loc[detected["run_number"] == run, "name"]
        yield from _check_composition(run, str(dye_seq), int(runs["cycles"][run]), values, list(names))
        yield from _check_prediction(run, groups["predictive_check"].isel(run=run))
    if not attrs["converged"]:
        message = (
            f"The fit did not converge ({attrs['stop_reason']}); its estimates and intervals are not final."
        )
        yield (
            True,
            Finding("convergence", message, "Run it again with a higher max_iterations= or max_minutes=."),
        )
    for test in tests.query("kind != 'contaminant' and outcome == 'added'").itertuples():
        yield False, _describe_added_term(test)
    status = groups["estimates"]["status"].to_series()
    for label in status.index[(status == "estimated") & status.index.str.startswith("offset")]:
        if label.partition("@")[0] not in set(tests["name"]):
            yield False, Finding("terms", f"The background is not centred on 0, so {label} was fitted.")
    if attrs["unidentified"]:
        advice = "Hold some of them at known values, or fit jointly with a peptide that has more dyes."
        yield (
            False,
            Finding("identifiability", f"These reads cannot identify {attrs['unidentified']}.", advice),
        )
    if attrs["correction"] != "exact":
        yield False, Finding("correction", "Without the exact correction, dud rates are biased.")
    for note in attrs.get("uncertainty_notes", "").splitlines():
        yield False, Finding("uncertainty", note)


def _format_runs(run_number: int) -> str:
    return "The reads" if run_number < 0 else f"The reads of run {run_number}"


def _describe_added_term(test: Any) -> Finding:
    evidence = f"{np.sqrt(test.statistic):.1f} standard errors"
    if test.kind == "unshared":
        message = f"The runs differ in {test.name} ({evidence}), so each run has its own value."
        return Finding("sharing", message, "compare_runs gives the differences.")
    description = TERM_DESCRIPTIONS.get(
        get_key(test.name), "a rate that was absent from the start parameters"
    )
    return Finding(
        "terms",
        f"{_format_runs(test.run_number)} require {description} ({evidence}), so {test.name} was fitted.",
    )


def _describe_excluded_term(test: Any) -> tuple[bool, Finding]:
    subject = _format_runs(test.run_number)
    if test.kind == "channel_swap":
        message = f"{subject} fit far better with channels {test.name} exchanged."
        return True, Finding(
            "channel_order", message, "Correct the channel digits of the dye sequence, or the reads."
        )
    if test.outcome == "untested":
        message = f"{subject} were not tested for contaminants: the peptide has too many hidden states."
        return False, Finding("untested", message, "Declare likely ones with contaminants=.")
    evidence = f"{np.sqrt(test.statistic):.1f} standard errors"
    if test.kind == "unshared":
        message = f"The runs differ in {test.name} ({evidence}), but the fit gave them one value."
        return True, Finding(
            "sharing", message, f"Remove {test.name} from share=, or fit the runs separately."
        )
    message = (
        f"{subject} require the {test.kind} {test.name} ({evidence}), but the model is at its size limit."
    )
    return True, Finding("terms", message, "Check the dye sequence and the purity of the sample.")


def _check_composition(
    run: int, dye_seq: str, cycle_count: int, values: pd.Series, detected: list[str]
) -> Findings:
    outliers = values["p_contaminant"]
    molecule_fractions = values.filter(like="fraction[")
    names = [
        dye_seq,
        *(name.removeprefix("fraction[").removesuffix("]") for name in molecule_fractions.index),
    ]
    value = {"p_dud": values.filter(like="p_dud").to_numpy(), "p_contaminant": outliers}
    fractions = pd.Series(compute_read_fractions(value, names, molecule_fractions.to_numpy()), names)
    is_problem = fractions.drop(detected).sum() < MIN_DECLARED_FRACTION
    descriptions = list_candidates(dye_seq, cycle_count)
    for name in sorted(detected, key=lambda name: -fractions[name]):
        identity = f"{name} ({descriptions[name]}), not {dye_seq}"
        message = f"In run {run}, {fractions[name]:.1%} of the reads are {identity}."
        advice = "Check the dye sequence and mock_cycles=, or declare a mixture with contaminants=."
        yield (
            is_problem,
            Finding("contaminants", message, advice if is_problem else "The fit allows for them."),
        )
    if outliers > NOTABLE_OUTLIER_FRACTION or (is_problem and not detected):
        message = (
            f"In run {run}, {outliers:.0%} of the reads are outliers that {dye_seq} could not have made."
        )
        advice = "Check the dye sequence, the order of the channels, and any given mu, sig and bg_sig."
        yield is_problem, Finding("outliers", message, advice)


def _check_prediction(run: int, check: xr.Dataset) -> Findings:
    """Report the largest deviation of the dye counts or, if those agree, of the intensities."""
    for kind in ("dyes", "intensity"):
        deviation = check[f"{kind}_deviation"]
        if not abs(deviation).max() > MAX_DEVIATION:
            continue
        cell = check.isel(abs(deviation).argmax(...))  # type: ignore[arg-type]
        size, channel = cell[f"{kind}_deviation"].item(), cell["channel"].item()
        if kind == "dyes":
            detail = (
                f"cycle {cell['cycle'].item()}, {cell['dyes_observed'].item():,.0f} reads show "
                f"{cell['dyes'].item()} dye(s) where {cell['dyes_expected'].item():,.0f} are expected"
            )
            advice = "Check the dye sequence, mock_cycles=, any held values, and the imaging of that cycle."
        else:
            edge = int(abs(deviation.sel(channel=channel)).fillna(0).values.argmax())
            cycle = (
                f"cycle {cell['intensity_worst_cycle'].item():.0f}"
                if "intensity_worst_cycle" in cell
                else "one cycle"
            )
            intensity = cell["intensity_edge"][edge].item()
            detail = f"{cycle}, too {'many' if size > 0 else 'few'} intensities are near {intensity:.3g}"
            advice = (
                "Check the dye sequence and that the illumination is uniform; "
                "if mu, sig or bg_sig were given, use refit_intensities=True."
            )
        message = (
            f"Run {run} fails the predictive check by {abs(size):.0f} standard deviations: "
            f"in channel {channel}, {detail}. Rates may be biased and intervals too narrow."
        )
        yield True, Finding("predictive_check", message, advice)
        return
