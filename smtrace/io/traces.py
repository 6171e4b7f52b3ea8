"""The ragged layout that smtrace uses everywhere: checked traces, end to end along `frame`."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.io.excitation import find_donor_parities, merge_laser_cycles
from smtrace.io.in_memory import extract_recordings
from smtrace.io.limits import MAX_CHANNELS, MAX_IMPLICIT_CHANNELS, check_frames, check_traces, check_values
from smtrace.io.options import ReadOptions, format_list
from smtrace.io.recording import DIRECT_EXCITATION, FRET_CHANNELS, Recording
from smtrace.io.timestamps import ASSUMED_SECONDS, build_grid, check_dt, compute_clock


def as_traces(
    data: Any, *, dt: float | None = None, excitation: str | None = None, max_frames: int | None = None
) -> xr.Dataset:
    """Validate traces in memory and put them in smtrace's layout.

    Parameters
    ----------
    data
        What `read` returns, cropped or not; an array `(frame,)` or `(frame, channel)`; a pandas or xarray
        object; or a list, tuple or dict (name to trace) of these. NaN or a mask marks a missing frame.
    dt
        Seconds per frame. It overrides the time step in `data`. With neither, time is in frames.
    excitation
        "alternating" or "continuous", as for `read`. By default it is found from the donor.
    max_frames
        Reject data with more frames than this, before anything is copied.

    Returns
    -------
    xarray.Dataset
        `signal` along `(frame, channel)`, with the traces end to end in input order; the coordinates
        `trace` and `time` along `frame`, `channel` and `trace_name`; and the attributes `dt`, `time_unit`
        ("s" or "frame"), `signal_unit` and `notes` (what was assumed or omitted, one note a line).
        `mask` and `direct_excitation` along `frame`, and any coordinate along `trace_name` (`source_file`,
        `condition`, `frame_time`, covariates), are kept where `data` has them.
    """
    check_dt(dt)
    ReadOptions(excitation=excitation)  # validates it
    recordings = extract_recordings(data, dt)
    if max_frames is not None:
        check_frames(sum(len(np.atleast_1d(recording.signal)) for recording in recordings), max_frames)
    traces = assemble_traces(recordings, dt=dt, excitation=excitation)
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list | tuple) else [data]
    log_notes(
        traces, "\n".join(item.attrs.get("notes", "") for item in items if isinstance(item, xr.Dataset))
    )
    return traces


def log_notes(traces: xr.Dataset, logged_notes: str = "") -> None:
    """Log each note that is not among `logged_notes`."""
    for note in traces.attrs["notes"].splitlines():
        if note not in logged_notes:
            logging.getLogger("smtrace").warning("note: %s", note)


def split_traces(traces: xr.Dataset) -> list[np.ndarray]:
    """Return each trace's `(frame, channel)` signal, as a view."""
    return np.split(traces["signal"].to_numpy(), np.flatnonzero(np.diff(traces["trace"].to_numpy())) + 1)


def get_frame_times(traces: xr.Dataset) -> np.ndarray:
    """Return the frame time of each trace, in the traces' `time_unit`."""
    if "frame_time" in traces.coords:
        return traces["frame_time"].to_numpy()
    return np.full(traces.sizes["trace_name"], traces.attrs["dt"])


