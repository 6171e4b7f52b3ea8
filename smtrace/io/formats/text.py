"""Delimited text: finds the first row of numbers, and parses the table."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from smtrace.io.column_names import (
    get_name_role,
    get_stem,
    is_column_title,
    is_trace_title,
    split_unit,
)
from smtrace.io.errors import NotTracesError
from smtrace.io.formats import spartan
from smtrace.io.formats.dialect import (
    MISSING,
    SAMPLE_LINES,
    SPACES,
    Row,
    check_decimal_points,
    find_marks,
    find_separator,
    has_thousands_points,
    is_value,
    parse_numbers,
    split_row,
)
from smtrace.io.formats.header import find_stated_time_unit, find_titles
from smtrace.io.limits import MAX_CHANNELS, check_traces, check_values
from smtrace.io.options import ReadOptions, format_option
from smtrace.io.table import Column, Table, build_column, is_text

HEAD_LINES = 400  # the numbers must start within these
HEAD_CHARACTERS = 20_000_000
CHUNK_ROWS = 100_000  # only a chunk that holds text is converted cell by cell
MIN_FRAMES = 3  # fewer rows of numbers below unknown words are settings or notes
MAX_UNNAMED_COLUMNS = 5000  # a wider table is not parsed without `layout`


class Dialect(NamedTuple):
    """The punctuation of a table."""

    separator: str
    decimal: str
    thousands: str | None


def open_text(path: Path) -> IO[str]:
    """Open a file of UTF-8 or UTF-16 text."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="replace")


def read_text(path: Path, options: ReadOptions) -> list[Table]:
    """Read a text file of one table."""
    with open_text(path) as text:
        table = parse_table(text, path.stat().st_size, options)
    return [spartan.convert_qub_export(table) if path.name.lower().endswith(".qub.txt") else table]


def parse_table(
    text: IO[str], size: int, options: ReadOptions, separator: str | None = None, skipped_lines: int = 0
) -> Table:
    """Parse the table in `text`, which is about `size` characters long."""
    is_dialect_known = separator is not None
    lines = _read_head(text)
    if any("\0" in line for line in lines):
        raise ValueError(
            "is a binary file of no known format. If it holds bare numbers, give their type, as in "
            f"{format_option('dtype', 'int16')}"
        )
    nonblank = [entry for entry in list(enumerate(lines))[skipped_lines:] if entry[1].strip(' \t,;|"\n')]
    if not nonblank:
        raise NotTracesError("is empty")
    tail = [line for _, line in nonblank[-SAMPLE_LINES:] if re.search(r"\d", line)]
    separator = separator or find_separator(tail, nonblank[0][1], options)
    sample = [row for entry in nonblank[-SAMPLE_LINES:] if (row := split_row(*entry, separator)).value_count]
    preamble, first_row = _split_preamble(nonblank, sample, separator, options)
    sample = [first_row, *(row for row in sample if row.line_index > first_row.line_index)]
    characters_per_value = sum(len(row.text) for row in sample) / sum(row.value_count for row in sample)
    check_values(size / characters_per_value, "its text")
    decimal, thousands = find_marks(sample, separator, options)
    if decimal == "," and (options.decimal or has_thousands_points(sample)):
        thousands = "."
    dialect = Dialect(separator, decimal, thousands)

    width = max(row.width for row in sample)
    is_named = any(len(row.cells) >= width > row.value_count for row in preamble[-1:])
    is_one_row = len(sample) == 1 and width > MAX_CHANNELS and not (is_named or options.layout)
    if options.layout == "rows" or is_one_row:
        has_index = any(len(row.cells) == width and not row.cells[0] for row in preamble[-1:])
        table = _parse_rows(_skip_lines(text, first_row.line_index), dialect, has_index)
        return spartan.convert_hammy_export(table) if is_one_row else table
    if width > MAX_UNNAMED_COLUMNS and not (is_named or options.layout or options.columns):
        raise ValueError(
            f"has {width:,} unnamed columns; use {format_option('layout', 'rows')} for a trace per row, "
            f"{format_option('layout', 'traces')} for one per column, or {format_option('layout', 'pairs')}"
        )

    cell_count = max(len(row.cells) for row in [*sample, *preamble[-1:] * (separator != SPACES)])
    columns = _parse_columns(text, first_row.line_index, cell_count, dialect, is_one_column=width == 1)
    if decimal == "." and not (options.decimal or is_dialect_known):
        check_decimal_points([column.values for column in columns], sample, separator)
    titles = find_titles(preamble, columns, width, separator, options)
    if titles:
        named = [column.replace_title(title) for column, title in zip(columns, titles, strict=False)]
        columns = [*named, *columns[len(named) :]]
    elif options.layout == "pairs" and _has_molecule_numbers(columns):
        columns = [_drop_first_row(column) for column in columns]
    if len(columns[0].values) < MIN_FRAMES and preamble and not any(map(is_trace_title, titles or ())):
        raise NotTracesError("holds notes or settings, not a table of frames")
    table = Table(columns, time_unit=find_stated_time_unit(preamble))
    return table.add_notes(
        *_describe_preamble(preamble, first_row, bool(titles)), *_describe_gaps(columns, width)
    )


