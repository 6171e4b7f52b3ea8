"""JSON files: SMD and OpenFRET. The openfret package is not used, as it rejects real exports' dates."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from smtrace.io.column_names import Role, get_name_role
from smtrace.io.errors import NotTracesError, wrap_library_errors
from smtrace.io.formats.documents import convert_numbers, get_entries, get_label, get_mapping, get_positive
from smtrace.io.formats.smd import build_smd_tables, is_smd
from smtrace.io.limits import check_values
from smtrace.io.options import ReadOptions
from smtrace.io.table import Column, Table

BYTES_PER_NUMBER = 25  # the usual maximum in JSON


def read_json(path: Path, options: ReadOptions) -> list[Table]:
    """Read either format."""
    check_values(path.stat().st_size // BYTES_PER_NUMBER, "its text")
    content = path.read_bytes()
    check_values(content.count(b","), "its text")
    with wrap_library_errors("JSON"):
        document = json.loads(content.replace(b'"_NaN_"', b"NaN"))  # as MATLAB's JSONLab writes it
    if is_smd(document):
        return build_smd_tables(document)
    if isinstance(document, dict) and "traces" in document:
        return [_build_openfret_table(trace, i) for i, trace in enumerate(get_entries(document, "traces"))]
    raise NotTracesError("is JSON, but neither SMD (with 'data') nor OpenFRET (with 'traces')")


def _build_openfret_table(trace: Mapping[str, Any], index: int) -> Table:
    metadata = get_mapping(trace, "metadata")
    name = get_label(metadata.get("name") or metadata.get("filename"), index)
    channels = get_entries(trace, "channels")
    columns = [
        Column(convert_numbers(channel.get("data"), f"trace {name!r}").ravel()).replace_title(
            str(channel.get("channel_type") or "")
        )
        for channel in channels
    ]
    roles = [get_name_role(column.name) for column in columns]
    wavelengths = [get_positive(channel, "excitation_wavelength") for channel in channels]
    donor_laser = min(
        (w for w, role in zip(wavelengths, roles, strict=True) if role is Role.DONOR), default=0
    )
    if donor_laser and (Role.ACCEPTOR, donor_laser) in zip(roles, wavelengths, strict=True):
        other_laser_roles: dict[Role | None, Role] = {Role.ACCEPTOR: Role.DIRECT, Role.DONOR: Role.AUXILIARY}
        columns = [
            column._replace(role=other_laser_roles.get(role)) if wavelength > donor_laser else column
            for column, role, wavelength in zip(columns, roles, wavelengths, strict=True)
        ]
    if len({len(column.values) for column in columns}) != 1:
        raise ValueError(f"trace {name!r}: its channels differ in length")
    signals = [channel for channel, column in zip(channels, columns, strict=True) if not column.role]
    exposures = {get_positive(channel, "exposure_time") for channel in signals} - {0.0}
    if len(exposures) > 1:
        raise ValueError(f"trace {name!r}: its channels have different exposure times, {sorted(exposures)}")
    table = Table(columns, name, is_measured=True)
    if not exposures:
        return table
    note = "the exposure time is taken as the frame time; if the frame interval is longer, give dt= (--dt)"
    return table._replace(frame_time=exposures.pop(), notes=(note,))
