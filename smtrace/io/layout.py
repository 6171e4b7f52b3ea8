"""From a table to recordings: groups the signal columns into traces, and attaches their time."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from smtrace.io import column_values
from smtrace.io.column_names import (
    CLOCK_ROLES,
    DYE_ROLES,
    Role,
    find_time_unit,
    get_name_role,
    get_stem,
    is_trace_numbering,
)
from smtrace.io.excitation import apply_laser_column
from smtrace.io.header_conventions import apply_header_conventions
from smtrace.io.limits import MAX_CHANNELS, check_traces
from smtrace.io.options import ReadOptions, format_option
from smtrace.io.recording import FRET_CHANNELS, Recording
from smtrace.io.roles import assign_roles
from smtrace.io.stacking import split_stacked_rows
from smtrace.io.table import Column, Table, join_names
from smtrace.io.timestamps import DT_ADVICE, IGNORE_ADVICE


def build_recordings(table: Table, options: ReadOptions, *, is_strict: bool = True) -> list[Recording]:
    """Return the traces of a table. Unless `is_strict`, signals of unclear relation are channels."""
    table, signals = assign_roles(apply_header_conventions(table), options)
    groups = _group_signals(table, signals, options, is_strict)
    check_traces(len(groups))
    clocks = _select_clocks(table)
    direct_columns = [column for column in table.columns if column.role is Role.DIRECT]
    laser_column = next((column for column in table.columns if column.role is Role.LASER), None)
    recordings = []
    for position, group in enumerate(groups):
        recording = _build_recording(table, group, options)
        clock = clocks[max(bisect(clocks, group[0]) - 1, 0)] if clocks else None  # the nearest to the left
        recording = _attach_time(recording, table, clock, options)
        if len(direct_columns) == len(groups):
            recording = _attach_direct_excitation(recording, direct_columns[position])
        elif laser_column and options.excitation != "continuous":
            recording = apply_laser_column(recording, laser_column.labels)
        first_column = table.columns[group[0]]
        if len(groups) > 1 or first_column.group:
            label = first_column.group or (first_column.name if len(group) == 1 else "") or str(position + 1)
            recording = _drop_padding(recording)._replace(name=join_names(table.name, label))
        recordings += split_stacked_rows(recording, table, options)
    return [_drop_empty_rows(recording) for recording in recordings]


def _group_signals(
    table: Table, signals: list[int], options: ReadOptions, is_strict: bool
) -> list[list[int]]:
    """Return the signal columns of each trace."""
    if table.is_one_trace or options.layout == "channels":
        return [signals]
    if options.layout in ("traces", "rows"):
        return [[index] for index in signals]
    if options.layout == "pairs":
        if len(signals) % 2:
            raise ValueError(f"its {len(signals)} signal columns cannot be donor and acceptor pairs")
        return [signals[start : start + 2] for start in range(0, len(signals), 2)]
    columns = [table.columns[index] for index in signals]
    groups = [signals]
    if all(column.group for column in columns):
        indices_by_group = defaultdict(list)
        for index, column in zip(signals, columns, strict=True):
            indices_by_group[column.group].append(index)
        groups = list(indices_by_group.values())
    elif len(signals) > 1 and not options.layout:
        donors, acceptors = ([i for i in signals if table.columns[i].role is dye] for dye in DYE_ROLES)
        stem_count = len({get_stem(column.name) for column in columns})
        if 2 * len(donors) == 2 * len(acceptors) == len(signals) and stem_count <= 2:
            return [list(pair) for pair in zip(donors, acceptors, strict=True)]
        if _is_trace_per_column(columns, table):
            return [[index] for index in signals]
    is_confirmed = options.layout or (options.columns and len(groups[0]) <= MAX_CHANNELS)
    if is_strict and not is_confirmed and not _is_channel_set([table.columns[i] for i in groups[0]], table):
        raise ValueError(_describe_ambiguity(table, signals))
    return groups


def _is_trace_per_column(columns: Sequence[Column], table: Table) -> bool:
    names = [column.name for column in columns]
    if not all(names) or len({column.unit for column in columns}) > 1:
        return False
    if is_trace_numbering(names):
        return bool(get_stem(names[0])) or not table.is_measured
    is_one_kind = len(set(map(get_stem, names))) == 1
    return is_one_kind and get_name_role(names[0]) in (*DYE_ROLES, Role.EFFICIENCY)


def _is_channel_set(columns: Sequence[Column], table: Table) -> bool:
    if len(columns) == 1 or [column.role for column in columns] == list(DYE_ROLES):
        return True
    if len({column.unit.casefold() for column in columns}) > 1:
        return False
    if table.is_measured:
        roles = [column.role for column in columns]
        has_spare_dye = all(dye in roles for dye in DYE_ROLES) and sum(r in DYE_ROLES for r in roles) > 2
        return len(columns) <= MAX_CHANNELS and not has_spare_dye
    if len(columns) != 2:
        return False
    return bool(columns[0].name) or column_values.is_detector_pair(columns[0].values, columns[1].values)


def _describe_ambiguity(table: Table, signals: Sequence[int]) -> str:
    """Return the message for signals of unclear relation, with only the options that apply to them."""
    indices_by_unit = defaultdict(list)
    for index in signals:
        indices_by_unit[table.columns[index].unit.casefold()].append(index)
    together = f"{format_option('layout', 'channels')} for the channels of one trace"
    if len(indices_by_unit) > 1:
        advice = []
        for indices in indices_by_unit.values():
            first_column = table.columns[indices[0]]
            keys = [first_column.name] if first_column.group else [index + 1 for index in indices]
            advice.append(f"{format_option('columns', *keys)} for {first_column.unit or 'no unit'}")
        advice += [together] * (len(signals) <= MAX_CHANNELS and not first_column.group)
        return f"columns {table.describe_columns(signals)} differ in unit. Use {'; '.join(advice)}"
    advice = [f"{format_option('layout', 'pairs')} for donor, acceptor, donor, acceptor, ..."] * (
        len(signals) % 2 == 0
    )
    advice.append(f"{format_option('layout', 'traces')} for a trace per column")
    advice += [f"{format_option('layout', 'rows')} for a trace per row"] * (not table.is_measured)
    advice += [together] * (len(signals) <= MAX_CHANNELS)
    example = format_option("columns", *(index + 1 for index in signals[: min(2, len(signals) - 1)]))
    return (
        f"does not state how columns {table.describe_columns(signals)} belong together. "
        f"Use {'; '.join(advice)}; or select columns, as in {example}"
    )


def _build_recording(table: Table, group: Sequence[int], options: ReadOptions) -> Recording:
    columns = [table.columns[index] for index in group]
    values = [table.get_numbers(index) for index in group]
    units = {column.unit for column in columns}
    channels, notes = _get_channel_names(table, columns, options), table.notes
    is_unnamed_pair = len(group) == 2 and not any(column.name for column in columns) and not table.is_measured
    if not channels and is_unnamed_pair and any(c.role in (Role.TIME, Role.TRACE) for c in table.columns):
        channels = FRET_CHANNELS
        notes += (
            f"unnamed columns {group[0] + 1} and {group[1] + 1} are read as donor and acceptor; "
            "channels= (--channels) renames them",
        )
    return Recording(
        table.name,
        np.stack(values, axis=1) if len(values) > 1 else values[0][:, None],
        channels,
        signal_unit=units.pop() if len(units) == 1 else "",
        notes=notes,
        mask=table.mask,
        coordinates=table.coordinates,
        may_alternate=table.may_alternate,
    )


def _get_channel_names(table: Table, columns: list[Column], options: ReadOptions) -> tuple[str, ...] | None:
    names, roles = [column.name for column in columns], [column.role for column in columns]
    if roles.count(Role.DONOR) == roles.count(Role.ACCEPTOR) == 1:
        dye_names: dict[Role | None, str] = dict(zip(DYE_ROLES, FRET_CHANNELS, strict=True))
        return tuple(dye_names.get(role, name) for role, name in zip(roles, names, strict=True))
    if options.layout == "pairs" and len(columns) == 2:
        return FRET_CHANNELS
    is_split = options.layout in ("traces", "rows") and not table.is_one_trace
    if is_split or not all(names) or is_trace_numbering(names):
        return None
    return tuple(name.lower() if name.lower() in FRET_CHANNELS else name for name in names)


def _select_clocks(table: Table) -> list[int]:
    """Return the best time columns: several where each block of columns has its own."""

    def rank_clock(column: Column) -> tuple[bool, ...]:
        is_time = column.role is Role.TIME
        return (
            column_values.is_increasing(column.values),
            is_time and get_name_role(column.name) is Role.TIME,
            is_time,
            not column_values.is_row_counter(column.values),
        )

    clocks = [index for index, column in enumerate(table.columns) if column.role in CLOCK_ROLES]
    if len(clocks) < 2:
        return clocks
    ranks = [rank_clock(table.columns[index]) for index in clocks]
    best_rank = max(ranks)
    return [index for index, rank in zip(clocks, ranks, strict=True) if rank == best_rank]


def _attach_time(recording: Recording, table: Table, index: int | None, options: ReadOptions) -> Recording:
    if options.time_unit == "ignore":
        return recording
    if table.frame_time:
        time = table.time.values if table.time else None
        return recording._replace(time=time, step=table.frame_time, time_unit="s")
    clock = table.time if index is None else table.columns[index]
    if clock is None:
        return recording
    if clock.invalid_cell and (index is None or not np.isfinite(clock.values).any()):
        raise ValueError(
            f"the timestamp {clock.invalid_cell[1][:40]!r} is not a number or an ISO 8601 time; if the rows "
            f"are evenly spaced, {IGNORE_ADVICE}"
        )
    values = clock.values if index is None else table.get_numbers(index)
    if values.dtype.kind == "c":
        raise ValueError(f"its timestamps are complex numbers; {IGNORE_ADVICE}")
    if clock.is_datetime:
        return recording._replace(time=values, time_unit="s")
    unit = find_time_unit(clock.unit or clock.name)
    if not unit and not clock.unit:
        unit = "frame" if clock.role is Role.FRAME else table.time_unit
    if clock.unit and not (unit or options.time_unit or options.dt):
        cause = " because the file is not UTF-8 or UTF-16" * ("\ufffd" in clock.unit)
        raise ValueError(
            f"the time unit {clock.unit!r} is unknown{cause}; give it, as in "
            f"{format_option('time_unit', 'us')}, or give {DT_ADVICE}"
        )
    if not (unit or options.time_unit or options.dt) and _is_serial_date(clock):
        raise ValueError(
            f"the timestamp {values[0]:.6f} could be seconds or a spreadsheet's date, in days; use "
            f"{format_option('time_unit', 's')} for seconds, or give {DT_ADVICE}"
        )
    if unit and options.time_unit not in (None, unit):
        note = f"time is read in {options.time_unit} as requested, although the file states {unit}"
        recording = recording._replace(notes=(*recording.notes, note))
    return recording._replace(time=values, time_unit=options.time_unit or unit)


def _is_serial_date(clock: Column) -> bool:
    """Spreadsheets count the days since 1900; this range is the years 2000 to 2050."""
    is_date_name = bool(re.search("date|stamp", clock.name, re.IGNORECASE))
    return is_date_name and len(clock.values) > 0 and 36_526 < clock.values[0] < 54_789


def _attach_direct_excitation(recording: Recording, column: Column) -> Recording:
    values = np.where(np.isfinite(column.values), column.values.real, np.nan)
    is_recorded = np.nan_to_num(values).any()  # programs fill the column of an unused laser with 0 or NaN
    return recording._replace(direct_excitation=values) if is_recorded else recording


def _drop_padding(recording: Recording) -> Recording:
    """Drop the empty cells below a trace that is shorter than the others."""
    has_value = ~np.isnan(recording.signal).all(axis=1)
    if not len(has_value):
        return recording
    return recording.select_rows(slice(len(has_value) - int(has_value[::-1].argmax())))


def _drop_empty_rows(recording: Recording) -> Recording:
    """Drop rows with neither a timestamp nor a value; the timestamps show whether a frame is missing."""
    if recording.time is None or not (has_no_time := np.isnan(recording.time)).any():
        return recording
    return recording.select_rows(~(has_no_time & np.isnan(recording.signal).all(axis=1)))