def concatenate_traces(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """Join sets of traces, which may differ in frame time; each trace gets a `frame_time` coordinate."""
    parts = [part.assign_coords(frame_time=("trace_name", get_frame_times(part))) for part in parts]
    return assemble_traces([recording for part in parts for recording in extract_recordings(part)])


def select_traces(
    traces: xr.Dataset,
    keep: Iterable[str | int] | str | int | None = None,
    crop: Mapping[Any, tuple[int | None, int | None]] | None = None,
) -> xr.Dataset:
    """Keep some of the traces, or part of a trace.

    Parameters
    ----------
    traces
        What `read` or `as_traces` returns.
    keep
        Names or 0-based indices of the traces to keep, in the order of the result. By default, all.
    crop
        For a trace's name or index, the frames `(start, stop)` to keep, counted from that trace's
        first frame as in a Python slice. Frames keep their times.

    The coordinates `crop_start` and `crop_stop` record the crops (0 and -1 for an uncropped trace), and a
    note lists the excluded traces.
    """
    recordings = extract_recordings(traces)
    trace_count = len(recordings)
    indices = {recording.name: index for index, recording in enumerate(recordings)}

    def find_index(key: Any) -> int:
        if isinstance(key, str) and key in indices:
            return indices[key]
        is_integer = isinstance(key, int | np.integer) and not isinstance(key, bool)
        if is_integer and -trace_count <= key < trace_count:
            return int(key) % trace_count
        raise ValueError(
            f"no trace {key!r} among the {trace_count:,} traces, whose first is {recordings[0].name!r}"
        )

    if crop:
        uncropped = {"crop_start": 0, "crop_stop": -1}
        recordings = [r._replace(coordinates={**uncropped, **r.coordinates}) for r in recordings]
        for key, (start, stop) in crop.items():
            recordings[find_index(key)] = _crop_recording(recordings[find_index(key)], start, stop)
    if keep is None:
        return assemble_traces(recordings)
    kept = dict.fromkeys(map(find_index, [keep] if isinstance(keep, str | int | np.integer) else keep))
    selection = assemble_traces([recordings[index] for index in kept])
    if excluded := [recording.name for index, recording in enumerate(recordings) if index not in kept]:
        add_note(selection, f"excluded {len(excluded):,} of {trace_count:,} traces: {format_list(excluded)}")
    return selection


def _crop_recording(recording: Recording, start: int | None, stop: int | None) -> Recording:
    frames = range(len(recording.signal))[start:stop]
    if not frames:
        raise ValueError(
            f"trace {recording.name!r}: cropping to ({start}, {stop}) leaves none of its "
            f"{len(recording.signal):,} frames"
        )
    offset = recording.coordinates["crop_start"]
    bounds = {"crop_start": offset + frames.start, "crop_stop": offset + frames.stop}
    cropped = recording.select_rows(slice(start, stop))
    return cropped._replace(coordinates={**recording.coordinates, **bounds})


def add_note(traces: xr.Dataset, note: str) -> None:
    """Append a line to the `notes` attribute, in place."""
    traces.attrs["notes"] = f"{traces.attrs['notes']}\n{note}".strip()


def assemble_traces(
    recordings: Sequence[Recording], *, dt: float | None = None, excitation: str | None = None
) -> xr.Dataset:
    """Validate recordings, concatenate them, and separate the rows of alternating lasers."""
    traces = _concatenate_recordings(recordings, dt)
    if not excitation and not any(recording.may_alternate for recording in recordings):
        return traces
    channels = tuple(traces["channel"].to_numpy())
    if not excitation and channels not in (FRET_CHANNELS, ("0", "1")):
        return traces
    parities = find_donor_parities(recordings, split_traces(traces), channels == FRET_CHANNELS, excitation)
    if parities is None:
        return traces
    evenly_spaced = [
        recording._replace(direct_excitation=None) if source.direct_excitation is None else recording
        for recording, source in zip(extract_recordings(traces), recordings, strict=True)
    ]
    return _concatenate_recordings(list(map(merge_laser_cycles, evenly_spaced, parities, strict=True)), None)


def _concatenate_recordings(recordings: Sequence[Recording], dt: float | None) -> xr.Dataset:
    if not recordings:
        raise ValueError("no traces were given")
    check_traces(len(recordings))
    check_values(sum(recording.signal.size for recording in recordings), "the traces")
    recordings = [recording._replace(signal=_validate_signal(recording)) for recording in recordings]
    channels = _find_common_channels(recordings)
    grids = [build_grid(recording) for recording in recordings]
    lengths = [grid.frame_count for grid in grids]
    check_values(sum(lengths) * len(channels), "the traces, with a missing frame for each skipped timestamp")
    clock = compute_clock(recordings, grids, dt)

    signal, time = np.full((sum(lengths), len(channels)), np.nan), np.empty(sum(lengths))
    frame_index = np.arange(max(lengths))
    has_direct = any(recording.direct_excitation is not None for recording in recordings)
    direct = np.full(len(time) if has_direct else 0, np.nan)
    stop, mask = 0, np.zeros(len(time), np.int8)
    for recording, grid, start_time, frame_time in zip(
        recordings, grids, clock.starts, clock.frame_times, strict=True
    ):
        start, stop = stop, stop + grid.frame_count
        signal[start:stop][grid.rows] = _reorder_channels(recording, channels)
        if recording.mask is not None:
            mask[start:stop][grid.rows] = recording.mask
        if recording.direct_excitation is not None:
            direct[start:stop][grid.rows] = recording.direct_excitation
        np.multiply(frame_index[: grid.frame_count], frame_time, out=time[start:stop])
        time[start:stop] += start_time
    for channel, values in zip(channels, signal.T, strict=True):
        if np.isnan(values).all():
            location = "every trace" if len(recordings) > 1 else f"trace {recordings[0].name!r}"
            raise ValueError(f"channel {channel!r} is all NaN in {location}; omit that channel")

    notes = [*(note for recording in recordings for note in recording.notes), *clock.notes]
    if dt:  # nothing is assumed once the frame time is given
        notes = [note for note in notes if note != ASSUMED_SECONDS]
    if skipped := len(signal) - sum(len(recording.signal) for recording in recordings):
        notes.append(f"skipped timestamps became missing frames: {skipped:,}")
    optional_variables = (
        {"mask": ("frame", mask)} if any(recording.mask is not None for recording in recordings) else {}
    )
    if has_direct:
        optional_variables[DIRECT_EXCITATION] = ("frame", direct)
    coordinates = _collect_coordinates(recordings)
    if "frame_time" in coordinates:
        coordinates["frame_time"] = np.array(clock.frame_times)
    return xr.Dataset(
        {"signal": (("frame", "channel"), signal), **optional_variables},
        coords={
            "trace": ("frame", np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)),
            "time": ("frame", time),
            "channel": list(channels),
            "trace_name": deduplicate_names([recording.name for recording in recordings]),
            **{name: ("trace_name", values) for name, values in coordinates.items()},
        },
        attrs={
            "dt": clock.dt,
            "time_unit": clock.unit,
            "signal_unit": _find_common_unit(recordings),
            "notes": "\n".join(dict.fromkeys(notes)),
        },
    )


