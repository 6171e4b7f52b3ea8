"""R-hat and effective sample size, on the levels and the rates between them."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_draws, get_group
from smtrace.analysis.conditions import split_posteriors
from smtrace.analysis.tables import compute_emission_draws, compute_rate_draws
from smtrace.io.results import InferenceData

MIN_DRAWS = 8
MAX_SITE_VALUES = 100
TAIL_PROBABILITY = 0.025  # the ends of the 95% intervals that the tables report
STEADY_OCCUPANCY = 0.01  # relative spread below which it varies only by the odd frame of an unsupported state
MINOR_FLUX = 0.02  # of a level's exit rate


class Quantities(NamedTuple):
    """(chain, draw) values by name, grouped by what they decide."""

    levels: dict[str, np.ndarray]
    rates: dict[str, np.ndarray]
    details: dict[str, np.ndarray]  # states within levels, rates with next to no flux, and nuisance terms


def collect_quantities(idata: InferenceData) -> Quantities:
    """Return the reported quantities. Those of states that share a level are sorted within each draw."""
    quantities = _collect_emission(idata)
    quantities.levels.update(_collect_user_sites(idata))
    for condition, part in split_posteriors(idata).items():
        for joint, named in zip(quantities[1:], _collect_rates(part), strict=True):
            joint.update(
                {name + f" in {condition}" * bool(condition): values for name, values in named.items()}
            )
    shape = [get_group(idata, "posterior").sizes[dim] for dim in ("chain", "draw")]
    return Quantities(
        *({name: values.reshape(shape) for name, values in named.items()} for named in quantities)
    )


def _collect_user_sites(idata: InferenceData) -> dict[str, np.ndarray]:
    """Return the first values of each site that `collect_draws` added."""
    named: dict[str, np.ndarray] = {}
    for name in json.loads(get_group(idata, "posterior").attrs.get("user_sites", "[]")):
        draws = get_draws(idata, name)
        columns = draws.reshape(len(draws), -1).T[:MAX_SITE_VALUES]
        named |= {f"site {name}" + f"[{i}]" * (len(columns) > 1): values for i, values in enumerate(columns)}
    return named


def _collect_emission(idata: InferenceData) -> Quantities:
    posterior, quantities = get_group(idata, "posterior"), Quantities({}, {}, {})
    if posterior.attrs.get("has_thinned_levels"):  # one condition's; the joint fit checks the shared ones
        return quantities
    channels = posterior["channel"].values
    level, noise, _ = compute_emission_draws(idata, "levels")
    for channel, name in enumerate(channels):
        suffix = f" in {name}" * (len(channels) > 1)
        for index in range(level.shape[1]):
            quantities.levels[f"level {index}{suffix}"] = level[:, index, channel]
            quantities.levels[f"noise of level {index}{suffix}"] = noise[:, index, channel]
        for variable in ("drift_size", "correlation"):
            if variable in posterior:
                quantities.details[variable.replace("_", " ") + suffix] = get_draws(idata, variable)[
                    :, channel
                ]
    return quantities


def _collect_rates(idata: InferenceData) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    posterior, quantities = get_group(idata, "posterior"), Quantities({}, {}, {})
    for index, values in enumerate(compute_emission_draws(idata, "levels")[2].T):
        if values.std() > STEADY_OCCUPANCY * values.mean():
            quantities.rates[f"occupancy of level {index}"] = values
    rate = compute_rate_draws(idata, "levels")
    is_major = np.median(rate, axis=0) > MINOR_FLUX * np.median(rate.sum(axis=-1, keepdims=True), axis=0)
    for source, target in np.argwhere(1 - np.eye(len(is_major))):
        named = quantities.rates if is_major[source, target] else quantities.details
        named[f"rate from level {source} to {target}"] = rate[:, source, target]
    labels, exits = posterior["level_index"].to_numpy(), compute_rate_draws(idata).sum(axis=-1)
    for index in np.flatnonzero(np.bincount(labels) > 1):
        for rank, values in enumerate(np.sort(exits[:, labels == index]).T):
            quantities.details[f"exit rate of rank {rank + 1} within level {index}"] = values
    return quantities.rates, quantities.details


def compute_convergence_table(quantities: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return ArviZ's `r_hat` (rank-normalised and folded), bulk `ess` and `ess_tail` of (chain, draw) arrays.

    Constant quantities have no row, nor has any with fewer than `MIN_DRAWS` draws in each chain.
    """
    varying = {
        name: values
        for name, values in quantities.items()
        if values.shape[1] >= MIN_DRAWS and not (values == values.flat[0]).all()
    }
    if not varying:
        return pd.DataFrame({"r_hat": [], "ess": [], "ess_tail": []})
    draws = np.stack(list(varying.values()), dtype=float)
    return pd.DataFrame(_compute_statistics(draws.tobytes(), draws.shape), index=list(varying))


@lru_cache(maxsize=1)  # the sampler's stopping rule and the verdict ask about the same draws
def _compute_statistics(buffer: bytes, shape: tuple[int, int, int]) -> dict[str, np.ndarray]:
    from arviz_stats.base import array_stats  # imports scipy.stats, which takes half a second

    draws, (_, chain_count, draw_count) = np.frombuffer(buffer).reshape(shape), shape
    # ArviZ's R-hat needs two chains, so a single chain supplies its halves.
    chains = draws if chain_count > 1 else draws[..., draw_count % 2 :].reshape(len(draws), 2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain has zero variance
        return {
            "r_hat": np.nan_to_num(array_stats.rhat(chains), nan=np.inf, posinf=np.inf),
            "ess": np.nan_to_num(array_stats.ess(draws)),
            "ess_tail": np.nan_to_num(array_stats.ess(draws, method="tail", prob=TAIL_PROBABILITY)),
        }


def convergence(idata: InferenceData) -> pd.DataFrame:
    """Return `r_hat`, bulk `ess` and `ess_tail` of each reported quantity that varies.

    `affects` says whether it decides the verdict on the "levels" or on the "rates", or is a "detail".
    """
    quantities = collect_quantities(idata)
    scopes = {
        name: scope
        for scope, named in zip(("levels", "rates", "detail"), quantities, strict=True)
        for name in named
    }
    table = compute_convergence_table(quantities.levels | quantities.rates | quantities.details)
    return table.assign(affects=[scopes[name] for name in table.index])
