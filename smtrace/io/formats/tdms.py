"""LabVIEW's TDMS, through npTDMS. Each group is a trace, and its channels are columns."""

from collections import defaultdict
from pathlib import Path

from nptdms import TdmsChannel, TdmsFile

from smtrace.io.arrays import match_variables
from smtrace.io.errors import NotTracesError, wrap_library_errors
from smtrace.io.limits import check_traces, check_values
from smtrace.io.options import ReadOptions, format_list, format_option
from smtrace.io.table import Column, Table, build_column


def read_tdms(path: Path, options: ReadOptions) -> list[Table]:
    """Read the numeric channels, scaled, with the frame time and unit in their properties."""
    with path.open("rb") as stream:  # given a path, npTDMS would also open the index file beside it
        with wrap_library_errors("TDMS"):
            file = TdmsFile.open(stream)
            channels = {
                f"{group.name}/{channel.name}": channel
                for group in file.groups()
                for channel in group.channels()
                if len(channel) > 1 and channel.dtype.kind in "biufM"
            }
        if file.file_status.incomplete_final_segment:
            raise ValueError("is truncated: its last segment is incomplete")
        if not channels:
            raise NotTracesError("holds no numeric channel that could be a trace")
        names = match_variables(channels, options.variables) or list(channels)
        check_values(sum(len(channels[name]) for name in names), "its channels")
        groups = defaultdict(list)
        for name in names:
            groups[channels[name].group_name].append(channels[name])
        check_traces(len(groups))
        if len({len(members) for members in groups.values()}) > 1:
            raise ValueError(
                f"its groups {format_list([*map(repr, groups)])} have different channels; select some, as in "
                f"{format_option('variables', max(groups, key=lambda name: len(groups[name][0])))}"
            )
        return [_build_table(members, name * (len(groups) > 1)) for name, members in groups.items()]


def _get_frame_time(channel: TdmsChannel) -> float | None:
    """LabVIEW writes an increment of 1 for a waveform without timing, and others may not be seconds."""
    increment = channel.properties.get("wf_increment")
    is_seconds = channel.properties.get("wf_xunit_string", "") in ("", "s")
    is_timed = is_seconds and isinstance(increment, float) and 0 < increment < 1e9 and increment != 1
    return float(f"{increment:.12g}") if is_timed else None


def _build_table(channels: list[TdmsChannel], name: str) -> Table:
    if len({(len(channel), _get_frame_time(channel)) for channel in channels}) > 1:
        descriptions = [f"{channel.name!r} ({len(channel):,} samples)" for channel in channels]
        raise ValueError(
            f"the channels {format_list(descriptions)} differ in length or sampling rate; select some, as in "
            f"{format_option('variables', max(channels, key=len).name)}"
        )
    columns = list(map(_build_column, channels))
    return Table(columns, name, frame_time=_get_frame_time(channels[0]), is_measured=True)


def _build_column(channel: TdmsChannel) -> Column:
    with wrap_library_errors("TDMS"):
        values = channel[:]
    column = build_column(values.astype(values.dtype.newbyteorder("="))).replace_title(channel.name)
    return column._replace(unit=column.unit or str(channel.properties.get("unit_string", "")))
