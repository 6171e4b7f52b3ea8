"""SPARTAN's .traces and .rawtraces, versions 3 to 5, and its text exports for HaMMy and QuB."""

import struct
from pathlib import Path

import numpy as np

from smtrace.io.column_names import Role
from smtrace.io.column_values import is_integer
from smtrace.io.formats.selection import apply_selection
from smtrace.io.limits import check_traces, check_values
from smtrace.io.options import ReadOptions
from smtrace.io.table import Column, Table, build_dye_columns, build_trace_table

HEADER = struct.Struct("<I4sHBBIII")  # 0, signature, version, type, channels, traces, frames, name bytes
SAMPLE_TYPES: dict[int, np.dtype] = {9: np.dtype("<f4"), 10: np.dtype("<f8")}
NAME_SEPARATOR = "\x1f"
ROLES = {
    "donor": Role.DONOR,
    "acceptor": Role.ACCEPTOR,
    "acceptorDirect": Role.DIRECT,
    "fret": Role.EFFICIENCY,
    "fret2": Role.EFFICIENCY,
    "stoichiometry": Role.DERIVED,
}
DARK_NOTE = "SPARTAN marks a dark donor with a FRET of exactly 0; such frames are read as missing"


def read_spartan(path: Path, options: ReadOptions) -> list[Table]:
    """Read every molecule, up to its last frame with a fluorescent donor."""
    with path.open("rb") as file:
        header = file.read(HEADER.size)
        if len(header) < HEADER.size or header[4:8] != b"TRCS":
            raise ValueError("does not start with a SPARTAN header")
        *_, version, type_code, channel_count, trace_count, frame_count, name_size = HEADER.unpack(header)
        if not 3 <= version <= 5 or type_code not in SAMPLE_TYPES:
            raise ValueError(
                f"has SPARTAN version {version} and sample type {type_code}; "
                "versions 3 to 5 with floating-point samples are supported"
            )
        shape = (channel_count, frame_count, trace_count)
        declared = f"its header's {trace_count:,} traces of {frame_count:,} frames"
        value_count, dtype = channel_count * frame_count * trace_count, SAMPLE_TYPES[type_code]
        check_values(value_count, declared)
        check_traces(trace_count)
        offset = HEADER.size - 4 if version == 3 else HEADER.size + name_size
        if not value_count or offset + (frame_count + value_count) * dtype.itemsize > path.stat().st_size:
            raise ValueError(f"is empty or truncated: it does not hold {declared}")
        names = ["donor", "acceptor", "fret"]
        if version > 3:
            names = file.read(name_size).decode(errors="replace").rstrip(NAME_SEPARATOR).split(NAME_SEPARATOR)
        if len(names) != channel_count:
            raise ValueError(f"declares {channel_count} channels, but names {len(names)}")
        file.seek(offset)
        timestamps = np.fromfile(file, dtype, frame_count)
        traces = np.fromfile(file, dtype, value_count).reshape(shape).transpose(2, 0, 1).copy()
    time = _build_time_column(timestamps)
    # A FRET channel that is 0 throughout the file was never computed.
    fret = traces[:, names.index("fret")] if "fret" in names else np.zeros(1)
    is_emitting = fret != 0 if fret.any() else np.ones((trace_count, frame_count), bool)
    stops = np.where(is_emitting.any(axis=1), frame_count - is_emitting[:, ::-1].argmax(axis=1), 0)
    np.copyto(traces, np.nan, where=~is_emitting[:, None])
    tables = [
        build_trace_table(
            [
                Column(v, name, role=ROLES.get(name, Role.SIGNAL))
                for v, name in zip(trace, names, strict=True)
            ],
            str(index + 1),
            time=time,
            notes=(DARK_NOTE,) * (not is_emitting[index].all()),
        )
        for index, trace in enumerate(traces)
    ]
    return apply_selection(tables, [(0, stop) for stop in stops], "SPARTAN")


def _build_time_column(timestamps: np.ndarray) -> Column:
    """Timestamps are milliseconds, unless the first is 1: then they are frame numbers."""
    return Column(timestamps, "time", "frame" if timestamps[0] == 1 else "ms")


def convert_hammy_export(table: Table) -> Table:
    """Return one line of frame, donor, acceptor, frame, ... as a table; any other line is one channel."""
    values = table.columns[0].values
    frames = values[::3]
    is_hammy = len(values) % 3 == 0 and is_integer(frames) and (np.diff(frames) > 0).all()
    if not is_hammy or (np.diff(values) > 0).all():
        return table
    time = Column(frames, "frame", role=Role.FRAME)
    return build_trace_table([time, *build_dye_columns(values[1::3], values[2::3])], "")


def convert_qub_export(table: Table) -> Table:
    """Return the FRET column of a .qub.txt file, with its dark frames missing."""
    if len(table.columns) != 1:
        return table
    [column] = table.columns
    fret = column._replace(values=np.where(column.values == 0, np.nan, column.values), name="FRET")
    note = "a .qub.txt file does not mark where a molecule ends, so it is one trace; prefer the .traces file"
    return table._replace(columns=[fret]).add_notes(note, *[DARK_NOTE] * bool((column.values == 0).any()))
