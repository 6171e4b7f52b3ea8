"""Splits a table that holds several traces below one another."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from smtrace.io.column_names import CLOCK_ROLES, ID_ROLES, Role, is_container
from smtrace.io.limits import check_traces
from smtrace.io.options import ReadOptions
from smtrace.io.recording import Recording
from smtrace.io.table import Column, Table, join_names

MAX_CONTINUATION_STEPS = 1.5  # two blocks of one id are one trace if time continues within this many steps
SUMMARY_LABELS = ("total", "grand total", "sum", "mean", "average", "median", "std", "sd")


def split_stacked_rows(recording: Recording, table: Table, options: ReadOptions) -> list[Recording]:
    """Return a recording for each combination of ids, and for each reuse of one, in order of appearance."""
    row_count = len(recording.signal)
    id_columns = _get_id_columns(table)
    split_on_decrease = table.is_concatenated or (options.layout == "stacked" and not id_columns)
    if not row_count or not (id_columns or split_on_decrease):
        return [recording]
    codes = _compute_id_codes(id_columns, recording.signal)
    rows = np.flatnonzero(codes >= 0)
    if not len(rows):
        return [recording]
    codes = codes if len(rows) == row_count else codes[rows]
    is_interleaved = 2 * np.count_nonzero(codes[1:] != codes[:-1]) > len(rows)
    clock = next((column for column in table.columns if column.role in CLOCK_ROLES), None)
    if is_interleaved and not clock and table.time and table.time.role is Role.FRAME and not table.time.name:
        recording = recording._replace(time=None, time_unit=None)  # row numbers, which are not frame numbers
    time = recording.time if recording.time is not None or not clock else clock.values[:row_count]

    is_new_block = np.zeros(len(rows), bool)
    if (codes[1:] < codes[:-1]).any():  # an id recurs
        order = np.argsort(codes, kind="stable")
        rows, codes = rows[order], codes[order]
        is_new_block[1:] = (np.diff(order) != 1) & (not is_interleaved)
    is_new_id = np.r_[True, codes[1:] != codes[:-1]]
    if time is not None:
        is_new_block = _find_time_breaks(time[rows].astype(float), is_new_id, is_new_block, split_on_decrease)
    starts = np.flatnonzero(is_new_id | is_new_block)
    check_traces(len(starts))
    if reuse_count := len(starts) - np.count_nonzero(is_new_id):
        note = f"the trace numbers or the time restart {reuse_count:,} time(s); each restart is a new trace"
        recording = recording._replace(notes=(*recording.notes, note))

    name_columns = [column for column in id_columns if _is_in_name(column, rows[starts])]
    condition = next((column for column in id_columns if column.role is Role.CONDITION), None)
    recordings = []
    for number, trace_rows in enumerate(sorted(np.split(rows, starts[1:]), key=lambda rows: rows[0]), 1):
        first, last = int(trace_rows[0]), int(trace_rows[-1])
        labels = [_format_id(column, first) for column in name_columns]
        name = join_names(recording.name, *(labels or [str(number)] * (len(starts) > 1)))
        coordinates = {"condition": _format_id(condition, first)} if condition else {}
        part = recording.select_rows(slice(first, last + 1) if last - first < len(trace_rows) else trace_rows)
        recordings.append(part._replace(name=name, coordinates={**part.coordinates, **coordinates}))
    return recordings


def _get_id_columns(table: Table) -> list[Column]:
    for index, column in enumerate(table.columns):
        if column.role in ID_ROLES and column.text is None:
            table.get_numbers(index)
    return [column for column in table.columns if column.role in ID_ROLES]


def _format_id(column: Column, row: int) -> str:
    value = column.labels[row]
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _is_in_name(column: Column, first_rows: np.ndarray) -> bool:
    """A movie or condition that all traces share is omitted from their names."""
    is_molecule_id = column.role is Role.TRACE and not is_container(column.name)
    return is_molecule_id or len(pd.unique(column.labels[first_rows])) > 1


def _compute_id_codes(id_columns: Sequence[Column], signal: np.ndarray) -> np.ndarray:
    """Number the combinations of ids. An empty row between two traces gets -1."""
    codes = np.zeros(len(signal), np.int64)
    has_id = np.ones(len(signal), bool)
    for position, column in enumerate(id_columns):
        column_codes, labels = pd.factorize(column.labels[: len(codes)])
        if column.text is not None:
            check_traces(len(labels))
            composed = np.array([unicodedata.normalize("NFC", str(label)) for label in labels], object)
            composed_codes, labels = pd.factorize(composed)
            column_codes = np.append(composed_codes, -1)[column_codes]
            _check_text_ids(column_codes, labels)
        has_id &= column_codes >= 0
        codes = pd.factorize(codes * len(labels) + column_codes)[0] if position else column_codes
    if has_id.all():
        return codes
    if (is_orphan := ~has_id & ~np.isnan(signal).all(axis=1)).any():
        raise ValueError(f"data row {is_orphan.argmax() + 1} has values, but no trace number or name")
    known_codes = pd.Series(codes).where(has_id)
    previous, following = known_codes.ffill(), known_codes.bfill()
    return previous.where(previous == following, -1).to_numpy(np.int64)


def _check_text_ids(codes: np.ndarray, labels: np.ndarray) -> None:
    """Reject a row of totals, and two spellings of one name in adjacent rows."""
    keys = [unicodedata.normalize("NFKC", str(label)).casefold().strip(" .:") for label in labels]
    row_counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    for label, key, row_count in zip(labels, keys, row_counts, strict=True):
        if key in SUMMARY_LABELS and row_count == 1:
            raise ValueError(f"the row {label!r} is a summary, not a frame; delete it")
    if len(set(keys)) == len(keys):
        return
    key_codes = np.append(pd.factorize(np.array(keys, object))[0], -1)[codes]
    for row in np.flatnonzero((np.diff(key_codes) == 0) & (np.diff(codes) != 0))[:1]:
        raise ValueError(
            f"data rows {row + 1} and {row + 2} spell one trace name as {labels[codes[row]]!a} and "
            f"{labels[codes[row + 1]]!a}; use one spelling, or clearly different names"
        )


def _find_time_breaks(
    time: np.ndarray, is_new_id: np.ndarray, is_new_block: np.ndarray, split_on_decrease: bool
) -> np.ndarray:
    """Return where time restarts, or fails to continue from the previous block of the same id."""
    time = pd.Series(np.where(np.isfinite(time), time, np.nan)).ffill().to_numpy()
    with np.errstate(over="ignore"):
        steps = np.diff(time, prepend=np.nan)
    usual_step = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    is_continued = (steps > 0) & (steps <= MAX_CONTINUATION_STEPS * usual_step)
    first_time = time[is_new_id][np.cumsum(is_new_id) - 1]
    is_restart = (steps < 0) & ((time <= first_time) | split_on_decrease)
    return is_restart | (is_new_block & ~is_continued)
