"""Findings about rate laws, conditions and the variation of rates between molecules."""

from collections.abc import Iterator

import numpy as np

from smtrace.analysis.access import get_group
from smtrace.analysis.conditions import list_conditions
from smtrace.analysis.data_checks import format_names
from smtrace.analysis.populations import (
    get_molecule_rates,
    get_populations,
    get_rate_spreads,
    has_rate_variation,
)
from smtrace.analysis.rate_laws import check_rate_laws, get_rate_laws
from smtrace.analysis.verdict import Finding
from smtrace.io.results import InferenceData

MIN_MOLECULE_COUNT = 3  # of a condition, for its rates to describe a population


def find_kinetics_problems(idata: InferenceData) -> Iterator[Finding]:
    """Yield the rate laws that the data contradict."""
    if not (laws := get_rate_laws(idata)):
        return
    for (source, target), rows in check_rate_laws(idata).query("failed").groupby(["source", "target"]):
        is_resolved = (rows["free_rate_lower"] > rows["rate"]) | (rows["free_rate_upper"] < rows["rate"])
        worst = rows.loc[(np.abs(np.log(rows["free_rate"] / rows["rate"])) + 100 * is_resolved).idxmax()]
        yield Finding(
            "rate_law",
            f"The rate from state {source} to {target} does not follow its law, {laws[source, target]} "
            f"(p = {worst['p_value']:.1g}): in condition {worst['condition']!r} it is "
            f"{worst['free_rate']:.3g}, and the law gives {worst['rate']:.3g}.",
            "See `check_rate_laws`. Check which state is the source, or fit that rate without a law.",
            "rates",
        )


def find_kinetics_notes(idata: InferenceData) -> Iterator[Finding]:
    """Yield what the reported rates describe."""
    if has_rate_variation(idata):
        spread = get_rate_spreads(idata).sort_values("lower").iloc[-1]
        yield Finding(
            "rate_variation",
            f"The model lets rates vary between molecules; the clearest log sd is {spread['spread']:.2f} "
            f"({spread['lower']:.2f} to {spread['upper']:.2f}). The reported rates are medians, and their "
            "intervals allow for the number of molecules.",
            "See `get_rate_spreads` and `get_molecule_rates`.",
        )
        molecules = get_molecule_rates(idata).drop_duplicates("trace")
        for row in (
            get_populations(idata)
            .drop_duplicates("population")
            .query("population > 0 and molecules > 0")
            .itertuples()
        ):
            behaviour = "are static" if row.static else "have distinct rates"
            names = format_names(molecules["trace"][molecules["population"] == row.population])
            yield Finding(
                "populations",
                f"{row.molecules} of {len(molecules)} molecules {behaviour}: {names}. "
                "The reported rates are those of the main population.",
                "See `get_populations`.",
            )
    if conditions := list_conditions(idata):
        summary = get_group(idata, "trajectory")
        fitted = (
            summary["condition"].to_numpy().astype(str)[np.unique(summary["trace"][summary["state"] >= 0])]
        )
        if sparse := [name for name in conditions if np.count_nonzero(fitted == name) < MIN_MOLECULE_COUNT]:
            yield Finding(
                "replicates",
                f"The conditions {format_names(sparse)} have fewer than {MIN_MOLECULE_COUNT} traces, so a "
                "difference between conditions may be one between molecules.",
                "Record more molecules, unless the conditions were applied to the same one.",
            )
