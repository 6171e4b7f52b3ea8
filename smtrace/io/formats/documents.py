"""Validating accessors for the nested structures that JSON and MAT files load into."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from smtrace.io.limits import check_traces


def get_entries(parent: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    """Return a list of objects. MATLAB writes a list of one as the object itself."""
    entries = parent.get(key)
    entries = [entries] if isinstance(entries, dict) else entries
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError(f"{key!r} must be a list of one or more objects")
    check_traces(len(entries))
    return entries


def get_cells(parent: Mapping[str, Any], key: str) -> list[Any]:
    """Return the items of a MATLAB cell array. One of a single item loads as that item."""
    cells = parent.get(key)
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        cells = list(cells.ravel())
    cells = cells if isinstance(cells, list) else [cells]
    check_traces(len(cells))
    return cells


def get_mapping(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return an object, or an empty one if the field is absent or something else."""
    return value if isinstance(value := parent.get(key), dict) else {}


def get_positive(parent: Mapping[str, Any], key: str) -> float:
    """Return a positive number, or 0 for the nulls and empty lists that stand for a missing one."""
    value = parent.get(key)
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return float(value) if isinstance(value, int | float | np.number) and 0 < value < 1e18 else 0.0


def get_label(value: Any, index: int) -> str:
    """Return the name of a trace: `value` if it is text, else its number."""
    return value if isinstance(value, str) and value else str(index + 1)


def convert_numbers(values: Any, description: str) -> np.ndarray:
    """Return an array of floats, in which null is NaN."""
    try:
        return np.array([] if values is None else values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{description}: its values are not an array of numbers") from error
