"""Say in plain words whether a fit can be trusted, and what to do if not."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_draws, get_group, get_requested_model, model_of, terms
from smtrace.analysis.checks import predictive_checks, summarize_misfits
from smtrace.analysis.conditions import compute_frame_rates
from smtrace.analysis.convergence import convergence
from smtrace.analysis.data_checks import find_data_notes, find_data_problems
from smtrace.analysis.kinetics_checks import find_kinetics_notes, find_kinetics_problems
from smtrace.analysis.mixing import describe_poor_mixing, find_mixing_problems
from smtrace.analysis.prior_conflicts import find_prior_conflicts
from smtrace.analysis.spurious_states import find_spurious_states
from smtrace.analysis.verdict import Finding, Verdict
from smtrace.io.results import InferenceData
from smtrace.models.settings import MAX_SEARCHED_STATES

MAX_DRIFT_DISAGREEMENT = 0.3  # in standard deviations of the noise
MAX_RESOLVED_RATE = 1.5  # exits per frame
MIN_FRAMES = 20


def _find_run_problems(idata: InferenceData) -> Iterator[Finding]:
    attrs, summary = get_group(idata, "posterior").attrs, get_group(idata, "trajectory")
    if not attrs["complete"]:
        yield Finding(
            "incomplete",
            "The run was interrupted, so this holds only the draws made until then.",
            "Run it again to the end.",
        )
    if attrs["searches_agreeing"] < 2:
        message = (
            f"Only one of {attrs['searches']} independent searches found "
            "this solution, so a better one may exist."
        )
        yield Finding("search", message, "Fit again with other seeds and compare; look at the plotted drift.")
    if "drift_disagreement" in summary and summary["drift_disagreement"].max() > MAX_DRIFT_DISAGREEMENT:
        worst = summary["drift_disagreement"].to_series().idxmax()
        yield Finding(
            "drift",
            f"The chains disagree on the drift of trace {worst!r}.",
            "Plot it, and set nodes= or timescale= if it follows the jumps.",
        )
    for term, message in json.loads(attrs.get("term_doubts", "{}")).items():
        is_open = getattr(get_requested_model(idata), term) is None
        advice = (
            f"Set {term}=True or {term}=False from what you know of the experiment."
            if is_open
            else f"Set {term}=True."
        )
        yield Finding(term, message, advice)
    is_observed = get_group(idata, "observed_data")["signal"].notnull().any("channel").to_numpy()
    if (frames := int(((summary["state"].to_numpy() >= 0) & is_observed).sum())) < MIN_FRAMES:
        yield Finding(
            "frames", f"There are only {frames} frames, so the priors decide the result.", "Record more."
        )


def _find_size_problems(idata: InferenceData) -> Iterator[Finding]:
    model, requested, supported = model_of(idata), get_requested_model(idata), get_draws(idata, "n_states")
    limit = MAX_SEARCHED_STATES if requested.grows and not model.paper else model.slots
    if model.infinite and not requested.has_scheme and (supported >= limit).mean() > 0.05:
        message = f"All {limit} states of the truncation are in use, so there may be more."
        yield Finding(
            "truncation",
            message,
            "Raise max_states; very many states usually mean unmodelled drift or noise.",
        )
    if not model.infinite and (usual := np.bincount(supported).argmax()) < model.slots:
        message = (
            f"The model has {model.slots} states, but the data support only "
            f"{usual}; the others are empty or copies."
        )
        yield Finding("spare_states", message, f"Fit HMM({usual}), or the default model.")
    posterior = get_group(idata, "posterior")
    if posterior.attrs["states_found"] > posterior.sizes["state"] and posterior.attrs["states_pooled"]:
        message = "This saved fit pooled the states within each level, so its rate intervals are too narrow."
        yield Finding("pooled", message, "Fit the data again.", "rates")


def _find_notes(idata: InferenceData, mixing: pd.DataFrame) -> Iterator[Finding]:
    posterior = get_group(idata, "posterior")
    state, trace = (get_group(idata, "trajectory")[name].to_numpy() for name in ("state", "trace"))
    if posterior.attrs["time_unit"] == "frame":
        yield Finding(
            "time_unit", "No frame time was given, so rates are per frame.", "Give dt for rates per second."
        )
    if (stride := posterior.attrs["stride"]) > 1:
        message = f"One frame in {stride} was fitted, as suits data sampled faster than their filter passes."
        yield Finding("stride", message, "stride=1 (--stride 1) fits them all.")
    for note in posterior.attrs.get("notes", "").splitlines():
        yield Finding("reading", f"{note[0].upper()}{note[1:]}.")
    for _, message in describe_poor_mixing(mixing, "detail"):
        yield Finding(
            "states", message, "The levels and the main rates between them do not depend on it; quote those."
        )
    if masked := int((state < 0).sum()):
        yield Finding("mask", f"{masked:,} of {len(state):,} frames were masked.", "`mask_table` lists them.")
    jumps = (state[1:] != state[:-1]) & (trace[1:] == trace[:-1]) & (state[1:] >= 0) & (state[:-1] >= 0)
    count = posterior.sizes["state"]
    if count > 1 and (stuck := np.setdiff1d(np.arange(count), state[:-1][jumps])).size:
        message = (
            f"No exit was seen from state {', '.join(map(str, stuck))}: those rates are only upper bounds"
        )
        yield Finding(
            "no_exit", f"{message}, and occupancies are shares of the recording, not an equilibrium."
        )
    exits = -np.diagonal(compute_frame_rates(idata), axis1=1, axis2=2).min(axis=0)
    if exits.max() > MAX_RESOLVED_RATE:
        yield Finding(
            "fast",
            f"State {exits.argmax()} lasts less than a frame, so its rates are rough.",
            "Record faster to resolve it.",
        )
    if posterior.sizes["chain"] == 1:
        yield Finding("chains", "With one chain, R-hat compares only its two halves.")


def _summarize_fit(idata: InferenceData) -> str:
    posterior, used = get_group(idata, "posterior"), terms(idata).query("used").index.str.replace("_", " ")
    counts = {"level": int(posterior["level_index"].max()) + 1, "state": posterior.sizes["state"]}
    sizes = " and ".join(f"{count} {name}{'s' * (count != 1)}" for name, count in counts.items())
    return f"It has {sizes}" + (f"; terms used: {', '.join(used)}." if len(used) else ".")


def diagnose(idata: InferenceData) -> Verdict:
    """Check a fit: mixing, agreement of chains and searches, priors, and how well it predicts the data.

    Print the verdict, or read its `ok`, `levels_ok`, `rates_ok`, `problems` and `notes`. Peptide
    results work too.
    """
    if get_group(idata, "posterior").attrs.get("model") == "peptide":
        from smtrace.peptide.diagnosis import diagnose_peptide_result

        return diagnose_peptide_result(idata)
    checks, mixing, conflicts = (
        predictive_checks(idata),
        convergence(idata),
        list(find_prior_conflicts(idata)),
    )
    problems = [
        *conflicts,
        *_find_run_problems(idata),
        *_find_size_problems(idata),
        *find_data_problems(idata),
        *find_kinetics_problems(idata),
        *find_spurious_states(idata),
        *find_mixing_problems(idata, mixing),
        # A prior in conflict with the data explains the misfits, so their own advice would mislead.
        *(
            misfit._replace(advice="") if conflicts else misfit
            for misfit in summarize_misfits(checks, failed=True)
        ),
    ]
    notes = (
        *_find_notes(idata, mixing),
        *find_data_notes(idata),
        *find_kinetics_notes(idata),
        *summarize_misfits(checks, failed=False),
    )
    return Verdict(_summarize_fit(idata), tuple(problems), notes, checks, mixing)