def _collect_coordinates(recordings: Sequence[Recording]) -> dict[str, np.ndarray]:
    """Return each per-trace coordinate, with "" or NaN for a trace that lacks it."""
    example_values = {
        name: value for recording in recordings for name, value in recording.coordinates.items()
    }
    fill_values = {name: "" if isinstance(value, str) else np.nan for name, value in example_values.items()}
    return {
        name: np.array([recording.coordinates.get(name, fill_value) for recording in recordings])
        for name, fill_value in fill_values.items()
    }


def _validate_signal(recording: Recording) -> np.ndarray:
    """Return the signal as floats along `(frame, channel)`, or raise a ValueError with the cause."""
    signal, label = recording.signal, f"trace {recording.name!r}"
    if signal.ndim not in (1, 2):
        hint = "; pass several traces as a list, such as list(data)" if signal.ndim == 3 else ""
        raise ValueError(f"{label}: has shape {signal.shape}, not (frame,) or (frame, channel){hint}")
    if not signal.size:
        raise ValueError(f"{label}: is empty")
    signal = _convert_to_float(signal, label).reshape(len(signal), -1)
    frame_count, channel_count = signal.shape
    if channel_count > max(frame_count, MAX_IMPLICIT_CHANNELS) and recording.channels is None:
        raise ValueError(
            f"{label}: shape {signal.shape} looks transposed, as frames run along the first axis; "
            "pass data.T if the rows are channels, or list(data) if they are traces"
        )
    if channel_count > MAX_CHANNELS:
        raise ValueError(
            f"{label}: has {channel_count:,} channels, and the limit is {MAX_CHANNELS}; "
            "if the columns are traces, pass them as a list, such as list(data.T)"
        )
    if not np.isfinite(signal).all():
        if (infinite := np.isinf(signal).any(axis=1)).any():
            raise ValueError(f"{label}: frame {infinite.argmax()} is infinite; mark missing frames with NaN")
        if np.isnan(signal).all():
            raise ValueError(f"{label}: every value is NaN; omit the trace")
    return signal


def _convert_to_float(signal: np.ndarray, label: str) -> np.ndarray:
    if signal.dtype.kind == "O":
        signal = np.ma.masked_array(signal, pd.isna(signal))
        signal = np.array(signal.filled(np.nan).tolist())
    if signal.dtype.kind == "c":
        raise ValueError(f"{label}: holds complex numbers, not real ones")
    if signal.dtype.kind not in "biuf" or signal.ndim > 2:
        raise ValueError(f"{label}: is not numeric; it holds {signal.dtype.name} values")
    with np.errstate(invalid="ignore", over="ignore"):  # binary files can hold signalling NaNs
        return np.asarray(np.ma.filled(signal.astype(float, copy=False), np.nan))


def _find_common_channels(recordings: Sequence[Recording]) -> tuple[str, ...]:
    first = recordings[0]
    count = first.signal.shape[1]
    for other in recordings:
        if other.signal.shape[1] != count:
            raise ValueError(
                f"trace {other.name!r} has {other.signal.shape[1]} channels, "
                f"but trace {first.name!r} has {count}"
            )
    named = {frozenset(r.channels): (r.name, r.channels) for r in reversed(recordings) if r.channels}
    if len(named) > 1 and count > 1:
        (name, channels), (other_name, other_channels), *_ = named.values()
        raise ValueError(
            f"trace {name!r} has the channels {channels}, but trace {other_name!r} has {other_channels}"
        )
    if len(named) != 1:
        return tuple(map(str, range(count)))
    [(_, channels)] = named.values()
    if set(FRET_CHANNELS) <= set(channels) and len(set(channels)) == count:
        return (*FRET_CHANNELS, *(channel for channel in channels if channel not in FRET_CHANNELS))
    return tuple(deduplicate_names(channels))


def _reorder_channels(recording: Recording, channels: tuple[str, ...]) -> np.ndarray:
    trace_channels = recording.channels
    if trace_channels is None or trace_channels == channels or set(trace_channels) != set(channels):
        return recording.signal
    return recording.signal[:, [trace_channels.index(channel) for channel in channels]]


def _find_common_unit(recordings: Sequence[Recording]) -> str:
    units = {recording.signal_unit: recording.name for recording in recordings if recording.signal_unit}
    if len({unit.casefold() for unit in units}) > 1:
        (unit, name), *_, (other_unit, other) = units.items()
        raise ValueError(f"trace {name!r} is in {unit}, but trace {other!r} is in {other_unit}")
    return next(iter(units), "")


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Number the repeats of a name: a, a (2), a (3)."""
    used_names, repeats, unique = set(names), Counter[str](), []
    for name in names:
        repeats[name] += 1
        if repeats[name] > 1:
            while f"{name} ({repeats[name]})" in used_names:
                repeats[name] += 1
            name = f"{name} ({repeats[name]})"
        unique.append(name)
    return unique
