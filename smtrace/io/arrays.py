"""From named arrays, as in NumPy, MATLAB, HDF5 and NetCDF files and xarray objects, to tables."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from smtrace.io.axes import find_axes
from smtrace.io.column_names import (
    CLOCK_ROLES,
    DYE_ROLES,
    SIGNAL_ROLES,
    Role,
    get_name_role,
    get_stem,
    split_unit,
)
from smtrace.io.column_values import is_evenly_increasing
from smtrace.io.errors import NotTracesError, wrap_library_errors
from smtrace.io.limits import MAX_CHANNELS, check_traces, check_values
from smtrace.io.options import ReadOptions, format_list, format_option
from smtrace.io.recording import DIRECT_EXCITATION, FRET_CHANNELS
from smtrace.io.table import Column, Table, build_column, join_names

MAX_AXIS_LABELS = 100_000


@dataclass(frozen=True)
class LazyArray:
    """An array that is loaded only after it has been selected and its size checked."""

    shape: tuple[int, ...]
    loader: Callable[[], np.ndarray]
    unit: str = ""
    dims: tuple[str, ...] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # along each dimension

    @classmethod
    def from_array(cls, values: np.ndarray) -> LazyArray:
        """Wrap an array that is in memory already."""
        return cls(values.shape, lambda: values)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """Whether all values lie along one axis."""
        return self.size == max(self.shape, default=1)

    def load_values(self) -> np.ndarray:
        """Return the values, in native byte order."""
        check_values(self.size, f"an array of shape {self.shape}")
        values = self.loader()
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.load_values(), dtype)


def list_dataset_arrays(data: xr.Dataset) -> dict[str, LazyArray]:
    """Return the numeric variables of a Dataset, and its time coordinates."""
    labels = {
        str(dim): [str(label) for label in index]
        for dim, index in data.indexes.items()
        if get_name_role(str(dim)) not in CLOCK_ROLES
        and index.dtype.kind not in "fmM"
        and len(index) <= MAX_AXIS_LABELS
    }
    arrays = {}
    for key, variable in data.variables.items():
        name, kind = str(key), variable.dtype.kind
        is_named_clock = _get_role(name) in CLOCK_ROLES
        is_time = kind in "mM" or (kind == "f" and key in data.dims and len(data.dims) == 1)
        if kind in "biufcmM" and (key not in data.coords or is_named_clock or is_time):
            unit = str(variable.attrs.get("units", variable.attrs.get("unit", "")))
            loader = wrap_library_errors("an array")(variable.to_numpy)
            array = LazyArray(variable.shape, loader, unit, tuple(map(str, variable.dims)), labels)
            arrays["time" if is_time and not is_named_clock else name] = array
    return arrays


def match_variables(names: Collection[str], variables: Sequence[str]) -> list[str]:
    """Return the paths among `names` that `variables` select, in full or by any group or final name."""
    selected = []
    for variable in variables:
        matches = [name for name in names if f"/{variable.strip('/')}/" in f"/{name}/"]
        if not matches:
            raise ValueError(f"has no signal array {variable!r}; it holds {format_list([*map(repr, names)])}")
        selected += [variable] if variable in matches else matches
    return list(dict.fromkeys(selected))


def build_array_tables(arrays: Mapping[str, LazyArray], options: ReadOptions) -> list[Table]:
    """Find the traces among named arrays. Names may be paths, as in "traces/donor" or "cells/1"."""
    arrays = {name: array for name, array in arrays.items() if array.size > 1 or array.dims or not name}
    clocks = {name: a for name, a in arrays.items() if _get_role(name) in CLOCK_ROLES and a.is_vector}
    candidates = {name: array for name, array in arrays.items() if name not in clocks}
    if not candidates:
        raise NotTracesError("holds no numeric array that could be a trace")
    names = match_variables(candidates, options.variables) or _select_default_arrays(candidates)
    check_values(sum(arrays[name].size for name in names), f"array {format_list([*map(repr, names)], 3)}")
    clock_index = _ClockIndex(clocks)
    if (pairs := _pair_dyes(names)) and arrays[pairs[0][0]].shape == arrays[pairs[0][1]].shape:
        parts = _stack_dye_pairs(pairs, candidates)
    elif _is_column_set(names, arrays):
        columns = [_build_named_column(name, arrays[name], options) for name in names]
        return [clock_index.attach_time(Table(columns, is_measured=bool(arrays[names[0]].dims)), names[0])]
    elif len(names) == 1 or options.variables or _is_one_kind(names):
        parts = [(name * (len(names) > 1), name, arrays[name]) for name in names]
    else:
        raise ValueError(_describe_alternatives(names, arrays))
    check_traces(len(parts))
    return [
        clock_index.attach_time(table, path)
        for label, path, array in parts
        for table in _split_array(label, array, clock_index.by_size.keys(), options)
    ]


def _get_leaf(path: str) -> str:
    """Return the last name in a path, without the numbers of cells."""
    return next((part for part in reversed(path.split("/")) if not part.isdecimal()), "")


def _get_role(path: str) -> Role | None:
    return get_name_role(split_unit(_get_leaf(path))[0])


def _is_cell(path: str) -> bool:
    return any(part.isdecimal() for part in path.split("/")[1:])


def _is_one_kind(names: Sequence[str]) -> bool:
    if len(set(map(get_stem, names))) == 1:
        return True
    return len(set(map(_get_leaf, names))) == 1 and not any(map(_is_cell, names))


def _is_column_set(names: Sequence[str], arrays: Mapping[str, LazyArray]) -> bool:
    """Equally long vectors form one table, unless they are cells or one name in several groups."""
    if not all(arrays[name].is_vector for name in names) or len({arrays[name].size for name in names}) > 1:
        return False
    return len(names) == 1 or (not any(map(_is_cell, names)) and len(set(map(_get_leaf, names))) > 1)


def _describe_alternatives(names: Sequence[str], arrays: Mapping[str, LazyArray]) -> str:
    """Return a message whose example selects every cell, or every numbered array, of the largest kind."""
    variables: dict[str, list[str]] = {}
    sizes: Counter[str] = Counter()
    for name in names:
        variables.setdefault(get_stem(name), []).append(name)
        sizes[get_stem(name)] += arrays[name].size
    largest = variables[sizes.most_common(1)[0][0]]
    keys = [_get_leaf(largest[0])] if _is_cell(largest[0]) else largest
    shapes = [
        f"{group[0]!r} {arrays[group[0]].shape}" + f" (the first of {len(group):,})" * (len(group) > 1)
        for group in variables.values()
    ]
    return (
        f"holds several arrays: {format_list(shapes)}. Select some, as in {format_option('variables', *keys)}"
    )


def _select_default_arrays(arrays: Mapping[str, LazyArray]) -> list[str]:
    dyes = [name for name in arrays if _get_role(name) in DYE_ROLES]
    if _pair_dyes(dyes):
        return dyes
    measured = [name for name in arrays if _get_role(name) in (None, Role.TRACE, *SIGNAL_ROLES)]
    if cell_counts := set(Counter(map(get_stem, filter(_is_cell, measured))).values()):
        # A vector with one value for each cell describes the traces, and is not one.
        measured = [name for name in measured if _is_cell(name) or arrays[name].size not in cell_counts]
    names = measured or [name for name in arrays if _get_role(name) is Role.EFFICIENCY]
    if not names and not all(array.is_vector or array.dims for array in arrays.values()):
        raise ValueError(
            f"has no measured signal, only labels or derived values: {format_list([*map(repr, arrays)])}. "
            f"To fit one, select it with {format_option('variables', next(iter(arrays)))}"
        )
    return names or list(arrays)


def _pair_dyes(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the donor and acceptor of each pair, if `names` are nothing but such pairs."""
    donors, acceptors = ([name for name in names if _get_role(name) is dye] for dye in DYE_ROLES)
    stems = {get_stem(_get_leaf(name)) for name in names}
    if not 2 * len(donors) == 2 * len(acceptors) == len(names) or len(stems) > 2:
        return []
    return list(zip(donors, acceptors, strict=True))


