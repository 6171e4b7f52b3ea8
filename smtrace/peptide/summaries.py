"""Tables from a peptide result, fresh or reopened."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.io.results import InferenceData, get_groups
from smtrace.peptide.parameters import (
    CHANNEL_KEYS,
    PAIR_KEYS,
    RUN_KEYS,
    Parameters,
    get_key,
    list_names,
    to_document,
)

FIT_RESULT, ABUNDANCE_RESULT = "peptide_fit", "peptide_abundance"
MAX_PLOTTED_ENTRIES = 20  # ArviZ refuses more than 40 panels, and some plots use two for each entry


def get_result_type(idata: InferenceData) -> str:
    """Return `FIT_RESULT` or `ABUNDANCE_RESULT`. Fits saved by smtrace 0.3.0 do not store it."""
    groups = get_groups(idata) if hasattr(idata, "children") else {}
    if "posterior" not in groups or groups["posterior"].attrs.get("model") != "peptide":
        raise ValueError("this is not the result of a peptide fit or of estimate_abundance")
    return groups["posterior"].attrs.get("result_type", FIT_RESULT)


def get_peptide_groups(idata: InferenceData, result_type: str = FIT_RESULT) -> dict[str, xr.Dataset]:
    """Return the groups of a result, which must be of `result_type`."""
    if (actual := get_result_type(idata)) != result_type:
        raise ValueError(f"expected a result of type {result_type}, not {actual}")
    return get_groups(idata)


def summary(idata: InferenceData) -> pd.DataFrame:
    """Return a row for each parameter of a fit, or for each protein of an abundance result.

    A parameter has estimate, sd, lower, upper and status. The status is "estimated", "held" or
    "unidentified"; an unidentified parameter has no numbers. In a joint fit, "mu[0]@1" is channel 0 of run 1.
    A protein has abundance, lower, upper, its group with the same three, and its expected reads.
    """
    columns = ["estimate", "sd", "lower", "upper", "status"]
    if get_result_type(idata) == ABUNDANCE_RESULT:
        columns = [
            "abundance",
            "lower",
            "upper",
            "reads",
            "group",
            "group_abundance",
            "group_lower",
            "group_upper",
        ]
    return get_groups(idata)["estimates"].to_dataframe()[columns]


def get_run_labels(idata: InferenceData, run: int) -> dict[str, str]:
    """Return the label of each parameter of `run`, by its name without the run."""
    if not 0 <= run < (run_count := get_peptide_groups(idata)["constant_data"].sizes["run"]):
        raise ValueError(f"run is {run}, but the fit has {run_count} run(s), numbered from 0")
    labels = map(str, idata["estimates"]["parameter"].values)
    return {label.partition("@")[0]: label for label in labels if label.partition("@")[2] in ("", str(run))}


def get_draws(idata: InferenceData, name: str, run: int) -> np.ndarray:
    """Return the flattened draws of one parameter of `run`; its estimate, repeated, if it was held."""
    posterior, label = get_peptide_groups(idata)["posterior"], get_run_labels(idata, run)[name]
    if label in posterior.variables or get_key(name) in posterior.variables:
        draws = posterior[label if label in posterior.variables else get_key(name)]
        channel = int(name[-2]) if "channel" in draws.dims else 0
        return draws.isel(run=run, channel=channel, missing_dims="ignore").values.ravel()
    estimate = idata["estimates"]["estimate"].sel(parameter=label).item()
    return np.full(posterior.sizes["chain"] * posterior.sizes["draw"], estimate)


def params(idata: InferenceData, run: int = 0) -> dict[str, Any]:
    """Return one run's fitted parameters in whatprot's layout.

    whatprot requires every key, so an unidentified parameter has one of the many values that fit equally
    well, and is listed under "unidentified". The problems of an untrusted fit are listed under "problems".
    """
    from smtrace.peptide.diagnosis import diagnose_peptide_result

    labels, groups = get_run_labels(idata, run), get_peptide_groups(idata)
    run_data, final = groups["constant_data"].isel(run=run), groups["em_history"]["value"][-1].to_series()
    channel_count = int(run_data.get("channels", run_data.sizes["channel"]))
    names = list_names(channel_count)
    parameters = Parameters(
        np.array([final[labels[name]] if name in labels else 0.0 for name in names]),
        channel_count,
        {
            name.removeprefix("fraction[").removesuffix("]"): float(final[label])
            for name, label in labels.items()
            if get_key(name) == "fraction"
        },
    )
    for key in PAIR_KEYS:
        parameters.by_key[key][:] = run_data[key].values[:channel_count, :channel_count]
    status = groups["estimates"]["status"].to_series()
    marks = {
        "unidentified": [name for name in names if status.get(labels.get(name)) == "unidentified"],
        "problems": [problem.message for problem in diagnose_peptide_result(idata).problems],
    }
    return to_document(parameters) | {key: entries for key, entries in marks.items() if entries}


def build_bootstrap_table(idata: InferenceData) -> pd.DataFrame:
    """Return a row for each bootstrap round of a single run, in whatprot's columns."""
    groups = get_peptide_groups(idata)
    columns = {key: key for key in RUN_KEYS[:-1]} | {
        f"ch{channel}:{key}": f"{key}[{channel}]"
        for channel in range(groups["constant_data"].sizes["channel"])
        for key in CHANNEL_KEYS[:2]
    }
    table = pd.DataFrame({column: get_draws(idata, name, 0) for column, name in columns.items()})
    return table.assign(**{"log(L)": groups["sample_stats"]["round_log_likelihood"].values.ravel()})
