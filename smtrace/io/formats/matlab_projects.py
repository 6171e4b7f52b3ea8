"""The MAT files of known programs: SMD, ebFRET sessions, vbFRET data and sessions, MASH-FRET projects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from smtrace.io.column_names import Role
from smtrace.io.formats.documents import (
    convert_numbers,
    get_cells,
    get_entries,
    get_label,
    get_mapping,
    get_positive,
)
from smtrace.io.formats.selection import apply_selection
from smtrace.io.formats.smd import build_smd_tables, is_smd
from smtrace.io.limits import check_traces
from smtrace.io.options import ReadOptions
from smtrace.io.recording import DIRECT_EXCITATION
from smtrace.io.table import Column, Table, build_dye_columns, build_trace_table


def build_project_tables(variables: Mapping[str, Any], options: ReadOptions) -> list[Table]:
    """Return the traces if the variables are those of a known program, and otherwise no table."""
    for document in (variables, *variables.values()):
        if is_smd(document) and isinstance(document["data"], list | dict):
            return build_smd_tables(document)
    if options.variables:
        return []
    if "vbFRET_saved_session" in variables:
        return _build_vbfret_tables(get_mapping(get_mapping(variables, "session_settings"), "dat"), "raw")
    if {"data", "FRET", "labels"} <= set(variables):
        return _build_vbfret_tables(variables, "data")
    if {"intensities", "nb_channel", "excitations"} <= set(variables):
        return _build_mash_tables(variables)
    series = get_cells(variables, "series")
    if series and isinstance(series[0], dict) and {"crop", "exclude", "signal"} <= set(series[0]):
        return _build_ebfret_tables(get_entries(variables, "series"))
    return []


def _build_vbfret_tables(document: Mapping[str, Any], key: str) -> list[Table]:
    cells, labels = get_cells(document, key), get_cells(document, "labels")
    tables = []
    for index, cell in enumerate(cells):
        name = get_label(labels[index] if len(labels) == len(cells) else None, index)
        values = np.atleast_2d(convert_numbers(cell, f"trace {name!r}"))
        values = values if values.size else np.empty((0, 2))
        if values.ndim != 2 or values.shape[1] != 2:
            raise ValueError(f"trace {name!r}: has shape {values.shape}, not vbFRET's (frame, 2)")
        tables.append(build_trace_table(build_dye_columns(*values.T), name))
    return apply_selection(tables, [(0, len(table.columns[0].values)) for table in tables], "vbFRET")


def _build_ebfret_tables(series: list[dict[str, Any]]) -> list[Table]:
    """A session holds entire traces, so their crops (counted from 1) and exclusions apply."""
    tables, bounds = [], []
    for index, entry in enumerate(series):
        name = get_label(entry.get("label"), index)
        donor, acceptor, signal, time = (
            convert_numbers(entry.get(key), f"trace {name!r}").ravel()
            for key in ("donor", "acceptor", "signal", "time")
        )
        has_dyes = len(donor) == len(acceptor) and donor.any()
        columns = build_dye_columns(donor, acceptor) if has_dyes else [Column(signal, "FRET")]
        frame_count = len(columns[0].values)
        tables.append(
            build_trace_table(columns, name, time=Column(time) if len(time) == frame_count else None)
        )
        crop = get_mapping(entry, "crop")
        stop = 0 if get_positive(entry, "exclude") else int(get_positive(crop, "max")) or frame_count
        bounds.append((int(get_positive(crop, "min")) - 1, stop))
    return apply_selection(tables, bounds, "ebFRET")


def _build_mash_tables(project: Mapping[str, Any]) -> list[Table]:
    """Intensities are (frame, molecule and detector, laser). A frame is one cycle of the lasers."""

    def load_field(key: str) -> np.ndarray:
        return convert_numbers(project.get(key), f"MASH-FRET's {key!r}")

    lasers, detector_count = load_field("excitations").ravel(), int(get_positive(project, "nb_channel"))
    raw, corrected = load_field("intensities"), load_field("intensities_bgCorr")
    if not (raw.ndim and raw.size and detector_count and len(lasers)) or raw.size % (
        len(raw) * detector_count * len(lasers)
    ):
        raise ValueError(
            f"MASH-FRET's intensities of shape {raw.shape} are not those of {detector_count} detectors "
            f"and {len(lasers)} lasers"
        )
    shape = (len(raw), -1, detector_count, len(lasers))
    raw = raw.reshape(shape)
    frame_count, molecule_count = raw.shape[:2]
    check_traces(molecule_count)
    # MASH-FRET corrects a molecule when it is first displayed; until then its corrected values are NaN.
    corrected = corrected.reshape(shape) if corrected.size == raw.size else np.full(raw.shape, np.nan)
    is_included = load_field("coord_incl").ravel()
    is_included = is_included != 0 if len(is_included) == molecule_count else np.ones(molecule_count, bool)
    is_corrected = np.isfinite(corrected[:, is_included]).any(axis=(0, 2, 3)).all()
    note = f"intensities are read {'with' if is_corrected else 'without'} MASH-FRET's background correction"

    pair = load_field("FRET").reshape(-1)
    donor, acceptor = (1, 0) if pair.tolist() == [2, 1] else (0, 1)
    detector_lasers = load_field("chanExc").ravel()
    is_stated = len(detector_lasers) == detector_count and detector_lasers[donor] in lasers
    donor_laser = int(np.argmax(lasers == detector_lasers[donor]) if is_stated else lasers.argmin())

    def build_columns(values: np.ndarray) -> list[Column]:
        signals = values[:, :, donor_laser].T
        if detector_count != 2:
            return [Column(signal, f"I_{i + 1}", role=Role.SIGNAL) for i, signal in enumerate(signals)]
        direct = Column(values[:, acceptor, donor_laser - 1], DIRECT_EXCITATION, role=Role.DIRECT)
        return [*build_dye_columns(signals[donor], signals[acceptor]), *[direct] * (len(lasers) == 2)]

    frame_time = get_positive(project, "sampling_time") * len(lasers) or None
    tables = [
        build_trace_table(build_columns(values), str(index + 1), frame_time=frame_time, notes=(note,))
        for index, values in enumerate((corrected if is_corrected else raw).swapaxes(0, 1))
    ]
    is_kept = load_field("bool_intensities")
    if is_kept.size != frame_count * molecule_count:
        is_kept = np.ones((frame_count, molecule_count))
    kept_frames = map(np.flatnonzero, (is_kept.reshape(frame_count, -1) * is_included).T)
    bounds = [(int(frames[0]), int(frames[-1]) + 1) if len(frames) else (0, 0) for frames in kept_frames]
    return apply_selection(tables, bounds, "MASH-FRET")
