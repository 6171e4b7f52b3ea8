"""How a text file writes its numbers: the separator, the decimal mark, and marks for missing values."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from smtrace.io import column_values
from smtrace.io.column_names import is_column_title
from smtrace.io.options import ReadOptions, format_option
from smtrace.io.table import TIMESTAMP

SAMPLE_LINES = 20
SAMPLE_CHARACTERS = 5000  # of each line, when the separator is detected
SPACES = " "  # as a separator, any run of spaces and tabs

MISSING = ["", "nan", "NaN", "NAN", "Nan", "-nan", "NA", "na", "N/A", "n/a", "#N/A", "None", "null", "NULL"]
MISSING += ["#DIV/0!", "#NUM!", "#VALUE!"]  # what a spreadsheet writes where a formula has no result
NUMBER = re.compile(
    r"[-+\u2212]?(([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)", re.IGNORECASE
)
LOOSE_NUMBER = re.compile(r"[-+\u2212(]?\d[\d.,\s]*[-)]?")  # with thousands marks, or rejected later
_DATE_AND_TIME = re.compile(r"([\d/.-]{8,10}[T ])?\d\d?:\d\d:\d\d(\.\d+)?( ?(Z|[AP]M|[-+]\d\d:?\d\d))?")
_SPACED_THOUSANDS = r"(?<=[0-9])[\xa0\u202f\u2009](?=[0-9]{3}(?![0-9]))"
_TO_ASCII = {0x2212: "-", **{0xFEE0 + code: chr(code) for code in b"0123456789+-.,"}}  # minus; full width
GROUPED = {mark: re.compile(rf"[-+\u2212]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+") for mark in ".,"}


@dataclass
class Row:
    """A line that is not blank, split into cells."""

    line_index: int
    text: str
    cells: list[str]

    @cached_property
    def text_cells(self) -> list[str]:
        """The cells that hold neither a value nor a mark for a missing one."""
        return [cell for cell in self.cells if cell and not is_value(cell)]

    @cached_property
    def value_count(self) -> int:
        """The number of cells that hold a value or a mark for a missing one."""
        return len(self.cells) - self.cells.count("") - len(self.text_cells)

    @cached_property
    def width(self) -> int:
        """The number of cells up to the last that is not empty."""
        return next((index for index in range(len(self.cells), 0, -1) if self.cells[index - 1]), 0)

    @property
    def is_comment(self) -> bool:
        """Whether the line starts with a comment mark, and not with a spreadsheet error such as #REF!."""
        return bool(re.match(r"\s*(%|//|#(?!N/A|[A-Z/0]+[!?]))", self.text))


def is_value(cell: str) -> bool:
    """Return whether a cell is a number, a timestamp, or a mark for a missing value."""
    return bool(cell and (_is_plain_value(cell) or LOOSE_NUMBER.fullmatch(cell.translate(_TO_ASCII))))


def _is_plain_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or cell in MISSING or TIMESTAMP.fullmatch(cell))


def split_row(line_index: int, line: str, separator: str) -> Row:
    """Split line `line_index`, counted from 0, into cells."""
    plain = re.sub(r"[ \t]+", " ", line).strip() if separator == SPACES else line.rstrip("\n")
    try:
        cells = next(csv.reader([plain], delimiter=separator, skipinitialspace=separator != SPACES))
    except csv.Error as error:
        raise ValueError(f"line {line_index + 1} cannot be split into cells: {error}") from error
    return Row(line_index, line, [cell.strip() for cell in cells])


def find_separator(lines: Sequence[str], first_line: str, options: ReadOptions) -> str:
    """Return the separator of the sample `lines`, given the file's first line."""
    lines = [_DATE_AND_TIME.sub("0" if "\t" in line else "0.0", line[:SAMPLE_CHARACTERS]) for line in lines]

    def is_in_most_lines(pattern: str) -> bool:
        return sum(bool(re.search(pattern, line.strip(" \n"))) for line in lines) > len(lines) / 2

    def compute_value_fraction(separator: str) -> float:
        cells = [cell for line in lines[-5:] for cell in split_row(0, line, separator).cells if cell]
        ungrouped = [re.sub(rf"^{GROUPED[','].pattern}(?=\.)", "0", cell) for cell in cells]
        return sum(map(_is_plain_value, ungrouped)) / max(len(cells), 1)

    if is_in_most_lines(";"):
        return ";"
    if is_in_most_lines(r"\|"):
        return "|"
    if is_in_most_lines(r",\s*\t") or (
        is_in_most_lines(",") and compute_value_fraction(",") >= max(map(compute_value_fraction, " \t"))
    ):
        return SPACES if _has_decimal_commas(lines, first_line[:SAMPLE_CHARACTERS], options) else ","
    if is_in_most_lines("\t") and not is_in_most_lines(r"[0-9] +[-+]?[0-9]"):
        return "\t"
    has_commas = any("," in line for line in lines)
    return "," if has_commas and compute_value_fraction(",") > compute_value_fraction(SPACES) else SPACES


