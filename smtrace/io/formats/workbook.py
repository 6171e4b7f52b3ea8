"""Excel workbooks. Each sheet goes through the parser for text, so both follow the same rules."""

import csv
import io
import re
import zipfile
from datetime import datetime, time
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from smtrace.io.errors import NotTracesError, wrap_library_errors
from smtrace.io.formats.archive import open_zip
from smtrace.io.formats.text import parse_table
from smtrace.io.limits import check_values
from smtrace.io.options import ReadOptions, format_list
from smtrace.io.table import Table

MIN_ROWS = 3  # a sheet with fewer rows of numbers, beside one with more, holds comments


def read_workbook(path: Path, options: ReadOptions) -> list[Table]:
    """Read the stored values of every visible sheet that holds a table. Formulas and macros never run."""
    with open_zip(path, "an Excel workbook") as archive:
        _check_sheet_size(archive)
    sheets = _read_sheets(path, options)
    tables = []
    for name, rows in sheets.items():
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
        size = text.tell()
        text.seek(0)
        try:
            tables.append(parse_table(text, size, options, "\t")._replace(name=name))
        except NotTracesError:
            continue
        except ValueError as error:
            raise ValueError(f"sheet {name!r}: {error}") from error
    tables = [table for table in tables if len(table.columns[0].values) >= MIN_ROWS] or tables
    if not tables:
        raise NotTracesError("has no sheet with rows of numbers")
    used_names = {table.name for table in tables}
    if unused_names := [repr(name) for name, rows in sheets.items() if rows and name not in used_names]:
        tables[0] = tables[0].add_notes(f"skipped sheet {format_list(unused_names)}")
    return tables if len(tables) > 1 else [tables[0]._replace(name="")]


def _check_sheet_size(archive: zipfile.ZipFile) -> None:
    """The library fills the entire rectangle, so one cell in a far corner could exhaust the memory."""
    for name in archive.namelist():
        if "worksheets/" in name and name.endswith(".xml"):
            with wrap_library_errors("an Excel workbook"):
                xml = archive.read(name)
            letters = set(re.findall(rb""" r=["']([A-Z]{2,7})[0-9]""", xml)) or {b"A"}
            columns = max(
                sum((code - 64) * 26**position for position, code in enumerate(label[::-1]))
                for label in letters
            )
            pattern = rb""" r=["'][A-Z]*([0-9]{%d,12})["']""" % (1 if columns > 26 else 8)
            rows = max(map(int, re.findall(pattern, xml)), default=1)
            check_values(rows * columns, f"a sheet that spans {rows:,} rows and {columns:,} columns")


def _read_sheets(path: Path, options: ReadOptions) -> dict[str, list[list[object]]]:
    with wrap_library_errors("an Excel workbook"), path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in worksheets]
    if missing := [name for name in options.variables if name not in names]:
        raise ValueError(f"has no sheet {missing[0]!r}; its sheets are {format_list(list(map(repr, names)))}")
    visible = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    with wrap_library_errors("an Excel workbook"):
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in options.variables or visible
        }
    return {name: _format_rows(rows) for name, rows in sheets.items()}


def _format_rows(rows: list[list[Any]]) -> list[list[object]]:
    """Keep the empty rows, which can be missing frames, from the first to the last row with a value."""
    filled = [index for index, row in enumerate(rows) if row.count("") < len(row)]
    return [list(map(_format_cell, row)) for row in rows[filled[0] : filled[-1] + 1]] if filled else []


def _format_cell(value: object) -> object:
    """Write integers without a point, which would clash with decimal commas in cells of text."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, datetime | time):
        return value.isoformat(timespec="microseconds")
    return " ".join(str(value).splitlines())
