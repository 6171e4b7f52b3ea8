"""What every reader returns: a list of columns, with whatever else the format states."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smtrace.io.column_names import Role, split_unit
from smtrace.io.options import format_list
from smtrace.io.recording import FRET_CHANNELS

TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d([.,]\d+)?( ?(Z|[-+]\d\d:?\d\d))?")


class Column(NamedTuple):
    """One column. Whatever the source does not state stays at its default."""

    values: np.ndarray  # NaN where a cell is missing or not a number
    name: str = ""
    unit: str = ""
    role: Role | None = None
    group: str = ""  # the trace that it belongs to, in a table of several
    text: np.ndarray | None = None  # the cells, if they are mostly not numbers
    invalid_cell: tuple[int, str] | None = None  # the row and text of the first cell that is not a number
    is_datetime: bool = False  # `values` are then seconds

    @property
    def labels(self) -> np.ndarray:
        """The cells as categories: the text if there is any, and otherwise the numbers."""
        return self.values if self.text is None else self.text

    def replace_title(self, title: str) -> Column:
        """Return the column with the name and unit of a title such as "current (pA)"."""
        name, unit = split_unit(title)
        return self._replace(name=name, unit=self.unit if self.is_datetime else unit)


class Table(NamedTuple):
    """Columns of equal length."""

    columns: Sequence[Column]
    name: str = ""  # within its file; empty if the file holds nothing else
    time: Column | None = None  # timestamps that the source stores separately from the columns
    time_unit: str | None = None  # of a time column that states none
    frame_time: float | None = None  # seconds
    is_measured: bool = False  # whether the source guarantees that unnamed columns are signals, not labels
    is_one_trace: bool = False  # whether the source guarantees that the columns are channels
    is_concatenated: bool = False  # whether a new trace starts wherever time decreases
    may_alternate: bool = True  # whether the rows could alternate between two lasers
    notes: tuple[str, ...] = ()
    mask: np.ndarray | None = None  # a code per row
    coordinates: Mapping[str, Any] = {}

    def describe_columns(self, indices: Iterable[int]) -> str:
        """Return the 1-based numbers and the titles of some columns, for a message."""

        def describe_column(index: int) -> str:
            column = self.columns[index]
            title = f"{column.name} ({column.unit})".strip() if column.unit else column.name
            return f"{index + 1} {title!r}" if title else str(index + 1)

        return format_list(list(map(describe_column, indices)))

    def get_numbers(self, index: int) -> np.ndarray:
        """Return the values of a column, or raise a ValueError for its first cell that is not a number."""
        if invalid_cell := self.columns[index].invalid_cell:
            row, text = invalid_cell
            raise ValueError(
                f"column {self.describe_columns([index])}, data row {row + 1}: {text[:40]!r} is not a "
                "number; write a plain number with the same decimal mark as the others, or leave the cell "
                "empty if the value is missing"
            )
        return self.columns[index].values

    def add_notes(self, *notes: str) -> Table:
        """Return the table with more notes."""
        return self._replace(notes=(*self.notes, *notes))


def is_text(cells: np.ndarray) -> bool:
    """Distinguish a column of names or timestamps from one of badly written numbers."""
    leading = cells[~pd.isna(cells)][:100]
    text_count = sum(
        isinstance(cell, str) and bool(re.search(r"[^\W\d_eE]|^[eE]|\d[-/:_]\d", cell)) for cell in leading
    )
    return text_count > len(leading) / 2


def build_column(cells: np.ndarray) -> Column:
    """Return a column from cells of any type. ISO 8601 timestamps and clock times become seconds."""
    if cells.dtype.kind in "US":
        cells = cells.astype(str).astype(object)
    if cells.dtype.kind in "mM":
        return _build_datetime_column(cells)
    if cells.dtype.kind != "O":
        return Column(cells.astype(float) if cells.dtype.kind == "b" else cells)
    is_missing = pd.isna(cells)
    first_row = int(is_missing.argmin()) if len(cells) else 0
    if not is_text(cells):
        column = Column(np.asarray(pd.to_numeric(np.where(is_missing, np.nan, cells), errors="coerce")))
    elif match := TIMESTAMP.fullmatch(str(cells[first_row]).strip()):
        text = pd.Series(cells, dtype=str).str.strip().str.replace(",", ".")
        if match[1]:
            parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
        else:
            parsed = pd.to_timedelta(text, errors="coerce")
        column = _build_datetime_column(parsed.to_numpy())
    else:
        column = Column(np.full(len(cells), np.nan), text=cells)
    invalid_rows = np.flatnonzero(np.isnan(column.values) & ~is_missing)
    if len(invalid_rows):
        return column._replace(invalid_cell=(int(invalid_rows[0]), str(cells[invalid_rows[0]])))
    return column


def _build_datetime_column(timestamps: np.ndarray) -> Column:
    if timestamps.dtype.kind == "M" and len(timestamps):
        timestamps = timestamps - timestamps[np.isnat(timestamps).argmin()]
    return Column(timestamps / np.timedelta64(1, "s"), unit="s", is_datetime=True)


def build_dye_columns(donor: np.ndarray, acceptor: np.ndarray, unit: str = "") -> list[Column]:
    """Return the two columns of a FRET pair."""
    return [
        Column(donor, FRET_CHANNELS[0], unit, Role.DONOR),
        Column(acceptor, FRET_CHANNELS[1], unit, Role.ACCEPTOR),
    ]


def build_trace_table(columns: Sequence[Column], name: str, **fields: Any) -> Table:
    """Return the table of one trace of a format that states its channels."""
    return Table(columns, name, is_measured=True, is_one_trace=True, **fields)


def crop_table(table: Table, start: int, stop: int) -> Table:
    """Keep rows `start` to `stop` of a table of numbers. They keep their times."""
    row_count = len(table.columns[0].values)
    if start <= 0 and stop >= row_count:
        return table
    rows = slice(max(start, 0), max(stop, 0))
    time = table.time or Column(np.arange(row_count), unit="frame")
    if table.frame_time and not table.time:
        time = Column(time.values * table.frame_time, unit="s")
    return table._replace(
        columns=[column._replace(values=column.values[rows]) for column in table.columns],
        time=time._replace(values=time.values[rows]),
    )


def join_names(*parts: str) -> str:
    """Return the name of a trace within a sheet or file."""
    return "/".join(part for part in parts if part)