def _stack_dye_pairs(
    pairs: Sequence[tuple[str, str]], arrays: Mapping[str, LazyArray]
) -> list[tuple[str, str, LazyArray]]:
    """Return the label, a path and the stacked channels of each pair."""
    direct_names = [name for name in arrays if _get_role(name) is Role.DIRECT]
    parts = []
    for index, (donor, acceptor) in enumerate(pairs):
        channels = [arrays[donor], arrays[acceptor]]
        if channels[0].shape != channels[1].shape:
            raise ValueError(f"{donor!r} has shape {channels[0].shape}, but {acceptor!r} {channels[1].shape}")
        if len(direct_names) == len(pairs) and arrays[direct_names[index]].shape == channels[0].shape:
            channels.append(arrays[direct_names[index]])
        parent, _, leaf = donor.rpartition("/")
        label = parent if parent and not leaf.isdecimal() else str(index + 1)
        parts.append((label * (len(pairs) > 1), donor, _stack_channels(channels)))
    return parts


def _stack_channels(channels: Sequence[LazyArray]) -> LazyArray:
    first = channels[0]
    return LazyArray(
        (*first.shape, len(channels)),
        lambda: np.stack([channel.load_values() for channel in channels], -1),
        first.unit,
        (*(first.dims or [""] * len(first.shape)), "channel"),
        {**first.labels, "channel": (*FRET_CHANNELS, DIRECT_EXCITATION)[: len(channels)]},
    )


