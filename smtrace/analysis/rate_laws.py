"""The coefficients of rate laws, the constants derived from them, and their check against free rates."""

import json

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtri

from smtrace.analysis.access import get_draws, get_group
from smtrace.analysis.conditions import list_conditions
from smtrace.analysis.intervals import summarize_draws
from smtrace.analysis.labels import attach_units
from smtrace.analysis.populations import has_rate_variation
from smtrace.io.results import InferenceData
from smtrace.laws import Constant, Exponential, Pair, Proportional, RateLaw, parse_rate_laws

MAX_P_VALUE = 0.01  # for all laws together
KNOWN_VARIANCE_DEGREES = 10**6  # at which the F distribution is chi-squared
MIN_LOG_RATIO = 0.05  # a law that is this close to every free rate passes, however precise the data


def get_rate_laws(idata: InferenceData) -> dict[Pair, RateLaw]:
    """Return the laws of a fit, by (source, target)."""
    if not list_conditions(idata):
        return {}
    return parse_rate_laws(json.loads(idata["kinetics"].attrs["rate_laws"]))


def get_coefficient_draws(idata: InferenceData) -> dict[tuple[int, int, str], np.ndarray]:
    """Return the draws of each (source, target, name)."""
    if not (laws := get_rate_laws(idata)):
        raise ValueError("the fit has no rate laws; fit combined conditions with a model that has rate_laws=")
    labels = get_group(idata, "posterior")["coefficient"].to_numpy().tolist()
    draws = get_draws(idata, "law_coefficient")
    return {
        (source, target, name): draws[:, labels.index(f"{source}-{target} {name}")]
        for (source, target), law in laws.items()
        for name in ("rate", "slope")[: 1 + isinstance(law, Exponential)]
    }


def _tabulate_draws(draws: dict[tuple[int, int, str], np.ndarray], idata: InferenceData) -> pd.DataFrame:
    table = pd.DataFrame(list(draws), columns=["source", "target", "name"])
    values = np.column_stack(list(draws.values())) if draws else np.zeros((1, 0))
    return attach_units(table.assign(**summarize_draws("estimate", values, "")), idata)


def get_coefficients(idata: InferenceData) -> pd.DataFrame:
    """Return `source`, `target`, `name` ("rate" or "slope"), `estimate`, `lower` and `upper` of each law.

    A `Proportional` rate is per unit of time and of its covariate. An `Exponential` rate is that at a
    covariate of zero, and its slope is per unit of the covariate.
    """
    return _tabulate_draws(get_coefficient_draws(idata), idata)


def compute_derived_constants(idata: InferenceData) -> pd.DataFrame:
    """Return the covariate at which two opposite rates are equal, with the columns of `get_coefficients`.

    It is named "Kd" where a `Proportional` rate from `source` to `target` opposes a `Constant` one, and
    "midpoint" where an `Exponential` rate opposes a `Constant` or another in the same covariate.
    """
    draws, laws, derived = get_coefficient_draws(idata), get_rate_laws(idata), {}
    for (source, target), law in laws.items():
        reverse = laws.get((target, source))
        if isinstance(law, Proportional) and isinstance(reverse, Constant):
            derived[source, target, "Kd"] = draws[target, source, "rate"] / draws[source, target, "rate"]
        elif isinstance(law, Exponential) and (
            isinstance(reverse, Constant) or (reverse == law and source < target)
        ):
            slope = draws[source, target, "slope"] - draws.get((target, source, "slope"), 0)
            log_ratio = np.log(draws[target, source, "rate"]) - np.log(draws[source, target, "rate"])
            derived[source, target, "midpoint"] = log_ratio / slope
    return _tabulate_draws(derived, idata)


def check_rate_laws(idata: InferenceData) -> pd.DataFrame:
    """Compare each law with the rates that the conditions' own jumps give.

    Returns
    -------
    pandas.DataFrame
        A row per law and condition: `source`, `target`, `condition`, the law's `rate`, the `free_rate` with
        an approximate 95% interval, and for the whole law an F test's `p_value` and whether it `failed`.
        A law with as many coefficients as conditions cannot be checked, and has a `p_value` of NaN.
    """
    draws, laws, kinetics = get_coefficient_draws(idata), get_rate_laws(idata), get_group(idata, "kinetics")
    names = ["jumps", "expected_jumps", "mean_deviation", "mean_deviation_variance"]
    means, rates, parts = (
        kinetics[names].mean(("chain", "draw")),
        np.log(get_draws(idata, "rate").clip(1e-300)),
        [],
    )
    residual_degrees = KNOWN_VARIANCE_DEGREES
    if has_rate_variation(idata):  # the variance between molecules is estimated
        molecule_count = np.count_nonzero(
            get_group(idata, "trajectory")["population_probability"][:, 0] > 0.5
        )
        residual_degrees = max(molecule_count - kinetics.sizes["condition"], 1)
    for source, target in laws:
        jumps, expected, deviation, variance = (
            means[name].sel(pair=f"{source}-{target}").to_numpy() for name in names
        )
        log_ratio = deviation + np.log((jumps + 0.5) / (expected + 0.5))
        score = log_ratio / np.sqrt(variance + 1 / ((jumps + expected) / 2 + 0.5))
        degrees = len(jumps) - sum(key[:2] == (source, target) for key in draws)
        p_value = fdtrc(degrees, residual_degrees, score @ score / degrees) if degrees > 0 else np.nan
        rate = np.exp(np.median(rates[:, :, source, target], axis=0))
        free_rate = rate * np.exp(deviation) * (jumps + 0.5) / (expected + 1e-300)
        factor = np.exp(ndtri(0.975) * np.sqrt(variance + 1 / (jumps + 0.5)))
        columns = {
            "source": source,
            "target": target,
            "condition": kinetics["condition"].to_numpy(),
            "rate": rate,
        }
        columns |= {
            "free_rate": free_rate,
            "free_rate_lower": free_rate / factor,
            "free_rate_upper": free_rate * factor,
        }
        has_failed = p_value < MAX_P_VALUE / len(laws) and np.abs(log_ratio).max() > MIN_LOG_RATIO
        parts.append(pd.DataFrame(columns | {"p_value": p_value, "failed": has_failed}))
    return attach_units(pd.concat(parts, ignore_index=True), idata)
