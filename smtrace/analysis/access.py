"""Read the groups of a result, also after a selection of its chains and draws."""

import json
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.io.arviz_layout import DRAW_COORDINATES
from smtrace.io.migrations import FORMAT_VERSION, upgrade_group
from smtrace.io.oversampling import expand_stride
from smtrace.io.results import InferenceData
from smtrace.models.settings import Model
from smtrace.models.terms import OFFSETS

SAMPLE_DIMS = ("chain", "draw")


def get_group(idata: InferenceData, name: str) -> xr.Dataset:
    """Return one group of a trace fit, in the present format even if ArviZ opened an older file.

    Stored samples are restricted to the chains, and the range of draws, that remain in `posterior`.
    """
    try:
        dataset, version = idata[name], idata["posterior"].attrs.get("format_version", FORMAT_VERSION)
    except KeyError, TypeError, IndexError:
        raise ValueError(f"this is not a whole result of smtrace.fit: it has no group {name!r}") from None
    dataset = dataset.to_dataset() if isinstance(dataset, xr.DataTree) else dataset
    if scalars := [dim for dim in SAMPLE_DIMS if dim in dataset.coords and dim not in dataset.dims]:
        dataset = _restore_sample_dims(dataset, scalars)
    if version < FORMAT_VERSION:
        dataset = upgrade_group(name, dataset, version)
    return _select_samples(dataset, get_group(idata, "posterior")) if "sample_draw" in dataset else dataset


def sum_offsets(idata: InferenceData, frames: np.ndarray | slice = slice(None)) -> np.ndarray | float:
    """Return the (frame, channel) posterior mean of the offsets such as hum, or 0 if there are none."""
    summary = get_group(idata, "trajectory")
    return sum(summary[name].to_numpy()[frames] for name in OFFSETS if name in summary)


def _restore_sample_dims(dataset: xr.Dataset, dims: list[str]) -> xr.Dataset:
    """Undo the loss of dimensions in a selection such as `sel(chain=0)`."""
    names = [name for name in DRAW_COORDINATES if name in dataset.coords]
    return dataset.reset_coords(names).expand_dims(dims).set_coords(names).transpose(*SAMPLE_DIMS, ...)


def _select_samples(samples: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
    draws, sample_draw = posterior["draw"].to_numpy(), samples["sample_draw"].to_numpy()
    step = np.diff(np.sort(draws)).min() if len(draws) > 1 else 1  # above 1 after thinning
    is_selected = np.isin(samples["sample_chain"], posterior["chain"])
    is_selected &= (sample_draw >= draws.min()) & (sample_draw < draws.max() + step)
    if not is_selected.any():
        raise ValueError(
            f"none of the {len(is_selected)} stored paths belongs to the selected chains and draws; "
            "select more of them, or fit with a larger memory_mb"
        )
    return samples if is_selected.all() else samples.isel(sample=is_selected)


def find_sample_draws(idata: InferenceData) -> np.ndarray:
    """Return each stored sample's index into `get_draws`. A draw that was thinned out maps to the nearest."""
    posterior, samples = get_group(idata, "posterior"), get_group(idata, "trajectory_samples")
    chain, draw = (
        np.abs(samples[f"sample_{dim}"].to_numpy()[:, None] - posterior[dim].to_numpy()).argmin(axis=1)
        for dim in SAMPLE_DIMS
    )
    return chain * posterior.sizes["draw"] + draw


def get_draws(idata: InferenceData, name: str) -> np.ndarray:
    """Return a posterior variable with chains and draws merged into the first axis."""
    values = get_group(idata, "posterior")[name].transpose("chain", "draw", ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])


def model_of(idata: InferenceData) -> Model:
    """Return the model that was sampled, with every term, size and prior filled in.

    Called without data, or on the signal that was fitted, it uses the fit's masks and frame time.
    """
    model = Model.from_json(get_group(idata, "posterior").attrs["model"])
    object.__setattr__(model, "default_data", partial(get_traces, idata))
    return model


def get_requested_model(idata: InferenceData) -> Model:
    return Model.from_json(get_group(idata, "posterior").attrs["requested_model"])


def get_traces(idata: InferenceData) -> xr.Dataset:
    """Return the traces that were fitted, with their mask."""
    return get_group(idata, "observed_data").assign(mask=get_group(idata, "constant_data")["mask"])


def get_recorded_traces(idata: InferenceData) -> xr.Dataset:
    """Return traces of the recorded lengths, which the fit's `stride` thins to the fitted traces again."""
    stride, lengths = get_group(idata, "posterior").attrs["stride"], get_group(idata, "constant_data")
    if stride == 1:
        return get_traces(idata)
    return expand_stride(get_traces(idata), int(stride), lengths["recorded_frames"].to_numpy())


def terms(idata: InferenceData) -> pd.DataFrame:
    """Return a row per optional term of the model: whether the fit `used` it, and the `reason`."""
    record = json.loads(get_group(idata, "posterior").attrs["terms"])
    return pd.DataFrame.from_dict(record, orient="index").rename_axis("term")