def _read_head(text: IO[str]) -> list[str]:
    text.seek(0)
    lines: list[str] = []
    remaining = HEAD_CHARACTERS
    while len(lines) < HEAD_LINES and (line := text.readline(remaining)):
        lines.append(line)
        remaining -= len(line)
    if not remaining and "\0" not in lines[0]:
        lines.pop()
        if not lines:
            raise ValueError(f"its first line is longer than {HEAD_CHARACTERS:,} characters")
    return lines


def _skip_lines(text: IO[str], count: int) -> IO[str]:
    text.seek(0)
    for _ in range(count):
        text.readline()
    return text


def _split_preamble(
    lines: Sequence[tuple[int, str]], sample: Sequence[Row], separator: str, options: ReadOptions
) -> tuple[list[Row], Row]:
    """Return the rows above the data, and the first row of data."""
    if not sample:
        raise NotTracesError("holds no rows of numbers")
    value_count = median_low(row.value_count for row in sample[len(sample) // 2 :])
    text_count = median_low(len(row.text_cells) for row in sample[len(sample) // 2 :])
    if options.layout == "rows":
        value_count = min(value_count, 2)  # traces differ in length
    preamble: list[Row] = []
    for position, entry in enumerate(lines):
        first_row = split_row(*entry, separator)
        if first_row.value_count >= value_count and len(first_row.text_cells) <= text_count:
            below = [split_row(*following, separator) for following in lines[position + 1 : position + 2]]
            if not first_row.is_comment and not (below and _is_numeric_header(first_row, below[0])):
                break
        preamble.append(first_row)
    else:
        raise NotTracesError("holds no rows of numbers")
    if not any(_has_role_name(cell) for row in preamble for cell in row.cells[:100]) and text_count:
        keys = {get_stem(row.text_cells[0]) for row in sample if row.text_cells}
        if text_count > value_count or (
            options.layout != "rows" and value_count <= 3 and len(keys) > 0.7 * len(sample)
        ):
            raise NotTracesError("holds notes or settings, not a table of frames")
    while preamble and _is_damaged_row(preamble, first_row):
        first_row = preamble.pop()
    return preamble, first_row


def _has_role_name(cell: str) -> bool:
    return get_name_role(split_unit(cell)[0]) is not None


def _is_numeric_header(row: Row, below: Row) -> bool:
    """Distinguish counts above a header, and the column numbers that pandas writes, from a frame."""
    cells = [cell for cell in row.cells if cell]
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    is_numbering = cells == [str(index) for index in range(len(cells))]
    return not below.value_count or (is_numbering and all("." in cell for cell in below.cells[-len(cells) :]))


def _is_damaged_row(preamble: Sequence[Row], data_row: Row) -> bool:
    """Return whether the last row above the data is a frame with a bad cell, which must be reported."""
    row = preamble[-1]
    if row.is_comment or _is_numeric_header(row, data_row):
        return False
    is_below_names = any(
        above.width == data_row.width and not above.value_count and any(map(is_column_title, above.cells))
        for above in preamble[-2:-1]
    )
    if len(data_row.cells) == 1 and any(is_column_title(above.text) for above in preamble[-2:-1]):
        return bool(re.fullmatch(r"(\S+ )?\S*\d[.,]\d\S*( \S+)?", row.text.strip()))
    if len(row.cells) != len(data_row.cells) or not (
        row.value_count or (is_below_names and data_row.text_cells)
    ):
        return False
    bad_cells = [
        cell
        for cell, below in zip(row.cells, data_row.cells, strict=True)
        if cell and not is_value(cell) and (not below or is_value(below))
    ]
    if any(map(_has_role_name, bad_cells)):
        return False
    has_digits = all(re.search(r"\d", cell) for cell in bad_cells)
    return has_digits or row.value_count + is_below_names > len(bad_cells)


def _describe_preamble(preamble: Sequence[Row], first_row: Row, has_header: bool) -> list[str]:
    """Return a note on a skipped line that could have been a frame."""
    rows = [row for row in preamble[: -1 if has_header else None] if row.value_count and not row.is_comment]
    suspects = [
        row
        for row in rows
        if not row.text_cells or (row is preamble[-1] and len(row.cells) == len(first_row.cells))
    ]
    return [f"line {row.line_index + 1} is not read as a frame" for row in suspects[:1]]


def _describe_gaps(columns: Sequence[Column], width: int) -> list[str]:
    has_gaps = width == 1 and np.isnan(columns[0].values).any()
    return ["in a table of one column, an empty row is read as a missing frame"] * bool(has_gaps)


def _read_chunks(
    text: IO[str], skipped_lines: int, cell_count: int, dialect: Dialect, keep_blank_lines: bool
) -> Iterator[pd.DataFrame]:
    try:
        with pd.read_csv(
            _skip_lines(text, skipped_lines),
            sep=r"\s+" if dialect.separator == SPACES else dialect.separator,
            names=range(cell_count),
            decimal=dialect.decimal,
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=not keep_blank_lines,
            chunksize=CHUNK_ROWS,
            low_memory=False,
        ) as chunks:
            yield from chunks
    except pd.errors.ParserError as error:
        if match := re.search(r"in line (\d+), saw (\d+)", str(error)):
            line = int(match[1]) + skipped_lines
            raise ValueError(
                f"line {line} has {match[2]} cells, but the rows above have {cell_count}"
            ) from error
        raise ValueError(f"cannot be split into cells: {error}".strip()) from error


def _parse_columns(
    text: IO[str], skipped_lines: int, cell_count: int, dialect: Dialect, *, is_one_column: bool
) -> list[Column]:
    """Parse the rows. A blank line is a missing frame in a table of one column, and otherwise nothing."""
    parts: list[list[pd.Series]] = [[] for _ in range(cell_count)]
    for chunk in _read_chunks(text, skipped_lines, cell_count, dialect, is_one_column):
        for column_parts, (_, cells) in zip(parts, chunk.items(), strict=True):
            column_parts.append(cells)
    columns = [_convert_cells(column_parts, dialect) for column_parts in parts]
    is_blank = np.logical_and.reduce([pd.isna(c.values if c.text is None else c.text) for c in columns])
    for row, _ in filter(None, (column.invalid_cell for column in columns)):
        is_blank[row] = False
    stop = len(is_blank) - int(is_blank[::-1].argmin()) if len(is_blank) else 0
    step = 2 if is_one_column and stop > 2 and is_blank[1::2].all() else 1  # as with CR CR LF line ends
    return [
        column._replace(
            values=column.values[:stop:step], text=None if column.text is None else column.text[:stop:step]
        )
        for column in columns
    ]


def _convert_cells(parts: Sequence[pd.Series], dialect: Dialect) -> Column:
    """Join the chunks of a column, as numbers unless its first cells are text."""
    first_part = next((part for part in parts[:-1] if part.notna().any()), parts[-1])
    if first_part.dtype.kind not in "fiu" and is_text(first_part.astype(str).to_numpy(object)):
        return build_column(np.concatenate([part.astype(str).str.strip().to_numpy(object) for part in parts]))
    arrays: list[np.ndarray] = []
    invalid_cell = None
    for part in parts:
        if part.dtype.kind in "fiu":
            arrays.append(part.to_numpy(float))
            continue
        cells = part.astype(str)
        values = parse_numbers(cells, dialect.decimal, dialect.thousands)
        unparsed = cells.reset_index(drop=True)[np.isnan(values)].dropna()
        unparsed = unparsed[~unparsed.str.strip().isin(MISSING)]
        if len(unparsed) and not invalid_cell:
            invalid_cell = (sum(map(len, arrays)) + int(unparsed.index[0]), unparsed.iloc[0])
        arrays.append(values)
    return Column(np.concatenate(arrays), invalid_cell=invalid_cell)


def _parse_rows(text: IO[str], dialect: Dialect, has_index: bool) -> Table:
    """Return a column for each line. A line may start with a name, and lines may differ in length."""
    columns: list[Column] = []
    rows = (split_row(0, line, dialect.separator) for line in text if line.strip(' \t,;|"\n'))
    while batch := list(islice(rows, 100)):
        labels = [row.cells[0] if has_index or not is_value(row.cells[0] or "0") else "" for row in batch]
        cells = [row.cells[bool(label) : row.width] for row, label in zip(batch, labels, strict=True)]
        joined = _convert_cells([pd.Series([cell for row in cells for cell in row], dtype=str)], dialect)
        ends = np.cumsum(list(map(len, cells)))
        if joined.invalid_cell:
            row_number = len(columns) + int(np.searchsorted(ends, joined.invalid_cell[0], "right")) + 1
            raise ValueError(f"data row {row_number}: {joined.invalid_cell[1][:40]!r} is not a number")
        rows_values = np.split(joined.values, ends[:-1])
        columns += [Column(v).replace_title(label) for v, label in zip(rows_values, labels, strict=True)]
        check_traces(len(columns))
    length = max(len(column.values) for column in columns)
    check_values(length * len(columns), "its rows")
    padded = [c._replace(values=np.r_[c.values, np.full(length - len(c.values), np.nan)]) for c in columns]
    return Table(padded, is_measured=True)


def _has_molecule_numbers(columns: Sequence[Column]) -> bool:
    """Return whether the first row numbers the molecules, twice each, as ebFRET and vbFRET allow."""
    first = [value for column in columns for value in column.values[:1] if np.isfinite(value)]
    return len(first) >= 4 and first[::2] == first[1::2] and 2 * len(set(first)) == len(first)


def _drop_first_row(column: Column) -> Column:
    return column._replace(values=column.values[1:], text=None if column.text is None else column.text[1:])
