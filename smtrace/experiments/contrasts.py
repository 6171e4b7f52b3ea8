"""Ratios of the rates of two conditions."""

import numpy as np
import pandas as pd

from smtrace.analysis.conditions import select_condition
from smtrace.analysis.intervals import summarize_draws
from smtrace.analysis.labels import Between
from smtrace.analysis.tables import compute_rate_draws
from smtrace.io.results import InferenceData


def compare_conditions(
    idata: InferenceData, condition: str, reference: str, between: Between = "levels"
) -> pd.DataFrame:
    """Return `source`, `target`, `ratio`, `lower` and `upper`: the rates of `condition` over `reference`.

    If rates vary between molecules, the ratio is of the populations' median rates, and its interval allows
    for the number of molecules. A pair that the scheme forbids has no row.
    """
    rates, reference_rates = (
        compute_rate_draws(select_condition(idata, name), between) for name in (condition, reference)
    )
    source, target = np.nonzero(reference_rates.all(axis=0))
    ratio = rates[:, source, target] / reference_rates[:, source, target]
    return pd.DataFrame({"source": source, "target": target, **summarize_draws("ratio", ratio, "")})
