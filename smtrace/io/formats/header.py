"""Finds the names and units of the columns among the titles and comments above a table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smtrace.io.column_names import (
    CLOCK_ROLES,
    DYE_ROLES,
    Role,
    find_time_unit,
    get_name_role,
    is_column_title,
    is_quantity,
    is_trace_title,
    is_unit,
    normalize_name,
    split_unit,
)
from smtrace.io.column_values import SAMPLE_SIZE, is_evenly_increasing, is_integer
from smtrace.io.formats.dialect import SPACES, Row, is_value, split_row
from smtrace.io.options import ReadOptions
from smtrace.io.table import Column

MAX_HEADER_ROWS = 4  # group names, names, units and comments

_KEY_AND_VALUE = re.compile(r"[:=]\s*\S|[:!]\s*$|\d{4}-\d\d-\d\d")
_SENTENCE = re.compile(
    r"\b(?:was|were|is|are|the|with|by|from|and|for|on|of|in(?! ?\d)|vs|versus"
    r"|exposure|exported|recorded|measured|course|lapse|resolved|series|experiment)\b",
    re.IGNORECASE,
)
_CONCENTRATION = re.compile(r"[\d.]+ ?[a-zA-Zµμ°%]{1,3}\b")
_TIME_UNIT_STATEMENT = re.compile(
    r"(?:^|[#%:;,(]|\b(?:is|are|all|the|columns?|with|and)\b)\s*"
    r"time(?:s| ?stamps?| column| axis| units?)?(?: is| are)?"
    r"\W{1,3}(?:in )?(ms|[uµμ]s|ns|min|(?:milli|micro|nano)seconds|minutes)\b(?!\W*(?:\w+\W+)?\d)",
    re.IGNORECASE | re.MULTILINE,
)


class TitleRow(NamedTuple):
    """A line that splits into one title per column."""

    titles: list[str]
    is_delimited: bool  # whether it has the table's own separator, and no comment mark
    text: str


def find_stated_time_unit(rows: Sequence[Row]) -> str | None:
    """Return the unit in a comment such as "time in ms". One about a duration, as of exposure, is ignored."""
    match = _TIME_UNIT_STATEMENT.search("".join(row.text[:1000] for row in rows))
    return find_time_unit(match[1]) if match else None


def find_titles(
    preamble: Sequence[Row], columns: Sequence[Column], width: int, separator: str, options: ReadOptions
) -> list[str] | None:
    """Return a title such as "current (pA)" for each column, or None if the table has no header."""
    rows = [row for row in preamble if row.text.strip(" \t\n#%-=_|`:")][-MAX_HEADER_ROWS:]
    header: list[list[str]] = []
    is_adjacent = True  # whether only header rows lie between this row and the data
    for row in reversed(rows):
        title_row = _split_titles(row, width, separator)
        if title_row and not is_adjacent:
            title_row = title_row._replace(is_delimited=False)
        if title_row and (_is_units_row(title_row.titles) or _is_header(title_row, columns, width, options)):
            header.insert(0, title_row.titles)
        else:
            is_adjacent = False
    if header:
        return _merge_header_rows(header, width)
    is_short = rows and separator != SPACES and not rows[-1].is_comment and rows[-1].width < width
    if is_short and sum(bool(get_name_role(split_unit(cell)[0])) for cell in rows[-1].cells) > 1:
        raise ValueError(
            f"line {rows[-1].line_index + 1} names {rows[-1].width} columns, "
            f"but the rows below it have {width}"
        )
    return None


def _split_titles(row: Row, width: int, separator: str) -> TitleRow | None:
    """Split a line into a title per column; people align names with spaces above any separator."""
    line = re.sub(r"^\s*(#+|%|//)( *(?i:columns|fields) *[:=])?", "", row.text.strip("\n"))
    cells = split_row(row.line_index, line, separator).cells if line.strip() else []
    if row.is_comment and len(cells) >= width > 1 and not cells[0] and separator != SPACES:
        cells[0] = "index"  # a column that is headed "#"
    if width == 1 and (separator == SPACES or row.is_comment):
        title = line.strip(' \t,;|"')
        return TitleRow([title], not row.is_comment and len(title.split()) < 3, line)
    if separator != SPACES and len(cells) >= width:
        return TitleRow(cells, not row.is_comment, line)
    if len(cells) == width - 1 and line.startswith('"') and any(map(is_column_title, cells)):
        return TitleRow(["index", *cells], True, line)  # R does not name its row numbers
    if len(cells) == width and '"' in line:
        return TitleRow(cells, True, line)
    for pattern in (r"\s*[\t,;]\s*", r"\s{2,}|\t", r"\s+(?![\s(\[])"):
        titles = [title.strip('"') for title in re.split(pattern, line.strip())]
        if len(titles) == width:
            is_aligned = separator == SPACES and not row.is_comment and not re.search("[,;]", line)
            is_plausible = width == 2 or not pattern.startswith(r"\s+") or any(map(is_column_title, titles))
            return TitleRow(titles, is_aligned and is_plausible, line)
    return None


def _is_units_row(titles: Sequence[str]) -> bool:
    cells = [title for title in titles if title]
    if any(get_name_role(cell) in (Role.TIME, *DYE_ROLES) and not is_unit(cell) for cell in cells):
        return False
    if any(is_value(cell) or _KEY_AND_VALUE.search(cell) for cell in cells):
        return False
    has_time_unit = any(is_unit(cell) and find_time_unit(cell) not in (None, "frame") for cell in cells[:2])
    is_compact = all(is_unit(cell) or " " not in cell for cell in cells)
    return is_compact and (2 * sum(map(is_unit, cells)) > len(cells) or (has_time_unit and is_unit(cells[0])))


def _is_header(row: TitleRow, columns: Sequence[Column], width: int, options: ReadOptions) -> bool:
    """Distinguish a row of names from a title or comment with as many words as there are columns."""
    names = [title for title in row.titles if title and not is_value(title)]
    numbers = [title for title in row.titles if is_value(title)]
    is_numbering = all(map(str.isdecimal, numbers)) and (len(set(numbers)) > 1 or numbers in (["0"], ["1"]))
    if not names or (numbers and not (is_numbering and row.is_delimited)):
        return False
    if len(names) == 1 < width and row.titles[0] and not (numbers or find_time_unit(names[0])):
        return False  # a title, padded by a spreadsheet
    has_key = bool(_KEY_AND_VALUE.search(row.text))
    is_sentence = has_key or bool(_SENTENCE.search(row.text)) or any(map(_CONCENTRATION.match, names))
    is_spaced = " " in row.text.strip() and not re.search(r"[\t;|]|,\S|\S {2,}\S", row.text)
    requested = {normalize_name(str(key)) for key in (*options.columns, options.time_column or "")} - {""}
    is_requested = any(normalize_name(split_unit(name)[0]) in requested for name in names)
    if (is_requested and not has_key) or (row.is_delimited and not is_spaced and not is_sentence):
        return True
    if not _is_consistent(row.titles, columns):
        return False
    is_mostly_known = 2 * sum(map(is_column_title, names)) > len(names)
    if is_sentence and is_spaced:
        return not has_key and (is_quantity(names[0]) if width == 1 else is_mostly_known and "," in row.text)
    if is_sentence:
        return is_mostly_known or (row.is_delimited and not has_key)
    has_clock_unit = any(get_name_role(split_unit(n)[0]) is Role.TIME and find_time_unit(n) for n in names)
    return row.is_delimited or is_mostly_known or has_clock_unit or not is_spaced


def _is_consistent(titles: Sequence[str], columns: Sequence[Column]) -> bool:
    """Return whether the columns that are named as time increase, and a leading clock is named as one."""
    for index, (title, column) in enumerate(zip(titles, columns, strict=False)):
        name, unit = split_unit(title)
        role, values = get_name_role(name), column.values[:SAMPLE_SIZE]
        if len(values) < 3 or column.text is not None:
            continue
        if role is Role.FRAME and not is_integer(values):
            return False
        if role is Role.TIME and len(values) > 10 and np.mean(values[1:] < values[:-1]) > 0.35:
            return False
        if index or len(titles) == 1 or role in CLOCK_ROLES or not is_evenly_increasing(values):
            continue
        is_axis_name = unit or len(name) <= 2 or all(map(is_trace_title, titles[1:]))
        if not is_axis_name or (role and len(name) > 1):
            return False
    return True


def _merge_header_rows(rows: Sequence[list[str]], width: int) -> list[str]:
    """Combine rows of names, units and comments, as Origin writes them, into one title per column."""
    size = max(map(len, rows))
    rows = [[*row, *[""] * (size - len(row))] for row in rows]
    units_index = next((index for index in range(1, len(rows)) if _is_units_row(rows[index])), None)
    units = [""] * size if units_index is None else rows[units_index]
    name_rows = [row for index, row in enumerate(rows) if index != units_index]
    candidates = name_rows[:units_index]
    if width == 1:
        candidates = candidates[-1:]
    names = max(reversed(candidates), key=lambda row: sum(map(is_column_title, row)))
    for row in name_rows:
        if row is not names:
            names = _refine_names(names, row)
    units = [unit.strip("()[] -\u2013\u2014#") for unit in units]
    return [
        f"{name} ({unit})" if unit and not split_unit(name)[1] else name
        for name, unit in zip(names, units, strict=True)
    ]


def _refine_names(names: list[str], comments: Sequence[str]) -> list[str]:
    """Take from another row the dyes that the names omit, or else what distinguishes repeated names."""
    if any(get_name_role(split_unit(name)[0]) in DYE_ROLES for name in names):
        return names
    roles = [get_name_role(split_unit(comment)[0]) for comment in comments]
    if roles.count(Role.DONOR) == roles.count(Role.ACCEPTOR) > 0:
        is_replaced = [role in (*DYE_ROLES, Role.DIRECT) for role in roles]
    else:
        is_distinct = len(set(filter(None, comments))) == len(list(filter(None, comments)))
        is_repeated = len(set(filter(None, names))) <= 2
        is_replaced = [
            is_distinct and is_repeated and bool(comment) and names.count(name) > 1
            for name, comment in zip(names, comments, strict=True)
        ]
    return [
        f"{comment} ({unit})" if replace and (unit := split_unit(name)[1]) else comment if replace else name
        for name, comment, replace in zip(names, comments, is_replaced, strict=True)
    ]
