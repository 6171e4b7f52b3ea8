"""The tables of this package that apply to a result, for reports and exports."""

from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from smtrace.analysis.access import get_group
from smtrace.analysis.conditions import join_tables, list_conditions
from smtrace.analysis.labels import get_state_labels
from smtrace.analysis.populations import (
    get_molecule_rates,
    get_populations,
    get_rate_spreads,
    has_rate_variation,
)
from smtrace.analysis.rate_laws import (
    check_rate_laws,
    compute_derived_constants,
    get_coefficients,
    get_rate_laws,
)
from smtrace.experiments.contrasts import compare_conditions
from smtrace.experiments.corrections import estimate_corrections
from smtrace.experiments.equilibrium import compute_equilibrium
from smtrace.experiments.ion_channels import compute_dwell_components, compute_open_probability, find_bursts
from smtrace.experiments.screening import screen_molecules
from smtrace.io.results import InferenceData
from smtrace.masks.detection import has_dye_pair

# By file stem: the title and the caption.
DESCRIPTIONS = {
    "contrasts": ("Contrasts", "Each condition's rates over those of the first condition."),
    "coefficients": ("Rate laws", "A slope is per unit of the covariate, and so is a proportional rate."),
    "derived_constants": ("Derived constants", "The covariate at which two opposite rates are equal."),
    "rate_law_checks": ("Checks of the rate laws", "Each law beside the rates of the single conditions."),
    "rate_variation": ("Variation between molecules", "The standard deviation of each log rate."),
    "populations": ("Populations", "Each population's rates over those of population 0."),
    "molecule_rates": ("Rates of each molecule", "Each is shrunk towards the rates of its population."),
    "equilibrium": ("Equilibrium", "Stationary populations, and free energies relative to level 0."),
    "dwell_components": ("Dwell components", "The exponential components of each level's dwell times."),
    "open_probability": ("Open probability", "The closed level is that nearest zero current."),
    "bursts": ("Bursts", "Openings separated by closures shorter than the critical time."),
    "corrections": ("FRET corrections", "The factors behind the corrected efficiencies."),
    "molecules": ("Molecules", "Whether each molecule was fitted, and the statistics that decided it."),
}
CURRENT_UNITS = ("A", "nA", "pA", "fA")


def build_experiment_tables(idata: InferenceData) -> dict[str, pd.DataFrame]:
    """Return the tables that apply, by file stem. Each has a `title` and a `caption` in its `attrs`."""
    tables = {stem: table for stem, table in _iterate_tables(idata) if len(table)}
    for stem, table in tables.items():
        table.attrs = {
            "units": {},
            **table.attrs,
            **dict(zip(("title", "caption"), DESCRIPTIONS[stem], strict=True)),
        }
    return tables


def _iterate_tables(idata: InferenceData) -> Iterator[tuple[str, pd.DataFrame]]:
    traces, labels = get_group(idata, "observed_data"), get_state_labels(idata, "levels")
    if conditions := list_conditions(idata):
        contrasts = join_tables(
            {name: compare_conditions(idata, name, conditions[0]) for name in conditions[1:]}
        )
        yield "contrasts", contrasts.assign(reference=conditions[0])
    if get_rate_laws(idata):
        yield "coefficients", get_coefficients(idata)
        yield "derived_constants", compute_derived_constants(idata)
        yield "rate_law_checks", check_rate_laws(idata)
    if has_rate_variation(idata):
        yield "rate_variation", get_rate_spreads(idata)
        if (populations := get_populations(idata))["population"].any():
            yield "populations", populations
        yield "molecule_rates", get_molecule_rates(idata)
    if labels.max() > 0:
        with suppress(ValueError):  # the chain has no equilibrium
            yield "equilibrium", compute_equilibrium(idata)
        if len(labels) > labels.max() + 1:
            yield "dwell_components", compute_dwell_components(idata)
        if traces.attrs["signal_unit"] in CURRENT_UNITS:
            with suppress(ValueError):  # no opening, or one closed component
                yield "open_probability", compute_open_probability(idata)
                yield "bursts", find_bursts(idata)
    if has_dye_pair(traces):
        yield "corrections", estimate_corrections(idata)
        yield "molecules", screen_molecules(idata)
