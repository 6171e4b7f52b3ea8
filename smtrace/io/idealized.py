"""Writes idealized traces in the formats of downstream tools: QuB's .dwt and SMD."""

import gzip
import json
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from smtrace.io.output import prepare_directory, write_atomically
from smtrace.io.recording import DIRECT_EXCITATION, FRET_CHANNELS
from smtrace.io.traces import get_frame_times

SMD_SUFFIXES = (".json", ".json.gz", ".mat")


def write_dwt(
    path: str | os.PathLike[str], idealized: xr.Dataset, traces: xr.Dataset, *, overwrite: bool = False
) -> None:
    """Write the dwells as a QuB .dwt file.

    A class is a level, counted from 0. Its mean and standard deviation are those of the FRET efficiency,
    or else of the first channel without drift. Each run of frames that are neither masked nor missing is a
    segment, whose start is its offset in the traces laid end to end.

    Parameters
    ----------
    path
        The file to write.
    idealized
        What `idealize` returns.
    traces
        The traces that were fitted, with a frame time in seconds.
    overwrite
        Whether to replace an existing file.
    """
    _check_same_frames(idealized, traces)
    if traces.attrs["time_unit"] != "s":
        raise ValueError("a .dwt file states durations in milliseconds; read the traces with dt= (--dt)")
    signal = (traces["signal"].variable - idealized["drift"].variable).transpose("frame", ...).to_numpy()
    classes = np.where(np.isnan(signal).all(axis=1), -1, idealized["level_index"].to_numpy())
    is_fret = tuple(traces["channel"].to_numpy()[:2]) == FRET_CHANNELS
    statistics = [_describe_class(signal[classes == index], is_fret) for index in range(classes.max() + 1)]
    class_fields = f"ClassCount: {len(statistics)} {' '.join(statistics)}"
    trace = traces["trace"].to_numpy()
    milliseconds = 1000 * get_frame_times(traces)[trace]
    offsets = np.cumsum(milliseconds) - milliseconds
    edges = np.flatnonzero((np.diff(trace) != 0) | (np.diff(classes < 0))) + 1
    segments = [(start, stop) for start, stop in pairwise([0, *edges, len(trace)]) if classes[start] >= 0]
    with (
        write_atomically(_prepare_path(path, overwrite)) as partial,
        partial.open("w", encoding="ascii") as file,
    ):
        for number, (start, stop) in enumerate(segments, 1):
            dwell_starts = start + np.flatnonzero(np.diff(classes[start:stop], prepend=-1))
            durations = np.diff(dwell_starts, append=stop) * milliseconds[start]
            file.write(
                f"Segment: {number} Dwells: {len(durations)} Sampling(ms): {milliseconds[start]:.10g} "
                f"Start(ms): {offsets[start]:.10g} {class_fields}\n"
            )
            file.writelines(map("{}\t{:.10g}\n".format, classes[dwell_starts], durations, strict=True))


def write_smd(
    path: str | os.PathLike[str], idealized: xr.Dataset, traces: xr.Dataset, *, overwrite: bool = False
) -> None:
    """Write the traces and their states as a single-molecule dataset (SMD), in ebFRET's layout.

    The columns are the channels, any `direct_excitation`, `state` and `level_index` (counted from 0), and
    `idealized_CHANNEL` (level plus drift). A masked frame has its signal, but null in the other columns.

    Parameters
    ----------
    path
        The file to write. It ends in .json, .json.gz or .mat.
    idealized
        What `idealize` returns.
    traces
        The traces that were fitted.
    overwrite
        Whether to replace an existing file.
    """
    _check_same_frames(idealized, traces)
    name = Path(path).name.lower()
    if not name.endswith(SMD_SUFFIXES):
        raise ValueError(f"path must end in one of {', '.join(SMD_SUFFIXES)}, but is {os.fspath(path)!r}")
    channels = [str(channel) for channel in traces["channel"].to_numpy()]
    fitted = (idealized["level"].variable + idealized["drift"].variable).transpose("frame", ...).to_numpy()
    columns = [
        *zip(channels, traces["signal"].to_numpy().T, strict=True),
        *((key, traces[key].to_numpy()) for key in [DIRECT_EXCITATION] if key in traces),
        *((key, idealized[key].where(idealized[key] >= 0).to_numpy()) for key in ("state", "level_index")),
        *zip([f"idealized_{channel}" for channel in channels], fitted.T, strict=True),
    ]
    header = {
        "type": "smtrace",
        "id": Path(path).name.partition(".")[0],
        "attr": {"signal_unit": traces.attrs["signal_unit"]},
        "columns": [title for title, _ in columns],
    }
    entries = _build_smd_entries(traces, np.column_stack([values for _, values in columns]))
    with write_atomically(_prepare_path(path, overwrite)) as partial:
        (_write_smd_mat if name.endswith(".mat") else _write_smd_json)(partial, header, entries)


