"""Files of reads: whatprot's radiometries, and .npy arrays."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.io.formats.dialect import SAMPLE_LINES, find_marks, find_separator, parse_numbers, split_row
from smtrace.io.options import ReadOptions
from smtrace.io.output import write_atomically
from smtrace.peptide.reads import DIMS, as_reads, check_shape

MAX_EXPANSION = 100  # of a gzip file; measured intensities shrink about threefold
SMALL_FILE_BYTES = 2**20
MAX_HEADER_LINE = 200_000
PADDING = ' \t\n,;|"'
CHUNK_CHARACTERS, MAX_PENDING_CHUNKS = 2**21, 8
DOT_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
ENDS_IN_NUMBER = re.compile(r"[\t,;]-?[\d.]+\s*$")  # so a read with a bad first cell, not column names


def read(path: str | os.PathLike[str], *, mock_cycles: int = 0, decimal: str | None = None) -> xr.DataArray:
    """Return the reads of a file as (read, cycle, channel).

    A name that ends in .npy is an array of (read, channel, cycle) or (read, cycle, channel): the shorter
    axis is the channels. Any other is whatprot's radiometries, gzipped if it ends in .gz.
    `mock_cycles` leading images are dropped, so that the first one kept is the
    last before chemistry. `decimal` is the mark of text, "." or ","; by default it is found from the numbers.
    """
    path = Path(path)
    with prefix_errors(path):
        is_array = path.suffix.lower() == ".npy"
        reads = _read_array(path) if is_array else _read_radiometries(path, ReadOptions(decimal=decimal))
        if not 0 <= mock_cycles < reads.shape[1]:
            raise ValueError(f"cannot drop {mock_cycles} mock cycles from {reads.shape[1]}")
    return xr.DataArray(as_reads(reads[:, mock_cycles:], str(path)), dims=DIMS, name="intensity")


def write_reads(reads: np.ndarray, path: Path) -> None:
    """Write reads atomically, in the format that `read` expects of that name."""
    count, cycles, channels = reads.shape
    with write_atomically(path) as partial:
        if path.suffix.lower() == ".npy":
            if cycles < channels:
                raise ValueError(
                    f"{path}: an array of {cycles} cycles and {channels} channels would be ambiguous"
                )
            with partial.open("wb") as array:
                np.save(array, reads.transpose(0, 2, 1))
            return
        with create_text(partial) as text:
            header = f"{cycles}\n{channels}\n{count}"
            np.savetxt(
                text, reads.reshape(count, cycles * channels), "%.17g", "\t", header=header, comments=""
            )


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Turn every way in which reading fails into a ValueError that names the file."""
    try:
        yield
    except EOFError as error:
        raise ValueError(f"{path}: the file is truncated") from error
    except UnicodeError as error:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8, or name a gzip file .gz") from error
    except (OSError, ValueError, zlib.error) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _read_array(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # never unpickles, and allocates nothing
    except ValueError as error:
        raise ValueError(f"truncated, or not a plain .npy array of numbers ({error})") from error
    if array.ndim != 3:
        raise ValueError(f"expected an array of (read, channel, cycle), not shape {array.shape}")
    reads = array if array.shape[1] > array.shape[2] else array.transpose(0, 2, 1)
    check_shape(reads.shape, f"shape {array.shape}")
    return np.array(reads, order="C")


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


class _BoundedGzip(gzip.GzipFile):
    """Stops a file that unpacks to far more than real data would."""

    def read1(self, size: int = -1) -> bytes:
        return self._check_size(super().read1(size))

    def read(self, size: Any = -1) -> bytes:
        return self._check_size(super().read(size))

    def _check_size(self, data: bytes) -> bytes:
        if self.tell() > MAX_EXPANSION * os.fstat(self.fileno()).st_size + SMALL_FILE_BYTES:
            raise ValueError(f"unpacks to over {MAX_EXPANSION} times its size; if that is right, gunzip it")
        return data


def open_text(path: Path) -> TextIO:
    return io.TextIOWrapper(_BoundedGzip(path) if _is_gzip(path) else path.open("rb"), encoding="utf-8-sig")


def create_text(path: Path) -> TextIO:
    """Open a UTF-8 file for writing, gzipped if its name ends in .gz."""
    return gzip.open(path, "wt", 1, "utf-8") if _is_gzip(path) else path.open("w", encoding="utf-8")


def _is_title(line: str) -> bool:
    return bool(re.match(r"\W*(?!nan|inf)[^\W\d]{2}", line, re.IGNORECASE))


def read_header(text: TextIO, *meanings: str) -> list[int]:
    """Read one count a line, skipping empty lines and titles."""
    counts: list[int] = []
    while len(counts) < len(meanings):
        line = text.readline(MAX_HEADER_LINE)
        cell = line.strip(PADDING)
        if re.fullmatch(r"[0-9]{1,18}", cell):
            counts.append(int(cell))
        elif not line or (cell and not _is_title(line)):
            raise ValueError(
                f"line {max(count_lines_read(text), 1)}: expected the number of {meanings[len(counts)]} "
                f"alone on a line, not {line[:40]!r}; "
                f"the file must start with the numbers of {', '.join(meanings)}"
            )
    return counts


class Dialect(NamedTuple):
    """How the values below the header are written."""

    separator: str
    decimal: str
    thousands: str | None


def _detect_dialect(text: TextIO, options: ReadOptions) -> Dialect:
    """Skip column names, and return the dialect of the lines below."""
    start = text.tell()
    while _is_title(line := text.readline(MAX_HEADER_LINE)) and not ENDS_IN_NUMBER.search(line):
        start = text.tell()
    text.seek(start)
    lines = [line for _ in range(SAMPLE_LINES) if (line := text.readline(MAX_HEADER_LINE)).strip(PADDING)]
    text.seek(start)
    separator = find_separator(lines, "0", options)
    rows = [split_row(0, line, separator) for line in lines]
    cells = [cell for row in rows for cell in row.cells if cell]
    dotted = [cell for cell in cells if "." in cell]
    if dotted and separator != "," and options.decimal != "." and all(map(DOT_THOUSANDS.fullmatch, dotted)):
        if options.decimal == "," or any("," in cell for cell in dotted):
            return Dialect(separator, ",", ".")
        if len(dotted) < len(cells):
            raise ValueError(
                f"the point in {dotted[0]!r} could mark decimals or thousands; "
                'use decimal="." for decimals or decimal="," for thousands'
            )
    return Dialect(separator, *find_marks(rows, separator, options))


def count_lines_read(text: TextIO) -> int:
    end, line_count = text.tell(), 0
    text.seek(0)
    while text.tell() != end and text.readline(MAX_HEADER_LINE):
        line_count += 1
    return line_count


def _read_radiometries(path: Path, options: ReadOptions) -> np.ndarray:
    with open_text(path) as text:
        cycles, channels, count = read_header(text, "cycles", "channels", "reads")
        check_shape((count, cycles, channels), "header")
        dialect = _detect_dialect(text, options)
        reads, thread_count = np.empty((0, cycles * channels)), os.process_cpu_count() or 1
        with ThreadPoolExecutor(thread_count) as threads:
            for rows in threads.map(
                lambda chunk: _parse_lines(chunk[0], chunk[1], cycles, channels, dialect),
                _iterate_chunks(text),
                buffersize=min(thread_count + 1, MAX_PENDING_CHUNKS),
            ):
                if len(reads) + len(rows) > count:
                    raise ValueError(f"the header announces {count:,} reads, but the file holds more")
                # Grown as the values arrive, since the header may overstate their number.
                reads.resize((len(reads) + len(rows), cycles * channels), refcheck=False)
                reads[len(reads) - len(rows) :] = rows
    if len(reads) < count:
        raise ValueError(
            f"the header announces {count:,} reads, but the file holds {len(reads):,}; "
            "the header is wrong or the file is truncated"
        )
    return reads.reshape(count, cycles, channels)


def _iterate_chunks(text: TextIO) -> Iterator[tuple[str, int]]:
    """Yield the remaining text in chunks of whole lines, each with the number of its first line."""
    first_line = count_lines_read(text) + 1
    while lines := text.read(CHUNK_CHARACTERS) + text.readline():
        yield lines, first_line
        first_line += lines.count("\n")


def _parse_lines(lines: str, first_line: int, cycles: int, channels: int, dialect: Dialect) -> np.ndarray:
    """Return the (read, value) array of consecutive lines."""
    width = cycles * channels
    if (offset := lines.find("\0")) >= 0:
        raise ValueError(
            f"line {first_line + lines.count('\n', 0, offset)} holds NUL bytes, so it is damaged"
        )
    if dialect.thousands:
        lines = re.sub(rf"(?<=\d){re.escape(dialect.thousands)}(?=\d{{3}}(?!\d))", "", lines)
    # Single tabs are parsed faster than runs of whitespace, so they are tried first.
    for separator in {"\t": ["\t", r"\s+"], " ": [r"\s+"]}.get(dialect.separator, [dialect.separator]):
        try:
            table = pd.read_csv(
                io.BytesIO(lines.encode()),
                sep=separator,
                decimal=dialect.decimal,
                header=None,
                na_filter=False,
                low_memory=False,
                skipinitialspace=separator != "\t",
            )
        except pd.errors.EmptyDataError, pd.errors.ParserError:
            continue
        is_numeric = table.shape[1] == width and all(dtype.kind in "fi" for dtype in table.dtypes)
        if is_numeric and np.isfinite(values := table.to_numpy(float)).all():
            return values

    # Spreadsheets pad with empty rows and columns. Anything else is an error, which needs its line number.
    numbered = enumerate(lines.split("\n"), first_line)
    rows = [
        split_row(number - 1, line, dialect.separator) for number, line in numbered if line.strip(PADDING)
    ]
    for row in rows:
        if (value_count := row.width) != width:
            raise ValueError(
                f"line {row.line_index + 1} has {value_count} values, but the header announces "
                f"{cycles} cycles of {channels} channel(s), so {width} values a line"
                + "; is the file truncated?"
                * (value_count < width)
            )
    cells = pd.Series([cell for row in rows for cell in row.cells[:width]], dtype=str)
    values = parse_numbers(cells, dialect.decimal, None).reshape(-1, width)
    for index, column in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(
            f"line {rows[index].line_index + 1} has {rows[index].cells[column][:40]!r} "
            f"as value {column + 1}; "
            "write every intensity as a finite number with the same decimal mark, and remove reads with NaN"
        )
    return values
