"""Assigns the role of each column: from the options, else the format, else its name, else its values."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from smtrace.io import column_values
from smtrace.io.column_names import (
    CLOCK_ROLES,
    DYE_ROLES,
    ID_ROLES,
    SIGNAL_ROLES,
    Role,
    get_name_role,
    is_container,
    normalize_name,
    split_unit,
)
from smtrace.io.errors import NotTracesError
from smtrace.io.options import ReadOptions, format_option
from smtrace.io.table import Column, Table

MAX_INFERRED_COLUMNS = 5  # more unnamed signals than this are traces, with no label among them

type PartialRoles = list[Role | None]


def assign_roles(table: Table, options: ReadOptions) -> tuple[Table, list[int]]:
    """Return the table with a role for every column, and the indices of the signals to read, in order."""
    roles = [column.role or _find_named_role(column, table) for column in table.columns]
    if options.time_column is not None:
        roles = [Role.UNUSED if role in CLOCK_ROLES else role for role in roles]
        roles[find_columns(table, options.time_column)[0]] = Role.TIME
    if options.layout == "stacked" and Role.TRACE not in roles and not _is_clock(table.columns[0], roles[0]):
        roles[0] = Role.TRACE
    # Each step below fills in only the roles that are still None.
    _infer_leading_ids(table, roles, options)
    _infer_clocks(table, roles)
    _infer_other_ids(table, roles)
    if options.layout != "pairs" or roles.count(None) % 2:
        _infer_computed_columns(table, roles)
    inferred = [role or Role.SIGNAL for role in roles]
    has_signal = any(role in SIGNAL_ROLES for role in inferred)
    if not has_signal and any("dwell" in normalize_name(column.name).split() for column in table.columns):
        raise NotTracesError("lists dwells, not frames")
    if options.columns:
        signals = _select_requested_signals(table, inferred, options.columns)
    else:
        signals = _select_default_signals(table, inferred, options)
        table = table.add_notes(*_describe_omissions(table, inferred, set(signals)))
    selected = set(signals)
    columns = [
        column._replace(role=Role.SIGNAL if index in selected and role not in DYE_ROLES else role)
        for index, (column, role) in enumerate(zip(table.columns, inferred, strict=True))
    ]
    return table._replace(columns=columns), signals


def find_columns(table: Table, key: str | int) -> list[int]:
    """Return the indices of the columns with this name, or of the column with this 1-based number."""
    if isinstance(key, str):
        name, unit = split_unit(key)
        words = normalize_name(name)
        dye = {"donor": Role.DONOR, "acceptor": Role.ACCEPTOR}.get(words)
        for is_match in (
            lambda column: name and (column.name, column.unit) == (name, unit),
            lambda column: column.name == key,
            lambda column: words and normalize_name(column.name) == words,
            lambda column: words and normalize_name(column.name.rpartition("/")[2]) == words,
            lambda column: dye and (column.role or get_name_role(column.name)) is dye,
        ):
            if indices := [index for index, column in enumerate(table.columns) if is_match(column)]:
                return indices
    column_count = len(table.columns)
    if str(key).isdecimal() and 1 <= int(key) <= column_count:
        return [int(key) - 1]
    raise ValueError(f"has no column {key!r}; its columns are {table.describe_columns(range(column_count))}")


def _find_named_role(column: Column, table: Table) -> Role | None:
    """Return the role that a column's name suggests, unless its values contradict it."""
    values, words = column.values, normalize_name(column.name)
    role = get_name_role(column.name or column.unit * (column.unit in ("s", "ms")))
    if column.is_datetime:
        is_clock = role is Role.TIME or len(values) < 7 or column_values.is_increasing(values)
        return Role.TIME if is_clock else Role.LABEL
    if column.text is not None:
        if words in ("id", "name", "sample") or is_container(column.name):
            return Role.TRACE if _has_id_pattern(pd.factorize(column.text)[0], table) else Role.LABEL
        return role or (None if _has_numbers_with_suffix(column.text) else Role.LABEL)
    may_be_unused = role in (None, *ID_ROLES) and not (table.is_measured or column.invalid_cell)
    if may_be_unused and np.isnan(values[:1]).all() and np.isnan(values).all():
        return Role.UNUSED
    if words == "id" and column_values.has_integer_runs(values):  # otherwise the donor intensity I_D
        return Role.TRACE
    if words == "id" and column_values.is_row_counter(values):
        return Role.FRAME
    if role is Role.TRACE:
        return role if _is_numeric_id(column, table) else None
    if words == "s" and column_values.is_evenly_increasing(values):
        return Role.TIME  # seconds, not stoichiometry
    if role is Role.FRAME and not words.startswith("frame") and len(values) > 10:
        return role if column_values.is_increasing(values) else None
    return role


