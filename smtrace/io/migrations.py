"""Bring the groups of a result saved in an earlier format up to the present one."""

import numpy as np
import xarray as xr

from smtrace.io.arviz_layout import arrange_group

FORMAT_VERSION = 3


def upgrade_group(name: str, group: xr.Dataset, saved_version: int) -> xr.Dataset:
    """Return one group as the present version would have saved it."""
    if saved_version == 1:
        group = _from_format_1(name, group)
    group = arrange_group(name, group)
    return group.assign_attrs(format_version=FORMAT_VERSION) if name == "posterior" else group


def _from_format_1(name: str, group: xr.Dataset) -> xr.Dataset:
    if name == "posterior" and "n_states" in group:
        return group.assign_attrs(states_found=int(np.median(group["n_states"])), stride=1)
    if name == "constant_data" and "mask" in group:
        return group.assign(recorded_frames=("trace_name", np.bincount(group["trace"])))
    if name == "sites" and "factor" in group and "brightness" not in group:  # the factors held it
        same = xr.ones_like(group["factor"].isel(channel=0, factor_slot=0))
        return group.assign(brightness=same, brightness_precision=100 * xr.ones_like(group["factor_shape"]))
    return group
