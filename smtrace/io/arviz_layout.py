"""Arrange the groups of a trace fit so that ArviZ's functions accept them without `var_names`."""

import xarray as xr

# ArviZ's plots fail on constant integers, and refuse more than 40 panels. It skips coordinates, which are
# read as before: `posterior["transition"]`.
DRAW_COORDINATES = ("n_states", "n_levels", "n_occupied", "initial", "transition")


def arrange_group(name: str, group: xr.Dataset) -> xr.Dataset:
    """Return the group `name` in that layout. Applying it twice, or to a peptide fit, changes nothing."""
    if name == "posterior" and "level_index" in group.coords:
        # `arviz.summary` cannot stack a second coordinate along `state`, so this one is its own dimension.
        group = group.drop_vars("level_index").assign_coords(level_index=group["level_index"].to_numpy())
        return group.set_coords([key for key in DRAW_COORDINATES if key in group])
    if name == "log_likelihood" and "trace" in group.dims and "signal" in group:
        # A trace with no observed frame is no observation, and `arviz.loo` fails on its constant 0.
        return group.isel(trace=group["signal"].any(("chain", "draw")).to_numpy())
    return group
