"""Stationary populations and free energies."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtrc

from smtrace.analysis.access import get_draws, get_group
from smtrace.analysis.conditions import join_tables, split_conditions
from smtrace.analysis.intervals import summarize_draws
from smtrace.analysis.labels import Between, attach_units, get_state_labels, relabel_states
from smtrace.io.results import InferenceData
from smtrace.models.settings import check_count

CYCLE_P_VALUE = 1e-3
MIN_RATE = 1e-100  # keeps a chain with an absorbing draw solvable


def compute_equilibrium(
    idata: InferenceData, between: Between = "levels", *, reference: int = 0
) -> pd.DataFrame:
    """Return a row per level or state: its stationary `population`, and `free_energy` in kT.

    Both come from the rates, so their intervals allow for the finite number of jumps, unlike `occupancy`.
    The free energy is -log(population / population of `reference`).

    Raises ValueError if a level is never left or never entered, or if there is a net flux around a cycle.
    In a joint fit, such a condition has NaN and a `note`, unless every condition is refused.
    """
    labels = get_state_labels(idata, between)
    check_count("reference", reference, 0, int(labels.max()))
    tables, reasons = {}, {}
    for name, part in split_conditions(idata).items():
        jumps = count_jumps(part, between)
        reasons[name] = find_irreversibility(jumps, between) or _find_cycle_flux(jumps, between)
        population = compute_stationary(get_draws(part, "rate")) @ np.eye(labels.max() + 1)[labels]
        population = population * (np.nan if reasons[name] else 1)
        free_energy = np.log(population[:, [reference]] / population)
        columns = summarize_draws("population", population) | summarize_draws("free_energy", free_energy)
        table = pd.DataFrame(columns).rename_axis("level_index" if between == "levels" else "state")
        tables[name] = table.assign(note=reasons[name]) if name else table
    if all(reasons.values()):
        raise ValueError(f"the fit has no equilibrium: {next(iter(reasons.values()))}")
    table = attach_units(join_tables(tables), idata)
    table.attrs["units"] = {"free_energy": "kT"}
    return table


def compute_stationary(rate: np.ndarray) -> np.ndarray:
    """Return the stationary distribution of `(draw, source, target)` rates.

    State reduction (Grassmann, Taksar and Heyman) never subtracts, so small populations stay accurate.
    """
    rate, count = np.maximum(rate, MIN_RATE), rate.shape[-1]
    for state in range(count - 1, 0, -1):
        rate[:, :state, state] /= rate[:, state, :state].sum(axis=-1, keepdims=True)
        rate[:, :state, :state] += rate[:, :state, state, None] * rate[:, None, state, :state]
    population = np.zeros(rate.shape[:2])
    population[:, 0] = 1
    for state in range(1, count):
        population[:, state] = (population[:, :state] * rate[:, :state, state]).sum(axis=-1)
        population /= population.sum(axis=-1, keepdims=True)
    return population


def count_jumps(idata: InferenceData, between: Between) -> np.ndarray:
    """Return the (source, target) counts of jumps in the idealized path."""
    summary, labels = get_group(idata, "trajectory"), get_state_labels(idata, between)
    label, trace = relabel_states(summary["state"].to_numpy(), labels), summary["trace"].to_numpy()
    is_jump = (label[1:] != label[:-1]) & (trace[1:] == trace[:-1]) & (label[1:] >= 0) & (label[:-1] >= 0)
    counts = np.zeros((labels.max() + 1,) * 2)
    np.add.at(counts, (label[:-1][is_jump], label[1:][is_jump]), 1)
    return counts


def find_irreversibility(jumps: np.ndarray, between: Between) -> str:
    """Return why the observed jumps give no stationary distribution, or "" if they give one."""
    count, component = connected_components(jumps, connection="strong")
    if count == 1:
        return ""
    is_inside = next(
        inside for index in range(count) if not jumps[inside := component == index][:, ~inside].any()
    )
    inside, outside = (", ".join(map(str, np.flatnonzero(flags))) for flags in (is_inside, ~is_inside))
    return f"no jump was observed from {between[:-1]} {inside} to {between[:-1]} {outside}"


def _find_cycle_flux(jumps: np.ndarray, between: Between) -> str:
    """Test the net jumps that remain after removing those that relaxation explains, a potential gradient."""
    source, target = np.nonzero(np.triu(jumps + jumps.T))
    cycle_count = len(source) - len(jumps) + 1
    if cycle_count < 1:
        return ""
    sd = np.sqrt((jumps + jumps.T)[source, target])
    gradient = (np.eye(len(jumps))[target] - np.eye(len(jumps))[source]) * sd[:, None]
    score = (jumps - jumps.T)[source, target] / sd
    residual = score - gradient @ np.linalg.lstsq(gradient, score)[0]
    if (p_value := chdtrc(cycle_count, residual @ residual)) > CYCLE_P_VALUE:
        return ""
    return f"there is a net flux around a cycle of {between} (p = {p_value:.1g}), so detailed balance fails"
