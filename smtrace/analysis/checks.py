"""Posterior predictive checks: does the fitted model describe the data, and could a misfit change
the answer?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_draws, get_group
from smtrace.analysis.autocorrelation_check import check_autocorrelation
from smtrace.analysis.dwell_check import check_dwells
from smtrace.analysis.histogram_check import check_histograms
from smtrace.analysis.hum_check import TONE, check_hum
from smtrace.analysis.labels import get_state_labels
from smtrace.analysis.outcome import Outcome
from smtrace.analysis.residuals import compute_residuals
from smtrace.analysis.shared_noise_check import SAFE_SEPARATION, check_shared_noise
from smtrace.analysis.tail_check import check_tails
from smtrace.analysis.verdict import Finding
from smtrace.io.results import InferenceData
from smtrace.models.level_grouping import compute_separation


def _judge_misfit(idata: InferenceData, outcome: Outcome) -> str:
    """Return what a misfit could change: "levels", "rates", or "" for neither."""
    if outcome.gain is None:
        return "rates"
    labels = get_state_labels(idata, "levels")
    if labels.max() == 0 or outcome.gain > get_group(idata, "posterior").attrs.get("min_level_gain", 0):
        return "levels"  # the weakest level adds less than the misfit, so it may stand in for it
    level, noise = (get_draws(idata, name).mean(axis=0) for name in ("level", "noise"))
    separation = compute_separation(level, noise**2)[labels[:, None] != labels]
    return "rates" if separation.min() < SAFE_SEPARATION else ""


def predictive_checks(idata: InferenceData) -> pd.DataFrame:
    """Check the histograms, dwells, autocorrelation, hum, shared noise and tails against the model's.

    Returns
    -------
    pandas.DataFrame
        A row per check that the data suffice for: `check`, `where`, the `size` of the misfit, its
        `limit`, and
        its `p_value`. If the size is above the limit and the p-value below 1e-5, `message` names the likely
        cause and `advice` what to do. The check has `failed` if that misfit could also change the "levels" or
        the "rates", as `affects` says.
    """
    residuals, attrs = compute_residuals(idata), get_group(idata, "posterior").attrs
    clock = attrs["dt"], attrs["time_unit"]
    outcomes = [
        *check_histograms(residuals),
        *check_autocorrelation(residuals, *clock),
        *check_hum(residuals, *clock),
        *check_shared_noise(idata, residuals),
        *check_tails(idata, residuals),
        *check_dwells(idata),
    ]
    table = pd.DataFrame(outcomes, columns=Outcome._fields).drop(columns="gain")
    table["affects"] = [_judge_misfit(idata, outcome) if outcome.is_misfit else "" for outcome in outcomes]
    table.insert(5, "failed", (table["affects"] != "").astype(bool))
    table.loc[np.array([not outcome.is_misfit for outcome in outcomes], bool), ["message", "advice"]] = ""
    return table


def summarize_misfits(checks: pd.DataFrame, *, failed: bool) -> Iterator[Finding]:
    """Yield the worst misfit of each kind, among the checks that failed or among those that did not."""
    misfits = checks[(checks["failed"] == failed) & (checks["message"] != "")].sort_values(
        "size", ascending=False
    )
    # A tone shows at every lag too, where it can pass for drift, so its own check names the cause.
    misfits = misfits.sort_values("where", key=lambda where: ~where.str.startswith(TONE), kind="stable")
    for check, rows in misfits.groupby("check", sort=False):
        worst, others = rows.iloc[0], "; ".join(rows["where"].iloc[1:])
        message = worst["message"] + f" The same holds for {others}." * bool(others)
        if failed:
            yield Finding(
                check, message, worst["advice"], "levels" if (rows["affects"] == "levels").any() else "rates"
            )
        else:
            yield Finding(check, f"{message} It is too small to change the levels or the rates.")