def _build_named_column(path: str, array: LazyArray, options: ReadOptions) -> Column:
    column = build_column(array.load_values().ravel()).replace_title(path)
    role = _get_role(path)
    if role not in DYE_ROLES and (get_name_role(column.name) is not role or (role and options.variables)):
        column = column._replace(role=Role.SIGNAL)  # neither a group's name nor a label's role excludes it
    return column._replace(unit=column.unit or array.unit)


def _split_array(
    name: str, array: LazyArray, clock_sizes: Collection[int], options: ReadOptions
) -> list[Table]:
    """Return a table for each trace of an array of up to three axes."""
    values = array.load_values()
    if values.dtype.kind in "mM":
        raise ValueError(f"array {name!r} holds timestamps, not a signal")
    if array.is_vector and not array.dims:
        return [Table([build_column(values.ravel())._replace(unit=array.unit)], name)]
    if values.ndim > 3 or not values.ndim:
        raise ValueError(f"an array of shape {values.shape} does not have the axes trace, frame and channel")
    is_matrix = values.ndim == 2 and not array.dims
    if is_matrix and len(values) <= MAX_CHANNELS < values.shape[1] and is_evenly_increasing(values[0]):
        return [Table([build_column(row) for row in values], name)]  # the first row is time
    axes = find_axes(values, array.dims, clock_sizes, options.layout)
    if is_matrix and axes.frame == 0 and options.layout != "rows":
        return [Table([build_column(column) for column in values.T], name)]
    order = (axes.trace, axes.channel, axes.frame)
    shape = [1 if axis is None else values.shape[axis] for axis in order]
    check_traces(shape[0])
    traces = values.transpose([axis for axis in order if axis is not None]).reshape(shape)

    def get_labels(axis: int | None) -> Sequence[str] | None:
        return array.labels.get(array.dims[axis]) if array.dims and axis is not None else None

    titles = [title * (not title.isdecimal()) for title in get_labels(axes.channel) or [""] * shape[1]]
    labels = get_labels(axes.trace) or [str(index + 1) * (shape[0] > 1) for index in range(shape[0])]
    note = f"an array of shape {array.shape} is read as {shape[0]:,} traces of {shape[2]:,} frames"

    def build_channel(channel: np.ndarray, title: str) -> Column:
        column = build_column(channel).replace_title(title)
        return column._replace(unit=column.unit or array.unit)

    return [
        Table(
            list(map(build_channel, channels, titles, strict=True)),
            join_names(name, label),
            is_measured=True,
            is_one_trace=axes.trace is not None,
            notes=(note,) * (axes.is_inferred and shape[0] > 1),
        )
        for label, channels in zip(labels, traces, strict=True)
    ]


class _ClockIndex:
    """Finds the timestamps of an array: those in its group, else with its number, else of its length."""

    def __init__(self, clocks: Mapping[str, LazyArray]) -> None:
        self.clocks = clocks
        names = sorted(clocks, key=lambda name: _get_role(name) is not Role.TIME)[::-1]  # the best is last
        self.by_key = {(key, clocks[name].size): name for name in names for key in self._list_keys(name)}
        self.by_size = {clocks[name].size: name for name in names}
        self.columns: dict[str, Column] = {}

    @staticmethod
    def _list_keys(path: str) -> list[str]:
        keys = [path.rpartition("/")[0], " ".join(re.findall(r"\d+", path))]
        return [key for key in keys if key]

    def attach_time(self, table: Table, path: str) -> Table:
        size = len(table.columns[0].values) if table.columns else 0
        matches = [self.by_key[key, size] for key in self._list_keys(path) if (key, size) in self.by_key]
        name = matches[0] if matches else self.by_size.get(size)
        if name is None:
            notes = [f"{name!r} is not used, as it has another length" for name in self.by_size.values()]
            return table.add_notes(*notes[:1])
        if name not in self.columns:
            column = build_column(self.clocks[name].load_values().ravel()).replace_title(_get_leaf(name))
            self.columns[name] = column._replace(
                unit=column.unit or self.clocks[name].unit, role=_get_role(name)
            )
        return table._replace(time=self.columns[name])
