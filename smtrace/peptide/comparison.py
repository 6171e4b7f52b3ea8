"""Differences between the parameters of two runs."""

import numpy as np
import pandas as pd

from smtrace.io.results import InferenceData
from smtrace.peptide.diagnosis import warn_if_untrusted
from smtrace.peptide.summaries import get_draws, get_run_labels, summary

COLUMNS = ["parameter", "first", "second", "difference", "lower", "upper", "status"]


def compare_runs(
    first: InferenceData,
    second: InferenceData | None = None,
    *,
    runs: tuple[int, int] | None = None,
    interval: float = 0.95,
) -> pd.DataFrame:
    """Return a row for each parameter of both runs: its estimates, and second minus first with an interval.

    Parameters
    ----------
    first, second
        Two results of `fit`, or one joint result.
    runs
        The run of each result to compare. By default run 0 of each, or runs 0 and 1 of a joint result.
    interval
        The probability of the interval.

    The status is "differs" if the interval excludes 0, and otherwise "consistent". It is "shared" for a
    parameter that a joint fit gave one value (`share=[]` separates all), and "not estimated" for one that is
    held or unidentified in either run. Each interval stands alone: among 20 null differences, expect one.
    """
    if not 0 < interval < 1:
        raise ValueError(f"interval is {interval}, but must lie between 0 and 1")
    results = (first, first if second is None else second)
    runs = runs or (0, int(second is None))
    labels = [get_run_labels(result, run) for result, run in zip(results, runs, strict=True)]
    tables = [summary(result) for result in results]
    for result in results[: 1 + (second is not None)]:
        warn_if_untrusted(result)
    rows = []
    for name in (name for name in labels[0] if name in labels[1]):
        before, after = (table.loc[names[name]] for table, names in zip(tables, labels, strict=True))
        lower, upper, status = np.nan, np.nan, "not estimated"
        if before["status"] == after["status"] == "estimated":
            status = "shared"
            if second is not None or before.name != after.name:
                a, b = (get_draws(result, name, run) for result, run in zip(results, runs, strict=True))
                # Separate fits are independent, so their draws are paired in opposite orders.
                count = max(len(a), len(b))
                differences = np.resize(b if second is None else b[::-1], count) - np.resize(a, count)
                lower, upper = np.quantile(differences, [(1 - interval) / 2, (1 + interval) / 2])
                status = "differs" if lower > 0 or upper < 0 else "consistent"
        estimates = before["estimate"], after["estimate"]
        rows.append((name, *estimates, estimates[1] - estimates[0], lower, upper, status))
    return pd.DataFrame(rows, columns=COLUMNS).set_index("parameter")
