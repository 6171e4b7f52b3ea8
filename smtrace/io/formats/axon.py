"""Axon's binary (ABF 1 and 2) and text (ATF) formats. Each sweep is a trace."""

import csv
import logging
import re
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from smtrace.io.column_names import Role, get_name_role, normalize_name
from smtrace.io.errors import wrap_library_errors
from smtrace.io.formats.text import HEAD_LINES, open_text, parse_table
from smtrace.io.limits import check_traces, check_values
from smtrace.io.options import ReadOptions
from smtrace.io.table import Column, Table

BLOCK_BYTES = 512
VARIABLE_LENGTH_MODE = 1  # the acquisition mode whose sweeps differ in length
MAX_CLAMPED_SD = 0.3  # mV: a membrane potential that is free to change varies more
CLAMP_NOTE = "the voltage is clamped, so only the current is read; columns= (--columns) selects other signals"


class AbfHeader(NamedTuple):
    """The fields that pyabf rounds or rejects."""

    frame_time: float
    is_float_abf1: bool


class Signals(NamedTuple):
    """The content of an ABF file."""

    sweeps: list[np.ndarray]  # each (channel, frame)
    names: Sequence[str]
    units: Sequence[str]


def read_abf(path: Path, options: ReadOptions) -> list[Table]:
    """Read every sweep, with a column per recorded channel."""
    header = _read_abf_header(path)
    with wrap_library_errors("ABF"):
        signals = _load_with_neo(path) if header.is_float_abf1 else _load_with_pyabf(path)
    sweeps = [
        [
            Column(values, name.strip("\0 "), unit.strip("\0 ?"))
            for values, name, unit in zip(sweep, signals.names, signals.units, strict=True)
        ]
        for sweep in signals.sweeps
    ]
    is_clamped = not options.columns and _is_voltage_clamp([column for sweep in sweeps for column in sweep])
    return [
        Table(
            _exclude_voltage(columns) if is_clamped else columns,
            f"sweep {index + 1}" * (len(sweeps) > 1),
            frame_time=header.frame_time,
            is_measured=True,
            may_alternate=False,
            notes=(CLAMP_NOTE,) * is_clamped,
        )
        for index, columns in enumerate(sweeps)
    ]


def read_atf(path: Path, options: ReadOptions) -> list[Table]:
    """Read the table below the header records, of which "Signals=" names the signal in each column."""
    with open_text(path) as text:
        text.readline(1000)
        counts = re.match(r"\s*(\d{1,3})\s+\d+", text.readline(1000))
        if not counts or int(counts[1]) > HEAD_LINES:
            raise ValueError("is not an ATF file: line 2 must hold the numbers of header records and columns")
        records = [text.readline() for _ in range(int(counts[1]))]
        table = parse_table(text, path.stat().st_size, options, skipped_lines=2 + len(records))
    record = next((record for record in records if record.startswith('"Signals="')), "")
    with wrap_library_errors("ATF"):
        names = [
            name for name in next(csv.reader([record], delimiter="\t" if "\t" in record else ",")) if name
        ]
    if len(set(names[1:])) < 2 or len(names) > len(table.columns):
        return [table]
    time, *signals = table.columns[: len(names)]
    signals = [c._replace(name=name, group=c.name) for c, name in zip(signals, names[1:], strict=True)]
    if not options.columns and _is_voltage_clamp(signals):
        table, signals = table.add_notes(CLAMP_NOTE), _exclude_voltage(signals)
    return [table._replace(columns=[time, *signals], is_measured=True, may_alternate=False)]


def _is_voltage_clamp(columns: Sequence[Column]) -> bool:
    """Return whether the recording has a measured current, and a voltage that is constant in most frames."""
    signals = [column for column in columns if get_name_role(column.name) is not Role.STIMULUS]
    currents = [c for c in signals if c.unit in ("pA", "nA") and "com" not in normalize_name(c.name).split()]
    voltages = [column.values for column in signals if column.unit == "mV" and len(column.values)]
    if not currents or not voltages:
        return False
    return all(1.48 * np.median(np.abs(values - np.median(values))) < MAX_CLAMPED_SD for values in voltages)


