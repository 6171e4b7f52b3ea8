"""`read`: from files to traces."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from smtrace.io.column_names import DYE_ROLES, get_name_role
from smtrace.io.errors import NotTracesError
from smtrace.io.files import (
    FileList,
    PathLike,
    build_file_labels,
    decode_path,
    find_files,
    find_unpacked_files,
)
from smtrace.io.formats.archive import ARCHIVE_SUFFIXES, unpack_archive
from smtrace.io.formats.detection import find_reader
from smtrace.io.layout import build_recordings
from smtrace.io.limits import check_traces, check_values
from smtrace.io.options import ReadOptions, format_list
from smtrace.io.recording import DIRECT_EXCITATION, FRET_CHANNELS, Recording
from smtrace.io.table import join_names
from smtrace.io.timestamps import check_dt
from smtrace.io.traces import add_note, assemble_traces, log_notes


def read(
    source: PathLike | Iterable[PathLike],
    *,
    dt: float | None = None,
    columns: str | int | Iterable[str | int] | None = None,
    channels: str | Iterable[str] | None = None,
    time_column: str | int | None = None,
    time_unit: str | None = None,
    layout: str | None = None,
    variables: str | Iterable[str] | None = None,
    format: str | None = None,
    decimal: str | None = None,
    dtype: str | None = None,
    excitation: str | None = None,
) -> xr.Dataset:
    """Read traces from files.

    Most files need no option. Where one is ambiguous, the ValueError names the option that resolves it.
    Whatever was assumed or omitted is logged as a warning and kept in the `notes` attribute.

    Parameters
    ----------
    source
        A file, a directory, a pattern such as "day1/*.dat", or a list of these.
    dt
        Seconds per frame. It overrides the files' own. With neither, time is in frames.
    columns
        The signal columns, by name or by number counted from 1. By default, the donor and acceptor, or
        else all that are not time, an index, a label or a derived value.
    channels
        New names for the channels, in the order read. "donor" and "acceptor", or "Cy3" and "Cy5", mark a
        FRET pair. A channel named "direct_excitation" is stored beside the signal.
    time_column
        The column of timestamps, by name or number. By default it is found by its name or its values.
    time_unit
        The unit of the timestamps: "s", "ms", "us", "ns", "min", "h" or "frame". "ignore" discards them.
    layout
        "channels" (the columns are one trace), "traces" (a trace per column), "pairs" (donor, acceptor,
        donor, ...), "stacked" (the first column numbers the traces) or "rows" (a trace per row).
    variables
        The arrays or sheets to read, where a file holds several.
    format
        "text", "xlsx", "ha", "spartan", "json", "hdf5", "netcdf", "mat", "npy", "npz", "abf", "atf", "qdf",
        "tdms" or "binary". By default the file's signature decides, then its extension; otherwise it is text.
    decimal
        The decimal mark of text, "." or ",". By default it is found from the numbers.
    dtype
        The NumPy type of the values in a binary file that has no header, such as "float64" or ">i2".
    excitation
        "alternating" if the rows alternate between the donor's and the acceptor's laser, or "continuous".
        By default it is found from the donor. A frame is then two rows, and `dt` the time between rows.

    Returns
    -------
    xarray.Dataset
        The traces end to end, in the layout that `as_traces` describes.
    """
    check_dt(dt)
    options = ReadOptions(
        dt=dt,
        columns=_convert_to_tuple(columns),
        time_column=time_column,
        time_unit=time_unit,
        layout=layout,
        variables=tuple(map(str, _convert_to_tuple(variables))),
        format=format or ("binary" if dtype else None),
        decimal=decimal,
        dtype=dtype,
        excitation=excitation,
    )
    recordings = _read_files(find_files(source), options)
    if names := _normalize_channel_names([str(name) for name in _convert_to_tuple(channels)]):
        recordings = [_rename_channels(recording, names) for recording in recordings]
    traces = assemble_traces(recordings, dt=dt, excitation=excitation)
    _note_constant_channels(traces)
    log_notes(traces)
    return traces


def _convert_to_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _read_files(files: FileList, options: ReadOptions, archive_root: Path | None = None) -> list[Recording]:
    """Read files in turn. `archive_root` is the temporary directory that holds an archive's files."""
    recordings_by_path: dict[Path, list[Recording]] = {}
    skipped: list[str] = []
    value_count = trace_count = 0
    for path in files.paths:
        label = decode_path(path.relative_to(archive_root) if archive_root else path)
        try:
            recordings_by_path[path] = _read_file(path, options, is_in_archive=archive_root is not None)
        except NotTracesError as error:
            if path in files.explicit_paths:
                hint = "; name its directory, or quote the pattern, to skip such files"
                raise ValueError(f"{label}: {error}{hint * (len(files.paths) > 1)}") from error
            skipped.append(f"{label if len(files.paths) == 1 else decode_path(path.name)} ({error})")
            continue
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from error
        except OSError as error:
            raise ValueError(f"{label}: {error.strerror or error}") from error
        value_count += sum(recording.signal.size for recording in recordings_by_path[path])
        trace_count += len(recordings_by_path[path])
        check_values(value_count, f"the files up to {label}")
        check_traces(trace_count)
    if not trace_count:
        raise NotTracesError(f"found no traces: {format_list(skipped, 3) or 'there is no data'}")
    notes = [*files.notes, *[f"skipped files without traces: {format_list(skipped, 2)}"] * bool(skipped)]
    first, *others = _attach_file_names(recordings_by_path)
    return [first._replace(notes=(*notes, *first.notes)), *others]


