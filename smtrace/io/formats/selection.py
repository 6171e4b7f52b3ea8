"""Applies the crops and exclusions that another program stored with its traces."""

from collections.abc import Sequence

from smtrace.io.options import format_list
from smtrace.io.table import Table, crop_table


def apply_selection(tables: Sequence[Table], bounds: Sequence[tuple[int, int]], program: str) -> list[Table]:
    """Crop each table to its rows `(start, stop)`, drop those with none left, and note both."""
    kept, excluded, is_cropped = [], [], False
    for table, (start, stop) in zip(tables, bounds, strict=True):
        cropped = crop_table(table, start, stop)
        if len(cropped.columns[0].values):
            kept.append(cropped)
            is_cropped |= cropped is not table
        else:
            excluded.append(table.name)
    if not kept:
        raise ValueError(f"all its {len(tables):,} traces are empty or were excluded in {program}")
    notes = [f"traces are cropped to the frames that were selected in {program}"] * is_cropped
    if excluded:
        notes.append(
            f"omitted {len(excluded):,} of {len(tables):,} traces that are empty or were excluded in "
            f"{program}: {format_list(excluded)}"
        )
    return [kept[0].add_notes(*notes), *kept[1:]]
