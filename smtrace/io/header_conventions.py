"""Programs whose exported tables are recognized by their column names."""

import re

import numpy as np

from smtrace.io.column_names import CLOCK_ROLES, Role, get_name_role, is_quantity, normalize_name
from smtrace.io.column_values import is_integer
from smtrace.io.table import Column, Table, build_dye_columns


def apply_header_conventions(table: Table) -> Table:
    """Return the table with the roles, units and values that its program's column names imply."""
    if not any(column.name and not column.role for column in table.columns):
        return table
    return _apply_vbfret_names(_apply_mash_names(_subtract_deepfret_backgrounds(table)))


def _subtract_deepfret_backgrounds(table: Table) -> Table:
    """DeepFRET stores each raw intensity ("D-Dexc-rw") and its background ("D-Dexc-bg") separately."""
    indices = {normalize_name(column.name): index for index, column in enumerate(table.columns)}
    columns, notes = list(table.columns), []
    for name, index in indices.items():
        background_index = indices.get(name.removesuffix("rw") + "bg") if name.endswith("exc rw") else None
        if background_index is not None and (background := table.get_numbers(background_index)).any():
            with np.errstate(invalid="ignore", over="ignore"):
                columns[index] = columns[index]._replace(values=columns[index].values - background)
            notes = ["the -bg columns are subtracted from the raw intensities"]
    return table._replace(columns=columns).add_notes(*notes)


def _apply_mash_names(table: Table) -> Table:
    """MASH-FRET names each column after its laser: "time at 532nm", "I_1 at 532nm", "I_1at532nm"."""
    names = [normalize_name(column.name) for column in table.columns]
    matches = [re.fullmatch(r"(?:i (\d)|time|frame) ?at (\d{1,4}) nm", name) for name in names]
    if not any(matches):
        return table
    is_fret = {match[1] for match in matches if match and match[1]} == {"1", "2"}
    donor_detector = "2" if any(name.startswith("fret 2 1") for name in names) else "1"
    lasers = sorted({int(match[2]) for match in matches if match and match[1]})

    def apply_name(column: Column, match: re.Match[str]) -> Column:
        detector, laser = match[1], int(match[2])
        if match[0].startswith("time"):
            column = column._replace(unit=column.unit or "s")
        if not is_fret:
            return column
        if laser != lasers[0]:
            is_direct = detector not in (None, donor_detector) and len(lasers) == 2
            return column._replace(role=Role.DIRECT if is_direct else Role.AUXILIARY)
        if detector:
            return column._replace(role=Role.DONOR if detector == donor_detector else Role.ACCEPTOR)
        return column

    columns = [
        apply_name(column, match) if match else column
        for column, match in zip(table.columns, matches, strict=True)
    ]
    return table._replace(columns=columns)


def _apply_vbfret_names(table: Table) -> Table:
    """vbFRET's input, which SPARTAN exports, names each molecule twice, and has 0, 0 in a dark frame."""
    clocks = [column for column in table.columns[:1] if get_name_role(column.name) in CLOCK_ROLES]
    others = table.columns[len(clocks) :]
    names = [column.name for column in others]
    while names and not names[-1] and np.isnan(others[len(names) - 1].values).all():
        names.pop()
    labels = names[::2]
    if not labels or labels != names[1::2] or not all(labels) or len(set(labels)) < len(labels):
        return table
    if any(column.unit or column.group or column.invalid_cell for column in others):
        return table
    if any(is_quantity(label) or get_name_role(label) not in (None, Role.TRACE) for label in labels):
        return table
    columns, notes = clocks, []
    for label, donor, acceptor in zip(labels, others[::2], others[1::2], strict=False):
        pair = np.array([donor.values, acceptor.values], dtype=float)
        if not is_integer(pair[0]) and (is_dark := ~pair.any(axis=0)).any():
            pair[:, is_dark] = np.nan
            notes = ["frames in which donor and acceptor are both exactly 0 are dark, and read as missing"]
        columns += [column._replace(group=label) for column in build_dye_columns(*pair)]
    return table._replace(columns=columns).add_notes(*notes)
