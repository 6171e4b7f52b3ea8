"""Write text, tables and figures, each atomically."""

from collections.abc import Iterable
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from smtrace.io.output import write_atomically

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
PRINT_DPI = 300


def write_text(text: str, path: Path) -> None:
    with write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _escape_formula(text: object) -> object:
    """Return text that a spreadsheet will not take for a formula."""
    return f"'{text}" if isinstance(text, str) and text.lstrip(" ").startswith(FORMULA_STARTS) else text


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file. A named index becomes the first column."""
    table = table.reset_index(drop=table.index.name is None)
    texts = {
        name: column.map(_escape_formula) for name, column in table.items() if not is_numeric_dtype(column)
    }
    with write_atomically(path) as temporary:
        table.assign(**texts).to_csv(temporary, index=False, lineterminator="\n")


def write_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as temporary:
        figure.savefig(temporary, dpi=PRINT_DPI)


def write_pdf(figures: Iterable[Figure], path: Path) -> None:
    """Write a figure on each page, with text that a PDF editor can change."""
    with (
        write_atomically(path) as temporary,
        mpl.rc_context({"pdf.fonttype": 42}),
        PdfPages(temporary) as pdf,
    ):
        for figure in figures:
            pdf.savefig(figure, dpi=PRINT_DPI)