def _attach_file_names(recordings_by_path: dict[Path, list[Recording]]) -> Iterable[Recording]:
    paths = list(recordings_by_path)
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    for label, path in zip(build_file_labels(paths), paths, strict=True):
        source_file = decode_path(Path(os.path.relpath(path, root)).as_posix())
        for recording in recordings_by_path[path]:
            yield recording._replace(
                name=join_names(label * (len(paths) > 1 or not recording.name), recording.name),
                coordinates={"source_file": source_file, **recording.coordinates},
            )


def _read_file(path: Path, options: ReadOptions, *, is_in_archive: bool) -> list[Recording]:
    if not path.stat().st_size:
        raise NotTracesError("is empty")
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        if is_in_archive:
            raise ValueError("is an archive inside an archive; unpack it first")
        with tempfile.TemporaryDirectory() as directory:
            unpack_archive(path, Path(directory))
            return _read_files(find_unpacked_files(Path(directory)), options, Path(directory))
    recordings = []
    for table in find_reader(path, options.format)(path, options):
        try:
            recordings += build_recordings(table, options)
        except ValueError as error:
            if not table.name:
                raise
            raise ValueError(f"{table.name!r}: {error}") from error
    return recordings


def _normalize_channel_names(names: Sequence[str]) -> tuple[str, ...]:
    """Replace the names of one donor and one acceptor, such as Cy3 and Cy5, with the standard ones."""
    roles = [get_name_role(name) if len(name) > 2 else None for name in names]
    if any(roles.count(dye) != 1 for dye in DYE_ROLES):
        return tuple(names)
    return tuple(
        FRET_CHANNELS[DYE_ROLES.index(role)] if role in DYE_ROLES else name
        for name, role in zip(names, roles, strict=True)
    )


def _rename_channels(recording: Recording, names: tuple[str, ...]) -> Recording:
    count = recording.signal.shape[1]
    if len(set(names)) != len(names) or len(names) != count:
        raise ValueError(f"trace {recording.name!r} needs {count} different channel names, not {list(names)}")
    if DIRECT_EXCITATION not in names or count == 1:
        return recording._replace(channels=names)
    index = names.index(DIRECT_EXCITATION)
    return recording._replace(
        signal=np.delete(recording.signal, index, axis=1),
        channels=(*names[:index], *names[index + 1 :]),
        direct_excitation=recording.signal[:, index],
    )


def _note_constant_channels(traces: xr.Dataset) -> None:
    """Report a channel that was stored but not recorded, as in single-colour exports."""
    for channel, values in zip(traces["channel"].to_numpy(), traces["signal"].to_numpy().T, strict=True):
        if traces.sizes["channel"] > 1 and len(values) > 1 and np.nanmin(values) == np.nanmax(values):
            add_note(traces, f"channel '{channel}' never changes; columns= (--columns) can omit it")
