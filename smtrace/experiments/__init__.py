"""From a fit to the quantities that an experiment is run for."""

from smtrace.experiments.conditions import combine_conditions, read_conditions
from smtrace.experiments.contrasts import compare_conditions
from smtrace.experiments.corrections import estimate_corrections, set_corrections
from smtrace.experiments.equilibrium import compute_equilibrium
from smtrace.experiments.ion_channels import (
    compute_dwell_components,
    compute_dwell_histogram,
    compute_open_probability,
    find_bursts,
)
from smtrace.experiments.screening import screen_molecules
from smtrace.experiments.tables import build_experiment_tables

__all__ = [
    "build_experiment_tables",
    "combine_conditions",
    "compare_conditions",
    "compute_dwell_components",
    "compute_dwell_histogram",
    "compute_equilibrium",
    "compute_open_probability",
    "estimate_corrections",
    "find_bursts",
    "read_conditions",
    "screen_molecules",
    "set_corrections",
]
