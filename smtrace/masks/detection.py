"""Which frames to exclude, and why."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from smtrace.io.mask_codes import (
    ACCEPTOR_BLEACHED,
    BLINK,
    DONOR_BLEACHED,
    DONOR_ONLY,
    EXCLUDED,
    KEPT,
    MASK_REASONS,
    OTHER_LASER,
    PADDING,
    SATURATED,
)
from smtrace.io.recording import FRET_CHANNELS
from smtrace.io.traces import as_traces
from smtrace.masks.background import find_background
from smtrace.masks.declared import DeclaredCorrections
from smtrace.masks.dyes import DyeSignals, find_dye_codes
from smtrace.masks.padding import find_padding
from smtrace.masks.ragged import Ragged
from smtrace.masks.saturation import find_saturated
from smtrace.masks.screening import MoleculeStatistics, compute_molecule_statistics, find_screening_codes

type TraceKeys = Iterable[str | int] | str | int


def find_masks(
    traces: Any,
    *,
    screen: bool = True,
    include: TraceKeys = (),
    exclude: TraceKeys = (),
    laser_change: int | None = None,
) -> xr.DataArray:
    """Find padding, dark dyes, saturated samples and molecules that are unfit for analysis.

    Bleaching and blinking are sought in channels named "donor" and "acceptor", and in two unnamed channels
    that are unmistakably FRET. Only named channels are screened. Padding and saturation are sought in
    any data.

    Parameters
    ----------
    traces
        What `read` returns, or anything else that `as_traces` accepts. A mask already there is ignored.
    screen
        Reject whole molecules: donor only, multiple dyes, too few frames, too noisy. See `screen_molecules`.
    include, exclude
        Names or 0-based indices of traces to keep although screening rejects them, and to reject regardless.
    laser_change
        The first frame of each trace that is not under donor excitation. Later frames are masked.

    Returns
    -------
    xarray.DataArray
        A code for each `frame` of `as_traces(traces)`: 0 to keep it, or else the index of the reason in
        `MASK_REASONS`. Edit it and store it as `traces["mask"]` to make `fit` use your version.
    """
    traces = as_traces(traces)
    frames = Ragged.from_runs(traces["trace"].to_numpy())
    is_included, is_excluded = (_select_traces(traces, keys) for keys in (include, exclude))
    if (is_included & is_excluded).any():
        name = traces["trace_name"].to_numpy()[is_included & is_excluded][0]
        raise ValueError(f"trace {str(name)!r} is in both include and exclude")
    codes = _find_frame_codes(traces, frames, laser_change)
    if has_dye_pair(traces) and (screen or is_included.any()):
        statistics = measure_molecules(traces, codes)
        reasons = frames.repeat_values(
            find_screening_codes(statistics, codes, frames, get_condition_index(traces))
        )
        is_candidate = np.where(reasons == DONOR_ONLY, codes == ACCEPTOR_BLEACHED, codes == KEPT)
        is_overruled = frames.repeat_values(is_included)
        if screen:
            codes = np.where(is_candidate & (reasons != KEPT), reasons, codes)
        codes[is_candidate & is_overruled] = KEPT
    codes[frames.repeat_values(is_excluded)] = EXCLUDED
    flags = {
        "flag_values": np.arange(len(MASK_REASONS), dtype=np.int8),
        "flag_meanings": " ".join(reason.replace(" ", "_") for reason in MASK_REASONS),
    }
    return xr.DataArray(codes, traces["trace"].coords, "frame", "mask", flags)


def _find_frame_codes(traces: xr.Dataset, frames: Ragged, laser_change: int | None) -> np.ndarray:
    signal = np.ascontiguousarray(traces["signal"].to_numpy().T)
    codes = find_padding(signal, frames) * np.int8(PADDING)
    if laser_change is not None:
        max_length = frames.lengths.max()
        if not isinstance(laser_change, int | np.integer) or not 0 < laser_change < max_length:
            raise ValueError(f"laser_change must be a frame from 1 to {max_length - 1}, not {laser_change!r}")
        codes[frames.index_elements() >= laser_change] = OTHER_LASER
    if codes.any():
        signal = np.where(codes == KEPT, signal, np.nan)
    is_named = has_dye_pair(traces)
    if is_named or tuple(traces["channel"].to_numpy()) == ("0", "1"):
        direct = get_direct_excitation(traces)
        declared = DeclaredCorrections.from_traces(traces)
        dyes = DyeSignals(signal[:2], traces["trace"].to_numpy(), direct, is_named, declared)
        codes = np.where(codes == KEPT, find_dye_codes(dyes), codes)
    for values in signal:
        codes[find_saturated(values, frames) & (codes == KEPT)] = SATURATED
    return codes


def _select_traces(traces: xr.Dataset, keys: TraceKeys) -> np.ndarray:
    names = traces["trace_name"].to_numpy().tolist()
    indices = {name: index for index, name in enumerate(names)} | {
        index: index for index in range(len(names))
    }
    is_selected = np.zeros(len(names), bool)
    for key in [keys] if isinstance(keys, str | int | np.integer) else keys:
        if isinstance(key, bool | np.bool_) or key not in indices:
            raise ValueError(f"no trace {key!r} among the {len(names):,} traces, whose first is {names[0]!r}")
        is_selected[indices[key]] = True
    return is_selected


def has_dye_pair(traces: xr.Dataset) -> bool:
    return tuple(traces["channel"].to_numpy()[:2]) == FRET_CHANNELS


def get_direct_excitation(traces: xr.Dataset) -> np.ndarray | None:
    """Return the acceptor's signal under its own laser, with gaps interpolated, if the lasers alternate."""
    if "direct_excitation" not in traces:
        return None
    direct = traces["direct_excitation"].to_numpy()
    is_observed, frames = ~np.isnan(direct), Ragged.from_runs(traces["trace"].to_numpy())
    if frames.average_groups(is_observed, ~np.isnan(traces["signal"].to_numpy()[:, 0])).min() < 0.5:
        return None
    return np.interp(np.arange(len(direct)), np.flatnonzero(is_observed), direct[is_observed])


