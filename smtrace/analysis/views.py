"""Which trace, and which quantity of its channels, a table or plot shows."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
import xarray as xr

from smtrace.io.recording import FRET_CHANNELS

EFFICIENCY = "efficiency"
EFFICIENCY_RANGE = (-0.2, 1.2)


class View(NamedTuple):
    """One channel, or the FRET efficiency of the first two."""

    column: int | None  # None for the efficiency
    label: str  # for an axis, with the unit

    def project_values(self, values: np.ndarray) -> np.ndarray:
        """Return this quantity of (..., channel) values. An efficiency needs a positive total."""
        if self.column is not None:
            return values[..., self.column]
        total = values[..., 0] + values[..., 1]
        return values[..., 1] / np.where(total > 0, total, np.nan)


def is_fret(traces: xr.Dataset) -> bool:
    return tuple(traces["channel"].to_numpy()[:2]) == FRET_CHANNELS


def find_index(key: object, names: list[str], kind: str) -> int:
    """Return the position of a trace or channel that is given by name or by position from 0."""
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, Integral) and not isinstance(key, bool) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    name_list = ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)
    raise ValueError(f"no {kind} {key!r}; give a position from 0 to {len(names) - 1}, or a name: {name_list}")


def get_frame_slice(traces: xr.Dataset, trace: int | str) -> slice:
    """Return the slice of one trace along `frame`."""
    index = find_index(trace, traces["trace_name"].to_numpy().tolist(), "trace")
    return slice(*np.searchsorted(traces["trace"].to_numpy(), [index, index + 1]))


def format_signal_label(traces: xr.Dataset, name: str = "Signal") -> str:
    unit = traces.attrs["signal_unit"]
    return f"{name} ({unit})" if unit else name


def get_view(traces: xr.Dataset, channel: int | str | None = None) -> View:
    """Return the view of a channel or of "efficiency". The default is that for FRET, and else channel 0."""
    if is_fret(traces) and channel in (None, EFFICIENCY):
        return View(None, "FRET efficiency")
    names = traces["channel"].to_numpy().tolist()
    if channel == EFFICIENCY and channel not in names:
        raise ValueError(f"the efficiency needs channels named {' and '.join(FRET_CHANNELS)}, not {names}")
    column = find_index(channel or 0, names, "channel")
    name = names[column]
    if name.isdigit():
        name = "Signal" if len(names) == 1 else f"Channel {name}"
    return View(column, format_signal_label(traces, name.capitalize() if name in FRET_CHANNELS else name))
