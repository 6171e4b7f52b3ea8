"""FRET correction factors that the user declares. They are stored as coordinates along `trace_name`."""

from typing import NamedTuple

import numpy as np
import xarray as xr

COORDINATES = {
    "background": ("declared_donor_background", "declared_acceptor_background"),
    "leakage": ("declared_leakage", "declared_leakage_sd"),
    "gamma": ("declared_gamma", "declared_gamma_sd"),
    "direct_excitation": ("declared_direct_excitation", "declared_direct_excitation_sd"),
}

type Measurement = tuple[float, float]  # value and standard deviation


class DeclaredCorrections(NamedTuple):
    """The factors of `set_corrections`; None where one is not declared."""

    background: tuple[float, float] | None = None  # donor and acceptor, in signal units
    leakage: Measurement | None = None
    gamma: Measurement | None = None
    direct_excitation: Measurement | None = None

    @classmethod
    def from_traces(cls, traces: xr.Dataset) -> DeclaredCorrections:
        factors = {}
        for name, keys in COORDINATES.items():
            if keys[0] not in traces.coords:
                continue
            pairs = np.column_stack([traces[key] for key in keys])
            if not (pairs == pairs[0]).all():
                raise ValueError(
                    f"the declared {name} differs between traces, but one fit has one set of corrections; "
                    "call set_corrections on the combined traces, or fit the sets separately"
                )
            factors[name] = tuple(pairs[0].tolist())
        return cls(**factors)

    def assign_to(self, traces: xr.Dataset) -> xr.Dataset:
        coordinates = {
            key: ("trace_name", np.full(traces.sizes["trace_name"], value, float))
            for name, pair in self._asdict().items()
            if pair is not None
            for key, value in zip(COORDINATES[name], pair, strict=True)
        }
        return traces.assign_coords(coordinates)