def _has_decimal_commas(lines: Sequence[str], first_line: str, options: ReadOptions) -> bool:
    """Return whether lines such as "12,5" are one number each, and not two."""
    has_title = not NUMBER.fullmatch(first_line.strip())
    rows = [line.strip().split(",") for line in lines if line != first_line or not has_title]
    if not rows or not all(re.fullmatch(r"-?[0-9]+(,[0-9]+([eE][-+]?[0-9]+)?)?", ",".join(r)) for r in rows):
        return False
    if options.decimal:
        return options.decimal == ","
    if has_title and (split_row(0, first_line, ",").width == 2 or is_column_title(first_line)):
        return "," not in first_line
    if any(row[0] == "-0" or (len(row) > 1 and re.match("0[0-9]|.*[eE]", row[1])) for row in rows):
        return True
    if column_values.is_evenly_increasing(np.array([float(row[0]) for row in rows])):
        return False
    raise ValueError(
        f"{','.join(rows[-1])!r} could be two integers or one number with a decimal comma; use "
        f"{format_option('decimal', '.')} for two columns or {format_option('decimal', ',')} for one"
    )


def find_marks(sample: Sequence[Row], separator: str, options: ReadOptions) -> tuple[str, str | None]:
    """Return the decimal mark, and "," if it marks thousands."""
    cells = [cell for row in sample for cell in row.cells[:SAMPLE_CHARACTERS] if "," in cell or "." in cell]
    cells = [cell for cell in cells if is_value(cell) and ":" not in cell]
    comma_cells = [cell for cell in cells if "," in cell]
    is_grouped = comma_cells and all(GROUPED[","].fullmatch(cell.partition(".")[0]) for cell in comma_cells)
    if is_grouped and any("." in cell for cell in cells) and not options.decimal:
        return ".", "," if any("." in cell for cell in comma_cells) else None
    if is_grouped and not options.decimal:
        raise ValueError(
            f"the comma in {comma_cells[0]!r} could mark decimals or thousands; use "
            f"{format_option('decimal', ',')} for decimals or {format_option('decimal', '.')} for thousands"
        )
    decimal = options.decimal or ("," if comma_cells else ".")
    return decimal, "," if is_grouped and decimal == "." else None


def has_thousands_points(sample: Sequence[Row]) -> bool:
    """Return whether a file with decimal commas has a number such as 1.234,5, which is unambiguous."""
    pattern = re.compile(GROUPED["."].pattern + ",[0-9]+")
    return any(pattern.fullmatch(cell) for row in sample for cell in row.cells if "." in cell)


def check_decimal_points(columns: Sequence[np.ndarray], sample: Sequence[Row], separator: str) -> None:
    """Raise a ValueError if the points could mark thousands, as in 1.234 beside 767."""
    suspects = [
        values
        for index, values in enumerate(columns)
        if all(
            GROUPED["."].fullmatch(cell)
            for row in sample
            for cell in row.cells[index : index + 1]
            if "." in cell
        )
    ]
    # Semicolons suggest a locale with decimal commas, so there the integers may be in another column.
    pooled = [values for values in suspects if separator == ";" and not column_values.is_increasing(values)]
    for values in [*suspects, *([np.concatenate(pooled)] if len(pooled) > 1 else [])]:
        has_fraction = np.isfinite(values) & (values != np.rint(values))
        if not has_fraction.any():
            continue
        fractions, integers = np.abs(values[has_fraction]), np.abs(values[values == np.rint(values)])
        if not len(integers) or not 1 <= fractions.min() <= fractions.max() < 1000 > integers.max():
            continue
        is_three_digits = np.allclose(fractions, fractions.round(3), rtol=0, atol=1e-9)
        if is_three_digits and np.quantile(integers, 0.75) > max(10 * np.quantile(fractions, 0.25), 99):
            raise ValueError(
                f"the point in {fractions[0]:.3f}, beside {integers.max():.0f}, could mark decimals or "
                f"thousands; use {format_option('decimal', '.')} for decimals or "
                f"{format_option('decimal', ',')} for thousands"
            )


def parse_numbers(cells: pd.Series, decimal: str, thousands: str | None) -> np.ndarray:
    """Return cells of text as numbers, with NaN for any that is not one."""
    plain = cells.str.strip()
    if not (is_ascii := plain.str.isascii().astype(bool) | plain.isna()).all():
        converted = plain[~is_ascii].str.translate(_TO_ASCII).str.replace(_SPACED_THOUSANDS, "", regex=True)
        plain = plain.mask(~is_ascii, converted)
    if thousands:
        is_grouped = plain.str.fullmatch(rf"{GROUPED[thousands].pattern}(?:[{decimal}][0-9]*)?", na=False)
        plain = plain.mask(is_grouped, plain.str.replace(thousands, ""))
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))
    return pd.to_numeric(plain, errors="coerce").to_numpy(dtype=float)
