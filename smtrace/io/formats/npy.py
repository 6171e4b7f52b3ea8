"""NumPy's .npy and .npz. Pickled objects are never loaded."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from smtrace.io.arrays import LazyArray, build_array_tables
from smtrace.io.errors import wrap_library_errors
from smtrace.io.formats.archive import open_zip
from smtrace.io.options import ReadOptions
from smtrace.io.table import Table, join_names


def read_npy(path: Path, options: ReadOptions) -> list[Table]:
    """Read one array; the fields of a structured one are its columns."""
    return build_array_tables(_list_arrays("", lambda: path.open("rb")), options)


def read_npz(path: Path, options: ReadOptions) -> list[Table]:
    """Read the arrays of an archive."""
    with open_zip(path, "a NumPy archive") as archive:
        arrays = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                arrays.update(_list_arrays(member.removesuffix(".npy"), partial(archive.open, member)))
        return build_array_tables(arrays, options)


def _list_arrays(name: str, opener: Callable[[], IO[bytes]]) -> dict[str, LazyArray]:
    """Describe an array from its header alone, since NumPy allocates whatever it declares."""
    with wrap_library_errors("a NumPy array"), opener() as file:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(
            "holds pickled Python objects, which could run code when opened; save each trace as a numeric "
            "array, as numpy.savez(file, *traces) does"
        )

    def load_field(field: str) -> np.ndarray:
        with wrap_library_errors("a NumPy array"), opener() as file:
            values = npy.read_array(file, allow_pickle=False)
        return values[field] if field else values

    kinds = {field: dtype[field].kind for field in dtype.names} if dtype.names else {"": dtype.kind}
    return {
        join_names(name, field): LazyArray(shape, partial(load_field, field))
        for field, kind in kinds.items()
        if kind in "biufc"
    }