def _has_numbers_with_suffix(cells: np.ndarray) -> bool:
    """Return whether the cells are measurements such as "12.5 pN", which must be reported, not omitted."""
    leading = cells[~pd.isna(cells)][:100]
    return len({cell for cell in leading if re.fullmatch(r"[-+]?[\d.,]+ ?\D+", str(cell))}) > len(leading) / 2


def _is_numeric_id(column: Column, table: Table) -> bool:
    """Distinguish trace numbers from a signal that is named "trace" or "peak"."""
    if not column_values.is_integer(column.values):
        return False
    other_roles = [get_name_role(other.name) for other in table.columns if other is not column]
    if all(role in (*CLOCK_ROLES, Role.LABEL) for role in other_roles):
        return False
    return not is_container(column.name) or _has_id_pattern(column.values, table)


def _has_id_pattern(ids: np.ndarray, table: Table) -> bool:
    """Ids come in runs or cycles. If they recur while time keeps increasing, they are states."""
    if not column_values.has_integer_runs(ids):
        return column_values.is_cyclic(ids)
    run_ids = column_values.find_runs(ids)[0]
    clocks = [column.values for column in table.columns if get_name_role(column.name) is Role.TIME]
    is_time_monotonic = any((time[1:] > time[:-1]).all() for time in clocks)
    return not is_time_monotonic or len(np.unique(run_ids)) == len(run_ids)


def _is_clock(column: Column, role: Role | None) -> bool:
    return role in CLOCK_ROLES or (role is None and column_values.is_evenly_increasing(column.values))


def _list_unassigned(roles: PartialRoles) -> list[int]:
    return [index for index, role in enumerate(roles) if role is None]


def _count_signal_candidates(roles: PartialRoles) -> int:
    return sum(role in (None, Role.EFFICIENCY, *SIGNAL_ROLES) for role in roles)


def _infer_leading_ids(table: Table, roles: PartialRoles, options: ReadOptions) -> None:
    """Find the movie and molecule numbers that start a stacked table without known names."""
    if table.is_measured or options.layout not in (None, "stacked", "channels"):
        return
    has_named_clock = any(role in CLOCK_ROLES for role in roles)
    for index, column in enumerate(table.columns):
        if roles[index] in (Role.UNUSED, *ID_ROLES):
            continue
        candidate_count = _count_signal_candidates(roles)
        if roles[index] or has_named_clock or candidate_count < 2:
            return
        if not column_values.has_integer_runs(column.values):
            return
        ids, lengths = column_values.find_runs(column.values)
        increase_count = int(np.count_nonzero(ids[1:] > ids[:-1]))
        is_ascending = increase_count >= max(2 * (len(ids) - 1 - increase_count), 1)
        is_unique = len(np.unique(ids)) == len(ids)
        if (is_unique and candidate_count > 2) or (is_ascending and (is_unique or lengths.min() > 2)):
            roles[index] = Role.TRACE
            continue
        has_clock = any(column_values.is_evenly_increasing(other.values) for other in table.columns[:4])
        if len(ids) > 1 and lengths.min() > 2 and not (has_clock or options.columns or options.layout):
            signals = [i + 1 for i, role in enumerate(roles) if i > index and role in (None, *SIGNAL_ROLES)]
            raise ValueError(
                f"column {table.describe_columns([index])} could be trace numbers that restart, or states; "
                f"use {format_option('layout', 'stacked')} for trace numbers, or omit the column with "
                f"{format_option('columns', *signals)}"
            )
        return


def _infer_clocks(table: Table, roles: PartialRoles) -> None:
    unassigned = _list_unassigned(roles)
    candidate_count = _count_signal_candidates(roles)
    has_clock = table.time is not None or any(role in CLOCK_ROLES for role in roles)
    for index in unassigned:
        column = table.columns[index]
        is_leading = index == unassigned[0] and not has_clock and not table.is_measured
        if candidate_count == 1:
            is_time = is_leading and len(column.values) > 10
            is_time = is_time and column_values.is_evenly_increasing(column.values)
        elif is_leading:
            is_short_hammy = len(column.values) < 3 and len(roles) == 3 == len(unassigned) and not column.name
            is_time = is_short_hammy or column_values.is_increasing(column.values)
        else:
            is_time = column_values.is_evenly_increasing(column.values)
        if is_time:
            roles[index] = Role.TIME
            candidate_count -= 1


