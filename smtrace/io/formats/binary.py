"""Plain binary files: the Ha lab's .traces, and values with no header."""

import struct
from pathlib import Path

import numpy as np

from smtrace.io.limits import check_values
from smtrace.io.options import ReadOptions, format_option
from smtrace.io.table import Column, Table, build_dye_columns, build_trace_table

HA_HEADER = struct.Struct("<ih")  # frames; series, two per molecule
MAX_NAME_BYTES = 300  # of each molecule, in SPARTAN files from before August 2012


def read_ha(path: Path, options: ReadOptions) -> list[Table]:
    """Read int16 frames in which each molecule's donor is followed by its acceptor.

    Early SPARTAN files add a name for each molecule before the frames, and optionally timestamps after them.
    """
    with path.open("rb") as file:
        header = file.read(HA_HEADER.size)
        if len(header) < HA_HEADER.size:
            raise ValueError("is too short to be a Ha-lab .traces file")
        frame_count, series_count = HA_HEADER.unpack(header)
        declared = f"its header's {frame_count:,} frames of {series_count:,} series"
        if frame_count < 1 or series_count < 2 or series_count % 2:
            raise ValueError(f"is not a Ha-lab .traces file: {declared} are not donor and acceptor pairs")
        check_values(frame_count * series_count, declared)
        molecule_count = series_count // 2
        expected_size, size = HA_HEADER.size + 2 * frame_count * series_count, path.stat().st_size
        names, offset = [str(index + 1) for index in range(molecule_count)], HA_HEADER.size
        if size > expected_size:
            *parts, _ = file.read(MAX_NAME_BYTES * molecule_count).split(b"-", molecule_count)
            name_size = sum(map(len, parts)) + len(parts)
            if len(parts) == molecule_count and size - expected_size - name_size in (0, 4 * frame_count):
                names, offset = [part.decode(errors="replace") for part in parts], offset + name_size
        if size != expected_size and offset == HA_HEADER.size:
            raise ValueError(
                f"is truncated or in another format: {declared} take {expected_size:,} bytes, not {size:,}"
            )
        file.seek(offset)
        values = np.fromfile(file, "<i2", frame_count * series_count).reshape(frame_count, molecule_count, 2)
        timestamps = np.fromfile(file, "<i4")
    time = Column(timestamps, "time", "frame" if timestamps[0] == 1 else "ms") if len(timestamps) else None
    return [
        build_trace_table(build_dye_columns(*pair), name, time=time)
        for name, pair in zip(names, values.transpose(1, 2, 0).copy(), strict=True)
    ]


def read_binary(path: Path, options: ReadOptions) -> list[Table]:
    """Read one channel of values of type `options.dtype`."""
    if options.dtype is None:
        raise ValueError(
            f"has no header that states its data type; give one, as in {format_option('dtype', 'float64')}, "
            "'int16', or '>f4' for big-endian float32"
        )
    try:
        dtype = np.dtype(options.dtype)
    except (TypeError, SyntaxError) as error:
        raise ValueError(f"dtype {options.dtype!r} is not a NumPy type") from error
    if dtype.kind not in "iuf":
        raise ValueError(f"dtype {options.dtype!r} is not a type of real number")
    value_count, remainder = divmod(path.stat().st_size, dtype.itemsize)
    if remainder:
        raise ValueError(f"its size is not a multiple of the {dtype.itemsize} bytes of {dtype.name}")
    check_values(value_count, "its content")
    return [Table([Column(np.fromfile(path, dtype).astype(dtype.newbyteorder("=")))], is_measured=True)]