def _exclude_voltage(columns: Sequence[Column]) -> list[Column]:
    return [column._replace(role=Role.STIMULUS) if column.unit == "mV" else column for column in columns]


def import_pyabf() -> ModuleType:
    """Import pyabf, undoing its changes to NumPy's print options and to the module search path."""
    search_path = list(sys.path)
    with np.printoptions():
        import pyabf
    sys.path[:] = search_path
    return pyabf


def _load_with_pyabf(path: Path) -> Signals:
    abf = import_pyabf().ABF(path, cacheStimulusFiles=False)
    lengths = [abf.sweepPointCount] * abf.sweepCount
    if abf.nOperationMode == VARIABLE_LENGTH_MODE:
        for index in abf.sweepList:
            abf.setSweep(index)
            lengths[index] = len(abf.sweepY)
    sweeps = np.split(abf.data[:, : sum(lengths)], np.cumsum(lengths)[:-1], axis=1)
    return Signals(sweeps, abf.adcNames, abf.adcUnits)


def _load_with_neo(path: Path) -> Signals:
    """Read ABF1 with float samples, which pyabf rejects. Neo does not read every acquisition mode."""
    from neo.rawio.axonrawio import AxonRawIO, parse_axon_soup

    reader = AxonRawIO(str(path))
    reader.logger = logging.Logger("neo", logging.ERROR)
    reader.parse_header()
    sweeps = [
        np.array(reader.get_analogsignal_chunk(0, index, stream_index=0).T)
        for index in range(reader.segment_count(0))
    ]
    fields = parse_axon_soup(str(path))
    if len(sweeps) == 1 and fields["nOperationMode"] == 5:  # episodes, but no table of their positions
        sweeps = np.split(sweeps[0], max(fields["lActualEpisodes"], 1), axis=1)
    channels = reader.header["signal_channels"]
    return Signals(sweeps, channels["name"].tolist(), channels["units"].tolist())


def _read_abf_header(path: Path) -> AbfHeader:
    """Read the exact sampling interval, and check the declared sizes, which pyabf allocates unchecked."""
    with path.open("rb") as file:
        head = file.read(BLOCK_BYTES)
        if len(head) < BLOCK_BYTES or head[:4] not in (b"ABF ", b"ABF2"):
            raise ValueError("is not an ABF file")
        if head[:4] == b"ABF ":
            sample_count, sweep_count, tag_count = (
                struct.unpack_from("<i", head, at)[0] for at in (10, 16, 48)
            )
            counts = [2 * sample_count, tag_count]
            channel_count, interval = struct.unpack_from("<hf", head, 120)
            header = AbfHeader(channel_count * interval * 1e-6, head[100] == 1)
        else:
            [sweep_count] = struct.unpack_from("<I", head, 12)
            sections = list(struct.iter_unpack("<IIq", head[76 : 76 + 18 * 16]))  # block, size, count
            counts = [count for _, _, count in sections]
            sample_count = counts[10]
            file.seek(sections[0][0] * BLOCK_BYTES)  # the protocol
            header = AbfHeader(struct.unpack("<hf", file.read(6).ljust(6, b"\0"))[1] * 1e-6, False)
    check_values(sample_count, "the samples that its header declares")
    check_traces(sweep_count)
    if not all(0 <= count <= path.stat().st_size for count in counts):
        raise ValueError("is truncated: its header declares more than the file holds")
    if not 0 < header.frame_time < np.inf:
        raise ValueError(f"its header states a sampling interval of {header.frame_time:g} s")
    return header._replace(frame_time=float(f"{header.frame_time:.7g}"))  # stored as float32