def _check_same_frames(idealized: xr.Dataset, traces: xr.Dataset) -> None:
    shapes = [(data.sizes["frame"], data.sizes["channel"]) for data in (idealized, traces)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"idealized has (frames, channels) {shapes[0]}, but traces has {shapes[1]}; "
            "pass the traces that were fitted"
        )
    if "trace" in idealized.coords and not np.array_equal(idealized["trace"], traces["trace"]):
        raise ValueError("idealized and traces differ in trace lengths; pass the traces that were fitted")


def _prepare_path(path: str | os.PathLike[str], overwrite: bool) -> Path:
    path = Path(path).expanduser()
    return prepare_directory(path.parent, [path.name], overwrite=overwrite) / path.name


def _describe_class(signal: np.ndarray, is_fret: bool) -> str:
    """Return the mean and standard deviation of a class's frames."""
    signal = signal[~np.isnan(signal[:, : 1 + is_fret]).any(axis=1)]
    if not len(signal):
        return "0 0"
    total = signal[:, :2].sum(axis=1)
    if is_fret and total.mean():  # a ratio of means, since a frame's total can be near 0
        mean = signal[:, 1].mean() / total.mean()
        return f"{mean:.6g} {np.std(signal[:, 1] - mean * total) / abs(total.mean()):.6g}"
    return f"{signal[:, 0].mean():.6g} {signal[:, 0].std():.6g}"


def _build_smd_entries(traces: xr.Dataset, values: np.ndarray) -> Iterator[dict[str, Any]]:
    trace, time, frame_times = traces["trace"].to_numpy(), traces["time"].to_numpy(), get_frame_times(traces)
    names = traces["trace_name"].to_numpy()
    attributes = {
        key: traces[key].to_numpy().tolist() for key in ("source_file", "condition") if key in traces
    }
    if traces.attrs["time_unit"] == "s":
        attributes["frame_time"] = frame_times.tolist()
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(trace)) + 1, len(trace)]):
        index = trace[start]
        yield {
            "id": str(names[index]),
            "attr": {key: column[index] for key, column in attributes.items()},
            "index": round(time[start] / frame_times[index]) + 1 + np.arange(stop - start),
            "values": values[start:stop],
        }


def _write_smd_json(path: Path, header: dict[str, Any], entries: Iterator[dict[str, Any]]) -> None:
    """Serialize one trace at a time, since lists take many times the memory of arrays."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "wt", encoding="ascii") as file:
        file.write(json.dumps(header)[:-1] + ', "data": [')
        for position, entry in enumerate(entries):
            values = np.where(np.isnan(entry["values"]), np.array(None), entry["values"])
            lists = {"index": entry["index"][:, None].tolist(), "values": values.tolist()}
            file.write(",\n" * (position > 0) + json.dumps({**entry, **lists}, separators=(",", ":")))
        file.write("]}\n")


def _write_smd_mat(path: Path, header: dict[str, Any], entries: Iterator[dict[str, Any]]) -> None:
    import scipy.io

    rows = [(e["id"], e["attr"], e["index"][:, None].astype(float), e["values"]) for e in entries]
    data = np.array(rows, [(field, object) for field in ("id", "attr", "index", "values")])
    variables = {**header, "columns": np.array(header["columns"], object), "data": data}
    scipy.io.savemat(path, variables, appendmat=False)