def _infer_other_ids(table: Table, roles: PartialRoles) -> None:
    """Find columns of any name, numbers or text, that change exactly where a new trace starts."""
    clock = next((c for c, role in zip(table.columns, roles, strict=True) if role in CLOCK_ROLES), None)
    restarts = None if clock is None else np.flatnonzero(clock.values[1:] < clock.values[:-1])
    if table.is_one_trace or (restarts is not None and not len(restarts)):
        return
    for index, column in enumerate(table.columns):
        if column.text is not None and roles[index] is Role.LABEL and not get_name_role(column.name):
            codes = pd.factorize(column.text)[0]
        elif roles[index] is None and restarts is not None and column_values.is_integer(column.values):
            codes = column.values
        else:
            continue
        changes = np.flatnonzero(codes[1:] != codes[:-1])
        if restarts is None:  # then only a leading column of names, each in one run
            is_id = index == 0 and 0 < len(changes) == codes.max() < len(codes) / 2 and codes.min() == 0
        else:
            is_id = len(changes) > 0 and bool(np.isin(changes, restarts).all())
        if is_id and (roles[index] or _count_signal_candidates(roles) > 1):
            roles[index] = Role.TRACE


def _infer_computed_columns(table: Table, roles: PartialRoles) -> None:
    """Find the labels and FRET efficiencies among the columns without known names."""
    unassigned = _list_unassigned(roles)
    if table.is_measured or not 2 <= len(unassigned) <= MAX_INFERRED_COLUMNS:
        return
    values = [table.columns[index].values for index in unassigned]
    reference = max(values, key=lambda v: (not column_values.is_integer(v), column_values.count_levels(v)))
    for position, index in enumerate(unassigned):
        if column_values.is_label(values[position], reference):
            roles[index] = Role.LABEL
        elif position >= 2 and column_values.is_efficiency(values[position], *values[:2]):
            roles[index] = Role.EFFICIENCY


def _select_requested_signals(table: Table, roles: list[Role], keys: Sequence[str | int]) -> list[int]:
    """Return the columns that the user named, except any that is time."""
    requested = list(dict.fromkeys(index for key in keys for index in find_columns(table, key)))
    signals = [
        index
        for index in requested
        if not (roles[index] in CLOCK_ROLES and column_values.is_increasing(table.columns[index].values))
    ]
    if not signals:
        raise ValueError(
            f"column {table.describe_columns(requested)} is time, not a signal; columns count from 1, and "
            f"this file's are {table.describe_columns(range(len(roles)))}"
        )
    return signals


def _select_default_signals(table: Table, roles: list[Role], options: ReadOptions) -> list[int]:
    """Return the dyes if there are both, else every measured column, else the FRET efficiencies."""
    if Role.DONOR in roles and Role.ACCEPTOR in roles and options.layout != "channels":
        return [
            i for i, role in enumerate(roles) if role in DYE_ROLES or table.columns[i].role is Role.SIGNAL
        ]
    if any(role in SIGNAL_ROLES for role in roles):
        return [index for index, role in enumerate(roles) if role in SIGNAL_ROLES]
    for fallback_role in (Role.EFFICIENCY, Role.STIMULUS):
        if fallback_role in roles:
            return [index for index, role in enumerate(roles) if role is fallback_role]
    others = [
        index
        for index, role in enumerate(roles)
        if role not in (*CLOCK_ROLES, *ID_ROLES, Role.UNUSED) and table.columns[index].text is None
    ]
    if not others:
        raise NotTracesError("has no column of signal values")
    if table.is_measured:
        return [index for index in others if roles[index] is not Role.LABEL] or others
    raise ValueError(
        f"has no measured signal, only labels or derived values (columns {table.describe_columns(others)}); "
        f"to fit one of them, select it with {format_option('columns', others[0] + 1)}"
    )


def _describe_omissions(table: Table, roles: list[Role], signals: set[int]) -> list[str]:
    """Return a note on the omitted columns that a user might expect to be read."""
    has_pair = sum(roles[index] in SIGNAL_ROLES for index in signals) > 1
    omitted = [
        index
        for index, (column, role) in enumerate(zip(table.columns, roles, strict=True))
        if index not in signals
        and not column.role
        and role not in (*CLOCK_ROLES, *ID_ROLES, Role.UNUSED)
        and (
            not get_name_role(column.name)
            or (role is Role.STIMULUS or (role is Role.EFFICIENCY and not has_pair))
        )
    ]
    note = f"omitted column {table.describe_columns(omitted)}; columns= (--columns) selects other signals"
    return [note] if omitted else []
