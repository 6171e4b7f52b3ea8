"""The idealized traces."""

import numpy as np
import xarray as xr

from smtrace.analysis.access import get_group
from smtrace.io.oversampling import expand_stride
from smtrace.io.results import InferenceData
from smtrace.masks.ragged import Ragged
from smtrace.masks.table import RECORDED_MASK


def idealize(idata: InferenceData) -> xr.Dataset:
    """Return the most probable state of every frame, with the traces end to end in input order.

    Returns
    -------
    xarray.Dataset
        `state`, `level_index`, `probability` (of that state) and `mask` along `frame`; `level` (the
        trace's own), `drift` and `drift_sd` along `(frame, channel)`. A missing frame has the state that
        its neighbours suggest. A masked frame has state -1, and NaN for level and drift.
    """
    fitted, constants = idealize_fitted(idata), get_group(idata, "constant_data")
    if (stride := int(get_group(idata, "posterior").attrs["stride"])) == 1:
        return fitted
    nearest = expand_stride(fitted[["mask"]], stride, constants["recorded_frames"].to_numpy())
    ideal = fitted.isel(frame=map_recorded_frames(idata)).assign_coords(time=nearest["time"].variable)
    if RECORDED_MASK in constants.coords:
        ideal["mask"] = ideal["mask"].copy(data=constants[RECORDED_MASK].to_numpy())
        for name in ("state", "level_index", "probability", "level", "drift", "drift_sd"):
            fill = {"state": -1, "level_index": -1, "probability": 0}.get(name, np.nan)
            ideal[name] = ideal[name].where(ideal["mask"] == 0, fill)
    return ideal.assign_attrs(nearest.attrs)


def map_recorded_frames(idata: InferenceData) -> np.ndarray:
    """Return each recorded frame's nearest fitted frame; at a mask's edge, the one on the same side."""
    constants, stride = get_group(idata, "constant_data"), int(get_group(idata, "posterior").attrs["stride"])
    lengths, fitted = constants["recorded_frames"].to_numpy(), Ragged.from_runs(constants["trace"].to_numpy())
    recorded = Ragged(np.cumsum(lengths) - lengths, lengths.sum())
    quotient, remainder = np.divmod(recorded.index_elements(), stride)
    previous = recorded.repeat_values(fitted.starts) + quotient
    following = np.minimum(previous + 1, recorded.repeat_values(fitted.lasts))
    use_following = 2 * remainder >= stride + stride % 2
    if RECORDED_MASK in constants.coords:
        is_masked = constants["mask"].to_numpy() != 0
        matches_following = (constants[RECORDED_MASK].to_numpy() != 0) == is_masked[following]
        use_following = np.where(
            is_masked[previous] != is_masked[following], matches_following, use_following
        )
    return np.where(use_following, following, previous)


def idealize_fitted(idata: InferenceData) -> xr.Dataset:
    """Like `idealize`, but only for the frames that were fitted, which are those of `observed_data`."""
    summary, posterior = get_group(idata, "trajectory"), get_group(idata, "posterior")
    state = summary["state"].to_numpy().astype(int)
    is_masked = state < 0
    level = summary["own_level"].to_numpy()[summary["trace"].to_numpy(), state]
    level[is_masked] = np.nan
    by_channel = ("frame", "channel")
    drift = {
        name: summary[name].variable if name in summary else (by_channel, np.abs(level) * 0)
        for name in ("drift", "drift_sd")
    }
    variables = {
        "state": ("frame", state),
        "level_index": ("frame", np.where(is_masked, -1, posterior["level_index"].to_numpy()[state])),
        "probability": summary["probability"].variable,
        "mask": get_group(idata, "constant_data")["mask"].variable,
        "level": (by_channel, level),
        **drift,
    }
    return xr.Dataset(variables, summary.coords, get_group(idata, "observed_data").attrs)
