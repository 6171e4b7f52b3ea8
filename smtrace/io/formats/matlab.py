"""MAT files. Versions up to 7 load through SciPy, and 7.3 through h5py, into the same nested structure."""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from smtrace.io.arrays import LazyArray, build_array_tables
from smtrace.io.errors import wrap_library_errors
from smtrace.io.formats.hdf5_datasets import get_text_attribute, open_hdf5, wrap_dataset
from smtrace.io.formats.matlab_projects import build_project_tables
from smtrace.io.limits import MAX_TRACES, check_unpacked, check_values
from smtrace.io.options import ReadOptions
from smtrace.io.table import Table, join_names

COMPRESSED_TAG = 15  # the type of a compressed variable
MAX_NODES = 10 * MAX_TRACES  # references can form cycles


def read_mat(path: Path, options: ReadOptions) -> list[Table]:
    """Read the project of a known program, or the numeric arrays among variables, structures and cells."""
    if path.suffix.lower() == ".mltraces":  # META-SiM stores (molecule, frame)
        options = replace(options, layout="rows")
    if not h5py.is_hdf5(path):
        return _build_tables(_load_variables(path), options)
    with open_hdf5(path) as file:
        with wrap_library_errors("a MAT 7.3 file"):
            variables = _convert_node(file, count())
        return _build_tables(variables, options)


def _build_tables(variables: dict[str, Any], options: ReadOptions) -> list[Table]:
    tables = build_project_tables(variables, options)
    return tables or build_array_tables(dict(_list_arrays(variables, "")), options)


def _load_variables(path: Path) -> dict[str, Any]:
    with wrap_library_errors("a MAT file"):
        unpacked_size = _compute_unpacked_size(path)
    check_unpacked(unpacked_size, path.stat().st_size)
    with wrap_library_errors("a MAT file"):
        headers = scipy.io.whosmat(path, appendmat=False)
    check_values(sum(math.prod(shape) for _, shape, _ in headers), "its variables")
    with wrap_library_errors("a MAT file"):
        content = scipy.io.loadmat(path, appendmat=False, simplify_cells=True)
    return {name: value for name, value in content.items() if not name.startswith("__")}


def _compute_unpacked_size(path: Path) -> int:
    """Sum the sizes that the compressed variables declare, without unpacking them."""
    total = 0
    with path.open("rb") as file:
        tag_format = {b"IM": "<II", b"MI": ">II"}.get(file.read(128)[126:])
        while tag_format and len(tag := file.read(8)) == 8:
            tag_type, size = struct.unpack(tag_format, tag)
            next_offset = file.tell() + size
            if tag_type == COMPRESSED_TAG:
                total += struct.unpack(tag_format, zlib.decompressobj().decompress(file.read(1024), 8))[1]
            file.seek(next_offset)
    return total


def _convert_node(node: h5py.HLObject, node_counter: Iterator[int]) -> Any:
    """Return a struct as a dict, a cell or struct array as a list, and a numeric array unloaded."""
    if next(node_counter) > MAX_NODES:
        raise ValueError(f"it has more than {MAX_NODES:,} cells and fields")
    if isinstance(node, h5py.Group):
        members = {name: member for name, member in node.items() if not name.startswith("#")}
        fields = {name: _convert_node(member, node_counter) for name, member in members.items()}
        # A struct array stores each field as references that have no class.
        if members and all(_is_references(m) and "MATLAB_class" not in m.attrs for m in members.values()):
            return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
        return fields
    if not isinstance(node, h5py.Dataset) or node.shape is None or node.attrs.get("MATLAB_empty"):
        return np.empty(0)
    if _is_references(node):
        check_values(node.size, f"cell {node.name!r}")
        return [_convert_node(node.file[reference], node_counter) for reference in node[...].ravel()]
    if node.dtype.kind not in "biuf":
        return None
    array = wrap_dataset(node)
    if get_text_attribute(node, "MATLAB_class") == "char":
        return array.load_values().astype("<u2").tobytes().decode("utf-16-le", errors="replace")
    return array.load_values().item() if array.size == 1 else array


def _is_references(node: h5py.HLObject) -> bool:
    return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is not None


def _list_arrays(value: Any, path: str) -> Iterator[tuple[str, LazyArray]]:
    if isinstance(value, dict):
        for name, field in value.items():
            yield from _list_arrays(field, join_names(path, name))
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for index, cell in enumerate(value if isinstance(value, list) else value.ravel()):
            yield from _list_arrays(cell, join_names(path, str(index + 1)))
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        yield path, LazyArray.from_array(value)
    elif isinstance(value, LazyArray):
        yield path, value