def get_condition_index(traces: xr.Dataset) -> np.ndarray:
    """Return each trace's condition, numbered in order of first occurrence."""
    if "condition" not in traces.coords:
        return np.zeros(traces.sizes["trace_name"], int)
    labels = traces["condition"].to_numpy().tolist()
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return np.array([indices[label] for label in labels])


def estimate_trace_background(traces: xr.Dataset, codes: np.ndarray) -> np.ndarray:
    """Return the `(channel, trace)` background of donor and acceptor that detection subtracts."""
    signal, trace = traces["signal"].to_numpy().T[:2], traces["trace"].to_numpy()
    is_observed = ~np.isnan(signal).any(axis=0) & (codes != PADDING) & (codes != OTHER_LASER)
    background = np.zeros((2, traces.sizes["trace_name"]))
    declared = DeclaredCorrections.from_traces(traces).background
    if declared or np.isin(codes[is_observed], (DONOR_BLEACHED, BLINK)).any():
        observed = Ragged.from_runs(trace[is_observed])
        levels = find_background(signal[:, is_observed], observed, declared).level
        background[:, trace[is_observed][observed.starts]] = levels
    return background


def measure_molecules(traces: xr.Dataset, codes: np.ndarray) -> MoleculeStatistics:
    """Return the screening statistics of FRET traces, from the frames whose code is KEPT."""
    trace = traces["trace"].to_numpy()
    signal = traces["signal"].to_numpy().T[:2] - estimate_trace_background(traces, codes)[:, trace]
    is_usable = (codes == KEPT) & ~np.isnan(signal).any(axis=0)
    return compute_molecule_statistics(signal, trace, is_usable, get_condition_index(traces))
