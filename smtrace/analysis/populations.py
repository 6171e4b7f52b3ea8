"""How rates differ between molecules: their spread, and distinct populations."""

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.special import ndtri

from smtrace.analysis.access import get_draws, get_group
from smtrace.analysis.intervals import summarize_draws
from smtrace.analysis.labels import attach_units
from smtrace.io.results import InferenceData

STATIC_RATIO = 0.1  # of the rates at which a population leaves the states that it occupies


def has_rate_variation(idata: InferenceData) -> bool:
    return "rate_spread" in get_group(idata, "posterior")


def get_pairs(idata: InferenceData) -> np.ndarray:
    """Return the (pair, 2) source and target of the dimension `pair`."""
    if not has_rate_variation(idata):
        raise ValueError("the fit has one set of rates for all molecules; rate_variation=True lets them vary")
    return np.array([label.split("-") for label in get_group(idata, "posterior")["pair"].to_numpy()], int)


def draw_molecule_transitions(idata: InferenceData, draw_count: int) -> np.ndarray:
    """Return (draw, trace, source, target) matrices, from log-Normal fits to each trace's rate intervals."""
    pairs, summary, posterior = (
        get_pairs(idata),
        get_group(idata, "trajectory"),
        get_group(idata, "posterior"),
    )
    median, lower, upper = (
        np.log(summary[f"trace_rate{suffix}"].to_numpy()) for suffix in ("", "_lower", "_upper")
    )
    normal = np.random.default_rng(0).normal(size=(draw_count, *median.shape))
    log_rate = median + normal * np.where(normal > 0, upper - median, median - lower) / ndtri(0.975)
    rate = np.zeros((*normal.shape[:2], posterior.sizes["source"], posterior.sizes["target"]))
    rate[..., *pairs.T] = np.nan_to_num(np.exp(log_rate)) * posterior.attrs["dt"]
    return expm(rate - rate.sum(axis=-1, keepdims=True) * np.eye(rate.shape[-1]))


def get_rate_spreads(idata: InferenceData) -> pd.DataFrame:
    """Return `source`, `target`, `spread`, `lower` and `upper`: the sd of each log rate between molecules."""
    source, target = get_pairs(idata).T
    return pd.DataFrame(
        {"source": source, "target": target, **summarize_draws("spread", get_draws(idata, "rate_spread"), "")}
    )


def get_molecule_rates(idata: InferenceData) -> pd.DataFrame:
    """Return a row per fitted trace and pair of states, if rates vary between molecules.

    The columns are `trace`, `condition` if there is one, the most probable `population` and its
    `probability`, `source`, `target`, `rate`, `lower` and `upper`.
    """
    pairs, summary = get_pairs(idata), get_group(idata, "trajectory")
    probability = summary["population_probability"].to_numpy()
    by_trace = {
        "trace": summary["trace_name"].to_numpy(),
        **({"condition": summary["condition"].to_numpy()} if "condition" in summary.coords else {}),
        "population": probability.argmax(axis=1),
        "probability": probability.max(axis=1),
    }
    table = pd.DataFrame({name: values.repeat(len(pairs)) for name, values in by_trace.items()})
    table[["source", "target"]] = np.tile(pairs, (len(probability), 1))
    for name, variable in {
        "rate": "trace_rate",
        "lower": "trace_rate_lower",
        "upper": "trace_rate_upper",
    }.items():
        table[name] = summary[variable].to_numpy().ravel()
    return attach_units(table.dropna(subset="rate", ignore_index=True), idata)


def get_populations(idata: InferenceData) -> pd.DataFrame:
    """Return a row per population of molecules and pair of states. `rates` describes population 0.

    The columns are `population`, its number of `molecules`, their `fraction`, whether it is `static`,
    `source`, `target`, and the `ratio` of its rate to that of population 0.
    """
    pairs, summary = get_pairs(idata), get_group(idata, "trajectory")
    kinetics = get_group(idata, "kinetics").stack(sample=("chain", "draw")).transpose("sample", ...)
    probability, state, trace = (
        summary[name].to_numpy() for name in ("population_probability", "state", "trace")
    )
    population, parts = np.where(np.isnan(probability[:, 0]), -1, probability.argmax(axis=1)), []
    rate = np.median(get_draws(idata, "rate"), axis=0)[..., *pairs.T].reshape(-1, len(pairs)).mean(axis=0)
    for index in range(probability.shape[1]):
        fraction, ratio = (
            kinetics[f"population_{name}"].to_numpy()[:, index] for name in ("fraction", "ratio")
        )
        frame_counts = np.bincount(
            state[(state >= 0) & (population[trace] == index)], minlength=pairs.max() + 1
        )
        flux = frame_counts[pairs[:, 0]] * rate
        columns = {
            "population": index,
            "molecules": np.count_nonzero(population == index),
            **{name: values[0] for name, values in summarize_draws("fraction", fraction[:, None]).items()},
            "static": flux @ np.median(ratio, axis=0) < STATIC_RATIO * flux.sum(),
            "source": pairs[:, 0],
            "target": pairs[:, 1],
        }
        parts.append(pd.DataFrame(columns | summarize_draws("ratio", ratio)))
    return pd.concat(parts, ignore_index=True)
